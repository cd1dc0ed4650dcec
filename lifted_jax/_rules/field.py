"""A model's expected score under independent atoms, and the mean field that is its gradient."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import entr
from jax.sharding import Mesh

from lifted_jax._arrays import find, ravel, totals
from lifted_jax._errors import LimitError
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING
from lifted_jax._rules.contraction import Reader, RuleSum
from lifted_jax._rules.model import RuleModel
from lifted_jax._rules.planning import plan
from lifted_jax._rules.products import Product, products
from lifted_jax._rules.quantified import QuantifiedSum
from lifted_jax._rules.steps import Read
from lifted_jax._rules.tying import Numbers, Tying
from lifted_jax._runtime.clock import Clock

ByPredicate = dict[str, Numbers[Array]]
_MOST_PRODUCTS = 256  # of one rule. More take a minute to compile.
_FEWEST_STACKED = 4  # predicates of one shape
_WHOLE_NUMBERS = 2.0**53  # Float64 adds and multiplies whole numbers below this exactly.


class TiedPredicate(eqx.Module):
    """What a predicate's numbers stand for. An array whose entries are all equal is held as one.

    Attributes:
        copies: How many variables each number stands for. An atom and its mirror image are half of one each.
        cell: The flat position of each listed atom's cell.
        mirror: For a symmetric predicate, the position of each listed atom's image.
    """

    status: Numbers[Any]
    copies: Numbers[Any]
    cell: Any
    mirror: Any
    cells: tuple[int, ...] = eqx.field(static=True)
    exclusive: tuple[int, ...] = eqx.field(static=True)

    @staticmethod
    def of(model: RuleModel, name: str, tying: Tying) -> "TiedPredicate":
        relation, rows, mirror = model.relations[name], tying.rows, None
        tied = np.full(tying.cells, relation.default, np.int8)
        if tying.is_dense:
            tied.ravel()[relation.flat] = relation.status
        copies = Numbers(tying.unlisted(), np.ones(len(rows)))
        if name in model.symmetric:
            mirror = find(tying.listed, ravel(rows[:, ::-1], tying.shape))
            diagonal = tying.place_of(np.arange(tying.shape[0]).repeat(2).reshape(-1, 2))
            on_diagonal = totals(diagonal, np.ones(len(diagonal)), tied.size + len(rows))
            own = np.split(on_diagonal, [tied.size])
            copies = Numbers((copies.tied + own[0].reshape(tied.shape)) / 2, (copies.listed + own[1]) / 2)
        status = Numbers(tied, relation.lookup(rows).astype(np.int8))
        status, copies = jax.tree.map(_compact, (status, copies))
        return TiedPredicate(status, copies, tying.cell_of(rows), mirror, tying.cells, model.exclusive(name))

    def zeros(self, dtype: Any) -> Numbers[Array]:
        return Numbers(jnp.zeros(self.cells, dtype), jnp.zeros(len(self.cell), dtype))

    def observed(self, chances: Numbers[Array]) -> Numbers[Array]:
        """The probabilities, with those of the evidence set to 0 or 1."""
        return jax.tree.map(
            lambda own, status: jnp.where(status == UNKNOWN, own, status == TRUE), chances, self.status
        )

    def mirrored(self, numbers: Numbers[Array]) -> Numbers[Array]:
        """The numbers, each averaged with its mirror image's if the predicate is symmetric."""
        if self.mirror is None:
            return numbers
        tied, listed = numbers
        return Numbers((tied + tied.T) / 2, (listed + listed[self.mirror]) / 2)

    def per_variable(self, slopes: Numbers[Array]) -> Numbers[Array]:
        """The slope in each variable's probability, from those in the numbers that stand for it."""
        return jax.tree.map(
            lambda own, copies: own / jnp.maximum(copies, 0.5).astype(own.dtype),
            self.mirrored(slopes),
            self.copies,
        )

    def chances(self, log_odds: Numbers[Array]) -> Numbers[Array]:
        if not self.exclusive:
            return self.observed(jax.tree.map(jax.nn.sigmoid, log_odds))
        possible = jnp.broadcast_to(self.status.tied != FALSE, self.cells)
        return self.observed(log_odds._replace(tied=jax.nn.softmax(log_odds.tied, self.exclusive, possible)))

    def entropy(self, chances: Numbers[Array]) -> Array:
        each = jax.tree.map(
            lambda own: entr(own) if self.exclusive else entr(own) + _entr_of_rest(own), chances
        )
        return sum(
            ((own * copies).sum() for own, copies in zip(each, self.copies, strict=True)), jnp.zeros(())
        )


def _stack_name(names: tuple[str, ...]) -> str:
    return " ".join(names)


def _stacked(alike: list[TiedPredicate]) -> TiedPredicate:
    first = alike[0]
    status = jnp.stack([jnp.broadcast_to(own.status.tied, first.cells) for own in alike])
    copies = jnp.stack([own.copies.tied for own in alike]).reshape(-1, *(1 for _ in first.cells))
    return replace(
        first,
        status=first.status._replace(tied=status),
        copies=first.copies._replace(tied=copies),
        cells=status.shape,
    )


