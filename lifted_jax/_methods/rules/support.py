"""The states that a product distribution may use, so that none of its worlds breaks a hard rule.

A support is kept as evidence: a state that is ruled out changes its atom's status in the field.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np
from jax import Array

from lifted_jax._arrays import Bools, Floats
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN
from lifted_jax._rules.field import ByPredicate, RuleField, TiedPredicate
from lifted_jax._rules.quantified import QuantifiedSum
from lifted_jax._rules.tying import Numbers
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock

_PROPAGATIONS = 30  # at most. The penalty finds what longer chains decide.
_UNLIKELY = (1e-6, 1e-3, 0.05, 0.25, 1.0)  # States in conflict are ruled out up to each of these in turn.
States = dict[bool, dict[str, Numbers[Bools]]]  # a flag for each truth of each number


def propagated(field: RuleField, values: Array | Floats, clock: Clock) -> RuleField | None:
    """The field without the states that unit propagation rules out, or None if that leaves a variable none."""
    # A quantified formula's penalty is only a bound, so it rules nothing out.
    states, plain = states_of(field), replace(field, hard_others=QuantifiedSum())
    for _ in range(_PROPAGATIONS):
        certain = jax.tree.map(np.logical_not, {truth: states[not truth] for truth in states})
        count, blamed = _blamed(plain, values, certain, clock)
        if count:
            return None
        if not any(jax.tree.leaves(jax.tree.map(lambda *own: np.logical_and(*own).any(), states, blamed))):
            break
        states = _without(field, states, blamed)
        if not all(map(np.all, jax.tree.leaves(jax.tree.map(np.logical_or, states[False], states[True])))):
            return None
    return _restricted(field, states)


def is_safe(field: RuleField, values: Array | Floats, clock: Clock) -> bool:
    """Whether every world of the field's states keeps the hard rules."""
    return not _blamed(field, values, states_of(field), clock)[0]


def made_safe(field: RuleField, values: Array, chances: ByPredicate, clock: Clock) -> RuleField | None:
    """The field without the unlikely states that conflict, or None if the likeliest world breaks a hard rule."""
    states = states_of(field)
    count, blamed = _blamed(field, values, states, clock)
    for most in _UNLIKELY:
        if not count:
            break
        unlikely = {
            truth: _each(field, lambda own, chance: _is_unlikely(own, chance, truth, most), chances)  # noqa: B023
            for truth in states
        }
        states = _without(field, states, jax.tree.map(np.logical_and, blamed, unlikely))
        count, blamed = _blamed(field, values, states, clock)
    return None if count else _restricted(field, states)


def _each(field: RuleField, change: Callable[..., np.ndarray], *trees: dict) -> dict[str, Numbers]:
    """Maps the arrays of each unknown predicate. The function is first given the axes of an array's `!` arguments."""
    return {
        name: Numbers(
            change(field.predicates[name].exclusive, *(tree[name].tied for tree in trees)),
            change((), *(tree[name].listed for tree in trees)),
        )
        for name in field.unknown
    }


def _is_unlikely(exclusive: tuple[int, ...], chance: Floats, truth: bool, most: float) -> Bools:
    """Which states have at most this probability. A variable's likeliest one never counts."""
    if exclusive:
        return truth & (chance <= most) & (chance < chance.max(exclusive, keepdims=True))
    return ((chance if truth else 1 - chance) <= most) & ((chance > 0.5) != truth)


def _has_rival(exclusive: tuple[int, ...], flags: Bools) -> Bools:
    return flags.sum(exclusive, keepdims=True) > flags


def _completed(field: RuleField, states: States) -> States:
    """The states, where an atom with a `!` argument can be false just if a rival can be true."""
    false = _each(
        field, lambda axes, no, yes: _has_rival(axes, yes) if axes else no, states[False], states[True]
    )
    return {False: false, True: states[True]}


def states_of(field: RuleField) -> States:
    def besides(own: TiedPredicate, status: int) -> Numbers[Bools]:
        pairs = zip(own.status, (own.cells, own.cell.shape), strict=True)
        return Numbers(*(np.broadcast_to(np.asarray(each) != status, shape) for each, shape in pairs))

    opposite = {False: TRUE, True: FALSE}
    return _completed(
        field,
        {
            truth: {name: besides(field.predicates[name], opposite[truth]) for name in field.unknown}
            for truth in opposite
        },
    )


def _without(field: RuleField, states: States, dropped: States) -> States:
    return _completed(field, jax.tree.map(lambda own, gone: own & ~gone, states, dropped))


def _restricted(field: RuleField, states: States) -> RuleField:
    def status(_: tuple[int, ...], false: Bools, true: Bools) -> np.ndarray:
        return np.where(true, np.where(false, UNKNOWN, TRUE), FALSE).astype(np.int8)

    found = engine.upload(_each(field, status, states[False], states[True]))
    changed = {name: replace(field.predicates[name], status=own) for name, own in found.items()}
    return replace(field, predicates=field.predicates | changed)


def _breaches(field: RuleField, values: Array, holds: States) -> tuple:
    return field.breaches(values, jax.tree.map(lambda own: own.astype(values.dtype), holds))


def breaches(field: RuleField, values: Array | Floats, holds: States, clock: Clock) -> tuple[float, dict]:
    """The number of groundings that these literals break, and of those that each literal would complete."""
    clock.check()
    # The statuses of the unknown predicates are not read, and their shapes would each need a program.
    bare = {name: replace(field.predicates[name], status=None) for name in field.unknown}
    count, slopes = engine.run(
        clock, _breaches, replace(field, predicates=field.predicates | bare), values, holds
    )
    return float(count), jax.tree.map(np.asarray, slopes)


def _blamed(field: RuleField, values: Array | Floats, holds: States, clock: Clock) -> tuple[float, States]:
    """The number of groundings that these literals break, and the states that would complete one."""
    count, slopes = breaches(field, values, holds, clock)
    slopes = jax.tree.map(lambda own: own > 0, slopes)
    # A state of a `!` argument makes all its rivals false.
    true = _each(
        field, lambda axes, no, yes: yes | _has_rival(axes, no) if axes else yes, slopes[False], slopes[True]
    )
    false = _each(field, lambda axes, no: no & (not axes), slopes[False])
    return count, {False: false, True: true}
