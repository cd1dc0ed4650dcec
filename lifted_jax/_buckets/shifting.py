"""Moves cost among a graph's tables until their max-marginals nearly agree, by damped convex max-product.

No world's score changes. Mini-buckets that start from there give a far tighter bound on a maximum.
"""

import numpy as np

from lifted_jax._arrays import Floats, join
from lifted_jax._ground.graph import Graph
from lifted_jax._numerics import ROUNDING
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import has_time_for

_DAMPING = 0.5  # all messages change at once, and would oscillate with full steps
_MOST_SWEEPS = 300  # any messages give a valid bound, so they need not converge
_SWEEP_COST = 8  # of the first, with the work before and after it, in entries of elimination
_SETTLED = 1e-3  # the most that a sweep moves a message
_MOST_ROUNDING = 2e-7  # past which the shifts would stand in the way of a proof


def _shifted(tables: Floats, shifts: list[Floats]) -> Floats:
    """Adds a shift, by state and factor, along each axis of the tables but the last, which is the factors."""
    axes = range(len(shifts))
    for axis, shift in zip(axes, shifts, strict=True):
        tables = tables + np.expand_dims(shift, tuple(other for other in axes if other != axis))
    return tables


def shifted(graph: Graph, potentials: Floats, seconds: float, clock: Clock) -> tuple[Floats, float]:
    """New potentials for a core, and the most that rounding has moved a score. It stops after `seconds`.

    Tables that are shared, or too large for a sweep in the time left, stay as they are.
    """
    is_shared = any(len(block.templates) < len(block.scopes) for block in graph.blocks)
    if not graph.blocks or is_shared or not has_time_for(_SWEEP_COST * graph.cost, clock):
        return potentials, 0.0
    end = clock.elapsed + seconds
    forms = [np.ascontiguousarray(np.moveaxis(block.templates, 0, -1)) for block in graph.blocks]
    tables = [potentials[own] for own in forms]
    states = [
        [
            graph.first_state[scope] + np.arange(size)[:, None]
            for scope, size in zip(b.scopes.T, b.shape, strict=True)
        ]
        for b in graph.blocks
    ]
    slots = join(own for block in states for own in block)
    ends = np.cumsum([own.size for block in states for own in block])[:-1]
    unary, degrees = potentials[graph.unary], np.repeat(graph.degrees, graph.sizes)

    def by_block(flat: Floats) -> list[list[Floats]]:
        parts = iter(np.split(flat, ends))
        return [[next(parts).reshape(own.shape) for own in block] for block in states]

    messages = shifts = np.zeros(len(slots))
    for _ in range(_MOST_SWEEPS):
        clock.check()
        shifts = ((unary + np.bincount(slots, messages, len(unary))) / degrees)[slots] - messages
        incoming = []
        for table, own in zip(tables, by_block(shifts), strict=True):
            joined = _shifted(table, own)
            for axis, shift in enumerate(own):
                message = joined.max(tuple(other for other in range(len(own)) if other != axis)) - shift
                incoming.append(message - message.max(0))
        change = _DAMPING * (join(incoming, float) - messages)
        messages = messages + change
        if np.abs(change).max() < _SETTLED or clock.elapsed > end:
            break

    moved = potentials.copy()
    moved[graph.unary] -= np.bincount(slots, shifts, len(unary))
    size = float(
        np.maximum.reduceat(
            (degrees + 1) * (np.abs(unary) + np.bincount(slots, np.abs(shifts))), graph.first_state[:-1]
        ).sum()
    )
    for own_forms, table, own in zip(forms, tables, by_block(shifts), strict=True):
        moved[own_forms] = _shifted(table, own)
        largest = np.abs(table).max(tuple(range(len(own))), where=table > -np.inf, initial=0.0)
        size += len(own) * float(largest.sum() + sum(np.abs(shift).max(0).sum() for shift in own))
    return (moved, ROUNDING * size) if ROUNDING * size <= _MOST_ROUNDING else (potentials, 0.0)
