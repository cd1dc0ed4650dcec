"""Worlds drawn from a model."""

import contextlib
import math
import numbers
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Bools, Ints, classes
from lifted_jax._choosers import Random
from lifted_jax._errors import InputError, LimitError, Refusal, check_number, require, within_limits
from lifted_jax._formats.mln.query import as_text, parse_atom
from lifted_jax._methods.costs import is_quick_to_search
from lifted_jax._methods.exclusion.recognition import is_large_matching, is_matching
from lifted_jax._methods.messages.tables import is_large
from lifted_jax._methods.partitions.model import partition_model
from lifted_jax._methods.planner import Turn
from lifted_jax._methods.rules import stage as rules
from lifted_jax._methods.search.deriving import derivations, must_derive
from lifted_jax._models.atoms import OWN_STATE, Atoms
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.logic import Atom
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model, has_constraints
from lifted_jax._models.queried import free_shape, instances
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._queries.runs import Runs, in_time, without_masks
from lifted_jax._runtime.clock import OutOfTime
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.marginals import MissingKey
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._solve.solver import Method, Solver, Stage
from lifted_jax._worlds.chains import Draws
from lifted_jax._worlds.exact import exact_decoder
from lifted_jax._worlds.independent import independent_samples
from lifted_jax._worlds.matchings import matched_worlds
from lifted_jax._worlds.partitions import moved_worlds
from lifted_jax._worlds.paths import beam_samples
from lifted_jax._worlds.reading import Worlds, assignment_of, check_size, named

DEPENDENT = "beam", "gibbs", "tempered", "matching"
_GOOD_BEAM = 0.5  # of its samples count, so that chains could add little


class _Found(NamedTuple):
    """Samples, their source, and their effective count unless they are independent."""

    worlds: Worlds
    source: str
    effective: float | None = None


class Samples:
    """Worlds by name, as a result's `assignment` has one, with a first axis over the samples.

    Attributes:
        exact: Whether they are independent draws from the model itself.
        source: `exact`; `rounded`, where an exact method lost its precision; `beam`, `gibbs`, `tempered` or `matching`,
            whose samples depend on one another; or `marginals`, which draws each variable alone.
        effective_count: How many independent samples they are worth, as measured. It is their number if they are exact.
        log_weights: None, since each sample counts the same.
    """

    def __init__(
        self, model: Model, worlds: Worlds, count: int, source: str, effective: float | None = None
    ) -> None:
        self.effective_count = float(count if effective is None else effective)
        self.exact = source == "exact"
        self.source = source
        self.log_weights = None
        self._model = model
        self._worlds = worlds
        self._count = count
        self._read: dict[Atom, Ints] = {}

    @cached_property
    def _atoms(self) -> Atoms | None:
        return Atoms(self._model._theory) if isinstance(self._model, MLN) else None

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, key: Any) -> Ints:
        model, atoms = self._model, self._atoms
        try:
            if isinstance(model, FactorGraph):
                return self._labelled(model, model._variable(key))
            pattern = parse_atom(as_text(key), model._theory)
        except InputError as error:
            raise MissingKey(str(error)) from None
        assert atoms is not None
        if pattern not in self._read:
            truths = self._of_atoms(pattern.predicate, instances(atoms, pattern))
            self._read[pattern] = truths.reshape(self._count, *free_shape(atoms, pattern))
        return self._read[pattern]

    __iter__ = None  # or else Python would ask for the variables 0, 1, ... as if they were the samples

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Ints:
        """A factor graph's samples as an array, by sample and by variable."""
        if not isinstance(self._model, FactorGraph):
            raise InputError(
                "a Markov logic network has an array for each predicate; index the samples by name"
            )
        return np.asarray(self._of_variables(self._model, np.arange(len(self._model.domain_sizes))), dtype)

    def _of_variables(self, model: FactorGraph, variables: Ints) -> Ints:
        check_size(self._count, len(variables))
        observed = model._observed.array[variables]
        states = np.tile(observed.astype(np.int32), (self._count, 1))
        states[:, observed < 0] = self._worlds(None, variables[observed < 0])
        return states

    def _labelled(self, model: FactorGraph, variable: int) -> np.ndarray:
        """A variable's states, by their names if they have any."""
        states = self._of_variables(model, np.array([variable]))[:, 0]
        return (
            states if model._names.states is None else np.array(model._names.states[variable], object)[states]
        )

    def _of_atoms(self, name: str, rows: Ints) -> Ints:
        assert self._atoms is not None
        check_size(self._count, len(rows))
        status = self._atoms.relations[name].lookup(rows)
        truths = np.tile(status.astype(np.int32), (self._count, 1))
        keys, states = self._atoms.families[name].locate(rows[status == UNKNOWN])
        if len(keys):
            first, key = classes(keys)
            truths[:, status == UNKNOWN] = self._worlds(name, keys[first])[:, key] == np.where(
                states == OWN_STATE, 1, states
            )
        return truths

    def _holds(self, atom: Atom) -> Bools:
        """Whether a ground atom is true, or a variable has a state."""
        row = np.array([atom.terms], np.int64)
        if isinstance(self._model, FactorGraph):
            return self._of_variables(self._model, row[:, 0])[:, 0] == atom.terms[1]
        return self._of_atoms(atom.predicate, row)[:, 0] == 1

    def _listed(self) -> tuple[list[Any], Ints]:
        """The queried atoms or variables that are not evidence, and their states."""
        one = assignment_of(self._model, self._atoms, self._worlds, self.source)
        if isinstance(self._model, FactorGraph):
            variables = one._index.variables
            if self._model._names.states and len(variables):
                return list(one), np.column_stack([self._labelled(self._model, v) for v in variables])
            return list(one), self._of_variables(self._model, variables)
        parts = [self._of_atoms(*pair) for pair in one._index.queried.items()]
        return list(one), np.hstack([np.zeros((self._count, 0), np.int32), *parts])

    def to_pandas(self) -> Any:
        """A row for each sample, and a column for each queried atom or variable that is not evidence."""
        names, states = self._listed()
        return require("pandas", "plot").DataFrame(states, columns=names).rename_axis(index="sample")

    def __repr__(self) -> str:
        worth = f", worth {self.effective_count:,.0f} independent" * (self.source in DEPENDENT)
        return f"Samples({self._count:,} from {self.source}{worth})"


