"""A monomial on two unknown atoms as a product of counts, so that no pair of individuals is ever listed.

Each atom has a *side*, which starts as the atom alone. It absorbs the evidence around its own logical
variables, and sums them out, for as long as that gathers atoms into fewer counts. In Lives(x, t) ^ V(x) ^
Lives(y, t) ^ V(y), each side ends as a count for each town. The evidence that is left weights their products.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from lifted_jax._arrays import Ints, classes, row_classes, summed, totals
from lifted_jax._methods.counts.joins import EVERYTHING, Joiner, without_private
from lifted_jax._methods.counts.monomials import Monomial
from lifted_jax._methods.counts.statement import Bilinear, Counts
from lifted_jax._models import logic
from lifted_jax._models.atoms import OWN_STATE, Atoms, Family
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import Atom
from lifted_jax._models.theory import TRUE, UNKNOWN

CELL = "#cell"
_CROWD = 24  # atoms in a typical atom's count, at which counting pays even if most counts are small


def has_many_states(family: Family) -> bool:
    return family.states != 2


@dataclass(frozen=True, eq=False)
class Side:
    """A count for each value of the `frontier`. A variable that the rows lack takes all its values.

    Once the variables of a predicate with many states are sorted into `cells`, the rows name those instead.
    """

    atom: Atom | None
    rows: Bindings
    frontier: tuple[str, ...]
    cells: Ints | None = None

    @staticmethod
    def of(atom: Atom | None) -> "Side":
        return Side(atom, EVERYTHING, tuple(logic.free_variables(atom or False)))

    @property
    def own(self) -> list[str]:
        return logic.free_variables(self.atom or False)


def _sizes(side: Side, joiner: Joiner) -> tuple[int, float]:
    """How many counts the side has, and how many rows share a typical row's count."""
    listed = [name for name in side.frontier if name in side.rows.values]
    lengths = np.bincount(classes(side.rows.table(listed))[1]).astype(np.float64)
    implied = math.prod(joiner.sizes[name] for name in side.frontier if name not in listed)
    return len(lengths) * implied, lengths @ lengths / max(lengths.sum(), 1)


def _absorbed(side: Side, name: str, other: Side, tables: list[Bindings], joiner: Joiner) -> Side | None:
    """The side with one variable summed out, if that is of use."""
    touching = [table for table in tables if name in table.values]
    reached = dict.fromkeys(new for table in touching for new in table.values if new not in side.frontier)
    if name in other.frontier or any(new in other.own for new in reached):
        return None
    rows = side.rows
    for table in touching:
        rows = joiner.joined(rows, table)
    if name not in side.own:
        rows = Bindings.total([rows], [kept for kept in rows.values if kept != name])
    moved = replace(
        side, rows=rows, frontier=tuple(kept for kept in (*side.frontier, *reached) if kept != name)
    )
    if not reached:
        return moved
    counts, crowd = _sizes(moved, joiner)
    crowded = crowd >= _CROWD and name in side.own and other.atom is not None
    return moved if crowded or 2 * counts <= _sizes(side, joiner)[0] else None


def _gather(sides: list[Side], tables: list[Bindings], joiner: Joiner, allowed: set[str] | None) -> None:
    """Lets the sides take turns to absorb tables, in place, summing out only the `allowed` variables."""
    gathering = True
    while gathering:
        gathering = False
        for index in (0, 1):
            for name in sides[index].frontier:
                if allowed is not None and name not in allowed:
                    continue
                if moved := _absorbed(sides[index], name, sides[1 - index], tables, joiner):
                    sides[index] = moved
                    tables[:] = [table for table in tables if name not in table.values]
                    gathering = True
                    break


def key_variables(atom: Atom, family: Family) -> list[str]:
    return logic.free_variables(Atom("", tuple(atom.terms[axis] for axis in family.axes)))


