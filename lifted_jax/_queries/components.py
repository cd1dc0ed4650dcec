"""The part of a model that an event depends on, and the independent rest, whose Z cancels from a ratio."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Ints, join
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.factor_graph import Cardinality, FactorGraph, Factors
from lifted_jax._models.logic import Atom
from lifted_jax._models.mln import MLN
from lifted_jax._models.values import Frozen


def _reached(
    start: list[int], count: int, members: Ints, owners: Ints, owner_count: int
) -> tuple[Bools, Bools]:
    """Which of `count` members, and which owners, are connected to some members by these pairs."""
    links = sparse.coo_array((np.ones(len(members)), (members, count + owners)), (count + owner_count,) * 2)
    label = sparse.csgraph.connected_components(links, directed=False)[1]
    return np.isin(label[:count], label[start]), np.isin(label[count:], label[start])


def split(model: Any, atoms: list[Atom]) -> tuple[Any, Any]:
    """The part of a `detached` model that is connected to some atoms through unknown ones, and the rest."""
    if isinstance(model, FactorGraph):
        return _split_graph(model, [int(atom.terms[0]) for atom in atoms])
    return _split_network(model, {atom.predicate for atom in atoms} & model._theory.predicates.keys())


def _split_graph(model: FactorGraph, start: list[int]) -> tuple[FactorGraph, FactorGraph]:
    """Splits a graph into the part that is linked to `start` and the rest. Each observes the other's variables."""
    observed = model._observed.array
    scopes = [np.atleast_2d(group._scopes.array) for group in model.factors]
    ends = np.cumsum([len(rows) for rows in scopes], dtype=np.int64)
    members = join(scopes)
    owners = np.repeat(
        np.arange(sum(map(len, scopes))), join(np.full(len(rows), rows.shape[1]) for rows in scopes)
    )
    free = observed[members] < 0
    inside, touching = _reached(start, len(observed), members[free], owners[free], sum(map(len, scopes)))

    def part(variables: Bools, factors: Bools) -> FactorGraph:
        kept: list[Factors | Cardinality] = []
        for group, chosen in zip(model.factors, np.split(factors, ends), strict=False):
            if isinstance(group, Factors) and not chosen.all():
                shared = group.log_tables.ndim == group.scopes.shape[1]
                group = Factors(
                    group.scopes[chosen], group.log_tables if shared else group.log_tables[chosen]
                )
            kept += [group] * bool(chosen.any())
        return model._with(
            factors=tuple(kept), _observed=Frozen(np.where(variables, observed, observed.clip(0)))
        )

    return part(inside, touching), part(~inside, ~touching)


def _split_network(model: MLN, start: set[str]) -> tuple[MLN, MLN]:
    theory = model._theory
    atoms = Atoms(theory)
    names = list(theory.predicates)
    unknown = {
        name: i for i, name in enumerate(names) if atoms.unknown_count(name) or name in theory.recursive
    }
    pairs = [
        (unknown[atom.predicate], number)
        for number, formula in enumerate(theory.formulas)
        for atom in logic.atoms(formula.tree)
        if atom.predicate in unknown
    ]
    members, owners = np.array(pairs, np.int64).reshape(-1, 2).T
    inside, touching = _reached(
        list(map(names.index, start)), len(names), members, owners, len(theory.formulas)
    )
    soft = np.array([not formula.hard for formula in theory.formulas], bool)

    def part(predicates: Bools, formulas: Bools) -> MLN:
        chosen = tuple(formula for formula, kept in zip(theory.formulas, formulas, strict=True) if kept)
        own = {name for name, kept in zip(names, predicates, strict=True) if kept}
        used = own | {atom.predicate for formula in chosen for atom in logic.atoms(formula.tree)}
        reduced = replace(
            theory,
            predicates={name: found for name, found in theory.predicates.items() if name in used},
            formulas=chosen,
            facts={name: facts for name, facts in theory.facts.items() if name in used},
            reals={name: reals for name, reals in theory.reals.items() if name in used},
            soft_atoms={name: rows for name, rows in theory.soft_atoms.items() if name in own},
        )
        log_odds = {name: odds for name, odds in model._log_odds.items() if name in own}
        return MLN(model.weights[formulas[soft]], log_odds, reduced)

    return part(inside, touching), part(~inside, ~touching)
