"""The Bethe estimate on the stable colouring, as differentiable functions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from lifted_jax._arrays import join
from lifted_jax._lift.lifting import Lifted
from lifted_jax._methods.messages.lifted import WiringPlan
from lifted_jax._methods.messages.passing import CONVERGED, Passing
from lifted_jax._objectives import propagation
from lifted_jax._objectives.propagation import MessageGraph, Messages
from lifted_jax._solve.relaxation import Relaxation


class Bethe(Relaxation):
    """The Bethe estimate as a function of the messages, end to end. They start where a run has left them."""

    side = "estimate"

    def __init__(self, lifted: Lifted, passing: Passing) -> None:
        self.plan = WiringPlan.of([(lifted, 1.0)], np.ones(lifted.forms.shape[0], bool))
        self.constant = lifted.constant
        self.layout = passing.wiring.layout
        self.start = join(jax.tree.leaves(passing.messages), np.float64)
        self.rate = passing.rate
        self.cost = lifted.cost
        self.forms = lifted.forms
        self.copies = np.repeat(lifted.member_copies, lifted.sizes)

    def _arguments(
        self, parameters: Array, potentials: Array, probes: Array | float = 0.0
    ) -> tuple[Messages, MessageGraph]:
        forms = jax.tree.map(jnp.asarray, self.plan.graph)
        graph = forms.filled(self.plan.floored(potentials, jnp), probes)
        return ravel_pytree(forms.uniform_messages())[1](parameters) if forms.blocks else [], graph

    def objective(self, parameters: Array, potentials: Array, probes: Array) -> Array:
        return (
            propagation.bethe(*self._arguments(parameters, potentials, probes))[0] + potentials[self.constant]
        )

    def solve(self, parameters: Array, potentials: Array, steps: int) -> Array:
        options = map(jnp.asarray, (self.rate, steps, CONVERGED / 100))
        messages = propagation.propagate(*self._arguments(parameters, potentials), *options)[0]
        return ravel_pytree(messages)[0].astype(parameters.dtype)

    def curvature(self, parameters: Array, inputs: tuple, tangents: tuple) -> tuple:
        """The messages' tangents settle under the same iteration as the messages."""

        def update(parameters: Array, inputs: tuple) -> Array:
            return ravel_pytree(propagation.update(*self._arguments(parameters, *inputs)))[0]

        linear = jax.linearize(update, parameters, inputs)[1]

        def step(carry: tuple) -> tuple:
            tangent, _, count = carry
            change = linear(tangent, tangents) - tangent
            tangent += self.rate * change
            return tangent, change @ change > 1e-16 * (tangent @ tangent), count + 1

        start = jnp.zeros_like(parameters), jnp.array(True), 0
        tangent = lax.while_loop(lambda carry: carry[1] & (carry[2] < 1000), step, start)[0]
        return jax.jvp(jax.grad(self.objective, (1, 2)), (parameters, *inputs), (tangent, *tangents))[1]
