"""The sampler's sweeps on an accelerator: a few large kernels for each class, in one loop over classes of one shape."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import Floats, Ints, Sparse, runs, scramble, starts
from lifted_jax._methods.search import conditionals
from lifted_jax._methods.search.colouring import balanced
from lifted_jax._methods.search.conditionals import Conditionals, Edges, Wanted
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock

_SWEEPS_A_CALL = 512  # at most, so that one program serves any number
_SCATTER_COST = 4  # gathers take as long as adding one number into place


class _Ellpack(NamedTuple):
    """A sparse matrix whose rows are padded to one length, so that a product is a gather and a sum.

    If that would waste much, the long rows are cut into pieces, and `row` says whose each piece is.
    """

    columns: Any  # by position and piece, as are the values
    values: Any
    row: Any
    zeros: Any  # one for each row

    def __matmul__(self, dense: Array) -> Array:
        terms = self.values[..., None] * dense.take(self.columns, 0, mode="clip")
        sums = terms.sum(0, dtype=dense.dtype)
        return sums if self.row is None else jax.ops.segment_sum(sums, self.row, len(self.zeros))


def _stacked(array: np.ndarray, bounds: Ints) -> np.ndarray:
    """The array's runs of rows between these bounds, padded to one length."""
    part, rank = runs(0, np.diff(bounds))
    stack = np.zeros((len(bounds) - 1, np.diff(bounds).max(), *array.shape[1:]), array.dtype)
    stack[part, rank] = array
    return stack


