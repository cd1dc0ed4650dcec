"""MAP by cutting planes (Riedel): a program holds only the groundings that its earlier solutions broke."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Floats, find_rows, grid, totals
from lifted_jax._errors import Refusal, unsatisfiable, within_limits
from lifted_jax._methods.rules.branching import branched
from lifted_jax._methods.rules.columns import Columns, Ground
from lifted_jax._methods.rules.flips import searched
from lifted_jax._methods.rules.programs import Point, certified, dived, improved
from lifted_jax._methods.rules.worlds import World, ordered, orders
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING, precision
from lifted_jax._rules.likely import numbers_at
from lifted_jax._rules.model import RuleModel
from lifted_jax._rules.penalties import Groundings, Penalties
from lifted_jax._rules.tying import Numbers
from lifted_jax._rules.unary import SUM_ROUNDINGS, unary_part
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step


@dataclass(frozen=True, eq=False)
class _Relaxation:
    """The groundings that are kept, and where their program's solver has got to.

    Attributes:
        world: The best that the last round's branch and bound found, if it ran.
        is_turning: Whether the last round added many cuts.
        has_stalled: Whether a round has failed to lower the bound. Dropping cuts after that could cycle.
        idle: The rounds since it last gained many cuts or lowered the bound.
    """

    kept: Groundings
    ground: Ground
    point: Point
    world: Floats | None = None
    effort: int = tuning.PLANE_EFFORTS[0]
    iterations: int = tuning.PLANE_ITERATIONS[0]
    linear: float = math.inf  # the least bound without branching
    upper: float = math.inf
    is_turning: bool = True
    has_stalled: bool = False
    idle: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, eq=False)
class _Trial:
    """A world under repair, and the groundings that it and earlier ones broke. With no `world`, a new one is due.

    Attributes:
        origin: The upper bound when it was begun.
        branch: The last world of a branch and bound from which one was begun.
        cools: Whether mean-field annealing suits the model, and has yet to be tried.
        sorts: How many more worlds by sorting may fail to be better.
        best: The best repaired world, over the atoms of its program.
        idle: The worlds since one was better.
    """

    kept: Groundings
    ground: Ground
    world: Floats | None = None
    repairs: int = 0
    origin: float = math.inf
    branch: Floats | None = None
    cools: bool = False
    sorts: int = 0
    has_sorted: bool = False
    finished: int = 0
    lower: float = -math.inf
    best: tuple[Floats, Ground] | None = None
    idle: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, eq=False)
class Planes:
    """The state of the cutting planes.

    Attributes:
        until: The clock's time at which they give way to the ground methods, if those can take the model.
    """

    columns: Columns
    penalties: Penalties
    relaxation: _Relaxation
    trial: _Trial
    until: float
    steps: int = 0

    def broken(
        self,
        kept: Groundings,
        ground: Ground,
        values: Floats,
        least: float,
        budget: int,
        effort: int,
        clock: Clock,
    ) -> tuple[Groundings, bool]:
        """More groundings that these values break by over `least`, and whether those are all."""
        known = kept.take(ground.program.excess(values)[ground.cut] > least / 2)
        given = *self.columns.chances(ground, values), budget, clock
        return self.penalties.broken(
            *given, kept=known, least=least, linear=True, effort=effort, seed=self.steps
        )

    def score(self, ground: Ground, *terms: Floats) -> tuple[float, float]:
        """The model's score where a program's is the sum of these terms, and its rounding allowance."""
        columns, constants = self.columns, [self.columns.unary.constant, self.penalties.best]
        flat = np.concatenate([constants, columns.gains, -ground.program.gains * ground.start, *terms])
        rounding = (SUM_ROUNDINGS + INPUT_ROUNDINGS) * ROUNDING * float(np.abs(flat).sum())
        return float(flat.sum()), rounding + columns.allowance(ground) + self.penalties.allowance


@dataclass(frozen=True, kw_only=True)
class CuttingPlanes(Solver[Planes]):
    """Bounds MAP by the duals of a linear program on the groundings that matter, and rounds its solutions to worlds."""

    role: ClassVar[Role] = Role.ALONE
    name: str = "planes"

    def init(self, work: Workspace, clock: Clock) -> Planes | Refusal:
        model = work.rules(clock)
        if isinstance(model, Refusal):
            return model
        if not model.unknown:
            return Refusal("no atom is unknown")
        unary = unary_part(model, work.values, clock)
        if unary.constant == -math.inf:
            raise unsatisfiable()
        columns, penalties = Columns(model, unary), Penalties.of(model, work.values, unary.rules)
        kept, empty = penalties.none(), np.zeros(0)
        ground = columns.ground(kept)
        relaxation = _Relaxation(kept, ground, Point(empty, empty, empty, 0.0))
        sorts = tuning.FIRST_SORTS if orders(model, unary) else 0
        is_soft = not any(own.rule.hard for own in penalties.penalties)
        is_dense = all(own.is_dense for own in unary.tyings.values())
        cools = is_dense and not model.others and (is_soft or not sorts)
        until = clock.elapsed + tuning.PLANES_SHARE * clock.remaining
        return Planes(columns, penalties, relaxation, _Trial(kept, ground, cools=cools, sorts=sorts), until)

    def step(self, state: Planes, work: Workspace, progress: Progress, clock: Clock) -> Step[Planes]:
        relaxation, trial, begin = state.relaxation, state.trial, clock.elapsed
        has_hope = trial.idle < tuning.PLANE_PATIENCE
        is_due = trial.seconds < tuning.WORLD_SHARE * relaxation.seconds or (
            relaxation.idle and not trial.finished
        )
        if relaxation.idle >= tuning.PLANE_PATIENCE or (is_due and has_hope):
            # Sorting is for orders too long to repair, and takes turns with the repairs.
            is_long = relaxation.kept.size >= tuning.SORTED_CUTS
            sorts = is_long and trial.sorts > 0 and (relaxation.is_turning or not trial.has_sorted)
            mend = _cooled if is_long and trial.cools else _sorted if sorts else _repaired
            trial, bounds = mend(state, work, clock)
            trial, event = (
                replace(trial, has_sorted=sorts, seconds=trial.seconds + clock.elapsed - begin),
                "optimise",
            )
        else:
            relaxation, bounds = _tightened(state, progress.bounds.lower, work, clock)
            event = "optimise" if relaxation.kept is state.relaxation.kept else "refine"
            relaxation = replace(relaxation, seconds=relaxation.seconds + clock.elapsed - begin)
            if not relaxation.idle or relaxation.world is not None:  # it may now give a better world
                trial = replace(trial, idle=min(trial.idle, tuning.PLANE_PATIENCE - 1))
            if (
                not relaxation.idle and trial.best is None and trial.lower > -math.inf
            ):  # only sorting has succeeded
                trial = replace(trial, sorts=max(trial.sorts, 1))
        done = min(relaxation.idle, trial.idle) >= tuning.PLANE_PATIENCE
        done = done or (clock.elapsed > state.until and _can_ground(work, clock))
        state = replace(state, relaxation=relaxation, trial=trial, steps=state.steps + 1)
        return Step(state, bounds, event, relaxation.ground.program.cuts.nnz, done)


def relaxed_chances(work: Workspace, clock: Clock) -> dict[str, Numbers[Floats]] | Refusal:
    """The linear program's solution after its first rounds, with a number for each atom.

    It changes several atoms at once where that is the cheapest way to mend a conflict, which mean field cannot.
    """
    until = clock.elapsed + tuning.RELAXED_START_SHARE * clock.remaining
    if isinstance(state := CuttingPlanes().init(work, clock), Refusal):
        return state
    while state.steps < tuning.RELAXED_START_ROUNDS and clock.elapsed < until:
        relaxation = _tightened(state, -math.inf, work, clock)[0]
        if relaxation.kept.size >= tuning.NEW_CUTS:
            return Refusal("the rules have too many conflicts to list")
        state = replace(state, relaxation=relaxation, steps=state.steps + 1)
        if not relaxation.is_turning:
            break
    if not state.relaxation.kept.size:
        return Refusal("the unary terms' best world has no conflict")
    return _dense_solution(state)


def _dense_solution(state: Planes) -> dict[str, Numbers[Floats]]:
    tyings, chances = state.columns.chances(state.relaxation.ground, state.relaxation.point.values)
    found = {}
    for name, own in chances.items():
        tying = tyings[name]
        tied = own.tied if tying.is_dense else numbers_at(tying, own, grid(tying.shape)).reshape(tying.shape)
        found[name] = Numbers(tied, np.zeros(0))
    return found


def _can_ground(work: Workspace, clock: Clock) -> bool:
    """Whether the model is small enough for the ground methods' searches to make good use of the time."""
    assert work.atoms is not None
    theory = work.atoms.theory
    return sum(map(theory.assignments, theory.formulas)) < tuning.SEARCHED_GROUNDINGS * clock.remaining


