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


def dependence(training: Training, keys: list[Ints], clock: Clock) -> Linked:
    """Finds which variables depend on each other, among those with these keys in each example, end to end.

    Two are linked if they share a grounding. Where those cannot be listed, any two of one database may be.
    """
    pairs = within_limits(_pairs, training, keys, clock)
    if pairs is None or isinstance(pairs, Refusal):
        return linked_in_databases(_databases(training, keys))
    return linked_in_pairs(*pairs, sum(map(len, keys)))


def _pairs(training: Training, keys: list[Ints], clock: Clock) -> tuple[Ints, Ints] | None:
    formulas, firsts, seconds, count = training.formulas, [], [], 0
    begins = starts(np.array(list(map(len, keys))))
    for example, own, begin in zip(training.examples, keys, begins, strict=False):
        free, order = formulas.atoms(example.database.free), np.argsort(own)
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
                for one, other in itertools.combinations([find(own[order], key) for key in located], 2):
                    both = (one >= 0) & (other >= 0)
                    firsts.append(begin + order[one[both]])
                    seconds.append(begin + order[other[both]])
    return join(firsts), join(seconds)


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
