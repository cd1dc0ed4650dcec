"""Mini-bucket trees of the simplified model, laid out to guide a beam."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lifted_jax._arrays import Bools, Ints
from lifted_jax._buckets.beam import search
from lifted_jax._buckets.levels import SearchLevel, levels_of
from lifted_jax._buckets.ordering import best_orders
from lifted_jax._buckets.shifting import shifted
from lifted_jax._buckets.tree import BucketTree, eliminate
from lifted_jax._errors import unsatisfiable
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace

_FIRST_TREE = 4e6  # entries, if every bucket were as large as its largest
_FIRST_BEAM = 3e5  # nodes in all levels
_SHIFTING_SHARE, _LONGEST_SHIFTING = 0.05, 3.0  # of the time limit, and in seconds


@dataclass(frozen=True, eq=False)
class Guide:
    """A tree, its levels, and the most entries that one of its tables was allowed."""

    tree: BucketTree
    components: list[list[SearchLevel]]
    largest: float

    @property
    def states(self) -> int:
        """How many states are scored to extend one partial assignment through every level."""
        return max(sum(level.size for levels in self.components for level in levels), 1)

    @property
    def first_width(self) -> float:
        return _FIRST_BEAM / max(self.states, 300)


def guide_for(work: Workspace, maximised: Bools, largest: float | None, clock: Clock) -> Guide:
    """Builds a guide with these variables of the core maximised. With no `largest` it is small, and is kept."""
    simplified = work.simplified(clock)
    graph, potentials, rounding = simplified.graph, simplified.potentials, 0.0
    if largest is None:
        small = max(min(_FIRST_TREE, work.problem.max_entries or math.inf) / (1 + graph.tables), 1.0)
        key = f"first guide {maximised.all()}"
        return work.once(key, lambda: guide_for(work, maximised, small, clock), shared=False)
    if work.task != "sum":
        seconds = min(_SHIFTING_SHARE * clock.limit, _LONGEST_SHIFTING)
        potentials, rounding = work.once(
            "shifted", lambda: shifted(graph, simplified.potentials, seconds, clock), shared=False
        )
    given = graph, maximised, work.problem.seed, min(0.01 * clock.limit, 1.0), clock
    rank = work.once(f"core order {maximised.all()}", lambda: best_orders(*given)[1].rank, shared=False)
    tree = eliminate(graph, potentials, rank, maximised, clock, largest=largest)
    if tree.value == -math.inf:
        raise unsatisfiable()
    tree = replace(tree, allowance=tree.allowance + rounding)
    return Guide(tree, levels_of(tree, only_maximised=work.task != "sum"), largest)


def likely_worlds(work: Workspace, clock: Clock) -> Ints:
    """What a narrow beam finds with every variable maximised: one column, or none after a dead end."""
    count = len(work.simplified(clock).graph.sizes)
    own = guide_for(work, np.ones(count, bool), None, clock)
    found = search(own.tree, own.components, math.ceil(own.first_width), 1, work.rng(), clock, -math.inf)
    if found.states is None:
        return np.zeros((count, 0), np.int64)
    return own.tree.complete(found.states, None, clock)[0].astype(np.int64)
