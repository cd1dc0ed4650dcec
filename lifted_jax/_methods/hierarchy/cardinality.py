"""The hierarchy of a model that has counts (thesis section 6.3.5.1).

Each family of nested factors is one region, held as a counting tree, and shares shifts with the
variables. For `sum`, the first family takes its variables' whole weight, and there are no upper levels.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from lifted_jax._arrays import Floats, runs
from lifted_jax._errors import Refusal, too_many_entries
from lifted_jax._ground.counting_trees import CountingTree, counting_trees
from lifted_jax._ground.graph import Kind
from lifted_jax._methods.exact.cardinality import own_layout
from lifted_jax._methods.hierarchy.count_messages import CountMessages
from lifted_jax._methods.hierarchy.cycles import Levels
from lifted_jax._methods.hierarchy.solver import DEFAULT_ENTRIES, Growth, grow
from lifted_jax._methods.lagrangian.slopes import MOST_COUNTS, TablesAndCounts, repaired
from lifted_jax._numerics import allowance, floored
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, Trust, one_hot
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step


@dataclass(frozen=True, eq=False)
class Shifted:
    """The counting trees and the hierarchy of the other factors, with the cost shifted between them."""

    split: TablesAndCounts
    trees: list[CountingTree]
    log_values: list[Floats]  # of the counts, floored
    growth: Growth  # of the tables
    fields: Floats  # by family, variable and state: what the variable has shifted into the family
    upper: float = math.inf


@dataclass(frozen=True, kw_only=True)
class CardinalityHierarchy(Solver[Shifted]):
    name: str = "hierarchy"
    rule: str = "objective"

    def init(self, work: Workspace, clock: Clock) -> Shifted | Refusal:
        graph, limit = work.graph(clock, {Kind.COUNT}), work.problem.max_entries or DEFAULT_ENTRIES
        split = TablesAndCounts.of(graph, work.potentials(graph))
        tables, counts = split.tables, split.counts
        # The two halves under a tree's root alone make this many entries.
        cost = max((block.scopes.shape[1] ** 2 // 4 for block in counts), default=0)
        trees = [] if cost > limit else counting_trees([row for b in counts for row in b.scopes], clock)
        cost = max(cost, sum(tree.cost for tree in trees))
        if cost + tables.cost > limit:
            return Refusal(str(too_many_entries(cost + tables.cost, limit)))
        # The tables and the counts get one floor, so that neither makes up for a zero in the other.
        potentials, summing = floored(work.potentials(graph), tables.cost), work.task == "sum"
        log_values = [row for block in counts for row in potentials[block.templates][block.template]]
        growth = Growth(Levels.ground(tables, potentials, summing, limit - cost), growing=not summing)
        return Shifted(split, trees, log_values, growth, np.zeros((len(trees), len(graph.sizes), 2)))

    def step(self, state: Shifted, work: Workspace, progress: Progress, clock: Clock) -> Step[Shifted]:
        fields = state.fields.copy()
        growth, event = grow(state.growth, self.rule, work, clock)
        hierarchy = growth.hierarchy
        graph, ground = hierarchy.graph, hierarchy.levels[0]
        if len(hierarchy.levels) > 1:
            ground.pull_down(hierarchy.levels[1])

        def messages(family: int, fields: Floats, summing: bool = False) -> CountMessages:
            return CountMessages(state.trees[family], state.log_values, fields, summing, clock)

        maxima = [_balance(messages(family, field), ground.unary) for family, field in enumerate(fields)]
        value = hierarchy.bound() + math.fsum(maxima)
        beliefs = hierarchy.beliefs()
        if state.trees and hierarchy.summing:
            summed = messages(0, ground.unary[:, :2] + fields[0], summing=True)
            alone = np.logaddexp.reduce(ground.unary[state.trees[0].variables], 1)
            value += summed.value - maxima[0] - float(alone.sum())
            beliefs = softmax(ground.unary, 1)
            summed.visit(lambda variable, marginal: beliefs[variable].put([0, 1], softmax(marginal)))

        # The shifts have moved cost in place too, and the trees add up as many terms as there are variables.
        hierarchy = replace(hierarchy, roundings=hierarchy.roundings + 2 * len(fields))
        gains = np.abs(fields).sum() + sum(max(values.max(), 0.0) for values in state.log_values)
        rounding = hierarchy.allowance(value, gains + ground.gains())
        rounding += allowance(4 * len(graph.sizes), gains + ground.gains(), value, len(graph.unary))
        upper = min(state.upper, value)
        layout = own_layout(graph, work)
        marginals = Beliefs(layout, beliefs[runs(0, graph.sizes)], self.name, Trust.UPPER_BOUND, -upper)
        bounds = Bounds.above(value, rounding, self.name, marginals)

        # Each family's best assignment, given the variables' own tables, is tried as a world, and one is repaired.
        rounded = hierarchy.beliefs().argmax(1)
        worlds = [messages(i, ground.unary[:, :2] + field).decode(rounded) for i, field in enumerate(fields)]
        if 0 < len(state.log_values) <= MOST_COUNTS:
            worlds.append(repaired(state.split, worlds[growth.steps % len(worlds)], clock))
        for world in [*worlds, rounded]:
            witness = Beliefs(layout, one_hot(graph.sizes, world), "search")
            bounds = merge(bounds, Bounds.below(*state.split.score(world), "search", witness))

        growing = growth.growing and not growth.finished
        growth = replace(growth, hierarchy=hierarchy, upper=hierarchy.bound(), growing=growing)
        done = not growing and state.upper - upper <= 1e-5
        state = replace(state, growth=growth, fields=fields, upper=upper)
        return Step(state, bounds, event, hierarchy.cost + sum(tree.cost for tree in state.trees), done)


class CardinalitySearch(CardinalityHierarchy):
    """The same solver in the role of a search, which goes on beside later stages for as long as it gains."""

    role: ClassVar[Role] = Role.SEARCH


def _balance(messages: CountMessages, unary: Floats) -> float:
    """Evens out each variable's max-marginal between its own table and the family, and bounds the family."""

    def at_leaf(variable: int, marginal: Floats) -> None:
        table = unary[variable, :2]
        change = ((table - table.max()) - (marginal - marginal.max())) / 2
        messages.fields[variable] += change
        unary[variable, :2] -= change

    messages.visit(at_leaf)
    return messages.value
