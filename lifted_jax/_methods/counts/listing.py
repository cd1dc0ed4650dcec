"""The states that each variable with many lists: those that evidence on that variable tells apart."""

from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Bools, Ints, Sparse, find, join, runs, summed, unique
from lifted_jax._ground.grounding import soft_positions
from lifted_jax._ground.terms import check_entries
from lifted_jax._methods.counts.statement import Likings
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.theory import FALSE, UNKNOWN

_FEW = 300_000  # states in all, which are then listed one by one


@dataclass(frozen=True, eq=False)
class Listing:
    """The states of one predicate that have scores of their own.

    `listed` is variable × states + state, in order, and each has a row of `forms`.
    """

    listed: Ints
    forms: Sparse
    has_rest: Bools

    @staticmethod
    def of(name: str, likings: list[Likings], atoms: Atoms, values: int) -> "Listing":
        theory, family, relation = atoms.theory, atoms.families[name], atoms.relations[name]
        states, hard = family.states, values - 1

        def flat(rows: Ints) -> Ints:
            keys, state = family.locate(rows)
            return (keys - family.first_key) * states + state

        soft = flat(theory.soft_atoms.get(name, np.zeros((0, len(family.shape)), np.int64)))
        soft_values = soft_positions(theory).get(name, soft)
        # A negated one is scored in each of its variable's other states.
        negated = theory.soft_negated.get(name, np.zeros(len(soft), bool))
        check_entries(float(negated.sum()) * states)
        owner, rival = runs(soft[negated] // states * states, np.full(negated.sum(), states))
        others = rival != soft[negated][owner]
        scored = [soft[~negated], rival[others]]
        positions = [soft_values[~negated], soft_values[negated][owner[others]]]
        coefficients = [np.ones(len(part)) for part in scored]
        for liking in (liking for liking in likings if liking.predicate == name):
            scored.append(flat(liking.atoms))
            positions.append(np.full(len(liking.atoms), liking.position))
            coefficients.append(liking.coefficient)

        everything = np.arange(family.count * states * (family.count * states <= _FEW))
        listed = unique(join([*scored, flat(relation.exceptions), everything]))
        variable, state = np.divmod(listed, states)
        denied = np.flatnonzero(relation.lookup(family.atoms(family.first_key + variable, state)) == FALSE)
        forms = summed(
            np.append(find(listed, join(scored)), denied),
            join([*positions, np.full(len(denied), hard)]),
            join([*coefficients, np.ones(len(denied))], np.float64),
            (len(listed), values),
        )
        has_rest = (np.bincount(variable, minlength=family.count) < states) & (relation.default == UNKNOWN)
        return Listing(listed, forms, has_rest)
