"""Checkpoints, signals and running out of memory."""

import itertools
import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import lifted_jax as lj
from lifted_jax._runtime import engine

DATA = Path(__file__).parents[1] / "data"


def after(phases, *arguments, **options):
    return list(itertools.islice(lj.anytime(*arguments, **options), phases))[-1]


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (lj.examples.complete(40, 0.1), lj.GDD()),
        (lj.examples.complete(200), lj.WMB(1)),
        (lj.examples.repulsive(30), lj.WMB(2)),
    ],
    ids=["colouring", "clusters", "tree"],
)
def test_a_resumed_run_starts_where_the_checkpoint_stopped(tmp_path, model, method):
    saved = after(8, model, method, checkpoint=tmp_path / "c", gap=0)
    resumed = after(1, model, resume=tmp_path / "c", gap=0)
    assert resumed.trace[:-1] == saved.trace and resumed.method == saved.method
    gained = saved.trace[1].upper - saved.upper
    assert (
        resumed.trace[-1].cost == saved.trace[-1].cost
        and resumed._run.portfolio.progress.bounds.upper <= saved.upper + 0.02 * gained
    )


@pytest.mark.parametrize("task", ["sum", "map", "mmap"])
def test_the_answers_are_kept(tmp_path, smokers, task):
    saved = after(2, smokers, lj.GDD(), task=task, checkpoint=tmp_path / "c").to_dict()
    back = lj.infer(smokers, resume=tmp_path / "c", time_limit=0).to_dict()
    for name in ("task", "upper", "lower", "marginals", "assignment", "trace"):
        assert back[name] == saved[name]


def test_a_format_1_checkpoint_opens():
    model = lj.read(DATA / "checkpoint-1.mln")
    kept = lj.infer(model, resume=DATA / "checkpoint-1.npz", time_limit=0)
    expected = json.loads((DATA / "checkpoint-1.json").read_text())
    assert all(
        kept.to_dict()[name] == expected[name] for name in ("upper", "lower", "marginals", "trace", "method")
    )
    later = lj.infer(model, resume=DATA / "checkpoint-1.npz", gap=1e-2, time_limit=20)
    assert kept.lower <= later.lower <= lj.infer(model).upper <= later.upper <= kept.upper


def test_wrong_checkpoints_are_refused(tmp_path, smokers):
    after(1, smokers, checkpoint=(path := tmp_path / "c"))
    for other in (smokers.with_weights(smokers.weights + 1e-9), smokers.with_evidence("Cancer", true=[0])):
        with pytest.raises(lj.InputError, match="another model"):
            lj.infer(other, resume=path)
    data = path.read_bytes()
    for damaged in (b"", data[:100], data[:-30], data[:300] + b"?" + data[301:], b"text"):
        path.write_bytes(damaged)
        with pytest.raises(lj.InputError, match="cut short or damaged"):
            lj.infer(smokers, resume=path)


@pytest.mark.parametrize(
    ("error", "stop"),
    [
        (jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory"), "out_of_memory"),
        (ValueError("RESOURCE_EXHAUSTED: Out of memory"), "out_of_memory"),
        (MemoryError(), "out_of_memory"),
        (KeyboardInterrupt(), "interrupted"),
    ],
)
def test_the_last_good_result_survives(monkeypatch, caplog, smokers, error, stop):
    def fail(*_, **__):
        raise error

    found = lj.anytime(smokers, lj.GDD())
    *_, good = itertools.islice(found, 2)
    monkeypatch.setattr(engine, "run", fail)
    *_, result = found
    caplog.clear()
    assert (result.stop, result.lower, result.upper) == (stop, good.lower, good.upper) and result.marginals


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_resumes_no_looser(cli, write, number):
    lj.write(lj.examples.repulsive(90), "m")
    arguments = "infer", "m", "--json", "j", "--checkpoint", "c"
    process = subprocess.Popen(
        [sys.executable, "-m", "lifted_jax", *arguments, "--method", "wmb"], stdout=subprocess.DEVNULL
    )
    while not Path("c").exists() and process.poll() is None:
        time.sleep(0.05)
    time.sleep(random.Random(number).random())
    process.send_signal(number)
    assert process.wait() == (0 if number != signal.SIGKILL else -number)
    saved = lj.infer(model := lj.read("m"), resume="c", time_limit=0)
    if number != signal.SIGKILL:
        result = json.loads(Path("j").read_text())
        assert result["stop"] == "interrupted" and result["upper"] <= saved.upper
    assert cli(*arguments, "--resume", "c", "--time-limit", 1).exit_code == 0
    later = lj.infer(model, resume="c", time_limit=0)
    assert -np.inf < saved.lower <= later.lower <= later.upper <= saved.upper < np.inf
