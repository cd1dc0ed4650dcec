"""What a front door asks of the planner, and the exact engines that answer."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.solver import Role, Solver, State
from lifted_jax._solve.tuning import EXACT_SHARE


class Need(Enum):
    """A need is what a front door reads from a run."""

    VALUE = auto()  # the task's value, with the marginals or a best world
    WORLDS = auto()  # tables from which any world can be decoded, for samples and the best few
    JOINT = auto()  # the joint table of the queried variables
    FUNCTION = auto()  # ln Z as a traced function of the model's numbers, which is evaluated many times


@dataclass(frozen=True, kw_only=True)
class Request:
    """A request is a need and a budget. With no budget, an engine is held only by its limit on memory.

    Attributes:
        time_limited: Whether an engine must fit in its share of the time left, because other methods can follow.
        most_seconds: A further limit on the time of an engine that is `time_limited`.
        most_entries: A limit on the plan's cost.
        signed: Whether a plan may have terms that cancel.
    """

    need: Need = Need.VALUE
    time_limited: bool = False
    most_seconds: float = math.inf
    most_entries: float = math.inf
    signed: bool = True

    def seconds(self, clock: Clock, share: float = EXACT_SHARE) -> float:
        """The time that an engine may take."""
        return min(share * clock.remaining, self.most_seconds) if self.time_limited else math.inf


@dataclass(frozen=True, kw_only=True)
class Engine(Request, Solver[State]):
    """An engine is an exact solver that holds a request. Its first state is its plan, whose `cost` is in entries."""

    role: ClassVar[Role] = Role.ALONE
    name: str = "exact"
