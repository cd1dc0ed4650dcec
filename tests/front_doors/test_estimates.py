"""An answer is an estimate or it is absent, and what a model does not tell apart has one marginal."""

import itertools
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import lifted_jax as lj
from lifted_jax._errors import Refusal
from lifted_jax._lift.likeness import constants_likeness, likeness, relation
from lifted_jax._methods.compressed.solver import Compressed
from lifted_jax._models.atoms import Atoms
from lifted_jax._queries import probability
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.beliefs import Trust
from lifted_jax._solve.marginals import Marginals
from lifted_jax._solve.pooling import pooled

METHODS = ["auto", "bp", "gdd", "wmb", "hierarchy", "mean-field", "search", "spectral"]
SMALL = {"max_entries": 3000}  # so that no exact method fits


def grid(side):
    cells = np.arange(side * side).reshape(side, side)
    return np.r_[
        np.c_[cells[:, :-1].ravel(), cells[:, 1:].ravel()], np.c_[cells[:-1].ravel(), cells[1:].ravel()]
    ]


def complete(count):
    return np.transpose(np.triu_indices(count, 1))


def table(result):
    return np.array(list(result.marginals.values()))


def phases(model, method, **options):
    found = list(itertools.islice(lj.anytime(model, method, **options), 5))
    assert found[-1].marginals is not None
    return [result for result in found if result.marginals is not None]


def assert_equal(values):
    assert np.ptp(values) <= 1e-9 * np.max(values)


def magnets(rng, parts, side, states, scrambled):
    """Grids that are far past their critical point, each with one small field; and their marginals.

    But for its field a grid favours no state, so that field alone weighs its modes.
    """
    size, fields = side * side, rng.normal(size=(parts, states))
    edges = np.concatenate([grid(side) + part * size for part in range(parts)])
    names = np.tile(np.arange(states), (parts * size, 1))
    names = rng.permuted(names, axis=1) if scrambled else names
    tables = 3.0 * (names[edges[:, 0], :, None] == names[edges[:, 1], None, :])
    sites = np.arange(parts) * size + side + 1
    unary = lj.Factors(sites[:, None], np.take_along_axis(fields, names[sites], 1))
    truth = np.take_along_axis(np.repeat(softmax(fields, 1), size, 0), names, 1)
    return lj.FactorGraph([states] * len(names), [lj.Factors(edges, tables), unary]), truth


@pytest.mark.parametrize("scrambled", [False, True])
@pytest.mark.parametrize(("parts", "states"), [(1, 2), (3, 2), (2, 4)])
def test_modes_are_weighed_in_each_component(parts, states, scrambled):
    model, truth = magnets(np.random.default_rng(states), parts, 6, states, scrambled)
    result = lj.infer(model, "bp")
    np.testing.assert_allclose(table(result), truth, atol=0.01)
    assert result.estimate == pytest.approx(lj.infer(model).upper, abs=0.05 * parts)


@pytest.mark.parametrize("source", [pytest.param("compressed", marks=pytest.mark.slow), "bp"])
@pytest.mark.parametrize(("states", "scrambled"), [(2, True), (3, False)])
def test_a_large_models_marginals_settle_on_all_its_modes(states, scrambled, source, monkeypatch):
    if source == "bp":  # as on a graph that is not flat
        monkeypatch.setattr(Compressed, "init", lambda *given: Refusal("it is left out"))
    model, truth = magnets(np.random.default_rng(0), 2, 45, states, scrambled)
    result = lj.infer(model, until="marginals")
    assert (result.stop, result.marginals_from) == ("settled", source)
    np.testing.assert_allclose(table(result), truth, atol=0.01)


def test_lifted_copies_of_a_component_each_weigh_their_own_modes():
    model = lj.MLN.parse("p = {1,...,12}\nt = {1,...,5}\nV(p, t)\n0.3 V(x, t) <=> V(y, t)\n0.05 V(x, t)")
    exact, result = lj.infer(model, "exact"), lj.infer(model, "bp")
    np.testing.assert_allclose(result.marginals["V"], exact.marginals["V"], atol=0.005)
    assert result.estimate == pytest.approx(exact.upper, abs=0.1)


def test_mean_field_weighs_its_optima():
    model = lj.MLN.parse("p = {1,...,40}\nS(p)\n0.1 S(x) <=> S(y)\n0.3 S(7)")
    result = lj.infer(model, "mean-field", until="marginals")
    assert result.marginals_from == "mean-field"
    np.testing.assert_allclose(result.marginals["S"], softmax([0, 0.3])[1], atol=0.01)


