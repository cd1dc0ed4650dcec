"""The ground atoms of a theory: what is known of each, and which variable it belongs to."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Floats, Ints, find, grid, ravel, runs, unravel
from lifted_jax._errors import Contradiction, InputError, LimitError, argument
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import EQUALS, Atom
from lifted_jax._models.theory import FALSE, LARGEST_MULTIPLIER, TRUE, UNKNOWN, Predicate, Theory

OWN_STATE = -1  # a Boolean atom's truth is its variable's state


@dataclass(frozen=True, eq=False)
class Relation:
    """The status of every atom of a predicate: the commonest one, and sorted exceptions."""

    shape: tuple[int, ...]
    default: int
    flat: Ints
    status: Ints

    @staticmethod
    def of(shape: tuple[int, ...], default: int, flat: Ints, status: Ints) -> "Relation":
        size = math.prod(shape)
        if 2 * len(flat) > size:
            dense = np.full(size, default)
            dense[flat] = status
            default = int(np.bincount(dense).argmax())
            flat, status = np.arange(size), dense
        kept = np.flatnonzero(status != default)
        kept = kept[np.argsort(flat[kept])]
        return Relation(shape, default, flat[kept], status[kept])

    @cached_property
    def exceptions(self) -> Ints:
        return unravel(self.flat, self.shape)

    def lookup(self, atoms: Ints) -> Ints:
        return np.append(self.status, self.default)[find(self.flat, ravel(atoms, self.shape))]


@dataclass(frozen=True, eq=False)
class Family:
    """A predicate's variables: one per atom or, with `!`, one per choice of the other arguments."""

    predicate: Predicate
    shape: tuple[int, ...]
    first_key: int

    @cached_property
    def axes(self) -> list[int]:
        """The arguments that pick the variable."""
        return [axis for axis in range(len(self.shape)) if axis not in self.predicate.exclusive]

    @cached_property
    def key_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.axes)

    @cached_property
    def state_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.predicate.exclusive)

    @property
    def count(self) -> int:
        return math.prod(self.key_shape)

    @property
    def states(self) -> int:
        return math.prod(self.state_shape) if self.predicate.exclusive else 2

    def locate(self, atoms: Ints) -> tuple[Ints, Ints]:
        """Each atom's variable, and the state in which the atom is true or OWN_STATE."""
        keys = self.first_key + ravel(atoms[:, self.axes], self.key_shape)
        if not self.predicate.exclusive:
            return keys, np.full(len(atoms), OWN_STATE)
        return keys, ravel(atoms[:, self.predicate.exclusive], self.state_shape)

    def atoms(self, keys: Ints, states: Ints) -> Ints:
        """The inverse of `locate`."""
        atoms = np.zeros((len(keys), len(self.shape)), np.int64)
        atoms[:, self.axes] = unravel(keys - self.first_key, self.key_shape)
        atoms[:, self.predicate.exclusive] = unravel(states, self.state_shape)
        return atoms


