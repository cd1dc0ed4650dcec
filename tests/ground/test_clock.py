"""Host loops stop at the deadline, and the quick ways of building a structure agree with the plain ones."""

import itertools
import threading

import numpy as np
import pytest
from scipy.special import logsumexp

import lifted_jax as lj
from lifted_jax._arrays import classes
from lifted_jax._buckets.ordering import best_orders, greedy_order
from lifted_jax._formats.mln import templates
from lifted_jax._ground import schemas
from lifted_jax._ground.adders import adders
from lifted_jax._ground.grounding import ground
from lifted_jax._lift.population import first_order
from lifted_jax._models.atoms import Atoms
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock, OutOfTime


def ticking(limit):
    """A clock on which each reading takes a second."""
    return Clock(limit, now=itertools.count().__next__)


def grid(rows, columns):
    at = np.arange(rows * columns).reshape(rows, columns)
    edges = np.r_[np.c_[at[:, :-1].ravel(), at[:, 1:].ravel()], np.c_[at[:-1].ravel(), at[1:].ravel()]]
    return lj.FactorGraph([2] * at.size, [lj.Factors(edges, np.eye(2))])


def eliminated(graph, order):
    """Each variable's fill and later neighbours when its turn comes, and the least fill of any."""
    linked, left = graph.adjacency.toarray(), np.ones(len(order), bool)
    for variable in order:
        fill = {v: (~linked[np.ix_(*[linked[v] & left] * 2)]).sum() for v in np.flatnonzero(left)}
        left[variable] = False
        around = linked[variable] & left
        linked[np.ix_(around, around)] = True
        yield fill[variable], around.sum(), min(fill.values())


def test_a_greedy_order_takes_the_least_fill():
    graph = ground(grid(7, 8), None, Clock(np.inf))
    late, rng = np.zeros(56, bool), np.random.default_rng(0)
    order = list(greedy_order(graph.adjacency, graph.sizes, late, True, rng.random(len(late)), Clock(np.inf)))
    assert all(fill == least for fill, _, least in eliminated(graph, order))


@pytest.mark.parametrize("limit", [400, 1000, 1600, 10**5])
def test_an_order_that_is_cut_short_is_whole_and_truly_measured(limit):
    graph, late = ground(grid(10, 10), None, Clock(np.inf)), np.arange(100) % 7 == 0
    for order in best_orders(graph, late, 0, 0.0, ticking(limit)):
        assert sorted(order.rank) == list(range(100))
        assert order.rank[late].min() > order.rank[~late].max()
        widths = np.array([width for _, width, _ in eliminated(graph, np.argsort(order.rank))])
        assert (order.width, order.entries) == (widths.max(), (2.0 ** (widths + 1)).sum())


def test_ordering_a_wide_grid_keeps_to_its_share_of_the_limit():
    graph, clock = ground(grid(60, 60), None, Clock(np.inf)), ticking(20_000)
    best_orders(graph, np.zeros(3600, bool), 0, 1000, clock)
    assert clock.elapsed < 0.15 * clock.limit + 3600


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_a_long_ladder_gets_a_narrow_order_in_one_pass(rows):
    graph = ground(grid(rows, 6000), None, Clock(np.inf))
    orders = best_orders(graph, np.zeros(rows * 6000, bool), 0, 0.0, ticking(rows * 6000 + 10))
    assert all(order.width <= rows + 1 for order in orders)


@pytest.mark.parametrize(
    "model",
    [
        grid(3, 3),
        lj.FactorGraph([2] * 99, [lj.Cardinality(np.arange(99), np.zeros(100))]),
        lj.MLN.parse("p = {1,...,99}\nS(p)\n#x[S(x)] = 33."),
    ],
)
def test_grounding_stops_at_the_deadline(model):
    with pytest.raises(OutOfTime):
        ground(model, None, ticking(5))


def test_choosing_formulas_to_lift_stops_at_the_deadline():
    model = lj.MLN.parse("p = {1,...,9}\nS(p)\n" + "1 S(x) v S(y)\n" * 50)
    clock = ticking(20)
    with pytest.raises(OutOfTime):
        first_order(Atoms(model._theory), 51, clock)
    assert clock.elapsed < 25


