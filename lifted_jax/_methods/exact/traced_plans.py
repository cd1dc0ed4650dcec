"""Exact plans for a layer's network, whose tables are traced: elimination, and a diagram of its constraints."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Ints
from lifted_jax._buckets.ordering import greedy_order
from lifted_jax._errors import Refusal
from lifted_jax._program.convolutions import are_counts_apart
from lifted_jax._program.diagram import Automaton
from lifted_jax._program.diagram_compiler import compile_diagram
from lifted_jax._program.elimination import eliminate
from lifted_jax._program.levels import Scans, scans_of
from lifted_jax._program.loops import Rolled, rolled
from lifted_jax._program.network import Network
from lifted_jax._program.steps import Program
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning

_MANY_VARIABLES = 5000  # for which a greedy order is slow to find
_FEW_VARIABLES = 8  # too few for a scan, whose pattern an odd last step would break
_ROOT_ENTRIES = 256  # in one sum, which is about twice as quick on a CPU as two nested ones


class TracedPlan(NamedTuple):
    """A form of a network, an order, and the program that eliminates all its tables in that order."""

    network: Network
    order: Ints
    whole: Rolled


def _orders(network: Network) -> Iterator[Ints]:
    """Orders with no random ties, which would break up the patterns that become scans."""
    count = len(network.sizes)
    yield np.arange(count)[::-1]
    yield sparse.csgraph.reverse_cuthill_mckee(network.adjacency, True)
    inputs = {scope[-1]: scope[:-1] for own in network.functions for scope in own.scopes.tolist()}
    if inputs or count <= _MANY_VARIABLES:
        ties, late = np.linspace(0, 1, count), np.zeros(count, bool)
        yield np.array(
            [*greedy_order(network.adjacency, network.sizes, late, True, ties, Clock(math.inf), inputs)]
        )


def _forms(network: Network, most: float) -> Iterator[Network]:
    """Counts as trees of convolutions where they can be, and as chains, which are one scan but have more entries."""
    if are_counts_apart(network, Clock(math.inf)):
        yield network
    if any(group.counts for group in network.groups) and network.entries <= most:
        yield network.with_counters()


def traced_program(
    network: Network, order: Ints, absent: Collection[int] = (), most: float = math.inf
) -> Program | None:
    """Elimination as JAX runs it best. A tiny network's time goes on sums of few terms, so its last are one."""
    root = _ROOT_ENTRIES * (len(order) <= _FEW_VARIABLES)
    return eliminate(network, order, Clock(math.inf), absent=absent, most=most, batched=math.inf, root=root)


def traced_plan(network: Network, most: float) -> TracedPlan | Refusal:
    """The cheapest plan that is found with at most this many entries."""
    best = None
    for form in _forms(network, most):
        for order in _orders(form):
            limit = most if best is None else min(most, best.whole.cost)
            if program := traced_program(form, order, most=limit):
                found = TracedPlan(form, order, rolled(program))
                best = found if best is None or found.whole.cost < best.whole.cost else best
                if program.entries <= 2 * network.entries and not network.functions:
                    break  # no order can be much better
    return best or Refusal(f"exact elimination needs over {most:,.0f} table entries")


def traced_diagram(
    network: Network, forms: Sequence[Ints | None], most: float, automata: Sequence[Automaton] = ()
) -> Scans | Refusal:
    """The smallest diagram that is found with this much work, in arcs, laid out for JAX."""
    found = compile_diagram(
        network, forms, Clock(math.inf), most=most, automata=automata, patience=tuning.LAYER_PATIENCE
    )
    if isinstance(found, Refusal):
        return found
    return scans_of(found) if found.levels else Refusal("the model has no variable")
