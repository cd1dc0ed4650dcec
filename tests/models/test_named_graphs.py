"""Factor graphs whose variables and states have names."""

import json
import pickle

import jax
import numpy as np
import pandas as pd
import pytest

import lifted_jax as lj

JOINT = np.array([[0.1, 0.2, 0.05], [0.15, 0.1, 0.4]])
NAMES = {"names": ["Rain", "HR"], "states": [["yes", "no"], ["LOW", "NORMAL", "HIGH"]]}


def graph(**options):
    return lj.FactorGraph([2, 3], [lj.Factors([[0, 1]], np.log(JOINT))], **NAMES | options)


def test_evidence_by_name_changes_and_is_retracted():
    seen = graph().with_evidence({"HR": "HIGH"})
    assert seen == graph().with_evidence({1: 2}) == graph(evidence={"HR": 2})
    assert seen.with_evidence({"HR": "LOW"}) == graph(evidence={1: 0})
    assert seen.without_evidence("HR") == seen.without_evidence([1]) == seen.without_evidence() == graph()
    with pytest.raises(lj.InputError, match="without_evidence"):
        seen.with_evidence({1: 0})
    assert lj.infer(seen).marginals.to_dict() == {"Rain": pytest.approx([1 / 9, 8 / 9])}


def test_results_are_keyed_by_name():
    result = lj.infer(graph(query="HR"))
    assert json.loads(json.dumps(result.to_dict()))["marginals"] == {"HR": pytest.approx(JOINT.sum(0))}
    assert result.marginals.to_pandas("HR")["HIGH"] == pytest.approx(0.45)
    assert lj.infer(graph()).marginals.to_pandas().loc["Rain", "no"] == pytest.approx(0.65)
    best = lj.infer(graph(), task="map").assignment
    assert dict(best) == best.to_dict() == best.to_pandas().to_dict() == {"Rain": "no", "HR": "HIGH"}
    assert "HIGH" in best._repr_html_() and "Snow" not in best
    for world in (best, best.to_dict(), np.asarray(best), {0: 1, "HR": 2}):
        assert lj.score(graph(), world) == pytest.approx(np.log(0.4))


def test_a_state_that_is_a_number_is_read_as_its_name():
    die = graph(states=[[1, 0], [1, 2, 3]])
    assert (
        die.with_evidence({"HR": 1, "Rain": 0})
        == die.with_evidence({1: 1, 0: 0})
        == die.with_evidence({"HR": "1.0", "Rain": False})
    )
    best = lj.infer(die, task="map").assignment
    assert best.to_dict() == {"Rain": 0, "HR": 3}
    assert lj.score(die, best.to_dict()) == pytest.approx(np.log(0.4))


def test_names_survive_copies_and_checkpoints(tmp_path):
    model = graph()
    for twin in (
        pickle.loads(pickle.dumps(model)),
        jax.tree.map(np.copy, model),
        model.with_tables(model.tables),
    ):
        assert twin == model != graph(names=["A", "B"])
    saved = lj.infer(model, checkpoint=tmp_path / "run").marginals.to_dict()
    assert lj.infer(model, resume=tmp_path / "run", time_limit=0).marginals.to_dict() == saved
    with pytest.raises(lj.InputError, match="another model"):
        lj.infer(graph(names=["HR", "Rain"]), resume=tmp_path / "run")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"evidence": {"hr": "LOW"}}, "nearest is 'HR'"),
        ({"evidence": {"HR": "HI"}}, "nearest is 'HIGH'"),
        ({"query": ["Rian"]}, "nearest is 'Rain'"),
        ({"names": ["A", "A"]}, "'A' twice"),
        ({"names": [1, 0]}, "strings"),
        ({"names": "AB"}, "must be a list"),
        ({"states": [["a", "b"], ["c"]]}, "HR must have 3 entries"),
    ],
)
def test_bad_names_are_refused(options, message):
    with pytest.raises(lj.InputError, match=message):
        graph(**options)


def test_a_graph_shows_its_names():
    assert graph().names == ("Rain", "HR") and graph().states == (("yes", "no"), ("LOW", "NORMAL", "HIGH"))
    assert graph(names=None, states=None).names is graph(states=None).states is None


