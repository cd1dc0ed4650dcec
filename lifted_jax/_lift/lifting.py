"""The lifted model of a graph under a colouring (thesis sections 3.2 to 3.4).

A *region* is a class of factors with one template on the same nodes. A *separator* is a class of a
region's axes with one node and one role; it carries a shift. A *member* is a class of a node's
variables with the same unary table and the same count of each separator.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lifted_jax._arrays import (
    Bools,
    Floats,
    Ints,
    Sparse,
    classes,
    groups,
    join,
    row_classes,
    scramble,
    starts,
    summed,
    totals,
)
from lifted_jax._errors import too_many_entries
from lifted_jax._ground.graph import Block, Graph
from lifted_jax._lift.colouring import unary_classes

Scope = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Regions:
    """Regions of one shape, with their axes in elimination order."""

    tables: Ints
    separators: Ints
    multiplicity: Floats
    template: Ints  # numbered across the graph's blocks
    joinable: Bools
    wide: bool

    @property
    def are_counts(self) -> bool:
        """Whether each table has a form for each number of ones. Other wide regions are conjunctions, with one."""
        return self.wide and self.tables.ndim == 2

    @property
    def cost(self) -> int:
        return 4 * self.separators.size if self.wide else self.tables.size


@dataclass(frozen=True, eq=False)
class Uniform:
    """Factors that each stand for all groundings on some nodes, and then groundings to take out of those."""

    block: Block  # its scopes are nodes, or -1 where no atom is unknown
    counts: Floats  # of each axis, for each atom of its node
    removed: Ints  # the variables of those taken out, or -1 for an observed atom
    joinable: Bools


@dataclass(frozen=True, eq=False)
class Tree:
    """Mini-buckets. Their separators run from `first_separator`: one each, then the messages of `last`."""

    scopes: list[Scope]
    multiplicity: Floats
    factors: list[Regions]
    items: list[Scope]  # of the factors, and then of the messages of `senders`
    home: Ints  # the mini-bucket of each item
    senders: Ints
    last: Ints
    horizontal: list[tuple[int, int, Scope]]
    first_separator: int


@dataclass(frozen=True, eq=False)
class Lifted:
    """A model's regions, separators and members. Tables hold forms, as in a ground `Graph`."""

    forms: Sparse
    constant: int
    sizes: Ints  # of the nodes
    regions: tuple[Regions, ...]
    separator_node: Ints
    separator_role: Ints
    member_node: Ints  # sorted
    member_copies: Floats
    unary: Ints  # a form for each state of each member
    # The counts M of equation 3.10, as a part common to a separator's node, and the rest by member.
    common: Floats
    counts: Sparse
    tree: Tree | None = None

    @cached_property
    def first_state(self) -> Ints:
        return starts(self.sizes[self.member_node])

    @cached_property
    def members(self) -> Ints:
        """How many each node has."""
        return np.bincount(self.member_node, minlength=len(self.sizes))

    @cached_property
    def cost(self) -> int:
        sizes = self.sizes.tolist()
        joined = sum(math.prod(sizes[v] for v in scope) for scope in self.tree.scopes) if self.tree else 0
        return len(self.unary) + sum(regions.cost for regions in self.regions) + joined

    def separator_names(self, node_names: Ints) -> Ints:
        """A hash of each separator. Under its nodes' parents' names, it is its parent's hash."""
        axis = scramble(scramble(node_names[self.separator_node]) + self.separator_role.astype(np.uint64))
        names = np.zeros(len(axis), np.uint64)
        for regions in self.regions:
            region = scramble(axis[regions.separators].sum(1) + scramble(regions.template))
            names[regions.separators] = region[:, None] + axis[regions.separators]
        return names


