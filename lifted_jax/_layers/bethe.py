"""The Bethe estimate after a fixed number of sweeps, with the derivatives of the number that is returned.

At a fixed point the estimate is stationary in the messages, so its gradient needs no pass back through the sweeps.
That pass is taken only for messages that still move, and for second derivatives.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Bool

from lifted_jax._layers.engine import along, in_every_example, lenient
from lifted_jax._objectives.propagation import RATE, MessageGraph, Messages, bethe, sweep
from lifted_jax._program.traced.arrays import never
from lifted_jax._solve import tuning


class Drift(NamedTuple):
    """How far the last update moved the log messages, as a share of any large one: at most, and on average."""

    most: Array
    mean: Array


class Sweeps(NamedTuple):
    """Belief propagation on one example.

    Attributes:
        zero: Is batched and sharded as the example is.
        shunned: States that the first sweeps rule out, so that the messages start in the phase of the others.
    """

    graph: MessageGraph
    zero: Array
    shunned: Bool[Array, " states"] | None = None

    @property
    def start(self) -> Messages:
        return [[jnp.broadcast_to(self.zero, port.shape) for port in own.ports] for own in self.graph.blocks]

    def swept(self, messages: Messages, number: Array) -> Messages:
        graph = self.graph
        if self.shunned is not None:
            is_out = self.shunned & (number < tuning.LAYER_GUIDED_SWEEPS)
            graph = replace(graph, unary=jnp.where(is_out, never(self.zero.dtype), graph.unary))
        return sweep(messages, graph, RATE)

    def last_two(self, steps: int) -> tuple[Messages, Messages]:
        step = jax.checkpoint(
            lambda own, number: ((own[1], self.swept(own[1], number)), None), prevent_cse=False
        )
        return lax.scan(step, (self.start, self.start), jnp.arange(steps))[0]

    def value(self, messages: Messages) -> Array:
        value, terms, _ = bethe(messages, self.graph)
        return jnp.where(terms.min(initial=0) < never(value.dtype) / 2, never(value.dtype), value)

    def drift(self, steps: int, old: Messages, new: Messages) -> Drift:
        pairs = zip(*(jax.tree.leaves(lax.stop_gradient(own)) for own in (old, new)), strict=True)
        moves = [(jnp.abs(after - before) / (1 - after.clip(None, 0))).ravel() for before, after in pairs]
        every = jnp.concatenate([self.zero[None], *moves]) / RATE + (not steps)
        return Drift(every.max(), every.mean())


def _unrolled(steps: int, sweeps: Sweeps) -> tuple[Array, Drift]:
    old, new = sweeps.last_two(steps)
    return sweeps.value(new), sweeps.drift(steps, old, new)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_slopes(steps: int, moving: Sweeps, held: Sweeps) -> tuple[tuple[Array, Drift], Sweeps]:
    """The estimate and its gradient. The pass back is a loop, which takes no step if the messages are still."""
    sweeps = eqx.combine(moving, held)
    last, history = lax.scan(
        lambda own, number: (sweeps.swept(own, number), own), sweeps.start, jnp.arange(steps)
    )
    moving = jax.tree.map(lambda own: own + sweeps.zero, moving)  # so that each device keeps its own slopes
    value, both = jax.value_and_grad(lambda own, at: eqx.combine(own, held).value(at), (0, 1))(moving, last)

    def before(number: Array | int) -> Messages:
        return jax.tree.map(lambda own: own[number], history)

    def back(done: Array, carry: tuple[Sweeps, Messages]) -> tuple[Sweeps, Messages]:
        number = steps - 1 - done
        pullback = jax.vjp(lambda own, at: eqx.combine(own, held).swept(at, number), moving, before(number))[
            1
        ]
        slopes, by_message = pullback(carry[1])
        return jax.tree.map(jnp.add, carry[0], slopes), by_message

    drift = sweeps.drift(steps, before(-1) if steps else last, last)
    if steps:
        is_still = in_every_example(drift.most < tuning.LAYER_STILL * jnp.finfo(value.dtype).eps ** 0.5)
        both = lax.fori_loop(0, jnp.where(is_still, 0, steps), back, both)
    return (value, drift), both[0]


@_with_slopes.defjvp
@lenient()
def _(steps: int, primals: tuple, tangents: tuple) -> tuple:
    plain = jax.value_and_grad(lambda own, held: _unrolled(steps, eqx.combine(own, held)), has_aux=True)
    return jax.jvp(plain, primals, tangents)


estimate = jax.custom_jvp(_unrolled, nondiff_argnums=(0,))


@partial(estimate.defjvp, symbolic_zeros=True)
@lenient()
def _(steps: int, primals: tuple, tangents: tuple) -> tuple:
    is_moving = jax.tree.map(lambda tangent: not isinstance(tangent, SymbolicZero), tangents[0])
    (value, drift), slopes = _with_slopes(steps, *eqx.partition(primals[0], is_moving))
    change = along(slopes, eqx.filter(tangents[0], is_moving), value)
    return (value, drift), (change, jax.tree.map(jnp.zeros_like, drift))
