"""Templates: `+x` gives a formula for each constant, `*P` one for each sign, and `P|Q` one for each predicate.

Formulas that differ only in constants have one *schema*, which is parsed once.
"""

import itertools
import math
import re
from collections.abc import Iterator

from lifted_jax import _limits
from lifted_jax._errors import InputError, LimitError
from lifted_jax._formats.lexicon import NUMBER, as_constant
from lifted_jax._formats.mln.elaboration import elaborate
from lifted_jax._formats.mln.formula import Parsed
from lifted_jax._formats.mln.terms import Call, edited
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._formats.mln.weights import check_weight
from lifted_jax._models import logic
from lifted_jax._models.names import QUOTED, bare
from lifted_jax._models.theory import Formula, Rule

# No template, comparison, arithmetic or quotes. A `*` after a bracket is a multiplier's.
_PLAIN = re.compile(r"(?:[\w\s(),!^]++|<?=>|(?<=\d)\.|(?<=[(,] )-\d|(?<=\))\*|(?<=\) )\*)++")
_CONSTANT = re.compile(rf"(?<=[(,])\s*({QUOTED}|[A-Z0-9]\w*|-?\d+(?:\.\d+)?)\s*(?=[,)])")
# A schema may also have these: the brackets and limit of a count, and equality with a variable.
_COMPARED = re.compile(r"#[a-z][\w, ]*\[|\] >= \d+|(?<= )!?=(?= [a-z])")
_GAP = "_'"  # begins the variable that stands for a constant; no plain formula can have it


def _parse_schema(pieces: list[str], rule: Rule, vocabulary: Vocabulary) -> Formula | None:
    """The formula with a variable between each two pieces, if it has no function, arithmetic or order."""
    text = "".join(f"{piece}{_GAP}{gap}" for gap, piece in enumerate(pieces[:-1])) + pieces[-1]
    try:
        tree = Parsed(text, vocabulary, rule.place).tree
        atoms = logic.atoms(tree)
        calls = any(isinstance(term, Call) for atom in atoms for term in atom.terms)
        if calls or any(
            atom.predicate not in vocabulary.predicates and atom.predicate != logic.EQUALS for atom in atoms
        ):
            return None
        return elaborate(tree, text, rule, vocabulary)
    except InputError:
        return None  # the text as it was written gives the message


def _instance(text: str, rule: Rule, vocabulary: Vocabulary) -> Formula | None:
    """The formula from its schema, if it has one."""
    pieces = _CONSTANT.split(text)
    key = rule.hard, *pieces[::2]
    if key not in vocabulary.schemas:
        if not _PLAIN.fullmatch(_COMPARED.sub(" ", "C".join(pieces[::2]))):
            return None
        vocabulary.schemas[key] = _parse_schema(pieces[::2], rule, vocabulary)
    if not (schema := vocabulary.schemas[key]):
        return None
    types = dict(schema.types)
    gaps = {f"{_GAP}{number}": word for number, word in enumerate(pieces[1::2])}
    constants = {gap: vocabulary.position(types.pop(gap), word) for gap, word in gaps.items()}
    tree = logic.substitute(schema.tree, constants)
    return Formula(tree, types, rule.hard, text, rule.place, fixed=rule.fixed)


def plus_types(rule: Rule, vocabulary: Vocabulary, parsed: Parsed | None = None) -> dict[str, str]:
    """The type of each variable with a `+`."""
    if not rule.unique and (formula := _instance(rule.text, rule, vocabulary)):
        vocabulary.instances[rule] = formula
        return {}
    parsed = parsed or Parsed(rule.text, vocabulary, rule.place)
    types = elaborate(parsed.tree, rule.text, rule, vocabulary).types
    if not set(rule.unique) <= set(parsed.plus):
        raise InputError("#unique needs variables that have a + in the next formula", rule.place)
    return {name: types[name] for name in parsed.plus}


def _as_weight(constant: str, rule: Rule) -> float:
    if not re.fullmatch(NUMBER, bare(constant)):
        raise InputError(
            f"{rule.weight_from} is this formula's weight, but {constant} is no number", rule.place
        )
    check_weight(weight := float(bare(constant)), rule.place)
    return weight


def expand_rule(rule: Rule, vocabulary: Vocabulary) -> Iterator[tuple[Formula, float]]:
    """The formulas that a rule stands for, with their weights: one, unless it is a template."""
    weight = rule.weight or 0.0
    if formula := vocabulary.instances.get(rule) or _instance(rule.text, rule, vocabulary):
        yield formula, weight
        return
    parsed = Parsed(rule.text, vocabulary, rule.place)
    if not parsed.plus and not parsed.choices:
        yield elaborate(parsed.tree, rule.text, rule, vocabulary), weight
        return
    types = plus_types(rule, vocabulary, parsed)
    domains = {name: vocabulary.constants[kind] for name, kind in types.items()}
    count = math.prod(map(len, [*domains.values(), *parsed.choices.values()]))
    if count > _limits.EXPANSIONS:
        cause = f"+ and * make {count:,} formulas of this, and the limit is {_limits.EXPANSIONS:,}"
        raise LimitError(cause, rule.place)
    # As in pracmln, only variables of one type can stand for each other.
    ordered = [pair for pair in itertools.combinations(rule.unique, 2) if types[pair[0]] == types[pair[1]]]
    for positions in itertools.product(*(range(len(names)) for names in domains.values())):
        position = dict(zip(domains, positions, strict=True))
        if any(position[one] > position[other] for one, other in ordered):
            continue
        constants = [(span, as_constant(domains[v][position[v]])) for v in domains for span in parsed.free[v]]
        if rule.weight_from:
            weight = _as_weight(domains[rule.weight_from][position[rule.weight_from]], rule)
        for words in itertools.product(*parsed.choices.values()):
            text = edited(rule.text, [*constants, *zip(parsed.choices, words, strict=True)])
            formula = _instance(text, rule, vocabulary)
            yield (
                formula or elaborate(Parsed(text, vocabulary, rule.place).tree, text, rule, vocabulary),
                weight,
            )
