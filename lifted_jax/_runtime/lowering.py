"""Keeps traced programs beside JAX's persistent cache, which spares a later process only the compiling."""

import contextlib
import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
from jax import export

from lifted_jax._errors import InputError
from lifted_jax._files import replacing

_PACKAGE = Path(__file__).parent.parent


@cache
def _code() -> bytes:
    """Names all the code that a program can be traced from."""
    sources = (path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))
    return hashlib.sha256(b"".join(sources) + f"{jax.__version__} {version('optax')}".encode()).digest()


def _place(function: Callable[..., Any], static: dict[str, Any], signature: str) -> Path | None:
    """Only a function of ours that is known by its name and plain options can be kept."""
    folder, name = jax.config.jax_compilation_cache_dir, getattr(function, "__qualname__", "<")  # pyright: ignore
    plain = all(isinstance(option, str | int | None) for option in static.values())
    if not (folder and plain and "://" not in folder and name.isidentifier()):
        return None
    if not function.__module__.startswith(f"{_PACKAGE.name}."):
        return None
    digest = hashlib.sha256(_code() + f"{function.__module__}.{name} {static} {signature}".encode())
    return Path(folder, f"{name}-{digest.hexdigest()[:32]}.traced")


def compiled(
    function: Callable[..., Any], arguments: tuple, static: dict[str, Any], platform: str
) -> Callable[..., Any]:
    """The function as a program that takes the leaves of arguments like these."""
    leaves, tree = jax.tree.flatten(arguments)
    flat = jax.jit(lambda *leaves: partial(function, **static)(*jax.tree.unflatten(tree, leaves)))
    shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
    if path := _place(function, static, f"{platform} {tree} {shapes}"):
        data = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(body := data[32:]).digest() != data[:32]:
            body = export.export(flat, platforms=[platform] if platform == "cpu" else None)(
                *shapes
            ).serialize()
            with contextlib.suppress(InputError), replacing(path, binary=True) as file:
                file.write(hashlib.sha256(body).digest() + body)
        flat = jax.jit(export.deserialize(bytearray(body)).call)
    # An interrupt leaves XLA compiling, and a process that ends meanwhile aborts. Python waits for this thread.
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(flat.lower(*leaves).compile).result()
    finally:
        pool.shutdown(wait=False)
