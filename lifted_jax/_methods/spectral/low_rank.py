"""The spectral bound on many spins, from a factorisation of low rank (Burer and Monteiro 2003).

Each spin is relaxed to a unit vector, whose first coordinate is its mean m. With these as the rows of V, the
relaxation's value is ½ tr VᵀJV + h·m, plus each spin's entropy for ln Z. No spectral bound is lower. At its maximum,
the multipliers of the rows' lengths are the best diagonal D of `Spins`. Before that they leave D - J a little
indefinite, so they are raised until a Cholesky factorisation proves it definite. Nothing else here is trusted.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import cg

from lifted_jax._arrays import Floats, Sparse, summed
from lifted_jax._methods.spectral.cholesky import Cholesky
from lifted_jax._methods.spectral.eigenvalues import lanczos, raised_until_definite
from lifted_jax._methods.spectral.spins import Spins
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning

_TINY = 1e-100  # stands for a scale of 0
_NUDGE = 1e-12  # keeps coordinates that die away clear of subnormal numbers, which are slow
_NEWTON_STEPS = 4  # for a spin's field, from a start that is within a factor of two
_STEP_LANCZOS = 20  # steps. The extreme eigenvalue that limits the step need only be rough.
_AMPLE = 10.0  # times a row's couplings. More of a diagonal than this hardly moves an eigenvalue.


def _best_rows(pull: Floats, temperature: Floats | float | None) -> tuple[Floats, Floats, Floats]:
    """The unit rows v that maximise pull·v + temperature × the entropy of a spin with mean v₀.

    It gives each row's multiplier, its mean, and the field that has that mean. The other coordinates are the pull's
    over the multiplier.
    """
    along = pull[:, 0].astype(np.float64)
    across = np.sqrt(np.einsum("ik,ik->i", pull[:, 1:], pull[:, 1:]), dtype=np.float64) + _TINY
    if temperature is None:
        length = np.sqrt(along**2 + across**2)
        return length, along / length, 0 * along
    # The field t solves temperature × t + across × sinh t = along. Newton's method comes down to it monotonically.
    size = np.abs(along)
    field = np.minimum(size / temperature, np.arcsinh(size / across))
    for _ in range(_NEWTON_STEPS):
        field -= (temperature * field + across * np.sinh(field) - size) / (
            temperature + across * np.cosh(field)
        )
    field = np.copysign(field, along)
    return across * np.cosh(field), np.tanh(field), field


def _for_products(matrix: Sparse) -> Sparse | Floats:
    return matrix.toarray() if matrix.nnz > tuning.DENSE_COUPLING * matrix.shape[0] ** 2 else matrix


@dataclass(frozen=True, eq=False)
class Trial:
    """A diagonal that is yet to be proved, and what is expected of it."""

    diagonal: Floats
    slack: Floats  # to add to it, for what Lanczos's method may have missed
    mean: Floats
    value: float


@dataclass(frozen=True, eq=False)
class LowRank:
    """The relaxation of spins that are not tied, at a point.

    A sweep moves every row at once to its best response under J + P, where the diagonal P makes that semidefinite, so
    that the move is an ascent. It is the mixing method in parallel, with Nesterov's momentum.
    """

    spins: Spins
    summing: bool
    norms: Floats  # of J's rows
    scale: Floats  # by which each row's pull is divided, so that it fits float32
    pulling: Sparse | Floats  # J + P, over the scale
    vectors: Floats
    previous: Floats
    run: int = 0  # sweeps since the momentum was last dropped

    @staticmethod
    def start(spins: Spins, summing: bool, rng: np.random.Generator, clock: Clock) -> "LowRank":
        coupling, count = spins.coupling, len(spins.sizes)
        norms = np.sqrt(coupling.power(2).sum(1)) + _TINY
        root = norms**-0.5
        least = sum(lanczos(lambda vector: -root * (coupling @ (root * vector)), count, _STEP_LANCZOS, clock))
        inertia = max(least, 0.0) * norms
        scale = norms + inertia + np.abs(spins.fields)
        pulling = sparse.diags_array(1 / scale) @ (coupling + sparse.diags_array(inertia))
        rank = min(math.isqrt(2 * count) + 2, tuning.SPECTRAL_RANK)
        vectors = rng.standard_normal((count, rank), np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        pulling = _for_products(sparse.csr_array(pulling, dtype=np.float32))
        return LowRank(spins, summing, norms, scale, pulling, vectors, vectors)

    def swept(self, sweeps: int, clock: Clock) -> "LowRank":
        vectors, move, run = self.vectors, self.vectors - self.previous, self.run
        field, temperature = self.spins.fields / self.scale, 1 / self.scale if self.summing else None
        for _ in range(sweeps):
            clock.check()
            ahead = vectors + run / (run + 3) * move
            moved = self.pulling @ ahead
            moved[:, 0] += field
            moved += _NUDGE
            length, mean, _ = _best_rows(moved, temperature)
            moved *= (1 / length).astype(np.float32)[:, None]
            moved[:, 0] = mean
            np.subtract(moved, vectors, out=move)
            ahead -= moved
            vectors, run = moved, 0 if np.vdot(ahead, move) > 0 else run + 1
        return replace(self, vectors=vectors, previous=vectors - move, run=run)

    @cached_property
    def _pulled(self) -> tuple[float, Floats, Floats]:
        """The relaxation's value, each row's multiplier, and the Qm that goes with those."""
        vectors, fields = self.vectors.astype(np.float64), self.spins.fields
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        pull, mean = _for_products(self.spins.coupling) @ vectors, vectors[:, 0].clip(-1, 1)
        entropy = special.entr([(1 + mean) / 2, (1 - mean) / 2]).sum() if self.summing else 0.0
        value = self.spins.constant + float(np.vdot(vectors, pull) / 2 + fields @ mean + entropy)
        pull[:, 0] += fields
        diagonal, _, field = _best_rows(pull, 1.0 if self.summing else None)
        return value, diagonal, fields - field

    @property
    def value(self) -> float:
        """The relaxation's value here, which no spectral bound is below."""
        return self._pulled[0]

    def thinned(self, flops: float, entries: float, clock: Clock) -> tuple[Spins, Cholesky]:
        """Spins that score no less, whose matrix can be factorised in these operations and entries; and its plan.

        If need be, the couplings that are nearest here to the most that they can score are replaced by that most.
        """
        spins, pairs, order, share = self.spins, sparse.triu(self.spins.coupling, format="coo"), None, 1.0
        while True:
            plan = Cholesky.of(spins.coupling, clock)
            excess = max(plan.flops / flops, (plan.entries / entries) ** 1.5)
            if excess <= 1 or not spins.coupling.nnz:
                return spins, plan
            if order is None:
                agreement = sum(column[pairs.row] * column[pairs.col] for column in self.vectors.T.copy())
                order = np.argsort(pairs.data * agreement - np.abs(pairs.data))
            share *= np.clip(excess**-tuning.THINNING_POWER, *tuning.THINNING)
            kept, dropped = np.split(order, [int(share * len(order))])
            one_way = summed(pairs.row[kept], pairs.col[kept], pairs.data[kept], spins.coupling.shape)
            constant = self.spins.constant + float(np.abs(pairs.data[dropped]).sum())
            spins = replace(spins, coupling=one_way + one_way.T, constant=constant)

    def _tangent(self, diagonal: Floats, start: Floats, steps: int, clock: Clock) -> tuple[float, Floats]:
        """The better of two points for the bound's tangent, with its value. One is found by conjugate gradients."""
        matrix, scaling = sparse.diags_array(diagonal) - self.spins.coupling, sparse.diags_array(1 / diagonal)
        with np.errstate(all="ignore"):  # the matrix may be indefinite
            solved = cg(
                matrix,
                self._pulled[2],
                start,
                rtol=1e-14,
                maxiter=steps,
                M=scaling,
                callback=lambda _: clock.check(),
            )[0]
        means = [start, solved] if (np.abs(solved) < 1 / _NUDGE).all() else [start]
        values = [self.spins.tangent_bound(diagonal, mean, self.summing)[0] for mean in means]
        return min(values), means[int(np.argmin(values))]

    def trial(self, steps: int, clock: Clock) -> Trial:
        """The multipliers, raised by as much as this many steps of Lanczos's method say that they need."""
        coupling, diagonal = self.spins.coupling, self._pulled[1]
        capped = np.minimum(diagonal, _AMPLE * abs(coupling).sum(1))
        weight = capped + self.norms
        root = sparse.diags_array(weight**-0.5)
        scaled = _for_products(sparse.csr_array(root @ (coupling - sparse.diags_array(capped)) @ root))
        shift, doubt = lanczos(lambda vector: scaled @ vector, len(weight), steps, clock)
        diagonal, shift = diagonal + max(shift, 0.0) * weight, max(shift, 0.0)
        slack = (doubt + tuning.SHIFT_SLACK * shift + tuning.LEAST_SHIFT) * weight
        value, mean = self._tangent(diagonal + slack, self.vectors[:, 0].astype(np.float64), steps, clock)
        return Trial(diagonal, slack, mean, value)

    def proved(self, trial: Trial, plan: Cholesky, clock: Clock) -> Floats:
        """A diagonal near the trial's for which D - J is surely positive definite."""
        return raised_until_definite(plan, trial.diagonal, self.spins.coupling, trial.slack, clock)
