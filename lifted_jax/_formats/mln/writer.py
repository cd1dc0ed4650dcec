"""Writing a Markov logic network so that `read` gives it back, for its present data and for any that is added.

What Alchemy's syntax cannot say goes in comments that begin `// lifted-jax:`, which other tools skip.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from lifted_jax._arrays import find_rows
from lifted_jax._formats.lexicon import NOTE, as_constant, as_word
from lifted_jax._formats.mln.database import SIGNS, is_ground_literal
from lifted_jax._formats.mln.dialects import NONE, semantics_of
from lifted_jax._formats.mln.settings import PROBABILITY_NOTES
from lifted_jax._models.derivations import stated
from lifted_jax._models.logic import Atom
from lifted_jax._models.mln import MLN
from lifted_jax._models.names import quoted
from lifted_jax._models.observing import facts_of
from lifted_jax._models.probabilities import given_probabilities
from lifted_jax._models.queried import is_whole
from lifted_jax._models.theory import Facts, Formula, Rule, Theory


def mln_lines(model: MLN, database: bool) -> tuple[Iterator[str], Iterator[str]]:
    """The lines of a model file and of its database. Numbers have all their digits.

    The model file keeps the facts that its own text stated, and with no `database` all of them. What datalog
    and scopes derive is in neither, since reading derives it again.
    """
    model = stated(model)
    theory = model._theory
    inside, apart = _split_facts(theory) if database else (theory.facts, {})
    parts = _settings(theory), _declarations(theory), ["\n"], _rules(model), _derivations(theory)
    lines = itertools.chain(
        *parts, _soft_evidence(model), _probabilities(theory), _facts_in_model(theory, inside)
    )
    if not database:
        return itertools.chain(lines, _real_values(theory, as_constant)), iter(())
    facts = (f"{fact}\n" for name, facts in apart.items() for fact in _literals(theory, name, facts))
    return lines, itertools.chain(facts, _real_values(theory, as_word))


def _note(key: str, text: str) -> str:
    return f"{NOTE} {key} {text}".rstrip() + "\n"


def _settings(theory: Theory) -> Iterator[str]:
    yield _note("dialect", theory.dialect or NONE)  # so that no mark or flag chooses another
    if theory.dialect == "pracmln" and theory.prac_grammar:
        yield _note("grammar", "prac")
    if {theory.semantics, semantics_of(theory.dialect)} != {"formula"}:
        yield _note("semantics", theory.semantics)
    if theory.query is not None:
        yield _note("query", ", ".join(_pattern(theory, atom) for atom in theory.query))
    sets = {"open": theory.declared_open - theory.declared_closed, "closed": theory.declared_closed}
    for key, names in (sets | {"given": theory.given}).items():
        if listed := [name for name, own in theory.predicates.items() if name in names and own.is_logical]:
            yield _note(key, ", ".join(listed))
    if theory.fixed_domains:
        yield _note("domains", "fixed")
    elif kinds := [
        kind for kind, names in theory.domains.items() if names and kind not in theory.declared_types
    ]:
        yield _note("growing", ", ".join(kinds))


def _pattern(theory: Theory, pattern: Atom) -> str:
    if is_whole(pattern):
        return pattern.predicate
    types, words = theory.predicates[pattern.predicate].types, []
    for kind, term in zip(types, pattern.terms, strict=True):
        word = (
            f"x{pattern.terms.index(term)}"
            if isinstance(term, str)
            else as_constant(theory.domains[kind][term])
        )
        while isinstance(term, str) and any(word in theory.positions[own] for own in types):
            word += "_"  # a query takes a word for a constant if it can
        words.append(word)
    return f"{pattern.predicate}({', '.join(words)})"


def _declarations(theory: Theory) -> Iterator[str]:
    used = {kind for predicate in theory.predicates.values() for kind in predicate.types}
    for kind, names in theory.domains.items():
        if names or kind not in used:
            yield f"{kind} = {{{', '.join(map(as_word, names))}}}\n"
    for name, predicate in theory.predicates.items():
        types = [f"{kind}!" if i in predicate.exclusive else kind for i, kind in enumerate(predicate.types)]
        if predicate.lists:
            yield f"listed {name} = {predicate.lists}\n"
        elif predicate.function:
            yield f"{types[-1]} {name}({', '.join(types[:-1])})\n"
        elif predicate.real:
            yield f"real {name}({', '.join(types)})\n"
        else:
            star = "*" if predicate.starred else ""
            yield f"{star}{name}({', '.join(types)})\n" if types else f"{star}{name}\n"


def _rules(model: MLN) -> Iterator[str]:
    theory = model._theory
    formulas, weights = iter(theory.written), iter(np.asarray(model.weights, np.float64).tolist())
    for rule, count in zip(theory.rules, theory.expansions, strict=True):
        own = list(itertools.islice(formulas, count))
        yield from _rule(rule, own, [] if rule.hard else list(itertools.islice(weights, count)))


def _rule(rule: Rule, formulas: list[Formula], weights: list[float]) -> Iterator[str]:
    """Yields a rule's lines. A template stays one, and formulas with weights of their own are listed under it."""
    directives = ["#fixweight"] if rule.fixed and not rule.weight_from else []
    directives += [f"#unique{{{', '.join(f'+{name}' for name in rule.unique)}}}"] if rule.unique else []
    weight = f"{rule.weight_from}:" if rule.weight_from else rule.sized or repr(rule.weight)
    pairs = [] if rule.hard else list(zip(weights, formulas, strict=True))
    changed = [(own, formula) for own, formula in pairs if own != rule.weight]
    if len(formulas) == 1 and formulas[0].text == rule.text:
        weight = repr(weights[0]) if changed else weight
    elif changed or (rule.weight_from and pairs):
        yield _note("template", " ".join([*directives, weight, rule.text]))
        # Those whose weights follow a domain's size go on doing so.
        yield from (f"{own!r} {formula.text}\n" for own, formula in (changed if rule.sized else pairs))
        yield _note("end", "")
        return
    # Without brackets, a weighted ground literal would come back as soft evidence.
    text = f"({rule.text})" if is_ground_literal(rule.text) and not rule.hard else rule.text
    yield from (f"{directive}\n" for directive in directives)
    yield f"{text}.\n" if rule.hard else f"{weight} {text}\n"


