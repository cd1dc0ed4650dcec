"""Importance sampling for a model with recursive definitions: draw the other atoms, and derive the defined ones.

The proposal is the product of the drawn variables' unary tables. Every other table goes into a world's weight, and
the range of that weight gives the bounds. So they meet where nothing scores or constrains a defined atom.
"""

import copy
import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import logsumexp

from lifted_jax._arrays import Bools, Floats, Ints, find, join, runs, unique
from lifted_jax._errors import LimitError, Refusal, within_limits
from lifted_jax._ground.clauses import Grounder
from lifted_jax._ground.graph import Graph
from lifted_jax._ground.grounding import evidence_terms, listed_keys, theory_graph, weight_positions
from lifted_jax._ground.horn import NO, YES, Horn
from lifted_jax._ground.narrowing import narrow
from lifted_jax._ground.scoring import ground_entries, total
from lifted_jax._models.definitions import strata
from lifted_jax._numerics import allowance
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust, one_hot
from lifted_jax._solve.bounds import Bounds, Estimate, merge
from lifted_jax._solve.problem import GroundModel, Workspace
from lifted_jax._solve.solver import Progress, Role, Skipped, Solver, Step

_ROUND_ENTRIES = 4_000_000  # tables times worlds, which makes a round a fraction of a second
_MOST_WORLDS = 2**14  # in a round
_SUMMING = 64  # roundings in a sum of log-sums


def _too_few() -> LimitError:
    return LimitError(
        "the recursive rules are too wide to eliminate, and too few sampled worlds fit the evidence and the other "
        "formulas; use a smaller or narrower graph"
    )


