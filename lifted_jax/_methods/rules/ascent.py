"""Mean field's ascent on a model's rules, under any tying. It takes parallel steps, each kept only if it gains."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import Bools, Floats
from lifted_jax._errors import Refusal
from lifted_jax._methods.rules import support
from lifted_jax._methods.rules.conflicts import mended
from lifted_jax._models.theory import FALSE, UNKNOWN
from lifted_jax._rules.field import ByPredicate, Certificate, PlannedField, RuleField
from lifted_jax._rules.tying import Numbers, Tying
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Trust
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.tied_beliefs import tied_beliefs

# Work is counted in the multiplications of a matrix product.
_NUMBER_WORK = 300  # for updating one number
_PHASE_WORK = 1.2e10  # takes a core about a second
_LEAST_STEPS, _MOST_STEPS = 2, 60  # in a phase
_SINGLE_WORK = 1e8  # A step with less is not worth float32.
_SINGLE_WEIGHT = 1e3  # A larger weight would magnify the rounding of a probability too much.
_FARTHEST = {"float32": 30.0, "float64": 80.0}  # log-odds. Products of their chances stay normal numbers.
_NOISE = 32  # roundings of the objective's terms, below which a difference of two values says nothing
_LEAST_RATE = 1e-6
_LEAST_CHANCE = 1e-6  # of a state in a start that is given as probabilities
_SETTLED, _SETTLED_EACH = 1e-8, 1e-9  # nats of residual, in all and for each number
# A phase that gains no more than this part of the entropy is the last. The bound itself can hold a huge constant.
_STALLED = 1e-7
_PENALTIES = tuple(
    4.0**power for power in range(-1, 9)
)  # for a broken grounding, in units of the largest weight
_COUPLINGS = tuple(1.4**-power for power in range(16, 0, -1))
_COUPLED_STEPS = 3, 12  # at each of those, at least and at most
_COUPLED_WORK = 2 * _PHASE_WORK  # for them all
_SAFE_FROM = 4  # From this penalty on, a support is looked for.
_CERTAIN, _SPREADING_STEPS = 10.0, 20  # the log-odds of a mended world's atoms, and the steps from it
_MENDED_AT = 4  # If there is none at this penalty, the likeliest world is mended by a search.


class _Point(NamedTuple):
    """A distribution, with the log-odds that a whole step would give it, and the objective and its terms' size."""

    log_odds: ByPredicate
    chances: ByPredicate
    field: ByPredicate
    value: Array
    size: Array


def _by_variable(field: RuleField, change: Callable[..., Array], *trees: ByPredicate) -> ByPredicate:
    """Maps the arrays of each unknown predicate. The function is first given its `!` axes, status and copies."""
    found = {}
    for name in field.unknown:
        own = field.predicates[name]
        arrays = (own.exclusive, ()), own.status, own.copies, *(tree[name] for tree in trees)
        found[name] = Numbers(*map(change, *arrays))
    return found


def _total(field: RuleField, terms: ByPredicate) -> Array:
    """The sum of a term over all the variables."""
    each = _by_variable(field, lambda _, __, copies, own: (own * copies.astype(own.dtype)).sum(), terms)
    return sum(jax.tree.leaves(each), jnp.zeros(()))


def _tamed(field: RuleField, log_odds: ByPredicate) -> ByPredicate:
    """The log-odds within a range from which a few steps can bring them back. Those of known atoms are 0."""

    def tame(exclusive: tuple[int, ...], status: Array, _: Array, own: Array) -> Array:
        if exclusive:
            own -= jnp.where(status == FALSE, -jnp.inf, own).max(exclusive, keepdims=True)
        farthest = _FARTHEST[own.dtype.name]
        return jnp.where(status == UNKNOWN, own.clip(-farthest, farthest), 0)

    return _by_variable(field, tame, log_odds)


def _mirrored(field: RuleField, log_odds: ByPredicate) -> ByPredicate:
    return {name: field.predicates[name].mirrored(own) for name, own in log_odds.items()}


