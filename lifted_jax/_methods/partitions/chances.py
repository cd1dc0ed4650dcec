"""The marginals of an equivalence relation, in memory that follows the pairs which may be together."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from lifted_jax._arrays import Floats, Ints, find, join, ravel, unique, unravel
from lifted_jax._lift.selection import Selection, Wanted
from lifted_jax._methods.partitions.model import PartitionModel, within_clusters
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust

_MOST_SELECTED = 2**25  # pairs that the draws put together, beyond which each atom is read instead


@dataclass(frozen=True, eq=False)
class _PairNames:
    """The variables are the listed pairs, each constant with itself, and then each count of the draws.

    A pair that is not listed has the variable of the number of draws that put it together.

    Attributes:
        flat: The sorted positions of the listed pairs in a square of items.
        draws: By item, its cluster in each of some partitions. There is at least one.
    """

    model: PartitionModel
    flat: Ints
    draws: Ints

    def variables(self, name: str | None, keys: Ints) -> Ints:
        model, (own, other) = self.model, self.model.constants(keys)
        first, second = model.items[own], model.items[other]
        found = find(self.flat, np.minimum(first, second) * model.size + np.maximum(first, second))
        first, second = first[found < 0], second[found < 0]
        agreeing = sum((labels[first] == labels[second] for labels in self.draws), np.zeros_like(first))
        found[found < 0] = len(self.flat) + len(model.items) + agreeing
        return np.where(own == other, len(self.flat) + own, found)

    def select(self, name: str, is_wanted: Wanted) -> Selection | None:
        model = self.model
        counts = len(self.flat) + len(model.items) + np.arange(len(self.draws) + 1)
        least = int(np.append(is_wanted(counts), True).argmax())
        # A pair that is together in that many draws is so in one of any that leave out fewer.
        draws = self.draws[: len(self.draws) + 1 - least]
        if not least or sum((np.bincount(labels) ** 2).sum() for labels in draws) > _MOST_SELECTED:
            return None
        listed = np.column_stack(np.divmod(self.flat[is_wanted(np.arange(len(self.flat)))], model.size))
        own = np.arange(model.size)[:, None].repeat(2, 1)
        drawn = (within_clusters(labels).of_classes() for labels in draws)
        shape = model.size, model.size
        cells = unravel(unique(ravel(np.concatenate([listed, listed[:, ::-1], own, *drawn]), shape)), shape)
        return Selection.of_cells(np.zeros(0, np.int64), (model.items, model.items), cells)


@dataclass(frozen=True, eq=False)
class PairChances:
    """The chance that each of some distinct pairs i < j of items is together, and that each item is alone."""

    pairs: Ints
    together: Floats
    alone: Floats

    @staticmethod
    def of_blocks(size: int, blocks: list[tuple[Ints, tuple[Floats, Floats]]]) -> "PairChances":
        """Gathers the members and the `Subsets.chances` of some batches of blocks."""
        pairs, together, alone = [], [], np.zeros(size)
        for members, (square, own) in blocks:
            first, second = np.triu_indices(members.shape[1], 1)
            pairs.append(np.stack([members[:, first], members[:, second]], -1))
            together.append(square[:, first, second])
            alone[members] = own
        return PairChances(join(pairs).reshape(-1, 2), join(together, np.float64), alone)

    def beliefs(self, model: PartitionModel, source: str, trust: Trust, draws: Ints | None = None) -> Beliefs:
        """The marginals of all the atoms. Other pairs are apart, or as often together as in some `draws`."""
        draws = np.arange(model.size)[None] if draws is None else draws
        flat = self.pairs[:, 0] * model.size + self.pairs[:, 1]
        order, alone, odds = np.argsort(flat), self.alone[model.items], expit(model.diagonal)
        own = odds[:, 0] + alone * (odds[:, 1] - odds[:, 0])
        true = np.concatenate([self.together[order], own, np.linspace(0, 1, len(draws) + 1)]).clip(0, 1)
        layout = Layout(_PairNames(model, flat[order], draws), 2 * np.arange(len(true) + 1))
        return Beliefs(layout, np.column_stack([1 - true, true]).ravel(), source, trust, worth_pooling=False)