@dataclass(eq=False)
class Derivations:
    """A model as a graph without its definitions, and their ground rules in the order in which they apply.

    Attributes:
        unary: The log tables by variable and state, padded with -inf.
        is_derived: By variable.
        has_served: Whether its samples have given a run an answer.
    """

    ground: GroundModel
    potentials: Floats
    rules: list[Horn]
    unary: Floats
    is_derived: Bools
    has_served: bool = False

    @property
    def graph(self) -> Graph:
        return self.ground.graph

    @property
    def batch(self) -> int:
        """The worlds in a round."""
        each = self.graph.tables + self.unary.size // 2 + sum(len(own.head) for own in self.rules) // 8
        return min(max(_ROUND_ENTRIES // each, 8), _MOST_WORLDS)

    def drawn(self, count: int, rng: np.random.Generator) -> Ints:
        """Columns of states from the proposal."""
        chances = np.exp(self.unary - logsumexp(self.unary, 1, keepdims=True))
        below = np.minimum(np.cumsum(chances, 1), 1.0)
        below[np.cumsum(chances[:, ::-1], 1)[:, ::-1] == chances] = 1.0  # no later state is possible
        uniform = rng.random((len(chances), count))
        return sum((uniform >= column[:, None] for column in below.T[:-1]), np.zeros(uniform.shape, np.int64))

    def log_weights(self, worlds: Ints, clock: Clock) -> Floats:
        """Fills in the defined atoms of these worlds, and gives the scores that the proposal leaves out."""
        is_kept = np.ones(worlds.shape[1], bool)
        for own in self.rules:
            truths = own.derived(worlds[find(self.graph.keys, own.conditions)] == 1, clock)
            worlds[find(self.graph.keys, own.keys[own.literals >= 0])] = truths[own.literals >= 0]
            is_kept &= truths[own.literals == YES].all(0) & ~truths[own.literals == NO].any(0)
        entries = ground_entries(self.graph, self.potentials, worlds)
        entries[np.flatnonzero(~self.is_derived)] = 0.0
        return np.where(is_kept, entries.sum(0), -np.inf)

    def exact_worlds(self, count: int, rng: np.random.Generator, clock: Clock) -> Ints:
        """Columns of states from the model, by rejection."""
        most, kept, start = sum(float(own.max(1).sum()) for own in self._weighing), [], clock.elapsed
        while (found := sum(own.shape[1] for own in kept)) < count:
            if (
                len(kept) >= tuning.DERIVING_ROUNDS
                and (clock.elapsed - start) * (count - found) > found * clock.remaining
            ):
                raise _too_few()
            worlds = self.drawn(self.batch, rng)
            kept.append(worlds[:, self.log_weights(worlds, clock) > most - rng.exponential(size=self.batch)])
        return np.hstack(kept)[:, :count]

    @property
    def _weighing(self) -> list[Floats]:
        """The tables that the proposal leaves out, one a row."""
        blocks = self.graph.blocks
        wide = [
            self.potentials[own.templates].reshape(len(own.templates), -1)[own.template] for own in blocks
        ]
        return [self.unary[self.is_derived, :2], *wide]

    def proposal_terms(self, summing: bool) -> Floats:
        """The terms of the proposal's own value."""
        tops = logsumexp(self.unary, 1) if summing else self.unary.max(1)
        return np.append((self.graph.copies * tops)[~self.is_derived], self.potentials[self.graph.constant])

    def range(self, summing: bool) -> Bounds:
        """The proposal's value, with the largest and the least that a world's log weight can be."""
        tables = self._weighing

        def side(terms: list[Floats]) -> tuple[float, float, str]:
            flat = join([self.proposal_terms(summing), *terms], np.float64)
            size = float(np.abs(flat[np.isfinite(flat)]).sum()) + float(self.graph.copies.sum())
            return float(flat.sum()), allowance(_SUMMING, size, float(flat.sum()), 0.0), DerivingSampler.name

        upper = Bounds.above(*side([own.max(1) for own in tables]))
        if not summing or any(
            (own.literals < 0).any() for own in self.rules
        ):  # evidence can reject any world
            return upper
        return merge(upper, Bounds.below(*side([own.min(1) for own in tables])))


def _derivations(work: Workspace, clock: Clock) -> Derivations | Refusal:
    assert work.atoms is not None
    atoms, hard = copy.copy(work.atoms), len(work.values) - 1
    theory, grounder = atoms.theory, Grounder(atoms, hard, clock)
    # A definition of a `!` predicate stays as its completion.
    clauses = [own for own in theory.formulas if own.defines and not theory.predicates[own.defines].exclusive]
    weighted = zip(theory.formulas, weight_positions(theory, hard, multiplied=True), strict=True)
    derived = {(own.tree, own.place) for own in clauses}  # a rule with no body is an ordinary formula too
    grounder.add_formulas(pair for pair in weighted if (pair[0].tree, pair[0].place) not in derived)
    rules = [
        grounder.horn(own, grounder.unquantified) for own in strata(c for c in clauses if not c.is_support)
    ]
    defined = join(own.keys[own.literals >= 0] for own in rules)
    terms = [*grounder.terms, *evidence_terms(atoms, hard)]
    keys = listed_keys([defined, *(own.conditions for own in rules)], terms, clock)
    graph = narrow(theory_graph(atoms, terms, keys, hard + 1, {}, clock), clock=clock)
    potentials = work.potentials(graph)
    unary = np.full((len(graph.sizes), graph.sizes.max(initial=2)), -np.inf)
    unary[runs(0, graph.sizes)] = potentials[graph.unary]
    if not np.isfinite(unary.max(1)).all() or potentials[graph.constant] == -np.inf:
        return Refusal("a variable has no possible state")
    return Derivations(
        GroundModel(graph, atoms), potentials, rules, unary, np.isin(graph.keys, unique(defined))
    )


def _needs_unrolling(work: Workspace, clock: Clock) -> bool:
    assert work.atoms is not None
    grounder = Grounder(work.atoms, len(work.values) - 1, clock)
    grounder.may_unroll = False
    recursive = [(own, grounder.hard) for own in work.atoms.theory.formulas if own.recursive]
    return isinstance(within_limits(grounder.add_formulas, recursive), Refusal)


def must_derive(work: Workspace, clock: Clock) -> bool:
    """Whether the ground graph would hold the stages of an iteration, on which messages and flips are of no use."""
    if not (work.atoms and work.atoms.theory.recursive):
        return False
    return work.once("needs unrolling", lambda: _needs_unrolling(work, clock))


def deriving_suits(work: Workspace, clock: Clock) -> bool:
    """Whether the sampler is the only way, or all its worlds weigh alike so that its bounds meet."""
    if work.task == "mmap" or not (work.atoms and work.atoms.theory.recursive):
        return False
    found = derivations(work, clock)
    return must_derive(work, clock) or (
        not isinstance(found, Refusal) and found.range(True).within(1e-6, False)
    )


def deriving_is_last(work: Workspace, clock: Clock) -> list[Skipped]:
    """The stage that ends such a model's run, with a refusal if too few of the sampler's worlds have counted."""
    if not must_derive(work, clock) or work.task == "mmap":
        return []
    if isinstance(found := derivations(work, clock), Refusal):
        raise found.error()
    if not found.has_served:
        raise _too_few()
    return [Skipped("wmb", Refusal("the recursive rules are too wide"), is_last=True)]


def derivations(work: Workspace, clock: Clock) -> Derivations | Refusal:
    return work.once("derivations", lambda: within_limits(_derivations, work, clock), shared=False)


@dataclass(frozen=True, eq=False)
class Weighted:
    """The logs of the sums of some rounds' weights and of their squares, and the weighted mean of the states."""

    rounds: int = 0
    log_sum: float = -math.inf
    log_squares: float = -math.inf
    mean: Floats | float = 0.0

    @property
    def effective(self) -> float:
        """The effective sample size."""
        return math.exp(2 * self.log_sum - self.log_squares) if self.log_sum > -math.inf else 0.0

    def after(self, worlds: Ints, log_weights: Floats, sizes: Ints) -> "Weighted":
        if log_weights.max() == -np.inf:
            return replace(self, rounds=self.rounds + 1)
        log_sum = float(np.logaddexp(self.log_sum, np.logaddexp.reduce(log_weights)))
        shares = np.exp(log_weights - log_sum)
        by_state = np.column_stack([(worlds == state) @ shares for state in range(sizes.max())])
        mean = self.mean * math.exp(self.log_sum - log_sum) + by_state[runs(0, sizes)]
        return Weighted(
            self.rounds + 1,
            log_sum,
            float(np.logaddexp(self.log_squares, np.logaddexp.reduce(2 * log_weights))),
            mean,
        )


@dataclass(frozen=True, kw_only=True)
class DerivingSampler(Solver[Weighted]):
    """Samples until the marginals are accurate, or gives up once too few of its worlds count."""

    role: ClassVar[Role] = Role.ALONE
    name: str = "deriving"

    def init(self, work: Workspace, clock: Clock) -> Weighted | Refusal:
        found = derivations(work, clock)
        return found if isinstance(found, Refusal) else Weighted()

    def step(self, state: Weighted, work: Workspace, progress: Progress, clock: Clock) -> Step[Weighted]:
        model, summing = derivations(work, clock), work.task == "sum"
        assert isinstance(model, Derivations)
        graph, worlds = model.graph, model.drawn(model.batch, work.rng(state.rounds))
        if not summing:
            worlds[:, 0] = model.unary.argmax(1)
        log_weights, layout = model.log_weights(worlds, clock), Layout(model.ground, graph.first_state)
        state, bounds = state.after(worlds, log_weights, graph.sizes), model.range(summing)

        scores = log_weights + np.take_along_axis(model.unary, worlds, 1)[~model.is_derived].sum(0)
        if scores.max() > -np.inf:
            best = worlds[:, [scores.argmax()]]
            score = total([ground_entries(graph, model.potentials, best), model.potentials[[graph.constant]]])
            witness = Beliefs(layout, one_hot(graph.sizes, best[:, 0]), self.name)
            bounds = merge(bounds, Bounds.below(*score, self.name, witness))
        model.has_served |= not summing and state.effective > 0
        is_tried = state.rounds >= tuning.DERIVING_ROUNDS
        if not summing or state.effective < tuning.FEWEST_DERIVED:
            return Step(state, bounds, "sample", done=is_tried)
        count, error = state.rounds * model.batch, 0.5 / math.sqrt(state.effective)
        value = float(model.proposal_terms(True).sum()) + state.log_sum - math.log(count)
        estimate = Estimate(value, self.name, math.sqrt(max(1 / state.effective - 1 / count, 0.0)))
        marginals = Beliefs(layout, np.asarray(state.mean), self.name, Trust.ESTIMATE, error=error)
        model.has_served = True
        done = state.effective >= tuning.ENOUGH_DERIVED
        return Step(
            state, replace(bounds, marginals=marginals, estimate=estimate), "sample", done=done, settled=done
        )
