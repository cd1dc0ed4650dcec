"""Noise for breaking ties inside a compiled loop. `jax.random` would take far longer to compile."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array


def hashed_uniform(seed: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Numbers strictly between 0 and 1, by MurmurHash3's finaliser of the seed and each position."""
    bits = jnp.arange(math.prod(shape), dtype=np.uint32) + (seed + 1).astype(np.uint32) * np.uint32(
        0x9E3779B9
    )
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):
        bits = (bits ^ (bits >> np.uint32(shift))) * np.uint32(factor)
    return (((bits >> np.uint32(9)).astype(dtype) + 0.5) / 2**23).reshape(shape)
