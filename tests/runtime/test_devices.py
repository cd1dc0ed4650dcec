"""Sharding on forced CPU devices and over two processes, and what a process loads and keeps."""

import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from conftest import QUICK_COMPILING, ROOT

import lifted_jax as lj
from lifted_jax._runtime import cache, engine, lowering
from lifted_jax._runtime.clock import Clock, OutOfTime

SHARDED = """
import itertools, json, sys
import jax, numpy as np
import lifted_jax as lj

if sys.argv[1:]:
    address, rank = f"127.0.0.1:{sys.argv[1]}", int(sys.argv[2])
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("any",))
rng = np.random.default_rng(0)
three = lj.FactorGraph([3] * 6, [lj.Factors(list(itertools.combinations(range(6), 2)), rng.normal(size=(15, 3, 3)))])
cases = [(lj.examples.complete(12, 0.1), lj.GDD(split="full")), (three, lj.WMB(2))]
if sys.argv[1:]:  # each evaluation crosses a socket, so this model closes its gap in few
    cases = [(lj.examples.complete(40, 10.0), lj.GDD(split="full"))]
found = []
for model, method in cases:
    runs = [lj.infer(model, method, mesh=own, time_limit=200, gap=1e-4) for own in (None, mesh)]
    marginals = [np.hstack(list(run.marginals.to_dict().values())).tolist() for run in runs]
    found.append([[run.trace[1].upper for run in runs], [run.upper for run in runs], marginals])
print(json.dumps([mesh.size, found]))
"""


