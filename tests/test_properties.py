"""No false bound on large models and extreme numbers, by independent answers and by relations that need none."""

import functools
from collections import defaultdict

import jax
import numpy as np
import pytest
from families import (
    COUPLINGS,
    MASKS,
    STYLES,
    Choice,
    Crowd,
    Individuals,
    RareWitness,
    Strip,
    Witnesses,
    graph_worlds,
    mp,
    pairwise,
    population_worlds,
    strip_edges,
    styled_tables,
)
from hypothesis import example, given
from hypothesis import strategies as st
from properties import (
    METHODS,
    SEARCH,
    TASKS,
    among,
    assert_meet,
    between,
    check,
    examples,
    interval,
    phases,
    runs,
    slack,
)

import lifted_jax as lj

MILLION = 10**6
RUNGS = 60
LIFTED = 50_000  # too few entries to ground a large population


seeds, styles, mild, rare = st.integers(0, 2**32 - 1), among(*STYLES), between(-3, 3), between(-30, -11)
huge = among(1e30, 1e20, 1e15, 1e9)
# Each size is compiled for, and a million objects take seconds a run, so CI has few of either.
sizes = among(MILLION, 100_000, 300) if SEARCH else st.just(10_000)
ladders = st.builds(Strip, styles, seeds, st.just(RUNGS))


