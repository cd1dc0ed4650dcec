"""The layer, and the distribution over worlds that it gives for one example."""

import numbers
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from lifted_jax._errors import InputError, check_number, shown
from lifted_jax._layers.choosing import engine_for
from lifted_jax._layers.closed import PredicatesBeside
from lifted_jax._layers.engine import LayerEngine
from lifted_jax._layers.parts import Example, Predicates, check_shape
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


class Worlds(eqx.Module):
    """The distribution over one example's worlds.

    A label, a best world or a sample is an integer array for each predicate, with an axis for each argument that is
    not `!`. It holds the position in the `!` argument's domain, or else 0 or 1. For a factor graph it is one vector.
    -1 means unobserved in a label, and absent in an answer.
    """

    _engine: LayerEngine
    _example: Example
    _unit: Float[Array, ""]  # has the answers' type, and gains an axis if `vmap` returns these worlds

    @property
    def side(self) -> str:
        """What `log_partition` gives. It is the layer's, unless the call gave scopes."""
        return self._engine.side

    def _ask(self, question: str, *arguments: Any) -> Any:
        if self._unit.ndim:
            raise InputError("these worlds are a batch; ask each under jax.vmap")
        return self._engine.ask(question, self._example, *arguments)

    def given(self, labels: Any = None, /, **named: Any) -> "Worlds":
        """The worlds that agree with these labels."""
        parts = self._engine.parts
        return Worlds(self._engine, self._example.given(parts.labels(labels, named), parts), self._unit)

    def log_prob(self, labels: Any = None, /, **named: Any) -> Float[Array, ""]:
        """The log probability of these labels, with all else summed out. It is -inf if no world has them."""
        return self._real("log_prob", self.given(labels, **named)._example)

    def log_partition(self) -> Float[Array, ""]:
        """ln Z, or what the layer's `side` says of it."""
        return self._real("log_partition")

    def entropy(self) -> Float[Array, ""]:
        return self._real("entropy")

    def marginals(self) -> Any:
        """The marginal probabilities.

        Each predicate has an array with an axis for each argument, and a graph has one of its variables by their
        states.
        """
        return self._real("named_marginals")

    def argmax(self) -> Any:
        """The most probable world."""
        return self._ask("world", None)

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
        weights: Its leaves: a Markov logic network's weights, or a factor graph's tables.
    """

    weights: Float[Array, " formulas"] | tuple[Float[Array, "..."], ...]
    _engine: LayerEngine
    _rewired: Rewired | None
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
        self._engine = engine_for(model, method, self._inputs, steps)
        self._rewired = None if isinstance(model, MLN) else Rewired(model, method, steps)
        self.weights = jax.tree.map(jnp.asarray, model.weights if isinstance(model, MLN) else model.tables)

    @property
    def side(self) -> str:
        """What `log_partition` gives: `exact`, `upper`, `lower` or `estimate`."""
        return self._engine.side

    def __call__(self, /, *tables: Any, present: Any = None, scopes: Any = None, **log_odds: Any) -> Worlds:
        """The worlds of one example. `jax.vmap` makes a batch.

        Args:
            tables: A factor graph's, in order. The layer's own stand in for any that are None or left off.
            present: A Boolean for each of a graph's variables. An absent one drops out, with its factors.
            scopes: For each of a graph's tables, None or this example's scopes. A row with -1 is padding.
            log_odds: Soft evidence for each of the `inputs`, with an axis for each argument. -inf forbids an atom.
                A closed predicate takes its truths instead.
        """
        parts, weights, engine = self._engine.parts, self.weights, self._engine
        if isinstance(parts, Predicates):
            if tables or present is not None or scopes is not None or log_odds.keys() != set(self._inputs):
                call = ", ".join(f"{name}=log_odds" for name in self._inputs)
                raise InputError(
                    f"this layer is called as layer({call}), by the inputs that it was built with"
                )
            closed = parts.closed if isinstance(parts, PredicatesBeside) else ()
            structure = {name: parts.facts(name, log_odds.pop(name)) for name in closed}  # pyright: ignore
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
        example = Example(weights, inputs, self._engine.evidence, present, structure or None)  # pyright: ignore
        return Worlds(engine.for_call(given, present), example, jnp.ones((), dtype))

    def __repr__(self) -> str:
        return f"Layer({self.side}, by {self._engine.description})"
