"""A world from the tables of a plan, worked out only for the atoms that are asked about."""

import itertools
import math
from functools import cached_property
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, columns, join, ravel, runs, starts
from lifted_jax._choosers import Chooser
from lifted_jax._lift.counting.planner import EliminatedAxes
from lifted_jax._lift.counting.program import CountingProgram
from lifted_jax._lift.counting.recursion import UNDECIDED, Recursion
from lifted_jax._lift.counting.slots import Slot, Variable, orbit
from lifted_jax._lift.counting.tally import Tallied
from lifted_jax._lift.counting.tape import Axis, Known, Tensor
from lifted_jax._lift.selection import Selection
from lifted_jax._models.theory import TRUE

_MOST_PROBES = 10**6  # atoms that are decoded in search of a predicate's true ones
_SUMMED = -1  # in place of a state
_ARRANGING = 0  # the stream that shares constants among parts. No other choice depends on it

Bound = dict[Variable, Ints]  # the places of some variables, in each of several groundings


class World:
    """A world decoded from a counting plan.

    Each constant gets a *place* in a row, in which every cluster is an interval.

    `tables` has the result of each of the tape's decisive steps. A choice's stream is the step that
    eliminated it. Under marginal MAP, an atom that is summed out has the state -1.
    """

    def __init__(self, program: CountingProgram, tables: dict[Any, Floats], chooser: Chooser) -> None:
        self._chooser = chooser
        self._program = program
        self._planner = program.planner
        self._clusters = program.planner.clusters
        self._tables = tables
        self._replays: dict[Recursion, tuple[Ints, dict[str, Ints]]] = {}
        self._eliminations = [e for e in self._planner.eliminations if self._is_decided(e.axes[0])]
        # The states of histograms, and of ground atoms that need no others.
        self._chosen: dict[Axis, int] = {}
        for joined, axes, step in reversed(self._eliminations):
            if not self._clusters.variables(*axes) and {*joined.axes} <= {*axes, *self._chosen}:
                self._chosen[axes[0]] = int(
                    self._pick(joined, axes, self._chosen, step, np.zeros(1, np.int64))[0]
                )

        self._size = dict(enumerate(program.base.sizes.tolist()))
        self._start = dict(enumerate(starts(program.base.sizes)[:-1].tolist()))
        for cluster, parts, _, _ in self._clusters.splits:
            sizes = [self._clusters[part].size for part in parts]
            # The parts of a sum have no one size, and no maximised atom either.
            if cluster in self._start and all(axis in self._chosen for size in sizes for axis in size.axes):
                lengths = np.array([self._chosen_value(size) for size in sizes])
                self._size.update(zip(parts, lengths.tolist(), strict=True))
                self._start.update(
                    zip(parts, (self._start[cluster] + starts(lengths)).tolist(), strict=False)
                )

    def states(self, name: str | None, keys: Ints) -> Ints:
        """The states of some of the stated theory's variables."""
        assert name is not None
        if name in self._program.relations:
            return self._values(name, keys)
        return self._key_states(name, self._program.own_keys(name, keys))

    def true_atoms(self, name: str) -> Selection | None:
        """The orbits in which a best world has a true atom, unless it tells the constants of a part apart.

        An atom's state depends only on its arguments' parts and their order, so a few members of each part show all.
        """
        if self._planner.tallied or self._planner.recursions or name in self._program.relations:
            return None
        constants, edges = self._program.constants, np.unique(list(self._start.values()))
        part = np.searchsorted(edges, self._place, "right") - 1
        of_type = [constants.type == constants.types.index(kind) for kind in constants.key_types(name)]
        is_early = self._place - edges[part] < len(of_type)
        members = [np.flatnonzero(own & is_early) for own in of_type]
        if (count := math.prod(map(len, members))) > _MOST_PROBES:
            return None
        rows = columns([axis.ravel() for axis in np.meshgrid(*members)], count)
        rows = rows[self._states(name, self._place[rows]) == TRUE]
        orbits = np.hstack([part[rows], (rows[:, :, None] == rows[:, None]).argmax(2)])
        return Selection.of_orbits(np.zeros(0, np.int64), constants, name, part, orbits[classes(orbits)[0]])

    def survey(self, most: int) -> None:
        """Makes every kind of choice, as often as this world has it or else at least `most` times."""
        split = {cluster for cluster, *_ in self._clusters.splits}
        ends = []
        for cluster in self._start.keys() - split:
            inside = np.arange(self._size[cluster])
            ends.append(self._start[cluster] + inside[(inside <= most) | (inside[::-1] <= most)])
        members = np.argsort(self._place)[np.sort(join(ends))]
        constants = self._program.constants
        for name in self._program.atoms.families:
            of_type = [
                members[constants.type[members] == constants.types.index(kind)]
                for kind in constants.key_types(name)
            ]
            rows = columns([axis.ravel() for axis in np.meshgrid(*of_type)], math.prod(map(len, of_type)))
            self._states(name, self._place[rows])

    def _is_decided(self, axis: Axis) -> bool:
        return self._program.exhaustive or self._clusters.is_maximised(axis)

    @cached_property
    def _place(self) -> Ints:
        """The place of each constant, once the clusters' splits have been decided."""
        members = self._program.base.members.copy()
        numbers = itertools.count()
        for cluster, parts, counted, _ in self._clusters.splits:
            for part in parts[:-1]:
                if counted and part in self._start:
                    rest = slice(self._start[part], self._start[cluster] + self._size[cluster])
                    members[rest] = self._chooser.taken_first(
                        _ARRANGING, next(numbers), members[rest], self._size[part]
                    )
        place = np.empty_like(members)
        place[members] = np.arange(len(members))
        return place

    def _pick(
        self, tensor: Tensor, axes: list[Axis], given: dict[Axis, Any], stream: int, numbers: Ints
    ) -> Ints:
        """Picks a joint state of these axes for each numbered choice, given states of the tensor's others."""
        others = [axis for axis in tensor.axes if axis not in axes]
        table = self._tables[tensor.step].transpose([tensor.axes.index(axis) for axis in others + axes])
        rows = table[tuple(given[axis] for axis in others)].reshape(-1, math.prod(table.shape[len(others) :]))
        return self._chooser.pick(stream, numbers, np.broadcast_to(rows, (len(numbers), rows.shape[1])))

    def _numbers(self, bound: Bound, count: int) -> Ints:
        """A number for each way to place these variables."""
        return ravel(columns([bound[v] for v in sorted(bound)], count), [len(self._place)] * len(bound))

    def _key_states(self, name: str, keys: Ints) -> Ints:
        return self._states(name, self._place[self._program.constants.of_keys(name, keys)])

    def _values(self, name: str, keys: Ints) -> Ints:
        """The states of a `!` argument that the plan has as a relation."""
        family = self._program.relations[name]
        distinct, which = classes(keys)
        variable, state = runs(0, np.full(len(distinct), family.states))
        atoms = family.atoms(keys[distinct][variable], state)
        truth = self._key_states(name, self._program.atoms.families[name].locate(atoms)[0])
        truth = truth.reshape(len(distinct), family.states)
        return np.where((truth == TRUE).any(1), truth.argmax(1), _SUMMED)[which]

    def _chosen_value(self, known: Known) -> int:
        return int(np.asarray(known.values)[tuple(self._chosen[axis] for axis in known.axes)])

    def _in_orbit(self, key: Axis, name: str, places: Ints) -> Ints:
        """Which of a predicate's atoms, each a row of places, are in this orbit, if it is decided."""
        if not isinstance(key, Slot) or key.name != name or not self._is_decided(key):
            return np.zeros(0, np.int64)
        inside = np.ones(len(places), bool)
        for i, variable in enumerate(key.arguments):
            position = places[:, i] - self._start[variable[0]]
            inside &= (position >= 0) & (position < self._size[variable[0]])
            for j, other in enumerate(key.arguments[:i]):
                inside &= (places[:, i] == places[:, j]) == (variable == other)
        return np.flatnonzero(inside)

    def _states(self, name: str, places: Ints) -> Ints:
        states = np.full(len(places), _SUMMED)
        for _, parts, counted, part_states in self._clusters.splits:
            rows = self._in_orbit(counted, name, places)
            if counted and len(rows):
                argument = counted.arguments.index(min(self._clusters.variables(counted)))
                part_starts = [self._start[part] for part in parts]
                part = np.searchsorted(part_starts, places[rows, argument], "right") - 1
                states[rows] = np.array(part_states)[part]
        for elimination in self._eliminations:
            key: Any = orbit(elimination.axes[0])
            rows = self._in_orbit(key, name, places)
            if len(rows) and key in self._chosen:
                states[rows] = self._chosen[key]
            elif len(rows):
                states[rows] = self._inverted_states(elimination, key, places[rows])
        for tallied in self._planner.tallied:
            for slot in tallied.slots:
                if len(rows := self._in_orbit(slot, name, places)):
                    states[rows] = self._tallied_states(tallied, slot, places[rows])
        for recursion in self._planner.recursions:
            if self._is_local(recursion, name, places):
                members, decided = self._replay(recursion)
                numbers = members[places]
                rows = np.flatnonzero((numbers >= 0).all(1))
                found = decided[name][tuple(numbers[rows].T)]
                states[rows] = np.where(found == UNDECIDED, states[rows], found)
        return states

    def _is_local(self, recursion: Recursion, name: str, places: Ints) -> bool:
        """Whether any of these atoms is the recursion's. Its context may have others of their predicate."""
        is_decided = self._program.exhaustive or recursion.model.maximising
        return is_decided and any(len(self._in_orbit(slot, name, places)) for slot in recursion.model.local)

    def _replay(self, recursion: Recursion) -> tuple[Ints, dict[str, Ints]]:
        """The recursion's number for each place or else -1, and the states that it gives its atoms."""
        if recursion not in self._replays:
            sizes = [self._size[cell] for cell in recursion.cells]
            places = runs(np.array([self._start[cell] for cell in recursion.cells]), np.array(sizes))[1]
            members = np.full(len(self._place), -1)
            members[places] = np.arange(len(places))
            context = {axis: np.ravel(self._axis_states(axis, {}, 1))[0] for axis in recursion.context}
            node = self._chosen_value(recursion.initial)
            self._replays[recursion] = (
                members,
                recursion.states(self._tables, node, context, sizes, self._chooser),
            )
        return self._replays[recursion]

    def _ground(self, slot: Any, bound: Bound, count: int) -> Ints:
        """The places of a slot's arguments. A variable that is not bound is that of a single constant."""
        places = [bound[v] if v in bound else np.full(count, self._start[v[0]]) for v in slot.arguments]
        return columns(places, count)

    def _axis_states(self, axis: Any, bound: Bound, count: int) -> Ints | int:
        if axis in self._chosen:
            return self._chosen[axis]
        return self._states(axis.name, self._ground(axis, bound, count))

    def _inverted_states(self, elimination: EliminatedAxes, key: Slot, places: Ints) -> Ints:
        """The states of an inverted orbit's atoms, given the atoms that were eliminated later."""
        joined, axes, step = elimination
        bound = dict(zip(key.arguments, places.T, strict=True))
        if len(axes) > 1:
            # Atoms that were summed out together must see their constants in one order.
            for cluster in {variable[0] for variable in bound}:
                alike = sorted(variable for variable in bound if variable[0] == cluster)
                bound.update(zip(alike, np.sort([bound[variable] for variable in alike], 0), strict=True))
        given = {
            axis: self._axis_states(axis, bound, len(places)) for axis in joined.axes if axis not in axes
        }
        picked = self._pick(joined, axes, given, step, self._numbers(bound, len(places)))
        states = np.zeros(len(places), np.int64)
        for axis, state in zip(axes, np.unravel_index(picked, list(map(joined.length, axes))), strict=True):
            states = np.where((self._ground(axis, bound, len(places)) == places).all(1), state, states)
        return states

    def _tallied_states(self, tallied: Tallied, slot: Slot, places: Ints) -> Ints:
        """The atoms of an orbit that share their free arguments have a count, and then a choice of that many."""
        bound = dict(zip(slot.arguments, places.T, strict=True))
        numbers = self._numbers({v: bound[v] for v in tallied.free}, len(places))
        first, group = classes(numbers)
        free = {v: bound[v][first] for v in tallied.free}
        context: dict[Axis, Any] = {}

        def pick(tensor: Tensor, axis: Axis, given: dict[Axis, Ints], where: Any = True) -> Ints:
            for other in set(tensor.axes) - {axis, *given, *context}:
                context[other] = self._axis_states(other, free, len(first))
            rows = np.flatnonzero(np.broadcast_to(where, first.shape))
            known = {
                other: np.broadcast_to(states, first.shape)[rows]
                for other, states in (context | given).items()
            }
            picked = np.zeros(len(first), np.int64)
            picked[rows] = self._pick(tensor, [axis], known, tensor.step, numbers[first[rows]])
            return picked

        counts, step = tallied.counts(pick)[slot]
        ranks, size = self._ranks(bound, tallied.free)
        return self._chooser.is_taken(step, numbers, np.broadcast_to(ranks, group.shape), counts[group], size)

    def _ranks(self, bound: Bound, free: tuple[Variable, ...]) -> tuple[Ints, int]:
        """Numbers the ways to give distinct constants to the variables that are not free, and counts them."""
        ranks: Any = 0
        ways = 1
        placed = list(dict.fromkeys(free))
        for variable in (variable for variable in bound if variable not in free):
            cluster = variable[0]
            taken = [bound[other] for other in placed if other[0] == cluster]
            position = (
                bound[variable] - self._start[cluster] - sum(other < bound[variable] for other in taken)
            )
            ranks = ranks * (self._size[cluster] - len(taken)) + position
            ways *= self._size[cluster] - len(taken)
            placed.append(variable)
        return ranks, ways
