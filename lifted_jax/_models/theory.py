"""Everything about a Markov logic network except its weights and the log-odds of its soft evidence."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, classes, ravel
from lifted_jax._errors import InputError, shown
from lifted_jax._models.computed import Computed
from lifted_jax._models.logic import Atom, Tree, conjuncts
from lifted_jax._models.names import as_argument, bare

FALSE, TRUE, UNKNOWN = 0, 1, 2
SEMANTICS = ("formula", "alchemy")
LARGEST_MULTIPLIER = 1e20  # so that no score comes near the stand-in for the log of 0


@dataclass(frozen=True)
class Predicate:
    name: str
    types: tuple[str, ...]
    exclusive: tuple[int, ...] = ()  # the `!` arguments: they take one value for each choice of the rest
    starred: bool = False
    place: str = field(default="", repr=False, compare=False)
    function: bool = False  # then it is closed, and its last argument is the function's value
    lists: str | None = field(default=None, repr=False)  # then it is true of that one's listed true atoms
    real: bool = False  # then it is closed, and has a number for each atom, which multiplies formulas

    @property
    def is_logical(self) -> bool:
        """Whether its atoms can be asked about, and be stated as true or false."""
        return not (self.function or self.real)


@dataclass(frozen=True)
class Formula:
    """A formula on typed variables and numbered constants."""

    tree: Tree
    types: Mapping[str, str]  # of its variables, free and bound
    hard: bool
    text: str = field(repr=False)
    place: str = field(repr=False)
    computed: tuple[Computed, ...] = field(default=(), repr=False)  # each is the predicate named by its repr
    fixed: bool = field(default=False, repr=False)  # whether learning leaves its weight alone
    # A formula of a predicate's definition is a rule for it, or the support that completes those. A recursive rule
    # says more than its tree: the true atoms are the least fixed point of all such rules.
    defines: str | None = field(default=None, repr=False)
    is_support: bool = field(default=False, repr=False)
    recursive: bool = field(default=False, repr=False)

    @property
    def free(self) -> set[str]:
        """The formula's free variables, even those that were simplified away. A bound one has a space in its name."""
        return {name for name in self.types if " " not in name}


@dataclass(frozen=True)
class Rule:
    """A formula as it was written, which may be a template and may have no weight."""

    text: str
    hard: bool
    weight: float | None
    place: str
    fixed: bool = False
    unique: tuple[str, ...] = ()  # variables with a + whose order makes no new formula
    weight_from: str | None = None  # a variable with a +, each of whose constants is its own formula's weight
    sized: str | None = None  # the text of a weight that depends on a domain's size; `weight` is its value


@dataclass(frozen=True)
class Derivation:
    """A rule that lists the `head` with this status wherever the evidence makes the `body` true.

    Attributes:
        prior: The probability of each unknown atom that it lists.
        whole: The predicates whose listed atoms all count in the body, even the false ones.
        text: The rule without its prior, as a model file states it.
        clause: The rule as a hard formula, if it defines its head where its body has unknown atoms.
        always_defines: Whether it does so even where it has none, and so lists nothing.
    """

    head: Atom
    body: Formula
    status: int
    prior: float | None
    whole: frozenset[str]
    text: str
    clause: Formula | None = None
    always_defines: bool = False


@dataclass(frozen=True, eq=False)
class Facts:
    """The listed atoms of one predicate, distinct: a row of constants and a status each."""

    atoms: Ints
    status: Ints


@dataclass(frozen=True, eq=False)
class Reals:
    """The atoms of a real predicate whose numbers are not 0, distinct and sorted, with those numbers."""

    atoms: Ints
    values: Floats
    _flat: dict[tuple[int, ...], Ints] = field(default_factory=dict, init=False, repr=False)

    def flat(self, shape: tuple[int, ...]) -> Ints:
        """The atoms' positions in an array of this shape, which are sorted too."""
        if shape not in self._flat:
            self._flat.clear()
            self._flat[shape] = ravel(self.atoms, shape)
        return self._flat[shape]

    @cached_property
    def digest(self) -> bytes:
        arrays = self.atoms.astype("<i8", copy=False), self.values.astype("<f8", copy=False)
        return b"".join(hashlib.sha256(array.ravel().data).digest() for array in arrays)


@dataclass(frozen=True, eq=False)
class Guesses:
    """What probabilities gave a predicate's soft evidence. The arrays are in the order of its `soft_atoms`."""

    others: Floats  # the log-odds from all other sources
    status: Ints  # FALSE for a probability of 0, TRUE for 1, UNKNOWN for any other, and -1 for none


class GivenProbabilities(NamedTuple):
    """The probabilities of a predicate's distinct atoms, as they were given: by a database, or else from Python."""

    atoms: Ints
    values: Floats
    in_database: Bools


