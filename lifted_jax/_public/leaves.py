"""A model's leaves on the host are float64, even when JAX puts the model together again.

A jitted update leaves float32 arrays, and Equinox saves those. It then loads them only if they come out with the
types of the freshly built model that they are loaded into.
"""

import dataclasses
from typing import Any, TypeVar

import numpy as np

Kind = TypeVar("Kind", bound=type)


def _widened(leaves: Any) -> Any:
    if isinstance(leaves, dict):
        return {name: _widened(leaf) for name, leaf in leaves.items()}
    is_narrow = isinstance(leaves, np.ndarray) and leaves.dtype in (np.float16, np.float32)
    return leaves.astype(np.float64) if is_narrow else leaves


@dataclasses.dataclass(frozen=True)
class _Widening:
    """A descriptor that acts only when its field is set, since unflattening calls no converter."""

    name: str

    def __set__(self, module: Any, leaves: Any) -> None:
        vars(module)[self.name] = _widened(leaves)


def float64_on_host(kind: Kind) -> Kind:
    """Makes an Equinox module widen its NumPy leaves. JAX's arrays and tracers stay as they are."""
    for field in dataclasses.fields(kind):
        if not field.metadata.get("static"):
            setattr(kind, field.name, _Widening(field.name))
    return kind
