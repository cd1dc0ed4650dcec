"""The best world of a maximised plan, worked out only for the atoms that are asked about."""

from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Ints, starts
from lifted_jax._lift.counting.planner import Elimination
from lifted_jax._lift.counting.program import Program
from lifted_jax._lift.counting.slots import Slot, orbit
from lifted_jax._lift.counting.tape import Axis, Known


class BestWorld:
    """Each constant gets a *place* in a row, in which every cluster is an interval.

    `tables` has the joined table of each elimination, by its step.
    """

    def __init__(self, program: Program, tables: dict[int, Floats]) -> None:
        self._program = program
        self._planner = program.planner
        self._tables = tables
        self._chosen: dict[Axis, int] = {}  # the states of histograms and ground atoms
        for joined, axes in reversed(self._planner.eliminations):
            if not self._planner.variables(*joined.axes):
                given = tuple(slice(None) if axis in axes else self._chosen[axis] for axis in joined.axes)
                self._chosen[axes[0]] = int(tables[joined.step][given].argmax())

        self._place = np.argsort(program.base.members)
        self._size = [self._chosen_value(cluster.size) for cluster in self._planner.clusters]
        self._start = dict(enumerate(starts(program.base.sizes)[:-1].tolist()))
        for cluster, parts, _ in self._planner.splits:
            start = self._start[cluster]
            for part in parts:
                self._start[part] = start
                start += self._size[part]

        # Each predicate has an identity matrix here, whose rows are its atoms' possible beliefs.
        states = [family.states for family in program.atoms.families.values()]
        self.one_hot = np.concatenate([np.eye(count).ravel() for count in states])
        self._offset = dict(zip(program.atoms.families, starts(np.square(states)).tolist(), strict=False))

    def variables(self, name: str | None, keys: Ints) -> Ints:
        """Where each atom's row of `one_hot` begins."""
        assert name is not None
        states = self._states(name, self._place[self._program.constants.of_keys(name, keys)])
        return self._offset[name] + states * self._program.atoms.families[name].states

    def _chosen_value(self, known: Known) -> int:
        return int(np.asarray(known.values)[tuple(self._chosen[axis] for axis in known.axes)])

    def _in_orbit(self, key: Axis, name: str, places: Ints) -> Ints:
        """Which of a predicate's atoms, each a row of places, are in this orbit."""
        if not isinstance(key, Slot) or key.name != name:
            return np.zeros(0, np.int64)
        inside = np.ones(len(places), bool)
        for i, variable in enumerate(key.arguments):
            position = places[:, i] - self._start[variable[0]]
            inside &= (position >= 0) & (position < self._size[variable[0]])
            for j, other in enumerate(key.arguments[:i]):
                inside &= (places[:, i] == places[:, j]) == (variable == other)
        return np.flatnonzero(inside)

    def _states(self, name: str, places: Ints) -> Ints:
        states = np.zeros(len(places), np.int64)
        for _, parts, counted in self._planner.splits:
            rows = self._in_orbit(counted, name, places)
            if counted and len(rows):
                argument = counted.arguments.index(min(self._planner.variables(counted)))
                part_starts = [self._start[part] for part in parts]
                states[rows] = np.searchsorted(part_starts, places[rows, argument], "right") - 1
        for elimination in self._planner.eliminations:
            key: Any = orbit(elimination.axes[0])
            rows = self._in_orbit(key, name, places)
            if len(rows) and key in self._chosen:
                states[rows] = self._chosen[key]
            elif len(rows):
                states[rows] = self._inverted_states(elimination, key, places[rows])
        return states

    def _inverted_states(self, elimination: Elimination, key: Slot, places: Ints) -> Ints:
        """The best states of an inverted orbit's atoms, given the atoms that were eliminated later."""
        joined, axes = elimination
        bound = {variable: places[:, key.arguments.index(variable)] for variable in key.arguments}
        if len(axes) > 1:
            # Atoms that were summed out together must see their constants in one order.
            for cluster in {variable[0] for variable in bound}:
                alike = sorted(variable for variable in bound if variable[0] == cluster)
                bound.update(zip(alike, np.sort([bound[variable] for variable in alike], 0), strict=True))

        def ground(slot: Any) -> Ints:
            single = {v: np.full(len(places), self._start[v[0]]) for v in slot.arguments if v not in bound}
            return np.column_stack([(bound | single)[variable] for variable in slot.arguments])

        others: list[Any] = [axis for axis in joined.axes if axis not in axes]
        given = [self._chosen[a] if a in self._chosen else self._states(a.name, ground(a)) for a in others]
        table = self._tables[joined.step].transpose([joined.axes.index(axis) for axis in others + axes])
        best = table.reshape(*table.shape[: len(others)], -1).argmax(-1)[tuple(given)]
        states = np.zeros(len(places), np.int64)
        for axis, state in zip(axes, np.unravel_index(best, table.shape[len(others) :]), strict=True):
            states = np.where((ground(axis) == places).all(1), state, states)
        return states
