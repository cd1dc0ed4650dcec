"""The graph of a model, given its evidence."""

import itertools
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Ints, classes, find, join, runs, starts, unique
from lifted_jax._errors import LimitError
from lifted_jax._ground.clauses import Grounder
from lifted_jax._ground.graph import COUNTS, Graph
from lifted_jax._ground.terms import NOTHING, OBSERVED, Terms, collapse, count_terms, merge
from lifted_jax._models.atoms import Atoms, Family
from lifted_jax._models.factor_graph import Cardinality, FactorGraph
from lifted_jax._models.model import Model, model_values, value_count
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Theory
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import check_time_for

_SORTING_COST = 8  # of one number, in entries of elimination


def ground(
    model: Model, atoms: Atoms | None, clock: Clock, by_value: bool = False, lookups: bool = False
) -> Graph:
    """The model's ground graph.

    With `by_value`, a factor graph's equal numbers share one form. With `lookups`, recursive rules become functions
    that only a program can take, since they would be too large as tables.
    """
    if isinstance(model, FactorGraph):
        return _ground_factor_graph(model, by_value, clock)
    atoms = atoms or Atoms(model._theory)
    hard = value_count(model) - 1
    grounder = Grounder(atoms, hard, clock)
    grounder.lookups = lookups
    grounder.add_formulas(
        zip(atoms.theory.formulas, weight_positions(atoms.theory, hard, multiplied=True), strict=True)
    )
    terms = [*grounder.terms, *evidence_terms(atoms, hard)]
    return theory_graph(atoms, terms, listed_keys([atoms.pinned], terms, clock), hard + 1, {}, clock)


def ground_tables(model: FactorGraph, clock: Clock) -> Graph:
    """The ground graph without its cardinality factors. Its forms are still over all the model's values."""
    return _ground_factor_graph(model, False, clock, with_counts=False)


def _ground_factor_graph(model: FactorGraph, by_value: bool, clock: Clock, with_counts: bool = True) -> Graph:
    positions = np.arange(value_count(model))
    check_time_for(_SORTING_COST * len(positions), clock)
    if by_value:
        # A file has no way to say that two tables are the same one.
        first, label = classes(model_values(model))
        positions = first[label]
    observed, terms = model._observed.array, []
    counts = defaultdict(list)  # by the number of unobserved variables
    ends = np.cumsum([table.size for table in model.tables], dtype=np.int64)
    for factors, entries in zip(model.factors, np.split(positions, ends), strict=False):
        clock.check()
        if isinstance(factors, Cardinality):
            states = observed[factors.scope]
            free = factors.scope[states < 0]
            counts[len(free)].append((entries[(states == 1).sum() :][: len(free) + 1], free))
        elif len(factors.scopes):
            tables = entries.reshape(-1, *factors._shape)
            states = observed[factors.scopes]  # where nothing is observed this is -1, which is OWN_STATE
            keys = np.where(states < 0, factors.scopes, OBSERVED)
            table, ones = np.arange(len(keys)) % len(tables), np.ones(len(keys))
            terms += collapse(Terms(tables, table, ones, keys, states, tables.shape[1:]), clock=clock)
    for alike in counts.values() if with_counts else ():
        tables, keys = map(np.array, zip(*alike, strict=True))
        terms += count_terms(tables, np.arange(len(keys)), np.ones(len(keys)), keys)
    keys = np.flatnonzero(observed < 0)
    return merge(terms, keys, model.domain_sizes[keys], np.ones(len(keys)), 0 * keys, len(positions), clock)


def weight_positions(theory: Theory, hard: int, *, multiplied: bool = False) -> list[int]:
    """The position of each formula's weight among the model's values.

    Whatever scores formulas starts here. So a multiplier cannot be overlooked: a theory with one is refused,
    unless the caller says with `multiplied` that it applies them.
    """
    if theory.is_multiplied and not multiplied:
        raise LimitError("this method takes no formula that is multiplied by a real predicate")
    soft = itertools.count()
    return [hard if formula.hard else next(soft) for formula in theory.formulas]


def soft_positions(theory: Theory) -> dict[str, Ints]:
    """The positions of each predicate's soft evidence among the model's values."""
    names = sorted(theory.soft_atoms)
    first = starts(np.array([len(theory.soft_atoms[name]) for name in names], np.int64))
    first += sum(not formula.hard for formula in theory.formulas)
    return {name: np.arange(first[i], first[i + 1]) for i, name in enumerate(names)}


