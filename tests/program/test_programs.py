"""Random networks against enumeration, on the host and in each of JAX's layouts."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

from lifted_jax._choosers import Chooser, Random
from lifted_jax._ground.functions import NO_VALUE, Function
from lifted_jax._program.convolutions import are_counts_apart
from lifted_jax._program.elimination import eliminate
from lifted_jax._program.forests import contract_forest
from lifted_jax._program.host import Pass
from lifted_jax._program.loops import Rolled, rolled
from lifted_jax._program.network import Group, Network
from lifted_jax._program.traced.arrays import floored, unfloored
from lifted_jax._program.traced.run import Trace
from lifted_jax._program.traced.semirings import TracedLogs
from lifted_jax._runtime.clock import Clock

CLOCK = Clock(math.inf)
pytestmark = pytest.mark.usefixtures("float64", "unoptimised")


def one(scope, **options):
    return Group(np.array([scope], np.int64).reshape(1, -1), np.zeros(1, np.int64), **options)


def tables_for(network, rng, zeros=0.0):
    tables = [rng.normal(size=(group.rows.max() + 1, *network.shape(group))) for group in network.groups]
    return [np.where(rng.random(table.shape) < zeros, -np.inf, table) for table in tables]


def loopy(rng):
    sizes = rng.integers(1, 4, 7)
    scopes = [rng.choice(7, rng.integers(0, 4), replace=False) for _ in range(9)]
    return Network(sizes, [one([v]) for v in range(7)] + [one(scope) for scope in scopes])


def hub(rng):
    edges = np.c_[np.zeros(9, int), 1:10]
    return Network(np.full(10, 2), [one([v]) for v in range(10)] + [Group(edges, rng.integers(2, size=9))])


def chain(rng):
    edges = np.c_[:9, 1:10]
    return Network(np.full(10, 2), [one([v]) for v in range(10)] + [Group(edges, np.zeros(9, int))])


def with_functions(rng):
    sizes = np.array([2, 3, 2, 4, 3, 2])
    functions = [
        Function(
            np.array([scope]),
            rng.integers(NO_VALUE, sizes[scope[-1]], sizes[scope[:-1]]),
            sizes[scope[-1]],
            free,
        )
        for scope, free in (([0, 1, 3], bool(rng.integers(2))), ([2, 3, 4], bool(rng.integers(2))))
    ]
    return Network(sizes, [*(one([v]) for v in range(6)), one([3, 1]), one([4, 5])], functions)


def with_counts(rng):
    counts = [one([0, 1, 2], counts=4), one(range(6), counts=int(rng.integers(2, 8))), one([6], counts=2)]
    linked = [one([5, 7])] * int(rng.integers(2))
    return Network(np.full(8, 2), [*(one([v]) for v in range(8)), *counts, *linked])


KINDS = loopy, hub, chain, with_functions, with_counts


def scores(network, tables):
    found = np.zeros(network.sizes)
    for world in itertools.product(*map(range, network.sizes)):
        states = np.array(world)
        for group, table in zip(network.groups, tables, strict=True):
            for scope, row in zip(group.scopes, group.rows, strict=True):
                padded = np.append(table[row], np.full(len(scope), -np.inf)) if group.counts else None
                found[world] += padded[states[scope].sum()] if group.counts else table[row][*states[scope]]
        if not all(f.allows(*states[scope]) for f in network.functions for scope in f.scopes):
            found[world] = -np.inf
    return found


def case(kind, seed, maximised=False):
    rng = np.random.default_rng(seed)
    network = kind(rng)
    tables = tables_for(network, rng, zeros=0.03 * (seed % 2))
    right, count = scores(network, tables), len(network.sizes)
    planned = network if are_counts_apart(network, CLOCK) else network.with_counters()
    order = (
        np.arange(len(planned.sizes))[::-1]
        if seed % 3 or kind is chain
        else rng.permutation(len(planned.sizes))
    )
    program = eliminate(planned, order, CLOCK, maximised=np.full(len(order), maximised))
    return program, tables, right, range(count)


def marginals_of(right):
    joint = np.exp(right - logsumexp(right))
    return [joint.sum(tuple(a for a in range(joint.ndim) if a != v))[None] for v in range(joint.ndim)]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", KINDS)
def test_the_host_gives_the_value_marginals_and_worlds_of_enumeration(kind, seed):
    program, tables, right, unary = case(kind, seed)
    run = Pass(program, tables, CLOCK)
    assert run.value.value == pytest.approx(logsumexp(right), abs=1e-12) and run.value.allowance < 1e-10
    if right.max() == -np.inf:
        return
    for found, own in zip(run.backward(unary, CLOCK)[0], marginals_of(right), strict=True):
        np.testing.assert_allclose(found, own, atol=1e-12)
    drawn = np.concatenate(run.decode(unary, np.arange(4000), Random((seed,)).pick, CLOCK))[:, 0]
    shares = np.zeros(right.shape)
    np.add.at(shares, tuple(drawn), 1 / 4000)
    assert np.isfinite(right[*drawn]).all()
    np.testing.assert_allclose(shares, np.exp(right - logsumexp(right)), atol=0.035)

    best = Pass(case(kind, seed, maximised=True)[0], tables, CLOCK)
    world = np.concatenate(best.decode(unary, np.arange(1), Chooser().pick, CLOCK)).ravel()
    assert best.value.value == pytest.approx(right.max()) == right[*world]


def in_windows(program):
    return Rolled(program, list(range(program.unit + 1, len(program.counts))), [])


def half_in_windows(program):
    sources, whole = range(program.unit + 1, len(program.counts)), rolled(program, windows=False).loops
    cut = len(whole) // 2
    return Rolled(program, [s for s in sources if s < whole[cut].sources[0, 0]], whole[cut:])


@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        (chain, rolled),
        (with_functions, rolled),
        (loopy, in_windows),
        (with_counts, in_windows),
        (hub, half_in_windows),
    ],
)
def test_jax_gives_two_derivatives_and_worlds(kind, layout):
    program, tables, right, unary = case(kind, 1)
    laid_out, count = layout(program), len(unary)

    def value(own, maximised=False, key=None):
        inputs = [floored(jnp.asarray(table)) for table in (*own, *tables[count:])]
        return unfloored(Trace(laid_out, inputs, jnp.zeros(()), TracedLogs(maximised), key=key).value)

    @jax.jit
    def answers(own):
        first = lambda own: jax.grad(value)(own)[0][0, 0]  # noqa: E731
        keys = jax.random.split(jax.random.key(0), 2000)
        drawn = jax.vmap(lambda key: jax.grad(value)(own, key=key))(keys)
        return (
            *jax.value_and_grad(value)(own),
            jax.grad(first)(own)[-1],
            jax.grad(value)(own, True),
            drawn,
        )

    found, marginals, covariance, best, drawn = answers(tables[:count])
    assert found == pytest.approx(logsumexp(right), abs=1e-12) and np.isfinite(found)
    own = marginals_of(right)
    both = np.exp(right - logsumexp(right))[0].reshape(-1, right.shape[-1]).sum(0)
    np.testing.assert_allclose(covariance[0], both - own[0][0, 0] * own[-1][0], atol=1e-12)
    np.testing.assert_allclose(np.hstack(marginals), np.hstack(own), atol=1e-12)
    assert right[*(own.argmax() for own in best)] == right.max()
    assert np.isfinite(right[*(np.argmax(own[:, 0], 1) for own in drawn)]).all()
    np.testing.assert_allclose(np.hstack([own.mean(0) for own in drawn]), np.hstack(own), atol=0.05)


@pytest.mark.parametrize("maximised", [False, True])
@pytest.mark.parametrize("reach", [1, 5, 400])
def test_a_contracted_forest_agrees_with_elimination(reach, maximised):
    rng, child = np.random.default_rng(reach), np.arange(1, 400)
    edges = rng.permuted(np.c_[child, np.maximum(child - rng.integers(1, reach + 1, 399), 0)], axis=1)[9:]
    groups = [Group(np.c_[:400], np.arange(400)), Group(edges, rng.integers(3, size=len(edges)))]
    network = Network(np.full(400, 3), groups)
    tables, flags = tables_for(network, rng), np.full(400, maximised)
    programs = (
        contract_forest(network, maximised, CLOCK),
        eliminate(network, np.arange(400)[::-1], CLOCK, maximised=flags),
    )
    ours, theirs = (Pass(program, tables, CLOCK) for program in programs)
    assert ours.value.value == pytest.approx(theirs.value.value, abs=1e-10) and len(programs[0].steps) < 120
    if maximised:
        np.testing.assert_array_equal(
            *(r.decode([0], np.arange(1), Chooser().pick, CLOCK) for r in (ours, theirs))
        )
    else:
        np.testing.assert_allclose(*(run.backward([0], CLOCK)[0] for run in (ours, theirs)), atol=1e-12)


def test_the_compiled_size_does_not_follow_the_model():
    def length(parents):
        count = len(parents) + 1
        groups = [Group(np.c_[:count], np.arange(count)), Group(np.c_[parents, 1:count], 0 * parents)]
        return rolled(eliminate(Network(np.full(count, 3), groups), np.arange(count)[::-1], CLOCK)).length

    rng = np.random.default_rng(0)
    assert length(np.arange(30)) == length(np.arange(3000)) <= 3
    assert length(rng.integers(np.arange(1, 300))) == length(rng.integers(np.arange(1, 3000)))
