"""Simulated annealing of a partition. Any set of its clusters is a problem apart, so many are annealed at once."""

from collections.abc import Iterator

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, classes, groups, runs
from lifted_jax._methods.partitions.moves import Affinities
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning

_ITEMS_PER_RUN = (
    150  # A window takes the sweeps once more for each so many items, since it settles more slowly.
)
_QUENCHES = 2  # sweeps at no temperature, which end a run


def reheated(
    graph: Affinities, labels: Ints, wanted: Bools, sweeps: int, rng: np.random.Generator, clock: Clock
) -> Ints:
    """The partition with windows of the wanted items' clusters each replaced by the best of some annealed copies."""
    window = _windows(graph, labels, wanted, rng)
    sizes, order = np.bincount(window), np.argsort(window, kind="stable")
    first = np.cumsum(sizes) - sizes
    chosen = rng.permutation(np.flatnonzero(wanted[order[first]] & (sizes > 2)))
    chosen = chosen[sizes[chosen] <= tuning.WIDEST_WINDOW]
    chosen = chosen[np.cumsum(sizes[chosen] ** 2) <= tuning.WIDEST_WINDOW**2]
    found = labels.copy()
    batches = list(groups(np.log2(sizes[chosen]).astype(np.int64)))
    seconds = min(clock.remaining / 2, tuning.REHEATING_SECONDS) / max(len(batches), 1)
    for batch in batches:
        if clock.remaining <= 0:
            break
        own = chosen[batch]
        row, place = runs(0, sizes[own])
        items, shape = order[first[own][row] + place], (len(own), int(sizes[own].max()))
        weights, start = np.zeros(shape), np.zeros(shape, np.int64)
        weights[row, place] = graph.weights[items]
        cluster = classes(row * graph.size + labels[items])[1]
        start[row, place] = cluster - np.minimum.reduceat(cluster, np.flatnonzero(place == 0))[row]
        scores = graph.default * weights[:, :, None] * weights[:, None, :]
        scores[:, *np.diag_indices(shape[1])] = 0
        listed = graph.matrix[items][:, items].tocoo()
        inside = row[listed.row] == row[listed.col]
        one, other = listed.row[inside], listed.col[inside]
        scores[row[one], place[one], place[other]] += listed.data[inside]
        best = _annealed(scores, start, weights > 0, sweeps, seconds, rng, clock)
        found[items] = found.max() + 1 + row * shape[1] + best[row, place]
    return classes(found)[1]


def _windows(graph: Affinities, labels: Ints, wanted: Bools, rng: np.random.Generator) -> Ints:
    """Each item's window: clusters that attract each other, joined in a random order while they are few."""
    one, other = labels[graph.first], labels[graph.second]
    links = (graph.scores > 0) & (one != other) & wanted[graph.first]
    sizes = np.bincount(labels)
    pairs = np.column_stack([one[links], other[links]])
    pairs = rng.permutation(pairs[classes(pairs)[0]])[: tuning.WINDOW_LINKS]
    usual = sizes[labels[wanted]].mean() * tuning.WINDOW_CLUSTERS * rng.uniform(0.5, 2)
    most, held, parent = min(usual, tuning.WIDEST_WINDOW), sizes.tolist(), list(range(len(sizes)))

    def root(cluster: int) -> int:
        while parent[cluster] != cluster:
            parent[cluster] = parent[parent[cluster]]
            cluster = parent[cluster]
        return cluster

    for left, right in pairs.tolist():
        left, right = root(left), root(right)
        if left != right and held[left] + held[right] <= most:
            parent[right], held[left] = left, held[left] + held[right]
    return classes(np.array([root(cluster) for cluster in range(len(sizes))]))[1][labels]


def _schedule(sweeps: int, seconds: float, clock: Clock) -> Iterator[float]:
    """Each sweep's share of the first temperature. It falls faster if the sweeps would not fit in the seconds."""
    begin = clock.elapsed
    for sweep in range(sweeps):
        if clock.remaining <= 0 or (done := max(sweep / sweeps, (clock.elapsed - begin) / seconds)) >= 1:
            break
        yield 1 - 0.9 * done
    yield from (0.0 for _ in range(_QUENCHES) if clock.remaining > 0)


def _annealed(
    scores: Floats,
    start: Ints,
    real: Bools,
    sweeps: int,
    seconds: float,
    rng: np.random.Generator,
    clock: Clock,
) -> Ints:
    """The best of some annealed copies of each window. An item is offered the best cluster that it is not in."""
    windows, size = start.shape
    slots = min(size, int(1.25 * start.max()) + 4)
    fitting = min(tuning.ANNEALED_ENTRIES // (windows * slots * size), tuning.ANNEALED_ITEMS // size)
    copies = min(max(fitting, 1), tuning.ANNEALED_COPIES)
    member = start[:, None, :] == np.arange(slots)[:, None]
    pulls = member.astype(float) @ scores

    # What holds an item in its cluster sets the scale of the temperature. Each copy tries another multiple.
    margins = np.abs((pulls * member).sum(1) - np.where(member, -np.inf, pulls).max(1))
    scale = np.nanmedian(np.where(real, np.maximum(margins, scores.max(2)), np.nan), 1)
    strata = (np.arange(copies) + rng.random((windows, 1))) / copies
    heat = scale.repeat(copies) * np.interp(strata.ravel(), [0, 1], tuning.REHEATING)
    window, chain = np.arange(windows).repeat(copies), np.arange(windows * copies)
    pulls, labels, gained = pulls[window], start[window].T.copy(), np.zeros(len(chain))
    best, most = labels.copy(), np.full(len(chain), -np.inf)
    for cooling in _schedule(sweeps * (1 + size // _ITEMS_PER_RUN), seconds, clock):
        thresholds = np.where(real[window].T, -cooling * heat * rng.exponential(size=labels.shape), np.inf)
        for item in rng.permutation(size).tolist():
            offers, source = pulls[:, :, item].copy(), labels[item]
            staying = offers[chain, source]
            offers[chain, source] = -np.inf
            target = offers.argmax(1)
            gains = offers[chain, target] - staying
            moving = (gains > thresholds[item]).nonzero()[0]
            if len(moving):
                change, target = scores[window[moving], item], target[moving]
                pulls[moving, source[moving]] -= change
                pulls[moving, target] += change
                gained[moving] += gains[moving]
                source[moving] = target
        better = gained >= most
        best[:, better], most[better] = labels[:, better], gained[better]
    return best.T[np.arange(windows) * copies + most.reshape(windows, copies).argmax(1)]
