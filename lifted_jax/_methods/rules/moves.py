"""A first answer on rules that are not grounded: the unary part's best world, mended by local moves."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lifted_jax._errors import Contradiction, LimitError, Refusal
from lifted_jax._methods.rules.flips import searched
from lifted_jax._methods.rules.planes import CuttingPlanes, Planes
from lifted_jax._methods.rules.relaxed import RelaxedModel
from lifted_jax._methods.rules.worlds import World, ordered, orders
from lifted_jax._rules.tying import Numbers
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve import tuning
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.first_interval import FIRST_MOVES, sparsest_world
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step


def _unpenalised(state: Planes, work: Workspace) -> Bounds:
    """The upper bound that leaves out every penalty."""
    if work.task == "map":
        return Bounds.above(*state.score(state.trial.ground), FIRST_MOVES)
    return RelaxedModel.of(state.columns.unary, state.penalties, state.trial.kept).upper([], FIRST_MOVES)


def _attained(world: World, score: tuple[float, float], state: Planes, work: Workspace) -> Bounds:
    if work.task == "sum":
        return Bounds.below(*score, FIRST_MOVES)
    summed = set(world.truths) - work.maximised_predicates if work.task == "mmap" else ()
    truths = {
        **world.truths,
        **{name: Numbers(*(np.nan * own for own in world.truths[name])) for name in summed},
    }
    return Bounds.below(
        *score, FIRST_MOVES, World(world.tyings, truths).witness(state.columns.model, FIRST_MOVES)
    )


def _sorted(world: World, state: Planes, work: Workspace, clock: Clock) -> Bounds:
    """The bound from the world with each relation that may be an order made a linear one, as no few flips can."""
    model, unary, truths = state.columns.model, state.columns.unary, dict(world.truths)
    for name in orders(model, unary):
        tied = ordered(truths[name].tied, unary.log_odds[name].tied, work.rng(), clock)
        truths[name] = truths[name]._replace(tied=tied)
    world = World(world.tyings, truths)
    with contextlib.suppress(Contradiction):
        return _attained(world, world.joined_score(model, work, clock), state, work)
    return Bounds()


def _answers(state: Planes, work: Workspace, clock: Clock) -> Iterator[Bounds]:
    """Ever better bounds. Each round lists the groundings that its world breaks, and moves to mend all so far."""
    yield _unpenalised(state, work)
    columns, kept, ground, rng = state.columns, state.trial.kept, state.trial.ground, work.rng()
    world, model = ground.start, columns.model
    for _ in range(tuning.MOST_REPAIRS):
        given = 0.5, tuning.MOVES_CUTS, tuning.PLANE_EFFORTS[0], clock
        (new, is_complete), program = state.broken(kept, ground, world, *given), ground.program
        costs = np.append(program.penalties[program.excess(world) > 0], new.costs)
        whole = World(*columns.chances(ground, world))
        if is_complete and not model.others and np.isfinite(costs).all():
            yield _attained(whole, state.score(ground, program.gains * world, -costs), state, work)
        elif np.isfinite(costs).all():
            yield _attained(whole, whole.joined_score(model, work, clock), state, work)
        elif not kept.size and new.size > sum(own.tied.size for own in whole.truths.values()):
            yield (found := _sorted(whole, state, work, clock))
            if found.lower > -math.inf:
                return
        if not new.size or not is_complete:
            break
        kept = kept.joined(new)
        grown = columns.ground(kept)
        world, ground = searched(grown.program, grown.carried(world, ground, grown.start), rng, clock), grown
    if work.task == "sum":  # the other tasks have it in their first interval
        yield sparsest_world(work, clock)


@dataclass(frozen=True, kw_only=True)
class RuleMoves(Solver[None]):
    """Whatever those moves reach in a fraction of a second."""

    role: ClassVar[Role] = Role.ALONE
    name: str = FIRST_MOVES

    def step(self, state: None, work: Workspace, progress: Progress, clock: Clock) -> Step[None] | Refusal:
        if work.atoms is None or len(work.atoms.pinned):
            return Refusal("single atoms are queried")
        own = Clock(min(tuning.RULE_MOVES_SHARE * clock.remaining, tuning.RULE_MOVES_SECONDS), now=clock.now)
        bounds = Bounds()
        # The methods that follow meet any limit or contradiction again, and report it.
        with contextlib.suppress(OutOfTime, LimitError, Contradiction), clock.timing("optimise"):
            if isinstance(planes := CuttingPlanes().init(work, own), Refusal):
                return planes
            for found in _answers(planes, work, own):
                bounds = merge(bounds, found)
        return (
            Step(None, bounds, self.name, done=True) if bounds.upper < math.inf else Refusal("it has no time")
        )
