"""A formula whose quantifiers and counting terms all count one thing, as a table on that count."""

import math
from dataclasses import replace

import numpy as np

from lifted_jax._arrays import Floats, Ints, grid, join, ravel
from lifted_jax._ground.terms import NOTHING
from lifted_jax._methods.counts.joins import Joiner
from lifted_jax._methods.counts.monomials import MOST_ATOMS, Monomial, expand, is_observed
from lifted_jax._methods.counts.sides import Side, counts_of, has_many_states, in_cells, listed_rows
from lifted_jax._methods.counts.statement import Counts, TallyFactors
from lifted_jax._models import logic
from lifted_jax._models.atoms import OWN_STATE, Atoms
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import Atom, Count, Exists, Tree
from lifted_jax._models.theory import UNKNOWN, Formula

_IN_RANGE = "#in range"


class CountingFormula:
    """A formula with counting terms. `outer` has an atom in place of each, whose terms are that term's range."""

    def __init__(self, formula: Formula, atoms: Atoms) -> None:
        self.formula = formula
        self.atoms = atoms
        self.terms: list[Exists] = []
        self.outer = self._replaced(formula.tree)
        self.others = [atom for atom in logic.atoms(self.outer) if atom.predicate != _IN_RANGE]

    def _replaced(self, tree: Tree) -> Tree:
        if not isinstance(tree, Exists):
            return logic.rebuild(tree, self._replaced)
        self.terms.append(tree)
        limits = (tree.low, tree.high) if isinstance(tree, Count) else (1, math.inf)
        return Atom(_IN_RANGE, limits)  # pyright: ignore

    @property
    def monomials(self) -> list[Monomial]:
        return expand(self.terms[0].body, self.atoms)

    @property
    def suits(self) -> bool:
        """Whether the count is linear in the variables, and the rest of the formula has at most a gate."""
        body, families = self.terms[0].body, self.atoms.families
        counted = {logic.counted(term, self.formula.types) for term in self.terms}
        if len(counted) > 1 or logic.quantified(body):
            return False
        if max(len(logic.atoms(body)), len(logic.atoms(self.outer))) > MOST_ATOMS:
            return False
        gates = [atom for atom in self.others if not is_observed(atom, self.atoms)]
        if len(gates) > 1 or any(has_many_states(families[atom.predicate]) for atom in gates):
            return False
        unknown = [monomial.unknown for monomial in self.monomials if monomial.unknown]
        many_states = any(has_many_states(families[part[0].predicate]) for part in unknown)
        return max(map(len, unknown), default=0) == 1 and (len(unknown) == 1 or not many_states)

    def _counts(self, free: list[str], joiner: Joiner) -> Counts:
        """A count for each value of the counting term's free variables."""
        shape = [joiner.sizes[name] for name in free]
        parts = []
        for monomial in self.monomials:
            side = Side.of(next(iter(monomial.unknown), None))
            rows = joiner.contracted(list(map(joiner.exceptions, monomial.observed)), [*side.own, *free])
            unused = set(self.terms[0].bound) - monomial.variables
            repeats = monomial.coefficient * math.prod(joiner.sizes[name] for name in unused)
            side = replace(side, rows=Bindings(rows.values, rows.count * repeats), frontier=tuple(free))
            side = in_cells(side, self.atoms, joiner)
            rows = listed_rows(side, self.atoms, joiner)
            parts.append(counts_of(side, rows, ravel(rows.table(free), shape), math.prod(shape), self.atoms))
        return replace(
            max(parts, key=lambda part: part.predicate is not None),
            offsets=sum(part.offsets for part in parts),
            row=join(part.row for part in parts),
            unit=join(part.unit for part in parts),
            coefficient=join((part.coefficient for part in parts), np.float64),
        )

    def tally(self, position: int, joiner: Joiner) -> TallyFactors:
        """A factor for each grounding. A hard formula scores its `position` where it is false."""
        names, free = sorted(self.formula.free), logic.free_variables(self.terms[0])
        shape = [joiner.sizes[name] for name in names]
        joiner.conditioner.check(math.prod(shape))
        groundings = Bindings(dict(zip(names, grid(shape).T, strict=True)), np.ones(math.prod(shape)))
        status, true_in = (
            {},
            {},
        )  # of each other atom: the evidence, and the state of its variable that makes it true
        gate = np.full(len(groundings), -1)
        for atom in self.others:
            ground = groundings.table(atom.terms)
            status[atom] = self.atoms.relations[atom.predicate].lookup(ground)
            true_in[atom] = np.ones(len(ground), np.int64)
            if not is_observed(atom, self.atoms):
                keys, states = self.atoms.families[atom.predicate].locate(ground)
                gate = np.where(status[atom] == UNKNOWN, keys, -1)
                true_in[atom] = np.where(states == OWN_STATE, 1, states)
        slots = logic.atoms(self.outer)
        truth = logic.truth_table(self.outer, slots)

        def scored(factor: Ints, count: Floats, state: int) -> Ints:
            def holds(atom: Atom) -> Ints:
                if atom.predicate == _IN_RANGE:
                    return 1 * ((atom.terms[0] <= count) & (count <= atom.terms[1]))  # pyright: ignore
                known = status[atom][factor]
                return np.where(known == UNKNOWN, true_in[atom][factor] == state, known)

            return np.where(truth[tuple(map(holds, slots))] != self.formula.hard, position, NOTHING)

        row = ravel(groundings.table(free), [joiner.sizes[name] for name in free])
        return TallyFactors(self._counts(free, joiner), row, gate, scored)
