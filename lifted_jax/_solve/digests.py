"""The hashes by which a checkpoint names its model. They are part of its format, so they must never change."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._models.factor_graph import FactorGraph, Factors
from lifted_jax._models.model import Model, model_values

_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\w+|\S')


def _hashed(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def digest(model: Model) -> str:
    """Names a model with its evidence and query. It adds what the digest of format 1 leaves out."""
    if isinstance(model, FactorGraph):
        rest: Any = [(isinstance(group, Factors), group._scopes.array.shape) for group in model.factors]
    else:
        theory = model._theory
        functions = [predicate.function for predicate in theory.predicates.values()]
        rest = [functions, [_TOKEN.findall(formula.text) for formula in theory.written]]
        if theory.real:
            rest.append({name: theory.numbers(name).digest.hex() for name in theory.real})
    return _hashed([first_digest(model), rest])


def alike(model: Model) -> Iterator[Model]:
    """Yields the model and, if sharing weights splits none of its formulas, the same with each as one feature."""
    yield model
    if not isinstance(model, FactorGraph) and model._theory.unsplit == model._theory.formulas:
        yield model._with(_theory=replace(model._theory, semantics="formula", unsplit=(), shares=()))


def reading(model: Model) -> str:
    """Names what the formulas were taken to mean, which another dialect or release may change.

    This one may change too. A checkpoint with another reading is not refused, but it is not trusted.
    """
    formulas = () if isinstance(model, FactorGraph) else model._theory.formulas
    return _hashed([(repr(formula.tree), dict(formula.types), formula.hard) for formula in formulas])


def first_digest(model: Model) -> str:
    """The digest of format 1. It has neither the shapes of the scopes nor the spaces in the formulas."""
    arrays = [model_values(model)]
    if isinstance(model, FactorGraph):
        text: Any = [list(table.shape) for table in model.tables]
        arrays += [model.domain_sizes, model._observed.array, *(f._scopes.array for f in model.factors)]
        arrays += [np.sort(model._query.array)] if model._query else []
        if model._names.variables or model._names.states:
            text = [text, model._names.variables, model._names.states]
    else:
        theory = model._theory
        text = [
            theory.domains,
            [(p.name, p.types, p.exclusive) for p in theory.predicates.values()],
            [("".join(formula.text.split()), formula.hard) for formula in theory.written],
            sorted(
                str((a.predicate, [t if isinstance(t, int) else -1 - a.terms.index(t) for t in a.terms]))
                for a in theory.reported
            ),
            [theory.closed, theory.semantics, sorted(theory.facts), sorted(theory.soft_atoms)],
        ]
        for name in sorted(theory.facts):
            arrays += [theory.facts[name].atoms, theory.facts[name].status]
        arrays += [theory.soft_atoms[name] for name in sorted(theory.soft_atoms)]
    found = hashlib.sha256(json.dumps([text, [array.size for array in arrays]], sort_keys=True).encode())
    for array in arrays:
        found.update(array.astype("<f8" if array.dtype.kind == "f" else "<i8").tobytes())
    return found.hexdigest()


def shares_first_digest(model: Model) -> bool:
    """Whether another model may have the same digest of format 1."""
    if isinstance(model, FactorGraph):
        return any(_has_two_layouts(f, model.domain_sizes) for f in model.factors if isinstance(f, Factors))
    # A space matters in quotes, and beside a name that can stand in a formula with no parentheses or as a term.
    theory = model._theory
    has_bare_names = any(p.function or not p.types for p in theory.predicates.values())
    return has_bare_names or any('"' in formula.text for formula in theory.written)


def _has_two_layouts(group: Factors, sizes: Ints) -> bool:
    """Whether its numbers fit both one shared table and a table for each factor, or any number of constants."""
    shape, states = group.log_tables.shape, sizes[group.scopes.ravel()]
    if not shape:
        return True
    is_shared = np.array_equal(states, np.tile(shape, len(states) // len(shape)))
    return is_shared and np.array_equal(states, np.tile(shape[1:], shape[0]))
