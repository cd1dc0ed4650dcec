"""Runs the manual's code, page by page."""

import importlib.util
import re
import shlex
import shutil

import matplotlib.pyplot as plt
import pytest
from conftest import ROOT

import lifted_jax as lj

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_the_code_on_a_page_runs(page, write, cli):
    shutil.copytree(ROOT / "examples", "examples")
    plt.switch_backend("agg")
    names = {"__name__": __name__}
    for language, code in blocks(page):
        if "from flax import" in code and not importlib.util.find_spec("flax"):
            continue
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "mln":
            assert lj.infer(lj.MLN.parse(code)).exact
        elif language == "xml":
            write("network.xml", code)
            assert lj.infer(lj.read("network.xml")).exact
        elif language == "yaml":
            write("sweep.yaml", code)
        elif language == "sh":
            for words in map(shlex.split, code.splitlines()):
                assert words[0] == "lifted-jax" and cli(*words[1:]).exit_code == 0, words
        else:
            assert language in ("console", "text")  # set-up commands, and output
    plt.close("all")


def anchors(page):
    """The names that GitHub gives a page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:\s]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
