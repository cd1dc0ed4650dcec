"""The interval that every run starts with. It takes time linear in the input, and nothing is compiled.

Each factor or formula lies between its least and its greatest value, and what is left is independent
variables. The score of any one world is a lower bound too.
"""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, find, join, runs, starts
from lifted_jax._errors import Contradiction, Refusal, unsatisfiable, within_limits
from lifted_jax._ground.grounding import unknown_variables
from lifted_jax._ground.scoring import graph_terms, network_terms, total
from lifted_jax._ground.terms import check_entries
from lifted_jax._lift.selection import Selection, Wanted
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.factor_graph import Cardinality, FactorGraph, Factors
from lifted_jax._models.mln import MLN
from lifted_jax._models.reals import count_ranges
from lifted_jax._models.theory import TRUE
from lifted_jax._numerics import MARGINAL_TOLERANCE, allowance, precision
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust, one_hot
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

FIRST_INTERVAL, FIRST_MOVES = "range", "moves"
FIRST_ANSWERS = None, FIRST_INTERVAL, FIRST_MOVES  # the sources of a side on which no method has yet worked
_SUMMING = 64  # roundings in NumPy's pairwise sums
_SCORING_SECONDS = 0.5  # at most, for the joins that score one world of a network
_MOST_FORMULAS = 1000  # for that to be tried
_MOST_CHOICES = 5_000_000  # atoms with a `!` argument, likewise


@dataclass(frozen=True, kw_only=True)
class FirstInterval(Solver[None]):
    role: ClassVar[Role] = Role.ALONE

    def step(self, state: None, work: Workspace, progress: Progress, clock: Clock) -> Step[None]:
        with clock.timing("structure"):
            model = work.model
            bounds = (
                _of_graph(model, work.task) if isinstance(model, FactorGraph) else _of_network(work, clock)
            )
        lower, upper = bounds.strict
        if (
            bounds.witness and not bounds.marginals and upper - lower <= precision(0.0)
        ):  # one world has all of Z
            bounds = replace(bounds, marginals=replace(bounds.witness, trust=Trust.EXACT))
        return Step(None, bounds, FIRST_INTERVAL, cost=1, done=True)


@dataclass(frozen=True, kw_only=True)
class FirstWorld(Solver[None]):
    """The sparsest world of a network with so many facts that any method takes seconds to look at them."""

    role: ClassVar[Role] = Role.ALONE
    name: str = FIRST_INTERVAL

    def step(self, state: None, work: Workspace, progress: Progress, clock: Clock) -> Step[None] | Refusal:
        own = Clock(min(tuning.RULE_MOVES_SHARE * clock.remaining, tuning.RULE_MOVES_SECONDS), now=clock.now)
        if progress.bounds.witness is None:
            with contextlib.suppress(OutOfTime, Contradiction), clock.timing("structure"):
                return Step(None, sparsest_world(work, own), FIRST_INTERVAL, done=True)
        return Refusal("its sparsest world adds nothing")


def opening(work: Workspace, clock: Clock) -> list[Solver]:
    return [FirstInterval(name=FIRST_INTERVAL)]


class OwnNumbers:
    """The names of a factor graph's variables, which keep their own numbers."""

    def variables(self, name: str | None, keys: Ints) -> Ints:
        return keys


