"""Equivalence relations: their recognition, exact blocks, the bounds across blocks, and the sampler of item moves."""

import itertools
import math
import pickle

import numpy as np
import pytest
from scipy.special import logsumexp

import lifted_jax as lj
from lifted_jax._errors import InputError
from lifted_jax._methods.partitions.blocks import greedy_merges
from lifted_jax._methods.partitions.cuts import Cut
from lifted_jax._methods.partitions.model import partition_model
from lifted_jax._methods.partitions.sampler import Sampler
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Problem, Workspace

SYMMETRIC, TRANSITIVE = "S(x, y) => S(y, x).\n", "S(x, y) ^ S(y, z) => S(x, z).\n"
EQUIVALENCE = "S(x, x).\n" + SYMMETRIC + TRANSITIVE
CLOCK = Clock(math.inf)


def network(size, rules=EQUIVALENCE, scores=None):
    model = lj.MLN.parse(f"r = {{0,...,{size - 1}}}\nS(r, r)\n{rules}", query="S")
    return model if scores is None else model.with_soft_evidence("S", scores)


def recognised(model):
    return partition_model(Workspace(Problem(model)), CLOCK)


def bell(size):
    row = [1]
    for _ in range(size):
        row = list(itertools.accumulate(row, initial=row[-1]))
    return row[0]


def labellings(size):
    found = [(0,)]
    for _ in range(size - 1):
        found = [(*own, label) for own in found for label in range(max(own) + 2)]
    return np.array(found)


def relations(size):
    labels = labellings(size)
    return labels[:, :, None] == labels[:, None]


def enumerated(worlds, scores):
    """Each world's score, ln Z and the marginals."""
    own = np.where(worlds, scores, 0.0).sum((1, 2))
    return own, logsumexp(own), np.tensordot(np.exp(own - logsumexp(own)), worlds, 1)


@pytest.mark.parametrize(
    ("rules", "count"),
    [
        (EQUIVALENCE, bell(12)),
        ("S(a, a).\nS(c, a) ^ S(c, b) => S(a, b).", bell(12)),
        ("S(x, x).\nS(x, y) ^ S(y, z) => S(z, x).", bell(12)),
        ("x = y => S(x, y).\nS(y, x) <=> S(x, y).\nS(z, x) v !S(z, y) v !S(x, y).", bell(12)),
        ("S(x, x) ^ (S(x, y) => (S(x, z) <=> S(y, z))).", bell(12)),
        ("S(x, x).\nS(x, y) ^ S(z, y) ^ S(z, w) => S(w, x).", bell(12)),
        (SYMMETRIC + TRANSITIVE, bell(13)),
        ("!S(x, x).\n" + SYMMETRIC + "S(x, y) ^ S(y, z) ^ x != z => S(x, z).", bell(12)),
        (SYMMETRIC + "S(x, y) ^ S(y, z) ^ x != z => S(x, z).", bell(12) * 2**12),
    ],
)
def test_every_spelling_counts_the_partitions(rules, count):
    result = lj.infer(network(12, rules), lj.Exact())
    assert result.exact and result.upper == pytest.approx(math.log(count), abs=1e-8)


@pytest.mark.parametrize(
    "rules",
    [
        "S(x, x).\n" + TRANSITIVE,
        "S(x, x).\n" + SYMMETRIC + "9 S(x, y) ^ S(y, z) => S(x, z)",
        EQUIVALENCE + "S(x, y) v S(y, z) v S(x, z).",
        EQUIVALENCE + "S(x, y) ^ S(y, z) => x = y v y = z v x = z.",
        EQUIVALENCE + "1 S(x, y) ^ S(y, z)",
        "A(r)\n" + EQUIVALENCE + "1 S(x, y) ^ A(x) => A(y)",
    ],
)
def test_other_relations_are_not_taken_for_partitions(rules):
    assert recognised(lj.MLN.parse(f"r = {{0,...,5}}\nS(r, r)\n{rules}")) is None


