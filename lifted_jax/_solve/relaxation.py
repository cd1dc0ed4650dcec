"""A method's structure as pure functions of the potentials, for use inside JAX transformations."""

import abc

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lifted_jax._arrays import Floats, Sparse, runs
from lifted_jax._runtime.indexing import add, get
from lifted_jax._solve.beliefs import Layout


class Relaxation(abc.ABC):
    """A method's objective on one structure. Its methods run with float64 enabled, and it can be pickled.

    A *probe* is a potential of 0 on one state of a class of variables. Its gradient gives their marginals.

    Attributes:
        side: `upper`, `lower`, `exact` or `estimate`.
        cost: Its table entries.
        forms: The linear map from the model's values to the potentials.
        layout: Of the probes.
        start: The variational parameters.
        copies: How many variables share each probe.
        decodes: Whether it is exact and has `world`.
    """

    side: str
    cost: int
    forms: Sparse
    layout: Layout
    start: Floats
    copies: Floats
    decodes: bool = False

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

    def unprobed(self, parameters: Array, potentials: Array) -> Array:
        return self.objective(parameters, potentials, jnp.zeros(len(self.copies)))

    def evaluate(self, parameters: Array, potentials: Array) -> tuple[Array, Array, Array]:
        """The objective, and its gradients in the potentials and in the probes."""
        probes = jnp.zeros(len(self.copies))
        value, gradients = jax.value_and_grad(self.objective, (1, 2))(parameters, potentials, probes)
        return value, *gradients

    def allowance(self, parameters: Array, potentials: Array, value: Array) -> Array | float:
        """The most that rounding has moved a value of the objective, where that is a bound."""
        return 0.0

    def world(self, potentials: Array, key: Array | None) -> Array:
        """The state of each of the layout's variables in a best world or, with a key, in a random one.

        Variables that share their probes must be in no factor, since the caller gives each a state of its own.
        """
        raise NotImplementedError


class ExactRelaxation(Relaxation):
    """A relaxation with no parameters to optimise, as that of an exact method has none."""

    side = "exact"
    start = np.zeros(1)

    def solve(self, parameters: Array, potentials: Array, steps: int) -> Array:
        return parameters

    def curvature(
        self, parameters: Array, inputs: tuple[Array, Array], tangents: tuple[Array, Array]
    ) -> tuple:
        return jax.jvp(jax.grad(lambda own: self.objective(parameters, *own)), (inputs,), (tangents,))[1]


def times(matrix: Sparse, vector: Array) -> Array:
    """A sparse matrix times a traced vector.

    Each row's first term is gathered, which is quicker than scattering it, and most rows have no other.
    """
    matrix = matrix.tocsr()
    if not matrix.nnz:
        return jnp.zeros(matrix.shape[0], vector.dtype)
    lengths = np.diff(matrix.indptr)
    first = np.where(lengths > 0, matrix.indptr[:-1], 0)
    column = np.where(lengths > 0, matrix.indices[first], matrix.shape[1]).astype(np.int32)
    product = get(jnp.append(vector, 0.0), column)
    if (matrix.data[first] != 1).any():
        product *= matrix.data[first]
    row, further = runs(first + 1, np.maximum(lengths - 1, 0))
    return add(product, row, matrix.data[further] * get(vector, matrix.indices[further]))