class _Classifier:
    """Numbers regions and separators, block by block."""

    def __init__(self, limit: float) -> None:
        self.limit, self.entries = limit, 0
        self.templates = self.separators = 0
        self.nodes: list[Ints] = []
        self.roles: list[Ints] = []
        self.by_shape: dict[tuple, list[tuple]] = defaultdict(list)

    def add(self, block: Block, nodes: Ints, joinable: Bools) -> Ints:
        """The separator of each axis of each factor, or -1 where a region's factors cancel."""
        roles = block.roles[block.template]
        order = np.argsort(roles * (nodes.max(initial=0) + 2) + nodes, axis=1)
        nodes = np.take_along_axis(nodes, order, 1)
        first, region = classes(np.column_stack([block.template, nodes]))
        multiplicity = totals(region, block.multiplicity, len(first))
        kept = (multiplicity > 0) & (nodes[first] >= 0).all(1)
        joinable = np.bincount(region[~joinable], minlength=len(first))[kept] == 0
        first, multiplicity = first[kept], multiplicity[kept]
        self.entries += 0 if block.wide else len(first) * block.entries
        if self.entries > self.limit:
            raise too_many_entries(self.entries, int(self.limit))
        region = np.where(kept, np.cumsum(kept) - 1, -1)[region]
        nodes, roles, template = nodes[first], roles[first], block.template[first]
        new = (np.diff(nodes, prepend=-1) != 0) | (np.diff(roles, prepend=-1) != 0)
        separators = self.separators + np.cumsum(new).reshape(new.shape) - 1
        self.nodes.append(nodes[new])
        self.roles.append(roles[new])
        turns = np.argsort(nodes, axis=1, kind="stable")
        ordered = np.take_along_axis(separators, turns, 1)
        for rows in [np.arange(len(first))] if block.wide else groups(turns):
            tables = block.templates[template[rows]]
            tables = tables if block.wide else tables.transpose(0, *(turns[rows[0]] + 1))
            numbered = self.templates + template[rows]
            fields = tables, ordered[rows], multiplicity[rows], numbered, joinable[rows]
            self.by_shape[block.wide, nodes.shape[1], tables.shape[1:]].append(fields)
        self.templates += len(block.templates)
        self.separators += int(new.sum())
        by_axis = np.empty_like(order)
        np.put_along_axis(by_axis, order, np.vstack([separators, np.full(order.shape[1], -1)])[region], 1)
        return by_axis

    def regions(self) -> tuple[Regions, ...]:
        return tuple(
            Regions(*(np.concatenate(arrays) for arrays in zip(*fields, strict=True)), wide=wide)  # pyright: ignore
            for (wide, *_), fields in self.by_shape.items()
        )


def _factor_out(counts: Sparse, separator_node: Ints, members: Ints) -> tuple[Floats, Sparse]:
    """Takes out the counts that all members of a node share."""
    listed, size = counts.tocoo(), counts.shape[1]
    example = np.zeros(size)
    example[listed.col] = listed.data
    agreeing = np.bincount(listed.col, listed.data == example[listed.col], size)
    shared = agreeing == members[separator_node]
    kept = ~shared[listed.col]
    return example * shared, summed(listed.row[kept], listed.col[kept], listed.data[kept], counts.shape)


def lift(
    graph: Graph, node: Ints, uniforms: Sequence[Uniform] = (), copied: bool = False, limit: float = math.inf
) -> tuple[Lifted, Ints]:
    """The lifted model, and each variable's member. `copied` says that nodes tie only copies of whole components.

    Each region gets a table of its own, so regions of over `limit` entries are refused before that.
    """
    classifier = _Classifier(limit)
    untied = (np.bincount(node, graph.copies)[node] == 1) | copied
    separators, variables, amounts = [], [], []
    for block in graph.blocks:
        joinable = untied[block.scopes].all(1) & (not block.wide)
        separators.append(classifier.add(block, node[block.scopes], joinable))
        variables.append(block.scopes)
        amounts.append(np.repeat(block.multiplicity, block.scopes.shape[1]))
    uniform_separators, uniform_counts = [], []
    for uniform in uniforms:
        joinable = np.append(uniform.joinable, np.zeros(len(uniform.removed), bool))
        by_axis = classifier.add(uniform.block, uniform.block.scopes, joinable)
        whole, removed = np.split(by_axis, [len(uniform.counts)])
        uniform_separators.append(whole[whole >= 0])
        uniform_counts.append(np.rint(uniform.counts[whole >= 0]))
        kept = (removed >= 0) & (uniform.removed >= 0)
        separators.append(removed[kept])
        variables.append(uniform.removed[kept])
        amounts.append(-np.ones(kept.sum()))
    separator_node = join(classifier.nodes)
    shape = len(node), len(separator_node)
    counts = summed(join(variables), join(separators), join(amounts, np.float64), shape)
    first, member = classes(np.column_stack([node, unary_classes(graph), row_classes(counts)[1]]))
    common, counts = _factor_out(counts[first], separator_node, np.bincount(node[first]))
    common += totals(join(uniform_separators), join(uniform_counts, np.float64), len(common))
    sizes = np.zeros(node.max(initial=-1) + 1, np.int64)
    sizes[node] = graph.sizes
    structure = sizes, classifier.regions(), separator_node, join(classifier.roles)
    members = node[first], totals(member, graph.copies, len(first)), graph.unary_of(first)
    return Lifted(graph.forms, graph.constant, *structure, *members, common, counts), member
