"""What the rules with at most one unknown literal give each atom, so that atoms which only they touch cost nothing."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Floats, Ints, classes, join, ravel, totals
from lifted_jax._errors import LimitError, Refusal, within_limits
from lifted_jax._models.bindings import UNBOUND, Bindings, Join
from lifted_jax._models.theory import FALSE, TRUE
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING
from lifted_jax._rules.likely import as_numbers, numbers_at
from lifted_jax._rules.model import Literal, Rule, RuleModel
from lifted_jax._rules.products import Product, products
from lifted_jax._rules.tying import Numbers, Tying, tying_by
from lifted_jax._runtime.clock import Clock

_DENSE = 2**21  # atoms of a predicate, up to which each has its own number
_LISTED_SHARE = 4  # atoms for each one that is listed, up to which the same holds
_MOST_ROWS = _limits.RULE_ENTRIES // 4  # of a join
_ROW = "weight row"
SUM_ROUNDINGS = 64  # that a term meets in NumPy's pairwise sum


@dataclass(frozen=True, eq=False)
class Unary:
    """The part of a model's score that is a constant plus the log-odds of the variables that are true.

    Attributes:
        log_odds: For each unknown predicate, those of each atom's variable, so mirror images both have their sum.
            They are -inf where the evidence or a hard rule makes an atom false. They are inf where it must be true,
            and its weight is then in the constant; but with a `!` argument its rivals are -inf instead.
        copies: How many variables each number stands for. An atom and its mirror image are half of one each.
        constant: It includes the model's own, and is -inf if no world is possible.
        allowance: The most that rounding has moved any world's score.
        rules: Those that it stands for.
        constant_allowance, drifts: The most that it has moved the constant, and one log-odds of each predicate.
    """

    tyings: Mapping[str, Tying]
    log_odds: Mapping[str, Numbers[Floats]]
    copies: Mapping[str, Numbers[Floats]]
    constant: float
    allowance: float
    rules: frozenset[Rule]
    constant_allowance: float
    drifts: Mapping[str, float]

    def of(self, name: str, atoms: Ints) -> Floats:
        """The log-odds of these atoms."""
        return numbers_at(self.tyings[name], self.log_odds[name], atoms)


class _Part(NamedTuple):
    """Amounts that apply where a literal holds. The `rows` give some `axes` of its atoms: none, one or all."""

    literal: Literal | None
    hard: bool
    axes: tuple[int, ...]
    rows: Ints
    amounts: Floats


def unary_part(model: RuleModel, values: Floats, clock: Clock) -> Unary:
    """Adds up the rules with at most one unknown atom, but for any whose joins are too large.

    Raises:
        LimitError: If a predicate needs too many numbers.
    """
    parts: dict[str | None, list[_Part]] = {name: [] for name in (None, *model.unknown)}
    rules = []
    for rule in model.rules:
        clock.check()
        literals = {each[:2] for cases in rule.cases.values() for case in cases for each in case}
        if sum(name in model.unknown for name, _ in literals) > 1:
            continue
        found = within_limits(_rule_parts, rule, model, values)
        if not isinstance(found, Refusal):
            rules.append(rule)
            for part in found:
                parts[part.literal.predicate if part.literal else None].append(part)
    constants, roundings = [values[model.offset]], abs(values[model.offset])
    if sum(part.amounts.sum() for part in parts[None] if part.hard) > 0:
        constants.append(-math.inf)
    for part in (part for part in parts.pop(None) if not part.hard):
        constants.append(part.amounts.sum())
        roundings += np.abs(part.amounts).sum() * SUM_ROUNDINGS
    tyings, log_odds, copies, drifts, in_constant = {}, {}, {}, {}, roundings
    for name in model.unknown:
        clock.check()
        tyings[name] = tying = _tying(model, name, parts[name])
        odds, shares, constant, (rounded, fixed, drift) = _log_odds(model, name, tying, parts[name])
        log_odds[name], copies[name] = as_numbers(tying, odds), as_numbers(tying, shares)
        constants.append(constant)
        roundings, in_constant, drifts[name] = roundings + rounded, in_constant + fixed, ROUNDING * drift
    constant, allowance = math.fsum(constants), ROUNDING * roundings
    return Unary(
        tyings, log_odds, copies, constant, allowance, frozenset(rules), ROUNDING * in_constant, drifts
    )


def _rule_parts(rule: Rule, model: RuleModel, values: Floats) -> list[_Part]:
    weights = np.ones(len(rule.rows)) if rule.hard else values[rule.positions]
    own = products(rule, model) if all(rule.sizes.values()) else []
    return [part for product in own for part in _product_parts(product, model, weights)]


def _check(rows: int) -> None:
    if rows > _MOST_ROWS:
        raise LimitError(f"a rule's unit clauses need {rows:,} numbers, and the limit is {_MOST_ROWS:,}")


def _product_parts(product: Product, model: RuleModel, weights: Floats) -> Iterator[_Part]:
    """A literal of the evidence is its default plus its signed exceptions, and those are multiplied out."""
    literal = next((each for each in product.literals if each.predicate in model.unknown), None)
    terms, sums = literal.terms if literal else (), []
    for name, own, truth in (each for each in product.literals if each is not literal):
        listed = Bindings.matching(own, model.relations[name].exceptions)[0]
        sums.append([UNBOUND, -listed] if model.relations[name].default == int(truth) else [listed])
    weighted, kept = Bindings.matching(product.weight, product.rule.rows)
    for chosen in itertools.product(*sums):
        rows, waiting = Bindings({**weighted.values, _ROW: kept}, weighted.count), list(chosen)
        while waiting:
            joins = [Join(rows, other) for other in waiting]
            place = min(range(len(joins)), key=lambda place: joins[place].size)
            _check(joins[place].size)
            rows, _ = joins[place].listed()[0], waiting.pop(place)
        axes = tuple(
            axis for axis, term in enumerate(terms) if term in rows.values or not isinstance(term, str)
        )
        if len(axes) > 1 or len(set(terms)) < len(terms):
            axes, free = tuple(range(len(terms))), [name for name in product.sizes if name in terms]
            _check(len(rows) * math.prod(product.sizes[name] for name in free if name not in rows.values))
            rows = rows.expanded(free, product.sizes)
        repeats = math.prod(n for name, n in product.sizes.items() if name not in (*rows.values, *terms))
        if product.rule.hard and repeats * max(len(rows), 1) > 2**48:
            raise LimitError("a hard rule has too many groundings to count exactly")
        amounts = weights[rows.values[_ROW]] * rows.count * float(product.coefficient * repeats)
        yield _Part(literal, product.rule.hard, axes, rows.table(terms[axis] for axis in axes), amounts)


def _tying(model: RuleModel, name: str, parts: list[_Part]) -> Tying:
    """The tying in which constants share a class unless a part tells them apart."""
    family = model.atoms.families[name]
    shape, types = family.shape, family.predicate.types
    listed = [ravel(part.rows, shape) for part in parts if len(part.axes) == len(shape)]
    if math.prod(shape) <= max(_DENSE, _LISTED_SHARE * sum(map(len, listed))):
        return Tying.dense(shape)
    if (
        name in model.symmetric
    ):  # an atom of the diagonal is a whole variable, and so unlike the rest of its cell
        listed.append(np.arange(shape[0]) * (shape[0] + 1))
    labels: dict[str, Ints] = {}
    for part in (part for part in parts if len(part.axes) == 1 < len(shape)):
        kind, size = types[part.axes[0]], shape[part.axes[0]]
        own = totals(part.rows[:, 0], part.amounts, size).view(np.int64)
        labels[kind] = classes(np.column_stack([own, labels.get(kind, 0 * own)]))[1]
    tying = tying_by(model, name, labels, join(listed))
    _check(math.prod(tying.cells))
    return tying


def _spread(part: _Part, tying: Tying) -> Floats:
    """What a part adds to each of the tying's numbers."""
    count = math.prod(tying.cells) + len(tying.listed)
    if not part.axes:
        return np.full(count, part.amounts.sum())
    if len(part.axes) == len(tying.shape):
        return totals(tying.place_of(part.rows), part.amounts, count)
    (axis,) = part.axes
    by_constant, labels = totals(part.rows[:, 0], part.amounts, tying.shape[axis]), tying.classes[axis]
    by_class = np.zeros(tying.cells[axis])
    by_class[slice(None) if labels is None else labels] = by_constant
    tied = np.expand_dims(by_class, [other for other in range(len(tying.shape)) if other != axis])
    return np.append(np.broadcast_to(tied, tying.cells), by_constant[tying.rows[:, axis]])