def choices(n):
    k = among(1, 2, n // 3, n - 1)
    return st.builds(Choice, st.just(n), k, among(*MASKS.values()), among(1, 0, 30, 1e7), seeds)


def individuals(n):
    plain = Individuals, n, rare | mild, rare | mild
    return st.one_of(
        st.builds(*plain, mild, cancelled=huge),
        st.builds(*plain, huge | mild),
        st.builds(*plain, huge.map(lambda weight: -weight)),
        st.builds(*plain, mild, unavoidable=huge.map(lambda weight: -weight)),
    )


def paired_crowds(n):
    tail = rare, rare | mild
    return st.one_of(
        st.builds(Crowd, n, among("S(x) v S(y)"), between(-60, -1), mild, rare | mild),
        st.builds(Crowd, n, among("S(x) => S(y)"), huge | between(1, 60), mild, rare | mild),
        st.builds(Crowd, n, among("S(x) ^ S(y)"), huge.map(lambda weight: -weight) | between(-3, 0), *tail),
    )


def counted_crowds(n):
    formulas = among("EXIST x S(x)", "#x[S(x)] = 2", "#x[S(x)] >= 3")
    return st.builds(Crowd, n, formulas, st.none() | huge | between(-40, 40), rare, rare | mild)


def witnesses(n):
    return st.builds(Witnesses, n, between(-35, 1)) | st.builds(RareWitness, n, rare, between(-1, 6))


def check_oracle(case, worlds, query=None):
    """The case's answers are those of enumeration. With no query, it has only the task `sum`."""

    def close(found, weight):
        expected = float(mp.log(weight))
        return found == expected or abs(found - expected) <= 1e-12 + 1e-15 * abs(expected)

    def key_of(world):
        return str([world[key] for key in query])

    weighted = [(world, mp.exp(score)) for world, score in worlds]
    total = mp.fsum(weight for _, weight in weighted)
    assert close(case.value("sum"), total)
    for key, marginal in case.marginals().items():
        if isinstance(key, str):
            at = tuple(int(constant) - 1 for constant in key[2:-1].split(","))
            expected = float(mp.fsum(w for world, w in weighted if world[key[0]][at]) / total)
        else:
            states = range(len(marginal))
            expected = [float(mp.fsum(w for world, w in weighted if world[key] == s) / total) for s in states]
        np.testing.assert_allclose(marginal, expected, atol=1e-14)
    if query is not None:
        summed = defaultdict(int)
        for world, weight in weighted:
            summed[key_of(world)] += weight
        assert close(case.value("map"), max(weight for _, weight in weighted))
        assert close(case.value("mmap"), max(summed.values()))
        for world, weight in weighted[::13]:
            assert close(case.achieved("map", world), weight)
            assert close(case.achieved("mmap", world), summed[key_of(world)])


# The oracles.


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("shape", [(3, 2, 2), (4, 1, 3)], ids=["ladder", "chain"])
def test_transfer_matrices_match_enumeration(style, shape):
    case = Strip(style, STYLES.index(style), *shape)
    check_oracle(case, graph_worlds(case.model), [0, 1])


@examples(15)
@given(choices(6))
def test_symmetric_polynomials_match_enumeration(case):
    check_oracle(case, graph_worlds(case.model), [0, 1])


@examples(15)
@given(individuals(st.just(2)))
def test_the_form_for_individuals_matches_enumeration(case):
    check_oracle(case, population_worlds(case.model, {"A": 2, "B": 2}, []), ["A"])


@pytest.mark.parametrize("formula", COUPLINGS)
@pytest.mark.parametrize("coupling", [None, 0.7, -50.3, 1e30])
def test_sums_over_counts_match_enumeration(formula, coupling):
    case = Crowd(3, formula, coupling, -1.3, 0.4)
    check_oracle(case, population_worlds(case.model, {"S": 3, "U": 3}, [formula] * (coupling is None)), ["S"])


@pytest.mark.parametrize("weight", [0.3, -25])
def test_the_forms_for_witnesses_match_enumeration(weight):
    case = Witnesses(2, weight)
    check_oracle(case, population_worlds(case.model, {"F": (2, 2)}, ["EXIST y F(x, y)"]))
    case = RareWitness(2, weight, 5)
    check_oracle(case, population_worlds(case.model, {"S": 2, "F": (2, 2)}, ["EXIST x S(x)"]))


# Models with an answer.


@runs()
@examples(3)
@given(case=ladders)
def test_ladders(name, task, case):
    check(case, name, task)


@pytest.mark.parametrize("style", STYLES)
@examples(2)
@given(seed=seeds, name=among("auto", "exact"))
def test_long_chains(style, seed, name):
    case = Strip(style, seed, 200, 1, 3)
    for task in TASKS:
        result = check(case, name, task)
        assert result.exact or style not in (*MASKS, "mild")


@runs("auto", "hierarchy")
@examples(3)
@given(case=choices(150))
def test_exactly_k_of_many(name, task, case):
    check(case, name, task)


@runs()
@examples(3)
@given(data=st.data())
def test_independent_individuals(name, task, data):
    counted = name in ("auto", "exact") and task != "mmap"  # the rest list every atom
    check(data.draw(individuals(sizes if counted else st.just(200))), name, task)


@runs("auto", "wmb", "spectral", "bp", *["mean-field"] * bool(SEARCH))
@examples(2)
@given(data=st.data())
def test_crowds_coupled_in_pairs(name, task, data):
    case = data.draw(paired_crowds(st.just(16) if task == "mmap" or name == "bp" else sizes))
    check(case, name, task, max_entries=None if name == "auto" else LIFTED)


@runs("auto", "spectral", tasks=["sum"])
@examples(1)
@given(coupling=between(-50.3, -1), s=between(0.3, 3), u=between(-15, -11))
@example(coupling=-50.3, s=0.3, u=-12.6)
def test_ordinary_weights_on_a_million(name, task, coupling, s, u):
    check(Crowd(MILLION, "S(x) v S(y)", coupling, s, u), name, task)


@runs("auto", tasks=["sum"])
@examples(4)
@given(case=counted_crowds(sizes))
def test_quantifiers_and_counting_terms(name, task, case):
    check(case, name, task)


@runs("exact", *["auto"] * bool(SEARCH), tasks=["sum"])
@examples(4)
@given(case=witnesses(sizes))
def test_rare_witnesses(name, task, case):
    check(case, name, task)


# Relations that need no answer.


def grid(style, seed, length, width):
    """Unaries, edges and pairwise tables."""
    edges = strip_edges(length, width)
    unaries, pairs = styled_tables(style, seed, length * width, edges)
    return unaries, edges, pairs


def loopy(styles=styles, length=RUNGS // 2, width=4):
    return st.builds(grid, styles, seeds, st.just(length), st.just(width))


@runs("auto", "gdd", tasks=["sum", "map"])
@examples(2)
@given(tables=loopy(length=RUNGS // 3, width=2))
def test_copies_add_up(name, task, tables):
    unaries, edges, pairs = tables
    apart = np.concatenate([edges + copy * len(unaries) for copy in range(3)])
    three = pairwise(np.tile(unaries, (3, 1)), apart, np.tile(pairs, (3, 1, 1)))
    assert_meet(interval(pairwise(*tables), "exact", task), interval(three, name, task) / 3)


@runs("auto", "gdd")
@examples(3)
@given(tables=loopy(), constant=among(1e15, -1e15, 1e9, -1e30, 0.1))
def test_a_constant_shifts_the_value(name, task, tables, constant):
    graph = pairwise(*tables, query=range(8))
    factors = [*graph.factors, lj.Factors([[5]], [constant] * 2)]
    shifted = lj.FactorGraph(graph.domain_sizes, factors, query=range(8))
    plain = interval(graph, "exact", task)
    assert_meet(plain + constant + slack(plain[1]) * np.array([-1, 1]), interval(shifted, name, task))


@runs("auto", "wmb")
@examples(3)
@given(tables=loopy(), seed=seeds)
def test_renumbering_changes_nothing(name, task, tables, seed):
    (unaries, edges, pairs), rng = tables, np.random.default_rng(seed)
    new, order = rng.permutation(len(unaries)), rng.permutation(len(edges))
    # The variables, the factors, their arguments and the states all change places.
    turned = unaries[np.argsort(new), ::-1], new[edges[order, ::-1]], pairs[order, ::-1, ::-1].swapaxes(1, 2)
    assert_meet(
        interval(pairwise(*tables, query=range(8)), "exact", task),
        interval(pairwise(*turned, query=new[:8].tolist()), name, task),
    )


@runs("auto", "wmb", tasks=["sum"])
@examples(2)
@given(weights=st.tuples(mild | huge, mild, rare, between(-1e-3, 1e-3)))
def test_renaming_changes_nothing(name, task, weights):
    def model(s, c, x, y, observed, step):
        rules = f"{s}({x}) => {c}({x})", f"{s}({x})", f"{c}({y})", f"{s}({x}) ^ {s}({y})"
        lines = [f"{weight!r} {rule}" for weight, rule in zip(weights, rules, strict=True)]
        text = "\n".join(["p = {0,...,299}", *[f"{s}(p)", f"{c}(p)"][::step], *lines[::step]])
        return lj.MLN.parse(text).with_evidence(s, true=observed)

    one, other = model("S", "C", "x", "y", [0, 1], 1), model("Am", "Zed", "q", "b", [299, 17], -1)
    assert_meet(interval(one, "auto", task), interval(other, name, task))


@runs("auto", "exact", "wmb")
@examples(2)
@given(tables=loopy(among("zeros")), mask=among(-1e30, -1e20, -1e9))
def test_a_finite_mask_agrees_with_a_zero(name, task, tables, mask):
    unaries, edges, pairs = tables
    hard, soft = (pairwise(unaries, edges, t, query=range(8)) for t in (pairs, np.maximum(pairs, mask)))
    assert_meet(interval(hard, "exact", task), interval(hard, name, task), interval(soft, name, task))


@runs("auto", "exact", "wmb", tasks=["sum", "map"])
@examples(2)
@given(tables=loopy(), variable=st.integers(0, 2 * RUNGS - 1))
def test_the_conditioned_values_make_up_the_whole(name, task, tables, variable):
    graph, parts = pairwise(*tables), []
    for state in (0, 1):
        try:
            parts.append(phases(graph.with_evidence({variable: state}), name, task)[-1])
        except lj.InputError as error:
            assert "contradict" in str(error)
    combine = np.logaddexp if task == "sum" else np.maximum
    assert_meet(interval(graph, "exact", task), combine.reduce([(p.lower, p.upper) for p in parts]))


@pytest.mark.parametrize("task", TASKS)
@examples(2)
@given(tables=loopy())
def test_every_method_meets_every_other(task, tables):
    graph = pairwise(*tables, query=range(8))
    names = [name for name, (_, tasks) in METHODS.items() if task in tasks and name != "bp"]
    assert_meet(*(interval(graph, name, task) for name in names))


# Probabilities and structures.


def assert_probability(model, event, truth, name="auto"):
    low, high = lj.probability_bounds(model, event, METHODS[name][0], time_limit=6)
    assert 0 <= low <= high <= 1 and low - 1e-9 <= truth <= high + 1e-9
    return high - low


@examples(12)
@given(case=ladders, variable=st.integers(0, 2 * RUNGS - 1))
@pytest.mark.slow
def test_probability_bounds_on_ladders(case, variable):
    assert_probability(case.model, (variable, 1), case.marginals()[variable][1])


@examples(4)
@given(case=individuals(sizes))
def test_probability_bounds_on_populations(case):
    assert_probability(case.model, "A(1)", case.marginals()["A(1)"])


@examples(1)
@given(weight=mild, other=among("F(p, p)\n5 F(x, y)", "T(p, p, p)\n0.5 T(x, y, z)", "U(p)\n1e30 U(x)"))
def test_a_huge_independent_part_does_not_blur_a_probability(weight, other):
    model = lj.MLN.parse(f"p = {{1,...,{MILLION}}}\nS(p)\n{weight!r} S(x)\n{other}")
    assert assert_probability(model, "S(1)", float(mp.sigmoid(weight))) < 1e-6


def assert_on_its_side(case, structure):
    with jax.enable_x64():
        found = float(lj.log_partition(case.model, structure, steps=50))
    value = case.value("sum")
    assert np.isfinite(found)
    assert structure.side not in ("upper", "exact") or found >= value - slack(value)
    assert structure.side not in ("lower", "exact") or found <= value + slack(value)


@functools.cache
def structure_for(family, name):
    plain = {
        "ladder": lambda: Strip("mild", 0, RUNGS),
        "individuals": lambda: Individuals(300, 1, 1),
        "crowd": lambda: Crowd(10_000, "S(x) v S(y)", -1, 1, 1),
        "witnesses": lambda: Witnesses(100, -1),
    }
    return lj.structure(plain[family]().model, METHODS[name][0])


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("ladder", "gdd"),
        ("ladder", "mean-field"),
        ("individuals", "exact"),
        ("crowd", "wmb"),
        ("witnesses", "auto"),
    ],
)
@examples(8)
@given(data=st.data())
def test_a_structure_stays_on_its_side(family, name, data):
    cases = {
        "ladder": st.builds(Strip, among(*STYLES[1:4], *STYLES[5:]), seeds, st.just(RUNGS)),
        "individuals": individuals(st.just(300)),
        "crowd": st.builds(Crowd, st.just(10_000), among("S(x) v S(y)"), between(-60, -1), mild, rare),
        "witnesses": st.builds(Witnesses, st.just(100), between(-35, 1)),
    }
    assert_on_its_side(data.draw(cases[family]), structure_for(family, name))
