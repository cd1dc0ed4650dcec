"""The default method: exact where that fits the time, and else search and a portfolio of bounds.

It imports the solvers that need JAX only when it comes to them.
"""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from lifted_jax._buckets.ordering import bandwidth
from lifted_jax._errors import LimitError
from lifted_jax._methods.counts.choosing import (
    count_solvers,
    finest_counts,
    has_nested_counts,
    only_counts_serve,
)
from lifted_jax._methods.exact.cardinality import CountingTreeSolver, has_cardinality
from lifted_jax._methods.exact.counting import Counting
from lifted_jax._methods.exact.elimination import ORDERED_ENTRIES, Elimination, is_quick, worth_ordering
from lifted_jax._methods.exact.forest import Forest, is_large_forest
from lifted_jax._methods.exact.junction import junction_if_known, junction_if_small
from lifted_jax._methods.exact.method import quick_to_ground
from lifted_jax._methods.exact.tensors import Contraction
from lifted_jax._methods.exclusion.solver import Exclusion
from lifted_jax._methods.messages.cuts import MinimumCut
from lifted_jax._methods.messages.tables import is_large
from lifted_jax._methods.search.beams import FirstBeam, MarginalBeams
from lifted_jax._methods.search.method import searches
from lifted_jax._methods.search.spins import BinaryAnnealing
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import table_seconds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Method, Solver, Stage

_LOWER_SHARE = 0.4
_CONTRACTION_PART = 0.6  # of the time left
_PASS_SHARE = 0.25  # of the time limit, for one pass of a search over the tables
_MANY_VARIABLES = 10_000
_NARROW = 24  # a bandwidth at which elimination may well fit
_QUICK_SECONDS = 3.0  # for exact marginals, before estimates are tried
_CHECKED_TABLES = 5000  # at most, in a model whose belief propagation is checked by sampling
_GIBBS_ROUNDS = 25  # if beams can follow. Chains that need more are caught in modes, which they weigh wrongly
_COUNTED_BUDGETS = 10  # an entry of a plan is this much cheaper than one of a bound, which must be optimised


def _has_counts(work: Workspace) -> bool:
    return has_cardinality(work.model) and work.task != "mmap"


def _counting_first(work: Workspace, clock: Clock) -> list[Solver]:
    """A large network is grounded only if counting fails."""
    return [] if quick_to_ground(work, clock) else [Counting(timely=True)]


def _counts_first(work: Workspace, clock: Clock) -> list[Solver]:
    return [] if _can_wait(work, clock) else count_solvers(work, clock)


def _counts_later(work: Workspace, clock: Clock) -> list[Solver]:
    return count_solvers(work, clock) if _can_wait(work, clock) else []


def _can_wait(work: Workspace, clock: Clock) -> bool:
    """Whether the exact methods that need no JAX are quick to try before counts of groups."""
    return quick_to_ground(work, clock) and not only_counts_serve(work, clock)


def _unless_counted(stage: Stage, work: Workspace, clock: Clock) -> Sequence[Solver]:
    return [] if only_counts_serve(work, clock) else stage(work, clock)


def is_slow_to_order(work: Workspace, clock: Clock) -> bool:
    """Whether messages will give their bounds before an order could show if elimination fits."""
    if _has_counts(work) or not is_large(work, clock) or not worth_ordering(work, clock):
        return False
    return len(work.folded(clock)[0].sizes) > _MANY_VARIABLES and not _is_narrow(work, clock)


def _is_narrow(work: Workspace, clock: Clock) -> bool:
    return work.once("band", lambda: bandwidth(work.folded(clock)[0])) <= _NARROW


def is_quick_to_search(work: Workspace, clock: Clock) -> bool:
    try:
        return work.narrow(clock).tables * table_seconds(clock) <= _PASS_SHARE * clock.limit
    except LimitError:  # the bounds may still lift it
        return False


def _is_slow_to_eliminate(work: Workspace, clock: Clock) -> bool:
    """Whether exact methods will be tried although they need long, so that quicker ones should go first."""

    def decide() -> bool:
        if _has_counts(work) or is_large_forest(work, clock) or is_slow_to_order(work, clock):
            return False
        return worth_ordering(work, clock) and not is_quick(work, clock) and is_quick_to_search(work, clock)

    return work.once("slow to eliminate", decide, shared=False)


