"""Compiles a function. Its trace is kept beside JAX's persistent cache, which spares only the compiling."""

import contextlib
import hashlib
import pickle
import warnings
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import jax
from jax import export

from lifted_jax._errors import InputError
from lifted_jax._files import replacing
from lifted_jax._runtime.cache import PREFIX, evict
from lifted_jax._runtime.code import code_digest

_DAMAGED = (
    f"Error reading persistent compilation cache entry for 'jit_{PREFIX}"  # JAX's warning, for ours alone
)
# On a CPU these nearly halve the time of compiling, and slow a small program down by little.
_QUICK: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):
    _QUICK["xla_cpu_use_fusion_emitters"] = False
_SMALL = 2**20  # numbers in all of a program's arguments
# For a function whose own loops are the work. Its callers share it among the cores themselves.
_VECTORISED: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
_vectorised: set[Callable[..., Any]] = set()
F = TypeVar("F", bound=Callable[..., Any])


def vectorised(function: F) -> F:
    """Marks a function that a CPU must compile with all its optimisations, however small the arguments are."""
    _vectorised.add(function)
    return function


@cache
def _code() -> bytes:
    """Names all the code that a program can be traced from."""
    return f"{code_digest()} {jax.__version__} {version('optax')}".encode()


def _folder() -> Path | None:
    """The folder of JAX's persistent cache, if it is on and local."""
    config: Any = jax.config
    folder = config.jax_compilation_cache_dir
    on = config.jax_enable_compilation_cache and config.jax_compilation_cache_max_size != 0
    return Path(folder) if on and folder and "://" not in folder else None


def _traced(function: Callable[..., Any], shapes: list, platform: str, path: Path) -> Callable[..., Any]:
    """The function from its trace, which is made first if the file is absent or damaged."""
    data = path.read_bytes() if path.is_file() else b""
    checksum, body = data[:32], data[32:]
    if hashlib.sha256(body).digest() != checksum:
        platforms = [platform] if platform == "cpu" else None
        trees = []

        def flat(*leaves: Any) -> list:
            found, tree = jax.tree.flatten(function(*leaves))
            trees.append(tree)
            return found

        # JAX serialises only the plainest containers, so the results' tree is kept beside the trace.
        trace = export.export(jax.jit(flat), platforms=platforms)(*shapes).serialize()
        body = pickle.dumps((trace, trees[0]))
        with contextlib.suppress(InputError), replacing(path, binary=True) as file:
            file.write(hashlib.sha256(body).digest() + body)
        evict(path.parent)
    trace, tree = pickle.loads(body)
    call = export.deserialize(trace).call
    return lambda *leaves: jax.tree.unflatten(tree, call(*leaves))


def _on_meshes(leaves: list) -> list[jax.NamedSharding]:
    shardings = (getattr(leaf, "sharding", None) for leaf in leaves)
    return [own for own in shardings if isinstance(own, jax.NamedSharding)]


def _compile(program: Callable[..., Any], leaves: list, options: dict[str, Any]) -> Callable[..., Any]:
    placed = _on_meshes(leaves)
    # Whatever a program splits on its way, each process gets whole results for whole arguments.
    is_whole = placed and all(own.spec == jax.P() for own in placed)
    results: dict[str, Any] = {"out_shardings": placed[0]} if is_whole else {}
    lowered = jax.jit(program, compiler_options=options, **results).lower(*leaves)
    try:
        return lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        # XLA retires options without notice.
        if not options or "No such compile option" not in str(error):
            raise
        return _compile(program, leaves, {})


def compiled(
    function: Callable[..., Any], arguments: tuple, static: dict[str, Any], platform: str
) -> Callable[..., Any]:
    """The function as a program that takes the leaves of arguments like these."""
    leaves, tree = jax.tree.flatten(arguments)
    name = function.__name__
    folder = _folder()

    def flat(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(tree, leaves), **static)

    # Only a function of ours that is known by its name and plain options can be kept.
    ours = function.__module__.startswith("lifted_jax.") and function.__qualname__.isidentifier()
    body = flat
    is_plain = all(isinstance(option, str | int | None) for option in static.values())
    if folder and ours and is_plain and not _on_meshes(leaves):
        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
        signature = f"{function.__module__}.{name} {static} {platform} {tree} {shapes}"
        digest = hashlib.sha256(_code() + signature.encode()).hexdigest()
        body = _traced(flat, shapes, platform, folder / f"{name}-{digest[:32]}.traced")

    def program(*leaves: Any) -> Any:
        return body(*leaves)

    program.__name__ = PREFIX + name
    options = _QUICK if platform == "cpu" and sum(leaf.size for leaf in leaves) < _SMALL else {}
    options = _VECTORISED if function in _vectorised else options
    # Threads share their warning filters, so this one is left in place.
    warnings.filterwarnings("error", _DAMAGED)
    with contextlib.suppress(UserWarning):
        return _compile(program, leaves, options)
    # JAX never replaces an entry that a killed process left cut short, and does not say which it is.
    for path in folder.glob(f"jit_{program.__name__}-*") if folder else ():
        with contextlib.suppress(OSError):
            path.unlink()
    return _compile(program, leaves, options)