def in_cells(side: Side, atoms: Atoms, joiner: Joiner) -> Side:
    """Sorts the variables of a predicate with many states by the counts that they are in."""
    if side.atom is None or not has_many_states(family := atoms.families[side.atom.predicate]):
        return side
    names = key_variables(side.atom, family)
    of_states = {side.atom.terms[axis] for axis in family.predicate.exclusive}
    if len(names) == len(family.axes) and not {*side.rows.values, *side.frontier, *of_states} & set(names):
        return replace(
            side, rows=side.rows.take(np.arange(len(side.rows)), {CELL: 0 * side.rows.count.astype(int)})
        )
    rows = joiner.bound(side.rows, names)
    kept = [name for name in rows.values if name not in names or name in side.frontier or name in of_states]
    terms = [term if axis in family.axes else 0 for axis, term in enumerate(side.atom.terms)]
    variable = family.locate(rows.table(terms))[0] - family.first_key
    first, column = classes(rows.table(kept))
    joiner.conditioner.check(family.count)
    matrix = summed(variable, column, rows.count, (family.count, len(first)))
    examples, cells = row_classes(matrix)
    shown = matrix[examples].tocoo()
    values = {name: rows.values[name][first[shown.col]] for name in kept}
    return replace(side, rows=Bindings({**values, CELL: shown.row.astype(np.int64)}, shown.data), cells=cells)


def counts_of(side: Side, rows: Bindings, row: Ints, count: int, atoms: Atoms) -> Counts:
    """Builds a side's counts from its rows with every variable bound, and the count that each adds to."""
    if side.atom is None:
        return Counts.constant(totals(row, rows.count, count))
    name = side.atom.predicate
    family = atoms.families[name]
    if has_many_states(family):
        terms = [0 if axis in family.axes else term for axis, term in enumerate(side.atom.terms)]
        unit = rows.values[CELL] * family.states + family.locate(rows.table(terms))[1]
        return Counts(np.zeros(count), row, unit, rows.count, name, side.cells)
    ground = rows.table(side.atom.terms)
    status = atoms.relations[name].lookup(ground)
    keys, states = family.locate(ground)
    # Of two states, the first is 1 less the second.
    first_state = (status == UNKNOWN) & (states != OWN_STATE) & (states == 0)
    offsets = totals(row, rows.count * ((status == TRUE) | first_state), count)
    left_open = status == UNKNOWN
    coefficient = np.where(first_state, -rows.count, rows.count)
    return Counts(offsets, row[left_open], keys[left_open], coefficient[left_open])


def listed_rows(side: Side, atoms: Atoms, joiner: Joiner) -> Bindings:
    """The side's rows, with a value for its frontier and for all that tells its units apart."""
    needed = side.own
    if side.atom and CELL in side.rows.values:
        of_states = [
            side.atom.terms[axis] for axis in atoms.families[side.atom.predicate].predicate.exclusive
        ]
        needed = [name for name in needed if name in of_states]
    return joiner.bound(side.rows, [*side.frontier, *needed])


def bilinear(monomial: Monomial, position: int, repeats: float, atoms: Atoms, joiner: Joiner) -> Bilinear:
    """A monomial with at most two unknown atoms, each of whose groundings is scored `repeats` times."""
    sides = [Side.of(atom) for atom in (*monomial.unknown, None, None)[:2]]
    own = {name for side in sides for name in side.own}
    tables = without_private([replace(joiner.exceptions(atom)) for atom in monomial.observed], own)
    keys = {name for atom in monomial.unknown for name in key_variables(atom, atoms.families[atom.predicate])}
    # States are listed only after the variables are in cells, or the rows would be variables times states.
    _gather(sides, tables, joiner, keys)
    sides = [in_cells(side, atoms, joiner) for side in sides]
    _gather(sides, tables, joiner, None)

    counts, ends = [], ["#left", "#right"]
    for side, end in zip(sides, ends, strict=True):
        rows = listed_rows(side, atoms, joiner)
        first, row = classes(rows.table(side.frontier))
        counts.append(counts_of(side, rows, row, len(first), atoms))
        values = {name: rows.values[name][first] for name in side.frontier}
        tables.append(Bindings({**values, end: np.arange(len(first))}, np.ones(len(first))))
    pairs = joiner.contracted(tables, ends)
    shape = len(counts[0].offsets), len(counts[1].offsets)
    weights = summed(pairs.values[ends[0]], pairs.values[ends[1]], pairs.count * repeats, shape)
    return Bilinear(position, counts[0], counts[1], weights)
