"""The default method: exact where that fits the time, and else a portfolio of bounds.

It imports the solvers that need JAX only when it comes to them.
"""

import contextlib
from dataclasses import dataclass
from typing import Any, ClassVar

from lifted_jax._errors import LimitError
from lifted_jax._methods.exact.cardinality import CountingTreeSolver, has_cardinality
from lifted_jax._methods.exact.counting import Counting
from lifted_jax._methods.exact.elimination import ORDERED_ENTRIES, Elimination
from lifted_jax._methods.exact.method import quick_to_ground
from lifted_jax._methods.exact.mini_buckets import MiniBucketPasses
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Method, Solver, Stage

_LOWER_SHARE = 0.4
_COUNTED_BUDGETS = 10  # an entry of a plan is this much cheaper than one of a bound, which must be optimised


def _has_counts(work: Workspace) -> bool:
    return has_cardinality(work.model) and work.task != "mmap"


def _exact(work: Workspace, clock: Clock) -> list[Solver]:
    elimination = Elimination(timely=True)
    if _has_counts(work):
        return [CountingTreeSolver(), elimination]
    if work.atoms is None:
        return [MiniBucketPasses(), elimination]
    counting = Counting(timely=True)
    return [elimination, counting] if quick_to_ground(work, clock) else [counting, elimination]


def _bounds(work: Workspace, clock: Clock) -> list[Solver]:
    with clock.timing(None):
        from lifted_jax._methods.belief_propagation.method import Propagation
        from lifted_jax._methods.decomposition.method import WMB
        from lifted_jax._methods.hierarchy.cardinality import CardinalityHierarchy
        from lifted_jax._methods.hierarchy.solver import HierarchySolver
        from lifted_jax._methods.mean_field.solver import MeanFieldSolver
        from lifted_jax._methods.search.gibbs import Gibbs
        from lifted_jax._methods.spectral.solver import SpectralSolver

    if _has_counts(work):
        return [CardinalityHierarchy(required=True)]
    solvers = WMB().uppers(work)
    if work.task != "mmap":
        solvers.append(SpectralSolver())
    if work.task == "map" and work.groundable(clock) and work.graph(clock).cost <= ORDERED_ENTRIES:
        solvers.append(HierarchySolver())
    if work.task == "sum" and work.groundable(clock):
        solvers += [Propagation(brief=True), Gibbs()]
    return [*solvers, MeanFieldSolver(share=_LOWER_SHARE, gives_marginals=True, even_if_constrained=False)]


@dataclass(frozen=True)
class Auto(Method):
    name: ClassVar[str] = "auto"

    def stages(self) -> list[Stage]:
        return [_exact, _bounds]

    def finest(self, work: Workspace, budget: int, clock: Clock) -> tuple[Solver, Any]:
        from lifted_jax._methods.decomposition.method import WMB

        # Unless the weights are known, nothing shows whether signed terms will cancel.
        counting = Counting(signed=work.problem.ties != "none")
        with contextlib.suppress(LimitError):
            if not quick_to_ground(work, clock):
                plan = counting.init(work, clock)
                if plan.program.cost <= _COUNTED_BUDGETS * budget:
                    return counting, plan
        return WMB().finest(work, budget, clock)
