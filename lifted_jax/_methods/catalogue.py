"""The methods by the names that the command line uses."""

import dataclasses
import pkgutil
from typing import Any

from lifted_jax._errors import InputError, argument, shown
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import TASKS, Workspace
from lifted_jax._solve.solver import Method, Solver

# Most of these load JAX, so each is imported when it is named.
METHODS = {
    "auto": "auto:Auto",
    "gdd": "decomposition.method:GDD",
    "wmb": "decomposition.method:WMB",
    "hierarchy": "hierarchy.method:Hierarchy",
    "exact": "exact.method:Exact",
    "search": "search.method:Search",
    "bp": "belief_propagation.method:BeliefPropagation",
    "mean-field": "mean_field.method:MeanField",
    "spectral": "spectral.method:Spectral",
}


def _method_class(name: str) -> Any:
    return pkgutil.resolve_name(f"{__package__}.{METHODS[name]}")


def _options(name: str) -> set[str]:
    return {field.name for field in dataclasses.fields(_method_class(name))}


def check_method(method: Any, task: str) -> Method:
    """The plain record behind a user's method, or its name, if it can do the task."""
    method = "auto" if method is None else method
    method = make_method(method) if isinstance(method, str) else getattr(method, "_plain", method)
    if not isinstance(method, Method):
        raise InputError(
            f'the method must be a name such as "bp", or an object such as lifted_jax.GDD(), not {shown(method)}'
        )
    if task not in TASKS:
        raise InputError(f"unknown task {shown(task)}; choose one of {', '.join(TASKS)}")
    if task not in method.tasks:
        raise InputError(
            f"the method {method.name} cannot do the task {task}; it does {', '.join(method.tasks)}"
        )
    return method


def make_method(name: str, **options: Any) -> Method:
    """Builds a method from its name.

    Options that are None are left at their defaults. `auto` has none, so with any it means `wmb`.
    """
    if name not in METHODS:
        raise InputError(f"unknown method {shown(name)}; choose one of {', '.join(METHODS)}")
    given = {key: value for key, value in options.items() if value is not None}
    chosen = "wmb" if name == "auto" and given else name
    for key in given.keys() - _options(chosen):
        takers = [other for other in METHODS if key in _options(other)]
        raise InputError(
            f"{argument(key)} does not apply to the method {name}; it is for {', '.join(takers)}"
        )
    return _method_class(chosen)(**given)


def finest(method: Method, work: Workspace, budget: int, clock: Clock) -> tuple[Solver, Any]:
    """The method's finest structure or, if it has none of its own, a mini-bucket tree."""
    return method.finest(work, budget, clock) or _method_class("wmb")().finest(work, budget, clock)
