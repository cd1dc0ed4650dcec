"""The engines for a ground model that nothing sums exactly. The default one's `log_prob` is never above 0.

Bethe's estimate is close on soft models, but it is no bound, and training seeks out its errors. So it answers only
while it passes a check, and never under hard constraints. The convex upper bound answers in its place.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from lifted_jax._layers import convex
from lifted_jax._layers.cliques import HardRules
from lifted_jax._layers.engine import either, in_every_example
from lifted_jax._layers.ground import Ground
from lifted_jax._layers.parts import Example, Name, Parts, States
from lifted_jax._layers.propagation import LayerPropagation
from lifted_jax._layers.sources import ExampleTables, TableSource
from lifted_jax._program.network import Network
from lifted_jax._program.traced.arrays import unfloored
from lifted_jax._solve import tuning

Run = Callable[
    [ExampleTables, ExampleTables], Array
]  # from the tables to sum, and those that guide the messages


class _Kind(NamedTuple):
    """A kind of run, by which of its two sets of tables have the labels."""

    is_labelled: bool
    is_guided: bool


_FREE, _LABELLED = _Kind(False, False), _Kind(True, True)


class LayerBound(LayerPropagation):
    """The convex bound on ln Z. Marginals are belief propagation's, which are closer unless there are cliques."""

    side = "upper"

    def __init__(self, network: Network, steps: int, constraints: HardRules) -> None:
        super().__init__(network, steps)
        self._constraints = constraints

    @property
    def description(self) -> str:
        cliques = sum(own.shape[1] for own in self._constraints.cliques)
        found = f"{self.steps} sweeps of a convex bound on {self.network.entries:,.0f} entries"
        return found + f", with {cliques:,} cliques" * bool(cliques)

    def bound(self, tables: ExampleTables) -> convex.Bound:
        return convex.bound(self, self._constraints, tables)

    def solved(self, tables: ExampleTables) -> tuple[convex.Bound, convex.Shifts]:
        bound = self.bound(tables)
        return bound, bound.solved(self.steps, tables.zeros())

    def log_partition(self, tables: ExampleTables) -> Array:
        return convex.Bound.value(*self.solved(tables))

    def settled(self, tables: ExampleTables) -> Array:
        if not self._constraints.has_quotas:
            return super().settled(tables)
        return convex.Bound.drift(*self.solved(tables)) < tuning.LAYER_SETTLED

    def entropy(self, tables: ExampleTables) -> Array:
        if not self._constraints.has_quotas:
            return super().entropy(tables)
        return convex.Bound.entropy(*self.solved(tables))

    def _beliefs(self, tables: ExampleTables, maximise: bool) -> Array:
        if not self._constraints.has_quotas:
            return super()._beliefs(tables, maximise)
        return convex.Bound.beliefs(*self.solved(tables))


