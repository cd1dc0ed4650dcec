"""Wide conjunctions as chains of small tables, for the methods that work only on tables."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from lifted_jax._arrays import grid, join, summed
from lifted_jax._ground.graph import Graph
from lifted_jax._ground.terms import canonical_blocks


def narrow(graph: Graph) -> Graph:
    """Each new variable, numbered after the old ones, says whether the literals so far all hold."""
    if not any(block.wide for block in graph.blocks):
        return graph
    hard, values = graph.forms.shape
    forms = sparse.vstack(
        [graph.forms, summed(np.array([0]), np.array([values - 1]), np.ones(1), (1, values))], format="csr"
    )
    count, parts, truths = len(graph.sizes), [], grid((2, 2))
    both = (np.arange(2)[:, None] == truths[:, :1, None]) & (np.arange(2) == truths[:, 1:, None])
    defines = np.where(both[..., None] == (np.arange(2) == 1), 0, hard)
    for block in (block for block in graph.blocks if block.wide):
        (rows, width), roles = block.scopes.shape, block.roles[block.template]
        new = count + np.arange(rows * (width - 2)).reshape(rows, -1)
        before, held = (
            np.column_stack([block.scopes[:, 0], new]),
            np.column_stack([roles[:, 0], np.ones_like(new)]),
        )
        kind, count = 2 * held + roles[:, 1:], count + new.size
        scopes = np.stack([before[:, :-1], block.scopes[:, 1:-1], new], -1).reshape(-1, 3)
        parts.append((defines, kind[:, :-1].ravel(), scopes, np.ones(len(scopes))))
        scored = (block.templates[:, None, None, None] * both).reshape(-1, 2, 2)
        scopes = np.column_stack([before[:, -1], block.scopes[:, -1]])
        parts.append((scored, 4 * block.template + kind[:, -1], scopes, block.multiplicity))
    added = count - len(graph.sizes)
    return replace(
        graph,
        forms=forms,
        keys=join([graph.keys, graph.keys.max() + 1 + np.arange(added)]),
        sizes=join([graph.sizes, np.full(added, 2)]),
        copies=np.append(graph.copies, np.ones(added)),
        kinds=join([graph.kinds, np.full(added, 2**20)]),
        unary=join([graph.unary, np.zeros(2 * added)]),
        blocks=(*(block for block in graph.blocks if not block.wide), *canonical_blocks(parts)),
    )
