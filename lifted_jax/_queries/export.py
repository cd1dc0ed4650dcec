"""Writing a model to files, grounding it first if the format needs that."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from lifted_jax._arrays import Floats, Ints, groups
from lifted_jax._errors import InputError
from lifted_jax._files import PathLike, check_writable, replacing
from lifted_jax._formats.uai import is_log
from lifted_jax._formats.write import evidence_lines, mln_lines, uai_lines
from lifted_jax._ground.grounding import ground
from lifted_jax._ground.narrowing import narrow
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.factor_graph import FactorGraph, Factors
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model, check_model, model_values
from lifted_jax._models.queried import pin
from lifted_jax._numerics import potentials_of
from lifted_jax._runtime.clock import Clock


def write(model: Model, path: PathLike, evidence: PathLike | None = None) -> None:
    """Writes a model, and its hard evidence to a second file, so that `read` gives them back.

    An MLN whose path ends in `.uai` is grounded given its evidence, and keeps its ln Z. The variables
    are its unknown atoms, by predicate and then in the order of the domains, and then any auxiliary ones.
    A path that ends in `.LG` gets logs, which keep every digit. The query, `open`, `closed` and
    `semantics` are options of `read`, and are not written.
    """
    check_model(model)
    facts: Iterable[str] = ["0\n"]
    needed = False
    if isinstance(model, FactorGraph):
        lines = uai_lines(model.domain_sizes, _listed_tables(model), is_log(path))
        observed = model._observed.array
        pairs = [f" {variable} {observed[variable]}" for variable in np.flatnonzero(observed >= 0)]
        facts = [str(len(pairs)), *pairs, "\n"]
        needed = bool(pairs)
    elif os.fspath(path).lower().endswith(".uai") or is_log(path):
        lines = uai_lines(*_ground_tables(model), is_log(path))
    else:
        lines = mln_lines(model)
        facts = evidence_lines(model._theory)
        needed = any(len(known.status) for known in model._theory.facts.values())
    if needed and evidence is None:
        raise InputError("the model has hard evidence, which needs a file of its own; give a path for it")
    if evidence is not None and os.path.realpath(evidence) == os.path.realpath(path):
        raise InputError("the model and its evidence need different files", os.fspath(path))
    with ExitStack() as files:
        for target, text in [(path, lines), *([(evidence, facts)] if evidence is not None else [])]:
            check_writable(target)
            files.enter_context(replacing(target)).writelines(text)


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
