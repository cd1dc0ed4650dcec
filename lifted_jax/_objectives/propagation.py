"""The message kernel: parallel updates on blocks of factors, and the Bethe estimate of ln Z (thesis section 3.3).

    belief(x)        = unary(x) + Σ count × message(x)
    offer(x)         = share × belief(x) - message(x)
    new message(x)   = w ln Σ exp((table + the factor's other offers) / w), over the entries with state x

| Algorithm                         | Weight w | Share       |
|-----------------------------------|----------|-------------|
| Sum-product                       | 1        | 1           |
| Tree-reweighted                   | ρ        | ρ           |
| Max-product                       | 0        | 1           |
| Descent on the MAP dual           | 0        | 1 / degree  |

At weight 0 the power sum is a maximum. Any messages give a bound or an estimate, so they
can be iterated in float32 and evaluated in float64.
"""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, Scalar

from lifted_jax._objectives import Data
from lifted_jax._objectives.factor_tables import Axes, ByPort, FactorTable, segment_totals

RATE = 0.7  # of the way to its update that a message moves; undamped parallel updates oscillate on a grid
_UNCHECKED_SWEEPS = 10  # between two residuals, each of which costs half a sweep

ByState = Float[Array, " states"]
Messages = list[ByPort]  # from the factors to the variables, in logs: by block, and by port


def _times(factor: Data | None, array: Array) -> Array:
    return array if factor is None else factor * array


class Port(eqx.Module):
    """The edges by which a block meets variables with `size` states. An array that is None is all ones.

    Attributes:
        first: The first state of each edge's variable.
        count: How many edges like this one the variable has, in a lifted model. Padding has no count or no rate.
        share: Of the variable's belief, that the factor is offered.
        rate: Of the edge's message, as a share of the sweep's.
    """

    size: int = eqx.field(static=True)
    first: Int[Data, " *edges"]
    count: Float[Data, " *edges"] | None = None
    share: Float[Data, " *edges"] | None = None
    rate: Float[Data, " *edges"] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its messages."""
        return self.size, *self.first.shape

    @property
    def offsets(self) -> Int[Data, "size ..."]:
        """What is added to `first` to give all of each variable's states."""
        return np.arange(self.size, dtype=np.int32).reshape(-1, *[1] * self.first.ndim)

    def read(self, by_state: ByState) -> Array:
        return by_state.at[self.first + self.offsets].get(mode="promise_in_bounds")

    def add(self, by_state: ByState, by_edge: Array) -> ByState:
        return by_state.at[self.first + self.offsets].add(
            _times(self.count, by_edge), mode="promise_in_bounds"
        )


class MessageBlock(eqx.Module):
    """Factors whose tables have one layout. In a lifted model each stands for `multiplicity` of them."""

    table: FactorTable
    ports: tuple[Port, ...]
    multiplicity: Float[Data, " factors"] | None = None

    @property
    def axes(self) -> Axes:
        """The table, in a block that has a port for each axis."""
        assert isinstance(self.table, Axes)
        return self.table

    def weighed(self, by_factor: Array) -> Array:
        return _times(self.multiplicity, by_factor)

    def offers(self, beliefs: ByState, messages: ByPort) -> ByPort:
        pairs = zip(self.ports, messages, strict=True)
        return [_times(port.share, port.read(beliefs)) - message for port, message in pairs]


class MessageGraph(eqx.Module):
    """A factor graph, ground or lifted, as the kernel takes it. A variable's states are consecutive.

    Attributes:
        copies: How many ground variables each stands for.
        least: A floor under the messages, where the tables have none that can be subtracted.
        maximise: Whether the weight is 0.
    """

    unary: Float[Data, " states"]
    state_variable: Int[Data, " states"]
    copies: Float[Data, " variables"]
    blocks: tuple[MessageBlock, ...]
    least: Float[Data, ""] | None = None
    maximise: bool = eqx.field(static=True, default=False)

    def uniform_messages(self, dtype: type = np.float64) -> list[list[Data]]:
        return [[np.zeros(port.shape, dtype) for port in block.ports] for block in self.blocks]

    def filled(self, potentials: Data, fields: Data = 0.0) -> "MessageGraph":
        """A graph whose tables hold forms, with these potentials in their place, and `fields` added by state."""
        blocks = (
            replace(block, table=replace(block.table, entries=potentials[block.table.entries]))
            for block in self.blocks
        )
        return replace(self, unary=potentials[self.unary] + fields, blocks=tuple(blocks))

    def beliefs(self, messages: Messages) -> ByState:
        """The variables' log beliefs, which are not normalised."""
        beliefs = jnp.asarray(self.unary)
        for block, own in zip(self.blocks, messages, strict=True):
            for port, message in zip(block.ports, own, strict=True):
                beliefs = port.add(beliefs, message)
        return beliefs

    def by_variable(self, by_state: ByState, maximise: bool = False) -> Float[Array, " variables"]:
        """The log sum or the maximum over each variable's states."""
        return segment_totals(by_state, self.state_variable, len(self.copies), maximise)

    def normalised(self, beliefs: ByState) -> ByState:
        return beliefs - self.by_variable(beliefs)[self.state_variable]


