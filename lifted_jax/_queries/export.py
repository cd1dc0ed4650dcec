"""Writing a model to files, grounding it first if the format needs that."""

import gzip
import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from lifted_jax._arrays import Floats, Ints, groups
from lifted_jax._errors import InputError, shown
from lifted_jax._files import PathLike, check_writable, replacing
from lifted_jax._formats.bif_writer import bif_evidence_lines, bif_text
from lifted_jax._formats.mln.writer import mln_lines
from lifted_jax._formats.uai import is_log
from lifted_jax._formats.uai_writer import uai_lines
from lifted_jax._ground.grounding import ground
from lifted_jax._ground.narrowing import narrow
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.factor_graph import FactorGraph, Factors
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model, check_model, model_values
from lifted_jax._models.queried import pin
from lifted_jax._numerics import potentials_of
from lifted_jax._runtime.clock import Clock

_WRITTEN = {".mln": "mln", ".uai": "uai", ".lg": "uai", ".bif": "bif"}
# A file with one of these endings would be taken for what it is not.
_UNWRITTEN = (
    ".db .evid .wfomcs .fg .wmc .xml .xmlbif .bifxml .net .xdsl .dsl .dne .dsc .pgmx .cnf .wcnf .wcsp .cfn"
)
_UNWRITTEN += " .opb .json .csv .h5 .hdf5 .rda .rds .pkl .pickle .npz .pracmln .zip .tar .bz2 .xz .zst .7z"


def write(model: Model, path: PathLike, evidence: PathLike | None = None) -> None:
    """Writes a model, and its hard evidence to a second file, so that `read` gives them back.

    The name's ending chooses the format, and a further `.gz` packs it. One that cannot hold the model is refused.

    - `.mln` holds all of a Markov logic network, with the options that it was read with. With no path for the
      evidence, it holds the facts too.
    - `.uai` holds tables with no names, and `.LG` their logs, which keep every digit. An MLN is grounded given
      its evidence, and keeps its ln Z. The variables are its unknown atoms, by predicate and then in the order
      of the domains, and then any auxiliary ones.
    - `.bif` holds a Bayesian network with its names.

    With an ending of no known format, an MLN is written as `.mln` and a factor graph as `.uai`.
    """
    check_model(model)
    for given in (path, "" if evidence is None else evidence):
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"write takes the path of a file, not {shown(given)}")
    if evidence is not None and os.path.realpath(evidence) == os.path.realpath(path):
        raise InputError("the model and its evidence need different files", os.fspath(path))
    if isinstance(model, FactorGraph):
        lines, facts = _graph_lines(model, path)
        if evidence is None and (model._observed.array >= 0).any():
            raise InputError("the graph has hard evidence, which needs a file of its own; give a path for it")
    elif _format_of(path) == "uai":
        lines, facts = uai_lines(*_ground_tables(model), is_log(path)), ["0\n"]
    else:
        check_markov_logic(path)
        lines, facts = mln_lines(model, database=evidence is not None)
    with ExitStack() as files:
        for target, text in [(path, lines), *([(evidence, facts)] if evidence is not None else [])]:
            check_writable(target)
            if os.fspath(target).lower().endswith(".gz"):
                file = files.enter_context(replacing(target, binary=True))
                file.write(gzip.compress("".join(text).encode(errors="surrogateescape"), mtime=0))
            else:
                files.enter_context(replacing(target)).writelines(text)


def check_markov_logic(path: PathLike) -> None:
    """Refuses a name whose format cannot hold formulas."""
    if (kind := _format_of(path)) not in (None, "mln"):
        cause = f"a {kind.upper()} file cannot hold the formulas of a Markov logic network"
        raise InputError(f"{cause}; end the name with .mln", os.fspath(path))


def _format_of(path: PathLike) -> str | None:
    ending = os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]
    if ending in _UNWRITTEN.split():
        cause = f"a model is not written as {ending}; end the name with .mln, .uai, .LG or .bif"
        raise InputError(cause, os.fspath(path))
    return _WRITTEN.get(ending)


def _graph_lines(graph: FactorGraph, path: PathLike) -> tuple[Iterable[str], Iterable[str]]:
    """The lines of a graph's file, and of its evidence file."""
    if (kind := _format_of(path)) == "mln":
        cause = "a Markov logic file cannot hold a factor graph; end the name with .uai, .LG or .bif"
        raise InputError(cause, os.fspath(path))
    if kind == "bif":
        return [bif_text(graph)], bif_evidence_lines(graph)
    observed = graph._observed.array
    pairs = [f" {variable} {observed[variable]}" for variable in np.flatnonzero(observed >= 0)]
    return uai_lines(graph.domain_sizes, _listed_tables(graph), is_log(path)), [str(len(pairs)), *pairs, "\n"]


def _listed_tables(model: FactorGraph) -> list[tuple[Ints, Floats]]:
    """Each group's scopes, with a table for each."""
    tabular = [group for group in model.factors if isinstance(group, Factors)]
    if len(tabular) < len(model.factors):
        raise InputError("a UAI file cannot hold a cardinality factor")
    return [(f.scopes, np.broadcast_to(f.log_tables, (len(f.scopes), *f._shape))) for f in tabular]


def _ground_tables(model: MLN) -> tuple[Ints, list[tuple[Ints, Floats]]]:
    theory = model._theory
    graph = narrow(ground(model, pin(Atoms(theory), replace(theory, query=None).reported), Clock(np.inf)))
    potentials = potentials_of(graph.forms, model_values(model))
    # pyGMs cannot read a factor with no variables, so the variables share the constant.
    constant = potentials[[graph.constant], None]
    count = len(graph.sizes)
    tables = [] if count else [(np.zeros((1, 0), np.int64), constant)]
    for alike in groups(graph.sizes):
        states = graph.first_state[alike, None] + np.arange(int(graph.sizes[alike[0]]))
        tables.append((alike[:, None], potentials[graph.unary[states]] + constant / count))
    return graph.sizes, tables + [
        (block.scopes, potentials[block.templates][block.template]) for block in graph.blocks
    ]
