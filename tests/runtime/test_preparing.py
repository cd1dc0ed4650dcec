import subprocess
import sys
import threading
from collections import OrderedDict

import numpy as np
import pytest

import lifted_jax as lj
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock


def test_a_prepared_program_is_traced_once_while_the_caller_goes_on():
    traces, went_on = [], threading.Event()

    def doubled(x):
        traces.append(went_on.wait(60))
        return 2 * x

    engine.prepare(doubled, np.zeros(3))
    engine.prepare(doubled, np.ones(3))
    went_on.set()
    assert engine.run(Clock(60), doubled, np.arange(3.0)).tolist() == [0, 2, 4]
    engine.prepare(doubled, np.zeros(3))
    assert engine.run(Clock(60), doubled, np.ones(3)).tolist() == [2, 2, 2]
    assert traces == [True]


@pytest.mark.parametrize("method", [lj.WMB(), lj.GDD()], ids=["lifted", "ground"])
def test_mean_field_is_compiled_ahead_of_the_upper_bound_and_only_once(method, monkeypatch):
    started, start = [], engine._start_compiling
    monkeypatch.setattr(engine, "_programs", OrderedDict())
    monkeypatch.setattr(engine, "_pending", {})
    monkeypatch.setattr(
        engine, "_start_compiling", lambda f, *rest: started.append(f.__name__) or start(f, *rest)
    )
    lj.infer(lj.examples.complete(30), method, gap=20)
    assert started == ["ascend_polynomial", "phase"]


def test_a_process_ends_cleanly_with_a_program_that_it_never_ran():
    script = """
import numpy as np
from lifted_jax._objectives.summation import accurate_sum
from lifted_jax._runtime import engine
engine.prepare(accurate_sum, np.ones(3))
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120, check=False)
    assert (ended.returncode, ended.stderr) == (0, b"")
