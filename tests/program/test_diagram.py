"""Decision diagrams against enumeration and closed forms."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import logsumexp

from lifted_jax._errors import Refusal
from lifted_jax._ground.functions import NO_VALUE, Function
from lifted_jax._program.diagram_compiler import compile_diagram
from lifted_jax._program.host import Pass
from lifted_jax._program.network import Group, Network
from lifted_jax._runtime.clock import Clock

CLOCK = Clock(math.inf)


def _unary(variables):
    return Group(np.c_[variables], np.arange(len(variables)))


def _random(rng):
    """A network with hard, soft, mixed and free tables, a count and a function, with its forms and its tables."""
    sizes = np.r_[2, 2, 2, rng.integers(1, 4, 4)]
    groups, forms = [_unary([v]) for v in range(7)], [None] * 7
    for _ in range(rng.integers(1, 7)):
        scope = rng.permutation(7)[: rng.integers(1, 5)]
        groups.append(Group(scope[None], np.ones(1, int)))
        own = rng.integers(rng.choice([1, 1, 3]), size=(2, *sizes[scope]))
        forms.append(None if rng.random() < 0.15 else np.where(rng.random(own.shape) < 0.2, -1, own))
    if rng.random() < 0.5:
        groups.append(
            Group(rng.permutation(3)[None, : rng.integers(1, 4)], np.zeros(1, int), counts=rng.integers(2, 5))
        )
        forms.append(rng.integers(-1, rng.choice([1, 3]), size=(1, groups[-1].counts)))
    values = rng.integers(NO_VALUE, sizes[6], (2, sizes[4]))
    functions = [Function(np.array([[0, 4, 6]]), values, sizes[6], rng.random() < 0.5)] * rng.integers(2)
    network = Network(sizes, groups, functions)
    tables = [
        rng.normal(size=(2, *network.shape(group)))
        if own is None
        else np.r_[0, rng.normal(size=2), -np.inf][own]
        for group, own in zip(groups, forms, strict=True)
    ]
    return network, forms, tables


def _scores(network, tables):
    states = np.indices(network.sizes)
    total = np.zeros(network.sizes)
    for group, table in zip(network.groups, tables, strict=True):
        for scope, row in zip(group.scopes, group.rows, strict=True):
            if group.counts:
                total += np.r_[table[row], [-np.inf] * len(scope)][states[scope].sum(0)]
            else:
                total += table[row][tuple(states[scope])]
    for function in network.functions:
        total[~function.allows(*states[function.scopes[0]])] = -np.inf
    return total


@pytest.mark.parametrize("seed", range(4))
def test_values_marginals_and_best_scores_match_enumeration(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        network, forms, tables = _random(rng)
        scores, maximised = _scores(network, tables), rng.random(7) < 0.5
        diagram = compile_diagram(network, forms, CLOCK, most=1e6, maximised=maximised, patience=3)
        run = Pass(diagram.program(), tables, CLOCK)
        assert diagram.is_satisfiable == np.isfinite(scores).any()
        if not diagram.is_satisfiable:
            assert run.value.value == -np.inf
            continue
        assert run.value.value == pytest.approx(logsumexp(scores), abs=1e-10)
        chances = np.exp(scores - logsumexp(scores))
        for v, found in enumerate(run.backward(range(7), CLOCK)[0]):
            np.testing.assert_allclose(
                found[0], np.moveaxis(chances, v, 0).reshape(found.size, -1).sum(1), atol=1e-10
            )
        best = logsumexp(scores, tuple(np.flatnonzero(~maximised))).max()
        assert Pass(diagram.program(maximised), tables, CLOCK).value.value == pytest.approx(best, abs=1e-10)


def _orders(n):
    pairs = np.array(list(itertools.combinations(range(n), 2)))
    network = Network(np.full(n, n), [_unary(range(n)), Group(pairs, np.zeros(len(pairs), int))])
    return network, [None, -np.eye(n, dtype=int)[None]]


def _count(diagram):
    tables = [np.zeros((len(own.rows), *diagram.network.shape(own))) for own in diagram.network.groups]
    return math.exp(Pass(diagram.program(), tables, CLOCK).value.value)


def test_orders_have_a_node_for_each_subset():
    diagram = compile_diagram(*_orders(12), CLOCK, most=1e6)
    assert [len(level.children) for level in diagram.levels] == [math.comb(12, k) for k in range(12)]
    assert _count(diagram) == pytest.approx(math.factorial(12))


def test_a_large_diagram_is_refused():
    assert isinstance(compile_diagram(*_orders(40), CLOCK, most=1e6), Refusal)


def test_a_shuffled_chain_is_put_in_order():
    path = np.random.default_rng(0).permutation(80)
    network = Network(
        np.full(80, 3), [_unary(range(80)), Group(np.c_[path[:-1], path[1:]], np.zeros(79, int))]
    )
    diagram = compile_diagram(network, [None, -np.eye(3, dtype=int)[None]], CLOCK, most=1e6, patience=3)
    assert diagram.width <= 9 and _count(diagram) == pytest.approx(3 * 2.0**79)


def test_an_automaton_is_a_constraint():
    class MultipleOfThree:
        scope, links = np.arange(9), np.zeros((0, 2), int)

        def along(self, order):
            def step(total, place, value):
                total = (total + value) % 3
                return None if place == len(order) - 1 and total else total

            return 0, step

    network = Network(np.full(10, 2), [_unary(range(10))])
    diagram = compile_diagram(network, [None], CLOCK, most=1e6, automata=[MultipleOfThree()])
    assert _count(diagram) == pytest.approx(2 * sum(math.comb(9, k) for k in (0, 3, 6, 9)))
