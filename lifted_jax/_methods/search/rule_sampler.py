"""The sampler on rules that are never grounded: what its sweeps contract, and which variables they visit."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Bools, Floats, ravel, totals
from lifted_jax._errors import LimitError, Refusal, within_limits
from lifted_jax._methods.search.rule_sweeps import OWN, TRANSPOSED, Clash, Form, Slope, Visits, rule_sweeps
from lifted_jax._models.logic import Term
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN
from lifted_jax._rules.field import plan_field
from lifted_jax._rules.model import Literal, Rule, RuleModel
from lifted_jax._rules.pinned import pinned_cost
from lifted_jax._rules.products import Product, products
from lifted_jax._rules.tying import dense_tyings
from lifted_jax._runtime import engine, pace
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs
from lifted_jax._solve.problem import Workspace

Arrays = dict[str, np.ndarray]
KERNEL = "gibbs on rules"
CHAINS = 4  # are enough to measure an error over many atoms, and each needs a burn-in
_MOST_ATOMS = 5_000_000  # of the predicates that are held as arrays. The chains take some 300 bytes for each.
_WIDEST = 256  # variables in a step, whose pairs are all compared
_PAIRS = 4096  # of variables, from which the chance of a clash is measured
_LEAST_VISITS = 32  # to a predicate's variables in a sweep, so that a wrong guess leaves none out for long
_DRAWS = 2  # for each visited variable in a sweep, since about half of them clash
_IMPOSSIBLE = 1000.0  # nats, whose exponential is 0
_EXACT_FLOAT32, _EXACT_FLOAT64 = 1e5, 2.0**44  # A field up to this size is rounded by under 0.01 nats.
# Work is in entries of bucket elimination. These are the costs of a step, an atom, and an operation of each kind.
_STEP, _ATOM, _PINNED, _MATRIX = 300, 0.3, 0.007, 2.5e-4


class Chains(NamedTuple):
    """Some chains, with their visits on the device, and the work of a sweep by all of them.

    Attributes:
        truths: For each unknown predicate, by chain, variable and atom of that variable.
        is_feasible: Whether they are known to keep the hard rules, as they then always will.
    """

    truths: Arrays
    visits: dict[str, Visits]
    work: float
    is_feasible: bool = False


class Swept(NamedTuple):
    """Chains after some sweeps, and each one's weighted sum of conditionals, laid out as its truths are."""

    chains: Chains
    sums: Arrays


def rule_sampler(work: Workspace, clock: Clock) -> "RuleSampler | Refusal":
    """The sampler of the workspace's rules, if it suits them."""
    if isinstance(model := work.rules(clock), Refusal):
        return model
    if model.others or not model.unknown or not np.isfinite(work.values[:-1]).all():
        return Refusal("the model is not one of rules without quantifiers, with finite weights")
    return work.once("rule sampler", lambda: within_limits(RuleSampler, model, work.values), shared=False)


