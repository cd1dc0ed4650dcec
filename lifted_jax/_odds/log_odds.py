"""The log-odds of atoms, given that the listed facts are true and all other atoms false."""

import math
import weakref
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Floats, Ints, classes, find_rows, grid
from lifted_jax._errors import InputError, LimitError, shown
from lifted_jax._formats.lexicon import shorten
from lifted_jax._formats.mln.query import as_text, parse_atom
from lifted_jax._ground.grounding import weight_positions
from lifted_jax._learn.templates import HARD, Template, templates_of
from lifted_jax._models import logic
from lifted_jax._models.atoms import Family
from lifted_jax._models.logic import Atom
from lifted_jax._models.mln import MLN
from lifted_jax._models.names import nearest
from lifted_jax._models.theory import TRUE, Theory
from lifted_jax._models.values import is_traced
from lifted_jax._odds.defined import acts_through_definitions, listed_true, rescored, world_of
from lifted_jax._odds.flips import JoinedFlips
from lifted_jax._rules.effects import Effects, World
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning


def log_odds(model: MLN, patterns: str | Iterable[str]) -> Floats:
    """The log-odds of atoms, given that the listed facts are true and all other atoms false.

    The result is a NumPy array with a row for each pattern, and a column for each constant of its variable, in the
    order of `model.domains`. It ranks candidates without inference. A listed atom gets the log-odds that it would
    have if it alone were unknown, and an atom with a `!` argument those against its rivals. Defined atoms follow from
    their rules. An entry is -inf or inf where hard formulas decide the atom, and NaN where they allow neither truth.

    Args:
        patterns: Atoms with one variable each, such as `Knows(Ann, x)`. The variables must have the same type.
    """
    if not isinstance(model, MLN):
        raise InputError(f"log_odds takes a Markov logic network, not {shown(model)}")
    if is_traced(model._parts()):
        raise InputError("log_odds cannot be traced; `score` and `Layer` are differentiable")
    theory, alike = model._theory, defaultdict(list)
    atoms, width = _parsed(patterns, theory)
    if len(atoms) * width > _limits.SAMPLED_STATES:
        cause = (
            f"these patterns have {len(atoms) * width:,} atoms, and the limit is {_limits.SAMPLED_STATES:,}"
        )
        raise LimitError(f"{cause}; ask for fewer at a time")
    for row, atom in enumerate(atoms):
        alike[atom.predicate, tuple(i for i, term in enumerate(atom.terms) if isinstance(term, str))].append(
            row
        )
    found = np.zeros((len(atoms), width))
    for (name, across), own in alike.items() if width else ():
        given = np.array(
            [[term for term in atoms[row].terms if isinstance(term, int)] for row in own], np.int64
        )
        _Patterns(model, name, across).fill(found, np.array(own), given)
    return found


def _parsed(patterns: str | Iterable[str], theory: Theory) -> tuple[list[Atom], int]:
    """The patterns, and the number of their variable's constants."""
    is_one = isinstance(patterns, str) or not isinstance(patterns, Iterable)
    atoms, kinds = [], {}
    for text in map(as_text, [patterns] if is_one else patterns):
        atom = parse_atom(text, theory)
        predicate, names = theory.predicates[atom.predicate], logic.free_variables(atom)
        axes = [axis for axis, term in enumerate(atom.terms) if isinstance(term, str)]
        if len(names) != 1:
            cause = f"a pattern needs one variable, as in Knows(Ann, x), and {shorten(text)} has {len(names)}"
            words = [(own, theory.positions[predicate.types[atom.terms.index(own)]]) for own in names]
            hints = (nearest(word, known) for word, known in words if len(word) > 2)
            advice = (
                "; a word that is a constant of the model is no variable" if atom.terms and not names else ""
            )
            raise InputError(cause + advice + next(filter(None, hints), ""))
        if predicate.lists:
            raise InputError(f"{atom.predicate} is always evidence; ask about {predicate.lists}")
        if len(axes) > 1 and set(axes) & set(predicate.exclusive):
            raise InputError(f"the variable of a `!` argument can stand only once in {shorten(text)}")
        for axis in axes:
            kinds.setdefault(predicate.types[axis], text)
        atoms.append(atom)
    if len(kinds) > 1:
        (one, first), (other, second), *_ = kinds.items()
        cause = f"the variable is of type {one} in {shorten(first)}, and of type {other} in {shorten(second)}"
        raise InputError(f"{cause}; the columns are one type's constants, so ask for each type apart")
    return atoms, sum(len(theory.domains[kind]) for kind in kinds)


class _Prepared:
    """What serves every call on one theory, whatever its weights. It must not refer to that theory."""

    def __init__(self, theory: Theory) -> None:
        positions = weight_positions(theory, HARD, multiplied=True)
        kept = [number for number, formula in enumerate(theory.formulas) if not formula.defines]
        formulas, atoms = [theory.formulas[number] for number in kept], world_of(theory, listed_true(theory))
        self.world = World(atoms, formulas, np.array(positions, np.int64)[kept])
        self.flips: dict[tuple[str, tuple[int, ...]], JoinedFlips] = {}

    @cached_property
    def templates(self) -> list[Template]:
        return list(
            templates_of(
                replace(self.world.atoms.theory, formulas=tuple(self.world.formulas)), Clock(math.inf)
            )
        )


_PREPARED: dict[int, _Prepared] = {}  # by identity, since a theory's hash reads all of its facts


def _prepared(theory: Theory) -> _Prepared:
    """Only the latest theory's is kept, and only while that lives."""
    if (found := _PREPARED.get(id(theory))) is None:
        _PREPARED.clear()
        found = _PREPARED[id(theory)] = _Prepared(theory)
        weakref.finalize(theory, _PREPARED.pop, id(theory), None)
    return found


