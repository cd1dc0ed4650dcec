"""The decomposition bound on one lifted structure, and its optimisation a phase at a time."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints
from lifted_jax._errors import unsatisfiable
from lifted_jax._lift.lifting import Lifted
from lifted_jax._lift.splitting import Regrets
from lifted_jax._methods.decomposition import slabs
from lifted_jax._methods.decomposition.assembly import Assembly
from lifted_jax._methods.decomposition.circuit.assembly import assemble
from lifted_jax._methods.decomposition.circuit.decoding import decode
from lifted_jax._methods.decomposition.circuit.program import CircuitProgram
from lifted_jax._methods.decomposition.circuit.sizes import largest_entry
from lifted_jax._methods.decomposition.descent import Descent
from lifted_jax._methods.decomposition.program import Capacity
from lifted_jax._methods.decomposition.relaxation import Decomposed, DenselyDecomposed
from lifted_jax._methods.decomposition.rounding import Magnitudes
from lifted_jax._methods.decomposition.warm_start import ShiftsAndWeights, even_start, inherit
from lifted_jax._numerics import MARGINAL_TOLERANCE, allowance, is_log_zero
from lifted_jax._objectives.phase import Optimizer
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, Layout, NamedGraph, Trust
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Saved

_FIRST_FLOOR, _LEAST_FLOOR = 0.02, 1e-12  # under the Hölder weights
_UNFITTED_FLOOR = 1e-3
_COLD = 1e-13  # the temperature at which a maximum is reported
_WORTH_A_PHASE = 0.25  # of what the first phase on a structure gained
# The residual, as a share of a phase's gain, at which a structure is optimised well enough to be split.
_TOLERANCE = 3e-4


@dataclass(frozen=True, eq=False)
class Continuation:
    """The smoothing of the bound, and the progress that decides when to lower it or to refine.

    Attributes:
        weight_floor: Under each Hölder weight.
        temperature: Of the maximised variables.
        steps: Phases on all the structures so far.
        phases: On this structure.
        smooth: The best value of the smoothed bound.
        gain, first_gain: In the last phase, and in the first on this structure.
    """

    weight_floor: float = _FIRST_FLOOR
    temperature: float = 1.0
    steps: int = 0
    phases: int = 0
    smooth: float = math.inf
    gain: float = math.inf
    first_gain: float = math.inf

    @property
    def stale(self) -> bool:
        return self.phases > 1 and self.gain <= _WORTH_A_PHASE * self.first_gain


@dataclass(frozen=True, eq=False)
class LiftedBound:
    """A structure with its parameters. It is the state of every solver of this family.

    Attributes:
        named: The graph that was lifted, with its names.
        member: Of each of its variables.
        maximised: By node.
        final_cost: About the most entries that refining can reach.
        finest: Whether the structure will change no more.
        upper: The best value so far.
        upper_at_refining: That value when this structure was made.
    """

    named: NamedGraph
    member: Ints
    assembly: Assembly
    magnitudes: Magnitudes
    descent: Descent
    maximised: Bools
    final_cost: float
    finest: bool
    continuation: Continuation = Continuation()
    upper: float = math.inf
    upper_at_refining: float = math.inf
    finished: bool = False
    seconds_to_split: float = 0.0  # the last time

    @property
    def lifted(self) -> Lifted:
        return self.assembly.lifted

    @property
    def cost(self) -> int:
        return self.lifted.cost

    @property
    def node(self) -> Ints:
        """The node of each of the graph's variables."""
        return self.lifted.member_node[self.member]

    @property
    def layout(self) -> Layout:
        return Layout(self.named, self.lifted.first_state[self.member])

    @property
    def exact(self) -> bool:
        """Whether nothing was relaxed."""
        return not len(self.descent.parameters.shifts)

    def temperatures(self, temperature: float) -> Floats:
        return np.where(self.maximised, temperature, 1.0)

    def regrets(self) -> Regrets:
        """What each member loses by being tied to its node."""
        if not self.continuation.steps:
            return Regrets(*np.zeros((4, len(self.lifted.member_node))))
        univariate = self.descent.parameters.univariate[self.assembly.member_univariate]
        tempered = univariate * self.temperatures(self.continuation.temperature)[self.lifted.member_node]
        return Regrets.of(self.lifted, self.descent.log_conditional[self.assembly.member_entries], tempered)

    def relaxation(self) -> Decomposed:
        # Near 0 the floor leaves corners, where neither L-BFGS nor implicit derivatives do well.
        weighting = self.assembly.program.weighting
        relaxed = max(weighting.copies[np.unique(weighting.weight_node)].sum(), 10.0)
        fitted = max(self.continuation.weight_floor, 1e-3 / relaxed)
        floor = fitted if self.continuation.steps else min(_UNFITTED_FLOOR, 10 / relaxed)
        kind = Decomposed if isinstance(self.assembly.program, CircuitProgram) else DenselyDecomposed
        return kind(self.assembly, self.magnitudes, self.layout, self.descent.parameters, floor)

    def save(self) -> Saved:
        smoothing = {
            "weight_floor": self.continuation.weight_floor,
            "temperature": self.continuation.temperature,
        }
        return vars(self.descent.parameters) | smoothing

    def restored(self, saved: Saved, work: Workspace) -> "LiftedBound":
        """This bound with saved parameters, if they are for this structure."""
        arrays = vars(self.descent.parameters)
        if any(saved[name].shape != array.shape for name, array in arrays.items()):
            return self
        descent = replace(self.descent, parameters=ShiftsAndWeights(*(saved[name] for name in arrays)))
        if (
            work.starts_warm
        ):  # the optimum has moved, and a bound that is no longer smoothed would stall on the way
            return replace(self, descent=descent)
        continuation = Continuation(float(saved["weight_floor"]), float(saved["temperature"]))
        return replace(self, descent=descent, continuation=continuation)


