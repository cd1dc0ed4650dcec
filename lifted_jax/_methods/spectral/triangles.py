"""Tightening the spectral bound with triangle inequalities.

For any three spins, 1 ± s_i s_j ± s_j s_k ± s_i s_k ≥ 0 when an even number of the signs are minus, so
adding γ ≥ 0 times it only raises the score. With a last spin that is always 1, T the added couplings,
b in the last row and column of B, and M = diag d + B - J - T,

    ln Z ≤ Σγ + ½ Σd + Σ log 2cosh(h + b) - ½ (n + 1) λmin(M).

An augmented Lagrangian keeps M near semidefinite. Its multiplier X, the spins' pseudo-moments, shows
which triangles to add.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, totals
from lifted_jax._methods.spectral.algebra import Algebra
from lifted_jax._methods.spectral.spins import Spins
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.minimising import LBFGS, descend

_PAIRS = np.array([[0, 1], [1, 2], [0, 2]])
_EVALUATIONS = 25  # between updates of X
_NEW_FOR_A_SPIN = 4


@dataclass(frozen=True, eq=False)
class Triangles:
    """The triangles in use, and the point reached. `moments` is X, and `stiffness` the penalty's parameter."""

    coupling: Floats
    field: Floats
    constant: float
    summing: bool
    stiffness: float
    moments: Floats
    point: Floats  # d, b and γ
    corners: Ints
    signs: Floats  # of each triangle's pairs

    @staticmethod
    def start(spins: Spins, diagonal: Floats, force: Floats, summing: bool, algebra: Algebra) -> Triangles:
        """Starts at the plain bound's point, with no triangles yet. No two spins may share a node."""
        field, coupling = spins.fields, np.pad(spins.dense, (0, 1))
        mean = algebra.solve(spins.quotient(diagonal), force)
        point = np.concatenate([diagonal, [mean @ force], -force if summing else -field])
        stiffness = 2 * float(np.abs(diagonal).mean() + 1e-9) / len(diagonal)
        triangles = np.zeros((0, 3), np.int64), np.zeros((0, 3))
        return Triangles(coupling, field, spins.constant, summing, stiffness, 0 * coupling, point, *triangles)

    def _evaluate(self, point: Floats) -> tuple[float, Floats, Floats]:
        """The value that would be the bound if M were semidefinite; M; and the mean spins."""
        size = len(self.coupling)
        diagonal, shift, weights = np.split(point, [size, 2 * size - 1])
        added = totals(self._positions.ravel(), (weights[:, None] * self.signs).ravel(), size**2)
        added = added.reshape(size, size)
        added[:-1, -1] -= shift
        field = self.field + shift
        log_z = np.logaddexp(field, -field) if self.summing else np.abs(field)
        value = self.constant + weights.sum() + diagonal.sum() / 2 + log_z.sum()
        return value, np.diag(diagonal) - self.coupling - added - added.T, np.tanh(field)

    @property
    def _positions(self) -> Ints:
        return self.corners[:, _PAIRS] @ [len(self.coupling), 1]

    def bound(self, algebra: Algebra) -> tuple[float, float]:
        """The bound, and the total size of the terms that this adds to those of the spins."""
        value, matrix, _ = self._evaluate(self.point)
        spectrum = algebra.eigenvalues(matrix)
        margin = 8e-16 * len(matrix) * np.abs(spectrum).max()
        return float(value + len(matrix) / 2 * (margin - spectrum[0])), 4 * float(np.abs(self.point).sum())

    def improved(self, algebra: Algebra, clock: Clock) -> Triangles:
        """One round of the augmented Lagrangian: L-BFGS on the point, and then new moments."""
        positions = self._positions
        floor = np.r_[np.full(2 * len(self.coupling) - 1, -np.inf), np.zeros(len(self.corners))]

        def penalised(point: Floats) -> tuple[float, Floats, Floats]:
            clock.check()
            value, matrix, spin = self._evaluate(point)
            # Only the point is trusted, and `bound` checks it in float64.
            excess, positive = algebra.positive_part(self.stiffness * self.moments - matrix)
            moments = positive / self.stiffness
            value += float(excess @ excess) / (4 * self.stiffness)
            by_shift = self.summing * (spin - moments[:-1, -1])
            by_weight = 1 + (moments.ravel()[positions] * self.signs).sum(1)
            return value, np.concatenate([(1 - moments.diagonal()) / 2, by_shift, by_weight]), moments

        iterates = descend(penalised, self.point, LBFGS(clock), _EVALUATIONS, floor=floor)
        last, _ = deque(iterates, maxlen=1).pop()  # each holds a matrix, so the others are let go
        return replace(self, point=last.point, moments=last.outcome.extras)

    def renewed(self, rng: np.random.Generator) -> Triangles:
        """Drops the triangles with no weight, and adds the most violated through some random spins."""
        size = len(self.coupling)
        moments = self.moments.astype(np.float32)
        head, weights = np.split(self.point, [2 * size - 1])
        candidates = [(self.corners, self.signs, np.where(weights > 0, -np.inf, 0.0))]
        i = np.arange(size)
        for k in np.unique(np.append(rng.permutation(size)[: 1 + 40_000_000 // size**2], size - 1)):
            for sign in (1, -1):
                through_k = moments[k, :, None] + sign * moments[k]
                slack = 1 + sign * moments - np.abs(through_k)
                slack[i, i] = slack[k] = slack[:, k] = 1
                j = slack.argmin(1)
                side = -np.where(through_k[i, j] > 0, 1.0, -1.0)
                corners = np.column_stack([i, j, np.full(size, k)])
                # The sign of each corner's opposite pair goes with it when the corners are sorted.
                opposite = np.column_stack([sign * side, side, np.full(size, sign)])
                signs = np.take_along_axis(opposite, corners.argsort(1), 1)[:, [2, 0, 1]]
                candidates.append((np.sort(corners, 1), signs, slack[i, j]))
        corners, signs, slack = map(np.concatenate, zip(*candidates, strict=True))
        weights = np.pad(weights, (0, len(slack) - len(weights)))
        order = np.argsort(slack, kind="stable")[: (slack < -1e-3).sum()]
        first = np.sort(classes(np.column_stack([corners, signs.astype(np.int64)])[order])[0])
        kept = order[first[: (weights > 0).sum() + _NEW_FOR_A_SPIN * size]]
        return replace(self, point=np.append(head, weights[kept]), corners=corners[kept], signs=signs[kept])
