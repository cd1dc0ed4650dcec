"""What the declarations of a BIF or XMLBIF file mean: a Bayesian network with names, as a factor graph."""

import graphlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Floats
from lifted_jax._errors import InputError, LimitError, warn
from lifted_jax._formats.graphs import MOST_AXES, ROW_ROUNDING, ROW_TOLERANCE, allowed, as_logs
from lifted_jax._formats.lexicon import plural, shorten
from lifted_jax._formats.named import States, named_evidence, named_query, unknown_state, unknown_variable
from lifted_jax._formats.options import Options
from lifted_jax._formats.source import Source
from lifted_jax._models.factor_graph import FactorGraph, Factors
from lifted_jax._models.names import QUOTED, bare

# pgmpy and bnlearn put no quotes round a name, whatever it holds. So a list can be read in several ways.
_INTERVAL = r"[(\[][^()\[\]]*+[)\]](?=\s*+(?:,|$))"
_READINGS = tuple(
    map(
        re.compile,
        [
            rf"{QUOTED}(?=\s*+(?:,|$))|{_INTERVAL}|[^\s,]++(?:\s++[^\s,]++)*+",  # phrases between commas
            rf"{QUOTED}(?![^\s,|])|(?!\|(?![^\s,\"]))[^\s,]+",  # words, such as a|b or 5"
            rf'{QUOTED}|[^\s,|"]+',  # words that a bar separates too
            rf'{QUOTED}|{_INTERVAL}|[^\s,|"]++(?:\s++[^\s,|"]++)*+',  # such phrases
            r"[^\s,]++(?:\s++[^\s,]++)*+",  # phrases whose quotes do not pair up
        ],
    )
)
_OBSERVED = re.compile(r"observed\s++(.+)", re.DOTALL)


class Row(NamedTuple):
    """Entries of a table. `kind` is `default`, `(` for a row with `states`, or one of two for all the rows.

    The variable's own state changes slowest in a `table`, and fastest in `rows`.
    """

    offset: int
    kind: str
    states: str
    entries: list[str]


class Block(NamedTuple):
    """A variable's table. `family` has the variable and then its parents."""

    offset: int
    family: list[str]
    rows: list[Row]


def listed_names(text: str, fits: Callable[[list[str]], bool]) -> list[str]:
    """The names in a list, by the first reading that fits. If none does, they are its words."""
    for reading in _READINGS:
        if fits(names := list(map(bare, reading.findall(text)))):
            return names
    return list(map(bare, _READINGS[1].findall(text)))


class Declarations:
    """What a file states. Each syntax fills it in, and says by `place` where an offset lies."""

    block_name = "probability block"

    def __init__(self, source: Source) -> None:
        self.source = source
        self.states: States = {}
        self.declared_at: dict[str, int] = {}
        self.observed: dict[str, str] = {}
        self.blocks: list[Block] = []
        self.as_written = False  # whether no row is to be normalised
        self.warnings: dict[str, tuple[str, int]] = {}  # the first of each kind, with its offset

    def place(self, offset: int) -> str:
        return self.source.place(self.source.line_at(offset))

    def fail(self, cause: str, offset: int) -> NoReturn:
        raise InputError(cause, self.place(offset))

    def declare(self, name: str, offset: int, states: list[str], listed_at: int) -> None:
        if not name:
            self.fail("this variable has no name", offset)
        if name in self.states:
            self.fail(f"variable {name} is declared twice", offset)
        if len(set(states)) < len(states):
            twice = Counter(states).most_common(1)[0][0]
            self.fail(f"variable {name} lists the state {twice!r} twice", listed_at)
        self.states[name] = {state: number for number, state in enumerate(states)}
        self.declared_at[name] = offset

    def note(self, name: str, text: str, offset: int) -> None:
        """Takes a variable's property. As in JavaBayes, the last `observed` counts, if it names a state."""
        if not (match := _OBSERVED.fullmatch(text.strip())):
            return
        if (state := bare(match[1])) in self.states[name]:
            self.observed[name] = state
        else:
            cause = f"this property is not taken as evidence, since {unknown_state(name, state, self.states)}"
            self.warnings.setdefault("observed", (cause, offset))


def network_graph(file: Declarations, databases: list[Source], options: Options) -> FactorGraph:
    """The network with its evidence, where that of the databases replaces what the file has observed."""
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
        evidence=file.observed | named_evidence(databases, file.states),
        query=None if options.query is None else named_query(options.query, file.states),
        names=file.states,
        states=file.states.values(),
    )
    for cause, offset in file.warnings.values():
        warn(cause, file.place(offset))
    return graph


