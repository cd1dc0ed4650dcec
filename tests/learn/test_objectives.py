import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import lifted_jax as lj
from lifted_jax._learn import bethe, stages
from lifted_jax._runtime.clock import OutOfTime

AGREEMENT = "*L(t, t)\nC(t)\nL(x, y) ^ (C(x) <=> C(y))"


def network(count):
    return lj.MLN.parse(f"t = {{0,...,{count - 1}}}\n{AGREEMENT}")


def dense_communities():
    """Too dense for exact inference."""
    rng = np.random.default_rng(0)
    labels = rng.random(300) < 0.5
    links = np.triu(rng.random((300, 300)) < np.where(labels[:, None] == labels, 0.101, 0.1), 1)
    return network(300), {"L": links, "C": labels}


def fit(model, data, **options):
    fitted, report = lj.learn(model, data, query="C", return_report=True, **options)
    return np.asarray(fitted.weights), report


@pytest.mark.parametrize("objective", ["auto", "bethe", "bound"])
def test_chains_of_several_lengths_give_the_closed_form(objective, write):
    """Each link of a chain agrees independently."""
    rng, paths, agreeing = np.random.default_rng(0), [], []
    for length in (20, 31, 45):
        labels = (rng.random(length) < 0.25).cumsum() % 2
        lines = [f"L(N{i}, N{i + 1})" for i in range(length - 1)] + [
            f"C(N{i})" for i in np.flatnonzero(labels)
        ]
        paths.append(write(f"d{length}", "\n".join(lines)))
        agreeing += list(np.diff(labels) == 0)
    p, options = np.mean(agreeing), {"objective": objective, "prior": np.inf, "unit_clauses": False}
    weights, report = fit(lj.MLN.parse(AGREEMENT), paths, **options)
    assert report.converged and weights[0] == pytest.approx(np.log(p / (1 - p)), abs=0.02)
    assert report.value == pytest.approx(
        len(agreeing) * (p * np.log(p) + (1 - p) * np.log(1 - p)) - 3 * np.log(2), abs=2e-3
    )
    assert report.exact == (objective != "bethe")
    assert report.standard_errors[0] == pytest.approx((len(agreeing) * p * (1 - p)) ** -0.5, rel=0.02)


def test_bethe_sums_out_hidden_atoms():
    """With every other label hidden, neighbours that are seen agree with probability p² + (1 - p)²."""
    labels = (np.random.default_rng(1).random(101) < 0.2).cumsum() % 2 == 1
    model = lj.MLN.parse(f"t = {{0,...,200}}\n{AGREEMENT.replace('L(x', '0.5 L(x')}", open="C")
    seen = np.arange(0, 201, 2)
    data = model.with_evidence("L", true=np.c_[:200, 1:201]).with_evidence(
        "C", true=seen[labels], false=seen[~labels]
    )
    same = np.mean(labels[1:] == labels[:-1])

    def loss(w):
        agree = (1 + np.tanh(w / 2) ** 2) / 2
        return w * w / 8 - 100 * (same * np.log(agree) + (1 - same) * np.log(1 - agree))

    weights, _ = fit(model, data, objective="bethe", unit_clauses=False)
    assert weights[0] == pytest.approx(minimize_scalar(loss, bounds=(0, 9)).x, abs=0.03)


def test_the_default_goes_on_to_bethe_where_exact_is_out_of_reach():
    """At its optimum, belief propagation's expected counts are the data's."""
    model, data = dense_communities()
    fitted, report = lj.learn(model, data, query="C", return_report=True)
    assert report.objective == "bethe" and report.converged and not report.exact
    beliefs = lj.infer(fitted.with_evidence("L", true=data["L"]), lj.BeliefPropagation())
    assert beliefs.marginals["C"].mean() == pytest.approx(data["C"].mean(), abs=0.003)


def test_the_default_keeps_pseudo_likelihood_where_bethe_has_no_time(monkeypatch):
    def too_slow(*_):
        raise OutOfTime

    monkeypatch.setattr(stages, "BetheLikelihood", too_slow)
    model, data = dense_communities()
    weights, report = fit(model, data)
    assert report.objective == "pseudo" and report.converged
    np.testing.assert_array_equal(weights, fit(model, data, objective="pseudo")[0])


