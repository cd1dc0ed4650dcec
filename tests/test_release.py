"""What each release wrote still opens. `data/pin_release.py` records a release."""

import csv
import functools
import itertools
import json
import shutil
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from data import pin_release

import lifted_jax as lj
from lifted_jax._queries import audit

DATA = Path(__file__).parent / "data"
RELEASES = sorted(DATA.glob("release-*"))
KEPT = "task", "method", "lower", "upper", "lower_from", "upper_from", "exact", "trace"
ANSWERS = "marginals", "marginals_from", "assignment"


def load(release, name):
    return json.loads((release / f"{name}.json").read_text())


each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
each_run = pytest.mark.parametrize(
    ("release", "name"),
    [pytest.param(r, name, id=f"{r.name}-{name}") for r in RELEASES for name in load(r, "runs")],
)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(audit, "_LEAST_SECONDS", 600)


@functools.cache
def models(release):
    return {name: pin_release.build_model(release, one) for name, one in load(release, "models").items()}


def assert_within(old, new, where="JSON"):
    """`new` has all that `old` has, and its records may have more."""
    if isinstance(old, dict):
        for key in old:
            assert_within(old[key], new[key], f"{where}.{key}")
    elif isinstance(old, list):
        for number, pair in enumerate(zip(old, new, strict=True)):
            assert_within(*pair, f"{where}[{number}]")
    else:
        assert new == old, where


def assert_same_types(old, new, where="JSON"):
    """`new` has every key of `old`, with a value of the same type unless one of them is null."""
    if old is None or new is None:
        return
    assert type(new) is type(old), where
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), where
        for key in old:
            assert_same_types(old[key], new[key], f"{where}.{key}")
    elif isinstance(old, list):
        for item in new:
            assert_same_types(old[0], item, f"{where}[]")


@each_run
def test_a_checkpoint_opens_whole(release, name):
    model, saved = models(release)[load(release, "runs")[name]["model"]], load(release, name)
    opened = lj.infer(model, resume=release / f"{name}.npz", time_limit=0).to_dict()
    assert_within({key: saved[key] for key in KEPT}, opened)
    if saved["estimate"] is not None and saved.get("estimate_from") != "midpoint":
        assert opened["estimate"] == saved["estimate"]
    assert {key: opened[key] for key in ANSWERS} == {key: saved[key] for key in ANSWERS}


@each_run
def test_a_checkpoint_resumes_no_looser(release, name, tmp_path):
    run, saved, path = load(release, "runs")[name], load(release, name), release / f"{name}.npz"
    model = models(release)[run["model"]]
    before = lj.infer(model, resume=path, time_limit=0)
    found = lj.anytime(model, resume=path, time_limit=600, checkpoint=tmp_path / "again")
    *_, after = itertools.islice(found, 2)
    assert before.lower <= after.lower <= run["value"] + 1e-6
    assert before.upper >= after.upper >= run["value"] - 1e-6
    assert (after.task, after.method) == (before.task, before.method)
    assert after.trace[: len(before.trace)] == before.trace
    assert len(after.trace) > len(before.trace) or before.exact
    assert lj.infer(model, resume=tmp_path / "again", time_limit=0).trace == after.trace
    written = json.loads(json.dumps(after.to_dict(), allow_nan=False))
    assert_same_types(saved | {"seconds": {"total": 0.0}}, written)
    assert all(written[key] is not None for key in (*KEPT, *ANSWERS) if saved[key] is not None)


@each_release
@pytest.mark.parametrize("time_limit", [0, 60])
@pytest.mark.parametrize(
    ("stored", "name", "value", "marginal"),
    [
        ("cancelling", "cancelling", np.log(2 + 2 * np.e), 0.5),
        ("pair", "pair", np.log(2 + 2 * np.e**3), 0.5),
        ("pair", "singles", 2 * np.log1p(np.e**3), 1 / (1 + np.e**3)),
    ],
)
def test_a_false_value_is_worked_out_again(release, stored, name, value, marginal, time_limit):
    path = release / f"{stored}.npz"
    result = lj.infer(pin_release.doubtful(name), resume=path, time_limit=time_limit)
    assert result.exact and (result.upper, result.marginals[0][1]) == pytest.approx((value, marginal))
    trace = json.loads(np.load(path)["header"].tobytes())["trace"]
    assert result.to_dict()["trace"][: len(trace)] == trace and result.trace[-1].upper == result.upper


