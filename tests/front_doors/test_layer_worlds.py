"""A layer on an exact structure gives true worlds, and is right for masks of any size."""

import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from crowds import random_crowd
from oracle import people, random_case, spin_glass
from scipy.special import expit, gammaln, logsumexp, softmax
from two_variables import two_variable_case

import lifted_jax as lj
from lifted_jax._errors import LimitError, Refusal
from lifted_jax._layers import worlds
from lifted_jax._layers.parts import Predicates
from lifted_jax._methods.counts.model import CountModel
from lifted_jax._methods.counts.relaxation import NestedRelaxation
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.model import model_values
from lifted_jax._queries.samples import Samples
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Problem, Workspace

pytestmark = pytest.mark.usefixtures("unoptimised")

SEEDS = range(int(os.environ.get("LIFTED_JAX_SEEDS", "2")))
KEYS = jax.random.split(jax.random.key(0), 2000)
MASKS = (-np.inf, -1e30, -1e20, -1e15, -1e9)


def by_groups(model, parts, is_random):
    counts = CountModel.of(Workspace(Problem(model, ties="none")), Clock(60))
    if not counts.is_nested:
        return None
    relaxation, variables = NestedRelaxation(counts, len(counts.schedules[0].levels)), {}
    for name, family in parts.families.items():
        unknown, variables[name] = parts.observed(name) < 0, np.zeros(family.count, int)
        variables[name][unknown] = counts.names.variables(name, family.first_key + np.flatnonzero(unknown))
    return worlds.by_relaxation(relaxation, variables, parts)


def by_counting(needs):
    def decoder(model, parts, is_random):
        program = worlds.counting_plan(model, "sample" if is_random else "map")
        if isinstance(program, Refusal) or program.steps > 120 or not needs(program.planner):
            return None
        return worlds.by_counting(model, list(parts.families), is_random)

    return decoder


WAYS = {
    "groups": (random_crowd, by_groups),
    "counting": (lambda seed: random_case("mln", seed), by_counting(lambda plan: plan.clusters.splits)),
    "tallies": (lambda seed: random_case("counting", seed), by_counting(lambda plan: plan.tallied)),
    "recursion": (lambda seed: two_variable_case(seed, False), by_counting(lambda plan: plan.recursions)),
}


def decoded(way, seed, is_random):
    """A small case, and the reported atoms in some of its worlds, by a decoder that layers use on large ones."""
    draw, build = WAYS[way]
    for attempt in itertools.count(50 * seed):
        case = draw(attempt)
        if not (case.values and np.isfinite(case.scores).any()):
            continue
        parts = Predicates(Atoms(case.model._theory))
        try:
            decoder = build(case.model, parts, is_random)
        except LimitError:
            continue
        if decoder:
            break
    values, count = jnp.asarray(model_values(case.model)[:-1]), len(KEYS) if is_random else 1
    found = jax.vmap(lambda key: decoder(None, values, key if is_random else None))(KEYS[:count])

    def states(name, keys):
        return np.asarray(found[name])[:, keys - parts.families[name].first_key]

    return case, *Samples(case.model, states, count, "exact")._listed()


def assert_distributed(states, listed, p):
    """Compares each pair of variables, and the total, which shows any dependence among many."""
    assert {*map(tuple, states.tolist())} <= {*map(tuple, listed[p > 0].tolist())}
    exactly, sampled = (
        np.column_stack([(w[:, :, None] * w[:, None]).reshape(len(w), -1), w.sum(1) ** 2])
        for w in (listed, states)
    )
    mean = p @ exactly
    deviation = np.sqrt(p @ (exactly - mean) ** 2 / len(states))
    assert (abs(sampled.mean(0) - mean) <= 5 * deviation + 3 / len(states)).all()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("way", WAYS)
def test_traced_samples_have_the_models_distribution(way, seed):
    case, names, states = decoded(way, seed, True)
    assert_distributed(states, np.array([case.values[name] for name in names]).T, softmax(case.scores))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("way", WAYS)
def test_the_traced_best_world_is_the_best(way, seed):
    case, names, (states,) = decoded(way, seed, False)
    assert case.given(dict(zip(names, states, strict=True))).max() == pytest.approx(
        case.value("map"), abs=1e-4
    )


