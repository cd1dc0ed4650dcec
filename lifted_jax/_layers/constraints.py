"""A model's hard constraints, apart from the numbers that are trained, and the probability that they hold."""

import math
from collections.abc import Container, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lifted_jax._arrays import ravel
from lifted_jax._layers.engine import LayerEngine, lenient
from lifted_jax._layers.parts import ByState, Example, GraphVariables, Name, Predicates, States
from lifted_jax._models.factor_graph import Factors
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN
from lifted_jax._models.values import is_traced
from lifted_jax._program.traced.arrays import floored, log_sum, never, unfloored


def is_barred(scores: Array) -> Array:
    """Where scores are -inf, or a mask that stands for it."""
    return scores.astype(jnp.result_type(scores, np.float32)) <= never(np.float32)


def support(scores: Array) -> Array:
    """Scores that forbid what these do, and are otherwise 0."""
    return jnp.where(is_barred(scores), -jnp.inf, jnp.zeros_like(scores))


@jax.tree_util.register_static
class Constraints:
    """The constraints of a layer's model. They are static, so that no optimiser sees them.

    A network's are its hard formulas, which have no weights. A graph's are the entries of -inf in its own tables.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        tables = {} if isinstance(model, MLN) else dict(enumerate(model.tables))
        barred = {i: np.asarray(table) == -np.inf for i, table in tables.items() if not is_traced(table)}
        self._barred = {i: own for i, own in barred.items() if own.any()}

    def __deepcopy__(self, memo: dict) -> "Constraints":
        return self

    def leaves(self) -> Any:
        """The model's weights or tables, with 0 for each constraint."""
        if isinstance(self._model, MLN):
            return jnp.asarray(self._model.weights)
        return tuple(
            jnp.asarray(np.where(self._barred[i], 0, table) if i in self._barred else table)
            for i, table in enumerate(self._model.tables)
        )

    def imposed(self, weights: Any, replaced: Container = ()) -> Any:
        """The weights with -inf for each constraint. A `replaced` group has new factors, and keeps only shared ones."""
        if not self._barred:
            return weights
        factors: Any = self._model.factors  # pyright: ignore
        kept = (i for i, own in self._barred.items() if i not in replaced or own.shape == factors[i]._shape)
        changed = self._imposed({i: weights[i] for i in kept})
        return tuple(changed.get(i, table) for i, table in enumerate(weights))

    @partial(jax.jit, static_argnums=0)
    @lenient()
    def _imposed(self, tables: dict[int, Array]) -> dict[int, Array]:
        return {i: jnp.where(self._barred[i], -jnp.inf, table) for i, table in tables.items()}

    @partial(jax.jit, static_argnums=(0, 1))
    @lenient()
    def log_prob(self, engine: LayerEngine, example: Example, weights: Any) -> Array:
        """The log probability that the constraints hold, if each variable is drawn alone given its label.

        That is a weighted model count, over the count with no constraints. The `weights` are the example's before the
        constraints were imposed.
        """
        model, parts, labels = self._model, engine.parts, engine.held(example)
        if isinstance(model, MLN):
            assert isinstance(parts, Predicates)
            kept, free = jnp.zeros_like(example.weights), _free_network(model, parts, example, labels)
        else:
            assert isinstance(parts, GraphVariables)
            unary = [i for i, own in enumerate(model.factors) if _is_unary(own)]
            kept = tuple(own if i in unary else support(own) for i, own in enumerate(example.weights))
            free = _free_graph(parts, {i: weights[i] for i in unary}, example, labels)
        count = engine.log_partition(example._replace(weights=kept))
        is_impossible = (count == -jnp.inf) | (unfloored(free) == -jnp.inf)
        value = jnp.where(is_impossible, 0, count - free)
        # Only rounding or an approximation could take it above 0, and its slope still leads to the constraints.
        return jnp.where(is_impossible, -jnp.inf, value - jax.lax.stop_gradient(jnp.maximum(value, 0)))


def _is_unary(factors: Any) -> bool:
    return isinstance(factors, Factors) and len(factors._shape) == 1


def _log_sums(scores: ByState, labels: States | None) -> Array:
    """The ln Z of each variable alone, under its label."""
    if labels is not None:
        is_allowed = (labels[:, None] < 0) | (labels[:, None] == np.arange(scores.shape[1]))
        scores = jnp.where(is_allowed, scores, -jnp.inf)
    return log_sum(floored(scores), 1)


def _free_graph(
    parts: GraphVariables, unary: dict[int, Array], example: Example, labels: Mapping[Name, States]
) -> Array:
    """The ln Z of a graph's unary tables, which are by number."""
    total, present = example.zero, None if example.present is None else parts.split(example.present)
    for name, members in parts.members.items():
        scores = jnp.zeros((len(members), parts.states[name]), example.dtype) + example.zero
        rows, places = [], []
        for number, table in unary.items():
            if table.shape[-1] == name:
                variables = (example.structure or {}).get(number, parts.graph.factors[number].scopes)[:, 0]  # pyright: ignore
                rows.append(jnp.broadcast_to(table, (len(variables), table.shape[-1])))
                places.append(variables.astype(np.int32))
        if rows:
            variables = jnp.concatenate(places)  # -1 is padding
            own = jnp.where(variables[:, None] < 0, 0, floored(jnp.concatenate(rows)))
            scores = scores.at[jnp.searchsorted(members.astype(np.int32), variables)].add(own)
        total += _log_sums(scores, labels.get(name)).sum(where=None if present is None else present[name])
    return total


def _free_network(model: MLN, parts: Predicates, example: Example, labels: Mapping[Name, States]) -> Array:
    """The ln Z of a network with its inputs and its evidence, hard and soft, but no formulas."""
    theory, atoms, total = parts.atoms.theory, parts.atoms, example.zero
    total += sum(theory.soft_offsets.values())
    for name, predicate in theory.predicates.items():
        if name in (example.structure or {}):  # a closed input has one state
            continue
        relation, family = atoms.relations[name], atoms.families[name]
        soft = theory.soft_atoms.get(name, np.zeros((0, len(family.shape)), np.int64))
        log_odds = np.asarray(model._log_odds[name] if len(soft) else (), float)
        has_choice = predicate.exclusive and name in parts.states
        if name in example.inputs or name in labels or (has_choice and len(soft) + len(relation.flat)):
            scores = example.inputs.get(name)
            if scores is None:
                dense = np.zeros(family.shape)
                np.add.at(dense.reshape(-1), ravel(soft, family.shape), log_odds)
                scores = parts.by_state(name, jnp.asarray(dense, example.dtype))
            status = np.full(family.shape, relation.default, np.int8)
            status.flat[relation.flat] = relation.status
            is_allowed = parts.by_state(name, status != FALSE, status != TRUE)
            total += _log_sums(jnp.where(is_allowed, scores, -jnp.inf), labels.get(name)).sum()
        elif has_choice:
            total += family.count * math.log(family.states)
        else:  # its atoms may be too many to list
            status = relation.lookup(soft)
            plain = atoms.unknown_count(name) - int((status == UNKNOWN).sum())
            listed = np.logaddexp(0, log_odds[status == UNKNOWN]).sum() + log_odds[status == TRUE].sum()
            total += plain * math.log(2) + float(listed)
    return total
