"""Rankings, samples and stored results of models whose rules are not grounded."""

import pickle
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
from test_best_partition import AXIOMS, partitions

import lifted_jax as lj
from lifted_jax._methods.partitions.model import partition_model
from lifted_jax._methods.partitions.neighbours import nearby_partitions
from lifted_jax._methods.rules.regions import _Run
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Problem, Workspace


def records(size: int, extra: str = "Same(x, x).") -> tuple[lj.MLN, np.ndarray]:
    rng = np.random.default_rng(0)
    entity = rng.integers(3, size=size)
    odds = rng.normal(np.where(entity[:, None] == entity, 1.5, -1.0), 1.5)
    return lj.MLN.parse(f"r = {{0,...,{size - 1}}}\n{AXIOMS}{extra}", query="Same").with_soft_evidence(
        "Same", odds
    ), odds


@pytest.mark.parametrize("extra", ["Same(x, x).", "", "Same(x, x).\nSame(0, 1)\n!Same(2, 3)"])
def test_moves_reach_every_partition_once(extra: str) -> None:
    clock = Clock(np.inf)
    model = partition_model(Workspace(Problem(records(5, extra)[0], "map")), clock)
    assert model is not None
    scores = np.array([model.score(labels) for labels in partitions(model.size)])
    found = nearby_partitions(model, partitions(model.size)[scores.argmax()], 100, clock)
    np.testing.assert_allclose([score for score, _ in found], np.sort(scores[scores > -np.inf])[::-1])
    second = nearby_partitions(model, found[0][1], 2, clock)[1][0]
    moved = [np.where(np.arange(model.size) == i, c, found[0][1]) for i, c in np.ndindex(model.size, 6)]
    assert second == pytest.approx(max(own for own in map(model.score, moved) if own < found[0][0] - 1e-9))


def test_a_block_too_large_to_rank_exactly_still_gives_k_partitions() -> None:
    model, odds = records(26)
    found = lj.top_k(model, 6)
    worlds = np.array([each.assignment["Same"] for each in found], int)
    assert len(np.unique(worlds, axis=0)) == 6 and ((worlds @ worlds > 0) == worlds).all()
    np.testing.assert_allclose([each.score for each in found], (worlds * odds).sum((1, 2)))
    assert [each.exact for each in found] == [True] + [False] * 5


def test_a_pickled_result_resumes_in_full_precision() -> None:
    model = lj.MLN.parse("r = {0,1,2}\nP(r)\n1000.1 P(x) ^ P(y)\n-0.3 P(x)")
    first = next(each for each in lj.anytime(model, "gdd") if each.upper_from == "gdd")
    copy = pickle.loads(pickle.dumps(first))
    assert lj.infer(model, resume=copy, gap=1e-5).upper == pytest.approx(9000, abs=1e-5)


def test_a_run_on_a_region_can_be_pickled() -> None:
    graph = lj.FactorGraph([2, 2], [lj.Factors([[0, 1]], np.eye(2)[None])])
    piece: Any = SimpleNamespace(graph=graph, has_small_components=False)
    run = _Run.on(piece, [], Workspace(Problem(graph)))
    assert pickle.loads(pickle.dumps(run)).work.model == graph


def test_marginal_map_with_nothing_to_sum_is_solved_as_map() -> None:
    model, odds = records(7, "Same(x, x).\n*Near(r, r)\nNear(0, 1)")
    labels, found = partitions(7), lj.infer(model, task="mmap")
    best = ((labels[:, :, None] == labels[:, None]) * odds).sum((1, 2)).max()
    assert (found.task, found.lower) == ("mmap", pytest.approx(best))
    assert found._run.work.has("partition rules")
    for summed in ("P(r)\nP(1)\nP(2)\nP(3)\n?P(0)", "*P(r)\n?P(0)"):
        model = records(4, f"Same(x, x).\n{summed}")[0]
        assert lj.infer(model, task="mmap").upper == pytest.approx(
            lj.infer(model, task="map").upper + np.log(2)
        )


def test_masks_in_soft_evidence_are_hard_rules_for_the_cutting_planes() -> None:
    rng = np.random.default_rng(0)
    entity = rng.integers(12, size=50)
    odds = rng.normal(np.where(entity[:, None] == entity, 1.5, -9.0), 2.0)
    model = lj.MLN.parse("r = {0,...,49}\nSame(r, r)\n-0.5 Same(x, y) ^ Same(y, z) ^ !Same(x, z)")
    found = []
    for huge in (1e3, 1e9):
        masked = np.where(odds < -4, -huge, odds)
        masked[0, 1] = huge
        found.append(lj.infer(model.with_soft_evidence("Same", masked), task="map"))
    assert found[1].upper_from == "planes" and found[1].assignment["Same"][0, 1]
    assert found[1].lower - 1e9 == pytest.approx(found[0].lower - 1e3, abs=1e-3)


def test_mean_field_by_name_has_both_bounds_on_contracted_rules() -> None:
    """With so weak a rule, ln Z is just below that of independent atoms."""
    odds = np.random.default_rng(0).normal(-6, 1, (50, 50))
    rules = "m = {0,...,49}\nSame(m, m)\n-0.1 Same(x, y) ^ Same(y, z) ^ !Same(x, z)"
    run = lj.anytime(lj.MLN.parse(rules).with_soft_evidence("Same", odds), lj.MeanField(), gap=0)
    result = next(each for each in run if each.upper_from == "regions")
    free = np.logaddexp(0, odds).sum()
    assert free - 0.5 < result.lower <= result.upper <= free + 1e-6
