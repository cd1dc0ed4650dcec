"""A map from the labels in a user's data to positions in the domains, which new constants join."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np

from lifted_jax._arrays import Bools, Ints, classes, columns, join
from lifted_jax._errors import InputError, warn
from lifted_jax._models.names import are_plain, as_number, as_truth, bare, has_numbers, meaning, nearest, tidy
from lifted_jax._models.theory import Theory


@dataclass(frozen=True, eq=False)
class Column:
    """One argument of many atoms: its distinct labels in order of appearance, and which one each row has."""

    labels: list[Any]
    codes: Ints

    @staticmethod
    def of(items: Sequence[Any]) -> "Column":
        codes = {label: code for code, label in enumerate(dict.fromkeys(items))}
        return Column(list(codes), np.fromiter(map(codes.__getitem__, items), np.int64, len(items)))


def name_of(label: Any, known: Mapping[str, int]) -> str:
    """The constant that a label spells, without stray spaces. pandas turns integers into floats, so 7.0 is 7."""
    if (name := str(label)) in known:
        return name
    if isinstance(label, Decimal) and as_number(label) is not None and label == int(label):
        return str(int(label))
    if isinstance(label, float) and label.is_integer():
        if abs(label) > 2**53:
            raise InputError(f"the label {label} is a float too large to be exact; give integers or text")
        return str(int(label))
    return name if name[:1] == '"' == name[-1:] else tidy(name)


class Domains:
    """A theory's domains while data is read."""

    def __init__(self, theory: Theory, strict: bool = False) -> None:
        self._theory = theory
        self._strict = strict
        self._positions: dict[str, dict[str, int]] = {}
        self._added: dict[str, list[str]] = {}
        self._labels: dict[str, dict[str, Any]] = {}
        self._tidy: dict[str, set[str]] = {}  # the constants that were met with no stray spaces

    def rows(
        self, predicate: str, arguments: Sequence[Column], count: int, positional: Collection[str] = ()
    ) -> Ints:
        """The atoms, as positions. New constants join row by row, as they do from a file.

        In the `positional` types, integers are positions if there are constants and none is a number.
        """
        types = self._theory.predicates[predicate].types
        found = [
            self._positioned(predicate, kind, column.labels)
            if kind in positional and self._are_positions(kind, column.labels)
            else self._find(kind, column.labels)
            for kind, column in zip(types, arguments, strict=True)
        ]
        for kind in dict.fromkeys(types):
            axes = [axis for axis in range(len(types)) if types[axis] == kind]
            new = {axis: np.flatnonzero(found[axis][1] < 0) for axis in axes}
            names = np.concatenate([np.array(found[axis][0], object)[new[axis]] for axis in axes])
            if not len(names):
                continue
            cells = join(classes(arguments[axis].codes)[0][new[axis]] * len(types) + axis for axis in axes)
            order = np.argsort(cells)
            positions = np.empty(len(names), np.int64)
            positions[order] = self._join(predicate, kind, names[order].tolist())
            for axis in axes:
                found[axis][1][new[axis]], positions = np.split(positions, [len(new[axis])])
        return columns([own[column.codes] for (_, own), column in zip(found, arguments, strict=True)], count)

    def known(self, kind: str, labels: list[Any]) -> Bools:
        """Which labels stand for constants that the theory began with."""
        known = self._theory.positions[kind]
        return np.array([bare(name) in known for name in _names(kind, labels, known)], bool)

    def _are_positions(self, kind: str, labels: list[Any]) -> bool:
        known = self._theory.positions[kind]
        return bool(known) and set(map(type, labels)) <= {int, float} and not has_numbers(known)

    def _positioned(self, predicate: str, kind: str, labels: list[Any]) -> tuple[list[str], Ints]:
        size = len(self._theory.domains[kind])
        for label in labels:
            if not (isinstance(label, int) and 0 <= label < size):
                cause = f"no {kind} is a number, so {label} in the evidence on {predicate} must be a position"
                advice = "give it as text, or use with_data, to add it as a constant"
                raise InputError(f"{cause}, an integer from 0 to {size - 1}; {advice}")
        return [], np.array(labels, np.int64)

    def _find(self, kind: str, labels: list[Any]) -> tuple[list[str], Ints]:
        """Each label's name, and its position or -1."""
        if kind not in self._positions:
            self._positions[kind] = dict(self._theory.positions[kind])
            self._labels[kind] = dict(self._theory.labels.get(kind, {}))
            self._added[kind], self._tidy[kind] = (
                [],
                set(self._positions[kind].keys() - self._labels[kind].keys()),
            )
        known, own, clean = self._positions[kind], self._labels[kind], self._tidy[kind]
        types = set(map(type, labels))
        if types == {str} and are_plain(labels):
            clean.update(labels)
            for key in own.keys() & labels if own else ():
                _forget_spaces(own, key)
            return labels, _looked_up(labels, known)
        if types == {int} and not _odd_numbers(known):
            names = list(map(str, labels))
            own.update(zip(names, labels, strict=True))
            return names, _looked_up(names, known)
        names = _names(kind, labels, known)
        keys = list(map(bare, names))
        for key, name, label in zip(keys, names, labels, strict=True):
            if key == label:
                clean.add(key)
                _forget_spaces(own, key)
            elif not (isinstance(label, str) and label != name and key in clean):
                own[key] = label
        return names, _looked_up(keys, known)

    def _join(self, predicate: str, kind: str, names: list[str]) -> Ints:
        known, added = self._positions[kind], self._added[kind]
        if self._strict or self._theory.fixed_domains:
            cause = f"{names[0]!r} in the data for {predicate} is no {kind} of the model"
            raise InputError(cause + nearest(bare(names[0]), known))
        keys = names if are_plain(names) else list(map(bare, names))
        # Each key keeps the row at which it is first met, and those rows are then numbered in turn.
        rows: dict[str, int] = {}
        first = np.fromiter(map(rows.setdefault, keys, itertools.count()), np.int64, len(keys))
        positions = len(known) + np.cumsum(first == np.arange(len(keys))) - 1
        added += map(names.__getitem__, rows.values())
        known.update(zip(rows, itertools.count(len(known))))
        return positions[first]

    def theory(self) -> Theory:
        """The theory with all that was read. A declared domain that has grown may have a misspelling."""
        theory = self._theory
        for kind, names in self._added.items():
            if names and kind in theory.declared_types:
                more = f", with {len(names) - 1:,} more" if len(names) > 1 else ""
                cause = f"{names[0]!r} is not a declared {kind}, and was added{more}"
                warn(cause + nearest(bare(names[0]), theory.positions[kind]), "the evidence")
        grown = {kind: (*theory.domains[kind], *names) for kind, names in self._added.items() if names}
        return replace(theory, domains={**theory.domains, **grown}, labels={**theory.labels, **self._labels})


