"""The stage that lets any method take a model with a few wide counts at its full strength."""

from collections.abc import Sequence
from functools import partial

from lifted_jax._methods.exact.cardinality import states_counts
from lifted_jax._methods.lagrangian.solver import Lagrangian
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Solver, Stage


def _on_tables(stages: Sequence[Stage], work: Workspace, clock: Clock) -> list[Solver]:
    return [Lagrangian(stages=stages)] if states_counts(work, clock) else []


def with_lines(*stages: Stage) -> list[Stage]:
    """A method's stages, which on a model with counts first run on its tables, with a line in place of each count."""
    return [partial(_on_tables, stages), *stages]
