"""The host's side of the message kernel: a model wired for it, its phases, and the one policy for damping."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._ground.graph import Graph
from lifted_jax._objectives import propagation
from lifted_jax._objectives.propagation import RATE, MessageGraph
from lifted_jax._runtime import engine, pace
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Layout

# Residuals at which the beliefs are worth reporting, need no check by sampling, and are final.
NEARLY, SETTLED, CONVERGED = 1e-2, 1e-3, 1e-8

_STALLED = 0.9  # of the last phase's residual
_LEAST_RATE = 1e-4
_PHASE_LINKS = 2e7  # about a fifth of a second
# The sweeps of a phase. Few are enough for a solver that keeps others waiting.
_FEWEST_SWEEPS, _FEW_SWEEPS, _MOST_SWEEPS = 15, 100, 500


@dataclass(frozen=True, eq=False)
class Wiring:
    """A model as the kernel takes it. A *node* is one of the kernel's variables.

    Attributes:
        graph: On the device.
        constant: The part of the score that `graph` leaves out.
        cost: Its table entries.
        links: The work of one sweep, as the entries that a ragged block would read in that time.
        degree: The most edges of any variable.
        ground: The model's own graph.
        node, first_state: In the kernel's graph, of each ground variable.
        layout: Of the kernel's states, for the model's names.
        homes: For each term of the Bethe estimate, a node in its scope.
    """

    graph: MessageGraph
    constant: float
    cost: int
    links: int
    degree: float
    ground: Graph
    node: Ints
    first_state: Ints
    layout: Layout
    homes: Ints


def propagated(
    messages: Any, graph: MessageGraph, links: int, rate: float, sweeps: float, tolerance: float, clock: Clock
) -> tuple[Any, float, int]:
    """The messages after as many of these sweeps as there is time for, their residual, and how many that was."""
    links += 1000  # a sweep's overhead
    count = pace.affordable(clock, "messages", links, sweeps)
    before = clock.seconds["optimise"]
    arguments = messages, graph, np.float64(rate), count, np.float64(tolerance)
    messages, residual, count = engine.run(clock, propagation.propagate, *arguments)
    pace.note_pace(clock, "messages", links * float(count), clock.seconds["optimise"] - before)
    if not np.isfinite(residual):
        raise FloatingPointError("the messages overflowed")
    return messages, float(residual), int(count)


def damped(rate: float, before: float, residual: float, degree: float) -> float:
    """The rate for the next phase: half, if the residual has stalled.

    A hub can amplify a change by its degree and no more, so a rate far below 1 over that would only slow it.
    """
    least = max(_LEAST_RATE, 0.1 / max(degree, 1))
    return max(rate / 2, least) if residual > _STALLED * before else rate


class Estimated(NamedTuple):
    """The Bethe estimate less the wiring's constant, its terms, and the beliefs by state."""

    value: float
    terms: Floats
    probabilities: Floats


@dataclass(frozen=True, eq=False)
class Passing:
    """Messages on a wiring.

    Attributes:
        rate: The share of an update that they take.
        residual: Of the last sweep.
        bethe: Their estimate and beliefs, once `estimated` has been asked.
    """

    wiring: Wiring
    messages: Any
    rate: float = RATE
    residual: float = math.inf
    phases: int = 0
    bethe: Estimated | None = None

    @staticmethod
    def start(wiring: Wiring, dtype: type = np.float64) -> "Passing":
        return Passing(wiring, wiring.graph.uniform_messages(dtype))

    @property
    def estimate(self) -> Estimated:
        assert self.bethe is not None, "the messages have moved since they were estimated"
        return self.bethe

    def advanced(self, sweeps: float, clock: Clock) -> "Passing":
        """The state after these sweeps, or fewer if the messages stand still in their precision."""
        resolution = max((np.finfo(own.dtype).eps for own in jax.tree.leaves(self.messages)), default=0.0)
        tolerance = max(CONVERGED / 100, 100 * float(resolution))
        messages, residual, _ = propagated(
            self.messages, self.wiring.graph, self.wiring.links, self.rate, sweeps, tolerance, clock
        )
        return replace(self, messages=messages, residual=residual, bethe=None)

    def phase(self, clock: Clock, is_short: bool = False) -> "Passing":
        """The state after one phase of sweeps, with the rate for the next."""
        sweeps = np.clip(
            _PHASE_LINKS / (self.wiring.links + 1), _FEWEST_SWEEPS, _FEW_SWEEPS if is_short else _MOST_SWEEPS
        )
        found = self.advanced(sweeps, clock)
        rate = damped(self.rate, self.residual, found.residual, self.wiring.degree)
        return replace(found, rate=rate, phases=self.phases + 1)

    def estimated(self, clock: Clock) -> "Passing":
        value, *arrays = engine.run(clock, propagation.bethe, self.messages, self.wiring.graph)
        if not np.isfinite(value):
            raise FloatingPointError("the messages overflowed")
        return replace(self, bethe=Estimated(float(value), *arrays))
