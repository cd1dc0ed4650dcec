"""The groundings of rules with one unknown atom, counted for each pair as a default and a list of exceptions.

A literal of the evidence is a constant plus or minus its relation's exceptions. Multiplying out a conjunction leaves
joins of exceptions, so nothing grows with the square of the domain unless the scores themselves do.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Ints, join
from lifted_jax._errors import LimitError
from lifted_jax._models.atoms import Relation
from lifted_jax._models.bindings import UNBOUND, Bindings, Join
from lifted_jax._models.logic import Term
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._rules.model import Conjunction, Rule, RuleModel
from lifted_jax._runtime.clock import Clock

EVERY_PAIR, NO_PAIR = -1, -2  # in place of an atom's flat position
_WEIGHT = "#weight"  # the column of a weight's position among the model's values
_MOST_ROWS = 2**24  # of a join
_MOST_DEFAULTS = 10  # literals of one conjunction that hold by default, each of which doubles its terms
_MOST_GROUNDINGS = 2**53  # that are counted exactly


@dataclass(frozen=True, eq=False)
class Tally:
    """Each row adds a weight, `count` times, to the worlds in which an atom has a `truth`. Counts may be negative.

    A row for `EVERY_PAIR` stands for one at each atom, and a row for `NO_PAIR` adds to every world.
    """

    flat: Ints
    truth: Ints
    position: Ints
    count: Ints


def tally(model: RuleModel, rules: Sequence[Rule], name: str, clock: Clock) -> Tally:
    """What the rules and the evidence say of the atoms of a symmetric predicate, which is the only unknown one.

    Raises:
        LimitError: If a rule has two of its atoms, or would list too many.
    """
    parts = list(_of_evidence(model.relations[name], model.offset + 1))
    for rule in rules:
        if math.prod(size for own, size in rule.sizes.items() if own not in rule.indexed) > _MOST_GROUNDINGS:
            raise LimitError(f"{rule.text} has too many groundings to count")
        for case in rule.cases[not rule.hard]:
            parts += _of_case(case, rule, model, name, clock)
    flat, truth, position, count = (
        join(np.broadcast_to(part[column], len(part[3])) for part in parts) for column in range(4)
    )
    return Tally(flat, truth, position, count)


_Part = tuple[Ints | int, int, Ints | int, Ints]


def _of_evidence(relation: Relation, hard: int) -> Iterator[_Part]:
    for truth in (0, 1):
        signs = (relation.status == 1 - truth).astype(np.int64) - (relation.default == 1 - truth)
        yield relation.flat[signs != 0], truth, hard, signs[signs != 0]
    if relation.default != UNKNOWN:
        yield EVERY_PAIR, 1 - relation.default, hard, np.ones(1, np.int64)


def _of_case(case: Conjunction, rule: Rule, model: RuleModel, name: str, clock: Clock) -> Iterator[_Part]:
    unknown = [each for each in case if each.predicate == name]
    if len({frozenset(each.terms) for each in unknown}) > 1:
        raise LimitError(f"{rule.text} relates two pairs")
    if len({each.truth for each in unknown}) > 1:  # an atom and its mirror image never differ
        return
    terms, truth = (unknown[0].terms, unknown[0].truth) if unknown else ((), False)
    kept = list(dict.fromkeys(term for term in terms if isinstance(term, str)))
    columns = {**dict(zip(rule.indexed, rule.rows.T, strict=True)), _WEIGHT: rule.positions}
    weights = Bindings(columns, np.ones(len(rule.rows), np.int64))
    choices = [_summands(model.relations[each[0]], *each[1:]) for each in case if each.predicate != name]
    if sum(len(own) > 1 for own in choices) > _MOST_DEFAULTS:
        raise LimitError(f"{rule.text} has too many negated conditions")
    size = model.relations[name].shape[0]
    for factors in itertools.product(*choices):
        clock.check()
        rows = _contracted([weights, *factors], kept, rule.sizes)
        if not terms or (len(kept) == 2 and not set(kept) & set(rows.values)):
            yield EVERY_PAIR if terms else NO_PAIR, truth, rows.values[_WEIGHT], rows.count
            continue
        missing = [own for own in kept if own not in rows.values]
        _check_rows(len(rows) * size ** len(missing) if missing else 0)
        rows = rows.expanded(missing, rule.sizes)
        yield rows.table(terms) @ np.array([size, 1]), truth, rows.values[_WEIGHT], rows.count


def _summands(relation: Relation, terms: tuple[Term, ...], truth: bool) -> list[Bindings]:
    """Tables that add up to a literal of the evidence."""
    rows = Bindings.matching(terms, relation.exceptions)[0]
    return [UNBOUND, -rows] if relation.default == int(truth) else [rows]


def _contracted(factors: list[Bindings], kept: list[str], sizes: Mapping[str, int]) -> Bindings:
    """The product of some tables, summed over the variables that are not kept. It may not depend on all of those."""
    idle = set(sizes) - set(kept) - {own for rows in factors for own in rows.values}
    product = Bindings({}, np.array([math.prod(sizes[own] for own in idle)], np.int64))
    while factors:
        rows, *factors = factors
        while True:
            needed = {_WEIGHT, *kept, *(own for other in factors for own in other.values)}
            if names := [own for own in rows.values if own in needed]:
                rows = Bindings.total([rows], names) if len(names) < len(rows.values) else rows
            else:
                rows = Bindings({}, rows.count.sum(keepdims=True))
            linked = [Join(rows, other) for other in factors if set(other.values) & set(rows.values)]
            if not linked:
                break
            least = min(linked, key=lambda each: each.size)
            rows, factors = _listed(least), [other for other in factors if other is not least.right]
        product = _listed(Join(product, _without_even_axis(rows, sizes)))
    return product


def _without_even_axis(rows: Bindings, sizes: Mapping[str, int]) -> Bindings:
    """A number, for a table that has it at each constant of its one variable, as a key such as a block has."""
    is_full = [sizes.get(own) for own in rows.values] == [len(rows)]
    if is_full and len(set(rows.count.tolist())) == 1:
        return Bindings({}, rows.count[:1])
    return rows


def _listed(joined: Join) -> Bindings:
    _check_rows(joined.size if min(len(joined.left), len(joined.right)) > 1 else 0)
    return joined.listed()[0]


def _check_rows(count: int) -> None:
    if count > _MOST_ROWS:
        raise LimitError(f"the rules give {count:,} pairs scores of their own")