@engine.slow_to_compile
def ascend(
    field: RuleField,
    values: Array,
    log_odds: ByPredicate,
    rates: ByPredicate,
    penalty: Array | None,
    coupling: Array,
    budget: Array,
) -> tuple[ByPredicate, ByPredicate, Array]:
    """Damped fixed-point steps on score + entropy − penalty × broken groundings, in the precision of the log-odds.

    The terms that join variables count only for the share `coupling`.

    Each variable has its own rate, which falls when it overshoots. Returns the log-odds, the rates and the residual:
    the symmetric KL divergence, in nats, by which a whole step would move the distribution.
    """
    dtype, field = jax.tree.leaves(log_odds)[0].dtype, field.stacked()
    log_odds, rates = field.stack(log_odds), field.stack(rates)
    values, each = values.astype(dtype), jax.tree.map
    linear = field.field(field.linear, values, field.zeros(dtype))[1]

    def point(log_odds: ByPredicate) -> _Point:
        chances = field.chances(log_odds)
        score, slopes = field.field(field.nonlinear, coupling.astype(dtype) * values, chances)
        terms = [score, _total(field, each(jnp.multiply, linear, chances)), field.entropy(chances)]
        if penalty is not None:
            broken, blame = field.field(field.penalty, jnp.ones_like(values), chances)
            weight = penalty.astype(dtype)
            slopes = each(lambda own, against: own - weight * against, slopes, blame)
            terms.append(-penalty * broken)
        total = jnp.stack(terms)
        return _Point(log_odds, chances, each(jnp.add, linear, slopes), total.sum(), jnp.abs(total).sum())

    def step(carry: tuple) -> tuple:
        old, rates, rate, count, _ = carry
        towards = _tamed(field, old.field)
        new = point(
            _mirrored(
                field,
                each(
                    lambda at, to, own: at + rate.astype(dtype) * own * (to - at),
                    old.log_odds,
                    towards,
                    rates,
                ),
            )
        )
        moves = each(jnp.subtract, new.chances, old.chances)
        before, after = (
            each(lambda to, at, by: (to - at) * by, own.field, own.log_odds, moves) for own in (old, new)
        )
        # The trapezoid rule measures a gain that the rounding of the two values hides.
        change, noise = new.value - old.value, _NOISE * jnp.finfo(dtype).eps * old.size
        gain = jnp.clip(_total(field, each(jnp.add, before, after)) / 2, change - noise, change + noise)
        is_first, gained = count == 0, gain >= 0

        def adapted(exclusive: tuple[int, ...], _: Array, __: Array, own: Array, slope: Array) -> Array:
            overshot = slope.sum(exclusive, keepdims=True) < 0
            return jnp.where(overshot, 0.6 * own, jnp.where(gained, 1.3 * own, own)).clip(1e-3, 1.0)

        kept = each(lambda ours, theirs: jnp.where(gained | is_first, ours, theirs), new, old)
        towards = _tamed(field, kept.field)
        apart = each(
            lambda p, q, a, b: (p - q) * (a - b), field.chances(towards), kept.chances, towards, kept.log_odds
        )
        rate = jnp.where(is_first, 1.0, jnp.where(gained, jnp.minimum(2 * rate, 1.0), rate / 3))
        rates = each(
            lambda same, own: jnp.where(is_first, same, own),
            rates,
            _by_variable(field, adapted, rates, after),
        )
        return kept, rates, rate, count + 1, _total(field, apart)

    def is_moving(carry: tuple) -> Array:
        *_, rate, count, residual = carry
        return (count == 0) | ((residual > _tolerance(log_odds)) & (rate > _LEAST_RATE) & (count <= budget))

    # The first step stays where it is and only evaluates, so that the contractions are compiled once.
    zero, zeros = jnp.zeros(()), field.zeros(dtype)
    start = _Point(_tamed(field, log_odds), zeros, zeros, zero, zero)
    last, rates, *_, residual = lax.while_loop(is_moving, step, (start, rates, zero, jnp.int32(0), zero))
    return field.unstack(last.log_odds), field.unstack(rates), residual