def test_adders_count_nested_and_crossing_scopes():
    scopes = [np.arange(3), np.arange(11), np.arange(7, 37), np.array([5]), np.arange(37)]
    circuit, bits, end = adders(scopes, 37, Clock(np.inf))
    value = np.zeros((end, 50), int)
    value[:37] = np.random.default_rng(0).random((37, 50)) < np.linspace(0, 1, 50)
    for *inputs, total, carry in sorted([*circuit[2].tolist(), *circuit[3].tolist()], key=max):
        value[carry], value[total] = divmod(value[inputs].sum(0), 2)
    for factor, scope in enumerate(scopes):
        np.testing.assert_equal(
            2 ** np.arange(len(bits[factor])) @ value[bits[factor][::-1]], value[scope].sum(0)
        )


def test_rows_of_any_length_are_classed():
    rows = np.random.default_rng(0).integers(10**6, size=(2, 300_000))[[0, 1, 0]]
    first, label = classes(rows)
    assert first[label].tolist() == [0, 1, 0]


HEAD = "p = {A, B, C}\nS(p)\nF(p, p)\nK(p, k!)\nRain\nWet\n"
SCHEMAS = [
    "F({}, x) ^ S({}) => S(x)",
    "S({}) <=> !F({}, A) v (Rain)",
    "K(x, K{}) ^ K({}, KB)",
    "Rain, S({}), Wet => S({})",
]
RULES = "\n".join(
    f"{0.1 * number - 1:.1f} {schema.format(*pair)}"
    for number, (pair, schema) in enumerate(itertools.product(itertools.product("CAB", repeat=2), SCHEMAS))
)


def test_a_schema_gives_the_formulas_that_parsing_each_does(monkeypatch):
    quick = lj.MLN.parse(HEAD + RULES)._theory
    monkeypatch.setattr(templates, "_parse_schema", lambda *_: None)
    assert quick == lj.MLN.parse(HEAD + RULES)._theory


def test_a_batch_scores_as_its_formulas_do_one_by_one(monkeypatch):
    text = HEAD + RULES + "\nF(A, B)\n!F(C, C)\nS(B)\nS(A) v F(A, C).\nS(C) v F(C, A)."
    batched = lj.infer(lj.MLN.parse(text), lj.Exact())
    monkeypatch.setattr(schemas, "_key", lambda *_: object())
    assert batched.upper == pytest.approx(lj.infer(lj.MLN.parse(text), lj.Exact()).upper, abs=1e-9)


def test_a_batch_names_the_hard_formula_that_is_broken():
    model = lj.MLN.parse(HEAD + "K(A, KA) v Rain.\nS(A) v F(A, A).\nS(B) v F(B, A).\n!S(B)\n!F(B, A)")
    with pytest.raises(lj.InputError, match=r"S\(B\) v F\(B, A\)"):
        ground(model, None, Clock(np.inf))


def test_a_table_written_as_formulas_is_exact():
    weights = np.random.default_rng(0).normal(size=(3, 4, 2)).round(2)
    rules = [f"{w} {'!' * s}C(x, C{k}) ^ S(x, S{i})" for (i, k, s), w in np.ndenumerate(weights)]
    result = lj.infer(lj.MLN.parse("\n".join(["p = {A, B}", "S(p, s!)", "C(p, c)", *rules])))
    assert result.upper == pytest.approx(2 * logsumexp(logsumexp(weights, 2).sum(1)))


def test_a_run_leaves_a_slow_compilation_to_a_later_one(monkeypatch):
    monkeypatch.setattr(engine, "_GRACE", 0.0)
    released, traces = threading.Event(), []

    def slow(x):
        traces.append(released.wait(60))
        return x + 3

    with pytest.raises(OutOfTime):
        engine.run(Clock(0.01), slow, np.ones(1))
    released.set()
    assert engine.run(Clock(np.inf), slow, np.ones(1)) == 4
    assert traces == [True]


def test_a_strict_clock_does_not_await_a_compilation_past_its_deadline(monkeypatch):
    monkeypatch.setattr(engine, "_GRACE", 60.0)
    released, clock = threading.Event(), Clock(0.01)

    def slow(x):
        released.wait(5)
        return x + 4

    with pytest.raises(OutOfTime), clock.strictly():
        engine.run(clock, slow, np.ones(1))
    released.set()
    assert engine.run(clock, slow, np.ones(1)) == 5
