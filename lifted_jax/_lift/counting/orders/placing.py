"""The subproblems of placing the constants in order, one after another (Tóth and Kuželka 2023).

A new constant's pairs with all the earlier ones are decided as it is placed. The rest of the sum then depends only
on the last few constants, on the first if the order is circular, and on how many of the others have each *type*:
a kind of cell, with what its tallies still need. So there are polynomially many states, and every term is positive.
"""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from lifted_jax._lift.counting.orders.axioms import FAR, Order
from lifted_jax._lift.counting.orders.cells import UNBOUNDED, Cells, Counts, Needs, Outcome

Type = tuple[int, Needs]
Histogram = tuple[tuple[int, int], ...]  # the numbers of types, in order, each with its count
Label = tuple[int, int, int]  # a move, how many constants make it, and among how many they are chosen
_Near = tuple[
    tuple[int, int, Needs], ...
]  # the place, the cell and the needs of each constant that is told apart
_CHARGED_ARCS = 4096  # between looks at the budget and the clock


class Arcs:
    """A graph that grows from its first node. A node has a stage, and its arcs lead to later stages."""

    def __init__(self, charge: Callable[[int], None]) -> None:
        self.source, self.target, self.label = array("i"), array("i"), array("i")
        self.labels: dict[Label, int] = {}
        self.stages: list[list[int]] = [[0]]  # the nodes of each, in order
        self.nodes = 2  # the first, and the end
        self._charge = charge
        self._waiting: dict[tuple, dict[tuple, int]] = {}
        self._queue: list[tuple] = []

    def add(self, source: int, label: Label, stage: tuple | None, state: tuple) -> None:
        """Adds an arc, which with no stage leads to the end."""
        target = 1
        if stage is not None:
            if (states := self._waiting.get(stage)) is None:
                states = self._waiting[stage] = {}
                heapq.heappush(self._queue, stage)
            target = states.setdefault(state, self.nodes)
            self.nodes += target == self.nodes
        self.source.append(source)
        self.target.append(target)
        self.label.append(self.labels.setdefault(label, len(self.labels)))
        if not len(self.source) % _CHARGED_ARCS:
            self._charge(len(self.source))

    def expand(self, step: Callable[[int, tuple, tuple], None]) -> None:
        """Lets `step` add the arcs of each node in turn, from its stage and its state."""
        while self._queue:
            stage = heapq.heappop(self._queue)
            states = self._waiting.pop(stage)
            self.stages.append(list(states.values()))
            for state, node in states.items():
                step(node, stage, state)


@cache
def _after(needs: Needs, gains: Counts, times: int, periods: tuple[int, ...]) -> Needs | None:
    """What is needed after some gains, or None if they are too many."""
    left = []
    for (least, most), gain, period in zip(needs, gains, periods, strict=True):
        if most < gain * times:
            return None
        least = (least - gain * times) % period if period else max(least - gain * times, 0)
        left.append((least, most if most == UNBOUNDED else most - gain * times))
    return tuple(left)


def _with(histogram: Histogram, kind: int, count: int) -> Histogram:
    if not histogram or histogram[-1][0] < kind:
        return (*histogram, (kind, count))
    counts = dict(histogram)
    counts[kind] = counts.get(kind, 0) + count
    return tuple(sorted(counts.items()))


