"""A layer on a population that only counting solves stays exact under labels."""

import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import people, random_case
from scipy.special import gammaln, logsumexp, softmax
from two_variables import two_variable_case

import lifted_jax as lj
from lifted_jax._errors import InputWarning, Refusal
from lifted_jax._layers.hosted import HostCounting, counting_plan
from lifted_jax._layers.parts import Predicates
from lifted_jax._lift.counting.operations import AtLeastOne
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.model import model_values

SEEDS = range(int(os.environ.get("LIFTED_JAX_SEEDS", "3")))
pytestmark = pytest.mark.usefixtures("unoptimised")
SMOKERS = "S(person)\nF(person, person)\n-0.1 S(x)\n0.01 S(x) ^ F(x, y) => S(y)\n-1 F(x, y)"
CASES = {
    "counting": (lambda seed: random_case("mln", seed), lambda plan: plan.planner.clusters.splits),
    "tallies": (lambda seed: random_case("counting", seed), lambda plan: plan.planner.tallied),
    "recursion": (lambda seed: two_variable_case(seed, False), lambda plan: plan.planner.recursions),
    "witness": (
        lambda seed: random_case("mln", seed),
        lambda plan: any(isinstance(getattr(own, "operation", 0), AtLeastOne) for own in plan.tape.steps),
    ),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", CASES)
def test_the_hosts_backward_pass_gives_the_enumerated_mean_score(kind, seed):
    draw, suits = CASES[kind]
    for attempt in itertools.count(50 * seed):
        case = draw(attempt)
        if case.values and np.isfinite(case.scores).any():
            plan = counting_plan(case.model, "sum")
            if not isinstance(plan, Refusal) and suits(plan):
                break
    hosted = HostCounting(case.model, Predicates(Atoms(case.model._theory)), [], None)
    values = model_values(case.model)
    mean = hosted._gradient(values, ()) @ np.nan_to_num(values[:-1], neginf=0)
    assert mean == pytest.approx(softmax(case.scores) @ np.nan_to_num(case.scores, neginf=0), abs=1e-9)


def by_smokers(weights, n, true, false):
    """The log weight of each number of further smokers, with the friendships summed out."""
    free, (bias, influence, friendship) = n - true - false, weights
    more = np.arange(free + 1)
    k = more + true
    across = k * (n - k)
    ways = gammaln(free + 1) - gammaln(more + 1) - gammaln(free - more + 1)
    alike = influence + jnp.logaddexp(0, friendship)
    return ways + bias * k + across * jnp.logaddexp(influence, friendship) + (n * n - across) * alike


@pytest.mark.usefixtures("float64")
def test_partial_labels_have_their_closed_form_and_its_derivatives():
    n, model = 120, lj.MLN.parse(people(120) + SMOKERS)
    layer = lj.Layer(model, lj.Exact())
    assert layer.side == "exact"
    labels = np.full((2, n), -1)
    labels[0, :50], labels[0, 50:90], labels[1, 3] = 1, 0, 1

    def found(layer, own):
        given = layer().given(S=own)
        return jnp.array([layer().log_prob(S=own), given.marginals()["S"][-1], given.entropy()])

    def expected(weights, true, false):
        def log_sum(weights, *known):
            return jax.nn.logsumexp(by_smokers(weights, n, *known))

        value, counts = jax.value_and_grad(log_sum)(weights, true, false)
        smokes = (counts[0] - true) / (n - true - false)
        return jnp.array([value - log_sum(weights, 0, 0), smokes, value - counts @ weights])

    def with_slopes(function):
        return lambda *given: (function(*given), jax.jacrev(function)(*given))

    values, slopes = jax.jit(jax.vmap(with_slopes(found), (None, 0)))(layer, labels)
    for i, known in enumerate([(50, 40), (1, 0)]):
        right, right_slopes = jax.jit(with_slopes(expected), static_argnums=(1, 2))(layer.weights, *known)
        np.testing.assert_allclose(values[i], right, rtol=1e-9)
        np.testing.assert_allclose(slopes.weights[i], right_slopes, rtol=1e-5, atol=1e-6)


def test_labels_on_a_relation_are_exact_until_they_tell_too_many_apart():
    n, model = 42, lj.MLN.parse(people(42) + SMOKERS)
    worlds, weights = lj.Layer(model)(), np.asarray(model.weights)
    log_prob, labels = jax.jit(lambda own: worlds.log_prob(F=own)), np.full((n, n), -1)
    labels[0, 1] = 1
    k, p = np.arange(n + 1), softmax(np.asarray(by_smokers(weights, n, 0, 0), float))
    across = p @ (k * (n - k)) / (n * (n - 1))
    friends = np.exp(weights[2] - np.logaddexp([weights[1], 0], weights[2]))
    assert log_prob(labels) == pytest.approx(logsumexp(np.log(friends), b=[across, 1 - across]), abs=1e-5)
    np.fill_diagonal(labels[1:], 1)
    with pytest.warns(InputWarning, match="a bound answers"):
        assert np.isfinite(log_prob(labels))


def test_labels_that_break_a_constraint_or_each_other_have_no_world():
    worlds = lj.Layer(lj.MLN.parse(f"{people(45)}{SMOKERS}\n#x[S(x)] = 2."), lj.Exact())()
    one, three = (np.where(np.arange(45) < k, 1, -1) for k in (1, 3))
    log_prob = jax.jit(lambda first, second: worlds.given(S=first).log_prob(S=second))
    assert log_prob(one, np.roll(one, 1)) == pytest.approx(-np.log(44), abs=1e-5)
    assert log_prob(one, three) == log_prob(one, np.minimum(one, 0)) == -np.inf


def test_a_layer_with_no_exact_sample_does_not_say_exact():
    n, model = 400, lj.MLN.parse(f"{people(400)}{SMOKERS}\nEXIST x, y F(x, y).")
    layer = lj.Layer(model)
    assert layer.side == "estimate" and layer().sample(jax.random.key(0))["F"].shape == (n, n)
    # The worlds with no friendship weigh nothing beside the others.
    right = logsumexp(np.asarray(by_smokers(np.asarray(model.weights), n, 0, 0), float))
    assert layer().log_partition() == pytest.approx(right, rel=1e-6)
