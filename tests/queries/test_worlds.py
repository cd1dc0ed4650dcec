"""`sample` and `top_k` as users call them, with exact methods and without."""

import itertools

import numpy as np
import pytest
from oracle import factor_case, grid_graph, random_case, tangle
from scipy.special import ellipk, expit, softmax

import lifted_jax as lj
from lifted_jax._errors import Refusal

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture
def nothing_exact(monkeypatch):
    """The first exact method that is asked for is refused."""

    def refusing(module):
        real, calls = module.exact_decoder, itertools.count()

        def decoder(*arguments):
            if not next(calls):
                return Refusal("too hard")
            return real(*arguments)

        monkeypatch.setattr(module, "exact_decoder", decoder)

    from lifted_jax._queries import ranking, samples

    refusing(ranking), refusing(samples)


def assert_drawn_from(case, samples, tolerance):
    states = np.asarray(samples)
    worlds = np.array(list(case.values.values())).T
    assert {*map(tuple, states.tolist())} <= {*map(tuple, worlds[case.scores > -np.inf].tolist())}
    for variable, marginal in case.marginals().items():
        assert np.bincount(states[:, variable], minlength=len(marginal)) / len(states) == pytest.approx(
            marginal, abs=tolerance
        )


def test_samples_by_name(smokers):
    samples = lj.sample(smokers, 4000, seed=3)
    assert samples.exact and samples.log_weights is None and len(samples) == 4000
    marginals = lj.infer(smokers).marginals
    for name in ("Smokes", "Cancer", "Friends", "Smokes(Cleo)"):
        assert samples[name].mean(0) == pytest.approx(marginals[name], abs=0.04)
    assert (samples.to_pandas()["Smokes(Cleo)"] == samples["Smokes(Cleo)"]).all()
    assert (lj.sample(smokers, 4000, seed=3)["Cancer"] == samples["Cancer"]).all()
    assert (lj.sample(smokers, 4000, seed=4)["Cancer"] != samples["Cancer"]).any()


def test_a_population_is_sampled_without_listing_its_pairs():
    model = lj.MLN.parse("p = {1,...,20000}\nS(p)\nF(p, p)\n#x[S(x)] = 70.\n2 F(x, y) ^ S(x)")
    samples = lj.sample(model, 20)
    smokes, friends = samples["S"], samples["F(x, 5)"]
    assert samples.exact and (smokes.sum(1) == 70).all() and smokes.sum(0).max() < 5
    assert friends[smokes == 1].mean() == pytest.approx(expit(2), abs=0.04)
    assert friends[smokes == 0].mean() == pytest.approx(0.5, abs=0.01)
    assert (samples["F(9, 5)"] == friends[:, 8]).all()
    with pytest.raises(lj.InputError, match="can be listed"):
        samples["F"]


def test_random_permutations():
    model = lj.MLN.parse("p = {1,...,12}\nF(p, p)\n#y[F(x, y)] = 1.\n#x[F(x, y)] = 1.")
    drawn = lj.sample(model, 150)["F"]
    assert (drawn.sum(1) == 1).all() and (drawn.sum(2) == 1).all()
    assert np.trace(drawn.T.sum(2)) / 150 == pytest.approx(1, abs=0.35)  # fixed points


def test_a_quota_on_people_who_all_differ():
    log_odds = np.random.default_rng(0).normal(size=600)
    model = lj.MLN.parse("p = {1,...,600}\nV(p)\n#x[V(x)] = 100.").with_soft_evidence("V", log_odds)
    samples = lj.sample(model, 500)
    assert samples.exact and (samples["V"].sum(1) == 100).all()
    assert np.corrcoef(samples["V"].mean(0), log_odds)[0, 1] > 0.85
    ordered = np.sort(log_odds)[::-1]
    swaps = np.sort((ordered[:100, None] - ordered[100:]).ravel())
    assert [w.score for w in lj.top_k(model, 3)] == pytest.approx(ordered[:100].sum() - [0, *swaps[:2]])


def test_the_best_worlds_of_a_population():
    n = 2000
    model = lj.MLN.parse(f"p = {{1,...,{n}}}\nV(p)\n0.001 V(x) <=> V(y)\n0.0001 V(x)")
    best = lj.top_k(model, 4)
    top, flip = 0.001 * n * n + 0.0001 * n, 0.002 * (n - 1) + 0.0001
    assert [world.score for world in best] == pytest.approx(
        [top, top - 0.2, top - flip, top - flip], abs=1e-7
    )
    assert [world.assignment["V"].sum() for world in best] == [n, 0, n - 1, n - 1]
    assert all(world.exact for world in best) and (best[2].assignment["V"] != best[3].assignment["V"]).any()


