"""Weighted mini-bucket elimination in one pass on the host (thesis Algorithms 2 to 4), which guides a beam.

It is no program, since each bucket's shifts follow from the numbers that reach it, and a beam reads every table. Each
table is kept with a largest entry of 0, and what was taken out is summed with no rounding.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, groups
from lifted_jax._buckets.partition import partition
from lifted_jax._buckets.tables import BucketTable, additions, less_tops, product
from lifted_jax._ground.graph import Graph
from lifted_jax._numerics import MARGINAL_TOLERANCE, ROUNDING, allowance
from lifted_jax._program.builder import Scope
from lifted_jax._program.logs import drawn, log_sum, softmax
from lifted_jax._runtime.clock import Clock

_ROUNDINGS = 8  # in eliminating a place from a joined table, and in normalising the message


@dataclass(frozen=True, eq=False)
class BucketTree:
    """The buckets of a graph after one pass. A variable's *place* is its position in the elimination order.

    Attributes:
        order: The variable at each place.
        maximised: By place. The others are summed.
        buckets: By place: the model's tables and the messages whose first place it is.
        offsets: By place, what was taken out of the messages that it sent.
        value: ln Z, or the MAP or marginal MAP value. It is an upper bound unless `exact`.
        allowance: The most that rounding has moved the value.
        accurate: Whether rounding has left the conditionals accurate.
        split: By place, whether its bucket was split into mini-buckets.
        entries: In all the joined tables.
    """

    graph: Graph
    order: Ints
    sizes: list[int]
    maximised: Bools
    buckets: list[list[BucketTable]]
    offsets: Floats
    value: float
    allowance: float
    accurate: bool
    split: Bools
    entries: int

    @property
    def exact(self) -> bool:
        return not self.split.any()

    def scores(self, place: int, states: Ints) -> Floats:
        """A bucket's total given the states of later places, by its own state and then by column of `states`."""
        scores = np.zeros((self.sizes[place], states.shape[1]))
        for table in self.buckets[place]:
            index = np.zeros(states.shape[1] if len(table.scope) > 1 else 1, np.intp)
            for other in table.scope[1:]:
                index *= self.sizes[other]
                index += states[other]
            scores += table.values.reshape(len(scores), -1).take(index, 1)
        return scores

    def conditional(self, place: int, states: Ints) -> Floats:
        """A place's distribution given the later ones, whose `states` have a column for each assignment."""
        return softmax(self.scores(place, states))

    def decode(self, places: Bools, clock: Clock) -> Ints:
        """Each variable's best state given the later ones, at these last places, and -1 at the others."""
        states = np.full((len(self.sizes), 1), -1)
        for place in np.flatnonzero(places)[::-1].tolist():
            clock.check()
            states[place] = self.scores(place, states).argmax(0)
        return states[np.argsort(self.order), 0]

    def complete(self, states: Ints, rng: np.random.Generator | None, clock: Clock) -> tuple[Ints, Floats]:
        """Worlds by variable, from `states` by place with some first rows left at -1; and their marginals by state.

        Those rows are drawn from the conditionals or, with no generator, take their best states.
        """
        states, found = states.copy(), np.zeros(len(self.graph.unary))
        for place in reversed(range(len(self.sizes))):
            clock.check()
            if states[place, 0] < 0:
                shares = self.conditional(place, states)
                states[place] = drawn(shares, rng) if rng else shares.argmax(0)
                mean = shares.mean(1)
            else:
                mean = np.bincount(states[place], minlength=self.sizes[place]) / states.shape[1]
            first = self.graph.first_state[self.order[place]]
            found[first : first + len(mean)] = mean
        return states[np.argsort(self.order)], found

    def sample(self, count: int, rng: np.random.Generator, clock: Clock) -> tuple[Ints, Floats]:
        """Worlds drawn from the conditionals, a column each, and their log probabilities under those."""
        states = np.zeros((len(self.sizes), count), np.int64)
        log_probability = np.zeros(count)
        for place in reversed(range(len(self.sizes))):
            clock.check()
            scores = self.scores(place, states)
            scores[:, scores.max(0) == -np.inf] = 0.0  # a dead end of mini-buckets, whose world weighs 0
            states[place] = (scores + rng.gumbel(size=scores.shape)).argmax(0)
            log_probability += scores[states[place], np.arange(count)] - log_sum(scores)
        return states[np.argsort(self.order)], log_probability