class _Patterns:
    """The patterns of one predicate whose variable is on the axes `across`."""

    def __init__(self, model: MLN, name: str, across: tuple[int, ...]) -> None:
        theory = model._theory
        self.model, self.name, self.across, self.prepared = model, name, across, _prepared(theory)
        self.family = Family(theory.predicates[name], theory.shape(name), 0)
        self.down = [axis for axis in range(len(self.family.shape)) if axis not in across]
        self.width = self.family.shape[across[0]]
        self.weights = np.asarray(model._parts()[0], np.float64)
        self.is_rescored = acts_through_definitions(theory, name)

    def fill(self, found: Floats, rows: Ints, given: Ints) -> None:
        """Fills these rows of the result, for patterns that have these constants."""
        if self.name in self.model._theory.defined:
            for row, constants in zip(rows, given, strict=True):
                truths = self.prepared.world.atoms.relations[self.name].lookup(self._atoms(constants[None]))
                found[row] = np.where(truths == TRUE, np.inf, -np.inf)
            return
        exclusive = self.family.predicate.exclusive
        others = [i for i, axis in enumerate(self.down) if axis in exclusive]
        shape = [self.family.shape[self.down[i]] for i in others]
        states = math.prod(shape)
        self._check(len(rows), states)
        # Patterns that share their rules are put in one batch: those of a relation, whose type is the small one.
        by_size = sorted(range(len(self.down)), key=lambda i: -self.family.shape[self.down[i]])
        order = np.lexsort([np.arange(len(rows)), *given.T[by_size]])
        step = max(tuning.ODDS_BATCH_ATOMS // (states * self.width), 1)
        for batch in np.split(order, range(step, len(order), step)):
            rivals = np.repeat(given[batch], states, 0)
            rivals[:, others] = np.tile(grid(shape), (len(batch), 1))
            first, label = classes(rivals) if self.down else (np.zeros(1, int), np.zeros(len(rivals), int))
            effects = self._effects(rivals[first])
            if not exclusive:
                found[rows[batch]] = _of_truth(effects)[label]
                continue
            odds = _of_states(effects, label.reshape(len(batch), states), self.across[0] in exclusive)
            is_own = (rivals == np.repeat(given[batch], states, 0)).all(1)
            found[rows[batch]] = odds.reshape(len(rivals), self.width)[is_own]

    def _check(self, patterns: int, states: int) -> None:
        if states * self.width > _limits.LISTED_ATOMS:
            cause = f"a pattern of {self.name} has {states * self.width:,} atoms with their `!` rivals"
            raise LimitError(f"{cause}, and the limit is {_limits.LISTED_ATOMS:,}")
        if self.is_rescored and (count := patterns * states * self.width) > _limits.RESCORED_ATOMS:
            cause = (
                f"a definition reads {self.name}, so each of these {count:,} atoms needs a world of its own"
            )
            raise LimitError(f"{cause}, and the limit is {_limits.RESCORED_ATOMS:,}")

    def _atoms(self, given: Ints) -> Ints:
        atoms = np.zeros((len(given), self.width, len(self.family.shape)), np.int64)
        atoms[..., self.down], atoms[..., self.across] = given[:, None], np.arange(self.width)[:, None]
        return atoms.reshape(-1, atoms.shape[-1])

    def _effects(self, given: Ints) -> Effects:
        prepared, key, theory = self.prepared, (self.name, self.across), self.model._theory
        if self.is_rescored:
            effects = Effects((len(given), self.width), True)
            gains = rescored(self.model, prepared.templates, self.name, self._atoms(given), self.weights)
            effects.score, broken = gains.T.reshape(2, len(given), self.width)
            effects.broken, effects.mended = broken.clip(0), (-broken).clip(0)
        else:
            if key not in prepared.flips:
                prepared.flips[key] = JoinedFlips(prepared.world, self.family, self.across)
            effects = prepared.flips[key].effects(given, self.weights)
        if (soft := theory.soft_atoms.get(self.name)) is not None:
            rows = find_rows(given, soft[:, self.down]) if self.down else np.zeros(len(soft), int)
            columns = soft[:, self.across]
            kept = (rows >= 0) & (columns == columns[:, :1]).all(1)
            effects.score[rows[kept], columns[kept, 0]] += np.asarray(self.model._log_odds[self.name])[kept]
        return effects


def _of_truth(effects: Effects) -> Floats:
    """The log-odds of Boolean atoms."""
    broken, mended = effects.broken > 0, effects.mended > 0
    if not (broken.any() or mended.any()):
        return effects.score
    return np.select([broken & mended, broken, mended], [np.nan, -np.inf, np.inf], effects.score)


def _of_states(effects: Effects, rows: Ints, is_across: bool) -> Floats:
    """The log-odds of each state of some variables against their other states.

    The states are on the second axis of `rows`, and also across the columns if `is_across`.
    """
    arrays = np.broadcast_arrays(effects.score, effects.broken, effects.mended)
    shape = (len(rows), -1, 1) if is_across else (*rows.shape, -1)
    score, broken, mended = (array[rows].reshape(shape) for array in arrays)
    score = np.where((broken > 0) | (mended < mended.max(1, keepdims=True)), -np.inf, score)
    # Sums from both ends leave each state out with no subtraction, which would lose a likely state's rivals.
    padded = np.pad(score, ((0, 0), (1, 1), (0, 0)), constant_values=-np.inf)
    earlier = np.logaddexp.accumulate(padded, 1)[:, :-2]
    later = np.logaddexp.accumulate(padded[:, ::-1], 1)[:, ::-1][:, 2:]
    with np.errstate(invalid="ignore"):
        return score - np.logaddexp(earlier, later)
