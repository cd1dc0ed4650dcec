"""The lifted objective, at arbitrary ties and parameters."""

from dataclasses import replace

import chex
import jax
import numpy as np
import pytest
from oracle import factor_case, random_case
from scipy.special import logsumexp
from solvers import workspace

import lifted_jax as lj
from lifted_jax._lift.colouring import stable_colouring, subdivide
from lifted_jax._lift.lifting import lift
from lifted_jax._methods.decomposition.circuit.assembly import assemble
from lifted_jax._methods.decomposition.warm_start import ShiftsAndWeights, inherit
from lifted_jax._objectives import decomposition
from lifted_jax._objectives.decomposition import Smoothing
from lifted_jax._runtime.clock import Clock

CASES = [(kind, seed) for kind in ("graph", "mln") for seed in range(25)]
bound = jax.jit(decomposition.bound)
gradient = jax.jit(jax.grad(decomposition.bound, has_aux=True))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def power_sum(table, weight):
    return weight * logsumexp(table / weight)


class Tied:
    """A model's bound under random ties. Seeds that are multiples of 3 tie all that can be."""

    def __init__(self, model, seed):
        self.rng = np.random.default_rng(seed)
        problem = workspace(model)
        self.graph = graph = problem.graph(Clock(60))
        self.potentials = graph.forms @ problem.values
        self.node = subdivide(self.rng.integers(1 + seed % 3, size=len(graph.sizes)), graph.sizes)
        self.assembly = self.assemble(self.node)
        program = self.assembly.program
        self.capacity = program.capacity()
        size = self.capacity.shifts + self.capacity.univariates + self.capacity.weights
        self.point = self.rng.normal(0, 0.7, size)
        univariate, region = decomposition.weights(self.point, program.pack(self.capacity)[0], 0.01)
        shifts, region = (
            self.point[: len(program.shift_weight)],
            np.array(region[: len(program.weighting.even)]),
        )
        self.parameters = ShiftsAndWeights(shifts, np.array(univariate), region)

    def assemble(self, node):
        return assemble(lift(self.graph, node)[0])

    def value(self, program, point, capacity, weight_floor=0.01):
        structure, forms, _ = program.pack(capacity)
        smoothing = Smoothing(np.ones(capacity.univariates), weight_floor)
        return float(bound(point, self.potentials[forms], structure, smoothing)[0])

    def value_at(self, program, parameters, capacity):
        return self.value(program, parameters.pack(program, capacity, 1e-10), capacity, 1e-10)


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_any_ties_and_parameters_give_an_upper_bound(kind, seed):
    case = random_case(kind, seed)
    tied = Tied(case.model, seed)
    for scale in (0, 0.1, 1, 30):
        assert (
            case.value() - 1e-8
            <= tied.value(tied.assembly.program, scale * tied.point, tied.capacity)
            < np.inf
        )


@pytest.mark.parametrize(("kind", "seed"), CASES[::10])
def test_packed_arrays_have_the_lengths_of_their_capacity(kind, seed):
    tied = Tied(random_case(kind, seed).model, seed)
    capacity = tied.capacity
    structure, forms, _ = tied.assembly.program.pack(capacity, ragged=True)
    circuit, weighting = structure.circuit, structure.weighting
    chex.assert_shape([forms, circuit.entry_row], (capacity.entries,))
    chex.assert_shape([circuit.entry_start, circuit.row_start, circuit.link_start], (capacity.windows,))
    chex.assert_shape([circuit.row_weight, circuit.multiplicity], (capacity.rows,))
    chex.assert_shape([circuit.source, circuit.target, circuit.gain], (capacity.links,))
    chex.assert_shape([weighting.univariate_node, weighting.regular], (capacity.univariates,))
    chex.assert_shape([weighting.weight_node, weighting.common, weighting.even], (capacity.weights,))
    chex.assert_shape([structure.shift_weight, structure.shift_mass], (capacity.shifts,))


def test_structures_at_one_capacity_share_a_trace():
    chex.clear_trace_counter()
    traced_once = jax.jit(chex.assert_max_traces(lambda *arguments: decomposition.bound(*arguments), n=1))
    small, large = (Tied(lj.examples.grid(side), seed=side) for side in (3, 5))
    assert small.assembly.lifted.cost < large.assembly.lifted.cost
    smoothing = Smoothing(np.ones(large.capacity.univariates), 0.01)
    for tied in (small, large):
        structure, forms, _ = tied.assembly.program.pack(large.capacity)
        value, _ = traced_once(large.point, tied.potentials[forms], structure, smoothing)
        assert float(value) == pytest.approx(tied.value(tied.assembly.program, large.point, large.capacity))


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_padding_changes_nothing(kind, seed):
    tied = Tied(random_case(kind, seed).model, seed)
    roomy = type(tied.capacity)(*(2 * length for length in tied.capacity))
    values = [tied.value_at(tied.assembly.program, tied.parameters, c) for c in (tied.capacity, roomy)]
    assert values[0] == pytest.approx(values[1], rel=1e-12)


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_a_split_never_raises_the_bound(kind, seed):
    tied = Tied(random_case(kind, seed).model, seed)
    before = tied.value_at(tied.assembly.program, tied.parameters, tied.capacity)
    halves, singles = tied.rng.integers(2, size=len(tied.node)), np.arange(len(tied.node))
    stable = stable_colouring(tied.graph, tied.node, Clock(60))
    for finer in (subdivide(tied.node, halves), stable, subdivide(tied.node, singles)):
        new, parent = tied.assemble(finer), np.zeros(finer.max(initial=-1) + 1, int)
        parent[finer] = tied.node
        inherited = inherit(new, parent, tied.assembly, tied.parameters)
        assert tied.value_at(new.program, inherited, new.program.capacity()) <= before + 1e-7