def test_a_single_fixed_point_is_left_as_it_is():
    rng = np.random.default_rng(0)
    fields = lj.Factors(np.arange(36)[:, None], rng.normal(size=(36, 3)))
    model = lj.FactorGraph([3] * 36, [fields, lj.Factors(grid(6), 0.4 * np.eye(3))])
    *_, before, after = lj.anytime(model, "bp")
    assert after.stop == "converged" and after.estimate == before.estimate
    np.testing.assert_array_equal(table(before), table(after))


@pytest.mark.parametrize("method", METHODS)
def test_exchangeable_people_agree_in_every_phase(method):
    """Three have the same soft evidence, six are in couples, one is observed, and the rest are unknown."""
    rng = np.random.default_rng(METHODS.index(method))
    people = rng.permutation(16)
    keen, couples, known, rest = np.split(people, [3, 9, 10])
    pairs = couples.reshape(3, 2)
    model = lj.MLN.parse(
        "p = {0,...,15}\n*Wed(p, p)\nV(p)\n-0.4 V(x) ^ V(y)\n1.5 Wed(x, y) ^ V(x) => V(y)\n2 V(x)"
    )
    model = model.with_evidence("Wed", true=np.r_[pairs, pairs[:, ::-1]]).with_evidence(
        "V", true=known[:, None]
    )
    model = model.with_soft_evidence("V", 1.0 * np.isin(np.arange(16), keen))
    leads = []
    for result in phases(model, method, **SMALL):
        found = result.marginals["V"]
        leads.append(found[keen[0]] - found[rest[0]])
        for group in (keen, couples, rest):
            assert_equal(found[group])
        assert found[known] == 1 and result.marginals[f"V({rest[0]})"] == found[rest[0]]
    # The groups are not pooled with each other. A loose bound's marginals may order them wrongly for a phase.
    assert abs(leads[-1]) > 1e-6 and max(leads) > 0.01


@pytest.mark.parametrize("method", [name for name in METHODS if name != "spectral"])
def test_exchangeable_choices_and_pairs_agree(method):
    model = lj.MLN.parse("""
        p = {1,...,6}
        t = {A, B, C}
        Likes(p, t!)
        F(p, p)
        0.9 F(x, y) ^ Likes(x, t) => Likes(y, t)
        -0.3 F(x, y) ^ F(y, x)
        0.5 Likes(x, A)
        0.5 Likes(x, B)""")
    for result in phases(model, method):
        likes, pairs = result.marginals["Likes"], result.marginals["F"]
        for alike in (likes[:, :2], likes[:, 2], pairs.diagonal(), pairs[~np.eye(6, dtype=bool)]):
            assert_equal(alike)
        np.testing.assert_allclose(likes.sum(1), 1)


@pytest.mark.parametrize("method", METHODS)
def test_a_factor_graphs_symmetries_hold(method):
    """A grid's turns and reflections keep its marginals."""
    field = lj.Factors(np.arange(49)[:, None], [0, 0.3])
    model = lj.FactorGraph([2] * 49, [field, lj.Factors(grid(7), -0.5 * np.eye(2))])
    for result in phases(model, method, max_entries=1000):
        found = table(result)[:, 1].reshape(7, 7)
        np.testing.assert_allclose([found.T, found[::-1]], [found, found], atol=1e-9)


@pytest.mark.parametrize("method", ["mean-field", "search", "wmb"])
def test_states_that_nothing_tells_apart_agree(method):
    rng = np.random.default_rng(0)
    model = lj.FactorGraph([4] * 10, [lj.Factors(complete(10), rng.normal(size=(45, 1, 1)) * np.eye(4))])
    for result in phases(model.with_evidence({0: 2}), method, **SMALL):
        found = table(result)
        np.testing.assert_allclose(found[:, [1, 3]], found[:, [0, 0]], atol=1e-9)
    assert np.ptp(found[:, 2]) > 0.01


def test_the_variables_of_a_count_agree():
    factors = [lj.Cardinality(np.arange(8), np.cos(np.arange(9))), lj.Factors(complete(12), 0.2 * np.eye(2))]
    for result in phases(lj.FactorGraph([2] * 12, factors), "mean-field"):
        assert_equal(table(result)[:8, 1])
        assert_equal(table(result)[8:, 1])


