"""Short HTML tables, for notebooks."""

import html
import itertools
from collections.abc import Iterable
from typing import Any

ROWS = 12  # that a notebook shows


def table(caption: str, rows: Iterable[Iterable[Any]], count: int = 0) -> str:
    """A table of the first few rows, which says how many of `count` are left out."""
    shown = list(itertools.islice(rows, ROWS))
    if count > ROWS:
        shown.append(["…", f"{count - ROWS:,} more"])
    cells = ("".join(f'<td style="text-align:left">{_text(cell)}</td>' for cell in row) for row in shown)
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    return f'<table class="tex2jax_ignore"><caption>{_text(caption)}</caption>{body}</table>'


def _text(value: Any) -> str:
    return html.escape(f"{value:.10g}" if isinstance(value, float) else str(value))
