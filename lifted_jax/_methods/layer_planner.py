"""The planner's rule for a layer, which chooses an engine, exact or not, by the cost of a step."""

import math
from collections.abc import Callable, Collection
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from lifted_jax._errors import Refusal, combined, within_limits
from lifted_jax._methods.exact.traced_plans import TracedPlan, traced_diagram, traced_plan
from lifted_jax._methods.planner import first
from lifted_jax._methods.rules import stage as rules
from lifted_jax._program.diagram_factors import NEVER
from lifted_jax._program.levels import Scans
from lifted_jax._program.network import Network
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace


def _cheap_entries(network: Network) -> float:
    return max(tuning.LAYER_ENTRIES, tuning.LAYER_SWEEPS * network.entries)


def _cheap_steps(network: Network, insists: bool) -> TracedPlan | Refusal:
    """An elimination that costs a layer's step little, or no more than the sweeps that would replace it."""
    found = traced_plan(network, _cheap_entries(network))
    # Sweeps lose much of what a function says, so those are worth a long program.
    if isinstance(found, Refusal) or insists or network.functions or found.whole.length <= tuning.LAYER_STEPS:
        return found
    return Refusal("exact elimination would take too long to compile")


class LayerEngines(NamedTuple):
    """The ways to build a layer's engines. Each is called only if its engine is tried.

    Attributes:
        source: Grounds the model, and gives its `network`, its `forms` and its `fixed_tables`.
        diagram: None if the constraints may change from call to call.
        structure: The engine on the model's structure, exact or not.
        contraction: Mean field on contracted rules.
    """

    source: Callable[[], Any]
    elimination: Callable[[TracedPlan], Any]
    diagram: Callable[[Scans], Any] | None
    propagation: Callable[[], Any]
    structure: Callable[[], Any]
    contraction: Callable[[], Any]


def _ground_layer(engines: LayerEngines, insists: bool, is_dear: bool) -> Any:
    """The engine on an elimination or on a diagram, whichever has the quicker step, or a refusal."""
    source = engines.source()
    network = source.network
    found = traced_plan(network, tuning.LAYER_EXACT_ENTRIES) if is_dear else _cheap_steps(network, insists)
    entries = math.inf if isinstance(found, Refusal) else found.whole.run_cost
    # Elimination lets a graph's constraints train and change, which is worth more than a quicker step.
    enough = _cheap_entries(network) if source.fixed_tables else max(tuning.LAYER_TRIFLE, 2 * network.entries)
    if engines.diagram and entries > enough:
        forms, wide = source.forms(), [group.scopes.shape[1] > 1 for group in network.groups]
        forbids = any(own is not None and (own == NEVER).any() for own in compress(forms, wide))
        if forbids or network.functions or any(group.counts for group in network.groups):
            scans = traced_diagram(network, forms, tuning.LAYER_EXACT_ARCS if is_dear else tuning.LAYER_ARCS)
            most = math.inf if is_dear else tuning.ARC_ENTRIES * _cheap_entries(network)
            if isinstance(scans, Refusal):
                found = combined([found, scans]) if isinstance(found, Refusal) else found
            elif scans.cost < min(entries / tuning.ARC_ENTRIES, most):
                return engines.diagram(scans)
    return found if isinstance(found, Refusal) else engines.elimination(found)


def _exact_layer(population: float, engines: LayerEngines, insists: bool) -> Any:
    """A layer's exact engine, or a refusal. It `insists` if no approximate engine may follow."""
    is_small = population <= tuning.SMALL_POPULATION

    def structure() -> Any:
        found, most = engines.structure(), tuning.LAYER_ENTRIES if insists and is_small else math.inf
        return found if found.sums_exactly and found.cost <= most else Refusal("no small structure is exact")

    ground, lifted = [partial(_ground_layer, engines, insists, False)], [structure] * bool(population)
    dear = [partial(_ground_layer, engines, insists, True)] * insists
    if population > tuning.GROUNDED_POPULATION:
        ground = dear = []
    elif not population and insists:
        ground = []  # nothing would come between the two searches for an order
    return first(map(within_limits, [*ground, *lifted, *dear] if is_small else [*lifted, *ground, *dear]))


def plan_layer(
    method: str, work: Workspace, population: float, arities: Collection[int], engines: LayerEngines
) -> Any:
    """The engine of a layer, which is built once and stepped for hours, so that only a step's cost counts.

    Args:
        population: The ground entries of the formulas that can stay first-order.
        arities: Of the inputs. One of two or more can state any graph, and so leaves nothing to lift.
    """
    is_groundable = population <= tuning.GROUNDED_POPULATION

    def exact() -> Any:
        return _exact_layer(population, engines, method == "exact")

    def contraction(even_if_loose: bool) -> Any:
        found = engines.contraction()
        is_unfit = not isinstance(found, Refusal) and found.is_loose and not even_if_loose
        return Refusal("the ground model has a closer mean field") if is_unfit else found

    sweeps = [engines.propagation] * is_groundable
    joins = method in ("auto", "mean-field") and rules.suits(work, Clock(math.inf))
    order: list[Callable[[], Any]] = {"exact": [exact], "bp": sweeps}.get(method, [])
    if method == "mean-field":
        order = [partial(contraction, joins)] * bool(joins or arities)
    elif method == "auto":
        is_large = joins and population > tuning.CONTRACTED_POPULATION
        early = [partial(contraction, not is_groundable)] * is_large
        order = [
            *early * (max(arities, default=0) > 1),
            exact,
            *early,
            *sweeps,
            *[partial(contraction, True)] * joins,
        ]
    found = first(map(within_limits, order))
    return engines.structure() if isinstance(found, Refusal) else found
