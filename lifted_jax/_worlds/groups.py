"""Worlds of a model whose whole interaction is nested groups, on the host."""

import math
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._choosers import Chooser
from lifted_jax._errors import Refusal
from lifted_jax._methods.counts.model import CountModel
from lifted_jax._methods.counts.nested import affordable_terms
from lifted_jax._numerics import MARGINAL_TOLERANCE, ROUNDING, is_log_zero, potentials_of, precision
from lifted_jax._objectives.counts import nested
from lifted_jax._objectives.counts.decoding import UpwardTables, decode
from lifted_jax._objectives.counts.levels import Forest
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace
from lifted_jax._worlds.reading import BATCH_ENTRIES, GroundDecoder, check_size

_WIDEST = 0.01  # nats between the bounds from FFTs. It bounds the share of the mass that their tables lack


@dataclass(frozen=True, eq=False)
class GroupDecoder(GroundDecoder):
    """The tables of one forest of groups, from which a chooser on the host makes worlds."""

    model: CountModel
    forest: Forest
    tables: UpwardTables

    @staticmethod
    def of(work: Workspace, count: int, clock: Clock) -> "GroupDecoder | Refusal":
        model = CountModel.of(work, clock)
        (schedule,) = model.schedules
        check_size(count, model.network.variables)
        forest = schedule.forest(schedule.direct_levels(affordable_terms(work, clock) / 2))
        if forest.tilted and work.task == "map":
            return Refusal("the groups are too large to maximise term by term")
        scale = nested.FROZEN if work.task == "map" else 1.0
        potentials = potentials_of(model.forms, work.values)
        (low, high), magnitude, fields, joined = engine.run(
            clock, nested.tables, model.network, forest, scale * potentials
        )

        def unscaled(table: Floats) -> Floats:
            return np.where(is_log_zero(table), -np.inf, table / scale)

        value = float(unscaled(high))
        if value > -math.inf and high - low > _WIDEST:
            return Refusal("the groups are too large to sum closely")
        is_accurate = model.roundings(with_members=False) * ROUNDING * magnitude / scale < MARGINAL_TOLERANCE
        exact = bool(is_accurate and high - low <= precision(value))
        batch = BATCH_ENTRIES // model.network.variables + 1
        tables = UpwardTables(potentials, unscaled(fields), [list(map(unscaled, level)) for level in joined])
        return GroupDecoder(value, exact, model.names.ground, batch, model, forest, tables)

    def states(self, chooser: Chooser, worlds: Ints) -> Ints:
        network = self.model.network
        streams = iter(range(2 * len(self.tables.joined) + len(network.dangling) + 2, 0, -1))

        def pick(scores: Floats) -> Ints:
            numbers = np.arange(len(scores))[:, None] + len(scores) * worlds
            return chooser.pick(
                next(streams), numbers, np.broadcast_to(scores, (*numbers.shape, scores.shape[2]))
            )

        return decode(network, self.forest, self.tables, pick, len(worlds), np)
