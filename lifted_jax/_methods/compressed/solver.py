"""The solver that doubles the bond of a compressed contraction until two rounds agree."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from lifted_jax._arrays import Floats, join, runs, starts
from lifted_jax._errors import Refusal
from lifted_jax._ground.graph import Graph
from lifted_jax._methods.compressed.boundaries import Contraction, Lost
from lifted_jax._methods.compressed.sweeps import Sweep, find_sweeps
from lifted_jax._methods.compressed.transfers import Transfers, Weights, transfers_of, weights_of
from lifted_jax._numerics import precision
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import table_seconds
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import FAIRLY_SETTLED, SETTLED, Bounds, merge
from lifted_jax._solve.estimates import Estimate
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_STEP_SECONDS = 1.2
_TELLING = 0.02  # An error in the marginals that belief propagation seldom beats on such graphs.
_TABLES_A_VARIABLE = 6  # The first two rounds take as long for a variable as Python does for these.
_GROWTH = 3.0  # Of the time from one round to the next: 1.3 while it is Python's, and up to 8 later.
_TENSOR_BONDS = 12  # Times the bond squared: a pass holds three tensors, each with one bond 4 times as large.
_BARREN_ROUNDS = 3  # In a row that fail to halve the error, which rounding then causes and no bond will cure.


class Round(NamedTuple):
    """What one bond gave. `discarded` is the mean of its two sweeps' losses."""

    value: float
    discarded: float
    marginals: Floats

    @property
    def doubt(self) -> float:
        """The error that its own truncations suggest, which is of second order in them while they are small."""
        return min(self.discarded, self.discarded**2)


@dataclass(frozen=True, eq=False)
class Rounds:
    """The rounds so far, which take the two sweeps in turn.

    Attributes:
        seconds: Spent on the present round.
        error: The least that has been reported.
        barren: The rounds since it was last halved.
    """

    weights: Weights
    sweeps: tuple[Sweep, Sweep]
    contraction: Contraction
    transfers: tuple[Transfers, ...] = ()
    count: int = 0
    seconds: float = 0.0
    last: Round | None = None
    error: float = math.inf
    barren: int = 0


def _finished(graph: Graph, weights: Weights, transfers: Transfers, contraction: Contraction) -> Round:
    sizes, marginals = graph.sizes[transfers.variables], weights.alone.copy()
    terms, first = join(contraction.terms, float), starts(sizes)[:-1]
    owner, states = runs(graph.first_state[transfers.variables], sizes)
    # A truncation can leave a term of the wrong sign.
    terms = np.maximum(terms * np.sign(np.add.reduceat(terms, first))[owner], 1e-300)
    marginals[states] = terms / np.add.reduceat(terms, first)[owner]
    marginals[np.concatenate(weights.roots) == 0] = 0.0
    return Round(weights.constant + contraction.value, sum(contraction.losses) / 2, marginals)


def _fits(graph: Graph, transfers: Transfers, bond: int) -> bool:
    entries = bond**2 * (int(graph.sizes[transfers.variables].sum()) + _TENSOR_BONDS * transfers.largest)
    return entries <= tuning.COMPRESSED_ENTRIES


