"""Matplotlib figures. Those for files are drawn with no window and no global state."""

import math
import os
from typing import Any

from lifted_jax._errors import InputError, require
from lifted_jax._files import PathLike, replacing

_KINDS = ("png", "pdf", "svg", "jpg", "jpeg", "eps")
ROWS = 80  # the most labelled rows in a picture


def kind_of(path: PathLike) -> str:
    require("matplotlib", "plot")
    kind = os.path.splitext(path)[1][1:].lower() or "png"
    if kind not in _KINDS:
        raise InputError(f"a plot's name must end in one of {', '.join(_KINDS)}", os.fspath(path))
    return kind


def figure(panels: int = 1) -> tuple[Any, list[Any]]:
    panels = min(max(panels, 1), 48)
    columns = 2 if panels == 4 else min(panels, 3)
    rows = math.ceil(panels / columns)
    size = max(4.4 * columns, 6.4), 3.6 * rows
    picture = require("matplotlib.figure", "plot").Figure(size, layout="constrained")
    return picture, [picture.add_subplot(rows, columns, number + 1) for number in range(panels)]


def axes_for(ax: Any, rows: int = 0) -> Any:
    """The user's axes, or else those of a new figure with room for this many rows."""
    size = 6.4, max(3.6, 0.8 + 0.19 * min(rows, ROWS))
    return ax or require("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]


def as_label(text: str) -> str | None:
    """A user's name for a curve. A legend would leave out one that begins with an underscore."""
    return f" {text}" if text.startswith("_") else text or None


def label_axes(ax: Any, x: Any, y: Any) -> None:
    """Labels the axes as they are spelled, where Matplotlib would take `$...$` for mathematics."""
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def finish(ax: Any, x: str, y: str) -> None:
    """Labels the axes, and takes logs of those whose values span decades."""
    label_axes(ax, x, y)
    if ax.get_xscale() == "linear" and 0 < 100 * ax.dataLim.x0 <= ax.dataLim.x1:
        ax.set_xscale("log")
    if ax.get_yscale() == "linear" and 0 < 100 * ax.dataLim.y0 <= ax.dataLim.y1:
        ax.set_yscale("log")
    ax.grid(alpha=0.25)
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend(fontsize="small").get_texts():
            text.set_parse_math(False)


def save(picture: Any, path: PathLike) -> None:
    with replacing(path, binary=True) as file:
        picture.savefig(file, format=kind_of(path), dpi=100)
