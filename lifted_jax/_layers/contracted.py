"""The engine for rules that are contracted and never grounded: a fixed number of parallel steps of mean field."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._errors import Refusal
from lifted_jax._layers.engine import LayerEngine, either, in_every_example
from lifted_jax._layers.parts import ByState, Example, Name, Predicates, States
from lifted_jax._methods.rules import stage, support
from lifted_jax._models.mln import MLN
from lifted_jax._models.theory import FALSE, TRUE
from lifted_jax._program.traced.arrays import floored, log_sum, never, unfloored
from lifted_jax._rules.field import ByPredicate, RuleField, plan_field
from lifted_jax._rules.tying import Numbers, dense_tyings
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace

Arrays = dict[str, Array]  # for each unknown predicate, with an axis for each argument


class _Posed(NamedTuple):
    """One example, as a field whose statuses hold its labels.

    Attributes:
        true, false: What each atom scores in that state, by the inputs and the terms with one unknown literal.
        constant: What every world scores besides. It is kept apart since it would swamp the rest in float32.
    """

    field: RuleField
    values: Array
    true: Arrays
    false: Arrays
    constant: Array
    is_possible: Array


def _numbers(arrays: Arrays) -> ByPredicate:
    return {name: Numbers(own, jnp.zeros(0, own.dtype)) for name, own in arrays.items()}


def _arrays(numbers: ByPredicate) -> Arrays:
    return {name: own.tied for name, own in numbers.items()}


def _inner(left: Arrays, right: Arrays) -> Any:
    return sum((left[name] * right[name]).sum() for name in left)


def _entropy_terms(chance: Array) -> Array:
    return -chance * jnp.log(jnp.where(chance > jnp.finfo(chance.dtype).tiny ** 0.5, chance, 1))


def contracted(
    model: MLN, parts: Predicates, work: Workspace, steps: int | None, closed: tuple[str, ...] = ()
) -> "Contracted | Refusal":
    """The engine for the model of a workspace, which has no soft evidence on the layer's inputs.

    Every example labels all the atoms of the `closed` predicates.
    """
    clock = Clock(math.inf)
    if isinstance(rules := work.rules(clock), Refusal):
        return rules
    # The slope of such a formula's penalty is not its derivative.
    if hard := [formula.text for formula, _ in rules.others if formula.hard]:
        return Refusal(f"{hard[0]} cannot be contracted")
    if not rules.unknown or set(rules.unknown) != parts.states.keys() or not stage.fits_densely(rules):
        return Refusal("the unknown atoms cannot each have a number")
    planned = plan_field(rules, dense_tyings(rules), clock, given=closed)
    field, is_constrained = planned.field, False
    if field.has_hard_rules:
        if (field := support.propagated(field, work.values, clock)) is None:
            return Refusal("no product distribution keeps the hard rules")
        is_constrained = not support.is_safe(field, work.values, clock)
    steps = tuning.LAYER_SWEEPS if steps is None else steps
    entries = max(planned.largest, sum(parts.counts[name] * parts.states[name] for name in parts.states) // 2)
    return Contracted(model, parts, jax.tree.map(np.asarray, field), is_constrained, steps, entries, closed)


class Contracted(LayerEngine):
    """Mean field with a number for each atom. Its answers are differentiated through the steps.

    It is *constrained* if some hard rule does more than fix atoms or make a relation symmetric. That rule is then a
    penalty, so that there is no bound.

    Attributes:
        is_loose: Whether it is constrained, or only bounds the expected score of a quantified formula.
    """

    sums_exactly, can_score = False, True

    def __init__(
        self,
        model: MLN,
        parts: Predicates,
        field: RuleField,
        is_constrained: bool,
        steps: int,
        entries: int,
        closed: tuple[str, ...],
    ) -> None:
        super().__init__(parts, {})
        self._model, self._predicates, self._field, self._closed = model, parts, field, closed
        self._is_constrained, self.side = is_constrained, "estimate" if is_constrained else "lower"
        self.keeps_constraints = not is_constrained
        self.is_loose = is_constrained or bool(field.soft_others.formulas)
        least, most = np.log(tuning.LAYER_PENALTIES)
        self._penalties = np.exp(np.linspace(least, min(most, least + steps), steps + 1))  # by e at most
        self._recomputes = steps * entries > tuning.LAYER_KEPT_ENTRIES
        length = steps * (len(field.joint.steps.steps) + is_constrained * len(field.hard.steps.steps))
        self._is_short = (
            0 < length <= tuning.LAYER_STEPS and not self._recomputes
        )  # a loop copies what it keeps
        self.description = f"{steps} steps of mean field on contracted rules"

    @cached_property
    def _symmetric(self) -> set[str]:
        return {name for name in self._field.unknown if self._field.predicates[name].mirror is not None}

    def _labelled(self, field: RuleField, labels: Mapping[Name, States]) -> tuple[RuleField, Array]:
        """The field with the labels as evidence, and whether some world may agree with them."""
        parts, changed, is_possible = self._predicates, {}, jnp.ones((), bool)
        for name, label in labels.items():
            own, states = field.predicates[str(name)], np.arange(parts.states[name])
            true = parts.by_atom(name, label[:, None] == states)
            false = parts.by_atom(name, (label[:, None] >= 0) & (label[:, None] != states))
            if name in self._symmetric:
                true, false = true | true.T, false | false.T
            status = own.status.tied
            conflicts = (true & (false | (status == FALSE))) | (false & (status == TRUE))
            is_possible &= ~conflicts.any() & (label < len(states)).all()
            status = jnp.where(true, TRUE, jnp.where(false, FALSE, status))
            changed[str(name)] = replace(own, status=own.status._replace(tied=status))
        return replace(field, predicates=field.predicates | changed), is_possible

    def _posed(self, example: Example) -> _Posed:
        dtype, parts = example.dtype, self._predicates
        given = [*self._model._with(weights=example.weights)._parts(), 0]
        values = floored(jnp.concatenate([jnp.asarray(part, dtype).ravel() for part in given]))
        field = jax.tree.map(lambda own: own.astype(dtype) if own.dtype.kind == "f" else own, self._field)
        # XLA would otherwise work out the products of the model's own arrays while it compiles, which is slow.
        arrays, scalars = eqx.partition(field, lambda own: own.size > 1)
        arrays, zeros = lax.optimization_barrier((arrays, field.zeros(dtype)))
        field = eqx.combine(arrays, scalars)
        field, has_facts = self._labelled(
            field, {name: (example.structure or {})[name] for name in self._closed}
        )
        field = replace(field, unknown=tuple(name for name in field.unknown if name not in self._closed))
        constant, linear = field.field(field.linear, values, {name: zeros[name] for name in field.unknown})
        true, false = {}, {}
        for name in field.unknown:
            own, scores = field.predicates[name], linear[name].tied
            if name in example.inputs:
                stated = _numbers({name: floored(parts.by_atom(name, example.inputs[name]))})[name]
                scores += own.per_variable(stated).tied
            # Each variable's best state scores 0, so that a huge number swamps nothing in the worlds that avoid it.
            best = lax.stop_gradient(jnp.where(own.status.tied == FALSE, never(dtype), scores))
            if own.exclusive:
                best = best.max(own.exclusive, keepdims=True)
            else:
                best = jnp.where(own.status.tied == TRUE, best, best.clip(0))
            best = jnp.where(best > never(dtype) / 2, best, 0)
            true[name], false[name] = scores - best, jnp.zeros((), dtype) if own.exclusive else -best
            constant += best.sum() if own.exclusive else (best * own.copies.tied).sum()
        field, is_possible = self._labelled(field, example.labels)
        is_possible &= has_facts
        if self._is_constrained and example.labels:
            statuses = {name: field.predicates[name] for name in field.unknown}
            holds = {
                bool(truth): _numbers(
                    {
                        n: jnp.broadcast_to(own.status.tied == truth, own.cells).astype(dtype)
                        for n, own in statuses.items()
                    }
                )
                for truth in (FALSE, TRUE)
            }
            is_possible &= field.breaches(lax.stop_gradient(values), holds)[0] < 0.5
        return _Posed(field, values, true, false, constant + values[-2], is_possible)

    def _log_odds(self, posed: _Posed, chances: Arrays, penalty: Any) -> Arrays:
        """What each atom would gain by being true, with the others at these probabilities."""
        field, each = posed.field, jax.tree.map
        slopes = _arrays(field.field(field.nonlinear, posed.values, _numbers(chances))[1])
        if self._is_constrained:
            blame = _arrays(field.field(field.hard, jnp.ones_like(posed.values), _numbers(chances))[1])
            slopes = each(lambda own, against: own - penalty * against, slopes, blame)
        return each(lambda true, false, own: true - false + own, posed.true, posed.false, slopes)

    def _response(self, posed: _Posed, chances: Arrays, penalty: Any) -> Arrays:
        return _arrays(posed.field.chances(_numbers(self._log_odds(posed, chances, penalty))))

    def _chances(self, posed: _Posed, zero: Array, may_unroll: bool = True) -> Arrays:
        """The probabilities after the steps, each of which goes some of the way to every atom's best response.

        That is half of the way, unless the responses oppose the moves so strongly that they would oscillate. The
        secant of the last step measures that stiffness, as in Barzilai and Borwein's method.
        """
        field, each = posed.field, jax.tree.map
        unary = each(lambda true, false: true - false + zero, posed.true, posed.false)

        def step(carry: tuple, penalty: Array) -> tuple[tuple, None]:
            chances, move, before, stiffness = carry
            target = self._response(posed, chances, penalty)
            # A move that is lost in the rounding says nothing, and leaves the stiffness as it was.
            length = _inner(move, move)
            scale = length + jnp.finfo(zero.dtype).eps * (
                _inner(chances, chances) + tuning.LAYER_LEAST_CHANCE**2
            )
            secant = _inner(move, each(jnp.subtract, before, target)) / scale
            stiffness = jnp.maximum(secant, stiffness * (1 - tuning.LAYER_FORGETTING * length / scale))
            move = each(lambda to, at: (to - at) / (1 + stiffness.clip(1)), target, chances)
            return (each(jnp.add, chances, move), move, target, stiffness), None

        start = _arrays(field.chances(_numbers(unary)))
        first = start, each(lambda own: jnp.zeros_like(own) + zero, start), start, zero
        body = jax.checkpoint(step, prevent_cse=False) if self._recomputes else step
        return lax.scan(
            body, first, self._penalties[1:].astype(zero.dtype), unroll=may_unroll and self._is_short
        )[0][0]

    def _entropy(self, field: RuleField, chances: Arrays) -> Any:
        def terms(name: str, own: Array) -> Array:
            rest = 0 if field.predicates[name].exclusive else _entropy_terms(1 - own)
            return (_entropy_terms(own) + rest) * field.predicates[name].copies.tied

        return sum(terms(name, own).sum() for name, own in chances.items())

    @jax.default_matmul_precision("highest")
    def _expected(self, posed: _Posed, chances: Arrays) -> Array:
        """The expected score, but for the constant."""
        field = posed.field
        value = field.field(field.nonlinear, posed.values, _numbers(chances))[0]
        for name, own in chances.items():
            terms = own * posed.true[name] + (1 - own) * posed.false[name]
            value += (terms * field.predicates[name].copies.tied).sum()
        return value

    def _bound(self, posed: _Posed, chances: Arrays) -> Array:
        value = self._expected(posed, chances) + self._entropy(posed.field, chances)
        if self._is_constrained:
            value -= float(self._penalties[-1]) * posed.field.broken(posed.values, _numbers(chances))
        return jnp.where(posed.is_possible, unfloored(value), -jnp.inf)

    def _solved(self, example: Example) -> tuple[_Posed, Arrays]:
        posed = self._posed(example)
        return posed, self._chances(posed, example.zero)

    def rounded_log_partition(self, example: Example) -> tuple[Array, float]:
        return self._bound(*self._solved(example)), 0.0

    def log_partition(self, example: Example) -> Array:
        posed, chances = self._solved(example)
        return self._bound(posed, chances) + posed.constant

    def _neighbours(self, free: _Posed, posed: _Posed, chances: Arrays) -> Array:
        """The log weight of the worlds that differ from the labels in one variable, over that of the labelled ones."""
        terms = []
        for name, odds in self._log_odds(posed, chances, float(self._penalties[-1])).items():
            own = posed.field.predicates[name]
            is_true, copies = own.status.tied == TRUE, own.copies.tied
            is_label = own.status.tied != free.field.predicates[name].status.tied
            if own.exclusive:
                gains = odds - jnp.where(is_true, odds, 0).sum(own.exclusive, keepdims=True)
                is_label &= ~is_true
            else:
                gains = jnp.where(is_true, -odds, odds)
            gains += jnp.log(jnp.where(copies > 0, copies, 1))
            terms.append(log_sum(jnp.where(is_label & (copies > 0), gains, never(odds.dtype)).ravel()))
        return log_sum(jnp.array(terms))

    def log_prob(self, example: Example, labelled: Example) -> Array:
        """The labelled worlds' bound, less the higher of two bounds for all the worlds.

        One is mean field's own. The other adds up the labelled worlds and their neighbours, so it is the higher
        wherever mean field has missed the labels' phase, and it keeps the answer below 0.
        """
        whole = self.rounded_log_partition(example)[0]

        def answer(is_complete: bool, given: tuple[Example, Example, Array]) -> Array:
            free, posed = map(self._posed, given[:2])
            if is_complete:
                chances = _arrays(posed.field.chances(posed.field.zeros(example.dtype)))
            else:  # written out, these steps would double the time to compile
                chances = self._chances(posed, given[1].zero, may_unroll=False)
            value = self._bound(posed, chances)
            found = jnp.minimum(value - given[2], -jax.nn.softplus(self._neighbours(free, posed, chances)))
            return jnp.where(value == -jnp.inf, -jnp.inf, found)

        given = example, labelled, whole
        if (is_complete := self._is_complete(labelled)) is None:
            return answer(False, given)
        return either(partial(answer, True), partial(answer, False), in_every_example(is_complete), given)

    def settled(self, example: Example) -> Array:
        posed, chances = self._solved(example)
        target = self._response(posed, chances, float(self._penalties[-1]))
        moves = [jnp.abs(target[name] - own).max() for name, own in chances.items()]
        return jnp.array(moves).max() < tuning.LAYER_SETTLED

    def score(self, example: Example, states: Mapping[Name, States]) -> Array:
        posed = self._posed(example._replace(labels=dict(states)))
        world = _arrays(posed.field.chances(posed.field.zeros(example.dtype)))
        return jnp.where(posed.is_possible, unfloored(self._expected(posed, world)), -jnp.inf)

    def entropy(self, example: Example) -> Array:
        posed, chances = self._solved(example)
        return self._entropy(posed.field, chances)

    def named_marginals(self, example: Example) -> Arrays:
        return self._solved(example)[1]

    def marginals(self, example: Example) -> dict[Name, ByState]:
        found = self.named_marginals(example)
        return {name: self._predicates.by_state(name, own, 1 - own) for name, own in found.items()}

    def choices(self, example: Example, key: Array | None) -> dict[Name, ByState]:
        """Takes each variable by its own marginal. An atom and its mirror image share their noise."""
        found = self.marginals(example)
        if key is None:
            return found
        for (name, own), drawn in zip(found.items(), jax.random.split(key, len(found)), strict=True):
            noise = jax.random.gumbel(drawn, own.shape, own.dtype)
            if name in self._symmetric:
                square = noise.reshape(*self._predicates.families[name].shape, 2)
                is_lower = jnp.tri(len(square), dtype=bool)[..., None]
                noise = jnp.where(is_lower, square, square.swapaxes(0, 1)).reshape(own.shape)
            found[name] = jnp.log(own.clip(0)) + noise
        return found