def _of_graph(model: FactorGraph, task: str) -> Bounds:
    sizes = model.domain_sizes
    check_entries(float(sizes.sum()))
    first = starts(sizes)
    variable, state = runs(0, sizes)
    observed = model._observed.array[variable]
    fields = np.where((observed < 0) | (observed == state), 0.0, -np.inf)
    highest, lowest = [], []  # the entries of the factors that are not unary
    gains = 0.0
    unary_losses = 0.0
    repeats = 0  # the most unary tables on one variable
    for group in model.factors:
        rows = group._rows
        copies = group._count / max(len(rows), 1)
        gains += copies * rows.max(1).clip(0).sum()
        if isinstance(group, Factors) and group.scopes.shape[1] == 1:
            np.add.at(fields, first[group.scopes] + np.arange(rows.shape[1]), rows)
            repeats += int(np.unique(group.scopes, return_counts=True)[1].max(initial=0))
            unary_losses += copies * np.nan_to_num(rows.max(1), neginf=0.0).clip(None, 0).sum()
        else:
            highest.append(copies * rows.max(1))
            lowest.append(copies * rows.min(1))

    top = np.maximum.reduceat(fields, first[:-1]) if len(sizes) else np.zeros(0)
    high, low = (float(join(values, np.float64).sum()) for values in (highest, lowest))
    if high == -np.inf or (top == -np.inf).any():
        raise unsatisfiable()
    mass = np.exp(fields - top[variable])
    totals = np.bincount(variable, mass, len(sizes))
    maximised = np.full(len(sizes), task != "sum")
    if task == "mmap" and model._query:
        maximised = np.isin(np.arange(len(sizes)), model._query.array)
    independent = float((top + ~maximised * np.log(totals)).sum())

    def rounding(value: float) -> float:
        return allowance(_SUMMING + repeats, gains, value, float(sizes.sum()))

    layout = Layout(OwnNumbers(), first)
    accurate = not lowest and rounding(unary_losses) < MARGINAL_TOLERANCE
    marginals = Beliefs(layout, mass / totals[variable], FIRST_INTERVAL, Trust.EXACT) if accurate else None
    bounds = Bounds.above(independent + high, rounding(independent + high), FIRST_INTERVAL, marginals)
    is_top = fields == top[variable]
    best = state[is_top][starts(np.bincount(variable[is_top], minlength=len(sizes)))[:-1]]

    def witness(states: Ints) -> Beliefs:
        shown = states if task == "sum" else np.where(maximised, states, -1)
        return Beliefs(layout, one_hot(sizes, shown), FIRST_INTERVAL)

    if task != "map":
        chosen = witness(best) if task == "mmap" else None
        bounds = merge(
            bounds, Bounds.below(independent + low, rounding(independent + low), FIRST_INTERVAL, chosen)
        )
    world = _counted(model, best, fields, first)
    return merge(bounds, Bounds.below(*total(graph_terms(model, world)), FIRST_INTERVAL, witness(world)))


def _counted(model: FactorGraph, states: Ints, fields: Floats, first: Ints) -> Ints:
    """The states with each cardinality factor in turn given its best count, from its keenest variables."""
    states = states.copy()
    for factor in (group for group in model.factors if isinstance(group, Cardinality)):
        off, on = fields[first[factor.scope]], fields[first[factor.scope] + 1]
        order = np.argsort(off - on, kind="stable")
        by_count = np.append(0.0, np.cumsum(on[order])) + np.append(np.cumsum(off[order][::-1])[::-1], 0.0)
        states[factor.scope[order]] = np.arange(len(order)) < np.argmax(by_count + factor.log_values)
    observed = model._observed.array
    return np.where(observed < 0, states, observed)


