"""Masks, such as -1e30 for "never", as the hard constraints that they stand for.

A *mask* lowers a world's score by more than all the other numbers of the model can make up. If any world
avoids every mask, the others change ln Z by under e^-50, so forbidding them changes no result. No method
then has to subtract one huge number from another.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, join
from lifted_jax._models import logic
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model, model_values
from lifted_jax._models.reals import count_ranges
from lifted_jax._numerics import potentials_of

_LARGE = 1e6  # smaller numbers cost no precision that matters
_MARGIN = 50.0  # nats


@dataclass(frozen=True, eq=False)
class Hardened:
    """A model with no masks. If it has any world, its values plus `offset` are those of the original."""

    model: Model
    offset: float
    least_score: float  # an upper bound under this shows that it has no world


def harden(model: Model) -> Hardened | None:
    """Turns a model's masks into hard constraints. It gives None if there is no mask and no huge constant."""
    values = model_values(model)
    if np.abs(values[np.isfinite(values)]).max(initial=0.0) < _LARGE:
        return None
    return _harden_graph(model) if isinstance(model, FactorGraph) else _harden_network(model)


def _least_mask(penalties: list[Floats], counts: list[Floats], log_worlds: float) -> tuple[float, float]:
    """The least penalty that is a mask, or inf, and how far the smaller ones can move a world's score.

    Each row of `penalties` is a table, as distances below its best entry, that is scored `counts` times.
    """
    least = _LARGE
    while True:
        rest = sum(
            count @ np.where(p < least, p, 0.0).max(1) for p, count in zip(penalties, counts, strict=True)
        )
        least = min((p[p >= least].min(initial=np.inf) for p in penalties), default=np.inf)
        needed = 2 * (rest + log_worlds) + _MARGIN
        if least >= needed:
            return least, rest
        least = needed


def _total(counts: Floats, values: Floats) -> float:
    return float(potentials_of(sparse.csr_array(counts[None]), values)[0])


def _harden_graph(model: FactorGraph) -> Hardened | None:
    tables = [group._rows for group in model.factors]
    counts = [
        np.full(len(rows), group._count / max(len(rows), 1))
        for group, rows in zip(model.factors, tables, strict=True)
    ]
    tops = [np.nan_to_num(rows.max(1), neginf=0.0) for rows in tables]
    penalties = [
        np.where(rows == -np.inf, 0.0, top[:, None] - rows) for rows, top in zip(tables, tops, strict=True)
    ]
    least, rest = _least_mask(penalties, counts, float(np.log(model.domain_sizes).sum()))
    hardened, offsets = [], []
    for rows, top, penalty, table in zip(tables, tops, penalties, model.tables, strict=True):
        # Floats within a factor of two of each other subtract exactly.
        spread = np.where(penalty < least, penalty, 0.0).max(1)
        offsets.append(np.where((np.abs(top) >= _LARGE) & (2 * spread <= np.abs(top)), top, 0.0))
        hardened.append(np.where(penalty < least, rows - offsets[-1][:, None], -np.inf).reshape(table.shape))
    count, offset, top = (join(arrays, np.float64) for arrays in (counts, offsets, tops))
    if least == np.inf and not offset.any():
        return None
    return Hardened(
        model.with_tables(hardened), _total(count, offset), _total(count, top - offset) - rest - 1
    )


def _harden_network(model: MLN) -> Hardened | None:
    """Hardens an MLN's masks.

    A formula with a huge weight w is hard, and adds w for each grounding. With -w, its negation is.
    """
    theory = model._theory
    weights = np.asarray(model._parts()[0])
    log_odds = {name: np.asarray(odds) for name, odds in model._log_odds.items()}
    soft = [formula for formula in theory.formulas if not formula.hard]
    values = join([weights, *log_odds.values()], np.float64)
    counts = np.ones(len(values))
    low, high = count_ranges(theory)
    counts[: len(soft)] = high - low
    # A multiplied formula is never a mask, since its groundings score different amounts.
    is_plain = np.array([not theory.multipliers(formula) for formula in soft], bool)
    multiplied = float(np.abs(weights[~is_plain]) @ (high - low)[~is_plain])
    values[: len(soft)] *= is_plain
    log_worlds = math.log(2) * sum(theory.size(name) for name in theory.predicates)
    least, rest = _least_mask([np.abs(values)[:, None]], [counts], log_worlds + multiplied)
    if least == np.inf:
        return None

    weight_of = iter(values[: len(soft)].tolist())
    formulas = []
    for formula in theory.formulas:
        weight = 0.0 if formula.hard else next(weight_of)
        tree = logic.negate(formula.tree) if weight < 0 else formula.tree
        formulas.append(replace(formula, tree=tree, hard=True) if abs(weight) >= least else formula)
    hardened = replace(
        theory,
        formulas=tuple(formulas),
        unsplit=(),
        shares=(),
        soft_offsets={},
        soft_negated={name: odds >= least for name, odds in log_odds.items()},
    )
    log_odds = {name: np.where(np.abs(odds) < least, odds, -np.inf) for name, odds in log_odds.items()}
    constants = np.append(np.where(values >= least, values, 0.0), list(theory.soft_offsets.values()))
    offset = _total(np.append(counts, np.ones(len(theory.soft_offsets))), constants)
    kept = weights[np.abs(values[: len(soft)]) < least]
    return Hardened(MLN(kept, log_odds, hardened), offset, -rest - multiplied - 1)
