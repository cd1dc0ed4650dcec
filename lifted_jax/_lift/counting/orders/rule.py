"""Eliminating a two-variable model with a linear order, as the sum over the paths of a trellis."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from lifted_jax._arrays import Ints, join, starts
from lifted_jax._errors import LimitError
from lifted_jax._lift.counting.histograms import MULTINOMIAL_ROUNDINGS, log_multinomial
from lifted_jax._lift.counting.orders.axioms import Order
from lifted_jax._lift.counting.orders.cells import MOVE, Cells
from lifted_jax._lift.counting.orders.placing import Arcs, Placing
from lifted_jax._lift.counting.planner import Planner, Stuck
from lifted_jax._lift.counting.recursion import TooLong
from lifted_jax._lift.counting.slots import Slot
from lifted_jax._lift.counting.tape import Known, Tensor
from lifted_jax._lift.counting.trellis import DEAD, END, PathSum, Trellis
from lifted_jax._numerics import LOG_ZERO

_ARC_ENTRIES = 300  # making an arc in Python takes as long as this many table entries
_MOST_ARCS = 20_000_000
_MOST_CONSTANTS = 20_000
_LABEL, _COLUMN = "label", "column"


def count_along(order: Order, planner: Planner, ordered: set[int], observed: Mapping[Slot, int]) -> Tensor:
    """Eliminates all the planner's factors, and returns the scalar that is left.

    Args:
        order: The predicates of the order.
        planner: Its factors, its tallies and its tape.
        ordered: The clusters of the order's type.
        observed: The state of each orbit of the order's predicates that is evidence.
    """
    tape = planner.tape
    for factor in planner.factors:
        slots: Any = factor.axes
        variables = {variable for slot in slots for variable in slot.arguments}
        if len(variables) > 2 or any(cluster not in ordered for cluster, _ in variables):
            raise Stuck({slot.name for slot in slots})
    sizes = [planner.clusters[c].most * (c in ordered) for c in range(len(planner.clusters))]
    if sum(sizes) > _MOST_CONSTANTS:
        raise LimitError(f"counting along an order takes at most {_MOST_CONSTANTS:,} individuals")

    def charge(arcs: int) -> None:
        tape.clock.check()
        if arcs > min(planner.patience / _ARC_ENTRIES, _MOST_ARCS, tape.table_limit):
            raise TooLong("counting along the order needs too many table entries")

    # A cluster that is all evidence has no factor of its own, but its constants still take places.
    present = [
        tape.constant(Known((Slot("present", ((cluster, 0),)),), np.zeros(1))) for cluster in sorted(ordered)
    ]
    cells = Cells(order, [*planner.factors, *present], planner.tallies, observed, tape, planner.support)
    arcs = Arcs(charge)
    by_context = defaultdict(list)
    for start in cells.starts():
        by_context[start.context].append(start)
    for context, own in by_context.items():
        placing = Placing(order, cells, context, sizes, arcs)
        for start in own:
            placing.start(start.needs, start.gains, start.move)
        arcs.expand(placing.step)

    trellis, paths, first, used = _trellis(arcs)
    if first == DEAD:
        return tape.constant(Known((), LOG_ZERO))
    move, chosen, among = np.array(list(arcs.labels))[used].T[..., None]
    axes = _LABEL, _COLUMN
    made = tape.scale(tape.take(cells.weights(), MOVE, Known(axes, move)), Known(axes, 1.0 * chosen))
    ways = Known(axes, log_multinomial(1.0 * chosen, 1.0 * (among - chosen)))
    weights = tape.add([made, tape.constant(ways, MULTINOMIAL_ROUNDINGS + 2)])
    values = tape.path_sums(paths, weights, trellis, axes)
    return tape.take(values, values.axes[0], first)


def _trellis(arcs: Arcs) -> tuple[Trellis, PathSum, int, Ints]:
    """Keeps the nodes that lead to the end. Also gives the first node's number, and the labels that are left."""
    source, target, label = (np.array(own, np.int32) for own in (arcs.source, arcs.target, arcs.label))
    stages = arcs.stages[::-1]
    nodes = join([np.array(stage) for stage in stages])
    rank = np.zeros(arcs.nodes, np.int64)
    rank[nodes] = np.arange(len(nodes))
    by_rank = np.argsort(rank[source], kind="stable")
    edges = np.searchsorted(rank[source[by_rank]], starts(np.array([len(stage) for stage in stages])))
    numbers = np.full(arcs.nodes, DEAD, np.int32)
    numbers[1] = END
    count, levels = DEAD + 1, []
    for level in np.split(by_rank, edges[1:-1]):
        if len(kept := level[numbers[target[level]] != DEAD]):
            own = count + np.cumsum(np.diff(source[kept], prepend=-1) != 0) - 1
            numbers[source[kept]], count = own, int(own[-1]) + 1
            levels.append(kept)
    levels = levels or [by_rank[:0]]
    used, labels = np.unique(label[join(levels)], return_inverse=True)
    trellis = Trellis.of_arcs(
        [numbers[source[own]] for own in levels], [numbers[target[join(levels)]]], [labels]
    )
    width = int(trellis.windows[:, 1].max(initial=1))
    return trellis, PathSum(count, width, len(levels), False), int(numbers[0]), used
