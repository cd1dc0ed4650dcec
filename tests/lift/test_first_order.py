"""First-order structures, kept from handing over to the ground model, against enumeration."""

import itertools
import os

import numpy as np
import pytest
from oracle import people, random_case
from solvers import CLOCK, steps, workspace

import lifted_jax as lj
from lifted_jax._buckets.joining import join_regions
from lifted_jax._lift import population as populations
from lifted_jax._lift.orbits import Orbits
from lifted_jax._methods.decomposition.lifted_bound import begin, optimise
from lifted_jax._methods.decomposition.splitters import DomainSplitter
from lifted_jax._methods.mean_field.solver import MeanFieldSolver
from lifted_jax._solve.beliefs import Beliefs
from lifted_jax._solve.marginals import Marginals

SEEDS = range(int(os.environ.get("LIFTED_JAX_SEEDS", "12")) * 2)


def first_order_case(seed, monkeypatch):
    """Odd seeds tie every relation that has evidence."""
    if seed % 2:
        monkeypatch.setattr(populations, "_EXCEPTED_GROUNDINGS", -np.inf)
        monkeypatch.setattr(populations, "_GUARDED_GROUNDINGS", -1)
    for attempt in itertools.count(100 * seed):
        case = random_case("mln", attempt)
        problem = workspace(case.model, seed=seed)
        if (population := problem.population(CLOCK)) and (population.dense or attempt % 4 == 0):
            return case, problem, population


def optimised(bound, work):
    for _ in range(2):
        bound, _ = optimise(bound, work, "wmb", CLOCK)
    return bound


@pytest.mark.parametrize("seed", SEEDS)
def test_every_split_and_join_holds_the_exact_value(seed, monkeypatch):
    case, work, population = first_order_case(seed, monkeypatch)
    exact, splitter = case.value(), DomainSplitter()
    bound = splitter.first(work, CLOCK)
    while True:
        bound = optimised(bound, work)
        uppers = [bound.descent.value]
        for ibound in (1, 2, 8):
            tree = join_regions(bound.lifted, work.potentials(population.graph), ibound, 1e6, CLOCK)
            joined = optimised(begin(work, bound.named, tree, bound.member), work)
            uppers.append(joined.upper)
        lower = steps(MeanFieldSolver(), work, 3, orbits=bound.named)[-1].bounds.lower
        assert lower - 1e-8 <= exact <= min(uppers) + 1e-8, case.text
        if (finer := splitter.split(bound, work, CLOCK)) is None:
            break
        assert finer.descent.improve(1, 1.0, 1e-12, CLOCK).value <= bound.descent.value + 1e-6, case.text
        bound = finer
    if joined.exact and not any(regions.wide for regions in bound.lifted.regions):
        assert joined.upper == pytest.approx(exact, abs=1e-8), case.text


@pytest.mark.parametrize("seed", SEEDS)
def test_tied_mean_field_equals_its_ground_expansion(seed, monkeypatch):
    """The expected score of random tied distributions, against the sum over all worlds."""
    case, work, population = first_order_case(seed, monkeypatch)
    orbits = DomainSplitter("random").first(work, CLOCK).named
    found = steps(MeanFieldSolver(), work, 3, orbits=orbits)[-1].state.best
    below = found.bounds
    if below.marginals is None or (population.graph.kinds >= len(work.atoms.families)).any():
        assert below.lower <= case.value() + 1e-8
        return
    q = Marginals(case.model, work.atoms, Beliefs(found.family.layout, np.exp(found.best[0]), ""))
    p = np.ones(len(case.scores))
    for name, truth in case.values.items():
        p *= np.where(truth, q[name], 1.0 if name.startswith("K") else 1 - q[name])
    assert p.sum() == pytest.approx(1), case.text
    assert below.lower == pytest.approx(p[p > 0] @ (case.scores[p > 0] - np.log(p[p > 0])), abs=1e-6), (
        case.text
    )


