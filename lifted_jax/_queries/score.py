"""The score of one world."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax import _limits
from lifted_jax._arrays import Floats, ravel
from lifted_jax._autodiff.precision import split_values
from lifted_jax._errors import Contradiction, InputError, LimitError, shown
from lifted_jax._formats.data import as_array
from lifted_jax._formats.mln.query import as_text, parse_atom
from lifted_jax._formats.tables import is_frame
from lifted_jax._ground.grounding import soft_positions, weight_positions
from lifted_jax._ground.scoring import graph_terms, network_counts
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.bindings import UNBOUND
from lifted_jax._models.definitions import head_and_body, heads, strata
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.logic import EQUALS, Atom, Count, Exists, Iff, Not, Or, Tree
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model, check_model
from lifted_jax._models.names import as_number, has_numbers
from lifted_jax._models.theory import TRUE, UNKNOWN, Formula, Theory
from lifted_jax._models.values import is_traced
from lifted_jax._queries.contracted import Contracted
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.marginals import Assignment, Marginals


def score(model: Model, world: Any) -> Array:
    """The sum of weight × true groundings, or of log tables. It is differentiable in the model.

    A world that breaks a hard constraint or the evidence scores -inf.

    Args:
        world: A result's `assignment`. For an MLN, also a mapping from predicates to arrays or
            Series of truths, or from atoms to truths; what the evidence decides may be left out. For a factor
            graph, also an array with the position of each variable's state, or a mapping or Series of
            states, which is read as evidence is.
    """
    check_model(model)
    if isinstance(model, FactorGraph):
        return _score_graph(model, world)
    atoms = Atoms(model._theory)
    arrays = _arrays(model, atoms, world)
    if is_traced(arrays):
        return _score_traced(model, atoms, arrays)
    values, low = split_values(model)
    try:
        counts = _counts(model, atoms, arrays)
    except Contradiction:
        return 0 * values.sum() - jnp.inf
    total = jnp.sum(jnp.asarray(counts[:-1], values.dtype) * (values + low))
    return total - jnp.inf if counts[-1] else total


def _score_graph(model: FactorGraph, world: Any) -> Array:
    sizes = model.domain_sizes
    observed = model._observed.array
    if hasattr(world, "items"):
        world = _states(model, world)
    elif model.states is not None and _holds_values(world) and len(world) == len(sizes):
        world = [_state(model, variable, state) for variable, state in enumerate(world)]
    wrong = InputError(f"the world must be {len(sizes)} integers, a state for each variable")
    try:
        world = jnp.asarray(world)
    except (TypeError, ValueError, OverflowError):
        raise wrong from None
    if world.shape != sizes.shape or world.dtype.kind not in "iub":
        raise wrong
    world = world.astype(jnp.int32)
    total = sum((terms.sum() for terms in graph_terms(model, world, jnp)), jnp.zeros(()))
    return jnp.where(
        ((world >= 0) & (world < sizes) & ((observed < 0) | (world == observed))).all(), total, -jnp.inf
    )


def _holds_values(world: Any) -> bool:
    """Whether a list or an array has names or truths. One of integers has positions, as `np.asarray` gives them."""
    if isinstance(world, list | tuple):
        return any(isinstance(state, str | bool | np.bool_) for state in world)
    return isinstance(world, np.ndarray | Array) and world.ndim == 1 and world.dtype.kind in "bOU"


def _state(model: FactorGraph, variable: int, value: Any) -> Any:
    """The position of a state. A traced value that is no state gives -1."""
    if not is_traced(value):
        return model._state(variable, value)
    if model.states is None:
        return value
    if value.dtype == bool:
        return jnp.where(value, model._state(variable, True), model._state(variable, False))
    if not has_numbers(model.states[variable]):
        return value
    numbers = [np.nan if own is None else float(own) for own in map(as_number, model.states[variable])]
    matches = jnp.array(numbers) == value
    return jnp.where(matches.any(), matches.argmax(), -1)


def _states(model: FactorGraph, world: Mapping[Any, Any]) -> list[Any]:
    """Each variable's state, by number."""
    names, sizes = model._names, model.domain_sizes.tolist()
    states = [state if state >= 0 else None for state in model._observed.array.tolist()]
    source = world._index.graph if isinstance(world, Assignment) else None
    if source is not None and (source._names, source._sizes) == (names, model._sizes):
        found = np.asarray(world).tolist()
        states = [own if own >= 0 else known for own, known in zip(found, states, strict=True)]
    else:
        for key, state in world.items():
            variable = names.variable(key, len(sizes))
            states[variable] = _state(model, variable, state)
    if missing := [variable for variable, state in enumerate(states) if state is None]:
        name = names.variable_label(missing[0])
        raise InputError(
            f"the world must give a state to every variable that is not observed, such as {name}"
        )
    return states


