"""Sums over the groundings in which some logical variables are pinned to constants, on dense arrays of truths."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import opt_einsum
from jax import Array

from lifted_jax._models.logic import Term
from lifted_jax._rules.model import Literal


def _subscripts(literals: Sequence[Literal], pinned: Collection[str]) -> tuple[str, list[list[str]]]:
    """The einsum of the literals' sum, and the variables that are left in each."""
    left = [
        [term for term in each.terms if isinstance(term, str) and term not in pinned] for each in literals
    ]
    label: dict[str, str] = {}
    words = (
        "".join(label.setdefault(name, opt_einsum.get_symbol(len(label))) for name in own) for own in left
    )
    return ",".join(words) + "->", left


def pinned_sum(
    literals: Sequence[Literal], arrays: Mapping[str, Array], pins: Mapping[str, Any], dtype: Any
) -> Array:
    """The literals' product, summed over their variables that have no pin. Only the pins' rows are read."""

    def index(term: Term) -> Any:
        return pins.get(term, slice(None)) if isinstance(term, str) else term

    rows = (arrays[each.predicate][tuple(map(index, each.terms))].astype(dtype) for each in literals)
    operands = [row if each.truth else 1 - row for row, each in zip(rows, literals, strict=True)]
    return jnp.einsum(_subscripts(literals, pins)[0], *operands, precision="highest")


def pinned_cost(
    literals: Sequence[Literal], pinned: Collection[str], sizes: Mapping[str, int]
) -> tuple[float, int]:
    """The operations of such a sum, and the entries of the largest array that it makes."""
    subscripts, left = _subscripts(literals, pinned)
    shapes = [[sizes[name] for name in own] for own in left]
    path = opt_einsum.contract_path(subscripts, *shapes, shapes=True)[1]
    rows = [
        math.prod(shape) for shape, each in zip(shapes, literals, strict=True) if len(shape) < len(each.terms)
    ]
    return float(path.opt_cost) + sum(rows), max(int(path.largest_intermediate), *rows, 1)
