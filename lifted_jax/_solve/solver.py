"""What a method gives the controller: solvers, each a pure `init` and `step` over an explicit state."""

import abc
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from lifted_jax._errors import Refusal
from lifted_jax._lift.orbits import Orbits
from lifted_jax._rules.tying import Numbers, Tying
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace

if TYPE_CHECKING:
    from lifted_jax._solve.relaxation import Relaxation

State = TypeVar("State")
Saved = dict[str, Any]  # a warm start, as a checkpoint keeps it: arrays, numbers and other such mappings


class Role(Enum):
    """How a solver shares the time with the others of its stage."""

    ALONE = auto()  # runs to its end before any other starts
    UPPER = auto()  # competes with the other upper bounds, by its progress
    LOWER = auto()  # follows each step of an upper bound, for a share of the time
    ESTIMATE = auto()  # improves the marginals, for a share of the time
    SEARCH = auto()  # goes on beside later stages, for a share of the time that follows its gains


class TiedChances(NamedTuple):
    """A product distribution on a model's rules: each predicate's tying, and the unknown ones' probabilities."""

    tyings: Mapping[str, Tying]
    chances: Mapping[str, Numbers[Any]]


@dataclass(frozen=True, eq=False)
class Progress:
    """The progress of a run, which is all that a solver sees of the others.

    Attributes:
        bounds: The best so far.
        hint: The beliefs of an upper bound, as a start for a lower one.
        hint_bound: The best of the upper bounds that give hints.
        orbits: The classes of a first-order upper bound, over which a lower one is tied.
        upper_done: Whether no more hints will come.
        guess: Marginals that have not settled, as a start for sampling.
        settled: Whether the best marginals need no more work.
        tied: Mean field's best distribution on the rules, as a start for the other solvers that never ground them.
    """

    bounds: Bounds = field(default_factory=Bounds)
    hint: Beliefs | None = None
    hint_bound: float = math.inf
    orbits: Orbits | None = None
    upper_done: bool = False
    guess: Beliefs | None = None
    settled: bool = False
    tied: TiedChances | None = None


@dataclass(frozen=True, eq=False)
class Step(Generic[State]):
    """What one step gives.

    Attributes:
        state: For the next step.
        event: What it did, for the trace.
        cost: The table entries of its structure.
        done: Whether the solver has nothing left to do.
        idle: Whether it has nothing to do until another makes progress.
        unsettled: Whether its estimate has yet to converge.
        hint, orbits, settled, tied: For `Progress`.
    """

    state: State
    bounds: Bounds
    event: str
    cost: int = 0
    done: bool = False
    idle: bool = False
    unsettled: bool = False
    hint: Beliefs | None = None
    orbits: Orbits | None = None
    settled: bool = False
    tied: TiedChances | None = None


@dataclass(frozen=True, kw_only=True)
class Solver(abc.ABC, Generic[State]):
    """One way to bound or estimate a value. It holds only options, and never changes a state in place.

    Attributes:
        patience: The share of the time limit after which a step is given up, if other solvers are waiting.
        name: The source of its bounds.
        required: Whether its refusal is the method's, and so an error, while no other has given an upper bound.
        leads: Whether an upper bound runs to its end before the other upper bounds start.
        guides: Whether an upper bound's hints and orbits are used even while another bound is lower.
        share: A lower bound's time, as a multiple of the upper bounds'.
    """

    role: ClassVar[Role] = Role.UPPER
    patience: ClassVar[float] = math.inf
    name: str
    required: bool = False
    leads: bool = False
    guides: bool = False
    share: float = 0.25

    def init(self, work: Workspace, clock: Clock) -> State | Refusal:
        """The first state, or a refusal if the model does not suit this solver."""
        return None  # pyright: ignore

    @abc.abstractmethod
    def step(self, state: State, work: Workspace, progress: Progress, clock: Clock) -> Step[State] | Refusal:
        """Works for about a second at most, or watches the clock. A refusal retires the solver."""

    def save(self, state: State) -> Saved:
        """What a checkpoint keeps of a state, as a warm start."""
        return {}

    def restore(self, state: State, saved: Saved, work: Workspace, clock: Clock) -> State:
        """Moves a first state to a saved one, as far as it fits. Nothing saved can make a bound false."""
        return state

    def relaxation(self, state: State, work: Workspace) -> "Relaxation | None":
        """The structure behind its bound, as differentiable functions, if it has one."""
        return None


class Skipped(NamedTuple):
    """A method that a stage leaves out by a rule, without building its solver.

    If it `is_last`, all the later stages are left out too, unless the run still lacks an answer.
    """

    name: str
    refusal: Refusal
    is_last: bool = False


# A stage's solvers are listed only once it is reached, so that a run which ends early never loads JAX.
Stage = Callable[[Workspace, Clock], Sequence[Solver | Skipped]]


class Method(abc.ABC):
    """A named list of stages. Each starts when the one before is done, but for its searches. A subclass holds options.

    Attributes:
        guesses: Whether its estimate of ln Z is kept inside the interval, and is the value once that closes.
        structure_from: The solvers that can give a result's `structure`, the preferred first.
    """

    name: ClassVar[str]
    tasks: ClassVar[tuple[str, ...]] = ("sum", "map", "mmap")
    gives_bounds: ClassVar[bool] = True
    guesses: ClassVar[bool] = False
    structure_from: ClassVar[tuple[str, ...]] = ("exact", "wmb", "gdd", "counts")

    @abc.abstractmethod
    def stages(self) -> Sequence[Stage]:
        """The stages of a run that aims to close the gap."""

    def warm_stages(self) -> Sequence[Stage]:
        """The stages that a warm start can make quicker than the first interval, so that they go before it."""
        return ()

    def stages_for_marginals(self) -> Sequence[Stage]:
        """The stages of a run that stops once its marginals have settled."""
        return self.stages()

    def finest(self, work: Workspace, budget: int, clock: Clock) -> tuple[Solver, Any] | None:
        """A solver and its state on the finest structure within the budget, or else the coarsest, unoptimised.

        A method with no differentiable structure of its own gives None.
        """
        return None