def test_lifted_objective_equals_its_ground_expansion():
    """Hölder's bound at the run's own parameters, written out for every pair of people."""
    count, rng = 7, np.random.default_rng(0)
    evidence, links = rng.normal(size=count), rng.random((count, count)) < 0.2
    model = lj.MLN.parse(
        people(count) + "V(person)\n*L(person, person)\n0.4 x = y v L(x, y) v (V(x) <=> V(y))"
    )
    problem = workspace(model.with_soft_evidence("V", evidence).with_evidence("L", true=links))
    population = problem.population(CLOCK)
    base = populations.Partition.within(population.base.cluster)
    orbits = Orbits(population, base, np.zeros(count, int), problem.maximised)
    run = optimised(begin(problem, orbits, *orbits.lifted), problem)
    lifted, parameters = run.assembly.lifted, run.descent.parameters
    ground, field, load = 0.4 * count, evidence.copy(), np.zeros(count)
    (regions,) = lifted.regions
    # A link makes its grounding true, and what is left of a pair's linked groundings is one factor.
    factors = [(x, y, 0.4 * np.eye(2)) for x, y in itertools.permutations(range(count), 2) if not links[x, y]]
    linked = np.triu(1 * links + links.T, 1)
    factors += [(x, y, np.full((2, 2), 0.4 * linked[x, y])) for x, y in np.argwhere(linked)]
    for x, y, table in factors:
        ((separator, _),) = regions.separators[
            [np.allclose(problem.potentials(lifted)[t], table) for t in regions.tables]
        ]
        shift, weight = (
            parameters.shifts[run.assembly.first_shift[separator]],
            parameters.region[run.assembly.weight[separator]],
        )
        ground += weight * np.logaddexp.reduce(
            (table - shift * np.add.outer([0, 1], [0, 1])).ravel() / weight
        )
        field[[x, y]] += shift
        load[[x, y]] += weight
    univariate = parameters.univariate[run.assembly.member_univariate[run.member]]
    assert (univariate + load >= 1 - 1e-12).all()
    assert run.descent.value == pytest.approx(
        ground + univariate @ np.logaddexp(0, field / univariate), abs=1e-9
    )


def test_a_million_people_are_never_grounded():
    count = 10**6
    model = lj.MLN.parse(people(count) + "F(person, person)\nS(person)\n-2 F(x, y)\n1 F(x, y) ^ S(x)")
    model = model.with_evidence("F", true=[(0, 1)]).with_evidence("S", true=[0])
    result = lj.infer(model, lj.WMB())
    smoker, other = np.log1p(np.exp(-1)), np.log1p(np.exp(-2))
    assert result.exact and result.trace[-1].cost < 500
    assert result.upper == pytest.approx(
        (count - 1) * (np.logaddexp(count * smoker, count * other) + smoker) - 1, rel=1e-13
    )
    assert result.marginals["F(P0,P77)"] == pytest.approx(1 / (1 + np.e))
    with pytest.raises(lj.InputError, match=r"F has 1e\+12 atoms"):
        result.marginals["F"]


@pytest.mark.slow
def test_joins_pay_on_a_repulsive_population():
    model = lj.MLN.parse(people(3000) + "V(person)\n-0.01 !(x = y) ^ (V(x) <=> V(y))")
    k = np.arange(3001)
    choose = np.append(0, np.cumsum(np.log((3001 - k[1:]) / k[1:])))
    exact = np.logaddexp.reduce(choose - 0.01 * (k * (k - 1) + (3000 - k) * (2999 - k)))
    *_, pairs = itertools.islice(lj.anytime(model, lj.WMB(1), max_entries=1200), 40)
    for triples in lj.anytime(model, lj.WMB(2), max_entries=1200, time_limit=60):
        if triples.upper < exact + 0.75 * (pairs.upper - exact):
            break
    assert "join" in [phase.event for phase in triples.trace]
    assert triples.lower <= exact <= triples.upper < exact + 0.75 * (pairs.upper - exact)
