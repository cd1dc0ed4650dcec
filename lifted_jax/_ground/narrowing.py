"""Wide conjunctions as chains of small tables, for the methods that work only on tables."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from lifted_jax._arrays import grid, join, summed
from lifted_jax._ground.graph import Graph, canonical_blocks


def narrow(graph: Graph) -> Graph:
    """The graph without wide factors. Each new variable, after the old ones, says if the literals so far hold."""
    if not any(block.wide for block in graph.blocks):
        return graph
    hard, values = graph.forms.shape
    hard_form = summed(np.array([0]), np.array([values - 1]), np.ones(1), (1, values))
    count, parts, truths = len(graph.sizes), [], grid((2, 2))
    both = (np.arange(2)[:, None] == truths[:, :1, None]) & (np.arange(2) == truths[:, 1:, None])
    defines = np.where(both[..., None] == (np.arange(2) == 1), 0, hard)
    for block in (block for block in graph.blocks if block.wide):
        (rows, width), roles = block.scopes.shape, block.roles[block.template]
        new = count + np.arange(rows * (width - 2)).reshape(rows, -1)
        count += new.size
        before = np.column_stack([block.scopes[:, 0], new])
        kind = 2 * np.column_stack([roles[:, 0], np.ones_like(new)]) + roles[:, 1:]  # the row of `truths`
        scopes = np.stack([before[:, :-1], block.scopes[:, 1:-1], new], -1).reshape(-1, 3)
        parts.append((defines, kind[:, :-1].ravel(), scopes, np.ones(len(scopes))))
        scored = (block.templates[:, None, None, None] * both).reshape(-1, 2, 2)
        scopes = np.column_stack([before[:, -1], block.scopes[:, -1]])
        parts.append((scored, 4 * block.template + kind[:, -1], scopes, block.multiplicity))
    added = count - len(graph.sizes)
    return replace(
        graph,
        forms=sparse.vstack([graph.forms, hard_form], format="csr"),
        keys=join([graph.keys, graph.keys.max() + 1 + np.arange(added)]),
        sizes=join([graph.sizes, np.full(added, 2)]),
        copies=np.append(graph.copies, np.ones(added)),
        kinds=join([graph.kinds, np.full(added, 2**20)]),
        unary=join([graph.unary, np.zeros(2 * added)]),
        blocks=(*(block for block in graph.blocks if not block.wide), *canonical_blocks(parts)),
    )
