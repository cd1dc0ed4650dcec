"""The method `exact`. It loads JAX only for a lifted plan's marginals, a large forest or a structure."""

from dataclasses import dataclass
from typing import Any, ClassVar

from lifted_jax._errors import LimitError, all_refused
from lifted_jax._methods.counts.choosing import exact_counts, only_counts_serve
from lifted_jax._methods.exact.counting import Counting
from lifted_jax._methods.exact.elimination import Elimination, is_quick, seconds_needed
from lifted_jax._methods.exact.forest import Forest, is_large_forest
from lifted_jax._methods.exact.junction import junction_if_known, junction_if_small
from lifted_jax._methods.exact.tensors import Contraction, ContractionStructure
from lifted_jax._methods.messages.tables import is_asymmetric
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Method, Solver, Stage

_FEW_GROUNDINGS = 5000
_LOADING_SECONDS = 1.5  # about the least that importing JAX and compiling take
_LARGE_FOREST = 5000  # variables


def quick_to_ground(work: Workspace, clock: Clock) -> bool:
    """Whether grounding and eliminating is quicker than compiling a lifted plan."""
    if work.atoms is None:
        return True
    theory = work.atoms.theory
    if sum(theory.assignments(formula) for formula in theory.formulas) > _FEW_GROUNDINGS:
        return False
    try:
        seconds = seconds_needed(work, clock)
        return seconds < _LOADING_SECONDS or seconds < Counting().init(work, clock).seconds(clock)
    except LimitError:  # only one way is open, so their order does not matter
        return True


def _counting_if_slow_to_ground(work: Workspace, clock: Clock) -> list[Solver]:
    return [] if quick_to_ground(work, clock) else [Counting()]


def _nested_counts(work: Workspace, clock: Clock) -> list[Solver]:
    """Small models are left to elimination, which needs no JAX."""
    small = quick_to_ground(work, clock) and not only_counts_serve(work, clock)
    return [] if small else exact_counts(work, clock)


def _contraction(work: Workspace, clock: Clock) -> list[Solver]:
    return [Forest()] if is_large_forest(work, clock) else []


def _contraction_if_asymmetric(work: Workspace, clock: Clock) -> list[Solver]:
    return _contraction(work, clock) if is_asymmetric(work, clock) else []


def _forest(work: Workspace, clock: Clock) -> list[Solver]:
    try:
        if work.task != "sum" or len(work.graph(clock).sizes) <= _LARGE_FOREST:
            return []
    except LimitError:  # elimination gives the reason
        return []
    with clock.timing(None):
        from lifted_jax._methods.decomposition.unrelaxed import LiftedForest
    return [LiftedForest()]


def _others(work: Workspace, clock: Clock) -> list[Solver]:
    counting: list[Solver] = [Counting()] if work.atoms and quick_to_ground(work, clock) else []
    try:
        contracts = work.task == "sum" and not is_quick(work, clock)
    except LimitError:  # elimination gives the reason
        contracts = False
    return [*counting, Contraction(), Elimination()] if contracts else [Elimination(), *counting]


@dataclass(frozen=True)
class Exact(Method):
    name: ClassVar[str] = "exact"

    def warm_stages(self) -> list[Stage]:
        return [junction_if_known]

    def stages(self) -> list[Stage]:
        forests = [_contraction_if_asymmetric, _forest, _contraction]
        return [
            junction_if_small,
            _counting_if_slow_to_ground,
            _nested_counts,
            *forests,
            _others,
            exact_counts,
        ]

    def finest(self, work: Workspace, budget: int, clock: Clock) -> tuple[Solver, Any]:
        """A plan whose terms can cancel comes last, since other weights may cost it its precision."""
        from lifted_jax._methods.decomposition.unrelaxed import EliminationCircuit

        def ways() -> Any:
            if not quick_to_ground(work, clock):
                yield Counting(signed=False)
            if not work.problem.stacked:  # or else each would need a program of its own
                yield from exact_counts(work, clock)
            yield from _forest(work, clock)
            if work.problem.stacked:
                yield EliminationCircuit()
            elif is_quick(work, clock):
                yield Elimination()
            else:
                yield from (ContractionStructure(), Elimination())
            if work.atoms:
                yield Counting()

        refusals = []
        for solver in ways():
            try:
                return solver, solver.init(work, clock)
            except LimitError as refusal:
                refusals.append(refusal)
        raise all_refused(refusals)