def test_worlds_that_meet_a_mask_come_last():
    model = lj.MLN.parse("P\nQ\n-1e30 P ^ Q\n1 P\n2 Q")
    assert [world.score for world in lj.top_k(model, 3)] == [2, 1, 0]
    assert [world.score for world in lj.top_k(model, 9)] == [2, 1, 0, -1e30]
    samples = lj.sample(model, 2000)
    assert samples["Q"].mean() == pytest.approx(softmax([2, 1, 0])[0], abs=0.04)


def test_a_beam_samples_under_hard_constraints():
    case = tangle(1, zeros=0.4)
    assert_drawn_from(case, lj.sample(case.model, 5000, method="search"), 0.03)


@pytest.mark.parametrize("hard", [False, True])
def test_gibbs_samples_say_that_they_are_not_exact(nothing_exact, monkeypatch, hard):
    monkeypatch.setattr("lifted_jax._queries.samples.beam_samples", lambda *_: None)
    pairs, tables = grid_graph(3, 0.7)
    if hard:
        tables[::2, 1, 1] = tables[1, [0, 1], [1, 0]] = tables[10, 0, 0] = -np.inf
    case = factor_case([2] * 9, [(pairs, tables)])
    samples = lj.sample(case.model, 3000)
    assert not samples.exact and samples.source == "gibbs"
    assert_drawn_from(case, samples, 0.04)


@pytest.mark.parametrize("coupling", [0.25, 0.8])
def test_a_large_grid_has_the_energy_of_its_phase(nothing_exact, coupling):
    """Onsager's energy of an Ising grid is the answer, on either side of its transition."""
    at = np.arange(1600).reshape(40, 40)
    pairs = np.concatenate([np.stack([at, np.roll(at, 1, axis)], -1).reshape(-1, 2) for axis in (0, 1)])
    model = lj.FactorGraph([2] * 1600, [lj.Factors(pairs, coupling * (2 * np.eye(2) - 1))])
    samples = lj.sample(model, 20, time_limit=600)
    tanh, modulus = np.tanh(2 * coupling), 2 * np.tanh(2 * coupling) / np.cosh(2 * coupling)
    expected = (1 + 2 / np.pi * (2 * tanh**2 - 1) * ellipk(modulus**2)) / (2 * tanh)
    assert samples.source == "gibbs"
    assert (2 * np.asarray(samples) - 1)[:, pairs].prod(2).mean() == pytest.approx(expected, abs=0.03)


def test_chains_that_cannot_move_warn(nothing_exact, monkeypatch):
    monkeypatch.setattr("lifted_jax._queries.samples.beam_samples", lambda *_: None)
    monkeypatch.setattr("lifted_jax._worlds.gibbs.tempered_states", lambda *_: None)
    monkeypatch.setattr("lifted_jax._worlds.ground_chains.GroundChains.add_leaps", lambda *_: None)
    model = lj.FactorGraph([3, 3], [lj.Factors([[0, 1]], np.where(np.eye(3), 0, -np.inf))])
    with pytest.warns(UserWarning, match="kept Gibbs sampling from changing 2 variables"):
        states = np.asarray(lj.sample(model, 100))
    assert (states[:, 0] == states[:, 1]).all()


def test_a_model_too_large_to_ground_is_drawn_from_its_marginals(nothing_exact, monkeypatch):
    monkeypatch.setattr("lifted_jax._solve.problem.Workspace.groundable", lambda *_: False)
    samples = lj.sample(lj.MLN.parse("p = {1,...,50}\nt = {A, B, C}\nK(p, t!)\n1 K(x, B)"), 200)
    assert not samples.exact and (samples["K"].sum(2) == 1).all()
    assert samples["K"].mean((0, 1)) == pytest.approx(softmax([0, 1, 0]), abs=0.02)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["graph", "mln", "counting"])
def test_the_best_worlds_near_a_good_one(nothing_exact, kind, seed):
    """These models are so small that all their variables are freed."""
    case = random_case(kind, seed)
    found = lj.top_k(case.model, 6)
    best = np.sort(case.scores[np.isfinite(case.scores)])[::-1][:6]
    assert [world.score for world in found] == pytest.approx(best)
    assert [case.given(world.assignment.to_dict()).item() for world in found] == pytest.approx(best)
    assert [world.exact for world in found] == (best > best[0] - 1e-9).tolist()


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m: lj.sample(m, 0), "1 or more"),
        (lambda m: lj.sample(m, 10**9), "pass the limit"),
        (lambda m: lj.top_k(m, 2.5), "an integer"),
        (lambda m: lj.top_k(m, 10**6), "the limit is"),
        (lambda m: lj.sample(m, 1)["Nope"], "undeclared predicate"),
        (lambda m: lj.sample(lj.MLN.parse("P\nP.\n!P."), 1), "contradictory"),
        (lambda m: lj.top_k(lj.MLN.parse("P\nP.\n!P."), 1), "contradictory"),
    ],
)
def test_a_wrong_request_is_refused(smokers, ask, message):
    with pytest.raises(lj.InputError, match=message):
        ask(smokers)
