"""Rules that shrink a graph and keep its value, applied until none is left to apply.

Zeros rule out states. An axis that does not matter is dropped, and a table joins one whose scope holds its own.
Variables that determine each other are merged. A variable is eliminated where that makes no larger table, which
with the dropping of axes removes the barren nodes of a Bayesian network. A maximised variable loses its
dominated states.
"""

import math
from collections import OrderedDict, defaultdict, deque
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, classes, join, starts
from lifted_jax._buckets.dominance import undominated
from lifted_jax._buckets.simplified import Removed, Simplified
from lifted_jax._errors import unsatisfiable
from lifted_jax._ground.graph import Block, Graph
from lifted_jax._program.builder import Scope
from lifted_jax._program.logs import log_sum
from lifted_jax._runtime.clock import Clock

_ROUNDINGS = 8  # in eliminating a variable, beside one for each of its states
_SMALL_JOIN = 256  # entries, which take no longer than the Python round them
_FEW_TABLES = 12  # of a variable that may be eliminated
_WORTH_A_PASS = 0.95  # of the states, or fewer, are left by dead-end elimination
_MOST_COPIED = 1e7  # entries of a graph in whose core each factor gets a table of its own
_LARGEST_SLIP = 1e-5  # nats along an axis that is taken for constant: files give about six digits


class _Factor(NamedTuple):
    scope: Scope
    values: Floats
    depth: int = 0  # the roundings that an entry has passed through

    def on(self, scope: Scope) -> Floats:
        """The values, with an axis for each variable of a larger scope."""
        axes = sorted(range(len(self.scope)), key=lambda axis: scope.index(self.scope[axis]))
        absent = tuple(axis for axis, variable in enumerate(scope) if variable not in self.scope)
        return np.expand_dims(self.values.transpose(axes), absent)


