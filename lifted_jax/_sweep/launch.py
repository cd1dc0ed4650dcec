"""Starting each job's process, here or on the workers of a Dask cluster."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from lifted_jax._errors import InputError, require
from lifted_jax._runtime.clock import INTERRUPTED
from lifted_jax._sweep.gpus import own_gpu, usable_gpus
from lifted_jax._sweep.syntax import Settings

Keep = Callable[[str, Settings], None]  # is given each job's name and record

_GRACE = 300  # seconds past twice its limit, after which a job counts as hung
_POLL = 0.05  # seconds


def _environment(gpu: str | None) -> dict[str, str]:
    """A job's environment. Without it, JAX would claim most of a GPU's memory for the smallest program."""
    own = {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}
    return {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ, **own}


def run_job(job: Settings, abandoned: Callable[[], bool]) -> Settings:
    """The job's record, even if its process dies. The process is ended as soon as the job is abandoned."""
    with (
        own_gpu(abandoned) as gpu,
        tempfile.TemporaryDirectory() as folder,
        open(f"{folder}/log", "w+", errors="replace") as log,
    ):
        output = Path(folder, "record")
        command = [sys.executable, "-P", "-m", "lifted_jax._sweep.job", output]
        deadline = time.monotonic() + 2 * job["time_limit"] + _GRACE
        # The job ends when its stdin closes, so none outlives a sweep or a worker that is killed.
        with subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=log, stderr=log, env=_environment(gpu)
        ) as process:
            assert process.stdin
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(json.dumps(job).encode() + b"\n")
            while process.poll() is None and time.monotonic() < deadline and not abandoned():
                time.sleep(_POLL)
            process.kill()
        if not process.returncode:
            return json.loads(output.read_text(encoding="utf-8")) | {"gpu": gpu}
        log.seek(0)
        error = f"its process ended with code {process.returncode}"
        return {"status": "failed", "error": error, "log": log.read()[-4000:]}


def _record(future: Any) -> Settings:
    try:
        return future.result()
    except Exception as error:  # whatever a worker raised
        return {"status": "failed", "error": f"{type(error).__name__}: {error}"}


def _collect(futures: dict[str, Any], keep: Keep) -> None:
    """Keeps each record as it comes. After an interrupt, it still keeps those of the jobs that had finished."""
    try:
        while futures:
            time.sleep(_POLL)
            if INTERRUPTED.is_set():
                raise KeyboardInterrupt
            for name in [name for name, future in futures.items() if future.done()]:
                keep(name, _record(futures[name]))
                del futures[name]
    except KeyboardInterrupt:
        for name, future in futures.items():
            if future.done() and (record := _record(future))["status"] == "done":
                keep(name, record)
        raise


def run_here(jobs: dict[str, Settings], workers: int | None, keep: Keep) -> None:
    pool = ThreadPoolExecutor(workers or len(usable_gpus()) or 1)
    over = threading.Event()
    try:
        _collect({name: pool.submit(run_job, job, over.is_set) for name, job in jobs.items()}, keep)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        over.set()
        pool.shutdown()


def _run_on_worker(job: Settings) -> Settings:
    """Runs a job on a Dask worker until it ends or is cancelled.

    Dask only marks a task that has started, and cannot stop it.
    """
    worker = require("distributed", "dask").get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return run_job(job, lambda: task.state == "cancelled")


def run_on_cluster(jobs: dict[str, Settings], address: str, keep: Keep) -> None:
    """Runs the jobs on a Dask cluster.

    Dask hands the job of a worker that dies to another, and cancels those of a client that closes or dies.
    """
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers there ({error})", address) from None
    with client:
        _collect({name: client.submit(_run_on_worker, job, pure=False) for name, job in jobs.items()}, keep)
