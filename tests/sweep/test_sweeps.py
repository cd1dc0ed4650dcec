import csv
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from lifted_jax._sweep import launch
from lifted_jax._sweep.config import read_sweep

ROOT = Path(__file__).parents[2]
MODEL = "t = {A, B}\nP(t)\n1 P(x)"
CONFIG = "model: {files: m}\nmethod: exact\ngap: 1e-3\ngrid: {seed: [0, 1, 2]}\n"


def rows(folder="out"):
    return list(csv.DictReader(Path(folder, "results.csv").read_text().splitlines()))


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_the_configs_are_valid(path, request):
    if path.name == "figure-6.6.yaml":
        request.getfixturevalue("shared")
    assert len(read_sweep(str(path), []).jobs) > 5


def test_overrides_outrank_the_list_and_the_grid():
    overrides = ["method.split=size", "grid.seed=[1,2]", "model.example=repulsive", "list=[]"]
    jobs = read_sweep(str(ROOT / "configs/figure-4.2-quick.yaml"), overrides).jobs.values()
    assert [(job["method.split"], job["seed"], job["model.example"]) for job in jobs] == [
        ("size", s, "repulsive") for s in (1, 2)
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("time_limt=3", "did you mean time_limit"),
        ("grid.method.splits=[size]", "unknown key"),
        ("method.ibound=2", "does not apply"),
        ("model.files=gone", "cannot be read"),
        ("seed=[1,2]", "under `grid`"),
        ("model.example=complete", "either"),
        ("plot.x=colour", "plot.x must be"),
        ("seed=!!python/object/apply:os.getpid []", "not valid YAML"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(cli, write, override, message):
    write("m", MODEL)
    done = cli("sweep", write("c.yaml", CONFIG), override, "--out", "out")
    assert done.exit_code == 2 and message in done.stderr and not Path("out").exists()


def test_a_killed_sweep_repeats_no_finished_job(cli, write):
    write("m", MODEL)
    arguments = "sweep", write("c.yaml", CONFIG), "--out", "out"
    process = subprocess.Popen([sys.executable, "-m", "lifted_jax", *arguments], stdout=subprocess.DEVNULL)
    while not list(Path().glob("out/jobs/*.json")) and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    process.wait()
    finished = {path: path.read_bytes() for path in Path().glob("out/jobs/*.json")}
    assert cli(*arguments, "--workers", 2).exit_code == 0 and 0 < len(finished) < 3
    assert all(path.read_bytes() == data for path, data in finished.items())
    assert [float(row["upper"]) for row in rows()] == pytest.approx([2 * np.log1p(np.e)] * 3)
    assert set(json.loads(next(iter(finished.values())))) >= {
        "format",
        "config",
        "seed",
        "versions",
        "device",
        "result",
    }
    assert Path("out/plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_failed_job_is_recorded_and_the_rest_go_on(cli, write):
    write("m", MODEL), write("$\\bad$", "P(t)\n1 Q(x)")
    config = "model.query: P\nlist: [{model.files: '$\\bad$'}, {model.files: m, model.query: '=P'}, {model.files: m}]"
    assert cli("sweep", write("c.yaml", config), "--out", "out", "--workers", 2).exit_code == 0
    assert [row["status"] for row in rows()] == ["failed", "failed", "done"]
    assert "undeclared predicate Q" in rows()[0]["error"] and rows()[1]["model.query"] == "'=P"


def test_a_crash_is_a_record_and_frees_its_gpu(monkeypatch, write):
    os.chmod(write("python", '#!/bin/sh\necho "on $CUDA_VISIBLE_DEVICES"\nkill -9 $$'), 0o755)
    monkeypatch.setattr(sys, "executable", os.path.abspath("python"))
    monkeypatch.setattr(launch, "_GPUS", ["3", "5"])
    monkeypatch.setattr(launch, "_free", free := type(launch._free)())
    free.put("3"), free.put("5")
    records = dict(launch.run_here({str(i): {"time_limit": 1} for i in range(4)}, None)).values()
    assert {(r["status"], r["log"]) for r in records} == {("failed", "on 3\n"), ("failed", "on 5\n")}


def test_a_format_1_folder_is_not_run_again(cli, tmp_path):
    shutil.copytree(ROOT / "tests/data/sweep-1", tmp_path / "out")
    done = cli("sweep", tmp_path / "out/config.yaml", "--out", tmp_path / "out")
    assert "1 of them earlier" in done.stdout and rows(tmp_path / "out")[0]["exact"] == "True"


@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster_that_loses_a_worker(cli, write):
    distributed = pytest.importorskip("distributed")
    write("m", MODEL)
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", scheduler_port=0, dashboard_address=None
    ) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        workers = [subprocess.Popen([*command, f"--name={i}"], stderr=subprocess.DEVNULL) for i in range(2)]

        def kill_one_at_work():
            while not any(w.name == 0 and w.processing for w in list(cluster.scheduler.workers.values())):
                time.sleep(0.05)
            workers[0].kill()

        try:
            cluster.wait_for_workers(2, timeout=60)
            threading.Thread(target=kill_one_at_work, daemon=True).start()
            done = cli(
                "sweep", write("c.yaml", CONFIG), "--out", "out", "--scheduler", cluster.scheduler_address
            )
            assert workers[0].poll() == -9
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert done.exit_code == 0 and [row["status"] for row in rows()] == ["done"] * 3
