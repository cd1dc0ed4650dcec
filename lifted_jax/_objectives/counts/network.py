"""A count model as arrays, and its numbers once the potentials are known."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.ops import segment_max, segment_sum
from jaxtyping import Bool, Float, Int

from lifted_jax._numerics import LOG_ZERO, is_log_zero
from lifted_jax._objectives import Data
from lifted_jax._objectives.counts.choices import Choices
from lifted_jax._objectives.counts.convolution import log_total
from lifted_jax._objectives.counts.forest import Fields
from lifted_jax._objectives.counts.levels import Entries

ByGroup = Float[Array, " groups"]
ByUnit = Float[Array, " units"]


class Links(eqx.Module):
    """Sparse factors of one arity, on binary variables."""

    forms: Int[Data, "*states factors"]
    scopes: Int[Data, "axes factors"]

    def along(self, values: Float[Array, "2 factors"], axis: int) -> Array:
        """Reshapes the values of one axis's states to broadcast against the tables."""
        return values.reshape(*(2 if other == axis else 1 for other in range(len(self.scopes))), -1)


class CountNetwork(eqx.Module):
    """The structure of a count model, as arrays.

    A *unit* is a binary variable or, after those, a slot of the choices. A group counts some units.

    A group scores slope × count + square × count², plus the entry for its count if it has entries. Integer
    fields that are named for numbers hold their places among the potentials.

    Attributes:
        copies: How many like variables each one stands for. It is 0 for those that are summed out at once.
        dangling: Factors whose variables, but for the first, are in no later factor. They are summed out in turn.
        links: The other factors, with their axes in one order of elimination.
        member_group, member_unit: The pairs of a group and a unit that it counts.
        typical: About the count of each group if all states were equally likely.
        product_groups: The two counts that each of the `products` multiplies.
        product_overlaps: Whether those two can share a variable.
        gate_entry, gate_variable: A *gate* is a variable in no factor but one with a group's count.
        gates: What each state of the gate adds to that entry.
    """

    constant: Int[Data, ""]
    fields: Int[Data, "2 variables"]
    copies: Float[Data, " variables"]
    dangling: tuple[Links, ...]
    links: tuple[Links, ...]
    choices: Choices

    member_group: Int[Data, " members"]
    member_unit: Int[Data, " members"]
    sizes: Float[Data, " groups"]
    typical: Float[Data, " groups"]
    binary: Bool[Data, " groups"]
    slopes: Int[Data, " groups"]
    squares: Int[Data, " groups"]
    products: Int[Data, " products"]
    product_groups: Int[Data, "2 products"]
    product_overlaps: Bool[Data, " products"]

    entries: Int[Data, " entries"]
    entry_group: Int[Data, " entries"]
    entry_count: Float[Data, " entries"]
    gates: Int[Data, "2 gated"]
    gate_entry: Int[Data, " gated"]
    gate_variable: Int[Data, " gated"]

    @property
    def variables(self) -> int:
        return len(self.copies)

    @property
    def units(self) -> int:
        return self.variables + len(self.choices.slot_cell)

    def counted(self, by_unit: ByUnit) -> ByGroup:
        return segment_sum(by_unit[self.member_unit], self.member_group, len(self.sizes))

    def spread(self, by_group: ByGroup) -> ByUnit:
        """The sum over each unit's groups."""
        return segment_sum(by_group[self.member_group], self.member_unit, self.units)

    def most(self, by_group: ByGroup) -> Float[Array, ""]:
        """The most that nonnegative slopes on the counts can score in one world."""
        of_variables, of_slots = jnp.split(self.spread(by_group), [self.variables])
        of_cells = segment_max(of_slots, self.choices.slot_cell, self.choices.cells)
        return of_variables.sum() + of_cells[self.choices.cell].sum()


class CountNumbers(eqx.Module):
    """A network's real numbers, with dangling factors and gates summed out.

    Attributes:
        magnitude: The total size of the terms in a world's score, but for zeros.
    """

    constant: Float[Array, ""]
    fields: Fields
    links: tuple[Array, ...]
    listed: Float[Array, " listed"]
    slots: Float[Array, " slots"]
    slopes: ByGroup
    squares: ByGroup
    products: Float[Array, " products"]
    entries: Entries
    magnitude: Float[Array, ""]

    @staticmethod
    def of(network: CountNetwork, potentials: Array, probes: Array) -> "CountNumbers":
        """Reads the numbers from the potentials.

        There is a probe for each state of each binary variable, and then for each listed state.
        """
        potentials = jnp.maximum(potentials, LOG_ZERO)
        of_variables, of_listed = jnp.split(probes, [2 * network.variables])
        fields = potentials[network.fields] + of_variables.reshape(-1, 2).T
        for factors in network.dangling:
            tables = potentials[factors.forms]
            for axis in range(1, len(factors.scopes)):
                tables += factors.along(fields[:, factors.scopes[axis]], axis)
            summed = log_total(tables.reshape(2, -1, tables.shape[-1]), 1)
            fields = fields.at[:, factors.scopes[0]].add(summed)
        gated = log_total(potentials[network.gates] + fields[:, network.gate_variable])
        return CountNumbers(
            constant=potentials[network.constant],
            fields=fields,
            links=tuple(potentials[links.forms] for links in network.links),
            listed=potentials[network.choices.form] + of_listed,
            slots=potentials[network.choices.slot_form],
            slopes=potentials[network.slopes],
            squares=potentials[network.squares],
            products=potentials[network.products],
            entries=potentials[network.entries].at[network.gate_entry].add(gated),
            magnitude=_magnitude(network, jnp.where(is_log_zero(potentials), 0.0, abs(potentials))),
        )


def _magnitude(network: CountNetwork, size: Array) -> Float[Array, ""]:
    def largest(values: Array, owner: Array, count: int) -> Array:
        return jnp.maximum(segment_max(values, owner, count), 0.0).sum()

    choices, sizes = network.choices, network.sizes
    factors = (*network.dangling, *network.links)
    entries = size[network.entries].at[network.gate_entry].add(size[network.gates].max(0))
    left, right = network.product_groups
    slopes = size[network.slopes] + size[network.squares] * sizes
    entropy = network.copies.sum() + network.variables + len(choices.cell) * jnp.log(network.units + 1.0)
    return (
        size[network.constant]
        + jnp.maximum(network.copies, 1) @ size[network.fields].max(0)
        + sum(size[links.forms].reshape(-1, links.forms.shape[-1]).max(0).sum() for links in factors)
        + largest(size[choices.form], choices.owner, len(choices.cell))
        + len(choices.cell) * size[choices.slot_form].max(initial=0.0)
        + network.most(slopes.at[left].add(size[network.products] * sizes[right]))
        + largest(entries, network.entry_group, len(sizes))
        + entropy
    )