class _Simplifier:
    def __init__(
        self, graph: Graph, potentials: Floats, maximised: Bools, widest: int, slack: float, clock: Clock
    ) -> None:
        self.clock = clock
        self.graph, self.maximised, self.widest, self.spare = graph, maximised.tolist(), widest, slack
        self.unary = [
            _Factor((v,), values)
            for v, values in enumerate(np.split(potentials[graph.unary], graph.first_state[1:])[:-1])
        ]
        self.states = [np.arange(size) for size in graph.sizes.tolist()]
        self.holders: list[set[int]] = [set() for _ in self.states]
        self.factors: dict[int, _Factor] = {}
        self.gone = [False] * len(self.states)
        self.removed: list[Removed] = []
        self.constants = [float(potentials[graph.constant])]
        self.gains = sum(max(f.values.max(), 0.0) * c for f, c in zip(self.unary, graph.copies, strict=True))
        self.gains += max(self.constants[0], 0.0)
        self.depth, self.count, self.pruned = 0, 0, False
        self.stale_factors: deque[int] = deque()
        self.stale = OrderedDict.fromkeys(range(len(self.states)))  # a queue of distinct variables
        plain = all(len(block.shape) == 2 for block in graph.blocks)
        for block in graph.blocks:
            clock.check()
            templates = potentials[block.templates]
            axes = tuple(range(1, templates.ndim))
            self.gains += templates.max(axes).clip(0)[block.template].sum()
            # Most tables of a large model offer no rule anything, and arrays show that at once.
            finite = np.where(templates > -np.inf, templates, 0.0)
            quiet = plain & (finite == templates).all(axes)
            for axis in axes:
                clock.check()
                quiet &= np.ptp(finite, axis).reshape(len(finite), -1).max(1) > _LARGEST_SLIP
            tables = list(templates)
            for scope, template in zip(block.scopes.tolist(), block.template.tolist(), strict=True):
                clock.check()
                self.add(_Factor(tuple(scope), tables[template]), stale=not quiet[template])

    def add(self, factor: _Factor, stale: bool = True) -> None:
        self.count += 1
        self.factors[self.count] = factor
        for variable in factor.scope:
            self.holders[variable].add(self.count)
        if stale:
            self.stale_factors.append(self.count)

    def take(self, number: int) -> _Factor:
        factor = self.factors.pop(number)
        for variable in factor.scope:
            self.holders[variable].remove(number)
            self.stale[variable] = None
        return factor

    def joined(self, scope: Scope, factors: list[_Factor]) -> _Factor:
        depth = max(factor.depth for factor in factors) + len(factors) - 1
        self.depth = max(self.depth, depth)
        return _Factor(scope, sum((factor.on(scope) for factor in factors), np.zeros(())), depth)

    def run(self) -> None:
        while self.stale_factors or self.stale:
            self.clock.check()
            if self.stale_factors:
                if (number := self.stale_factors.popleft()) in self.factors:
                    self.revise_factor(number)
            elif not self.gone[variable := self.stale.popitem(last=False)[0]]:
                self.revise_variable(variable)

    def revise_factor(self, number: int) -> None:
        scope, values, depth = self.factors[number]
        possible = values > -np.inf
        if not possible.any():
            raise unsatisfiable()
        if not possible.all():
            for axis, variable in enumerate(scope):
                supported = possible.any(tuple(other for other in range(len(scope)) if other != axis))
                if not supported.all():
                    self.restrict(variable, np.asarray(supported))  # which makes this table stale again
                    return
        for axis in range(len(scope)):
            if (constant := self.constant_along(values, axis)) is not None:
                self.take(number)
                self.pruned |= values.shape[axis] > 1 and depth > 0
                self.add(_Factor(scope[:axis] + scope[axis + 1 :], constant, depth + 2))
                return
        if not scope:
            self.constants.append(float(self.take(number).values))
        elif len(scope) == 1:
            self.unary[scope[0]] = self.joined(scope, [self.unary[scope[0]], self.take(number)])
        elif hosts := set.intersection(*(self.holders[variable] for variable in scope)) - {number}:
            host = self.take(min(hosts))
            self.add(self.joined(host.scope, [host, self.take(number)]))
        elif len(scope) == 2 and possible.sum() == len(values) == values.shape[1]:
            self.merge(number)

    def constant_along(self, values: Floats, axis: int) -> Floats | None:
        """The table without this axis, if it varies along it by no more than can be spared."""
        high, low = values.max(axis), values.min(axis)
        slip = np.subtract(high, low, where=high > -np.inf, out=np.zeros(high.shape))
        if slip.max() > min(self.spare, _LARGEST_SLIP):
            return None
        self.spare -= slip.max() / 2
        return high - slip / 2

    def restrict(self, variable: int, kept: Bools) -> None:
        if not kept.any():
            raise unsatisfiable()
        self.states[variable] = self.states[variable][kept]
        self.unary[variable] = self.unary[variable]._replace(values=self.unary[variable].values[kept])
        for factor in map(self.take, sorted(self.holders[variable])):
            self.clock.check()
            self.add(factor._replace(values=factor.values.compress(kept, factor.scope.index(variable))))

    def remove(self, conditional: _Factor) -> None:
        self.gone[conditional.scope[0]] = True
        states = tuple(self.states[variable] for variable in conditional.scope)
        self.removed.append(Removed(conditional.scope, states, conditional.values))

    def merge(self, number: int) -> None:
        """The table pairs off the states of two variables. A summed one gives way to a maximised one."""
        pair = self.factors[number]
        leaving, staying = sorted(pair.scope, key=lambda v: (self.maximised[v], len(self.holders[v])))
        conditional = _Factor((leaving, staying), pair.on((leaving, staying)))
        partner = conditional.values.argmax(0)
        self.remove(conditional)
        for scope, values, depth in [self.unary[leaving], *map(self.take, sorted(self.holders[leaving]))]:
            values = values.take(partner, scope.index(leaving))
            renamed = [staying if variable == leaving else variable for variable in scope]
            scope = tuple(dict.fromkeys(renamed))
            diagonal = np.einsum(values, [scope.index(v) for v in renamed], range(len(scope)))
            self.add(_Factor(scope, diagonal, depth))

    def revise_variable(self, variable: int) -> None:
        possible = self.unary[variable].values > -np.inf
        if not possible.all():
            self.restrict(variable, possible)
            self.stale[variable] = None
            return
        if len(self.holders[variable]) > _FEW_TABLES:
            return
        factors = [self.factors[number] for number in sorted(self.holders[variable])]
        others = tuple(dict.fromkeys(v for factor in factors for v in factor.scope if v != variable))
        if len(others) > self.widest or (self.maximised[variable] > all(self.maximised[v] for v in others)):
            return
        entries = len(possible) * math.prod(len(self.states[other]) for other in others)
        if others and entries > max([_SMALL_JOIN, *(factor.values.size for factor in factors)]):
            return
        # New edges are the business of an elimination order, but for the one that closes up a chain.
        if len(others) > 2 and not any(set(others) <= set(factor.scope) for factor in factors):
            return
        for number in sorted(self.holders[variable]):
            self.take(number)
        joined = self.joined((variable, *others), [self.unary[variable], *factors])
        self.remove(joined)
        message = joined.values.max(0) if self.maximised[variable] else log_sum(joined.values)
        depth = joined.depth + _ROUNDINGS + len(possible)
        self.depth = max(self.depth, depth)
        self.add(_Factor(others, self.graph.copies[variable] * message, depth))

    def core(self) -> tuple[Graph, Floats]:
        """The graph that is left, and its potentials.

        Each entry of a table is its own form. In a large graph, factors that shared a table still do.
        """
        keys = np.flatnonzero(~np.array(self.gone, bool))
        sizes = np.array([len(self.states[v]) for v in keys], np.int64)
        by_shape = defaultdict(list)
        for factor in self.factors.values():
            by_shape[factor.values.shape].append(factor)
        parts = [
            np.array([0.0, math.fsum(self.constants)]),
            join((self.unary[v].values for v in keys), float),
        ]
        chosen, is_large = [], self.graph.cost > _MOST_COPIED
        for alike in by_shape.values():
            self.clock.check()
            examples, template = classes(
                np.array([id(f.values) if is_large else i for i, f in enumerate(alike)])
            )
            examples, template = (
                np.sort(examples),
                np.argsort(np.argsort(examples))[template],
            )  # not by address
            parts.append(np.array([alike[example].values for example in examples]))
            chosen.append(template)
        self.clock.check()
        first = starts(np.array([part.size for part in parts]))
        _, unary, *tables = (
            at + np.arange(p.size).reshape(p.shape) for at, p in zip(first, parts, strict=False)
        )
        blocks = []
        for templates, template, alike in zip(tables, chosen, by_shape.values(), strict=True):
            self.clock.check()
            scopes = np.searchsorted(keys, [factor.scope for factor in alike])
            roles = np.broadcast_to(np.arange(scopes.shape[1]), (len(templates), scopes.shape[1]))
            blocks.append(Block(templates, roles, template, scopes, np.ones(len(alike))))
        forms = sparse.eye_array(first[-1], format="csr")
        graph = Graph(forms, 1, keys, sizes, np.ones(len(keys)), 0 * keys, unary, tuple(blocks))
        return graph, join(parts, float)


