"""The sampler's sweeps on rules that are never grounded, as one compiled loop.

Most variables of a relation are nearly always in their *usual* state, so a sweep first picks those to visit: all
that are in another state, and each of the rest with its own chance h. Given that set, the model is the same but for
a factor h on the usual state of its members, and Gibbs updates of those leave it as it is. Each step draws some
members, drops any that could share a grounding with an earlier one, and contracts the rules for the others alone.
"""

import math
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import scramble
from lifted_jax._methods.search import conditionals
from lifted_jax._models.logic import Term
from lifted_jax._rules.field import RuleField
from lifted_jax._rules.model import Literal
from lifted_jax._rules.pinned import pinned_sum

World = dict[str, Array]  # each unknown predicate's truths, by variable and then by atom of that variable
OWN = "own atoms"  # names the array of the updated variable's atoms
TRANSPOSED = "{} transposed"  # names a relation's transpose, whose rows are read far sooner than its columns
Clash = tuple[tuple[int, int], ...]  # pairs of arguments, in all of which two variables agree


class Slope(NamedTuple):
    """What one literal of a product adds to the field of the variables that match its `key`."""

    coefficient: float
    key: tuple[Term, ...]
    literals: tuple[Literal, ...]  # the others, the weight, and `OWN` for the literal's `!` arguments


class Form(NamedTuple):
    """How an unknown predicate is updated. Its arrays have the `!` arguments last, which is the `order` of its axes.

    Attributes:
        clashes: Two of its variables share no grounding unless they meet one of these.
    """

    key_shape: tuple[int, ...]
    state_shape: tuple[int, ...]
    order: tuple[int, ...]
    is_symmetric: bool
    slopes: tuple[Slope, ...]
    clashes: tuple[Clash, ...]

    def by_variable(self, atoms: Any) -> Any:
        return atoms.transpose(self.order).reshape(math.prod(self.key_shape), -1)

    def in_order(self, rows: Any) -> Any:
        return rows.reshape(self.key_shape + self.state_shape)

    def by_argument(self, rows: Any) -> Any:
        return self.in_order(rows).transpose(np.argsort(self.order))

    def clashing(self, first: tuple[Any, ...], second: tuple[Any, ...]) -> Any:
        """Whether variables with these constants could share a grounding."""
        met = (reduce(lambda so, at: so & (first[at[0]] == second[at[1]]), own, True) for own in self.clashes)
        return reduce(lambda so, own: so | own, met)


class Visits(eqx.Module):
    """The updates of one predicate in a sweep: so many `steps`, each of which draws `width` variables.

    Attributes:
        usual, possible: By variable and atom.
        chance: Of a visit to each variable in its usual state. It is 0 for evidence, and for mirror images.
    """

    usual: Any
    possible: Any
    chance: Any
    steps: Any
    form: Form = eqx.field(static=True)
    width: int = eqx.field(static=True)


def _bits(seed: Array, stream: Any, shape: tuple[int, ...]) -> Array:
    """Hashing a counter fuses into one kernel. JAX's generators would take most of a CPU's time."""
    counter: Any = jnp.arange(math.prod(shape), dtype=jnp.uint64).reshape(shape)
    return jnp.asarray(scramble(counter + scramble(seed + stream))).astype(jnp.uint32)


def _field_of(form: Form, arrays: Mapping[str, Array], dtype: Any, key: tuple[Array, ...]) -> Array:
    """What the joint terms add to the score of each of one variable's atoms."""

    def total(own: Array, key: tuple[Array, ...]) -> Array:
        found = jnp.zeros((), dtype)
        for coefficient, terms, literals in form.slopes:
            pins, matches = {}, jnp.array(True)
            for term, constant in zip(terms, key, strict=True):
                matches &= constant == (pins.setdefault(term, constant) if isinstance(term, str) else term)
            found += matches * coefficient * pinned_sum(literals, {**arrays, OWN: own}, pins, dtype)
        return found

    slopes = partial(jax.grad(total), jnp.zeros(form.state_shape, dtype))
    found = slopes(key) + (key[0] != key[1]) * slopes(key[::-1]) if form.is_symmetric else slopes(key)
    return found.ravel()


