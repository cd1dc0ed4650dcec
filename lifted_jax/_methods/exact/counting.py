"""Exact lifted inference by counting, as a solver. Only the marginals need JAX."""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from lifted_jax._arrays import Floats
from lifted_jax._choosers import Chooser
from lifted_jax._errors import Refusal, unsatisfiable
from lifted_jax._lift.counting.decoding import World
from lifted_jax._lift.counting.evaluation import evaluate
from lifted_jax._lift.counting.plans import LongRecursion, plan
from lifted_jax._lift.counting.program import CountingProgram
from lifted_jax._methods.exact.engine import Engine, Need
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve.beliefs import Beliefs, unlisted_assignment
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Step

if TYPE_CHECKING:
    from lifted_jax._solve.relaxation import Relaxation

_ENTRIES_A_STEP = 200_000  # take as long to eliminate as one step of a plan takes to compile


@dataclass(frozen=True, eq=False)
class LiftedPlan:
    """A lifted elimination. Once it is `evaluated`, only its marginals are left."""

    program: CountingProgram
    evaluated: bool = False

    @property
    def cost(self) -> float:
        return self.program.cost

    def seconds(self, clock: Clock) -> float:
        """The time that its marginals take, compiling included."""
        return (self.program.cost + _ENTRIES_A_STEP * self.program.steps) * host_pace(clock)


def best_world(program: CountingProgram, tables: dict[Any, Floats]) -> Beliefs:
    """The best world, read from the tables of a plan that maximises."""
    widest = max(family.states for family in (*program.atoms.families.values(), *program.relations.values()))
    world = World(program, tables, Chooser())
    return unlisted_assignment(world.states, widest, "exact", world.true_atoms)


@dataclass(frozen=True, kw_only=True)
class Counting(Engine[LiftedPlan]):
    """Lifted elimination by inversion and counting."""

    def init(self, work: Workspace, clock: Clock) -> LiftedPlan | Refusal:
        affordable = self.seconds(clock) / host_pace(clock)
        program = self._program(work, min(affordable, self.most_entries), clock)
        if isinstance(program, Refusal):
            return program
        return LiftedPlan(program) if program.cost <= affordable else Refusal("counting would take too long")

    def _program(self, work: Workspace, patience: float, clock: Clock) -> CountingProgram | Refusal:
        """The counting plan, or a refusal. Planning a recursion is most of its work, so the workspace keeps either."""
        assert work.atoms is not None
        limit, exhaustive = work.problem.max_entries, self.need is Need.WORLDS
        attempts = work.once(f"counting {self.signed} {exhaustive} {limit}", list)
        if not attempts or (isinstance(attempts[-1][1], LongRecursion) and attempts[-1][0] < patience):
            given = work.atoms.theory, len(work.values), work.task, limit, clock
            found = plan(*given, signed=self.signed, patience=patience, exhaustive=exhaustive)
            attempts.append((patience, found))
        return attempts[-1][1]

    def step(
        self, state: LiftedPlan, work: Workspace, progress: Progress, clock: Clock
    ) -> Step[LiftedPlan] | Refusal:
        program = state.program
        if state.evaluated:
            return self._marginals(state, work, clock)
        with clock.timing("optimise"):
            found = evaluate(program, work.values, clock)
        if found.value == -math.inf:
            raise unsatisfiable()
        witness = None if found.tables is None else best_world(program, found.tables)
        above = Bounds.above(found.value, found.above, self.name)
        bounds = merge(above, Bounds.below(found.value, found.below, self.name, witness))
        if program.signed and not (found.accurate and bounds.meet):
            # Its terms have cancelled, so a slower plan with no negative ones is worth its time.
            with contextlib.suppress(OutOfTime), clock.timing("structure"):
                if isinstance(positive := replace(self, signed=False).init(work, clock), LiftedPlan):
                    return Step(positive, bounds, "count", program.cost)
        return Step(replace(state, evaluated=True), bounds, "count", program.cost, done=not found.accurate)

    def _marginals(self, state: LiftedPlan, work: Workspace, clock: Clock) -> Step[LiftedPlan] | Refusal:
        if self.time_limited and state.seconds(clock) > clock.remaining + 0.1 * clock.limit:
            return Refusal("the marginals would take too long to compile")
        with clock.timing(None):
            from lifted_jax._methods.exact.counted import marginals
        bounds = Bounds(marginals=marginals(state.program, work.values, clock))
        return Step(state, bounds, "count", state.program.cost, done=True)

    def relaxation(self, state: LiftedPlan, work: Workspace) -> "Relaxation":
        from lifted_jax._methods.exact.counted import Counted

        return Counted(state.program)