def _assembled(lifted: Lifted, finest: bool, work: Workspace) -> Assembly:
    alone = work.problem.mesh is None and not work.problem.stacked
    return slabs.lay_out(lifted) if alone and slabs.suits(lifted, finest) else assemble(lifted)


def begin(
    work: Workspace,
    named: NamedGraph,
    lifted: Lifted,
    member: Ints,
    optimizer: Optimizer = None,
    *,
    final_cost: float = 0.0,
    finest: bool = True,
    capacity: Capacity | None = None,
) -> LiftedBound:
    """The bound at even weights and no shifts. A `capacity` that serves is kept, to spare a compilation."""
    assembly = _assembled(lifted, finest, work)
    growth = 1.0 if finest else final_cost / lifted.cost
    descent = Descent.at(work, assembly, even_start(assembly.program), optimizer, capacity, growth)
    maximised = _maximised_nodes(work, named, lifted, member)
    magnitudes = Magnitudes.of(assembly)
    return LiftedBound(named, member, assembly, magnitudes, descent, maximised, final_cost, finest)


def refined(
    bound: LiftedBound,
    work: Workspace,
    named: NamedGraph,
    lifted: Lifted,
    member: Ints,
    parent: Ints,
    finest: bool,
) -> LiftedBound:
    """The bound on a finer structure, whose nodes have these parents, at parameters that make it no higher."""
    assembly = _assembled(lifted, finest, work)
    old = bound.descent
    parameters = inherit(assembly, parent, bound.assembly, old.parameters)
    growth = 1.0 if finest else bound.final_cost / lifted.cost
    # A lower floor lets every inherited weight stay as it is.
    floor = max(0.9 * bound.continuation.weight_floor, _LEAST_FLOOR)
    return replace(
        bound,
        named=named,
        member=member,
        assembly=assembly,
        magnitudes=Magnitudes.of(assembly),
        descent=Descent.at(work, assembly, parameters, old.optimizer, old.capacity, growth),
        maximised=_maximised_nodes(work, named, lifted, member),
        finest=finest,
        continuation=replace(bound.continuation, weight_floor=floor, phases=0),
        upper_at_refining=bound.upper,
    )


def _maximised_nodes(work: Workspace, named: NamedGraph, lifted: Lifted, member: Ints) -> Bools:
    maximised = np.zeros(len(lifted.sizes), bool)
    if work.task != "sum":
        maximised[lifted.member_node[member]] = work.maximised(named.graph)
    return maximised


