"""Every exact method's tables give samples and the best worlds, as enumeration does."""

import itertools
import os
from functools import partial

import numpy as np
import pytest
from crowds import random_crowd
from oracle import factor_case, random_case
from scipy.special import softmax
from two_variables import two_variable_case

from lifted_jax._choosers import Random
from lifted_jax._errors import LimitError, accepted
from lifted_jax._methods.counts.model import CountModel
from lifted_jax._methods.exact.counting import Counting
from lifted_jax._methods.exact.elimination import BucketElimination
from lifted_jax._methods.exact.engine import Need
from lifted_jax._methods.exact.forest import TreeContraction
from lifted_jax._queries.samples import Samples
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._worlds import exact
from lifted_jax._worlds.groups import GroupDecoder
from lifted_jax._worlds.ranking import ranked
from lifted_jax._worlds.reading import assignment_of

SEEDS = range(int(os.environ.get("LIFTED_JAX_SEEDS", "4")))
pytestmark = pytest.mark.usefixtures("unoptimised")


def tree_case(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 4, 7)
    edges = [(child, rng.integers(child)) for child in range(1, 7)]
    return factor_case(sizes, [([edge], rng.normal(size=sizes[list(edge)])) for edge in edges])


def by(engine, work, count, clock):
    plan = accepted(engine(need=Need.WORLDS, signed=False).init(work, clock))
    return accepted(exact.decoder_of(plan, work, count, clock))


def by_groups(work, count, clock):
    if not CountModel.of(work, clock).is_nested:
        raise LimitError("not nested")
    return GroupDecoder.of(work, count, clock)


def by_counting(work, count, clock, needs=""):
    decoder = by(Counting, work, count, clock)
    if decoder.program.steps > 250 or (needs and not getattr(decoder.program.planner, needs)):
        raise LimitError("slow, or not of this kind")
    return decoder


WAYS = {
    "buckets of a graph": (lambda seed: random_case("graph", seed), partial(by, BucketElimination), 20_000),
    "buckets of a network": (
        lambda seed: random_case("counting", seed),
        partial(by, BucketElimination),
        2000,
    ),
    "contraction": (tree_case, partial(by, TreeContraction), 20_000),
    "groups": (random_crowd, by_groups, 20_000),
    "counting": (lambda seed: random_case("mln", seed), by_counting, 150),
    "tallies": (lambda seed: random_case("counting", seed), lambda *a: by_counting(*a, "tallied"), 150),
    "recursion": (lambda seed: two_variable_case(seed, False), lambda *a: by_counting(*a, "recursions"), 150),
}


def decoded(way, seed, task):
    draw, decode, count = WAYS[way]
    for attempt in itertools.count(50 * seed):
        case = draw(attempt)
        if not (case.values and np.isfinite(case.scores).any()):
            continue
        work = Workspace(Problem(case.model, task))
        try:
            return case, work, decode(work, count, Clock(60)), count
        except LimitError:
            continue


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("way", WAYS)
def test_samples_have_the_models_distribution(way, seed):
    case, _, decoder, count = decoded(way, seed, "sum")
    count *= int(os.environ.get("LIFTED_JAX_SAMPLES", "1"))
    names, states = Samples(case.model, decoder.worlds(Random((seed,)), count), count, "exact")._listed()
    worlds, p = np.array([case.values[name] for name in names]).T, softmax(case.scores)
    assert {*map(tuple, states.tolist())} <= {*map(tuple, worlds[p > 0].tolist())}, case.text
    # Each pair of variables, and the total, which shows any dependence among many.
    exactly, sampled = (
        np.column_stack([(w[:, :, None] * w[:, None]).reshape(len(w), -1), w.sum(1) ** 2])
        for w in (worlds, states)
    )
    mean = p @ exactly
    deviation = np.sqrt(p @ (exactly - mean) ** 2 / count)
    assert (abs(sampled.mean(0) - mean) <= 5 * deviation + 3 / count).all(), case.text


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("way", WAYS)
def test_the_best_worlds_come_in_order(way, seed):
    case, work, decoder, _ = decoded(way, seed, "map")
    found = list(ranked(decoder, 25, Clock(60)))
    best = np.sort(case.scores[np.isfinite(case.scores)])[::-1][:25]
    assert [score for score, _ in found] == pytest.approx(best, abs=1e-9), case.text
    worlds = [assignment_of(case.model, work.atoms, world, "").to_dict() for _, world in found]
    assert len({tuple(world.values()) for world in worlds}) == len(best), case.text
    assert [case.given(world).item() for world in worlds] == pytest.approx(best, abs=1e-9), case.text
