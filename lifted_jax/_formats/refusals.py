"""Formats that are known but not read. They are looked for only once reading has failed."""

import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from lifted_jax._errors import InputError
from lifted_jax._files import PathLike

_HEAD = 2**16  # bytes that are looked at
_UNPACK = "unpack it, and give the files inside"
_DECOMPRESS = "unpack it, or pack it with gzip"
_TO_BIF = "save the network as BIF, which pyAgrum, pgmpy and bnlearn can do"
_TO_UAI = "convert it to UAI"
_TO_LOGIC = "write it as Markov logic"
_ANY = "give a model in Markov logic, UAI or BIF"

# Each row has a pattern for the file's first bytes, the format's name, and advice.
_BINARY = (
    (rb"PK(?:\x03\x04|\x05\x06)", "a zip archive, such as a .pracmln project", _UNPACK),
    (rb"(?s).{257}ustar(?:\x00|  \x00)", "a tar archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a", "a RAR archive", _UNPACK),
    (rb"BZh\d1AY&SY", "a bzip2 file", _DECOMPRESS),
    (rb"\xfd7zXZ", "an xz file", _DECOMPRESS),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard file", _DECOMPRESS),
    (rb"\x89HDF", "an HDF5 file, such as OpenGM writes", _TO_UAI),
    (rb"(?:RDX\d\n)?X\n\x00", "R data (.rda or .rds)", "save the network with bnlearn's write.bif"),
    (rb"\x80[\x02-\x05]", "a Python pickle", _ANY),
)
# These are for the text without its comments. No pattern fits valid Markov logic, and the first that fits counts.
_TEXT = (
    (r"\A(?=<)(?s:.*?)<smile\b", "GeNIe's XDSL", _TO_BIF),
    (r"\A(?=<)(?s:.*?)<ProbModelXML\b", "OpenMarkov's PGMX", _TO_BIF),
    (r"\A(?=<)(?s:.*?)<instance\b", "XCSP", _TO_UAI),
    (r"\A<[?!\w]", "XML", _ANY),
    (r'\A\{?\s*"?problem"?\s*:?\s*\{', "toulbar2's CFN", _TO_UAI),
    (r'\A[{\[]\s*["{]', "JSON", _ANY),
    (r"\A(?:net|class\s+\w+|(?:discrete\s+|continuous\s+)?node\s+\w+)\s*\{", "Hugin NET", _TO_BIF),
    (r"\Anet\s+\w+\s*\{", "GeNIe's DSL", _TO_BIF),
    (r"\Abnet\s+\w+\s*\{", "Netica's DNE", _TO_BIF),
    (r'\Abelief\s+network\s+"', "Microsoft's DSC", _TO_BIF),
    (r"\Ap\s+wcnf\s+\d|\A(?:(?:h|\d+)(?: +-?[1-9]\d*)+ +0(?:\s+|\Z)){2}", "DIMACS WCNF", _TO_UAI),
    (r"\Ap\s+(?:edge|col)\s+\d", "a DIMACS graph", _TO_UAI),
    (r"\A\* *#variable=", "OPB", _TO_UAI),
    (r"\A(?i:CAUSAL)\s+\d+\s", "a CAUSAL UAI file", "write its equations as the tables of a BAYES file"),
    (r"\A(?:ID|LIMID)\s+\d+\s+\d", "a UAI influence diagram", _ANY),
    (r"\A\S+(?: +\d+){4} *\n\s*-?\d+\s", "WCSP", _TO_UAI),
    (r"\A\d+ *\n *\n\s*\d+ *\n\d[\d ]*\n\d", "libDAI's .fg", _TO_UAI),
    (r"\A\d[\d\s.eE+-]*+\Z", "a list of numbers with no header", "a UAI model begins with MARKOV or BAYES"),
    (r"^ *(?:[\d.][\d./e-]*+|t\([\w.]*\)|[A-Z]\w*+) *:: *[\w\\]", "ProbLog", _TO_LOGIC),
    (r"^ *random +\w+ +\w+[^~\n]*~", "BLOG", _TO_LOGIC),
    (r"^ *[\d.]++ *: [^\n]*(?:>>|<<|->|<-)", "PSL", _TO_LOGIC),
)
_COMMENT = re.compile(r"/\*(?s:.*?)(?:\*/|\Z)|^ *(?:#|%|//|c(?!\S)).*\n?", re.MULTILINE)


@contextmanager
def refusing_by_name(paths: Iterable[PathLike]) -> Iterator[None]:
    """Replaces an InputError by one that names the format, if one of the files has a known one."""
    try:
        yield
    except InputError:
        for path in paths:
            for name, advice in _formats_like(_head(path)):
                cause = f"this looks like {name}, which is not read; {advice}"
                raise InputError(cause, os.fspath(path)) from None
        raise


def _head(path: PathLike) -> bytes:
    """The file's first bytes, unpacked; or none if it is damaged, or a pipe that cannot be read again."""
    if not os.path.isfile(path):
        return b""
    try:
        with open(path, "rb") as file:
            return (gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file).read(_HEAD)
    except (OSError, EOFError, zlib.error):
        return b""


def _formats_like(head: bytes) -> Iterator[tuple[str, str]]:
    yield from ((name, advice) for pattern, name, advice in _BINARY if re.match(pattern, head))
    text = "\n".join(head.decode("utf-8-sig", "replace").replace("\t", " ").splitlines())
    text = _COMMENT.sub("", text).lstrip()
    yield from ((name, advice) for pattern, name, advice in _TEXT if re.search(pattern, text, re.MULTILINE))
