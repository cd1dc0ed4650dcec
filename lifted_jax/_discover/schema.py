"""Training databases as one typed graph, in which the search looks for rules."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Ints, classes, find_rows, grid, runs, starts
from lifted_jax._discover.records import Condition, Relation, Step, Target
from lifted_jax._discover.views import Sort, View, attributes, body_shapes, head_shape, instances
from lifted_jax._errors import InputError, LimitError, argument
from lifted_jax._learn.databases import Database, scoped
from lifted_jax._models.names import bare
from lifted_jax._models.observing import are_rivals, facts_of, with_rivals
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Predicate, Theory
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning


class Part(NamedTuple):
    """The relation between a tuple of constants and the one at `place` in it."""

    place: int


class Constant(NamedTuple):
    """The condition that only the constant at this position meets."""

    position: int


class Worlds:
    """Several databases side by side. An atom is a row of constants, followed by its database's number.

    Attributes:
        names: The constants of the types that rules may name, which all databases number alike.
    """

    def __init__(self, theory: Theory, databases: Sequence[Database], named: Collection[str]) -> None:
        self.theory, self.databases = theory, databases
        worlds = [database.world._theory for database in databases]
        self.names: dict[str, list[str]] = {}
        self._common: dict[str, list[Ints]] = {}
        for kind in named:
            spelled = {bare(name): name for own in (theory, *worlds) for name in own.domains[kind]}
            position = {name: index for index, name in enumerate(spelled)}
            self.names[kind] = list(spelled.values())
            self._common[kind] = [
                np.array([position[bare(name)] for name in own.domains[kind]], np.int64) for own in worlds
            ]
        self.sizes = {kind: np.array([len(own.domains[kind]) for own in worlds]) for kind in theory.domains}
        self.sizes |= {kind: np.full(len(worlds), len(names)) for kind, names in self.names.items()}

    def _joined(self, name: str, parts: Sequence[Ints]) -> Ints:
        rows = []
        for number, atoms in enumerate(parts):
            rows.append(np.column_stack([atoms, np.full(len(atoms), number)]))
            for axis, kind in enumerate(self.theory.predicates[name].types):
                if kind in self._common:
                    rows[-1][:, axis] = self._common[kind][number][atoms[:, axis]]
        return np.concatenate(rows)

    def atoms(self, name: str, status: int) -> Ints:
        """The atoms that are listed with this status."""
        facts = (facts_of(database.world._theory, name) for database in self.databases)
        return self._joined(name, [own.atoms[own.status == status] for own in facts])

    def false(self, name: str) -> Ints | None:
        """A predicted predicate's false examples, or None if they are all its unlisted atoms."""
        is_scoped, parts = name in scoped(self.theory), []
        exclusive = self.theory.predicates[name].exclusive
        if not (is_scoped or exclusive or name in self.theory.declared_open):
            return None
        for database in self.databases:
            world = database.world._theory
            facts, free = facts_of(world, name), facts_of(database.free._theory, name)
            true = facts.atoms[facts.status == TRUE]
            if is_scoped:
                atoms = free.atoms[free.status == UNKNOWN]
                atoms = atoms[are_rivals(atoms, true, exclusive)] if exclusive else atoms
            else:
                atoms = with_rivals(world, name, true) if exclusive else facts.atoms[facts.status == FALSE]
            parts.append(atoms[find_rows(facts.atoms[facts.status != FALSE], atoms) < 0])
        return self._joined(name, parts)

    def counts(self, sort: Sort) -> Ints:
        """How many tuples of these types each database has."""
        return math.prod((self.sizes[kind] for kind in sort), start=np.ones(len(self.databases), np.int64))

    def tuples(self, sort: Sort) -> Ints:
        """Every tuple of these types, followed by its database's number."""
        shapes = ([self.sizes[kind][number] for kind in sort] for number in range(len(self.databases)))
        return np.concatenate(
            [np.insert(grid(own), len(sort), number, 1) for number, own in enumerate(shapes)]
        )


