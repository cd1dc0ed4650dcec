"""A best or random world of a lifted plan, as a function that JAX can trace.

The host's `World` works out only the atoms that it is asked about. Traced shapes cannot depend on the histograms, so
here the plan's eliminations are undone from the last to the first, each on every atom that it could have. A mask says
which of those it has in this world.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from lifted_jax._arrays import starts
from lifted_jax._lift.counting.operations import Tracked
from lifted_jax._lift.counting.planner import EliminatedAxes
from lifted_jax._lift.counting.program import CountingProgram
from lifted_jax._lift.counting.recursion import Recursion
from lifted_jax._lift.counting.slots import Slot, Variable
from lifted_jax._lift.counting.tally import Tallied
from lifted_jax._lift.counting.tape import Axis, Known, Tensor
from lifted_jax._methods.exact.counted import JAX
from lifted_jax._methods.exact.replay import replay, states_by_choice
from lifted_jax._objectives.choosing import TracedChooser

Step = EliminatedAxes | Tallied | Recursion


class _Groundings(NamedTuple):
    """The ways to place some logical variables, with an axis for each.

    Attributes:
        valid: Which of them put each variable in its cluster, and no two in one place.
    """

    places: dict[Variable, Array]
    valid: Array


def _decided(step: Step) -> tuple[int, Sequence[Axis], Sequence[Axis]]:
    """The time at which a step was recorded, the axes that it decides, and the axes that it is given."""
    if isinstance(step, EliminatedAxes):
        return step.step, step.axes, step.joined.axes
    return (
        step.factor.step,
        step.slots if isinstance(step, Tallied) else [*step.model.local],
        step.factor.axes,
    )


def _names(axes: Iterable[Axis]) -> set[str | None]:
    """The predicates of these axes, with None for a histogram."""
    return {axis.name if isinstance(axis, Slot) else None for axis in axes}


def needed_steps(program: CountingProgram, names: Collection[str]) -> tuple[list[Step], set[str | None]]:
    """The steps that these predicates' states depend on, from the last, and the predicates that those must list."""
    planner, needed, kept = program.planner, {None, *names}, []
    steps: list[Step] = [*planner.eliminations, *planner.tallied, *planner.recursions]
    for step in sorted(steps, key=lambda step: _decided(step)[0]):
        _, decided, given = _decided(step)
        if needed & _names(decided):
            needed |= _names([*decided, *given])
            kept.append(step)
    return kept[::-1], needed


def counted_world(
    program: CountingProgram, names: Collection[str], potentials: Array, key: Array | None
) -> dict[str, Array]:
    """The states of these predicates' variables, with any state where the evidence decides.

    The plan maximises or, if there is a key, is exhaustive.
    """
    world = _World(program, names, potentials, TracedChooser.of(key))
    return {name: world.states(name) for name in names}


