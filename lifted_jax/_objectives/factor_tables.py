"""The layouts of a block's tables, and the messages that each kind of factor sends.

An *offer* is the log message from a variable to a factor. Arrays have the states first and the factors last,
and a factor axis of length 1 is broadcast. All numbers are finite.
"""

import abc

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ops import segment_max, segment_sum
from jaxtyping import Float, Int

from lifted_jax._objectives import Data
from lifted_jax._objectives.dense import added, largest, log_sum
from lifted_jax._objectives.wide import conjunction_messages, count_messages

ByPort = list[Float[Array, " states *edges"]]


def best(array: Array) -> Array:
    """The maximum over the states, for comparing with each. XLA would repeat a long written-out one for each."""
    return array.max(0) if len(array) > 4 else largest(array)


def segment_totals(values: Array, segment: Array, count: int, maximise: bool = False) -> Array:
    """The log of the sum of the exponentials in each segment, or else its maximum. No segment is empty."""
    if maximise:
        return segment_max(values, segment, count)
    top = segment_max(lax.stop_gradient(values), segment, count)
    return top + jnp.log(segment_sum(jnp.exp(values - top[segment]), segment, count))


class FactorTable(eqx.Module):
    """The log potentials of a block's factors."""

    entries: Float[Data, "..."]

    @abc.abstractmethod
    def messages(self, offers: ByPort, maximise: bool) -> ByPort:
        """What the factors send through each port, given the offers at the others. Each message's maximum is 0."""

    @abc.abstractmethod
    def totals(self, offers: ByPort, maximise: bool) -> Float[Array, " factors"]:
        """The log sum or the maximum of each factor's entries plus all their offers."""


class Axes(FactorTable):
    """Tables with a port for each axis. With a `weight` w, each sum is the power sum w ln Σ exp(x / w)."""

    weight: Float[Data, " #factors"] | None = None

    @abc.abstractmethod
    def onto(self, axis: int, others: ByPort, maximise: bool) -> Float[Array, "states factors"]:
        """The tables plus the offers at the other axes, with those axes summed or maximised out."""

    @abc.abstractmethod
    def expected(self, distributions: ByPort) -> Float[Array, " factors"]:
        """Each table's mean, where its axes are independent and have these distributions."""

    def messages(self, offers: ByPort, maximise: bool) -> ByPort:
        sent = (self.onto(axis, offers[:axis] + offers[axis + 1 :], maximise) for axis in range(len(offers)))
        return [message - self._best(message) for message in sent]

    def totals(self, offers: ByPort, maximise: bool) -> Array:
        return self._reduced(self.onto(0, offers[1:], maximise), offers[0], maximise)

    def _best(self, message: Array) -> Array:
        return best(message)

    def _reduced(self, table: Array, offer: Array, maximise: bool) -> Array:
        if maximise:
            return largest(table, offer, of=jnp.add)
        weight = 1.0 if self.weight is None else self.weight
        return weight * log_sum(table, offer, of=lambda entry, own: (entry + own) / weight)


def _along_first(offer: Array, table: Array) -> Array:
    return jnp.expand_dims(offer, range(1, table.ndim - 1))


class DenseTable(Axes):
    """Full tables of one shape."""

    def onto(self, axis: int, others: ByPort, maximise: bool) -> Array:
        table = jnp.moveaxis(self.entries, axis, -2)
        for offer in others:
            table = self._reduced(table, _along_first(offer, table), maximise)
        return table

    def expected(self, distributions: ByPort) -> Array:
        table = self.entries
        for own in distributions:
            table = added(table, _along_first(own, table), of=jnp.multiply)
        return table


class TracedTable(DenseTable):
    """Full tables at weight 1 inside a user's program, where the sums over the states are not written out.

    Written out, they run four times as fast on one large model. But under `vmap` and `grad` they run no faster,
    and take three to six times as long to compile.
    """

    def _best(self, message: Array) -> Array:
        return message.max(0)

    def _reduced(self, table: Array, offer: Array, maximise: bool) -> Array:
        joined = table + offer
        if maximise:
            return joined.max(0)
        top = lax.stop_gradient(joined).max(0)
        return top + jnp.log(jnp.exp(joined - top).sum(0))


