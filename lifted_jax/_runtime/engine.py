"""Runs pure functions in float64, compiling each once for each shape, and counts the time."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import compress
from threading import TIMEOUT_MAX
from typing import Any, TypeVar

import jax
import jax.core
import numpy as np

from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._runtime.lowering import compiled
from lifted_jax._runtime.pace import host_pace

_KEPT_PROGRAMS = 64  # in memory, so that a long session does not grow without end
_LATE = 0.3  # of the time limit is left
_ENTRIES_A_COMPILATION = 6e7  # take the host as long as a slow compilation
_GRACE = 1.25  # seconds past the deadline, for which a run that lacks an answer awaits a compilation
_programs: OrderedDict[Hashable, Any] = OrderedDict()
_pending: dict[Hashable, Future] = {}
_slow: set[Callable[..., Any]] = set()
F = TypeVar("F", bound=Callable[..., Any])


@contextmanager
def full_precision() -> Iterator[None]:
    """JAX's settings for our arithmetic, whatever the user's are. A GPU would multiply float32 in 10 bits."""
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.default_matmul_precision("highest"),
    ):
        yield


@contextmanager
def _own_settings() -> Iterator[None]:
    """The settings of a program that is kept for later calls and processes, so that it holds none of a user's."""
    with (
        jax.core.eval_context(),  # a layer builds its structure while the user's function is being traced
        full_precision(),
        jax.set_mesh(None),
        jax.disable_jit(False),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.default_prng_impl("threefry2x32"),
        jax.threefry_partitionable(True),
        jax.transfer_guard("allow"),
    ):
        yield


def upload(tree: Any) -> Any:
    """The tree on the default device, but for arrays that several processes share."""
    leaves, shape = jax.tree.flatten(tree)
    is_own = [getattr(leaf, "is_fully_addressable", True) for leaf in leaves]
    with _own_settings():
        placed = iter(jax.device_put(list(compress(leaves, is_own))))
    return shape.unflatten([next(placed) if own else leaf for leaf, own in zip(leaves, is_own, strict=True)])


def slow_to_compile(function: F) -> F:
    """Marks a function that holds a whole optimiser."""
    _slow.add(function)
    return function


def _is_too_late_to_compile(function: Callable[..., Any], clock: Clock) -> bool:
    """Whether a compilation, which cannot be stopped, may overrun the limit.

    Late in a run, a slow one is not tried just because others were quick.
    """
    expected = clock.longest_compilation
    if function in _slow and clock.remaining < _LATE * clock.limit:
        expected = max(expected, _ENTRIES_A_COMPILATION * host_pace(clock))
    return clock.remaining < expected - 0.05 * clock.limit - 1


def _start_compiling(function: Callable[..., Any], arguments: tuple, static: dict[str, Any]) -> Future:
    """Compiles in a thread, so that a run can go on or end meanwhile. Python waits for it, since XLA would abort."""
    device = jax.default_device.value

    def build() -> Callable[..., Any]:
        with _own_settings(), jax.default_device(device):
            return compiled(function, arguments, static, platform())

    pool = ThreadPoolExecutor(1)
    future = pool.submit(build)
    pool.shutdown(wait=False)
    return future


def _program(
    key: Hashable, function: Callable[..., Any], arguments: tuple, static: dict[str, Any], clock: Clock
) -> Callable[..., Any]:
    """The compiled function. A compilation that outlasts the run goes on, and serves a later one."""
    if key not in _programs:
        if key not in _pending and _is_too_late_to_compile(function, clock):
            clock.compiling_is_over = True
            raise OutOfTime
        grace = 0.0 if clock.is_strict else 0.05 * clock.limit + _GRACE
        begin, patience = clock.now(), clock.remaining + grace
        with clock.timing("compile"):
            _pending[key] = _pending.get(key) or _start_compiling(function, arguments, static)
            wait([_pending[key]], min(patience, TIMEOUT_MAX))
        # The clock decides, since the processes of a mesh share it and must all decide alike.
        if (seconds := clock.now() - begin) >= patience:
            raise OutOfTime
        _programs[key] = _pending.pop(key).result()
        clock.compilations += 1
        clock.longest_compilation = max(clock.longest_compilation, seconds)
        if len(_programs) > _KEPT_PROGRAMS:
            _programs.popitem(last=False)
    _programs.move_to_end(key)
    return _programs[key]


def _key(function: Callable[..., Any], arguments: tuple, static: dict[str, Any]) -> Hashable:
    """The key of a compiled program, which has all that it depends on."""
    leaves, tree = jax.tree.flatten(arguments)
    shapes = tuple((leaf.shape, leaf.dtype, getattr(leaf, "sharding", None)) for leaf in leaves)
    return function, tuple(static.items()), tree, shapes, jax.default_device.value


def prepare(function: Callable[..., Any], *arguments: Any, **static: Hashable) -> bool:
    """Starts compiling for a later `run` on arguments of these shapes, and says at once whether that is done."""
    key = _key(function, arguments, static)
    if key not in _programs and key not in _pending:
        _pending[key] = _start_compiling(function, arguments, static)
    return key in _programs or _pending[key].done()


def run(clock: Clock, function: Callable[..., Any], *arguments: Any, **static: Hashable) -> Any:
    """The function's results as NumPy arrays. It is compiled for these shapes, and for the `static` options."""
    key = _key(function, arguments, static)
    with _own_settings():
        call = _program(key, function, arguments, static, clock)
        with clock.timing("optimise"):
            found = call(*jax.tree.leaves(arguments))
            clock.device = next(iter(jax.tree.leaves(found)[0].devices())).platform
            return jax.tree.map(np.asarray, found)


def program(
    clock: Clock, function: Callable[..., Any], *arguments: Any, **static: Hashable
) -> Callable[..., Any]:
    """What `run` does for arguments of these shapes, as a function that any thread may call. It counts no time."""
    found = _program(_key(function, arguments, static), function, arguments, static, clock)

    def call(*arguments: Any) -> Any:
        with _own_settings():
            return jax.tree.map(np.asarray, found(*jax.tree.leaves(arguments)))

    return call


def platform() -> str:
    return next(iter(upload(np.zeros(())).devices())).platform