def eliminate(
    graph: Graph,
    potentials: Floats,
    rank: Ints,
    maximised: Bools,
    clock: Clock,
    *,
    given: Ints | None = None,
    largest: float = math.inf,
) -> BucketTree:
    """One pass, in which summed variables must come before maximised ones.

    Args:
        rank: Each variable's place.
        given: A state for each variable, or -1 to leave it free.
        largest: The most entries in a joined table. A larger bucket is split into mini-buckets.
    """
    order = np.argsort(rank)
    given = np.full(len(rank), -1) if given is None else given
    sizes = np.where(given < 0, graph.sizes, 1)[order].tolist()
    copies = graph.copies[order]
    buckets: list[list[BucketTable]] = [[] for _ in rank]
    constants = [float(potentials[graph.constant])]
    for variable, top, table in _model_tables(graph, potentials, rank, given, clock):
        constants.append(graph.copies[variable] * top)
        if table.scope:
            buckets[table.scope[0]].append(table)

    offsets, spreads, roundings = np.zeros((3, len(rank)))
    split = np.zeros(len(rank), bool)
    widths = np.log(sizes)
    entries = 0
    for place, bucket in enumerate(buckets):
        clock.check()
        parts = _mini_buckets(bucket, widths, largest, clock)
        split[place] = len(parts) > 1
        spreads[place] = sum(table.spread for table in bucket)
        roundings[place] = _ROUNDINGS * len(parts) + additions(len(bucket))
        for scope, values, weight in _weighted(parts, sizes, bool(maximised[order[place]])):
            entries += values.size
            message, top, spread = less_tops(_power_sum(values, weight)[None])
            offsets[place] += top[0]
            if len(scope) > 1:
                buckets[scope[1]].append(BucketTable(scope[1:], message[0], spread[0], place))

    offsets *= copies
    value = math.fsum([*constants, *offsets.tolist()])
    states = float(copies @ sizes)
    # Entries are at most 0, so one that is further down than this is in no world that counts.
    reach = 40 + 2 * states + np.abs(offsets).sum()
    local = ROUNDING * roundings * (np.where(split, spreads, np.minimum(spreads, reach)) + sizes)
    gains = float(np.clip(constants, 0, None).sum())
    rounding = float(copies @ local) + allowance(0, gains, value, states) if value > -np.inf else 0.0
    return BucketTree(
        graph=graph,
        order=order,
        sizes=sizes,
        maximised=maximised[order],
        buckets=buckets,
        offsets=offsets,
        value=value,
        allowance=rounding,
        accurate=bool(local.sum() < MARGINAL_TOLERANCE),
        split=split,
        entries=entries,
    )


def _model_tables(
    graph: Graph, potentials: Floats, rank: Ints, given: Ints, clock: Clock
) -> Iterator[tuple[int, float, BucketTable]]:
    """Yields one of each factor's variables, what was taken out of its table, and the table at the given states."""
    for alike in groups(np.column_stack([graph.sizes, given >= 0])):
        states = np.arange(int(graph.sizes[alike[0]])) if given[alike[0]] < 0 else given[alike, None]
        unary = less_tops(potentials[graph.unary[graph.first_state[alike, None] + states]])
        for variable, place, values, top, spread in zip(
            alike.tolist(), rank[alike].tolist(), *unary, strict=True
        ):
            yield variable, top, BucketTable((place,), values, spread)
    places, fixed = rank.tolist(), given.tolist()
    for block in graph.blocks:
        templates, tops, spreads = less_tops(potentials[block.templates])
        for scope, template in zip(block.scopes.tolist(), block.template.tolist(), strict=True):
            clock.check()
            values = templates[(template, *(slice(None) if fixed[v] < 0 else fixed[v] for v in scope))]
            free = [places[v] for v in scope if fixed[v] < 0]
            values = values.transpose(sorted(range(len(free)), key=free.__getitem__))
            top = tops[template] if free else potentials[block.templates[(template, *given[scope])]]
            yield scope[0], float(top), BucketTable(tuple(sorted(free)), values, float(spreads[template]))


def _mini_buckets(
    bucket: list[BucketTable], widths: Floats, largest: float, clock: Clock
) -> list[list[BucketTable]]:
    """Partitions a bucket into mini-buckets of at most `largest` entries. `widths` has the log of each place's size."""
    room = math.log(largest) + 1e-9
    if room == math.inf or widths[list({place for table in bucket for place in table.scope})].sum() <= room:
        return [bucket]
    scopes = [table.scope for table in bucket]
    parts = partition(scopes, [1.0] * len(bucket), widths, room - widths[scopes[0][0]], clock)
    return [[bucket[item] for item in part] for part in parts]


def _power_sum(values: Floats, weight: float) -> Floats:
    """w log Σ exp(t / w) over the first axis, which is the maximum at w = 0 (thesis section 2.5)."""
    if weight == 0:
        return values.max(0)
    return log_sum(values) if weight == 1 else weight * log_sum(values / weight)


def _weighted(
    parts: list[list[BucketTable]], sizes: list[int], maximised: bool
) -> list[tuple[Scope, Floats, float]]:
    """Each mini-bucket's joined table and its even Hölder weight, with their first marginals matched."""
    joined = [product(part, sizes) for part in parts]
    weight = 0.0 if maximised else 1 / len(parts)
    if len(parts) == 1:
        return [(*joined[0], weight)]
    marginals = np.array([_power_sum(values.reshape(len(values), -1).T, weight) for _, values in joined])
    # The shifts add up to 0. A state that one mini-bucket forbids is forbidden in all.
    shifts = marginals.mean(0) - np.where(marginals == -np.inf, 0.0, marginals)
    return [
        (scope, values + shift.reshape(-1, *[1] * (len(scope) - 1)), weight)
        for (scope, values), shift in zip(joined, shifts, strict=True)
    ]
