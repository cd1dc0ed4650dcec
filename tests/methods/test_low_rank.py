"""The spectral bound by low rank, and its proofs, against enumeration and dense eigenvalues."""

import itertools

import numpy as np
import pytest
from oracle import spin_glass
from scipy import sparse
from solvers import CLOCK, own_upper, steps, workspace

import lifted_jax as lj
from lifted_jax._errors import accepted
from lifted_jax._methods.spectral import cholesky, low_rank
from lifted_jax._methods.spectral.cholesky import Cholesky
from lifted_jax._methods.spectral.conversion import ground_spins
from lifted_jax._methods.spectral.eigenvalues import eigenvalue_ceiling
from lifted_jax._methods.spectral.low_rank_solver import LowRankSolver
from lifted_jax._methods.spectral.solver import SpectralSolver
from lifted_jax._methods.spectral.suiting import goes_first
from lifted_jax._solve import tuning

_AGREE = np.array([[1.0, -1.0], [-1.0, 1.0]])


@pytest.fixture
def narrow_panels(monkeypatch):
    monkeypatch.setattr(cholesky, "_PANEL", 64)


def _edges(rng, count, degree, reach=None):
    first = rng.integers(count, size=count * degree // 2)
    return np.c_[first, (first + rng.integers(1, reach or count, len(first))) % count]


def _ising(edges, couplings, fields):
    unary = lj.Factors(np.arange(len(fields))[:, None], np.outer(fields, [-1.0, 1.0]))
    return lj.FactorGraph([2] * len(fields), [lj.Factors(edges, np.multiply.outer(couplings, _AGREE)), unary])


@pytest.mark.parametrize(
    ("count", "degree", "reach"), [(3, 4, None), (800, 3, None), (800, 40, None), (900, 30, 60)]
)
@pytest.mark.usefixtures("narrow_panels")
def test_a_proof_succeeds_just_above_the_eigenvalue_and_fails_just_below(count, degree, reach):
    rng = np.random.default_rng(degree)
    edges = _edges(rng, count, degree, reach)
    coupling = sparse.csr_array((rng.normal(size=len(edges)), tuple(edges.T)), (count, count))
    coupling += coupling.T
    top = np.linalg.eigvalsh(coupling.toarray())[-1]
    # Scaling rows and columns by powers of two keeps the signs of the eigenvalues.
    scale = 2.0 ** rng.integers(-100, 100, count)
    coupling = sparse.csr_array(coupling * scale * scale[:, None])
    plan = Cholesky.of(coupling, CLOCK)
    assert plan.proves_definite(top * (1 + 1e-8) * scale**2, coupling, CLOCK)
    assert not plan.proves_definite(top * (1 - 1e-13) * scale**2, coupling, CLOCK)
    assert not plan.proves_definite(np.full(count, 1e-300), coupling, CLOCK)


@pytest.mark.parametrize("scale", [0.0, 1e-200, 1.0, 1e200])
@pytest.mark.parametrize("lanczos_steps", [1, 200])
def test_the_ceiling_is_above_the_eigenvalue_however_poor_the_estimate(scale, lanczos_steps):
    matrix = np.random.default_rng(0).normal(size=(40, 40))
    matrix += matrix.T
    top = np.linalg.eigvalsh(matrix)[-1] * scale
    assert (
        top
        <= eigenvalue_ceiling(matrix * scale, CLOCK, lanczos_steps)
        <= top * (6 if lanczos_steps == 1 else 1 + 1e-7)
    )


@pytest.mark.parametrize("task", ["sum", "map"])
def test_low_rank_reaches_the_bound_of_newtons_method(task):
    case = spin_glass(1)
    work = workspace(case.model, task)
    solver, newton = SpectralSolver(), []
    while not newton or not newton[-1].state.triangles:
        newton += steps(solver, work, 1, newton[-1].state if newton else None)
    upper = steps(LowRankSolver(), work, 3)[-1].state.upper
    assert case.value(task) <= upper == pytest.approx(newton[-1].bounds.upper, abs=2e-3)


@pytest.mark.parametrize("task", ["sum", "map"])
@pytest.mark.parametrize(
    ("couplings", "fields", "spread"),
    [
        (1, 0, 0),
        (0, 1, 0),
        (0, 0, 0),
        (1e-200, 0, 0),
        (1e-9, 1e-9, 0),
        (1e40, 1e40, 0),
        (1, 1e8, 0),
        (1, 1, 12),
    ],
)
def test_the_bound_holds_at_extreme_scales(task, couplings, fields, spread):
    rng, count = np.random.default_rng(0), 10
    edges = _edges(rng, count, 6)
    couplings, fields = (
        scale * rng.normal(size=size) * 10 ** rng.uniform(-spread, spread, size)
        for scale, size in ((couplings, len(edges)), (fields, count))
    )
    worlds = np.array(list(itertools.product([-1, 1], repeat=count)))
    scores = worlds[:, edges].prod(2) @ couplings + worlds @ fields
    value = np.logaddexp.reduce(scores) if task == "sum" else scores.max()
    found = steps(LowRankSolver(), workspace(_ising(edges, couplings, fields), task), 1)[0].bounds
    entropy = count * np.log(2) * (task == "sum")
    assert (
        value <= found.strict[1] <= value + entropy + 0.2 * np.abs(couplings).sum() + 1e-9 * (1 + abs(value))
    )


def test_a_false_estimate_of_the_eigenvalue_cannot_falsify_the_bound(monkeypatch):
    monkeypatch.setattr(low_rank, "lanczos", lambda *_: (0.0, 0.0))
    monkeypatch.setattr(tuning, "SPECTRAL_RANK", 2)
    monkeypatch.setattr(tuning, "FIRST_SPECTRAL_SWEEPS", 1)
    for case in map(spin_glass, range(4)):
        assert (
            case.value("map")
            <= steps(LowRankSolver(), workspace(case.model, "map"), 1)[0].bounds.upper
            < np.inf
        )


@pytest.mark.usefixtures("narrow_panels")
def test_thinned_spins_score_no_less_and_fit_their_budget():
    rng, count = np.random.default_rng(0), 1000
    edges = _edges(rng, count, 10)
    work = workspace(_ising(edges, rng.normal(size=len(edges)), np.zeros(count)), "map")
    spins = accepted(ground_spins(work, CLOCK, floor=False))
    point = low_rank.LowRank.start(spins, False, rng, CLOCK).swept(15, CLOCK)
    thinned, plan = point.thinned(1e7, np.inf, CLOCK)
    assert plan.flops <= 1e7 < Cholesky.of(spins.coupling, CLOCK).flops
    worlds = np.sign(point.vectors)
    before, after = (
        each.constant + (worlds * (each.coupling @ worlds)).sum(0) / 2 for each in (spins, thinned)
    )
    assert (before <= after).all()
    assert thinned.constant - spins.constant == pytest.approx(
        abs(spins.coupling - thinned.coupling).sum() / 2
    )


def test_the_default_bounds_a_large_cut_by_its_eigenvalue():
    """On a circulant graph the semidefinite bound is that of the least eigenvalue, which is a sum of cosines."""
    count, jumps = 1601, np.random.default_rng(0).choice(np.arange(1, 800), 10, replace=False)
    edges = np.c_[np.repeat(np.arange(count), 10), (np.arange(count)[:, None] + jumps).ravel() % count]
    least = 2 * np.cos(2 * np.pi * np.outer(np.arange(count), jumps) / count).sum(1).min()
    bound = len(edges) / 2 - count * least / 4
    run = lj.anytime(lj.FactorGraph([2] * count, [lj.Factors(edges, 1 - np.eye(2))]), task="map")
    result = next(result for result in itertools.islice(run, 40) if result.upper_from == "spectral")
    assert bound <= own_upper(result, "spectral") < 1.005 * bound


def test_it_does_not_go_first_on_a_grid_or_under_strong_fields():
    rng, index = np.random.default_rng(0), np.arange(900).reshape(30, 30)
    torus = np.concatenate([np.c_[index.ravel(), np.roll(index, 1, axis).ravel()] for axis in (0, 1)])
    tangle, couplings, fields = _edges(rng, 900, 4), rng.normal(size=1800), rng.normal(size=900)
    models = (
        _ising(tangle, couplings, fields),
        _ising(torus, couplings, fields),
        _ising(tangle, couplings, 5 * fields),
    )
    assert [goes_first(workspace(model, "map"), CLOCK) for model in models] == [True, False, False]
