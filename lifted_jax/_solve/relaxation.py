"""A method's structure as pure functions of the potentials, for use inside JAX transformations."""

import abc

import jax
import jax.numpy as jnp
from jax import Array

from lifted_jax._arrays import Floats, Sparse
from lifted_jax._solve.beliefs import Layout


class Relaxation(abc.ABC):
    """Its methods run with float64 enabled.

    A *probe* is a potential of 0 on one state of a class of variables. Its gradient gives their marginals.

    Attributes:
        side: `upper`, `lower`, `exact` or `estimate`.
        cost: Its table entries.
        forms: The linear map from the model's values to the potentials.
        layout: Of the probes.
        start: The variational parameters.
        copies: How many variables share each probe.
    """

    side: str
    cost: int
    forms: Sparse
    layout: Layout
    start: Floats
    copies: Floats

    @abc.abstractmethod
    def objective(self, parameters: Array, potentials: Array, probes: Array) -> Array: ...

    @abc.abstractmethod
    def solve(self, parameters: Array, potentials: Array, steps: int) -> Array:
        """The parameters after at most this many steps."""

    @abc.abstractmethod
    def curvature(
        self, parameters: Array, inputs: tuple[Array, Array], tangents: tuple[Array, Array]
    ) -> tuple:
        """The solved objective's Hessian in the potentials and probes, times the tangents."""

    def evaluate(self, parameters: Array, potentials: Array) -> tuple[Array, Array, Array]:
        """The objective, and its gradients in the potentials and in the probes."""
        probes = jnp.zeros(len(self.copies))
        value, gradients = jax.value_and_grad(self.objective, (1, 2))(parameters, potentials, probes)
        return value, *gradients

    def allowance(self, parameters: Array, potentials: Array, value: Array) -> Array | float:
        """The most that rounding has moved a value of the objective, where that is a bound."""
        return 0.0


def times(matrix: Sparse, vector: Array) -> Array:
    listed = matrix.tocoo()
    return jax.ops.segment_sum(listed.data * vector[listed.col], listed.row, matrix.shape[0])