class _BayesianNetwork:
    """The meaning: each variable's parents, and its log table with an axis for each and then its own."""

    def __init__(self, file: Declarations) -> None:
        self.file, self.states, self.fail = file, file.states, file.fail
        self.parents: dict[str, list[str]] = {}
        self.entries = 0
        blocks = {self.family(block): block for block in file.blocks}
        for name, offset in file.declared_at.items():
            if name not in blocks:
                self.fail(f"variable {name} has no {file.block_name}; is the file cut short?", offset)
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

    def family(self, block: Block) -> str:
        """Notes the parents in a block's heading, and returns their child."""
        offset, names = block.offset, block.family
        for name in names:
            if name not in self.states:
                self.fail(unknown_variable(name, self.states), offset)
        child, *parents = names
        if child in self.parents:
            self.fail(f"variable {child} has a second {self.file.block_name}", offset)
        if len(set(names)) < len(names):
            self.fail(f"the heading names {Counter(names).most_common(1)[0][0]} twice", offset)
        self.spend(math.prod(len(self.states[name]) for name in names[:MOST_AXES]), child, offset)
        if len(names) > MOST_AXES:
            cause = f"{child} has {len(parents)} parents, and the limit is {MOST_AXES - 1}"
            raise LimitError(cause, self.file.place(offset))
        self.parents[child] = parents
        return child

    def table(self, name: str, block: Block) -> Floats:
        """A variable's log table. A default row gives way to a whole table, and that to rows for given states."""
        parents, count = self.parents[name], len(self.states[name])
        table = np.full([*(len(self.states[parent]) for parent in parents), count], np.nan)
        rows = sorted(block.rows, key=lambda row: ("default", "table", "rows", "(").index(row.kind))
        logs = as_logs([entry for row in rows for entry in row.entries])
        good, end, seen = allowed(logs).tolist(), 0, set()
        for row in rows:
            begin, end = end, end + len(row.entries)
            if not all(good[begin:end]):
                found = shorten(row.entries[good[begin:end].index(False)])
                self.fail(f"a probability must be a number, 0 or more, not {found}", row.offset)
            needed = table.size if row.kind in ("table", "rows") else count
            what = {"(": f"row ({' '.join(row.states.split())})", "rows": "table"}.get(row.kind, row.kind)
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
            if row.kind == "rows":
                table[...] = logs[begin:end].reshape(table.shape)
                continue
            cells = tuple(slice(None) if state is None else state for state in index)
            if None in index:
                self.spend(table[cells].size, name, row.offset)
            table[cells] = logs[begin:end]
        return self.normalised(name, table, block.offset)

    def index(self, name: str, row: Row) -> tuple[int | None, ...]:
        """The parents' states in a row. pyAgrum's `*` stands for all, and gives None."""
        parents = self.parents[name]

        def complete(names: list[str]) -> bool:
            return len(names) == len(parents)

        def known(names: list[str]) -> bool:
            pairs = zip(parents, names, strict=False)
            return complete(names) and all(
                state == "*" or state in self.states[parent] for parent, state in pairs
            )

        if known(states := listed_names(row.states, known)):
            return tuple(
                self.states[parent].get(state) for parent, state in zip(parents, states, strict=True)
            )
        states = listed_names(row.states, complete)
        if len(states) != len(parents):
            amount = f"{len(parents)} {plural('parent', len(parents))}"
            self.fail(f"{name} has {amount}, but this row gives states for {len(states)}", row.offset)
        parent, state = next(
            (parent, state)
            for parent, state in zip(parents, states, strict=True)
            if state != "*" and state not in self.states[parent]
        )
        self.fail(unknown_state(parent, state, self.states), row.offset)

    def normalised(self, name: str, table: Floats, offset: int) -> Floats:
        """The table with its rounded rows scaled to sum to 1. It warns of a row that is further from that."""
        with np.errstate(over="ignore"):
            sums = np.exp(table).sum(-1)

        def row(flat: np.intp) -> str:
            states = zip(self.parents[name], np.unravel_index(flat, sums.shape), strict=True)
            listed = ", ".join(list(self.states[parent])[state] for parent, state in states)
            return f"row ({listed})" if sums.ndim else "table"

        if np.isnan(sums).any():
            self.fail(f"the {row(np.isnan(sums).argmax())} of {name} is missing", offset)
        errors = np.abs(sums - 1)
        if errors.flat[worst := errors.argmax()] > ROW_TOLERANCE:
            cause = (
                f"the {row(worst)} of {name} sums to {sums.flat[worst]:.6g}; such a row is taken as written"
            )
            self.file.warnings.setdefault("sum", (cause, offset))
        if self.file.as_written:
            return table
        rounded = (errors > ROW_ROUNDING) & (errors <= ROW_TOLERANCE)
        return table - np.log(np.where(rounded, sums, 1))[..., None]
