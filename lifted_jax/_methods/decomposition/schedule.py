"""The rules for when weighted mini-bucket splits, and when it joins (thesis section 5.5)."""

import math
from dataclasses import dataclass, replace

from lifted_jax._lift.lifting import Lifted
from lifted_jax._methods.decomposition.lifted_bound import LiftedBound
from lifted_jax._methods.decomposition.splitters import Splitter

_SPLITS_TO_A_JOIN = 10  # in the thesis
_SLOW_TO_JOIN = 30_000  # regions: from here the i-bound climbs to its limit one at a time


@dataclass(frozen=True, eq=False)
class RefinementSchedule:
    """Two structures, of which the better gives the bound, and what each kind of step has gained.

    Attributes:
        most_ibound: The user's, if any.
        thesis: Whether to make ten splits to each join, whatever they gain.
        limit: On table entries.
        coarse: It is only ever split, so its warm starts are exact.
        joined: A tree built anew over the present classes, or `on_ground` once that costs little more.
        basis: What the last join was tried on.
        ibound, ceiling: That of the tree, and the least that did not fit.
        failures: Joins in a row that gained less than splitting did meanwhile.
        upper, upper_at_join, coarse_at_join: The best bound now; that and the coarse one at the last join.
    """

    most_ibound: int | None
    thesis: bool
    limit: int
    splitter: Splitter | None
    coarse: LiftedBound | None
    on_ground: bool
    may_ground: bool = True
    joined: LiftedBound | None = None
    eliminated: bool = False
    basis: Lifted | None = None
    ibound: int = 0
    ceiling: float = math.inf
    splits: int = 0
    joins: int = 0
    failures: int = 0
    upper: float = math.inf
    upper_at_join: float = math.inf
    coarse_at_join: float = math.inf

    @property
    def split_gain_since_join(self) -> float:
        return self.coarse_at_join - self.coarse.upper if self.coarse and self.joined else 0.0

    @property
    def frustrated(self) -> bool:
        """Whether joins gain far more than splits. They then need clusters of one size."""
        if not (self.coarse and self.joined):
            return False
        split_gain = self.coarse.upper_at_refining - self.coarse.upper
        return self.coarse_at_join - self.joined.upper > 4 * split_gain

    @property
    def wants_ground(self) -> bool:
        if self.coarse is None or self.on_ground or not self.may_ground:
            return self.on_ground
        lifted = self.coarse.lifted
        joinable = sum(regions.cost * regions.joinable.mean() for regions in lifted.regions)
        hopeless = self.coarse.finest or (self.splits > 3 and 20 * joinable < lifted.cost - len(lifted.unary))
        return self.coarse.final_cost < min(self.limit, math.inf if hopeless else 8 * lifted.cost + 2000)

    def with_tree(self, joined: LiftedBound, ibound: int) -> "RefinementSchedule":
        paid = self.upper < self.upper_at_join - self.split_gain_since_join
        return replace(
            self,
            joined=joined,
            ibound=ibound,
            joins=self.joins + 1,
            failures=0 if paid else self.failures + 1,
            upper_at_join=self.upper,
            coarse_at_join=self.coarse.upper if self.coarse else math.inf,
        )


def next_action(schedule: RefinementSchedule, lower: float) -> tuple[str | None, int]:
    """Chooses `split`, `join`, `optimise` (the tree) or None if nothing is left; and the i-bound for a join."""
    ibound = _next_ibound(schedule)
    rates = _rates(schedule, ibound, lower)
    coarse = schedule.coarse
    if schedule.thesis and coarse and not coarse.finest and math.inf not in rates.values():
        due = schedule.splits >= _SPLITS_TO_A_JOIN * (schedule.joins + 1)
        return "join" if due and ibound else "split", ibound
    return max(rates, key=rates.__getitem__, default=None), ibound


def _next_ibound(schedule: RefinementSchedule) -> int:
    """The i-bound of the next join, or 0 if no join would give a new tree."""
    coarse = schedule.coarse
    most = schedule.most_ibound or math.inf
    new_basis = schedule.basis is None if schedule.on_ground else schedule.wants_ground
    if coarse and not schedule.on_ground and not new_basis:
        if not any(regions.joinable.any() for regions in coarse.lifted.regions):
            return 0
        new_basis = coarse.lifted is not schedule.basis
    entries = 0 if coarse is None else coarse.final_cost if schedule.wants_ground else coarse.cost
    slow = entries / 4 >= _SLOW_TO_JOIN
    if schedule.most_ibound and not slow:
        return schedule.most_ibound if new_basis else 0
    highest = schedule.ibound + 1 >= min(schedule.ceiling, most + 1)
    if not new_basis and (highest or _is_complete(schedule.joined)):
        return 0
    if new_basis and (schedule.failures or schedule.joins % 2 or slow):
        return int(min(2 if slow else max(schedule.ibound, 2), most))
    if slow or (schedule.basis and schedule.basis.sizes.mean() >= 2.5):
        rise = 1
    else:
        rise = 4 if schedule.on_ground and schedule.ibound < 7 else 2
    return int(max(min(schedule.ibound + rise, schedule.ceiling - 1, most), 1))


def _is_complete(joined: LiftedBound | None) -> bool:
    """Whether no bucket of the tree is split."""
    if joined is None:
        return False
    scopes = joined.lifted.tree.scopes if joined.lifted.tree else []
    return len({scope[0] for scope in scopes}) == len(scopes)


def _rates(schedule: RefinementSchedule, ibound: int, lower: float) -> dict[str, float]:
    """The nats that each thing left to do is expected to gain, for an entry in a phase."""
    coarse, joined, upper = schedule.coarse, schedule.joined, schedule.upper
    rates = {}
    split_gain = 0.0
    if coarse and not coarse.finished and not (schedule.on_ground and upper < coarse.upper):
        split_gain = coarse.continuation.gain if coarse.finest else coarse.upper_at_refining - coarse.upper
        busy = not coarse.finest and (not coarse.continuation.stale or schedule.splits < 3)
        rates["split"] = math.inf if busy or coarse.continuation.steps < 2 else split_gain / (4 * coarse.cost)
    if joined and not joined.finished:
        gain = joined.continuation.gain
        promising = joined.upper - upper <= 4 * gain
        rates["optimise"] = (
            math.inf if joined.continuation.phases < 2 else promising * gain / (2 * joined.cost)
        )
    if ibound:
        width = min(upper - lower, abs(upper) + 1e3)
        odds = 0.2 ** (schedule.failures + (schedule.joins > 0))
        gain = 0.25 * odds * max(width - 2 * min(split_gain, width), 0.0)
        if joined and joined.upper < schedule.coarse_at_join:
            join_gain = min(schedule.upper_at_join - joined.upper, width)
            gain = max(gain, join_gain / 2) + schedule.split_gain_since_join
        cost = max(coarse.cost * ibound if coarse else 1, 2 * joined.cost if joined else 1)
        if coarse and schedule.wants_ground:
            cost = max(cost, coarse.final_cost)
        rates["join"] = gain / (6 * cost)
    return rates