class Graph:
    """The input of one search, with the view that each of its relations and conditions stands for.

    Attributes:
        sorts: The types of the search, each a tuple of the model's.
        twins: For a head, the steps along heads that list the very same pairs.
    """

    def __init__(self, worlds: Worlds, per: Collection[str], heads: Sequence[View]) -> None:
        self.worlds, self.per = worlds, per
        self.relations: list[Relation] = []
        self.targets: list[Target] = []
        self.conditions: list[Condition] = []
        self.links: list[View | Part] = []
        self.tests: list[View | Constant] = []
        self.sorts: list[Sort] = []
        self.head_sorts = list(dict.fromkeys(view.sort(end) for view in heads for end in (0, 1)))
        self.twins: dict[int, set[Step]] = {}
        self._seen: dict[Sort, Ints] = {}

    @property
    def blocks(self) -> list[Ints]:
        """The database of each constant of each type."""
        numbers = np.arange(len(self.worlds.databases))
        return [
            self._seen[sort][:, -1] if sort in self._seen else numbers.repeat(self.worlds.counts(sort))
            for sort in self.sorts
        ]

    def _type(self, sort: Sort) -> int:
        if sort not in self.sorts:
            self.sorts.append(sort)
        return self.sorts.index(sort)

    def _nodes(self, sort: Sort, rows: Ints) -> Ints:
        """The number of each tuple. Only where a head has the sort do the tuples that no fact names get one."""
        if len(sort) > 1 and sort not in self.head_sorts:
            known = np.concatenate([self._seen.get(sort, rows[:0]), rows])
            self._seen[sort] = known[np.sort(classes(known)[0])]
            return find_rows(self._seen[sort], rows)
        database = rows[:, -1]
        within = np.zeros(len(rows), np.int64)
        for kind, constants in zip(sort, rows.T, strict=False):
            within = within * self.worlds.sizes[kind][database] + constants
        return starts(self.worlds.counts(sort))[database] + within

    def pairs(self, view: View, atoms: Ints) -> Ints:
        pairs = np.column_stack(
            [self._nodes(view.sort(end), atoms[:, [*view.ends[end], -1]]) for end in (0, 1)]
        )
        return pairs[classes(pairs)[0]]

    def link(self, view: View, atoms: Ints, readable: bool = True) -> int:
        """Adds a relation, and gives its number."""
        types = self._type(view.sort(0)), self._type(view.sort(1))
        self.links.append(view)
        self.relations.append(Relation(types, self.pairs(view, atoms), readable))
        return len(self.relations) - 1

    def test(self, view: View, atoms: Ints, reads: int | None) -> None:
        """Adds a view with one end as a condition, if some head has that end."""
        if (sort := view.sort(0)) in self.head_sorts:
            members = np.unique(self._nodes(sort, atoms[:, [*view.ends[0], -1]]))
            self.tests.append(view)
            self.conditions.append(Condition(self._type(sort), members, reads))

    def add_parts_and_constants(self) -> None:
        """Links each end of a head that is a tuple to its parts, and lets a rule name an end's constant."""
        for sort in self.head_sorts:
            if len(sort) == 1 and sort[0] in self.worlds.names:
                size, count = len(self.worlds.names[sort[0]]), len(self.worlds.databases)
                self.tests += map(Constant, range(size))
                kind = self._type(sort)
                self.conditions += [Condition(kind, own + size * np.arange(count)) for own in range(size)]
            for place, kind in enumerate(sort) if len(sort) > 1 else ():
                rows = self.worlds.tuples(sort)
                pairs = np.column_stack([np.arange(len(rows)), self._nodes((kind,), rows[:, [place, -1]])])
                self.links.append(Part(place))
                self.relations.append(Relation((self._type(sort), self._type((kind,))), pairs))

    def find_twins(self, heads: Collection[int]) -> None:
        """Notes the heads that are their own or another's mirror image, or copy.

        Such facts are listed together and go missing together. A search that read one for the other would learn
        nothing about the missing ones.
        """
        alike = defaultdict(list)
        for step in (Step(number, inverse) for number in heads for inverse in (False, True)):
            (types, pairs, _), way = self.relations[step.relation], -1 if step.inverse else 1
            keys = np.sort(pairs[:, ::way] @ [2**31, 1])
            if len(keys) >= tuning.FEWEST_TWIN_FACTS:
                alike[types[::way], keys.tobytes()].append(step)
        for steps in alike.values():
            self.twins |= {own.relation: set(steps) - {own} for own in steps if not own.inverse}

    def unlisted(self, view: View, true: Ints, unknown: Ints) -> Ints:
        """The pairs within one database that are neither true nor unknown."""
        first, last = (self.worlds.counts(view.sort(end)) for end in (0, 1))
        database = np.repeat(np.arange(len(first)), first)
        pairs = np.column_stack(runs(starts(last)[database], last[database]))
        return pairs[find_rows(self.pairs(view, np.concatenate([true, unknown])), pairs) < 0]


