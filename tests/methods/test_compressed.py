"""Compressed contraction, against exact elimination and Kasteleyn's count of dimer coverings."""

import math

import numpy as np
import pytest
from scipy.spatial import Delaunay

import lifted_jax as lj
from lifted_jax._errors import Refusal
from lifted_jax._methods.compressed.solver import Compressed
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._solve.solver import Progress

AGREE = np.array([[1.0, -1.0], [-1.0, 1.0]])


def grid(side, wrapped=False):
    index = np.arange(side**2).reshape(side, side)
    across = np.c_[index.ravel(), np.roll(index, -1, 1).ravel()]
    return np.r_[
        across[wrapped | (across[:, 0] < across[:, 1])], np.c_[index[:-1].ravel(), index[1:].ravel()]
    ]


def contracted(model):
    work, clock, solver, bounds = Workspace(Problem(model)), Clock(math.inf), Compressed(), Bounds()
    state = solver.init(work, clock)
    while not isinstance(state, Refusal):
        step = solver.step(state, work, Progress(), clock)
        state, bounds = step.state, merge(bounds, step.bounds)
        if step.done:
            return bounds
    return state


def shuffled(count, scopes, tables, rng):
    fields = lj.Factors(np.arange(count)[:, None], rng.normal(size=(count, tables.shape[1])))
    return lj.FactorGraph(
        [tables.shape[1]] * count, [lj.Factors(rng.permutation(count)[scopes], tables), fields]
    )


def random_model(kind, rng):
    if kind == "triangles":
        scopes = Delaunay(rng.random((70, 2))).simplices
        return shuffled(70, scopes, rng.normal(size=(len(scopes), 2, 2, 2)) / 2, rng)
    edges = grid(8, wrapped=kind == "cylinder")
    if kind == "diluted":  # which leaves several parts, and variables with no factor
        edges = edges[rng.random(len(edges)) < 0.5]
    tables = rng.normal(size=(len(edges), 3, 3) if kind == "colours" else (len(edges), 2, 2))
    return shuffled(64, edges, tables + np.diag([-np.inf] * 3) if kind == "colours" else tables, rng)


@pytest.mark.parametrize("kind", ["triangles", "cylinder", "diluted", "colours"])
def test_it_agrees_with_elimination(kind):
    model = random_model(kind, np.random.default_rng(0))
    found, exact = contracted(model), lj.infer(model, "exact")
    assert abs(found.estimate.value - exact.upper) <= found.estimate.error <= 1e-3
    np.testing.assert_allclose(
        found.marginals.probabilities, np.ravel(list(exact.marginals.values())), atol=1e-3
    )
    assert (found.lower, found.upper) == (-math.inf, math.inf)


def test_it_counts_dimer_coverings():
    side, edges = 12, grid(12)
    scopes = [np.flatnonzero((edges == site).any(1)) for site in range(side**2)]
    one = [np.where(np.indices([2] * len(scope)).sum(0) == 1, 0.0, -np.inf) for scope in scopes]
    model = lj.FactorGraph(
        [2] * len(edges), [lj.Factors(s[None], t[None]) for s, t in zip(scopes, one, strict=True)]
    )
    modes = 4 * np.cos(np.pi * np.arange(1, side // 2 + 1) / (side + 1)) ** 2
    assert contracted(model).estimate.value == pytest.approx(np.log(modes[:, None] + modes).sum(), abs=1e-4)


@pytest.mark.parametrize("strength", [3, 15, 1000])
def test_strong_couplings_give_no_confident_wrong_answer(strength):
    rng, edges = np.random.default_rng(strength), grid(10)
    model = shuffled(100, edges, np.multiply.outer(strength * rng.choice([-1, 1], len(edges)), AGREE), rng)
    found = contracted(model).estimate
    assert found or strength > 15
    assert not found or abs(found.value - lj.infer(model, "exact").upper) <= 3 * found.error


def test_it_refuses_an_expander():
    rng = np.random.default_rng(0)
    edges = np.c_[np.arange(1500) % 500, (np.arange(1500) + rng.integers(1, 500, 1500)) % 500]
    assert isinstance(contracted(shuffled(500, edges, np.tile(AGREE, (1500, 1, 1)), rng)), Refusal)
