"""A model as spins s in {-1, 1} with score h·s + ½ sᵀJs, and the spectral bound on it.

For any diagonal D with Q = D - J positive semidefinite, -½ sᵀQs lies under its tangent at any m, so

    ln Z ≤ ½ tr D + ½ mᵀQm + Σ log 2cosh(h - Qm).

D and m are tied over nodes, between which J is constant, so only a matrix over nodes is ever formed.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from lifted_jax._arrays import Bools, Floats, Ints, groups, totals
from lifted_jax._errors import LimitError
from lifted_jax._lift.lifting import Lifted
from lifted_jax._numerics import allowance

MOST_NODES = 1500


def not_spins(cause: str) -> LimitError:
    return LimitError(f"the spectral bound needs a binary pairwise model, but {cause}; use --method wmb")


@dataclass(frozen=True, eq=False)
class Spins:
    constant: float
    sizes: Floats  # how many spins each node has
    coupling: Floats  # between two different spins of these nodes
    node: Ints  # of each class of spins with one field
    copies: Floats
    field: Floats
    kept: Bools  # which of the lifted model's nodes these are
    magnitude: float  # the total size of the tables, which cancel in the change to spins
    roundings: int

    @staticmethod
    def of(lifted: Lifted, potentials: Floats, summing: bool) -> "Spins":
        """Variables with one factor or none are eliminated first."""
        combine, count = np.logaddexp if summing else np.maximum, len(lifted.sizes)
        unary, node, first = potentials[lifted.unary], lifted.member_node, lifted.first_state[:-1]
        degree, sizes = (
            totals(lifted.separator_node, lifted.common, count),
            totals(node, lifted.member_copies, count),
        )
        kept = (degree > 1) | ((degree == 1) & (lifted.members > 1))
        if lifted.counts.nnz or any(regions.wide for regions in lifted.regions):
            raise not_spins("this one has wide clauses or irregular evidence")
        if (lifted.sizes[kept] != 2).any() or kept.sum() > MOST_NODES:
            raise not_spins(f"it has larger domains or over {MOST_NODES:,} classes of variables")
        own, number, start = kept[node], np.cumsum(kept) - 1, first[np.searchsorted(node, np.arange(count))]
        alone = combine.reduceat(unary, first)[degree[node] == 0] if len(first) else first
        constant = potentials[lifted.constant] + (lifted.member_copies[degree[node] == 0] * alone).sum()
        if (unary == -np.inf).any():
            raise not_spins("it has a zero")
        magnitude = abs(potentials[lifted.constant]) + np.repeat(lifted.member_copies, lifted.sizes[node]) @ (
            np.abs(unary) + 1
        )
        fields, pairs = np.zeros(kept.sum()), np.zeros((kept.sum(),) * 2)
        for regions in lifted.regions:
            scopes = lifted.separator_node[regions.separators]
            for rows in groups(1 * kept[scopes]):
                tables, axes, multiplicity = (
                    potentials[regions.tables[rows]],
                    kept[scopes[rows[0]]],
                    regions.multiplicity[rows],
                )
                magnitude += multiplicity @ np.abs(np.nan_to_num(tables, neginf=0.0)).reshape(
                    len(rows), -1
                ).max(1)
                for axis in np.flatnonzero(~axes)[::-1]:
                    tables = np.moveaxis(tables, axis + 1, -1)
                    private = unary[start[scopes[rows, axis], None] + np.arange(tables.shape[-1])]
                    tables = combine.reduce(
                        tables + np.expand_dims(private, tuple(range(1, tables.ndim - 1))), -1
                    )
                if axes.sum() > 2 or not np.isfinite(tables).all():
                    raise not_spins("it has a larger factor or a zero")
                ends, signs = (
                    number[scopes[rows][:, axes]],
                    np.indices(tables.shape[1:]).reshape(axes.sum(), tables[0].size) * 2 - 1,
                )
                flat = tables.reshape(len(rows), -1) * multiplicity[:, None] / tables[0].size
                constant += flat.sum()
                np.add.at(fields, ends, flat @ signs.T)
                if axes.sum() == 2:
                    np.add.at(pairs, tuple(ends.T), flat @ signs.prod(0))
        low, high, sizes = unary[first[own]], unary[first[own] + 1], sizes[kept]
        coupling = (pairs + pairs.T) / np.maximum(np.outer(sizes, sizes) - np.diag(sizes), 1)
        node, copies = number[node[own]], lifted.member_copies[own]
        field = (high - low) / 2 + (fields / sizes)[node]
        constant += (copies * (low + high)).sum() / 2
        regions_a_node = np.bincount(lifted.separator_node, minlength=1).max()
        roundings = 64 + 2 * len(sizes) + int(regions_a_node + lifted.sizes.max(initial=0))
        return Spins(float(constant), sizes, coupling, node, copies, field, kept, float(magnitude), roundings)

    def allowance(self, magnitude: float) -> float:
        """For a bound whose own terms have this total size."""
        return allowance(self.roundings, 2 * self.magnitude + magnitude, 0.0, 0.0)

    def quotient(self, diagonal: Floats) -> Floats:
        """Q, summed over nodes. Within a node, its other eigenvalue is the diagonal plus the coupling."""
        return np.diag(self.sizes * (diagonal + self.coupling.diagonal())) - self.coupling * np.outer(
            self.sizes, self.sizes
        )

    def _free(self, force: Floats, heat: float) -> tuple[float, Floats]:
        """Σ heat · log 2cosh((h - Qm) / heat), and each class's mean spin."""
        field = self.field - (force / self.sizes)[self.node]
        free = np.abs(field) + heat * np.log1p(np.exp(-2 * np.abs(field) / heat))
        return float((self.copies * free).sum()), np.tanh(field / heat)

    def bound(self, diagonal: Floats, force: Floats, summing: bool) -> tuple[float, float]:
        """The bound and its allowance. The diagonal is first raised past any eigenvalue that rounding hides."""
        mean = linalg.solve(self.quotient(diagonal), force, assume_a="gen", check_finite=False)
        spectrum = linalg.eigvalsh(self.quotient(diagonal) / np.sqrt(np.outer(self.sizes, self.sizes)))
        least = min(spectrum[0], (diagonal + self.coupling.diagonal())[self.sizes > 1].min(initial=np.inf))
        diagonal = diagonal + max(8e-16 * len(spectrum) * np.abs(spectrum).max() - least, 0.0)
        matrix = self.quotient(diagonal)
        force = matrix @ mean
        free = self._free(force, 1.0 if summing else 1e-200)[0]
        magnitude = float(self.sizes @ np.abs(diagonal) + (1 + np.abs(mean)) @ np.abs(matrix) @ np.abs(mean))
        return self.constant + float(self.sizes @ diagonal + mean @ force) / 2 + free, self.allowance(
            magnitude
        )

    def newton(
        self, diagonal: Floats, force: Floats, heat: float, barrier: float
    ) -> tuple[Floats, Floats, float]:
        """One step on the bound plus a log barrier, which is convex in D and Qm together. Also returns its gain."""
        n, shared, count = self.sizes, self.sizes > 1, len(self.sizes)

        def value(diagonal: Floats, force: Floats) -> tuple[float, Floats]:
            factor, failed = linalg.lapack.dpotrf(self.quotient(diagonal), lower=True)  # pyright: ignore
            if failed or ((slack := (diagonal + self.coupling.diagonal())[shared]) <= 0).any():
                return np.inf, factor
            half, logs = (
                linalg.solve_triangular(factor, force, lower=True),
                2 * np.log(factor.diagonal()).sum(),
            )
            return (n @ diagonal + half @ half) / 2 + self._free(force, heat)[0] - barrier * (
                logs + np.log(slack).sum()
            ), factor

        before, factor = value(diagonal, force)
        inverse, spin = linalg.cho_solve((factor, True), np.eye(count)), self._free(force, heat)[1]
        mean, wall = inverse @ force, shared / np.where(shared, diagonal + self.coupling.diagonal(), 1.0)
        by_diagonal = n * ((1 - mean**2) / 2 - barrier * inverse.diagonal()) - barrier * wall
        gradient = np.append(by_diagonal, mean - totals(self.node, self.copies * spin, count) / n)
        cross, soft = (
            -(n * mean)[:, None] * inverse,
            totals(self.node, self.copies * (1 - spin**2), count) / (heat * n**2),
        )
        own = np.outer(n, n) * inverse * (np.outer(mean, mean) + barrier * inverse) + np.diag(
            barrier * wall**2
        )
        hessian = np.block([[own, cross], [cross.T, inverse + np.diag(soft)]])
        scale = hessian.diagonal() ** -0.5
        step = -scale * np.linalg.solve(
            hessian * np.outer(scale, scale) + 1e-13 * np.eye(2 * count), scale * gradient
        )
        for length in 0.5 ** np.arange(30):
            moved = diagonal + length * step[:count], force + length * step[count:]
            if (after := value(*moved)[0]) <= before + 0.1 * length * (gradient @ step):
                return *moved, before - after
        return diagonal, force, 0.0