def _arrays(model: MLN, atoms: Atoms, world: Any) -> dict[str, Any]:
    """The truths of the predicates that the world names."""
    theory = atoms.theory
    arrays = {}
    if isinstance(world, Marginals):
        return {name: world[name] for name in theory.predicates if atoms.unknown_count(name)}
    if not isinstance(world, Mapping):
        raise InputError("the world must map predicates to arrays of truths, or atoms to truths")
    for key, truth in world.items():
        if key in theory.predicates and key not in theory.real:
            truth = (
                as_array(model, key, truth, True)[1]
                if is_frame(truth) or isinstance(truth, Mapping)
                else truth
            )
            arrays[key] = jnp.asarray(truth) if is_traced(truth) else np.array(truth)
            if arrays[key].shape != theory.shape(key):
                raise InputError(
                    f"the truths of {key} need shape {theory.shape(key)}, not {arrays[key].shape}"
                )
            continue
        atom = parse_atom(as_text(key), theory)
        if logic.free_variables(atom) or is_traced(truth):
            raise InputError(f"{key} must be a predicate, or a ground atom whose truth is a plain number")
        if np.ndim(truth) or np.asarray(truth).dtype.kind not in "biuf" or truth not in (0, 1):
            raise InputError(f"{key} must be True or False, not {shown(truth)}")
        if atom.predicate not in arrays:
            arrays[atom.predicate] = _status(atoms, atom.predicate)
        arrays[atom.predicate][atom.terms] = truth
    for name in theory.predicates:
        given = arrays.get(name)
        if (
            atoms.unknown_count(name)
            if given is None
            else not (is_traced(given) or np.isin(given, (0, 1)).all())
        ):
            raise InputError(
                f"the world must make every atom of {name} true or false, where the evidence does not"
            )
    return arrays


def _status(atoms: Atoms, name: str) -> np.ndarray:
    relation = atoms.relations[name]
    if (size := math.prod(relation.shape)) > _limits.LISTED_ATOMS:
        raise LimitError(f"{name} has {size:.3g} atoms, and at most {_limits.LISTED_ATOMS:,} can be listed")
    status = np.full(size, relation.default)
    status[relation.flat] = relation.status
    return status.reshape(relation.shape)


def _counts(model: MLN, atoms: Atoms, arrays: dict[str, Any]) -> Floats:
    """How many times each of the model's values is scored, by contraction or by joins over the true atoms."""
    for name, truth in arrays.items():
        status = _status(atoms, name)
        family = atoms.families[name]
        one_choice_each = not family.predicate.exclusive or (truth.sum(family.predicate.exclusive) == 1).all()
        if ((status != UNKNOWN) & (status != truth)).any() or not one_choice_each:
            raise Contradiction("the world breaks the evidence")
    contracted = Contracted.of(model)
    if contracted is None:
        return _joined_counts(model, arrays)
    counts = contracted.counts(arrays)
    for formula, position in contracted.rules.others:
        theory = replace(model._theory, formulas=(formula,), shares=(), soft_atoms={}, soft_negated={})
        alone = MLN(np.ones(0 if formula.hard else 1), {}, theory)
        counts[position] += _joined_counts(alone, arrays)[-1 if formula.hard else 0]
    return counts


def _joined_counts(model: MLN, arrays: dict[str, Any]) -> Floats:
    true_atoms = {name: np.argwhere(truth) for name, truth in arrays.items()}
    return network_counts(model, true_atoms, Clock(np.inf)).toarray()[0]


