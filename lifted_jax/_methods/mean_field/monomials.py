"""The expected score under independent variables, as a polynomial in their probabilities."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Bools, Floats, Ints, join, runs, starts, totals, unravel
from lifted_jax._errors import LimitError
from lifted_jax._ground.graph import Block, Graph
from lifted_jax._numerics import INPUT_ROUNDINGS

_HEAVY = 1e6  # nats, over all the factors of one template


@dataclass(frozen=True, eq=False)
class Monomials:
    """A sum of products of states' probabilities, each times multiplicity × (form - base)."""

    sizes: Ints  # of the nodes
    copies: Floats  # the variables that each node stands for
    degree: Ints  # of each monomial
    states: Ints  # of all the monomials, end to end
    form: Ints  # an index into the potentials, as is `base`
    base: Ints
    multiplicity: Floats

    @cached_property
    def first_state(self) -> Ints:
        return starts(self.sizes)

    @cached_property
    def state_node(self) -> Ints:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def owner(self) -> Ints:
        """The monomial of each item of `states`."""
        return np.repeat(np.arange(len(self.degree), dtype=np.int32), self.degree)

    @property
    def roundings(self) -> int:
        """The most roundings that go into one term of the bound, through each literal's normalisation."""
        return INPUT_ROUNDINGS + int(self.degree.max(initial=1)) * (4 + int(self.sizes.max(initial=1)))

    def coefficients(self, potentials: Floats) -> Floats:
        return self.multiplicity * (potentials[self.form] - potentials[self.base])

    def within(self, support: Bools) -> Bools:
        """The monomials whose states are all in the support."""
        return np.bincount(self.owner[~support[self.states]], minlength=len(self.degree)) == 0

    def select(self, kept: Bools) -> "Monomials":
        fields = self.form[kept], self.base[kept], self.multiplicity[kept]
        return Monomials(self.sizes, self.copies, self.degree[kept], self.states[kept[self.owner]], *fields)

    def given(self, state: Ints) -> "Monomials":
        """The polynomial with some nodes fixed at a state. The others have -1."""
        node, local_state = runs(0, self.sizes)
        chosen = state[node]
        kept = self.select(self.within((chosen < 0) | (chosen == local_state)))
        free = chosen[kept.states] < 0
        degree = np.bincount(kept.owner[free], minlength=len(kept.degree))
        return replace(kept, degree=degree, states=kept.states[free])

    def most_probable(self, scores: Floats) -> Bools:
        """The state of each node that has the highest score."""
        chosen = np.zeros(len(scores), bool)
        chosen[np.lexsort((-scores, self.state_node))[self.first_state[:-1]]] = True
        return chosen


def _majorities(templates: Ints, potentials: Floats, uses: Floats) -> Ints:
    """The form that most of a table's entries have, or 0. Taking it out leaves a clause one monomial.

    A heavy penalty stays in, since the monomials that put it back would cancel it only to within rounding.
    """
    middle = np.sort(templates, axis=1)[:, templates.shape[1] // 2]
    light = potentials[middle] > -_HEAVY / np.maximum(uses, 1)
    return middle * (light & (2 * (templates == middle[:, None]).sum(1) > templates.shape[1]))


def expand(sizes: Ints, copies: Floats, constant: int, blocks: list[Block], potentials: Floats) -> Monomials:
    """The blocks' expected score, with a monomial for each table entry. A scope may repeat a node."""
    first_state = starts(sizes)
    constants = totals(np.array([constant]), np.ones(1), len(potentials))
    parts = []
    literals = 0
    for block in blocks:
        if block.wide:
            factor = np.arange(len(block.scopes))
            forms, base = block.templates[block.template], np.zeros_like(block.template)
            states = block.roles[block.template]
        else:
            templates = block.templates.reshape(len(block.templates), -1)
            uses = totals(block.template, block.multiplicity, len(templates))
            majority = _majorities(templates, potentials, uses)
            constants += totals(majority[block.template], block.multiplicity, len(potentials))
            template, entry = np.nonzero(templates != majority[:, None])
            lengths = np.bincount(template, minlength=len(templates))
            literals += int(lengths[block.template].sum()) * len(block.shape)
            if literals > _limits.LITERALS:
                raise LimitError(f"mean field needs over {_limits.LITERALS:,} literals, which is the limit")
            factor, item = runs(starts(lengths)[block.template], lengths[block.template])
            forms, base = templates[template, entry][item], majority[template][item]
            states = unravel(entry, block.shape).astype(np.int32)[item]
        states = first_state[block.scopes].astype(np.int32)[factor] + states
        parts.append((np.full(len(factor), states.shape[1]), states, forms, base, block.multiplicity[factor]))
    used = np.flatnonzero(constants)
    parts.append((0 * used, used[:0], used, 0 * used, constants[used]))
    *indices, multiplicity = zip(*parts, strict=True)
    degree, states, forms, base = (join(column, np.int32) for column in indices)
    return Monomials(sizes, copies, degree, states, forms, base, join(multiplicity, np.float64))


def unary_blocks(node: Ints, sizes: Ints, copies: Floats, unary: Ints) -> list[Block]:
    """The unary tables of some variables as blocks on their nodes."""
    first = starts(sizes)
    blocks = []
    for size in np.unique(sizes):
        rows = np.flatnonzero(sizes == size)
        tables = unary[first[rows, None] + np.arange(size)]
        roles = np.zeros((len(rows), 1), np.int64)
        blocks.append(Block(tables, roles, np.arange(len(rows)), node[rows, None], copies[rows]))
    return blocks


def ground_monomials(graph: Graph, potentials: Floats) -> Monomials:
    unary = unary_blocks(np.arange(len(graph.sizes)), graph.sizes, graph.copies, graph.unary)
    return expand(graph.sizes, graph.copies, graph.constant, [*unary, *graph.blocks], potentials)
