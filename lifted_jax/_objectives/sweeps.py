"""Updates of one class of variables at a time, for descent on stars."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ops import segment_max, segment_sum
from jaxtyping import Float, Int, Scalar

from lifted_jax._objectives.summation import accurate_sum

Shifts = Float[Array, "classes edges states"]
Unary = Float[Array, "variables states"]
Tables = Float[Array, " entries"]


class Classes(eqx.Module):
    """Classes of variables that share no factor. An *edge* is a factor's axis on one of a class's variables."""

    variables: Int[Any, "classes members"]
    owner: Int[Any, "classes edges"]  # among the class's members
    factor: Int[Any, "classes edges"]
    stride: Int[Any, "classes edges"]


class Stars(eqx.Module):
    """The factors round each class's variables. A *link* is an edge with one table entry of its factor."""

    entry: Int[Any, "classes links"]
    slot: Int[Any, "classes links"]  # the edge and its variable's state in that entry, as one index
    share: Float[Any, "directions classes edges"]  # of its variable's belief, that an edge is handed
    entry_factor: Int[Any, " entries"]


def _spread(shifts: Float[Array, "edges states"], slot: Int[Array, " links"]) -> Float[Array, " links"]:
    return jnp.append(shifts, 0.0)[slot]


def _dual(shifts: Shifts, unary: Unary, tables: Tables, classes: Classes, stars: Stars) -> tuple:
    """The MAP dual bound, and the unary and factor tables once the shifts have moved from factors to variables."""
    unary = unary.at[jnp.take_along_axis(classes.variables, classes.owner, 1)].add(shifts)
    tables = tables.at[stars.entry].add(-jax.vmap(_spread)(shifts, stars.slot))
    best = segment_max(tables, stars.entry_factor, tables.size, indices_are_sorted=True)
    return accurate_sum(jnp.append(unary[:-1].max(1), jnp.where(best == -jnp.inf, 0.0, best))), unary, tables


def descend(
    shifts: Shifts, unary: Unary, tables: Tables, classes: Classes, stars: Stars, sweeps: Scalar
) -> tuple[Shifts, Scalar, Unary]:
    """Thesis Algorithm 6, there and back: a root takes in its factors' max-marginals, and shares out their sum.

    Each update is optimal for its star, so none raises the bound. Tables must be finite.
    Returns the shifts, their bound, and each variable's last max-marginal.
    """
    steps, edges, width = shifts.shape

    def update(count: Array, carry: tuple) -> tuple:
        shifts, unary, tables, beliefs = carry
        back = count // steps % 2
        step = jnp.where(back, steps - 1 - count % steps, count % steps)
        variables, owner = classes.variables[step], classes.owner[step]
        entry, slot = stars.entry[step], stars.slot[step]
        incoming = segment_max(tables[entry], slot, edges * width).reshape(edges, width)
        real = incoming > -jnp.inf
        incoming = jnp.where(real, incoming - incoming.max(1, keepdims=True), 0.0)
        belief = unary[variables] + segment_sum(incoming, owner, variables.size)
        belief -= belief.max(1, keepdims=True)
        change = jnp.where(real, incoming - stars.share[back, step][:, None] * belief[owner], 0.0)
        unary = unary.at[variables[owner]].add(change)
        tables = tables.at[entry].add(-_spread(change, slot))
        return shifts.at[step].add(change), unary, tables, beliefs.at[variables].set(belief)

    start = shifts, *_dual(shifts, unary, tables, classes, stars)[1:], unary
    shifts, *_, beliefs = lax.fori_loop(jnp.int32(0), 2 * steps * sweeps, update, start)
    return shifts, _dual(shifts, unary, tables, classes, stars)[0], beliefs