def _looked_up(keys: list[str], known: Mapping[str, int]) -> Ints:
    return np.fromiter(map(known.get, keys, itertools.repeat(-1)), np.int64, len(keys))


def _forget_spaces(labels: dict[str, Any], key: str) -> None:
    """Forgets a label's stray spaces. A result keeps them, so as to join onto the data, only if it always has them."""
    if isinstance(labels.get(key), str) and labels[key] != tidy(labels[key]):
        del labels[key]


def _odd_numbers(known: Mapping[str, int]) -> dict[Decimal, str]:
    """The constants that are numbers but may not be spelled as Python prints them, such as `07`, by value."""
    odd = [name for name in known if not name.isdecimal() or (name[0] == "0" and name != "0")]
    return {number: name for name in reversed(odd) if (number := as_number(name)) is not None}


def _names(kind: str, labels: list[Any], known: Mapping[str, int]) -> list[str]:
    """The constants that labels stand for. A number or a truth finds a known one however that is spelled."""
    names, numbers = [name_of(label, known) for label in labels], None
    for row, label in enumerate(labels):
        if names[row] in known or not isinstance(label, int | float | Decimal):
            continue
        if isinstance(label, bool):
            names[row] = _truth_name(kind, label, list(known))
            continue
        numbers = _odd_numbers(known) if numbers is None else numbers
        if numbers and (number := as_number(label)) is not None:
            names[row] = numbers.get(number, names[row])
    return names


def _truth_name(kind: str, truth: bool, known: list[str]) -> str:
    if len(found := meaning(truth, known)) == 1:
        return known[found[0]]
    if found or any(as_truth(name) is None for name in known):
        raise InputError(f"no one {kind} means {truth}; give a constant's name")
    return str(truth)


def own_labels(theory: Theory, kind: str) -> Sequence[Any]:
    """A domain as the user's data spells it, so that a result joins onto that data."""
    if kind not in theory.labels:
        return theory.domains[kind]
    given = theory.labels[kind]
    labels = [given.get(name, name) for name in theory.positions[kind]]
    if any(isinstance(label, int | float) for label in given.values()):
        return [_as_integer(label) for label in labels]
    return labels


def _as_integer(label: Any) -> Any:
    if isinstance(label, float):
        return int(label) if label.is_integer() else label
    is_integer = isinstance(label, str) and label.removeprefix("-").isdecimal() and len(label) < 19
    return int(label) if is_integer and str(int(label)) == label else label