def sample(
    model: Model, count: int, *, method: Any = None, time_limit: float = 60.0, seed: int = 0
) -> Samples:
    """Worlds that keep the evidence and the hard constraints. They are exact wherever an exact method fits.

    Args:
        method: `Exact()` refuses a model that it cannot sample exactly. `Search()` goes straight to a beam. Any
            other gives the marginals for chains that need a start. The other options are those of `infer`.
    """
    runs = Runs.of(model, method, time_limit, seed)
    check_number("the number of samples", count, 1, numbers.Integral)
    check_size(count, 1)
    with in_time("no samples were ready in time; ask for fewer, or"):
        return drawn(model, int(count), runs)


def drawn(model: Model, count: int, runs: Runs) -> Samples:
    found = without_masks(model, runs.clock, lambda hardened: _worlds(hardened, count, runs))
    return Samples(model, found.worlds, count, found.source, found.effective)


class _RuleField(Method):
    """Mean field on contracted rules and no more, since the chains that start from it do the rest."""

    name = "auto"

    def stages(self) -> list[Stage]:
        return [
            lambda work, clock: [each for each in [rules.mean_field(work, clock)] if isinstance(each, Solver)]
        ]


def _on_rules(work: Workspace, count: int, runs: Runs) -> _Found | None:
    """Samples from chains on contracted rules, if the model has such rules and is too large to ground."""
    if not rules.suits(work, runs.clock) or work.groundable(runs.clock):
        return None
    from lifted_jax._methods.search.rule_sampler import rule_sampler  # needs JAX
    from lifted_jax._worlds.rule_chains import rule_samples

    if isinstance(sampler := rule_sampler(work, runs.clock), Refusal):
        return None
    variables = sum(math.prod(form.key_shape) for form in sampler.forms.values())
    # Without hard formulas, draws from the marginals can stand in for chains that lack the memory or the time.
    if has_constraints(work.model):
        check_size(count, variables)
    elif count * variables > _limits.SAMPLED_STATES:
        return None
    first = replace(runs, method=_RuleField()) if runs.method.name in ("auto", "search") else runs
    start = within_limits(first.part(0.3).marginals, work.model)
    marginals = None if isinstance(start, Refusal) else start._beliefs
    found = within_limits(rule_samples, sampler, work, count, marginals, runs.clock)
    if not isinstance(found, Refusal):
        return None if found is None else _Found(found[0], "gibbs", found[1])
    if marginals is None or has_constraints(work.model):
        raise LimitError(found.reason)
    return _Found(independent_samples(work, marginals, count), "marginals")


