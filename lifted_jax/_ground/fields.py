"""Multiplied formulas on one unknown atom as the soft evidence that they amount to, at a model's present weights.

Lifted counting, contracted rules and partitions take soft evidence and no multiplier. So this gives them the models
whose features only bias single atoms.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lifted_jax._arrays import Floats, Ints, accurately_summed, classes, join, ravel, unravel
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._ground.clauses import Grounder
from lifted_jax._ground.grounding import soft_positions, weight_positions
from lifted_jax._ground.schemas import Schema, schemas
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.masks import Hardened, harden
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model, model_values
from lifted_jax._models.theory import Formula
from lifted_jax._numerics import potentials_of
from lifted_jax._runtime.clock import Clock

_CONSTANT = ""  # in place of a predicate's name
Entries = tuple[Ints, Ints, Floats]  # flat atoms, positions among the model's values, and their multiples


def at_its_weights(model: Model) -> Hardened | None:
    """A simpler model that serves these weights alone: with fields as soft evidence, and masks as constraints."""
    if not isinstance(model, MLN) or not model._theory.is_multiplied:
        return harden(model)
    simpler = within_limits(_with_fields, model)
    if simpler is None or isinstance(simpler, Refusal):
        return harden(model)
    return harden(simpler) or Hardened(simpler, 0.0, -math.inf)


def _is_field(formula: Formula, atoms: Atoms) -> bool:
    if not atoms.theory.multipliers(formula) or logic.quantified(formula.tree):
        return False
    names = [atom.predicate for atom in logic.atoms(formula.tree) if atom.predicate in atoms.families]
    return sum(atoms.unknown_count(name) > 0 for name in names) < 2


def _entries(schema: Schema, grounder: Grounder) -> Iterator[tuple[str, Entries]]:
    """What a schema adds to the constant, and to the log-odds of atoms."""
    for tree, rows, positions in grounder.groundings_of(schema):
        unknown = logic.atoms(tree)
        if_false, if_true = (logic.assign(tree, dict.fromkeys(unknown, truth)) for truth in (False, True))
        if if_false:
            yield _CONSTANT, (np.zeros(len(rows), np.int64), positions, rows.count)
        if if_false != if_true:
            (atom,) = unknown
            flat = ravel(rows.table(atom.terms), grounder.atoms.families[atom.predicate].shape)
            yield atom.predicate, (flat, positions, rows.count if if_true else -rows.count)


def _with_fields(model: MLN) -> MLN | None:
    theory, values, clock = model._theory, model_values(model), Clock(math.inf)
    atoms, hard = Atoms(theory), len(values) - 1
    weighted = list(zip(theory.formulas, weight_positions(theory, hard, multiplied=True), strict=True))
    fields = {position: formula for formula, position in weighted if _is_field(formula, atoms)}
    if not fields or theory.soft_negated:
        return None
    entries: dict[str, list[Entries]] = defaultdict(list)
    entries[_CONSTANT].append((np.zeros(1, np.int64), np.array([hard - 1]), np.ones(1)))
    for schema in schemas(((formula, position) for position, formula in fields.items()), clock):
        for name, own in _entries(schema, Grounder(atoms, hard, clock)):
            entries[name].append(own)
    for name, positions in soft_positions(theory).items():
        flat = ravel(theory.soft_atoms[name], theory.shape(name))
        entries[name].append((flat, positions, np.ones(len(flat))))
    soft_atoms, log_odds = {}, {}
    for name, parts in entries.items():
        flat, positions, counts = (np.concatenate(own) for own in zip(*parts, strict=True))
        first, row = classes(flat)
        forms = accurately_summed(row, positions, counts, (len(first), len(values)))
        log_odds[name] = potentials_of(forms, values)
        if name != _CONSTANT:
            soft_atoms[name] = unravel(flat[first], theory.shape(name))
    kept = [pair for pair in weighted if pair[1] not in fields]
    formulas, offsets = tuple(formula for formula, _ in kept), {_CONSTANT: float(log_odds.pop(_CONSTANT)[0])}
    theory = replace(theory, formulas=formulas, unsplit=(), shares=(), soft_offsets=offsets)
    theory = replace(theory, soft_atoms=soft_atoms, guesses={})
    if not theory.is_multiplied:
        theory = replace(theory, reals={})  # or their atoms would tell constants apart
    return MLN(values[join([[position for _, position in kept if position != hard]])], log_odds, theory)
