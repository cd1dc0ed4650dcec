import csv
import json
import os
import shutil
import subprocess
import sys
import threading
import time
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from lifted_jax._errors import InputError
from lifted_jax._sweep.config import read_sweep
from lifted_jax._sweep.folder import Folder
from lifted_jax._sweep.launch import run_here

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
        ("method.ibound=2", "method.ibound does not apply"),
        ("model.files=gone", "cannot be read"),
        ("seed=[1,2]", "under `grid`"),
        ("model.example=complete", "either"),
        ("plot.x=colour", "plot.x must be"),
        ("seed=!!python/object/apply:os.getpid []", "not valid YAML"),
        ("seed", "KEY=VALUE"),
        ("seed=yes", "must be an integer"),
        ("seed=!!bool maybe", "not valid YAML"),
        ("model={query: P, query: Q}", "query is given twice"),
        ("model.query=[P, null]", "in quotes"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(cli, write, override, message):
    write("m", MODEL)
    done = cli("sweep", write("c.yaml", CONFIG), override, "--out", "out")
    assert done.exit_code == 2 and message in done.stderr and not Path("out").exists()


def job_of(write, config, *overrides):
    write("m", MODEL)
    (job,) = read_sweep(write("c.yaml", config), overrides).jobs.values()
    return job


@pytest.mark.parametrize(
    "name", ["On", "No", "yes", "Off", "y", "True", "Null", "1e-3", "010", "1.50", "12:30", "2020-01-01", "="]
)
def test_a_name_stays_as_it_is_spelled(write, name):
    write(name, "P(A)")
    job = job_of(write, f"model:\n  files: m\n  open: {name}\n  query: [{name}]", f"model.closed={name}")
    assert job["model.open"] == job["model.query"] == job["model.closed"] == [name]
    if name != "Null":
        job = job_of(write, "model.files: m", f"grid.model.evidence=[{name}]")
        assert job["model.evidence"] == [str(Path(name).absolute())]


@pytest.mark.parametrize(
    ("text", "value"),
    [("1e-3", 0.001), ("010", 10), ("1_000", 1000), ("0x10", 16), ("1:30", 90), ("'7'", 7)]
    + [(nothing, 60) for nothing in ("", "~", "null", "NULL")],
)
def test_the_spellings_of_a_number(write, text, value):
    assert job_of(write, f"model.files: m\ntime_limit: {text}")["time_limit"] == value


def test_merged_keys_may_be_replaced(write):
    write("m", MODEL)
    config = "list:\n- &a {model.files: m, seed: 1}\n- &b {<<: *a, seed: 2}\n- {<<: *b, gap: 1}"
    assert [job["seed"] for job in read_sweep(write("c.yaml", config), []).jobs.values()] == [1, 2, 2]


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_config_as_other_editors_save_it(write, end):
    config = "# é\nmodel:\n  files: m\n  query: Café\n"
    saved = "\ufeff" + unicodedata.normalize("NFD", config).replace("\n", end)
    assert job_of(write, saved) == job_of(write, config)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("seed: 1\nseed: 2", "3: seed is given twice"),
        ("model:\n  files: m", "3: model.files is given twice"),
        ("method: wmb\nmethod.name: gdd", "3: method.name is given twice"),
        ("grid.seed: [1]\ngrid: {seed: [2]}", "3: grid.seed is given twice"),
        ("list:\n- {model.query: P, model: {query: P}}", "3: model.query is given twice"),
        ("grid.seed: [1,\ngap: 1\ntask: sum", "4: this is not valid YAML.*from line 2"),
        ("grid:\n\tseed: [1]", "3: this is not valid YAML"),
        ("seed: 1\0", "2: .*control character"),
        ("seed: " + "[" * 3000, " .*nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_a_damaged_config_gets_its_line(write, rest, message):
    with pytest.raises(InputError, match=f"^c.yaml:{message}"):
        job_of(write, f"model.files: m\n{rest}")


def test_an_override_given_twice_is_refused(write):
    with pytest.raises(InputError, match=r"method\.name is given twice"):
        job_of(write, "model.files: m", "method=wmb", "method.name=gdd")


@pytest.mark.slow
def test_work_on_the_host_starts_no_device(write):
    """JAX fails as soon as it looks for this platform."""
    config = write("c.yaml", "model: {example: complete, options: {people: 4}}\nmethod: exact")
    command = [sys.executable, "-m", "lifted_jax", "sweep", config, "--out", "out"]
    subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": "absent"}, capture_output=True)
    assert [row["status"] for row in rows()] == ["done"]


@pytest.mark.slow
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


def test_a_job_on_a_bif_file_passes_its_warning_on(cli, write):
    write(
        "n", "network n {}\nvariable On { type discrete [2] {y, n}; }\nprobability (On) { table 0.5, 1.5; }"
    )
    done = cli("sweep", write("c.yaml", "model: {files: n, query: On}"), "--out", "out")
    (record,) = (json.loads(path.read_text()) for path in Path().glob("out/jobs/*"))
    (warning,) = record["warnings"]
    assert warning in done.stderr and record["result"]["upper"] == pytest.approx(np.log(2))


def test_a_format_1_folder_keeps_its_job(cli, tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/sweep-1", tmp_path / "out")
    (folder / "jobs/notes.json").write_text('{"format": 1, "status": "done", "config": 3}')
    done = cli("sweep", folder / "config.yaml", "--out", folder)
    (old,), (new,) = csv.DictReader((folder / "earlier.csv").read_text().splitlines()), rows(folder)
    assert "0 of them earlier" in done.stdout and old["job"] == "e0d8d9a75e7c52dc"
    assert float(old["upper"]) == pytest.approx(float(new["upper"]))


FILES = {
    "m": 't = {A, B}\nP(t)\nQ(t)\n#include "r"',
    "r": '#include <deep>\n#include "i.db"',
    "deep": "1 P(x)",
    "i.db": "Q(A)",
    "e": "Q(B)",
    "q": "P",
    "c.yaml": "model: {files: m, evidence: e, query: '@q'}",
}


@pytest.mark.parametrize("name", ["m", "r", "deep", "i.db", "e", "q"])
def test_an_edit_to_any_file_that_is_read_makes_a_new_job(write, name):
    for path, text in FILES.items():
        write(path, text)
    before = read_sweep("c.yaml", []).jobs.keys()
    write(name, FILES[name] + ("\n2 P(A)" if name in ("m", "r", "deep") else "\nP(A)"))
    assert read_sweep("c.yaml", []).jobs.keys() != before
    write(name, FILES[name])
    assert read_sweep("c.yaml", []).jobs.keys() == before


@pytest.mark.slow
def test_an_edit_to_our_code_makes_a_new_job(write):
    def job_id():
        program = "from lifted_jax._sweep.config import read_sweep; print(*read_sweep('c.yaml', []).jobs)"
        return subprocess.check_output([sys.executable, "-B", "-c", program], text=True).split()

    write("m", MODEL), write("c.yaml", "model.files: m")
    shutil.copytree(ROOT / "lifted_jax", "lifted_jax")
    assert job_id() == list(read_sweep("c.yaml", []).jobs)
    with open("lifted_jax/_numerics.py", "a") as file:
        file.write("ROUNDING *= 2\n")
    assert job_id() != list(read_sweep("c.yaml", []).jobs)


def test_a_file_that_is_edited_during_a_sweep_is_not_taken_for_the_old_one(cli, write):
    write("m", MODEL)
    folder = Folder("out", read_sweep(write("c.yaml", "model.files: m"), []))
    write("m", MODEL.replace("1 P", "5 P"))
    run_here(folder.missing, 1, folder.add)
    assert folder.missing and "1 of them earlier" in cli("sweep", "c.yaml", "--out", "out").stdout
    assert float(rows()[0]["upper"]) == pytest.approx(2 * np.logaddexp(0, 5))
    write("m", MODEL)
    assert Folder("out", read_sweep("c.yaml", [])).missing


@pytest.mark.parametrize("plot", ["{x: model.files}", "{panels: model.files}", "{title: '$^$'}"])
def test_the_names_of_files_stay_text_in_the_plot(write, plot):
    names = [
        write(name, MODEL + "\n" * i + f"{i} P(A)" * bool(i)) for i, name in enumerate(["$_$", "_a$\\b$"])
    ]
    folder = Folder(
        "out", read_sweep(write("c.yaml", f"grid.model.files: {json.dumps(names)}\nplot: {plot}"), [])
    )
    (stored,) = (ROOT / "tests/data/sweep-1/jobs").iterdir()
    for name in folder.missing:
        folder.add(name, {"status": "done", "result": json.loads(stored.read_text())["result"]})
    folder.write_plot()
    assert Path("out/plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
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