def _numbers(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def _tolerance(log_odds: ByPredicate) -> float:
    return _SETTLED + _SETTLED_EACH * _numbers(log_odds)


def _certified(field: RuleField, values: Array, log_odds: ByPredicate) -> tuple[ByPredicate, Certificate]:
    field = field.stacked()
    log_odds = jax.tree.map(lambda own: own.astype(values.dtype), field.stack(log_odds))
    chances = field.chances(_mirrored(field, log_odds))
    return field.unstack(chances), field.certificate(values, chances)


def _unary(field: RuleField, values: Array) -> ByPredicate:
    return field.field(field.linear, values, field.zeros(values.dtype))[1]


@dataclass(frozen=True, eq=False)
class Ascent:
    """An ascent between phases. Under hard rules a penalty first grows, until a safe support can be read off.

    Attributes:
        whole: The field without the states that the hard rules alone rule out.
        field: The field on the present support.
        work: Of one step, in multiplications.
        is_constrained: Whether some worlds of `whole` break a hard rule.
        penalties: Those still to come. With none, the support is safe, or the ascent has failed.
        couplings: The shares of the joint terms that are to come before those, in a gradual start.
        value: The bound, but for the model's constant and the allowance. It is -inf while a hard rule can be broken.
        gain: What the last phase added to it.
    """

    whole: RuleField
    field: RuleField
    values: Array
    work: float
    dtype: type
    is_constrained: bool
    scale: float
    log_odds: Any = None
    rates: Any = None
    chances: Any = None
    penalties: tuple[float, ...] = ()
    couplings: tuple[float, ...] = ()
    value: float = -math.inf
    allowance: float = 0.0
    gain: float = math.inf
    entropy: float = 0.0
    residual: float = math.inf
    done: bool = False

    @staticmethod
    def of(planned: PlannedField, values: Floats, clock: Clock) -> "Ascent | Refusal":
        """An ascent that has yet to be `started`."""
        if not planned.field.unknown:
            return Refusal("no atom is unknown")
        # Masks in soft evidence have become hard rules, so no term reads their values.
        values = np.append(np.where(values[:-1] == -np.inf, 0.0, values[:-1]), values[-1])
        if not np.isfinite(values[:-1]).all():
            return Refusal("a weight is infinite")
        own = [planned.field.predicates[name] for name in planned.field.unknown]
        work = planned.cost + _NUMBER_WORK * sum(math.prod(each.cells) + len(each.cell) for each in own)
        scale = float(np.abs(values[:-2]).max(initial=1.0))
        field, held, is_constrained = *engine.upload((planned.field, values)), False
        if field.has_hard_rules:
            if (field := support.propagated(field, held, clock)) is None:
                return Refusal("no product distribution keeps the hard rules")
            is_constrained = not support.is_safe(field, held, clock)
        # An excess over a cell, and a large penalty, are differences that float32 would lose.
        is_plain = not is_constrained and all(
            np.max(each.copies.tied) <= 1 and not len(each.cell) for each in own
        )
        is_single = is_plain and work > _SINGLE_WORK and scale < _SINGLE_WEIGHT
        return Ascent(
            field, field, held, work, np.float32 if is_single else np.float64, is_constrained, scale
        )

    def unary(self, clock: Clock) -> ByPredicate:
        """The log-odds that the terms with one unknown literal give."""
        return engine.run(clock, _unary, self.whole, self.values)

    def started(self, log_odds: ByPredicate, clock: Clock, gradually: bool = False) -> "Ascent":
        """An ascent on the same field from these log-odds.

        If the joint terms come in `gradually`, a conflict is mended by its cheapest change and not by all at once.
        """
        log_odds = jax.tree.map(lambda own: np.asarray(own, self.dtype), log_odds)
        rates = jax.tree.map(lambda own: np.full_like(own, 0.7), log_odds)
        fixed = self.values, self.work, self.dtype, self.is_constrained, self.scale
        ascent = Ascent(self.whole, self.whole, *fixed, log_odds, rates)
        return replace(ascent, penalties=_PENALTIES * self.is_constrained, couplings=_COUPLINGS * gradually)

    def started_at(self, chances: Mapping[str, Numbers[Floats]], clock: Clock) -> "Ascent":
        """An ascent from these probabilities, which may be 0 or 1."""

        def log_odds(exclusive: tuple[int, ...], _: Array, __: Array, own: Floats) -> Any:
            own = own.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
            return np.log(own if exclusive else own / (1 - own))

        return self.started(_by_variable(self.whole, log_odds, dict(chances)), clock)  # pyright: ignore

    def advanced(self, clock: Clock, most_steps: int = _MOST_STEPS) -> "Ascent":
        """The ascent after a phase of about a second."""
        affordable = _PHASE_WORK * min(clock.remaining, 1.0) / self.work
        steps = int(min(max(affordable, _LEAST_STEPS), most_steps))
        weight = self.scale * self.penalties[0] if self.penalties else 0.0
        engine.prepare(_certified, self.field, self.values, self.log_odds)
        if self.couplings:
            return self._coupled(steps, clock)
        log_odds, rates, residual = self._stepped(weight, 1.0, steps, clock)
        chances, found = engine.run(clock, _certified, self.field, self.values, log_odds)
        moved = replace(self, log_odds=log_odds, rates=rates, chances=chances, residual=float(residual))
        if self.penalties:
            return moved._tightened(clock)
        if not (found.is_feasible and np.isfinite(found.value)):
            return replace(moved, value=-math.inf, done=True)
        gain, entropy = float(found.value) - self.value, float(found.entropy)
        done = residual <= _tolerance(log_odds) or gain <= _STALLED * entropy + _NOISE * np.spacing(
            abs(found.value)
        )
        return replace(
            moved,
            value=float(found.value),
            allowance=float(found.allowance),
            gain=gain,
            entropy=entropy,
            done=bool(done),
        )

    def _stepped(self, penalty: float, coupling: float, steps: int, clock: Clock) -> tuple:
        weight = np.float64(penalty) if self.is_constrained else None
        given = self.field, self.values, self.log_odds, self.rates, weight
        return engine.run(clock, ascend, *given, np.float64(coupling), np.int32(steps))

    def _coupled(self, steps: int, clock: Clock) -> "Ascent":
        """The ascent after about so many steps at the next couplings."""
        moved, each = self, int(np.clip(_COUPLED_WORK / (self.work * len(_COUPLINGS)), *_COUPLED_STEPS))
        for coupling in self.couplings[: max(steps // (each + 1), 1)]:
            penalty = coupling * self.scale * _PENALTIES[0]
            log_odds, rates, _ = moved._stepped(penalty, coupling, each, clock)
            moved = replace(moved, log_odds=log_odds, rates=rates, couplings=moved.couplings[1:])
        return moved

    def _tightened(self, clock: Clock) -> "Ascent":
        """The ascent on a safe support if one shows, and else with the next penalty."""
        is_due = self.penalties[0] >= _SAFE_FROM
        if is_due and (safe := support.made_safe(self.whole, self.values, self.chances, clock)) is not None:
            return replace(self, field=safe, penalties=())
        if self.penalties[0] == _MENDED_AT and self.is_dense:
            world = mended(self.whole, self.values, self.chances, self.unary(clock), self.scale, clock)
            if world is not None:
                return self._around(world, clock)
        return replace(self, penalties=self.penalties[1:], done=len(self.penalties) == 1)

    def _around(self, world: Mapping[str, Numbers[Bools]], clock: Clock) -> "Ascent":
        """The ascent from a world that keeps the hard rules, on a support that holds it."""
        log_odds = jax.tree.map(
            lambda own: np.where(own, _CERTAIN, -_CERTAIN).astype(self.dtype), dict(world)
        )
        moved = replace(self.started(log_odds, clock), penalties=self.penalties[1:])
        # Steps under the greatest penalty show which other states are harmless.
        for each in moved._stepped(self.scale * _PENALTIES[-1], 1.0, _SPREADING_STEPS, clock)[0], log_odds:
            chances = engine.run(clock, _certified, self.whole, self.values, each)[0]
            if (safe := support.made_safe(self.whole, self.values, chances, clock)) is not None:
                return replace(moved, field=safe, log_odds=each, chances=chances, penalties=())
        return moved

    @property
    def is_dense(self) -> bool:
        """Whether every unknown atom has a number of its own."""
        own = (self.whole.predicates[name] for name in self.whole.unknown)
        return all(np.asarray(each.copies.tied).max() <= 1 and not len(each.cell) for each in own)

    def bounds(self, work: Workspace, tyings: Mapping[str, Tying], source: str) -> Bounds:
        """The lower bound on ln Z and its marginals. The field must hold all the model's formulas.

        Until a safe support is found there are only the marginals under the penalty.
        """
        assert work.atoms is not None
        if self.chances is None or (self.value == -math.inf and not self.is_constrained):
            return Bounds()
        constant = float(work.values[-2])
        # The mirror images of the evidence can decide a whole predicate, whose atoms are still asked for.
        decided = {
            name: own.observed(own.zeros(np.float32))
            for name, own in self.whole.predicates.items()
            if name not in self.chances and work.atoms.unknown_count(name)
        }
        beliefs = tied_beliefs(
            work.atoms, tyings, self.chances | decided, source, Trust.MEAN_FIELD, self.value + constant
        )
        below = Bounds.below(self.value, self.allowance, source, beliefs).shifted(constant)
        return merge(Bounds(marginals=beliefs), below)
