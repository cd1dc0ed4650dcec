"""Maximising the mean-field bound from a given start, on a support that breaks no hard constraint."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Floats
from lifted_jax._methods.mean_field.feasibility import SatSearch, grow_support
from lifted_jax._methods.mean_field.monomials import Monomials
from lifted_jax._numerics import ROUNDING
from lifted_jax._objectives.mean_field import Polynomial, ascend_polynomial
from lifted_jax._runtime import engine, pace
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.padding import pad, padded_length

_PENALTY = 20.0  # in place of a hard constraint, while looking for a support; no bound is taken from it
_SMALL = 2**16  # polynomials up to this size are padded, so that they share compiled programs
_LEAST_LITERALS = _SMALL // 4


def prepare_ascent(entries: float) -> None:
    """Starts compiling the ascent, if a model with this many table entries is likely to need the least capacity."""
    if entries < _LEAST_LITERALS:
        by_literal, by_state = np.zeros(_LEAST_LITERALS, np.int32), np.zeros(_LEAST_LITERALS // 4)
        polynomial = Polynomial(
            coefficients=by_literal.astype(np.float64),
            literal_state=by_literal,
            literal_monomial=by_literal,
            state_node=by_state.astype(np.int32),
            state_copies=by_state,
        )
        arguments = by_state, by_state > 0, engine.upload(polynomial), by_state, np.int32(0)
        engine.prepare(ascend_polynomial, *arguments)


class Optimum(NamedTuple):
    log_q: Floats
    value: float
    allowance: float


class Ascent:
    """A mean-field polynomial on the device. One that is `growing` from phase to phase gets more padding."""

    def __init__(self, monomials: Monomials, potentials: Floats, growing: bool = False) -> None:
        self.monomials = monomials
        self.coefficients = monomials.coefficients(potentials)
        hard = self.coefficients == -np.inf
        self.search = SatSearch(monomials.select(hard)) if hard.any() else None

        def capacity(need: int, floor: int) -> int:
            return padded_length(need + 1, floor) if growing or need < _SMALL else need + 1

        literals = capacity(max(len(monomials.states), len(hard)), _LEAST_LITERALS)
        terms = literals if growing or literals <= _SMALL else len(hard) + 1
        self._states = capacity(len(monomials.state_node), min(literals, _SMALL) // 4)
        self.work = literals + 4 * self._states
        soft = Polynomial(
            coefficients=pad(np.where(hard, 0.0, self.coefficients), terms, np.float64),
            literal_state=pad(monomials.states, literals),
            literal_monomial=pad(monomials.owner, literals, fill=terms - 1),
            state_node=pad(monomials.state_node, self._states, fill=self._states - 1),
            state_copies=pad(monomials.copies[monomials.state_node], self._states, np.float64),
        )
        self._soft = self._penalised = engine.upload(soft)
        if self.search:
            penalised = np.where(hard, -_PENALTY * monomials.multiplicity, self.coefficients)
            self._penalised = replace(
                self._soft, coefficients=engine.upload(pad(penalised, terms, np.float64))
            )

    def run(
        self, logits: Floats, support: Bools | None, temperature: Floats | float, budget: int, clock: Clock
    ) -> Optimum:
        """Takes at most `budget` steps from these logits. With no support, hard constraints are only penalised."""
        count = len(logits)
        polynomial = self._penalised if support is None else self._soft
        logits = pad(logits, self._states, np.float64)
        support = pad(np.ones(count, bool) if support is None else support, self._states, np.bool_)
        temperature = pad(np.broadcast_to(temperature, count), self._states, np.float64, 1)
        steps = pace.affordable(clock, "mean-field", self.work / 4, budget)
        arguments = logits, support, polynomial, temperature, steps
        log_q, value, magnitude = engine.run(clock, ascend_polynomial, *arguments)
        return Optimum(log_q[:count], float(value), self.monomials.roundings * ROUNDING * float(magnitude))

    def support_near(self, scores: Floats, clock: Clock) -> Bools | None:
        """A support that breaks no hard constraint and favours the best-scoring states, if one is found."""
        if self.search is None:
            return np.ones(len(scores), bool)
        assignment = self.search.near(scores, clock)
        return None if assignment is None else grow_support(self.search.nogoods, assignment, scores, clock)
