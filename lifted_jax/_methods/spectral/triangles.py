"""Tightening the spectral bound with triangle inequalities.

For any three spins, 1 ± s_i s_j ± s_j s_k ± s_i s_k ≥ 0 when an even number of the signs are minus, so
adding γ ≥ 0 times it only raises the score. With a last spin that is always 1, T the added couplings,
b in the last row and column of B, and M = diag d + B - J - T,

    ln Z ≤ Σγ + ½ Σd + Σ log 2cosh(h + b) - ½ (n + 1) λmin(M).

An augmented Lagrangian keeps M near semidefinite. Its multiplier X, the spins' pseudo-moments, shows
which triangles to add.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from lifted_jax._arrays import Floats, Ints, classes, totals
from lifted_jax._methods.spectral.spins import Spins
from lifted_jax._runtime.clock import Clock

_PAIRS = np.array([[0, 1], [1, 2], [0, 2]])
_EVALUATIONS = 25  # between updates of X
_NEW_FOR_A_SPIN = 4


@dataclass(frozen=True, eq=False)
class Triangles:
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
    def start(spins: Spins, diagonal: Floats, force: Floats, summing: bool) -> Triangles:
        """From the plain bound on spins that share no node."""
        n, field = len(diagonal), np.zeros(len(diagonal))
        field[spins.node] = spins.field
        coupling, mean = np.pad(spins.coupling, (0, 1)), linalg.solve(spins.quotient(diagonal), force)
        point = np.concatenate([diagonal, [mean @ force], -force if summing else -field])
        stiffness = 2 * float(np.abs(diagonal).mean() + 1e-9) / n
        none = np.zeros((0, 3), np.int64)
        return Triangles(
            coupling, field, spins.constant, summing, stiffness, 0 * coupling, point, none, 1.0 * none
        )

    def _parts(self, point: Floats) -> tuple[float, Floats, Floats]:
        """The bound were M semidefinite, M, and the mean spins."""
        size = len(self.coupling)
        diagonal, shift, weights = np.split(point, [size, 2 * size - 1])
        added = totals(self._positions.ravel(), (weights[:, None] * self.signs).ravel(), size**2).reshape(
            size, size
        )
        added[:-1, -1] -= shift
        field = self.field + shift
        free = np.logaddexp(field, -field) if self.summing else np.abs(field)
        value = self.constant + weights.sum() + diagonal.sum() / 2 + free.sum()
        return value, np.diag(diagonal) - self.coupling - added - added.T, np.tanh(field)

    @property
    def _positions(self) -> Ints:
        return self.corners[:, _PAIRS] @ [len(self.coupling), 1]

    def bound(self) -> tuple[float, float]:
        """The bound, and the total size of the terms that this adds to those of the spins."""
        value, matrix, _ = self._parts(self.point)
        spectrum = linalg.eigvalsh(matrix)
        margin = 8e-16 * len(matrix) * np.abs(spectrum).max()
        return float(value + len(matrix) / 2 * (margin - spectrum[0])), 4 * float(np.abs(self.point).sum())

    def improved(self, clock: Clock) -> Triangles:
        from scipy.optimize import minimize  # slow to import

        size, positions, alpha = len(self.coupling), self._positions, self.stiffness
        best = [np.inf, self.point, self.moments]

        def penalised(point: Floats) -> tuple[float, Floats]:
            clock.check()
            value, matrix, spin = self._parts(point)
            # Only the point is trusted, and `bound` checks it in float64.
            excess, axes = linalg.eigh(
                (alpha * self.moments - matrix).astype(np.float32), subset_by_value=(0, np.inf), driver="evr"
            )
            axes = axes.astype(np.float64)
            excess = np.einsum("ik,ik->k", axes, (alpha * self.moments - matrix) @ axes) / np.square(
                axes
            ).sum(0)
            moments, value = axes * (excess / alpha) @ axes.T, value + excess @ excess / (4 * alpha)
            if value < best[0]:
                best[:] = value, point.copy(), moments
            slack = 1 + (moments.ravel()[positions] * self.signs).sum(1)
            return value, np.concatenate(
                [(1 - moments.diagonal()) / 2, self.summing * (spin - moments[:-1, -1]), slack]
            )

        bounds = [(None, None)] * (2 * size - 1) + [(0, None)] * len(self.corners)
        minimize(
            penalised,
            self.point,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options={"maxfun": _EVALUATIONS, "ftol": 0},
        )
        return replace(self, point=best[1], moments=best[2])

    def renewed(self, rng: np.random.Generator) -> Triangles:
        """Drops the triangles with no weight, and adds the most violated through some random spins."""
        size, moments = len(self.coupling), self.moments.astype(np.float32)
        corners, signs, slacks = (
            [self.corners],
            [self.signs],
            [np.where(self.point[2 * size - 1 :] > 0, -np.inf, 0.0)],
        )
        for k in np.unique(np.append(rng.permutation(size)[: 1 + 40_000_000 // size**2], size - 1)):
            row, others = moments[k], np.arange(size)
            for sign in (1, -1):
                both = row[:, None] + sign * row
                slack = 1 + sign * moments - np.abs(both)
                slack[others, others] = slack[k] = slack[:, k] = 1
                i, j = others, slack.argmin(1)
                side = -np.where(both[i, j] > 0, 1.0, -1.0)
                three = np.column_stack([i, j, np.full(size, k)])
                # The sign of each corner's opposite pair goes with it when the corners are sorted.
                opposite, order = np.column_stack([sign * side, side, np.full(size, sign)]), three.argsort(1)
                corners.append(np.take_along_axis(three, order, 1))
                signs.append(np.take_along_axis(opposite, order, 1)[:, [2, 0, 1]])
                slacks.append(slack[i, j])
        corner, sign, slack = map(np.concatenate, (corners, signs, slacks))
        weights = np.append(self.point[2 * size - 1 :], np.zeros(len(slack) - len(self.corners)))
        order = np.argsort(slack, kind="stable")[: (slack < -1e-3).sum()]
        first = np.sort(classes(np.column_stack([corner, sign.astype(np.int64)])[order])[0])
        kept = order[first[: (weights > 0).sum() + _NEW_FOR_A_SPIN * size]]
        return replace(
            self,
            point=np.append(self.point[: 2 * size - 1], weights[kept]),
            corners=corner[kept],
            signs=sign[kept],
        )
