"""A fit's expected counts beside the data's, and the mending of weights that favour a dense phase."""

import numpy as np
import pytest

import lifted_jax as lj

COUNT = 40
TRANSITIVE = f"p = {{0,...,{COUNT - 1}}}\nR(p, p)\nR(x, y) ^ R(y, z) => R(x, z)"


def completed(weights, listed):
    """Mean field's marginals by damped steps from even chances, but for the groundings in which an atom repeats."""
    q = np.maximum(listed, 0.5)
    for _ in range(300):
        odds = weights[1] + weights[0] * (q @ q - (1 - q) @ q.T - q.T @ (1 - q))
        q += (np.maximum(listed, (1 + np.tanh(odds / 2)) / 2) - q) / 5
    return q


def test_a_graph_is_completed_with_about_the_facts_that_it_lacks():
    rng, groups = np.random.default_rng(0), np.arange(COUNT) // 8
    same = groups[:, None] == groups
    listed = same & (rng.random(same.shape) < 0.9)
    model, facts = lj.MLN.parse(TRANSITIVE), {"R": np.argwhere(listed)}
    fitted, report = lj.learn(model, facts, query="R", return_report=True)
    assert report.objective == "mean-field" and report.converged and report.agrees
    broken = (listed * 1.0 @ listed * ~listed).sum()
    np.testing.assert_allclose(report.counts, [COUNT**3 - broken, listed.sum()])
    np.testing.assert_allclose(report.expected_counts[1], listed.sum(), rtol=0.1)
    q = completed(np.asarray(fitted.weights), listed)
    assert q[same & ~listed].min() > q[~same].max() and q[~same].sum() < 0.1 * listed.sum()


def test_independent_atoms_expect_the_counts_of_their_base_rate():
    model = lj.MLN.parse("t = {0,...,9}\nP(t)\nP(x)")
    fitted, report = lj.learn(model, {"P": [0, 1, 2]}, query="P", prior=0.5, return_report=True)
    assert report.counts == [3]
    assert report.expected_counts[0] == pytest.approx(10 / (1 + np.exp(-float(fitted.weights[0]))))
