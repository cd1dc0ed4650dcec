"""The solvers for ln Z of an equivalence relation whose blocks are too large to be summed whole."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, totals
from lifted_jax._errors import Refusal
from lifted_jax._methods.partitions.blocks import blocks_within, greedy_merges
from lifted_jax._methods.partitions.chances import PairChances
from lifted_jax._methods.partitions.cuts import Cut, Messages
from lifted_jax._methods.partitions.model import PartitionModel, components, partition_model
from lifted_jax._methods.partitions.sampler import Counts, Sampler
from lifted_jax._methods.rules import stage as rules
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import FAIRLY_SETTLED, SETTLED, Bounds, Estimate, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Skipped, Solver, Step

_NAME = "partitions"
_STEP_WORK = 3e6  # items and pairs that the sampler passes over in a step, which is under a second
_DRAWS = 256, 2**22  # partitions that are kept for the pairs that are not listed, and items in them all
_FEW_ITEMS = 500  # All their pairs can have estimates of their own, which are better than counts of draws.
_PASSES = 3  # A cut takes about as long as this many sums over its blocks.


def partition_bounds(work: Workspace, clock: Clock) -> list[Solver]:
    """Blocks and a sampler, and then the sure pairs contracted and larger blocks, as far as the time allows."""
    if work.task != "sum" or partition_model(work, clock) is None:
        return []
    if work.problem.until == "marginals":
        return [_Blocks(), _Sampling()]
    cores = [_Cores(level=level) for level in tuning.SURE_PAIRS]
    # A small model leaves the time for the largest blocks to the ground methods.
    growths = tuning.BLOCK_GROWTHS[: None if rules.suits(work, clock) else 1]
    larger = [each(growth=growth) for growth in growths for each in (_Blocks, _Cores)]
    return [_Blocks(), _Cores(level=None), _Sampling(), *cores, *larger]


def partitions_suffice(work: Workspace, clock: Clock) -> list[Skipped]:
    """The last stage of a large equivalence relation, on whose triples the general methods would spend in vain."""
    is_last = work.task == "sum" and partition_model(work, clock) is not None and rules.suits(work, clock)
    return [Skipped("wmb", Refusal("the equivalence relation has too many triples"), is_last=True)] * is_last


class _Solved(NamedTuple):
    cut: Cut
    messages: Messages
    chances: PairChances


@dataclass(frozen=True, kw_only=True)
class _OnBlocks(Solver[None]):
    """A solver whose blocks take `growth` times the terms of the first ones."""

    role: ClassVar[Role] = Role.ALONE
    name: str = _NAME
    growth: int = 1

    def init(self, work: Workspace, clock: Clock) -> Refusal | None:
        entries = _PASSES * self.terms(work, clock) * tuning.ENTRIES_PER_SUBSET_TERM
        is_slow = self.growth > 1 and entries * host_pace(clock) > tuning.EXACT_SHARE * clock.remaining
        return Refusal("larger blocks would take too long") if is_slow else None

    def terms(self, work: Workspace, clock: Clock) -> float:
        return self.growth * max(tuning.FIRST_BLOCK_TERMS, tuning.FIRST_ITEM_TERMS * _model(work, clock).size)

    def cut(self, model: PartitionModel, work: Workspace, clock: Clock) -> Cut:
        return Cut.of(model, blocks_within(model, self.terms(work, clock), clock), clock)


def _model(work: Workspace, clock: Clock) -> PartitionModel:
    model = partition_model(work, clock)
    assert model is not None
    return model


@dataclass(frozen=True, kw_only=True)
class _Blocks(_OnBlocks):
    """Both bounds, and belief propagation's marginals and estimate."""

    def solved(self, work: Workspace, clock: Clock) -> _Solved:
        def build() -> _Solved:
            cut = self.cut(_model(work, clock), work, clock)
            messages = cut.messages(clock)
            return _Solved(cut, messages, cut.chances(messages.odds, clock))

        return work.once("first blocks", build, shared=False) if self.growth == 1 else build()

    def step(self, state: None, work: Workspace, progress: Progress, clock: Clock) -> Step[None]:
        with clock.timing("optimise"):
            cut, messages, chances = self.solved(work, clock)
            is_sure = not cut.is_tangled.any()
            marginals = chances.beliefs(cut.model, _NAME, Trust.ESTIMATE if is_sure else Trust.UPPER_BOUND)
            above = Bounds.above(*cut.upper(clock), _NAME, replace(marginals, merit=math.inf))
            bounds = merge(above, Bounds.below(*cut.lower(clock), _NAME))
        estimate = Estimate(max(messages.value, progress.bounds.lower), _NAME)
        return Step(None, replace(bounds, estimate=estimate), "blocks", done=True, settled=is_sure)


