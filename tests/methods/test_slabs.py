"""The decomposition bound over dense slabs, which is made to serve small models here."""

import itertools
import re

import jax
import numpy as np
import optax
import pytest
from families import STYLES, Strip, pairwise, strip_edges
from hypothesis import given
from hypothesis import strategies as st
from oracle import random_case
from properties import among, check, examples
from solvers import CLOCK, workspace

import lifted_jax as lj
from lifted_jax._lift.colouring import subdivide
from lifted_jax._lift.lifting import lift
from lifted_jax._methods.decomposition import slabs
from lifted_jax._methods.decomposition.circuit.assembly import assemble
from lifted_jax._methods.decomposition.relaxation import DenselyDecomposed
from lifted_jax._objectives import decomposition
from lifted_jax._objectives.decomposition import Smoothing

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture(autouse=True, scope="module")
def at_any_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(slabs, "_LEAST_ENTRIES", 0)
        yield


def random_grid(length, width, states, seed=0, shared=False):
    rng, edges = np.random.default_rng(seed), strip_edges(length, width)
    pairs = rng.normal(size=(states, states) if shared else (len(edges), states, states))
    return pairwise(rng.normal(size=(length * width, states)), edges, pairs)


def value_and_gradients(assembly, potentials):
    """By form and by weight's root, and the size of the shifts' one. Neither depends on the regions' order."""
    capacity = assembly.program.tight_capacity()
    structure, forms, _ = assembly.program.pack(capacity)
    point = np.r_[np.zeros(capacity.shifts), np.ones(capacity.univariates + capacity.weights)]
    smoothing = Smoothing(np.ones(capacity.univariates), 0.01)
    with jax.enable_x64(True):
        evaluate = jax.jit(jax.value_and_grad(decomposition.bound, (0, 1), has_aux=True))
        (value, _), (slope, beliefs) = jax.device_get(
            evaluate(point, potentials[forms], structure, smoothing)
        )
    return value, np.bincount(forms, beliefs, len(potentials))[1:], np.sort(slope)


@pytest.mark.parametrize(
    ("states", "shared", "classes"), [(2, False, 0), (3, True, 0), (17, False, 0), (3, True, 2)]
)
def test_slabs_give_the_value_and_gradients_of_a_circuit(states, shared, classes):
    edges = np.array([(i, (i + step) % 8) for i in range(8) for step in (1, 2, 3)])
    rng = np.random.default_rng(states)
    pairs = rng.normal(size=(states, states) if shared else (len(edges), states, states))
    work = workspace(pairwise(rng.normal(size=(8, states)), edges, pairs))
    graph = work.graph(CLOCK)
    node = np.arange(8) * classes // 8 if classes else np.minimum(np.arange(8), 5)
    lifted = lift(graph, node)[0]
    dense, sparse = (
        value_and_gradients(lay(lifted), work.potentials(graph)) for lay in (slabs.lay_out, assemble)
    )
    for found, expected in zip(dense, sparse, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("kind", ["graph", "mln"])
def test_any_parameters_give_a_bound_under_any_ties(kind):
    def tied(seed):
        case, rng = random_case(kind, seed), np.random.default_rng(seed)
        work = workspace(case.model)
        graph = work.graph(CLOCK)
        lifted = lift(graph, subdivide(rng.integers(1 + seed % 3, size=len(graph.sizes)), graph.sizes))[0]
        return slabs.suits(lifted, finest=True) and (case, rng, work, graph, lifted)

    for case, rng, work, graph, lifted in itertools.islice(filter(None, map(tied, itertools.count())), 4):
        program = slabs.lay_out(lifted).program
        capacity = program.tight_capacity()
        structure, forms, _ = program.pack(capacity)
        arguments = work.potentials(graph)[forms], structure, Smoothing(np.ones(capacity.univariates), 0.01)
        with jax.enable_x64(True):
            for point in rng.normal(0, 0.5, (10, capacity.shifts + capacity.univariates + capacity.weights)):
                assert jax.jit(decomposition.bound)(point, *arguments)[0] >= case.value("sum") - 1e-9


@pytest.mark.parametrize("task", ["sum", "map", "mmap"])
@examples(6)
@given(case=st.builds(Strip, among(*STYLES), st.integers(0, 999), st.just(6), st.just(3)))
def test_bounds_hold_at_extreme_numbers(task, case):
    check(case, lj.GDD(split="full"), task)


def test_slabs_and_a_circuit_reach_the_same_bound_and_derivatives(monkeypatch):
    model = random_grid(4, 4, 3)
    dense = lj.structure(model, lj.GDD(split="full"))
    assert isinstance(dense._solved.relaxation, DenselyDecomposed)
    monkeypatch.setattr(slabs, "_LEAST_ENTRIES", np.inf)

    def found(structure):
        with jax.enable_x64(True):
            value, gradient = jax.value_and_grad(lj.log_partition)(jax.device_put(model), structure)
            return value, gradient.tables[1], lj.marginals(model, structure)[5]

    for one, other in zip(found(dense), found(lj.structure(model, lj.GDD(split="full"))), strict=True):
        np.testing.assert_allclose(one, other, atol=0.02)


def test_optax_descends_on_the_objective_of_a_shared_table():
    model = random_grid(5, 5, 2, shared=True)
    structure, exact = lj.structure(model, lj.GDD(split="full")), lj.infer(model, lj.Exact()).upper
    evaluate = jax.jit(jax.value_and_grad(lambda point: lj.objective(model, structure, point)))
    point, optimizer, values = structure.parameters, optax.adam(0.05), []
    state = optimizer.init(point)
    for _ in range(100):
        value, gradient = evaluate(point)
        change, state = optimizer.update(gradient, state)
        point += change
        values.append(value)
    assert exact <= min(values) < (values[0] + exact) / 2


def test_the_program_has_no_loop_and_does_not_grow_with_the_model():
    def program(side):
        model = random_grid(side, side, 2)
        structure = lj.structure(model, lj.GDD(split="full"))
        evaluate = jax.jit(jax.value_and_grad(lambda point: lj.objective(model, structure, point)))
        return re.findall(r"stablehlo\.(\w+)", evaluate.lower(structure.parameters).as_text())

    small, large = program(6), program(40)
    assert "while" not in large and len(large) < 1.1 * len(small)
