"""Laws that hold at every front door: `infer`, the questions, `sample`, `log_partition` and `Layer`."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from families import strip_edges
from oracle import tangle

import lifted_jax as lj

pytestmark = pytest.mark.usefixtures("unoptimised")
KEYS = jax.random.split(jax.random.key(0), 20)


def padded(marginals, graph):
    sizes = graph.domain_sizes
    return [np.pad(marginals[v], (0, sizes.max() - size)) for v, size in enumerate(sizes)]


def by_infer(graph):
    result = lj.infer(graph)
    return result.upper, padded(result.marginals, graph), lj.infer(graph, task="map").lower


def by_questions(graph):
    return lj.probability(graph, {0: 1}, given={1: 0}).estimate, lj.joint(graph, [0, 2])


def by_structure(graph):
    return (lj.log_partition(graph, lj.structure(graph, lj.Exact())),)


def by_layer(graph):
    worlds = lj.Layer(graph)()
    return worlds.log_partition(), worlds.marginals(), lj.score(graph, worlds.argmax())


@pytest.mark.parametrize("door", [by_infer, by_questions, by_structure, by_layer])
@pytest.mark.parametrize("seed", range(2))
def test_a_factor_of_zeros_changes_nothing(seed, door):
    rng = np.random.default_rng(seed)
    edges = strip_edges(3, 2)
    factors = [lj.Factors(edges, rng.normal(size=(len(edges), 2, 2)))]
    scope = rng.choice(6, 4, replace=False)
    nothing = lj.Cardinality(scope, np.zeros(5)) if seed else lj.Factors([scope], np.zeros((2,) * 4))
    plain, other = (door(lj.FactorGraph([2] * 6, own)) for own in (factors, [*factors, nothing]))
    for one, two in zip(plain, other, strict=True):
        np.testing.assert_allclose(one, two, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_the_doors_agree_with_enumeration(seed):
    case = tangle(seed)
    right = case.value(), padded(case.marginals(), case.model), case.value("map")
    for door in (by_infer, by_structure, by_layer):
        for found, own in zip(door(case.model), right, strict=False):
            np.testing.assert_allclose(found, own, atol=1e-4)


def colouring(count, colours):
    """A complete graph whose variables must all differ."""
    apart = np.where(np.eye(colours), -np.inf, 0.0)
    return lj.FactorGraph(
        [colours] * count, [lj.Factors(list(itertools.combinations(range(count), 2)), apart)]
    )


def quota():
    return lj.MLN.parse("p = {1, ..., 400}\nV(p)\n0.01 V(x) ^ V(y)\n#x[V(x)] = 3.")


MODELS = {
    "tables with zeros": lambda: tangle(1, zeros=0.3).model,
    "a count": lambda: lj.FactorGraph(
        [2] * 30, [lj.Cardinality(range(30), np.where(np.arange(31) == 4, 0, -np.inf))]
    ),
    "hard rules": lambda: lj.MLN.parse("p = {A, B, C}\nS(p)\nK(p, p!)\nS(x) ^ K(x, y) => !S(y).\n0.5 S(x)"),
    "a population": quota,
    "a permutation": lambda: colouring(10, 10),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_sample_has_a_finite_score(name):
    model = MODELS[name]()
    samples = lj.sample(model, 10, seed=0, time_limit=20)
    if isinstance(model, lj.FactorGraph):
        worlds = np.asarray(samples)
    else:
        worlds = [{name: samples[name][i] for name in model._theory.predicates} for i in range(10)]
    assert np.isfinite([lj.score(model, world) for world in worlds]).all()


@pytest.mark.parametrize("name", MODELS)
def test_a_layers_worlds_are_possible(name):
    worlds = lj.Layer(MODELS[name]())()

    @jax.jit
    def log_probs():
        both = jax.tree.map(
            lambda best, drawn: jnp.concatenate([best[None], drawn]),
            worlds.argmax(),
            jax.vmap(worlds.sample)(KEYS),
        )
        return jax.vmap(
            lambda own: worlds.log_prob(**own) if isinstance(own, dict) else worlds.log_prob(own)
        )(both)

    found = log_probs()
    assert jnp.isfinite(found).all() and found.max() <= 1e-4


@pytest.mark.parametrize("side", [3, 12])
def test_no_log_prob_is_above_0(side):
    graph = lj.FactorGraph([4] * side**2, [lj.Factors(strip_edges(side, side), 5 * np.eye(4))])
    assert lj.Layer(graph)().log_prob(np.zeros(side**2, int)) <= 1e-4
