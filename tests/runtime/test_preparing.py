import subprocess
import sys
import threading

import numpy as np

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


def test_a_process_ends_cleanly_with_a_program_that_it_never_ran():
    script = """
import numpy as np
from lifted_jax._objectives.summation import accurate_sum
from lifted_jax._runtime import engine
engine.prepare(accurate_sum, np.ones(3))
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120, check=False)
    assert (ended.returncode, ended.stderr) == (0, b"")