def _worlds(model: Model, count: int, runs: Runs) -> _Found:
    work, clock, chooser = Workspace(Problem(model, seed=runs.seed)), runs.clock, Random((runs.seed,))
    if runs.method.name != "search":
        # The later engines would list a large matching's exclusions.
        is_hopeless = runs.method.name != "exact" and is_large_matching(work, clock)
        decoder = exact_decoder(work, count, clock, [Turn.FIRST] if is_hopeless else tuple(Turn))
        if not isinstance(decoder, Refusal):
            return _Found(decoder.worlds(chooser, count), "exact" if decoder.exact else "rounded")
        if runs.method.name == "exact":
            raise decoder.error()
        if is_matching(work, clock) and (matched := matched_worlds(work, count, clock)):
            return _Found(matched[0], "matching", matched[1])
        if partitions := partition_model(work, clock):  # flips of single atoms cannot keep it transitive
            worlds, effective = moved_worlds(partitions, count, chooser, clock)
            return _Found(worlds, "gibbs", effective)
    if must_derive(work, clock):  # flips of single atoms cannot keep a fixed point
        if isinstance(deriving := derivations(work, clock), Refusal):
            raise deriving.error()
        check_size(count, len(deriving.graph.sizes))
        return _Found(
            named(deriving.ground, deriving.exact_worlds(count, work.rng(), clock), chooser), "exact"
        )
    if found := _on_rules(work, count, runs):
        return found
    # Draws from the marginals would break a hard formula, so then the model is grounded if it can be at all.
    if not (work.groundable(clock) or has_constraints(model)):
        return _Found(independent_samples(work, runs.marginals(model)._beliefs, count), "marginals")
    if not work.graph(clock).blocks:
        alone = runs.marginals(model)._beliefs
        return _Found(
            independent_samples(work, alone, count), "exact" if alone.trust == Trust.EXACT else "marginals"
        )
    check_size(count, len(work.graph(clock).sizes))
    (states, effective), source = _on_ground(work, count, runs)
    return _Found(named(work.ground(clock), states, chooser), source, effective)


def _on_ground(work: Workspace, count: int, runs: Runs) -> tuple[Draws, str]:
    """A beam's samples or those of chains, whichever are worth more. A large model's beam has one past."""
    clock, is_asked = runs.clock, runs.method.name == "search"
    searches = is_asked or (is_quick_to_search(work, clock) and not is_large(work, clock))
    paths, is_exact = (searches and beam_samples(work, count, clock)) or (None, False)
    if paths and is_exact:
        return paths, "exact"
    from lifted_jax._worlds.gibbs import gibbs_samples, refreshed  # needs JAX

    def guess() -> Beliefs | None:
        has_time = clock.remaining > min(tuning.ANNEALING_COMPILES)  # the messages behind it are compiled
        marginals = runs.guess(work.model, tuning.GUESS_SHARE) if has_time else None
        return None if marginals is None else marginals._beliefs

    if paths is None:
        found = gibbs_samples(work, count, guess, clock)
        assert found is not None
        return found
    if not is_asked and paths.effective < _GOOD_BEAM * count:
        with contextlib.suppress(OutOfTime):
            found = within_limits(gibbs_samples, work, count, None, clock.part(0.9))
            if found and not isinstance(found, Refusal) and found[0].effective > paths.effective:
                return found
    return paths._replace(states=refreshed(work, paths.states, clock)), "beam"
