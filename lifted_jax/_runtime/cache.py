"""The folder of traced and compiled programs. This module loads no JAX."""

import contextlib
import os
from pathlib import Path

PREFIX = "lifted_jax_"  # of our programs' names, so that no other file in a shared folder is touched
_MOST_BYTES = 256 * 2**20  # on disk, past which the oldest programs are deleted


def use_cache() -> None:
    """Turns JAX's persistent cache on, before JAX loads, in a process that is ours alone."""
    if os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "").lower() in ("0", "f", "false", "n", "no", "off"):
        return
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "lifted_jax")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            return  # a run only takes longer without it
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def evict(folder: Path) -> None:
    """Deletes our least recently used programs, past a total size."""
    with contextlib.suppress(OSError):  # another process may be evicting too
        files = [
            (path, path.stat()) for path in (*folder.glob("*.traced"), *folder.glob(f"jit_{PREFIX}*-cache"))
        ]
        total = 0
        for path, status in sorted(files, key=lambda file: -max(file[1].st_atime, file[1].st_mtime)):
            total += status.st_size
            if total > _MOST_BYTES:
                path.unlink()