def first_clash(predicate: Predicate, atoms: Ints, status: Ints) -> tuple[int, int, str] | None:
    """Two rows of evidence that cannot both hold, in order, and why."""
    decided = np.flatnonzero(status != UNKNOWN)
    first, label = classes(atoms[decided])
    earlier = decided[first[label]]
    differs = status[decided] != status[earlier]
    if differs.any():
        return int(earlier[differs][0]), int(decided[differs][0]), "an atom cannot be both true and false"
    if predicate.exclusive or predicate.function:
        true = np.flatnonzero(status == TRUE)
        first, label = classes(np.delete(atoms[true], predicate.exclusive or -1, axis=1))
        earlier = true[first[label]]
        differs = (atoms[true] != atoms[earlier]).any(1)
        if differs.any():
            noun = "function" if predicate.function else "`!` argument"
            return int(earlier[differs][0]), int(true[differs][0]), f"a {noun} takes one value"
    return None


def merge_facts(atoms: Ints, status: Ints) -> Facts:
    """Evidence without its repeats. An observation outranks a mention as unknown."""
    order = np.argsort(status, kind="stable")
    kept = order[classes(atoms[order])[0]]
    return Facts(atoms[kept], status[kept])


@dataclass(frozen=True, eq=False, repr=False)
class Theory:
    """The static part of a model. JAX compares it to decide whether to compile again."""

    domains: Mapping[str, tuple[str, ...]]
    predicates: Mapping[str, Predicate]
    formulas: tuple[Formula, ...]
    facts: Mapping[str, Facts] = field(default_factory=dict)
    soft_atoms: Mapping[str, Ints] = field(default_factory=dict)  # distinct, but for `soft_negated`
    # `w !P(A)` scores w - w·P(A). These are the sums of those constants.
    soft_offsets: Mapping[str, float] = field(default_factory=dict)
    # Which log-odds are scored when their atom is false. Only the models that stand in for a user's have any.
    soft_negated: Mapping[str, Bools] = field(default_factory=dict)
    query: tuple[Atom, ...] | None = None
    declared_open: frozenset[str] = frozenset()
    declared_closed: frozenset[str] = frozenset()
    # Closed even with no facts, unless they are queried or declared open: as are those given in training.
    given: frozenset[str] = frozenset()
    rules: tuple[Rule, ...] = ()
    expansions: tuple[int, ...] = ()  # how many of the `written` formulas each rule stands for
    # Under "alchemy", `formulas` are the clauses of the `unsplit` ones, and `shares` counts each soft one's.
    semantics: str = "formula"
    unsplit: tuple[Formula, ...] = ()
    shares: tuple[int, ...] = ()
    dialect: str | None = None
    dialect_from: str | None = None  # the option, flag or mark that chose it, or that chose to have none
    prac_grammar: bool = False  # whether it had `?x` variables, with which pracmln binds ^ tighter than v
    # A ground literal with no weight in a model file, and its place.
    first_fact: tuple[str, str] | None = None
    text_facts: Mapping[str, Facts] = field(default_factory=dict)  # those that the model's own files state
    derivations: tuple[Derivation, ...] = ()
    # What they added, which is taken back when the data change: atoms in `facts`, and priors as log-odds.
    derived: Mapping[str, Ints] = field(default_factory=dict)
    presumed: Mapping[str, tuple[Ints, Floats]] = field(default_factory=dict)
    # The atoms whose probabilities in a database were to be their marginals, with those. Reading then fits them.
    posteriors: tuple[tuple[Atom, float], ...] = ()
    guesses: Mapping[str, Guesses] = field(default_factory=dict)
    probabilities: Mapping[str, GivenProbabilities] = field(default_factory=dict)  # which gave the guesses
    declared_types: frozenset[str] = frozenset()  # those whose constants the model lists
    fixed_domains: bool = False  # its formulas were written for these sizes, so evidence may add no constant
    # For each type that was given labels in Python, those that differ from their constants' bare names.
    labels: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    reals: Mapping[str, Reals] = field(default_factory=dict)

    @property
    def written(self) -> tuple[Formula, ...]:
        """The formulas before any was split into clauses."""
        return self.unsplit or self.formulas

    @cached_property
    def computed(self) -> dict[str, Computed]:
        return {repr(relation): relation for formula in self.formulas for relation in formula.computed}

    @cached_property
    def defined(self) -> frozenset[str]:
        """The predicates whose true atoms are those that their rules derive."""
        return frozenset(formula.defines for formula in self.formulas if formula.defines)

    @cached_property
    def recursive(self) -> frozenset[str]:
        """Those that are defined by recursion. Whatever reads formulas by their trees alone must refuse them."""
        return frozenset(own.defines for own in self.formulas if own.defines and own.recursive)

    @cached_property
    def real(self) -> frozenset[str]:
        """The real predicates."""
        return frozenset(name for name, own in self.predicates.items() if own.real)

    def numbers(self, name: str) -> Reals:
        """A real predicate's numbers."""
        arity = len(self.predicates[name].types)
        return self.reals.get(name) or Reals(np.zeros((0, arity), np.int64), np.zeros(0))

    def multipliers(self, formula: Formula) -> list[Atom]:
        """The real atoms whose numbers multiply a formula's weight. Its tree is their conjunction with its body."""
        parts = conjuncts(formula.tree) if self.real else ()
        return [part for part in parts if isinstance(part, Atom) and part.predicate in self.real]

    @cached_property
    def is_multiplied(self) -> bool:
        """Whether a formula has a multiplier. Whatever reads formulas by their trees alone must then refuse."""
        return bool(self.real) and any(map(self.multipliers, self.formulas))

    def predicate(self, name: str, place: str | None = None) -> Predicate:
        if name in self.real:
            advice = "its numbers are values, as in with_data(values=...), and can only multiply formulas"
            raise InputError(f"{name} is real, so its atoms are neither true nor false; {advice}", place)
        if name not in self.predicates or self.predicates[name].function:
            cause = f"the model declares no predicate {shown(name)}; it has {', '.join(self.predicates)}"
            raise InputError(cause, place)
        return self.predicates[name]

    def shape(self, name: str) -> tuple[int, ...]:
        relation = self.computed.get(name) or self.predicates.get(name) or self.predicate(name)
        return tuple(len(self.domains[kind]) for kind in relation.types)

    def size(self, name: str) -> int:
        return math.prod(self.shape(name))

    def groundings(self, formula: Formula) -> int:
        """The number of ways to give constants to a formula's free variables."""
        return math.prod(len(self.domains[formula.types[name]]) for name in formula.free)

    def assignments(self, formula: Formula) -> int:
        """The number of ways to give constants to all of a formula's variables, the bound ones too."""
        return math.prod(len(self.domains[kind]) for kind in formula.types.values())

    def label(self, name: str, constants: Ints, spell: Callable[[str], str] = as_argument) -> str:
        types = self.predicates[name].types
        arguments = [spell(self.domains[kind][index]) for kind, index in zip(types, constants, strict=True)]
        if self.predicates[name].function:
            return f"{arguments[-1]} = {name}({','.join(arguments[:-1])})"
        return f"{name}({','.join(arguments)})" if arguments else name

    @cached_property
    def positions(self) -> dict[str, dict[str, int]]:
        """Each type's constants, by their bare names."""
        return {kind: {bare(name): i for i, name in enumerate(names)} for kind, names in self.domains.items()}

    @cached_property
    def closed(self) -> tuple[str, ...]:
        """The predicates whose unlisted atoms are false."""
        closed = set(self.given)
        if self.query is not None and self.dialect not in ("tuffy", "pracmln"):
            # Alchemy and LoMRF take an atom with a `?` for evidence too.
            closed |= {
                name for name, facts in self.facts.items() if self.dialect or (facts.status != UNKNOWN).any()
            }
        closed -= {atom.predicate for atom in self.query or ()}
        closed |= {name for name, predicate in self.predicates.items() if predicate.starred}
        closed = (closed - self.declared_open - self.defined) | self.declared_closed
        return tuple(name for name, own in self.predicates.items() if name in closed or own.lists)

    @cached_property
    def reported(self) -> tuple[Atom, ...]:
        """Patterns for the atoms that a result lists."""
        if self.query is not None:
            return self.query
        return tuple(self.whole(name) for name in self.predicates if self.predicates[name].is_logical)

    def whole(self, name: str) -> Atom:
        """The pattern that matches every atom of a predicate."""
        return Atom(name, tuple(f"x{i}" for i in range(len(self.predicate(name).types))))

    @cached_property
    def fingerprint(self) -> bytes:
        """A hash that is equal for models that one structure serves."""
        sizes = {kind: len(names) for kind, names in self.domains.items()}
        numbers = [self.domains[kind] for relation in self.computed.values() for kind in relation.types]
        structure = sizes, numbers, self.predicates, self.formulas, self.shares, self.closed
        digest = hashlib.blake2b(repr(structure).encode())
        digest.update(b"".join(b"%d," % i for i, formula in enumerate(self.formulas) if formula.recursive))
        for name in self.predicates:
            facts = self.facts.get(name)
            for array in (facts and facts.atoms, facts and facts.status, self.soft_atoms.get(name)):
                digest.update(b"-" if array is None else b"%d:" % len(array) + np.int64(array).tobytes())
        digest.update(b"".join(name.encode() + self.reals[name].digest for name in sorted(self.reals)))
        return digest.digest()

    @cached_property
    def _identity(self) -> tuple:
        options = self.query, self.declared_open, self.declared_closed, self.given, self.semantics
        derived = {name: atoms.tobytes() for name, atoms in self.derived.items()}
        rules = self.rules, self.derivations, derived
        return self.fingerprint, self.domains, self.soft_offsets, options, rules

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Theory) and self._identity == other._identity)

    def __hash__(self) -> int:
        return hash(self.fingerprint)