@dataclass(frozen=True, kw_only=True)
class _Cores(_OnBlocks):
    """A lower bound on the model in which some tangled items are held together, so that a block can hold a cluster.

    They are the pairs whose marginals are above a `level` or, with none, the clusters of a greedy search.
    """

    level: float | None = tuning.SURE_PAIRS[0]

    def step(self, state: None, work: Workspace, progress: Progress, clock: Clock) -> Step[None] | Refusal:
        first, known = _Blocks().solved(work, clock).cut, progress.bounds
        if first.loose < tuning.TANGLED_SHARE * known.width or known.marginals is None:
            return Refusal("the blocks cut no cluster that matters")
        model, marginals = first.model, known.marginals
        pairs = model.pairs[first.is_tangled[model.pairs].all(1)]
        with clock.timing("optimise"):
            if self.level is None:
                labels = np.where(first.is_tangled, greedy_merges(model, clock)[-1], ~np.arange(model.size))
            else:
                keys = model.first_key + classes(model.items)[0][pairs] @ np.array([len(model.items), 1])
                chances = marginals.probabilities[marginals.layout.first_state(model.name, keys) + 1]
                labels = components(model.size, pairs[chances > self.level])
            held = model.contracted(classes(labels)[1])
            if held.size == model.size or held.constant == -math.inf:
                return Refusal("no items can be held together")
            bounds = Bounds.below(*self.cut(held, work, clock).lower(clock), _NAME)
        if known.estimate and known.estimate.value < bounds.lower:
            bounds = replace(bounds, estimate=known.estimate._replace(value=bounds.lower))
        return Step(None, bounds, "lower", done=True)


@dataclass(frozen=True, eq=False)
class _Chains:
    """Chains on the tangled items, to which the strays from the other blocks are a gain for being alone.

    Attributes:
        choices: For each tangled item, one plus the odds of those strays.
        older, newer: The counts of the last two spans of steps. Each span is as long as all before it.
        draws: The latest partitions.
        until: The clock's time at which the other solvers are due.
    """

    sampler: Sampler
    choices: Floats
    labels: Ints
    older: Counts
    newer: Counts
    draws: Ints
    until: float
    steps: int = 0


