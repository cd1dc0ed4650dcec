"""The exact engine for an equivalence relation that falls into small blocks."""

import math
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._errors import Refusal
from lifted_jax._methods.exact.engine import Engine, Need
from lifted_jax._methods.partitions.blocks import batches
from lifted_jax._methods.partitions.chances import PairChances
from lifted_jax._methods.partitions.model import PartitionModel, components, partition_model
from lifted_jax._methods.partitions.subsets import MOST_ITEMS, Subsets, terms
from lifted_jax._numerics import MARGINAL_TOLERANCE, ROUNDING, precision
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Trust
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Step

_NEGLIGIBLE = (
    precision(0.0) / 5
)  # nats, that the listed pairs between blocks may add to ln Z, and the others too
_ONE_BLOCK = 10  # No more items than these are worth splitting.


@dataclass(frozen=True, eq=False)
class BlockPlan:
    """Blocks between which no pair matters.

    Attributes:
        strongest: The best score of a pair that lies between blocks.
        slack: The most that such pairs add to the value.
    """

    model: PartitionModel
    labels: Ints
    strongest: float
    slack: float

    @staticmethod
    def of(model: PartitionModel, maximising: bool, only_best: bool) -> "BlockPlan":
        """The finest blocks. A best partition needs no cluster that is held together by pairs that do not gain."""
        squares = len(model.items) ** 2 / 2
        listed, unlisted = (
            0.0 if only_best else math.log(_NEGLIGIBLE / count) for count in (len(model.pairs) + 1, squares)
        )
        is_full = len(model.pairs) == model.size * (model.size - 1) // 2
        default = -math.inf if is_full else model.default
        if default > unlisted or model.size <= _ONE_BLOCK:
            return BlockPlan(model, np.zeros(model.size, np.int64), -math.inf, 0.0)
        labels = components(model.size, model.pairs[model.scores > listed])
        between = model.scores[labels[model.pairs[:, 0]] != labels[model.pairs[:, 1]]]
        default = default if labels.any() else -math.inf
        slack = 0.0 if maximising else float(np.exp(between).sum()) + squares * math.exp(default)
        return BlockPlan(model, labels, between.max(initial=default), slack)

    @property
    def cost(self) -> float:
        return terms(np.bincount(self.labels)) * tuning.ENTRIES_PER_SUBSET_TERM

    def tables(self, members: Ints, maximising: bool, clock: Clock) -> Subsets:
        return Subsets.of(self.model.dense(members), self.model.alone[members], maximising, clock)

    def total(self, values: list[tuple[float, float]]) -> tuple[float, float]:
        """The model's value and its allowance, from those of each batch."""
        value = math.fsum([self.model.constant, *(own for own, _ in values)])
        rounding = 2 * ROUNDING * (abs(value) + abs(self.model.constant))
        return value, self.model.allowance + rounding + sum(own for _, own in values)


@dataclass(frozen=True, kw_only=True)
class PartitionBlocks(Engine[BlockPlan]):
    """Sums or maximises over the partitions of each block, for a problem that has a `partition_model`."""

    def init(self, work: Workspace, clock: Clock) -> BlockPlan | Refusal:
        model, maximising = partition_model(work, clock), work.task == "map"
        assert model is not None
        plan = BlockPlan.of(model, maximising, maximising and self.need is Need.VALUE)
        largest = int(np.bincount(plan.labels).max())
        if largest > MOST_ITEMS or 2**largest > (work.problem.max_entries or math.inf):
            return Refusal(f"{model.name} has a block of {largest:,} items, whose partitions are too many")
        if plan.cost * host_pace(clock) > self.seconds(clock):
            return Refusal(f"the partitions of the blocks of {model.name} would take too long")
        return plan

    def step(self, state: BlockPlan, work: Workspace, progress: Progress, clock: Clock) -> Step[BlockPlan]:
        model, maximising = state.model, work.task == "map"
        labels, chances, values = np.arange(model.size), [], []
        with clock.timing("optimise"):
            for members in batches(state.labels):
                tables = state.tables(members, maximising, clock)
                values.append(tables.total())
                if maximising:
                    labels[members] = np.take_along_axis(members, tables.best(), 1)
                else:
                    chances.append((members, tables.chances))
        value, rounding = state.total(values)
        if maximising:
            bounds = Bounds.around(value, rounding, self.name, witness=model.world(labels, self.name))
        else:
            trust = Trust.EXACT if sum(own for _, own in values) < MARGINAL_TOLERANCE else Trust.ESTIMATE
            marginals = PairChances.of_blocks(model.size, chances).beliefs(model, self.name, trust)
            above = Bounds.above(value + state.slack, rounding, self.name, marginals)
            bounds = merge(above, Bounds.below(value, rounding, self.name))
        return Step(state, bounds, "eliminate", int(state.cost), done=True)
