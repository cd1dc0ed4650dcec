"""Which predicted variables depend on each other, given the rest."""

import itertools

import numpy as np

from lifted_jax._arrays import Ints, find, join, starts
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._ground.clauses import Grounder
from lifted_jax._learn.changes import links
from lifted_jax._learn.errors import Linked, linked_in_databases, linked_in_pairs
from lifted_jax._learn.problem import Training
from lifted_jax._learn.stacking import database_count
from lifted_jax._learn.templates import HARD
from lifted_jax._models import logic
from lifted_jax._models.logic import Atom
from lifted_jax._runtime.clock import Clock

_MOST_PAIRS = 10_000_000  # that are listed. Past this, any two variables of a database are taken to be linked


def linked_pairs(training: Training, clock: Clock) -> list[Ints] | None:
    """Lists each example's pairs of variables that share a grounding, as two rows of keys, unless too many."""
    pairs = within_limits(_pairs, training, clock)
    return None if isinstance(pairs, Refusal) else pairs


def dependence(training: Training, keys: list[Ints], pairs: list[Ints] | None) -> Linked:
    """Finds which variables depend on each other, among those with these keys in each example, end to end.

    Without the pairs that do, any two of one database may.
    """
    if pairs is None:
        return linked_in_databases(_databases(training, keys))
    ends, begins = [], starts(np.array(list(map(len, keys))))
    for own, linked, begin in zip(keys, pairs, begins, strict=False):
        order = np.argsort(own)
        places = find(own[order], linked)
        ends.append(begin + order[places[:, (places >= 0).all(0)]])
    first, second = np.hstack(ends)
    return linked_in_pairs(first, second, begins[-1])


def _pairs(training: Training, clock: Clock) -> list[Ints] | None:
    formulas, pairs, count = training.formulas, [], 0
    for example in training.examples:
        free, own = formulas.atoms(example.database.free), [np.zeros((2, 0), np.int64)]
        grounder = Grounder(free, HARD, clock)
        for template in formulas.templates(example.database.free):
            if not links(template.formula, free.theory, training.learned):
                continue
            for tree, parts in template.residuals(grounder, template.formula.tree, []).items():
                atoms: list[Atom] = logic.atoms(tree)
                if any(atom.predicate not in free.families for atom in atoms):  # it stands for a quantifier
                    return None
                if len(atoms) < 2:
                    continue
                names = logic.free_variables(tree)
                count += grounder.conditioner.expanded_size(parts, names) * len(atoms) * (len(atoms) - 1) // 2
                if count > _MOST_PAIRS:
                    return None
                rows = grounder.conditioner.expand(parts, names)
                located = (free.families[atom.predicate].locate(rows.table(atom.terms))[0] for atom in atoms)
                own += map(np.stack, itertools.combinations(located, 2))
        pairs.append(np.hstack(own))
    return pairs


def _databases(training: Training, keys: list[Ints]) -> Ints:
    """The number of each variable's database."""
    numbers, begin = [], 0
    for example, own in zip(training.examples, keys, strict=True):
        free = training.formulas.atoms(example.database.free)
        count, number = database_count(free.theory), np.zeros(len(own), np.int64)
        for family in (free.families[name] for name in training.learned):
            inside = (family.first_key <= own) & (own < family.first_key + family.count)
            number[inside] = (own[inside] - family.first_key) // max(family.count // count, 1)
        numbers.append(begin + number)
        begin += count
    return join(numbers)