class Propagated(Ground):
    """Belief propagation, whose `log_prob` is Bethe's whatever its errors.

    The runs with and without the labels share one loop, so that the sweeps are compiled once.
    """

    def __init__(self, parts: Parts, source: TableSource, steps: int) -> None:
        self._sweeps = LayerPropagation(source.network, steps)
        super().__init__(parts, source, self._sweeps)

    def _runs(self, run: Run, example: Example, labelled: Example, kinds: list[_Kind], needed: list) -> Array:
        """The value of each kind of run that some example of the batch needs, and 0 for the others."""

        def posed(example: Example, labels: dict[Name, States], is_labelled: Array) -> ExampleTables:
            chosen = {n: jnp.where(is_labelled, own, example.labels.get(n, -1)) for n, own in labels.items()}
            return self._tables(example, self.held(example._replace(labels=chosen)))

        def value(given: tuple) -> Array:
            return run(*(posed(given[0], given[1], is_labelled) for is_labelled in given[2]))

        def each(item: tuple) -> Array:
            return either(lambda given: given[0].zero, value, item[0], (example, labelled.labels, item[1]))

        skipped = jnp.array([in_every_example(~jnp.asarray(own)) for own in needed])
        return lax.map(each, (skipped, jnp.array(kinds)))

    def _is_partial(self, labelled: Example) -> Array:
        is_complete = self._is_complete(labelled)
        return jnp.ones((), bool) if is_complete is None else ~is_complete

    def _ratio(self, labelled: Example, inferred: Array, whole: Array) -> Array:
        """The log probability, from ln Z with and without the labels. Complete labels have their own score."""
        if (is_complete := self._is_complete(labelled)) is not None:
            inferred = jnp.where(is_complete, self._only_world(labelled), inferred)
        return jnp.where((inferred == -jnp.inf) | (whole == -jnp.inf), -jnp.inf, inferred - whole)

    def log_prob(self, example: Example, labelled: Example) -> Array:
        def run(tables: ExampleTables, _: ExampleTables) -> Array:
            return unfloored(self._sweeps.log_partition(tables))

        whole, part = self._runs(
            run, example, labelled, [_FREE, _LABELLED], [True, self._is_partial(labelled)]
        )
        return self._ratio(labelled, part, whole)


class Checked(Propagated):
    """Belief propagation where it passes its check, and the convex bound where it does not."""

    def __init__(self, parts: Parts, source: TableSource, steps: int) -> None:
        constraints = HardRules.of(source)
        self._sweeps = LayerPropagation(source.network, steps)
        self._bound = LayerBound(source.network, steps, constraints)
        Ground.__init__(self, parts, source, self._bound if constraints.exist else self._sweeps)

    def _by_bound(self, example: Example, labelled: Example, is_needed: Array) -> Array:
        """Labels only take terms out of the bound's sums, so under the free bound's own shifts they cannot raise it."""

        def run(tables: ExampleTables, guide: ExampleTables) -> Array:
            return unfloored(self._bound.bound(tables).value(self._bound.solved(guide)[1]))

        needed = [is_needed] + [is_needed & self._is_partial(labelled)] * 2
        whole, *parts = self._runs(run, example, labelled, [_FREE, _LABELLED, _Kind(True, False)], needed)
        return self._ratio(labelled, jnp.minimum(*parts), whole)

    def _by_sweeps(self, example: Example, labelled: Example) -> tuple[Array, Array]:
        """Bethe's log probability, and whether it passes its check.

        ln Z is the higher of two estimates, whose messages start from nothing and from the labels. So the labels'
        own phase is not missed. All the messages must end near a fixed point, and the answer must not be above 0.
        """

        def run(tables: ExampleTables, guide: ExampleTables) -> Array:
            value, drift = self._sweeps.estimate(tables, guide)
            return jnp.where(drift.mean < tuning.LAYER_TRUSTED, unfloored(value), jnp.inf)

        kinds, needed = [_FREE, _Kind(False, True), _LABELLED], [True, True, self._is_partial(labelled)]
        *wholes, part = self._runs(run, example, labelled, kinds, needed)
        whole = jnp.maximum(*wholes)
        value = self._ratio(labelled, part, whole)
        rounding = tuning.LAYER_ROUNDINGS * jnp.finfo(whole.dtype).eps * (1 + jnp.abs(whole))
        return value, (whole < jnp.inf) & (value <= rounding)

    def log_prob(self, example: Example, labelled: Example) -> Array:
        if self.algorithm is self._bound:
            value = self._by_bound(example, labelled, jnp.ones((), bool))
        else:
            value, passes = self._by_sweeps(example, labelled)
            value = jnp.where(passes, value, self._by_bound(example, labelled, ~passes))
        return value - lax.stop_gradient(jnp.maximum(value, 0))  # only rounding could take it above 0


def propagated(parts: Parts, source: TableSource, method: str, steps: int) -> Propagated:
    """The engine that passes messages for a method, which is `auto` or `bp`."""
    return (Checked if method == "auto" else Propagated)(parts, source, steps)
