"""Whether a problem is a bipartite matching, and whether the general methods can add anything to its own solvers."""

import numpy as np

from lifted_jax._errors import Refusal, within_limits
from lifted_jax._methods.exclusion.graphs import graph_matching
from lifted_jax._methods.exclusion.matching import Matching
from lifted_jax._methods.exclusion.networks import network_matching
from lifted_jax._methods.rules import stage as rules
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Skipped


def _is_stars(model: Matching) -> bool:
    """Whether no edge has rivals at both ends. The choices are then independent, and other engines are exact."""
    row, column = model.graph.row, model.graph.column
    return not ((np.bincount(row)[row] > 1) & (np.bincount(column)[column] > 1)).any()


def matching_model(work: Workspace, clock: Clock) -> Matching | None:
    """The problem as a matching, if all of it is one."""

    def build() -> Matching | None:
        if isinstance(work.model, FactorGraph):
            found = graph_matching(work.model, clock)
        else:
            found = within_limits(network_matching, work, clock)
        return found if isinstance(found, Matching) and not _is_stars(found) else None

    is_plain = work.task != "mmap" and work.problem.ties != "none"
    return work.once("matching", build, shared=False) if is_plain else None


def is_matching(work: Workspace, clock: Clock) -> bool:
    return matching_model(work, clock) is not None


def is_large_matching(work: Workspace, clock: Clock) -> bool:
    """Whether it is a matching too dense for an exact engine, or with too many pairs of rival edges to list."""
    if (model := matching_model(work, clock)) is None:
        return False
    graph = model.graph
    rivals = sum(float(np.square(np.bincount(ends), dtype=float).sum()) for ends in (graph.row, graph.column))
    if model.states is not None:  # A ground table has all the states of its variables.
        rivals = max(rivals, graph.rows * model.widest)
    is_wide = graph.rows > tuning.EXACT_MATCHING_ROWS and 4 * len(graph.row) > graph.rows * graph.columns
    is_heavy = rivals > max(tuning.MATCHING_RIVALS, tuning.RIVALS_PER_EDGE * len(graph.row))
    return is_wide or is_heavy or bool(rules.others_add_nothing(work, clock))


def matching_suffices(work: Workspace, clock: Clock) -> list[Skipped]:
    """The last stage of a large matching, unless it is so narrow that an exact engine may follow."""
    if (model := matching_model(work, clock)) is None or not is_large_matching(work, clock):
        return []
    if work.task == "sum" and min(model.graph.rows, model.graph.columns) <= tuning.NARROW_MATCHING:
        return []
    return [Skipped("wmb", Refusal("the matching has too many pairs of rival edges"), is_last=True)]
