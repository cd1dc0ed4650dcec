"""Many like rules on many like predicates, which are contracted in batches."""

import itertools
import math

import numpy as np
from scipy.special import entr, expit

import lifted_jax as lj
from lifted_jax._methods.rules.ascent import Ascent
from lifted_jax._rules.field import plan_field
from lifted_jax._rules.tying import dense_tyings
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Problem, Workspace


def test_mean_field_on_many_chains_is_a_fixed_point_of_the_ground_model(unoptimised):
    rng, n, chains = np.random.default_rng(0), 6, list(itertools.permutations(range(5), 3))
    weights, true = rng.normal(size=len(chains)) / 40, rng.random((5, n, n)) < 0.1
    text = f"p = {{0,...,{n - 1}}}\n" + "".join(f"R{k}(p, p)\n" for k in range(5))
    text += "".join(f"0 R{a}(x, y) ^ R{b}(z, y) ^ R{c}(x, z)\n" for a, b, c in chains)
    names = [f"R{k}" for k in range(5)]
    model = lj.MLN.parse(text, query=names).with_weights(weights)
    model = model.with_data(facts=dict(zip(names, map(np.argwhere, true), strict=True)))
    work, clock = Workspace(Problem(model)), Clock(math.inf)
    rules = work.rules(clock)
    ascent = Ascent.of(plan_field(rules, dense_tyings(rules), clock), work.values, clock)
    result = ascent.started(ascent.unary(clock), clock).advanced(clock)
    q, field, score = np.array([result.chances[name].tied for name in names]), np.zeros((5, n, n)), 0.0
    for (a, b, c), weight in zip(chains, weights, strict=True):
        field[[a, b, c]] += weight * np.array([q[c] @ q[b], q[c].T @ q[a], q[a] @ q[b].T])
        score += weight * (q[a] @ q[b].T * q[c]).sum()
    np.testing.assert_allclose(q, np.where(true, 1, expit(field)), atol=1e-3)
    np.testing.assert_allclose(result.value, score + (entr(q) + entr(1 - q)).sum(), atol=1e-4)