@dataclass(frozen=True, kw_only=True)
class Compressed(Solver[Rounds]):
    """Estimates ln Z and the marginals of a model whose graph is roughly a surface. It gives no bound.

    The error is the distance between two rounds, whose sweeps cross, or what the truncations suggest if that is more.
    """

    role: ClassVar[Role] = Role.SEARCH
    name: str = "compressed"
    most_seconds: float = math.inf  # for the first two rounds, or any later one

    def init(self, work: Workspace, clock: Clock) -> Rounds | Refusal:
        graph = work.narrow(clock)
        if _TABLES_A_VARIABLE * np.count_nonzero(graph.degrees) * table_seconds(clock) > self._allowed(clock):
            return Refusal("its sweeps would take too long")
        if (sweeps := work.once("sweeps", lambda: find_sweeps(graph, clock))) is None:
            return Refusal("the graph is not flat")
        weights = weights_of(graph, work.potentials(graph))
        return Rounds(weights, sweeps, Contraction(tuning.COMPRESSED_BOND))

    def step(
        self, state: Rounds, work: Workspace, progress: Progress, clock: Clock
    ) -> Step[Rounds] | Refusal:
        """Goes on from round to round, since a small model's are over before the next solver could be loaded."""
        until, found = clock.elapsed + _STEP_SECONDS, Bounds()
        while isinstance(step := self._worked(state, work, progress, clock), Step):
            state, found = step.state, merge(found, step.bounds)
            # Near the limit an answer is handed over. A first round has none yet, and so goes on.
            is_late = clock.remaining < 2 * _STEP_SECONDS and state.count > 0
            if step.done or clock.elapsed > until or is_late:
                return replace(step, bounds=found)
        return Step(state, found, "estimate", done=True) if found.estimate else step

    def _worked(
        self, state: Rounds, work: Workspace, progress: Progress, clock: Clock
    ) -> Step[Rounds] | Refusal:
        """Works until a round ends, or for a part of a step."""
        graph, turn, begin = work.narrow(clock), state.count % 2, clock.elapsed
        if turn == len(state.transfers):
            made = transfers_of(state.weights, state.sweeps[turn], clock)
            state = replace(state, transfers=(*state.transfers, made))
        transfers = state.transfers[turn]
        if not _fits(graph, transfers, state.contraction.bond):
            return Refusal("its boundaries would take too much memory")
        try:
            with threadpool_limits(1, "blas"):  # threads only slow such small matrices
                contraction = state.contraction.continued(transfers, _STEP_SECONDS / 2, clock)
        except Lost:
            return self._after(state, Bounds(), math.inf, False, clock)
        state = replace(state, contraction=contraction, seconds=state.seconds + clock.elapsed - begin)
        if not contraction.is_over(transfers):
            left = state.seconds * (2 * len(transfers.forward) / contraction.levels - 1)
            if left > self._allowed(clock):
                return Refusal("its sweeps would take too long")
            return Step(state, Bounds(), "estimate")
        new = _finished(graph, state.weights, transfers, contraction)
        last, state = state.last, replace(state, last=new)
        if last is None:  # nothing has checked these yet, so any other estimate displaces them
            rough = Beliefs(work.layout(graph, clock), new.marginals, self.name, Trust.MEAN_FIELD)
            bounds = Bounds(estimate=Estimate(new.value, self.name, math.inf), marginals=rough)
            return self._after(state, bounds, math.inf, False, clock)
        # The larger bond is better, unless its sweep met a mode that was lost to rounding.
        best = last if new.doubt > max(last.doubt, SETTLED) else new
        error = max(abs(new.value - last.value), best.doubt, precision(best.value))
        # Both rounds can be sure of a wrong state, if they have discarded much.
        spread = max(
            math.sqrt(np.mean((new.marginals - last.marginals) ** 2)), min(best.doubt, 1.0) / 100, 1e-12
        )
        beliefs = Beliefs(work.layout(graph, clock), best.marginals, self.name, Trust.ESTIMATE, error=spread)
        if spread <= _TELLING:  # they outrank estimates on other layouts, which cannot be compared with them
            beliefs = replace(beliefs, weighs_modes=True, merit=math.inf)
        bounds = Bounds(estimate=Estimate(best.value, self.name, error), marginals=beliefs)
        if work.problem.until == "marginals":
            is_enough = spread <= FAIRLY_SETTLED
        else:
            rival = progress.bounds.estimate
            # A round divides the error by a hundred at best, until it is small.
            is_beaten = rival is not None and rival.source != self.name and 100 * rival.error < error
            is_enough = (error <= tuning.COMPRESSED_NATS and spread <= SETTLED) or (
                is_beaten and state.count > 1
            )
        step = self._after(state, bounds if error <= state.error else Bounds(), error, is_enough, clock)
        return replace(step, settled=spread <= FAIRLY_SETTLED and work.problem.until == "marginals")

    def _allowed(self, clock: Clock) -> float:
        return min(tuning.COMPRESSED_SHARE * clock.remaining, self.most_seconds)

    def _after(
        self, state: Rounds, bounds: Bounds, error: float, is_enough: bool, clock: Clock
    ) -> Step[Rounds]:
        """The step that ends a round, and starts the next if that may gain enough in the time."""
        barren = 0 if error < state.error / 2 else state.barren + (state.count > 0)
        is_slow = state.count > 0 and _GROWTH * state.seconds > self._allowed(clock)
        after = replace(
            state,
            contraction=Contraction(2 * state.contraction.bond),
            count=state.count + 1,
            seconds=0.0,
            error=min(error, state.error),
            barren=barren,
        )
        done = is_enough or is_slow or barren >= _BARREN_ROUNDS
        return Step(replace(after, transfers=()) if done else after, bounds, "estimate", done=done)


@dataclass(frozen=True, kw_only=True)
class CompressedMarginals(Compressed):
    """Runs to its end before cruder marginals can be taken for settled."""

    role: ClassVar[Role] = Role.ALONE