class _World:
    """A traced world of a counting plan.

    Each constant has a *place* among those of its type, in which every cluster is an interval.
    """

    def __init__(
        self, program: CountingProgram, names: Collection[str], potentials: Array, chooser: TracedChooser
    ) -> None:
        self._program, self._chooser, self._clusters = program, chooser, program.planner.clusters
        tape, base = program.tape, program.base
        vector = Tracked(program.vector(jnp, potentials, jnp.zeros(len(program.copies))))
        results = tape.run(JAX, vector, [jnp.asarray(constant) for constant in tape.constants], tape.decisive)
        self._tables = {step: result.value for step, result in results.items()}
        self._type_sizes = np.bincount(program.constants.type, minlength=len(program.constants.types))
        self._first = starts(base.sizes)[:-1] - starts(self._type_sizes)[base.parent]
        self._arrays: dict[str, Array] = {}  # by predicate, the state at each tuple of places
        self._chosen: dict[
            Axis, Array
        ] = {}  # the states of the histograms, and of the ground atoms beside them

        steps, needed = needed_steps(program, names)
        # Whatever has no logical variable left was eliminated last, and tells the clusters' sizes.
        last = [*itertools.takewhile(self._is_ground, steps)]
        for joined, (axis,), _ in last:  # pyright: ignore
            self._chosen[axis] = self._pick(joined, [axis], self._chosen, ())
        self._intervals = self._lay_out()
        for axis, state in self._chosen.items():
            if isinstance(axis, Slot):
                self._write(axis, self._groundings(axis.arguments), state)
        for _, parts, counted, states in self._clusters.splits:
            if counted and counted.name in needed:
                self._undo_count(counted, parts, states)
        for step in steps[len(last) :]:
            if isinstance(step, EliminatedAxes):
                self._undo_inversion(step)
            elif isinstance(step, Tallied):
                self._undo_tally(step)
            else:
                self._undo_recursion(step)
        # The constants of a cluster are interchangeable, so any order of them is as likely as this one.
        shuffled = [first + chooser.order(size) for first, size in zip(self._first, base.sizes, strict=True)]
        self._place = jnp.concatenate([jnp.zeros(0, int), *shuffled])[np.argsort(base.members)]

    def states(self, name: str) -> Array:
        """The states of a predicate's variables as the model was stated, in the order of their keys."""
        constants = self._program.constants
        types = [constants.types.index(kind) for kind in constants.key_types(name)]
        states = self._array(name, types)
        for axis, kind in enumerate(types):
            states = states.take(self._place[np.flatnonzero(constants.type == kind)], axis)
        if family := self._program.relations.get(name):
            by_state = states.transpose(*family.axes, *family.predicate.exclusive)
            return by_state.reshape(family.count, family.states) @ jnp.arange(family.states)
        return states.ravel()

    def _is_ground(self, step: Step) -> bool:
        return isinstance(step, EliminatedAxes) and not self._clusters.variables(*step.joined.axes)

    def _value(self, known: Known) -> Array:
        return jnp.asarray(np.asarray(known.values, np.int64))[tuple(self._chosen[a] for a in known.axes)]

    def _lay_out(self) -> dict[int, tuple[Any, Any]]:
        """The first place and the size of each cluster. Only those that a histogram gives are traced."""
        intervals = dict(enumerate(zip(self._first.tolist(), self._program.base.sizes.tolist(), strict=True)))
        for cluster, parts, counted, _ in self._clusters.splits:
            first = intervals[cluster][0]
            for part in parts:
                intervals[part] = first, self._value(self._clusters[part].size) if counted else 1
                first = first + intervals[part][1]
        return intervals

    def _room(self, cluster: int) -> tuple[Any, int]:
        """The first place that a cluster's constants could have, and how many."""
        base = self._clusters[cluster].base
        if self._clusters[cluster].single:
            return self._intervals[cluster][0], 1
        return int(self._first[base]), int(self._program.base.sizes[base])

    def _inside(self, cluster: int, places: Array) -> Array:
        first, size = self._intervals[cluster]
        return (places >= first) & (places < first + size)

    def _groundings(self, variables: Iterable[Variable]) -> _Groundings:
        rooms = {variable: self._room(variable[0]) for variable in variables}
        axes = jnp.ix_(*(first + jnp.arange(size) for first, size in rooms.values()))
        places, valid = dict(zip(rooms, axes, strict=True)), jnp.array(True)
        for variable, own in places.items():
            valid &= self._inside(variable[0], own)
        for left, right in itertools.combinations(places, 2):
            if left[0] == right[0]:
                valid &= places[left] != places[right]
        return _Groundings(places, valid)

    def _array(self, name: str, types: list[int]) -> Array:
        return self._arrays[name] if name in self._arrays else jnp.zeros(self._type_sizes[types], jnp.int32)

    def _located(self, slot: Slot, at: _Groundings) -> tuple[Array, tuple]:
        """A slot's array and its index there. A variable that is not placed is that of a single constant."""
        types = [self._program.base.parent[self._clusters[cluster].base] for cluster, _ in slot.arguments]
        index = tuple(at.places.get(v, self._intervals[v[0]][0]) for v in slot.arguments)
        return self._array(slot.name, types), index

    def _read(self, axis: Any, at: _Groundings) -> Array:
        if axis in self._chosen:
            return self._chosen[axis]
        array, index = self._located(axis, at)
        return array[index]

    def _write(self, slot: Slot, at: _Groundings, states: Any) -> None:
        """Writes the states of a slot's atoms.

        The slot must have all the placed variables, but for those of single constants.
        """
        array, index = self._located(slot, at)
        old = array[index]
        new = jnp.where(at.valid, states, old).astype(jnp.int32).reshape(old.shape)
        self._arrays[slot.name] = array.at[index].set(new)

    def _pick(self, tensor: Tensor, axes: list[Axis], given: dict[Axis, Array], shape: tuple) -> Array:
        """Picks a joint state of these axes for each of an array of choices, given states of the tensor's others."""
        others = [axis for axis in tensor.axes if axis not in axes]
        table = self._tables[tensor.step].transpose([tensor.axes.index(axis) for axis in others + axes])
        rows = table.reshape(*table.shape[: len(others)], -1)[tuple(given[axis] for axis in others)]
        return self._chooser.pick(jnp.broadcast_to(rows, (*shape, rows.shape[-1])))

    def _undo_count(self, counted: Slot, parts: list[int], states: list[int]) -> None:
        variable = min(self._clusters.variables(counted))
        at = self._groundings([variable])
        inside = (self._inside(part, at.places[variable]) for part in parts)
        self._write(counted, at, sum(state * own for state, own in zip(states, inside, strict=True)))

    def _undo_inversion(self, step: EliminatedAxes) -> None:
        axes: list[Any] = step.axes
        at = self._groundings(sorted(self._clusters.variables(*axes)))
        # Atoms such as F(x, y) and F(y, x) were summed out together, so they are chosen in one order only.
        for left, right in itertools.combinations(at.places, 2) if len(axes) > 1 else ():
            if left[0] == right[0]:
                at = at._replace(valid=at.valid & (at.places[left] < at.places[right]))
        given = {axis: self._read(axis, at) for axis in step.joined.axes if axis not in axes}
        joint = self._pick(step.joined, axes, given, at.valid.shape)
        for axis, states in zip(
            axes, jnp.unravel_index(joint, [*map(step.joined.length, axes)]), strict=True
        ):
            self._write(axis, at, states)

    def _undo_tally(self, tallied: Tallied) -> None:
        """The atoms of an orbit that share their free arguments have a count, and then a choice of that many."""
        free = self._groundings(tallied.free)

        def pick(tensor: Tensor, axis: Axis, given: dict[Axis, Any], where: Any = True) -> Any:
            others = {other: self._read(other, free) for other in tensor.axes if other not in (axis, *given)}
            return jnp.where(where, self._pick(tensor, [axis], others | given, free.valid.shape), 0)

        for slot, (counts, _) in tallied.counts(pick).items():
            at = self._groundings([*tallied.free, *slot.arguments])
            taken = self._chooser.subset(at.valid.reshape(*free.valid.shape, -1), jnp.asarray(counts))
            self._write(slot, at, taken.reshape(at.valid.shape))

    def _undo_recursion(self, recursion: Recursion) -> None:
        # The recursion numbers every constant that its cells could have, by their base clusters in turn.
        bases = sorted({self._clusters[cell].base for cell in recursion.cells})
        sizes = self._program.base.sizes[bases]
        shift = dict(zip(bases, (starts(sizes)[:-1] - self._first[bases]).tolist(), strict=True))
        numbers, nobody = jnp.arange(sizes.sum() + 1), int(sizes.sum())
        cell = jnp.full(nobody + 1, -1)
        for i, own in enumerate(recursion.cells):
            cell = jnp.where(self._inside(own, numbers - shift[self._clusters[own].base]), i, cell)
        ground = self._groundings([])
        context = tuple(self._read(axis, ground) for axis in recursion.context)
        shape = tuple(recursion.context.values())
        column = jnp.arange(math.prod(shape)).reshape(shape)[context]
        choices = replay(recursion, self._tables, self._value(recursion.initial), column, cell, self._chooser)

        def number(variable: Variable | None, at: _Groundings) -> Any:
            return (
                nobody if variable is None else at.places[variable] + shift[self._clusters[variable[0]].base]
            )

        for (slot, own), by_choice in states_by_choice(recursion).items():
            at = self._groundings(slot.arguments)
            other = next((variable for variable in slot.arguments if variable != own), own)
            states = jnp.asarray(by_choice)[choices[number(own, at), number(other, at)]]
            self._write(slot, at._replace(valid=at.valid & (states >= 0)), states)
