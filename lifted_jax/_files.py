"""Writing files whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from lifted_jax._errors import InputError

PathLike = str | os.PathLike[str]


def _is_stream(path: PathLike) -> bool:
    """Whether it is something like /dev/stdout or a pipe, which cannot be replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def check_writable(path: PathLike) -> None:
    target = Path(path).resolve()
    if _is_stream(path):
        return
    if target.is_dir():
        raise InputError("cannot be written: it is a folder", os.fspath(path))
    if not target.parent.is_dir():
        raise InputError("cannot be written: its folder does not exist", os.fspath(path))
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError("cannot be written: permission denied", os.fspath(path))


@contextmanager
def replacing(path: PathLike, *, binary: bool = False) -> Iterator[IO[Any]]:
    """A file that takes the place of `path` once it is complete."""
    mode, encoding = ("wb", None) if binary else ("w", "utf-8")
    target = Path(path).resolve()
    direct = _is_stream(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(path if direct else draft, mode, encoding=encoding) as file:
            yield file
            if not direct:
                file.flush()
                os.fsync(file.fileno())
        if not direct:
            os.replace(draft, target)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", os.fspath(path)) from None
    finally:
        if not direct:
            draft.unlink(missing_ok=True)
