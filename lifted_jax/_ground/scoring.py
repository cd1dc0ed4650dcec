"""The score of one world, as terms that can be summed with a known rounding."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Ints, Sparse, join
from lifted_jax._ground.graph import COUNTS, Graph, Kind
from lifted_jax._ground.grounding import ground
from lifted_jax._models.factor_graph import Cardinality, FactorGraph
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import model_values
from lifted_jax._models.theory import TRUE, Facts
from lifted_jax._numerics import allowance, potentials_of
from lifted_jax._runtime.clock import Clock

_SUMMING = 32  # roundings in NumPy's pairwise sum
_MOST_ENTRIES = 1e6  # looked up at once


def total(terms: Iterable[Floats]) -> tuple[float, float]:
    """The sum of the terms, and its rounding allowance."""
    flat = join(terms, np.float64)
    score = float(flat.sum())
    return score, allowance(_SUMMING, float(flat.clip(0).sum()), score, 0.0)


def graph_terms(model: FactorGraph, states: Any, xp: Any = np) -> list[Any]:
    """Each factor's entry, given a state for every variable. `xp` is NumPy or jax.numpy."""
    terms = []
    for group in model.factors:
        if isinstance(group, Cardinality):
            terms.append(xp.asarray(group.log_values)[states[group.scope].sum()])
            continue
        tables = xp.asarray(group.log_tables).reshape(-1, *group._shape)
        table = np.arange(len(group.scopes)) % max(len(tables), 1)
        terms.append(tables[(table, *states[group.scopes].T)])
    return terms


def ground_terms(graph: Graph, potentials: Floats, states: Ints) -> list[Floats]:
    """Each factor's entry in a graph with no functions, for one world or for each row of `states`.

    A variable with copies stands for as many like components.
    """
    unary = graph.unary[graph.first_state[:-1] + states]
    terms = [potentials[[graph.constant]], graph.copies * potentials[unary]]
    for block in graph.blocks:
        index = states[..., block.scopes]
        if block.kind is Kind.CONJUNCTION:
            forms = block.templates[block.template] * (index == block.roles[block.template]).all(-1)
        elif block.kind in COUNTS:
            counted, gate = np.split(index, [block.shape[0] - 1], -1)
            forms = block.templates[(block.template, counted.sum(-1), *np.moveaxis(gate, -1, 0))]
        else:
            forms = block.templates[(block.template, *np.moveaxis(index, -1, 0))]
        terms.append(graph.copies[block.scopes[:, 0]] * potentials[forms])
    return terms


def ground_entries(graph: Graph, potentials: Floats, worlds: Ints) -> Floats:
    """The entry of each table of a narrow graph, unary ones first, in each column of `worlds`. Copies count once."""
    forms = [graph.unary[graph.first_state[:-1, None] + worlds]]
    forms += [block.templates[(block.template[:, None], *worlds[block.scopes.T])] for block in graph.blocks]
    return potentials[np.concatenate(forms)]


def ground_scores(graph: Graph, potentials: Floats, worlds: Ints) -> Floats:
    """The score of each column of `worlds`, in a narrow graph with no copies."""
    parts = np.array_split(worlds, math.ceil(max(graph.tables * worlds.shape[1], 1) / _MOST_ENTRIES), axis=1)
    return potentials[graph.constant] + join(
        (ground_entries(graph, potentials, p).sum(0) for p in parts), float
    )


def network_counts(model: MLN, true_atoms: Mapping[str, Ints], clock: Clock) -> Sparse:
    """A row of how often each of the model's values is scored when just these atoms of these predicates are true.

    It is found by joins over the true atoms. The evidence must decide the other predicates.
    """
    theory = model._theory
    facts = {name: Facts(rows, np.full(len(rows), TRUE)) for name, rows in true_atoms.items()}
    closed = frozenset([*true_atoms, *theory.closed])
    decided = replace(theory, facts={**theory.facts, **facts}, declared_closed=closed)
    graph = ground(replace(model, _theory=decided), None, clock)
    return graph.forms[[graph.constant]]


def network_terms(model: MLN, true_atoms: Mapping[str, Ints], clock: Clock) -> Floats:
    """The score of the world in which just these atoms are true, as a single term."""
    return potentials_of(network_counts(model, true_atoms, clock), model_values(model))
