"""Bayesian networks in BIF, as bnlearn, pgmpy, pyAgrum and JavaBayes write it. Tables are taken as written."""

import graphlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Floats
from lifted_jax._errors import InputError, LimitError, argument, warn
from lifted_jax._formats.graphs import MOST_AXES, allowed, as_logs, only_source
from lifted_jax._formats.lexicon import plural, shorten
from lifted_jax._formats.named import States, named_evidence, named_query, unknown_state, unknown_variable
from lifted_jax._formats.options import Options
from lifted_jax._formats.source import Source
from lifted_jax._models.factor_graph import FactorGraph, Factors
from lifted_jax._models.names import QUOTED, bare

_COMMENT = r"//[^\n]*+|/\*(?s:.*?)\*/"
_GAP = rf"(?:[\s;]++|{_COMMENT})*+"
_TEXT = rf'(?:[^;{{}}"/]++|{QUOTED}|{_COMMENT}|/(?!\*))*+'  # up to a brace or a semicolon
# With an = or a bracket, the same words would declare a type or a predicate in Markov logic.
_HEADER = re.compile(
    rf'{_GAP}(?:(?:network|variable)\b(?:[^;{{}}"/=()]++|{QUOTED}|{_COMMENT})*+|probability\s*+\([^{{}};=]*+)\{{'
)
_SKIP = re.compile(_GAP)
_BLOCK = re.compile(rf"(network|variable|probability)\b({_TEXT})\{{")
_PROPERTY = re.compile(rf"property\b((?:{QUOTED}|[^;])*+);")
_TYPE = re.compile(rf"type\b({_TEXT})\{{({_TEXT})\}}")
_DISCRETE = re.compile(r"discrete\s*\[\s*(\d{1,18})\s*\]")
_ROW = re.compile(rf"(table\b|default\b|\()({_TEXT});")
_HIDDEN = re.compile(rf"({QUOTED})|{_COMMENT}")
_WORDS = re.compile(rf'{QUOTED}|[^\s,|"]+')
# pgmpy and bnlearn put no quotes round a name with spaces, or round an interval such as (1,2].
_PHRASES = re.compile(rf'{QUOTED}|[(\[][^()\[\]]*+[)\]](?=\s*(?:,|$))|[^\s,|"]++(?:\s++[^\s,|"]++)*+')
ROW_TOLERANCE = 0.02  # on the sum of a row, for files with two decimals


class _ProbabilityRow(NamedTuple):
    """A statement of a `probability` block. `kind` is `table`, `default`, or `(` for one with `states`."""

    offset: int
    kind: str
    states: str
    entries: list[str]


class _Block(NamedTuple):
    offset: int
    heading: str
    rows: list[_ProbabilityRow]


def is_bif(source: Source) -> bool:
    return bool(_HEADER.match(source.text))


def read_bif(sources: list[Source], databases: list[Source], options: Options) -> FactorGraph:
    file = _File(only_source(sources, options, "BIF"))
    tables = _BayesianNetwork(file)
    numbers = {name: number for number, name in enumerate(file.states)}
    by_shape = defaultdict(list)
    for name, table in tables.logs.items():
        by_shape[table.shape].append(name)
    factors = [
        Factors(
            [[numbers[member] for member in (*tables.parents[name], name)] for name in alike],
            np.stack([tables.logs[name] for name in alike]),
        )
        for alike in by_shape.values()
    ]
    graph = FactorGraph(
        list(map(len, file.states.values())),
        factors,
        evidence=named_evidence(databases, file.states),
        query=None if options.query is None else named_query(options.query, file.states),
        names=file.states,
        states=file.states.values(),
    )
    for cause, offset in file.warnings.values():
        warn(cause, file.place(offset))
    return graph


def _plain(text: str) -> str:
    """The text without its comments."""
    return (_HIDDEN.sub(lambda match: match[1] or " ", text) if "/" in text else text).strip()


def _names(text: str, fits: Callable[[list[str]], bool]) -> list[str]:
    """The names in a list. Spaces separate them as commas do, unless only the other reading fits."""
    words = list(map(bare, _WORDS.findall(text)))
    if not fits(words) and fits(phrases := list(map(bare, _PHRASES.findall(text)))):
        return phrases
    return words