def _stacked_matrices(matrix: Sparse, bounds: Ints, column_bounds: Ints | None = None) -> Any:
    """The same for a sparse matrix. With `column_bounds` it is block diagonal, and each run keeps only its block."""
    lengths, (part, rank) = np.diff(matrix.indptr), runs(0, np.diff(bounds))
    row, position = runs(0, lengths)
    columns, shape = matrix.indices, (len(bounds) - 1, np.diff(bounds).max(), matrix.shape[1])
    if column_bounds is not None:
        columns, shape = columns - column_bounds[part[row]], (*shape[:2], np.diff(column_bounds).max())
    if matrix.dtype.kind == "f" and matrix.nnz > conditionals.DENSE * np.prod(shape):
        dense = np.zeros(shape, matrix.dtype)
        dense[part[row], rank[row], columns] = matrix.data
        return dense

    def first_pieces(length: int) -> Ints:
        return starts(np.maximum(-(-lengths // length), 1))

    def cost(length: int) -> int:
        return np.diff(first_pieces(length)[bounds]).max() * (length + _SCATTER_COST * (length < longest))

    longest = max(int(lengths.max()), 1)
    length = min([longest, *(2**power for power in range(longest.bit_length()))], key=cost)
    first = first_pieces(length)
    rows = _stacked(rank.repeat(np.diff(first)).astype(np.int32), first[bounds])
    where = part[row], position % length, first[row] - first[bounds][part[row]] + position // length
    indices, values = (np.zeros((shape[0], length, rows.shape[1]), kind) for kind in (np.int32, matrix.dtype))
    indices[where], values[where] = columns, matrix.data
    return _Ellpack(indices, values, rows if length < longest else None, np.zeros(shape[:2], bool))


def sweeps(
    seed: Array,
    chains: Array,
    temperatures: Array,
    count: Array,
    bounds: Array,
    classes: Conditionals,
    rows: Any,
    *,
    marginals: bool,
    scores: bool,
    metropolis: bool,
) -> tuple[Array, Array, Array]:
    """The chains after `count` sweeps, the sum of their conditionals by state, and each sweep's gains in score."""
    places, width = chains.shape
    members, is_binary = classes.unary.shape[1], classes.unary.ndim == 3
    draws: Any = jnp.arange((places + members) * width, dtype=jnp.uint64).reshape(-1, width)

    def sweep(number: Any, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        temperature = temperatures[number]
        # Hashing a counter, as SplitMix does, fuses into one kernel. JAX's generators would take most of a CPU's time.
        bits = scramble(draws + scramble(seed + number)).astype(jnp.uint32)
        before, total, gains, seen = carry
        if metropolis:
            noise = conditionals.metropolis_noise(bits, before, temperature, jnp)
        else:
            noise = conditionals.noise(bits, is_binary, temperature, jnp)

        def update(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            chains, seen = carry
            part, first = jax.tree.map(lambda stack: stack[index], classes), bounds[index]
            old, own_noise = (lax.dynamic_slice_in_dim(array, first, members) for array in (chains, noise))
            logs = conditionals.log_conditionals(part, rows, chains[:places])
            is_real = first + jnp.arange(members)[:, None] < bounds[index + 1]
            new = jnp.where(is_real, conditionals.drawn_states(logs, own_noise, temperature, jnp), old)
            chains = lax.dynamic_update_slice_in_dim(chains, new, first, 0)
            if (edges := part.edges) and edges.step is not None:
                chains = chains.at[edges.counter].add(edges.step * (new - old)[edges.owner])
            # The next class overwrites the scores of this one's padding.
            return chains, lax.dynamic_update_slice_in_dim(seen, logs, first, seen.ndim - 2)

        chains, seen = lax.fori_loop(jnp.int32(0), len(classes.unary), update, (before, seen))
        if marginals:
            total += conditionals.probabilities(seen, temperature, jnp)
        if scores:
            moves = conditionals.gains(seen, before, chains, jnp)
            gains = gains.at[number].set(
                moves.sum(0, jnp.float64, where=jnp.arange(len(moves))[:, None] < bounds[-1])
            )
        return chains, total, gains, seen

    seen = jnp.zeros((*classes.unary.shape[3:], *draws.shape), classes.unary.dtype)
    start = (
        jnp.pad(chains, ((0, members), (0, 0))),
        jnp.zeros((2 if is_binary else len(seen), *draws.shape * marginals)),
        jnp.zeros(temperatures.shape),
        seen,
    )
    chains, total, gains, _ = lax.fori_loop(jnp.int32(0), count, sweep, start)
    return chains[:places], total, gains


class CompiledSweeps:
    """A graph's conditionals on JAX's default device, a class to a row."""

    def __init__(self, whole: Conditionals, rows: Floats | None, bounds: Ints) -> None:
        bounds = balanced(bounds, np.diff(whole.weights.indptr) + 1)
        edges, edge_bounds = whole.edges, None
        if edges:
            edge_bounds = whole.weights.indptr[bounds]
            counts = [_stacked(array, edge_bounds) for array in edges[2:] if array is not None]
            edges = Edges(
                _stacked(edges.first, edge_bounds), _stacked_matrices(edges.strides, edge_bounds), *counts
            )
            edges = edges._replace(owner=(edges.owner - bounds[:-1, None]).clip(0)) if counts else edges
        weights = _stacked_matrices(whole.weights, bounds, edge_bounds)
        classes = Conditionals(_stacked(whole.unary, bounds), weights, edges)
        self._arguments = engine.upload((bounds.astype(np.int32), classes, rows))

    def run(
        self,
        chains: np.ndarray,
        temperatures: Floats,
        wanted: Wanted,
        rng: np.random.Generator,
        clock: Clock,
    ) -> tuple[np.ndarray, Any, Floats]:
        total, gains = 0.0, []
        for first in range(0, len(temperatures), _SWEEPS_A_CALL):
            clock.check()
            some = temperatures[first : first + _SWEEPS_A_CALL]
            padded = np.ones((_SWEEPS_A_CALL, chains.shape[1]), temperatures.dtype)
            padded[: len(some)] = some
            arguments = rng.integers(2**62), chains, padded, np.int32(len(some)), *self._arguments
            chains, part, gain = engine.run(clock, sweeps, *arguments, **wanted._asdict())
            total += part
            gains.append(gain[: len(some)])
        return chains, total, np.concatenate(gains)
