"""The groundings of a Markov logic network that depend on one variable, and what they score in its states."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from lifted_jax._arrays import Ints, classes, grid, totals, unique
from lifted_jax._errors import InputError
from lifted_jax._formats.lexicon import shorten
from lifted_jax._formats.mln.query import as_text, parse_atom
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.bindings import UNBOUND, Bindings
from lifted_jax._models.logic import Atom, Count, Exists, Or, Term, Tree
from lifted_jax._models.mln import MLN
from lifted_jax._models.names import nearest
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Formula
from lifted_jax._queries.explain.chances import NO_STATE, Evaluator, Evidence, Pins
from lifted_jax._queries.explain.neighbours import Neighbours
from lifted_jax._queries.explain.reasons import SOFT_EVIDENCE, Explanation, Pushes, Scores, Texts
from lifted_jax._queries.explain.wording import Wording, is_universal


def ground_atom(model: MLN, text: Any) -> Atom:
    """The atom that a user asks about."""
    theory = model._theory
    atom = parse_atom(as_text(text), theory)
    for term, kind in zip(atom.terms, theory.predicates[atom.predicate].types, strict=True):
        if isinstance(term, str):
            advice = nearest(term, theory.positions[kind]) if "(" in text else ""
            raise InputError(
                f"only a ground atom can be explained, and {shorten(text)} lacks a {kind}{advice}"
            )
    for formula in theory.formulas if theory.recursive else ():
        if formula.recursive and any(own.predicate == atom.predicate for own in logic.atoms(formula.tree)):
            cause = f"{atom.predicate} is in the recursive definition of {formula.defines}"
            raise InputError(f"{cause}, whose effect is no sum over groundings", formula.place)
    return atom


def explain_atom(model: MLN, atom: Atom, neighbours: Neighbours) -> Explanation:
    variable = _Variable(model, atom, neighbours)
    weights = iter(np.asarray(model._parts()[0]).tolist())
    weighted = [(own, np.inf if own.hard else next(weights)) for own in model._theory.formulas]
    found = [*(variable.scores(*pair) for pair in weighted if pair[1]), variable.soft_evidence()]
    pushes = Pushes([own for own in found if own], variable.allowed)
    label = model._theory.label(atom.predicate, np.array(atom.terms))
    return pushes.explanation(variable.state, label, variable.observed, neighbours.source)


def _occurrences(
    tree: Tree, name: str, others: tuple[Tree, ...] = ()
) -> Iterator[tuple[Atom, tuple[Tree, ...]]]:
    """Each atom of a predicate, with the other disjuncts above it. It matters only where those are all false."""
    if isinstance(tree, Atom) and tree.predicate == name:
        yield tree, others
    parts = logic.children(tree)
    for i, part in enumerate(parts):
        beside = parts[:i] + parts[i + 1 :] if isinstance(tree, Or) else ()
        yield from _occurrences(part, name, others + beside)


def _quantifiers(tree: Tree) -> list[Exists]:
    """The outermost quantifiers and counts."""
    return (
        [tree]
        if isinstance(tree, Exists)
        else [own for part in logic.children(tree) for own in _quantifiers(part)]
    )


class _Variable:
    """The variable of the explained atom, as if the evidence did not decide it."""

    def __init__(self, model: MLN, atom: Atom, neighbours: Neighbours) -> None:
        self._model, self._atom, self._neighbours = model, atom, neighbours
        atoms = Atoms(model._theory)
        self._family = family = atoms.families[atom.predicate]
        own, relation = np.array([atom.terms], np.int64), atoms.relations[atom.predicate]
        (self._key,), (state,) = family.locate(own)
        self.observed = None if (status := relation.lookup(own)[0]) == UNKNOWN else bool(status)
        self.state, self.allowed = TRUE, np.ones(2, bool)
        if family.predicate.exclusive:
            own = np.repeat(own, family.states, 0)
            own[:, family.predicate.exclusive] = grid(family.state_shape)
            status = relation.lookup(own)
            self.state, self.allowed = int(state), (status != FALSE) | (status == TRUE).any()
            self.allowed[state] = True
            own = own[self.allowed]
        self._evidence = Evidence(atoms, atom.predicate, own)

    def _unifier(self, atom: Atom) -> dict[str, Term] | None:
        """The constants that put an atom on the variable, if any do."""
        constants: dict[str, Term] = {}
        for axis in self._family.axes:
            term, wanted = atom.terms[axis], self._atom.terms[axis]
            if (constants.setdefault(term, wanted) if isinstance(term, str) else term) != wanted:
                return None
        return constants

    def _candidates(self, formula: Formula, evaluator: Evaluator) -> Bindings | None:
        """The groundings in which the evidence may leave the variable a say."""
        names, parts = sorted(formula.free), []
        for atom, others in _occurrences(formula.tree, self._atom.predicate):
            if (constants := self._unifier(atom)) is not None:
                tree = logic.substitute(logic.negate(logic.disjoin(*others)), constants)
                for rows in evaluator.possible(
                    tree, [name for name in names if name not in constants], UNBOUND
                ):
                    fixed = {name: np.full(len(rows), constant) for name, constant in constants.items()}
                    parts.append(Bindings({**rows.values, **fixed}, np.ones(len(rows), np.int64)))
        return Bindings.total(parts, names) if sum(map(len, parts)) else None

    def scores(self, formula: Formula, weight: float) -> Scores | None:
        """A soft grounding scores its weight times its probability, and a hard one the log of its probability."""
        evaluator = Evaluator(formula, self._evidence, self._neighbours)
        if (rows := self._candidates(formula, evaluator)) is None:
            return None
        # Constants narrow the relations that a quantifier joins.
        same = {name: int(own[0]) for name, own in rows.values.items() if (own == own[0]).all()}
        tree = logic.substitute(formula.tree, same)
        leaves = evaluator.independent(tree, rows, Pins.none(len(rows))).leaves
        leaves = leaves.take(leaves.key == self._key)
        leaves = leaves.take(classes(np.column_stack([leaves.row, leaves.state]))[0])
        if not len(kept := unique(leaves.row)):
            return None
        rows, row = rows.take(kept), np.searchsorted(kept, leaves.row)
        cases = np.append(np.arange(len(rows)), row)
        held = self._held(np.append(np.full(len(rows), NO_STATE), leaves.state))
        chance = evaluator.chance(tree, rows.take(cases), held)
        atoms = self._evidence.atoms
        weights = weight * atoms.multiplier(atoms.theory.multipliers(formula), rows)[cases]
        with np.errstate(divide="ignore"):
            rest, value = np.split(np.log(chance) if formula.hard else weights * chance, [len(rows)])
        return Scores(self._texts(formula, tree, rows, evaluator), rest, row, leaves.state, value)

    def _held(self, states: Ints) -> Pins:
        return Pins(np.full((len(states), 1), self._key), states[:, None])

    def soft_evidence(self) -> Scores | None:
        theory, name = self._model._theory, self._atom.predicate
        if name not in theory.soft_atoms:
            return None
        keys, states = self._family.locate(theory.soft_atoms[name])
        own = np.flatnonzero(keys == self._key)
        labels = [theory.label(name, constants) for constants in theory.soft_atoms[name][own]]
        states = states[own] if self._family.predicate.exclusive else np.full(len(own), TRUE)
        log_odds = np.asarray(self._model._log_odds[name], float)[own]
        return Scores(
            Texts(SOFT_EVIDENCE, "{}", [labels]), 0 * log_odds, np.arange(len(own)), states, log_odds
        )

    @cached_property
    def _wording(self) -> Wording:
        return Wording(self._model._theory)

    def _texts(self, formula: Formula, tree: Tree, rows: Bindings, evaluator: Evaluator) -> Texts:
        atoms, comments, witnesses = self._evidence.atoms, [], []
        if factors := atoms.theory.multipliers(formula):
            comments.append([f"times {own:.6g}" for own in atoms.multiplier(factors, rows).tolist()])
        for quantifier in _quantifiers(tree):
            comment, witness = self._inside(formula, quantifier, rows, evaluator)
            comments.append(comment)
            witnesses += [witness] * bool(witness)
        return self._wording.texts(formula, rows, witnesses, comments)

    def _inside(
        self, formula: Formula, tree: Exists, rows: Bindings, evaluator: Evaluator
    ) -> tuple[list[str], dict[str, Ints]]:
        """A comment on a quantifier in each row, when the atom is true, and its likeliest witness or else -1."""
        owner, members = evaluator.members(tree, rows)
        found = evaluator.independent(tree.body, members, self._held(np.full(len(members), self.state)))
        # With no marginals, the unknown members have made no difference.
        has_marginals = self._neighbours.marginals is not None
        chance = found.true if has_marginals else found.true * ~found.is_open
        if isinstance(tree, Count):
            doubts, counts = (
                totals(owner, found.is_open, len(rows)),
                totals(owner, chance, len(rows)).round(2),
            )
            words = np.where(doubts == 0, "", "about " if has_marginals else "at least ")
            return [f"the count is {word}{count:.10g}" for word, count in zip(words, counts, strict=True)], {}
        best = np.argsort(-chance, kind="stable")[: np.count_nonzero(chance)]
        best = best[classes(owner[best])[0]]
        sure, comments = np.bincount(owner[chance == 1], minlength=len(rows)), [""] * len(rows)
        noun = "counterexample" if is_universal(tree.bound[0], formula) else "witness"
        for row in owner[best].tolist():
            comments[row] = f"{noun} 1 of {sure[row]:,}" if sure[row] else f"the likeliest {noun}"
        witness = {name: np.full(len(rows), -1) for name in tree.bound}
        for name, column in witness.items():
            column[owner[best]] = members.values[name][best]
        return comments, witness
