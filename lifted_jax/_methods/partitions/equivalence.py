"""Whether hard rules make a predicate an equivalence relation, decided by their models on a few constants.

Rules without constants or existential quantifiers hold in a world just if they hold in each of its parts that has as
many constants as they have variables. So trying every relation on that many constants decides it for any domain.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, grid
from lifted_jax._models.logic import EQUALS
from lifted_jax._rules.model import Rule

_MOST_VARIABLES = 4  # There are 65,536 relations on four constants.


class Diagonal(NamedTuple):
    """The truth values that P(x, x) may have, if x shares its cluster and if it is alone."""

    joined: tuple[bool, ...]
    alone: tuple[bool, ...]


_TRUE, _FALSE, _EITHER = (True,), (False,), (False, True)
# Reflexive, irreflexive, silent on the diagonal, and partial equivalence relations.
_DIAGONALS = (
    Diagonal(_TRUE, _TRUE),
    Diagonal(_FALSE, _FALSE),
    Diagonal(_EITHER, _EITHER),
    Diagonal(_TRUE, _EITHER),
)


def is_axiom(rule: Rule, name: str, kind: str) -> bool:
    """Whether a rule is hard, and speaks only of this predicate and of equality, with variables of its type."""
    literals = [each for case in rule.cases[False] for each in case]
    return (
        rule.hard
        and not rule.indexed
        and len(rule.sizes) <= _MOST_VARIABLES
        and all(rule.sizes.values())
        and all(each.predicate in (name, EQUALS + kind) for each in literals)
        and all(isinstance(term, str) for each in literals for term in each.terms)
    )


def diagonal_of(axioms: Sequence[Rule], name: str, symmetric: bool, reflexive: bool) -> Diagonal | None:
    """What the axioms say of the diagonal, if off it they allow all the partitions and nothing else.

    The flags add what is known from elsewhere.
    """
    size = max([3, *(len(rule.sizes) for rule in axioms)])
    worlds = grid((2,) * size**2).T.reshape(size, size, -1).astype(bool, order="C")
    own = worlds[np.arange(size), np.arange(size)]
    mirrored = (worlds == worlds.swapaxes(0, 1)).all((0, 1))
    allowed = (mirrored | (not symmetric)) & (own.all(0) | (not reflexive))
    for rule in axioms:
        allowed &= ~_broken(rule, name, worlds)

    closed = worlds | np.eye(size, dtype=bool)[:, :, None]
    partitions = mirrored & ((closed[:, :, None] & closed[None]).any(1) == closed).all((0, 1))
    is_alone = closed.sum(1) == 1
    for diagonal in _DIAGONALS:
        fits = np.where(is_alone, np.isin(own, diagonal.alone), np.isin(own, diagonal.joined)).all(0)
        if np.array_equal(allowed, partitions & fits):
            return diagonal
    return None


def _broken(rule: Rule, name: str, worlds: Bools) -> Bools:
    """The relations, along the last axis, that break a grounding of the rule."""
    broken = np.zeros(worlds.shape[-1], bool)
    for constants in itertools.product(range(len(worlds)), repeat=len(rule.sizes)):
        value = dict(zip(rule.sizes, constants, strict=True))
        for case in rule.cases[False]:
            holds = np.ones_like(broken)
            for predicate, terms, truth in case:
                first, second = (value[str(term)] for term in terms)
                holds &= (worlds[first, second] if predicate == name else first == second) == truth
            broken |= holds
    return broken
