"""Beam search down a mini-bucket tree, on many partial assignments at once. Those with one context are merged.

What a beam keeps bounds the value from below. Adding the heuristic of what it drops bounds it from above. For
ln Z it thins by Fearnhead and Clifford's (2003) resampling, which also gives an estimate of Z with no bias.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._buckets.beam_steps import (
    UNDERFLOW,
    Arcs,
    HostOperations,
    Nodes,
    Stepped,
    maximising_step,
    summing_step,
)
from lifted_jax._buckets.levels import SearchLevel
from lifted_jax._buckets.tree import BucketTree
from lifted_jax._numerics import ROUNDING
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.placement import always_compiles, prefers_compiled, quicker_side

_WIDE = 2**14  # nodes take the host a millisecond or two, which is more than a call to a device
_COMPILING_SECONDS = 5.0  # must be left, since a step is slow to compile and a compilation cannot be stopped
_ROUNDINGS = 8  # in a level, beside one for each table and each term of a merge


@dataclass(frozen=True, eq=False)
class Searched:
    """What a beam found.

    Attributes:
        lower: For ln Z a bound. Otherwise the best heuristic value that was reached, which `states` attain.
        estimate, variance: Of ln Z.
        states: By place, and a column for each assignment; -1 where the search left a place to the tree.
            For ln Z they are samples. There are none after a dead end.
        nodes: Expanded, in all.
    """

    lower: float
    upper: float
    allowance: float
    states: Ints | None
    nodes: int
    estimate: float = -math.inf
    variance: float = math.inf


def _root(tree: BucketTree, levels: list[SearchLevel]) -> np.ndarray:
    return np.zeros((1, len(levels[0].strides)), np.min_scalar_type(max(tree.sizes)))


def _descent(
    nodes: Nodes, levels: list[SearchLevel], width: int, number: Callable[[], float], clock: Clock
) -> Iterator[tuple[Stepped, int]]:
    """Each level's step, with how many nodes it expanded. `number` gives each its random number or least score.

    Once a wide beam has filled, its steps are compiled. The host goes on meanwhile, and then the quicker side does.
    """
    step, compiled = maximising_step if nodes.covered is None else summing_step, None
    compiles = (
        width >= _WIDE and prefers_compiled() and (always_compiles() or clock.remaining > _COMPILING_SECONDS)
    )
    if compiles:
        width -= width % 2 ** (width.bit_length() - 2)  # so that beams of like widths share a program
    for index, level in enumerate(levels):
        clock.check()
        own, found, expanded = number(), None, level.size * len(nodes.values)
        if compiles and 2 * len(nodes.values) > width:
            from lifted_jax._buckets.compiled_beam import CompiledLevels  # loads JAX

            compiled = compiled or CompiledLevels(levels, width, nodes)
            if always_compiles() or compiled.is_ready():
                with quicker_side(clock, "beam", expanded) as on_device:
                    found = compiled.step(nodes, index, own, clock) if on_device else None
                    found = found or step(nodes, level, own, width, HostOperations())
        found = found or step(nodes, level, own, width, HostOperations())
        yield found, expanded
        nodes = found.nodes


def _paths(
    levels: list[SearchLevel], trail: list[Arcs], nodes: Ints, states: Ints, rng: np.random.Generator
) -> float:
    """Fills in the states along a random path to each of some last nodes. Returns the variance that thinning added."""
    variance, count = 0.0, len(nodes)
    for level, arcs in zip(reversed(levels), reversed(trail), strict=True):
        if arcs.chance is not None and count > 1 and arcs.chance.min() < 1:
            visits = np.bincount(nodes, minlength=len(arcs.chance))
            # A level at which no two paths met has a small variance, but not none.
            variance += float(1 + visits * (visits - 1.0) @ (1 - arcs.chance)) / (count * (count - 1))
        state, group = arcs.state[nodes], arcs.group[nodes]
        states[level.place] = state
        chosen = arcs.first[group].astype(np.intp)
        several = np.flatnonzero(arcs.first[group + 1] - chosen > 1)
        if len(several):
            row = state[several].astype(np.intp) * len(arcs.order)
            begin, end = row + chosen[several], row + arcs.first[group[several] + 1]
            cumulative = np.append(0.0, arcs.shares.cumsum(dtype=float))
            low, high = cumulative[begin], cumulative[end]
            found = cumulative.searchsorted(low + rng.random(len(low)) * (high - low), "right") - 1
            chosen[several] = found.clip(begin, end - 1) - row
        nodes = arcs.order[chosen]
    return variance


def _rounding(levels: list[SearchLevel], width: int, fall: float) -> float:
    """The allowance for a path whose heuristic falls this far. No entry on it is below that and the offsets."""
    size = 40 + fall + sum(abs(level.offset) + math.log(level.size) for level in levels)
    roundings = sum(_ROUNDINGS + 2 * (len(level.tables) + len(level.sent)) for level in levels)
    return ROUNDING * (roundings * size + len(levels) * width)


def _sum_component(
    tree: BucketTree,
    levels: list[SearchLevel],
    width: int,
    states: Ints,
    rng: np.random.Generator,
    clock: Clock,
) -> Searched:
    """Bounds and estimates one component's ln Z, relative to the tree's value."""
    nodes = Nodes(_root(tree, levels), np.ones(1), np.ones(1))
    scale, dropped, expanded, trail = 0.0, -math.inf, 0, []
    for step, count in _descent(nodes, levels, width, rng.random, clock):
        dropped, expanded = float(np.logaddexp(dropped, scale + step.dropped)), expanded + count
        if not step.count:
            fall = -scale if step.scale == -math.inf else -(scale + step.scale)
            return Searched(-math.inf, dropped, _rounding(levels, width, fall), None, expanded)
        nodes, scale = step.nodes, scale + float(step.scale)
        trail.append(step.arcs)
    weight, covered = nodes.values.sum(), nodes.covered.sum()
    last = rng.choice(len(nodes.values), states.shape[1], p=nodes.values / weight)
    variance = _paths(levels, trail, last, states, rng)
    lower = scale + math.log(covered) if covered > UNDERFLOW else -math.inf
    upper, estimate = float(np.logaddexp(lower, dropped)), scale + math.log(weight)
    rounding = _rounding(levels, width, -(lower if lower > -math.inf else scale))
    return Searched(lower, upper, rounding, states, expanded, estimate, variance)


def _max_component(
    tree: BucketTree,
    levels: list[SearchLevel],
    width: int,
    least: float,
    states: Ints,
    rng: np.random.Generator,
    clock: Clock,
) -> Searched:
    """Bounds one component's maximum, relative to the tree's value. Nodes that cannot beat `least` are dropped too."""
    nodes = Nodes(_root(tree, levels), np.zeros(1))
    dropped, expanded, trail = -math.inf, 0, []
    for step, count in _descent(nodes, levels, width, lambda: least, clock):
        nodes, dropped, expanded = step.nodes, max(dropped, float(step.dropped)), expanded + count
        if not step.count:
            rounding = _rounding(levels, 0, -np.nan_to_num(dropped, neginf=0.0))
            return Searched(-math.inf, dropped, rounding, None, expanded)
        trail.append(step.arcs)
    _paths(levels, trail, np.resize(np.argsort(-nodes.values), states.shape[1]), states, rng)
    upper = max(dropped, nodes.values.max())
    return Searched(nodes.values.max(), upper, _rounding(levels, 0, -upper), states, expanded)


def search(
    tree: BucketTree,
    components: list[list[SearchLevel]],
    width: int,
    count: int,
    rng: np.random.Generator,
    clock: Clock,
    to_beat: float | None = None,
) -> Searched:
    """Finds `count` assignments with at most `width` nodes in a level. It maximises if given a value `to_beat`."""
    states = np.full((len(tree.sizes), count), -1, np.min_scalar_type(-max(tree.sizes, default=1)))
    parts = [Searched(tree.value, tree.value, tree.allowance, states, 0, tree.value, 0.0)]
    for levels in components:
        if to_beat is None:
            parts.append(_sum_component(tree, levels, width, states, rng, clock))
        else:
            least = to_beat - math.fsum(part.upper for part in parts)
            parts.append(_max_component(tree, levels, width, least, states, rng, clock))
        if parts[-1].states is None:
            break

    def total(name: str) -> float:
        return math.fsum(getattr(part, name) for part in parts)

    allowance = total("allowance") + 2 * ROUNDING * abs(tree.value)
    found = parts[-1].states, int(total("nodes")), total("estimate"), total("variance")
    return Searched(total("lower"), total("upper"), allowance, *found)
