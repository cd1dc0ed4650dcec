"""The transfer operators between the levels of a sweep, as short lists of steps on small tables."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, groups, runs, starts
from lifted_jax._ground.graph import Graph
from lifted_jax._methods.compressed.sweeps import Copies, Sweep
from lifted_jax._program.logs import LOWEST
from lifted_jax._runtime.clock import Clock

_SCALINGS = 6  # A table with zeros may have no even scaling, and its fields would grow with each further one.

Factor = tuple[list[int], Floats]


@dataclass(frozen=True, eq=False)
class Weights:
    """A graph's tables as weights of at most 1, whose product times exp(`constant`) is a world's weight.

    Attributes:
        roots: The square root of each variable's unary table. Each side of a boundary takes one.
        alone: The marginals that the unary tables give, which are right for variables with no factor.
    """

    constant: float
    roots: list[Floats]
    blocks: list[tuple[Ints, Floats, Ints]]  # the scopes, the distinct tables, and each factor's table
    alone: Floats


def _evened(tables: Floats) -> tuple[Floats, list[Floats]]:
    """Log tables whose sums along each axis are nearly even, by Sinkhorn's scaling, and the fields taken out."""
    axes = range(1, tables.ndim)
    fields = [np.zeros((len(tables), size)) for size in tables.shape[1:]]
    for _ in range(_SCALINGS):
        moved = tables
        for axis, field in zip(axes, fields, strict=True):
            others = tuple(other for other in axes if other != axis)
            top = np.maximum(tables.max(others, keepdims=True), LOWEST)
            sums = np.exp(tables - top).sum(others, keepdims=True)
            step = np.where(sums > 0, top + np.log(np.maximum(sums, 1.0)), 0.0) / len(axes)
            moved = moved - step
            field += step.reshape(field.shape)
        tables = moved
    return tables, fields


def weights_of(graph: Graph, potentials: Floats) -> Weights:
    """The graph's weights, with the fields that its tables hide moved into the unary ones.

    A truncation keeps what is large on one side of a boundary. A field that the other side cancels would mislead it.
    """
    unary, first = potentials[graph.unary], graph.first_state
    constant, blocks = float(potentials[graph.constant]), []
    for block in graph.blocks:
        tables, template = potentials[block.templates], block.template
        if (block.multiplicity != 1).any():
            tables = (tables[template].T * block.multiplicity).T
            template = np.arange(len(tables))
        tables, fields = _evened(tables)
        for variables, field in zip(block.scopes.T, fields, strict=True):
            np.add.at(unary, first[variables, None] + np.arange(field.shape[1]), field[template])
        tops = np.maximum(tables.max(tuple(range(1, tables.ndim)), keepdims=True), LOWEST)
        constant += float(tops[template].sum())
        blocks.append((block.scopes, np.exp(tables - tops), template))
    owner = runs(0, graph.sizes)[0]
    tops = np.maximum(np.maximum.reduceat(unary, first[:-1]), LOWEST)
    roots = np.exp((unary - tops[owner]) / 2)
    totals = np.maximum(np.add.reduceat(roots**2, first[:-1]), 1.0)
    constant += float(graph.copies @ (tops + np.log(totals) * (graph.degrees == 0)))
    return Weights(constant, np.split(roots, first[1:-1]), blocks, roots**2 / totals[owner])


class Move(NamedTuple):
    """One variable's turn in a pass along two levels, which carries a tensor from one end to the other.

    The tensor's axes are the new boundary's bond, the variables that still wait for a factor, and the old bond.

    Attributes:
        is_old: Whether the variable's axis comes from the old boundary's next site.
        tables: The factors that it completes, on the tensor's axes.
        summed: The axes of the old variables that are then finished.
        given: For each new variable that then becomes a site, the order of axes that puts it second.
    """

    is_old: bool
    tables: list[Floats]
    summed: tuple[int, ...]
    given: list[tuple[int, ...]]


Transfer = list[Move]


