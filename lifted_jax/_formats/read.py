"""The table of formats. A new reader is one file and one row."""

from collections.abc import Callable
from typing import Any, NamedTuple

from lifted_jax._errors import InputError
from lifted_jax._formats import uai
from lifted_jax._formats.mln.reader import read_mln
from lifted_jax._formats.options import Options
from lifted_jax._formats.source import Paths, Source, load
from lifted_jax._models.model import Model


class Format(NamedTuple):
    recognises: Callable[[Source], bool]
    read: Callable[[list[Source], list[Source], Options], Model]  # from the model's files and the evidence's


# The first that recognises any of the model's files reads them all. Markov logic has no header.
FORMATS = (
    Format(uai.is_uai, uai.read_uai),
    Format(lambda _: True, read_mln),
)


def read(model: Paths, evidence: Paths | None = None, **options: Any) -> Model:
    """`lifted_jax.read`, as a plain record."""
    sources = load(model)
    databases = load(() if evidence is None else evidence)
    if not sources:
        raise InputError("no model file was given")
    chosen = next(row for row in FORMATS if any(map(row.recognises, sources)))
    return chosen.read(sources, databases, Options(**options))
