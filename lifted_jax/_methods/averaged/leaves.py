"""Leaves are variables that are in just one table, as a relation's atoms often are. All are summed out at once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from lifted_jax._arrays import Floats, Ints, groups, join
from lifted_jax._ground.graph import Block, Graph
from lifted_jax._numerics import allowance


class Hanging(NamedTuple):
    """Tables of one shape, with their leaves' unary tables added.

    Attributes:
        tables: By factor, by the state of each of its `hubs`, and last by the joint state of its `leaves`.
        shape: Of that joint state.
    """

    hubs: Ints
    leaves: Ints
    tables: Floats
    shape: tuple[int, ...]


def listed_block(tables: Floats, scopes: Ints, parts: list[Floats]) -> Block:
    """A block of a table for each scope, or of one for all. They are appended to the `parts` of the potentials."""
    forms = (sum(part.size for part in parts) + np.arange(tables.size)).reshape(tables.shape)
    parts.append(tables)
    roles = np.broadcast_to(np.arange(2), (len(tables), 2))
    return Block(forms, roles, np.arange(len(scopes)) % max(len(tables), 1), scopes, np.ones(len(scopes)))


@dataclass(frozen=True, eq=False)
class Leaves:
    """A graph of tables, none of which has more than two variables that are no leaves."""

    graph: Graph
    potentials: Floats

    def _hanging(self) -> Iterator[Hanging]:
        graph = self.graph
        for block in graph.blocks:
            is_leaf = graph.degrees[block.scopes] == 1
            for rows in groups(1 * is_leaf):
                order, count = np.argsort(is_leaf[rows[0]], kind="stable"), np.sum(~is_leaf[rows[0]])
                scopes = block.scopes[rows][:, order]
                tables = self.potentials[block.templates[block.template[rows]]].transpose(0, *(order + 1))
                for axis in range(count, len(order)):
                    unary = self.potentials[graph.unary_of(scopes[:, axis])]
                    tables = tables + unary.reshape(
                        len(rows), *(1,) * axis, -1, *(1,) * (len(order) - axis - 1)
                    )
                flat = tables.reshape(*tables.shape[: count + 1], -1)
                yield Hanging(scopes[:, :count], scopes[:, count:], flat, tables.shape[count + 1 :])

    def _places(self, variables: Ints, states: int) -> Ints:
        return self.graph.first_state[variables, None] + np.arange(states)

    def removed(self, maximised: bool) -> tuple[Graph, Floats, float]:
        """A graph of equal value in which each leaf is alone and held at 0, its potentials, and the allowance."""
        graph, unary, blocks = self.graph, self.potentials[self.graph.unary], []
        parts = [self.potentials[[graph.constant]], unary]
        size = float(np.abs(np.nan_to_num(join(parts, float), neginf=0.0)).sum())
        longest = 0
        for hubs, leaves, tables, shape in self._hanging():
            size += float(np.abs(np.nan_to_num(tables, neginf=0.0)).sum()) + tables.size
            longest = max(longest, tables.shape[-1] + len(hubs) * (hubs.shape[1] == 0))
            summed = (np.maximum if maximised else np.logaddexp).reduce(tables, -1)
            for own, states in zip(leaves.T, shape, strict=True):
                unary[self._places(own, states)] = np.where(np.arange(states), -np.inf, 0.0)
            if hubs.shape[1] == 2:
                blocks.append(listed_block(summed, hubs, parts))
            elif hubs.shape[1] == 1:
                np.add.at(unary, self._places(hubs[:, 0], summed.shape[1]), summed)
            else:
                parts[0] += summed.sum()
        bare = replace(graph, constant=0, unary=1 + np.arange(len(unary)), blocks=tuple(blocks))
        return bare, join(parts, float), float(allowance(4 * longest + graph.degrees.max(), size, 0.0, 0.0))

    def marginals(self, others: Floats) -> Floats:
        """The marginals by state, from those of the other variables, of which any two are taken to be independent."""
        found = others.copy()
        for hubs, leaves, tables, shape in self._hanging():
            joint = softmax(tables, -1)
            for own in hubs.T:
                joint = np.einsum("fs...,fs->f...", joint, others[self._places(own, joint.shape[1])])
            for axis, (own, states) in enumerate(zip(leaves.T, shape, strict=True)):
                by_state = np.moveaxis(joint.reshape(-1, *shape), axis + 1, 1).reshape(len(own), states, -1)
                found[self._places(own, states)] = by_state.sum(2)
        return found

    def interaction(self) -> float:
        """The most that a leaf's probability gains from a unit of covariance between two other variables."""
        pairs = (softmax(each.tables, -1) for each in self._hanging() if each.hubs.shape[1] == 2)
        return max((float(np.abs(np.diff(np.diff(own, axis=1), axis=2)).max()) for own in pairs), default=0.0)

    def world(self, others: Ints) -> Ints:
        """The world in which the leaves have their best states, given the other variables'."""
        found = others.copy()
        for hubs, leaves, tables, shape in self._hanging():
            if shape:
                best = tables[np.arange(len(hubs)), *others[hubs].T].argmax(-1)
                found[leaves.T] = np.unravel_index(best, shape)
        return found
