"""Writing files whole or not at all."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


def _create_like(target: Path, draft: Path) -> int:
    """Opens a new file for writing, which at no time lets in anyone whom `target` keeps out."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    try:
        old = target.stat()
    except FileNotFoundError:
        return os.open(draft, flags, 0o666)
    descriptor = os.open(draft, flags, 0o600)
    # Only root may give a file away, and some file systems have no permissions. The draft then stays private.
    with suppress(OSError):
        new = draft.stat()
        if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            with suppress(PermissionError):
                os.chown(draft, -1, old.st_gid)
                os.chown(draft, old.st_uid, -1)
        if draft.stat().st_gid == old.st_gid:
            shutil.copystat(target, draft)  # with any access control list
            os.utime(draft)
        else:
            draft.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)
    return descriptor


@contextmanager
def replacing(path: PathLike, *, binary: bool = False) -> Iterator[IO[Any]]:
    """A file that takes the place of `path` once it is complete, with the same owners and permissions."""
    # The name of a file, which a sweep's table holds, may have bytes that are not UTF-8.
    mode, encoding, errors = ("wb", None, None) if binary else ("w", "utf-8", "surrogateescape")
    target = Path(path).resolve()
    direct = _is_stream(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(
            path if direct else _create_like(target, draft), mode, encoding=encoding, errors=errors
        ) as file:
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
