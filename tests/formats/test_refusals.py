"""Formats that are not read are refused by name."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pytest

import lifted_jax as lj

MODEL = b"P(t)\nt = {A}\n1 P(x)\n"


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("m.mln", MODEL)
    return buffer.getvalue()


FILES = {
    "WCSP": b"queens 2 2 1 9\n2 2\n2 0 1 0 1\n0 0 9\n",
    "CFN": b'# two\n{ "problem": { "name": "q", "mustbe": "<9" },\n "variables": {"a": 2} }',
    "DIMACS WCNF": b"c no header\nh 1 -2 0\n3 2 0\n",
    "CAUSAL UAI": b"CAUSAL\n2\n2 2\n2\n1 0\n2 0 1\n2\n0.5 0.5\n2\n1 0\n",
    "XDSL": b'<?xml version="1.0" encoding="ISO-8859-1"?>\n<smile version="1.0" id="Zo\xeb"/>',
    "Hugin NET": b'% one\nnet\n{\n}\nnode A\n{\n states = ("a" "b");\n}\n',
    "DSC": b'belief network "unknown"\nnode A {\n type : discrete [ 2 ] = { "a", "b" };\n}\n',
    "ProbLog": b"person(ann).\n0.3::stress(X) :- person(X).\nquery(stress(ann)).\n",
    "numbers with no header": b"2 1 1 3 0\n",
    "libDAI": b"# one factor\n1\n\n2\n0 1\n2 2\n1\n0 0.5\n",
}
PACKED = {
    "zip": zipped(),
    "tar": gzip.compress(tarfile.TarInfo("m.mln").tobuf() + bytes(1024)),
    "bzip2": bz2.compress(MODEL),
    "xz": lzma.compress(MODEL),
}


@pytest.mark.parametrize("name", [*FILES, *PACKED])
def test_a_known_format_is_named(write, name):
    data = (FILES | PACKED)[name]
    others = [gzip.compress(data), b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")] if name in FILES else []
    for saved in (data, *others):
        with pytest.raises(lj.InputError, match=f"^m: this looks like .*{name}.*, which is not read; "):
            lj.read(write("m", saved))


@pytest.mark.parametrize("name", FILES)
def test_markov_logic_that_quotes_another_format_keeps_its_own_meaning(write, name):
    text = b"/*\n" + FILES[name].replace(b"\xeb", b"") + b"*/\n" + MODEL
    assert lj.read(write("m", text)).formulas == ("P(x)",)
    with pytest.raises(lj.InputError, match="undeclared predicate Q"):
        lj.read(write("m", text + b"1 Q(x)"))
