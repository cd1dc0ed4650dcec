"""What a run returns."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from lifted_jax._models.mln import MLN
from lifted_jax._solve.marginals import Assignment, Listing, Marginals
from lifted_jax._solve.run import Phase, Run
from lifted_jax._tables import table

FORMAT = 1


def plain(value: Any) -> Any:
    """A value as JSON can hold it."""
    if isinstance(value, Marginals):
        value = value._listing()
    if isinstance(value, Listing):
        return {str(name): item for name, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True, eq=False)
class Result:
    """An interval that holds the task's value, whenever the run stopped.

    Attributes:
        lower, upper: The bounds. A side with none is infinite.
        upper_from, lower_from: What gave each.
        estimate, estimate_from: For `sum`, an estimate of ln Z that is no bound, and what gave it; or None.
        estimate_error: Its standard error, or None if nothing has measured that.
        confidence_interval: `[low, high]` from sampling, which holds ln Z with probability 0.99 over the whole
            run; or None. It lies inside the bounds, and the estimate inside it.
        exact: Whether the bounds meet, to 1e-6 + 1e-13 |value|, and any marginals are exact too.
        stop: `gap`, `settled`, `time_limit`, `converged`, `interrupted`, `out_of_memory`, `bounds_crossed` or, for
            belief propagation, `not_converged`. It is None while `anytime` has more to come.
        marginals: For the task `sum`, estimates by name, or None if there are none yet.
        marginals_error: Their root mean square error, or None if nothing has measured that.
        assignment: For the other tasks, the states that give `lower`, or None if none was found.
        passed_over: By a method's name, why the run came to it and did not use it.
        trace: The interval after each phase.
        seconds: Where the time went.
        compilations: How many programs were compiled or loaded from JAX's persistent cache.
    """

    task: str
    method: str
    upper: float
    lower: float
    upper_from: str | None
    lower_from: str | None
    estimate: float | None
    exact: bool
    stop: str | None
    device: str
    marginals: Marginals | None = field(repr=False)
    marginals_from: str | None
    assignment: Assignment | None = field(repr=False)
    trace: list[Phase] = field(repr=False)
    seconds: dict[str, float] = field(repr=False)
    compilations: int = field(repr=False)
    _run: Run = field(repr=False)
    estimate_from: str | None = None
    confidence_interval: list[float] | None = None
    passed_over: dict[str, str] = field(default_factory=dict, repr=False)
    estimate_error: float | None = None
    marginals_error: float | None = field(default=None, repr=False)

    def _why_no(self, answer: str) -> str:
        """The reason that an `answer`, such as "marginals", is None."""
        if answer == "marginals" and self.task != "sum":
            advice = 'read result.assignment for the best states, or call infer with task="sum"'
            return f"a result of the task {self.task} has no marginals; {advice}"
        return f"this run has found no {answer} so far; give it more time, or another method"

    def _repr_html_(self) -> str:
        names = (
            "lower",
            "upper",
            "estimate",
            "estimate_from",
            "estimate_error",
            "exact",
            "stop",
            "marginals_from",
        )
        rows = [(name, getattr(self, name)) for name in names if getattr(self, name) is not None]
        return table(
            f"{self.task} by {self.method} on {self.device}",
            [*rows, ("seconds", round(self.seconds["total"], 2))],
        )

    def to_dict(self) -> dict[str, Any]:
        """The result as `--json` writes it."""

        public = {f.name: getattr(self, f.name) for f in fields(self) if not f.name.startswith("_")}
        for name in ("marginals", "assignment"):
            if public[name] is not None:
                public[name] = listing = public[name]._listing()
                public |= {"listed_above": listing.above} if listing.above else {}
        if isinstance(model := self._run.problem.model, MLN) and model._theory.dialect:
            public |= {
                name: getattr(model._theory, name) for name in ("dialect", "dialect_from", "semantics")
            }
        public = {name: plain(value) for name, value in public.items()}
        trace = [{name: plain(value) for name, value in phase.items()} for phase in self.trace]
        return {"format": FORMAT, **public, "trace": trace}
