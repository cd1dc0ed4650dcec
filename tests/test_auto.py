"""The spectral bound, the portfolio, and bounds on probabilities."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from oracle import factor_case, random_case
from scipy.special import expit
from solvers import CLOCK, own_upper, steps, workspace

import lifted_jax as lj
from lifted_jax._methods.belief_propagation.method import Propagation
from lifted_jax._methods.exact import elimination
from lifted_jax._methods.exact.mini_buckets import MiniBucketPasses, Passes
from lifted_jax._methods.search.annealing import Annealer
from lifted_jax._methods.search.gibbs import Gibbs
from lifted_jax._solve.marginals import Marginals


def spin_glass(seed, count=9):
    rng, pairs = np.random.default_rng(seed), np.array(list(itertools.combinations(range(count), 2)))
    pairs = pairs[rng.random(len(pairs)) < 0.6]
    private = [(0, 1, count), (2, 3, count + 1)], rng.normal(size=(2, 2, 2, 3))
    unary = np.arange(count)[:, None], rng.normal(size=(count, 2))
    return factor_case([2] * count + [3, 3], [(pairs, rng.normal(size=(len(pairs), 2, 2))), private, unary])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("task", ["sum", "map"])
@pytest.mark.parametrize(
    ("method", "entries"), [(lj.Spectral(), None), (lj.Auto(), 400)], ids=["spectral", "auto"]
)
def test_the_interval_holds_where_nothing_is_exact(method, entries, task, seed):
    case, last = spin_glass(seed), (-np.inf, np.inf)
    for result in itertools.islice(lj.anytime(case.model, method, task=task, max_entries=entries), 25):
        assert last[0] <= result.lower <= case.value(task) + 1e-8
        assert case.value(task) - 1e-8 <= result.upper <= last[1]
        last = result.lower, result.upper
    assert last[1] - last[0] < 6


def test_a_repulsive_population_gets_a_narrow_interval_and_good_marginals():
    model, n = lj.examples.complete(2000, -0.01), 2000
    fields, by_count = model._log_odds["V"], np.append(0.0, np.full(n, -np.inf))
    for field in fields:
        by_count[1:] = np.logaddexp(by_count[1:], by_count[:-1] + field)
    k = np.arange(n + 1)
    exact, result = (
        np.logaddexp.reduce(by_count - 0.01 * (k * (k - 1) + (n - k) * (n - k - 1))),
        lj.infer(model, gap=35),
    )
    assert exact - 20 < result.lower <= exact <= result.upper < exact + 20
    assert (result.upper_from, result.lower_from) == ("spectral", "mean-field")
    # So many people balance each other that each feels only their own evidence and one common field.
    common = min(np.linspace(-1, 1, 201), key=lambda shift: abs(expit(fields + shift).sum() - n / 2))
    assert np.abs(result.marginals["V"] - expit(fields + common)).mean() < 0.02


def test_the_tied_bound_holds_with_private_relations():
    model = lj.examples.smokers(60).with_evidence("Smokes", true=[0, 1], false=[2])
    *_, result = itertools.islice(lj.anytime(model, lj.Spectral()), 30)
    exact = lj.infer(model, lj.Exact()).upper
    assert exact - 1e-9 <= own_upper(result, "spectral") < exact + 10


def test_spectral_refuses_other_models():
    with pytest.raises(lj.InputError, match="binary pairwise"):
        lj.infer(factor_case([3] * 3, [([(0, 1), (1, 2), (0, 2)], np.eye(3))]).model, lj.Spectral())


def test_a_cutset_lifts_the_lower_bound_of_a_sparse_model():
    rng = np.random.default_rng(0)
    case = factor_case([2] * 12, [([(i, (i + 1) % 12) for i in range(12)], rng.normal(0, 1, (12, 2, 2)))])
    result = lj.infer(case.model, lj.MeanField())
    assert result.lower_from == "cutset" and result.lower == pytest.approx(case.value())


def sampled(model):
    work = workspace(model)
    return Annealer.of(work, CLOCK).sample(0, np.ones(len(work.graph(CLOCK).unary)), None, CLOCK)[0]


def test_gibbs_marginals():
    case = spin_glass(0)
    np.testing.assert_allclose(
        sampled(case.model), np.concatenate([case.marginal(v) for v in range(11)]), atol=0.03
    )


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["graph", "mln"])
def test_bounds_on_a_probability(kind, seed):
    case = random_case(kind, seed)
    name = next(iter(case.values))
    event, exact = (name, case.marginal(name)) if kind == "mln" else ((name, 0), case.marginal(name)[0])
    low, high = lj.probability_bounds(case.model, event, lj.GDD(), gap=1)
    assert low - 1e-9 <= exact <= high + 1e-9
    assert lj.probability_bounds(case.model, event) == pytest.approx((exact, exact), abs=1e-9)


def test_the_command_bounds_an_atom(cli, write):
    done = cli(
        "infer", write("m", "t = {A, B}\nP(t)\nQ(t)\n1 P(x)\n"), "-q", "Q", "--bound", "P(A)", "--json", "j"
    )
    assert "P(P(A)) is in [0.731059, 0.731059]" in done.stdout
    assert json.loads(Path("j").read_text())["probability_bounds"]["P(A)"] == pytest.approx([expit(1)] * 2)


def test_triangles_close_the_gap_on_a_frustrated_cycle():
    """The plain semidefinite bound on the best cut of a 5-cycle is 4.52."""
    model = lj.FactorGraph([2] * 5, [lj.Factors([(i, (i + 1) % 5) for i in range(5)], 1 - np.eye(2))])
    assert 4 - 1e-9 <= own_upper(lj.infer(model, lj.Spectral(), task="map", gap=0.01), "spectral") < 4.05


@pytest.mark.parametrize("task", ["sum", "map", "mmap"])
@pytest.mark.parametrize("seed", range(20))
def test_one_pass_of_mini_buckets_is_an_upper_bound(seed, task):
    case = random_case("graph", seed, task == "mmap")
    for largest in (1, 4, 16, 2**30):
        bounds = steps(MiniBucketPasses(), workspace(case.model, task, seed), 1, Passes(largest, 1.0))[
            0
        ].bounds
        assert bounds.lower - 1e-9 <= case.value(task) <= bounds.upper + 1e-9 < np.inf
    assert bounds.upper == pytest.approx(case.value(task), abs=1e-8)


def test_a_long_elimination_gives_bounds_before_its_marginals(monkeypatch):
    model = lj.examples.grid(5, 1.0)
    expected = lj.infer(model, lj.Exact())
    monkeypatch.setattr(elimination, "seconds_needed", lambda *_: 1.0)
    _, first, *_, early, last = lj.anytime(model)
    assert first.upper_from == "mini-bucket" and first.upper >= expected.upper
    assert early.exact and early.marginals is None and early.stop is None
    for result in (last, lj.infer(model, resume=early)):
        assert result.upper == pytest.approx(expected.upper) and result.stop == "gap"
        np.testing.assert_allclose(result.marginals[7], expected.marginals[7])


def test_gibbs_samples_a_wide_quantifier():
    own = np.random.default_rng(0).normal(-3, 1, 40)
    people = ", ".join(f"P{i}" for i in range(40))
    model = lj.MLN.parse(f"p = {{{people}}}\nA(p)\nB\n-4 B => EXIST x A(x)").with_soft_evidence("A", own)
    assert any(block.wide for block in workspace(model).graph(CLOCK).blocks)
    found = sampled(model)[1::2]
    every = np.prod(1 + np.exp(own))
    exceptions = 1 - np.exp(-4)  # the one world with B and no A is not penalised
    total = 2 * np.exp(-4) * every + exceptions
    exact = np.append(2 * np.exp(-4) * every / (1 + np.exp(-own)), np.exp(-4) * every + exceptions) / total
    np.testing.assert_allclose(np.sort(found), np.sort(exact), atol=0.03)


def test_gibbs_marginals_keep_their_names_after_a_lifted_guess():
    work = workspace(lj.examples.complete(80, -0.001))
    guess = steps(Propagation(), work, 1)[0].bounds.marginals
    drawn = steps(Gibbs(), work, 1, guess=guess)[0].bounds.marginals
    found, expected = (Marginals(work.model, work.atoms, beliefs)["V"] for beliefs in (drawn, guess))
    np.testing.assert_allclose(found, expected, atol=0.02)
