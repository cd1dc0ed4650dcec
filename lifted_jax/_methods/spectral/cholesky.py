"""A proof that a sparse symmetric matrix is positive definite: its Cholesky factorisation, with a margin for rounding.

If the factorisation of an n × n matrix with a diagonal of at most 1 runs to its end in floating point, then the factor
is exactly that of a matrix within (n + 1) n 2⁻⁵³ of it in norm, to first order, however the sums are ordered (Demmel
1989; Rump 2006). So the matrix is scaled to a unit diagonal, which is then lowered by more than that.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, join
from lifted_jax._numerics import ROUNDING
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning

_PANEL = 512  # columns, which is enough for matrix products to run at full speed
_PROBE = 256  # rows
_LUBY_ROUNDS = 3  # later ones add few rows to an independent set


def _cheap_rows(pattern: Sparse, rng: np.random.Generator) -> Bools:
    """Rows with few entries, no two of which share one. The pattern has its whole diagonal."""
    count, degree = pattern.shape[0], np.diff(pattern.indptr) - 1
    most = np.clip(count / tuning.ROWS_A_NEIGHBOUR, *tuning.SPARSE_PIVOT_DEGREES)
    candidate = degree <= min(most, np.median(degree))
    priority, chosen = degree + rng.permutation(count) / count, np.zeros(count, bool)
    for _ in range(_LUBY_ROUNDS):
        rivals = np.where(candidate, priority, np.inf)[pattern.indices]
        chosen |= candidate & (priority == np.minimum.reduceat(rivals, pattern.indptr[:-1]))
        candidate &= ~(pattern @ chosen)
    return chosen


def flop_pace(clock: Clock) -> float:
    """Seconds for each operation of a factorisation, from a product that takes a millisecond."""
    if "flop" not in clock.paces:
        left, right, out = np.ones((3, _PROBE, _PROBE))
        times = []
        for _ in range(3):
            begin = clock.now()
            np.matmul(left, right, out=out)
            times.append(clock.now() - begin)
        clock.paces["flop"] = max(min(times), 1e-6) / _PROBE**3  # the copies take as long again
    return clock.paces["flop"]


@dataclass(frozen=True, eq=False)
class Cholesky:
    """A plan for factorising the matrices of one pattern.

    Rows with few entries go first, in rounds of independent ones. The rest are ordered into a band, which is
    factorised in dense panels that are let go as they are finished.
    """

    order: Ints
    rounds: tuple[int, ...]  # how many rows each eliminates
    ends: Ints  # of each panel: the row of the band at which its columns end

    @staticmethod
    def of(matrix: Sparse, clock: Clock) -> "Cholesky":
        """The plan for a symmetric matrix's pattern, with any diagonal."""
        left, rng = np.arange(matrix.shape[0]), np.random.default_rng(0)
        pattern = sparse.csr_array(matrix != 0) + sparse.eye_array(len(left), dtype=bool, format="csr")
        rounds = []
        while len(left) > _PANEL and pattern.nnz < tuning.SPARSE_FACTOR_ENTRIES:
            clock.check()
            chosen = _cheap_rows(pattern, rng)
            if chosen.mean() < tuning.LEAST_PIVOT_SHARE:
                break
            rounds.append(left[chosen])
            left, rest = left[~chosen], pattern[~chosen]
            border = rest[:, chosen]
            pattern = rest[:, ~chosen] + border @ border.T
        if not len(left):
            return Cholesky(join(rounds), tuple(map(len, rounds)), left)
        band = reverse_cuthill_mckee(pattern, symmetric_mode=True)
        last = np.maximum.reduceat(np.argsort(band)[pattern.indices], pattern.indptr[:-1])[band]
        ends = np.maximum.accumulate(np.maximum.reduceat(last, np.arange(0, len(left), _PANEL))) + 1
        return Cholesky(join([*rounds, left[band]]), tuple(map(len, rounds)), ends)

    @property
    def _heights(self) -> Floats:
        return self.ends - float(_PANEL) * np.arange(len(self.ends))

    @property
    def flops(self) -> float:
        return _PANEL * float(np.square(self._heights).sum())

    @property
    def entries(self) -> float:
        """About the most that are held at once."""
        return float(self._heights.max(initial=0)) ** 2 / 2

    @property
    def margin(self) -> float:
        """The share of its diagonal that a matrix must be able to spare. It covers the scaling and underflow too."""
        return 4 * ROUNDING * (len(self.order) + 8.0) ** 2

    def proves_definite(self, diagonal: Floats, coupling: Sparse, clock: Clock) -> bool:
        """Whether diag(diagonal) - coupling is surely positive definite. The coupling has no diagonal of its own."""
        if not ((diagonal > 0) & (diagonal < np.inf)).all():
            return False
        with np.errstate(over="ignore", invalid="ignore"):  # either leaves a pivot that is not positive
            scale = sparse.diags_array(diagonal**-0.5)
            matrix = (1 - self.margin) * sparse.eye_array(len(diagonal)) - scale @ coupling @ scale
            matrix = sparse.csr_array(matrix)[self.order][:, self.order]
            for count in self.rounds:
                clock.check()
                pivots, rest = matrix.diagonal()[:count], matrix[count:]
                if not (pivots > 0).all():
                    return False
                columns = rest[:, :count] @ sparse.diags_array(1 / np.sqrt(pivots))
                matrix = rest[:, count:] - columns @ columns.T
            return self._factorises_band(matrix.tocsc(), clock)

    def _factorises_band(self, matrix: Sparse, clock: Clock) -> bool:
        ends = dict(zip(range(0, matrix.shape[0], _PANEL), self.ends.tolist(), strict=True))
        panels: dict[int, Floats] = {}

        def panel(first: int) -> Floats:
            if first not in panels:
                panels[first] = matrix[first : ends[first], first : first + _PANEL].toarray(order="C")
            return panels[first]

        for first, end in ends.items():
            square, below = np.split(panel(first), [_PANEL])
            del panels[first]
            factor, failed = linalg.lapack.dpotrf(square, lower=True)  # pyright: ignore
            if failed or not (factor.diagonal() > 0).all():  # some builds of LAPACK pass over a NaN
                return False
            if len(below):
                below = linalg.solve_triangular(factor, below.T, lower=True, check_finite=False).T
            for later in range(first + _PANEL, end, _PANEL):
                clock.check()
                rows = below[later - first - _PANEL :]
                panel(later)[: len(rows), : len(rows)] -= rows @ rows[:_PANEL].T
        return True
