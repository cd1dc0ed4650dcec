"""ln Z and marginals with measured errors, from ever slower and larger rounds of population annealing."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from lifted_jax._errors import Refusal
from lifted_jax._methods.search import measures
from lifted_jax._methods.search.gibbs import sampler_of, sweep_entries
from lifted_jax._methods.search.measures import Measure
from lifted_jax._methods.search.penalties import Penalised
from lifted_jax._methods.search.population import LEGS, Population, Schedule
from lifted_jax._methods.search.sampler import KINDS, Sampler
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust
from lifted_jax._solve.bounds import FAIRLY_SETTLED, SETTLED, Bounds, Estimate
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Saved, Solver, Step

_GROUPS = 16  # measure an error to within a fifth of itself
_FIRST_STATES, _FIRST_SIZE = 2**17, 16  # in all the first chains, and the most of those in a group
_MOST_STATES, _MOST_SIZE = 2**21, 256
_LEG_WORK = 2e8  # at most, so that a step can end in time
_STEP_WORK = 4e8  # is a fraction of a second
_FIRST_SHARE = 0.3  # of the time limit, for the first round at the pace of table entries, which is far slower
_ROUND_SHARE = 0.15  # of the time left, past which rounds stop growing: others have their share of the rest
_TRIAL_ROUNDS = 3  # before an error is believed, or the method is judged
_BARREN_ROUNDS = 4  # in a row, in which too few chains kept the constraints
_FAR_BROKEN = 8  # constraints in the best chain, which slower cooling must halve to be worth trying again
_REFUTED = 4  # errors outside the guaranteed interval


class Plan(NamedTuple):
    """How a round cools: its schedule and sweeps, the chains in a group, and the penalty for a hard constraint."""

    schedule: Schedule
    sweeps: int
    size: int
    penalty: float


@dataclass(frozen=True, eq=False)
class Tempered:
    """The rounds so far, and the one that is under way.

    Attributes:
        seconds: Of all the rounds, and `began` of those that have ended.
        variance, broken: Of a chain's log weight in the last round, and the fewest constraints that one broke.
    """

    penalised: Penalised
    sampler: Sampler
    plan: Plan
    population: Population | None = None
    value: Measure | None = None
    marginals: Measure | None = None
    rounds: int = 0
    barren: int = 0
    work: float = 0.0
    seconds: float = 0.0
    began: float = 0.0
    variance: float = math.inf
    broken: float = math.inf


def _grown(state: Tempered, population: Population, clock: Clock) -> tuple[int, int]:
    """The next round's sweeps and size. Sweeps lessen the weights' variance, and chains weigh the modes."""
    sweeps, size = state.plan.sweeps, state.plan.size
    room = _ROUND_SHARE * clock.remaining / max(state.seconds - state.began, 1e-9)
    may_widen = size < _MOST_SIZE and 2 * size * _GROUPS * len(state.sampler.graph.unary) <= _MOST_STATES
    if room < 2:
        return math.ceil(sweeps * min(max(room, 1), 3 * room)), size
    if population.variance <= 1:
        return (sweeps, 2 * size) if may_widen and state.rounds % 3 != 2 else (2 * sweeps, size)
    if room < 4:
        return 2 * sweeps, size
    if (
        may_widen and population.variance > 0.75 * state.variance
    ):  # the chains freeze, so only resampling helps
        return 2 * sweeps, 2 * size
    return (4 if population.variance > 8 else 2) * sweeps, size


def _restored(saved: Saved) -> Measure:
    return Measure._make(np.asarray(saved[name])[()] for name in Measure._fields)


def _can_test(layout: Layout, known: Beliefs | None) -> bool:
    """Whether rough samples would displace only marginals that they show to be worse. Lifted ones are not compared."""
    return known is None or known.trust < Trust.ESTIMATE or known.layout.names is layout.names


@dataclass(frozen=True, kw_only=True)
class Tempering(Solver[Tempered]):
    """Anneals beside the bounds, for as long as its estimate or its marginals may become the best."""

    role: ClassVar[Role] = Role.SEARCH
    name: str = "tempering"
    measuring: ClassVar[float] = 0.125  # sweeps at temperature 1 for the marginals, to each one of cooling

    def init(self, work: Workspace, clock: Clock) -> Tempered | Refusal:
        graph = work.graph(clock, KINDS)
        potentials, entries = work.potentials(graph), sweep_entries(work, clock)
        is_slow = entries * LEGS * _GROUPS * host_pace(clock) > _FIRST_SHARE * clock.limit
        if (is_slow and entries > tuning.TEMPERED_ENTRIES) or not (sampler := sampler_of(graph, work, clock)):
            return Refusal("its sweeps would be slow")
        best_states = np.maximum.reduceat(potentials[graph.unary], graph.first_state[:-1])
        if not np.isfinite(potentials[graph.constant] + best_states).all():
            return Refusal("no world is possible")
        penalised = Penalised.of(graph, potentials)
        if penalised.constraints:
            sampler = penalised.sampler(penalised.first_penalty, clock)
        size = 2 ** int(np.log2(np.clip(_FIRST_STATES / _GROUPS / len(graph.sizes), 2, _FIRST_SIZE)))
        plan = Plan(Schedule.first(sampler, work.rng()), LEGS, size, penalised.first_penalty)
        return Tempered(penalised, sampler, plan)

    def step(
        self, state: Tempered, work: Workspace, progress: Progress, clock: Clock
    ) -> Step[Tempered] | Refusal:
        plan, sampler, begin = state.plan, state.sampler, clock.busy
        sweep = sampler.work * _GROUPS * plan.size
        legs = plan.schedule.legs(plan.sweeps, max(LEGS, math.ceil(plan.sweeps * sweep / _LEG_WORK)))
        first = len(state.population.legs) if state.population else 0
        rng = work.rng(self.role.value, state.rounds, first, 1)
        with clock.timing("optimise"):
            population = state.population or Population.hot(sampler, _GROUPS, plan.size, rng)
            for leg in legs[first : first + math.ceil(_STEP_WORK / (len(legs[0]) * sweep))]:
                population = population.cooled(sampler, leg, rng, clock)
            state = replace(state, population=population, seconds=state.seconds + clock.busy - begin)
            if population.coldness < 1:
                return Step(state, Bounds(), "estimate", hint=progress.guess)
            state = self._measured(state, population, rng, work, clock)
        if state.barren >= _BARREN_ROUNDS:
            return Refusal("its chains do not find their way to worlds that keep the hard constraints")
        return self._reported(state, work, progress, clock)

    def _measured(
        self, state: Tempered, population: Population, rng: np.random.Generator, work: Workspace, clock: Clock
    ) -> Tempered:
        """The state with a round's measures pooled, and the next round planned."""
        plan, penalised = state.plan, state.penalised
        kept = penalised.kept(population)
        value, marginals = measures.log_partition(kept), state.marginals
        broken = penalised.broken(population.states).min()
        barren = 0 if math.isfinite(value.variance) else state.barren + 1
        if broken > max(_FAR_BROKEN, state.broken / 2):
            barren = _BARREN_ROUNDS
        if not barren:
            sampler = sampler_of(work.graph(clock, KINDS), work, clock)
            assert sampler is not None
            most = _STEP_WORK / (sampler.work * len(kept.scores)) * max(1, 8 * self.measuring)
            ones = np.ones(math.ceil(min(self.measuring * plan.sweeps, most)))
            by_chain = sampler.sweep(kept.states, ones, rng, clock, marginals=True).marginals
            assert by_chain is not None
            marginals = measures.marginals(kept, by_chain).after(marginals)
        sampler, penalty = state.sampler, plan.penalty
        if (
            penalised.constraints
            and abs((wanted := penalised.next_penalty(penalty, population)) - penalty) > 0.2
        ):
            sampler, penalty = penalised.sampler(wanted, clock), wanted
        return replace(
            state,
            sampler=sampler,
            plan=Plan(population.schedule, *_grown(state, population, clock), penalty),
            population=None,
            value=value.after(state.value),
            marginals=marginals,
            rounds=state.rounds + 1,
            barren=barren,
            work=state.work + value.effort * sampler.work,
            began=state.seconds,
            variance=population.variance,
            broken=broken,
        )

    def _reported(self, state: Tempered, work: Workspace, progress: Progress, clock: Clock) -> Step[Tempered]:
        value, known = state.value, progress.bounds
        if value is None or value.value == -math.inf:
            return Step(state, Bounds(), "estimate", hint=progress.guess)
        if state.rounds < _TRIAL_ROUNDS:
            return Step(
                state, Bounds(estimate=Estimate(value.value, self.name)), "estimate", hint=progress.guess
            )
        # All the chains can miss a mode, and then agree. Only a bound shows that.
        is_refuted = abs(known.clipped(value.value) - value.value) > _REFUTED * value.error + SETTLED
        error = math.inf if is_refuted else value.error
        beliefs = None
        if (own := state.marginals) and math.isfinite(own.error) and not is_refuted:
            layout = work.layout(work.graph(clock, KINDS), clock)
            if own.error <= FAIRLY_SETTLED or _can_test(layout, known.marginals):
                beliefs = Beliefs(layout, own.value, self.name, Trust.ESTIMATE, error=own.error)
        bounds = Bounds(marginals=beliefs, estimate=Estimate(value.value, self.name, error))
        done, settled = self._verdict(state, bounds, known, clock)
        return Step(state, bounds, "estimate", done=done, hint=progress.guess, settled=settled)

    def _verdict(self, state: Tempered, own: Bounds, known: Bounds, clock: Clock) -> tuple[bool, bool]:
        """Whether to stop, and whether the marginals have settled."""
        assert state.value is not None
        error, spread = state.value.error, own.marginals.error if own.marginals else math.inf
        if error <= tuning.ACCURATE_NATS and spread <= SETTLED:
            return True, False
        # Noise falls as the root of the time, and the bias of degenerate weights as the time itself.
        growth = max(_ROUND_SHARE * 3 * clock.remaining / max(state.seconds, 1e-9), 1.0)
        reach = max(
            math.sqrt(state.value.variance / growth), max(state.value.bias, state.value.drift) / growth
        )
        rival = known.estimate.error if known.estimate and known.estimate.source != self.name else math.inf
        theirs = known.marginals
        leads = theirs is None or theirs.source == self.name or theirs.trust < Trust.ESTIMATE
        may_lead = math.isfinite(spread) and (leads or spread / math.sqrt(growth) < theirs.error)  # pyright: ignore
        is_beaten = math.isfinite(reach) and reach > min(rival, known.width / 2)
        return is_beaten and not may_lead, False

    def save(self, state: Tempered) -> Saved:
        saved: Saved = {**state.plan._asdict(), "schedule": np.array(state.plan.schedule)}
        pooled = {"value": state.value, "marginals": state.marginals}
        if all(each and math.isfinite(each.error) for each in pooled.values()):
            saved |= {name: each._asdict() for name, each in pooled.items() if each}
        return saved | {"rounds": state.rounds}

    def restore(self, state: Tempered, saved: Saved, work: Workspace, clock: Clock) -> Tempered:
        if "schedule" not in saved:
            return state
        plan = state.plan._replace(schedule=Schedule(*np.asarray(saved["schedule"])))
        if work.starts_warm or "value" not in saved:  # another model's measures say nothing of this one
            return replace(state, plan=plan)
        plan = plan._replace(
            sweeps=int(saved["value"]["sweeps"]), size=int(saved["size"]), penalty=float(saved["penalty"])
        )
        return replace(
            state,
            sampler=state.penalised.sampler(plan.penalty, clock)
            if state.penalised.constraints
            else state.sampler,
            plan=plan,
            value=_restored(saved["value"]),
            marginals=_restored(saved["marginals"]),
            rounds=int(saved["rounds"]),
        )


@dataclass(frozen=True, kw_only=True)
class MarginalTempering(Tempering):
    """Anneals until its groups agree on the marginals. It gives up once that looks like taking long.

    It goes on if it `is_last`, with no beam to follow, unless hard constraints may hold its chains back.
    """

    role: ClassVar[Role] = Role.ESTIMATE
    measuring: ClassVar[float] = 1.0
    is_last: bool = False

    def _verdict(self, state: Tempered, own: Bounds, known: Bounds, clock: Clock) -> tuple[bool, bool]:
        error = own.marginals.error if own.marginals else math.inf
        if error <= FAIRLY_SETTLED:
            return True, True
        if self.is_last and not state.penalised.constraints and own.marginals:
            return False, False
        growth = (error / FAIRLY_SETTLED) ** 2
        return growth * state.work > tuning.TEMPERED_WORK or (
            growth - 1
        ) * state.seconds > clock.remaining, False
