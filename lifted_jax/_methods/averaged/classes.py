"""Classes of variables whose couplings are nearly equal. Any classes give valid bounds, so all this is heuristic.

A remainder of mere noise has eigenvalues up to about twice its typical row's norm. While it has a far larger one, a
class is split along that eigenvector, and each variable moves to the class whose mean row is nearest to its own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, classes, groups
from lifted_jax._buckets.ordering import Order, greedy_order, measured_order
from lifted_jax._buckets.tallies import MOST_TOTALS
from lifted_jax._methods.averaged.quadratic import blocks, strengths
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning

_POWER_STEPS, _LLOYD_STEPS = 20, 8


@dataclass(frozen=True, eq=False)
class Averages:
    """A class for each variable, and the mean coupling by class and coordinate on each side."""

    label: Ints
    means: Floats

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.label)

    @cached_property
    def links(self) -> Ints:
        """The pairs of classes whose mean coupling is not 0, the earlier class first."""
        return np.argwhere(np.triu(self.means.any((1, 3))))

    def remainder(self, couplings: Floats) -> Floats:
        """The couplings less their means."""
        found, own = self.means[self.label][:, :, self.label], np.arange(len(self.label))
        found[own, :, own] = 0.0
        return couplings - found.reshape(couplings.shape)

    def without_faint(self, noise: float) -> "Averages":
        """Sets to 0 the means between classes that the noise would hide, since links make counting dearer."""
        sizes, flat = self.sizes, self.means.reshape(-1, math.prod(self.means.shape[2:]))
        is_kept = strengths(flat, len(sizes)) * np.sqrt(np.outer(sizes, sizes)) > noise / 2
        return Averages(self.label, self.means * (is_kept | np.eye(len(sizes), dtype=bool))[:, None, :, None])

    def order(self, limit: float, clock: Clock) -> Order | None:
        """An order in which to eliminate the classes' counts, if that keeps to the limit on entries."""
        digits, count = self.means.shape[1], len(self.sizes)
        if (digits * (self.sizes + 1.0) ** (digits + 1)).sum() > 2 * MOST_TOTALS:
            return None
        cells = np.array([math.comb(size + digits, digits) for size in self.sizes.tolist()])
        linked = sparse.csr_array(self.means.any((1, 3)) | np.eye(count, dtype=bool))
        steps = greedy_order(linked, cells, np.zeros(count, bool), False, np.zeros(count), clock)
        order = measured_order(linked, cells, np.fromiter(steps, np.int64), clock)
        return order if order.entries <= limit else None


def _averaged(couplings: Floats, label: Ints) -> tuple[Averages, Floats]:
    """The means over these classes, and the gain in the sum of squares from each variable's row in each class."""
    label, count = classes(label)[1], len(label)
    sizes, digits = np.bincount(label), len(couplings) // count
    member = np.kron(np.eye(len(sizes))[label], np.eye(digits))
    sums = couplings @ member
    totals = member.T @ sums
    pairs = np.maximum(np.outer(sizes, sizes) - np.diag(sizes), 1)
    means = blocks((totals + totals.T) / 2, len(sizes)) / pairs[:, None, :, None]
    squares = np.square(means).sum((1, 3))
    gains = 2 * sums.reshape(count, -1) @ means.reshape(len(sizes), -1).T - squares @ sizes + squares[label]
    return Averages(label, means), gains


def _refined(couplings: Floats, label: Ints) -> Averages:
    """Lloyd's algorithm on the rows of the couplings."""
    averages, gains = _averaged(couplings, label)
    for _ in range(_LLOYD_STEPS):
        if (gains.argmax(1) == averages.label).all():
            break
        averages, gains = _averaged(couplings, gains.argmax(1))
    return averages


def _split(label: Ints, vector: Floats) -> Ints:
    """The labels after the cut of one class, at a threshold on one coordinate, that explains most of the vector."""
    best, moved = 0.0, label[:0]
    for members in groups(label):
        for values in vector[members].T:
            order, below = values.argsort(), np.arange(1, len(members))
            gains = (values[order] - values.mean()).cumsum()[:-1] ** 2 * len(members) / (below * below[::-1])
            if gains.max(initial=0.0) > best:
                best, moved = gains.max(), members[order[: gains.argmax() + 1]]
    label = label.copy()
    label[moved] = label.max() + 1
    return label


def _clipped(couplings: Floats, count: int) -> Floats:
    """The couplings with the few largest cut down, so that those make no classes and move no means."""
    level = 1.5 * np.partition(np.abs(couplings), -len(couplings), None)[-len(couplings)]
    return couplings.clip(-level, level)


def ever_finer(
    couplings: Floats, count: int, rng: np.random.Generator, clock: Clock
) -> Iterator[tuple[Averages, float]]:
    """Averages over one class and then over more, each with the share of the couplings' squares that it leaves."""
    couplings = _clipped(couplings, count)
    averages, whole = _averaged(couplings, np.zeros(count, np.int64))[0], float(np.linalg.norm(couplings))
    remainder = averages.remainder(couplings)
    for _ in range(tuning.AVERAGED_CLASSES):
        clock.check()
        norm = float(np.linalg.norm(remainder))
        noise = max(2 * norm / math.sqrt(len(couplings)), 1e-12 * whole)
        yield averages.without_faint(noise), (norm / whole) ** 2 if whole else 0.0
        if norm <= noise:
            return
        vector = rng.normal(size=len(couplings))
        for _ in range(_POWER_STEPS):
            vector = remainder @ (vector / np.linalg.norm(vector))
        top = float(np.linalg.norm(vector))
        if top < tuning.ABOVE_NOISE * noise:
            return
        averages = _refined(couplings, _split(averages.label, vector.reshape(count, -1)))
        remainder = averages.remainder(couplings)
        if norm**2 - np.linalg.norm(remainder) ** 2 < top**2 / 16:
            return