def _compact(array: np.ndarray) -> np.ndarray:
    return np.asarray(array.flat[0]) if array.size and (array == array.flat[0]).all() else array


def _entr_of_rest(chance: Array) -> Array:
    """This is entr(1 − p), accurate for a tiny p that very many atoms share."""
    return -jax.scipy.special.xlog1py(1 - chance, -chance)


class Certificate(NamedTuple):
    """A lower bound on ln Z with its rounding allowance. It holds only if no hard rule can be broken."""

    value: Array
    allowance: Array
    is_feasible: Array
    entropy: Array


class RuleField(eqx.Module):
    """The expected score of a model's rules, as a function of its values and of its unknown atoms' probabilities.

    Those must agree with the evidence, and be equal for mirror images, as the results of `chances` are.

    Attributes:
        linear: The terms with at most one unknown literal. Their field is worked out once for a whole ascent.
        joint: The other terms.
        hard: The expected number of groundings that break a hard rule.
        soft_others, hard_others: Bounds for the formulas that are no rules.
        stacks: The predicates that are held as one, with a first axis for them. It is named by `_stack_name`.
    """

    predicates: dict[str, TiedPredicate]
    linear: RuleSum
    joint: RuleSum
    hard: RuleSum
    unknown: tuple[str, ...] = eqx.field(static=True)
    literals: int = eqx.field(static=True)  # the most in one product
    soft_others: QuantifiedSum = QuantifiedSum()
    hard_others: QuantifiedSum = QuantifiedSum()
    stacks: tuple[tuple[str, ...], ...] = eqx.field(static=True, default=())

    def stacked(self) -> "RuleField":
        """The field with like predicates as one, so that a program does not repeat its work for each.

        Its numbers come from `stack`, and `unstack` gives them back by predicate.
        """
        alike = defaultdict(list)
        for name in self.unknown:
            own = self.predicates[name]
            if not (own.exclusive or len(own.cell) or own.copies.tied.ndim) and own.mirror is None:
                alike[own.cells].append(name)
        stacks = tuple(tuple(names) for names in alike.values() if len(names) >= _FEWEST_STACKED)
        joined = {_stack_name(own): _stacked([self.predicates[name] for name in own]) for own in stacks}
        unknown = *(name for name in self.unknown if not any(name in own for own in stacks)), *joined
        return replace(self, predicates=self.predicates | joined, unknown=unknown, stacks=stacks)

    def stack(self, numbers: ByPredicate) -> ByPredicate:
        found = dict(numbers)
        for names in self.stacks:
            tied = jnp.stack([found.pop(name).tied for name in names])
            found[_stack_name(names)] = numbers[names[0]]._replace(tied=tied)
        return found

    def unstack(self, numbers: ByPredicate) -> ByPredicate:
        found = dict(numbers)
        for names in self.stacks:
            tied, listed = found.pop(_stack_name(names))
            found |= {name: Numbers(own, listed) for name, own in zip(names, jnp.unstack(tied), strict=True)}
        return found

    @property
    def has_hard_rules(self) -> bool:
        return bool(self.hard.steps.outputs or self.hard_others.formulas)

    def nonlinear(self, read: Reader) -> Array:
        """All the soft terms but the `linear` ones."""
        return self.joint(read) + self.soft_others(read)

    def penalty(self, read: Reader) -> Array:
        """All the terms of the hard formulas."""
        return self.hard(read) + self.hard_others(read)

    def zeros(self, dtype: Any) -> ByPredicate:
        return {name: self.predicates[name].zeros(dtype) for name in self.unknown}

    def chances(self, log_odds: ByPredicate) -> ByPredicate:
        """The probabilities that these log-odds give. Those of a `!` argument are normalised together."""
        return {name: self.predicates[name].chances(own) for name, own in log_odds.items()}

    def expected(self, values: Array, chances: ByPredicate) -> Array:
        """The expected score, but for the model's constant. Its gradient in the values is the expected counts."""
        read = self._reader(values, chances)
        return self.linear(read) + self.nonlinear(read)

    def broken(self, values: Array, chances: ByPredicate) -> Array:
        """The expected number of groundings that break a hard rule, or more where they deny rivals for a `!`."""
        return self.penalty(self._reader(jnp.ones_like(values), chances))

    def field(
        self, terms: Callable[[Reader], Array], values: Array, chances: ByPredicate
    ) -> tuple[Array, ByPredicate]:
        """The sum of some of the terms, and what they add to each variable's log-odds."""
        value, slopes = jax.value_and_grad(lambda own: terms(self._reader(values, own)))(chances)
        return value, {name: self.predicates[name].per_variable(own) for name, own in slopes.items()}

    def breaches(
        self, values: Array, holds: dict[bool, ByPredicate]
    ) -> tuple[Array, dict[bool, ByPredicate]]:
        """How many groundings break a hard rule, where the literals of each truth that hold are 1 and the rest 0.

        With that comes, for each literal, how many of them it would complete.
        """
        ones = jnp.ones_like(values)
        count, slopes = jax.value_and_grad(lambda own: self.penalty(self._literal_reader(ones, own)))(holds)
        return count, {
            truth: {name: self.predicates[name].mirrored(each) for name, each in own.items()}
            for truth, own in slopes.items()
        }

    def entropy(self, chances: ByPredicate) -> Array:
        return sum((self.predicates[name].entropy(own) for name, own in chances.items()), jnp.zeros(()))

    def certificate(self, values: Array, chances: ByPredicate) -> Certificate:
        """The mean-field bound of these probabilities, which must be in float64, but for the model's constant."""
        entropy, sizes = self.entropy(chances), self._reader(jnp.abs(values), chances, sizes=True)
        # The states of a `!` argument add up to 1 only to within a rounding for each.
        states = max(
            [1, *(math.prod(own.cells[axis] for axis in own.exclusive) for own in self.predicates.values())]
        )
        before = (INPUT_ROUNDINGS + states) * (self.literals + 1)
        terms = sum(leaf.size for leaf in jax.tree.leaves(chances))
        roundings = self.linear.rounding(sizes, before) + self.joint.rounding(sizes, before)
        roundings += self.soft_others.rounding(values, before)
        allowance = 2 * ROUNDING * (roundings + (before + terms) * entropy + before * terms * (states > 1))
        ones = jnp.ones_like(values)
        possible, largest = (self._reader(ones, chances, possible=True, sizes=own) for own in (False, True))
        is_feasible = (self.hard(possible) == 0) & (self.hard.magnitude(largest) < _WHOLE_NUMBERS)
        is_feasible &= self.hard_others(possible) == 0
        return Certificate(self.expected(values, chances) + entropy, allowance, is_feasible, entropy)

    def _reader(
        self, values: Array, chances: ByPredicate, possible: bool = False, sizes: bool = False
    ) -> Reader:
        """The inputs of the steps under these probabilities. With `possible` a literal is 1 wherever it can hold."""
        holds = {True: chances, False: jax.tree.map(lambda chance: 1 - chance, chances)}
        if possible:
            holds = jax.tree.map(lambda chance: (chance > 0).astype(chance.dtype), holds)
        return self._literal_reader(values, holds, sizes)

    def _literal_reader(self, values: Array, holds: dict[bool, ByPredicate], sizes: bool = False) -> Reader:
        """The inputs of the steps, from the numbers of the unknown predicates' literals of each truth.

        With `sizes`, an excess is the sum of the two numbers whose difference it is.
        """
        holds = {truth: self.unstack(own) for truth, own in holds.items()}

        def read(step: Read) -> Array:
            if step.predicate is None:
                return values
            predicate = self.predicates[step.predicate]
            if (own := holds[step.truth].get(step.predicate)) is None:
                own = predicate.observed(predicate.zeros(values.dtype))
                own = own if step.truth else jax.tree.map(lambda chance: 1 - chance, own)
            if not step.listed:
                return own.tied
            return own.listed + (1 if sizes else -1) * own.tied.ravel()[predicate.cell]

        return read


