"""The probability of a ground formula by the chain rule: one atom at a time, given those before it."""

from collections.abc import Callable, Iterator

from lifted_jax._models import logic
from lifted_jax._models.logic import Atom, Tree

Interval = tuple[float, float]
Path = dict[Atom, bool]

_MOST_QUESTIONS = 16  # in an event that is split into cases, whose number can double with each


def questions(tree: Tree, most: int = _MOST_QUESTIONS) -> int | None:
    """How many conditional probabilities the chain rule needs, or None if the tree has quantifiers or needs more."""
    waiting, count = [tree], 0
    while waiting and count <= most and not logic.quantified(tree):
        if not isinstance(part := waiting.pop(), bool):
            atom = logic.atoms(part)[0]
            waiting += [logic.assign(part, {atom: truth}) for truth in (False, True)]
            count += 1
    return None if waiting else count


def leaves(tree: Tree, path: Path | None = None) -> Iterator[tuple[Path, bool]]:
    """Cases that exclude one another and cover all, with the tree's truth in each."""
    if isinstance(tree, bool):
        yield path or {}, tree
        return
    atom = logic.atoms(tree)[0]
    for truth in (True, False):
        yield from leaves(logic.assign(tree, {atom: truth}), {**(path or {}), atom: truth})


def by_chain_rule(tree: Tree, ask: Callable[[Atom, Path], Interval], path: Path | None = None) -> Interval:
    """An interval on a tree's probability, from one on each atom's given the truths of others."""
    if isinstance(tree, bool):
        return float(tree), float(tree)
    atom, path = logic.atoms(tree)[0], path or {}
    low, high = ask(atom, path)
    false, true = (
        by_chain_rule(logic.assign(tree, {atom: truth}), ask, {**path, atom: truth})
        if possible
        else (0.0, 0.0)
        for truth, possible in ((False, low < 1), (True, high > 0))
    )
    least, most = ([p * true[side] + (1 - p) * false[side] for p in (low, high)] for side in (0, 1))
    return min(least), max(most)


def as_tree(path: Path) -> Tree:
    return logic.conjoin(*(atom if truth else logic.negate(atom) for atom, truth in path.items()))
