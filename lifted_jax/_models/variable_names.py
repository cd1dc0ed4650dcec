"""The names of a factor graph's variables and states."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._errors import InputError, shown
from lifted_jax._models.names import as_number, bare, has_numbers, meaning, nearest, tidy


@dataclass(frozen=True, repr=False)
class VariableNames:
    """The names of a factor graph's variables and states.

    Either part is None where the graph has only numbers. An integer is a position where no name is a number.
    """

    variables: tuple[str, ...] | None = None
    states: tuple[tuple[Any, ...], ...] | None = None

    @staticmethod
    def of(sizes: Ints, variables: Any, states: Any) -> "VariableNames":
        if variables is not None:
            variables = _listed(variables, len(sizes), "names")
            if not all(isinstance(name, str) for name in variables):
                raise InputError("names must be strings")
        if states is None:
            return VariableNames(variables)
        states = list(states) if isinstance(states, Iterable) else []
        if len(states) != len(sizes):
            raise InputError(f"states needs a list for each of the {len(sizes)} variables")
        owners = variables or range(len(sizes))
        listed = zip(states, sizes.tolist(), (f"states for variable {v}" for v in owners), strict=True)
        return VariableNames(variables, tuple(_listed(*parts) for parts in listed))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.variables or ())}

    @cached_property
    def has_numbered_variables(self) -> bool:
        return has_numbers(self.variables or ())

    def variable(self, key: Any, count: int) -> int:
        """The position of the variable that a user's key stands for."""
        key = _plain(key)
        if isinstance(key, str | int) and str(key) in self._numbers:
            return self._numbers[str(key)]
        if not self.has_numbered_variables and (position := _position(key, count)) is not None:
            return position
        if self.variables and len(found := spelled(key, self.variables)) == 1:
            return found[0]
        if self.variables and (isinstance(key, str) or self.has_numbered_variables):
            raise InputError(f"the graph has no variable {shown(key)}{nearest(str(key), self.variables)}")
        raise InputError(f"{shown(key)} is no variable; they are 0 to {count - 1}")

    def state(self, variable: int, key: Any, count: int) -> int:
        """The position of the state that a user's value stands for."""
        key, name = _plain(key), self.variable_label(variable)
        if self.states is None:
            whole = isinstance(key, bool) or (isinstance(key, float) and key.is_integer())
            if (position := _position(int(key) if whole else key, count)) is None:
                raise InputError(f"variable {name} has states 0 to {count - 1}, not {shown(key)}")
            return position
        states = self.states[variable]
        found = meaning(key, states) if isinstance(key, bool) else spelled(key, states)
        if len(found) == 1:
            return found[0]
        if not has_numbers(states) and (position := _position(key, count)) is not None:
            return position
        known = list(map(str, states))
        if found:
            both = " or ".join(repr(known[position]) for position in found)
            raise InputError(f"{shown(key)} could be the state {both} of variable {name}; give its name")
        cause = f"variable {name} has states {', '.join([*known[:8], '...'] if count > 8 else known)}"
        if isinstance(key, bool):
            raise InputError(f"{cause}, and none of them means {key}; give a state's name")
        raise InputError(f"{cause}, not {shown(key)}{nearest(str(key), known)}")

    def variable_label(self, variable: int) -> Any:
        return variable if self.variables is None else self.variables[variable]

    def state_label(self, variable: int, state: int) -> Any:
        return state if self.states is None else self.states[variable][state]

    def __repr__(self) -> str:
        return "numbers" if self.variables is None and self.states is None else "names"


def spelled(key: Any, names: Sequence[Any]) -> list[int]:
    """The positions of the names that are the key: to the letter, or else but for spaces, or else as numbers."""
    for form in (str, lambda name: bare(tidy(str(name))), as_number):
        wanted = form(key)
        if wanted is not None and (found := [i for i, name in enumerate(names) if form(name) == wanted]):
            return found
    # pandas hands over a float32 0.1 as 0.10000000149.
    if isinstance(key, float) and abs(key) < 2**23 and float(single := np.float32(key)) == key:
        return [i for i, name in enumerate(names) if as_number(name) == as_number(single)]
    return []


def _plain(key: Any) -> Any:
    """An array's scalar as Python's. A float32 goes through its text, so that its 0.1 stays 0.1."""
    if getattr(key, "shape", None) != ():
        return key
    scalar = np.asarray(key)[()]
    return float(str(scalar)) if isinstance(scalar, np.floating) else np.asarray(key).item()


def _position(key: Any, count: int) -> int | None:
    """An integer, which JSON and the command line give as text."""
    text = str(key)
    return int(text) if text.isdecimal() and len(text) < 19 and int(text) < count else None


def _listed(given: Any, count: int, what: str) -> tuple[Any, ...]:
    """Distinct names, as values that JSON can hold."""
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise InputError(f"{what} must be a list, not {type(given).__name__}")
    names = tuple(name.item() if isinstance(name, np.generic) else name for name in given)
    if len(names) != count:
        raise InputError(f"{what} must have {count} entries, not {len(names)}")
    if not all(isinstance(name, str | int | float) and name == name for name in names):
        raise InputError(f"{what} must be strings or numbers, with none missing")
    if len(set(map(str, names))) < count:
        raise InputError(f"{what} has {Counter(map(str, names)).most_common(1)[0][0]!r} twice")
    return names
