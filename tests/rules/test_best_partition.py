"""The best partition and the bounds on it, against a list of all partitions."""

import functools

import numpy as np
import pytest

import lifted_jax as lj
from lifted_jax._methods.partitions.best import Clustering
from lifted_jax._methods.partitions.moves import Affinities, descended, fused
from lifted_jax._methods.partitions.reheating import reheated
from lifted_jax._methods.partitions.triangles import Polytope
from lifted_jax._runtime.clock import Clock

SIZE = 8
AXIOMS = "Same(r, r)\nSame(x, y) => Same(y, x).\nSame(x, y) ^ Same(y, z) => Same(x, z).\n"
KINDS = ["dense", "whole", "tenths", "free", "costly"]


@functools.cache
def partitions(size: int) -> np.ndarray:
    found = [[0]]
    for _ in range(size - 1):
        found = [[*labels, label] for labels in found for label in range(max(labels) + 2)]
    return np.array(found)


def scores_of(table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return ((labels[..., :, None] == labels[..., None, :]) * np.triu(table, 1)).sum((-1, -2))


def random_graph(kind: str, rng: np.random.Generator, size: int = SIZE) -> tuple[Affinities, np.ndarray]:
    first, second = np.triu_indices(size, 1)
    listed = rng.random(len(first)) < {"free": 0.4, "costly": 0.7}.get(kind, 1)
    first, second, scores = first[listed], second[listed], rng.normal(0.5, 2, listed.sum())
    scores = {"whole": 2 * scores.round(), "tenths": scores.round(1)}.get(kind, scores)
    default, weights = -0.7 * (kind == "costly"), rng.integers(1, 3, size).astype(float)
    table = default * np.outer(weights, weights)
    table[first, second] = scores
    return Affinities(first, second, scores, default, weights), table


@pytest.mark.parametrize("kind", KINDS)
def test_each_round_brackets_the_best_score_and_the_search_finds_it(kind: str) -> None:
    rng, clock = np.random.default_rng(0), Clock(np.inf)
    for _ in range(6):
        graph, table = random_graph(kind, rng)
        best, found = scores_of(table, partitions(SIZE)).max(), Clustering.of(graph)
        for turn in range(6):
            if found.unproved.any():
                found = found.searched(0, rng, clock) if turn == 1 else found.bounded(12 * turn, rng, clock)
            assert found.lowers.sum() == pytest.approx(scores_of(table, found.labels))
            assert found.uppers.sum() >= best - 1e-12
        assert found.lowers.sum() == pytest.approx(best)
        assert found.uppers.sum() <= 1.1 * best
        exact = Clustering.of(graph).enumerated(1e4, clock)
        np.testing.assert_allclose([scores_of(table, exact.labels), exact.uppers.sum()], best)


@pytest.mark.parametrize("kind", KINDS)
def test_moves_end_where_no_item_and_no_merger_gains(kind: str) -> None:
    rng, clock, size = np.random.default_rng(1), Clock(np.inf), 25
    graph, table = random_graph(kind, rng, size)
    start = rng.integers(4, size=size)
    labels = descended(graph, start, clock)
    score, each = scores_of(table, labels), range(labels.max() + 2)
    moved = [np.where(np.arange(size) == item, label, labels) for item in range(size) for label in each]
    merged = [np.where(labels == one, other, labels) for one in each for other in each]
    assert scores_of(table, np.array([start, *moved, *merged])).max() <= score + 1e-9
    other = reheated(graph, start, np.ones(size, bool), 5, rng, clock)
    assert scores_of(table, other) > scores_of(table, start)
    assert scores_of(table, fused(graph, labels, other)) >= max(score, scores_of(table, other)) - 1e-9


def test_a_star_closes_the_gap_that_triangles_leave() -> None:
    first, second = np.triu_indices(5, 1)
    graph = Affinities(first, second, np.where(first == 0, np.pi, -9.0), 0.0, np.ones(5))
    polytope, rng, clock = Polytope.of(graph), np.random.default_rng(0), Clock(np.inf)
    for _ in range(8):
        polytope = polytope.tightened(graph, np.ones(5, bool), 4, rng, clock).solved(50, clock)
    assert np.pi <= polytope.bounds(np.zeros(5, int))[0] < np.pi + 1e-4


def test_a_ring_with_one_repelling_pair_loses_its_weakest_link() -> None:
    rng, clock, size = np.random.default_rng(0), Clock(np.inf), 40
    links = rng.uniform(1, 2, size - 1)
    first, second = np.r_[0, 0, 1 : size - 1], np.r_[1, size - 1, 2:size]
    found = Clustering.of(Affinities(first, second, np.insert(links, 1, -5.0), 0.0, np.ones(size)))
    found = found.offered(np.arange(size), clock)
    for _ in range(10):
        if found.unproved.any():
            found = found.bounded(9, rng, clock).searched(0, rng, clock)
    assert found.polytope.cuts.nnz <= size
    np.testing.assert_allclose([found.lowers.sum(), found.uppers.sum()], links.sum() - links.min())


@pytest.mark.parametrize("default", [0.0, -0.4, 0.3])
@pytest.mark.parametrize("is_reflexive", [True, False])
def test_the_default_method_proves_hidden_blocks(default: float, is_reflexive: bool) -> None:
    """Five blocks of six repel each other, but for one weak pair that joins each to the next."""
    rng, block = np.random.default_rng(2), np.arange(30) // 6
    u = np.triu(np.where(block[:, None] == block, rng.normal(0.7, 2, (30, 30)), -20.0), 1)
    u[np.arange(5, 29, 6), np.arange(6, 30, 6)] = 0.01 - 2 * default
    u[np.diag_indices(30)] = own = rng.normal(0, 1, 30)
    rules = f"r = {{0,...,29}}\n{AXIOMS}{default} Same(x, y) ^ x != y\n" + "Same(x, x).\n" * is_reflexive
    model = lj.MLN.parse(rules + "!Same(0, 1).").with_soft_evidence("Same", u)
    result = lj.infer(model, task="map", time_limit=20)

    table, labels, best = u + 2 * default, partitions(6), own.sum()
    table[0, 1] = -1e9
    is_alone = (labels[:, :, None] == labels[:, None, :]).sum(2) == 1
    for items in np.arange(30).reshape(5, 6):
        spared = is_alone @ (-own[items]).clip(0) * (not is_reflexive)
        best += (scores_of(table[np.ix_(items, items)], labels) + spared).max()
    same = np.asarray(result.assignment["Same"], float)
    assert best - 1e-6 <= result.lower <= result.upper <= best + 0.04 + 1e-6
    assert result.upper - result.lower < 1e-5
    assert ((same @ same > 0) == same).all() and (same == same.T).all() and not same[0, 1]
    assert (same * (u + default * (1 - np.eye(30)))).sum() == pytest.approx(result.lower)
