"""The formulas that the search's rules stand for."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

from lifted_jax._discover.records import Degree, Holds, Paths, Rule, Same, Step
from lifted_jax._discover.schema import Constant, Graph, Part
from lifted_jax._discover.views import Sort, View
from lifted_jax._errors import argument, warn
from lifted_jax._formats.lexicon import as_constant
from lifted_jax._models.theory import Theory

Node = tuple[str, ...]  # the terms for one end of a relation


class Writer:
    """Spells the rules of one graph. A head's variables are x and z, and a chain goes from x through y and w to z.

    Attributes:
        sources: The name by which a body reads each predicate, where that is not its own.
        read: Those of them that some body has read.
    """

    def __init__(self, graph: Graph, sources: Mapping[str, str]) -> None:
        self.graph, self.sources, self.read = graph, sources, set()

    def formula(self, rule: Rule) -> str | None:
        """The rule's text, or None if it cannot change any probability."""
        view = self.graph.links[rule.target]
        assert isinstance(view, View)
        ends = [_node("x", view.sort(0)), _node("z", view.sort(1))]
        body = []
        match rule.body:
            case None if view.is_class:
                ends[1] = tuple(f"+{term}" for term in ends[1])
            case Holds(_, None) | Degree(0) if view.is_class:
                return None  # it adds the same to every class
            case Same():
                body = [f"{one} = {other}" for one, other in zip(*ends, strict=True)]
            case Holds(first, last):
                for end, number in enumerate((first, last)):
                    test = None if number is None else self.graph.tests[number]
                    if isinstance(test, Constant):
                        ends[end] = (self._constant(view.sort(end)[0], test.position),)
                    elif test:
                        body.append(self._literal(test, ends[end], ()))
            case Degree(end, step, at_least):
                is_own = step.relation == rule.target and self._sorts(step)[1] == view.sort(1 - end)
                body = self._chain([step], ends[end], None, at_least, ends, ends[1 - end] if is_own else None)
            case Paths(steps, at_least):
                body = self._chain(steps, ends[0], ends[1], at_least, ends)
        head = self._atom(view, view.predicate.name, *ends)
        if body:
            return f"{' ^ '.join(body)} => {head}"
        return None if view.is_class and rule.body is not None else head  # each class has a base rate

    def _constant(self, kind: str, position: int) -> str:
        return as_constant(self.graph.worlds.names[kind][position])

    def _atom(self, view: View, name: str, first: Node, last: Node) -> str:
        types = view.predicate.types
        terms = dict(zip(view.ends[0] + view.ends[1], first + last, strict=True))
        terms |= {axis: self._constant(types[axis], position) for axis, position in view.constants}
        others = [axis for axis in range(len(types)) if axis not in terms]
        hidden = dict(zip(others, _node("u", tuple(types[axis] for axis in others)), strict=True))
        words = [word for _, word in sorted((terms | hidden).items())]
        is_function = view.predicate.function
        atom = (
            f"{words[-1]} = {name}({', '.join(words[:-1])})" if is_function else f"{name}({', '.join(words)})"
        )
        return f"(EXIST {', '.join(hidden.values())} {atom})" if hidden else atom

    def _literal(self, view: View, first: Node, last: Node) -> str:
        name = view.predicate.name
        if name in self.sources:
            self.read.add(name)
        return self._atom(view, self.sources.get(name, name), first, last)

    def _sorts(self, step: Step) -> list[Sort]:
        """The sorts at which a step begins and ends."""
        sorts = [self.graph.sorts[kind] for kind in self.graph.relations[step.relation].types]
        return sorts[::-1] if step.inverse else sorts

    def _chain(
        self,
        steps: Sequence[Step],
        start: Node,
        end: Node | None,
        at_least: int,
        head: Sequence[Node],
        barred: Node | None = None,
    ) -> list[str]:
        """The conjuncts that say that there are paths from `start`.

        With an `end`, all constants on a path differ. With none, it may end anywhere but at `barred`.
        """
        sorts = [self._sorts(steps[0])[0], *(self._sorts(step)[1] for step in steps)]
        nodes = [start, *map(_node, "yw", sorts[1:] if end is None else sorts[1:-1])]
        nodes += [] if end is None else [end]
        free = {term for node in head for term in node}
        for index, step in enumerate(steps):  # a tuple's part is the same variable as in the tuple
            if isinstance(link := self.graph.links[step.relation], Part):
                whole, part = nodes[index : index + 2][:: -1 if step.inverse else 1]
                kept, lost = sorted((whole[link.place], part[0]), key=lambda term: term not in free)
                nodes = [tuple(kept if term == lost else term for term in node) for node in nodes]
        atoms = [
            self._literal(link, *pair[:: -1 if step.inverse else 1])
            for step, pair in zip(steps, itertools.pairwise(nodes), strict=True)
            if isinstance(link := self.graph.links[step.relation], View)
        ]
        pairs = itertools.combinations(zip(sorts, nodes, strict=True), 2) if end is not None else ()
        apart = [(one, other) for (sort, one), (same, other) in pairs if sort == same]
        apart += [] if barred is None else [(nodes[-1], barred)]
        tests = [tuple(f"{a} != {b}" for a, b in zip(*pair, strict=True) if a != b) for pair in apart]
        needed = dict.fromkeys(own for own in tests if not any(set(other) < set(own) for other in tests))
        guards = [own[0] if len(own) == 1 else f"({' v '.join(own)})" for own in needed]
        bound = ", ".join(dict.fromkeys(term for node in nodes for term in node if term not in free))
        if not at_least or (not bound and at_least == 1):
            return atoms + guards
        inner = " ^ ".join(atoms + guards)
        return [f"(EXIST {bound} {inner})" if at_least == 1 else f"#{bound}[{inner}] >= {at_least}"]


def _node(letter: str, sort: Sort) -> Node:
    return (letter,) if len(sort) == 1 else tuple(f"{letter}{place + 1}" for place in range(len(sort)))


def real_terms(theory: Theory, learned: Sequence[str], per: Collection[str]) -> Iterator[str]:
    """Yields a template for each way to multiply a head by a real predicate on the head's own arguments."""
    for real in (own for own in theory.predicates.values() if own.real):
        texts = []
        for head in map(theory.predicates.__getitem__, learned):
            letters = "xz" if len(head.types) <= 2 else _node("x", head.types)
            own = [
                (f"+{letter}" if kind in per or axis in head.exclusive else letter, kind)
                for axis, (letter, kind) in enumerate(zip(letters, head.types, strict=False))
            ]
            choices = [
                [word for word, same in own if same == kind] or [f"+f{axis}"] * (kind in per)
                for axis, kind in enumerate(real.types)
            ]
            texts += [
                f"{head.name}({', '.join(word for word, _ in own)}) * {real.name}({', '.join(words)})"
                for words in itertools.product(*choices)
                if len(set(words)) == len(words)
            ]
        if not texts:
            cause = f"no rule uses the real predicate {real.name}"
            warn(
                f"{cause}; each of its types must be one of a head's, or be named in {argument('per')}",
                real.place,
            )
        yield from texts
