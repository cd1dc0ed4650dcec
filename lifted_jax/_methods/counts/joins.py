"""Products of relations, with their variables summed out as early as they can be."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from lifted_jax._ground.conditioning import Conditioner, exceptions_of
from lifted_jax._models.bindings import Bindings, Join
from lifted_jax._models.logic import Atom

EVERYTHING = Bindings({}, np.ones(1))  # counts are floats here, since their products pass 2⁶³


def without_private(tables: list[Bindings], keep: Collection[str]) -> list[Bindings]:
    """Each table summed over the variables that it alone has, but for those to `keep`."""
    summed = []
    for table in tables:
        others = [other for other in tables if other is not table]
        needed = [name for name in table.values if name in keep or any(name in o.values for o in others)]
        summed.append(table if len(needed) == len(table.values) else Bindings.total([table], needed))
    return summed


@dataclass(frozen=True, eq=False)
class Joiner:
    """Joins the relations of one formula, within the limit on groundings."""

    conditioner: Conditioner
    _exceptions: dict[Atom, Bindings] = field(default_factory=dict)

    @property
    def sizes(self) -> Mapping[str, int]:
        return self.conditioner.sizes

    def exceptions(self, atom: Atom) -> Bindings:
        """The bindings under which the atom does not have its relation's default status."""
        if atom not in self._exceptions:
            rows, _ = exceptions_of(atom, self.conditioner.relations[atom.predicate])
            self._exceptions[atom] = Bindings(rows.values, rows.count.astype(float))
        return self._exceptions[atom]

    def _listed(self, join: Join) -> Bindings:
        self.conditioner.clock.check()
        self.conditioner.check(join.size)
        return join.listed()[0]

    def joined(self, left: Bindings, right: Bindings) -> Bindings:
        return self._listed(Join(left, right))

    def bound(self, rows: Bindings, names: Collection[str]) -> Bindings:
        """The rows, repeated for every constant of the named variables that they lack."""
        self.conditioner.check(len(rows) * math.prod(self.sizes[name] for name in {*names} - {*rows.values}))
        return rows.expanded(names, self.sizes)

    def contracted(self, tables: list[Bindings], keep: Collection[str]) -> Bindings:
        """The product of the tables, summed over all variables but those to `keep`. The smallest join goes first."""
        tables = without_private([Bindings(t.values, t.count) for t in tables or [EVERYTHING]], keep)
        while len(tables) > 1:
            self.conditioner.clock.check()
            join = min(itertools.starmap(Join, itertools.combinations(tables, 2)), key=lambda join: join.size)
            others = [table for table in tables if table is not join.left and table is not join.right]
            joined = self._listed(join)
            self.conditioner.clock.check()
            tables = without_private([*others, joined], keep)
        return tables[0]
