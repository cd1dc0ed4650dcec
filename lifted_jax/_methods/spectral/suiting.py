"""Cheap tests of whether the spectral bound may beat the local ones on a large model. They load none of its solvers."""

import math

import numpy as np

from lifted_jax._buckets.ordering import bandwidth
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace


def is_wider_than_a_grid(work: Workspace, clock: Clock) -> bool:
    """Whether the ground model has no narrow sweep, so that small regions close few of its cycles."""
    graph = work.graph(clock)
    most = max(tuning.GRID_BANDS * math.sqrt(np.count_nonzero(graph.degrees)), tuning.DENSE_WIDTH)
    return work.once("wider than a grid", lambda: bandwidth(graph) > most)


def _first_round_seconds(work: Workspace, clock: Clock) -> float:
    degrees = work.graph(clock).degrees
    couplings = degrees.sum() + tuning.COUPLINGS_A_ROW * np.count_nonzero(degrees)
    entries = tuning.FIRST_SPECTRAL_SWEEPS * couplings / tuning.COUPLINGS_AN_ENTRY
    return work.once("spectral seconds", lambda: entries * host_pace(clock), shared=False)


def sweeps_at_once(work: Workspace, clock: Clock) -> bool:
    """Whether the sweeps by low rank are so quick that they and their proof need not wait for a search."""
    return _first_round_seconds(work, clock) < tuning.SPECTRAL_AT_ONCE_SHARE * clock.limit


def sweeps_in_time(work: Workspace, clock: Clock) -> bool:
    """Whether the first round of sweeps by low rank would leave most of the time."""
    return _first_round_seconds(work, clock) < tuning.SPECTRAL_SWEEPS_SHARE * clock.remaining


def goes_first(work: Workspace, clock: Clock) -> bool:
    """Whether the model is a wide one of spins, with no zeros, whose couplings outweigh its fields and entropy."""
    model = work.pairwise(clock)
    if (
        model is None
        or model.states != 2
        or not (np.isfinite(model.unary).all() and np.isfinite(model.templates).all())
    ):
        return False
    (neither, second), (first, both) = model.templates / 4
    fields = (model.unary[1] - model.unary[0]) / 2
    for ends, lean in zip(model.ends, (first - second, second - first), strict=True):
        fields += np.bincount(ends, (both - neither + lean)[model.template], model.variables)
    couplings = np.abs(neither + both - first - second)[model.template]
    alone = np.logaddexp(fields, -fields) if work.task == "sum" else np.abs(fields)
    return alone[model.degrees > 0].sum() < couplings.sum() and is_wider_than_a_grid(work, clock)
