"""`start=`, and the bucket tree that a small graph keeps across evidence."""

import gc
import itertools
import weakref

import numpy as np
import pytest
from scipy.special import logsumexp

import lifted_jax as lj
from lifted_jax._solve import problem

SIZES = [2, 3, 1, 4, 2, 2, 3]
SCOPES = [[0], [3, 0, 1], [1, 2], [4, 3], [5, 4, 1], [0, 5], [5, 0]]


def network(rng, scale):
    tables = [scale * rng.normal(size=[SIZES[v] for v in scope]) for scope in SCOPES]
    tables[1][0, 1] = -np.inf
    shared = lj.Factors([[0, 4], [4, 5]], scale * rng.normal(size=(2, 2)))
    return lj.FactorGraph(SIZES, [*(lj.Factors([s], t) for s, t in zip(SCOPES, tables, strict=True)), shared])


@pytest.mark.parametrize("scale", [1, 100, 3000])
def test_other_evidence_and_tables_agree_with_enumeration(scale):
    """The larger scales underflow, and are left to elimination in logs."""
    rng, result = np.random.default_rng(scale), None
    worlds = np.array(list(itertools.product(*map(range, SIZES))))
    for evidence in ({}, {0: 1}, {3: 2, 6: 1}, {}, dict(enumerate([0] * 7))):
        model = network(rng, scale)
        scores = sum(f.log_tables[tuple(worlds[:, scope].T)] for f in model.factors for scope in f.scopes)
        scores[(worlds[:, list(evidence)] != list(evidence.values())).any(1)] = -np.inf
        result = lj.infer(model.with_evidence(evidence), start=result)
        assert result.exact and result.upper == pytest.approx(logsumexp(scores), abs=1e-8)
        for variable, size in enumerate(SIZES):
            expected = np.bincount(worlds[:, variable], np.exp(scores - logsumexp(scores)), size)
            np.testing.assert_allclose(result.marginals[variable], expected, atol=1e-9)
    with pytest.raises(lj.InputError, match="contradictory"):
        lj.infer(model.with_evidence({3: 0, 0: 1}), start=result)


def test_a_small_graph_is_not_grounded_and_the_earlier_run_is_let_go(monkeypatch):
    monkeypatch.delattr(problem, "ground")
    model = network(np.random.default_rng(0), 1)
    before = lj.infer(model)
    after, run = (
        lj.infer(model.with_evidence({0: 1}), start=before, time_limit=0),
        weakref.ref(before._run.work),
    )
    del before
    gc.collect()
    assert after.exact and len(after.trace) == 1 and run() is None


@pytest.mark.parametrize("task", ["sum", "map"])
def test_a_network_keeps_its_order_and_its_grounding(smokers, task, monkeypatch):
    changed = smokers.with_evidence("Smokes", true=["Bram"]), smokers.with_weights(-smokers.weights)
    before, *cold = (lj.infer(model, task=task) for model in (smokers, *changed))
    monkeypatch.delattr(problem, "best_orders")
    assert lj.infer(changed[0], task=task, start=before).upper == pytest.approx(cold[0].upper)
    monkeypatch.delattr(problem, "ground")
    assert lj.infer(changed[1], task=task, start=before).upper == pytest.approx(cold[1].upper)


def test_a_bound_starts_from_the_old_parameters_and_keeps_no_old_side():
    model = lj.examples.complete(8)
    before = lj.infer(model, "gdd")
    for weights in (model.weights * 1.01, -model.weights):
        changed = model.with_weights(weights)
        after, truth = lj.infer(changed, "gdd", start=before, gap=50), lj.infer(changed).upper
        assert all(phase.lower - 1e-6 <= truth <= phase.upper + 1e-6 for phase in after.trace)
    near = model.with_weights(model.weights * 1.01)
    cold, warm = (list(itertools.islice(lj.anytime(near, "gdd", start=s), 2))[1] for s in (None, before))
    assert warm.upper < cold.upper


@pytest.mark.slow
def test_far_numbers_do_not_spoil_a_bound():
    model = lj.examples.grid(3, 1.0)
    far = lj.infer(model.with_tables([-30 * table for table in model.tables]), "gdd")
    assert lj.infer(model, "gdd", start=far).upper == pytest.approx(lj.infer(model, "gdd").upper, abs=0.01)


def test_an_unrelated_result_is_harmless(smokers):
    models = [smokers, lj.examples.complete(5), lj.examples.grid(3), network(np.random.default_rng(0), 1)]
    results = [lj.infer(model) for model in models]
    for (model, cold), start in itertools.product(zip(models, results, strict=True), results):
        assert lj.infer(model, start=start).upper == pytest.approx(cold.upper)
    for wrong in ({"start": "run.npz"}, {"start": results[0], "resume": results[0]}):
        with pytest.raises(lj.InputError, match="start="):
            lj.infer(smokers, **wrong)
