"""Plans sums of products of literals as array steps, so that memory follows the atoms and not the groundings.

An operand is dense, or a list of rows whose joins are found here, once. A literal on a tied predicate is its cells'
numbers plus the listed atoms' excess, so a product of such literals is multiplied out.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import opt_einsum

from lifted_jax import _limits
from lifted_jax._arrays import Ints, classes, ravel
from lifted_jax._errors import LimitError
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import Term
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._rules.fusing import fused
from lifted_jax._rules.listings import Listing, Named, narrowed, pieces
from lifted_jax._rules.model import Literal, RuleModel
from lifted_jax._rules.products import Product
from lifted_jax._rules.steps import Contract, Index, Output, Read, RuleStep, Scatter, Steps
from lifted_jax._rules.tying import Tying
from lifted_jax._runtime.clock import Clock

_SMALL = 4096  # A list with no more places than this is made dense, since that spares its joins.
_LISTED_COST = 100  # A listed product takes as long as this many multiplications in a matrix product.
_ROW_ENTRIES = 4  # A row of a join takes the memory of this many entries of an array, at least.
_ROW = "row "  # begins the name of a column of a join that holds an operand's positions


class Contraction(NamedTuple):
    """A planned sum of products, with the index arrays of its steps.

    Attributes:
        cost: Its work, in multiplications of a matrix product.
        largest: The entries of its largest array.
    """

    steps: Steps
    indices: tuple[Ints, ...]
    cost: float
    largest: int


class _Operand(NamedTuple):
    """A step's result, with a variable for each axis. If it has `rows`, it is a vector with an entry for each."""

    step: int
    axes: tuple[str, ...]
    rows: Ints | None = None
    roundings: float = 0.0

    def bindings(self, column: str) -> Bindings:
        assert self.rows is not None
        values = dict(zip(self.axes, self.rows.T, strict=True)) | {column: np.arange(len(self.rows))}
        return Bindings(values, np.ones(len(self.rows), np.int8))


def plan(
    products: Iterable[Product], model: RuleModel, tyings: Mapping[str, Tying], clock: Clock
) -> Contraction:
    """The steps that add up these products.

    Raises:
        LimitError: If a join or an array on the way would be too large.
    """
    planner = _Planner(model, tyings, clock)
    for product in products:
        planner.add(product)
    steps = Steps(tuple(planner.steps), tuple(each for each in planner.outputs.values() if each.coefficient))

    def shape_of(read: Read) -> tuple[int, ...]:
        if read.predicate is None:
            return (model.offset + 2,)
        return tyings[read.predicate].listed.shape if read.listed else tyings[read.predicate].cells

    indices = tuple(planner.indices)
    if planner.is_sparse:
        steps, indices = fused(steps, indices, shape_of)
    return Contraction(steps, indices, planner.cost, planner.largest)


def _labelled(*axes: Sequence[Term]) -> tuple[tuple[int, ...], ...]:
    """The axes with their variables numbered in order of appearance, so that like steps are equal."""
    label: dict[Term, int] = {}
    return tuple(tuple(label.setdefault(name, len(label)) for name in own) for own in axes)


def _variables(terms: Iterable[Term]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(term for term in terms if isinstance(term, str)))


def _pattern(terms: Sequence[Term]) -> Hashable:
    return _labelled(terms), tuple(None if isinstance(term, str) else term for term in terms)


def _kept(chosen: Sequence[_Operand], rest: Sequence[_Operand]) -> tuple[str, ...]:
    """The variables of some operands that the rest have too."""
    needed = {name for each in rest for name in each.axes}
    return _variables(name for each in chosen for name in each.axes if name in needed)