@pytest.mark.parametrize("seed", range(10))
def test_lifted_objective_equals_the_ground_one(seed):
    """Equation 2.17 written out for every factor and variable, on an irregular graph in one cluster."""
    rng, count, size = np.random.default_rng(seed), 6, 2 + seed % 2
    edges = [(i, j) for i in range(count) for j in range(i) if i == j + 1 or rng.random() < 0.5]
    table, unary = rng.normal(size=(size, size)), rng.normal(size=(count, size))
    table = table + table.T
    tied = Tied(
        factor_case([size] * count, [(edges, table), (np.arange(count)[:, None], unary)]).model, 3 * seed
    )
    shift, (weight,) = np.append([0.0] * (size == 2), tied.parameters.shifts), tied.parameters.region
    degree = np.bincount(np.ravel(edges))
    univariate = np.maximum(1 - degree * weight, 1e-12)

    ground = len(edges) * power_sum(table - shift - shift[:, None], weight)
    ground += sum(power_sum(unary[v] + degree[v] * shift, univariate[v]) for v in range(count))
    assert tied.value_at(tied.assembly.program, tied.parameters, tied.capacity) == pytest.approx(
        ground, abs=1e-6
    )


@pytest.mark.parametrize(("kind", "seed"), CASES[::4])
def test_gradient_agrees_with_finite_differences(kind, seed):
    tied = Tied(random_case(kind, seed).model, seed)
    structure, forms, _ = tied.assembly.program.pack(tied.capacity)
    arguments = tied.potentials[forms], structure, Smoothing(np.ones(tied.capacity.univariates), 0.01)
    direction = tied.rng.normal(size=tied.point.shape)
    above, below = (bound(tied.point + step * direction, *arguments)[0] for step in (1e-6, -1e-6))
    slope = gradient(tied.point, *arguments)[0] @ direction
    assert float(slope) == pytest.approx(float(above - below) / 2e-6, rel=1e-4, abs=1e-5)


def test_a_tree_is_exact_at_once():
    rng = np.random.default_rng(0)
    case = factor_case([3] * 9, [([(i, rng.integers(i)) for i in range(1, 9)], rng.normal(size=(8, 3, 3)))])
    result = lj.infer(case.model, lj.GDD())
    assert result.exact and result.upper == pytest.approx(case.value(), abs=1e-9)


@pytest.mark.slow
def test_all_split_rules_end_at_one_bound():
    rng = np.random.default_rng(1)
    pairs = [(i, j) for i in range(10) for j in range(i)]
    unary = np.arange(10)[:, None], rng.normal(size=(10, 2))
    case = factor_case([2] * 10, [(pairs, 2.5 * np.eye(2)), unary])
    uppers = [
        lj.infer(case.model, lj.GDD(split=rule)).upper for rule in ("objective", "size", "random", "full")
    ]
    assert np.ptp(uppers) < 1e-3 and case.value() <= min(uppers) < case.value() + 0.1


@pytest.mark.parametrize(("kind", "seed"), CASES[::2])
def test_layouts_and_shards_agree(kind, seed):
    tied = Tied(random_case(kind, seed).model, seed)
    program, smoothing = tied.assembly.program, Smoothing(np.ones(tied.capacity.univariates), 0.01)

    def evaluate(program, ragged):
        packed, parts = program.pack(tied.capacity, ragged), []
        for shard in range(program.shards):
            circuit, forms = jax.tree.map(
                lambda a, i=shard: np.split(a, program.shards)[i] if a.ndim else a,
                (packed.structure.circuit, packed.forms),
            )
            structure = replace(packed.structure, circuit=circuit)
            arguments = tied.point, tied.potentials[forms], structure, smoothing
            parts.append((*bound(*arguments), gradient(*arguments)[0]))
        value, odds, slope = zip(*parts, strict=True)
        return sum(value), sum(slope), np.exp(packed.log_conditional(np.concatenate(odds), program.shards))

    expected = evaluate(program, ragged=True)
    for other in (program, replace(program, shards=3)):
        chex.assert_trees_all_close(evaluate(other, ragged=False), expected, rtol=1e-9, atol=1e-9)
