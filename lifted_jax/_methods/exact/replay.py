"""One path through a domain recursion's trellis, with the constants that make each move, as a scan."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int

from lifted_jax._arrays import Ints
from lifted_jax._lift.counting.moves import NO_TYPE, NONE
from lifted_jax._lift.counting.recursion import UNDECIDED, Recursion
from lifted_jax._lift.counting.slots import Slot, Variable
from lifted_jax._objectives.choosing import TracedChooser


def states_by_choice(recursion: Recursion) -> dict[tuple[Slot, Variable | None], Ints]:
    """The state that each choice gives each local atom, for each variable whose turn it may be.

    A *choice* is a move and one of its entries, numbered move by move.
    """
    shape, found = recursion.options.shape[:2], {}
    for number, move in enumerate(recursion.moves.all):
        for slot, states in zip(move.table.slots, move.table.states[move.rows].T, strict=True):
            if (slot, move.own) not in found:
                found[slot, move.own] = np.full(shape, UNDECIDED, np.int32)
            found[slot, move.own][number, : len(states)] = states
    return {key: states.ravel() for key, states in found.items()}


def replay(
    recursion: Recursion,
    tables: Mapping[int, Array],
    node: Array,
    column: Array,
    cell: Int[Array, " constants"],
    chooser: TracedChooser,
) -> Int[Array, "constants constants"]:
    """The choice that each constant makes, in its turn, for its pair with each other and for itself.

    Args:
        node, column: Where the path starts, and the context.
        cell: Each constant's, or -1. The last is in none, and makes the move on no constant.
    """
    moves, trellis, nobody = recursion.moves, recursion.trellis, len(cell) - 1
    weights, options, values = recursion.in_context(tables, column)
    first_arc = np.searchsorted(trellis.source[: trellis.windows[:, 1].sum()], np.arange(len(values) + 1))
    fan = np.arange(max(np.diff(first_arc).max(), 1))
    first_arc, arc_target, arc_label, labels = map(jnp.asarray, (first_arc, *trellis[1:3], recursion.labels))
    source, target, is_own = jnp.array([(m.source, m.target, m.own is not None) for m in moves.all]).T
    constants = jnp.arange(len(cell))
    # Each type's place in the order of turns. The last entry is that of no type.
    turn = np.full(len(moves.group) + 1, len(moves.turns))
    turn[moves.turns] = np.arange(len(moves.turns))

    def step(carry: tuple, seed: Array | None) -> tuple[tuple, None]:
        node, types, met, own, choices = carry
        chooser = TracedChooser(seed)
        arcs = first_arc[node] + fan
        scores = weights[arc_label[arcs]] + values[arc_target[arcs]]
        arc = arcs[0] + chooser.pick(jnp.where(arcs < first_arc[node + 1], scores, -jnp.inf))
        made, rest, _, chosen = labels[arc_label[arc]]

        begins = (own == nobody) & (is_own[made] | is_own[rest]).astype(bool)
        own = jnp.where(begins, TracedChooser().pick(-jnp.asarray(turn)[types]), own)
        types = jnp.where(constants == own, NO_TYPE, types)
        other = jnp.maximum(source[made], source[rest])
        ends = (made != NONE) & (other == NO_TYPE)
        among = jnp.where(ends, constants == own, (types == other) & (other != NO_TYPE) & ~met)
        move = jnp.where(chooser.subset(among, chosen), made, jnp.where(among, rest, NONE))
        choice = (move * options.shape[1] + chooser.pick(options[move])).astype(choices.dtype)
        choices = choices.at[own].set(jnp.where(move != NONE, choice, choices[own]))
        types, met = jnp.where(move != NONE, target[move], types), (met | (move != NONE)) & ~ends
        return (arc_target[arc].astype(int), types, met, jnp.where(ends, nobody, own), choices), None

    depth = recursion.paths.depth
    types = jnp.where(cell < 0, NO_TYPE, jnp.asarray(moves.first)[cell])
    start = node, types, jnp.zeros(len(cell), bool), jnp.array(nobody), jnp.zeros((len(cell),) * 2, jnp.int32)
    return lax.scan(step, start, chooser.seeds(depth), depth)[0][-1]
