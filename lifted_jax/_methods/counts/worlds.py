"""Worlds of a count model: drawn from marginals, and scored by counting."""

from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Floats, Ints, find, starts, totals
from lifted_jax._ground.scoring import total
from lifted_jax._methods.counts.model import CountModel
from lifted_jax._objectives.counts.choices import Choices
from lifted_jax._solve.beliefs import Beliefs
from lifted_jax._solve.bounds import Bounds

_GOLDEN = (5**0.5 - 1) / 2  # its multiples modulo 1 are spread evenly


def even_draws(count: int) -> Floats:
    """Numbers in [0, 1) that any run of them covers evenly. Counts then come out nearer their means than by chance."""
    return (0.5 + _GOLDEN * np.arange(count)) % 1


def drawn_slots(choices: Choices, listed: Floats, log_shares: Floats) -> Ints:
    """A slot for each variable with many states, given the probabilities of the listed ones."""
    count = len(choices.cell)
    draws = even_draws(count)
    first = starts(np.bincount(choices.owner, minlength=count))
    cumulative = np.append(0.0, np.cumsum(listed))
    mass = np.diff(cumulative[first])
    is_listed = ~choices.has_rest | (draws < mass)
    pick = np.searchsorted(cumulative, cumulative[first[:-1]] + draws, "right") - 1
    from_listed = np.append(choices.slot, 0)[np.clip(pick, first[:-1], first[1:] - 1)]

    first_slot = starts(np.bincount(choices.slot_cell, minlength=choices.cells))
    others = np.flatnonzero(~is_listed)
    others = others[np.argsort(choices.cell[others], kind="stable")]
    cell = choices.cell[others]
    # Each cell's shares add up to 1, so its stretch of their running sum begins at its own number.
    pick = np.searchsorted(np.cumsum(np.exp(log_shares)), cell + even_draws(len(others)))
    from_listed[others] = np.clip(pick, first_slot[cell], first_slot[cell + 1] - 1)
    return from_listed


@dataclass(frozen=True, eq=False)
class _OneHot:
    """A vector that is 1 at some sorted places."""

    ones: Ints

    def __getitem__(self, places: Ints) -> Floats:
        return 1.0 * (find(self.ones, places) >= 0)


def scored(model: CountModel, potentials: Floats, states: Ints, slots: Ints, source: str) -> Bounds:
    """The lower bound from one world: a state for each binary variable, and a slot for each of the others."""
    network, choices, names = model.network, model.network.choices, model.names
    units = np.append(states, np.bincount(slots, minlength=len(choices.slot_cell)))
    counts = totals(network.member_group, units[network.member_unit], len(network.sizes))
    reached = network.entry_count == counts[network.entry_group]
    gated = np.flatnonzero(reached[network.gate_entry])
    terms = [
        potentials[[network.constant]],
        model.graph.copies * potentials[network.fields[states, np.arange(len(states))]],
        potentials[choices.form[slots[choices.owner] == choices.slot]],
        potentials[choices.slot_form[slots]],
        potentials[network.slopes] * counts,
        potentials[network.squares] * counts**2,
        potentials[network.products] * counts[network.product_groups].prod(0),
        potentials[network.entries[reached]],
        potentials[network.gates[states[network.gate_variable[gated]], gated]],
    ]
    for links in (*network.dangling, *network.links):
        terms.append(potentials[links.forms[(*states[links.scopes], np.arange(links.scopes.shape[1]))]])
    chosen = np.append(states, slots - np.searchsorted(choices.slot_cell, choices.cell))
    witness = Beliefs(names.layout, _OneHot(names.layout.first[:-1] + chosen), source)
    return Bounds.below(*total(terms), source, witness)