class PlannedField(NamedTuple):
    """A field, with the work of one evaluation in multiplications, and the entries of its largest array."""

    field: RuleField
    cost: float
    largest: int


def plan_field(
    model: RuleModel,
    tyings: Mapping[str, Tying],
    clock: Clock,
    mesh: Mesh | None = None,
    given: Collection[str] = (),
) -> PlannedField:
    """The field of a model's rules under a tying of each predicate.

    If the model has `others`, the unknown predicates' tyings must be dense. The `given` ones will be
    observed, so they make no term joint.

    Raises:
        LimitError: If a rule has too many patterns, or its contraction would be too large.
    """

    def is_joint(product: Product) -> bool:
        return (
            sum(each.predicate in model.unknown and each.predicate not in given for each in product.literals)
            > 1
        )

    others = [QuantifiedSum.of(model, hard) for hard in (False, True)]
    terms = [each for rule in model.rules for each in products(rule, model)]
    for rule, count in Counter(each.rule for each in terms).most_common(1):
        if count > _MOST_PRODUCTS:
            raise LimitError(f"{rule.text} needs {count:,} contractions, and the limit is {_MOST_PRODUCTS}")
    soft, hard = ([each for each in terms if each.rule.hard == own] for own in (False, True))
    groups = [each for each in soft if not is_joint(each)], list(filter(is_joint, soft)), hard
    plans = [plan(own, model, tyings, clock) for own in groups]
    predicates = {name: TiedPredicate.of(model, name, tying) for name, tying in tyings.items()}
    literals = max((len(each.literals) for each in terms), default=0)
    linear, joint, broken = (RuleSum.of(each, mesh) for each in plans)
    field = RuleField(predicates, linear, joint, broken, model.unknown, literals, others[0], others[1])
    return PlannedField(
        field, sum(each.cost for each in (*plans, *others)), max(each.largest for each in plans)
    )