class _File:
    """The syntax: each variable's states, and the `probability` blocks, which may come first."""

    def __init__(self, source: Source) -> None:
        self.source, self.cursor = source, 0
        self.states: States = {}
        self.declared_at: dict[str, int] = {}
        self.blocks: list[_Block] = []
        self.warnings: dict[str, tuple[str, int]] = {}  # the first of each kind, with its offset
        while self.skip() < len(source.text):
            block = self.expect(_BLOCK, "network, variable or probability, with a name and {")
            if block[1] == "variable":
                self.variable(bare(_plain(block[2])), block.start())
            elif block[1] == "probability":
                rows = list(map(self.row, self.statements(_ROW, "a row that ends in ; or }")))
                self.blocks.append(_Block(block.start(), _plain(block[2]), rows))
            else:
                list(self.statements(_PROPERTY, "a property or }"))
        if not self.states:
            self.fail("the network has no variable; is the file cut short?", self.cursor)

    def place(self, offset: int) -> str:
        return self.source.place(self.source.line_at(offset))

    def fail(self, cause: str, offset: int) -> NoReturn:
        raise InputError(cause, self.place(offset))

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

    def statements(self, pattern: re.Pattern[str], what: str) -> Iterator[re.Match[str]]:
        """Yields the statements of a block that are not properties."""
        while not self.source.text.startswith("}", self.skip()):
            if not (note := _PROPERTY.match(self.source.text, self.cursor)):
                yield self.expect(pattern, what)
                continue
            self.cursor = note.end()
            if note[1].lstrip(' \t"').startswith("observed"):
                advice = f"give it as NAME=STATE in a file ({argument('evidence', flag='-e')})"
                cause = f"JavaBayes takes this property for evidence, and here it is skipped; {advice}"
                self.warnings.setdefault("observed", (cause, note.start()))
        self.cursor += 1

    def variable(self, name: str, offset: int) -> None:
        types = list(self.statements(_TYPE, "type discrete [ N ] { states } or }"))
        if not name:
            self.fail("this variable has no name", offset)
        if name in self.states:
            self.fail(f"variable {name} is declared twice", offset)
        if len(types) != 1 or not (discrete := _DISCRETE.fullmatch(_plain(types[0][1]))):
            self.fail(f"variable {name} needs one type, of the form discrete [ N ] {{ states }}", offset)
        count, at = int(discrete[1]), types[0].start()
        states = _names(_plain(types[0][2]), lambda names: len(names) == count)
        if not states or len(states) != count:
            self.fail(f"variable {name} is declared with {count} states, but lists {len(states)}", at)
        if len(set(states)) < count:
            self.fail(f"variable {name} lists the state {Counter(states).most_common(1)[0][0]!r} twice", at)
        self.states[name] = {state: number for number, state in enumerate(states)}
        self.declared_at[name] = offset

    def row(self, match: re.Match[str]) -> _ProbabilityRow:
        states, entries = "", _plain(match[2])
        if match[1] == "(":
            states, bracket, entries = entries.rpartition(")")
            if not bracket:
                self.fail("syntax error: this row's bracket is never closed", match.start())
        return _ProbabilityRow(match.start(), match[1], states, entries.replace(",", " ").split())


