"""The engine for a model and a method. By default it is exact where a step is cheap."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from lifted_jax import _limits
from lifted_jax._errors import LimitError, Refusal, within_limits
from lifted_jax._layers.elimination import LayerElimination
from lifted_jax._layers.engine import LayerEngine
from lifted_jax._layers.ground import Ground
from lifted_jax._layers.parts import GraphVariables, Predicates
from lifted_jax._layers.propagation import LayerPropagation
from lifted_jax._layers.sources import GraphSource, NetworkSource
from lifted_jax._layers.structured import Structured, StructuredGraph, StructuredNetwork
from lifted_jax._methods import planner
from lifted_jax._methods.catalogue import check_method
from lifted_jax._methods.exact.traced_plans import TracedPlan
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Problem, Workspace


def _without_soft_evidence(model: MLN, names: tuple[str, ...]) -> MLN:
    def others(by_name: Any) -> dict:
        return {name: own for name, own in by_name.items() if name not in names}

    theory = model._theory
    theory = replace(theory, soft_atoms=others(theory.soft_atoms), soft_offsets=others(theory.soft_offsets))
    return model._with(_theory=theory, _log_odds=others(model._log_odds)).with_weights(model.weights)


def _lifted_cost(model: Model) -> float:
    """The entries that grounding would list, of the formulas that can stay first-order."""
    population = Workspace(Problem(model, ties="none")).population(Clock(math.inf))
    return population.cost(None) if population else 0


def _if_exact(structured: Callable[[], Structured], most: float) -> LayerEngine | Refusal:
    found = structured()
    return found if found.sums_exactly and found.cost <= most else Refusal("no small structure is exact")


def _check_size(count: float, what: str, limit: int) -> None:
    if count > limit:
        raise LimitError(f"{what}, and a layer's limit is {limit:,}; use smaller domains")


def engine_for(model: Model, method: Any, inputs: tuple[str, ...], steps: int | None) -> LayerEngine:
    if isinstance(model, MLN):
        model = _without_soft_evidence(model, inputs)
        parts = Predicates(Atoms(model._theory))
        count = sum(math.prod(parts.family(predicate).shape) for predicate in set(inputs))
        _check_size(count, f"the inputs ({', '.join(inputs)}) have {count:,} atoms", _limits.LISTED_ATOMS)
        source = cache(partial(NetworkSource, model, parts))
        structured = cache(partial(StructuredNetwork, model, parts, inputs, method, steps))
    else:
        count = model.domain_sizes.sum(dtype=float)
        _check_size(count, f"the variables have {count:,.0f} states in all", _limits.TABLE_ENTRIES)
        parts = GraphVariables(model)
        source = cache(partial(GraphSource, model, parts))
        structured = cache(partial(StructuredGraph, model, parts, method, steps))
    name, sweeps = check_method(method, "sum").name, tuning.LAYER_SWEEPS if steps is None else steps
    population = _lifted_cost(model) if name in ("auto", "exact", "bp") else math.inf
    if population > tuning.GROUNDED_POPULATION:
        return structured()
    if name != "bp":
        found = planner.plan_layer(
            population, lambda: source().network, partial(_if_exact, structured), name == "exact"
        )
        if isinstance(found, TracedPlan):
            return Ground(parts, source(), LayerElimination(found))
        if not isinstance(found, Refusal):
            return found
    if name == "exact":
        return structured()
    found = within_limits(lambda: Ground(parts, source(), LayerPropagation(source().network, sweeps)))
    return structured() if isinstance(found, Refusal) else found