@pytest.mark.parametrize(
    ("states", "value", "message"),
    [
        (["low", "high"], True, "none of them means True"),
        (["M", "F"], False, "none of them means False"),
        (["1", "2"], True, "none of them means True"),
        (["1", "2"], 0, "has states 1, 2, not 0"),
        (["none", "5"], 0, "has states none, 5, not 0"),
        (["01", "1.0"], 1, "could be the state '01' or '1.0'"),
        (["low", "high"], 1.0, "not 1.0"),
    ],
)
def test_a_value_that_is_no_state_is_refused_on_every_route(states, value, message):
    model = graph(states=[states, [1, 2, 3]])
    for key in ("Rain", 0):
        for route in (
            model.with_evidence,
            lambda given: lj.probability(model, given),
            lambda given: lj.score(model, given | {"HR": 1}),
        ):
            with pytest.raises(lj.InputError, match=message):
                route({key: value})


def test_an_integer_is_a_variable_s_name_where_the_names_are_numbers():
    model = graph(names=["1", "2"])
    assert model.with_evidence({1: "no"}) == model.with_evidence({"1": "no"})
    assert lj.infer(graph(names=["1", "2"], query=[2])).marginals.to_dict() == {
        "2": pytest.approx(JOINT.sum(0))
    }
    with pytest.raises(lj.InputError, match="no variable 0"):
        model.with_evidence({0: "no"})


def test_traced_values_and_lists_of_names_are_scored_as_plain_ones():
    model = graph(states=[["yes", "no"], [1, 2, 3]])
    score = jax.jit(lambda rain, rate: lj.score(model, {"Rain": rain, "HR": rate}))
    assert score(True, 2) == pytest.approx(np.log(0.2)) and score(True, 0) == -np.inf
    assert (
        lj.score(graph(), ["no", "HIGH"]) == lj.score(graph(), [False, "HIGH"]) == pytest.approx(np.log(0.4))
    )
    assert lj.score(model, lj.infer(model, task="map").assignment.to_pandas()) == pytest.approx(np.log(0.4))


def test_soft_evidence_multiplies_the_joint_and_replaces_the_earlier():
    likelihoods = np.array([0.5, 0.0, 0.25])
    logs = [np.log(0.5), -np.inf, np.log(0.25)]
    seen = graph().with_soft_evidence("HR", logs)
    result = lj.infer(seen)
    assert result.upper == pytest.approx(np.log((JOINT @ likelihoods).sum()))
    np.testing.assert_allclose(result.marginals["Rain"], JOINT @ likelihoods / (JOINT @ likelihoods).sum())
    by_name = {"HIGH": logs[2], "LOW": logs[0], "NORMAL": logs[1]}
    for given in (by_name, pd.Series(by_name), pd.Series(logs)):
        assert graph().with_soft_evidence(1, [1, 2, 3]).with_soft_evidence("HR", given) == seen
    assert seen.without_evidence() == seen


def test_soft_evidence_on_many_variables_is_one_differentiable_leaf():
    chain = lj.FactorGraph([2] * 3, [lj.Factors([[0, 1], [1, 2]], np.eye(2))])

    def seen(logs):
        return chain.with_soft_evidence(2, [0, 1]).with_soft_evidence(0, logs).with_soft_evidence(2, [0, 2])

    logs = np.array([0.5, -0.5])
    assert len(jax.tree.leaves(seen(logs))) == 2
    assert lj.score(seen(logs), [1, 1, 1]) == pytest.approx(2 + 2 - 0.5)
    np.testing.assert_allclose(jax.jit(jax.grad(lambda own: lj.score(seen(own), [1, 0, 1])))(logs), [0, 1])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([0, 0], "each of 3 states"),
        ({"LOW": 0, "HIGH": 0}, "leaves out the state 'NORMAL'"),
        ({"LOW": 0, 0: 1, "HIGH": 0}, "two numbers for one state"),
        ([-np.inf] * 3, "rules out every state"),
        ([0, np.nan, 0], "NaN"),
    ],
)
def test_bad_soft_evidence_is_refused(given, message):
    with pytest.raises(lj.InputError, match=message):
        graph().with_soft_evidence("HR", given)
