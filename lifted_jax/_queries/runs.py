"""The runs of inference that one question makes, within one time limit."""

import contextlib
import math
import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from lifted_jax._errors import Contradiction, LimitError, argument, check_number
from lifted_jax._ground.fields import at_its_weights
from lifted_jax._methods.catalogue import check_method
from lifted_jax._models.model import Model, check_model
from lifted_jax._queries.inference import results
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.controller import last
from lifted_jax._solve.marginals import Marginals
from lifted_jax._solve.result import Result
from lifted_jax._solve.solver import Method, Role

T = TypeVar("T")
_EXACT = "exact", "counts"
_ROUNDED = 1e-3  # nats
_PATIENCE = 0.25  # of a run's time, before its width can count as hopeless


@dataclass(frozen=True)
class Runs:
    """A user's options. An interrupt ends the time of the `clock` and of those that it is a part of."""

    method: Method
    seed: int
    clock: Clock
    whole: "Runs | None" = None

    @staticmethod
    def of(model: Model, method: Any, time_limit: float, seed: int, task: str = "sum") -> "Runs":
        check_model(model)
        check_number("the time limit", time_limit, 0)
        check_number("the seed", seed, 0, numbers.Integral)
        return Runs(check_method(method, task), int(seed), Clock(time_limit))

    def part(self, share: float) -> "Runs":
        """The same runs, with this share of the time that is left."""
        return replace(
            self, clock=Clock(share * max(self.clock.remaining, 0), now=self.clock.now), whole=self
        )

    def _ended(self, result: Result) -> Result:
        runs = self if result.stop == "interrupted" else None
        while runs:
            runs.clock.limit = 0
            runs = runs.whole
        return result

    def log_partition(self, model: Model, gap: float, hopeless: float = math.inf) -> Result:
        """A run that waits for no marginals. It gives up early if relaxations are left with a `hopeless` width."""
        for result in results(model, self.method, self.clock, gap=gap, seed=self.seed):
            bounds, portfolio = result._run.bounds, result._run.portfolio
            is_relaxed = bool(portfolio.active(Role.UPPER) or portfolio.active(Role.SEARCH))
            gives_up = (
                is_relaxed and bounds.width > hopeless and self.clock.elapsed > _PATIENCE * self.clock.limit
            )
            # What rounding has left of an exact method's interval is beyond the others too.
            is_solved = (
                not (is_relaxed or portfolio.active(Role.ALONE))
                and bounds.upper_from in _EXACT
                and bounds.width < _ROUNDED
            )
            if result.stop or gives_up or is_solved or bounds.within(gap, needs_marginals=False):
                return self._ended(result)
        raise AssertionError("the last result of a run has a stop")

    def marginals(self, model: Model) -> Marginals:
        """A model's marginals.

        If its own time gives none, the run goes on into the question's time, as far as the first ones.
        """
        result, whole = self._settled(model), self
        while whole.whole:
            whole = whole.whole
        if (marginals := whole._first_marginals(model, result)) is None:
            raise LimitError(f"no marginals were found in time; raise {argument('time_limit')}")
        return marginals

    def guess(self, model: Model, share: float) -> Marginals | None:
        """Marginals from this share of the time, or the first from twice as much. Some time is always left."""
        spare = self.part(2 * share)
        own = spare.part(0.5)
        with own.clock.strictly(), spare.clock.strictly():
            return spare._first_marginals(model, own._settled(model))

    def _settled(self, model: Model) -> Result:
        return self._ended(last(results(model, self.method, self.clock, until="marginals", seed=self.seed)))

    def _first_marginals(self, model: Model, result: Result) -> Marginals | None:
        """The result's marginals or, if its time gave none, the first that it finds in this time."""
        if result.marginals is None and result.stop == "time_limit" and self.clock.remaining > 0:
            more = results(model, self.method, self.clock, resume=result, until="marginals", seed=self.seed)
            result = self._ended(next(each for each in more if each.stop or each.marginals is not None))
        return result.marginals

    def best(self, model: Model, gap: float = 1e-6) -> Result:
        return self._ended(last(results(model, self.method, self.clock, task="map", gap=gap, seed=self.seed)))


@contextlib.contextmanager
def in_time(lack: str) -> Iterator[None]:
    """Turns the end of the time into a refusal, which begins by naming the `lack`."""
    try:
        yield
    except OutOfTime:
        raise LimitError(f"{lack} raise {argument('time_limit')}") from None


def without_masks(model: Model, clock: Clock, solve: Callable[[Any], T]) -> T:
    """Solves the model with its masks hardened or, if that leaves no world, as it is."""
    if hardened := at_its_weights(model, clock):
        with contextlib.suppress(Contradiction):
            return solve(hardened.model)
    return solve(model)
