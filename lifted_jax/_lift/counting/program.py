"""A theory compiled to a tape, with the place of each atom among the tape's probes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, Sparse, find_rows, join, starts
from lifted_jax._errors import LimitError
from lifted_jax._ground.grounding import evidence_terms, weight_positions
from lifted_jax._ground.terms import NOTHING
from lifted_jax._lift.counting.definitions import CountedBody, Definitions, Sum
from lifted_jax._lift.counting.operations import Backend, Tracked
from lifted_jax._lift.counting.orders.axioms import Order
from lifted_jax._lift.counting.orders.rule import count_along
from lifted_jax._lift.counting.planner import Planner, Stuck
from lifted_jax._lift.counting.slots import Slot, Variable, orbit
from lifted_jax._lift.counting.support import Support
from lifted_jax._lift.counting.tally import Tally
from lifted_jax._lift.counting.tape import Known, Tape, Tensor
from lifted_jax._lift.parfactors import Lifter, base_clusters, base_tuples, can_lift
from lifted_jax._lift.partition import Constants, Partition
from lifted_jax._lift.selection import Selection, Wanted
from lifted_jax._models import logic
from lifted_jax._models.atoms import OWN_STATE, Atoms
from lifted_jax._models.queried import is_whole, pin
from lifted_jax._models.theory import FALSE, TRUE, Formula, Theory
from lifted_jax._numerics import LOG_ZERO

_MOST_SINGLED_OUT = 40
_MOST_ORDERED_FACTORS = 3000  # along an order, each is read once and never joined
_MOST_TUPLES = 2000  # of base clusters, in one formula


class CountingProgram:
    """A planned elimination, as a function of potentials and probes.

    A *probe* is added to one state of every atom of an orbit, so its derivative is an expected count.
    `definitions` are those of the `stated` theory or of a rewriting. A recursion may take `patience` entries.
    With an `order`, they are those of the rest of the theory, and the plan gives only sums.

    Attributes:
        maximising: Whether it is for MAP or marginal MAP.
        exhaustive: Whether every world can be decoded from its tables, and not only a best one.
        relations: The stated families of the predicates whose `!` a rewriting has dropped.
        forms: The potentials are this matrix times the model's values.
        signed: Whether some terms are negative.
        negations: The factors of -1 in each potential.
        first: Where each orbit's probes begin.
        copies: For each probe, the number of atoms in its orbit.
        cost: The entries of all tables.
        steps: The length of the tape.
    """

    def __init__(
        self,
        stated: Theory,
        definitions: Definitions,
        value_count: int,
        task: str,
        tape: Tape,
        patience: float,
        exhaustive: bool,
        order: Order | None = None,
    ) -> None:
        theory = definitions.theory
        formulas = [*theory.formulas, *definitions.negative]
        self.tape = tape
        self.signed = bool(definitions.negative)
        self.exhaustive = exhaustive
        self.maximising = task != "sum"
        single = [pattern for pattern in stated.reported if task == "mmap" and not is_whole(pattern)]
        self.atoms = pin(Atoms(theory), single)
        self._maximised = _maximised_predicates(task, stated, definitions, self.atoms)
        self._stated = (self.atoms if theory.predicates == stated.predicates else Atoms(stated)).families
        self.relations = {
            name: family
            for name, family in self._stated.items()
            if family.predicate != self.atoms.families[name].predicate
        }
        tape.check(sum(family.count * family.states for family in self.relations.values()), tables=0)
        self.constants = Constants(self.atoms)
        apart = _singled_out(self.atoms, self.constants)
        self.base = base_clusters(formulas, self.atoms, self.constants, apart, list(theory.predicates))
        self._ranks = self.base.ranks()
        self._check_sizes(formulas)

        # The log of -1 takes the last position among the model's values, and -inf moves up by one.
        minus_one = value_count - 1
        hard = value_count
        self._lifter = Lifter(self.atoms, self.constants, self.base, hard, tape.clock)
        positions = weight_positions(theory, hard) + [minus_one] * len(definitions.negative)
        for formula, position in zip(formulas, positions, strict=True):
            self._lifter.add_formula(formula, position)
        formula_forms, parfactors = self._lifter.parfactors()
        forms: Sparse = sparse.vstack([formula_forms, sparse.eye_array(hard + 1)], format="csr")
        self.forms: Sparse = forms[:, np.delete(np.arange(hard + 1), minus_one)]
        self.negations: Floats = forms[:, [minus_one]].toarray()[:, 0]

        tallies = {body.name: self._tally(body) for body in definitions.bodies.values()}
        self.planner = Planner(tape, self._support(), self.base.sizes.tolist(), tallies, patience)
        if order:
            self.planner.most_factors = _MOST_ORDERED_FACTORS
        whole = Partition(self.base.cluster, np.arange(len(self.base.sizes)))
        for group in parfactors:
            for row, example in zip(*whole.tuples(group.bases), strict=True):
                atoms = [(name, example[list(variables)]) for name, variables in group.slots]
                self._add(group.tables[group.table[row]], atoms, example)
        self._add_evidence(formula_forms.shape[0], value_count)
        self._probed: dict[str, tuple[Ints, int]] = {}  # a predicate's orbits, and the number of its first
        self.first, self.copies = self._add_probes()
        for body in definitions.bodies.values():
            self._add_ranges(body, tallies[body.name])
        for total in definitions.sums:
            self._add_sum(total, tallies)
        try:
            self.result = self._along(order) if order else self.planner.plan()
        except Stuck as stuck:
            raise _blame(formulas, stuck.names) from None
        self.cost = tape.cost
        self.steps = len(tape.steps)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the planner, whose records hold closures. So a pickled plan can be run but not decoded."""
        return {name: own for name, own in vars(self).items() if name not in ("planner", "_lifter")}

    def own_keys(self, name: str, keys: Ints) -> Ints:
        """The plan's keys for those of the stated theory, whose predicates may have fewer variables."""
        return keys - self._stated[name].first_key + self.atoms.families[name].first_key

    def orbits(self, name: str, keys: Ints) -> Ints:
        """The orbit of each of a predicate's variables."""
        orbits, first = self._probed[name]
        return first + find_rows(orbits, self.base.orbits(self.constants.of_keys(name, keys)))

    def select(self, name: str, is_wanted: Wanted) -> Selection:
        """The atoms of a predicate's wanted orbits."""
        orbits, first = self._probed[name]
        chosen = orbits[is_wanted(first + np.arange(len(orbits)))]
        return Selection.of_orbits(np.zeros(0, np.int64), self.constants, name, self.base.cluster, chosen)

    def vector(self, xp: Any, potentials: Any, probes: Any) -> Any:
        """What the tape is run on."""
        potentials = xp.maximum(potentials, LOG_ZERO)
        return xp.append(potentials + 1j * self.negations if self.signed else potentials, probes)

    def run(self, backend: Backend, vector: Tracked, constants: Sequence[Any]) -> Tracked:
        """The tape's result. JAX takes the constants as arguments, since it is slow to compile them in."""
        return self.tape.run(backend, vector, constants, [self.result.step])[self.result.step]

    def _along(self, order: Order) -> Tensor:
        ordered, observed = set(), {}
        for name in (order.name, *order.steps):
            for example in self.constants.examples(name, self.base):
                variables = self._logical_variables(example)
                ordered |= {cluster for cluster, _ in variables}
                if (state := self._state(name, example)) != OWN_STATE:
                    observed[orbit(Slot(name, variables))] = state
        return count_along(order, self.planner, ordered, observed)

    def _state(self, name: str, arguments: Ints) -> int:
        return int(self._lifter.observed[name].lookup(self.constants.local(name, arguments)[None])[0])

    def _check_sizes(self, formulas: list[Formula]) -> None:
        cause = "this {} has too many atoms, variables or kinds of individual to count"
        for name, family in self.atoms.families.items():
            types = np.array([self.constants.types.index(k) for k in self.constants.key_types(name)], int)
            if math.prod(self.base.children(types).tolist()) > _MOST_TUPLES:
                raise LimitError(cause.format("predicate"), family.predicate.place)
        for formula in formulas:
            self.tape.clock.check()
            tuples = base_tuples(formula, self.atoms, self.constants, self.base)
            if tuples > _MOST_TUPLES or not can_lift(formula, self.atoms):
                raise LimitError(cause.format("formula"), formula.place)

    def _support(self) -> Support:
        values = np.append(np.zeros(self.forms.shape[1] - 1), -np.inf)
        return Support(self.tape, np.maximum(self.forms @ values, LOG_ZERO))

    def _tally(self, body: CountedBody) -> Tally:
        maximising = body.name in self._maximised
        decoded = maximising or self.exhaustive
        whole = body.counted == len(self.atoms.families[body.name].shape)
        period = 0 if decoded or whole else body.period()
        edges = np.arange(1, period) if period else body.edges()
        # The closed form for "at least one" holds only for positive weights.
        saturates = bool((edges <= 1).all()) and not (self.signed or self.exhaustive or period)
        return Tally(body.counted, f"count {body.name}", edges, period, saturates, maximising, decoded)

    def _logical_variables(self, example: Ints) -> tuple[Variable, ...]:
        return tuple(zip(self.base.cluster[example].tolist(), self._ranks[example].tolist(), strict=True))

    def _add(self, table: Ints, atoms: list[tuple[str, Ints]], example: Ints) -> None:
        """Adds a factor, given by its places in the vector and one grounding. Evidence is applied to it."""
        index: list[Any] = []
        axes = []
        for name, arguments in atoms:
            state = self._state(name, arguments)
            index.append(slice(None) if state == OWN_STATE else state)
            if state == OWN_STATE:
                axes.append(Slot(name, self._logical_variables(arguments)))
        tensor = self.tape.input(np.asarray(table[tuple(index)]), tuple(axes))
        self.planner.add(tensor, self._logical_variables(example))

    def _add_evidence(self, offset: int, value_count: int) -> None:
        """Adds soft evidence and excluded states. The model's values begin at `offset` in the vector."""
        names = list(self.atoms.families)
        ends = [family.first_key + family.count for family in self.atoms.families.values()]
        for terms in evidence_terms(self.atoms, value_count - 1):
            positions: Any = np.where(terms.tables == value_count - 1, value_count, terms.tables)
            tables = np.where(positions == NOTHING, 0, offset + positions)
            for table, keys in zip(terms.table, terms.keys, strict=True):
                predicates = [names[np.searchsorted(ends, key, "right")] for key in keys]
                atoms = [(name, self.constants.of_keys(name, keys)[0]) for name in predicates]
                self._add(tables[table], atoms, keys[:0])

    def _add_probes(self) -> tuple[Ints, Floats]:
        """Adds the probes. Every orbit gets a factor, so that it is summed even if no formula has it."""
        copies = []
        states = []
        for name, family in self.atoms.families.items():
            examples = self.constants.examples(name, self.base)
            self._probed[name] = self.base.orbits(examples), len(states)
            for example in examples:
                places = self.forms.shape[0] + sum(states) + np.arange(family.states)
                self._add(places, [(name, example)], example)
                if (
                    name in self._maximised
                    or self.constants.keys(name, example[None])[0] in self.atoms.pinned
                ):
                    self.planner.clusters.maximise(Slot(name, self._logical_variables(example)))
                copies.append(self.base.count(np.unique(example)[None])[0])
                states.append(family.states)
        return starts(np.array(states, np.int64)), np.repeat(copies, states)

    def _add_ranges(self, body: CountedBody, tally: Tally) -> None:
        """Ties the atom of each counting term to the tally's result."""
        least = np.append(0, tally.edges)
        for own in body.ranges:
            table = np.where(own.holds(least)[:, None] == [False, True], 0.0, LOG_ZERO)
            for variables in map(self._logical_variables, self.constants.examples(own.name, self.base)):
                axes = Slot(tally.result, variables), Slot(own.name, variables)
                self.planner.add(self.tape.constant(Known(axes, table)), variables)
                if tally.maximising:
                    self.planner.clusters.maximise(axes[0])

    def _add_sum(self, total: Sum, tallies: dict[str, Tally]) -> None:
        """Ties the atom of a sum to its tallies' results."""
        terms = []
        for name, coefficient in total.coefficients.items():
            result = Slot(tallies[name].result, ())
            terms.append(Known((result,), coefficient * np.append(0, tallies[name].edges)))
            if tallies[name].maximising:
                self.planner.clusters.maximise(result)

        def agrees(truth: Any, *terms: Any) -> Floats:
            return np.where(total.range.holds(sum(terms)) == truth, 0.0, LOG_ZERO)

        truths = Known((Slot(total.range.name, ()),), np.array([False, True]))
        self.planner.add(self.tape.constant(self.tape.compute(agrees, truths, *terms)), ())


