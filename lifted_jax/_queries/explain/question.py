"""The front door of explanations."""

from typing import Any

from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.model import Model, check_model
from lifted_jax._queries.explain.factors import explain_state, variable_and_state
from lifted_jax._queries.explain.formulas import explain_atom, ground_atom
from lifted_jax._queries.explain.neighbours import Neighbours
from lifted_jax._queries.explain.reasons import Explanation
from lifted_jax._queries.runs import Runs, in_time
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.result import Result


def explain(
    model: Model,
    atom: Any,
    result: Result | None = None,
    *,
    method: Any = None,
    time_limit: float = 60.0,
    seed: int = 0,
) -> Explanation:
    """The groundings that push an atom, largest first, each with its `nats`, `formula` and `grounding`.

    A grounding's push is its weight times how much likelier the atom makes it, with the other atoms independent
    and at their marginals. Where those are all evidence, no inference is run, and the nats add up to the atom's
    log-odds. An atom that is itself evidence is explained as if it were not.

    Args:
        atom: A ground atom, such as `"Smokes(Ann)"`. For a factor graph, a variable or `{variable: state}`.
        result: What `infer` gave for this model. Its marginals, or its best world, then spare a run.
        time_limit: Seconds for all the work. The other options are those of `infer`.
    """
    neighbours = Neighbours.of(model, Runs.of(model, method, time_limit, seed), result)
    return _explained(model, atom, neighbours)


def explain_from_evidence(model: Model, atom: Any, clock: Clock) -> Explanation:
    """The same reasons, or a refusal if they need inference."""
    check_model(model)
    return _explained(model, atom, Neighbours(model, None, None, clock))


def _explained(model: Model, atom: Any, neighbours: Neighbours) -> Explanation:
    with in_time("the reasons were not listed in time;"):
        if isinstance(model, FactorGraph):
            return explain_state(model, *variable_and_state(model, atom), neighbours)
        return explain_atom(model, ground_atom(model, atom), neighbours)


def check_atom(model: Model, atom: Any) -> None:
    """Refuses what `explain` cannot be asked."""
    variable_and_state(model, atom) if isinstance(model, FactorGraph) else ground_atom(model, atom)
