"""The expected number of a formula's true groundings, bounded by the convexity of ln Z.

Give the formula a further weight t. Then ln Z is convex in t, and its slope at 0 is the expectation. So that lies
between the slopes of the chords to -t and to t, whose ends are bounded from above and whose middle from below.
"""

import contextlib
import math
from typing import Any, NamedTuple

from lifted_jax._errors import Refusal, within_limits
from lifted_jax._formats.mln.query import parse_formula
from lifted_jax._models import logic
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.logic import Atom, Not
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._models.queried import instances
from lifted_jax._models.theory import Formula
from lifted_jax._numerics import ROUNDING, precision
from lifted_jax._queries.answer import Answer, narrowed
from lifted_jax._queries.cases import Interval
from lifted_jax._queries.components import split
from lifted_jax._queries.estimates import Counted, sampled_count
from lifted_jax._queries.events import with_formula
from lifted_jax._queries.probability import check_satisfiable, given_model, probability
from lifted_jax._queries.runs import Runs, without_masks
from lifted_jax._runtime.clock import OutOfTime
from lifted_jax._solve.result import Result

_GAP = 1e-6  # nats, at which a run on ln Z stops
_TIGHT = 1e-3  # nats. Then the chords are nearer the slope than an estimate would be
_ROUNDS = 5
_LARGEST_WEIGHT = 40.0  # on the count, past which it is at its least or its most


def expectation(
    model: Model,
    formula: Any,
    given: Any = None,
    *,
    method: Any = None,
    time_limit: float = 60.0,
    seed: int = 0,
) -> Answer:
    """The expected number of a formula's true groundings: guaranteed `lower` and `upper`, and an `estimate` or None.

    Args:
        formula: Such as `"Smokes(x) ^ Cancer(x)"`. An event has one grounding, so it gives its probability.
        given: As for `probability`, and so are the other options.
    """
    runs = Runs.of(model, method, time_limit, seed)
    counted = None if isinstance(model, FactorGraph) else parse_formula(formula, model._theory, "the formula")
    if counted is None or all(name[0] == "@" for name in counted.free):
        return probability(model, formula, given, method=method, time_limit=time_limit, seed=seed)
    with given_model(model, given) as case:
        own, rest = split(case, logic.atoms(counted.tree))
        check_satisfiable(rest, runs)
        return without_masks(own, runs.clock, lambda hardened: _by_chords(hardened, counted, runs))


def _guess(model: MLN, formula: Formula, base: Result, runs: Runs) -> Counted:
    """The mean and the variance of the count. A literal's are from its marginals, as if they were independent."""
    atom = formula.tree.body if isinstance(formula.tree, Not) else formula.tree
    is_literal = isinstance(atom, Atom) and set(logic.free_variables(atom)) == formula.free
    if not (is_literal and atom.predicate in model._theory.predicates):  # pyright: ignore
        return sampled_count(model, formula, runs)
    marginals = base.marginals if base.exact and base.marginals is not None else runs.marginals(model)
    index = marginals._index
    true = marginals._read(index.of_atoms(atom.predicate, instances(index.atoms, atom)))  # pyright: ignore
    return Counted((true if formula.tree is atom else 1 - true).sum(), float(true @ (1 - true)))


class Chords(NamedTuple):
    """What two runs at opposite weights show.

    Attributes:
        slope: Of the chord between their upper bounds.
        slack: The mean width of their intervals on ln Z, or that at 0 if it is more.
        bend: How far their upper bounds are, in all, above twice that at 0.
    """

    lower: float
    upper: float
    slope: float
    slack: float
    bend: float


def _chords(model: MLN, formula: Formula, weight: float, at_zero: Interval, runs: Runs) -> Chords:
    below, above = at_zero
    # At a small weight, even a crude method might come within the usual gap.
    gap = min(_GAP, 10 * (above - below))
    (left_low, left), (right_low, right) = (
        runs.part(share).log_partition(with_formula(model, formula, own), gap)._run.bounds.strict
        for own, share in ((-weight, 0.5), (weight, 1.0))
    )
    rounding = 4 * ROUNDING * max(map(abs, (left, below, right)))
    sides = (below - left - rounding) / weight, (right - below + rounding) / weight
    slack = (left - left_low + right - right_low) / 2
    slack = max(slack, above - below)
    return Chords(*sides, (right - left) / (2 * weight), slack, left + right - 2 * above)


def _by_chords(model: MLN, formula: Formula, runs: Runs) -> Answer:
    groundings = float(model._theory.groundings(formula))
    base = runs.part(0.25).log_partition(model, _GAP)
    at_zero = base._run.bounds.strict
    slack = at_zero[1] - at_zero[0] + ROUNDING
    tight = max(_TIGHT, 10 * precision(at_zero[1]))
    found: list[Chords] = []
    interval = 0.0, groundings
    estimate, variance, error, weight = None, groundings / 4, None, math.inf
    for _ in range(_ROUNDS):
        is_loose = not slack <= tight
        if is_loose and estimate is None:
            with contextlib.suppress(OutOfTime):
                share = 0.5 if math.isfinite(slack) else 1.0  # with no interval there will be no chords
                guess = within_limits(_guess, model, formula, base, runs.part(share))
                if not isinstance(guess, Refusal):
                    estimate, variance, error = guess
        # The chords differ by about 2 slack / t + variance × t, which is least here.
        last, weight = weight, min(math.sqrt(2 * slack / max(variance, 1e-300)), _LARGEST_WEIGHT)
        is_late = last < math.inf and runs.clock.remaining < 0.1 * runs.clock.limit
        if last / 2 <= weight <= 2 * last or is_late or not math.isfinite(at_zero[1] - at_zero[0]):
            break
        # The formula may prove to make the model harder, and then a larger weight will need time too.
        found.append(_chords(model, formula, weight, at_zero, runs.part(1.0 if is_loose else 0.5)))
        slack = max(slack, found[-1].slack)
        interval = narrowed(interval, found[-1][:2], "the chords of ln Z", precision(groundings))
        if math.isfinite(slack + found[-1].bend):
            # A bend that is lost in the slack shows only that the weight can be much larger.
            variance = min(max(found[-1].bend, slack / 50) / weight**2, groundings**2 / 4)
    # A chord between loose bounds says nothing of the slope.
    if estimate is None and (close := [chords for chords in found if chords.slack <= tight]):
        estimate = min(close, key=lambda chords: chords.upper - chords.lower).slope
    if interval[0] == interval[1]:
        return Answer.within(interval[0], *interval)
    return Answer.within(estimate, *interval, error)