def _exact(work: Workspace, clock: Clock, most_seconds: float = math.inf) -> list[Solver]:
    elimination = Elimination(timely=True, most_seconds=most_seconds)
    if _has_counts(work):
        return [CountingTreeSolver(), elimination]
    if is_large_forest(work, clock):
        return [Forest()]
    if is_slow_to_order(work, clock):
        return []
    counting: list[Solver] = [Counting(timely=True)] if work.atoms and quick_to_ground(work, clock) else []
    if not _is_slow_to_eliminate(work, clock):
        return [elimination, *counting]
    contraction = (
        [Contraction(part=_CONTRACTION_PART, most_seconds=most_seconds)] if work.task == "sum" else []
    )
    meanwhile = [*_propagation(work, clock), FirstBeam()] if work.problem.until == "gap" else []
    return [*counting, *meanwhile, *contraction, elimination]


def _cut(work: Workspace, clock: Clock) -> list[Solver]:
    return [MinimumCut()] if work.task == "map" and not _has_counts(work) and work.pairwise(clock) else []


def _cliques(work: Workspace, clock: Clock) -> list[Solver]:
    return [Exclusion()] if work.task == "sum" and not _has_counts(work) and work.pairwise(clock) else []


def _cliques_first(work: Workspace, clock: Clock) -> list[Solver]:
    return _cliques(work, clock) if work.task == "sum" and _is_slow_to_eliminate(work, clock) else []


def _cliques_later(work: Workspace, clock: Clock) -> list[Solver]:
    return [] if _is_slow_to_eliminate(work, clock) else _cliques(work, clock)


def _propagation(work: Workspace, clock: Clock) -> list[Solver]:
    """On a large pairwise model it has marginals long before a beam, whose first are those of one mode."""
    if work.task != "sum" or not is_large(work, clock):
        return []
    with clock.timing(None):
        from lifted_jax._methods.messages.bethe import DensePropagation
        from lifted_jax._methods.messages.modes import Weighing
    return [Weighing(propagator=DensePropagation(brief=True))]


def _messages(work: Workspace, clock: Clock) -> list[Solver]:
    if _has_counts(work) or not is_large(work, clock):
        return []
    with clock.timing(None):
        from lifted_jax._methods.messages.labelling import DenseStars
        from lifted_jax._methods.messages.reweighted import Reweighted
    propagation = [] if _is_slow_to_eliminate(work, clock) else _propagation(work, clock)
    solvers = [DenseStars()] if work.task == "map" else [*propagation, Reweighted()]
    postponed = [Elimination(timely=True)] if is_slow_to_order(work, clock) else []
    return [*solvers, *postponed]


def _searches(work: Workspace, clock: Clock) -> list[Solver]:
    if _has_counts(work) or not work.groundable(clock):
        return []
    if is_quick_to_search(work, clock):
        return searches(work, clock)
    return [BinaryAnnealing()] if work.task == "map" else []


def _bounds(work: Workspace, clock: Clock) -> list[Solver]:
    with clock.timing(None):
        from lifted_jax._methods.belief_propagation.method import Propagation
        from lifted_jax._methods.decomposition.method import WMB
        from lifted_jax._methods.hierarchy.cardinality import CardinalityHierarchy
        from lifted_jax._methods.hierarchy.solver import HierarchySolver
        from lifted_jax._methods.mean_field.solver import MeanFieldSolver
        from lifted_jax._methods.messages.modes import Weighing
        from lifted_jax._methods.search.gibbs import Gibbs
        from lifted_jax._methods.spectral.solver import SpectralSolver

    if _has_counts(work):
        return [CardinalityHierarchy(required=True)]
    # A large pairwise model has had its star updates.
    solvers: list[Solver] = [WMB().upper()] if is_large(work, clock) else WMB().uppers(work, clock)
    if work.task != "mmap":
        solvers.append(SpectralSolver())
    if work.task == "map" and work.groundable(clock) and work.graph(clock).cost <= ORDERED_ENTRIES:
        solvers.append(HierarchySolver())
    if work.task == "sum" and work.groundable(clock):
        solvers += [Weighing(propagator=Propagation(brief=True)), Gibbs()]
    return [*solvers, MeanFieldSolver(share=_LOWER_SHARE, gives_marginals=True, even_if_constrained=False)]


