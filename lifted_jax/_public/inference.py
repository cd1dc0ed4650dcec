"""The front door: `infer`, `anytime`, and what they return."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cached_property
from typing import Any

from jax.sharding import Mesh

from lifted_jax import plot
from lifted_jax._autodiff.structure import Structure, fitted_structure
from lifted_jax._files import PathLike
from lifted_jax._models.model import Model
from lifted_jax._progress import progress_bar
from lifted_jax._public.methods import Method
from lifted_jax._queries.inference import results
from lifted_jax._runtime import sharding
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import result
from lifted_jax._solve.controller import last


class Result(result.Result):
    __doc__ = result.Result.__doc__

    @cached_property
    def structure(self) -> Structure:
        """The structure behind this result, for `log_partition` and `marginals`. It is fitted to these values."""
        return fitted_structure(self._run)

    def plot(self, **options: Any) -> Any:
        """The interval against time. The options are those of `lifted_jax.plot.interval`."""
        return plot.interval(self, **options)


def anytime(
    model: Model,
    method: Method | str | None = None,
    *,
    task: str | None = None,
    time_limit: float = 60.0,
    until: str = "gap",
    gap: float = 1e-6,
    max_entries: int | None = None,
    seed: int = 0,
    resume: Result | PathLike | None = None,
    start: Result | None = None,
    checkpoint: PathLike | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = False,
) -> Generator[Result, None, None]:
    """Yields a result after each phase. The arguments are those of `infer`, but it shows no bar unless asked."""
    clock, mesh = sharding.clock_and_mesh(time_limit, mesh)
    found = results(
        model,
        method,
        clock,
        task=task,
        until=until,
        gap=gap,
        max_entries=max_entries,
        seed=seed,
        resume=resume,
        start=start,
        checkpoint=checkpoint,
        mesh=mesh,
    )
    return _shown(found, clock, progress)


def _shown(
    found: Iterator[result.Result], clock: Clock, progress: bool | None
) -> Generator[Result, None, None]:
    with progress_bar(clock, progress) as show:
        for plain in found:
            show(f"[{plain.lower:.3f}, {plain.upper:.3f}]")
            yield Result(**vars(plain))


def infer(
    model: Model,
    method: Method | str | None = None,
    *,
    task: str | None = None,
    time_limit: float = 60.0,
    until: str = "gap",
    gap: float = 1e-6,
    max_entries: int | None = None,
    seed: int = 0,
    resume: Result | PathLike | None = None,
    start: Result | None = None,
    checkpoint: PathLike | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> Result:
    """Bounds the task's value from both sides. An interrupt, such as Ctrl-C, returns the result so far.

    Args:
        model: An `MLN` or a `FactorGraph`, with its evidence.
        method: Such as `WMB(ibound=2)`, or a name such as `"bp"`. By default, `Auto()`.
        task: `"sum"`, the default, for ln Z and marginals; `"map"` for the best world; or `"mmap"` for
            the best assignment to the query, with the rest summed out.
        time_limit: Seconds from this call, compilation included.
        until: `"gap"` spends the time on the interval. `"marginals"` spends it on the marginals, and stops
            once they have settled, whatever the gap.
        gap: Stops once `upper - lower` is this small.
        max_entries: Caps the table entries of a structure.
        seed: For every random choice.
        resume: An earlier result for the same model, or the path of its checkpoint. That run is carried on.
        start: A result for other evidence or weights. Its elimination orders and its parameters are reused
            where they fit, but none of its bounds.
        checkpoint: A path to write after each phase.
        mesh: Devices that share a bound's regions or a rule's products. If they belong to several processes,
            every process makes this same call.
        progress: Whether to show a bar on stderr. By default, a run of over a second or two has one in a
            notebook or on a terminal.

    Raises:
        InputError: If the model is contradictory, past a limit or beyond the method.
    """
    phases = anytime(
        model,
        method,
        time_limit=time_limit,
        task=task,
        until=until,
        gap=gap,
        max_entries=max_entries,
        seed=seed,
        resume=resume,
        start=start,
        checkpoint=checkpoint,
        mesh=mesh,
        progress=progress,
    )
    with closing(phases):
        return last(phases)