def _log_odds(
    model: RuleModel, name: str, tying: Tying, parts: list[_Part]
) -> tuple[Floats, Floats, float, tuple[float, float, float]]:
    """A predicate's log-odds and copies, as vectors; what it adds to the constant; and three errors.

    Those are in rounding units: of any world's score, of the constant, and of one log-odds.
    """
    relation, atoms = model.relations[name], np.append(tying.unlisted(), np.ones(len(tying.listed)))
    odds, banned = np.zeros(len(atoms)), np.zeros((2, len(atoms)))
    constants, roundings, in_constant, drift = [], 0.0, 0.0, 0.0
    for part in parts:
        assert part.literal is not None
        own, truth = _spread(part, tying), part.literal.truth
        if part.hard:
            banned[int(truth)] += own
            continue
        odds += own if truth else -own
        free = math.prod(size for axis, size in enumerate(tying.shape) if axis not in part.axes)
        constants += [] if truth else [part.amounts.sum() * free]
        repeats = np.bincount(classes(part.rows)[1]).max(initial=0) if len(part.rows) > 1 else 1
        steps = INPUT_ROUNDINGS + len(parts) + repeats + (0 if truth else SUM_ROUNDINGS)
        roundings += np.abs(part.amounts).sum() * free * steps
        in_constant += 0.0 if truth else np.abs(part.amounts).sum() * free * steps
        drift += 2 * np.abs(part.amounts).max(initial=0) * repeats * steps  # twice, for a mirror image
    status = np.full(len(atoms), relation.default)
    status[tying.place_of(relation.exceptions)] = relation.status
    true, false = (banned[FALSE] > 0) | (status == TRUE), (banned[TRUE] > 0) | (status == FALSE)
    copies = atoms
    if name in model.symmetric:
        cells, mirror = math.prod(tying.cells), tying.place_of(tying.rows[:, ::-1])
        mirror = np.append(np.arange(cells).reshape(tying.cells).T, mirror)
        diagonal = tying.place_of(np.arange(tying.shape[0]).repeat(2).reshape(-1, 2))
        alone = np.zeros(len(atoms), bool)
        alone[diagonal] = True
        odds, copies = np.where(alone, odds, odds + odds[mirror]), np.where(alone, atoms, atoms / 2)
        true, false = true | true[mirror], false | false[mirror]
    if exclusive := model.exclusive(name):
        chosen = true.reshape(tying.cells)
        false |= (chosen.sum(exclusive, keepdims=True) > chosen).ravel()
        if false.reshape(tying.cells).all(exclusive).any():
            constants.append(-math.inf)
    elif true.any():
        gained = odds[true] * copies[true]
        constants.append(gained.sum())
        roundings += SUM_ROUNDINGS * np.abs(gained).sum()
        in_constant += SUM_ROUNDINGS * np.abs(gained).sum()
        odds[true] = math.inf
    if (true & false & (atoms > 0)).any():
        constants.append(-math.inf)
    odds[false] = -math.inf
    return odds, copies, math.fsum(constants), (roundings, in_constant, drift)
