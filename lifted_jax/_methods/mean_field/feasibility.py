"""Assignments and supports that break no hard constraint. A *nogood* is a monomial worth -inf."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, starts, unique
from lifted_jax._methods.mean_field.monomials import Monomials
from lifted_jax._runtime.clock import Clock

# Most runs never need the solver, so it is imported where it is used.
if TYPE_CHECKING:
    from clingo import Control

_OPTIONS = ("--heuristic=Domain", "--sign-def=neg", "--save-progress=1", "--eq=0")
_CONFLICTS = 100, 2_000  # the least and the most between looks at the clock
_WORK = 100_000_000  # those conflicts times the problem's size
_BATCH = 20_000  # calls of the solver between looks at the clock
_DIGESTED = 10 * _BATCH  # constraints that it translates at once
_LEVELS = 2**15 - 1  # the most that the solver tells apart
_HINTED_ROUNDS = 10
_SEARCH_ROUNDS = 100
_GROWTH_ROUNDS = 200


class Infeasible(Exception):
    """The error that no assignment avoids every nogood."""


def _batches(count: int, clock: Clock) -> Iterator[slice]:
    for begin in range(0, count, _BATCH):
        clock.check()
        yield slice(begin, begin + _BATCH)


def _forbid(solver: Control, literals: Ints, lengths: Ints, clock: Clock) -> None:
    """Adds a constraint against each run of literals."""
    first = starts(lengths)
    for batch in _batches(len(lengths), clock):
        ends = first[batch.start : batch.stop + 1]
        listed = literals[ends[0] : ends[-1]].tolist()
        with solver.backend() as backend:
            for begin, end in itertools.pairwise((ends - ends[0]).tolist()):
                backend.add_rule([], listed[begin:end])
        if batch.stop % _DIGESTED == 0:
            solver.solve([1, -1])  # fails at once, but translates what is new, which cannot be interrupted


@contextmanager
def _preferring(solver: Control, atoms: Ints, levels: Ints, clock: Clock) -> Iterator[int]:
    """A new atom. While it is assumed, the solver tries these true, and those of higher levels first."""
    from clingo import HeuristicType, TruthValue

    with solver.backend() as backend:
        switch = backend.add_atom()
        backend.add_external(switch, TruthValue.Free)
        for batch in _batches(len(atoms), clock):
            for atom, level in zip(atoms[batch].tolist(), levels[batch].tolist(), strict=True):
                backend.add_heuristic(atom, HeuristicType.True_, level, 0, [switch])
    try:
        yield switch
    finally:
        solver.release_external(switch)


class SatSearch:
    """Finds assignments with clingo's clause-learning SAT solver, which has an atom for each constrained state."""

    def __init__(self, nogoods: Monomials) -> None:
        self.nogoods = nogoods
        self.constrained = unique(nogoods.state_node[nogoods.states])
        self.states = np.flatnonzero(np.isin(nogoods.state_node, self.constrained))
        self.solver: Control | None = None

    def _atoms(self, states: Ints) -> Ints:
        return 1 + np.searchsorted(self.states, states)

    def _load(self, clock: Clock) -> Control:
        from clingo import Control

        # A variable may take several states here. Dropping all but one cannot complete a nogood.
        solver = Control(_OPTIONS, message_limit=0)
        with solver.backend() as backend:
            for batch in _batches(len(self.states), clock):
                backend.add_rule([backend.add_atom() for _ in self.states[batch]], choice=True)
        nogoods = self.nogoods
        _forbid(solver, -self._atoms(self.states), nogoods.sizes[self.constrained], clock)
        _forbid(solver, self._atoms(nogoods.states), nogoods.degree, clock)
        return solver

    def near(self, scores: Floats, clock: Clock) -> Bools | None:
        """An assignment that keeps what it can of the best-scoring states, or None if none was found."""
        nogoods = self.nogoods
        wanted = nogoods.most_probable(scores)
        if not nogoods.within(wanted).any():
            return wanted
        solver = self.solver = self.solver or self._load(clock)
        states = np.flatnonzero(wanted)[self.constrained]
        atoms = self._atoms(states[np.argsort(-scores[states], kind="stable")])
        ranks = _LEVELS - np.arange(len(atoms)) * _LEVELS // max(len(atoms), 1)
        conflicts = np.clip(_WORK // (len(atoms) + len(nogoods.degree)), *_CONFLICTS)
        solver.configuration.solve.solve_limit = str(conflicts)  # pyright: ignore
        # Trying the most confident states first keeps the most, but it makes a hard search harder. So the solver
        # next chooses the order, and at last the values too.
        stages = (atoms, ranks, 1), (atoms, 0 * ranks, _HINTED_ROUNDS), (atoms[:0], ranks[:0], _SEARCH_ROUNDS)
        for preferred, levels, rounds in stages:
            with _preferring(solver, preferred, levels, clock) as switch:
                for _ in range(rounds):
                    clock.check()
                    if (allowed := self._solve(solver, switch, clock)) is not None:
                        return nogoods.most_probable(np.where(allowed, scores, -np.inf))
        return None

    def _solve(self, solver: Control, switch: int, clock: Clock) -> Bools | None:
        """The states that a solution allows, or None if the conflicts ran out first."""
        with solver.solve([switch], yield_=True) as search:
            if (model := search.model()) is None:
                if search.get().unsatisfiable:
                    raise Infeasible
                return None
            allowed = np.ones(len(self.nogoods.state_node), bool)
            atoms = range(1, len(self.states) + 1)
            for batch in _batches(len(atoms), clock):
                allowed[self.states[batch]] = list(map(model.is_true, atoms[batch]))
            return allowed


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
