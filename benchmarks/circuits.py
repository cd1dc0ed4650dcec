"""Usage: circuits.py SHARED CHECK WAY

Prints the seconds to build one way of working out ln Z, to its first step and for a later step, and then the value.
CHECK is one of the constraints of SHARED/checks/logic.py, and WAY is `layer`, `plain` or `klay`.
"""

import importlib
import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import lifted_jax as lj


def klay(sizes: list[int], forbidden: list[tuple]) -> Callable:
    """KLay on an SDD, whose variable tree PySDD minimises as it goes. A many-valued variable is one-hot."""
    from klay import Circuit
    from pysdd.sdd import SddManager

    count, states = len(sizes), sizes[0]
    if states == 2:
        clauses = [[(v + 1) * (1 - 2 * state) for v, state in own] for own in forbidden]
    else:
        atoms = 1 + np.arange(count * states).reshape(count, states)
        clauses = [[-a, -b] for own in atoms.tolist() for a, b in itertools.combinations(own, 2)]
        clauses += atoms.tolist() + [[-int(atoms[pair]) for pair in own] for own in forbidden]
    manager = SddManager(count if states == 2 else count * states, auto_gc_and_minimize=True)
    root = manager.true()
    for clause in sorted(clauses, key=lambda own: max(map(abs, own))):
        node = manager.false()
        for literal in clause:
            node |= manager.literal(literal)
        old, root = root, root & node
        root.ref()
        old.deref()
    circuit = Circuit()
    circuit.add_sdd(root)
    function = circuit.to_jax_function("log")
    if states > 2:
        return lambda x: function(x.ravel(), jnp.zeros(x.size))[0]
    # An SDD is not smooth, so each variable's two weights must add up to one.
    return lambda x: function(*jax.nn.log_softmax(x).T[::-1])[0] + jax.nn.logsumexp(x, 1).sum()


def main(shared: str, check: str, way: str) -> None:
    sys.path[:0] = f"{shared}/checks", shared
    logic: Any = importlib.import_module("logic")
    _ = lj.Layer, jnp.zeros(1)  # imports are not timed

    def measure(
        rng: Any, layer: Any, worlds: Callable, states: Any, sizes: list[int], forbidden: list
    ) -> None:
        start = begin if way == "layer" else time.perf_counter()
        peer = {"plain": logic._diagram, "klay": klay}.get(way)
        value = peer(sizes, forbidden) if peer else lambda x: worlds(x).log_partition()
        seconds, scores = (
            [time.perf_counter() - start],
            jnp.asarray(rng.normal(size=(32, len(sizes), sizes[0]))),
        )
        step = jax.jit(jax.value_and_grad(lambda x: jax.vmap(value)(x).mean()))
        for _ in range(32):
            start = time.perf_counter()
            jax.block_until_ready(step(scores))
            seconds.append(time.perf_counter() - start)
        print(*seconds[:2], np.median(seconds[2:]), step(scores)[0])

    logic._beside_a_diagram, begin = measure, time.perf_counter()
    getattr(logic, check)(np.random.default_rng(0))


if __name__ == "__main__":
    main(*sys.argv[1:])
