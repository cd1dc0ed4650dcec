"""Evidence from rows, masks and frames."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, join, ravel
from lifted_jax._errors import InputError, shown
from lifted_jax._formats.edits import added
from lifted_jax._formats.frames.facts import read_facts, with_words_as_truths
from lifted_jax._formats.frames.frame import Frame, Listed
from lifted_jax._formats.frames.numbers import read_numbers
from lifted_jax._formats.tables import Cells, as_table, is_frame
from lifted_jax._models.guesses import distinct
from lifted_jax._models.labels import Domains
from lifted_jax._models.mln import MLN
from lifted_jax._models.names import has_numbers, nearest
from lifted_jax._models.reals import check_numbers, with_numbers
from lifted_jax._models.theory import FALSE, TRUE, Theory


def with_data(model: MLN, facts: Any, probabilities: Any, strict: bool, values: Any = None) -> MLN:
    """Implements `MLN.with_data`.

    All constants join first, since a `!` argument's probabilities depend on its domain.
    """
    theory = model._theory
    domains, hard, soft = Domains(theory, strict), {}, {}
    for name, given in _by_predicate(facts, "facts").items():
        if name in theory.real:
            theory.predicate(name)  # which says where its numbers go
        hard[name] = _facts(domains, name, read_facts(_frame(theory, name, given, "facts")))
    for name, given in _by_predicate(probabilities, "probabilities").items():
        listed = read_numbers(_frame(theory, theory.predicate(name).name, given, "probabilities"), True)
        soft[name] = domains.rows(name, listed.arguments, len(listed.numbers)), listed.numbers
    reals = {
        name: _reals(domains, theory, name, own) for name, own in _by_predicate(values, "values").items()
    }
    return added(model, _with_reals(domains.theory(), reals), hard, soft)


def with_rows(model: MLN, name: str, true: Any, false: Any) -> MLN:
    """Implements `MLN.with_evidence` for a predicate: the atoms that rows list, or that a mask marks, get a truth."""
    theory = model._theory
    domains, types = Domains(theory), theory.predicate(name).types
    found = [
        (_marked(domains, theory, name, given, types), status)
        for given, status in ((true, TRUE), (false, FALSE))
        if given is not None
    ]
    if not found:
        return model
    facts = (
        np.concatenate([atoms for atoms, _ in found]),
        join(np.full(len(a), status) for a, status in found),
    )
    return added(model, domains.theory(), {name: facts})


def with_database(model: MLN, database: Mapping[str, Any]) -> MLN:
    """Adds a training database to a model. Its entries are facts or values as `with_data` takes them, or masks.

    Integers are positions in a domain that has constants and no number. For a frame, that domain must be declared.
    """
    theory = model._theory
    domains, facts, reals = Domains(theory), {}, {}
    for name, given in database.items():
        if name in theory.real:
            reals[name] = _reals(domains, theory, name, given)
            continue
        types = _types(theory, name)
        if (mask := _mask(theory, name, given)) is not None:
            facts[name] = mask, np.full(len(mask), TRUE)
            continue
        labelled = is_frame(given) or isinstance(given, Mapping)
        frame = _frame(theory, name, [given] if isinstance(given, str) else given, "facts")
        listed = _rows(frame)
        facts[name] = _facts(domains, name, listed, theory.declared_types if labelled else types)
    return added(model, _with_reals(domains.theory(), reals), facts)


def as_array(model: MLN, name: str, given: Any, truths: bool = False) -> tuple[MLN, Floats]:
    """A Series or a frame as an array over a predicate, with 0 for the atoms that it leaves out.

    The model gains any new constants. With `truths`, the values may also be words such as yes and no.
    """
    theory = model._theory
    domains = Domains(theory)
    frame = _frame(theory, theory.predicate(name).name, given, "truths" if truths else "numbers")
    rows, numbers = _by_label(domains, with_words_as_truths(frame) if truths else frame)
    theory = domains.theory()
    rows, numbers = distinct(theory, name, rows, numbers)
    array = np.zeros(theory.shape(name))
    array.reshape(-1)[ravel(rows, array.shape)] = numbers
    return added(model, theory), array


def _reals(domains: Domains, theory: Theory, name: str, given: Any) -> tuple[Ints, Floats]:
    """The atoms of a real predicate that a table lists, with their numbers."""
    if name not in theory.real:
        theory.predicate(name)
        raise InputError(f"{name} takes no values, since it is not declared as real {name}(...)")
    listed = read_numbers(_frame(theory, name, given, "values"))
    return domains.rows(name, listed.arguments, len(listed.numbers)), listed.numbers


def _with_reals(theory: Theory, reals: Mapping[str, tuple[Ints, Floats]]) -> Theory:
    for name, (atoms, numbers) in reals.items():
        check_numbers(theory, name, atoms, numbers)
        theory = with_numbers(theory, name, *distinct(theory, name, atoms, numbers))
    return theory


def _by_predicate(given: Any, what: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        example = f'{what}={{"Predicate": frame}}'
        raise InputError(f"{what} must map predicates to their data, as in {example}")
    return given or {}


def _types(theory: Theory, name: str) -> tuple[str, ...]:
    return (theory.predicates.get(name) or theory.predicate(name)).types  # a function's values are facts too


def _frame(theory: Theory, name: str, given: Any, noun: str) -> Frame:
    what = f"the {noun} for {name}"
    is_one_value = not _types(theory, name) and (np.isscalar(given) or getattr(given, "shape", None) == ())
    return Frame(as_table([given] if is_one_value else given, what), theory, name, what)


def _facts(
    domains: Domains, name: str, listed: Listed, positional: Collection[str] = ()
) -> tuple[Ints, Ints]:
    return domains.rows(name, listed.arguments, len(listed.numbers), positional), listed.numbers.astype(
        np.int64
    )


def _marked(domains: Domains, theory: Theory, name: str, given: Any, types: tuple[str, ...]) -> Ints:
    """The atoms that rows list as true, or that a mask marks."""
    if (mask := _mask(theory, name, given)) is not None:
        return mask
    is_one_constant = np.isscalar(given) or getattr(given, "shape", None) == ()
    frame = _frame(theory, name, [given] if is_one_constant else given, "facts")
    table, width = frame.table, frame.width
    if len(table) and not (table.header or table.is_series) and width > len(types):
        mask = "; a mask must be Boolean" if (len(table), width) == theory.shape(name) else ""
        raise InputError(f"evidence on {name} needs rows of {len(types)} constants, not of {width}{mask}")
    if is_frame(given) and len(table) and all(cells.kind == "boolean" for cells in table.columns):
        atoms, truths = _by_label(domains, frame)
    else:
        atoms, truths = _facts(domains, name, _rows(frame), types)
    return atoms[truths != 0]


def _mask(theory: Theory, name: str, given: Any) -> Ints | None:
    """The atoms that a Boolean array with no labels marks, or None if that is not what was given."""
    first = given
    while isinstance(first, list | tuple) and first:  # so that a long list of names is not made an array
        first = first[0]
    if is_frame(given) or not (isinstance(first, bool) or hasattr(first, "__array__")):
        return None
    try:
        array = np.asarray(given)
    except ValueError:
        return None
    if array.dtype != bool and not (array.size and all(type(item) is bool for item in array.flat)):
        return None
    if array.shape != theory.shape(name):
        raise InputError(f"a mask for {name} needs shape {theory.shape(name)}, not {array.shape}")
    return np.argwhere(array)


def _rows(frame: Frame) -> Listed:
    """The facts of a table, where a mask is allowed too. Zeros and ones that could be either are refused."""
    table, shape = frame.table, frame.theory.shape(frame.name)
    is_array = not (table.header or table.is_series) and all(
        own.kind in ("integer", "real") for own in table.columns
    )
    if (
        is_array
        and len(table)
        and shape in ((len(table), len(table.columns)), (len(table) * len(table.columns),))
    ):
        cells = np.column_stack([own.values for own in table.columns])
        are_rows = len(table.columns) == len(shape)
        if np.isin(cells, (0, 1)).all() and not (
            are_rows and len(classes(cells.astype(np.int64))[0]) == len(cells)
        ):
            raise InputError(
                f"{frame.what} are zeros and ones in the shape of a mask, and a mask must be Boolean"
            )
    return read_facts(frame)


def _by_label(domains: Domains, frame: Frame) -> tuple[Ints, Floats]:
    """The atoms of a Series or a frame that stands for an array over a predicate, with their numbers."""
    theory, name, table = frame.theory, frame.name, frame.table
    axes = [table.index] if table.is_series else [table.index, table.header]
    if tuple(len(levels[0].values) for levels in axes) == theory.shape(name):
        axes = [
            _axis(domains, levels, theory, kind, frame.what)
            for levels, kind in zip(axes, frame.types, strict=True)
        ]
        table = replace(table, index=axes[0], header=[] if table.is_series else axes[1])
    listed = read_numbers(Frame(table, theory, name, frame.what))
    for kind, column in zip(frame.types, listed.arguments, strict=True):
        if theory.domains[kind] and column.labels and not domains.known(kind, column.labels).any():
            label = column.labels[0]
            cause = f"{frame.what} are read by label, but none such as {shown(label)} is a {kind}"
            raise InputError(
                f"{cause}{nearest(str(label), theory.positions[kind])}; .to_numpy() goes by position"
            )
    return domains.rows(name, listed.arguments, len(listed.numbers)), listed.numbers


def _axis(domains: Domains, levels: list[Cells], theory: Theory, kind: str, what: str) -> list[Cells]:
    """The labels of one axis.

    Default ones go by position where no constant is a number, and must otherwise be the constants.
    """
    if len(levels) > 1 or not levels[0].is_default:
        return levels
    if not has_numbers(theory.positions[kind]):
        return [Cells.of(kind, list(theory.positions[kind]))]
    if not domains.known(kind, levels[0].values.tolist()).all():
        cause = f"{what} are read by label, but 0 to {len(levels[0].values) - 1} are not all of type {kind}"
        raise InputError(f"{cause}; .to_numpy() goes by position")
    return [replace(levels[0], name=kind)]
