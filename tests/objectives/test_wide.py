import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from lifted_jax._objectives.wide import conjunction_messages, count_messages

pytestmark = pytest.mark.usefixtures("unoptimised")

FLOOR = -1e4


def assert_enumerated(found, score, incoming, maximise):
    """`score` takes the number of ones of each world."""
    reduce = np.max if maximise else logsumexp
    variables = incoming.shape[1]
    worlds = np.array(list(itertools.product([0, 1], repeat=variables)))
    own = incoming[worlds, np.arange(variables)]
    joint = own.sum(1) + score(worlds.sum(1))
    messages, totals = map(np.asarray, found)
    np.testing.assert_allclose(totals, reduce(joint, 0), atol=1e-8)
    for variable in range(variables):
        zero, one = (reduce((joint - own[:, variable])[worlds[:, variable] == state], 0) for state in (0, 1))
        np.testing.assert_allclose(messages[1, variable] - messages[0, variable], one - zero, atol=1e-8)


def incoming_of(rng, variables):
    incoming = 2 * rng.normal(size=(2, variables, 3))
    incoming[0, 0, 1] = incoming[1, 1, 2] = FLOOR
    return incoming


@pytest.mark.parametrize("maximise", [False, True])
@pytest.mark.parametrize(("variables", "length"), [(2, 3), (5, 6), (7, 3), (6, 2)])
def test_count_messages_are_those_of_the_table(variables, length, maximise):
    rng = np.random.default_rng(variables)
    tables, incoming = rng.normal(size=(length, 3)), incoming_of(rng, variables)
    whole = np.vstack([tables, np.full((variables, 3), -np.inf)])
    with jax.enable_x64():
        found = jax.jit(count_messages, static_argnums=2)(tables, incoming, maximise)
    assert_enumerated(found, whole.__getitem__, incoming, maximise)


@pytest.mark.parametrize("maximise", [False, True])
def test_conjunction_messages_are_those_of_the_table(maximise):
    scores, incoming = np.array([1.5, FLOOR, -2.0]), incoming_of(np.random.default_rng(0), 7)
    with jax.enable_x64():
        found = jax.jit(conjunction_messages, static_argnums=2)(scores, incoming, maximise)
    assert_enumerated(found, lambda ones: (ones == 7)[:, None] * scores, incoming, maximise)
