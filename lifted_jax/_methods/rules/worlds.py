"""Whole worlds of a model's rules: those that sorting gives, and the score of one that breaks too much to list."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._errors import Contradiction, Refusal, within_limits
from lifted_jax._ground.scoring import network_terms, total
from lifted_jax._models.mln import MLN
from lifted_jax._models.theory import TRUE
from lifted_jax._numerics import ROUNDING, precision
from lifted_jax._rules.likely import Chances
from lifted_jax._rules.model import RuleModel
from lifted_jax._rules.tying import Numbers, Tying, dense_tyings, tying_by
from lifted_jax._rules.unary import Unary
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.tied_beliefs import tied_beliefs

_UNSCORED = -math.inf, 0.0


class World(NamedTuple):
    """A tying of each unknown predicate, and its atoms' truths as 0 or 1."""

    tyings: Mapping[str, Tying]
    truths: Mapping[str, Numbers[Floats]]

    def witness(self, model: RuleModel, source: str) -> Beliefs:
        tyings, truths = dict(self.tyings), dict(self.truths)
        # The mirror images of the evidence can decide a whole predicate, whose atoms are still asked for.
        for name in model.symmetric - set(truths):
            relation, tyings[name] = model.relations[name], tying_by(model, name, {})
            tied = np.full(tyings[name].cells, relation.default == TRUE)
            truths[name] = Numbers(tied, relation.lookup(tyings[name].rows) == TRUE)
        return tied_beliefs(model.atoms, tyings, truths, source)

    def score(self, model: RuleModel, work: Workspace, clock: Clock) -> tuple[float, float]:
        """Its score and the rounding allowance. That is -inf if it breaks a hard rule, or is past a limit."""
        is_dense = not model.others and all(own.is_dense for own in self.tyings.values())
        ways = [self._contracted] if is_dense else [self.joined_score]
        if is_dense and all(
            map(model.exclusive, model.unknown)
        ):  # Few atoms are true, and joins compile nothing.
            ways.insert(0, self.joined_score)
        try:
            scores = (within_limits(way, model, work, clock) for way in ways)
            return next((found for found in scores if not isinstance(found, Refusal)), _UNSCORED)
        except Contradiction:
            return _UNSCORED

    def _contracted(self, model: RuleModel, work: Workspace, clock: Clock) -> tuple[float, float]:
        with clock.timing(None):
            from lifted_jax._rules.field import RuleField, plan_field
            from lifted_jax._runtime import engine

        field = work.once("dense field", lambda: plan_field(model, dense_tyings(model), clock).field)
        found = engine.run(
            clock, RuleField.certificate, *engine.upload((field, work.values, dict(self.truths)))
        )
        score = float(found.value) + float(work.values[-2])
        return (score, float(found.allowance) + 2 * ROUNDING * abs(score)) if found.is_feasible else _UNSCORED

    def joined_score(self, model: RuleModel, work: Workspace, clock: Clock) -> tuple[float, float]:
        """Joins over the true atoms take in any formula."""
        assert isinstance(work.model, MLN)
        chances = {name: Chances(self.tyings[name], own, 0.5) for name, own in self.truths.items()}
        chances |= {name: Chances.known(model, name, True) for name in model.symmetric - set(chances)}
        true = {name: own.likely[0] for name, own in chances.items() if own.likely and own.likely[2]}
        return total([network_terms(work.model, true, clock)]) if len(true) == len(chances) else _UNSCORED


def orders(model: RuleModel, unary: Unary) -> list[str]:
    """The relations that hard rules may make orders: those of one type that such a rule has three times."""
    cases = (case for rule in model.rules if rule.hard for case in rule.cases[False])
    names = {
        each.predicate
        for case in cases
        for each in case
        if [own.predicate for own in case].count(each.predicate) > 2
    }
    return [
        name
        for name in model.unknown
        if name in names - model.symmetric and not model.exclusive(name) and unary.tyings[name].is_dense
        if len(types := model.atoms.families[name].predicate.types) == 2 and types[0] == types[1]
    ]


def ordered(chances: Floats, log_odds: Floats, rng: np.random.Generator, clock: Clock) -> Floats:
    """A linear order near a relaxed relation. No few flips mend an order, so its items move instead."""
    wins = (chances - chances.T).sum(1)
    heavy = 1 + np.abs(log_odds[np.isfinite(log_odds)]).sum()
    margins = log_odds.clip(-heavy, heavy)
    order = _inserted(np.argsort(-wins + rng.random(len(wins))), margins - margins.T, rng, clock)
    ranks = np.argsort(order)
    truths = ranks[:, None] < ranks
    np.fill_diagonal(truths, log_odds.diagonal() > 0)
    return np.where(np.isfinite(log_odds), truths, log_odds > 0).astype(float)


def _inserted(order: Ints, margins: Floats, rng: np.random.Generator, clock: Clock) -> Ints:
    """The order once no item gains by moving, where `margins` has the gain of each in going before each other."""
    for _ in range(tuning.INSERTION_SWEEPS):
        clock.check()
        was = order
        for item in rng.permutation(len(order)):
            place = int(np.argmax(order == item))
            rest = np.delete(order, place)
            losses = np.append(0.0, np.cumsum(margins[item, rest]))
            if losses.min() < losses[place] - precision(0.0):
                order = np.insert(rest, np.argmin(losses), item)
        if order is was:
            break
    return order