class PottsTable(Axes):
    """Pairwise tables with one entry each, which equal states score. It is never negative."""

    def onto(self, axis: int, others: ByPort, maximise: bool) -> Array:
        (offer,) = others
        if maximise:
            return jnp.maximum(offer + self.entries, best(offer))
        weight = 1.0 if self.weight is None else self.weight
        # Equal states gain e^t - 1 times their own term over the plain sum.
        log_gain = self.entries / weight + jnp.log(-jnp.expm1(-self.entries / weight))
        return weight * jnp.logaddexp(offer / weight + log_gain, log_sum(offer / weight))

    def expected(self, distributions: ByPort) -> Array:
        return self.entries * added(*distributions, of=jnp.multiply)


class WideTable(FactorTable):
    """Factors on many binary variables, with one port for all their axes. They are never written out as tables.

    Attributes:
        literals: By axis and factor, the state that counts, or -1 where a shorter factor is padded.
    """

    literals: Int[Data, " axes #factors"]

    @abc.abstractmethod
    def _passed(self, offers: Array, maximise: bool) -> tuple[Array, Array]:
        """The messages and the totals, where an offer's second state is the one that counts."""

    def _turned(self, array: Array) -> Array:
        return jnp.where(self.literals == 0, array[::-1], array)

    def _padded(self, offers: Array, state: int) -> Array:
        """The offers, with each axis of padding sure to be in this state."""
        sure = np.where(np.arange(2) == state, 0, _impossible(offers)).astype(offers.dtype)
        return jnp.where(self.literals < 0, sure[:, None, None], offers)

    def messages(self, offers: ByPort, maximise: bool) -> ByPort:
        sent = self._turned(self._passed(self._turned(offers[0]), maximise)[0])
        return [jnp.where(self.literals < 0, 0, sent - best(sent))]

    def totals(self, offers: ByPort, maximise: bool) -> Array:
        return self._passed(self._turned(offers[0]), maximise)[1]


def _impossible(like: Array) -> float:
    """A log weight below any floor, a billion of which still add up to a float."""
    return -(float(jnp.finfo(like.dtype).max) ** 0.75)


class ConjunctionTable(WideTable):
    """Factors with one entry each, which is scored when all their literals hold."""

    def _passed(self, offers: Array, maximise: bool) -> tuple[Array, Array]:
        return conjunction_messages(self.entries, self._padded(offers, 1), maximise)


class CountTable(WideTable):
    """Factors with an entry for each number of literals that hold. A number past a table's end is forbidden."""

    def _passed(self, offers: Array, maximise: bool) -> tuple[Array, Array]:
        return count_messages(self.entries, self._padded(offers, 0), maximise)


class RaggedTable(FactorTable):
    """Tables of any shapes, end to end, so that a program's size does not follow the number of shapes.

    Its one port has a *slot* for each state of each edge. A *link* joins an entry to a slot.
    """

    entry_factor: Int[Data, " entries"]
    link_entry: Int[Data, " links"]
    link_slot: Int[Data, " links"]
    slot_edge: Int[Data, " slots"]
    factors: int = eqx.field(static=True)

    def _joined(self, offers: Array) -> Array:
        return jnp.asarray(self.entries).at[self.link_entry].add(offers[self.link_slot])

    def messages(self, offers: ByPort, maximise: bool) -> ByPort:
        offer = offers[0][0]
        joined = self._joined(offer)[self.link_entry]
        sent = segment_totals(joined, self.link_slot, len(offer), maximise) - offer
        return [(sent - segment_max(sent, self.slot_edge, len(offer))[self.slot_edge])[np.newaxis]]

    def totals(self, offers: ByPort, maximise: bool) -> Array:
        return segment_totals(self._joined(offers[0][0]), self.entry_factor, self.factors, maximise)