class RuleSampler:
    """A model's rules laid out for Gibbs sampling. Nothing as large as a predicate is made until chains start.

    A hard rule is given a weight that no other can outdo, so a chain moves towards keeping it, and never away.

    Attributes:
        atoms: How many a chain holds.
        field_work: The work of all variables' conditionals in all the chains.
    """

    def __init__(self, model: RuleModel, values: Floats) -> None:
        self.model = model
        softened = tuple(replace(rule, hard=False) for rule in model.rules if rule.hard)
        soft = tuple(rule for rule in model.rules if not rule.hard)
        self._planned = replace(model, rules=model.rules + softened)
        self._values = self._finite(values, soft, softened)
        terms = (each for rule in soft + softened for each in products(rule, model))
        self._joint = [
            each for each in terms if len(self._unknown(each.literals)) > 1 and all(each.sizes.values())
        ]
        self._weights = {each.rule: f"weight {place}" for place, each in enumerate(self._joint)}
        self._costs = dict.fromkeys(model.unknown, 0.0)  # of one variable's field
        self._largest = dict.fromkeys(model.unknown, 1)
        self.forms = {name: self._form(name) for name in model.unknown}
        self._known = {own.predicate for each in self._joint for own in each.literals} - set(model.unknown)
        self.atoms = sum(math.prod(model.relations[name].shape) for name in model.unknown)
        shapes = [*(model.relations[name].shape for name in self._known), *map(_table_shape, self._weights)]
        if (held := self.atoms + sum(map(math.prod, shapes))) > _MOST_ATOMS:
            raise LimitError(
                f"a chain on the rules would hold {held:,} atoms, and the limit is {_MOST_ATOMS:,}"
            )
        operations = sum(math.prod(form.key_shape) * self._costs[name] for name, form in self.forms.items())
        self.field_work = CHAINS * (_ATOM * self.atoms + _MATRIX * operations)
        self._shared: tuple | None = None

    @property
    def is_connected(self) -> bool:
        """Whether single moves surely lead from any possible world to any other.

        They do if each predicate has one truth value that helps every hard rule on several variables.
        """
        cases = (self._unknown(case) for rule in self.model.rules if rule.hard for case in rule.cases[False])
        harmful = {(each.predicate, each.truth) for case in cases if len(case) > 1 for each in case}
        return not any((name, not truth) in harmful or self.model.exclusive(name) for name, truth in harmful)

    # What the sweeps contract.

    def _unknown(self, literals: tuple[Literal, ...]) -> list[Literal]:
        return [each for each in literals if each.predicate in self.model.unknown]

    def _groundings_a_variable(self, rule: Rule) -> int:
        """At most so many groundings of one of the rule's weights hold any one variable."""
        literals = {(each.predicate, each.terms): each for case in rule.cases[False] for each in case}
        keys = (self._key(each) + rule.indexed for each in self._unknown(tuple(literals.values())))
        return 2 * sum(
            math.prod(size for name, size in rule.sizes.items() if name not in key) for key in keys
        )

    def _finite(self, values: Floats, soft: tuple[Rule, ...], softened: tuple[Rule, ...]) -> Floats:
        """The values with a weight for the hard rules, in as few bits as give accurate fields."""
        each = [(np.abs(values[rule.positions]), self._groundings_a_variable(rule)) for rule in soft]
        if not softened:
            is_small = all(sizes.max(initial=0) * count < _EXACT_FLOAT32 for sizes, count in each)
            return np.append(values[:-1], 0).astype(np.float32 if is_small else np.float64)
        hard = 2.0 ** math.ceil(
            math.log2(_IMPOSSIBLE + 2 * sum(sizes.sum() * count for sizes, count in each))
        )
        if hard * max(map(self._groundings_a_variable, softened)) > _EXACT_FLOAT64:
            raise LimitError("the weights are too large to be told from hard rules")
        return np.append(values[:-1], hard)

    def _key(self, literal: Literal) -> tuple[Term, ...]:
        return tuple(literal.terms[axis] for axis in self.model.atoms.families[literal.predicate].axes)

    def _in_order(self, literal: Literal) -> Literal:
        if literal.predicate not in self.model.unknown:
            return literal
        states = tuple(literal.terms[axis] for axis in self.model.exclusive(literal.predicate))
        return literal._replace(terms=self._key(literal) + states)

    def _by_rows(self, literal: Literal, pinned: tuple[Term, ...]) -> Literal:
        """The literal on its relation's transpose, if it would otherwise read a column."""
        name, is_free = (
            literal.predicate,
            [isinstance(term, str) and term not in pinned for term in literal.terms],
        )
        if is_free != [True, False] or self.model.exclusive(name):
            return literal
        return Literal(
            name if name in self.model.symmetric else TRANSPOSED.format(name),
            literal.terms[::-1],
            literal.truth,
        )

    def _form(self, name: str) -> Form:
        family, slopes = self.model.atoms.families[name], defaultdict[tuple, float](float)
        clashes = {frozenset((axis, axis) for axis in range(len(family.axes)))}  # a variable with itself
        for product in self._joint:
            places = [place for place, each in enumerate(product.literals) if each.predicate == name]
            for coefficient, *slope in (self._slope(product, place) for place in places):
                slopes[tuple(slope)] += coefficient
            clashes.update(_clashes([self._key(product.literals[place]) for place in places]))
        if name in self.model.symmetric:
            clashes |= {frozenset((1 - i, j) for i, j in own) for own in clashes}
            clashes |= {frozenset((i, 1 - j) for i, j in own) for own in clashes}
        needed: list[Clash] = [tuple(sorted(own)) for own in clashes if not any(c < own for c in clashes)]
        return Form(
            family.key_shape,
            family.state_shape,
            (*family.axes, *family.predicate.exclusive),
            name in self.model.symmetric,
            tuple(Slope(float(count), *slope) for slope, count in slopes.items() if count),
            tuple(sorted(needed)),
        )

    def _slope(self, product: Product, place: int) -> Slope:
        own, key = product.literals[place], self._key(product.literals[place])
        literals = (
            Literal(OWN, self._in_order(own).terms[len(key) :], True),
            Literal(self._weights[product.rule], product.weight, True),
            *(
                self._by_rows(self._in_order(each), key)
                for other, each in enumerate(product.literals)
                if other != place
            ),
        )
        cost, largest = pinned_cost(literals, [term for term in key if isinstance(term, str)], product.sizes)
        if largest > _limits.RULE_ENTRIES:
            raise LimitError(
                f"an atom's field needs {largest:,} entries, and the limit is {_limits.RULE_ENTRIES:,}"
            )
        self._costs[own.predicate] += cost
        self._largest[own.predicate] = max(self._largest[own.predicate], largest)
        used = {*key, *(term for each in literals for term in each.terms)}
        repeats = math.prod(size for name, size in product.sizes.items() if name not in used)
        return Slope(product.coefficient * repeats * (1 if own.truth else -1), key, literals)

    def _status(self, name: str) -> np.ndarray:
        relation = self.model.relations[name]
        status = np.full(relation.shape, relation.default, np.int8)
        status.reshape(-1)[relation.flat] = relation.status
        return status

    def _on_device(self, clock: Clock) -> tuple:
        if self._shared is None:
            tables: Arrays = {name: self._status(name) == TRUE for name in self._known}
            for rule, name in self._weights.items():
                shape = _table_shape(rule)
                table = totals(ravel(rule.rows, shape), self._values[rule.positions], math.prod(shape))
                tables[name] = table.reshape(shape).astype(self._values.dtype)
            field = plan_field(self._planned, dense_tyings(self.model), clock).field
            self._shared = engine.upload((tables, field, self._values))
        assert self._shared is not None
        return self._shared

    # The chains.

    @cached_property
    def statuses(self) -> Arrays:
        """The evidence on the unknown predicates, by variable and atom of that variable."""
        return {name: form.by_variable(self._status(name)) for name, form in self.forms.items()}

    def chances(self, beliefs: Beliefs | None) -> dict[str, Floats]:
        """Any run's marginals, or else even ones, by variable and atom of that variable."""
        found = {}
        for name, status in self.statuses.items():
            family = self.model.atoms.families[name]
            found[name] = own = np.full(status.shape, 1 / family.states)
            if beliefs is not None:
                free = np.flatnonzero((status == UNKNOWN).any(1))
                places = beliefs.layout.first_state(name, family.first_key + free)[:, None]
                places = places + (np.arange(family.states) if family.predicate.exclusive else 1)
                own[free] = (
                    np.nan_to_num(beliefs.probabilities[places.ravel()]).reshape(places.shape).clip(0, 1)
                )
            own[status != UNKNOWN] = status[status != UNKNOWN] == TRUE
        return found

    def start(self, guess: Mapping[str, Floats], rng: np.random.Generator) -> Chains:
        """Chains that are drawn from a guess at the `chances`. It only decides how quickly they mix."""
        truths, widths = {}, {}
        for name, form in self.forms.items():
            own = guess[name]
            if form.state_shape:
                logits = np.where(self.statuses[name] != FALSE, np.log(own + 1e-300), -np.inf)
                drawn = (logits + rng.gumbel(size=(CHAINS, *own.shape))).argmax(2, keepdims=True)
                truths[name] = np.arange(own.shape[1]) == drawn
            else:
                truths[name] = rng.random((CHAINS, *own.shape), np.float32) < own
            if form.is_symmetric:
                square = truths[name].reshape(CHAINS, *form.key_shape)
                truths[name] = (np.triu(square) | np.triu(square).swapaxes(1, 2)).reshape(CHAINS, -1, 1)
            widths[name] = self._width(name, self._visiting(name, own)[2], rng)
        return Chains(truths, *self._visits(guess, widths))

    def guided(self, chains: Chains, guess: Mapping[str, Floats]) -> Chains:
        """The same chains, with visits that follow another guess. They need no new program."""
        visits, work = self._visits(guess, {name: own.width for name, own in chains.visits.items()})
        return chains._replace(visits=visits, work=work)

    def _visiting(self, name: str, guess: Floats) -> tuple[Bools, Floats, Floats]:
        """Each variable's usual state, and its chance of a visit in that state and on the whole."""
        form, status = self.forms[name], self.statuses[name]
        is_free = (status == UNKNOWN).any(1)
        if form.state_shape:
            usual = np.arange(guess.shape[1]) == np.where(status == FALSE, -1, guess).argmax(1)[:, None]
            other = (1 - guess.max(1)).clip(0, 1)
        else:
            usual, other = guess > 0.5, np.minimum(guess, 1 - guess)[:, 0].clip(0)
        if form.is_symmetric:
            is_free &= ~np.tri(*form.key_shape, k=-1, dtype=bool).ravel()
        # The odds themselves would make every visit a fair toss, but leave rare atoms that go together too rare.
        odds = other.clip(0, 0.5) / (1 - other.clip(0, 0.5))
        chance = is_free * np.sqrt(odds).clip(min(_LEAST_VISITS / max(is_free.sum(), 1), 1), 1)
        return usual, chance, is_free * (chance + other * (1 - chance))

    def _visits(
        self, guess: Mapping[str, Floats], widths: Mapping[str, int]
    ) -> tuple[dict[str, Visits], float]:
        visits, work = {}, CHAINS * _ATOM * self.atoms
        for name, form in self.forms.items():
            (usual, chance, members), width = self._visiting(name, guess[name]), widths[name]
            steps, possible = math.ceil(_DRAWS * members.sum() / width), self.statuses[name] != FALSE
            visits[name] = Visits(usual, possible, chance.astype(np.float32), np.int32(steps), form, width)
            work += steps * (_STEP + CHAINS * width * _PINNED * (self._costs[name] + width))
        return engine.upload(visits), work

    def _width(self, name: str, members: Floats, rng: np.random.Generator) -> int:
        """How many variables a step should draw, so that about half of them clash with no earlier one."""
        form = self.forms[name]
        if not (form.key_shape and members.any()):
            return 1
        pairs = rng.choice(len(members), (2, _PAIRS), p=members / members.sum())
        clashing = np.mean(form.clashing(*(np.unravel_index(own, form.key_shape) for own in pairs)))
        most = min(1 / max(clashing, 1 / _WIDEST), _limits.RULE_ENTRIES / (CHAINS * self._largest[name]))
        return 2 ** round(math.log2(max(most, 1)))

    def sweep(
        self,
        chains: Chains,
        count: int,
        rng: np.random.Generator,
        clock: Clock,
        past: int = 0,
        thinning: int = 1,
    ) -> Swept:
        """Sweeps `count` times `thinning` times. The sums continue those of so many `past` terms."""
        clock.check()
        arguments = self._arguments(chains, int(rng.integers(2**62)), (past, count, thinning), clock)
        with pace.measuring(clock, KERNEL, count * (thinning * chains.work + self.field_work)):
            truths, broken, sums = engine.run(clock, rule_sweeps, *arguments)
        return Swept(chains._replace(truths=truths, is_feasible=not broken.any()), sums)

    def prepare(self, chains: Chains, clock: Clock) -> None:
        """Starts compiling their sweeps."""
        engine.prepare(rule_sweeps, *self._arguments(chains, 0, (0, 0, 0), clock))

    def _arguments(self, chains: Chains, seed: int, numbers: tuple[int, ...], clock: Clock) -> tuple:
        with clock.timing("structure"):
            return (
                np.uint64(seed),
                chains.truths,
                *map(np.int32, numbers),
                chains.visits,
                *self._on_device(clock),
            )

    def seconds(self, chains: Chains | None, clock: Clock, thinning: int = 1) -> float:
        """The time of one term of a sum of conditionals, with its sweeps. Without chains it is the least possible."""
        return (thinning * (chains.work if chains else 0) + self.field_work) * pace.device_pace(clock, KERNEL)

    def warmed(self, chains: Chains, count: int, rng: np.random.Generator, clock: Clock) -> Chains:
        """The chains after some sweeps of a burn-in, with visits that follow what those showed."""
        chains, sums = self.sweep(chains, count, rng, clock)
        return self.guided(chains, {name: own.mean(0) / total_weight(count) for name, own in sums.items()})


def total_weight(terms: int) -> int:
    """The weight of a sum of so many conditionals."""
    return terms * (terms + 1) // 2


def _table_shape(rule: Rule) -> tuple[int, ...]:
    return tuple(rule.sizes[name] for name in rule.indexed)


def _clashes(keys: list[tuple[Term, ...]]) -> Iterator[frozenset[tuple[int, int]]]:
    """Yields, for each two literals of a product, the arguments in which atoms of one grounding must agree."""
    for first, second in itertools.permutations(keys, 2):
        places = itertools.product(range(len(first)), repeat=2)
        yield frozenset((i, j) for i, j in places if first[i] == second[j])
