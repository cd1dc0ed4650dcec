"""The model file that `learn` writes."""

from collections.abc import Iterator

from lifted_jax._formats.mln import writer
from lifted_jax._models.mln import MLN


def mln_lines(model: MLN) -> Iterator[str]:
    return writer.mln_lines(model, database=False)[0]
