"""Joins over a world in which the evidence decides every atom, so that a quantifier is only a sparse table."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Ints, find, ravel
from lifted_jax._ground.clauses import Grounder
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms, Relation
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import Atom, Count, Exists, Term, Tree
from lifted_jax._models.theory import FALSE, TRUE, Formula
from lifted_jax._runtime.clock import Clock


class _Level(NamedTuple):
    """Where a count depends on all these variables: sorted tuples, and the count without and with that."""

    names: list[str]
    shape: tuple[int, ...]
    flat: Ints
    before: Ints
    after: Ints


class WorldGrounder(Grounder):
    """A grounder for evidence that leaves nothing unknown. It finds only the true groundings."""

    def __init__(self, atoms: Atoms, hard: int, clock: Clock) -> None:
        super().__init__(atoms, hard, clock)
        self._levels: dict[tuple, tuple[int, list[_Level]]] = {}
        self._terms: dict[tuple, Tree] = {}

    def _turn_to(self, formula: Formula) -> None:
        super()._turn_to(formula)
        self.conditioner = replace(self.conditioner, keeps_false=False)

    def within(self, tree: Tree, ranges: Mapping[Term, range]) -> Tree:
        """A tree that is as true as this one while its variables are in these ranges, and reads only those facts."""

        def narrowed(atom: Atom) -> Atom:
            spans = (range(t, t + 1) if isinstance(t, int) else ranges.get(t) for t in atom.terms)
            own = {axis: span for axis, span in enumerate(spans) if span is not None}
            name = f"{atom.predicate} {own}" if own else atom.predicate
            if name not in self.relations:
                whole = self.relations[atom.predicate]
                kept = np.ones(len(whole.flat), bool)
                for axis, span in own.items():
                    kept &= inside(whole.exceptions[:, axis], span)
                self.relations[name] = Relation(
                    whole.shape, whole.default, whole.flat[kept], whole.status[kept]
                )
            return Atom(name, atom.terms)

        return logic.map_atoms(tree, narrowed)

    def _unquantify(self, tree: Tree) -> Tree:
        """Makes each quantifier a parity of sparse relations, each on more of its free variables than the last.

        So `#y[R(y, z) ^ y != x] >= 4` is a relation on z, with the few pairs for which x makes a difference.
        """
        if not isinstance(tree, Exists):
            return logic.rebuild(tree, self._unquantify)
        low, high = (tree.low, tree.high) if isinstance(tree, Count) else (1, math.inf)
        sizes = self.conditioner.sizes
        key = tree.body, tree.bound, *(sizes[name] for name in (*logic.free_variables(tree), *tree.bound))
        if key not in self._levels:
            self._levels[key] = self._counts(tree)
        if (key, low, high) not in self._terms:
            base, levels = self._levels[key]
            parity: Tree = bool(low <= base <= high)
            for names, shape, flat, *counts in levels:
                before, after = ((low <= count) & (count <= high) for count in counts)
                if len(flips := flat[before != after]):
                    name = f"quantifier {len(self.relations)}"
                    self.relations[name] = Relation(shape, FALSE, flips, np.full(len(flips), TRUE))
                    parity = logic.equate(logic.negate(parity), Atom(name, tuple(names)))
            self._terms[key, low, high] = parity
        return self._terms[key, low, high]

    def _counts(self, term: Exists) -> tuple[int, list[_Level]]:
        """The usual number of the body's true groundings, and where it is another."""
        free, sizes, body = logic.free_variables(term), self.conditioner.sizes, self._unquantify(term.body)
        alike: dict[frozenset[str], list[Bindings]] = defaultdict(list)
        for part in self.conditioner.residuals(body, [*free, *term.bound], free).get(True, ()):
            alike[frozenset(part.values)].append(part)
        base, levels = sum(int(part.count.sum()) for part in alike.pop(frozenset(), ())), []
        for bound in sorted(alike, key=lambda own: (math.prod(sizes[name] for name in own), sorted(own))):
            names = [name for name in free if name in bound or (levels and name in levels[-1].names)]
            shape, rows = tuple(sizes[name] for name in names), self.conditioner.expand(alike[bound], names)
            flat = ravel(rows.table(names), shape)
            rows, before = rows.take(np.argsort(flat)), np.full(len(rows), float(base))
            for level in levels:
                place = find(level.flat, ravel(rows.table(level.names), level.shape))
                before[place >= 0] = level.after[place[place >= 0]]
            levels.append(_Level(names, shape, np.sort(flat), before, before + rows.count.astype(float)))
        return base, levels


def inside(values: Ints, span: range) -> Bools:
    return (span.start <= values) & (values < span.stop)
