"""The bucket tree against enumeration."""

import itertools

import numpy as np
import pytest
from oracle import factor_case
from scipy.special import logsumexp, softmax
from solvers import CLOCK, workspace

from lifted_jax._buckets.tree import eliminate

SIZES = [2, 3, 2, 2, 3]
SEEDS = pytest.mark.parametrize("seed", range(4))


def built(seed, maximising=False, largest=np.inf):
    """The case, its worlds as columns, and its tree in a random order."""
    rng = np.random.default_rng(seed)
    pairs = itertools.combinations(range(5), 2)
    factors = [([pair], rng.normal(size=[SIZES[v] for v in pair])) for pair in pairs]
    factors[0][1][0, 1] = -np.inf
    case = factor_case(SIZES, factors)
    work = workspace(case.model)
    graph = work.graph(CLOCK)
    tree = eliminate(
        graph, work.potentials(graph), rng.permutation(5), np.full(5, maximising), CLOCK, largest=largest
    )
    return case, np.array(list(case.values.values())), tree


@SEEDS
def test_conditionals_multiply_to_the_joint(seed):
    case, worlds, tree = built(seed)
    states, possible = worlds[tree.order], case.scores > -np.inf
    each = [tree.conditional(place, states)[states[place], np.arange(states.shape[1])] for place in range(5)]
    np.testing.assert_allclose(np.prod(each, 0)[possible], softmax(case.scores)[possible])


@SEEDS
@pytest.mark.parametrize("largest", [6, np.inf])
@pytest.mark.parametrize("maximising", [False, True])
def test_the_heuristic_bounds_every_partial_assignment(seed, maximising, largest):
    case, worlds, tree = built(seed, maximising, largest)
    states, reduce = worlds[tree.order], np.max if maximising else logsumexp
    for place in range(5):
        agree = (states[place:, :, None] == states[place:, None]).all(0)
        truth = reduce(np.where(agree, case.scores, -np.inf), axis=1)
        found = np.full(states.shape[1], tree.value - sum(tree.offsets[place:]))
        for table in (table for bucket in tree.buckets[place:] for table in bucket):
            if table.sender is None or table.sender < place:
                found += table.values[tuple(states[other] for other in table.scope)]
        assert (found >= truth - 1e-9).all()
        assert not tree.exact or found == pytest.approx(truth)
    assert tree.exact == (largest == np.inf)


@SEEDS
def test_decoding_attains_the_maximum(seed):
    case, worlds, tree = built(seed, maximising=True)
    best = tree.decode(tree.maximised, CLOCK)
    assert case.scores[(best == worlds.T).all(1)] == pytest.approx([tree.value]) == [case.value("map")]


@SEEDS
@pytest.mark.parametrize("largest", [6, np.inf])
def test_weighted_samples_estimate_z(seed, largest):
    case, _, tree = built(seed, largest=largest)
    drawn, log_probability = tree.sample(20_000, np.random.default_rng(0), CLOCK)
    scores = np.full(SIZES, np.nan)
    scores[tuple(case.values.values())] = case.scores
    weights = scores[tuple(drawn)] - log_probability
    assert logsumexp(weights) - np.log(20_000) == pytest.approx(case.value(), abs=1e-9 if tree.exact else 0.1)
