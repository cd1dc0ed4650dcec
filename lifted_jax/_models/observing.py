"""Adding, changing and retracting a theory's facts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Bools, Ints, find_rows, grid, join
from lifted_jax._errors import Contradiction, LimitError
from lifted_jax._models.logic import Atom
from lifted_jax._models.queried import instances_within, is_whole, matching
from lifted_jax._models.theory import TRUE, UNKNOWN, Facts, Theory, first_clash, merge_facts


def facts_of(theory: Theory, name: str) -> Facts:
    arity = len(theory.predicates[name].types)
    return theory.facts.get(name) or Facts(np.zeros((0, arity), np.int64), np.zeros(0, np.int64))


def observed(theory: Theory, name: str, atoms: Ints, status: Ints) -> Theory:
    """Adds facts, which must agree with each other and with the earlier ones."""
    known = facts_of(theory, name)
    atoms, status = np.concatenate([known.atoms, atoms]), join([known.status, status])
    if clash := first_clash(theory.predicates[name], atoms, status):
        names = " and ".join(dict.fromkeys(theory.label(name, atoms[row]) for row in clash[:2]))
        earlier = clash[0] < len(known.status)
        advice = "; retract the earlier fact with without_evidence" if earlier else ""
        raise Contradiction(f"contradictory evidence on {names}: {clash[2]}{advice}")
    return replace(theory, facts={**theory.facts, name: merge_facts(atoms, status)})


def dropped(theory: Theory, name: str, which: Bools) -> Theory:
    """Removes some of a predicate's listed atoms."""
    known = facts_of(theory, name)
    facts = {**theory.facts, name: Facts(known.atoms[~which], known.status[~which])}
    if which.all():
        del facts[name]
    derived = dict(theory.derived)
    if name in derived:
        derived[name] = derived[name][find_rows(known.atoms[which], derived[name]) < 0]
    return replace(theory, facts=facts, derived=derived)


def closed_as(before: Theory, theory: Theory) -> Theory:
    """Keeps the predicates closed or open as they were `before`.

    With a query, a first fact would close its predicate, and the loss of the last one would open it.
    """
    was, now = set(before.closed), set(theory.closed)
    return replace(theory, declared_open=theory.declared_open | (now - was), given=theory.given | (was - now))


def changed(theory: Theory, name: str, atoms: Ints, status: Ints) -> Theory:
    """Adds facts that replace whichever earlier ones they contradict."""
    known, exclusive = facts_of(theory, name), theory.predicates[name].exclusive
    stale = find_rows(atoms, known.atoms) >= 0
    stale |= (known.status == TRUE) & are_rivals(known.atoms, atoms[status == TRUE], exclusive)
    return closed_as(theory, observed(dropped(theory, name, stale), name, atoms, status))


def retracted(theory: Theory, name: str, patterns: Sequence[Atom]) -> Theory:
    """Makes the atoms that match a predicate's patterns unknown, and the `!` rivals of the true ones among them."""
    known, exclusive = facts_of(theory, name), theory.predicates[name].exclusive
    alike = _by_form(patterns)
    named = np.zeros(len(known.atoms), bool)
    for form, (axes, constants) in alike.items():
        named |= matching(form, known.atoms) & (find_rows(constants, known.atoms[:, axes]) >= 0)
    chosen = known.atoms[named & (known.status == TRUE)]
    lost = (named | are_rivals(known.atoms, chosen, exclusive)) & (known.status != UNKNOWN)
    rest = dropped(theory, name, lost)
    # Only an atom that is listed as unknown stays so, where a rule derives it or its predicate is closed.
    unknown = [known.atoms[lost]] if name in theory.derived else []
    if name in theory.closed and any(map(is_whole, patterns)):
        opened = rest.declared_open | {name}
        rest = replace(rest, declared_open=opened, declared_closed=rest.declared_closed - {name})
        theory = rest
    elif name in theory.closed:
        unknown += [*(_instances(theory.shape(name), form, *own) for form, own in alike.items())]
        unknown.append(with_rivals(theory, name, chosen))
    if not unknown:
        return rest
    atoms = np.concatenate(unknown)
    return closed_as(theory, observed(rest, name, atoms, np.full(len(atoms), UNKNOWN)))


def _by_form(patterns: Sequence[Atom]) -> dict[Atom, tuple[list[int], Ints]]:
    """Patterns that differ only in their constants, as one with variables there: those axes, and the rows."""
    rows = defaultdict(list)
    for pattern in patterns:
        terms = pattern.terms
        firsts = tuple(terms.index(term) if isinstance(term, str) else None for term in terms)
        rows[pattern.predicate, firsts].append([term for term in terms if not isinstance(term, str)])
    forms = {}
    for (name, firsts), own in rows.items():
        form = Atom(name, tuple(f"c{i}" if first is None else f"x{first}" for i, first in enumerate(firsts)))
        forms[form] = [axis for axis, first in enumerate(firsts) if first is None], np.array(own, np.int64)
    return forms


def _instances(shape: tuple[int, ...], form: Atom, axes: list[int], constants: Ints) -> Ints:
    """The atoms of a form that have any row of the constants on these axes."""
    free = instances_within(tuple(1 if axis in axes else size for axis, size in enumerate(shape)), form)
    if (count := len(free) * len(constants)) > _limits.LISTED_ATOMS:
        cause = f"this makes {count:,} atoms of the closed {form.predicate} unknown"
        raise LimitError(f"{cause}, and at most {_limits.LISTED_ATOMS:,} can be listed")
    atoms = np.tile(free, (len(constants), 1))
    atoms[:, axes] = np.repeat(constants, len(free), 0)
    return atoms


def are_rivals(atoms: Ints, others: Ints, exclusive: tuple[int, ...]) -> Bools:
    """Which atoms differ from one of the others in nothing but their `!` arguments."""
    return find_rows(np.delete(others, exclusive, 1), np.delete(atoms, exclusive, 1)) >= 0


def with_rivals(theory: Theory, name: str, atoms: Ints) -> Ints:
    """Each atom in turn, with every value of its `!` arguments."""
    exclusive, shape = theory.predicates[name].exclusive, theory.shape(name)
    states = grid([shape[axis] for axis in exclusive])
    rivals = np.repeat(atoms, len(states), 0)
    rivals[:, exclusive] = np.tile(states, (len(atoms), 1))
    return rivals
