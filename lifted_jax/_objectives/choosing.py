"""The choices that make a world under JAX's transformations, as `_choosers.py` makes them on the host."""

import itertools

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int


class TracedChooser:
    """It takes the best option and the first of equals or, with a key, draws options by their weights."""

    def __init__(self, key: Array | None) -> None:
        self._key, self._numbers = key, itertools.count()

    def next_key(self) -> Array | None:
        """A key that no other choice uses."""
        return None if self._key is None else jax.random.fold_in(self._key, next(self._numbers))

    def pick(self, scores: Float[Array, "*choices options"]) -> Int[Array, "*choices"]:
        """An option for each choice, from their log weights."""
        # Noise would be rounded away beside a large score. JAX lowers argmax outside our float64 scope.
        gaps = (scores - scores.max(-1, keepdims=True)).astype(jnp.float32)
        if (key := self.next_key()) is not None:
            gaps += jax.random.gumbel(key, gaps.shape, jnp.float32)
        return jax.lax.argmax(gaps, gaps.ndim - 1, jnp.int32).astype(int)

    def order(self, count: int) -> Int[Array, " count"]:
        """An order for this many interchangeable items."""
        items = jnp.arange(count, dtype=jnp.int32)
        return items if (key := self.next_key()) is None else jax.random.permutation(key, items)

    def subset(self, among: Bool[Array, "*choices items"], counts: Array) -> Bool[Array, "*choices items"]:
        """For each choice, so many of the interchangeable items that it is `among`."""
        if (key := self.next_key()) is None:
            return among & (among.cumsum(-1, dtype=jnp.int32) <= counts[..., None])
        # Two of a million items would often draw the same 32 bits, and the first would be favoured.
        lots = jax.random.bits(key, (2, *among.shape), jnp.uint32)
        order = jnp.lexsort((*lots, ~among), -1)
        taken = jnp.arange(among.shape[-1]) < counts[..., None]
        return among & jnp.put_along_axis(among, order, taken, -1, inplace=False)
