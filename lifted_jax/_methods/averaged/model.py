"""The averaged model, which is solved exactly by the counts of its classes, and the remainder R that it leaves.

About any `centre` m, with u = φ - m, the remainder is ½ φᵀRφ = (Rm)·φ - ½ mᵀRm + ½ uᵀRu. Twins may have any unary
tables, so the averaged model takes in all but the last term.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, groups
from lifted_jax._buckets.networks import GraphNetwork
from lifted_jax._buckets.ordering import Order
from lifted_jax._buckets.plans import Plan, Solution, by_buckets
from lifted_jax._buckets.tallies import Classes, Twins
from lifted_jax._methods.averaged.classes import Averages
from lifted_jax._methods.averaged.quadratic import Quadratic
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning


class Value(NamedTuple):
    """A number, and the most that rounding can have moved it."""

    value: float
    allowance: float


class Mode(NamedTuple):
    """The worlds in which `state` is the commonest in the class `leader`, or the first of the commonest."""

    leader: int
    state: int


@dataclass(frozen=True, eq=False)
class Solved:
    """An averaged model after its counts have been eliminated."""

    twins: Twins
    plan: Plan
    solution: Solution

    @property
    def value(self) -> Value:
        return Value(self.solution.value.value, self.solution.value.allowance + self.twins.allowance)

    def marginals(self, clock: Clock) -> Floats:
        """A row for each variable."""
        found = self.twins.marginals(self.solution.marginals(clock)[0], clock)
        return found.reshape(-1, len(self.twins.tallies[0].steps))


@dataclass(frozen=True, eq=False)
class Averaged:
    """A quadratic form as an averaged model and a remainder, on all the worlds or those of one `mode`."""

    form: Quadratic
    averages: Averages
    order: Order
    remainder: Floats
    maximised: bool
    mode: Mode | None = None

    @cached_property
    def classes(self) -> Classes:
        (first, second), corners = self.averages.links.T, self.form.corners
        tables = corners @ self.averages.means[first, :, second] @ corners.T
        return Classes(list(groups(self.averages.label)), self.averages.links, tables)

    @cached_property
    def remainder_size(self) -> float:
        """At least the size of any world's remainder, about any centre within the simplex."""
        return 2 * self.form.states * float(np.abs(self.remainder).sum())

    def modes(self) -> list["Averaged"]:
        """The model on each of some sets that share out its worlds. There are several if it attracts strongly."""
        means, roots = self.averages.means, np.sqrt(self.averages.sizes)
        scaled = means * roots[:, None, None, None] * roots[:, None]
        values, vectors = np.linalg.eigh(scaled.reshape(math.prod(means.shape[:2]), -1))
        if values[-1] < tuning.ORDERING_COUPLING:
            return [self]
        leader = int(np.square(vectors[:, -1]).reshape(len(roots), -1).sum(1).argmax())
        return [replace(self, mode=Mode(leader, state)) for state in range(self.form.states)]

    def about(self, centre: Floats, diagonal: Floats | float = 0.0) -> tuple[float, Floats]:
        """The constant and unary tables that, with the mean couplings, give score - ½ uᵀ(R - diagonal)u."""
        form, diagonal = self.form, np.broadcast_to(diagonal, self.form.count)
        fields = (self.remainder @ centre.ravel()).reshape(centre.shape) - diagonal[:, None] * centre
        constant = form.constant + ((form.states - 1) * diagonal.sum() - (fields * centre).sum()) / 2
        return float(constant), form.unary + fields @ form.corners.T

    def solve(self, constant: float, unary: Floats, clock: Clock, scale: float = 1.0) -> Solved:
        """The value of the model with this constant, these unary tables, and `scale` times the mean couplings."""
        form = self.form
        size = abs(constant) + np.abs(unary).sum() + self.remainder_size
        classes = replace(self.classes, tables=scale * self.classes.tables)
        twins = classes.counted(
            constant, unary, scale * form.allowance(size), clock, maximised=self.maximised
        )
        if self.mode:
            is_outside = twins.tallies[self.mode.leader].counts.argmax(1) != self.mode.state
            twins.potentials[twins.by_class(twins.graph.unary)[self.mode.leader][is_outside]] = -np.inf
        maximised = np.full(len(twins.tallies), self.maximised)
        plan = by_buckets(GraphNetwork.of(twins.graph), np.argsort(self.order.rank), maximised, clock)
        assert plan is not None
        return Solved(twins, plan, plan.on_host(twins.potentials, clock))

    def remainders(self, worlds: Ints, centre: Floats) -> Floats:
        """½ uᵀRu for each column of states."""
        apart = (self.form.corners[worlds.T] - centre).reshape(worlds.shape[1], -1)
        return np.einsum("wi,wi->w", apart @ self.remainder, apart) / 2
