"""The engine for a model and a method. By default it is exact where a step is cheap."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

from lifted_jax import _limits
from lifted_jax._errors import LimitError, Refusal, within_limits
from lifted_jax._layers.elimination import elimination_of
from lifted_jax._layers.engine import LayerEngine
from lifted_jax._layers.ground import Ground
from lifted_jax._layers.parts import GraphVariables, Parts, Predicates
from lifted_jax._layers.propagation import LayerPropagation
from lifted_jax._layers.sources import GraphSource, NetworkSource, TableSource
from lifted_jax._layers.structured import StructuredGraph, StructuredNetwork
from lifted_jax._methods import planner
from lifted_jax._methods.catalogue import check_method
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


def _eliminated(parts: Parts, source: Callable[[], TableSource], name: str) -> LayerEngine | Refusal:
    """Elimination of the layer's own network, in which a rule that fixes a value is a lookup."""
    network = source().network
    cheap = max(tuning.LAYER_ENTRIES, tuning.LAYER_SWEEPS * network.entries)
    most = tuning.LAYER_EXACT_ENTRIES if name == "exact" else cheap
    found = elimination_of(network, most)
    if found is None:
        return Refusal(f"exact elimination needs over {most:,.0f} table entries")
    # Sweeps lose much of what a function says, so those are worth a long program.
    if name != "exact" and found.whole.length > tuning.LAYER_STEPS and not network.functions:
        return Refusal("exact elimination would take too long to compile")
    return Ground(parts, source(), found)


def _propagated(parts: Parts, source: Callable[[], TableSource], sweeps: int) -> LayerEngine:
    return Ground(parts, source(), LayerPropagation(source().network, sweeps))


def _if_exact(structured: Callable[[], LayerEngine]) -> LayerEngine | Refusal:
    return structured() if structured().sums_exactly else Refusal("the planner has no exact structure")


def _engines(
    model: Model,
    parts: Parts,
    name: str,
    sweeps: int,
    source: Callable[[], TableSource],
    structured: Callable[[], LayerEngine],
) -> Iterator[LayerEngine | Refusal]:
    """The engines that may go before the method's own structure, the best first."""
    cost = _lifted_cost(model) if name in ("auto", "exact", "bp") else math.inf
    if cost > tuning.GROUNDED_POPULATION:
        return
    if name != "bp":
        exact = [partial(_eliminated, parts, source, name), *[partial(_if_exact, structured)] * bool(cost)]
        yield from map(within_limits, exact if cost <= tuning.SMALL_POPULATION else reversed(exact))
    if name != "exact":
        yield within_limits(_propagated, parts, source, sweeps)


def _check_size(count: float, what: str, limit: int) -> None:
    if count > limit:
        raise LimitError(f"{what}, and a layer's limit is {limit:,}; use smaller domains")


def engine_for(model: Model, method: Any, inputs: tuple[str, ...], steps: int | None) -> LayerEngine:
    if isinstance(model, MLN):
        model = _without_soft_evidence(model, inputs)
        parts = Predicates(Atoms(model._theory))
        count = sum(math.prod(parts.family(predicate).shape) for predicate in set(inputs))
        _check_size(count, f"the inputs ({', '.join(inputs)}) have {count:,} atoms", _limits.LISTED_ATOMS)
        source = partial(NetworkSource, model, parts)
        structured = cache(partial(StructuredNetwork, model, parts, inputs, method, steps))
    else:
        count = model.domain_sizes.sum(dtype=float)
        _check_size(count, f"the variables have {count:,.0f} states in all", _limits.TABLE_ENTRIES)
        parts = GraphVariables(model)
        source = partial(GraphSource, model, parts)
        structured = cache(partial(StructuredGraph, model, parts, method, steps))
    name, sweeps = check_method(method, "sum").name, tuning.LAYER_SWEEPS if steps is None else steps
    found = planner.first(_engines(model, parts, name, sweeps, cache(source), structured))
    return structured() if isinstance(found, Refusal) else found
