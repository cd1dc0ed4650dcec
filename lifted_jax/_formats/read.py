"""The table of formats. A new reader is one file and one row."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from lifted_jax._errors import InputError
from lifted_jax._formats import bif, dimacs, uai, xmlbif
from lifted_jax._formats.forclift import is_forclift, read_forclift
from lifted_jax._formats.mln.reader import read_mln
from lifted_jax._formats.options import Options
from lifted_jax._formats.refusals import refusing_by_name
from lifted_jax._formats.source import Paths, Source, load
from lifted_jax._formats.wfomc.reader import is_wfomc, read_wfomc
from lifted_jax._models.model import Model


class Format(NamedTuple):
    recognises: Callable[[Source], bool]
    read: Callable[[list[Source], list[Source], Options], Model]  # from the model's files and the evidence's


def _read_markov_logic(sources: list[Source], databases: list[Source], options: Options) -> Model:
    with refusing_by_name([source.name for source in sources]):
        return read_mln(sources, databases, options)


# The first that recognises any of the model's files reads them all. Markov logic has no header.
FORMATS = (
    Format(uai.is_uai, uai.read_uai),
    Format(dimacs.is_dimacs, dimacs.read_dimacs),
    Format(bif.is_bif, bif.read_bif),
    Format(xmlbif.is_xmlbif, xmlbif.read_xmlbif),
    Format(is_forclift, read_forclift),
    Format(is_wfomc, read_wfomc),
    Format(lambda _: True, _read_markov_logic),
)


def read(model: Paths, evidence: Paths | None = None, **options: Any) -> Model:
    """Implements `lifted_jax.read`, and gives the model as a plain record."""
    paths = [model] if isinstance(model, str | os.PathLike) else list(model)
    with refusing_by_name(paths):
        sources = load(paths)
    databases = load(() if evidence is None else evidence)
    if not sources:
        raise InputError("no model file was given")
    chosen = next(row for row in FORMATS if any(map(row.recognises, sources)))
    return chosen.read(sources, databases, Options(**options))