@pytest.mark.parametrize("seed", range(4))
def test_rules_on_evidence_and_known_pairs_score_as_enumeration_does(seed):
    rng = np.random.default_rng(seed)
    scores, has, near = rng.normal(size=(7, 7)), rng.random((7, 4)) < 0.5, rng.random((7, 7)) < 0.4
    block = np.array([0, 0, 0, 0, 0, seed % 2, 1])
    rules = "w = {0,...,3}\n*Has(r, w)\n*Near(r, r)\n*Block(r, w)\n" + EQUIVALENCE
    rules += "0.7 Has(x, t) ^ Has(y, t) => S(x, y)\n-0.4 S(x, y) ^ !Near(x, y) ^ x != y\n0.3 !S(y, x)\n"
    rules += "0.2 S(3, x) v Has(x, 1)\n1.5 S(2, 4) ^ S(4, 2)\nBlock(x, a) ^ Block(y, b) ^ a != b => !S(x, y)."
    facts = {"Has": np.argwhere(has), "Near": np.argwhere(near), "Block": np.c_[:7, block]}
    model = network(7, rules, scores).with_data(facts={name: own.tolist() for name, own in facts.items()})
    model = model.with_evidence({"S(1, 0)": True, "S(2, 3)": False})

    worlds = relations(7)
    worlds = worlds[worlds[:, 0, 1] & ~worlds[:, 2, 3] & (worlds <= (block[:, None] == block)).all((1, 2))]
    shared = has.astype(int) @ has.T
    gains = scores + 0.7 * shared - 0.4 * (~near & ~np.eye(7, dtype=bool)) - 0.3
    gains[3] += 0.2 * ~has[:, 1]
    gains[2, 4] += 1.5
    constant = 0.7 * (4 - shared).sum() + 0.3 * 49 + 0.2 * has[:, 1].sum()
    own, ln_z, marginals = enumerated(worlds, gains)
    assert recognised(model).size == 6
    total, best = lj.infer(model), lj.infer(model, task="map")
    assert total.exact and total.upper == pytest.approx(ln_z + constant, abs=1e-8)
    np.testing.assert_allclose(total.marginals["S"], marginals, atol=1e-9)
    assert best.exact and best.lower == pytest.approx(own.max() + constant, abs=1e-8)
    np.testing.assert_array_equal(best.assignment["S"], worlds[own.argmax()])


def test_a_relation_that_need_not_be_reflexive_has_its_own_diagonal():
    scores = np.random.default_rng(0).normal(-0.3, 1, (5, 5))
    labels = labellings(6)  # the items with the first label are in no cluster
    worlds = (labels[:, 1:, None] == labels[:, None, 1:]) & (labels[:, 1:, None] > 0)
    own, ln_z, marginals = enumerated(worlds, scores)
    model = network(5, SYMMETRIC + TRANSITIVE, scores)
    total = lj.infer(model)
    assert total.upper == pytest.approx(ln_z, abs=1e-9)
    np.testing.assert_allclose(total.marginals["S"], marginals, atol=1e-9)
    np.testing.assert_allclose(lj.sample(model, 3000)["S"].mean(0), marginals, atol=0.04)
    ranked = lj.top_k(model, 30)
    np.testing.assert_allclose([world.score for world in ranked], np.sort(own)[::-1][:30])
    np.testing.assert_allclose(
        [(world.assignment["S"] * scores).sum() for world in ranked], np.sort(own)[::-1][:30]
    )


def test_evidence_that_no_partition_meets_is_an_error():
    with pytest.raises(InputError, match="contradictory"):
        lj.infer(network(30).with_evidence({"S(0, 1)": True, "S(2, 1)": True, "S(0, 2)": False}))


def sparse_network(size, pairs, scores, default):
    rules = f"*Near(r, r)\n{EQUIVALENCE}{default / 2} S(x, y) ^ x != y ^ !Near(x, y) ^ !Near(y, x)\n"
    rules += "\n".join(f"{score} S({i}, {j})" for (i, j), score in zip(pairs, scores, strict=True))
    return network(size, rules).with_data(facts={"Near": np.asarray(pairs).tolist()})


def test_many_blocks_are_exact_and_list_only_their_own_pairs():
    rng, (first, second) = np.random.default_rng(1), np.triu_indices(4, 1)
    members, scores = rng.permutation(2000).reshape(-1, 4), rng.normal(0, 2, (500, 6)).round(6)
    pairs = np.stack([members[:, first], members[:, second]], -1).reshape(-1, 2)
    model, own = sparse_network(2000, pairs, scores.ravel(), -50), scores @ relations(4)[:, first, second].T
    total = pickle.loads(pickle.dumps(lj.infer(model)))
    assert total.exact and total.upper == pytest.approx(logsumexp(own, 1).sum(), abs=1e-6)
    chances = np.exp(own - logsumexp(own, 1, keepdims=True)) @ relations(4)[:, first, second]
    rows = total.marginals.to_pandas("S", long=True, above=0.2)
    assert len(rows) == 2000 + 2 * (chances > 0.2).sum()
    assert rows.iloc[:, 2].sum() == pytest.approx(2000 + 2 * chances[chances > 0.2].sum())
    ranked, ordered = lj.top_k(model, 2), np.sort(own, 1)
    assert ranked[0].score == pytest.approx(ordered[:, -1].sum())
    assert ranked[0].score - ranked[1].score == pytest.approx((ordered[:, -1] - ordered[:, -2]).min())


