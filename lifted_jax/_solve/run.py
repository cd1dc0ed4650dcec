"""A run between two phases: all that a result needs in order to be resumed."""

from dataclasses import dataclass, field
from typing import Any

from lifted_jax._models.masks import Hardened
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.portfolio import Portfolio
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._solve.settling import Watch
from lifted_jax._solve.solver import Method


class Phase(dict):
    """One entry of a trace: `seconds`, `upper`, `lower`, `cost` and `event`, as keys or attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


@dataclass(frozen=True, eq=False)
class Run:
    """The `portfolio` solves the model of `work`, which is the `hardened` one if the problem's has masks or fields.

    `bounds` and `trace` are on the problem's own model, and include what earlier runs found.

    Attributes:
        is_unpickled: JAX rounds its float64 arrays to float32 as they are loaded, so the solvers' states of such a
            run are good only for a warm start.
    """

    problem: Problem
    method: Method
    work: Workspace
    hardened: Hardened | None
    portfolio: Portfolio
    bounds: Bounds = field(default_factory=Bounds)
    trace: tuple[Phase, ...] = ()
    watch: Watch = field(default_factory=Watch)
    is_unpickled: bool = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, is_unpickled=True)
