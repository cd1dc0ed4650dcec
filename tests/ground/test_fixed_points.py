"""Hard `:-` rules as least fixed points, against enumeration and Kirchhoff's theorem."""

import itertools

import jax
import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, logsumexp

import lifted_jax as lj
from lifted_jax._ground import fixed_points

REACH = "Reach(0).\nReach(y) :- Reach(x), Joins(k, x, y), On(k).\n"


def grid(rows, columns):
    node = np.arange(rows * columns).reshape(rows, columns)
    across, down = (
        np.c_[node[:, :-1].ravel(), node[:, 1:].ravel()],
        np.c_[node[:-1].ravel(), node[1:].ravel()],
    )
    return np.unique(np.r_[across, down], axis=0)


def network(edges, rules=REACH, log_odds=None, directed=False, **options):
    text = f"n = {{0,...,{edges.max()}}}\ne = {{0,...,{len(edges) - 1}}}\n*Joins(e, n, n)\nOn(e)\nReach(n)\n"
    joins = [
        (k, *ends) for k, edge in enumerate(edges.tolist()) for ends in [edge, edge[::-1]][: 2 - directed]
    ]
    model = lj.MLN.parse(text + rules, **options).with_data(facts={"Joins": joins})
    return model if log_odds is None else model.with_soft_evidence("On", log_odds)


def closures(edges, directed=False):
    """Every set of edges, and which nodes it joins by a path of one or more."""
    on = np.array(list(itertools.product([0, 1], repeat=len(edges))))
    paths = np.zeros((len(on), *[edges.max() + 1] * 2), bool)
    for k, (x, y) in enumerate(edges):
        paths[:, x, y] |= on[:, k] == 1
    paths = paths if directed else paths | paths.swapaxes(1, 2)
    for via in range(paths.shape[1]):
        paths = paths | paths[:, :, [via]] & paths[:, [via]]
    return on, paths


def reached(edges, directed=False):
    on, paths = closures(edges, directed)
    return on, paths[:, 0] | (np.arange(paths.shape[1]) == 0)


def assert_matches(result, scores, **truths):
    assert (
        result.lower - 1e-6 <= logsumexp(scores) <= result.upper + 1e-6 and result.upper - result.lower < 1e-5
    )
    for name, truth in truths.items():
        expected = np.tensordot(np.exp(scores - logsumexp(scores)), truth, 1)
        np.testing.assert_allclose(result.marginals[name], expected, atol=1e-6)


@pytest.mark.parametrize("form", ["tables", "automaton", "stages"])
@pytest.mark.parametrize("seed", range(4))
def test_each_form_counts_the_worlds_once(monkeypatch, form, seed):
    rng = np.random.default_rng(seed)
    if form != "tables":
        monkeypatch.setattr(fixed_points, "_TABLE_CONDITIONS", -1)
        monkeypatch.setattr(fixed_points, "_LOOKUP_CONDITIONS", -1)
    if form == "stages":
        monkeypatch.setattr(fixed_points, "automaton", lambda *given: None)
    directed, nodes = bool(seed % 2), 4 if form == "stages" else 5
    ring = np.c_[np.arange(nodes), np.roll(np.arange(nodes), -1)]
    edges = np.r_[ring, rng.integers(1, nodes, (nodes - 2, 2))]
    log_odds, (on, reach) = rng.normal(size=len(edges)), reached(edges, directed)
    model, scores = (
        network(edges, REACH + "0.4 Reach(x)", log_odds, directed),
        on @ log_odds + 0.4 * reach.sum(1),
    )
    if seed > 1:
        model = model.with_evidence("Reach", true=[1], false=[3])
        scores = np.where(reach[:, 1] & ~reach[:, 3], scores, -np.inf)
    assert_matches(lj.infer(model, method=lj.Exact()), scores, On=on, Reach=reach)