def test_a_doubtful_interval_that_is_not_confirmed_is_dropped(monkeypatch, tmp_path):
    monkeypatch.setattr(audit, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(audit, "_SHARE", 0)
    model, path = pin_release.doubtful("cancelling"), DATA / "release-7acc193/cancelling.npz"
    opened = lj.infer(model, resume=path, time_limit=0, checkpoint=tmp_path / "again")
    assert (opened.lower, opened.upper, opened.exact) == (-np.inf, np.inf, False)
    assert opened.marginals[0] == pytest.approx([0.5, 0.5]) and opened.trace
    for resume in (path, tmp_path / "again"):
        result = lj.infer(model, resume=resume)
        assert result.exact and result.upper == pytest.approx(np.log(2 + 2 * np.e))


@pytest.mark.parametrize("time_limit", [0, 30])
@pytest.mark.parametrize("is_graph", [True, False])
def test_an_unconfirmed_assignment_is_scored_again(monkeypatch, tmp_path, is_graph, time_limit):
    network = lj.MLN.parse("t = {A, B}\nP(t)\nQ(t, t!)\n1.5 P(x) ^ Q(x, x)\n-1 P(A)")
    model, best = (pin_release.doubtful("pair"), 3.0) if is_graph else (network, 2.0)
    lj.infer(model, task="map", checkpoint=tmp_path / "old.npz")
    arrays = dict(np.load(tmp_path / "old.npz"))
    header = json.loads(arrays["header"].tobytes()) | {"state": 1, "lower": 99.0, "upper": 99.0}
    np.savez(
        tmp_path / "old.npz", **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    )
    monkeypatch.setattr(audit, "_solved", lambda *_: None)
    result = lj.infer(model, resume=tmp_path / "old.npz", time_limit=time_limit)
    assert result.lower == pytest.approx(best) == float(lj.score(model, result.assignment))
    assert result.upper == pytest.approx(best if time_limit else np.inf)


@pytest.mark.parametrize("name", ["auto", "wmb", "spectral", "hierarchy"])
def test_a_sound_checkpoint_that_fits_one_model_needs_no_new_proof(monkeypatch, name):
    monkeypatch.setattr(audit, "_LEAST_SECONDS", 0)
    release = DATA / "release-5368a06"
    model = models(release)[load(release, "runs")[name]["model"]]
    assert lj.infer(model, resume=release / f"{name}.npz", time_limit=0).upper == load(release, name)["upper"]


@each_release
def test_the_command_writes_the_released_json(release, cli, tmp_path):
    arguments = "-e", release / "club.db", "-q", "Goes", "--bound", "Goes(Bo)", "--json", tmp_path / "j.json"
    assert cli("infer", release / "club.mln", *arguments).exit_code == 0
    saved, written = load(release, "command"), load(tmp_path, "j")
    assert_same_types(saved, written)
    assert all(written[key] == saved[key] for key in ("format", "task", "method", "exact", "stop"))
    assert all(written[key] == pytest.approx(saved[key], abs=1e-6) for key in ("lower", "upper", "marginals"))
    for atom, bounds in saved["probability_bounds"].items():
        assert written["probability_bounds"][atom] == pytest.approx(bounds, abs=1e-6)


@each_release
def test_a_sweep_keeps_the_old_jobs_and_runs_them_again(release, cli, tmp_path):
    def rows(name):
        return list(csv.DictReader((folder / name).read_text().splitlines()))

    folder = shutil.copytree(release, tmp_path / "release") / "sweep"
    before, records = rows("results.csv"), {path: path.read_bytes() for path in folder.glob("jobs/*")}
    assert [row["status"] for row in before] == ["done", "done", "failed"]
    done = cli("sweep", folder / "config.yaml", "--out", folder)
    assert done.exit_code == 0 and "0 of them earlier" in done.stdout
    assert all(path.read_bytes() == data for path, data in records.items())
    earlier = {row["job"]: row for row in rows("earlier.csv")}
    for old, new in zip(before, rows("results.csv"), strict=True):
        assert old.keys() <= new.keys() and old["status"] == new["status"] and old["job"] != new["job"]
        assert_same_types(load(folder / "jobs", old["job"]), load(folder / "jobs", new["job"]))
        assert old["status"] == "failed" or old.items() <= earlier[old["job"]].items()


@pytest.mark.parametrize("name", ["club", "glass"])
def test_a_layers_leaves_load(name):
    release = DATA / "release-5368a06"
    fresh = lj.Layer(models(release)[name])
    loaded = eqx.tree_deserialise_leaves(release / f"{name}.eqx", fresh)
    for new, old in zip(jax.tree.leaves(loaded), jax.tree.leaves(fresh), strict=True):
        np.testing.assert_array_equal(new, old + 1)


def test_a_layers_leaves_that_hold_a_constraint_load():
    fresh = lj.Layer(pin_release.barred_pair())
    loaded = eqx.tree_deserialise_leaves(DATA / "release-5368a06/barred.eqx", fresh)
    np.testing.assert_array_equal(loaded.tables[0], pin_release.barred_pair().tables[0] + 1)
    assert loaded().log_partition() == pytest.approx(np.logaddexp.reduce([1, 2, 3]))
