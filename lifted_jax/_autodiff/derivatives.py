"""A solved bound with its derivative rules.

Its inputs are the model's values and then the probes, which are all 0. By the envelope theorem the
gradient is that of the objective with the parameters held, and its probe part gives the marginals.
Their derivative is one symmetric Hessian.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import Sparse
from lifted_jax._autodiff.precision import narrowed, outward, sealed
from lifted_jax._numerics import is_log_zero
from lifted_jax._objectives.summation import accurate_products
from lifted_jax._solve.relaxation import Relaxation, times

_TINY = 200  # entries


@jax.custom_jvp
def _last_derivative(arrays: tuple) -> tuple:
    return arrays


@_last_derivative.defjvp
def _(primals: tuple, tangents: tuple) -> tuple:
    raise NotImplementedError("log_partition has two derivatives, and marginals and objective have one")


def accurate_potentials(forms: Sparse, values: Array) -> Array:
    """The potentials of a model's values, each accurate to its own size, whatever weights cancel in it."""
    values = jnp.append(values.astype(jnp.float64), -jnp.inf)
    potentials = times(forms, values)
    rows = np.flatnonzero(np.diff(forms.indptr) > 1)
    if not len(rows):
        return potentials
    terms = forms[rows].tocoo()
    finite = jnp.nan_to_num(values, neginf=0.0)
    accurate = accurate_products(
        jnp.asarray(terms.data), finite[terms.col], jnp.asarray(terms.row), len(rows)
    )
    return potentials.at[rows].set(jnp.where(potentials[rows] == -jnp.inf, -jnp.inf, accurate))


class RelaxedSolution(NamedTuple):
    """What solving a relaxation gives.

    Attributes:
        answer: The value, or its gradient in the model's values and then the probes.
        remainder: What the user's float type rounded away from an exact value or an estimate. It has no derivative.
    """

    answer: Array
    remainder: Array
    parameters: Array


class Solved:
    """A relaxation's value at its best parameters, as a differentiable function of the model's values.

    Throughout, `low` is what the user's float type rounded away from those values.
    """

    def __init__(self, relaxation: Relaxation) -> None:
        self.relaxation = relaxation
        self.count = relaxation.forms.shape[1] - 1  # of the model's values
        self.sign = {"upper": 1, "lower": -1}.get(relaxation.side, 0)  # of the way to a looser bound
        self.solver = cache(self._solver)

    def __reduce__(self) -> tuple:
        """Pickles the relaxation alone. Compiled programs cannot be pickled, so a copy makes its own."""
        return Solved, (self.relaxation,)

    def _sealed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        # On a CPU, batched gathers and scatters are slower than a loop for all but tiny structures.
        return sealed(function, jax.default_backend() == "cpu" and self.relaxation.cost > _TINY)

    def _potentials(self, inputs: Array, low: Array) -> Array:
        return accurate_potentials(self.relaxation.forms, inputs[: self.count].astype(jnp.float64) + low)

    def _gradient(self, by_form: Array, by_probe: Array, dtype: Any) -> Array:
        return jnp.append(times(self.relaxation.forms.T, by_form)[:-1], by_probe).astype(dtype)

    def _narrow(self, value: Array, parameters: Array, potentials: Array, dtype: Any) -> Array:
        """The value as the user gets it: past its rounding allowance, and in their type."""
        possible = ~is_log_zero(value)
        if self.sign:
            value += self.sign * self.relaxation.allowance(parameters, potentials, value)
        return outward(jnp.where(possible, value, -jnp.inf), self.sign, dtype)

    def _solver(self, steps: int) -> Callable[..., RelaxedSolution]:
        """A function whose answer is the value or its gradient, by `order`."""
        relaxation = self.relaxation

        @self._sealed
        def solve(inputs: Array, low: Array, start: Array) -> tuple:
            potentials = self._potentials(inputs, low)
            parameters = relaxation.solve(start.astype(jnp.float64), potentials, steps)
            value, by_form, by_probe = relaxation.evaluate(parameters, potentials)
            dtype = inputs.dtype
            rounded = self._narrow(value, parameters, potentials, dtype)
            narrow = narrowed(parameters, dtype)
            return (
                rounded,
                jnp.where(jnp.isfinite(rounded) & (self.sign == 0), value - rounded, 0).astype(dtype),
                self._gradient(by_form, by_probe, dtype),
                narrow,
                (parameters - narrow).astype(dtype),
            )

        @jax.custom_jvp
        def differentiable_gradient(inputs: Array, gradient: Array, *point: Array) -> Array:
            return gradient

        @differentiable_gradient.defjvp
        def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
            inputs, gradient, *point = primals
            point = _last_derivative((inputs, *point))
            # This is the one public way to declare a linear map that is its own transpose.
            hessian = lambda _, tangent: self._curvature(*point, tangent)  # noqa: E731
            return gradient, lax.custom_linear_solve(lambda x: x, tangents[0], hessian, symmetric=True)

        @jax.custom_jvp
        def differentiable_value(inputs: Array, value: Array, *rest: Array) -> Array:
            return value

        @differentiable_value.defjvp
        def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
            return differentiable_value(*primals), jnp.sum(
                differentiable_gradient(primals[0], *primals[2:]) * tangents[0]
            )

        def solved(inputs: Array, low: Array, start: Array, order: int) -> RelaxedSolution:
            value, remainder, gradient, *parameters = solve(*lax.stop_gradient((inputs, low, start)))
            rest = gradient, low, *parameters
            answer = (
                differentiable_gradient(inputs, *rest)
                if order
                else differentiable_value(inputs, value, *rest)
            )
            return RelaxedSolution(answer, remainder, parameters[0])

        return solved

    @cached_property
    def _curvature(self) -> Callable[..., Array]:
        """The Hessian in the inputs, times a tangent."""

        @self._sealed
        def curvature(
            inputs: Array, low: Array, parameters: Array, remainder: Array, tangent: Array
        ) -> Array:
            of_values, of_probes = jnp.split(tangent.astype(jnp.float64), [self.count])
            point = parameters.astype(jnp.float64) + remainder
            primals = self._potentials(inputs, low), 0 * of_probes
            tangents = times(self.relaxation.forms, jnp.append(of_values, 0.0)), of_probes
            by_form, by_probe = self.relaxation.curvature(point, primals, tangents)
            return self._gradient(by_form, by_probe, inputs.dtype)

        return curvature

    @cached_property
    def objective(self) -> Callable[[Array, Array, Array], Array]:
        relaxation = self.relaxation

        @self._sealed
        def evaluate(values: Array, low: Array, parameters: Array) -> tuple[Array, Array, Array]:
            point = parameters.astype(jnp.float64)
            potentials = self._potentials(values, low)
            value, (slope, by_form) = jax.value_and_grad(relaxation.unprobed, (0, 1))(point, potentials)
            gradient = self._gradient(by_form, by_form[:0], values.dtype)
            return self._narrow(value, point, potentials, values.dtype), gradient, slope.astype(values.dtype)

        @jax.custom_jvp
        def objective(values: Array, low: Array, parameters: Array) -> Array:
            return evaluate(values, low, parameters)[0]

        @objective.defjvp
        def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
            value, gradient, slope = evaluate(*_last_derivative(primals))
            return value, jnp.sum(gradient * tangents[0]) + jnp.sum(slope * tangents[2])

        return objective
