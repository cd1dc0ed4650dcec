"""Soft labels: a number before a predicted atom is the share of it that is true.

The labels are then a distribution over worlds, with the variables independent, and their mean
log-likelihood is maximised.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, find, find_rows, runs, totals
from lifted_jax._errors import InputError
from lifted_jax._ground.graph import Graph
from lifted_jax._models.atoms import Atoms, Family
from lifted_jax._models.mln import MLN
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, merge_facts

_SLACK = 0.02  # by which shares that were typed with two decimals may pass 1


class Shares(NamedTuple):
    """Some of a predicate's variables, by sorted keys, and a distribution for each."""

    keys: Ints
    probabilities: Floats


def shares_of(model: MLN, family: Family, rows: Ints, shares: Floats) -> Shares:
    """Turns atoms' shares into variables'.

    What a `!` variable's atoms leave over is spread over its unlisted states.
    """
    keys, states = family.locate(rows)
    if not family.predicate.exclusive:
        order = np.argsort(keys)
        return Shares(keys[order], np.column_stack([1 - shares, shares])[order])
    name, (distinct, variable) = family.predicate.name, np.unique(keys, return_inverse=True)
    found = np.full((len(distinct), family.states), np.nan)
    facts = model._theory.facts[name]
    listed, listed_states = family.locate(facts.atoms)
    known = (find(distinct, listed) >= 0) & (facts.status != UNKNOWN)
    found[find(distinct, listed[known]), listed_states[known]] = facts.status[known]
    found[variable, states] = shares
    rest, unlisted = 1 - np.nansum(found, 1), np.isnan(found).sum(1)
    if (wrong := (rest < -_SLACK) | ((rest > _SLACK) & (unlisted == 0))).any():
        atom = model._theory.label(name, rows[np.argmax(wrong[variable])])
        raise InputError(
            f"the shares of {atom} and its rivals add up to {1 - rest[variable][wrong[variable]][0]:.3g}, not 1"
        )
    found = np.where(np.isnan(found), (rest.clip(0) / np.maximum(unlisted, 1))[:, None], found)
    return Shares(distinct, found / found.sum(1, keepdims=True))


def _relabelled(
    model: MLN, atoms: Atoms, shares: Mapping[str, Shares], chosen: Mapping[str, Ints] | None
) -> MLN:
    """The model with those variables in the chosen states, or else with each of their atoms unknown."""
    facts = dict(model._theory.facts)
    for name, (keys, probabilities) in shares.items():
        family = atoms.families[name]
        if family.predicate.exclusive:
            owner, state = runs(0, np.full(len(keys), probabilities.shape[1]))
            rows = family.atoms(keys[owner], state)
            status = (
                UNKNOWN + 0 * state if chosen is None else np.where(chosen[name][owner] == state, TRUE, FALSE)
            )
        else:
            rows = family.atoms(keys, 0 * keys)
            status = UNKNOWN + 0 * keys if chosen is None else chosen[name]
        others = find_rows(rows, facts[name].atoms) < 0
        facts[name] = merge_facts(
            np.vstack([facts[name].atoms[others], rows]), np.append(facts[name].status[others], status)
        )
    return model._with(_theory=replace(model._theory, facts=facts))


def opened(model: MLN, atoms: Atoms, shares: Mapping[str, Shares]) -> MLN:
    return _relabelled(model, atoms, shares, None)


def drawn(model: MLN, atoms: Atoms, shares: Mapping[str, Shares], count: int, seed: int) -> list[MLN]:
    """Worlds in which each variable takes each state about as often as it should."""
    rng, states = np.random.default_rng(seed), {}
    for name, (keys, probabilities) in shares.items():
        strata = rng.permuted(np.tile(np.arange(count), (len(keys), 1)), axis=1).T
        levels = (strata + rng.random(len(keys))) / count
        states[name] = (probabilities.cumsum(1)[:, :-1] <= levels[..., None]).sum(2)
    return [
        _relabelled(model, atoms, shares, {name: own[i] for name, own in states.items()})
        for i in range(count)
    ]


def mean_counts(graph: Graph, shares: Mapping[str, Shares]) -> Floats | None:
    """How often each of the model's values is scored, on average; if the graph has only variables with shares."""
    if sum(len(own.keys) for own in shares.values()) < graph.copies.sum():
        return None
    beliefs = np.zeros(len(graph.unary))
    for keys, probabilities in shares.values():
        variables = find(graph.keys, keys)
        beliefs[graph.first_state[variables, None] + np.arange(probabilities.shape[1])] = probabilities
    by_form = totals(np.append(graph.unary, graph.constant), np.append(beliefs, 1.0), graph.forms.shape[0])
    for block in graph.blocks:
        first = graph.first_state[block.scopes]
        if block.wide:
            chances = beliefs[first + block.roles[block.template]].prod(1)
        else:
            chances = np.ones(len(first))
            for axis, size in enumerate(block.shape):
                own = beliefs[first[:, axis, None] + np.arange(size)]
                chances = chances[..., None] * own.reshape(len(own), *[1] * axis, size)
        by_form += totals(block.templates[block.template].ravel(), chances.ravel(), len(by_form))
    return graph.forms.T @ by_form
