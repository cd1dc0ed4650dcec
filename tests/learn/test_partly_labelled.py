"""The default on a network in which only some of the nodes have a label."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

import lifted_jax as lj
from lifted_jax._learn.fit import prepare
from lifted_jax._learn.held_out import HeldOut
from lifted_jax._learn.network import Conditionals, Network, network_of
from lifted_jax._runtime.clock import Clock

DECLARED = "*Cites(paper, paper)\n*Has(paper, word)\ntopic = {0, 1, 2}\nTopic(paper, topic!)\n"
RULES = DECLARED + "Cites(x, y) ^ Topic(x, t) ^ Topic(y, t)\nHas(x, +w) => Topic(x, +t)"
PAPERS, WORDS = 450, 60


def papers(seed, labels):
    """The topics, links and words of some papers, of which the first have a label."""
    rng, topics = np.random.default_rng(seed), np.arange(PAPERS) % 3
    first = rng.integers(PAPERS, size=2 * PAPERS)
    second = first + 3 * rng.integers(1, PAPERS // 3 - 1, len(first)) + (rng.random(len(first)) < 0.2)
    chances = np.where(np.arange(WORDS) % 3 == topics[:, None], 0.14, 0.06)
    return (
        topics,
        np.unique(np.c_[first, second % PAPERS], axis=0),
        rng.random(chances.shape) < chances,
        labels,
    )


def facts_of(topics, links, words, labels):
    return {
        "Cites": links.tolist(),
        "Has": np.argwhere(words).tolist(),
        "Topic": dict(enumerate(topics[:labels].tolist())),
    }


def model_of(rules):
    return lj.MLN.parse(
        f"paper = {{0,...,{PAPERS - 1}}}\nword = {{0,...,{WORDS - 1}}}\n{rules}", open="Topic"
    )


def network_for(model, databases, query):
    training = prepare(model, databases, query, False, None, False, 0, Clock(60))
    network = network_of(training)
    assert isinstance(network, Network)
    return training, network


def test_the_first_fit_is_logistic_regression_on_the_labelled_part():
    topics, links, words, labels = data = papers(0, 150)
    training, network = network_for(model_of(RULES), facts_of(*data), "Topic")
    seen, truth = links[(links < labels).all(1)], np.eye(3)[topics[:labels]]
    around = np.zeros((labels, 3))
    np.add.at(around, seen.ravel(), truth[seen[:, ::-1].ravel()])

    def loss(weights):
        scores = weights[0] * around + words[:labels] @ weights[1:].reshape(WORDS, 3)
        logs = log_softmax(scores, 1)
        excess = np.exp(logs) - truth
        gradient = np.append((excess * around).sum(), words[:labels].T @ excess)
        return weights @ weights / 8 - (truth * logs).sum(), gradient + weights / 4

    best, found = minimize(loss, np.zeros(1 + 3 * WORDS), jac=True), next(HeldOut(training, network).fits())
    assert found.value == pytest.approx(-best.fun, abs=1e-4)
    assert found.weights[0] == pytest.approx(best.x[0], abs=1e-2)


def test_a_held_out_label_is_inferred_exactly_on_a_chain():
    """The two databases are one network, and a label's own score is that of its conditional."""
    model = lj.MLN.parse("t = {0,...,3}\n*L(t, t)\nC(t)\nL(x, y) ^ C(x) => C(y)\nC(x)", open="C")
    chain = model.with_evidence("L", true=np.c_[:3, 1:4])
    databases = [chain.with_evidence("C", true=[0], false=[3]), chain.with_evidence("C", true=[1])]
    network, weights, held = network_for(model, databases, "C")[1], np.array([1.5, -0.4]), np.array([3])
    assert np.flatnonzero(network.labelled).tolist() == [0, 3, 5]
    worlds = np.array([(1, *rest) for rest in np.ndindex(2, 2, 2)])
    masses = np.exp(weights[0] * (worlds[:, :-1] <= worlds[:, 1:]).sum(1) + weights[1] * worlds.sum(1))
    found = network.infer(weights, held, Clock(60))
    np.testing.assert_allclose(found.probabilities[1:8:2], masses @ worlds / masses.sum(), atol=2e-3)
    scores = Conditionals(network, held, held, found).at(network.forms @ weights + network.fixed)[0]
    assert softmax(scores)[1] == pytest.approx(masses @ worlds[:, 3] / masses.sum(), abs=2e-3)


def test_the_default_beats_the_labelled_part_alone():
    topics, _, _, labels = data = papers(1, 45)
    facts, model = facts_of(*data), model_of(RULES)
    fitted, report = lj.learn(model, facts, query="Topic", unit_clauses=False, return_report=True)
    training, network = network_for(model, facts, "Topic")

    def accuracy(weights):
        found = network.infer(np.asarray(weights), np.zeros(0, int), Clock(60)).probabilities
        return np.mean((found.reshape(-1, 3).argmax(1) == topics)[labels:])

    assert (report.objective, report.converged) == ("held-out", True)
    assert fitted.weights[0] > 0.3
    assert accuracy(fitted.weights) > accuracy(next(HeldOut(training, network).fits()).weights)


def test_without_links_the_labelled_part_is_the_likelihood():
    topics, links, words, labels = papers(2, 90)
    rules, facts = DECLARED + "Has(x, +w) => Topic(x, +t)", facts_of(topics, links, words, labels)
    fitted, report = lj.learn(model_of(rules), facts, query="Topic", unit_clauses=False, return_report=True)
    weights = np.asarray(fitted.weights).reshape(WORDS, 3)
    scores = words[:labels] @ weights
    excess = softmax(scores, 1) - np.eye(3)[topics[:labels]]
    assert report.exact and report.converged
    np.testing.assert_allclose(words[:labels].T @ excess, -weights / 4, atol=2e-3)