def optimise(bound: LiftedBound, work: Workspace, source: str, clock: Clock) -> tuple[LiftedBound, Bounds]:
    """One phase. The very first only evaluates the bound. The marginals are beliefs for any task."""
    continuation = bound.continuation
    # A phase starts L-BFGS afresh, so those on the last structure are long.
    longer = min(2**continuation.phases, 4) if bound.finest else 1
    budget = int(np.clip(5e6 / bound.descent.work, 30, 100)) * longer if continuation.steps else 1
    floor = continuation.weight_floor
    tolerance = 0.0 if bound.finest else _TOLERANCE
    warm = bound.descent.improve(
        budget, bound.temperatures(continuation.temperature), floor, clock, tolerance
    )
    cold = warm.improve(1, bound.temperatures(_COLD), floor, clock) if bound.maximised.any() else warm
    if is_log_zero(cold.value):
        raise unsatisfiable()
    if not math.isfinite(cold.value):
        raise FloatingPointError(f"the decomposition bound came out as {cold.value}")

    before = bound.upper
    bound = replace(bound, descent=warm, upper=min(before, cold.value), finest=bound.finest or bound.exact)
    bound = _continued(bound, warm.value - cold.value, before - bound.upper)
    if warm.converged and not bound.finest and bound.continuation.phases == 1:
        # A second phase would only show that there is no more to gain.
        bound = _continued(bound, warm.value - cold.value, 0.0)
    if bound.exact and (work.task == "sum" or continuation.temperature < 0.01):
        bound = replace(bound, finished=True)

    potentials = work.potentials(bound.lifted)
    gains = bound.magnitudes.gains(potentials)
    rounding = float(bound.magnitudes.allowance(gains, potentials, warm.parameters.shifts, cold.value))
    beliefs = Beliefs(bound.layout, _beliefs(bound), source, Trust.UPPER_BOUND, merit=-bound.upper)
    if bound.exact and work.task == "sum":
        assert isinstance(bound.assembly.program, CircuitProgram)
        sorted_rows = bound.assembly.program.sorted_rows
        roundings = bound.magnitudes.roundings
        is_precise = (
            rounding < MARGINAL_TOLERANCE
            or allowance(roundings, largest_entry(sorted_rows, potentials), 0, 0) < MARGINAL_TOLERANCE
        )
        beliefs = replace(beliefs, trust=Trust.EXACT if is_precise else Trust.ESTIMATE)
        return bound, Bounds.around(cold.value, rounding, source, beliefs)
    return bound, Bounds.above(cold.value, rounding, source, beliefs)


def _beliefs(bound: LiftedBound) -> Floats:
    descent = bound.descent
    weights = descent.parameters.weights
    beliefs = bound.assembly.marginals(descent.beliefs, descent.mismatch, weights)
    if bound.maximised.any() and bound.lifted.tree:
        return 0.2 * beliefs + 0.8 * decode(bound.assembly, descent.log_conditional, *weights)
    return beliefs


def _continued(bound: LiftedBound, warmth: float, cold_gain: float) -> LiftedBound:
    """Lowers the floor, and the temperature, once they cost more than optimising gains.

    `warmth` is what the temperature adds to the bound, and `cold_gain` what the phase gained without it.
    """
    old = bound.continuation
    descent = bound.descent
    if not old.steps:
        return replace(bound, continuation=replace(old, steps=1, smooth=descent.value))
    phases = old.phases + 1
    smooth_gain = old.smooth - descent.value
    smooth = min(old.smooth, descent.value)
    gain = max(min(smooth_gain, max(cold_gain, 0.0) + warmth), 0.0)
    first_gain = gain if phases == 1 else old.first_gain
    worth = max(gain, 1e-9, 0.0 if bound.finest else 0.3 * first_gain)

    floor = old.weight_floor
    if descent.floor_cost > worth and phases > 1:
        floor = max(floor / float(np.clip(descent.floor_cost / worth, 1.5, 5)), _LEAST_FLOOR)
    temperature = old.temperature
    if warmth > 3 * min(worth, smooth_gain) and (bound.finest or phases > 1):
        temperature = max(temperature / 2.5, _COLD)
        smooth = descent.value - 0.5 * warmth
        gain = max(gain, 0.1 * warmth * bound.finest)

    negligible = 1e-6 + 1e-14 * abs(bound.upper)
    settled = gain <= negligible and (descent.floor_cost <= negligible or floor <= _LEAST_FLOOR)
    continuation = Continuation(floor, temperature, old.steps + 1, phases, smooth, gain, first_gain)
    return replace(bound, continuation=continuation, finished=bound.finest and phases > 1 and settled)