def simplify(
    graph: Graph,
    potentials: Floats,
    maximised: Bools,
    clock: Clock,
    *,
    keep_marginals: bool = False,
    slack: float = 0.0,
) -> Simplified:
    """The core of a narrow graph, in which only variables with no factor have copies.

    Args:
        keep_marginals: Eliminate only variables with one neighbour, whose marginals follow from its own.
        slack: How far the value may move by dropping axes that are nearly constant.

    Raises:
        Contradiction: If the zeros leave some variable no state.
    """
    work = _Simplifier(graph, potentials, maximised, 1 if keep_marginals else len(graph.sizes), slack, clock)
    while True:
        work.run()
        if work.constants[0] == -np.inf:
            raise unsatisfiable()
        core, values = work.core()
        alive = undominated(core, values, maximised[core.keys], clock)
        if alive.sum() >= _WORTH_A_PASS * len(alive):
            break
        for variable, kept in zip(core.keys.tolist(), np.split(alive, core.first_state[1:-1]), strict=True):
            if not kept.all():
                work.restrict(variable, kept)
    return Simplified(
        source=graph,
        graph=core,
        potentials=values,
        states=[work.states[v] for v in core.keys],
        removed=work.removed,
        maximised=maximised,
        slack=slack - work.spare,
        roundings=work.depth + _ROUNDINGS,
        gains=float(work.gains),
        pruned=work.pruned,
    )
