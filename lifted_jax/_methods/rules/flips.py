"""Local search for a program's best world, by moves of many variables at once."""

import numpy as np

from lifted_jax._arrays import Floats, classes, totals
from lifted_jax._methods.rules.programs import Program
from lifted_jax._runtime.clock import Clock

_MOST_SWEEPS = 200
_LEAST_GAIN = 1e-9


def searched(program: Program, world: Floats, rng: np.random.Generator, clock: Clock) -> Floats:
    """A local maximum near this world. It breaks no hard cut, unless the search gave up.

    Variables that share no cut which is about to break move together. A hard cut starts as heavy as any gain, and
    grows while the search is stuck with it broken, as in Morris's breakout method.
    """
    if not len(program.penalties):
        return world
    atom, sign, cut = program.cuts.indices, program.cuts.data, program.owner
    variable, is_hard, count = program.variable, np.isinf(program.penalties), len(program.penalties)
    soft = np.where(is_hard, 0.0, program.penalties)
    stakes = np.abs(program.gains) + totals(atom, soft[cut], len(world))
    weights = np.where(is_hard, 1 + totals(cut, stakes[atom], count), soft)
    # A cut may deny several states of one variable. They are one condition.
    condition = classes(cut.astype(np.int64) * program.variables + variable[atom])[1]
    for _ in range(_MOST_SWEEPS):
        clock.check()
        fails = np.where(sign > 0, 1 - world[atom], world[atom])
        failures = totals(cut, fails, count)
        decides = np.flatnonzero(failures[cut] == np.bincount(condition, fails)[condition])
        field = program.gains - totals(atom[decides], (sign * weights[cut])[decides], len(world))
        now = totals(variable, field * world, program.variables)[variable]
        gains = np.where(program.exclusive, field, field * (1 - world)) - now
        movers = np.flatnonzero(gains > _LEAST_GAIN)
        if not len(movers):
            stuck = is_hard & (failures == 0)
            if not stuck.any():
                break
            weights[stuck] *= rng.uniform(1.5, 3.0, stuck.sum())
            continue
        rank = np.zeros(len(world))
        rank[movers[np.argsort(gains[movers] * rng.uniform(1.0, 1.01, len(movers)))]] = 1 + np.arange(
            len(movers)
        )
        ranks = program.by_variable(rank)
        # Moves interact only through a cut whose other conditions all hold.
        own = ranks[variable[atom]]
        shared = np.flatnonzero((own > 0) & (totals(cut, fails * (own == 0), count)[cut] == 0))
        highest = np.zeros(count)
        np.maximum.at(highest, cut[shared], own[shared])
        ranks[variable[atom[shared[own[shared] < highest[cut[shared]]]]]] = 0
        moves = ranks[variable] > 0
        world = np.where(moves, np.where(program.exclusive, rank == ranks[variable], 1 - world), world)
    return world
