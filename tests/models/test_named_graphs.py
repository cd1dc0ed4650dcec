"""Factor graphs whose variables and states have names."""

import json
import pickle

import jax
import numpy as np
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
