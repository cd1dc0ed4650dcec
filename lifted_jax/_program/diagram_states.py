"""The state of a diagram's node, which is what is left of the model once the earlier variables are assigned.

Hard tables are taken apart into *implications*, which all the factors share, and a state has a bit for each that is in
force. So it does not matter which earlier variable ruled a value out, and n! partial orders fall into 2ⁿ nodes. Soft
tables, counts and automata each have a *column* of their own states.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Ints, classes, scramble, unique
from lifted_jax._program.diagram import Automaton, Level, Read
from lifted_jax._program.diagram_factors import NEVER, Factor
from lifted_jax._program.steps import NO_ENTRY

Literal = tuple[int, int]  # a level, and a state of its variable
Move = Callable[[int, Ints], Ints]  # from a place in a scope and some states to the next ones, by value

# The work of what is done in Python, as the arcs that NumPy takes as long over.
LEVEL_WORK, FACTOR_WORK, _IMPLICATION_WORK, _CALL_WORK = 1000, 50, 15, 30
_WORDS_AN_ARC = 8  # of a state, which double the work of an arc


def distinct_rows(rows: Ints) -> tuple[Ints, Ints]:
    """The `classes` of rows of 64-bit integers. Their hashes are far quicker to sort, and are then checked."""
    if rows.shape[1] < 2 or len(rows) < 2:
        return classes(rows if rows.shape[1] else np.zeros(len(rows), np.int64))
    odd = scramble(np.arange(rows.shape[1])) | np.uint64(1)
    mixed = rows.view(np.uint64) * odd
    mixed ^= mixed >> np.uint64(29)
    first, label = classes(np.einsum("ij,j->i", mixed, odd))
    return (first, label) if np.array_equal(rows.take(first[label], 0), rows) else classes(rows)


class _Implication(NamedTuple):
    """If this level's variable takes this state, `then` these others come into force. With None, it may not."""

    level: int
    state: int
    then: tuple[int, ...] | None


class _Column(NamedTuple):
    factor: Factor
    levels: list[int]
    move: Move


