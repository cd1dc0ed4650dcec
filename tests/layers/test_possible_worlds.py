"""Layers that are not exact still give worlds that keep the hard constraints, and say whether they do."""

import itertools

import jax
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import lifted_jax as lj

pytestmark = pytest.mark.usefixtures("unoptimised")
KEYS = jax.random.split(jax.random.key(0), 600)
APART = np.where(np.eye(3), -np.inf, 0.0)


def unary(scores):
    return lj.Factors(np.arange(len(scores))[:, None], scores)


def test_a_sudoku_puzzle_is_solved():
    rules = """i = {0,...,8}
        Cell(i, i, i!)
        Cell(r, c, k) ^ c < e => !Cell(r, e, k).
        Cell(r, c, k) ^ r < s => !Cell(s, c, k).
        Cell(r, c, k) ^ r < s ^ c != e ^ r / 3 = s / 3 ^ c / 3 = e / 3 => !Cell(s, e, k)."""
    clues = "200080300060070084030500209000105408000000000402706000301007040720040060004010003"
    clues = np.array(list(map(int, clues))).reshape(9, 9) - 1
    layer = lj.Layer(lj.MLN.parse(rules), lj.BeliefPropagation(), steps=1)
    board = np.asarray(layer().given(Cell=clues).argmax()["Cell"])
    boxes = board.reshape(3, 3, 3, 3).swapaxes(1, 2).reshape(9, 9)
    assert (np.sort([board, board.T, boxes]) == np.arange(9)).all() and (board == clues)[clues >= 0].all()


def test_an_assignment_by_counts_is_nearly_the_best():
    cells, one = np.arange(144).reshape(12, 12), np.where(np.arange(13) == 1, 0, -np.inf)
    gains = np.random.default_rng(0).normal(size=(12, 12))
    counts = [lj.Cardinality(line, one) for line in (*cells, *cells.T)]
    graph = lj.FactorGraph([2] * 144, [unary(np.c_[np.zeros(144), gains.ravel()]), *counts])
    chosen = np.asarray(lj.Layer(graph, lj.BeliefPropagation(), steps=3)().argmax()).reshape(12, 12)
    assert (chosen.sum(0) == 1).all() and (chosen.sum(1) == 1).all()
    assert (chosen * gains).sum() > 0.9 * gains[linear_sum_assignment(-gains)].sum()


def test_samples_keep_the_constraints_and_roughly_follow_the_marginals():
    scores, edges = np.random.default_rng(0).normal(size=(6, 3)) / 2, np.c_[range(6), np.roll(range(6), 1)]
    graph = lj.FactorGraph([3] * 6, [unary(scores), lj.Factors(edges, APART)])
    drawn = np.asarray(jax.vmap(lj.Layer(graph, lj.BeliefPropagation())().sample)(KEYS))
    worlds = np.array(list(itertools.product(range(3), repeat=6)))
    worlds = worlds[(worlds != np.roll(worlds, 1, 1)).all(1)]
    chances = jax.nn.softmax(scores[range(6), worlds].sum(1))
    assert (drawn != np.roll(drawn, 1, 1)).all() and len(np.unique(drawn, axis=0)) > 50
    np.testing.assert_allclose(
        np.eye(3)[drawn].mean(0), np.tensordot(chances, np.eye(3)[worlds], 1), atol=0.1
    )


def test_a_grid_too_large_to_descend_is_coloured():
    places, apart = np.arange(40_000).reshape(200, 200), np.where(np.eye(4), -np.inf, 0.0)
    edges = np.concatenate([np.stack([own[1:], own[:-1]], -1).reshape(-1, 2) for own in (places, places.T)])
    layer = lj.Layer(
        lj.FactorGraph([4] * places.size, [lj.Factors(edges, apart)]), lj.BeliefPropagation(), steps=0
    )
    colours = np.asarray(layer().sample(KEYS[0]))
    assert (colours[edges[:, 0]] != colours[edges[:, 1]]).all()


def test_each_graph_of_a_batch_is_coloured_or_said_not_to_be():
    ring, clique = np.c_[range(5), np.roll(range(5), 1)], list(itertools.combinations(range(4), 2))
    edges = np.array([[*ring, (-1, -1)], clique])
    layer = lj.Layer(lj.FactorGraph([3] * 5, [lj.Factors(clique, APART)]), lj.BeliefPropagation(), steps=1)

    def coloured(own):
        worlds = layer(scopes=(own,))
        best = worlds.argmax()
        return best, worlds.is_possible(best)

    colours, flags = jax.jit(jax.vmap(coloured))(edges)
    assert flags.tolist() == [True, False] and (colours[0] != np.roll(colours[0], 1)).all()


@pytest.mark.parametrize("method", [lj.Exact(), lj.BeliefPropagation()])
def test_partial_labels_are_possible_if_some_world_has_them(method):
    graph = lj.FactorGraph([3] * 4, [lj.Factors([[0, 1], [0, 2], [1, 2], [1, 3], [2, 3]], APART)])
    labels = np.array([[0, -1, -1, 0], [0, -1, -1, 1], [0, 1, 2, 0], [0, 1, 1, 0]])
    assert jax.vmap(lj.Layer(graph, method)().is_possible)(labels).tolist() == [True, False, True, False]


def test_a_closed_input_states_the_constraints():
    rules = lj.MLN.parse(
        "n = {0,...,4}\nc = {0,...,2}\n*Edge(n, n)\nHue(n, c!)\nEdge(x, y) ^ Hue(x, k) => !Hue(y, k)."
    )
    layer = lj.Layer(rules, lj.BeliefPropagation(), inputs=["Edge"], steps=1)
    hues = layer(Edge=np.roll(np.eye(5, dtype=bool), 1, 1)).argmax()["Hue"]
    assert (hues != np.roll(hues, 1)).all()


def test_mean_field_finds_a_support_for_each_table_and_label():
    """Every label on a chain's ends, of which some are impossible, under a zero that the model does not have."""
    scores, forward = np.random.default_rng(0).normal(size=(4, 3)), np.where(np.tri(3), 0, -np.inf)
    graph = lj.FactorGraph([3] * 4, [unary(scores), lj.Factors([[0, 1], [1, 2], [2, 3]], np.zeros((3, 3)))])
    worlds, ends = lj.Layer(graph, lj.MeanField())(scores, forward), np.indices((3, 3)).reshape(2, 9).T
    every = np.array(list(itertools.product(range(3), repeat=4)))
    totals = scores[range(4), every].sum(1) + forward[every[:, :-1], every[:, 1:]].sum(1)
    right = np.array([np.logaddexp.reduce(totals[(every[:, [0, 3]] == own).all(1)]) for own in ends])
    labels = np.insert(ends, [1, 1], -1, axis=1)
    found = np.asarray(jax.vmap(lambda own: worlds.given(own).log_partition())(labels))
    assert (found <= right + 1e-5).all() and (found >= right - 1).all()
    assert (np.isfinite(jax.vmap(worlds.log_prob)(labels)) == np.isfinite(right)).all()
