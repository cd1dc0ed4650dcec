"""A world that keeps the hard rules, by min-conflicts tabu search on their contracted counts."""

import math
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from lifted_jax._arrays import Bools, Floats
from lifted_jax._methods.rules import support
from lifted_jax._rules.field import ByPredicate, RuleField, TiedPredicate
from lifted_jax._rules.tying import Numbers
from lifted_jax._runtime.clock import Clock

_MOST_ROUNDS = 300
_PATIENCE = 60  # rounds with no fewer broken groundings
_SHARE = 0.25  # of the time left
_BLAMED_EACH = 16  # variables in conflict for each one that moves in a round, so that moves seldom meet
_TENURE = 4, 12  # rounds for which a variable that has moved stays, so that its neighbours must follow


class _Rows(NamedTuple):
    """A dense predicate's atoms as a row of states for each variable. A Boolean one has false and true."""

    predicate: TiedPredicate

    def of(self, false: np.ndarray, true: np.ndarray) -> np.ndarray:
        if not (axes := self.predicate.exclusive):
            return np.stack([false, true], -1).reshape(-1, 2)
        return np.moveaxis(true, axes, range(-len(axes), 0)).reshape(
            -1, math.prod(true.shape[i] for i in axes)
        )

    def truths(self, states: np.ndarray) -> Numbers[Bools]:
        cells, axes = self.predicate.cells, self.predicate.exclusive
        true = (states > 0).reshape(cells) if not axes else np.zeros(cells, bool)
        if axes:
            view = np.moveaxis(true, axes, range(-len(axes), 0))
            view[...] = (np.arange(math.prod(view.shape[-len(axes) :])) == states[:, None]).reshape(
                view.shape
            )
        if self.predicate.mirror is not None:
            true = np.triu(true) | np.triu(true).T
        return Numbers(true, np.zeros(0, bool))

    def costs(self, false: Floats, true: Floats) -> Floats:
        """The groundings that each state would break. One of a `!` argument makes its rivals false."""
        if axes := self.predicate.exclusive:
            true = true + false.sum(axes, keepdims=True) - false
        if self.predicate.mirror is not None:
            false, true = np.triu(false + false.T), np.triu(true + true.T)
        return self.of(false, true)


def mended(
    field: RuleField, values: Array, chances: ByPredicate, unary: ByPredicate, penalty: float, clock: Clock
) -> dict[str, Numbers[Bools]] | None:
    """A world near the likeliest one that breaks no hard rule, if one is found. Every atom must have its own number.

    A variable in conflict moves even at a loss, which gets past conflicts that no single change can mend.
    """
    rng, until = np.random.default_rng(0), clock.elapsed + _SHARE * clock.remaining
    rows, allowed = {name: _Rows(field.predicates[name]) for name in field.unknown}, support.states_of(field)
    gains, states = {}, {}
    for name, own in rows.items():
        odds, chance = np.asarray(unary[name].tied, np.float64), np.asarray(chances[name].tied)
        possible = own.of(allowed[False][name].tied, allowed[True][name].tied)
        gains[name] = np.where(possible, own.of(np.zeros_like(odds), odds), -np.inf)
        states[name] = own.of(1 - chance, chance).argmax(1)
    held = {name: np.zeros(len(own), int) for name, own in states.items()}
    least, best_turn = math.inf, 0
    for turn in range(_MOST_ROUNDS):
        world = {name: own.truths(states[name]) for name, own in rows.items()}
        holds = {False: jax.tree.map(np.logical_not, world), True: world}
        count, slopes = support.breaches(field, values, holds, clock)
        if not count:
            return world
        if count < least:
            least, best_turn = count, turn
        if turn > best_turn + _PATIENCE or clock.elapsed > until:
            break
        moves = []
        for name, own in rows.items():
            costs = own.costs(slopes[False][name].tied, slopes[True][name].tied)
            blamed = np.flatnonzero(costs[np.arange(len(costs)), states[name]] > 0)
            scores = gains[name][blamed] - penalty * costs[blamed]
            scores += 1e-3 * penalty * rng.random(scores.shape)
            now = np.arange(len(blamed)), states[name][blamed]
            scores -= scores[now][:, None]
            scores[now] = -np.inf
            moves.append((name, blamed, scores.argmax(1), scores.max(1), held[name][blamed] <= turn))
        every = np.concatenate([change[is_free] for *_, change, is_free in moves])
        if len(every := np.sort(every[every > -np.inf])):
            floor = every[-math.ceil(len(every) / _BLAMED_EACH)]
            for name, blamed, state, change, is_free in moves:
                chosen = is_free & (change >= floor)
                states[name][blamed[chosen]] = state[chosen]
                held[name][blamed[chosen]] = turn + rng.integers(*_TENURE, chosen.sum())
    return None
