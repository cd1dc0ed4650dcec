"""Independent variables with many states, at a cost of variables plus states and not their product.

The variables of a *cell* are counted alike, and share a shift for each *slot*, a state of that cell. A variable
lists the states that its own evidence tells apart. Its other states are one group, the *rest*.
"""

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax
from jax.ops import segment_max, segment_sum
from jaxtyping import Bool, Float, Int

from lifted_jax._numerics import LOG_ZERO, ROUNDING
from lifted_jax._objectives import Data
from lifted_jax._objectives.counts.convolution import relative

BySlot = Float[Array, " slots"]
ByVariable = Float[Array, " variables"]


class Choices(eqx.Module):
    """The variables with many states.

    The listed states have an `owner`, a `slot` and a potential, `form`. Each slot has a potential too.
    """

    cell: Int[Data, " variables"]
    has_rest: Bool[Data, " variables"]
    owner: Int[Data, " listed"]
    slot: Int[Data, " listed"]
    form: Int[Data, " listed"]
    slot_cell: Int[Data, " slots"]
    slot_form: Int[Data, " slots"]
    cells: int = eqx.field(static=True)


class Chosen(eqx.Module):
    """The distributions under some shifts.

    Attributes:
        listed: The log weight of each listed state.
        log_shares: Each slot's log weight, relative to its cell's total.
        log_scales: The log of that total, relative to each variable's own.
    """

    choices: Choices
    log_totals: ByVariable
    listed: Float[Array, " listed"]
    log_shares: BySlot
    log_scales: ByVariable

    @staticmethod
    def of(choices: Choices, fields: Float[Array, " listed"], shifts: BySlot) -> "Chosen":
        count = len(choices.cell)
        top = lax.stop_gradient(segment_max(shifts, choices.slot_cell, choices.cells))
        total = segment_sum(relative(shifts, top[choices.slot_cell]), choices.slot_cell, choices.cells)
        of_cell = top + jnp.log(total)
        log_shares = shifts - of_cell[choices.slot_cell]
        share = 1 - segment_sum(jnp.exp(log_shares)[choices.slot], choices.owner, count)
        rest = of_cell[choices.cell] + jnp.log(jnp.maximum(share, ROUNDING))
        rest = jnp.where(choices.has_rest, rest, LOG_ZERO)

        listed = fields + shifts[choices.slot]
        top = lax.stop_gradient(jnp.maximum(segment_max(listed, choices.owner, count), rest))
        total = relative(rest, top) + segment_sum(relative(listed, top[choices.owner]), choices.owner, count)
        log_totals = top + jnp.log(jnp.maximum(total, 0.5))
        log_scales = jnp.where(choices.has_rest, of_cell[choices.cell] - log_totals, LOG_ZERO)
        return Chosen(choices, log_totals, listed, log_shares, log_scales)

    @property
    def probabilities(self) -> Float[Array, " listed"]:
        return relative(self.listed, self.log_totals[self.choices.owner])

    def moment(self, power: int) -> BySlot:
        """The sum over each slot's variables of a power of its probability."""
        choices, slots = self.choices, len(self.log_shares)
        scales = jnp.exp(power * self.log_scales)
        unlisted = segment_sum(scales, choices.cell, choices.cells)[choices.slot_cell]
        unlisted -= segment_sum(scales[choices.owner], choices.slot, slots)
        listed = self.probabilities**power
        return jnp.exp(power * self.log_shares) * unlisted + segment_sum(listed, choices.slot, slots)

    @property
    def condition(self) -> Float[Array, ""]:
        """How much the subtractions above magnify rounding. It is 1 unless evidence shuns a cell's likely states."""
        return jnp.exp(2 * self.log_scales.max(initial=0.0))
