"""What the plain models share. They need no JAX, whose import takes longer than many whole runs."""

from typing import Any, Self

import numpy as np

_STATIC = ("_theory", "_scopes", "_sizes")


class Record:
    """A model's data, compared by value and changed only by copying. `_public/models.py` makes each kind a pytree."""

    # Equinox's own flattens the whole model at each call of a method, to make a pytree of the bound method.
    __getattribute__ = object.__getattribute__

    def _with(self, **changes: Any) -> Self:
        """A changed copy, with no checks."""
        return rebuilt(type(self), vars(self) | changes)

    def __reduce__(self) -> tuple:
        return rebuilt, (type(self), vars(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and _equal(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash(tuple(part for name, part in sorted(vars(self).items()) if name in _STATIC))


def rebuilt(kind: type[Any], fields: dict[str, Any]) -> Any:
    record = object.__new__(kind)
    vars(record).update(fields)
    return record


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(_equal(one[key], other[key]) for key in one)
    return np.array_equal(one, other) if hasattr(one, "shape") else one == other
