"""Worlds in which the defined atoms follow from the others, and what an atom does by way of them."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, find_rows
from lifted_jax._learn.decided import WorldGrounder
from lifted_jax._learn.templates import HARD, Template, true_counts
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.definitions import head_and_body, is_recursive, premises, strata
from lifted_jax._models.mln import MLN
from lifted_jax._models.observing import facts_of
from lifted_jax._models.theory import TRUE, UNKNOWN, Facts, Formula, Theory
from lifted_jax._runtime.clock import Clock


def _clauses(theory: Theory) -> list[Formula]:
    return [formula for formula in theory.formulas if formula.defines and not formula.is_support]


def _closed(theory: Theory, true: Mapping[str, Ints]) -> Atoms:
    """The world with just these true atoms. A `!` argument need have no value in it."""
    facts = {name: Facts(rows, np.full(len(rows), TRUE)) for name, rows in true.items()}
    predicates = {name: replace(own, exclusive=()) for name, own in theory.predicates.items()}
    return Atoms(replace(theory, predicates=predicates, facts=facts, declared_closed=frozenset(predicates)))


def listed_true(theory: Theory) -> dict[str, Ints]:
    """The true atoms that are listed for each predicate, and none of a defined one."""
    facts = {name: facts_of(theory, name) for name in theory.predicates}
    return {
        name: own.atoms[(own.status == TRUE) & (name not in theory.defined)] for name, own in facts.items()
    }


def world_of(theory: Theory, true: Mapping[str, Ints]) -> Atoms:
    """The world in which these atoms are true, and those that the definitions derive from them."""
    true = dict(true)
    for stratum in strata(_clauses(theory)) if theory.defined else ():
        is_growing = True
        while is_growing:
            grounder, is_growing = WorldGrounder(_closed(theory, true), HARD, Clock(math.inf)), False
            for clause in stratum:
                head, body = head_and_body(clause)
                names = logic.free_variables(head)
                if parts := grounder.condition(replace(clause, tree=body), keep=names).get(True):
                    known = true[head.predicate]
                    rows = np.concatenate(
                        [known, grounder.conditioner.expand(parts, names).table(head.terms)]
                    )
                    true[head.predicate] = rows[classes(rows)[0]] if head.terms else rows[:1]
                    is_growing |= len(true[head.predicate]) > len(known) and is_recursive(stratum)
    return _closed(theory, true)


def acts_through_definitions(theory: Theory, name: str) -> bool:
    """Whether a predicate's atoms decide defined ones that are scored, constrained or observed."""
    reached = {name}
    for stratum in strata(_clauses(theory)) if theory.defined else ():
        if any(reached & premises(clause) for clause in stratum):
            reached |= {clause.defines for clause in stratum if clause.defines}
    if not (reached := reached - {name}):
        return False
    trees = (formula.tree for formula in theory.formulas if not formula.defines)
    read = {atom.predicate for tree in trees for atom in logic.atoms(tree)}
    return bool(reached & {*read, *theory.facts, *theory.soft_atoms})


def standing(model: MLN, templates: list[Template], world: Atoms, weights: Floats) -> Floats:
    """A world's score, with the soft evidence on defined atoms alone; and how many constraints it breaks."""
    theory, grounder = model._theory, WorldGrounder(world, HARD, Clock(math.inf))
    score, broken = true_counts(templates, world, len(weights), Clock(math.inf)) @ weights, 0
    for template in (own for own in templates if own.formula.hard):
        broken += template.where_true(grounder, logic.negate(template.formula.tree), [])[0].count.sum()
    for name in sorted(theory.defined):
        facts, relation = facts_of(theory, name), world.relations[name]
        broken += ((relation.lookup(facts.atoms) != facts.status) & (facts.status != UNKNOWN)).sum()
        if name in theory.soft_atoms:
            score += relation.lookup(theory.soft_atoms[name]) @ np.asarray(model._log_odds[name], float)
    return np.array([score, broken], float)


def rescored(model: MLN, templates: list[Template], name: str, atoms: Ints, weights: Floats) -> Floats:
    """What each atom adds to `standing` over its variable having no true atom, from a whole world for each."""
    theory = model._theory
    true, exclusive = listed_true(theory), theory.predicates[name].exclusive
    known = {}

    def of(rows: Ints) -> Floats:
        if (key := (len(rows), rows.tobytes())) not in known:
            known[key] = standing(model, templates, world_of(theory, true | {name: rows}), weights)
        return known[key]

    keys, gains = np.delete(true[name], exclusive, 1), np.zeros((len(atoms), 2))
    for row, atom in enumerate(atoms[:, None]):
        others = true[name][find_rows(np.delete(atom, exclusive, 1), keys) < 0]
        gains[row] = of(np.concatenate([others, atom])) - of(others)
    return gains