def _tightened(state: Planes, lower: float, work: Workspace, clock: Clock) -> tuple[_Relaxation, Bounds]:
    """One round: it adds the cuts that the solutions break, and solves on from there."""
    old = state.relaxation
    new, added = _with_cuts(state, work, clock)
    ground, program, (fewest, most) = new.ground, new.ground.program, tuning.PLANE_ITERATIONS
    is_turning = added > tuning.PLANE_TURNOVER * new.kept.size
    most = min(most, tuning.ROUND_LITERALS // (program.cuts.nnz + len(program.gains) + 1))
    iterations = fewest if is_turning else max(fewest, min(2 * old.iterations, most))
    point = improved(program, new.point, iterations, clock) if len(program.gains) else new.point
    found, world = certified(program, point), None
    linear = state.score(ground, np.array([found.value]))[0]

    def is_telling(was: float, now: float, share: float) -> bool:
        """While no world is known, no gain is: the bound of rules that contradict each other falls for ever."""
        return was - now > max(share * (now - lower), precision(now) / 100)

    is_settled = not is_turning and not is_telling(old.linear, linear, tuning.SETTLED_GAIN)
    if is_settled and len(program.gains):
        start = point.values
        if best := state.trial.best:
            start = ground.carried(*best, ground.start)
        seconds = min(max(tuning.BRANCHING_SECONDS, old.seconds), clock.remaining / 3)
        found = branched(
            program, point, program.rounded(start), work.rng(state.steps), Clock(seconds, now=clock.now)
        )
        world = found.values
    upper, allowance = state.score(ground, np.array([found.value]))
    is_busy = is_turning or new.effort > old.effort or is_telling(old.upper, upper, tuning.PLANE_GAIN)
    new = replace(new, point=point, world=world, iterations=iterations, idle=0 if is_busy else old.idle + 1)
    new = replace(new, has_stalled=old.has_stalled or linear >= old.linear)
    new = replace(new, linear=min(linear, old.linear), upper=min(upper, old.upper), is_turning=is_turning)
    return new, Bounds.above(upper, allowance + found.allowance, CuttingPlanes.name)


def _with_cuts(state: Planes, work: Workspace, clock: Clock) -> tuple[_Relaxation, int]:
    """The relaxation with the groundings that its solutions break, and their number. Slack ones may make way."""
    old = state.relaxation
    kept, ground, point = old.kept, old.ground, old.point
    room = min(tuning.NEW_CUTS, work.limit // kept.variables.shape[1] - kept.size)
    least, new, effort = tuning.LEAST_EXCESS / 10 ** min(old.idle, 2), state.penalties.none(), old.effort
    for values in (point.values, old.world):
        if values is not None and new.size < room:
            given = least, room - new.size, old.effort, clock
            more, is_complete = state.broken(kept, ground, values, *given)
            new = new.joined(more.take(find_rows(new.identities, more.identities) < 0) if new.size else more)
            if not is_complete and new.size < room / 2:
                effort = min(2 * old.effort, tuning.PLANE_EFFORTS[1])
    if not new.size and room == tuning.NEW_CUTS:
        return replace(old, effort=effort), 0
    shares = point.duals[ground.cut] / np.bincount(ground.cut)[ground.cut]
    is_crowded = kept.size + new.size > tuning.NEW_CUTS and new.size > tuning.PLANE_TURNOVER * kept.size
    if (is_crowded and not old.has_stalled) or room < tuning.NEW_CUTS:
        wanted = (shares > 0) | (ground.program.excess(point.values)[ground.cut] > 0)
        kept, shares = kept.take(wanted), shares[wanted]
    kept = kept.joined(new)
    ground = state.columns.ground(kept)
    point = _carried(point, old.ground, ground, np.append(shares, np.zeros(new.size)))
    return replace(old, kept=kept, ground=ground, point=point, effort=effort), new.size


def _carried(point: Point, old: Ground, new: Ground, shares: Floats) -> Point:
    """A start for a new program, from the point of an earlier one and each grounding's share of its dual."""
    program = new.program
    duals = np.minimum(totals(new.cut, shares, len(program.penalties)), program.penalties)
    # A cut with no literals is always broken.
    duals = np.where(np.diff(program.cuts.indptr) == 0, program.penalties, duals)
    if np.isinf(duals).any():
        raise unsatisfiable()
    prices = np.where(program.exclusive, program.by_variable(program.gains)[program.variable], 0.0)
    degree = max(program.cuts.nnz / max(len(program.gains), 1), 1.0)
    balance = (
        point.balance
        or (float(np.median(np.abs(program.gains))) if program.gains.any() else 0.0) / degree
        or 1.0
    )
    return Point(
        new.carried(point.values, old, new.start), duals, new.carried(point.prices, old, prices), balance
    )


def _begun(state: Planes, rng: np.random.Generator, clock: Clock) -> _Trial:
    """A new trial from the relaxation: its branch and bound's world if that is better, or else a dive's."""
    relaxation, trial = state.relaxation, state.trial
    ground, world = relaxation.ground, relaxation.world
    program = ground.program
    if world is not None:
        score = state.score(ground, program.gains * world, -program.penalties[program.excess(world) > 0])[0]
        is_new = score > trial.lower + precision(score) and trial.branch is not world
        world, trial = (world, replace(trial, branch=world)) if is_new else (None, trial)
    if world is None:
        world = program.rounded(dived(program, relaxation.point, rng, clock))
    return replace(
        trial, kept=relaxation.kept, ground=ground, world=world, repairs=0, origin=relaxation.upper
    )


def _repaired(state: Planes, work: Workspace, clock: Clock) -> tuple[_Trial, Bounds]:
    """One round for a world: local search under the groundings at hand, and then a search for others that it breaks."""
    trial, upper, rng = state.trial, state.relaxation.upper, work.rng(state.steps)
    is_stale = trial.lower > -math.inf and trial.origin - upper > tuning.STALE_GAIN * (upper - trial.lower)
    if trial.world is None or (is_stale and trial.repairs > 1):
        trial = _begun(state, rng, clock)
    assert trial.world is not None
    model = state.columns.model
    kept, ground, program = trial.kept, trial.ground, trial.ground.program
    world = searched(program, trial.world, rng, clock)
    room = max(work.limit // kept.variables.shape[1] - kept.size, tuning.NEW_CUTS)
    if state.relaxation.is_turning:  # A world that breaks very many is not worth repairing yet.
        room = min(room, 2 * tuning.NEW_CUTS)
    new, is_complete = state.broken(kept, ground, world, 0.5, room, tuning.PLANE_EFFORTS[1], clock)
    costs, bounds = np.append(program.penalties[program.excess(world) > 0], new.costs), Bounds()
    if np.isfinite(costs).all():
        whole = World(*state.columns.chances(ground, world))
        is_listed = is_complete and not model.others
        score = state.score(ground, program.gains * world, -costs)
        if score[0] > trial.lower:  # Any penalties that were not found would only lower it.
            score = score if is_listed else whole.score(model, work, clock)
            trial, bounds = _offered(trial, whole, score, model)
            trial = replace(trial, best=(world, ground)) if bounds.witness else trial
    is_full = room == tuning.NEW_CUTS < kept.size or new.size == room
    if not new.size or trial.repairs >= tuning.MOST_REPAIRS or is_full:
        return replace(trial, world=None, finished=trial.finished + 1, idle=trial.idle + 1), bounds
    kept = kept.joined(new)
    grown = state.columns.ground(kept)
    world = grown.carried(world, ground, grown.start)
    return replace(trial, kept=kept, ground=grown, world=world, repairs=trial.repairs + 1), bounds


def _sorted(state: Planes, work: Workspace, clock: Clock) -> tuple[_Trial, Bounds]:
    """The relaxation's solution rounded, with each relation that may be an order made a linear one."""
    columns, ground, values = state.columns, state.relaxation.ground, state.relaxation.point.values
    model, unary, rng = columns.model, columns.unary, work.rng(state.steps)
    chances, (tyings, truths) = (
        columns.chances(ground, values)[1],
        columns.chances(ground, ground.program.rounded(values)),
    )
    for name in orders(model, unary):
        truths[name] = truths[name]._replace(
            tied=ordered(chances[name].tied, unary.log_odds[name].tied, rng, clock)
        )
    world = World(tyings, truths)
    trial, bounds = _offered(state.trial, world, world.score(model, work, clock), model)
    return replace(trial, sorts=tuning.FIRST_SORTS if bounds.witness else trial.sorts - 1), bounds


def _cooled(state: Planes, work: Workspace, clock: Clock) -> tuple[_Trial, Bounds]:
    """A world by mean-field annealing, from the temperature of the kept atoms' gains or else of their penalties."""
    with clock.timing(None):
        from lifted_jax._methods.rules.cooling import cooled

    model, program, trial = (
        state.columns.model,
        state.relaxation.ground.program,
        replace(state.trial, cools=False),
    )
    temperature = float(np.abs(program.gains).mean() if program.gains.any() else program.penalties.mean())
    start = _dense_solution(state) if model.is_stiff else None
    world = within_limits(cooled, model, temperature, start, work, clock)
    if isinstance(world, Refusal):
        return trial, Bounds()
    return _offered(trial, world, world.score(model, work, clock), model)


def _offered(
    trial: _Trial, world: World, score: tuple[float, float], model: RuleModel
) -> tuple[_Trial, Bounds]:
    """The trial and the lower bound, given a world that may be the best so far."""
    # Worlds are compared with their allowances, since one score can be known more closely by another route.
    lower = Bounds.below(*score, CuttingPlanes.name).lower
    if lower <= trial.lower:
        return trial, Bounds()
    idle = 0 if lower > trial.lower + precision(lower) else trial.idle
    witness = world.witness(model, CuttingPlanes.name)
    return replace(trial, lower=lower, idle=idle), Bounds.below(*score, CuttingPlanes.name, witness)
