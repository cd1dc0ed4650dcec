"""The layer, and the distribution over worlds that it gives for one example."""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from lifted_jax._errors import InputError, check_number, shown
from lifted_jax._layers.choosing import planned
from lifted_jax._layers.closed import PredicatesBeside
from lifted_jax._layers.constraints import Constraints
from lifted_jax._layers.divergence import check_alike, kl_divergence
from lifted_jax._layers.engine import LayerEngine
from lifted_jax._layers.parts import UNOBSERVED, Example, Predicates, check_shape
from lifted_jax._layers.ranking import top_k
from lifted_jax._layers.rewired import Rewired
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model, check_model
from lifted_jax._models.values import as_values, is_traced


def _real(array: Any, shape: tuple[int, ...], what: str) -> Array:
    if not is_traced(array):
        as_values(array, what, zeros=True)
    array = jnp.asarray(array)
    check_shape(array, shape, what)
    return array


def _where_present(labels: Any, present: Array | None) -> Any:
    """A graph's labels, with those at absent places unobserved, whatever they were. Malformed ones are left."""
    if labels is None or present is None:
        return labels
    xp = jnp if is_traced((labels, present)) else np
    labels = jnp.asarray(labels) if is_traced(labels) else np.asarray(labels)
    if labels.shape != present.shape or labels.dtype.kind not in "iub":
        return labels
    with jax.numpy_dtype_promotion("standard"):
        return xp.where(present, labels.astype(int), UNOBSERVED)


class Worlds(eqx.Module):
    """The distribution over one example's worlds.

    A label, a best world or a sample is an integer array for each predicate, with an axis for each argument that is
    not `!`. It holds the position in the `!` argument's domain, or else 0 or 1. For a factor graph it is one vector.
    A negative label is unobserved, and -1 in an answer is absent.
    """

    _engine: LayerEngine
    _example: Example
    _unit: Float[Array, ""]  # has the answers' type, and gains an axis if `vmap` returns these worlds
    _constraints: Constraints
    _weights: Any  # the example's, before the constraints were imposed

    @property
    def side(self) -> str:
        """What `log_partition` gives. It is the layer's, unless the call gave scopes."""
        return self._engine.side

    @property
    def _single(self) -> Example:
        if self._unit.ndim:
            raise InputError("these worlds are a batch; ask each under jax.vmap")
        return self._example

    def _ask(self, question: str, *arguments: Any) -> Any:
        return self._engine.ask(question, self._single, *arguments)

    def given(self, labels: Any = None, /, **named: Any) -> "Worlds":
        """The worlds that agree with these labels."""
        if isinstance(labels, Mapping) and isinstance(self._engine.parts, Predicates):
            return self.given(**labels).given(**named)
        parts, labels = self._engine.parts, _where_present(labels, self._example.present)
        return replace(self, _example=self._example.given(parts.labels(labels, named), parts))

    def log_prob(self, labels: Any = None, /, **named: Any) -> Float[Array, ""]:
        """The log probability of these labels, with all else summed out. It is -inf if no world has them."""
        return self._real("log_prob", self.given(labels, **named)._example)

    def log_partition(self) -> Float[Array, ""]:
        """ln Z, or what the layer's `side` says of it."""
        return self._real("log_partition")

    def entropy(self) -> Float[Array, ""]:
        return self._real("entropy")

    def kl_divergence(self, other: "Worlds") -> Float[Array, ""]:
        """KL(self ‖ other), for another distribution of this layer. It is inf if that forbids one of these worlds."""
        if not isinstance(other, Worlds) or other._constraints is not self._constraints:
            raise InputError("the other distribution must come from the same layer, or a trained copy of it")
        check_alike(self._single, other._single)
        value = kl_divergence(self._engine, other._engine, self._example, other._example)
        return value.astype(self._unit.dtype)

    def cross_entropy(self, other: "Worlds") -> Float[Array, ""]:
        """The mean of `-other.log_prob` over these worlds."""
        return self.kl_divergence(other) + self.entropy()

    def log_prob_constraints(self) -> Float[Array, ""]:
        """The log probability that the hard constraints hold, if each variable is drawn alone from its input.

        Its negative is the semantic loss (Xu et al. 2018). Soft formulas and factors play no part. A graph's inputs are
        its unary tables. A variable with no input is uniform, and one with a label is held there.
        """
        return self._constraints.log_prob(self._engine, self._single, self._weights).astype(self._unit.dtype)

    def marginals(self) -> Any:
        """The marginal probabilities.

        Each predicate has an array with an axis for each argument, and a graph has one of its variables by their
        states.
        """
        return self._real("named_marginals")

    @property
    def settled(self) -> Bool[Array, ""]:
        """Whether the messages or the mean field came to rest within the layer's `steps`. An exact answer has."""
        return self._ask("settled")

    def argmax(self) -> Any:
        """The most probable world."""
        return self._ask("world", None)

    def top_k(self, k: int) -> tuple[Any, Float[Array, " k"]]:
        """The k most probable worlds along a first axis, the best first, and their scores.

        A score less `log_partition()` is a log probability. Past the last world, scores are -inf and states -1.
        """
        check_number("k", k, 1, numbers.Integral)
        worlds, scores = top_k(self._engine, self._single, int(k))
        return worlds, scores.astype(self._unit.dtype)

    def sample(self, key: PRNGKeyArray) -> Any:
        """One random world."""
        return self._ask("world", key)

    def is_possible(self, labels: Any = None, /, **named: Any) -> Bool[Array, ""]:
        """Whether some world has these labels, and so whether a world keeps the hard constraints."""
        return self._engine.ask("is_possible", self.given(labels, **named)._example)

    def _real(self, question: str, *arguments: Any) -> Any:
        found = self._ask(question, *arguments)
        return jax.tree.map(lambda array: array.astype(self._unit.dtype), found)


