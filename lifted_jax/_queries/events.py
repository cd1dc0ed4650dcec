"""Events as formulas, and a model given one.

An event of a factor graph is a formula too. Its atom says that a variable has a state.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lifted_jax._arrays import grid
from lifted_jax._errors import Contradiction, InputError, LimitError, shown
from lifted_jax._formats.mln.query import parse_formula
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.factor_graph import FactorGraph, Factors
from lifted_jax._models.logic import Atom, Exists, Not, Tree
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._models.theory import UNKNOWN, Formula

_LARGEST_TABLE = 4096  # of an event on a factor graph


def event_of(tree: Tree) -> Formula:
    """The event that a tree without variables states."""
    return Formula(tree, {}, True, "the event", "the event")


def has_state(variable: int, state: int) -> Atom:
    return Atom("", (variable, state))


def parse_event(model: Model, event: Any, what: str = "the event") -> Formula:
    """A formula with no free variable, or a mapping from atoms or variables to what they are to be."""
    if isinstance(model, FactorGraph):
        return event_of(_of_states(model, event, what))
    if isinstance(event, Mapping):
        if not all(truth in (False, True) for truth in event.values()):
            raise InputError(f"{what} must map each atom to True or False")
        parts = [(parse_event(model, text, what), truth) for text, truth in event.items()]
        if any(part.types for part, _ in parts):
            raise InputError(f"{what} may map only ground atoms; write it as one formula")
        tree = logic.conjoin(*(part.tree if truth else logic.negate(part.tree) for part, truth in parts))
        return replace(event_of(tree), computed=tuple(c for part, _ in parts for c in part.computed))
    formula = parse_formula(event, model._theory, what)
    if free := sorted(name for name in formula.free if name[0] != "@"):
        advice = (
            f"name a constant, bind it with EXIST {free[0]} or FORALL {free[0]}, or ask for an expectation"
        )
        raise InputError(f"{what} {formula.text!r} has the free variable {free[0]}; {advice}")
    # The variables that are left stand for the values of functions.
    bound = {name: f"{name} " for name in sorted(formula.free)}
    tree = Exists(tuple(bound.values()), logic.substitute(formula.tree, bound)) if bound else formula.tree
    types = {bound.get(name, name): kind for name, kind in formula.types.items()}
    return replace(formula, tree=tree, types=types, hard=True)


def _of_states(model: FactorGraph, event: Any, what: str) -> Tree:
    if not isinstance(event, Mapping | str) and isinstance(event, Iterable) and len(pair := list(event)) == 2:
        event = {pair[0]: pair[1]}
    if not isinstance(event, Mapping):
        raise InputError(f"{what} must map variables to states, as in {{0: 1}}, and not be {shown(event)}")
    parts = []
    for key, states in event.items():
        variable = model._variable(key)
        listed = states if isinstance(states, list | tuple | set | range) else [states]
        parts.append(logic.disjoin(*(has_state(variable, model._state(variable, state)) for state in listed)))
    return logic.conjoin(*parts)


def opposite(event: Formula) -> Formula:
    return replace(event, tree=logic.negate(event.tree))


def known_truths(model: Model, atoms: list[Atom], formulas: tuple[Formula, ...] = ()) -> dict[Atom, Tree]:
    """Maps each atom to its truth if it is ground and the evidence decides it, and else to itself."""
    relations = Atoms(replace(model._theory, formulas=formulas)).relations if isinstance(model, MLN) else {}

    def truth(atom: Atom) -> Tree:
        if isinstance(model, FactorGraph):
            observed = model._observed.array[atom.terms[0]]
            return atom if observed < 0 else bool(observed == atom.terms[1])
        if logic.free_variables(atom):
            return atom
        status = relations[atom.predicate].lookup(np.array([atom.terms], np.int64))[0]
        return atom if status == UNKNOWN else bool(status)

    return {atom: truth(atom) for atom in atoms}


def decided(model: Model, event: Formula) -> Formula:
    """What the evidence on its ground atoms leaves of an event."""
    return replace(
        event, tree=logic.assign(event.tree, known_truths(model, logic.atoms(event.tree), (event,)))
    )


def detached(model: Any) -> Any:
    """The same distribution, with nothing left that more evidence, another formula or another query would disturb.

    An MLN keeps its closed predicates, and has its features as its formulas. It loses a constant from its scores.
    """
    if isinstance(model, FactorGraph):
        return model._with(_query=None)
    theory = model._theory
    closed = frozenset(theory.closed)
    changes = {"declared_closed": closed, "declared_open": frozenset(theory.predicates) - closed}
    theory = replace(theory, query=None, rules=(), unsplit=(), shares=(), soft_offsets={}, **changes)
    return MLN(np.asarray(model._parts()[0]), model._log_odds, theory)


def with_formula(model: MLN, formula: Formula, weight: float | None = None) -> MLN:
    """A `detached` model with one more formula, which is hard if it has no weight."""
    theory = replace(model._theory, formulas=(*model._theory.formulas, replace(formula, hard=weight is None)))
    return MLN(np.append(model.weights, [] if weight is None else weight), model._log_odds, theory)


def conditioned(model: Any, event: Formula) -> Any:
    """A `detached` model given an event. Its literals become evidence, and the rest a hard constraint."""
    tree = decided(model, event).tree
    if tree is False:
        raise Contradiction("the evidence rules it out")
    if tree is True:
        return model
    if isinstance(model, FactorGraph):
        for part in logic.conjuncts(tree):
            model = _graph_given(model, part)
        return model
    rest = []
    for part in logic.conjuncts(tree):
        atom = part.body if isinstance(part, Not) else part
        if isinstance(atom, Atom):
            model = model._observing(atom.predicate, np.array([atom.terms], np.int64), part is atom)
        else:
            rest.append(part)
    return with_formula(model, replace(event, tree=logic.conjoin(*rest))) if rest else model


def _graph_given(model: FactorGraph, tree: Tree) -> FactorGraph:
    variables = list(dict.fromkeys(int(atom.terms[0]) for atom in logic.atoms(tree)))
    shape = model.domain_sizes[variables]
    if len(variables) > 1 and shape.prod(dtype=float) > _LARGEST_TABLE:
        raise LimitError(f"the event needs a table of over {_LARGEST_TABLE:,} entries")
    states = dict(zip(variables, grid(shape.tolist()).T, strict=True))
    holds = logic.truths(tree, lambda atom: states[int(atom.terms[0])] == atom.terms[1]).reshape(shape)
    if holds.sum() == 1:
        return model._observing(variables, np.argwhere(holds)[0])
    return model._with(factors=(*model.factors, Factors([variables], np.where(holds, 0.0, -np.inf))))
