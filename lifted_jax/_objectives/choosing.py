"""The choices that make a world under JAX's transformations, as `_choosers.py` makes them on the host."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from lifted_jax._arrays import scramble


class TracedChooser:
    """A chooser that JAX can trace.

    It takes the best option and the first of equals or, with a seed, draws options by their weights.

    A draw is a hash of the seed and the choice, since JAX's generator would be compiled again for each kind of choice.
    """

    def __init__(self, seed: Any = None) -> None:
        self._seed, self._streams = seed, itertools.count()

    @staticmethod
    def of(key: Array | None) -> "TracedChooser":
        if key is None:
            return TracedChooser()
        high, low = jax.random.bits(key, (2,), jnp.uint32).astype(jnp.uint64)
        return TracedChooser(high << 32 | low)

    def seeds(self, *shape: int) -> Any:
        """Distinct random 64-bit numbers, which no other choice uses. They are None if this takes the best."""
        if self._seed is None:
            return None
        numbers: Any = jnp.arange(math.prod(shape), dtype=jnp.uint64).reshape(shape)
        return scramble(scramble(self._seed + next(self._streams)) + scramble(numbers))

    def pick(self, scores: Float[Array, "*choices options"]) -> Int[Array, "*choices"]:
        """An option for each choice, from their log weights."""
        gaps = scores - scores.max(-1, keepdims=True)  # noise would be rounded away beside a large score
        if self._seed is not None:
            gaps -= jnp.log(-jnp.log(((self.seeds(*gaps.shape) >> 12) + 0.5) * 2.0**-52))
        # JAX lowers argmax outside our float64 scope.
        return lax.argmax(gaps.astype(jnp.float32), gaps.ndim - 1, jnp.int32).astype(int)

    def order(self, count: int) -> Int[Array, " count"]:
        """An order for this many interchangeable items."""
        return jnp.arange(count) if self._seed is None or count == 1 else self.seeds(count).argsort()

    def subset(self, among: Bool[Array, "*choices items"], counts: Array) -> Bool[Array, "*choices items"]:
        """Picks, for each choice, so many of the interchangeable items that it is `among`."""
        if self._seed is None or among.shape[-1] == 1:
            return among & (among.cumsum(-1, dtype=jnp.int32) <= counts[..., None])
        lots = jnp.where(among, self.seeds(*among.shape), jnp.uint64(2**64 - 1))
        last = jnp.take_along_axis(jnp.sort(lots, stable=False), (counts[..., None] - 1).clip(0), -1)
        return among & (counts[..., None] > 0) & (lots <= last)
