"""The marginals of an explained atom's neighbours, which are inferred only if one of them matters."""

from dataclasses import dataclass

import numpy as np
import scipy

from lifted_jax._arrays import Floats
from lifted_jax._errors import InputError, LimitError
from lifted_jax._models.model import Model
from lifted_jax._queries.events import detached
from lifted_jax._queries.explain.reasons import BEST_WORLD
from lifted_jax._queries.runs import Runs
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.marginals import Marginals
from lifted_jax._solve.result import Result

_INFERRING_SHARE = 0.9  # of the time, so that some is left for the reasons
_SPARE_SECONDS = 1.0  # for the reasons, even if inference takes all the time
_LONGEST_DIRECT = 1024  # polynomials. An FFT is quicker from there, but it loses the far tails.


@dataclass
class Neighbours:
    """A model's marginals, from the user's result or else from a run when they are first needed."""

    model: Model
    runs: Runs | None  # with none, no marginals may be inferred
    result: Result | None
    clock: Clock
    marginals: Marginals | None = None
    source: str | None = None

    @staticmethod
    def of(model: Model, runs: Runs, result: Result | None) -> "Neighbours":
        if result is not None and not isinstance(result, Result):
            raise InputError(f"result= takes a result of infer, not {type(result).__name__}")
        if result is not None and model != result._run.problem.model:
            raise InputError("result= takes a result for the same model, weights and evidence")
        return Neighbours(model, runs, result, Clock(runs.clock.limit + _SPARE_SECONDS))

    def needed(self) -> Marginals:
        result = self.result
        if self.marginals is not None:
            return self.marginals
        if result is None or result.task == "mmap":  # which sums some atoms out, and so has nothing for them
            if self.runs is None:
                raise LimitError("the reasons need marginals")
            found = self.runs.part(_INFERRING_SHARE).marginals(detached(self.model))
            self.clock.limit = max(self.clock.limit, self.clock.elapsed + _SPARE_SECONDS)
        elif (found := result.marginals if result.task == "sum" else result.assignment) is None:
            raise LimitError(result._why_no("marginals" if result.task == "sum" else "assignment"))
        is_world = result is not None and result.task == "map"
        self.marginals, self.source = found, BEST_WORLD if is_world else found._beliefs.source
        return found


def count_distribution(true: Floats, false: Floats) -> Floats:
    """The distribution of how many of each row's independent events happen, from the chances of each."""
    parts = np.stack([false, true], -1)
    while parts.shape[1] != 1:
        rows, count, length = parts.shape
        if count % 2 or not count:
            parts = np.concatenate([parts, np.broadcast_to(np.arange(length) == 0, (rows, 1, length))], 1)
            continue
        left, right = parts[:, ::2], parts[:, 1::2]
        if length > _LONGEST_DIRECT:
            parts = scipy.signal.fftconvolve(left, right, axes=2).clip(0)
            continue
        parts = np.zeros((rows, count // 2, 2 * length - 1))
        for shift in range(length):
            parts[..., shift : shift + length] += left[..., shift, None] * right
    return parts[:, 0, : true.shape[1] + 1]