class Layer(eqx.Module):
    """A model that is compiled once, and gives the distribution over worlds for each example's numbers.

    Args:
        method: By default, elimination where that is cheap, and else a fixed amount of approximate work.
        inputs: The predicates whose soft evidence each call gives, or whose facts if they are closed.
        steps: The sweeps of belief propagation, or the optimiser's steps on a bound.

    Attributes:
        weights: Its leaves: a Markov logic network's weights, or a factor graph's tables. A -inf in those tables
            is a constraint, which no training changes. Its leaf holds a 0 that is never read.
    """

    weights: Float[Array, " formulas"] | tuple[Float[Array, "..."], ...]
    _engine: LayerEngine
    _rewired: Rewired | None
    _constraints: Constraints
    _inputs: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self, model: Model, method: Any = None, inputs: str | Iterable[str] = (), steps: int | None = None
    ) -> None:
        check_model(model, weighted=False)
        if steps is not None:
            check_number("steps", steps, 0, numbers.Integral)
        if not isinstance(inputs, Iterable | None):
            raise InputError(f"inputs takes the names of predicates, not {shown(inputs)}")
        self._inputs = (inputs,) if isinstance(inputs, str) else tuple(inputs or ())
        if self._inputs and not isinstance(model, MLN):
            raise InputError("inputs names predicates; a factor graph's layer takes its tables, in order")
        model, self._engine = planned(model, method, self._inputs, steps)
        self._rewired = None if isinstance(model, MLN) else Rewired(model, method, steps)
        self._constraints = Constraints(model)
        self.weights = self._constraints.leaves()

    @property
    def tables(self) -> tuple[Float[Array, "..."], ...]:
        """A factor graph's tables as they now are, with -inf for each constraint, as `with_tables` takes them."""
        if isinstance(self._engine.parts, Predicates):
            raise AttributeError("a Markov logic network's layer has weights, and no tables")
        return self._constraints.imposed(self._arrays)

    @property
    def _arrays(self) -> Any:
        """The weights, out of any box that a library such as Flax keeps each parameter in."""
        leaves = jax.tree.leaves(self.weights)
        return leaves[0] if isinstance(self._engine.parts, Predicates) else tuple(leaves)

    @property
    def side(self) -> str:
        """What `log_partition` gives: `exact`, `upper`, `lower` or `estimate`."""
        return self._engine.side

    def __call__(self, /, *tables: Any, present: Any = None, scopes: Any = None, **log_odds: Any) -> Worlds:
        """The worlds of one example. `jax.vmap` makes a batch.

        Args:
            tables: A factor graph's, in order. The layer's own stand in for any that are None or left off.
                The model's constraints hold in either.
            present: A Boolean for each of a graph's variables. An absent one drops out, with its factors.
            scopes: For each of a graph's tables, None or this example's scopes. A row with -1 is padding.
            log_odds: Soft evidence for each of the `inputs`, with an axis for each argument. -inf forbids an atom.
                A closed predicate takes its truths instead.
        """
        parts, weights, engine = self._engine.parts, self._arrays, self._engine
        if isinstance(parts, Predicates):
            if tables or present is not None or scopes is not None or log_odds.keys() != set(self._inputs):
                call = ", ".join(f"{name}=log_odds" for name in self._inputs)
                raise InputError(
                    f"this layer is called as layer({call}), by the inputs that it was built with"
                )
            closed = parts.closed if isinstance(parts, PredicatesBeside) else ()
            structure = {name: parts.facts(name, log_odds.pop(name)) for name in closed}  # pyright: ignore
            for name in (name for name, own in log_odds.items() if getattr(own, "dtype", None) == np.bool_):
                raise InputError(f"the input {name} takes log-odds; to give its truths, close it (closed=)")
            given = {n: _real(own, parts.families[n].shape, f"the input {n}") for n, own in log_odds.items()}
            inputs = {name: parts.by_state(name, own) for name, own in given.items()}
        else:
            if log_odds or len(tables) > len(weights):
                raise InputError(f"this layer takes the graph's {len(weights)} tables, in order")
            numbered = ((i, table) for i, table in enumerate(tables) if table is not None)
            structure, shapes = {}, [own.shape for own in weights]
            if self._rewired and scopes is not None and (structure := self._rewired.scopes(scopes)):
                engine, shapes = self._rewired, self._rewired.table_shapes(structure, tables, weights)
            given = {i: _real(table, shapes[i], f"table {i}") for i, table in numbered}
            weights, inputs = tuple(given.get(i, own) for i, own in enumerate(weights)), {}
            if present is not None:
                present = jnp.asarray(present, bool)
                check_shape(present, (sum(parts.counts.values()),), "present")
        dtype = jnp.result_type(float, *jax.tree.leaves(given or weights))
        # Half precision cannot hold a sum of logs, so only the answers are that narrow.
        wide = np.float64 if dtype == np.float64 else np.float32
        weights, inputs = jax.tree.map(lambda array: array.astype(wide), (weights, inputs))
        imposed = self._constraints.imposed(weights, structure.keys() & given)
        example = Example(imposed, inputs, self._engine.evidence, present, structure or None)  # pyright: ignore
        return Worlds(
            engine.for_call(given, present), example, jnp.ones((), dtype), self._constraints, weights
        )

    def __repr__(self) -> str:
        return f"Layer({self.side}, by {self._engine.description})"
