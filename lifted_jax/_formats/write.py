"""Writing models so that `read` gives them back exactly."""

import math
from collections.abc import Iterator

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._errors import InputError, LimitError
from lifted_jax._formats.lexicon import as_constant, check_constant
from lifted_jax._formats.mln.database import is_ground_literal
from lifted_jax._models.mln import MLN
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Theory

_LARGEST_LOG = 700
_MOST_PARTS = 100_000


def declarations(theory: Theory) -> Iterator[str]:
    for kind, names in theory.domains.items():
        if names:
            yield f"{kind} = {{{', '.join(map(check_constant, names))}}}\n"
    for name, predicate in theory.predicates.items():
        if predicate.function:
            yield f"{predicate.types[-1]} {name}({', '.join(predicate.types[:-1])})\n"
            continue
        arguments = ", ".join(
            kind + "!" * (axis in predicate.exclusive) for axis, kind in enumerate(predicate.types)
        )
        yield "*" * predicate.starred + name + (f"({arguments})\n" if arguments else "\n")


def mln_lines(model: MLN) -> Iterator[str]:
    """The model without its hard evidence. Numbers are written with all their digits."""
    theory, weights = model._theory, iter(np.asarray(model.weights, np.float64).tolist())
    yield from declarations(theory)
    yield "\n"
    for formula in theory.written:
        # Without brackets, a weighted ground literal would come back as soft evidence.
        text = f"({formula.text})" if is_ground_literal(formula.text) else formula.text
        yield "#fixweight\n" * formula.fixed
        yield f"{text}.\n" if formula.hard else f"{next(weights)!r} {text}\n"
    for name, rows in theory.soft_atoms.items():
        types, offset = theory.predicates[name].types, theory.soft_offsets.get(name, 0.0)
        if not types:
            raise InputError(f"soft evidence on {name}, which has no arguments, cannot be written in a model")
        for row, log_odds in zip(
            rows.tolist(), np.asarray(model._log_odds[name], np.float64).tolist(), strict=True
        ):
            atom = f"{name}({', '.join(as_constant(theory.domains[k][i]) for k, i in zip(types, row, strict=True))})"
            yield f"{log_odds + offset!r} {atom}\n" + f"{offset!r} !{atom}\n" * (offset != 0)
            offset = 0.0


def evidence_lines(theory: Theory) -> Iterator[str]:
    for name, facts in theory.facts.items():
        for row, status in zip(facts.atoms, facts.status.tolist(), strict=True):
            yield {FALSE: "!", TRUE: "", UNKNOWN: "?"}[status] + theory.label(name, row) + "\n"


def uai_lines(sizes: Ints, groups: list[tuple[Ints, Floats]], log: bool) -> Iterator[str]:
    """`groups` has scopes with a log table for each. A table too large for a float goes in equal parts."""
    factors = []
    for scopes, tables in groups:
        for scope, table in zip(scopes.tolist(), tables, strict=True):
            parts = (
                1
                if log
                else max(1, math.ceil(np.abs(table[np.isfinite(table)]).max(initial=0) / _LARGEST_LOG))
            )
            if parts > _MOST_PARTS:
                raise LimitError(
                    f"a UAI file cannot hold a score past {_LARGEST_LOG * _MOST_PARTS:.0e} in one table; name it .LG"
                )
            factors += [(scope, table.ravel() / parts)] * parts
    yield f"MARKOV\n{len(sizes)}\n{' '.join(map(str, sizes))}\n{len(factors)}\n"
    yield from (" ".join(map(str, [len(scope), *scope])) + "\n" for scope, _ in factors)
    yield from (
        f"\n{table.size}\n{' '.join(map(repr, (table if log else np.exp(table)).tolist()))}\n"
        for _, table in factors
    )
