"""The true groundings of a formula's body for a batch of patterns, by variable elimination on sparse matrices.

The variables that a pattern gives are one *node*, `ROW`, and each other variable is a node of its own. A part of the
body on at most two nodes is a `Grid`. A negation or an inequality has a background, and is split by inclusion and
exclusion only if no sparse grid on the same nodes can absorb it. Each operation is remembered by its operands, so
bodies that begin alike share their products.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, columns, ravel
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import EQUALS, Atom, Count, Exists, Iff, Not, Or, Tree
from lifted_jax._rules import grids
from lifted_jax._rules.grids import Grid, TooWide

ROW = "#"  # sorts before every variable, so it is the first axis of its grids
_REMEMBERED = 30_000_000  # numbers in a memo, at 8 bytes each
_MOST_TERMS = 256  # of one body's inclusion and exclusion; joins are quicker than more


class Factor(NamedTuple):
    """A grid with a node for each axis. With fewer than two nodes it is a vector."""

    nodes: tuple[str, ...]
    grid: Grid


def _number(value: float) -> Factor:
    return Factor((), Grid.vector(np.array([value], float)))


_ONE, _MINUS = _number(1), _number(-1)


class Memo(dict):
    """Results by what gave them. It forgets them all when they take too much memory."""

    size = 0

    def of(self, key: Any, make: Callable[[], Any]) -> Any:
        if (found := self.get(key)) is None:
            found = make()
            if self.size > _REMEMBERED:
                self.clear()
                self.size = 0
            self[key] = found
            # A matrix also has a place for each row.
            self.size += found.size + found.shape[0] * (not isinstance(found, Grid))
        return found


class Bodies:
    """Counts in a world that the evidence decides, for patterns that have these `given` constants.

    `slices` has the facts as grids, and `lasting` the other results that do not depend on the patterns. Both serve
    every batch in that world.
    """

    def __init__(
        self, atoms: Atoms, slices: Memo, lasting: Memo, given: Mapping[str, Ints], rows: int
    ) -> None:
        self.atoms, self.lasting, self.given, self.rows = atoms, lasting, given, rows
        self.slices, self.passing = slices, Memo()
        self.types: Mapping[str, str] = {}
        self.terms = 0

    def count(self, parts: Sequence[Tree], types: Mapping[str, str], column: str, summed: list[str]) -> Grid:
        """The product of some trees, summed over some variables: by pattern, and by the constant of `column`."""
        self.types, self.terms = types, 0
        if not all(self.atoms.theory.domains[kind] for kind in types.values()):
            raise TooWide
        return self._total(parts, (ROW, column), summed)

    def _size(self, node: str) -> int:
        return self.rows if node == ROW else len(self.atoms.theory.domains[self.types[node]])

    def _shape(self, nodes: tuple[str, ...]) -> tuple[int, int]:
        first, second, *_ = *map(self._size, nodes), 1, 1
        return first, second

    def _nodes(self, tree: Tree) -> tuple[str, ...]:
        return tuple(sorted({ROW if name in self.given else name for name in logic.free_variables(tree)}))

    def _done(self, nodes: tuple[str, ...], operation: Callable[..., Grid], *operands: Any) -> Factor:
        memo = self.passing if ROW in nodes else self.lasting
        return Factor(nodes, memo.of((operation, *operands), lambda: operation(*operands)))

    def _on(self, nodes: tuple[str, ...], factor: Factor) -> Grid:
        """A factor's grid on these nodes, which include its own."""
        if factor.nodes == nodes:
            return factor.grid
        if len(factor.nodes) == 2:
            return self._done(nodes, grids.transposed, factor.grid).grid
        axis = nodes.index(factor.nodes[0]) if factor.nodes else 0
        return self._done(nodes, grids.spread, factor.grid, self._shape(nodes), axis).grid

    def _times(self, nodes: tuple[str, ...], factors: Sequence[Factor]) -> Factor:
        """The product on these nodes. The sparse factors go first, so that no background is listed in vain."""
        first, *others = sorted(factors, key=lambda own: own.grid.has_base) or [_ONE]
        found = Factor(nodes, self._on(nodes, first))
        for factor in others:
            found = self._done(nodes, grids.times, found.grid, self._on(nodes, factor))
        return found

    def _total(self, parts: Sequence[Tree], nodes: tuple[str, ...], summed: list[str]) -> Grid:
        total = Grid(self._shape(nodes), np.zeros((1, 1)))
        for factors in self._products(parts, []):
            for term in self._eliminated(factors, summed):
                own = self._times(nodes, term).grid
                total = own if total.is_zero else self._done(nodes, grids.plus, total, own).grid
        return total

    def _count_term(self) -> None:
        self.terms += 1
        if self.terms > _MOST_TERMS:
            raise TooWide

    def _products(self, parts: Sequence[Tree], factors: list[Factor]) -> Iterator[list[Factor]]:
        """Products of factors that add up to the product of these trees and factors."""
        self._count_term()
        factors, wide = list(factors), []
        for part in (own for tree in parts for own in logic.conjuncts(tree) if own is not True):
            if len(nodes := self._nodes(part)) > 2:
                wide.append(part)
                continue
            factors.append(self._factor(part, nodes))
            if factors[-1].grid.is_zero:
                return
        match wide:
            case []:
                yield factors
            case [Iff(left, right), *rest]:
                yield from self._products([left, right, *rest], factors)
                yield from self._products([logic.negate(left), logic.negate(right), *rest], factors)
            case [Not() | Or() as part, *rest]:
                yield from self._products(rest, factors)
                yield from self._products([logic.negate(part), *rest], [*factors, _MINUS])
            case _:
                raise TooWide

    def _factor(self, tree: Tree, nodes: tuple[str, ...]) -> Factor:
        """The truth of a tree on these nodes, of which there are at most two."""
        match tree:
            case Atom():
                return self._atom(tree, nodes)
            case Not(body):
                return self._done(nodes, grids.complement, self._factor(body, nodes).grid)
            case Or(parts):
                false = [self._factor(logic.negate(part), self._nodes(part)) for part in parts]
                return self._done(nodes, grids.complement, self._times(nodes, false).grid)
            case Iff(left, right):
                cases = logic.conjoin(left, right), logic.negate(logic.disjoin(left, right))
                return self._done(nodes, grids.plus, *(self._factor(case, nodes).grid for case in cases))
            case Exists(bound, Atom() as atom) if not isinstance(tree, Count) and len(self._nodes(atom)) > 2:
                return self._atom(atom, nodes, bound)
            case Exists(bound, body):
                limits = (tree.low, tree.high) if isinstance(tree, Count) else (1, math.inf)
                free = tuple(self.types[node] for node in nodes if node != ROW)
                key = nodes, free, *logic.counted(tree, self.types)
                memo = self.passing if ROW in nodes else self.lasting
                counts = memo.of(key, lambda: self._total([body], nodes, list(bound)))
                return self._done(nodes, grids.within, counts, *limits)
        return _number(float(tree))

    def _atom(self, atom: Atom, nodes: tuple[str, ...], hidden: tuple[str, ...] = ()) -> Factor:
        """An atom's truths, for any constants of its `hidden` variables; or a real atom's numbers."""
        names = logic.free_variables(atom)
        if hidden and self.atoms.relations[atom.predicate].default:
            raise TooWide
        given = [name for name in names if name in self.given]
        order = [*given, *(node for node in nodes if node != ROW)]
        # Named by their order, the variables of like atoms have one key.
        every = [*order, *hidden]
        terms = tuple(str(every.index(term)) if isinstance(term, str) else term for term in atom.terms)
        sizes = [self._size(name) for name in order]
        down = len(given) or 1
        key = atom.predicate, terms, down, len(order)
        whole = self.slices.of(key, lambda: self._slice(atom.predicate, terms, sizes, down))

        def picked() -> Grid:
            rows = ravel(columns([self.given[name] for name in given], self.rows), sizes[:down])
            return grids.rows_of(whole, rows)

        grid = self.passing.of((whole, *given), picked) if given else whole
        return Factor(nodes, grid) if len(nodes) == 2 else self._done(nodes, _as_vector, grid)

    def _slice(self, name: str, terms: tuple[logic.Term, ...], sizes: list[int], down: int) -> Grid:
        """The atoms that match these terms, with the first `down` variables on the first axis."""
        theory, relation = self.atoms.theory, self.atoms.relations[name]
        if name in theory.real:
            atoms, values, base = theory.numbers(name).atoms, theory.numbers(name).values, 0.0
        else:
            atoms, values, base = relation.exceptions, relation.status - relation.default, relation.default
        found, kept = Bindings.matching(terms, atoms)
        flat = ravel(found.table(map(str, range(len(sizes)))), sizes)
        order, shape = classes(flat)[0], (math.prod(sizes[:down]), math.prod(sizes[down:]))
        is_diagonal = name.startswith(EQUALS) and len(sizes) == 2 and down == 1
        values = values[kept[order]].astype(float)
        return Grid(shape, np.full((1, 1), float(base)), flat[order], values, is_diagonal)

    def _merged(self, factors: list[Factor]) -> list[Factor]:
        """One factor for each set of nodes."""
        alike: dict[tuple[str, ...], list[Factor]] = {}
        for factor in factors:
            alike.setdefault(tuple(sorted(factor.nodes)), []).append(factor)
        return [own[0] if len(own) == 1 else self._times(nodes, own) for nodes, own in alike.items()]

    def _eliminated(self, factors: list[Factor], summed: list[str]) -> Iterator[list[Factor]]:
        """Products on the other nodes that add up to the sum of this one over some."""
        factors = self._merged(factors)
        if any(factor.grid.is_zero for factor in factors):
            return
        if not summed:
            yield factors
            return
        node = min(summed, key=lambda own: _difficulty(own, factors))
        edges = [own for own in factors if node in own.nodes and len(own.nodes) == 2]
        rest = [own for own in summed if own != node]
        edge = next((own for own in edges if own.grid.has_base or own.grid.is_diagonal), None)
        if edge is None:
            others = [own for own in factors if node not in own.nodes]
            vector = [own for own in factors if own.nodes == (node,)]
            yield from self._eliminated([*others, self._summed(node, edges, vector)], rest)
            return
        self._count_term()
        others, base = [own for own in factors if own is not edge], edge.grid.base
        if edge.grid.has_base:
            varying = tuple(own for own, size in zip(edge.nodes, base.shape, strict=True) if size > 1)
            level = self._done(edge.nodes, grids.background, edge.grid).grid
            is_one = not varying and base[0, 0] == 1
            yield from self._eliminated(others if is_one else [*others, Factor(varying, level)], summed)
        if edge.grid.is_diagonal and len(edge.grid.flat):
            twin = next(own for own in edge.nodes if own != node)
            renamed = [self._renamed(own, node, twin) for own in others]
            yield from self._eliminated([*renamed, _ONE if edge.grid.values[0] > 0 else _MINUS], rest)
        else:
            yield from self._eliminated([*others, self._done(edge.nodes, grids.entries, edge.grid)], summed)

    def _renamed(self, factor: Factor, node: str, twin: str) -> Factor:
        nodes = tuple(twin if own == node else own for own in factor.nodes)
        is_loop = nodes == (twin, twin)
        return self._done((twin,), grids.diagonal, factor.grid) if is_loop else Factor(nodes, factor.grid)

    def _summed(self, node: str, edges: list[Factor], vector: list[Factor]) -> Factor:
        """The sum over a node of its factors. Its edges have no background."""
        if len(edges) > 2:
            raise TooWide
        if not edges:
            return _number(np.broadcast_to((vector or [_ONE])[0].grid.base, (self._size(node), 1)).sum())
        ends = sorted((next(own for own in edge.nodes if own != node), i) for i, edge in enumerate(edges))
        left = self._times((ends[0][0], node), [edges[ends[0][1]], *vector]).grid
        if len(edges) == 1:
            return self._done((ends[0][0],), grids.row_sums, left)
        right, nodes = self._on((node, ends[1][0]), edges[ends[1][1]]), (ends[0][0], ends[1][0])
        matrix = self.lasting.of(("matrix", right), lambda: right.matrix)
        memo = self.passing if ROW in nodes else self.lasting
        return Factor(nodes, memo.of(("product", left, right), lambda: grids.product(left, right, matrix)))


def _as_vector(grid: Grid) -> Grid:
    values: Floats = np.full(grid.shape[0], grid.base[0, 0])
    values[grid.flat] += grid.values
    return Grid.vector(values)


def _difficulty(node: str, factors: list[Factor]) -> tuple[bool, bool, int]:
    """Orders the nodes so that products start from the patterns, and so have only as many rows as those."""
    edges = [own for own in factors if node in own.nodes and len(own.nodes) == 2]
    firm = [own for own in edges if not own.grid.has_base]
    if any(own.grid.is_diagonal for own in firm):
        return False, False, -1
    return len(firm) > 2, len(firm) > 1 and not any(ROW in own.nodes for own in firm), len(edges) - len(firm)
