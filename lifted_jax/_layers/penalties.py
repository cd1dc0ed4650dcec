"""A network whose huge rewards are penalties, which swamp nothing in the worlds that avoid them.

A formula that scores w where it holds is its negation with the weight -w, plus w for each grounding.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from lifted_jax._arrays import grid
from lifted_jax._models import logic
from lifted_jax._models.mln import MLN

_HUGE = 1e3  # from here on, one grounding's weight takes four of float32's seven digits


class Penalised:
    """The formulas and the soft evidence that are huge in the `stated` model are negated in `model`."""

    def __init__(self, stated: MLN) -> None:
        self._stated, theory = stated, stated._theory
        soft = [i for i, formula in enumerate(theory.formulas) if not formula.hard]
        is_plain = np.array([not theory.multipliers(theory.formulas[i]) for i in soft], bool)
        self._negated = is_plain & (np.asarray(stated._parts()[0]) >= _HUGE)
        formulas = list(theory.formulas)
        for i in np.array(soft, int)[self._negated]:
            formulas[i] = replace(formulas[i], tree=logic.negate(formulas[i].tree))
        self._groundings = np.array([float(theory.groundings(formulas[i])) for i in soft]) * self._negated
        log_odds = {name: np.asarray(own) for name, own in stated._log_odds.items()}
        huge = {name: own >= _HUGE for name, own in log_odds.items() if (own >= _HUGE).any()}
        self._offset = float(stated._parts()[-1]) + sum(log_odds[name][huge[name]].sum() for name in huge)
        log_odds |= {name: np.where(huge[name], -log_odds[name], log_odds[name]) for name in huge}
        theory = replace(
            theory, formulas=tuple(formulas), unsplit=(), shares=(), soft_offsets={}, soft_negated=huge
        )
        self.model = MLN(self.weights(np.asarray(stated.weights))[0], log_odds, theory)

    def weights(self, stated: Any) -> tuple[Any, Any]:
        """The model's weights for any of the stated ones, and what its scores then lack."""
        weights = self._stated._with(weights=stated)._parts()[0].astype(stated.dtype)
        signs, groundings = (own.astype(stated.dtype) for own in (1 - 2 * self._negated, self._groundings))
        return weights * signs, (weights * groundings).sum() + self._offset


def with_state_scores(model: MLN, name: str) -> MLN:
    """The model with a value for each state of each of a predicate's variables, in place of its soft evidence.

    A Boolean atom is listed twice, for false and for true, so that either state can have a true zero.
    """
    theory = model._theory
    atoms, negated = grid(theory.shape(name)), {n: own for n, own in theory.soft_negated.items() if n != name}
    if not theory.predicates[name].exclusive:
        atoms, negated[name] = np.repeat(atoms, 2, 0), np.tile([True, False], len(atoms))
    theory = replace(theory, soft_atoms={**theory.soft_atoms, name: atoms}, soft_negated=negated)
    return model._with(_theory=theory, _log_odds={**model._log_odds, name: np.zeros(len(atoms))})