class Placing:
    """Adds the arcs of one context. A stage is a place, and how far the pairs of the constant there have come.

    A state has the constants left in each cluster, the whole domain's needs, the near constants and the others'
    histogram. While a constant is being placed, it also has its cell, its needs, and the types that it has yet to meet.
    """

    def __init__(
        self, order: Order, cells: Cells, context: tuple[int, ...], sizes: Sequence[int], arcs: Arcs
    ) -> None:
        self._order, self._arcs, self._sizes = order, arcs, tuple(sizes)
        self._size = size = sum(sizes)
        self._own, self._shared = tuple(cells.own_periods), tuple(cells.shared_periods)
        self._births = cells.births(context)
        self._clusters = cells.clusters
        every = sorted({birth.cell for birth in self._births})
        gaps = {
            FAR,
            *(order.gap(0, steps, size) for steps in (*order.steps.values(), size - 1) if steps < size),
        }
        self._outcomes = {gap: cells.outcomes(context, every, gap, sizes) for gap in sorted(gaps)}
        self._reach = max((gap.steps for gap in gaps), default=0)

        def kinds(tables: list[dict[tuple[int, int], list[Outcome]]]) -> dict[int, int]:
            """The first cell that later ones cannot tell from each."""
            first: dict[tuple, int] = {}
            keys = (
                tuple(tuple(own.get((cell, later), ())) for own in tables for later in every)
                for cell in every
            )
            return {cell: first.setdefault(key, cell) for cell, key in zip(every, keys, strict=True)}

        self._near_kind, self._far_kind = kinds(list(self._outcomes.values())), kinds([self._outcomes[FAR]])
        # The most that one later constant can add to each tally, of a far constant and of the whole domain.
        self._far_gains: dict[int, list[int]] = defaultdict(lambda: [0] * len(self._own))
        for (cell, _), outcomes in self._outcomes[FAR].items():
            for outcome in outcomes:
                self._far_gains[cell] = list(map(max, self._far_gains[cell], outcome.earlier))
        self._types: list[Type] = []
        self._type_numbers: dict[Type, int] = {}
        self._far_types: dict[tuple[int, Needs], int | None] = {}

    def start(self, needs: Needs, gains: Counts, move: int) -> None:
        if (left := _after(needs, gains, 1, self._shared)) is not None:
            self._next(0, (move, 1, 1), 0, (self._sizes, left, (), ()))

    def step(self, node: int, stage: tuple, state: tuple) -> None:
        if len(stage) == 1:
            self._place(node, stage[0], state)
        elif stage[1] == 0:
            self._meet_near(node, stage[0], stage[2], state)
        else:
            self._meet_far(node, stage[0], stage[3], state)

    def _type(self, cell: int, needs: Needs) -> int | None:
        """The type of a constant that is far from all those to come, or None if they cannot meet its needs."""
        if (cell, needs) not in self._far_types:
            gains, number = self._far_gains[cell], None
            if all(gain or not least for (least, _), gain in zip(needs, gains, strict=True)):
                open_needs = tuple(
                    need if gain else (0, UNBOUNDED) for need, gain in zip(needs, gains, strict=True)
                )
                own = self._far_kind[cell], open_needs
                if (number := self._type_numbers.setdefault(own, len(self._types))) == len(self._types):
                    self._types.append(own)
            self._far_types[cell, needs] = number
        return self._far_types[cell, needs]

    def _next(self, node: int, label: Label, place: int, state: tuple) -> None:
        """Adds the arc to a state between two constants, if its needs can still be met."""
        _, shared, near, far = state
        left = self._size - place
        if self._own:
            needs = [*(own for _, _, own in near), *(self._types[kind][1] for kind, _ in far)]
            if any(least > left for own in needs for least, _ in own):
                return
        if left:
            self._arcs.add(node, label, (place,), state)
        elif not any(least for least, _ in shared):
            self._arcs.add(node, label, None, ())

    def _place(self, node: int, place: int, state: tuple) -> None:
        sizes, shared, near, far = state
        tables = self._outcomes
        earlier = [(tables[self._order.gap(own, place, self._size)], cell) for own, cell, _ in near]
        earlier += [(tables[FAR], self._types[kind][0]) for kind, _ in far]
        for birth in self._births:
            cluster = self._clusters[birth.cell]
            if not sizes[cluster] or not all((cell, birth.cell) in table for table, cell in earlier):
                continue
            needs = _after(birth.needs, birth.gains, 1, self._own)
            left = _after(shared, birth.shared, 1, self._shared)
            if needs is not None and left is not None:
                rest = (*sizes[:cluster], sizes[cluster] - 1, *sizes[cluster + 1 :])
                label = birth.move, 1, sizes[cluster]
                self._go_on(node, label, place, 0, (rest, left, near, (), birth.cell, needs, far))

    def _go_on(self, node: int, label: Label, place: int, met: int, state: tuple) -> None:
        """Adds the arc to a state in which the new constant has met so many of the near ones."""
        sizes, shared, near, far, cell, needs, waiting = state
        if met < len(near):
            return self._arcs.add(node, label, (place, 0, met), state)
        if waiting:
            return self._arcs.add(node, label, (place, 1, -len(waiting), 0), state)
        kept: _Near = ()
        for constant in (*near, (place, self._near_kind[cell], needs)):
            if place - constant[0] < self._reach or (self._order.circular and not constant[0]):
                kept = (*kept, constant)
            elif (kind := self._type(constant[1], constant[2])) is None:
                return None
            else:
                far = _with(far, kind, 1)
        return self._next(node, label, place + 1, (sizes, shared, kept, far))

    def _meet_near(self, node: int, place: int, met: int, state: tuple) -> None:
        sizes, shared, near, far, cell, needs, waiting = state
        where, other, theirs = near[met]
        for outcome in self._outcomes[self._order.gap(where, place, self._size)][other, cell]:
            earlier = _after(theirs, outcome.earlier, 1, self._own)
            later = _after(needs, outcome.later, 1, self._own)
            left = _after(shared, outcome.shared, 1, self._shared)
            if earlier is not None and later is not None and left is not None:
                changed = (*near[:met], (where, other, earlier), *near[met + 1 :])
                state = sizes, left, changed, far, cell, later, waiting
                self._go_on(node, (outcome.move, 1, 1), place, met + 1, state)

    def _meet_far(self, node: int, place: int, tried: int, state: tuple) -> None:
        """Chooses how many constants of the next type have the next outcome. The last one takes all that are left."""
        sizes, shared, near, far, cell, needs, ((kind, among), *others) = state
        other, theirs = self._types[kind]
        outcomes = self._outcomes[FAR][other, cell]
        outcome = outcomes[tried]
        earlier = _after(theirs, outcome.earlier, 1, self._own)
        becomes = None if earlier is None else self._type(other, earlier)
        for chosen in range(among if tried + 1 == len(outcomes) else 0, among + 1):
            later = _after(needs, outcome.later, chosen, self._own)
            left = _after(shared, outcome.shared, chosen, self._shared)
            if later is None or left is None or (chosen and becomes is None):
                break
            met = _with(far, becomes, chosen) if chosen and becomes is not None else far
            label = outcome.move, chosen, among
            if chosen == among:
                self._go_on(
                    node, label, place, len(near), (sizes, left, near, met, cell, later, tuple(others))
                )
            else:
                state = sizes, left, near, met, cell, later, ((kind, among - chosen), *others)
                self._arcs.add(node, label, (place, 1, -1 - len(others), tried + 1), state)