def evidence_terms(atoms: Atoms, hard: int, without: Collection[str] = ()) -> list[Terms]:
    """Soft evidence, and the states of `!` arguments that the evidence rules out, `without` some predicates'."""
    theory, terms = atoms.theory, []
    constants = [np.array([hard - 1])]

    def add_unary(family: Family, listed: Ints, positions: Ints, truth: int = TRUE) -> None:
        keys, states = family.locate(listed)
        distinct, table = np.unique(positions, return_inverse=True)
        tables = np.where(np.arange(2) == truth, distinct[:, None], NOTHING)
        unary = Terms(tables, table, np.ones(len(keys)), keys[:, None], states[:, None], (family.states,))
        terms.extend(collapse(unary, family.predicate.place))

    for name, positions in soft_positions(theory).items():
        if name in without:
            continue
        listed = theory.soft_atoms[name]
        status = atoms.relations[name].lookup(listed)
        scored_if = np.where(theory.soft_negated.get(name, np.zeros(len(listed), bool)), FALSE, TRUE)
        constants.append(positions[status == scored_if])
        for truth in (TRUE, FALSE) if name in theory.soft_negated else (TRUE,):
            chosen = (status == UNKNOWN) & (scored_if == truth)
            add_unary(atoms.families[name], listed[chosen], positions[chosen], truth)
    for name, family in atoms.families.items():
        if family.predicate.exclusive and name not in without:
            relation = atoms.relations[name]
            keys = np.unique(family.locate(relation.exceptions)[0])
            owner, states = runs(0, np.full(len(keys), family.states))
            listed = family.atoms(keys[owner], states)
            status = relation.lookup(listed).reshape(len(keys), family.states)
            denied = ((status == FALSE) & (status == UNKNOWN).any(1, keepdims=True)).ravel()
            add_unary(family, listed[denied], np.full(denied.sum(), hard))
    positions = join(constants)
    return [*terms, Terms.constants(positions, np.ones(len(positions)))]


def unknown_variables(atoms: Atoms, name: str) -> int:
    """How many of a predicate's variables the evidence leaves undecided."""
    family, relation = atoms.families[name], atoms.relations[name]
    if not family.predicate.exclusive:
        return atoms.unknown_count(name)
    if relation.default == UNKNOWN:
        return family.count - int((relation.status == TRUE).sum())
    return len(unique(family.locate(atoms.unknown(name))[0]))


def listed_keys(held: list[Ints], terms: list, clock: Clock) -> Ints:
    """The keys that are held or are in a term."""
    keys = list(held)
    for term in terms:
        clock.check()
        keys.append(unique(term.keys))
    return unique(join(keys))


def theory_graph(
    atoms: Atoms, terms: list, keys: Ints, value_count: int, rests: dict[str, Ints], clock: Clock
) -> Graph:
    """The graph of a theory's terms. A predicate's variables that are not in `keys` become one variable.

    Its key follows all atoms'. The predicates in `rests` have several, with those keys, which come last of all.
    """
    families, names = list(atoms.families.values()), list(atoms.families)
    if len(keys) > _limits.VARIABLES:
        raise LimitError(f"the model has {len(keys):,} unknown atoms, and the limit is {_limits.VARIABLES:,}")
    kinds = np.searchsorted([family.first_key + family.count for family in families], keys, "right")
    touched = np.bincount(kinds, minlength=len(families))
    untouched = [0 if n in rests else unknown_variables(atoms, n) - touched[i] for i, n in enumerate(names)]
    free = np.flatnonzero(untouched)
    end = np.searchsorted(keys, atoms.end_key)
    copies = np.insert(np.ones(len(keys)), end, np.array(untouched)[free])
    copies = np.append(copies, np.zeros(sum(map(len, rests.values()))))
    keys = join([np.insert(keys, end, atoms.end_key + free), *rests.values()])
    kinds = join([np.insert(kinds, end, free), *(np.full(len(rests[n]), names.index(n)) for n in rests)])
    sizes = np.array([*(family.states for family in families), 2])[kinds]
    # The parts of an expression are the only added variables that can have many states.
    sized = (term for term in terms if isinstance(term, Terms) and term.kind not in COUNTS)
    for term in (term for term in sized if set(term.sizes) - {2}):
        added = term.keys >= atoms.end_key
        sizes[find(keys, term.keys[added])] = np.broadcast_to(term.sizes, added.shape)[added]
    kinds = np.where((kinds == len(families)) & (sizes != 2), kinds + sizes, kinds)
    return merge(terms, keys, sizes, copies, kinds, value_count, clock)


def variables_of(graph: Graph, atoms: Atoms, name: str, keys: Ints) -> Ints:
    """The graph's variable for each of a predicate's unknown keys."""
    variables = find(graph.keys, keys)
    untouched = find(graph.keys, np.array(atoms.end_key + list(atoms.families).index(name)))
    return np.where(variables < 0, untouched, variables)
