"""The sparse remainder of a count model: factors that can be summed out at once, and links."""

import numpy as np

from lifted_jax._arrays import Bools, Ints, groups, join
from lifted_jax._ground.graph import Graph
from lifted_jax._objectives.counts.network import Links

_ROUNDS = 4  # of dangling factors, each of which is compiled


def _ordered(forms: Ints, scopes: Ints, ranks: Ints) -> Links:
    """Factors, by rows, with each one's axes in the order of their ranks."""
    orders = np.argsort(ranks, axis=1, kind="stable")
    forms = forms.copy()
    for rows in groups(orders):
        forms[rows] = forms[rows].transpose(0, *(orders[rows[0]] + 1))
    return Links(np.moveaxis(forms, 0, -1), np.take_along_axis(scopes, orders, 1).T)


def dangling_and_links(graph: Graph, held: Bools) -> tuple[tuple[Links, ...], tuple[Links, ...]]:
    """Splits a graph's factors into dangling ones and links.

    A dangling factor has at most one variable that is `held` or is in another factor.
    """
    left = [(block.templates[block.template], block.scopes) for block in graph.blocks]
    dangling = []
    for _ in range(_ROUNDS):
        needed = held | (np.bincount(join(scopes for _, scopes in left), minlength=len(held)) > 1)
        for index, (forms, scopes) in enumerate(left):
            hanging = needed[scopes].sum(1) <= 1
            if hanging.any():
                dangling.append(_ordered(forms[hanging], scopes[hanging], ~needed[scopes[hanging]]))
                left[index] = forms[~hanging], scopes[~hanging]
    # A variable that no group counts goes first, where it takes all its weight and costs nothing.
    links = [
        _ordered(forms, scopes, scopes + len(held) * held[scopes]) for forms, scopes in left if len(scopes)
    ]
    return tuple(dangling), tuple(links)
