"""Assignments and supports that break no hard constraint. A *nogood* is a monomial worth -inf."""

import itertools

import numpy as np
from pysat.solvers import Minisat22

from lifted_jax._arrays import Bools, Floats, starts, unique
from lifted_jax._methods.mean_field.monomials import Monomials
from lifted_jax._runtime.clock import Clock

_CONFLICTS = 2_000  # between looks at the clock
_PROPAGATIONS = 2_000_000  # likewise, beyond a few for each state
_BATCH = 20_000  # nogoods loaded between looks at the clock
_SEARCH_ROUNDS = 100
_CORES = 2_000
_GROWTH_ROUNDS = 200


class Infeasible(Exception):
    """No assignment avoids every nogood."""


class SatSearch:
    """Finds assignments with a SAT solver. State s is the literal s + 1."""

    def __init__(self, nogoods: Monomials) -> None:
        self.nogoods = nogoods
        self.constrained = unique(nogoods.state_node[nogoods.states])
        self.solver: Minisat22 | None = None

    def _load(self, clock: Clock) -> Minisat22:
        # A variable may take several states here. Dropping all but one cannot complete a nogood.
        solver = Minisat22()
        nogoods = self.nogoods
        for node in self.constrained.tolist():
            clock.check()
            solver.add_clause(list(range(nogoods.first_state[node] + 1, nogoods.first_state[node + 1] + 1)))
        first = starts(nogoods.degree)
        for batch in range(0, len(nogoods.degree), _BATCH):
            clock.check()
            ends = first[batch : batch + _BATCH + 1]
            literals = (-1 - nogoods.states[ends[0] : ends[-1]]).tolist()
            for begin, end in itertools.pairwise((ends - ends[0]).tolist()):
                solver.add_clause(literals[begin:end])
        return solver

    def near(self, scores: Floats, clock: Clock) -> Bools | None:
        """An assignment that keeps what it can of the best-scoring states, or None if none was found."""
        nogoods = self.nogoods
        wanted = nogoods.most_probable(scores)
        if not nogoods.within(wanted).any():
            return wanted
        solver = self.solver = self.solver or self._load(clock)
        assumptions = np.flatnonzero(wanted)[self.constrained]
        assumptions = (assumptions[np.argsort(-scores[assumptions], kind="stable")] + 1).tolist()
        solver.set_phases((np.where(wanted, 1, -1) * np.arange(1, len(wanted) + 1)).tolist())
        # Each conflict among the assumptions costs the least confident one, while that is affordable.
        cores = min(_CORES, 20_000_000 // (len(assumptions) + len(nogoods.degree) + 1))
        rounds = _SEARCH_ROUNDS
        while True:
            clock.check()
            assumptions = assumptions if cores > 0 else []
            solver.conf_budget(_CONFLICTS)
            solver.prop_budget(_PROPAGATIONS + 4 * len(wanted))
            # Otherwise the solver would take Ctrl-C for itself, and turn it into an error.
            if solved := solver.solve_limited(assumptions, expect_interrupt=True):
                break
            if solved is None:
                cores = 0
                rounds -= 1
                if not rounds:
                    return None
            elif assumptions and (core := solver.get_core()):
                assumptions.remove(min(core, key=lambda literal: scores[literal - 1]))
                cores -= 1
            else:
                raise Infeasible
        allowed = np.ones(len(wanted), bool)
        model = np.array(solver.get_model())
        allowed[: len(model)] = model > 0
        allowed |= ~np.isin(nogoods.state_node, self.constrained)
        return nogoods.most_probable(np.where(allowed, scores, -np.inf))


def grow_support(nogoods: Monomials, support: Bools, scores: Floats, clock: Clock) -> Bools:
    """Adds states to a feasible support, the best-scoring first, while it holds no nogood and time is left."""
    rank = np.empty(len(scores), np.int64)
    rank[np.argsort(scores, kind="stable")] = np.arange(len(scores))
    state_of = np.argsort(rank)
    candidate = ~support
    for _ in range(_GROWTH_ROUNDS):
        if not candidate.any() or clock.remaining <= 0:
            break
        nogoods = nogoods.select(nogoods.within(support | candidate))
        missing = ~support[nogoods.states]
        ranks = rank[nogoods.states[missing]]
        first = np.flatnonzero(np.diff(nogoods.owner[missing], prepend=-1))
        worst, best = (f.reduceat(ranks, first) if len(first) else ranks for f in (np.minimum, np.maximum))
        blocked = state_of[worst[worst == best]]  # each is all that some nogood lacks
        if len(blocked):
            candidate[blocked] = False
            continue
        waiting = np.zeros_like(candidate)
        waiting[state_of[worst]] = True
        support = support | (candidate & ~waiting)
        candidate = waiting
    return support
