"""Starting each job's process, here or on the workers of a Dask cluster."""

import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from lifted_jax._errors import InputError, require
from lifted_jax._sweep.config import Settings

_GRACE = 300  # seconds past twice its limit, after which a job counts as hung


def gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name.strip() not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listing = subprocess.run(command, capture_output=True, text=True)
    return [] if listing.returncode else listing.stdout.split()


# The threads of this process, or of one Dask worker, take turns with its GPUs.
_GPUS = gpus()
_free = queue.SimpleQueue()
_running = set()
for _gpu in _GPUS:
    _free.put(_gpu)


def run_job(job: Settings) -> Settings:
    """The job's record, even if its process dies."""
    gpu = _free.get() if _GPUS else None
    try:
        with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+", errors="replace") as log:
            output = Path(folder, "record")
            command = [sys.executable, "-P", "-m", "lifted_jax._sweep.job", output]
            environment = os.environ | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})
            # The job ends when its stdin closes, so none outlives a sweep that is killed.
            with subprocess.Popen(
                command, bufsize=0, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
            ) as process:
                _running.add(process)
                try:
                    assert process.stdin
                    process.stdin.write(json.dumps(job).encode() + b"\n")
                    process.wait(min(2 * job["time_limit"] + _GRACE, 1e9))
                except (subprocess.TimeoutExpired, BrokenPipeError):
                    process.kill()
                _running.remove(process)
            if not process.returncode:
                return json.loads(output.read_text(encoding="utf-8")) | {"gpu": gpu}
            log.seek(0)
            error = f"its process ended with code {process.returncode}"
            return {"status": "failed", "error": error, "log": log.read()[-4000:]}
    finally:
        if gpu:
            _free.put(gpu)


def run_here(jobs: dict[str, Settings], workers: int | None) -> Generator[tuple[str, Settings], None, None]:
    pool = ThreadPoolExecutor(workers or len(_GPUS) or 1)
    try:
        names = {pool.submit(run_job, job): name for name, job in jobs.items()}
        for future in as_completed(names):
            yield names[future], future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for process in list(_running):
            process.kill()


def run_on_cluster(jobs: dict[str, Settings], address: str) -> Generator[tuple[str, Settings], None, None]:
    """Dask hands the job of a worker that dies to another."""
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers there ({error})", address) from None
    with client:
        names = {client.submit(run_job, job, pure=False): name for name, job in jobs.items()}
        for future in distributed.as_completed(names, loop=client.loop):
            try:
                yield names[future], future.result()
            except Exception as error:  # whatever a worker raised
                yield names[future], {"status": "failed", "error": f"{type(error).__name__}: {error}"}
