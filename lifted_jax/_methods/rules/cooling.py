"""A world by mean-field annealing, for rules whose conflicts are too many to list."""

import math
from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._errors import Refusal
from lifted_jax._methods.rules.ascent import Ascent
from lifted_jax._methods.rules.worlds import World
from lifted_jax._rules.field import plan_field
from lifted_jax._rules.model import RuleModel
from lifted_jax._rules.tying import Numbers, dense_tyings
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace


def cooled(
    model: RuleModel,
    temperature: float,
    near: Mapping[str, Numbers[Floats]] | None,
    work: Workspace,
    clock: Clock,
) -> World | Refusal:
    """The likeliest states, once mean field has been cooled from about this temperature, or from these chances."""
    tyings, rng = dense_tyings(model), work.rng(0)
    until = clock.elapsed + tuning.COOLING_SHARE * clock.remaining
    ascent = Ascent.of(plan_field(model, tyings, clock), work.values, clock)
    if isinstance(ascent, Refusal):
        return ascent
    stages = np.geomspace(*tuning.COOLING) / temperature
    if near is None:
        start = jax.tree.map(
            lambda own: own / temperature + rng.normal(0, 0.05, own.shape), ascent.unary(clock)
        )
        ascent = ascent.started(start, clock)
    else:  # The hot stages would forget the start.
        stages = stages[len(stages) // 2 :]
        ascent = replace(
            ascent, values=engine.upload(work.values * stages[0]), scale=ascent.scale * stages[0]
        )
        ascent = ascent.started_at(near, clock)
    while ascent.penalties:
        ascent = ascent.advanced(clock, tuning.COOLING_STEPS)
        if ascent.done:
            return Refusal("no world was found that keeps the hard rules")
    for coldness in stages:
        if clock.elapsed < until or coldness == stages[-1]:
            ascent = replace(ascent, values=engine.upload(work.values * coldness), value=-math.inf)
            ascent = ascent.advanced(clock, tuning.COOLING_STEPS)
    truths = {}
    for name, own in ascent.chances.items():
        chances = np.asarray(own.tied, np.float64)
        true = chances > 0.5
        if exclusive := model.exclusive(name):
            ranks = np.argsort(np.argsort(chances, None)).reshape(chances.shape)
            true = ranks == ranks.max(exclusive, keepdims=True)
        truths[name] = Numbers(np.asarray(true, np.float64), np.zeros(0))
    return World({name: tyings[name] for name in truths}, truths)