def random_sparse(seed, size, default):
    """A model whose pairs lie mostly within threes, and its dense scores."""
    rng, (first, second) = np.random.default_rng(seed), np.triu_indices(size, 1)
    kept = rng.random(len(first)) < np.where(first // 3 == second // 3, 0.9, (0.15, 0.6)[seed % 2])
    scores, dense = rng.normal(0, 2.5, kept.sum()).round(6), np.triu(np.full((size, size), default), 1)
    dense[first[kept], second[kept]] = scores
    return sparse_network(size, np.c_[first, second][kept], scores, default), dense


@pytest.mark.parametrize("default", [-50.0, -9.0, -1.0, 0.5])
def test_bounds_hold_however_the_blocks_are_cut(default):
    worlds = relations(8)
    for seed in range(12):
        model, dense = random_sparse(seed, 8, default)
        record, ln_z = recognised(model), enumerated(worlds, dense)[1]
        for labels in np.arange(8) // 3, np.arange(8) % 3, np.arange(8):
            cut = Cut.of(record, labels, CLOCK)
            held = record.contracted(labels)
            assert cut.lower(CLOCK).value - 1e-9 <= ln_z <= cut.upper(CLOCK).value + 1e-9
            assert held.score(np.arange(held.size)) == pytest.approx(dense[labels[:, None] == labels].sum())


def test_a_long_chain_of_pairs_has_the_marginals_of_its_matchings():
    scores = np.random.default_rng(2).normal(0, 1.5, 59).round(6)
    before, after = [0.0, 0.0], [0.0, 0.0]
    for table, order in (before, scores), (after, scores[::-1]):
        for score in order:
            table.append(np.logaddexp(table[-1], table[-2] + score))
    result = lj.infer(sparse_network(60, np.c_[:59, 1:60], scores, -50), until="marginals")
    assert result.lower <= before[-1] <= result.upper < result.lower + 1
    assert result.estimate == pytest.approx(before[-1], abs=1e-3)
    right = np.exp(np.array(before[:59]) + scores + after[58::-1] - before[-1])
    np.testing.assert_allclose(np.diag(result.marginals["S"], 1), right, atol=1e-3)


@pytest.mark.parametrize(("seed", "default"), [(1, -50.0), (0, -1.0), (3, 0.3)])
def test_moves_of_many_items_at_once_keep_the_distribution(seed, default):
    model, dense = random_sparse(seed, 7, default)
    record, rng = recognised(model), np.random.default_rng(0)
    own, ln_z, marginals = enumerated(relations(7), dense)
    sampler = Sampler.of(record, [np.arange(7), np.arange(7) // 2, np.arange(7) % 3])
    labels = sampler.started(labellings(7)[rng.choice(len(own), sampler.chains, p=np.exp(own - ln_z))])
    counts, seen = sampler.no_counts(), np.zeros((7, 7))
    for _ in range(300):
        sampler.move(labels, counts, rng)
        seen += (labels[:, :, None] == labels[:, None]).mean(0) / 300
    np.testing.assert_allclose(seen, marginals, atol=0.03)
    estimated = counts.together.sum(0) / counts.moves.sum(0)[record.pairs].sum(1)
    np.testing.assert_allclose(estimated, marginals[*record.pairs.T], atol=0.03)


def test_a_component_too_large_to_sum_has_bounds_marginals_and_samples():
    """With one score for all pairs, the sum follows from the size of the last item's cluster."""
    size, score, sums = 50, -0.4, [0.0]
    for own in range(size):
        by_size = [
            math.log(math.comb(own, k)) + score * k * (k + 1) / 2 + sums[own - k] for k in range(own + 1)
        ]
        sums.append(logsumexp(by_size))
    chance = np.exp(np.array(by_size) - sums[-1]) @ np.arange(size) / (size - 1)
    model, apart = (
        network(size, scores=np.full((size, size), score / 2) * (1 - np.eye(size))),
        ~np.eye(size, dtype=bool),
    )
    result = next(
        each
        for each in lj.anytime(model, until="marginals")
        if [phase.event for phase in each.trace].count("sample") == 3
    )
    assert result.lower <= sums[-1] <= result.upper
    assert np.abs(result.marginals["S"][apart] - chance).mean() < 0.01
    assert result.marginals["S"][apart].mean() == pytest.approx(chance, rel=0.03)
    worlds = lj.sample(model, 40, time_limit=3)["S"].astype(int)
    assert ((worlds @ worlds > 0) == worlds).all() and worlds[:, apart].mean() == pytest.approx(
        chance, rel=0.1
    )


def test_tight_groups_merge_and_split_as_wholes():
    """No single item can leave its three, so only a move of all three shows that the two are sometimes one."""
    scores = np.triu(np.where(np.arange(6)[:, None] // 3 == np.arange(6) // 3, 12.0, 0.1), 1)
    record, rng = recognised(network(6, scores=scores)), np.random.default_rng(0)
    sampler = Sampler.of(record, greedy_merges(record, CLOCK))
    labels, counts = sampler.started(np.zeros(6, np.int64)), sampler.no_counts()
    for _ in range(200):
        sampler.move(labels, counts, rng)
    assert (labels[:, 0] == labels[:, 5]).mean() == pytest.approx(1 / (1 + math.exp(-0.9)), abs=0.07)