def _truth(formula: Formula, sizes: dict[str, int], arrays: dict[str, Array]) -> Array:
    """A formula's truth, with an axis for each of its variables."""
    if (size := math.prod(sizes.values())) > _limits.GROUNDINGS:
        raise LimitError(
            f"a traced world needs all {size:.3g} groundings; pass NumPy arrays instead", formula.place
        )
    axes = dict(zip(sizes, np.indices(tuple(sizes.values()), sparse=True), strict=True))

    def value(tree: Tree) -> Any:
        match tree:
            case Atom(name, terms):
                index = tuple(axes[term] if isinstance(term, str) else term for term in terms)
                return jnp.asarray(index[0] == index[1] if name.startswith(EQUALS) else arrays[name][index])
            case Not(body):
                return ~value(body)
            case Or(parts):
                return functools.reduce(jnp.logical_or, map(value, parts))
            case Iff(left, right):
                return value(left) == value(right)
            case Exists(bound, body):
                everywhere = value(body) & np.ones(
                    [size if v in bound else 1 for v, size in sizes.items()], bool
                )
                count = everywhere.sum(tuple(map(list(sizes).index, bound)), keepdims=True)
                return (
                    (count >= min(tree.low, size + 1)) & (count <= min(tree.high, size))
                    if isinstance(tree, Count)
                    else count > 0
                )
        return jnp.asarray(tree)

    return jnp.broadcast_to(
        value(formula.tree), tuple(1 if " " in name else size for name, size in sizes.items())
    )


def _multiplier(factors: list[Atom], sizes: dict[str, int], atoms: Atoms) -> Floats:
    """The product of some real atoms' numbers, with an axis for each of a formula's variables."""
    used = [name for name in sizes if any(name in atom.terms for atom in factors)]
    product = atoms.multiplier(factors, UNBOUND.expanded(used, sizes))
    return product.reshape([size if name in used else 1 for name, size in sizes.items()])


def _least_fixed_point(stratum: list[Formula], theory: Theory, truths: dict[str, Array]) -> dict[str, Array]:
    """What rules derive of their heads, given the truths of the other predicates."""

    def step(state: tuple[dict[str, Array], Array]) -> tuple[dict[str, Array], Array]:
        found = dict(state[0])
        for clause in stratum:
            head, body = head_and_body(clause)
            sizes = {name: len(theory.domains[kind]) for name, kind in clause.types.items()}
            holds = _truth(replace(clause, tree=body), sizes, truths | found)
            axes = dict(zip(sizes, np.indices(holds.shape, sparse=True), strict=True))
            terms = (axes[term] if isinstance(term, str) else term for term in head.terms)
            index = tuple(np.broadcast_to(own, holds.shape) for own in terms)
            own = found[head.predicate]
            found[head.predicate] = own.at[index].max(holds) if index else own | holds.any()
        return found, jnp.array([(found[name] != state[0][name]).any() for name in found]).any()

    nothing = {name: jnp.zeros(theory.shape(name), bool) for name in heads(stratum)}
    return lax.while_loop(lambda state: state[1], step, (nothing, jnp.array(True)))[0]


def _score_traced(model: MLN, atoms: Atoms, arrays: dict[str, Any]) -> Array:
    theory, truths, possible = model._theory, {}, jnp.array(True)
    for name, family in atoms.families.items():
        predicate, status = family.predicate, _status(atoms, name)
        truths[name] = truth = jnp.asarray(arrays.get(name, status)) != 0
        possible &= ((status == UNKNOWN) | (truth == (status == TRUE))).all()
        if predicate.exclusive:
            possible &= (truth.sum(predicate.exclusive) == 1).all()
    values, low = split_values(model)
    if contracted := Contracted.of(model):
        counts, formulas = contracted.traced_counts(truths), contracted.rules.others
    else:
        counts = jnp.zeros(len(values) + 1, int).at[-2].set(1)
        formulas = zip(theory.formulas, weight_positions(theory, len(values), multiplied=True), strict=True)
        for name, positions in soft_positions(theory).items():
            listed = truths[name].ravel()[ravel(theory.soft_atoms[name], theory.shape(name))]
            counts = counts.at[positions].set((listed != theory.soft_negated.get(name, False)).astype(int))
    for stratum in strata(formula for formula in theory.formulas if formula.recursive):
        for name, least in _least_fixed_point(stratum, theory, truths).items():
            possible &= (least == truths[name]).all()
    multiplied = jnp.zeros_like(values)
    for formula, position in formulas:
        sizes = {name: len(theory.domains[kind]) for name, kind in formula.types.items()}
        truth = _truth(formula, sizes, truths)
        if factors := theory.multipliers(formula):
            multiplied = multiplied.at[position].add((truth * _multiplier(factors, sizes, atoms)).sum())
        else:
            counts = counts.at[position].add((~truth if formula.hard else truth).sum().astype(counts.dtype))
    possible &= counts[-1] == 0
    times = counts[:-1].astype(values.dtype) + multiplied
    total = jnp.sum(times * jnp.where(times == 0, 0, values + low))
    return jnp.where(possible, total, -jnp.inf)
