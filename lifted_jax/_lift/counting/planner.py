"""First-order variable elimination, by the cheapest rule that applies.

A factor is a tensor that is scored once for each way to give its logical variables distinct
constants of their clusters. The rules are:

- *Inversion*: sum out an atom that has all its factors' logical variables, and raise the result to a power.
- *Counting*: split a cluster by the state of a one-variable atom. The parts' sizes are a histogram, which
  is an axis of later tensors and is summed out last, as in C-FOVE.
- *Tallying*: sum out the atoms under a quantifier or counting term, keeping only how many are true.
  In a count over the whole domain, R(x, y) and R(y, x) may be tied.
- *Recursion*: sum out tallies that share their atoms, one constant at a time.
- *Grounding*: split a small cluster into its constants, when nothing else applies.

Marginal MAP takes the same rules in a constrained order. Nothing is maximised while a factor on it has
something left to sum, and no cluster is split by a summed atom while it has a maximised one.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from lifted_jax._errors import LimitError
from lifted_jax._lift.counting.cells import CellModel, cell_model
from lifted_jax._lift.counting.clusters import Cluster, Clusters
from lifted_jax._lift.counting.histograms import histograms, log_assignments
from lifted_jax._lift.counting.pairs import Pairs, largest_table
from lifted_jax._lift.counting.recursion import Recursion
from lifted_jax._lift.counting.slots import Slot, Variable, canonical_names, orbit, rename, renamed, slots_of
from lifted_jax._lift.counting.support import Support
from lifted_jax._lift.counting.tally import Tallied, Tally
from lifted_jax._lift.counting.tape import Axis, Known, Tape, Tensor, entries

MOST_FACTORS = 800
_MOST_GROUNDED = 30  # constants in a cluster
_COUNTING_COST = 10_000  # at least: a histogram enlarges every later table, so small steps go first


class EliminatedAxes(NamedTuple):
    joined: Tensor
    axes: list[Axis]  # that were summed out of it
    step: int  # that did so


class _Move(NamedTuple):
    cost: float  # about the entries that it needs
    tie_break: int
    apply: Callable[[], None]


class Stuck(LimitError):
    """The error that no lifted rule applies to the predicates with these names."""

    def __init__(self, names: set[str]) -> None:
        super().__init__("no lifted rule applies")
        self.names = names


class Planner:
    """Records an elimination on a tape. A recursion may take `patience` entries.

    `eliminations`, `tallied` and `recursions` are what decoding a world needs.
    """

    def __init__(
        self, tape: Tape, support: Support, sizes: list[int], tallies: dict[str, Tally], patience: float
    ) -> None:
        self.tape = tape
        self.support = support
        self.patience = patience
        self.most_factors = MOST_FACTORS
        self.tallies = dict(tallies)  # those still to do, by the counted predicate
        self.clusters = Clusters(tape, sizes)
        self.variables = self.clusters.variables
        self.factors: list[Tensor] = []
        self.eliminations: list[EliminatedAxes] = []
        self.tallied: list[Tallied] = []
        self.recursions: list[Recursion] = []

    def add(self, tensor: Tensor, variables: Iterable[Variable]) -> None:
        """Adds a factor on these logical variables. Those that it does not use become a power."""
        used = self.variables(*tensor.axes)
        unused = {v for v in variables if not self.clusters[v[0]].single} - used
        if unused:
            tensor = self.tape.scale(tensor, self.clusters.groundings(unused, used))
        self.factors.append(tensor)
        if len(self.factors) > self.most_factors:
            raise LimitError(f"counting needs over {self.most_factors} factors")

    def plan(self) -> Tensor:
        """Eliminates everything, and returns the scalar that is left."""
        while self.tallies or any(self.variables(*factor.axes) for factor in self.factors):
            move = min(self._moves(), key=lambda move: (move.cost, move.tie_break), default=None)
            if move:
                move.apply()
            else:
                self._ground()
        while holders := self._holders():
            ready = (item for item in holders.items() if self._may_eliminate(*item))
            self._invert(*min(ready, key=lambda item: entries(item[1])))
        return self.tape.add([self.tape.constant(Known((), 0.0)), *self.factors])

    def _holders(self) -> dict[Axis, list[Tensor]]:
        """The factors of each orbit or histogram."""
        holders = defaultdict(list)
        for factor in self.factors:
            for key in dict.fromkeys(map(orbit, factor.axes)):
                holders[key].append(factor)
        return holders

    def _remove(self, factors: list[Tensor]) -> None:
        gone = set(map(id, factors))
        self.factors = [factor for factor in self.factors if id(factor) not in gone]

    def _may_eliminate(self, key: Axis, factors: list[Tensor]) -> bool:
        return self.clusters.may_eliminate(key, (axis for factor in factors for axis in factor.axes))

    # Choosing a rule

    def _moves(self) -> Iterator[_Move]:
        for name in self.tallies:
            groups = self._tally_groups(name)
            if groups is not None:
                # Inverting a private atom first keeps it out of the tally's table.
                width = max(self._tally_width(orbits) for orbits in groups.values())
                yield _Move(min(width, _COUNTING_COST - 2), 0, partial(self._tally, name, groups))
            elif model := cell_model(name, self.tallies, self.factors, self.clusters):
                yield _Move(_COUNTING_COST, 0, partial(self._recurse, model))
        awaited = {tally.result for tally in self.tallies.values()}
        holders = self._holders()
        undecided = {cluster for cluster, _ in self.variables(*filter(self.clusters.is_maximised, holders))}
        for key, factors in holders.items():
            self.tape.clock.check()
            if isinstance(key, Slot) and key.name not in awaited:
                yield from self._inversion_move(key, factors)
                yield from self._counting_move(key, factors, undecided)

    def _inversion_move(self, key: Slot, factors: list[Tensor]) -> Iterator[_Move]:
        if key.name in self.tallies or not self._may_eliminate(key, factors):
            return
        # A ground atom waits for the end, unless it would widen a tally.
        ground = not self.variables(key)
        if ground and not any(slots_of(name, factor) for name in self.tallies for factor in factors):
            return
        parts, _ = self._inversion(key, factors)
        if not parts:
            return
        if not self._entangled(parts):
            yield _Move(entries(parts), 1, partial(self._invert, key, factors))
        elif not ground:
            yield _Move(max(entries(parts), _COUNTING_COST - 1), 1, partial(self._invert, key, factors))

    def _counting_move(self, key: Slot, factors: list[Tensor], undecided: set[int]) -> Iterator[_Move]:
        """Yields the move that counts an orbit's atoms, if it applies.

        The `undecided` clusters have atoms that are still to be maximised.
        """
        variables = self.variables(key)
        tally = self.tallies.get(key.name)
        if len(variables) != 1 or (tally and tally.counted < len(key.arguments)):
            return
        number = min(variables)[0]
        states = self._possible_states(key, factors)
        if len(states) > 1 and number in undecided and not self.clusters.is_maximised(key):
            return
        cluster = self.clusters[number]
        widest = max(entries([factor, cluster.size]) for factor in factors)
        cost = 100 * math.comb(cluster.most + len(states) - 1, len(states) - 1) * widest
        if tally:
            cost *= 100  # it can be tallied for less once the atoms that define it are counted
        free_of_charge = tally and len(states) == 1
        yield _Move(
            0 if free_of_charge else _COUNTING_COST + cost, -len(factors), partial(self._count, key, states)
        )

    def _possible_states(self, key: Slot, factors: list[Tensor]) -> list[int]:
        """The states that the hard constraints on the atom alone allow. One stays, in case its cluster is empty."""
        length = next(factors[0].length(axis) for axis in factors[0].axes if orbit(axis) == key)
        masks = [self.support.of(factor) for factor in factors if len(factor.axes) == 1]
        return [state for state in range(length) if all(mask[state] for mask in masks)] or [0]

    def _entangled(self, factors: list[Tensor]) -> bool:
        """Whether their product has two atoms of one tally, which that rule cannot take."""
        return any(len({slot for f in factors for slot in slots_of(name, f)}) > 1 for name in self.tallies)

    # Inversion

    def _inversion(self, key: Axis, factors: list[Tensor]) -> tuple[list[Tensor], int]:
        """The factors of one ground atom, and how many atoms of its orbit they tie together.

        There are no factors if the rule does not apply.
        """
        parts = []
        tied = False
        for factor in factors:
            atoms: list[Any] = [axis for axis in factor.axes if orbit(axis) == key]
            if any(self.variables(axis) != self.variables(*factor.axes) for axis in atoms):
                return [], 0
            names = canonical_names(atoms[0].arguments) if isinstance(key, Slot) else None
            parts.append(factor if names is None else renamed(factor, names))
            tied |= len(atoms) > 1
        if not tied:
            return parts, 1
        # Atoms such as F(x, y) and F(y, x) are summed out together.
        variables = sorted(self.variables(key))
        renamings = [dict(zip(variables, order, strict=True)) for order in itertools.permutations(variables)]
        renamings = [names for names in renamings if all(old[0] == new[0] for old, new in names.items())]
        return [renamed(part, names) for names in renamings for part in parts], len(renamings)

    def _invert(self, key: Axis, factors: list[Tensor]) -> None:
        parts, orders = self._inversion(key, factors)
        joined = self.tape.add(parts)
        axes = [axis for axis in joined.axes if orbit(axis) == key]
        result = self.tape.eliminate(joined, axes, self.clusters.is_maximised(key))
        self.eliminations.append(EliminatedAxes(joined, axes, result.step))
        if orders > 1:
            result = self.tape.scale(result, Known((), 1 / orders))
        self._remove(factors)
        self.add(result, self.variables(key))

    # Counting and grounding

    def _count(self, key: Slot, states: list[int]) -> None:
        number = min(self.variables(key))[0]
        cluster = self.clusters[number]
        axis = "histogram", len(self.clusters)
        maximising = self.clusters.is_maximised(key)
        if maximising:
            self.clusters.maximise(axis)
        counts = histograms(self.tape, cluster.size, cluster.most, len(states), axis)
        if len(states) > 1:
            self.factors.append(log_assignments(self.tape, cluster.size, counts, maximising))
        if key.name in self.tallies and 1 in states:
            self.tallies[key.name].settled.append(counts[states.index(1)])
        self._split(number, [Cluster(count, cluster.most, cluster.base) for count in counts], key, states)

    def _ground(self) -> None:
        slots = [key for key in self._holders() if isinstance(key, Slot) and self.variables(key)]
        left = {cluster: self.clusters[cluster] for cluster, _ in sorted(self.variables(*slots))}
        small = [number for number, c in left.items() if not c.size.axes and c.most <= _MOST_GROUNDED]
        if not small or any(self._entangled([factor]) for factor in self.factors):
            raise Stuck({slot.name for slot in slots})
        number = min(small, key=lambda number: left[number].most)
        constant = Cluster(Known((), 1.0), 1, left[number].base, single=True)
        self._split(number, [constant] * left[number].most, None, [])

    def _split(self, cluster: int, parts: list[Cluster], counted: Slot | None, states: list[int]) -> None:
        """Replaces each factor on the cluster by one for each way to put its variables in the parts."""
        numbers = self.clusters.split(cluster, parts, counted, states)
        affected = [f for f in self.factors if any(v[0] == cluster for v in self.variables(*f.axes))]
        self._remove(affected)
        for factor in affected:
            variables = self.variables(*factor.axes)
            moved = sorted(v for v in variables if v[0] == cluster)
            if counted:
                choices = itertools.product(range(len(parts)), repeat=len(moved))
            else:
                choices = itertools.permutations(range(len(parts)), len(moved))
            for choice in choices:
                tensor = factor
                for axis in factor.axes:
                    if orbit(axis) == counted:
                        part = choice[moved.index(min(self.variables(axis)))]
                        tensor = self.tape.take(tensor, axis, states[part])
                names = {moved[i]: (numbers[part], choice[:i].count(part)) for i, part in enumerate(choice)}
                self.add(renamed(tensor, names), {names.get(v, v) for v in variables})

    # Tallying

    def _tally_groups(self, name: str) -> dict[tuple, dict[Slot, list[Tensor]]] | None:
        """The counted atoms' factors, by the orbit of the free arguments and then by the atom's.

        It is None unless those atoms are independent, given atoms on the free arguments alone.
        """
        groups: dict[tuple, dict[Slot, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
        for factor in self.factors:
            slots = slots_of(name, factor)
            if not slots:
                continue
            slot = slots[0]
            free = slot.arguments[self.tallies[name].counted :]
            others = [axis for axis in factor.axes if axis != slot]
            if len(slots) > 1 or not self.variables(*others) <= set(free):
                return None
            if not self.clusters.may_eliminate(slot, others):
                return None
            names = canonical_names(free + slot.arguments)
            groups[tuple(names[v] for v in free)][rename(slot, names)].append(renamed(factor, names))
        return groups or {(): {}}  # histograms may have counted them all

    def _tally_width(self, orbits: dict[Slot, list[Tensor]]) -> int:
        """The entries of the product of these factors, if all the counted atoms were one."""
        return 2 * entries([factor for factors in orbits.values() for factor in factors]) // 2 ** len(orbits)

    def _tally(self, name: str, groups: dict[tuple, dict[Slot, list[Tensor]]]) -> None:
        tally = self.tallies.pop(name)
        self._remove([factor for factor in self.factors if slots_of(name, factor)])
        for free, group in groups.items():
            orbits = [
                (slot, self.tape.add(factors), self.clusters.groundings(self.variables(slot), set(free)))
                for slot, factors in group.items()
            ]
            tallied = tally.apply(self.tape, orbits, free)
            self.tallied.append(tallied)
            self.add(tallied.factor, free)

    def _recurse(self, model: CellModel) -> None:
        self._remove(model.factors)
        for name in model.tallies:
            del self.tallies[name]
        if self._tally_pairs(model):
            return
        recursion = Recursion(model, self.factors, self.clusters, self.tape, self.support, self.patience)
        self.recursions.append(recursion)
        self.add(recursion.factor, ())

    def _tally_pairs(self, model: CellModel) -> bool:
        """Takes a lone count over the whole domain, whose pairs are independent, if its tables are small."""
        (name, tally), *others = model.tallies.items()
        if others or tally.counted != 2 or tally.decoded:
            return False
        orbits, pairs = [], []
        for cells, factors in model.tables.items():
            if not cells:
                continue
            joined = self.tape.add(factors)
            slots = slots_of(name, joined)
            if private := [axis for axis in joined.axes if axis in model.local and axis not in slots]:
                joined = self.tape.eliminate(joined, private, maximising=False)
            if len(slots) != len(cells):
                return False
            size = self.clusters.groundings(self.variables(*slots), set())
            if len(slots) == 1:
                orbits.append((slots[0], joined, size))
            else:
                orders = 1 + (cells[0] == cells[1])
                pairs.append(Pairs.of(joined, slots, Known(size.axes, size.values / orders), self.support))
        if largest_table(pairs, tally.cap) > self.tape.table_limit / 2:
            return False
        self.factors += model.tables.get((), [])
        self.add(tally.apply(self.tape, orbits, (), pairs).factor, ())
        return True
