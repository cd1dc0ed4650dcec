"""Pictures of marginals."""

from collections.abc import Collection
from typing import Any

import numpy as np

from lifted_jax._arrays import runs
from lifted_jax._errors import InputError
from lifted_jax._pictures import ROWS, axes_for, label_axes
from lifted_jax._solve.marginals import Marginals
from lifted_jax._solve.result import Result
from lifted_jax.plot._bars import Bar, Bars, atom_bars, interval_bars, state_bars

_BARS = 30  # in one picture, past which their labels cannot be read
_DOTS = 2000  # at most: more would hide an image
_LETTER = 0.014  # of the axes' width
_OBSERVED = "0.7"  # a grey


def marginals(result: Result, predicate: Any = None, *, intervals: Any = None, ax: Any = None) -> Any:
    """Bars for a few atoms or states, and a histogram for many. A binary predicate or a large graph gives an image.

    What the evidence decides is grey, or dotted in an image.

    Args:
        predicate: Or a factor graph's variable. By default, all that is queried.
        intervals: Bounds to draw, by atom or by (variable, state): each is (low, high), or an answer of
            `probability`. If the marginals are too many for bars, only these are drawn.
    """
    found = result.marginals
    if found is None:
        raise InputError(result._why_no("marginals"))
    bounded = {} if intervals is None else interval_bars(found, intervals)
    bars = _bars_if_few(found, predicate, bool(bounded))
    if bars or bounded:
        # A row that is already there keeps its label.
        rows = bars | {key: bar._replace(label=bars.get(key, bar).label) for key, bar in bounded.items()}
        _draw_bars(ax := axes_for(ax, len(rows)), list(rows.values()))
    elif found._index.graph is not None:
        ax = _draw_graph(ax, found, predicate)
    else:
        _draw_atoms(ax := axes_for(ax), found, predicate)
    ax.set_title("" if predicate is None else str(predicate), parse_math=False)
    return ax


def _bars_if_few(found: Marginals, predicate: Any, has_intervals: bool) -> Bars:
    graph = found._index.graph
    if graph is not None:
        if predicate is None:
            variables = np.union1d(
                found._index.variables, np.flatnonzero(graph._observed.array >= 0)
            ).tolist()
        else:
            variables = [found._index.variable(predicate)]
        # With no names, an image says as much in less room.
        is_plain = graph._names.variables is None and not has_intervals
        if is_plain or graph.domain_sizes[variables].sum() > _BARS:
            return {}
        labels = map(graph._names.variable_label, variables)
        return {key: bar for label in labels for key, bar in state_bars(found, label).items()}
    if predicate is None:
        atoms = list(found) if len(found) <= _BARS else []
        return {key: bar for atom in atoms for key, bar in atom_bars(found, atom, [atom]).items()}
    values = np.asarray(found[predicate])
    if values.size > _BARS or values.ndim == 2:
        return {}
    return atom_bars(found, predicate, found.to_pandas(predicate).index)


def _draw_bars(ax: Any, bars: list[Bar]) -> None:
    colours = [_OBSERVED if bar.observed else "C0" for bar in bars]
    ax.barh(range(len(bars)), [bar.probability for bar in bars], color=colours, alpha=0.75)
    for row, bar in enumerate(bars):
        if bar.observed:
            ax.text(0.01, row, "observed", va="center", fontsize="small", style="italic")
        if bar.interval:
            ax.plot(bar.interval, (row, row), "|-", color="black", markersize=8, linewidth=1.2, clip_on=False)
    ax.set_yticks(range(len(bars)), [bar.label for bar in bars], parse_math=False)
    has_intervals = any(bar.interval for bar in bars)
    ax.set(
        xlabel="probability" + ", and its bounds" * has_intervals, xlim=(0, 1), ylim=(len(bars) - 0.4, -0.6)
    )


def _draw_atoms(ax: Any, found: Marginals, predicate: str | None) -> None:
    table = found.to_pandas(predicate)
    observed = np.zeros(table.shape, bool) if predicate is None else found._index[predicate] < 0
    if table.ndim == 2:
        _draw_image(ax, table.to_numpy(), observed, table.columns, table.index)
        label_axes(ax, table.columns.name, table.index.name)
        return
    values, observed = table.to_numpy(), observed.ravel()
    parts, style = [values[~observed], values[observed]], {"color": ["C0", _OBSERVED], "stacked": True}
    ax.hist(parts, np.linspace(0, 1, 51), label=["inferred", "observed"], **style)
    ax.set(xlabel="probability", ylabel="atoms")
    if observed.any():
        ax.legend(fontsize="small")


def _draw_graph(ax: Any, found: Marginals, key: Any) -> Any:
    """States by variables or, if there is room, by a row for each variable with its likely states named."""
    index, graph = found._index, found._index.graph
    assert graph is not None
    names, seen = graph._names, graph._observed.array >= 0
    variables = (
        np.union1d(index.variables, np.flatnonzero(seen)) if key is None else np.array([index.variable(key)])
    )
    sizes = graph.domain_sizes[variables]
    table = np.full((len(variables), sizes.max(initial=1)), np.nan)
    table[runs(0, sizes)] = found._read(index.of_variables(variables))
    labels = [names.variable_label(variable) for variable in variables.tolist()]
    if names.variables is None or len(variables) > ROWS:
        _draw_image(
            ax := axes_for(ax),
            table.T,
            (seen[variables, None] & (table == 1)).T,
            labels,
            range(table.shape[1]),
        )
        ax.set(xlabel="variable", ylabel="state")
        return ax
    ax = axes_for(ax, len(variables))
    row, state = runs(0, sizes)
    widths = table[row, state]
    lefts = np.nancumsum(table, 1)[row, state] - widths
    colours = [_OBSERVED if seen[variables[r]] else f"C{s}" for r, s in zip(row, state, strict=True)]
    ax.barh(row, widths, left=lefts, color=colours, alpha=0.6, edgecolor="white")
    for r, s, left, width in zip(row, state, lefts, widths, strict=True):
        name = (
            f"{names.states[variables[r]][s] if names.states else s}{', observed' * int(seen[variables[r]])}"
        )
        if width > _LETTER * (len(name) + 1):
            ax.text(left + width / 2, r, name, ha="center", va="center", fontsize="x-small", parse_math=False)
    ax.set_yticks(range(len(labels)), labels, parse_math=False, fontsize="small")
    ax.set(xlabel="probability", xlim=(0, 1), ylim=(len(labels) - 0.4, -0.6))
    return ax


def _draw_image(ax: Any, values: np.ndarray, observed: np.ndarray, columns: Any, rows: Any) -> None:
    image = ax.imshow(values, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, label="probability")
    _ticks(ax.xaxis, columns, rotation=90)
    _ticks(ax.yaxis, rows)
    if 0 < observed.sum() <= _DOTS:
        style = {"s": 14, "color": "white", "edgecolors": "black", "linewidths": 0.5}
        ax.scatter(*observed.nonzero()[::-1], label="observed", **style)
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), fontsize="small", frameon=False, borderaxespad=0)


def _ticks(axis: Any, labels: Collection[Any], **style: Any) -> None:
    if len(labels) <= _BARS:
        axis.set_ticks(range(len(labels)), list(map(str, labels)), parse_math=False, **style)