def population(n, rules, *inputs, method=None):
    layer = lj.Layer(lj.MLN.parse(f"{people(n)}{rules}"), method, inputs)
    assert layer.side == "exact" and "structure" in repr(layer)
    return layer


def log_choose(n, k):
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


@pytest.mark.slow
def test_a_quota_holds_for_each_input_and_label():
    n, rules = 400, "V(person)\nC(person)\n0.01 V(x) ^ V(y)\n#x[V(x)] = 3.\nV(x) => C(x).\n-1 C(x)"
    layer, logits = population(n, rules, "V"), np.random.default_rng(0).normal(size=(3, n))
    labels = np.r_[1, np.zeros(n // 2, int), np.full(n // 2 - 1, -1)]

    def ask(own):
        given = layer(V=own).given(V=labels)
        draws = jax.vmap(given.sample)(KEYS[:5])
        return given.argmax(), draws, jax.vmap(lambda world: given.log_prob(**world))(draws)

    best, draws, log_probs = jax.jit(jax.vmap(ask))(logits)
    for own, v, c in zip(logits, best["V"], best["C"], strict=True):
        assert {*np.flatnonzero(v)} == {0, *np.argsort(np.where(labels < 0, -own, np.inf))[:2]}
        np.testing.assert_array_equal(c, v)
    assert (draws["V"].sum(-1) == 3).all() and (draws["C"] >= draws["V"]).all()
    assert (draws["V"][..., labels >= 0] == labels[labels >= 0]).all()
    assert np.isfinite(log_probs).all() and (log_probs <= 0).all()


SMOKERS = "S(person)\nF(person, person)\n0.01 S(x) ^ F(x, y) => S(y)\n#x[S(x)] = 7.\nF(x, y) => F(y, x).\n-1 F(x, y)"


@pytest.mark.parametrize("is_labelled", [False, True])
def test_a_counted_population_keeps_its_constraints(is_labelled):
    n, labels = 200, np.r_[1, 1, 0, np.full(197, -1)]
    free = population(n, SMOKERS)()
    given = free.given(S=labels) if is_labelled else free
    best, draws = jax.jit(lambda: (given.argmax(), jax.vmap(given.sample)(KEYS[:4])))()
    assert best["S"].sum() == 7 and not best["F"].any() and (draws["S"].sum(1) == 7).all()
    np.testing.assert_array_equal(draws["F"], draws["F"].transpose(0, 2, 1))
    assert (
        draws["F"].mean() == pytest.approx(expit(-2), abs=0.005) and len(np.unique(draws["S"], axis=0)) == 4
    )
    assert not is_labelled or (
        (draws["S"][:, :3] == labels[:3]).all() and (best["S"][:3] == labels[:3]).all()
    )


@pytest.mark.slow
def test_a_permutation_has_as_many_fixed_points_as_it_should():
    n, given = 60, population(60, "R(person, person!)\n#x[R(x, y)] = 1.\n1 R(x, x)", method=lj.Exact())()
    draws = jax.vmap(given.sample)(KEYS[:200])["R"]
    assert (np.sort(draws) == np.arange(n)).all() and (given.argmax()["R"] == np.arange(n)).all()
    assert (draws == np.arange(n)).sum(1).mean() == pytest.approx(np.e, abs=0.5)  # they are nearly Poisson


def test_a_structure_with_no_decoding_takes_its_worlds_from_elimination():
    case = spin_glass(0, 5)
    layer = lj.Layer(case.model, lj.WMB())
    assert layer.side == "exact" and "structure" in repr(layer)
    assert_distributed(
        jax.vmap(layer().sample)(KEYS), np.array([*case.values.values()]).T, softmax(case.scores)
    )
    assert case.given(dict(enumerate(np.asarray(layer().argmax())))).item() == pytest.approx(
        case.value("map")
    )


def test_a_world_too_large_to_list_is_refused():
    with pytest.raises(LimitError, match="F has 100,000,000 atoms"):
        population(10_000, SMOKERS)().argmax()


def test_masks_of_any_size_leave_the_rest_as_it_is():
    n, weight = 300, 0.004
    layer, k = population(n, f"V(person)\n{weight} V(x) ^ V(y)", "V"), np.arange(n - 1)

    def log_sum(free, true):
        return logsumexp(
            log_choose(free, k[: free + 1]) - k[: free + 1] + weight * (k[: free + 1] + true) ** 2
        )

    @jax.jit
    def ask(logits):
        labels = np.where(np.arange(n) == 2, 1, -1)
        value, slope = jax.value_and_grad(lambda own: layer(V=own).log_prob(V=labels))(logits)
        forced = layer(V=logits).given(V=np.r_[1, 0, np.full(n - 2, -1)])
        return value, slope[:3], layer(V=logits).marginals()["V"][:3], forced.marginals()["V"][:3]

    right = log_sum(n - 3, 2) - 1 - log_sum(n - 2, 1)
    for mask in MASKS:
        logits = np.r_[mask, -max(mask, -1e30), np.full(n - 2, -1)].astype(np.float32)
        value, slope, marginals, forced = ask(logits)
        assert value == pytest.approx(right, abs=1e-6)
        np.testing.assert_allclose(
            [slope, marginals], [[0, 0, -np.expm1(right)], [0, 1, np.exp(right)]], atol=1e-6
        )
        if mask > -np.inf:
            np.testing.assert_allclose(forced, [1, 0, np.exp(right)], atol=1e-6)


@pytest.mark.parametrize("huge", ["1e9 V(x) => C(x)", "-1e20 V(x) ^ !C(x)"])
@pytest.mark.slow
def test_a_huge_weight_is_as_a_hard_rule(huge):
    n, rules = 300, "V(person)\nC(person)\n0.004 V(x) ^ V(y)\n"
    logits, labels = np.random.default_rng(0).normal(size=n) - 1, np.r_[1, 0, np.full(n - 2, -1)]
    k = np.arange(n + 1)

    def log_sum(true, false):
        ways = np.where(k == 0, 0, -np.inf)
        for if_true, if_false in zip(true, false, strict=True):
            ways = np.logaddexp(ways + if_false, np.r_[-np.inf, ways[:-1] + if_true])
        return logsumexp(ways + 0.004 * k**2)

    free = log_sum(logits, np.full(n, np.log(2)))
    given = population(n, rules + huge, "V")(V=logits)
    right = log_sum(np.where(labels == 0, -np.inf, logits), np.where(labels < 0, np.log(2), 0)) - free
    assert given.log_prob(C=labels) == pytest.approx(right, abs=1e-5)
    assert given.log_partition() == pytest.approx(free + n * max(float(huge.split()[0]), 0), rel=1e-6)
    nobody = np.zeros(n, int)
    assert given.log_prob(V=nobody, C=nobody) == pytest.approx(-free, rel=1e-6)


def test_a_huge_weight_leaves_a_small_one_on_the_same_group():
    layer = population(400, "V(person)\n1e20 V(x) <=> V(y)\n0.00001 V(x) ^ V(y)", "V")
    np.testing.assert_allclose(layer(V=np.zeros(400)).marginals()["V"], expit(1.6), rtol=1e-5)


def test_a_graphs_tables_may_be_huge():
    factors = [lj.Factors([[0], [1], [2]], np.zeros((3, 2))), lj.Factors([[0, 1]], 1e15 * np.eye(2))]
    layer = lj.Layer(lj.FactorGraph([2] * 3, factors), lj.WMB())
    given = layer(np.array([[0, 1], [0, 0.5], [1e20, 0]]))
    assert given.log_prob(np.array([-1, 1, -1])) == pytest.approx(np.log(expit(1.5)), abs=1e-6)
    np.testing.assert_allclose(given.marginals()[:, 1], [expit(1.5), expit(1.5), 0], atol=1e-6)


@pytest.mark.parametrize("method", [lj.MeanField(), lj.GDD()], ids=repr)
def test_a_bound_takes_labels_and_masks(method):
    model = lj.MLN.parse(f"{people(6)}V(person)\nC(person)\n0.1 V(x) ^ V(y)\n1 V(x) => C(x)")
    logits, labels = np.array([-1, 0, 1, 0, -1e30, -np.inf]), np.array([1, 0, -1, -1, -1, -1])
    exact, found = (lj.Layer(model, own, "V")(V=logits).log_prob(C=labels) for own in (None, method))
    np.testing.assert_allclose(found, exact, atol=0.1)
