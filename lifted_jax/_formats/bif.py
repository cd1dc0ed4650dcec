"""The syntax of BIF, as bnlearn, pgmpy, pyAgrum and JavaBayes write it."""

import re
from collections.abc import Iterator

from lifted_jax._formats.bayesian_network import Block, Declarations, Row, listed_names, network_graph
from lifted_jax._formats.graphs import only_source
from lifted_jax._formats.lexicon import shorten
from lifted_jax._formats.options import Options
from lifted_jax._formats.source import Source
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.names import QUOTED, bare

AS_WRITTEN = "lifted-jax: rows as written"  # a property of the network

_COMMENT = r"//[^\n]*+|/\*(?s:.*?)\*/"
_GAP = rf"(?:[\s;]++|{_COMMENT})*+"
_TEXT = rf'(?:[^;{{}}"/]++|{QUOTED}|{_COMMENT}|/(?!\*))*+'  # up to a brace or a semicolon
# A piece of a list of states, in which a quote is an ordinary sign unless a pair encloses a whole name.
_PIECE = rf'(?>[^{{}}"/)]++|(?<![^\s,{{(|/]){QUOTED}(?![^\s,}})|/])|{_COMMENT}|[")]|/(?!\*))'
_ENTRIES = rf'(?:[^;(){{}}"/]++|{_COMMENT}|/(?!\*))++'
# With an = or a bracket, the same words would declare a type or a predicate in Markov logic.
_HEADER = re.compile(
    rf'{_GAP}(?:(?:network|variable)\b(?:[^;{{}}"/=()]++|{QUOTED}|{_COMMENT})*+|probability\s*+\([^{{}};=]*+)\{{'
)
_SKIP = re.compile(_GAP)
_BLOCK = re.compile(rf"(network|variable|probability)\b({_TEXT})\{{")
_PROPERTY = re.compile(rf"property\b((?:{QUOTED}|[^;])*+);")
_TYPE = re.compile(rf"type\b({_TEXT})\{{({_PIECE}*+)\}}")
_DISCRETE = re.compile(r"discrete\s*\[\s*(\d{1,18})\s*\]")
# A state such as [1;2) holds a bracket too, but then a comma or the row's own bracket follows.
_ROW = re.compile(
    rf"(table|default)\b({_TEXT});|\(({_PIECE}*?)\)(?=\s*+[^\s,]|{_ENTRIES};{_GAP}[(}}])({_ENTRIES});"
)
_HIDDEN = re.compile(rf"({QUOTED})|{_COMMENT}")


def is_bif(source: Source) -> bool:
    return bool(_HEADER.match(source.text))


def read_bif(sources: list[Source], databases: list[Source], options: Options) -> FactorGraph:
    return network_graph(_BifFile(only_source(sources, options, "BIF")), databases, options)


def _plain(text: str) -> str:
    """The text without its comments."""
    return (_HIDDEN.sub(lambda match: match[1] or " ", text) if "/" in text else text).strip()


def _unquoted(text: str) -> str:
    """A property's text. JavaBayes puts quotes round it, and leaves any inside as they are."""
    text = _plain(text)
    return text[1:-1] if text[:1] == text[-1:] == '"' else text


class _BifFile(Declarations):
    """The blocks of a file, which come in any order, after the `network` block or inside it."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.cursor = 0
        self.headings: list[tuple[int, str, list[Row]]] = []
        while self.skip() < len(source.text):
            block = self.expect(_BLOCK, "network, variable or probability, with a name and {")
            if block[1] != "network":
                self.block(block)
                continue
            notes: list[re.Match[str]] = []
            for inner in self.statements(_BLOCK, "a property, variable, probability or }", notes):
                self.block(inner)
            self.as_written |= any(_unquoted(note[1]) == AS_WRITTEN for note in notes)
        if not self.states:
            self.fail("the network has no variable; is the file cut short?", self.cursor)
        self.blocks = [Block(at, self.family(heading, at), rows) for at, heading, rows in self.headings]

    def skip(self) -> int:
        gap = _SKIP.match(self.source.text, self.cursor)
        assert gap is not None
        self.cursor = gap.end()
        return self.cursor

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        text = self.source.text
        if not (match := pattern.match(text, self.cursor)):
            found = text[self.cursor : self.cursor + 100].split("\n")[0]
            if found.startswith("/*"):
                self.fail("this /* comment is never closed with */", self.cursor)
            if text.find("}", self.cursor) < 0:
                self.fail(f"the file ends before {what}; is it cut short?", self.cursor)
            self.fail(f"syntax error: expected {what}, found {shorten(found)}", self.cursor)
        self.cursor = match.end()
        return match

    def statements(
        self, pattern: re.Pattern[str], what: str, notes: list[re.Match[str]]
    ) -> Iterator[re.Match[str]]:
        """Yields the statements of a block, but adds its properties to `notes`."""
        while not self.source.text.startswith("}", self.skip()):
            if note := _PROPERTY.match(self.source.text, self.cursor):
                self.cursor = note.end()
                notes.append(note)
            else:
                yield self.expect(pattern, what)
        self.cursor += 1

    def block(self, start: re.Match[str]) -> None:
        if start[1] == "network":
            self.fail("this network block is inside another", start.start())
        if start[1] == "variable":
            self.variable(bare(_plain(start[2])), start.start())
            return
        rows = [
            Row(
                row.start(),
                row[1] or "(",
                _plain(row[3] or ""),
                _plain(row[2] or row[4] or "").replace(",", " ").split(),
            )
            for row in self.statements(_ROW, "a row that ends in ; or }", [])
        ]
        self.headings.append((start.start(), _plain(start[2]), rows))

    def variable(self, name: str, offset: int) -> None:
        notes: list[re.Match[str]] = []
        types = list(self.statements(_TYPE, "type discrete [ N ] { states } or }", notes))
        if len(types) != 1 or not (discrete := _DISCRETE.fullmatch(_plain(types[0][1]))):
            self.fail(f"variable {name} needs one type, of the form discrete [ N ] {{ states }}", offset)
        count, at = int(discrete[1]), types[0].start()
        states = listed_names(_plain(types[0][2]), lambda names: len(names) == count)
        if not states or len(states) != count:
            self.fail(f"variable {name} is declared with {count} states, but lists {len(states)}", at)
        self.declare(name, offset, states, at)
        for note in notes:
            self.note(name, _unquoted(note[1]), note.start())

    def family(self, heading: str, offset: int) -> list[str]:
        def known(names: list[str]) -> bool:
            return all(name in self.states for name in names)

        if not known(names := listed_names(heading[1:-1], known)):
            names = listed_names(heading[1:-1].replace("|", " "), known)  # so that the fault has its own name
        if not (names and heading[0] == "(" and heading[-1] == ")"):
            self.fail(f"syntax error: expected ( variable | parents ), found {shorten(heading)}", offset)
        return names