def _visited(name: str, visits: Visits, base: Array, arrays: World, truths: Array, seed: Array) -> Array:
    """One chain's truths of a predicate after its part of a sweep."""
    form, count, width = visits.form, len(truths), visits.width
    lucky = conditionals.noise(_bits(seed, 0, (count,)), False, 1.0, jnp) < visits.chance
    chosen = lucky | ((visits.chance > 0) & (truths != visits.usual).any(1))
    ranks = jnp.cumsum(chosen, dtype=jnp.int32)
    places = jnp.where(chosen, ranks - 1, count)
    members = jnp.zeros(count, jnp.int32).at[places].set(jnp.arange(count, dtype=jnp.int32), mode="drop")

    def step(number: Array, carry: tuple[Array, Array | None]) -> tuple[Array, Array | None]:
        truths, transposed = carry
        bits = _bits(seed, 1 + number.astype(jnp.uint64), (width, 1 + truths.shape[1]))
        drawn = members[bits[:, 0] % jnp.maximum(ranks[-1], 1).astype(jnp.uint32)]
        key = jnp.unravel_index(drawn, form.key_shape)
        clashing = form.clashing(tuple(own[:, None] for own in key), key)
        is_kept = ~(clashing & np.tri(width, k=-1, dtype=bool)).any(1) & (ranks[-1] > 0)
        now = {**arrays, name: form.in_order(truths)}
        if transposed is not None:
            now[TRANSPOSED.format(name)] = transposed.reshape(form.key_shape[::-1])
        field = partial(_field_of, form, now, base.dtype)
        scores = base[drawn] + jax.vmap(field, axis_size=width)(key)
        noise = conditionals.noise(bits[:, 1:], not form.state_shape, 1.0, jnp)
        if form.state_shape:
            new = (scores - jnp.log(-jnp.log(noise))).argmax(1, keepdims=True) == jnp.arange(truths.shape[1])
        else:
            new = scores > noise

        def written(rows: Array, at: Array) -> Array:
            return rows.at[jnp.where(is_kept, at, count)].set(new, mode="drop")

        truths = written(truths, drawn)
        if form.is_symmetric:
            truths = written(truths, key[1] * form.key_shape[0] + key[0])
        if transposed is not None:
            transposed = written(transposed, key[1] * form.key_shape[0] + key[0])
        return truths, transposed

    turned = TRANSPOSED.format(name)
    is_read = any(each.predicate == turned for slope in form.slopes for each in slope.literals)
    transposed = arrays[turned].reshape(-1, 1) if is_read else None
    return lax.fori_loop(jnp.int32(0), visits.steps, step, (truths, transposed))[0]


def _base(visits: Visits, linear: Array) -> Array:
    """The scores of a visited variable's atoms, but for the joint terms."""
    tilt = jnp.log(jnp.where(visits.chance > 0, visits.chance, 1))[:, None].astype(linear.dtype)
    against = 0 if visits.form.state_shape else -tilt
    scores = visits.form.by_variable(linear) + jnp.where(visits.usual, tilt, against)
    return jnp.where(visits.possible, scores, -jnp.inf)


def rule_sweeps(
    seed: Array,
    chains: World,
    past: Array,
    count: Array,
    thinning: Array,
    visits: dict[str, Visits],
    tables: dict[str, Array],
    field: RuleField,
    values: Array,
) -> tuple[World, Array, World]:
    """The chains after some sweeps, the groundings of hard rules that each breaks, and the sum of its conditionals.

    That sum has `count` terms, which are `thinning` sweeps apart. A term counts as often as its number, which follows
    the `past` ones. So the start is soon forgotten.
    """
    zeros = field.zeros(values.dtype)
    linear = field.field(field.linear, values, zeros)[1]
    bases = {name: _base(own, linear[name].tied) for name, own in visits.items()}

    def as_chances(world: World) -> Any:
        atoms = {name: visits[name].form.by_argument(own) for name, own in world.items()}
        return {name: zeros[name]._replace(tied=own.astype(values.dtype)) for name, own in atoms.items()}

    def conditionals_in(world: World) -> World:
        joint = field.field(field.joint, values, as_chances(world))[1]
        chances = field.chances(jax.tree.map(jnp.add, linear, joint))
        return {name: visits[name].form.by_variable(own.tied) for name, own in chances.items()}

    def chain(seed: Array, world: World) -> tuple[World, Array, World]:
        def sweep(number: Array, world: World) -> World:
            world = dict(world)
            for place, (name, own) in enumerate(visits.items()):
                arrays = tables | {each: visits[each].form.in_order(world[each]) for each in world}
                arrays |= {TRANSPOSED.format(each): rows.T for each, rows in arrays.items() if rows.ndim == 2}
                stream: Any = seed + number.astype(jnp.uint64) * len(visits) + place
                world[name] = _visited(
                    name, own, bases[name], arrays, world[name], jnp.asarray(scramble(stream))
                )
            return world

        def term(number: Array, carry: tuple[World, World]) -> tuple[World, World]:
            world = lax.fori_loop(number * thinning, (number + 1) * thinning, sweep, carry[0])
            weight = (past + number + 1).astype(values.dtype)
            return world, jax.tree.map(lambda so, own: so + weight * own, carry[1], conditionals_in(world))

        total = {name: jnp.zeros(own.shape, values.dtype) for name, own in world.items()}
        world, total = lax.fori_loop(jnp.int32(0), count, term, (world, total))
        return world, field.broken(values, as_chances(world)), total

    streams: Any = seed + jnp.arange(len(next(iter(chains.values()))), dtype=jnp.uint64)
    return jax.vmap(chain)(jnp.asarray(scramble(streams)), chains)
