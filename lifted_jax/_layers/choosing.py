"""The engine for a model and a method. By default it is exact where a step is cheap."""

import math
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from lifted_jax import _limits
from lifted_jax._errors import LimitError, Refusal, within_limits
from lifted_jax._layers.checked import propagated
from lifted_jax._layers.closed import PredicatesBeside, closed_inputs, observing, opened
from lifted_jax._layers.contracted import contracted
from lifted_jax._layers.diagram import GroundDiagram
from lifted_jax._layers.elimination import LayerElimination
from lifted_jax._layers.engine import LayerEngine
from lifted_jax._layers.ground import Ground
from lifted_jax._layers.parts import Example, GraphVariables, Predicates
from lifted_jax._layers.search import WorldSearch
from lifted_jax._layers.sources import GraphSource, NetworkSource
from lifted_jax._layers.structured import StructuredGraph, StructuredNetwork
from lifted_jax._methods import layer_planner
from lifted_jax._methods.catalogue import check_method
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.factor_graph import Cardinality
from lifted_jax._models.masks import harden
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._models.values import is_traced
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Problem, Workspace


def _without_soft_evidence(model: MLN, names: tuple[str, ...]) -> MLN:
    def others(by_name: Any) -> dict:
        return {name: own for name, own in by_name.items() if name not in names}

    theory = model._theory
    theory = replace(theory, soft_atoms=others(theory.soft_atoms), soft_offsets=others(theory.soft_offsets))
    return model._with(_theory=theory, _log_odds=others(model._log_odds)).with_weights(model.weights)


def _lifted_cost(work: Workspace) -> float:
    """The entries that grounding would list, of the formulas that can stay first-order."""
    population = work.population(Clock(math.inf))
    return population.cost(None) if population else 0


def _check_size(count: float, what: str, limit: int) -> None:
    if count > limit:
        raise LimitError(f"{what}, and a layer's limit is {limit:,}; use smaller domains")


def engine_for(
    model: Model, method: Any, inputs: tuple[str, ...], steps: int | None, diagrams: bool = True
) -> LayerEngine:
    without_diagrams = partial(engine_for, model, method, inputs, steps, False)
    if isinstance(model, MLN):
        closed = closed_inputs(model, inputs)
        model = _without_soft_evidence(opened(model, closed) if closed else model, inputs)
        parts = Predicates(Atoms(model._theory))
        count = sum(math.prod(parts.family(predicate).shape) for predicate in set(inputs))
        _check_size(count, f"the inputs ({', '.join(inputs)}) have {count:,} atoms", _limits.LISTED_ATOMS)
        source = cache(partial(NetworkSource, model, parts))
        structured = cache(partial(StructuredNetwork, model, parts, inputs, method, steps))
        work = Workspace(Problem(model, ties="none"))
        on_rules = cache(partial(within_limits, contracted, model, parts, work, steps, closed))
        arities = [sum(size > 1 for size in parts.family(own).key_shape) for own in inputs]
        if closed:
            parts = PredicatesBeside(parts, closed)
            source, structured, on_rules = observing(parts, method, source, structured, on_rules)
    else:
        count = model.domain_sizes.sum(dtype=float)
        _check_size(count, f"the variables have {count:,.0f} states in all", _limits.TABLE_ENTRIES)
        parts = GraphVariables(model)
        source = cache(partial(GraphSource, model, parts))
        structured = cache(partial(StructuredGraph, model, parts, method, steps))
        work, arities = Workspace(Problem(model, ties="none")), []
        on_rules = partial(Refusal, "a factor graph has no rules")
    name, sweeps = check_method(method, "sum").name, tuning.LAYER_SWEEPS if steps is None else steps
    population = _lifted_cost(work) if name in ("auto", "exact", "bp") else math.inf

    if name == "auto" and isinstance(model, MLN) and model._theory.recursive:
        source()  # which refuses rules that are too wide, since no other engine would come near their answer

    def propagation() -> LayerEngine:
        return propagated(parts, source(), name, sweeps)

    engines = layer_planner.LayerEngines(
        source,
        lambda plan: Ground(parts, source(), LayerElimination(plan)),
        (lambda scans: GroundDiagram(parts, source(), scans, without_diagrams)) if diagrams else None,
        propagation,
        structured,
        on_rules,
    )
    engine = layer_planner.plan_layer(name, work, population, arities, engines)
    engine.search = WorldSearch(engine, model, source)
    return engine


def _with_masks_as_constraints(model: Model) -> Model | None:
    """A graph with -inf for each mask in its tables on several variables, or None if it has no such mask."""
    if isinstance(model, MLN) or is_traced(model.tables) or (hardened := harden(model)) is None:
        return None
    tables = [
        np.where(hard == -np.inf, -np.inf, own)
        if isinstance(group, Cardinality) or len(group._shape) > 1
        else own
        for group, own, hard in zip(model.factors, model.tables, hardened.model.tables, strict=True)  # pyright: ignore
    ]
    return None if all(map(np.array_equal, tables, model.tables)) else model.with_tables(tables)


def planned(
    model: Model, method: Any, inputs: tuple[str, ...], steps: int | None
) -> tuple[Model, LayerEngine]:
    """The model that a layer holds, and its engine.

    Diagrams and the convex bound see only -inf as a constraint. So where the default is not exact for a graph's masks,
    they become -inf, if some world avoids them.
    """
    engine = engine_for(model, method, inputs, steps)
    if engine.side == "exact" or check_method(method, "sum").name != "auto":
        return model, engine
    if (hard := _with_masks_as_constraints(model)) is None:
        return model, engine
    other = engine_for(hard, method, inputs, steps)
    with jax.core.eval_context():  # the layer may be built inside a trace
        tables = tuple(jnp.asarray(own, np.float32) for own in hard.tables)  # pyright: ignore
        is_possible = bool(other.ask("is_possible", Example(tables, {}, other.evidence, None)))
    return (hard, other) if is_possible else (model, engine)
