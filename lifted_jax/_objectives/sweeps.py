"""Updates of one class of variables at a time: descent on stars, and Gibbs sampling."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ops import segment_max, segment_sum

from lifted_jax._objectives import Data
from lifted_jax._objectives.summation import accurate_sum


class Classes(NamedTuple):
    """A row for each class. An *edge* is a factor's axis on one of the class's variables."""

    variables: Data
    owner: Data  # of each edge, among the class's variables
    factor: Data
    stride: Data


class Stars(NamedTuple):
    entry: Data  # each table entry of each edge's factor
    slot: Data  # that edge and its variable's state there, as one index
    share: Data  # by direction, class and edge
    entry_factor: Data


def _spread(shifts: Array, slot: Array) -> Array:
    return jnp.append(shifts, 0.0)[slot]


def dual(
    shifts: Array, unary: Array, tables: Array, classes: Classes, stars: Stars
) -> tuple[Array, Array, Array]:
    """The MAP dual bound, and the unary and factor tables once the shifts have moved from factors to variables."""
    unary = unary.at[jnp.take_along_axis(classes.variables, classes.owner, 1)].add(shifts)
    tables = tables.at[stars.entry].add(-jax.vmap(_spread)(shifts, stars.slot))
    best = segment_max(tables, stars.entry_factor, tables.size, indices_are_sorted=True)
    return accurate_sum(jnp.append(unary[:-1].max(1), jnp.where(best == -jnp.inf, 0.0, best))), unary, tables


def descend(
    shifts: Array, unary: Array, tables: Array, classes: Classes, stars: Stars, sweeps: Array
) -> tuple:
    """Thesis Algorithm 6, there and back: a root takes in its factors' max-marginals, and shares out their sum.

    Each update is optimal for its star, so none raises the bound. Tables must be finite.
    Returns the shifts, their bound, and each variable's last max-marginal.
    """
    steps, edges, width = shifts.shape

    def update(count: Array, carry: tuple) -> tuple:
        shifts, unary, tables, beliefs = carry
        back, step = count // steps % 2, count % steps
        step = jnp.where(back, steps - 1 - step, step)
        variables, owner, entry, slot = (
            classes.variables[step],
            classes.owner[step],
            stars.entry[step],
            stars.slot[step],
        )
        incoming = segment_max(tables[entry], slot, edges * width).reshape(edges, width)
        real = incoming > -jnp.inf
        incoming = jnp.where(real, incoming - incoming.max(1, keepdims=True), 0.0)
        belief = unary[variables] + segment_sum(incoming, owner, variables.size)
        belief -= belief.max(1, keepdims=True)
        change = jnp.where(real, incoming - stars.share[back, step][:, None] * belief[owner], 0.0)
        moved = unary.at[variables[owner]].add(change), tables.at[entry].add(-_spread(change, slot))
        return shifts.at[step].add(change), *moved, beliefs.at[variables].set(belief)

    start = shifts, *dual(shifts, unary, tables, classes, stars)[1:], unary
    shifts, *_, beliefs = lax.fori_loop(jnp.int32(0), 2 * steps * sweeps, update, start)
    return shifts, dual(shifts, unary, tables, classes, stars)[0], beliefs


def gibbs(
    seed: Array,
    states: Array,
    positions: Array,
    unary: Array,
    templates: Array,
    classes: Classes,
    heat: Array,
    sweeps: Array,
) -> tuple[Array, Array]:
    """Chains along the last axis, cooled geometrically between the two temperatures of `heat`.

    Returns their last states, and the sum over sweeps and chains of each variable's conditional.
    """
    steps, offsets = len(classes.owner), jnp.arange(unary.shape[1], dtype=states.dtype)[:, None]
    key = jax.random.key(seed, impl="rbg")

    def update(count: Array, carry: tuple) -> tuple:
        states, positions, total = carry
        variables, owner, factor, stride = (part[count % steps] for part in classes)
        old = states[variables]
        entries = positions[factor][:, None] + stride[:, None, None] * (offsets - old[owner][:, None])
        field = unary[variables][..., None] + segment_sum(
            templates.at[entries].get(mode="clip"), owner, variables.size
        )
        temperature = heat[0] * (heat[1] / heat[0]) ** (count / (steps * sweeps))
        mass = jnp.exp(((field - field.max(1, keepdims=True)) / temperature).astype(jnp.float32))
        running = jnp.einsum(
            "vsc,ts->vtc", mass, jnp.tri(len(offsets), dtype=mass.dtype), precision="highest"
        )
        draw = jax.random.uniform(jax.random.fold_in(key, count), old.shape, mass.dtype) * running[:, -1]
        new = (running < draw[:, None]).sum(1, dtype=states.dtype)
        positions = positions.at[factor].add(stride[:, None] * (new - old)[owner])
        return (
            states.at[variables].set(new),
            positions,
            total.at[variables].add((mass / running[:, -1:]).sum(2)),
        )

    start = states, positions, jnp.zeros_like(unary)
    states, _, total = lax.fori_loop(jnp.int32(0), steps * sweeps, update, start)
    return states, total
