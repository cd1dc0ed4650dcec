"""The factors on one variable of a factor graph, and what they score in its states."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Ints, grid, groups
from lifted_jax._errors import InputError, shown
from lifted_jax._formats.named import name_and_state
from lifted_jax._models.factor_graph import Cardinality, FactorGraph, Factors
from lifted_jax._models.names import meaning
from lifted_jax._queries.explain.neighbours import Neighbours, count_distribution
from lifted_jax._queries.explain.reasons import SOFT_EVIDENCE, Explanation, Pushes, Scores, Texts


def variable_and_state(model: FactorGraph, asked: Any) -> tuple[int, int | None]:
    """What a user asks about. With no state, it is the one that means true, if the variable has such a state."""
    if isinstance(asked, str) and asked not in (model.names or ()):
        asked = name_and_state(asked) or asked
    if isinstance(asked, Mapping | tuple | list):
        pairs = list(asked.items()) if isinstance(asked, Mapping) else [asked]
        if len(pairs) != 1 or len(pairs[0]) != 2:
            raise InputError(
                f"one variable in one state can be explained, as in {{0: 1}}, and not {shown(asked)}"
            )
        variable = model._variable(pairs[0][0])
        return variable, model._state(variable, pairs[0][1])
    variable = model._variable(asked)
    states = model.states[variable] if model.states else range(model.domain_sizes[variable])
    return variable, next(iter(meaning(True, states)), None)


def explain_state(
    model: FactorGraph, variable: int, state: int | None, neighbours: Neighbours
) -> Explanation:
    """With no state, it explains the observed one, or else the one that the factors favour."""
    found = []
    for number, group in enumerate(model.factors):
        neighbours.clock.check()
        score = _of_tables if isinstance(group, Factors) else _of_count
        found += score(model, group, f"factors[{number}]", variable, neighbours)  # pyright: ignore
    pushes = Pushes(found, np.ones(model.domain_sizes[variable], bool))
    observed = int(model._observed.array[variable])
    if state is None:
        state = observed if observed >= 0 else int(pushes.by_state.argmax())
    label = f"{model._names.variable_label(variable)}={model._names.state_label(variable, state)}"
    return pushes.explanation(state, label, None if observed < 0 else observed == state, neighbours.source)


def _beliefs(model: FactorGraph, variables: Ints, size: int, neighbours: Neighbours) -> Floats:
    """A row of probabilities for each of some variables of one size."""
    observed = model._observed.array[variables]
    if (observed >= 0).all():
        return 1.0 * (observed[:, None] == np.arange(size))
    marginals = neighbours.needed()
    return marginals._read(marginals._index.of_variables(variables)).reshape(-1, size)


def _scores(texts: Texts, finite: Floats, allowed: Floats) -> Scores:
    """A factor scores the log of the chance that it allows the others' states, plus its mean over those it allows."""
    with np.errstate(divide="ignore"):
        value = np.log(allowed) + finite / np.where(allowed > 0, allowed, 1)
    row, state = grid(value.shape).T
    return Scores(texts, np.zeros(len(value)), row, state, value.ravel())


def _parts(table: Any) -> Floats:
    """A table's finite entries, and where they are, along a first axis."""
    table = np.asarray(table, float)
    return np.stack([np.nan_to_num(table, neginf=0), table > -np.inf])


def _labels(model: FactorGraph, variables: Ints) -> list[str]:
    names, observed = model._names, model._observed.array[variables].tolist()
    return [
        f"{names.variable_label(own)}" + (f"={names.state_label(own, state)}" if state >= 0 else "")
        for own, state in zip(variables.tolist(), observed, strict=True)
    ]


def _of_tables(
    model: FactorGraph, group: Factors, name: str, variable: int, neighbours: Neighbours
) -> Iterator[Scores]:
    if not len(touching := np.flatnonzero((group.scopes == variable).any(1))):
        return
    # A scope can repeat a variable, so an axis goes by the first one that has its variable.
    scopes, tables = group.scopes[touching], np.asarray(group.log_tables)
    firsts = (scopes[:, :, None] == scopes[:, None]).argmax(2)
    for alike in groups(np.column_stack([firsts, (scopes == variable).argmax(1)])):
        rows, axes = touching[alike], (firsts[alike[0]] + 2).tolist()
        own = 2 + scopes[alike[0]].tolist().index(variable)
        operands = [_parts(tables[rows] if tables.ndim > len(axes) else tables[None]), [0, 1, *axes]]
        for axis in sorted(set(axes) - {own}):
            operands += (
                _beliefs(model, scopes[alike, axis - 2], group._shape[axis - 2], neighbours),
                [1, axis],
            )
        finite, allowed = np.einsum(*operands, np.ones(len(rows)), [1], [0, 1, own], optimize=len(axes) > 2)
        words = [_labels(model, column) for column in scopes[alike].T]
        texts = Texts(name, f"{name}[{{}}] on {', '.join(['{}'] * len(axes))}", [rows, *words])
        yield _scores(Texts(SOFT_EVIDENCE, "{}", words) if group._is_evidence else texts, finite, allowed)


def _of_count(
    model: FactorGraph, group: Cardinality, name: str, variable: int, neighbours: Neighbours
) -> Iterator[Scores]:
    if variable in group.scope:
        false, true = _beliefs(model, group.scope[group.scope != variable], 2, neighbours).T
        counts, parts = count_distribution(true[None], false[None])[0], _parts(group.log_values)
        finite, allowed = np.column_stack([parts[:, :-1] @ counts, parts[:, 1:] @ counts])[:, None]
        text = f"{name}, a count of {len(group.scope):,} variables, with {true.sum():.6g} of the others at 1"
        yield _scores(Texts(name, text), finite, allowed)
