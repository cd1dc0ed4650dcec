"""What a run takes from one on other evidence or weights. It takes no bound, and keeps no hold on that run."""

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.mln import MLN
from lifted_jax._models.theory import Theory
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.run import Run
from lifted_jax._solve.solver import Method, Saved

_NEAR = 0.3  # of the length of the model's values
# These forms of a Markov logic network hold none of its numbers. A factor graph's are tied by their values.
_WEIGHTLESS = "atoms", "stated", "ground", "population", "narrow", "folded", "orders", "band"


def warm_up(work: Workspace, method: Method, earlier: Run) -> Saved:
    """Gives a new workspace the forms that still serve, and returns the solvers' states if those do."""
    old, new = earlier.work.model, work.model
    if isinstance(old, MLN) != isinstance(new, MLN) or earlier.work.task != work.task:
        return {}
    work.known_order = earlier.work.order_by_key()
    if isinstance(old, FactorGraph) and isinstance(new, FactorGraph):
        if not _same_scopes(old, new):
            return {}
        work.take(earlier.work, ["small plan"])
        if old._observed != new._observed:
            return {}
    elif isinstance(old, MLN) and isinstance(new, MLN):
        if not _same_theory(old._theory, new._theory):
            return {}
        work.take(earlier.work, _WEIGHTLESS)
    work.starts_warm = earlier.method == method and _are_near(earlier.work.values, work.values)
    return earlier.portfolio.save() if work.starts_warm else {}


def _are_near(old: Floats, new: Floats) -> bool:
    """Whether two sets of a model's numbers are close.

    Parameters that were fitted to very different numbers are a worse start than none.
    """
    finite = np.isfinite(new)
    if not np.array_equal(finite, np.isfinite(old)):
        return False
    return bool(np.linalg.norm(new[finite] - old[finite]) <= _NEAR * np.linalg.norm(new[finite]))


def _same_theory(old: Theory, new: Theory) -> bool:
    """Whether a theory is unchanged.

    Equality overlooks the data's labels, and soft evidence that a mask has turned round.
    """
    return old == new and old.labels == new.labels and not (old.soft_negated or new.soft_negated)


def _same_scopes(old: FactorGraph, new: FactorGraph) -> bool:
    def structure(graph: FactorGraph) -> list:
        shapes = (table.shape for table in graph.tables)
        return [graph._sizes, *(group._scopes for group in graph.factors), *shapes]

    return structure(old) == structure(new)
