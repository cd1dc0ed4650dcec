"""Upper bounds on a model from its averaged form. docs/guarantees.md derives them.

Both write the remainder as a few outlying couplings and a dense rest. An outlier's term is at most its strength
times ½ (|uᵢ|² + |uⱼ|²), and |uᵢ|² is a unary table. The rest is bounded by its top eigenvalue in the same way or, for
ln Z, in the mean by Hölder's inequality, which costs only its second order.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._methods.averaged.model import Averaged, Value
from lifted_jax._methods.averaged.quadratic import blocks, strengths
from lifted_jax._methods.spectral.eigenvalues import eigenvalue_ceiling
from lifted_jax._runtime.clock import Clock

_OUTLYING = 4.0  # times the root mean square of the others
_LANCZOS_STEPS = 40  # They find the edge of a random spectrum to about a percent.
_LEAST_CHANCE = 1e-9  # of a state in the product distribution, whose log is taken
# Hölder's exponents, for the remainder and for the martingale. Each pair gives a bound.
_POWERS, _MARTINGALE_POWERS = 1 + 2 ** np.arange(-3, 24, 0.25), 1 + 2 ** np.arange(-12, 2, 0.25)[:, None]


@dataclass(frozen=True, eq=False)
class Parts:
    """The remainder as a `dense` matrix, and outliers whose strengths add up to `outlying` at each variable."""

    dense: Floats
    outlying: Floats

    @staticmethod
    def of(remainder: Floats, strength: Floats, level: float) -> "Parts":
        """The parts in which every coupling that is stronger than this level is an outlier."""
        is_dense = strength <= level
        dense = blocks(remainder, len(strength)) * is_dense[:, None, :, None]
        return Parts(dense.reshape(remainder.shape), (strength * ~is_dense).sum(1))

    @cached_property
    def norms(self) -> Floats:
        """Of each variable's rows in the dense part."""
        return np.linalg.norm(self.dense.reshape(len(self.outlying), -1), axis=1)

    def diagonal(self, clock: Clock) -> Floats:
        """A number for each variable, such that the diagonal matrix less the remainder is positive semidefinite."""
        if not self.dense.any():
            return self.outlying
        scale = np.maximum(self.norms, max(1e-3 * self.norms.max(), 1e-100))
        roots = np.sqrt(scale).repeat(len(self.dense) // len(scale))
        return self.outlying + scale * eigenvalue_ceiling(
            self.dense / np.outer(roots, roots), clock, _LANCZOS_STEPS
        )


def parts(model: Averaged) -> tuple[Parts, Parts]:
    """The parts that promise most for the eigenvalue's bound, and for Hölder's."""
    strength = strengths(model.remainder, model.form.count)
    found, level = [Parts(model.remainder, np.zeros(len(strength)))], strength.max()
    for _ in range(6):
        lower = _OUTLYING * math.sqrt(np.square(strength[strength <= level]).mean())
        if not ((lower < strength) & (strength <= level)).any():
            break
        found.append(Parts.of(model.remainder, strength, level := lower))

    def by_eigenvalue(each: Parts) -> float:
        return each.outlying.sum() + 2 * each.norms.sum() / math.sqrt(model.form.states - 1)

    def by_holder(each: Parts) -> float:
        # The exponent that the bound can afford falls as the largest row grows.
        return (
            each.outlying.sum()
            + each.norms @ each.norms
            + 8 * each.norms.max()
            + 1e9 * (each.norms.max() > 0.4)
        )

    return min(found, key=by_eigenvalue), min(found, key=by_holder)


def _variance_proxies(chances: Floats) -> Floats:
    """For each variable, a v such that E exp(t·u) ≤ exp(v |t|² / 2): Hoeffding's, or for spins Kearns and Saul's."""
    if chances.shape[1] > 2:
        return np.full(len(chances), chances.shape[1] / 2)
    mean, field = chances[:, 1] - chances[:, 0], np.log(chances[:, 1] / chances[:, 0]) / 2
    return np.divide(mean * (1 + 1e-6), field, out=np.ones(len(field)), where=np.abs(field) > 1e-3)


def _chaos(dense: Floats, chances: Floats, clock: Clock) -> Floats:
    """At least ln E exp(p uᵀRu / 2) / p for each p of `_POWERS`, where the variables are independent."""
    roots = np.sqrt(_variance_proxies(chances)).repeat(chances.shape[1] - 1)
    earlier = np.tril(dense) * np.outer(roots, roots)
    gram = earlier.T @ earlier
    trace = float(gram.trace()) * (1 + 1e-9) + 1e-200
    top = (
        eigenvalue_ceiling((gram + gram.T) / 2, clock, _LANCZOS_STEPS) if gram.any() else 0.0
    ) + 1e-9 * trace
    conjugate = _MARTINGALE_POWERS / (_MARTINGALE_POWERS - 1)
    reach = _MARTINGALE_POWERS * conjugate * _POWERS**2 * top
    # By convexity, -ln det(I - c × gram) is largest if every eigenvalue is 0 or the top one.
    logs = np.where(reach < 0.999, -np.log1p(-reach.clip(max=0.999)), np.inf)
    return (logs * (trace / top) / (2 * conjugate * _POWERS)).min(0) * (1 + 1e-9)


def by_holder(model: Averaged, split: Parts, marginals: Floats, clock: Clock) -> Value:
    """An upper bound on ln Z, through the product distribution with about these marginals."""
    chances = marginals.clip(_LEAST_CHANCE)
    chances /= chances.sum(1, keepdims=True)
    chaos, best = _chaos(split.dense, chances, clock), Value(math.inf, 0.0)
    if np.isinf(chaos).all():
        return best
    constant, unary = model.about(chances @ model.form.corners, split.outlying)
    base, divergence = model.solve(constant, unary, clock).value.value, 1.0
    # The bound is about base + divergence / p + chaos. The first round measures Rényi's divergence, to choose p.
    for _ in range(2):
        choice = (divergence / _POWERS + chaos).argmin()
        scale = _POWERS[choice] / (_POWERS[choice] - 1)
        found = model.solve(
            scale * constant, scale * unary + (1 - scale) * np.log(chances), clock, scale
        ).value
        divergence = max((found.value / scale - base) * _POWERS[choice], 0.0)
        best = min(best, Value(found.value / scale + float(chaos[choice]), found.allowance), key=sum)
    return best
