"""A world by mean-field annealing, for soft rules whose conflicts are too many to list."""

import math
from dataclasses import replace

import jax
import numpy as np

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


def cooled(model: RuleModel, temperature: float, work: Workspace, clock: Clock) -> World | Refusal:
    """The likeliest states, once mean field has been cooled from about this temperature."""
    tyings, rng = dense_tyings(model), work.rng(0)
    until = clock.elapsed + tuning.COOLING_SHARE * clock.remaining
    ascent = Ascent.of(plan_field(model, tyings, clock), work.values, clock)
    if isinstance(ascent, Refusal):
        return ascent
    if ascent.is_constrained:
        return Refusal("hard rules tie the atoms together")
    start = jax.tree.map(lambda own: own / temperature + rng.normal(0, 0.05, own.shape), ascent.unary(clock))
    ascent, stages = ascent.started(start, clock), np.geomspace(*tuning.COOLING) / temperature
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