class Frontier:
    """The frontier is the states of one level's nodes. It is advanced through the variables of an order.

    Attributes:
        work: That has been done, in arcs.
    """

    def __init__(self, order: Sequence[int], sizes: Ints, factors: Iterable[Factor]) -> None:
        self.order, self.sizes = order, sizes[order].tolist()
        self.level, self.work = 0, 0.0
        self._level_of = {variable: level for level, variable in enumerate(order)}
        self._starting: dict[int, list[Factor]] = defaultdict(list)
        for factor in factors:
            self._starting[min(map(self._level_of.__getitem__, factor.scope))].append(factor)
        self._numbers: dict[_Implication, int] = {}
        self._implications: list[_Implication] = []
        self._always: dict[int, set[int]] = defaultdict(set)  # by level, those in force in every node
        self._waiting: dict[int, list[int]] = defaultdict(list)  # by level, those that have a bit
        self._bits: dict[int, int] = {}
        self._free: list[int] = []
        self._bans: dict[int, dict[int, int]] = defaultdict(
            dict
        )  # by level and state, the bit that rules it out
        self._needing: dict[Literal, int] = defaultdict(int)  # the bits that say nothing once it is ruled out
        self._columns: list[_Column] = []
        self._words = np.zeros((1, 0), np.int64)
        self._states = np.zeros((1, 0), np.int64)

    @property
    def nodes(self) -> int:
        return len(self._words)

    @property
    def next_work(self) -> float:
        words = self._words.shape[1] + len(self._columns) + len(self._starting.get(self.level, ())) / 8
        return LEVEL_WORK + self.nodes * self.sizes[self.level] * (1 + words / _WORDS_AN_ARC)

    def advance(self) -> Level:
        """The next level, which may have dead ends and equal nodes."""
        self.work += self.next_work
        allowed = np.ones((self.nodes, self.sizes[self.level]), bool)
        reads = self._start(allowed)
        for state, bit in self._bans.pop(self.level, {}).items():
            allowed[:, state] &= self._words[:, bit >> 6] >> (bit & 63) & 1 == 0
        for own in map(self._implications.__getitem__, self._always[self.level]):
            if own.then is None:
                allowed[:, own.state] = False
        moved = self._move_columns(allowed, reads)
        node, state = np.nonzero(allowed)
        kept = [k for k, column in enumerate(self._columns) if column.levels[-1] > self.level]
        states = self._states[:, kept].take(node, 0)
        for place, k in enumerate(kept):
            if k in moved:
                states[:, place] = moved[k][allowed]
        self._columns = [self._columns[k] for k in kept]
        words, banned = self._move_bits(allowed, node, state)
        children = np.full(allowed.shape, NO_ENTRY, np.int32)
        children[allowed] = self._merge(words, states, banned)
        self.level += 1
        return Level(self.order[self.level - 1], children, tuple(reads))

    def _start(self, allowed: Bools) -> list[Read]:
        """Takes in the factors whose first variable is this level's, and gives the unary ones."""
        reads, before = [], len(self._columns)
        for factor in self._starting.pop(self.level, ()):
            self.work += FACTOR_WORK
            pattern, own = factor.pattern, [self._level_of[variable] for variable in factor.scope]
            levels, axes = sorted(own), tuple(sorted(range(len(own)), key=own.__getitem__))
            if factor.automaton is not None:
                self._columns.append(_Column(factor, levels, self._memoised(factor.automaton, levels)))
                continue
            assert pattern is not None
            if factor.is_unary:
                allowed &= ~pattern.forbidden
                reads += [Read(factor.group, factor.item, None)] * (factor.group >= 0)
                continue
            if pattern.forbids and not pattern.is_count:
                for number in self._taken_apart(pattern.moves(axes, hard=True), levels):
                    self._always[self._implications[number].level].add(number)
            if pattern.scores or pattern.is_count:
                moves = pattern.moves(axes)
                self._columns.append(_Column(factor, levels, lambda at, own, moves=moves: moves[at][own]))
        if added := len(self._columns) - before:
            self._states = np.hstack([self._states, np.zeros((self.nodes, added), np.int64)])
        return reads

    def _memoised(self, automaton: Automaton, levels: list[int]) -> Move:
        start, step = automaton.along([self.order[level] for level in levels])
        named: list[Hashable] = [start]

        def move(place: int, states: Ints) -> Ints:
            values, used = range(self.sizes[levels[place]]), unique(states).tolist()
            numbers: dict[Hashable, int] = {}
            table = np.zeros((len(named), len(values)), np.int32)
            for own in used:
                after = [step(named[own], place, value) for value in values]
                table[own] = [NEVER if to is None else numbers.setdefault(to, len(numbers)) for to in after]
            named[:] = numbers
            self.work += _CALL_WORK * len(used) * len(values)
            return table[states]

        return move

    def _move_columns(self, allowed: Bools, reads: list[Read]) -> dict[int, Ints]:
        """The next states of the columns that read this variable. Those that end here add to the reads."""
        moved = {}
        for k, (factor, levels, move) in enumerate(self._columns):
            if self.level in levels:
                moved[k] = move(levels.index(self.level), self._states[:, k])
                allowed &= moved[k] != NEVER
                if levels[-1] == self.level and factor.pattern and factor.pattern.scores:
                    reads.append(Read(factor.group, factor.item, moved[k]))
        return moved

    def _taken_apart(self, moves: list[Ints], levels: list[int]) -> tuple[int, ...]:
        """The implications that together say what a hard table does."""
        after: list[tuple[int, ...] | None] = [(), None]  # by the automaton's state, with NEVER last
        for level, rows in zip(levels[::-1], moves[::-1], strict=True):
            self.work += _IMPLICATION_WORK * rows.size / 4
            before = []
            for row in rows.tolist():
                if row[0] != NEVER and row.count(row[0]) == len(row):
                    before.append(after[row[0]])
                else:
                    own = (_Implication(level, s, after[to]) for s, to in enumerate(row) if after[to] != ())
                    before.append(tuple(map(self._number, own)))
            after = [*before, None]
        return after[0] or ()

    def _number(self, implication: _Implication) -> int:
        number = self._numbers.setdefault(implication, len(self._implications))
        if number == len(self._implications):
            self._implications.append(implication)
        return number

    def _needs(self, number: int) -> Iterable[Literal]:
        """Literals without any one of which an implication rules nothing out. A ban has none."""
        level, state, then = self._implications[number]
        if then is not None:
            yield level, state
        while then is not None and len(then) == 1:
            level, state, then = self._implications[then[0]]
            yield level, state

    def _mask(self, numbers: Iterable[int], banned: set[int]) -> int:
        """The bits of some implications, which are given one if they have none. `banned` gains their bans' levels."""
        mask = 0
        for number in numbers:
            level, state, then = self._implications[number]
            if number in self._always[level]:
                continue
            if (bit := self._bits.get(number)) is None:
                self.work += _IMPLICATION_WORK
                bit = self._bits[number] = heapq.heappop(self._free) if self._free else len(self._bits)
                self._waiting[level].append(number)
                for literal in self._needs(number):
                    self._needing[literal] |= 1 << bit
                if then is None:
                    self._bans[level][state] = bit
            if then is None:
                banned.add(level)
            mask |= 1 << bit
        return mask

    def _move_bits(self, allowed: Bools, node: Ints, state: Ints) -> tuple[Ints, set[int]]:
        """The bits at the end of each arc, and the levels whose states may have been banned on the way."""
        heads, spent, banned = [], 0, set()
        for number in self._waiting.pop(self.level, ()):
            bit, own = self._bits.pop(number), self._implications[number]
            heapq.heappush(self._free, bit)
            spent |= 1 << bit
            for literal in self._needs(number):
                self._needing[literal] &= ~(1 << bit)
            heads += [(own.state, bit, own.then)] * (own.then is not None)
        fresh = [0] * allowed.shape[1]
        for own in map(self._implications.__getitem__, self._always.pop(self.level, ())):
            fresh[own.state] |= self._mask(own.then or (), banned)
        heads.sort()
        distinct = {then: self._mask(then, banned) for then in dict.fromkeys(head[2] for head in heads)}
        width = -(-(len(self._bits) + len(self._free)) // 64)
        old = np.zeros((self.nodes, width), np.int64)
        old[:, : self._words.shape[1]] = self._words
        words = (old & ~_packed([spent], width)).take(node, 0) | _packed(fresh, width).take(state, 0)
        if heads:
            states, bits, thens = zip(*heads, strict=True)
            is_on = _unpacked(old, bits) & allowed[:, states]
            at, head = np.nonzero(is_on)
            arc = (np.cumsum(allowed) - 1)[at * allowed.shape[1] + np.array(states)[head]]
            rows, masks = self._gathered(arc, head, _packed([distinct[then] for then in thens], width))
            words[rows] |= masks
        return words, banned

    def _gathered(self, owners: Ints, chosen: Ints, masks: Ints) -> tuple[Ints, Ints]:
        """The distinct owners, which are sorted, and the union of the masks that each has chosen."""
        self.work += len(owners) * (1 + masks.shape[1]) / (2 * _WORDS_AN_ARC)
        first = np.flatnonzero(np.diff(owners, prepend=-1))
        found = np.zeros((len(first), masks.shape[1]), np.int64)
        for word in np.flatnonzero(masks.any(0)) if len(first) else ():
            found[:, word] = np.bitwise_or.reduceat(masks[:, word].take(chosen), first)
        return owners[first], found

    def _merge(self, words: Ints, states: Ints, banned: set[int]) -> Ints:
        """Makes the distinct states the next nodes, and gives each arc's. Those that leave a variable no state die."""
        width = words.shape[1]
        first, label = distinct_rows(np.hstack([words, states]) if states.shape[1] else words)
        words, states = words.take(first, 0), states.take(first, 0)
        is_live = np.ones(len(first), bool)
        whole = [
            self._bans[level].values() for level in banned if len(self._bans[level]) == self.sizes[level]
        ]
        for mask in _packed([sum(1 << bit for bit in own) for own in whole], width):
            used = np.flatnonzero(mask)
            is_live &= (words[:, used] & mask[used] != mask[used]).any(1)
        names = np.where(is_live, np.cumsum(is_live) - 1, NO_ENTRY)
        words, states = words[is_live], states[is_live]
        idle = [
            (bit, mask)
            for level, own in self._bans.items()
            for state, bit in own.items()
            if (mask := self._needing.get((level, state)))
        ]
        if idle and len(words):
            bits, masks = zip(*idle, strict=True)
            owners, chosen = np.nonzero(_unpacked(words, bits))
            rows, masks = self._gathered(owners, chosen, _packed(masks, width))
            words[rows] &= ~masks
            first, again = distinct_rows(np.hstack([words, states]))
            words, states, names = words[first], states[first], np.append(again, NO_ENTRY)[names]
        self._words, self._states = words, states
        return names[label]


def _packed(masks: Sequence[int], width: int) -> Ints:
    """Python's integers as rows of this many words."""
    joined = b"".join(mask.to_bytes(8 * width, "little") for mask in masks)
    return np.frombuffer(joined, "<i8").reshape(len(masks), width)


def _unpacked(words: Ints, bits: Sequence[int]) -> Bools:
    """Whether each of these bits is set in each row."""
    own = np.array(bits)
    return (
        words.astype("<i8", copy=False).view(np.uint8).take(own >> 3, 1) & (1 << (own & 7)).astype(np.uint8)
        != 0
    )
