"""The star updates of a level, in batches that can be made at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, runs, starts
from lifted_jax._lift.lifting import Scope
from lifted_jax._objectives.padded_stars import ShiftMoves

_BATCH_OVERHEAD = 500  # in table entries
_WIDTHS = 2 ** np.arange(15)


class _Sequence(NamedTuple):
    """Moves in order. Those of one `stage` are of one kind, and can be made at once."""

    edge: Ints
    giving: Bools
    stage: Ints
    shares: Floats  # into which the node's belief is cut


def _waves(scopes: list[Scope], nodes: int) -> Ints:
    """Each node's wave, which is one more than the last of its earlier neighbours.

    So a wave's nodes share no region.
    """
    wave = [0] * nodes
    for later, earlier in sorted({pair for scope in scopes for pair in zip(scope[1:], scope, strict=False)}):
        wave[later] = max(wave[later], wave[earlier] + 1)
    return np.array(wave)


@dataclass(frozen=True, eq=False)
class RegionEdges:
    """An edge joins a region to the node on one of its axes. Fields are as in `ShiftMoves`; `wave` is by node."""

    kind: Ints
    region: Ints
    node: Ints
    later: Bools  # whether the region has a later node
    earlier: Bools
    wave: Ints

    @staticmethod
    def of(scopes: list[Scope], nodes: int) -> "RegionEdges":
        """Makes the edges of regions with these scopes, which go by rising arity."""
        arity = np.array([len(scope) for scope in scopes], np.int64)
        arities = np.unique(arity)
        region, axis = runs(0, arity)
        kind = 1 + starts(arities)[np.searchsorted(arities, arity)[region]] + axis
        node = np.concatenate(scopes)
        later, earlier = (np.repeat(list(map(end, scopes)), arity) != node for end in (max, min))
        wave = _waves([tuple(sorted(scope)) for scope in scopes], nodes)
        return RegionEdges(kind, region - np.searchsorted(arity, arity)[region], node, later, earlier, wave)

    def _sweep(self, taken: Bools, given: Bools, shares: Floats, direction: int) -> _Sequence:
        """One sweep: each wave takes in some edges, and then hands one of its `shares` to each of some others."""
        edge = np.append(np.flatnonzero(taken), np.flatnonzero(given))
        giving = np.arange(len(edge)) >= taken.sum()
        kinds = self.kind.max() + 1
        stage = (direction * self.wave[self.node[edge]]) * kinds + np.where(giving, kinds, self.kind[edge])
        order = np.lexsort((self.node[edge], stage))
        return _Sequence(edge[order], giving[order], stage[order], shares[self.node[edge[order]]])

    def _batched(self, sequences: list[_Sequence], entries: int) -> tuple[ShiftMoves, Ints]:
        """The moves at the quickest width for tables of this size, and where each sequence's batches begin."""
        edge, giving, stage, shares = map(np.concatenate, zip(*sequences, strict=True))
        first_moves = starts(np.array([len(sequence.edge) for sequence in sequences]))[:-1]
        new_stage = np.diff(stage, prepend=0) != 0
        new_stage[first_moves] = True
        lengths = np.diff(np.flatnonzero(new_stage), append=len(edge))
        width = min(
            _WIDTHS, key=lambda width: (-(-lengths // width)).sum() * (_BATCH_OVERHEAD + width * entries)
        )
        place = runs(0, lengths)[1] % width
        batch = np.cumsum(place == 0) - 1

        # What a node has handed out in earlier batches is no longer there to share.
        node = self.node[edge]
        index = np.arange(len(edge))
        new_node = new_stage | (np.diff(node, prepend=-1) != 0)
        given = np.maximum(index - place - np.maximum.accumulate(index * new_node), 0)

        def padded(column: np.ndarray, fill: float) -> np.ndarray:
            table = np.full((batch[-1] + 1, width), fill, np.int32 if column.dtype.kind == "i" else float)
            table[batch, place] = column
            return table

        moves = ShiftMoves(
            kind=np.where(giving, 0, self.kind[edge])[place == 0].astype(np.int32),
            region=padded(self.region[edge], 0),
            edge=padded(edge, len(self.node)),
            node=padded(node, len(self.wave)),
            share=padded(giving / np.maximum(shares - given, 1), 0.0),
        )
        return moves, batch[first_moves]

    def emptying(self, entries: int) -> tuple[ShiftMoves, int]:
        """The moves in which each edge takes in its max-marginal, and the number of their batches."""
        edge = np.argsort(self.kind, kind="stable")
        sequence = _Sequence(edge, np.zeros(len(edge), bool), self.kind[edge], np.ones(len(edge)))
        moves = self._batched([sequence], entries)[0]
        return moves, len(moves.kind)

    def sweeps(self, entries: int) -> tuple[ShiftMoves, int]:
        """The moves there and back, then of a sweep that leaves every region an equal share; and where that begins."""
        later, earlier = self.later, self.earlier
        most = np.maximum(np.bincount(self.node, later), np.bincount(self.node, earlier))
        every = np.ones(len(self.node), bool)
        there, back = self._sweep(earlier, later, most, 1), self._sweep(later, earlier, most, -1)
        last = self._sweep(every, every, np.bincount(self.node) + 1, 1)
        moves, firsts = self._batched([there, back, last], entries)
        return moves, int(firsts[-1])