@dataclass(frozen=True, kw_only=True)
class _Sampling(Solver[_Chains]):
    """Marginals from moves of items, where the blocks are tangled."""

    role: ClassVar[Role] = Role.ALONE
    name: str = _NAME

    def init(self, work: Workspace, clock: Clock) -> _Chains | Refusal:
        cut, messages, _ = _Blocks().solved(work, clock)
        if not (is_tangled := cut.is_tangled).any():
            return Refusal("no block needs sampling")
        strays = cut.strays[0]
        outer = messages.odds * ~is_tangled[strays[:, ::-1]]
        choices = 1 + totals(strays.ravel(), outer.ravel(), cut.model.size)[is_tangled]
        model = cut.model.among(is_tangled)
        if model.default > tuning.FAINT_PAIR and model.size <= _FEW_ITEMS:
            pairs = np.column_stack(np.triu_indices(model.size, 1))
            model = replace(model, pairs=pairs, scores=model.dense(np.arange(model.size))[*pairs.T])
        levels = greedy_merges(model, clock)
        start = levels[-1]
        sampler = Sampler.of(replace(model, alone=model.alone + np.log(choices)), levels)
        share = 1.0 if work.problem.until == "marginals" else tuning.PARTITION_SAMPLER_SHARE
        empty, until = sampler.no_counts(), clock.elapsed + share * clock.remaining
        return _Chains(sampler, choices, sampler.started(start), empty, empty, start[None][:0], until)

    def step(self, state: _Chains, work: Workspace, progress: Progress, clock: Clock) -> Step[_Chains]:
        sampler, labels, rng = state.sampler, state.labels.copy(), work.rng(state.steps)
        older, newer = state.older, Counts(*map(np.copy, state.newer))
        if state.steps.bit_count() == 1:
            older, newer = (newer if state.steps > 1 else older), sampler.no_counts()
        draws, most = [state.draws], max(min(_DRAWS[0], _DRAWS[1] // _model(work, clock).size), 1)
        rounds = max(math.ceil(_STEP_WORK / sampler.work), 2)
        with clock.timing("optimise"):
            for number in range(rounds):
                clock.check()
                sampler.move(labels, newer, rng)
                if (rounds - 1 - number) % (2 * sampler.sweep) == 0:
                    draws = [labels % sampler.model.size, *draws[: most // sampler.chains]]
        kept = np.concatenate(draws)[:most]
        state = replace(state, labels=labels, older=older, newer=newer, draws=kept, steps=state.steps + 1)
        found, error = _estimated(state)
        marginals = _with_blocks(state, found, _Blocks().solved(work, clock))
        is_ripe = state.steps * rounds >= tuning.PARTITION_SWEEPS * sampler.sweep and state.steps > 1
        settled = is_ripe and error < (FAIRLY_SETTLED if work.problem.until == "marginals" else SETTLED)
        done = settled or clock.elapsed > state.until
        bounds = Bounds(marginals=replace(marginals, error=max(error, 1e-12), merit=math.inf))
        return Step(state, bounds, "sample", done=done, settled=settled)


def _estimated(state: _Chains) -> tuple[PairChances, float]:
    """The tangled items' chances, and the standard error of those of the pairs that may be together."""
    moves, together, alone = map(np.add, state.older, state.newer)
    pairs, last = state.sampler.model.pairs, state.labels[0]
    seen = moves[:, pairs[:, 0]] + moves[:, pairs[:, 1]]
    count = np.maximum(seen.sum(0), 1)
    mean = np.where(seen.any(0), together.sum(0) / count, last[pairs[:, 0]] == last[pairs[:, 1]])
    variances = ((together - mean * seen) ** 2).sum(0) / count**2 * len(seen) / (len(seen) - 1)
    error = math.sqrt(variances.sum() / max(np.count_nonzero(mean > SETTLED), 1))
    return PairChances(pairs, mean, alone.sum(0) / np.maximum(moves.sum(0), 1)), error


def _with_blocks(state: _Chains, sampled: PairChances, solved: _Solved) -> Beliefs:
    """The marginals of the whole model: the sampler's where it ran, and else those of belief propagation."""
    cut, messages, chances = solved
    model, is_tangled, strays = cut.model, cut.is_tangled, cut.strays[0]
    items, alone, together = np.flatnonzero(is_tangled), chances.alone.copy(), chances.together.copy()
    alone[items] = sampled.alone / state.choices
    through = (alone[strays] * messages.odds * is_tangled[strays]).sum(1)
    own = together[len(together) - len(strays) :]
    own[:] = np.where(is_tangled[strays].any(1), through, own)
    kept = ~is_tangled[chances.pairs].all(1)
    pairs = np.concatenate([chances.pairs[kept], items[sampled.pairs]])
    draws = np.tile(np.arange(model.size, dtype=np.int32), (len(state.draws), 1))
    draws[:, items] = items[state.draws]
    whole = PairChances(pairs, np.append(together[kept], sampled.together), alone)
    return whole.beliefs(model, _NAME, Trust.ESTIMATE, draws)