def _derivations(theory: Theory) -> Iterator[str]:
    for rule in (own for own in theory.derivations if not theory.predicates[own.head.predicate].lists):
        yield f"{rule.text}\n" if rule.prior is None else f"[priorProb={rule.prior!r}] {rule.text}\n"


def _soft_evidence(model: MLN) -> Iterator[str]:
    theory = model._theory
    for name, rows in theory.soft_atoms.items():
        domains = [theory.domains[kind] for kind in theory.predicates[name].types]
        offset = theory.soft_offsets.get(name, 0.0)
        evidence = np.asarray(model._log_odds[name], np.float64)
        for row, log_odds in zip(rows.tolist(), evidence.tolist(), strict=True):
            constants = ", ".join(as_constant(domain[i]) for domain, i in zip(domains, row, strict=True))
            # With no arguments, a weighted atom is a formula.
            start, atom = ("", f"{name}({constants})") if domains else (f"{NOTE} evidence ", name)
            yield f"{start}{log_odds + offset!r} {atom}\n"
            if offset:  # the first atom carries the predicate's whole offset
                yield f"{start}{offset!r} !{atom}\n"
            offset = 0.0


def _probabilities(theory: Theory) -> Iterator[str]:
    """Yields notes of the probabilities that gave the soft evidence, so that later ones replace it."""
    for name, given in given_probabilities(theory).items():
        for row, value, in_database in zip(*(array.tolist() for array in given), strict=True):
            yield _note(PROBABILITY_NOTES[in_database], f"{value!r} {theory.label(name, row, as_word)}")


def _real_values(theory: Theory, spell: Callable[[str], str]) -> Iterator[str]:
    spell = functools.cache(spell)
    for name, reals in theory.reals.items():
        for row, value in zip(reals.atoms, reals.values.tolist(), strict=True):
            yield f"{theory.label(name, row, spell)} {value!r}\n"


def _split_facts(theory: Theory) -> tuple[dict[str, Facts], dict[str, Facts]]:
    """Splits the facts into those that still stand as the model's text stated them, and the others."""
    inside, apart = {}, dict(theory.facts)
    for name, written in theory.text_facts.items():
        facts = facts_of(theory, name)
        own = find_rows(*(np.column_stack([f.atoms, f.status]) for f in (written, facts))) >= 0
        inside[name] = Facts(facts.atoms[own], facts.status[own])
        apart[name] = Facts(facts.atoms[~own], facts.status[~own])
    return inside, apart


def _facts_in_model(theory: Theory, facts: Mapping[str, Facts]) -> Iterator[str]:
    def spell(constant: str) -> str:  # a type's name could make the line a declaration
        return quoted(constant) if constant in theory.domains else as_constant(constant)

    for name, own in facts.items():
        if theory.predicates[name].function or not theory.predicates[name].types:
            yield from (_note("evidence", fact) for fact in _literals(theory, name, own))
        else:
            yield from (f"{fact}\n" for fact in _literals(theory, name, own, spell))


def _literals(
    theory: Theory, name: str, facts: Facts, spell: Callable[[str], str] = as_word
) -> Iterator[str]:
    for row, status in zip(facts.atoms, facts.status.tolist(), strict=True):
        yield SIGNS[status] + theory.label(name, row, spell)