def _quickly_exact(work: Workspace, clock: Clock) -> list[Solver]:
    """A large network that is not narrow takes longer to order than its messages take to settle."""
    is_loopy = not _has_counts(work) and is_large(work, clock) and not is_large_forest(work, clock)
    return [] if is_loopy and not _is_narrow(work, clock) else _exact(work, clock, _QUICK_SECONDS)


def _estimates(work: Workspace, clock: Clock) -> list[Solver]:
    """Belief propagation can settle on a wrong answer, so samples check it where they are cheap."""
    if _has_counts(work) or not work.groundable(clock):
        return []
    with clock.timing(None):
        from lifted_jax._methods.belief_propagation.method import Propagation
        from lifted_jax._methods.messages.bethe import DensePropagation
        from lifted_jax._methods.messages.modes import Weighing
        from lifted_jax._methods.search.gibbs import MeasuredGibbs
    searched = is_quick_to_search(work, clock)
    trusted = not searched or work.narrow(clock).tables > _CHECKED_TABLES
    propagation = DensePropagation if is_large(work, clock) else Propagation
    gibbs = MeasuredGibbs(most_rounds=_GIBBS_ROUNDS if searched else math.inf)
    return [Weighing(propagator=propagation(brief=True, trusted=trusted)), gibbs]


def _nested_counts(work: Workspace, clock: Clock) -> list[Solver]:
    return count_solvers(work, clock) if has_nested_counts(work, clock) else []


def _beams(work: Workspace, clock: Clock) -> list[Solver]:
    suits = not _has_counts(work) and work.groundable(clock) and is_quick_to_search(work, clock)
    return [MarginalBeams()] if suits else []


def _last_resort(work: Workspace, clock: Clock) -> Sequence[Solver]:
    """The marginals of bounds."""
    counts = [] if has_nested_counts(work, clock) else count_solvers(work, clock)
    return counts or _unless_counted(_bounds, work, clock)


def _exact_budget(work: Workspace, budget: int, clock: Clock) -> int:
    """Raised for a model whose tables already pass it, if elimination takes little more than they do."""
    if work.problem.max_entries or work.population(clock):
        return budget
    cost = work.graph(clock).cost
    is_near = budget < cost <= ORDERED_ENTRIES and work.order(clock).entries <= 2 * cost
    return 2 * cost if is_near else budget


@dataclass(frozen=True)
class Auto(Method):
    name: ClassVar[str] = "auto"
    guesses: ClassVar[bool] = True

    def warm_stages(self) -> list[Stage]:
        return [junction_if_known]

    def stages(self) -> list[Stage]:
        exact = [partial(_unless_counted, stage) for stage in (_cut, _cliques_first, _exact)]
        bounding = [
            partial(_unless_counted, stage) for stage in (_cliques_later, _messages, _searches, _bounds)
        ]
        return [junction_if_small, _counting_first, _counts_first, *exact, _counts_later, *bounding]

    def stages_for_marginals(self) -> list[Stage]:
        """Each stage is reached only if the marginals of those before it have not settled."""
        ground = _quickly_exact, _cliques, _estimates, _exact, _beams
        return [
            junction_if_small,
            _counting_first,
            _nested_counts,
            *(partial(_unless_counted, stage) for stage in ground),
            _last_resort,
        ]

    def finest(self, work: Workspace, budget: int, clock: Clock) -> tuple[Solver, Any]:
        from lifted_jax._methods.decomposition.method import WMB

        # Unless the weights are known, nothing shows whether signed terms will cancel.
        counting = Counting(signed=work.problem.ties != "none")
        with contextlib.suppress(LimitError):
            if not quick_to_ground(work, clock):
                plan = counting.init(work, clock)
                if plan.program.cost <= _COUNTED_BUDGETS * budget:
                    return counting, plan
        # Structures on counts each need a program of their own.
        counts = None if work.problem.stacked else finest_counts(work, clock)
        return counts or WMB().finest(work, _exact_budget(work, budget, clock), clock)
