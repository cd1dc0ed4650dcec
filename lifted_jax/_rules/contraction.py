"""Runs a planned contraction of rules in JAX."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from lifted_jax._arrays import groups
from lifted_jax._rules.batching import batched_outputs
from lifted_jax._rules.planning import Contraction
from lifted_jax._rules.steps import (
    Axes,
    Contract,
    Index,
    Pool,
    Read,
    RuleStep,
    Scatter,
    Steps,
    indices_of,
    operands_of,
)
from lifted_jax._runtime import sharding

Reader = Callable[[Read], Array]
_MANY_TERMS = 40  # With fewer, compiling each step apart is quick, and spares the copies that a batch makes.


class RuleSum(eqx.Module):
    """A sum of products of literals, as a function of the inputs that its steps read.

    On a `mesh`, each device works out some rows of each matrix product.
    """

    steps: Steps = eqx.field(static=True)
    indices: tuple[Array | np.ndarray, ...]
    mesh: Mesh | None = eqx.field(static=True, default=None)

    @staticmethod
    def of(contraction: Contraction, mesh: Mesh | None = None) -> "RuleSum":
        indices = contraction.indices
        return RuleSum(
            contraction.steps, sharding.place(indices, sharding.WHOLE, mesh) if mesh else indices, mesh
        )

    def __call__(self, read: Reader) -> Array:
        return self._weighted(read, [output.coefficient for output in self.steps.outputs])

    def magnitude(self, read: Reader) -> Array:
        """The sum of the terms' sizes, if the reader gives the sizes of the inputs."""
        return self._weighted(read, [abs(output.coefficient) for output in self.steps.outputs])

    def rounding(self, read: Reader, before: float) -> Array:
        """The most that rounding moves the sum, in rounding units, if the reader gives the sizes of the inputs.

        The inputs of a product have met `before` roundings in all.
        """
        outputs = self.steps.outputs
        return self._weighted(
            read, [abs(each.coefficient) * (each.roundings + before + len(outputs)) for each in outputs]
        )

    def _weighted(self, read: Reader, coefficients: Sequence[float]) -> Array:
        dtype, found = read(Read()).dtype, []
        apply = partial(self._applied, dtype)
        if (
            len(self.steps.outputs) >= _MANY_TERMS
            and not self.mesh
            and Pool not in map(type, self.steps.steps)
        ):
            entries = batched_outputs(self.steps, self.indices, read, apply)
            return (np.array(coefficients, dtype) * entries).sum()
        for step in self.steps.steps:
            given = [found[each] for each in operands_of(step)], [self.indices[at] for at in indices_of(step)]
            found.append(read(step) if isinstance(step, Read) else apply(step, *given))
        outputs, total = self.steps.outputs, jnp.zeros((), dtype)
        for own in groups(np.array([each.step for each in outputs], np.int64)):
            result, scales = found[outputs[own[0]].step], np.array(coefficients, dtype)[own]
            entries = result[np.array([outputs[each].place for each in own])] if result.ndim else result
            total += (scales * entries).sum()
        return total

    def _applied(self, dtype: Any, step: RuleStep, arrays: Sequence[Array], indices: Sequence[Any]) -> Array:
        """A step's result, from its operands and its index arrays."""
        match step:
            case Index(_, index):
                return arrays[0][tuple(slice(None) if at is None else at for at in index)]
            case Contract(_, axes, kept):
                return _contracted(list(arrays), axes, kept, self.mesh)
            case Scatter(shape=shape):
                factors = (each.ravel()[at] for each, at in zip(arrays, indices[:-1], strict=True))
                terms = reduce(jnp.multiply, factors, jnp.ones((), dtype))
                return jnp.zeros(math.prod(shape), dtype).at[indices[-1]].add(terms).reshape(shape)
        return jnp.concatenate([*(each.ravel() for each in arrays), jnp.ones(1, dtype)])


def _contracted(arrays: list[Array], axes: tuple[Axes, ...], kept: Axes, mesh: Mesh | None) -> Array:
    labels = sorted({label for own in axes for label in own})
    is_matrix_product = all(len(own) < len(labels) for own in axes) and len(kept) < len(labels)
    if len(arrays) != 2 or is_matrix_product:
        found = jnp.einsum(*(each for pair in zip(arrays, axes, strict=True) for each in pair), kept)
        return sharding.split(found, mesh) if mesh and is_matrix_product and kept else found
    # XLA fuses a product and a sum with their neighbours, but not a dot of the same meaning.
    left, right = (
        jnp.expand_dims(
            array.transpose(np.argsort(own)), [i for i, label in enumerate(labels) if label not in own]
        )
        for array, own in zip(arrays, axes, strict=True)
    )
    return jnp.einsum(left * right, labels, kept)
