"""A count model's value, or its upper bound, as differentiable functions."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from lifted_jax._arrays import Ints
from lifted_jax._errors import LimitError
from lifted_jax._methods.counts.model import CountModel
from lifted_jax._methods.counts.names import CountNames
from lifted_jax._numerics import ROUNDING
from lifted_jax._objectives.choosing import TracedChooser
from lifted_jax._objectives.counts import nested
from lifted_jax._objectives.counts.decoding import UpwardTables, decode
from lifted_jax._objectives.counts.forest import ABOVE
from lifted_jax._objectives.counts.network import CountNumbers
from lifted_jax._objectives.counts.programs import Above
from lifted_jax._objectives.implicit import curvature_at_minimum
from lifted_jax._objectives.phase import minimise
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.relaxation import ExactRelaxation, Relaxation


def _opaque(tree: Any) -> Any:
    """Arrays that XLA will not spend its time folding."""
    return lax.optimization_barrier(jax.tree.map(jnp.asarray, tree))


class _Probed:
    """The names of a count model's probes, which only listed states have."""

    def __init__(self, names: CountNames) -> None:
        self.names = names

    def variables(self, name: str | None, keys: Ints) -> Ints:
        if name in self.names.shifts and not self.names.lists_all:
            advice = "take the gradient in its soft evidence, or use infer"
            raise LimitError(f"{name} has too many atoms for differentiable marginals; {advice}")
        return self.names.variables(name, keys)


class _OfCounts(Relaxation):
    def __init__(self, model: CountModel) -> None:
        self.model = model
        self.forms = model.forms
        self.layout = Layout(_Probed(model.names), model.names.layout.first)
        self.copies = np.append(np.repeat(model.graph.copies, 2), np.ones(len(model.names.listed)))
        self.rounding = model.roundings(with_members=False) * ROUNDING


def _tabulated(model: CountModel) -> CountModel:
    """The model with each group's slope and square in its entries.

    A huge weight then cancels in the coefficients, before it can round away a small one on the same group.
    """
    network, forms = model.network, model.forms
    group, count = network.entry_group, sparse.diags_array(network.entry_count)
    entries = forms[network.entries] + count @ (
        count @ forms[network.squares[group]] + forms[network.slopes[group]]
    )
    nothing = np.full(len(network.sizes), forms.shape[0] + len(group))
    network = replace(
        network, entries=forms.shape[0] + np.arange(len(group)), slopes=nothing, squares=nothing
    )
    stacked = sparse.vstack([forms, entries, sparse.csr_array((1, forms.shape[1]))], format="csr")
    return replace(model, network=network, forms=stacked)


class NestedRelaxation(_OfCounts, ExactRelaxation):
    """One forest of groups as a structure. It is exact if all its levels are direct, and else an upper bound."""

    def __init__(self, model: CountModel, direct: int) -> None:
        (schedule,) = model.schedules
        self.forest = schedule.forest(direct)
        super().__init__(model if self.forest.tilted else _tabulated(model))
        self.side = "upper" if self.forest.tilted else "exact"
        self.decodes = not self.forest.tilted
        self.cost = schedule.cost(direct)

    def objective(self, parameters: Array, potentials: Array, probes: Array) -> Array:
        network, forest = _opaque((self.model.network, self.forest))
        return nested.bounds(network, forest, CountNumbers.of(network, potentials, probes), [ABOVE])[0]

    def allowance(self, parameters: Array, potentials: Array, value: Array) -> Array:
        probes = jnp.zeros(len(self.copies))
        return self.rounding * CountNumbers.of(_opaque(self.model.network), potentials, probes).magnitude

    def world(self, potentials: Array, key: Array | None) -> Array:
        network, forest = self.model.network, self.forest
        potentials = potentials * (nested.FROZEN if key is None else 1.0)
        opaque_network, opaque_forest = _opaque((network, forest))
        tables = UpwardTables(potentials, *nested.tables(opaque_network, opaque_forest, potentials)[2:])
        return decode(network, forest, tables, TracedChooser.of(key).pick, 1, jnp)[:, 0]


class MixedRelaxation(_OfCounts):
    side = "upper"

    def __init__(self, model: CountModel, terms: float) -> None:
        super().__init__(model)
        self.above = Above(model.network, model.cover(terms))
        self.cost = model.cost(terms)
        self.start = np.zeros(self.above.size)

    def objective(self, parameters: Array, potentials: Array, probes: Array) -> Array:
        return _opaque(self.above).at(parameters, potentials, probes).value

    def allowance(self, parameters: Array, potentials: Array, value: Array) -> Array:
        return (
            self.rounding
            * _opaque(self.above).at(parameters, potentials, jnp.zeros(len(self.copies))).magnitude
        )

    def solve(self, parameters: Array, potentials: Array, steps: int) -> Array:
        def objective(point: Array) -> tuple:
            return *jax.value_and_grad(self.unprobed)(point, potentials), None

        return minimise(objective, parameters, None, jnp.int32(steps + 1), None).best

    def curvature(self, parameters: Array, inputs: tuple, tangents: tuple) -> tuple:
        def moved(step: Array, potentials: Array, probes: Array) -> Array:
            return self.objective(parameters + step, potentials, probes)

        return curvature_at_minimum(moved, lambda step: step, len(parameters), inputs, tangents)
