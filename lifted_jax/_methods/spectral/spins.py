"""A model as spins s in {-1, 1} with score h·s + ½ sᵀJs, and the spectral bound on it.

For any diagonal D with Q = D - J positive semidefinite, -½ sᵀQs lies under its tangent at any m, so

    ln Z ≤ ½ tr D + ½ mᵀQm + Σ log 2cosh(h - Qm).

D and m are tied over nodes, between which J is constant, so only a matrix over nodes is ever formed.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg, sparse

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, totals
from lifted_jax._numerics import allowance

if TYPE_CHECKING:
    from lifted_jax._methods.spectral.algebra import Algebra


@dataclass(frozen=True, eq=False)
class Spins:
    """An Ising model whose spins are grouped into nodes. `diagonal` stands for D below, and `force` for Qm."""

    constant: float
    sizes: Floats  # how many spins each node has
    coupling: Sparse  # between two different spins of these nodes
    node: Ints  # of each class of spins with one field
    copies: Floats
    field: Floats
    kept: Bools  # which of the lifted model's nodes these are
    magnitude: float  # the total size of the tables, which cancel in the change to spins
    roundings: int

    @cached_property
    def dense(self) -> Floats:
        """The coupling as a dense array."""
        return self.coupling.toarray()

    @cached_property
    def fields(self) -> Floats:
        """The field on each node, where none has several spins."""
        return totals(self.node, self.field, len(self.sizes))

    def allowance(self, magnitude: float) -> float:
        """The rounding allowance of a bound whose own terms have this total size."""
        return allowance(self.roundings, 2 * self.magnitude + magnitude, 0.0, 0.0)

    def quotient(self, diagonal: Floats) -> Floats:
        """Q, summed over nodes. Within a node, its other eigenvalue is the diagonal plus the coupling."""
        within = np.diag(self.sizes * (diagonal + self.dense.diagonal()))
        return within - self.dense * np.outer(self.sizes, self.sizes)

    def _independent(self, force: Floats, temperature: float) -> tuple[float, Floats]:
        """Σ T log 2cosh((h - Qm) / T) at temperature T, and each class's mean spin."""
        field = self.field - (force / self.sizes)[self.node]
        log_z = np.abs(field) + temperature * np.log1p(np.exp(-2 * np.abs(field) / temperature))
        return float((self.copies * log_z).sum()), np.tanh(field / temperature)

    def bound(self, diagonal: Floats, force: Floats, summing: bool, algebra: Algebra) -> tuple[float, float]:
        """The bound and its allowance. The diagonal is first raised past any eigenvalue that rounding hides."""
        mean = algebra.solve(self.quotient(diagonal), force)
        spectrum = algebra.eigenvalues(self.quotient(diagonal) / np.sqrt(np.outer(self.sizes, self.sizes)))
        least = min(spectrum[0], (diagonal + self.dense.diagonal())[self.sizes > 1].min(initial=np.inf))
        diagonal = diagonal + max(8e-16 * len(spectrum) * np.abs(spectrum).max() - least, 0.0)
        return self._under_tangent(diagonal, self.quotient(diagonal), mean, summing)

    def tangent_bound(self, diagonal: Floats, mean: Floats, summing: bool) -> tuple[float, float]:
        """The bound and its allowance for spins that are not tied. It holds only if Q is semidefinite."""
        return self._under_tangent(diagonal, sparse.diags_array(diagonal) - self.coupling, mean, summing)

    def _under_tangent(
        self, diagonal: Floats, matrix: Floats | Sparse, mean: Floats, summing: bool
    ) -> tuple[float, float]:
        force = matrix @ mean
        log_z = self._independent(force, 1.0 if summing else 1e-200)[0]
        value = self.constant + float(self.sizes @ diagonal + mean @ force) / 2 + log_z
        magnitude = float(self.sizes @ np.abs(diagonal) + (1 + np.abs(mean)) @ abs(matrix) @ np.abs(mean))
        return value, self.allowance(magnitude)

    def newton(
        self, diagonal: Floats, force: Floats, temperature: float, barrier: float, algebra: Algebra
    ) -> tuple:
        """D and Qm after one step on the bound plus a log barrier, which is convex in both; and the gain."""
        sizes = self.sizes
        tied = sizes > 1
        count = len(sizes)

        def objective(diagonal: Floats, force: Floats) -> tuple[float, Floats | None]:
            cholesky = algebra.cholesky(self.quotient(diagonal))
            slack = (diagonal + self.dense.diagonal())[tied]
            if cholesky is None or (slack <= 0).any():
                return np.inf, cholesky
            whitened = linalg.solve_triangular(cholesky, force, lower=True)
            bound = (sizes @ diagonal + whitened @ whitened) / 2 + self._independent(force, temperature)[0]
            return bound - barrier * (2 * np.log(cholesky.diagonal()).sum() + np.log(slack).sum()), cholesky

        before, cholesky = objective(diagonal, force)
        if cholesky is None:
            raise np.linalg.LinAlgError("rounding has left the matrix indefinite")
        inverse = algebra.inverse(cholesky)
        mean = inverse @ force
        spin = self._independent(force, temperature)[1]
        inverse_slack = tied / np.where(tied, diagonal + self.dense.diagonal(), 1.0)
        by_diagonal = sizes * ((1 - mean**2) / 2 - barrier * inverse.diagonal()) - barrier * inverse_slack
        gradient = np.append(by_diagonal, mean - totals(self.node, self.copies * spin, count) / sizes)

        in_diagonal = np.outer(sizes, sizes) * inverse * (np.outer(mean, mean) + barrier * inverse)
        in_diagonal += np.diag(barrier * inverse_slack**2)
        mixed = -(sizes * mean)[:, None] * inverse
        susceptibility = totals(self.node, self.copies * (1 - spin**2), count) / (temperature * sizes**2)
        hessian = np.block([[in_diagonal, mixed], [mixed.T, inverse + np.diag(susceptibility)]])
        scale = hessian.diagonal() ** -0.5
        hessian = hessian * np.outer(scale, scale) + 1e-13 * np.eye(2 * count)
        step = -scale * algebra.solve(hessian, scale * gradient)
        for length in 0.5 ** np.arange(30):
            trial = diagonal + length * step[:count], force + length * step[count:]
            after = objective(*trial)[0]
            if after <= before + 0.1 * length * (gradient @ step):
                return *trial, before - after
        return diagonal, force, 0.0