class _BayesianNetwork:
    """The meaning: each variable's parents, and its log table with an axis for each and then its own."""

    def __init__(self, file: _File) -> None:
        self.file, self.states, self.fail = file, file.states, file.fail
        self.parents: dict[str, list[str]] = {}
        self.entries = 0
        blocks = {self.family(block): block for block in file.blocks}
        for name, offset in file.declared_at.items():
            if name not in blocks:
                self.fail(f"variable {name} has no probability block; is the file cut short?", offset)
        try:
            graphlib.TopologicalSorter(self.parents).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            self.fail(f"the network has a cycle: {shorten(' -> '.join(cycle))}", blocks[cycle[0]].offset)
        self.logs = {name: self.table(name, blocks[name]) for name in self.states}

    def spend(self, entries: int, name: str, offset: int) -> None:
        self.entries += entries
        if self.entries > _limits.TABLE_ENTRIES:
            cause = f"the table of {name} takes the model past the limit of {_limits.TABLE_ENTRIES:,} entries"
            raise LimitError(cause, self.file.place(offset))

    def family(self, block: _Block) -> str:
        """Notes the parents in a block's heading, and returns their child."""
        offset, heading = block.offset, block.heading
        names = _names(heading[1:-1], lambda names: all(name in self.states for name in names))
        if not (names and heading[0] == "(" and heading[-1] == ")"):
            self.fail(f"syntax error: expected ( variable | parents ), found {shorten(heading)}", offset)
        for name in names:
            if name not in self.states:
                self.fail(unknown_variable(name, self.states), offset)
        child, *parents = names
        if child in self.parents:
            self.fail(f"variable {child} has a second probability block", offset)
        if len(set(names)) < len(names):
            self.fail(f"the heading names {Counter(names).most_common(1)[0][0]} twice", offset)
        self.spend(math.prod(len(self.states[name]) for name in names[:MOST_AXES]), child, offset)
        if len(names) > MOST_AXES:
            cause = f"{child} has {len(parents)} parents, and the limit is {MOST_AXES - 1}"
            raise LimitError(cause, self.file.place(offset))
        self.parents[child] = parents
        return child

    def table(self, name: str, block: _Block) -> Floats:
        """A variable's log table. A default row gives way to a whole table, and that to rows for given states."""
        parents, count = self.parents[name], len(self.states[name])
        table = np.full([*(len(self.states[parent]) for parent in parents), count], np.nan)
        rows = sorted(block.rows, key=lambda row: ("default", "table", "(").index(row.kind))
        logs = as_logs([entry for row in rows for entry in row.entries])
        good, end, seen = allowed(logs).tolist(), 0, set()
        for row in rows:
            begin, end = end, end + len(row.entries)
            if not all(good[begin:end]):
                found = shorten(row.entries[good[begin:end].index(False)])
                self.fail(f"a probability must be a number, 0 or more, not {found}", row.offset)
            needed = table.size if row.kind == "table" else count
            what = f"row ({row.states.strip()})" if row.kind == "(" else row.kind
            if end - begin != needed:
                amount = f"{needed} {plural('number', needed)}"
                self.fail(f"the {what} of {name} needs {amount}, not {end - begin}", row.offset)
            index = self.index(name, row) if row.kind == "(" else ()
            if (row.kind, index) in seen:
                self.fail(f"the {what} of {name} is given twice", row.offset)
            seen.add((row.kind, index))
            if row.kind == "table":  # in which the variable's own state changes slowest
                table[...] = logs[begin:end].reshape(count, -1).T.reshape(table.shape)
                continue
            cells = tuple(slice(None) if state is None else state for state in index)
            if None in index:
                self.spend(table[cells].size, name, row.offset)
            table[cells] = logs[begin:end]
        self.check_rows(name, table, block.offset)
        return table

    def index(self, name: str, row: _ProbabilityRow) -> tuple[int | None, ...]:
        """The parents' states in a row. pyAgrum's `*` stands for all, and gives None."""
        parents = self.parents[name]
        states = _names(row.states, lambda names: len(names) == len(parents))
        if len(states) != len(parents):
            amount = f"{len(parents)} {plural('parent', len(parents))}"
            self.fail(f"{name} has {amount}, but this row gives states for {len(states)}", row.offset)
        for parent, state in zip(parents, states, strict=True):
            if state != "*" and state not in self.states[parent]:
                self.fail(unknown_state(parent, state, self.states), row.offset)
        return tuple(self.states[parent].get(state) for parent, state in zip(parents, states, strict=True))

    def check_rows(self, name: str, table: Floats, offset: int) -> None:
        """Fails if a row is missing, and warns of one that is no distribution."""
        with np.errstate(over="ignore"):
            sums = np.exp(table).sum(-1)

        def row(flat: np.intp) -> str:
            states = zip(self.parents[name], np.unravel_index(flat, sums.shape), strict=True)
            listed = ", ".join(list(self.states[parent])[state] for parent, state in states)
            return f"row ({listed})" if sums.ndim else "table"

        if np.isnan(sums).any():
            self.fail(f"the {row(np.isnan(sums).argmax())} of {name} is missing", offset)
        worst = np.abs(sums - 1).argmax()
        if abs(sums.flat[worst] - 1) > ROW_TOLERANCE:
            cause = f"the {row(worst)} of {name} sums to {sums.flat[worst]:.6g}; tables are taken as written"
            self.file.warnings.setdefault("sum", (cause, offset))