def _transfer(
    both: list[int], new: list[int], factors: Sequence[Factor], roots: Sequence[Floats]
) -> Transfer:
    """The moves that apply some factors. Their scopes, the `new` level and `both` levels are in one order."""
    completed, last = defaultdict(list), {variable: turn for turn, variable in enumerate(both)}
    turns, is_new = dict(last), set(new)
    for scope, table in factors:
        turn = turns[scope[-1]]
        completed[turn].append((scope, table))
        for variable in scope:
            last[variable] = max(last[variable], turn)
    moves, waiting, sites = [], [], 0
    for turn, variable in enumerate(both):
        waiting.append(variable)
        tables = [roots[variable][:, None]]
        for scope, table in completed.get(turn, ()):
            sizes = iter(table.shape)
            table = table.reshape([*(next(sizes) if other in scope else 1 for other in waiting), 1])
            # Multiplying them now saves a pass over the tensor each time, but must not fill the memory.
            tables += [tables.pop() * table] if tables[-1].size * table.size <= 256 else [table]
        summed = [axis for axis, v in enumerate(waiting, 1) if last[v] <= turn and v not in is_new]
        waiting, given = [v for axis, v in enumerate(waiting, 1) if axis not in summed], []
        while sites < len(new) and last[new[sites]] <= turn:
            axis = waiting.index(new[sites]) + 1
            given.append((0, axis, *range(1, axis), *range(axis + 1, len(waiting) + 2)))
            del waiting[axis - 1]
            sites += 1
        moves.append(Move(variable not in is_new, tables, tuple(summed), given))
    return moves


@dataclass(frozen=True, eq=False)
class Transfers:
    """The operators that lead into each level and out of the last, and their transposes in the same order.

    Attributes:
        variables: Level by level. One that has copies comes again for each.
        largest: The most entries that the waiting variables' axes have together.
    """

    forward: list[Transfer]
    backward: list[Transfer]
    variables: Ints
    largest: float


def _largest(transfer: Transfer, sizes: Sequence[int]) -> float:
    waiting, largest = [], 1
    for move, size in zip(transfer, sizes, strict=True):
        waiting.append(size)
        largest = max(largest, math.prod(waiting))
        waiting = [size for axis, size in enumerate(waiting, 1) if axis not in move.summed]
        for order in move.given:
            del waiting[order[1] - 1]
    return largest


def _with_copies(weights: Weights, sweep: Sweep) -> tuple[Weights, Copies]:
    """The same model, with no factor that reaches over more than two levels."""
    farthest, ends = (
        sweep.level.copy(),
        [sweep.level[scopes].max(1, keepdims=True) for scopes, *_ in weights.blocks],
    )
    for (scopes, *_), end in zip(weights.blocks, ends, strict=True):
        np.maximum.at(farthest, scopes, end)
    copies = Copies(sweep.level, sweep.place, farthest)
    blocks = [
        (copies.before(block[0], end), *block[1:]) for block, end in zip(weights.blocks, ends, strict=True)
    ]
    ones = [np.ones(len(weights.roots[variable])) for variable in copies.original[len(farthest) :]]
    sizes = np.array([len(each) for each in ones], np.int64)
    for rows in groups(sizes):
        blocks.append((copies.links[rows], np.eye(sizes[rows].item(0))[None], 0 * rows))
    return replace(weights, roots=weights.roots + ones, blocks=blocks), copies


def transfers_of(weights: Weights, along: Sweep, clock: Clock) -> Transfers:
    weights, sweep = _with_copies(weights, along)
    variables = np.lexsort((sweep.place, sweep.level))[np.count_nonzero(sweep.level < 0) :]
    levels = [[], *np.split(variables, starts(np.bincount(sweep.level[variables]))[1:-1]), []]
    factors: list[list[Factor]] = [[] for _ in levels[1:]]
    for scopes, tables, template in weights.blocks:
        axes = np.argsort(sweep.place[scopes])
        rows = np.take_along_axis(scopes, axes, 1), axes, template, sweep.level[scopes].max(1)
        for scope, order, table, level in zip(*(each.tolist() for each in rows), strict=True):
            factors[level].append((scope, tables[table].transpose(order)))
        clock.check()
    forward, backward, largest, place = [], [], 1, sweep.place.tolist()
    for before, after, between in zip(levels, levels[1:], factors, strict=False):
        clock.check()
        before, after = list(map(int, before)), list(map(int, after))
        both = sorted(before + after, key=place.__getitem__)
        forward.append(_transfer(both, after, between, weights.roots))
        backward.append(_transfer(both, before, between, weights.roots))
        sizes = [len(weights.roots[variable]) for variable in both]
        largest = max(largest, _largest(forward[-1], sizes), _largest(backward[-1], sizes))
    return Transfers(forward, backward, sweep.original[variables], largest)
