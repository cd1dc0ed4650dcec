"""A model as its unary part and the best value of its other rules, less a penalty on some of their groundings.

A rule's penalties are on its false cases where its weight is positive or hard, and on its true cases where that is
negative. Leaving any of them out can only raise a world's score.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Bools, Floats, Ints, classes, find, find_rows, ravel, totals
from lifted_jax._errors import LimitError
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING
from lifted_jax._rules.likely import Chances, Factor, Search
from lifted_jax._rules.model import Conjunction, Rule, RuleModel
from lifted_jax._rules.tying import Numbers, Tying
from lifted_jax._rules.unary import SUM_ROUNDINGS
from lifted_jax._runtime.clock import Clock

_EFFORT = 20_000_000  # rows of joins in one search, by default: a few seconds


class Groundings(NamedTuple):
    """Ground conjunctions, one a row, each of which takes its cost off the score of a world where it holds.

    A literal says whether a variable is in a state, which is 1 for a Boolean atom. No row has a literal that the
    evidence decides or that another implies, so a variable repeats only where several states of a `!` are denied.

    Attributes:
        variables: The keys of `Family.locate`, and then -1 as padding. Of two mirror images, the first stands for both.
        costs: They are positive, and inf for a hard rule. Rows with equal literals add up.
        masses: Under the beliefs by which they were found.
        identities: The number of the penalty, and then the constants of its variables.
    """

    variables: Ints
    states: Ints
    truths: Bools
    costs: Floats
    masses: Floats
    identities: Ints

    @property
    def size(self) -> int:
        return len(self.costs)

    def take(self, rows: Ints | Bools) -> "Groundings":
        return Groundings(*(own[rows] for own in self))

    def joined(self, *others: "Groundings") -> "Groundings":
        return Groundings(*map(np.concatenate, zip(self, *others, strict=True)))


class Penalty(NamedTuple):
    """One case of a rule, with a cost at some sorted flat `rows` of the variables that pick its weight.

    The costs count the groundings of the rule's other variables, which the case does not have.
    """

    rule: Rule
    case: Conjunction
    names: tuple[str, ...]
    rows: Ints
    costs: Floats


@dataclass(frozen=True, eq=False)
class Penalties:
    """Some of a model's rules and all its other formulas, as their `best` value less the rules' penalties.

    The other formulas have no penalties, so with any of them the score is only bounded from above.

    Attributes:
        allowance: The most that rounding has moved `best`, and the sums of repeated weights. A cost is accurate to
            `INPUT_ROUNDINGS` of its own size.
    """

    model: RuleModel
    penalties: tuple[Penalty, ...]
    best: float
    allowance: float

    @staticmethod
    def of(model: RuleModel, values: Floats, without: Collection[Rule] = ()) -> "Penalties":
        """The penalties of all rules but some, such as those of the unary part."""
        penalties, gains, roundings = [], [], 0.0
        for rule in (rule for rule in model.rules if rule not in without and all(rule.sizes.values())):
            shape = [rule.sizes[name] for name in rule.indexed]
            if math.prod(shape) > _limits.ATOM_KEYS:
                raise LimitError(f"the weights of {rule.text} and its like have too many places to number")
            flat = ravel(rule.rows, shape)
            first, label = classes(flat)
            weights = np.full(len(first), math.inf)
            if not rule.hard:
                stated, repeats = values[rule.positions], _groundings(rule, rule.indexed)
                weights = totals(label, stated, len(first))
                gains.append(weights.clip(0).sum() * repeats)
                roundings += np.abs(stated) @ (np.bincount(label) - 1)[label] * repeats
            for truth, chosen in (False, weights > 0), (True, weights < 0):
                for case in rule.cases[truth] if chosen.any() else ():
                    used = {*rule.indexed, *(term for each in case for term in each.terms)}
                    names = tuple(name for name in rule.sizes if name in used)
                    costs = np.abs(weights[chosen]) * _groundings(rule, names)
                    penalties.append(Penalty(rule, case, names, flat[first[chosen]], costs))
        domains = model.atoms.theory.domains
        for formula, position in model.others:
            count = math.prod(len(domains[formula.types[name]]) for name in formula.free)
            gains.append(max(values[position], 0.0) * count)
        best = math.fsum(gains)
        allowance = ROUNDING * (2 * roundings + (INPUT_ROUNDINGS + SUM_ROUNDINGS) * best)
        return Penalties(model, tuple(penalties), best, float(allowance))

    def none(self) -> Groundings:
        """No groundings, in arrays as wide as those that are found."""
        unknown = self.model.unknown
        width = max([1, *(sum(each.predicate in unknown for each in own.case) for own in self.penalties)])
        names = max((len(own.names) for own in self.penalties), default=0)
        keys, costs = np.zeros((0, width), np.int64), np.zeros(0)
        return Groundings(keys, keys, keys > 0, costs, costs, np.zeros((0, 1 + names), np.int64))

    def broken(
        self,
        tyings: Mapping[str, Tying],
        chances: Mapping[str, Numbers[Floats]],
        budget: int,
        clock: Clock,
        *,
        kept: Groundings | None = None,
        least: float = 1e-6,
        linear: bool = False,
        effort: int = _EFFORT,
        seed: int = 0,
    ) -> tuple[Groundings, bool]:
        """The groundings with the most mass × (1 − exp(−cost)), and whether they are all that have mass over `least`.

        Args:
            tyings: For each unknown predicate.
            chances: That their atoms are true. They must agree with the evidence, and be equal for mirror images.
            budget: The most groundings to give.
            clock: For its deadline.
            kept: Groundings that are not to be given again.
            least: A mass that does not count.
            linear: Whether the mass is that by which a linear program's solution breaks a grounding, 1 − Σ (1 − chance)
                over its literals, and not their product.
            effort: The most rows of joins to make, each penalty having an equal share of what is left.
            seed: For breaking ties.
        """

        @cache
        def chances_of(name: str, truth: bool) -> Chances:
            if name not in self.model.unknown:
                return Chances.known(self.model, name, truth)
            own = (np.asarray(each, np.float64) for each in chances[name])
            return Chances(tyings[name], Numbers(*(each if truth else 1 - each for each in own)), least)

        found, rng, floor, is_complete = [self.none()], np.random.default_rng(seed), 0.0, True
        seen = (found[0] if kept is None else kept).identities
        for number, penalty in enumerate(self.penalties):
            factors = [Factor(terms, chances_of(name, truth)) for name, terms, truth in penalty.case]
            share, most = effort // (len(self.penalties) - number), -math.expm1(-penalty.costs.max())
            search = Search(
                [*factors, *_weight_rows(penalty)],
                penalty.rule.sizes,
                linear,
                max(least, floor / most),
                share,
            )
            own = seen[seen[:, 0] == number]
            for rows, masses in search.chunks(rng, clock):
                new = self._resolved(number, rows, masses)
                found.append(new.take(find_rows(own, new.identities) < 0) if len(own) else new)
                if sum(each.size for each in found) > budget:
                    pool = Groundings.joined(*found)
                    merits = pool.masses * -np.expm1(-pool.costs)
                    order = np.argpartition(-merits, budget)
                    found, is_complete = [pool.take(order[:budget])], False
                    floor = max(floor, float(merits[order[budget]]) * (1 + 1e-9))
                    search.floor = max(least, floor / most)
            effort, is_complete = effort - share + search.effort, is_complete and search.is_complete
        return Groundings.joined(*found), is_complete

    def _resolved(self, number: int, rows: Bindings, masses: Floats) -> Groundings:
        """These groundings of a penalty, but for those that cannot hold."""
        model, none, (rule, case, names, weighted, costs) = self.model, self.none(), self.penalties[number]
        shape, possible = (none.variables.shape[1], len(rows)), np.ones(len(rows), bool)
        variables, states, truths = np.full(shape, -1), np.ones(shape, np.int64), np.ones(shape, bool)
        literals = [each for each in case if each.predicate in model.unknown]
        for place, (name, terms, truth) in enumerate(literals):
            atoms = rows.table(terms)
            if name in model.symmetric:
                atoms = np.column_stack([np.minimum(*atoms.T), np.maximum(*atoms.T)])
            keys, own = model.atoms.families[name].locate(atoms)
            status = model.relations[name].lookup(atoms)
            possible &= status != int(not truth)
            variables[place], states[place], truths[place] = (
                np.where(status == UNKNOWN, keys, -1),
                abs(own),
                truth,
            )
        for (i, first), (j, second) in itertools.combinations(enumerate(literals), 2):
            if first.predicate == second.predicate:
                shared = (variables[i] == variables[j]) & (variables[i] >= 0)
                same, rivals = shared & (states[i] == states[j]), shared & (states[i] != states[j])
                if first.truth != second.truth:
                    possible &= ~same
                    variables[j if first.truth else i, rivals] = -1
                else:
                    possible &= ~(rivals & first.truth)
                    variables[j, same] = -1
        padding = variables < 0
        states[padding], truths[padding] = 1, True
        order = np.argsort(np.where(padding, np.iinfo(np.int64).max, variables), axis=0, kind="stable")
        picked = find(weighted, ravel(rows.table(rule.indexed), [rule.sizes[name] for name in rule.indexed]))
        identities = rows.table([number, *names, *[0] * (none.identities.shape[1] - len(names) - 1)])
        variables, states, truths = (
            np.take_along_axis(own, order, 0).T for own in (variables, states, truths)
        )
        return Groundings(variables, states, truths, costs[picked], masses, identities).take(possible)


def _groundings(rule: Rule, bound: Sequence[str]) -> float:
    """The number of a rule's groundings for each choice of some of its variables."""
    return float(math.prod(size for name, size in rule.sizes.items() if name not in bound))


def _weight_rows(penalty: Penalty) -> Iterator[Factor]:
    """The rows that have a cost, as a relation to join."""
    if indexed := penalty.rule.indexed:
        shape = tuple(penalty.rule.sizes[name] for name in indexed)
        tying = Tying(shape, tuple(np.zeros(size, np.int64) for size in shape), penalty.rows)
        yield Factor(indexed, Chances(tying, Numbers(np.zeros(tying.cells), np.ones(len(penalty.rows))), 0.0))