def _maximised_predicates(task: str, stated: Theory, definitions: Definitions, atoms: Atoms) -> set[str]:
    """The predicates that are maximised whole.

    A defined atom has one possible state, so it may go with its arguments.
    """
    if task != "mmap":
        return set(atoms.families if task == "map" else ())
    names = {pattern.predicate for pattern in stated.reported if is_whole(pattern)}
    names |= {name for name in atoms.relations if not atoms.unknown_count(name)}
    for name, used in definitions.depends.items():
        if used <= names:
            names.add(name)
    return names


def _singled_out(atoms: Atoms, constants: Constants) -> Ints:
    """The constants that evidence sets apart, beyond what they themselves are observed to be."""
    apart = np.zeros(0, np.int64)
    for name, family in atoms.families.items():
        relation = atoms.relations[name]
        rows = [atoms.theory.soft_atoms.get(name, np.zeros((0, len(family.shape)), np.int64))]
        if len(family.axes) > 1:
            rows.append(relation.exceptions)
        elif family.predicate.exclusive:
            keys = family.locate(relation.exceptions)[0]
            decided = np.isin(keys, keys[relation.status == TRUE])
            excluding = (relation.status == FALSE) | (relation.default == FALSE)
            rows.append(relation.exceptions[~decided & excluding])
        apart = np.unique(join([apart, np.concatenate(rows) + constants.offsets(family.predicate.types)]))
        if len(apart) > _MOST_SINGLED_OUT:
            cause = f"the evidence on {name} tells over {_MOST_SINGLED_OUT} individuals apart"
            raise LimitError(cause, family.predicate.place)
    return apart


def _blame(formulas: list[Formula], names: set[str]) -> LimitError:
    """Names the formula with the most variables among those on the predicates that are left."""
    involved = (f for f in formulas if names & {atom.predicate for atom in logic.atoms(f.tree)})
    formula = max(involved, key=lambda formula: len(formula.types), default=formulas[0])
    return LimitError(f"lifted elimination stops at the formula {formula.text!r}", formula.place)
