"""Estimates that need no narrow interval: from marginals by the chain rule, or from samples."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._errors import Contradiction
from lifted_jax._ground.scoring import network_counts
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.logic import Atom, Tree
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._models.theory import Formula
from lifted_jax._queries.cases import Interval, Path, as_tree, by_chain_rule, questions
from lifted_jax._queries.events import conditioned, event_of
from lifted_jax._queries.runs import Runs
from lifted_jax._queries.samples import Samples, drawn
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.marginals import Marginals

_SAMPLES = 20, 2000  # the fewest and the most
_SAMPLED_STATES = 5_000_000  # in all the samples, so that a large model gets fewer
_FEWEST_COUNTED = 4  # worlds, even if the time is up


def marginals_of(marginals: Marginals, atoms: list[Atom]) -> Floats:
    """The marginals of ground atoms of one predicate, or of states of one variable."""
    index, rows = marginals._index, np.array([atom.terms for atom in atoms], np.int64)
    if index.atoms:
        return marginals._read(index.of_atoms(atoms[0].predicate, rows))
    return marginals._read(index.of_variables(rows[:1, 0]))[rows[:, 1]]


def chained_estimate(model: Model, tree: Tree, runs: Runs) -> float:
    """A run for each of the chain rule's questions. So atoms that are neighbours keep their correlation."""
    left = questions(tree) or 1

    def ask(atom: Atom, path: Path) -> Interval:
        nonlocal left
        left -= 1
        try:
            marginals = runs.part(1 / (left + 1)).marginals(conditioned(model, event_of(as_tree(path))))
        except Contradiction:
            if not path:
                raise
            return 0.0, 0.0  # an earlier estimate gave a little to what cannot be
        estimate = float(marginals_of(marginals, [atom])[0])
        return estimate, estimate

    return by_chain_rule(tree, ask)[0]


def sample_count(model: Model) -> int:
    """How many samples of a model are quick to draw."""
    if isinstance(model, FactorGraph):
        size = len(model.domain_sizes)
    else:
        size = sum(map(Atoms(model._theory).unknown_count, model._theory.predicates))
    return int(np.clip(_SAMPLED_STATES // max(size, 1), *_SAMPLES))


class Counted(NamedTuple):
    """The mean and the variance of a count, and the mean's standard error if it is from samples."""

    mean: float
    variance: float
    error: float | None = None


def standard_error(variance: float, effective: float) -> float:
    """The error of a count's mean. It is not 0 where all the samples agree, since the next might not."""
    return math.sqrt(max(variance, 1 / (effective + 3)) / effective)


def sampled_count(model: Model, formula: Formula, runs: Runs) -> Counted:
    """The formula's true groundings, over as many samples as there is time to count."""
    samples = drawn(model, sample_count(model), runs.part(0.7))
    counts = _counts(model, formula, samples, runs)
    mean, variance = float(counts.mean()), float(counts.var())
    if samples.source == "marginals":  # which lack the correlations, so their spread is not the error
        return Counted(mean, variance)
    return Counted(mean, variance, standard_error(variance, min(samples.effective_count, len(counts))))


def _counts(model: Model, formula: Formula, samples: Samples, runs: Runs) -> Floats:
    if isinstance(model, FactorGraph):
        return 1.0 * logic.truths(formula.tree, samples._holds)
    theory = replace(model._theory, formulas=(replace(formula, hard=False),), soft_atoms={}, soft_negated={})
    atoms = Atoms(theory)
    used = {atom.predicate for atom in logic.atoms(formula.tree)} & theory.predicates.keys()
    truths = {name: samples[name] for name in used if atoms.unknown_count(name)}
    counter, counts = MLN(np.ones(1), {}, theory), []
    for world in range(len(samples)):
        if world >= _FEWEST_COUNTED and runs.clock.remaining <= 0:
            break
        true_atoms = {name: np.argwhere(truth[world]) for name, truth in truths.items()}
        counts.append(network_counts(counter, true_atoms, Clock(np.inf))[0, 0])
    return np.array(counts)