class _Planner:
    """Gathers the steps of several products. A step that was planned before is used again."""

    def __init__(self, model: RuleModel, tyings: Mapping[str, Tying], clock: Clock) -> None:
        self.model, self.tyings, self.clock = model, tyings, clock
        self.steps: dict[RuleStep, int] = {}
        self.indices: list[Ints] = []
        self.outputs: dict[int, Output] = {}  # by step
        self.counts: Counter[int] = Counter()
        self.built: dict[Hashable, _Operand] = {}
        self.listings: dict[int, Listing] = {}  # by step
        self.join_sizes: dict[Hashable, int] = {}
        self.cost, self.largest, self.rows = 0.0, 0, 0
        self.sizes: dict[str, int] = {}  # of the variables of the product in hand
        # Beside a dense predicate, a list with no more places is quicker as a matrix.
        self.small = max([_SMALL, *(math.prod(own.shape) for own in tyings.values() if own.is_dense)])
        # Beside a long list, a matrix would be multiplied out against each row.
        self.is_sparse = not all(tyings[name].is_dense for name in model.unknown)

    def add(self, product: Product) -> None:
        self.sizes = dict(product.sizes)
        if 0 in self.sizes.values():
            return
        weight = self._weight(product)
        for signed in itertools.product(*(self._parts(each, product.rule.hard) for each in product.literals)):
            self.clock.check()
            sign, parts = math.prod(own for own, _ in signed), [own for _, own in signed]
            # A constant's membership of a class is 0 or 1, so once is enough.
            members = {each.axes: each for _, *own in parts for each in own}
            operands = [weight, *(own[0] for own in parts), *members.values()]
            used = {name for each in operands for name in each.axes}
            repeats = math.prod(size for name, size in product.sizes.items() if name not in used)
            if total := self._total(list(operands)):
                like = self.outputs.get(total.step, Output(total.step, 0.0, total.roundings))
                # The coefficients are whole numbers, so they cancel exactly.
                self.counts[total.step] += sign * product.coefficient * repeats
                self.outputs[total.step] = like._replace(coefficient=float(self.counts[total.step]))

    # The operands of a product.

    def _weight(self, product: Product) -> _Operand:
        rule, values = product.rule, self._step(Read())
        return self._listed(
            (rule, _pattern(product.weight)), product.weight, rule.rows, values, rule.positions
        )

    def _parts(self, literal: Literal, hard: bool) -> Iterator[tuple[int, list[_Operand]]]:
        """The signed terms whose sum is a literal: its cells, with their memberships, and the listed excess."""
        name, terms, truth = literal
        tying = self.tyings[name]
        if tying.is_dense or self.model.relations[name].default in (UNKNOWN, int(truth)):
            axes, members = (
                zip(*map(self._cell_axis, terms, tying.classes), strict=True) if terms else ((), ())
            )
            yield 1, [self._selected(self._step(Read(name, truth)), axes), *filter(None, members)]
        if len(tying.listed):
            # The two truths' excesses are opposite, and so share their joins, but not where they mean "can hold".
            read = Read(name, truth or not hard, listed=True)
            excess, places = self._step(read), np.arange(len(tying.listed))
            listed = self._listed((excess, _pattern(terms)), terms, tying.rows, excess, places)
            yield 1 if read.truth == truth else -1, [listed]

    def _cell_axis(self, term: Term, own: Ints | None) -> tuple[Term, _Operand | None]:
        """What indexes an axis of the cells, and the table that ties that to the literal's variable."""
        if own is None:
            return term, None
        if not isinstance(term, str) or not own.any():
            return int(own[0 if isinstance(term, str) else term]), None
        cell = f"{term} by {id(own)}"
        self.sizes[cell] = int(own.max()) + 1
        return cell, self._listed(id(own), (term, cell), np.column_stack([np.arange(len(own)), own]))

    def _selected(self, step: int, terms: Sequence[Term]) -> _Operand:
        """A dense array at these terms, which may be constants or repeat."""
        names = [term for term in terms if isinstance(term, str)]
        if len(names) < len(terms):
            step = self._step(Index(step, tuple(None if isinstance(term, str) else term for term in terms)))
        found = _Operand(step, tuple(names))
        return found if len(set(names)) == len(names) else self._contracted([found], _variables(names))

    def _listed(
        self,
        key: Hashable,
        terms: Sequence[Term],
        rows: Ints,
        step: int | None = None,
        entries: Ints | None = None,
    ) -> _Operand:
        """The rows that match these terms, with these entries of a step, or with ones."""
        axes = _variables(terms)

        def build() -> _Operand:
            matched, kept = Bindings.matching(terms, rows)
            factors = [] if step is None or entries is None else [(step, entries[kept])]
            return self._scattered(factors, matched, axes, 1 if self.is_sparse and axes[1:] else self.small)

        return self._once(key, build, axes)

    # The order of contraction.

    def _total(self, operands: list[_Operand]) -> _Operand | None:
        """The scalar that a product sums to, unless it has no terms."""
        while listed := [each for each in operands if each.rows is not None]:
            if any(each.rows is not None and not len(each.rows) for each in listed):
                return None
            places = self._next_join(operands)
            chosen = [operands[place] for place in places]
            rest = [each for place, each in enumerate(operands) if place not in places]
            is_dense = chosen[0].rows is None
            operands = [
                *rest,
                self._contracted(chosen, _kept(chosen, rest)) if is_dense else self._joined(chosen, rest),
            ]
        # Scalars come last, so that products which differ only in their weights share their steps.
        scalars, arrays = (
            [each for each in operands if bool(each.axes) == has_axes] for has_axes in (False, True)
        )
        for places in self._path(arrays):
            chosen = [arrays.pop(place) for place in sorted(places, reverse=True)][::-1]
            arrays.append(self._contracted(chosen, _kept(chosen, arrays)))
        total, *others = sorted([*arrays, *scalars[1:]], key=lambda each: each.step) + scalars[:1]
        for other in others:
            total = self._contracted([total, other], ())
        return total

    def _path(self, operands: list[_Operand]) -> Iterable[Sequence[int]]:
        if not operands:
            return []
        labels = _labelled(*(each.axes for each in operands))
        subscripts = ",".join("".join(map(opt_einsum.get_symbol, own)) for own in labels)
        shapes = [[self.sizes[name] for name in each.axes] for each in operands]
        return opt_einsum.contract_path(f"{subscripts}->", *shapes, shapes=True, optimize="auto-hq")[0]

    def _next_join(self, operands: list[_Operand]) -> tuple[int, ...]:
        """An operand with a variable of its own to sum out, or else the pair with the smallest join, a list first."""
        for place, each in enumerate(operands):
            if len(_kept([each], operands[:place] + operands[place + 1 :])) < len(each.axes):
                return (place,)
        pairs = [
            (i, j)
            for (i, left), (j, right) in itertools.permutations(enumerate(operands), 2)
            if left.rows is not None and set(left.axes) & set(right.axes)
        ]
        # A join that adds no variable cannot grow, so it is not worth measuring the others.
        if inner := [(i, j) for i, j in pairs if set(operands[j].axes) <= set(operands[i].axes)]:
            return inner[0]
        pairs = [(i, j) for i, j in pairs if i < j or operands[j].rows is None]
        return min(pairs, key=lambda pair: self._join_size(*(operands[place] for place in pair)))

    def _join_size(self, left: _Operand, right: _Operand) -> float:
        assert left.rows is not None
        if right.rows is None:
            return len(left.rows) * math.prod(
                self.sizes[name] for name in right.axes if name not in left.axes
            )
        key = left.step, right.step, _labelled(left.axes, right.axes)
        if key not in self.join_sizes:
            self.join_sizes[key] = int(self._named(right).runs_of(left.bindings(_ROW))[2].sum())
        return self.join_sizes[key]

    def _named(self, operand: _Operand, place: str | None = None) -> Named:
        assert operand.rows is not None
        if operand.step not in self.listings:
            self.listings[operand.step] = Listing(operand.rows, [self.sizes[name] for name in operand.axes])
        return Named(self.listings[operand.step], operand.axes, place)

    # The steps.

    def _step(self, step: RuleStep) -> int:
        return self.steps.setdefault(step, len(self.steps))

    def _once(self, key: Hashable, build: Callable[[], _Operand], axes: tuple[str, ...]) -> _Operand:
        if key not in self.built:
            self.built[key] = build()
        return self.built[key]._replace(axes=axes)

    def _holds(self, entries: int) -> None:
        if entries > _limits.RULE_ENTRIES:
            raise LimitError(
                f"a rule's contraction needs {entries:,} entries, and the limit is {_limits.RULE_ENTRIES:,}"
            )
        self.largest = max(self.largest, entries)

    def _contracted(self, operands: Sequence[_Operand], kept: tuple[str, ...]) -> _Operand:
        *axes, labels = _labelled(*(each.axes for each in operands), kept)
        step = Contract(tuple(each.step for each in operands), tuple(axes), labels)
        terms = math.prod(self.sizes[name] for name in _variables(n for each in operands for n in each.axes))
        entries = math.prod(self.sizes[name] for name in kept)
        self._holds(entries)
        self.cost += terms * (step not in self.steps)
        return _Operand(
            self._step(step), kept, None, sum(each.roundings for each in operands) + terms / entries
        )

    def _joined(self, operands: Sequence[_Operand], rest: Sequence[_Operand]) -> _Operand:
        """The product of a list with at most one other operand, with the variables that the rest lack summed out."""
        kept, names = _kept(operands, rest), {name for each in operands for name in each.axes}
        # A row that a later list lacks would be multiplied by 0.
        filters = [each for each in rest if each.rows is not None and set(each.axes) <= names] * (
            len(operands) - 1
        )

        def build() -> _Operand:
            rows = operands[0].bindings(f"{_ROW}0")
            if operands[1:]:
                rows = self._extended(rows, operands[1], list(map(self._named, filters)))
            factors = [
                (
                    each.step,
                    self._flat(rows, each.axes) if each.rows is None else rows.values[f"{_ROW}{place}"],
                )
                for place, each in enumerate(operands)
            ]
            found = self._scattered(factors, rows, kept, len(rows))
            return found._replace(roundings=found.roundings + sum(each.roundings for each in operands))

        involved = [*operands, *filters]
        key = (
            len(operands),
            *(each.step for each in involved),
            _labelled(*(each.axes for each in involved), kept),
        )
        return self._once(key, build, kept)

    def _extended(self, rows: Bindings, operand: _Operand, filters: list[Named]) -> Bindings:
        """The join of some rows with an operand, without the rows that any of the filters lacks."""
        if operand.rows is None:
            new = [name for name in operand.axes if name not in rows.values]
            self._check_rows(len(rows) * math.prod(self.sizes[name] for name in new))
            return narrowed(rows.expanded(new, self.sizes), filters)
        found, count = [], 0
        for piece in pieces(rows, [self._named(operand, f"{_ROW}1"), *filters]):
            self.clock.check()
            self._check_rows(count := count + len(piece))
            found.append(piece)
        values = {name: np.concatenate([each.values[name] for each in found]) for name in found[0].values}
        return Bindings(values, np.ones(count, np.int8))

    def _check_rows(self, count: int) -> None:
        """A join is held in wide columns while it is planned, and all of them are kept as index arrays."""
        most = min(_limits.RULE_ENTRIES // _ROW_ENTRIES, _limits.RULE_ENTRIES - self.rows)
        if count > most:
            raise LimitError(f"a rule's join has over {most:,} rows")

    def _flat(self, rows: Bindings, axes: Sequence[str]) -> Ints:
        return ravel(rows.table(axes), [self.sizes[name] for name in axes])

    def _scattered(
        self, factors: list[tuple[int, Ints]], rows: Bindings, kept: tuple[str, ...], small: int
    ) -> _Operand:
        """The sums of the rows' products by their `kept` variables. They are dense if they have few places."""
        shape, distinct = tuple(self.sizes[name] for name in kept), None
        if len(rows) and math.prod(shape) <= small:
            target = self._flat(rows, kept)
        else:
            first, target = classes(rows.table(kept))
            shape, distinct = (len(first),), rows.table(kept)[first]
        numbers = range(len(self.indices), len(self.indices) + len(factors) + 1)
        self.indices += [each.astype(np.int32) for each in (*(entries for _, entries in factors), target)]
        self.cost += _LISTED_COST * len(rows)
        self.rows += len(rows)
        self._holds(max(len(rows), math.prod(shape)))
        step = Scatter(tuple(step for step, _ in factors), tuple(numbers[:-1]), numbers[-1], shape)
        return _Operand(self._step(step), kept, distinct, 1.0 + int(np.bincount(target).max(initial=0)))