def test_the_default_keeps_pseudo_likelihood_where_the_messages_find_a_false_fixed_point():
    """In an ordered phase, messages that start even stay even, and Bethe's likelihood passes 1."""
    rng, index = np.random.default_rng(0), np.arange(900).reshape(30, 30)
    links = np.vstack([np.c_[index.ravel(), np.roll(index, 1, axis).ravel()] for axis in (0, 1)])
    labels = (index.ravel() < 450) ^ (rng.random(900) < 0.02)
    model, data = network(900), {"L": links, "C": labels}
    weights, report = fit(model, data, unit_clauses=False)
    assert report.objective == "pseudo"
    np.testing.assert_array_equal(weights, fit(model, data, unit_clauses=False, objective="pseudo")[0])


def test_a_step_is_refused_if_its_messages_go_on_to_a_higher_loss(monkeypatch):
    """The first trial point looks like a gain until its messages settle, as at a phase transition."""
    estimate_at, visited, began_afresh, values = bethe._Estimate.at, [], [], []

    def jumping(self, weights, start, *arguments):
        began_afresh.append(start is self.fresh)
        value, counts, messages, residual = estimate_at(self, weights, start, *arguments)
        visited.append(weights)
        if len(visited) == 2:
            return value - 10, counts, messages, 1.0
        has_jumped = len(visited) > 2 and np.array_equal(weights, visited[1])
        return value + 1000 * has_jumped, counts, messages, residual

    def recorded(*arguments):
        for found in stages.fits(*arguments):
            values.extend([found.value] * (found.objective == "bethe"))
            yield found

    monkeypatch.setattr(bethe._Estimate, "at", jumping)
    monkeypatch.setattr("lifted_jax._learn.fit.fits", recorded)
    lj.learn(*dense_communities(), query="C", objective="bethe")  # it would warn if it did not converge
    assert values == sorted(values) and values[0] < values[-1]
    assert began_afresh[:4] == [True, False, False, True] and all(began_afresh[4:])


@pytest.fixture
def one_round(monkeypatch):
    """The time runs out after the first fit."""

    def first_only(*arguments):
        yield next(stages.fits(*arguments))
        raise OutOfTime

    monkeypatch.setattr("lifted_jax._learn.fit.fits", first_only)


def test_the_bound_learns_a_model_with_groups(one_round):
    rng, towns = np.random.default_rng(0), np.c_[:120, np.arange(120) // 40]
    rules = "t = {0,...,119}\ntown = {0, 1, 2}\n*In(t, town)\nC(t)\n0 In(x, c) ^ In(y, c) ^ C(x) ^ C(y)"
    logits = rng.normal(size=120)
    model = lj.MLN.parse(rules).with_soft_evidence("C", logits)
    data = {"In": towns, "C": logits + rng.logistic(size=120) > 0}
    with pytest.warns(RuntimeWarning, match="not converged"):
        weights, report = fit(model, data, objective="bound", unit_clauses=False)
    assert report.objective == "bound" and abs(weights[0]) < 0.02 and np.isnan(report.standard_errors).all()


def test_a_fit_that_is_cut_short_warns(one_round):
    with pytest.warns(RuntimeWarning, match="not converged after 2 steps on the objective pseudo"):
        assert not fit(*dense_communities())[1].converged


def test_the_command_prints_a_table(cli, write):
    rows = "".join(f"{'!' * (i >= 30)}P(N{i})\n" for i in range(40))
    done = cli(
        "learn", write("m", "P(t)\nP(x)"), "-t", write("d", rows), "-q", "P", "-o", "out", "--prior", "inf"
    )
    weight, error, count, expected, formula = done.stdout.splitlines()[-1].split()
    assert "it converged" in done.stdout and formula == "P(x)" and count == expected == "30"
    assert (float(weight), float(error)) == pytest.approx((np.log(3), 7.5**-0.5), abs=1e-3)


def test_an_unknown_objective_is_refused():
    with pytest.raises(lj.InputError, match="choose one of auto, bound, bethe, pseudo"):
        fit(*dense_communities(), objective="likelihood")