def test_every_question_sees_the_definition():
    edges, rng = grid(3, 3), np.random.default_rng(0)
    log_odds, (on, reach) = rng.normal(-1, 1, len(edges)), reached(edges)
    free = network(edges, log_odds=log_odds, query="On")
    model, scores = free.with_evidence("Reach", true=[8]), np.where(reach[:, 8], on @ log_odds, -np.inf)
    assert_matches(lj.infer(model), scores, On=on)
    best = lj.infer(model, task="map")
    assert best.lower == pytest.approx(scores.max()) and (best.assignment["On"] == on[scores.argmax()]).all()
    assert lj.infer(model, task="mmap").lower == pytest.approx(scores.max())
    chance = np.exp(logsumexp(scores) - logsumexp(on @ log_odds))
    assert lj.probability(free, "Reach(8)").estimate == pytest.approx(chance)
    samples = lj.sample(network(edges, log_odds=log_odds), 200)
    assert (samples["Reach"] == reach[np.asarray(samples["On"]) @ 2 ** np.arange(12)[::-1]]).all()

    traced = jax.jit(lambda world: lj.score(free, world))
    for score in (traced, lambda world: lj.score(free, world)):
        assert score({"On": on[1234], "Reach": reach[1234]}) == pytest.approx(on[1234] @ log_odds, abs=1e-5)
        # The last two nodes would hold each other up.
        assert score({"On": on[1], "Reach": np.isin(np.arange(9), [0, 7, 8])}) == -np.inf


def test_a_layer_conditions_on_a_label():
    edges = grid(2, 4)
    log_odds, (on, reach) = np.random.default_rng(0).normal(size=len(edges)), reached(edges)
    layer, label = lj.Layer(network(edges), inputs=["On"]), np.where(np.arange(8) == 7, 1, -1)
    value, slope = jax.jit(jax.value_and_grad(lambda u: layer(On=u).log_prob(Reach=label)))(log_odds)
    chances = np.exp(on @ log_odds - logsumexp(on @ log_odds)) * reach[:, 7]
    assert value == pytest.approx(np.log(chances.sum()), abs=1e-4)
    np.testing.assert_allclose(slope, chances @ on / chances.sum() - expit(log_odds), atol=1e-4)


@pytest.mark.parametrize(
    "step", ["Path(x, y), Edge(y, z)", "Path(x, y) ^ Path(y, z)", "EXIST y (Edge(x, y) ^ Path(y, z))"]
)
def test_transitive_closure(step):
    text = "n = {0, 1, 2}\nEdge(n, n)\n*Path(n, n)\n"
    text += f"Path(x, y) :- Edge(x, y).\nPath(x, z) :- {step}.\n-0.5 Path(x, x)"
    log_odds = np.random.default_rng(0).normal(size=(3, 3))
    on, paths = closures(np.argwhere(np.ones((3, 3))), directed=True)
    scores = on @ log_odds.ravel() - 0.5 * np.trace(paths, axis1=1, axis2=2)
    assert_matches(lj.infer(lj.MLN.parse(text).with_soft_evidence("Edge", log_odds)), scores, Path=paths)


def test_a_closed_input_is_followed():
    text = "n = {0, 1, 2}\n*Edge(n, n)\n*Two(n, n)\nHot(n)\n"
    text += "Two(x, z) :- Edge(x, y), Edge(y, z).\n1 Two(0, x) ^ Hot(x)"
    layer = lj.Layer(lj.MLN.parse(text), inputs=["Edge"])
    np.testing.assert_allclose(layer(Edge=np.eye(3, k=1)).marginals()["Hot"], expit([0, 0, 1]), atol=1e-5)


def test_spanning_trees_follow_kirchhoff():
    edges = grid(3, 4)
    log_odds = np.random.default_rng(0).normal(size=len(edges))
    model = network(edges, REACH + "FORALL x Reach(x).\n#k[On(k)] = 11.", log_odds)
    laplacian = sparse.csgraph.laplacian(
        sparse.coo_array((np.exp(log_odds), edges.T), (12, 12)), symmetrized=True
    )
    result = lj.infer(model)
    assert [result.lower, result.upper] == pytest.approx(
        [np.linalg.slogdet(laplacian.toarray()[1:, 1:])[1]] * 2
    )


def test_simple_paths_are_counted():
    degree = "#k[On(k) ^ EXIST y Joins(k, x, y)]"
    rules = f"On(k) ^ Joins(k, x, y) => Reach(x).\nx = 0 v x = 15 => {degree} = 1.\n"
    rules += f"x != 0 ^ x != 15 ^ Reach(x) => {degree} = 2."
    assert lj.infer(network(grid(4, 4), REACH + rules)).lower == pytest.approx(np.log(184))