def _of_network(work: Workspace, clock: Clock) -> Bounds:
    model, atoms = work.model, work.atoms
    assert isinstance(model, MLN) and atoms is not None
    theory = model._theory
    low, high = count_ranges(theory)
    ranges = np.append(work.values[:-2], work.values[: len(low)] * low)
    ranges[: len(high)] *= high
    constant = float(work.values[-2])
    gains = float(ranges.clip(0).sum())

    # The evidence can rule out states of a `!` argument, so only Boolean atoms add to the lower bound.
    summed = [name for name in theory.predicates if work.task != "map"]
    most = sum(
        unknown_variables(atoms, name) * math.log(max(atoms.families[name].states, 1)) for name in summed
    )
    least = math.log(2) * sum(
        atoms.unknown_count(name) for name in summed if not theory.predicates[name].exclusive
    )

    def side(value: float) -> tuple[float, float, str]:
        return value, allowance(_SUMMING, gains + abs(constant), value, most), FIRST_INTERVAL

    bounds = Bounds.above(*side(constant + gains + most))
    if (
        work.task == "sum"
        and np.isfinite(ranges).all()
        and not any(formula.hard for formula in theory.formulas)
    ):
        return merge(bounds, Bounds.below(*side(constant + float(ranges.clip(None, 0).sum()) + least)))
    own = Clock(min(_SCORING_SECONDS, 0.1 * clock.limit), now=clock.now)
    try:
        scored = within_limits(sparsest_world, work, own)
    except (OutOfTime, Contradiction):
        return bounds
    return bounds if isinstance(scored, Refusal) else merge(bounds, scored)


class _Blocks:
    """Distributions by predicate: some for listed variables, and then one for all the others."""

    def __init__(self, atoms: Atoms, blocks: dict[str, tuple[Ints, Floats]]) -> None:
        self.atoms = atoms
        self.keys = {name: keys for name, (keys, _) in blocks.items()}
        tables = [table for _, table in blocks.values()]
        self.first_row = dict(zip(blocks, starts(np.array([len(table) for table in tables])), strict=False))
        self.layout = Layout(self, starts(join(np.full(len(table), table.shape[1]) for table in tables)))
        self.probabilities = join(tables, np.float64)

    def variables(self, name: str | None, keys: Ints) -> Ints:
        assert name is not None
        row = find(self.keys[name], keys)
        return self.first_row[name] + np.where(row < 0, len(self.keys[name]), row)

    def select(self, name: str, is_wanted: Wanted) -> Selection:
        wanted = is_wanted(self.first_row[name] + np.arange(len(self.keys[name]) + 1))
        return Selection.with_rest(self.keys[name][wanted[:-1]], self.atoms.families[name].shape, wanted[-1])

    def beliefs(self) -> Beliefs:
        return Beliefs(self.layout, self.probabilities, FIRST_INTERVAL)


def sparsest_world(work: Workspace, clock: Clock) -> Bounds:
    """The score of the world in which no unknown atom is true, but for the first choice of each `!` argument."""
    model, atoms = work.model, work.atoms
    assert isinstance(model, MLN) and atoms is not None
    theory = model._theory
    choices = sum(theory.size(name) for name, predicate in theory.predicates.items() if predicate.exclusive)
    if len(theory.formulas) > _MOST_FORMULAS or choices > _MOST_CHOICES:
        return Bounds()
    true_atoms, blocks = {}, {}
    for name, predicate in theory.predicates.items():
        family = atoms.families[name]
        chosen = np.zeros((0, len(family.shape)), np.int64)
        if predicate.exclusive:
            open_atoms = atoms.unknown(name)
            chosen = open_atoms[classes(family.locate(open_atoms)[0])[0]]
        facts = theory.facts.get(name)
        true_atoms[name] = np.concatenate([chosen, facts.atoms[facts.status == TRUE]]) if facts else chosen

        chosen_keys, chosen_states = family.locate(chosen)
        pinned = atoms.pinned[
            (family.first_key <= atoms.pinned) & (atoms.pinned < family.first_key + family.count)
        ]
        keys = np.union1d(chosen_keys, pinned)
        states = np.zeros(len(keys) + 1, np.int64)
        states[find(keys, chosen_keys)] = chosen_states
        if work.task == "mmap" and name not in work.maximised_predicates:
            states[np.append(~np.isin(keys, pinned), True)] = -1
        blocks[name] = keys, one_hot(np.full(len(states), family.states), states).reshape(len(states), -1)
    score = total([network_terms(model, true_atoms, clock)])
    return Bounds.below(*score, FIRST_INTERVAL, _Blocks(atoms, blocks).beliefs())
