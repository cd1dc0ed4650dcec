"""A pairwise model's tables as the kernels of message passing take them."""

import math
from dataclasses import replace

import numpy as np

from lifted_jax._arrays import Floats, classes
from lifted_jax._errors import LimitError
from lifted_jax._ground.pairwise import Pairwise
from lifted_jax._numerics import floored
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import check_time_for
from lifted_jax._solve.problem import Workspace

_LEAST_EDGES = 3000  # with fewer, a compilation for these shapes alone does not pay
_NARROW_RANGE = 1e3  # of entries that float32 messages can still resolve
_FIRST_SWEEP = 5  # takes as long as eliminating this many times the entries
_FLOOR_TERMS = 10  # whose gains a zero outweighs
_SWAMPING = 1e9  # times the typical entry

ROUNDINGS = 64  # on the way to one term of a bound, beside those of adding up a variable's messages


def is_large(work: Workspace, clock: Clock) -> bool:
    """Whether the model is a pairwise one that message passing suits."""
    model = work.pairwise(clock) if work.task != "mmap" else None
    return model is not None and len(model.template) >= _LEAST_EDGES


def is_asymmetric(work: Workspace, clock: Clock) -> bool:
    """Whether a large model's variables have so many different unary tables that lifting it would gain little."""
    if not is_large(work, clock):
        return False
    model = pairwise_of(work, clock)
    return len(classes(model.unary.T.copy().view(np.int64))[0]) > model.variables / 4


def pairwise_of(work: Workspace, clock: Clock) -> Pairwise:
    model = work.pairwise(clock)
    if model is None:
        raise LimitError("message passing needs a pairwise model")
    return model


def for_kernels(work: Workspace, clock: Clock) -> Pairwise:
    """The model with its floor, if there is time to lay it out and sweep it, neither of which can be interrupted."""
    model = pairwise_of(work, clock)
    check_time_for(_FIRST_SWEEP * model.cost, clock)
    return with_floor(model)


def with_floor(model: Pairwise) -> Pairwise:
    """Raises a model's zeros, and entries so low that they would swamp the rest, to a floor.

    It serves upper bounds and estimates alone.
    """
    entries = np.append(model.unary, model.templates)
    typical = np.median(np.append(np.abs(entries[np.isfinite(entries) & (entries != 0)]), 1.0))
    kept = np.where(entries < -_SWAMPING * (1 + typical), -np.inf, entries)
    entries = np.maximum(floored(kept, _FLOOR_TERMS), entries)
    unary, templates = np.split(entries, [model.unary.size])
    return replace(
        model, unary=unary.reshape(model.unary.shape), templates=templates.reshape(model.templates.shape)
    )


def message_type(model: Pairwise) -> type:
    """The float type in which messages iterate on a model with no zeros."""
    largest = max(np.abs(model.unary).max(), np.abs(model.templates).max())
    return np.float32 if largest < _NARROW_RANGE else np.float64


def kernel_constant(model: Pairwise) -> float:
    """The part of the score that `edge_tables` and the unary tables leave out."""
    if not model.is_potts:
        return model.constant
    return math.fsum([model.constant, *(np.bincount(model.template) * model.templates[0, 1]).tolist()])


def couplings(model: Pairwise) -> Floats:
    """Each edge's coupling: half the range of its table, once the unary parts are out. For two states it is Ising's."""
    tables = model.templates - model.templates.mean(0)
    tables = tables - tables.mean(1, keepdims=True)
    return np.ptp(tables, (0, 1))[model.template] / 2
