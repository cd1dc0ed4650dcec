"""Giving each job on a host a GPU of its own, without loading CUDA."""

import hashlib
import itertools
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

_POLL = 0.1  # seconds


def _installed() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listing = subprocess.run(command, capture_output=True, text=True)
    return [] if listing.returncode else listing.stdout.split()


def usable_gpus() -> dict[str, str]:
    """This process's names for the GPUs that its jobs may use, each with the name that the whole host has for it.

    The two differ under Slurm, where the first GPU of every allocation is number 0.
    """
    platforms = os.environ.get("JAX_PLATFORMS")
    if platforms and not {"cuda", "gpu", "rocm"} & set(platforms.split(",")):
        return {}
    installed = _installed()
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return {uuid: uuid for uuid in installed}
    uuids = {str(number): uuid for number, uuid in enumerate(installed)}
    # CUDA reads the list up to its first invalid entry, such as -1.
    entries = map(str.strip, visible.split(","))
    names = itertools.takewhile(lambda name: name.isdigit() or name.startswith(("GPU-", "MIG-")), entries)
    return {name: uuids.get(name, name) for name in names}


def _lock(uuid: str) -> FileLock:
    """The lock on one GPU. All of a user's processes and threads share it, and it is released if its holder dies."""
    name = hashlib.sha256(os.fsencode(f"{os.path.expanduser('~')} {uuid}")).hexdigest()[:16]
    return FileLock(Path(tempfile.gettempdir(), f"lifted_jax-gpu-{name}.lock"))


@contextmanager
def own_gpu(abandoned: Callable[[], bool]) -> Iterator[str | None]:
    """Waits for the first GPU that no other job holds. It is None if there are no GPUs."""
    locks = {name: _lock(uuid) for name, uuid in usable_gpus().items()}
    if not locks:
        yield None
        return
    while not abandoned():
        for name, lock in locks.items():
            try:
                held = lock.acquire(blocking=False)
            except Timeout:
                continue
            with held:
                yield name
            return
        time.sleep(_POLL)
    raise CancelledError
