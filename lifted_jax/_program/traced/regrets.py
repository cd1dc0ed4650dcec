"""Max-marginals of any program, by one loop forward over its windows and one back.

The *regret* of a table's entry is how far the best world that reads it falls short of the best of all.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._program.traced.arrays import never
from lifted_jax._program.traced.windows import _Rows, fill
from lifted_jax._program.windows import Windows
from lifted_jax._runtime.indexing import IN_BOUNDS


def regrets(windows: Windows, roots: np.ndarray, inputs: Array) -> tuple[Array, Array]:
    """The regret of each entry of the inputs, and whether one best world reads it.

    Args:
        roots: The slots of the scalars, whose sum is the program's value.
        inputs: The entries of the input tables.
    """
    memory = fill(True, windows, inputs, None)[0]

    def window(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        regret, is_read = carry
        rows = _Rows(windows, -number + (windows.count - 1), memory)
        terms = rows.terms(memory)
        passed = jnp.where(rows.is_real, rows.read(regret) + (terms.max(0) - terms), jnp.inf)
        is_best = jax.nn.one_hot(terms.argmax(0), len(terms), dtype=bool, axis=0)
        is_followed = is_best & rows.is_real & rows.read(is_read)
        spread = (jnp.broadcast_to(own, rows.slots.shape) for own in (passed, is_followed))
        return (
            regret.at[rows.slots].min(next(spread), mode=IN_BOUNDS),
            is_read.at[rows.slots].max(next(spread), mode=IN_BOUNDS),
        )

    is_root = jnp.zeros_like(memory, bool).at[roots].set(True)
    start = jnp.where(is_root, jnp.zeros_like(memory), -never(memory.dtype)), is_root
    found = lax.fori_loop(0, windows.count, window, start)
    return found[0][2 : 2 + len(inputs)], found[1][2 : 2 + len(inputs)]