def symmetric_network(rng):
    formulas = [
        "K(x, y) ^ V(x) => V(y)",
        "K(x, y) ^ L(x, t) => L(y, t)",
        "K(x, y) => R(x, y)",
        "R(x, y) ^ V(x)",
        "R(x, y) <=> R(y, x)",
        "V(2) ^ L(3, A)",
        "V(x) ^ x < 2",
        "EXIST y R(x, y) ^ K(y, x)",
        "L(x, +t)",
    ]
    chosen = "\n".join(
        f"{rng.choice([-1, 0, 0.7])} {text}" for text in rng.choice(formulas, 4, replace=False)
    )
    model = lj.MLN.parse(f"p = {{0,...,4}}\nt = {{A, B, C}}\n*K(p, p)\nV(p)\nL(p, t!)\nR(p, p)\n{chosen}")
    step = rng.integers(1, 5)
    model = model.with_evidence("K", true=[(i, (i + step) % 5) for i in range(rng.choice([1, 2, 5]))])
    model = model.with_evidence("L", false=[(0, "B")]) if rng.random() < 0.3 else model
    return model.with_soft_evidence("R", 1.0 * (rng.random((5, 5)) < 0.05))


def symmetric_graph(rng):
    states = int(rng.integers(2, 4))
    ring = np.c_[np.arange(8), np.roll(np.arange(8), rng.integers(1, 5))]
    tables = [np.eye(states), np.roll(np.eye(states), 1, 0), np.tri(states)]
    factors = [lj.Factors(edges, tables[rng.integers(3)]) for edges in (ring, complete(rng.integers(2, 9)))]
    if states == 2 and rng.random() < 0.5:
        factors.append(lj.Cardinality(np.arange(4), rng.integers(2, size=5)))
    return lj.FactorGraph([states] * 8, factors).with_evidence({0: 1} if rng.random() < 0.3 else {})


@pytest.mark.parametrize("build", [symmetric_network, symmetric_graph])
def test_pooling_joins_only_equal_marginals(build):
    for seed in range(60):
        model = build(np.random.default_rng(seed))
        exact = lj.infer(model)
        work, beliefs = exact._run.work, replace(exact._run.bounds.marginals, trust=Trust.ESTIMATE)
        found = Marginals(model, work.atoms, pooled(beliefs, work))
        assert exact.exact
        np.testing.assert_allclose(found._values(), exact.marginals._values(), atol=1e-9, err_msg=str(seed))


def test_equal_degrees_alone_make_nothing_alike():
    rings = [np.c_[np.arange(size), np.roll(np.arange(size), 1)] + first for first, size in ((0, 5), (5, 7))]
    found = likeness(
        np.zeros(12, int), [relation(np.zeros(12), np.vstack(rings), ordered=False)], Clock(np.inf)
    )
    assert (
        len(set(found.colour[:5])) == len(set(found.colour[5:])) == 1 and found.colour[0] != found.colour[5]
    )
    near, opposite, also_near = found.between(np.array([5, 5, 9]), np.array([6, 8, 8]))
    assert near == also_near != opposite


def test_pairs_beyond_the_longest_walks_are_not_pooled():
    """Of two like paths, each node lies below the later ones of its own path, however far they are."""
    rules = "n = {0,...,79}\n*Next(n, n)\nBelow(n, n)\n1 Next(x, y) => Below(x, y)"
    steps = [(k, k + 1) for k in range(79) if k != 39]
    model = lj.MLN.parse(rules, query="Below").with_data(facts={"Next": steps})
    found = constants_likeness(Atoms(model._theory), np.ones(2), {"Next"}, Clock(np.inf))
    first, near, far, other = (np.array([k]) for k in (0, 5, 39, 79))
    assert found.colour[far] == found.colour[other]
    assert found.too_far(first, far) and not found.too_far(first, near) and not found.too_far(first, other)


def test_a_population_too_large_to_list_agrees_however_it_is_read():
    model = lj.MLN.parse("p = {1,...,3000}\nF(p, p)\n-4.6 F(x, y)\n0.2 F(x, y) ^ F(y, z) => F(x, z)")
    result = phases(model, "wmb")[-1]
    row = result.marginals["F(7, y)"]
    assert_equal([*np.delete(row, 6), *(result.marginals[atom] for atom in ("F(1,2)", "F(3000,1)"))])
    assert result.marginals["F(1,1)"] == row[6]