def as_type(tree: Data, dtype: Data) -> Data:
    """The tree with all its floating-point arrays in one precision."""
    return jax.tree.map(lambda leaf: leaf.astype(dtype) if eqx.is_inexact_array(leaf) else leaf, tree)


def update(messages: Messages, graph: MessageGraph) -> Messages:
    """One undamped update of all the messages at once."""
    beliefs = graph.beliefs(messages)
    new = [
        block.table.messages(block.offers(beliefs, own), graph.maximise)
        for block, own in zip(graph.blocks, messages, strict=True)
    ]
    return new if graph.least is None else jax.tree.map(lambda own: own.clip(graph.least), new)


def sweep(messages: Messages, graph: MessageGraph, rate: Data) -> Messages:
    """One damped update."""
    return [
        [
            old + _times(port.rate, rate * (new - old))
            for port, old, new in zip(block.ports, *own, strict=True)
        ]
        for block, *own in zip(graph.blocks, messages, update(messages, graph), strict=True)
    ]


def residual(before: Messages, after: Messages, graph: MessageGraph, rate: Data) -> Scalar:
    """The most that a sweep would have moved a message's probabilities, if its rate had been 1.

    Those are relative to the likeliest state's, and a message counts once for each edge that it stands for.
    """
    most = jnp.zeros((), graph.unary.dtype)
    for block, *own in zip(graph.blocks, before, after, strict=True):
        for port, old, new in zip(block.ports, *own, strict=True):
            moved = jnp.exp(jnp.minimum(old + (new - old) / rate, 0)) - jnp.exp(old)
            most = jnp.maximum(most, _times(port.count, jnp.abs(moved)).max())
    return most


def propagate(
    messages: Messages, graph: MessageGraph, rate: Scalar, sweeps: Scalar, tolerance: Scalar
) -> tuple[Messages, Scalar, Scalar]:
    """Sweeps in the messages' own precision until their residual is within the tolerance.

    Returns the messages, the last residual, and the number of sweeps.
    """
    dtype = jnp.result_type(np.float32, *jax.tree.leaves(messages))
    graph, rate = as_type((graph, rate), dtype)

    def step(carry: tuple) -> tuple:
        messages, _, done = carry
        count = jnp.minimum(_UNCHECKED_SWEEPS, sweeps - done).astype(done.dtype)
        old, new = lax.fori_loop(
            0, count, lambda _, last: (last[1], sweep(last[1], graph, rate)), (messages, messages)
        )
        return new, residual(old, new, graph, rate), done + count

    start = messages, jnp.array(jnp.inf, dtype), jnp.int32(0)
    return lax.while_loop(lambda last: (last[1] > tolerance) & (last[2] < sweeps), step, start)


def bethe(messages: Messages, graph: MessageGraph) -> tuple[Scalar, Float[Array, " terms"], ByState]:
    """The Bethe estimate of ln Z, in a form that is stationary in the messages at a fixed point.

    Also returns its terms, one for each variable and then for each factor, and the variables' beliefs.
    All are in the precision of the graph's tables.
    """
    messages = as_type(messages, graph.unary.dtype)
    beliefs = graph.beliefs(messages)
    totals = graph.by_variable(beliefs)
    beliefs -= totals[graph.state_variable]
    by_block = (
        block.weighed(block.table.totals(block.offers(beliefs, own), maximise=False))
        for block, own in zip(graph.blocks, messages, strict=True)
    )
    terms = jnp.concatenate([graph.copies * totals, *by_block])
    return terms.sum(), terms, jnp.exp(beliefs)