class Schema:
    """Splits the predicted predicates into heads, and the given ones into what bodies may read."""

    def __init__(
        self, worlds: Worlds, learned: Sequence[str], per: Collection[str], listed: bool, clock: Clock
    ) -> None:
        self.worlds, self.learned, self.per, self.listed, self.clock = worlds, learned, per, listed, clock
        self._sizes: Mapping[str, int] = {kind: int(own.max()) for kind, own in worlds.sizes.items()}

    @cached_property
    def heads(self) -> dict[View, Ints]:
        """The true atoms of each head."""
        heads = {}
        for name in self.learned:
            predicate, true = self.worlds.theory.predicates[name], self.worlds.atoms(name, TRUE)
            if not len(true):
                raise InputError(f"the data list no true atom of {name}, so no rule can be found for it")
            ends, fixed = head_shape(predicate, self.per, self._sizes)
            for sort in map(View(predicate, ends).sort, (0, 1)):
                if len(sort) > 1 and self.worlds.counts(sort).sum() > tuning.MOST_HEAD_TUPLES:
                    smallest = min(predicate.types, key=self._sizes.__getitem__)
                    cause = f"{name} has too many atoms to search it as one relation"
                    raise LimitError(
                        f"{cause}; give each {smallest} its own rules ({argument('per', smallest)})"
                    )
            heads |= {view: true[rows] for view, rows in instances(predicate, ends, fixed, true)}
        return heads

    @cached_property
    def given(self) -> dict[View, Ints]:
        """The true atoms of each view of the other predicates."""
        views = {}
        for predicate in readable(self.worlds.theory, self.learned):
            true = self.worlds.atoms(predicate.name, TRUE)
            for ends, fixed in body_shapes(predicate, self.per, self._sizes):
                views |= {view: true[rows] for view, rows in instances(predicate, ends, fixed, true)}
        return views

    def graphs(self) -> list[Graph]:
        """A graph for the heads with two ends, and one for those with a single end.

        An attribute is a condition in the first. In the second it is a relation to a type with one constant,
        through which any two constants would be linked in the first.
        """
        kinds = ([view for view in self.heads if bool(view.ends[1]) == has_two] for has_two in (True, False))
        return [self._graph(heads) for heads in kinds if heads]

    def _graph(self, heads: list[View]) -> Graph:
        graph, has_two = Graph(self.worlds, self.per, heads), bool(heads[0].ends[1])
        numbers = {view: graph.link(view, self.heads[view], self.listed) for view in heads}
        singles: list[tuple[View, Ints, int | None]] = []
        for view, atoms in (self.given | (self.heads if self.listed else {})).items():
            self.clock.check()
            if view.ends[1]:
                reads = numbers[view] if view in numbers else graph.link(view, atoms)
                singles += [(own, atoms[rows], reads) for own, rows in attributes(view, self.per, atoms)]
            elif view not in numbers:
                singles.append((view, atoms, None))
        singles.sort(key=lambda single: -len(single[1]))
        for view, atoms, reads in singles[: tuning.MOST_ATTRIBUTES]:
            if has_two:
                graph.test(view, atoms, reads)
            else:
                graph.link(view, atoms)
        graph.add_parts_and_constants()
        graph.find_twins(numbers.values() if self.listed and has_two else ())
        for name in dict.fromkeys(view.predicate.name for view in heads):
            own = {view: number for view, number in numbers.items() if view.predicate.name == name}
            graph.targets += self._targets(graph, own)
        return graph

    def _targets(self, graph: Graph, numbers: dict[View, int]) -> list[Target]:
        """The targets for the heads of one predicate."""
        head = next(iter(numbers))
        predicate, worlds = head.predicate, self.worlds
        exclusive = 0 if head.is_class else None
        # A class is known where it is listed, so its rivals need not be spelled out.
        by_rows = head.is_class and predicate.name not in scoped(worlds.theory)
        false, unknown = (
            None if by_rows else worlds.false(predicate.name),
            worlds.atoms(predicate.name, UNKNOWN),
        )
        if false is not None and not len(false) and not predicate.exclusive:
            cause = f"the data give {predicate.name} no false atom, and its unlisted ones are not false"
            raise InputError(f"{cause}; list some as false, or do not open it")
        size = len(numbers) * worlds.counts(head.sort(0)).astype(float) @ worlds.counts(head.sort(1))
        have_rivals = set(predicate.exclusive) & set(head.fixed)
        rivals = frozenset(Step(number, False) for number in numbers.values() if have_rivals)
        targets = []
        for view, number in numbers.items():
            self.clock.check()
            pairs = rows = None
            if by_rows:
                rows = np.unique(graph.relations[number].pairs[:, 0])
            elif false is not None:
                pairs = graph.pairs(view, _matching(view, false))
            elif len(unknown) and size <= tuning.MOST_FALSE_PAIRS:
                pairs = graph.unlisted(view, self.heads[view], _matching(view, unknown))
            if not head.ends[1]:
                rows = np.arange(worlds.counts(head.sort(0)).sum())
            targets.append(Target(number, pairs, exclusive, rows, rivals | graph.twins.get(number, set())))
        return targets


def readable(theory: Theory, learned: Collection[str]) -> list[Predicate]:
    """The predicates that are given as facts."""
    skipped = {*learned, *theory.defined}
    return [
        own for name, own in theory.predicates.items() if own.types and not (name in skipped or own.lists)
    ]


def _matching(view: View, atoms: Ints) -> Ints:
    return atoms[(atoms[:, list(view.fixed)] == [constant for _, constant in view.constants]).all(1)]
