"""Nested groups of binary variables, as levels that each join counts in pairs."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from lifted_jax._numerics import LOG_ZERO
from lifted_jax._objectives import Data
from lifted_jax._objectives.counts.convolution import Table

Entries = Float[Array, " entries"]  # a log weight for each count of each group, end to end


@jax.custom_vjp
def _moved(columns: Array, source: Array, target: Array) -> Array:
    """The columns at `source`, or zeros past the end. Each is taken at most once, at its `target`."""
    return jnp.take(columns, source, 1, mode="fill", fill_value=0.0)


def _moved_forward(columns: Array, source: Array, target: Array) -> tuple[Array, Array]:
    return jnp.take(columns, source, 1, mode="fill", fill_value=0.0), target


def _moved_back(target: Array, gradient: Array) -> tuple[Array, None, None]:
    # The usual rule scatters, which is slow both to compile and to run.
    return jnp.take(gradient, target, 1, mode="fill", fill_value=0.0), None, None


_moved.defvjp(_moved_forward, _moved_back)


def with_first(columns: Array, first: Array) -> Array:
    """The columns, with the first ones replaced."""
    return jnp.hstack([first, columns[:, first.shape[1] :]])


class CountLevel(eqx.Module):
    """One level of a forest of counts.

    An *item* is the count of some variables. Each one here is the sum of two of the level before.

    The first items complete a group, and of those the first `roots` are inside no other group.

    Attributes:
        source: Each item's shorter part, and then each one's longer. One past the last item is an empty part.
        target: Where each item of the level before is in `source`, or else past its end.
        sizes: The number of variables in each item.
        group: The group that each item is a part of, or completes.
        parent: For the complete items, the group around them, or one past the last group.
        first_entry: For the complete items, where the log weights of their counts begin.
        lengths: The most counts that a short part, a long part and a sum can take.
    """

    source: Int[Data, " parts"]
    target: Int[Data, " before"]
    sizes: Int[Data, " items"]
    group: Int[Data, " items"]
    parent: Int[Data, " complete"]
    first_entry: Int[Data, " complete"]
    roots: int = eqx.field(static=True)
    lengths: tuple[int, int, int] = eqx.field(static=True)

    @property
    def complete(self) -> int:
        return len(self.first_entry)

    @property
    def counts(self) -> Int[Array, "counts 1"]:
        return jnp.arange(self.lengths[2])[:, None]

    def parts(self, tables: Table) -> tuple[Table, Table]:
        impossible = (self.source == len(self.target)) & (jnp.arange(len(tables))[:, None] > 0)
        short, long = jnp.split(
            jnp.where(impossible, LOG_ZERO, _moved(tables, self.source, self.target)), 2, 1
        )
        return short[: self.lengths[0]], long[: self.lengths[1]]

    def added(self, values: Float[Array, "tilts items"]) -> Float[Array, "tilts items"]:
        """Joins a quantity that adds up over parts, by adding each item's two parts."""
        return jnp.add(*jnp.split(_moved(values, self.source, self.target), 2, 1))

    def weights(self, entries: Entries) -> Table:
        """The log weights of each count of the groups that are completed here."""
        possible = self.counts <= self.sizes[: self.complete]
        return jnp.where(possible, entries[self.first_entry + self.counts * possible], LOG_ZERO)


class Forest(eqx.Module):
    """A forest of nested groups, level by level.

    The `direct` levels are summed term by term, and the `tilted` ones after them are bounded by FFT.

    Attributes:
        leaves: The variables, which are the items before the first level.
        owners: The group around each item that the direct levels leave.
        large: How many groups are completed by tilted levels. Those levels number just these groups.
    """

    leaves: Int[Data, " leaves"]
    direct: tuple[CountLevel, ...]
    tilted: tuple[CountLevel, ...]
    owners: Int[Data, " items"]
    large: int = eqx.field(static=True)
