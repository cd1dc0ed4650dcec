"""Worlds of an equivalence relation, which are kept as a cluster for each item."""

import math
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._choosers import Chooser, Deviating, Random
from lifted_jax._methods.partitions.blocks import batches, greedy_merges
from lifted_jax._methods.partitions.engine import BlockPlan
from lifted_jax._methods.partitions.model import PartitionModel
from lifted_jax._methods.partitions.sampler import Sampler
from lifted_jax._methods.partitions.subsets import Subsets
from lifted_jax._numerics import MARGINAL_TOLERANCE
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace
from lifted_jax._worlds.effective import effective_count
from lifted_jax._worlds.reading import Decoder, Worlds, check_size

_DIAGONAL = 0  # the stream of the atoms P(x, x), which are chosen last


def partition_worlds(model: PartitionModel, labels: Ints, chooser: Chooser) -> Worlds:
    """Makes worlds from a row of labels for each. The chooser settles the atoms P(x, x) that are free."""
    count, size = len(labels), len(model.items)
    own = np.ones((count, size), bool)
    if (model.diagonal < np.inf).any():
        for world, row in enumerate(labels):
            is_alone = (np.bincount(row)[row] == 1)[model.items]
            odds = np.where(is_alone, model.diagonal[:, 1], model.diagonal[:, 0])
            scores = np.minimum(np.column_stack([-odds, odds]), 0.0)
            own[world] = chooser.pick(_DIAGONAL, world * size + np.arange(size), scores)

    def worlds(name: str | None, keys: Ints) -> Ints:
        first, second = model.constants(keys)
        states = labels[:, model.items[first]] == labels[:, model.items[second]]
        states[:, first == second] = own[:, first[first == second]]
        return states.view(np.int8)

    return worlds


@dataclass(frozen=True, eq=False)
class PartitionDecoder(Decoder):
    """The members and the tables of each batch of blocks."""

    plan: BlockPlan
    tables: list[tuple[Ints, Subsets]]

    @staticmethod
    def of(plan: BlockPlan, work: Workspace, count: int, clock: Clock) -> "PartitionDecoder":
        check_size(count, len(plan.model.items))
        tables = [(own, plan.tables(own, work.task == "map", clock)) for own in batches(plan.labels)]
        value, rounding = plan.total([own.total() for _, own in tables])
        return PartitionDecoder(value, rounding < MARGINAL_TOLERANCE, plan, tables)

    @property
    def horizon(self) -> float:
        return -self.plan.strongest

    def worlds(self, chooser: Chooser, count: int) -> Worlds:
        model = self.plan.model
        labels = np.empty((count, model.size), np.int32)
        for members, tables in self.tables:
            world, block = np.divmod(np.arange(count * len(members)), len(members))

            def pick(
                item: int, rows: Ints, scores: Floats, names: Ints = world * model.size + members[block, 0]
            ) -> Ints:
                return chooser.pick(_DIAGONAL + 1 + item, names[rows], scores)

            labels[world[:, None], members[block]] = members[block[:, None], tables.decoded(block, pick)]
        return partition_worlds(model, labels, chooser)

    def surveyed(self, chooser: Deviating) -> Worlds:
        return self.worlds(chooser, 1)


def moved_worlds(model: PartitionModel, count: int, chooser: Random, clock: Clock) -> tuple[Worlds, float]:
    """Samples from chains of item moves, which are as far apart as the time allows, and their effective count."""
    check_size(count, len(model.items))
    levels, rng = greedy_merges(model, clock), np.random.default_rng(chooser.seed)
    sampler = Sampler.of(model, levels, count)
    labels, counts, drawn = sampler.started(levels[-1]), sampler.no_counts(), []
    draws = math.ceil(count / sampler.chains)
    # The first draw comes after as many moves as all the others together.
    spans = np.append(max(draws - 1, 1), np.ones(draws - 1))
    ends = clock.elapsed + tuning.PARTITION_SAMPLER_SHARE * clock.remaining * spans.cumsum() / spans.sum()
    for number, end in enumerate(ends):
        for _ in range(sampler.sweep * tuning.PARTITION_SWEEPS // (10 if number else 1)):
            if clock.elapsed > end:
                break
            sampler.move(labels, counts, rng)
        drawn.append((labels % model.size).astype(np.int32))
    labels = np.concatenate(drawn)[:count]
    # A label means nothing outside its own sample, but the size of an item's cluster does.
    sizes = np.array([np.bincount(row)[row] for row in labels], np.int32)
    effective = effective_count(sizes.T, np.arange(count) % sampler.chains)
    return partition_worlds(model, labels, chooser), effective
