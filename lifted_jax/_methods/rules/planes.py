"""MAP by cutting planes (Riedel): a program holds only the groundings that its earlier solutions broke."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Floats, totals
from lifted_jax._errors import Contradiction, Refusal, unsatisfiable, within_limits
from lifted_jax._ground.scoring import network_terms, total
from lifted_jax._methods.rules.columns import Columns, Ground
from lifted_jax._methods.rules.flips import searched
from lifted_jax._methods.rules.programs import Point, certified, improved
from lifted_jax._models.mln import MLN
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING, precision
from lifted_jax._rules.likely import Chances
from lifted_jax._rules.penalties import Groundings, Penalties
from lifted_jax._rules.unary import SUM_ROUNDINGS, unary_part
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step
from lifted_jax._solve.tied_beliefs import tied_beliefs

_NEW_CUTS = 100_000  # groundings in one round
_LEAST_EXCESS = 0.02  # of a grounding that is worth a cut, until there are none such
_EFFORTS = 2_000_000, 64_000_000  # rows of joins in a search for broken groundings, at first and at most
_ITERATIONS = 60, 4000  # between two such searches, likewise
_ROUND_LITERALS = 50_000_000  # visited by the iterations of one round
_TURNOVER = 0.05  # Slack cuts are dropped only while this share is new, so that the last rounds cannot cycle.
_WORLD_SHARES = 0.5, 0.05  # of the bound's time, for worlds: the second while another solver has the best
_MOST_REPAIRS = 30  # rounds for one world
_PATIENCE = 6  # rounds or worlds in a row that gain nothing
_TELLING = 1e-4  # of the interval: a smaller gain is nothing


@dataclass(frozen=True, eq=False)
class _Relaxation:
    """The groundings that are kept, and where their program's solver has got to.

    Attributes:
        values: The latest solution, in which small components may have their best worlds.
        idle: The rounds since it last gained a cut or lowered the bound.
    """

    kept: Groundings
    ground: Ground
    point: Point
    values: Floats
    effort: int = _EFFORTS[0]
    iterations: int = _ITERATIONS[0]
    upper: float = math.inf
    idle: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, eq=False)
class _Trial:
    """A world under repair, and the groundings that it and earlier ones broke. With no `world`, a new one is due."""

    kept: Groundings
    ground: Ground
    world: Floats | None = None
    repairs: int = 0
    finished: int = 0
    lower: float = -math.inf
    idle: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, eq=False)
class Planes:
    """The state of the cutting planes."""

    columns: Columns
    penalties: Penalties
    relaxation: _Relaxation
    trial: _Trial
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
        unary, gains = self.columns.unary, self.columns.gains
        flat = np.concatenate(
            [[unary.constant, self.penalties.best], gains, -ground.program.gains * ground.start, *terms]
        )
        rounding = (SUM_ROUNDINGS + INPUT_ROUNDINGS) * ROUNDING * float(np.abs(flat).sum())
        return float(flat.sum()), rounding + unary.allowance + self.penalties.allowance


@dataclass(frozen=True, kw_only=True)
class CuttingPlanes(Solver[Planes]):
    """Bounds MAP by the duals of a linear program on the groundings that matter, and rounds its solutions to worlds."""

    role: ClassVar[Role] = Role.UPPER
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
        relaxation = _Relaxation(kept, ground, Point(empty, empty, empty, 0.0), empty)
        return Planes(columns, penalties, relaxation, _Trial(kept, ground))

    def step(self, state: Planes, work: Workspace, progress: Progress, clock: Clock) -> Step[Planes]:
        relaxation, trial, begin = state.relaxation, state.trial, clock.elapsed
        is_beaten = (
            progress.bounds.lower > trial.lower + precision(trial.lower)
            and progress.bounds.lower_from != "range"
        )
        is_due = trial.seconds < _WORLD_SHARES[is_beaten] * relaxation.seconds and (
            not is_beaten or state.steps > _PATIENCE
        )
        if (
            relaxation.idle >= _PATIENCE
            or (is_due and trial.idle < _PATIENCE)
            or (relaxation.idle and not trial.finished)
        ):
            trial, bounds = _repaired(state, work, clock)
            state, event = (
                replace(state, trial=replace(trial, seconds=trial.seconds + clock.elapsed - begin)),
                "optimise",
            )
        else:
            relaxation, bounds = _tightened(state, progress.bounds.lower, work, clock)
            event = "optimise" if relaxation.kept is state.relaxation.kept else "refine"
            relaxation = replace(relaxation, seconds=relaxation.seconds + clock.elapsed - begin)
            # A better relaxation may round to a better world.
            trial = trial if relaxation.idle else replace(trial, idle=min(trial.idle, _PATIENCE - 1))
            state = replace(state, relaxation=relaxation, trial=trial)
        done = min(relaxation.idle, trial.idle) >= _PATIENCE
        return Step(
            replace(state, steps=state.steps + 1), bounds, event, relaxation.ground.program.cuts.nnz, done
        )


def _tightened(state: Planes, lower: float, work: Workspace, clock: Clock) -> tuple[_Relaxation, Bounds]:
    """One round: it adds the cuts that the solution breaks, drops slack ones, and solves on from there."""
    old, new, is_complete = state.relaxation, state.penalties.none(), True
    kept, ground, point = old.kept, old.ground, old.point
    room = min(_NEW_CUTS, work.limit // kept.variables.shape[1] - kept.size)
    solutions = [point.values] if np.array_equal(point.values, old.values) else [point.values, old.values]
    for values in solutions if room > 0 else ():
        least = _LEAST_EXCESS / 10**old.idle if old.idle < 3 else _LEAST_EXCESS / 100
        new, is_complete = state.broken(kept, ground, values, least, room, old.effort, clock)
        if new.size:
            break
    is_turning = new.size > _TURNOVER * kept.size or room < _NEW_CUTS
    if new.size:
        shares = point.duals[ground.cut] / np.bincount(ground.cut)[ground.cut]
        if is_turning:
            wanted = (shares > 0) | (ground.program.excess(point.values)[ground.cut] > 0)
            kept, shares = kept.take(wanted), shares[wanted]
        kept = kept.joined(new)
        ground = state.columns.ground(kept)
        point = _carried(point, old.ground, ground, np.append(shares, np.zeros(new.size)))
    program = ground.program
    iterations = (
        _ITERATIONS[0] if new.size > _TURNOVER * kept.size else min(2 * old.iterations, _ITERATIONS[1])
    )
    iterations = min(
        iterations, max(_ITERATIONS[0], _ROUND_LITERALS // (program.cuts.nnz + len(program.gains) + 1))
    )
    if len(program.gains):
        point = improved(program, point, iterations, clock)
    is_settling = new.size <= _TURNOVER * kept.size
    found = certified(
        program, point, Clock(min(clock.remaining, 0.5), now=clock.now) if is_settling else None
    )
    least_score = program.gains.clip(None, 0).sum() - program.penalties[np.isfinite(program.penalties)].sum()
    if found.value + found.allowance < (1 + 1e-9) * least_score - 1:
        raise unsatisfiable()
    upper, allowance = state.score(ground, np.array([found.value]))
    gain = old.upper - upper
    has_gained = gain > max(
        _TELLING * (upper - lower if lower > -math.inf else abs(upper)), precision(upper) / 100
    )
    is_hidden = not is_complete and new.size < room / 2
    effort = min(2 * old.effort, _EFFORTS[1]) if is_hidden else old.effort
    is_busy = has_gained or effort > old.effort or new.size > _TURNOVER * kept.size
    idle = 0 if is_busy else old.idle + 1
    relaxation = _Relaxation(
        kept, ground, point, found.values, effort, iterations, min(upper, old.upper), idle, old.seconds
    )
    return relaxation, Bounds.above(upper, allowance + found.allowance, CuttingPlanes.name)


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


def _repaired(state: Planes, work: Workspace, clock: Clock) -> tuple[_Trial, Bounds]:
    """One round for a world: local search under the groundings at hand, and then a search for others that it breaks."""
    trial, relaxation, rng = state.trial, state.relaxation, work.rng(state.steps)
    kept, ground, world = trial.kept, trial.ground, trial.world
    if world is None:
        kept, ground = relaxation.kept, relaxation.ground
        noise = rng.uniform(-0.3, 0.3, len(ground.atoms)) * bool(trial.finished % 2)
        world = ground.program.rounded(
            relaxation.values + noise, rng.uniform(0.35, 0.65) if trial.finished else 0.5
        )
    program = ground.program
    world = searched(program, world, rng, clock)
    room = max(work.limit // kept.variables.shape[1] - kept.size, _NEW_CUTS)
    new, is_complete = state.broken(kept, ground, world, 0.5, room, _EFFORTS[1], clock)
    costs, bounds = np.append(program.penalties[program.excess(world) > 0], new.costs), Bounds()
    if np.isfinite(costs).all():
        tyings, truths = state.columns.chances(ground, world)
        if is_complete and not state.columns.model.others:
            score = state.score(ground, program.gains * world, -costs)
        else:
            score = _joined_score(
                state, {name: Chances(tyings[name], own, 0.5) for name, own in truths.items()}, work, clock
            )
        if score[0] > trial.lower:
            witness = tied_beliefs(state.columns.model.atoms, tyings, truths, CuttingPlanes.name)
            bounds = Bounds.below(*score, CuttingPlanes.name, witness)
    idle = 0 if bounds.lower > trial.lower + precision(bounds.lower) else trial.idle
    trial = replace(trial, lower=max(trial.lower, bounds.lower), idle=idle)
    if not new.size or trial.repairs >= _MOST_REPAIRS or room == _NEW_CUTS or new.size == room:
        return replace(trial, world=None, repairs=0, finished=trial.finished + 1, idle=idle + 1), bounds
    kept = kept.joined(new)
    grown = state.columns.ground(kept)
    return replace(
        trial,
        kept=kept,
        ground=grown,
        world=grown.carried(world, ground, grown.start),
        repairs=trial.repairs + 1,
    ), bounds


def _joined_score(
    state: Planes, truths: dict[str, Chances], work: Workspace, clock: Clock
) -> tuple[float, float]:
    """A world's score by joins over its true atoms, which take in formulas that are no rules. It is -inf past a limit."""
    assert isinstance(work.model, MLN)
    true = {name: own.likely[0] for name, own in truths.items() if own.likely and own.likely[2]}
    if len(true) < len(truths):
        return -math.inf, 0.0
    try:
        terms = within_limits(network_terms, work.model, true, clock)
    except Contradiction:
        return -math.inf, 0.0
    return (-math.inf, 0.0) if isinstance(terms, Refusal) else total([terms])