def test_strata_and_definitions_without_recursion():
    edges = grid(2, 2)
    rules = (
        REACH
        + "Cut(n)\nSplit\nCut(0).\nCut(y) :- Joins(k, x, y), !Reach(y), !On(k).\nSplit :- Cut(3) ^ Cut(1).\n1 Split"
    )
    on, reach = reached(edges)
    off = np.stack([(on[:, (edges == node).any(1)] == 0).any(1) for node in range(4)], 1)
    cut = ~reach & off | (np.arange(4) == 0)
    assert_matches(lj.infer(network(edges, rules)), 1.0 * (cut[:, 3] & cut[:, 1]), Cut=cut, On=on)


def test_a_rule_on_known_atoms_is_datalog_to_a_fixed_point():
    text = "*Edge(n, n)\n*Path(n, n)\nHot(n)\n"
    text += "Path(x, y) :- Edge(x, y).\nPath(x, z) :- Path(x, y), Edge(y, z).\n1 Path(0, x) ^ Hot(x)"
    facts = {"Edge": [(i, i + 1) for i in range(4)]}
    for dialect, count in ((None, 4), ("tuffy", 2)):
        result = lj.infer(lj.MLN.parse(text, dialect=dialect).with_data(facts=facts))
        assert (np.asarray(result.marginals["Hot"]) > 0.6).sum() == count


def test_lomrf_keeps_the_completion_and_writing_keeps_both(tmp_path):
    text = "n = {A, B}\nP(n)\nQ(n)\nR\nP(x) :- Q(x) ^ R.\nQ(x) :- P(x)."
    for dialect, worlds in ((None, 2), ("lomrf", 5)):
        lj.write(lj.MLN.parse(text, dialect=dialect), tmp_path / "m.mln")
        assert lj.infer(lj.read(tmp_path / "m.mln")).lower == pytest.approx(np.log(worlds))
    lj.write(network(grid(2, 2)), tmp_path / "m.mln")
    on, reach = reached(grid(2, 2))
    assert_matches(lj.infer(lj.read(tmp_path / "m.mln")), np.zeros(len(on)), Reach=reach)


def test_what_has_no_least_fixed_point_is_refused():
    with pytest.raises(lj.InputError, match="through negation"):
        lj.MLN.parse("P(n)\nQ(n)\nR(n)\nP(x) :- R(x), !Q(x).\nQ(x) :- R(x), P(x).")
    with pytest.raises(lj.InputError, match="starting atom"):
        lj.infer(network(grid(2, 2), REACH.split("\n")[1]).with_evidence("Reach", true=[0]))


def test_learning_from_what_is_reached():
    edges, rng = grid(2, 2), np.random.default_rng(0)
    on, reach = reached(edges)
    model = network(edges, REACH + "0 On(k)", open="On")
    seen = reach[rng.choice(16, 30)]
    databases = [{"Reach": np.flatnonzero(row).tolist()} for row in seen]
    fitted = lj.learn(model, databases, query="Reach", unit_clauses=False, prior=np.inf)
    weights = np.linspace(-2, 2, 4001)
    scores = weights[:, None] * on.sum(1)
    likelihood = sum(logsumexp(scores[:, (reach == row).all(1)], 1) - logsumexp(scores, 1) for row in seen)
    assert fitted.weights[0] == pytest.approx(weights[likelihood.argmax()], abs=5e-3)


def test_a_wide_graph_is_sampled():
    edges, rng = grid(17, 17), np.random.default_rng(0)
    log_odds = rng.normal(0.5, 1, len(edges))
    result = lj.infer(network(edges, log_odds=log_odds))
    assert result.lower - 1e-6 <= np.logaddexp(0, log_odds).sum() <= result.upper + 1e-6
    draws = (edges[rng.random(len(edges)) < expit(log_odds)] for _ in range(1000))
    graphs = (sparse.coo_array((np.ones(len(own)), own.T), (289, 289)) for own in draws)
    labels = np.array([sparse.csgraph.connected_components(own, directed=False)[1] for own in graphs])
    np.testing.assert_allclose(result.marginals["Reach"], (labels == labels[:, :1]).mean(0), atol=0.07)
    samples = lj.sample(network(edges, log_odds=log_odds).with_evidence("Reach", true=[288]), 3)
    for on, reach in zip(np.asarray(samples["On"], bool), samples["Reach"], strict=True):
        graph = sparse.coo_array((np.ones(on.sum()), edges[on].T), (289, 289))
        label = sparse.csgraph.connected_components(graph, directed=False)[1]
        assert reach[288] and (reach == (label == label[0])).all()
    with pytest.raises(lj.InputError, match="least fixed point"):
        lj.Layer(network(edges), inputs=["On"])
