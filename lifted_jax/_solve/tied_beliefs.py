"""Beliefs in which the atoms of a cell share a number, but for those that are listed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lifted_jax._arrays import Ints, join, starts, unravel
from lifted_jax._lift.selection import Selection, Wanted
from lifted_jax._models.atoms import Atoms
from lifted_jax._rules.tying import Numbers, Tying
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust


@dataclass(frozen=True, eq=False)
class TiedNames:
    """The way from atoms to variables: each predicate's cells and then its listed atoms, from its `first` on."""

    atoms: Atoms
    tyings: Mapping[str, Tying]
    first: Mapping[str, int]

    def variables(self, name: str | None, keys: Ints) -> Ints:
        assert name is not None
        if not len(keys):  # a predicate that the evidence decides has no numbers
            return keys
        family = self.atoms.families[name]
        own = keys - family.first_key
        if not family.predicate.exclusive:
            own = self.tyings[name].place_of(unravel(own, family.shape))
        return self.first[name] + own

    def select(self, name: str, is_wanted: Wanted) -> Selection:
        tying, first_key = self.tyings[name], self.atoms.families[name].first_key
        cells = math.prod(tying.cells)
        places = np.flatnonzero(is_wanted(self.first[name] + np.arange(cells + len(tying.listed))))
        tied, listed = places[places < cells], tying.listed[places[places >= cells] - cells]
        if tying.is_dense:
            return Selection.with_rest(first_key + np.append(tied, listed), tying.shape, False)
        pairs = zip(tying.shape, tying.classes, strict=True)
        classes = tuple(np.arange(size) if own is None else own for size, own in pairs)
        return Selection.of_cells(first_key + listed, classes, unravel(tied, tying.cells))


def tied_beliefs(
    atoms: Atoms,
    tyings: Mapping[str, Tying],
    chances: Mapping[str, Numbers[Any]],
    source: str,
    trust: Trust = Trust.GUESS,
    merit: float = 0.0,
) -> Beliefs:
    """Makes beliefs from the probability of each unknown predicate's atoms. Those of a world are 0 or 1."""
    tables = []
    for name, own in chances.items():
        family, true = atoms.families[name], join(own, np.float64)
        if exclusive := family.predicate.exclusive:
            by_variable = true.reshape(family.shape).transpose(*family.axes, *exclusive)
            tables.append(by_variable.reshape(math.prod(family.key_shape), family.states))
        else:
            tables.append(np.column_stack([1 - true, true]))
    first = dict(zip(chances, starts(np.array(list(map(len, tables)))).tolist(), strict=False))
    sizes = join(np.full(len(table), table.shape[1]) for table in tables)
    layout = Layout(TiedNames(atoms, tyings, first), starts(sizes))
    return Beliefs(layout, join(tables, np.float64), source, trust, merit)
