"""Compiles a network to a decision diagram, from the root down, and then reduces it from the leaves up."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Ints, groups
from lifted_jax._errors import Refusal
from lifted_jax._program.diagram import Automaton, Diagram, Level
from lifted_jax._program.diagram_factors import Factor, factors_of, table_entries
from lifted_jax._program.diagram_orders import candidate_orders, chained_ranks, cuts_along, incidence
from lifted_jax._program.diagram_states import FACTOR_WORK, LEVEL_WORK, Frontier, distinct_rows
from lifted_jax._program.network import Network
from lifted_jax._program.steps import NO_ENTRY
from lifted_jax._runtime.clock import Clock

# A level is taken to cost this share of its work again at each later one that cuts the model as widely.
_RECURRING = 0.5
_EASY = 2  # times the least work that its levels could take, under which an order is not worth a rival


class _Attempt:
    """An attempt is the levels that have been made along one order."""

    def __init__(self, order: Ints, sizes: Ints, factors: Sequence[Factor]) -> None:
        self.frontier = Frontier(order.tolist(), sizes, factors)
        self.levels: list[Level] = []
        self._cuts = cuts_along(order, [factor.scope for factor in factors if len(factor.scope) > 1])
        self.ahead = self._ahead()

    @property
    def left(self) -> int:
        return len(self.frontier.order) - len(self.levels)

    def advance(self) -> float:
        """Makes a level, and gives the work that it took."""
        before = self.frontier.work
        self.levels.append(self.frontier.advance())
        self.ahead = self._ahead() if self.left else 0.0
        return self.frontier.work - before

    def _ahead(self) -> float:
        """A low estimate of the work that is left, by which a hopeless order is given up early."""
        cuts, next_work = self._cuts[len(self.levels) :], self.frontier.next_work - LEVEL_WORK
        as_wide = np.count_nonzero(cuts >= cuts[0]) if next_work > LEVEL_WORK else 1
        return next_work * max(1, _RECURRING * as_wide) + LEVEL_WORK * self.left


def _reduced(levels: list[Level]) -> list[Level]:
    """The levels with no dead ends, and with equal nodes merged."""
    found, names = [], np.array([0, NO_ENTRY], np.int32)
    for variable, children, reads in reversed(levels):
        children = names[children]
        is_arc = children != NO_ENTRY
        live = np.flatnonzero(is_arc.any(1))
        if not len(live):
            return [_without_arcs(level) for level in levels]
        wide = {k: read.entries * is_arc for k, read in enumerate(reads) if read.entries is not None}
        first, label = distinct_rows(np.hstack([children, *wide.values()], dtype=np.int64)[live])
        names = np.full(len(children) + 1, NO_ENTRY, np.int32)
        names[live], kept = label, live[first]
        reads = (read._replace(entries=wide[k][kept]) if k in wide else read for k, read in enumerate(reads))
        found.append(Level(variable, children[kept], tuple(reads)))
    return found[::-1]


def _without_arcs(level: Level) -> Level:
    none = np.full((1, level.children.shape[1]), NO_ENTRY, np.int32)
    reads = (read if read.entries is None else read._replace(entries=0 * none) for read in level.reads)
    return Level(level.variable, none, tuple(reads))


def _race(
    orders: Iterable[Ints], sizes: Ints, factors: Sequence[Factor], most: float, patience: float, clock: Clock
) -> tuple[list[Level] | None, float]:
    """The smallest diagram of one connected part, and the work that it took. The most promising order goes next."""
    waiting, running, seen = iter(orders), [], set()
    best, spent, enough = None, 0.0, most
    while True:
        clock.check()
        running = [own for own in running if spent + own.ahead <= enough]
        attempt = min(running, key=lambda own: own.frontier.work + own.ahead, default=None)
        easy = _EASY * (LEVEL_WORK * len(attempt.levels) + FACTOR_WORK * len(factors)) if attempt else 0
        is_hard = (
            attempt is None or attempt.frontier.work + attempt.frontier.next_work > easy + _EASY * LEVEL_WORK
        )
        if is_hard and spent < enough and (order := next(waiting, None)) is not None:
            spent += FACTOR_WORK * len(factors) / 2
            if order.tobytes() not in seen:
                seen.add(order.tobytes())
                running.append(_Attempt(order, sizes, factors))
            continue
        if attempt is None:
            return best, spent
        spent += attempt.advance()
        if not attempt.left:
            running.remove(attempt)
            found = _reduced(attempt.levels)
            if best is None:
                enough = min(most, patience * spent)
            best = min(found, best or found, key=lambda own: sum(level.children.size for level in own))
            if sum(len(level.children) for level in best) == len(best):
                return best, spent


def least_work(network: Network) -> float:
    """The work, in arcs, of compiling a network whose diagram has one node a level."""
    factors = sum(len(own.scopes) for own in (*network.groups, *network.functions))
    return LEVEL_WORK * len(network.sizes) + FACTOR_WORK * factors + table_entries(network) / 4


def compile_diagram(
    network: Network,
    forms: Sequence[Ints | None],
    clock: Clock,
    *,
    most: float,
    automata: Sequence[Automaton] = (),
    orders: Sequence[Ints] = (),
    maximised: Bools | None = None,
    patience: float = 1.0,
) -> Diagram | Refusal:
    """The reduced diagram of a network, or a refusal if it would take more work than `most` arcs.

    Args:
        forms: Of each group's tables by row, as `diagram_factors` has them, or None if every entry may change.
        automata: Further hard constraints.
        orders: Of all the variables, which are tried in place of the compiler's own.
        maximised: The variables that must come before the others, as marginal MAP needs.
        patience: Other orders go on until the work is this many times what it was when the first was finished.
    """
    refusal = Refusal(f"a diagram of the constraints needs over {most:,.0f} arcs")
    if least_work(network) > most:
        return refusal
    count, factors = len(network.sizes), factors_of(network, forms, automata)
    wide = incidence([factor.scope for factor in factors if len(factor.scope) > 1], count)
    part = sparse.csgraph.connected_components(wide, directed=False)[1][:count]
    by_part = defaultdict(list)
    for factor in factors:
        by_part[part[factor.scope[0]]].append(factor)
    found, ranks = {}, [np.argsort(order) for order in orders]
    chained = chained_ranks(network)
    # The largest part is the likeliest to be refused.
    for variables in sorted(groups(part), key=len, reverse=True):
        own = by_part[part[variables[0]]]
        tried = [variables[np.argsort(rank[variables])] for rank in ranks]
        tried = tried or candidate_orders(variables, own, chained[variables])
        if maximised is not None:
            tried = (order[np.argsort(~maximised[order], kind="stable")] for order in tried)
        levels, spent = _race(tried, network.sizes, own, most, patience, clock)
        if levels is None:
            return refusal
        found[variables[0]], most = levels, most - spent
    return Diagram(network, [level for _, levels in sorted(found.items()) for level in levels])