class Atoms:
    """Numbers the variables of a theory by int64 keys, without listing them."""

    def __init__(self, theory: Theory) -> None:
        self.theory = theory
        self.families: dict[str, Family] = {}
        self.end_key = 0
        self.pinned = np.zeros(0, np.int64)  # the variables that marginal MAP maximises over
        self.pinned_patterns: tuple[Atom, ...] = ()
        computed = {name: Predicate(name, c.types, place=c.place) for name, c in theory.computed.items()}
        for name, predicate in {**theory.predicates, **computed}.items():
            self.families[name] = family = Family(predicate, theory.shape(name), self.end_key)
            self.end_key += family.count
            if max(self.end_key, theory.size(name)) > _limits.ATOM_KEYS:
                raise LimitError(f"{name} takes the model past 2^62 ground atoms", predicate.place)
        self.relations = {name: self._relation(family) for name, family in self.families.items()}
        for kind, names in theory.domains.items():
            n = len(names)
            self.relations[EQUALS + kind] = Relation((n, n), FALSE, np.arange(n) * (n + 1), np.full(n, TRUE))

    def _relation(self, family: Family) -> Relation:
        name = family.predicate.name
        if computed := self.theory.computed.get(name):
            true = computed.true_atoms(self.theory.domains)
            return Relation.of(family.shape, FALSE, true, np.full(len(true), TRUE))
        if family.predicate.real:
            flat = self.theory.numbers(name).flat(family.shape)
            if len(flat) == family.count:
                return Relation(family.shape, TRUE, flat[:0], flat[:0])
            return Relation.of(family.shape, FALSE, flat, np.full(len(flat), TRUE))
        default = FALSE if name in self.theory.closed else UNKNOWN
        facts = self.theory.facts.get(name)
        atoms = facts.atoms if facts else np.zeros((0, len(family.shape)), np.int64)
        status = facts.status if facts else np.zeros(0, np.int64)
        if family.predicate.exclusive:
            atoms, status = self._exclude(family, default, atoms, status)
        return Relation.of(family.shape, default, ravel(atoms, family.shape), status)

    def _exclude(self, family: Family, default: int, atoms: Ints, status: Ints) -> tuple[Ints, Ints]:
        """Makes the rivals of each true atom false, and checks that every variable has a state left."""
        name, place = family.predicate.name, family.predicate.place
        keys, states = family.locate(atoms)
        if family.count and not family.states:
            raise InputError(f"the `!` argument of {name} has no constants to choose from", place)
        if default == FALSE:
            possible = np.append(np.unique(keys[status != FALSE]) - family.first_key, -1)
            gap = int(np.argmax(possible != np.arange(len(possible))))
            stuck = np.array([family.first_key + gap] if gap < family.count else [], np.int64)
        else:
            denied, count = np.unique(keys[status == FALSE], return_counts=True)
            stuck = denied[count == family.states][:1]
        if len(stuck):
            atom = self.theory.label(name, family.atoms(stuck, np.zeros_like(stuck))[0])
            opening = argument("open", name)
            advice = f"; {name} is closed, so list one or open it ({opening})" if default == FALSE else ""
            cause = f"{atom} and its rivals for the `!` argument are all false{advice}"
            raise Contradiction(f"contradictory evidence: {cause}", place)
        true = status == TRUE
        kept = ~np.isin(keys, keys[true])
        if default == FALSE:
            return atoms[kept | true], status[kept | true]
        owner, state = runs(0, np.full(true.sum(), family.states))
        decided = family.atoms(keys[true][owner], state)
        return np.concatenate([atoms[kept], decided]), np.append(status[kept], state == states[true][owner])

    def multiplier(self, factors: list[Atom], rows: Bindings) -> Floats:
        """The product of some real atoms' numbers, in each row of constants for their variables."""
        product = np.ones(len(rows))
        for atom in factors:
            reals, family = self.theory.numbers(atom.predicate), self.families[atom.predicate]
            flat = ravel(rows.table(atom.terms), family.shape)
            if len(reals.values) == family.count:
                product *= reals.values[flat]
            else:
                product *= np.append(reals.values, 0.0)[find(reals.flat(family.shape), flat)]
        if len(factors) > 1 and np.abs(product).max(initial=0.0) > LARGEST_MULTIPLIER:
            names = " and ".join(atom.predicate for atom in factors)
            raise InputError(f"the product of {names} goes past {LARGEST_MULTIPLIER:g}; scale them down")
        return product

    def unknown_count(self, name: str) -> int:
        relation = self.relations[name]
        if relation.default == UNKNOWN:
            return math.prod(relation.shape) - len(relation.flat)
        return int((relation.status == UNKNOWN).sum())

    def unknown(self, name: str) -> Ints:
        """The atoms that the evidence leaves open, one a row."""
        relation = self.relations[name]
        if relation.default != UNKNOWN:
            return relation.exceptions[relation.status == UNKNOWN]
        return np.delete(grid(relation.shape), relation.flat, axis=0)