def test_a_question_gives_exchangeable_atoms_one_answer():
    model = lj.MLN.parse("p = {1,...,6}\nV(p)\n-3 V(x) ^ V(y) ^ x != y\n4 V(x)")
    found = [lj.joint(model, [f"V({person})"], method="mean-field")[1] for person in (1, 2, 6)]
    np.testing.assert_allclose(found, lj.infer(model).marginals["V(1)"], atol=0.02)


def test_samples_from_marginals_treat_exchangeable_atoms_alike(uncontracted):
    model = lj.MLN.parse("p = {1,...,300}\nF(p, p)\n-4.6 F(x, y)\n2 F(x, y) ^ F(y, z) => F(x, z)")
    samples = lj.sample(model, 40)
    assert samples.source == "marginals"
    pairs = samples["F"].mean(0)[~np.eye(300, dtype=bool)].reshape(10, -1).mean(1)
    assert pairs.max() < 1.4 * pairs.min()


@pytest.mark.parametrize("kind", ["network", "graph"])
def test_the_first_interval_estimates_nothing(kind, smokers):
    model = smokers if kind == "network" else lj.examples.grid(4, 0.3)
    first = next(lj.anytime(model))
    assert first.upper_from == "range" and np.isfinite(first.upper)
    written = json.loads(json.dumps(first.to_dict()))
    for name in ("estimate", "estimate_from", "marginals", "marginals_from"):
        assert getattr(first, name) is None and written[name] is None
    assert "estimate" not in first._repr_html_()


def test_bounds_alone_give_no_estimate(uncontracted):
    model = lj.MLN.parse("p = {1,...,300}\nF(p, p)\n-4.6 F(x, y)\n2 F(x, y) ^ F(y, z) => F(x, z)")
    for result in phases(model, "auto"):
        assert result.lower < result.upper and result.estimate is result.estimate_from is None


def test_questions_with_no_time_are_open_or_refused():
    model = lj.MLN.parse("p = {1,...,30}\nF(p, p)\n-1 F(x, y)\n0.2 F(x, y) ^ F(y, z) => F(x, z)")
    for ask, asked, most in (
        (lj.probability, "F(1,2)", 1),
        (lj.probability, "EXIST x F(1,x)", 1),
        (lj.expectation, "F(x, y)", 900),
        (lj.expectation, "F(x, y) ^ F(y, x)", 900),
    ):
        answer = ask(model, asked, time_limit=0)
        assert answer.estimate is None and 0 <= answer.lower < answer.upper <= most
        with pytest.raises(lj.InputError, match="no estimate"):
            float(answer)
    for ask, asked in ((lj.joint, ["F(1,2)", "F(2,1)"]), (lj.sample, 5), (lj.top_k, 2)):
        with pytest.raises(lj.InputError, match="time_limit"):
            ask(model, asked, time_limit=0)


def test_a_joint_table_whose_samples_are_late_is_refused(monkeypatch):
    def late(*_):
        raise OutOfTime

    monkeypatch.setattr("lifted_jax._queries.samples._worlds", late)
    monkeypatch.setattr("lifted_jax._queries.joint._runs_needed", lambda _: 10**12)
    with pytest.raises(lj.InputError, match=r"no joint table .* time_limit"):
        lj.joint(lj.examples.grid(3, 0.3), [0, 1], method="search")


def test_a_joint_table_is_an_array_that_says_what_gave_it():
    model = lj.examples.grid(3, 0.3)
    exact, estimated = lj.joint(model, [0, 4]), lj.joint(model, [0, 4], method="bp")
    assert (exact.exact, exact.source, estimated.exact, estimated.source) == (True, "exact", False, "bp")
    np.testing.assert_allclose(estimated, exact, atol=0.02)
    assert isinstance(exact, np.ndarray) and str(exact) == str(np.asarray(exact))
    assert type(exact.sum(0)) is type(2 * exact) is np.ndarray and type(exact.sum()) is np.float64
    assert pickle.loads(pickle.dumps(estimated)).source == estimated.T.source == "bp"


def test_crossed_bounds_on_a_probability_are_reported(monkeypatch):
    monkeypatch.setattr(probability, "ratio_bounds", lambda *_: (0.95, 0.99))
    with pytest.warns(RuntimeWarning, match="from the neighbourhood .* may be false"):
        assert lj.probability_bounds(lj.FactorGraph([2, 2], [lj.Factors([[0, 1]], np.eye(2))]), {0: 1}) == (
            0.95,
            0.99,
        )
