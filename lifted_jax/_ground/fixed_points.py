"""Recursive definitions as terms. Every added variable is a function of the atoms, so Z does not change.

An atom on no cycle of the ground rules gets its completion. A strongly connected component becomes truth tables if
it has few conditions, an automaton if its rules are linear and it is narrow, and else the stages of its iteration.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from lifted_jax import _limits
from lifted_jax._arrays import Ints, classes, find, groups, join, unique
from lifted_jax._errors import Contradiction, LimitError
from lifted_jax._ground.counting_rules import CountEncoder
from lifted_jax._ground.frontiers import automaton
from lifted_jax._ground.functions import Function
from lifted_jax._ground.horn import NO, YES, Horn
from lifted_jax._ground.terms import NOTHING, Terms, collapse
from lifted_jax._models import logic
from lifted_jax._models.atoms import OWN_STATE, Relation
from lifted_jax._models.definitions import alternatives, head_and_body, heads
from lifted_jax._models.logic import Tree
from lifted_jax._models.theory import TRUE, UNKNOWN, Formula

_FEW_CONDITIONS = 8  # whose truth tables are smaller than an automaton would be
# The most conditions of a truth table, as a table and as a lookup.
_TABLE_CONDITIONS, _LOOKUP_CONDITIONS = 14, 20
# The most transitions of an automaton whose steps become tables, and of one whose steps are looked up.
_TABLE_TRANSITIONS, _LOOKUP_TRANSITIONS = 50_000, 6_000_000
_DENSE_ENTRIES = 4_000_000  # in all of the former's tables


def _padded(parts: list[Ints]) -> Ints:
    width = max((part.shape[1] for part in parts), default=0) + 1
    parts = [np.pad(part, [(0, 0), (0, width - part.shape[1])], constant_values=YES) for part in parts]
    return np.concatenate([np.zeros((0, width), np.int64), *parts])


def _packed(rows: Ints) -> Ints:
    """Conjunctions with each member once, the largest first, and no more padding than is needed."""
    rows = -np.sort(-rows)
    rows[:, 1:][(rows[:, 1:] == rows[:, :-1]) & (rows[:, 1:] >= 0)] = YES
    rows = -np.sort(-rows)
    return rows[:, : max((rows >= 0).sum(1).max(initial=0), 1)]


class FixedPointEncoder(CountEncoder):
    """An encoder of recursive definitions.

    Attributes:
        lookups: Whether the graph is for a program, which looks a function up and so can take far larger ones.
        may_unroll: Whether any other graph may have the stages of an iteration.
    """

    lookups, may_unroll = False, True
    _stratum: list[Formula]

    def horn(self, stratum: list[Formula], unquantify: Callable[[Formula, Tree], Tree]) -> Horn:
        """The ground rules of predicates that depend on each other, on their atoms that can be true."""
        names, families = sorted(heads(stratum)), self.atoms.families
        listed = []
        for name in names:
            # Evidence that an atom is true does not derive it.
            known = self.atoms.relations[name]
            status = np.where(known.status == TRUE, UNKNOWN, known.status)
            default = UNKNOWN if known.default == TRUE else known.default
            self.relations[name] = Relation.of(known.shape, default, known.flat, status)
            if default == UNKNOWN and (size := self.atoms.theory.size(name)) > _limits.VARIABLES:
                cause = f"rules define {size:,} atoms of {name}, and the limit is {_limits.VARIABLES:,}"
                raise LimitError(cause, stratum[0].place)
            unknown = np.arange(families[name].count) if default == UNKNOWN else known.flat
            listed.append(families[name].first_key + unknown)
        head, bodies = [], []
        for clause in stratum:
            atom = head_and_body(clause)[0]
            kept = logic.free_variables(atom)
            for case in alternatives(clause, names):
                tree = unquantify(clause, case)
                variables = list(dict.fromkeys([*sorted(clause.free), *logic.free_variables(tree)]))
                for rest, parts in self.conditioner.residuals(tree, variables, kept).items():
                    if rest is not False and len(rows := self._expand(rest, parts, kept)):
                        head.append(families[atom.predicate].locate(rows.table(atom.terms))[0])
                        found = [self.literal(own, rows) for own in logic.conjuncts(rest) if own is not True]
                        literals = [2 * keys + truths for keys, truths in found]
                        bodies.append(np.array(literals, np.int64).reshape(-1, len(rows)).T)
        keys, body = unique(join([*listed, *head])), _padded(bodies)
        status = np.zeros(len(keys), np.int64)
        for name in names:
            self.relations[name] = known = self.atoms.relations[name]
            flat = keys - families[name].first_key
            own = (flat >= 0) & (flat < families[name].count)
            status[own] = np.append(known.status, known.default)[find(known.flat, flat[own])]
        inner, head = find(keys, body // 2), find(keys, join(head))
        literals = np.where(status == UNKNOWN, 2 * keys + 1, np.where(status == TRUE, YES, NO))
        rules = Horn(keys, literals, head, _packed(inner), _packed(np.where(inner < 0, body, YES)))
        order = np.argsort(head, kind="stable")
        return rules.take(order[(inner != head[:, None]).all(1)[order]])

    def add_definition(self, stratum: list[Formula], rules: Horn) -> None:
        """Makes the atoms the least fixed point of their rules."""
        self._stratum, count = stratum, len(rules.keys)
        unconditional = (rules.outer == YES).all(1)
        certain, possible = rules.closure(
            np.column_stack([unconditional, unconditional | True]), self.clock
        ).T
        is_settled = certain | ~possible
        self._equate(rules.literals[is_settled], np.arange(is_settled.sum()), (NO + certain)[is_settled])
        rules = rules.take(~is_settled[rules.head] & np.append(possible, True)[rules.inner].all(1))
        inner = np.where(np.append(certain, True)[rules.inner], YES, rules.inner)

        rule, column = np.nonzero(inner >= 0)
        links = sparse.csr_array(
            (np.ones(len(rule)), (inner[rule, column], rules.head[rule])), (count + 1,) * 2
        )
        component = sparse.csgraph.connected_components(links, connection="strong")[1]
        is_within = component[inner] == component[rules.head, None]
        outer = np.hstack([rules.outer, np.where(is_within, YES, np.append(rules.literals, YES)[inner])])
        rules = replace(rules, inner=_packed(np.where(is_within, inner, YES)), outer=_packed(outer))

        on_cycle = np.bincount(component)[component[rules.head]] > 1
        atoms, owner = np.unique(rules.head[~on_cycle], return_inverse=True)
        self._equate(rules.literals[atoms], owner, self._all_of(rules.outer[~on_cycle]))
        rules = rules.take(on_cycle)
        parts = [self._alone(rules.take(np.sort(own))) for own in groups(component[rules.head])]
        uses = join(part.conditions for part in parts)
        is_shared = len(uses) > 2 * len(unique(uses))
        for part in parts:
            self.clock.check()
            self._add_component(part, is_shared)

    @staticmethod
    def _alone(rules: Horn) -> Horn:
        """A component's rules, on its own atoms."""
        atoms, head = np.unique(rules.head, return_inverse=True)
        return Horn(rules.keys[atoms], rules.literals[atoms], head, find(atoms, rules.inner), rules.outer)

    def _add_component(self, rules: Horn, is_shared: bool) -> None:
        """Automata on shared conditions would multiply their states, while truth tables on them are as one."""
        count = len(rules.conditions)
        fits = count <= (_LOOKUP_CONDITIONS if self.lookups else _TABLE_CONDITIONS)
        fits = fits and len(rules.keys) * 2**count <= _limits.TABLE_ENTRIES
        if not (fits and (is_shared or count <= _FEW_CONDITIONS)) and self._add_automaton(rules):
            return None
        if fits:
            return self._add_truth_tables(rules)
        if self.lookups or not self.may_unroll or len(rules.keys) * len(rules.head) > _limits.UNROLLED_RULES:
            name = " and ".join(sorted(heads(self._stratum)))
            cause = (
                f"{len(rules.keys):,} atoms of {name} derive each other under {count:,} unknown conditions"
            )
            raise LimitError(
                f"{cause}, which is too many to state their least fixed point here; use a smaller or narrower graph, "
                "or infer's default method, which samples the conditions",
                self._stratum[0].place,
            )
        stage = np.full(len(rules.keys) + 1, NO)
        stage[YES], gates = YES, self._all_of(rules.outer)
        for _ in rules.keys:  # each stage but the last derives a new atom
            stage[:-1] = self._any_of(rules.head, self._all_of(np.column_stack([gates, stage[rules.inner]])))
        return self._equate(rules.literals, np.arange(len(rules.keys)), stage[:-1])

    def _add_truth_tables(self, rules: Horn) -> None:
        keys = rules.conditions
        worlds = np.indices((2,) * len(keys), np.uint8).reshape(len(keys), 2 ** len(keys)) > 0
        for literal, truths in zip(rules.literals.tolist(), rules.derived(worlds, self.clock), strict=True):
            table = truths.reshape((2,) * len(keys))
            matters = np.array([np.diff(table, axis=axis).any() for axis in range(len(keys))], bool)
            table, scope = table[tuple(slice(None) if own else 0 for own in matters)], keys[matters]
            if not len(scope):
                self._equate(np.array([literal]), np.zeros(1, np.int64), np.array([NO + int(table)]))
            elif literal == YES:
                self._forbid(~table, scope)
            elif len(scope) <= _FEW_CONDITIONS:
                self._forbid(np.stack([table, ~table], -1), np.append(scope, literal // 2))
            else:
                self._add_function(np.append(scope, literal // 2), table.astype(np.int64), 2)

    def _add_automaton(self, rules: Horn) -> bool:
        """Adds a variable for each state that an automaton passes through, unless they would be too large."""
        if (rules.inner[:, 1:] >= 0).any():
            return False
        terms, most = len(self.terms), _LOOKUP_TRANSITIONS if self.lookups else _TABLE_TRANSITIONS
        steps = automaton(
            rules.literals, rules.inner[:, 0], rules.head, self._all_of(rules.outer), most, self.clock
        )
        dense = sum(one.values.size * len(other.values) for one, other in itertools.pairwise(steps or []))
        if steps is None or (not self.lookups and dense > _DENSE_ENTRIES):
            del self.terms[terms:]
            return False
        if not steps:
            raise self._broken()
        state: list[int] = []  # its variable, unless there is just one state
        for key, values in steps:
            scope, values = np.array([*state, key]), values if state else values[0]
            state = self.fresh_keys(int(values.max() > 0)).tolist()
            if state:
                self._add_function(np.append(scope, state), values, int(values.max()) + 1)
            else:
                self._forbid(values < 0, scope)
        return True

    def _forbid(self, forbidden: Ints, scope: Ints) -> None:
        table = np.where(forbidden, self.hard, NOTHING)[None]
        self.terms += collapse(Terms.plain(table, np.zeros(1, np.int64), np.ones(1), scope[None]))

    def _add_function(self, scope: Ints, values: Ints, size: int) -> None:
        self.terms += Function(scope[None], values, size).terms(
            np.full((1, len(scope)), OWN_STATE), self.hard
        )

    def _broken(self) -> Contradiction:
        names = " and ".join(sorted(heads(self._stratum)))
        return Contradiction(
            f"contradictory evidence: the true atoms of {names} cannot be just those that the rules derive; evidence "
            "derives nothing, so state a starting atom as a rule, with a period after it",
            self._stratum[0].place,
        )

    def _equate(self, targets: Ints, owner: Ints, literals: Ints) -> None:
        """Makes each target true just when one of the literals that it owns is."""
        each, pair = np.arange(len(targets)), len(targets) + np.arange(len(owner))
        clause, members = (
            join([each, owner, pair, pair]),
            join([targets ^ 1, literals, targets[owner], literals ^ 1]),
        )
        is_open = np.bincount(clause[members == YES], minlength=len(each) + len(pair)) == 0
        kept = is_open[clause] & (members >= 0)
        if len(unique(clause[kept])) < is_open.sum():
            raise self._broken()
        if kept.any():
            disjuncts = clause[kept], members[kept] // 2, members[kept] % 2
            self._add_clauses(disjuncts, True, self.hard, np.ones(len(is_open)))

    def _any_of(self, owner: Ints, literals: Ints) -> Ints:
        """A literal for each owner, which is the disjunction of its own."""
        found = np.full(owner.max(initial=-1) + 1, NO)
        found[owner[literals == YES]] = YES
        kept = (literals >= 0) & (found[owner] == NO)
        owner, literals = owner[kept], literals[kept]
        found[owner] = literals
        is_shared = np.bincount(owner)[owner] > 1
        several, place = np.unique(owner[is_shared], return_inverse=True)
        found[several] = 2 * self.fresh_keys(len(several)) + 1
        self._equate(found[several], place, literals[is_shared])
        return found

    def _all_of(self, rows: Ints) -> Ints:
        """A literal for each row, which is its conjunction. Equal rows share one."""
        if not len(rows):
            return rows[:, 0]
        first, label = classes(rows - NO)
        return (
            self._any_of(np.repeat(np.arange(len(first)), rows.shape[1]), rows[first].ravel() ^ 1)[label] ^ 1
        )
