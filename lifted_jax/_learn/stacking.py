"""Databases of one shape as one model, in which every predicate has a first argument that says which database.

A database is kept without the model's formulas, so that it costs only what its facts do. `Formulas` supplies them.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._learn.templates import Template, templates_of
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.logic import Atom
from lifted_jax._models.mln import MLN
from lifted_jax._models.theory import Facts, Formula, Reals, Theory
from lifted_jax._runtime.clock import Clock

_DATABASE = "#database"  # a type, and a logical variable
_FEWEST_STACKED = 4  # distinct models of one shape
_FEW_GROUNDINGS = 1000  # of a model that is always stacked
_MOST_APART = 32  # larger models of one shape


class Formulas:
    """A model's formulas, for a database or for a stack of them."""

    def __init__(self, model: MLN, clock: Clock) -> None:
        self.model, self.clock = model, clock
        self.plain = list(templates_of(model._theory, clock))
        # Only arithmetic looks at the names of a database's own constants.
        self._numeric = {kind for relation in model._theory.computed.values() for kind in relation.types}

    def _placed(self, formula: Formula) -> Formula:
        predicates = self.model._theory.predicates

        def place(atom: Atom) -> Atom:
            return Atom(atom.predicate, (_DATABASE, *atom.terms)) if atom.predicate in predicates else atom

        self.clock.check()
        types = {_DATABASE: _DATABASE, **formula.types}
        return replace(formula, tree=logic.map_atoms(formula.tree, place), types=types)

    @cached_property
    def _placed_formulas(self) -> tuple[Formula, ...]:
        return tuple(map(self._placed, self.model._theory.formulas))

    @cached_property
    def _placed_templates(self) -> list[Template]:
        return [replace(template, formula=self._placed(template.formula)) for template in self.plain]

    def templates(self, data: MLN) -> list[Template]:
        """The formulas as templates on the predicates of this database or stack."""
        return self._placed_templates if _DATABASE in data._theory.domains else self.plain

    def atoms(self, data: MLN) -> Atoms:
        """The atoms of the data, with the relations that the formulas compute."""
        return Atoms(replace(data._theory, formulas=tuple(own.formula for own in self.templates(data))))

    def on(self, data: MLN) -> MLN:
        """The model with this data."""
        is_stack = _DATABASE in data._theory.domains
        formulas = self._placed_formulas if is_stack else self.model._theory.formulas
        return MLN(self.model.weights, data._log_odds, replace(data._theory, formulas=formulas))

    def shape(self, data: MLN) -> tuple:
        """A key that is equal for databases that can be stacked."""
        domains = data._theory.domains.items()
        return tuple(names if kind in self._numeric else len(names) for kind, names in domains)

    def models(self, databases: Iterable[tuple[MLN, float]]) -> Iterator[tuple[MLN, float]]:
        """Stacks databases into few models whose ln Z, each times its repeats, add up as those of the databases do."""
        distinct, repeats, alike = {}, defaultdict(float), defaultdict(list)
        for data, times in databases:
            self.clock.check()
            key = self.shape(data), _evidence(data)
            distinct.setdefault(key, data)
            repeats[key] += times
        for key, data in distinct.items():
            alike[key[0], repeats[key]].append(data)
        for (_, times), own in alike.items():
            for data in [stacked(own)] if self._should_stack(own) else own:
                self.clock.check()
                yield self.on(data), times

    def _should_stack(self, alike: list[MLN]) -> bool:
        """Whether to stack like databases.

        Lifted counting does not see through a stack, so a few large ones are left apart.
        """
        if not _FEWEST_STACKED <= len(alike) <= _MOST_APART:
            return len(alike) > _MOST_APART
        sizes = map(alike[0]._theory.assignments, self.model._theory.formulas)
        return all(total <= _FEW_GROUNDINGS for total in itertools.accumulate(sizes))


def _evidence(data: MLN) -> frozenset:
    """A key that is equal for databases with the same evidence."""
    theory = data._theory
    facts = [("hard", name, known.atoms, known.status) for name, known in theory.facts.items()]
    soft = [("soft", name, rows, data._log_odds[name]) for name, rows in theory.soft_atoms.items()]
    listed = frozenset((kind, name, a.tobytes(), b.tobytes()) for kind, name, a, b in facts + soft if len(a))
    return listed | {(name, reals.digest) for name, reals in theory.reals.items()}


def database_count(theory: Theory) -> int:
    """How many databases a theory holds."""
    return len(theory.domains[_DATABASE]) if _DATABASE in theory.domains else 1


def _numbered(rows: Sequence[tuple[int, Ints]]) -> Ints:
    """Atoms of several databases, each after its database's number."""
    numbers = np.repeat([number for number, _ in rows], [len(own) for _, own in rows])
    return np.column_stack([numbers, np.vstack([own for _, own in rows])]).astype(np.int64)


def stacked(databases: Sequence[MLN]) -> MLN:
    """One database whose ln Z is the sum of theirs. They have one shape."""
    if len(databases) == 1:
        return databases[0]
    theory = databases[0]._theory
    predicates = {
        name: replace(own, types=(_DATABASE, *own.types), exclusive=tuple(axis + 1 for axis in own.exclusive))
        for name, own in theory.predicates.items()
    }
    facts, soft, log_odds = defaultdict(list), defaultdict(list), defaultdict(list)
    for number, data in enumerate(databases):
        for name, own in data._theory.facts.items():
            facts[name].append((number, own))
        for name, rows in data._theory.soft_atoms.items():
            soft[name].append((number, rows))
            log_odds[name].append(data._log_odds[name])
    joined = {
        name: Facts(
            _numbered([(n, own.atoms) for n, own in parts]), np.concatenate([own.status for _, own in parts])
        )
        for name, parts in facts.items()
    }
    reals = {}
    for name in theory.real:
        each = [data._theory.numbers(name) for data in databases]
        atoms = _numbered([(number, own.atoms) for number, own in enumerate(each)])
        reals[name] = Reals(atoms, np.concatenate([own.values for own in each]))
    theory = replace(
        theory,
        reals=reals,
        domains={**theory.domains, _DATABASE: tuple(map(str, range(1, len(databases) + 1)))},
        predicates=predicates,
        facts=joined,
        soft_atoms={name: _numbered(parts) for name, parts in soft.items()},
    )
    return MLN(np.zeros(0), {name: np.concatenate(parts) for name, parts in log_odds.items()}, theory)
