"""The engine for a model and a method. By default it is exact where a step is cheap."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

from lifted_jax import _limits
from lifted_jax._errors import LimitError
from lifted_jax._layers.elimination import elimination_of
from lifted_jax._layers.engine import Engine
from lifted_jax._layers.ground import Ground
from lifted_jax._layers.parts import Parts, Predicates, Variables
from lifted_jax._layers.propagation import Propagation
from lifted_jax._layers.sources import GraphSource, NetworkSource, Source
from lifted_jax._layers.structured import StructuredGraph, StructuredNetwork
from lifted_jax._methods.catalogue import check_method
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Problem, Workspace

_SWEEPS = 30  # of belief propagation, by default
_CHEAP = 1_000_000  # entries in one example's elimination, or as many as the sweeps would read
_SHORT = 100  # steps in its program, which take some seconds to compile
_MOST_EXACT = 100_000_000  # entries, if the method is `Exact`
_SMALL_POPULATION = 100_000  # ground entries, up to which elimination is tried before a lifted structure
_MOST_GROUND = 4_000_000  # entries of a population that is grounded at all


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


def _eliminated(parts: Parts, source: Source, name: str) -> Engine | None:
    network = source.network
    if name == "exact":
        plan = elimination_of(network, _MOST_EXACT)
    elif plan := elimination_of(network, max(_CHEAP, _SWEEPS * network.entries)):
        # Sweeps lose much of what a function says, so those are worth a long program.
        plan = plan if plan.whole.length <= _SHORT or network.functions else None
    return plan and Ground(parts, source, plan)


def _engines(
    model: Model,
    parts: Parts,
    name: str,
    sweeps: int,
    source: Callable[[], Source],
    structured: Callable[[], Engine],
) -> Iterator[Callable[[], Engine | None]]:
    """The ways to build one, the best first. Each may give none, or meet a limit."""
    cost = _lifted_cost(model) if name in ("auto", "exact", "bp") else math.inf
    if cost <= _MOST_GROUND and name != "bp":
        yield lambda: _eliminated(parts, source(), name) if cost <= _SMALL_POPULATION else None
        yield lambda: structured() if cost and structured().side == "exact" else None
        yield lambda: _eliminated(parts, source(), name) if cost > _SMALL_POPULATION else None
    if cost <= _MOST_GROUND and name != "exact":
        yield lambda: Ground(parts, source(), Propagation(source().network.with_counters(), sweeps))


def _check_size(count: float, what: str, limit: int) -> None:
    if count > limit:
        raise LimitError(f"{what}, and a layer's limit is {limit:,}; use smaller domains")


def engine_for(model: Model, method: Any, inputs: tuple[str, ...], steps: int | None) -> Engine:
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
        parts = Variables(model)
        source = partial(GraphSource, model, parts)
        structured = cache(partial(StructuredGraph, model, parts, method, steps))
    name, sweeps = check_method(method, "sum").name, _SWEEPS if steps is None else steps
    for build in _engines(model, parts, name, sweeps, cache(source), structured):
        with contextlib.suppress(LimitError):
            if engine := build():
                return engine
    return structured()
