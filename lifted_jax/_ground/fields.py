"""Multiplied formulas on one unknown atom as the soft evidence that they amount to, at a model's present weights.

Lifted counting, contracted rules and partitions take soft evidence and no multiplier. So this gives them the models
whose features only bias single atoms.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lifted_jax._arrays import (
    Floats,
    Ints,
    Sparse,
    accurately_summed,
    classes,
    find_rows,
    join,
    ravel,
    unravel,
)
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._ground.clauses import Grounder
from lifted_jax._ground.grounding import soft_positions, weight_positions
from lifted_jax._ground.schemas import schemas
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.logic import Atom
from lifted_jax._models.masks import Hardened, harden
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model, model_values
from lifted_jax._models.theory import Formula
from lifted_jax._numerics import potentials_of
from lifted_jax._runtime.clock import Clock, OutOfTime

_CONSTANT = ""  # in place of a predicate's name
_BATCH = 2_000_000  # groundings, past which a predicate's formulas are split
_LEAST_SECONDS = 1.0  # so that a run with no time can still be resumed on the simpler model
Weighted = tuple[Formula, int]  # with its weight's position
Entries = tuple[Ints, Ints, Floats]  # flat atoms, positions among the model's values, and their multiples


def at_its_weights(model: Model, clock: Clock) -> Hardened | None:
    """A simpler model that serves these weights alone: with fields as soft evidence, and masks as constraints."""
    if not isinstance(model, MLN) or not model._theory.is_multiplied:
        return harden(model)
    try:
        simpler = within_limits(
            _with_fields, model, Clock(max(clock.remaining, _LEAST_SECONDS), now=clock.now)
        )
    except OutOfTime:
        simpler = None
    if simpler is None or isinstance(simpler, Refusal):
        return harden(model)
    return harden(simpler) or Hardened(simpler, 0.0, -math.inf)


def _unknown(formula: Formula, atoms: Atoms) -> list[Atom]:
    """Its atoms that the evidence may leave unknown."""
    named = (atom for atom in logic.atoms(formula.tree) if atom.predicate in atoms.families)
    return [atom for atom in named if atoms.unknown_count(atom.predicate)]


def _batches(fields: list[Weighted], atoms: Atoms) -> Iterator[tuple[str, list[Weighted], Ints]]:
    """Yields a predicate, some of the formulas that score it, and the rows of its soft evidence on the same atoms.

    Formulas with many groundings are split by the constants that all of them name, such as a class. That bounds the
    memory, and no atom is in two batches.
    """
    theory, scoring = atoms.theory, defaultdict(list)
    for formula, position in fields:
        atom = next(iter(_unknown(formula, atoms)), Atom(_CONSTANT, ()))
        scoring[atom.predicate].append((atom.terms, (formula, position)))
    for name in dict.fromkeys([*scoring, *theory.soft_atoms]):
        own, arity = scoring[name], len(atoms.families[name].shape) if name else 0
        axes = [axis for axis in range(arity) if all(isinstance(terms[axis], int) for terms, _ in own)]
        size = sum(theory.groundings(formula) for _, (formula, _) in own)
        named = np.array([[terms[axis] for axis in axes] for terms, _ in own], np.int64)
        soft = theory.soft_atoms.get(name, np.zeros((0, arity), np.int64))[:, axes]
        first, label = (
            classes(named) if own and axes and size > _BATCH else (np.zeros(1, int), np.zeros(len(own), int))
        )
        # The soft evidence on other constants can join any batch.
        beside = find_rows(named[first], soft).clip(0) if len(first) > 1 else np.zeros(len(soft), int)
        for batch in range(len(first)):
            yield name, [own[i][1] for i in np.flatnonzero(label == batch)], np.flatnonzero(beside == batch)


def _entries(fields: list[Weighted], grounder: Grounder) -> Iterator[tuple[bool, Entries]]:
    """What some formulas add to the log-odds of atoms, with True, and to the constant."""
    for schema in schemas(fields, grounder.clock):
        for tree, rows, positions in grounder.groundings_of(schema):
            unknown = logic.atoms(tree)
            if_false, if_true = (logic.assign(tree, dict.fromkeys(unknown, truth)) for truth in (False, True))
            if if_false:
                yield False, (np.zeros(len(rows), np.int64), positions, rows.count)
            if if_false != if_true:
                (atom,) = unknown
                flat = ravel(rows.table(atom.terms), grounder.atoms.families[atom.predicate].shape)
                yield True, (flat, positions, rows.count if if_true else -rows.count)


def _forms(parts: list[Entries], value_count: int) -> tuple[Ints, Sparse]:
    """The distinct atoms of some entries, and the form of each."""
    flat, positions, counts = (
        join((own[i] for own in parts), kind) for i, kind in enumerate((int, int, float))
    )
    first, row = classes(flat)
    return flat[first], accurately_summed(row, positions, counts, (len(first), value_count))


def _with_fields(model: MLN, clock: Clock) -> MLN | None:
    theory, values = model._theory, model_values(model)
    atoms, hard, soft = Atoms(theory), len(values) - 1, soft_positions(theory)
    fields, kept = [], []
    for formula, position in zip(
        theory.formulas, weight_positions(theory, hard, multiplied=True), strict=True
    ):
        is_field = theory.multipliers(formula) and not logic.quantified(formula.tree)
        (fields if is_field and len(_unknown(formula, atoms)) < 2 else kept).append((formula, position))
    if not fields or theory.soft_negated:
        return None
    constants: list[Entries] = [(np.zeros(1), np.array([hard - 1]), np.ones(1))]
    flats, log_odds = defaultdict(list), defaultdict(list)
    for name, batch, rows in _batches(fields, atoms):
        parts: dict[bool, list[Entries]] = {False: [], True: []}
        for on_atoms, own in _entries(batch, Grounder(atoms, hard, clock)):
            parts[on_atoms].append(own)
        constant = _forms(parts[False], len(values))[1]
        constants.append((np.zeros(constant.nnz), constant.indices, constant.data))
        if len(rows):
            listed = ravel(theory.soft_atoms[name][rows], theory.shape(name))
            parts[True].append((listed, soft[name][rows], np.ones(len(rows))))
        if parts[True]:
            flat, forms = _forms(parts[True], len(values))
            clock.check()
            flats[name].append(flat)
            log_odds[name].append(potentials_of(forms, values))
    theory = replace(
        theory,
        formulas=tuple(formula for formula, _ in kept),
        unsplit=(),
        shares=(),
        soft_atoms={name: unravel(join(own), theory.shape(name)) for name, own in flats.items()},
        soft_offsets={_CONSTANT: float(potentials_of(_forms(constants, len(values))[1], values)[0])},
        guesses={},
    )
    if not theory.is_multiplied:
        theory = replace(theory, reals={})  # or their atoms would tell constants apart
    weights = values[[position for _, position in kept if position != hard]]
    return MLN(weights, {name: join(own, float) for name, own in log_odds.items()}, theory)