def start(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def output(process):
    with process:
        try:
            text = process.communicate(timeout=400)[0]
        finally:
            process.kill()
    assert process.returncode == 0
    return json.loads(text.splitlines()[-1])


def check_same(found):
    for first, last, marginals in found:
        assert first[1] == pytest.approx(first[0], rel=1e-12)
        assert last[1] == pytest.approx(last[0], abs=1e-4) and last[1] < first[1]
        assert marginals[1] == pytest.approx(marginals[0], abs=1e-2)


@pytest.mark.slow
def test_three_devices_give_the_bound_of_one():
    devices, found = output(start(QUICK_COMPILING + SHARDED, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="3"))
    assert devices == 3
    check_same(found)


def test_three_devices_share_the_products_of_a_rule():
    script = """
import json, jax, numpy as np, lifted_jax as lj
from lifted_jax._runtime import engine
rules = lj.MLN.parse("m = {0,...,49}\\nSame(m, m)\\n0.1 Same(x, y) ^ Same(y, z) => Same(x, z)")
model = rules.with_soft_evidence("Same", np.random.default_rng(0).normal(-3, 1, (50, 50)))
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("any",))
def first_bound(mesh):
    return next(own.lower for own in lj.anytime(model, lj.MeanField(), mesh=mesh) if own.lower_from == "mean-field")
bounds = [first_bound(None), first_bound(mesh)]
print(json.dumps([bounds, any("f64[17,50]" in own.as_text() for own in engine._programs.values())]))
"""
    bounds, is_split = output(start(QUICK_COMPILING + script, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="3"))
    assert is_split and bounds[1] == pytest.approx(bounds[0], rel=1e-9)


def test_a_layer_takes_a_batch_that_is_sharded_over_devices():
    script = """
import json, jax, numpy as np, lifted_jax as lj
layer = lj.Layer(lj.FactorGraph([2] * 9, [lj.Factors([(v, v + 1) for v in range(8)], np.eye(2))]))
rng, mesh = np.random.default_rng(0), jax.make_mesh((3,), ("batch",))
batch = rng.normal(size=(6, 2, 2)), rng.integers(-1, 2, (6, 9))
sharded = jax.device_put(batch, jax.NamedSharding(mesh, jax.P("batch")))
step = jax.jit(jax.vmap(jax.grad(lambda table, labels: layer(table).log_prob(labels))))
with jax.set_mesh(mesh):
    found = step(*sharded)
print(json.dumps([len(found.devices()), float(abs(np.asarray(found) - step(*batch)).max())]))
"""
    devices, difference = output(start(script, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="3"))
    assert devices == 3 and difference < 1e-5


@pytest.mark.slow
def test_two_processes_give_the_bound_of_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    processes = [
        start(QUICK_COMPILING + SHARDED, port, rank, JAX_PLATFORMS="cpu", GLOO_SOCKET_IFNAME="lo")
        for rank in range(2)
    ]
    try:
        one, other = map(output, processes)
    finally:
        processes[1].kill()
    assert one == other and one[0] == 2
    check_same(one[1])


def test_a_mesh_must_be_one(smokers):
    with pytest.raises(lj.InputError, match=r"jax\.sharding\.Mesh"):
        lj.infer(smokers, mesh=jax.devices())


@pytest.mark.parametrize("flags", [[], ["--method", "search", "--task", "mmap"]])
def test_a_run_on_the_host_never_loads_jax(flags):
    script = """
import sys
from lifted_jax._cli.main import command
command(["infer", *sys.argv[1:]], standalone_mode=False)
print(int("jax" in sys.modules))
"""
    files = ROOT / "examples/smokers.mln", "-e", ROOT / "examples/smokers.db"
    assert output(start(script, *files, "-q", "Smokes", *flags)) == 0


def test_a_run_with_no_hard_constraint_never_loads_clingo():
    script = """
import sys, lifted_jax as lj
for method in ("mean-field", "search"):
    lj.infer(lj.examples.grid(3), method, gap=50)
print(int("clingo" in sys.modules))
"""
    assert output(start(QUICK_COMPILING + script)) == 0


@pytest.mark.slow
def test_a_users_settings_do_not_reach_a_kept_program(tmp_path):
    script = """
import contextlib, sys, jax, lifted_jax as lj
with contextlib.ExitStack() as stack:
    if sys.argv[1:]:
        stack.enter_context(jax.set_mesh(jax.make_mesh((2,), ("batch",))))
        stack.enter_context(jax.disable_jit())
    result = lj.infer(lj.examples.complete(6), lj.GDD(split="full"), gap=1e-3)
assert result.upper_from == "gdd"
print(result.upper)
"""
    cached = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    script = QUICK_COMPILING + script
    meshed = output(start(script, "mesh", JAX_NUM_CPU_DEVICES="2", **cached))
    assert output(start(script, **cached)) == pytest.approx(meshed, abs=1e-3)


def test_a_model_made_before_jax_is_imported_is_a_pytree():
    script = "from lifted_jax.examples import grid; m = grid(3); import jax; print(len(jax.tree.leaves(m)))"
    assert output(start(script)) == 2


SUMMING = """
import json, numpy as np
from lifted_jax._runtime.cache import use_cache
use_cache()
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime import engine
from lifted_jax._objectives.summation import accurate_sum
print(engine.run(Clock(60), accurate_sum, np.array([0.5, 1e300, -1e300])))
"""


def test_programs_are_kept_and_damaged_ones_are_replaced(tmp_path):
    def run():
        process = start(SUMMING, JAX_COMPILATION_CACHE_DIR=str(tmp_path), PYTHONWARNINGS="error::UserWarning")
        assert output(process) == 0.5
        return {
            path: (path.stat().st_mtime_ns, path.stat().st_size) for path in tmp_path.glob("*accurate_sum*")
        }

    first = run()
    assert len(first) == 2 and run() == first
    for path in first:
        path.write_bytes(path.read_bytes()[:99])
    assert [size > 99 for _, size in run().values()] == [True, True]


def test_nothing_is_kept_when_caching_is_off(tmp_path):
    assert (
        output(start(SUMMING, JAX_COMPILATION_CACHE_DIR=str(tmp_path), JAX_ENABLE_COMPILATION_CACHE="false"))
        == 0.5
    )
    assert not list(tmp_path.iterdir())


def test_only_our_oldest_programs_are_evicted(tmp_path, monkeypatch):
    names = ["jit_theirs-1-cache", "phase-1.traced", "jit_lifted_jax_phase-1-cache", "phase-2.traced"]
    for age, name in enumerate(names):
        (tmp_path / name).write_bytes(b"0123456789")
        os.utime(tmp_path / name, (age, age))
    monkeypatch.setattr(cache, "_MOST_BYTES", 25)
    cache.evict(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == set(names) - {"phase-1.traced"}


def test_an_interrupt_in_a_finaliser_is_not_lost():
    script = """
import weakref, lifted_jax as lj
from lifted_jax._cli.signals import interrupt
weakref.finalize(set(), interrupt)
print(int(lj.infer(lj.examples.complete(10), lj.GDD()).stop == "interrupted"))
"""
    assert output(start(script)) == 1


def test_a_process_that_is_interrupted_while_compiling_ends_cleanly(tmp_path):
    script = """
import signal, threading, jax, lifted_jax as lj
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it as ignored
compile, first = jax.stages.Lowered.compile, threading.Lock()
def interrupted(self):
    if first.acquire(blocking=False):
        threading.Timer(0.03, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
    return compile(self)
jax.stages.Lowered.compile = interrupted
try:
    print(int(lj.infer(lj.examples.complete(10), lj.GDD()).stop == "interrupted"))
except KeyboardInterrupt:
    print(1)
"""
    assert output(start(script, JAX_COMPILATION_CACHE_DIR=str(tmp_path))) == 1


def test_a_slow_compilation_is_not_begun_late_in_a_run():
    clock = Clock(10, start=0, now=lambda: 9.5)
    clock.paces["host"] = 1e-7
    assert engine.run(clock, lambda x: x + 1, np.ones(1)) == 2
    with pytest.raises(OutOfTime):
        engine.run(clock, engine.slow_to_compile(lambda x: x + 1), np.ones(1))


def test_a_retired_compiler_option_is_left_out(monkeypatch):
    monkeypatch.setattr(lowering, "_QUICK", {"xla_retired": True})
    assert engine.run(Clock(60), lambda x: x + 2, np.ones(1)) == 3
