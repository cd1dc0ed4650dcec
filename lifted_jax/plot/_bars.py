"""The rows of a bar chart of marginals: atoms, or states of a factor graph's variables."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._errors import InputError, shown
from lifted_jax._formats.mln.query import parse_atom
from lifted_jax._models.queried import instances
from lifted_jax._solve.marginals import Marginals, MissingKey


class Bar(NamedTuple):
    label: str
    probability: float
    observed: bool = False
    interval: tuple[float, float] | None = None


Bars = dict[Hashable, Bar]  # by a key that is the same however the atom or state was spelled


def atom_bars(marginals: Marginals, pattern: str, labels: Iterable[Any]) -> Bars:
    """A bar for each atom that matches a pattern, or for each of a predicate's."""
    atoms = marginals._index.atoms
    assert atoms is not None
    places = np.ravel(marginals._index[pattern])
    atom = parse_atom(pattern, atoms.theory)
    keys = ((atom.predicate, *row) for row in instances(atoms, atom).tolist())
    rows = zip(keys, labels, marginals._read(places), places < 0, strict=True)
    return {key: Bar(str(label), probability, observed) for key, label, probability, observed in rows}


def state_bars(marginals: Marginals, key: Any) -> Bars:
    """A bar for each state of a variable."""
    graph, variable = marginals._index.graph, marginals._index.variable(key)
    assert graph is not None
    names, probabilities = graph._names, marginals[key]
    states = names.states[variable] if names.states else range(len(probabilities))
    observed = bool(graph._observed.array[variable] >= 0)
    return {
        (variable, number): Bar(f"{names.variable_label(variable)} = {state}", probability, observed)
        for number, (state, probability) in enumerate(zip(states, probabilities, strict=True))
    }


def interval_bars(marginals: Marginals, intervals: Any) -> Bars:
    """Bars from a mapping of events to (low, high), or to records with `estimate`, `lower` and `upper`."""
    if not isinstance(intervals, Mapping):
        raise InputError(
            f"intervals= maps atoms or states to their bounds, and is not a {type(intervals).__name__}"
        )
    bars = {}
    for event, answer in intervals.items():
        estimate = getattr(answer, "estimate", None)
        is_answer = hasattr(answer, "estimate")
        interval = _interval(event, (answer.lower, answer.upper) if is_answer else answer)
        try:
            key, bar = _bar_of(marginals, event)
        except MissingKey:
            if not is_answer:
                raise
            key, bar = event, Bar(str(event), np.nan)  # a formula, which has no marginal
        bars[key] = bar._replace(
            probability=bar.probability if estimate is None else estimate, interval=interval
        )
    return bars


def _interval(event: Any, pair: Any) -> tuple[float, float]:
    try:
        low, high = map(float, pair)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low <= high:
        raise InputError(
            f"the interval of {shown(event)} must be (low, high) or an answer of probability(), not {shown(pair)}"
        )
    return low, high


def _bar_of(marginals: Marginals, event: Any) -> tuple[Hashable, Bar]:
    """The bar of an event: an atom, a pair of a variable and a state, or a binary variable for its second state."""
    graph = marginals._index.graph
    if graph is None:
        if np.ndim(marginals[event]):
            raise InputError(f"an interval is for one atom, and {shown(event)} is many")
        return atom_bars(marginals, event, [event]).popitem()
    key, state = event if isinstance(event, tuple) and len(event) == 2 else (event, None)
    bars, variable = state_bars(marginals, key), marginals._index.variable(key)
    if state is None and len(bars) != 2:
        raise InputError(
            f"{shown(key)} has {len(bars)} states, so give its interval under ({shown(key)}, state)"
        )
    chosen = variable, 1 if state is None else graph._state(variable, state)
    return chosen, bars[chosen]
