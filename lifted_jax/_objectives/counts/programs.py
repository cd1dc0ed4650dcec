"""The bounds of a count model as functions of one vector of parameters, and the programs that optimise them."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from lifted_jax._objectives.counts import lower, nested, upper
from lifted_jax._objectives.counts.choices import Chosen
from lifted_jax._objectives.counts.forest import ABOVE, BELOW
from lifted_jax._objectives.counts.levels import Forest
from lifted_jax._objectives.counts.network import CountNetwork, CountNumbers
from lifted_jax._objectives.phase import Point, minimise
from lifted_jax._runtime.engine import slow_to_compile

Potentials = Float[Array, " potentials"]
Probes = Float[Array, " probes"]


class BoundSide(eqx.Module):
    """One side's bound. Its parameters are all real numbers, and any give a bound."""

    network: CountNetwork
    sign: ClassVar[int]

    @abc.abstractmethod
    def zeros(self) -> Any:
        """Parameters of the right shapes."""

    @abc.abstractmethod
    def bound(self, parameters: Any, numbers: CountNumbers) -> upper.Bound: ...

    @property
    def size(self) -> int:
        return sum(np.size(part) for part in jax.tree.leaves(self.zeros()))

    def at(self, point: Point, potentials: Potentials, probes: Probes) -> upper.Bound:
        return self.bound(
            ravel_pytree(self.zeros())[1](point), CountNumbers.of(self.network, potentials, probes)
        )


class Above(BoundSide):
    cover: upper.Cover
    sign = ABOVE

    def zeros(self) -> upper.UpperParameters:
        return upper.UpperParameters.zeros(self.network, self.cover)

    def bound(self, parameters: upper.UpperParameters, numbers: CountNumbers) -> upper.Bound:
        return upper.bound(parameters, self.network, self.cover, numbers)


class Below(BoundSide):
    """The lower bound as a function of its parameters. `scales` make the curvature in each slot's shift about 1."""

    forest: Forest | None
    scales: Float[Any, " slots"]
    sign = BELOW

    def zeros(self) -> lower.LowerParameters:
        zeros: list[Any] = [np.zeros(shape) for shape in (self.network.variables, len(self.scales), ())]
        return lower.LowerParameters(*zeros)

    def bound(self, parameters: lower.LowerParameters, numbers: CountNumbers) -> upper.Bound:
        exponent = parameters.exponent * (1 + self.network.variables) ** -0.25
        scaled = lower.LowerParameters(parameters.logits, parameters.shifts * self.scales, exponent)
        return lower.bound(scaled, self.network, self.forest, numbers)


class Reached(NamedTuple):
    """The best point of a phase, and the distribution there.

    Attributes:
        marginals: The gradient in the probes.
        shifts: What the bound gives each unit.
        log_shares, log_scales: For the states that are not listed.
    """

    point: Point
    value: Float[Array, ""]
    magnitude: Float[Array, ""]
    evaluations: Array
    marginals: Probes
    shifts: Float[Array, " units"]
    log_shares: Float[Array, " slots"]
    log_scales: Float[Array, " variables"]


@slow_to_compile
def optimise(side: BoundSide, start: Point, potentials: Potentials, budget: Array) -> tuple:
    """Tightens a bound for at most `budget` evaluations.

    Returns the fields of `Reached`. All but the point and the value are from the last evaluation.
    """
    network = side.network
    probes = jnp.zeros(2 * network.variables + len(network.choices.owner))

    def signed(point: Point, probes: Probes) -> tuple[Array, upper.Bound]:
        found = side.at(point, potentials, probes)
        return side.sign * found.value, found

    def objective(point: Point) -> tuple:
        (value, found), (slope, marginals) = jax.value_and_grad(signed, (0, 1), has_aux=True)(point, probes)
        return value, slope, (found.magnitude, side.sign * marginals, found.shifts)

    extras = jnp.zeros(()), probes, jnp.zeros(network.units)
    outcome = minimise(objective, start, extras, budget, None)
    magnitude, marginals, shifts = outcome.extras
    listed = CountNumbers.of(network, potentials, probes).listed
    chosen = Chosen.of(network.choices, listed, shifts[network.variables :])
    marginals = marginals.at[2 * network.variables :].set(chosen.probabilities)
    found = side.sign * outcome.value, magnitude, outcome.evaluations, marginals, shifts
    return outcome.best, *found, chosen.log_shares, chosen.log_scales


def both_sides(
    network: CountNetwork, forest: Forest, potentials: Potentials
) -> tuple[Array, Array, Array, Probes]:
    """A nested model's lower bound, its upper one, their magnitude, and the marginals."""

    def below(probes: Probes) -> tuple[Array, tuple]:
        numbers = CountNumbers.of(network, potentials, probes)
        low, high = nested.bounds(network, forest, numbers, [BELOW, ABOVE])
        return low, (high, numbers.magnitude)

    (low, others), marginals = jax.value_and_grad(below, has_aux=True)(jnp.zeros(2 * network.variables))
    return low, *others, marginals
