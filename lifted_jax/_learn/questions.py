"""The questions that a model of rules over relations will be asked, answered by mean field as `infer` would."""

import math
from dataclasses import dataclass, replace

import jax
import numpy as np
from jax import Array

from lifted_jax._arrays import Floats, Ints, classes
from lifted_jax._errors import Refusal, accepted
from lifted_jax._learn.databases import Database
from lifted_jax._learn.problem import Training
from lifted_jax._methods.rules import stage
from lifted_jax._methods.rules.ascent import Ascent
from lifted_jax._methods.rules.mean_field import started
from lifted_jax._models.observing import facts_of, observed
from lifted_jax._models.theory import TRUE
from lifted_jax._rules.field import ByPredicate, RuleField, plan_field
from lifted_jax._rules.tying import dense_tyings
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace

FOLDS = 5  # One of so many parts of the facts is held out at a time.
_STEPS = 6  # of mean field between looks at its residual
_ROUNDS, _WORK = (6, 40), 1e9  # The most looks are between these, as far as so many multiplications allow.
_SETTLED = 0.5  # nats of residual


def _counts(field: RuleField, values: Array, chances: ByPredicate) -> Array:
    known = {name: field.predicates[name].observed(own) for name, own in chances.items()}
    return jax.grad(field.expected)(values, known)


@dataclass(frozen=True, eq=False)
class Question:
    """A database with some of its atoms unknown, which counts so many times, and mean field's latest answer to it."""

    database: Database
    work: Workspace
    repeats: float
    ascent: Ascent

    def _weighted(self, weights: Floats) -> Ascent:
        values = np.append(weights, np.asarray(self.ascent.values)[len(weights) :])
        scale = float(np.abs(values[:-2]).max(initial=1.0))
        return replace(self.ascent, values=engine.upload(values), scale=scale, value=-math.inf, done=False)

    def _settled(self, ascent: Ascent, clock: Clock) -> "Question":
        rounds, most = 0, np.clip(_WORK / (_STEPS * ascent.work), *_ROUNDS)
        while not ascent.done and rounds < most:
            clock.check()
            rounds += not (ascent.penalties or ascent.couplings)
            ascent = ascent.advanced(clock, _STEPS)
            if rounds and ascent.residual < _SETTLED:
                break
        return replace(self, ascent=ascent)

    def begun(self, weights: Floats, start: int, clock: Clock) -> "Question":
        """The answer from one of the starts that `infer` tries."""
        ascent = self._weighted(weights)
        return self._settled(started(ascent, ascent.unary(clock), start, self.work, clock), clock)

    def followed(self, weights: Floats, clock: Clock) -> "Question":
        """The answer for other weights, from this one."""
        return self._settled(self._weighted(weights), clock)

    @property
    def value(self) -> float:
        """Mean field's ln Z, with the repeats."""
        return self.repeats * (self.ascent.value + float(self.work.values[-2]))

    def counts(self, count: int, clock: Clock, is_empty: bool = False) -> Floats:
        """The expected counts of the first formulas, or their counts where no unknown atom is true."""
        chances = jax.tree.map(np.zeros_like, self.ascent.chances) if is_empty else self.ascent.chances
        return (
            self.repeats * engine.run(clock, _counts, self.ascent.whole, self.ascent.values, chances)[:count]
        )

    def true_atoms(self, name: str) -> float:
        own = self.ascent.chances.get(name)
        return 0.0 if own is None else self.repeats * float(own.tied.sum())

    def error(self, name: str) -> float:
        """The squared distance of a predicate's marginals from the database, but for a constant."""
        if (own := self.ascent.chances.get(name)) is None:
            return 0.0
        return float(np.square(own.tied).sum() - 2 * own.tied[*true_facts(self.database, name).T].sum())


def has_rules(training: Training) -> bool:
    """Whether `infer` would contract the formulas on these data, with a number for each atom."""
    works, clock = [work for work, _ in training.free], training.clock
    if training.hidden or any(own.shares for own in training.examples):
        return False
    if not any(stage.suits(work, clock) or stage.is_middling(work, clock) for work in works):
        return False
    models = (work.rules(clock) for work in works)
    return all(not isinstance(model, Refusal) and stage.fits_densely(model) for model in models)


def is_completion(training: Training) -> bool:
    """Whether nothing is given to predict from, so that the use of the model is to complete some listed facts."""
    theory = training.model._theory
    used = {name for name, own in theory.predicates.items() if not own.function} - set(training.learned)
    frees = [own.free._theory for own in training.databases]
    is_given = any(
        len(rows)
        for own in frees
        for rows in (*(facts_of(own, name).atoms for name in used), *own.soft_atoms.values())
    ) or bool(theory.real)
    return bool(theory.query) and not is_given


def questions(
    training: Training, with_facts: bool, held: int | None = None, repeats: float = 1.0
) -> list[Question]:
    """A question for each database, not yet answered.

    Its predicted atoms are unknown but, `with_facts`, for the true ones outside the fold that is `held` out.
    """
    rng, clock, found = np.random.default_rng(training.seed), training.clock, []
    for database in training.databases:
        theory = database.free._theory
        for name in training.learned if with_facts else ():
            rows = true_facts(database, name)
            rows = rows[_folds(rows, rng) != held]
            theory = observed(theory, name, rows, np.full(len(rows), TRUE))
        [(work, _)] = training.workspaces([(database.free._with(_theory=theory), 1)])
        model = accepted(work.rules(clock))
        planned = plan_field(model, dense_tyings(model), clock)
        found.append(Question(database, work, repeats, accepted(Ascent.of(planned, work.values, clock))))
    return found


def true_facts(database: Database, name: str) -> Ints:
    facts = facts_of(database.world._theory, name)
    return facts.atoms[facts.status == TRUE]


def _folds(rows: Ints, rng: np.random.Generator) -> Ints:
    """The fold of each fact. In a symmetric relation a fact would give its mirror image away, so they share one."""
    if rows.shape[1] == 2 and len(classes(np.vstack([rows, rows[:, ::-1]]))[0]) == len(rows):
        rows = np.sort(rows, 1)
    first, label = classes(rows)
    return (rng.permutation(len(first)) + rng.integers(FOLDS))[label] % FOLDS
