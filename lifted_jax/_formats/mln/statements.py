"""The statements of a model file other than declarations: formulas, evidence, and rules on the evidence."""

import itertools
import re
from collections import defaultdict, deque
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lifted_jax._errors import InputError
from lifted_jax._formats.lexicon import NOTE, NUMBER, is_variable, respelled, shorten, unquoted, words
from lifted_jax._formats.mln import shorthands
from lifted_jax._formats.mln.atom_lists import AtomList, beside_lists
from lifted_jax._formats.mln.completion import Completion
from lifted_jax._formats.mln.database import LITERAL, REAL_VALUE, VALUE, Evidence, is_ground_literal
from lifted_jax._formats.mln.declarations import Declarations
from lifted_jax._formats.mln.dialects import Dialect, marked_variables, unmarked
from lifted_jax._formats.mln.elaboration import elaborate
from lifted_jax._formats.mln.formula import Parsed
from lifted_jax._formats.mln.includes import Statement
from lifted_jax._formats.mln.settings import PROBABILITY_NOTES, split_note
from lifted_jax._formats.mln.templates import plus_types
from lifted_jax._formats.mln.terms import edited
from lifted_jax._formats.mln.weights import DOMAIN_SIZE, LARGEST_WEIGHT, check_weight, split_weight
from lifted_jax._formats.source import Source
from lifted_jax._models import logic
from lifted_jax._models.definitions import check_recursion, head_and_body, is_recursive, strata
from lifted_jax._models.logic import Atom
from lifted_jax._models.mln import MLN
from lifted_jax._models.names import QUOTED
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Derivation, Formula, Rule

_DIRECTIVE = re.compile(r"#\s*(fixweight|unique|group\.?|fuzzy)(?![\w\[,])\s*(?:\{(.*?)\})?\s*(.*)")
_ASSIGNMENT = re.compile(r"\$(\w+)\s*=(.+)")
# As Tuffy and Alchemy mark a weight that is not to be learned.
_FIXED = re.compile(r"@\s*|([-+]?\d*\.\d+)\.(?=\s)")
_WEIGHT_VARIABLE = re.compile(r"([a-z]\w*)\s*:(?![-=])")
_DEFINITION = re.compile(rf'((?:{QUOTED}|[^"])+?)(:-|:=)(?<!\w:-)(.*)')
_QUANTIFIER = re.compile(r"(?i)\b(exists?|forall)\s")
_PRIOR = re.compile(rf"\[\s*priorProb\s*=\s*({NUMBER})\s*\]")


def _as_premise(body: str) -> str:
    """A rule's body in brackets, unless it has commas between its parts, which brackets cannot hold."""
    depth = itertools.accumulate((sign in "([") - (sign in ")]") for sign in unquoted(body))
    is_listed = any(sign == "," and not own for sign, own in zip(unquoted(body), depth, strict=True))
    return body if is_listed and not _QUANTIFIER.search(unquoted(body)) else f"({body})"


def _no_instance(text: str, template: Rule, place: str) -> InputError:
    cause = f"{shorten(text)} is no further formula of the template {shorten(template.text)}"
    return InputError(f"{cause}; move it below `{NOTE} end`", place)


class Statements:
    """Gathers what they say, in order."""

    def __init__(self, declarations: Declarations, dialect: Dialect) -> None:
        self.dialect = dialect
        self.vocabulary = declarations.vocabulary
        self.evidence = Evidence(self.vocabulary)
        self.derivations: list[Derivation] = []
        self.scoped: set[str] = set()
        self.offsets: dict[str, float] = defaultdict(float)
        self.first_fact: tuple[str, str] | None = None
        self._rules = list(declarations.rules)
        self._numerical = declarations.numerical
        self._completion = Completion(self.vocabulary)
        self._values: dict[str, str] = {}
        self._directives: dict[str, Any] = {}  # for the next formula
        # For each template whose formulas are listed: their weights and places, by their text.
        self._listed: dict[int, dict[str, deque[tuple[float, str]]]] = {}
        self._template: int | None = None  # the rule whose formulas are being listed
        self._standard = False
        # The probabilities that gave soft evidence in a written model: an atom, its value, and if in a database.
        self.probabilities: dict[str, dict[tuple[int, ...], tuple[float, bool]]] = defaultdict(dict)

    def read(self, of_one_file: list[Statement], standard: bool) -> None:
        """Reads one file's statements.

        A `standard` file was written here, so no dialect changes how its formulas are read.
        """
        source, self._standard = of_one_file[0][0], standard
        marked = marked_variables(text for _, _, text in of_one_file)
        numbered = (statement[1:] for statement in of_one_file)
        if not marked and (standard or self.dialect.name != "pracmln"):
            numbered = beside_lists(numbered, True, partial(self._list, source))
        for line, text in numbered:
            if self._template is not None:
                self._of_template(self._template, text, source.place(line))
            elif text.startswith(NOTE):
                self._note(source, line, text, marked)
            elif text := self._after_directives(text, source.place(line)):
                self._statement(source, line, text, marked)
        if self._template is not None:
            raise InputError(f"this template's formulas need `{NOTE} end` after them", self._rules[-1].place)

    def _note(self, source: Source, line: int, text: str, marked: set[str]) -> None:
        (key, rest), place, count = split_note(text), source.place(line), len(self._rules)
        if key == "template" and (rest := self._after_directives(rest, place)):
            self._statement(source, line, rest, marked)
            if len(self._rules) == count or self._rules[-1].hard:
                raise InputError(f"a template is a formula with a weight, not {shorten(rest)}", place)
            self._template, self._listed[count] = count, defaultdict(deque)
        elif key in PROBABILITY_NOTES and (atom := LITERAL.fullmatch(rest)) and atom[1] and not atom[2]:
            if not 0 <= float(atom[1]) <= 1:
                raise InputError(f"{atom[1]} is no probability", place)
            row = self.evidence.positions(atom[3], words(atom[4]) if atom[4] else [], source, line)
            self.probabilities[atom[3]][tuple(row)] = float(atom[1]), key == PROBABILITY_NOTES[True]
        elif key == "evidence" and (value := VALUE.fullmatch(rest)):
            self.evidence.value(value, source, line)
        else:
            weight, literal = split_weight(rest, self.vocabulary, place)
            check_weight(weight, place)
            if key != "evidence" or not self._literal(source, line, literal, weight):
                raise InputError(
                    f"the note {shorten(text.removeprefix(NOTE).strip())} is not understood", place
                )

    def _of_template(self, rule: int, text: str, place: str) -> None:
        if split_note(text)[0] == "end":
            self._template = None
            return
        weight, body = split_weight(text, self.vocabulary, place)
        if weight is None:
            raise _no_instance(text, self._rules[rule], place)
        check_weight(weight, place)
        self._listed[rule][respelled(body)].append((weight, place))

    def weighted(self, model: MLN) -> MLN:
        """The model of these rules, with the weights that are listed under its templates."""
        if not self._listed:
            return model
        theory, weights, texts, first = model._theory, np.array(model.weights), model.formulas, 0
        for number, (rule, count) in enumerate(zip(theory.rules, theory.expansions, strict=True)):
            listed = self._listed.get(number, {})
            for index in range(first, first + count) if listed else ():
                if own := listed.get(respelled(texts[index])):
                    weights[index] = own.popleft()[0]
            for text, unused in listed.items():
                if unused:
                    raise _no_instance(text, rule, unused[0][1])
            first += 0 if rule.hard else count
        return model._with(weights=weights)

    @property
    def _facts_are_formulas(self) -> bool:
        """Whether a ground literal is a formula to be weighted, as in LoMRF, and not evidence, as in Alchemy."""
        return self.dialect.name == "lomrf" and not self._standard

    def finish(self) -> None:
        """Settles what needs all the rules. Beside a clause with a weight, hard ones are completed with it."""
        weighted = self._completion.heads
        for rule in [
            own for own in self.derivations if own.always_defines and own.head.predicate in weighted
        ]:
            self.derivations.remove(rule)
            head, body = rule.text.removesuffix(".").split(" :- ", 1)
            formula = self._completion.implication(head, _as_premise(body), rule.body.place)
            self._rules.append(Rule(formula, True, 0.0, rule.body.place))
        clauses = [rule.clause for rule in self.derivations if rule.clause]
        check_recursion(clauses)
        if any(map(is_recursive, strata(clauses))):  # so the file is not Tuffy's
            self.dialect.ambiguities.pop(":-", None)

    def rules(self) -> list[Rule]:
        return self._rules + self._completion.rules()

    def _list(self, source: Source, atoms: AtomList) -> bool:
        """Takes atoms as facts, or weighted ones as soft evidence, if each alone would be taken so."""
        initials = {constant[0] for constant in atoms.constants}
        if self._directives or self._template is not None or any(map(is_variable, initials)):
            return False
        if atoms.weights is None:
            if self._facts_are_formulas or not self.evidence.add_list(source, atoms):
                return False
            first = f"{'!' * bool(atoms.negated[0])}{atoms.name}({', '.join(atoms.constants[: atoms.arity])})"
            self.first_fact = self.first_fact or (first, source.place(atoms.lines[0]))
            return True
        if np.abs(atoms.weights).max() > LARGEST_WEIGHT or not self.evidence.add_list(source, atoms):
            return False
        for weight in atoms.weights[atoms.negated].tolist():
            self.offsets[atoms.name] += weight
        return True

    def _after_directives(self, text: str, place: str) -> str:
        while match := _DIRECTIVE.fullmatch(text):
            name, variables, text = match.groups()
            if name == "fuzzy":
                raise InputError(
                    "pracmln's #fuzzy predicates are not read; every atom here is true or false", place
                )
            if name == "fixweight":
                self._directives["fixed"] = True
            elif name == "unique":
                names = re.findall(r"[\w']+", variables or "")
                if len(names) < 2:
                    raise InputError("#unique needs two or more variables, as in #unique{+x, +y}", place)
                self._directives["unique"] = tuple(
                    name if is_variable(name) else f"_{name}" for name in names
                )
        if match := _ASSIGNMENT.fullmatch(text):
            self._values[match[1]] = shorthands.with_variables(match[2].strip(), self._values)
            return ""
        return shorthands.unlabelled(text)

    def _statement(self, source: Source, line: int, text: str, marked: set[str]) -> None:
        place, vocabulary = source.place(line), self.vocabulary
        options, self._directives = self._directives, {}
        if (value := REAL_VALUE.fullmatch(text)) and vocabulary.is_real(value[1]):
            if value[2] and any(map(is_variable, words(value[2]))):
                raise InputError(f"{shorten(text)} gives a value, so it takes no variable", place)
            return self.evidence.real_value(value, source, line)
        shorthands.refuse_requirement(text, vocabulary, place)
        text = shorthands.with_definitions(
            shorthands.with_variables(text, self._values), self._numerical, place
        )
        if definition := _DEFINITION.fullmatch(text):
            head, sign, condition = definition.groups()
            if self._is_on_evidence(head, sign, condition, place):
                return self._derivation(head, sign, condition, place)
        if counted := shorthands.cardinality(text.removesuffix("."), vocabulary, place):
            text = f"{counted}."
        if fixed := _FIXED.match(text):
            text, options["fixed"] = (fixed[1] or "") + text[fixed.end() :], True
        hard = text.endswith(".")
        variable = _WEIGHT_VARIABLE.match(text)
        weight, body = (0.0, text[variable.end() :]) if variable else split_weight(text, vocabulary, place)
        arithmetic = text.removesuffix(body).strip()
        is_sized = weight is not None and not variable and DOMAIN_SIZE in arithmetic
        if not is_sized:
            check_weight(weight, place)
        body = body.removesuffix(".").strip()
        if definition := _DEFINITION.fullmatch(body):
            head, _, condition = (part.strip() for part in definition.groups())
            if hard and weight is None and self.dialect.name != "lomrf":
                return self._definition(head, condition, place, marked)
            body = self._completion.implication(head, condition, place)
        if marked or not self._standard:
            body = self.dialect.translated(body, vocabulary, place, marked)
        if variable:
            body = self._as_template(body, variable[1], place)
            options |= {"weight_from": variable[1], "fixed": True}
        elif is_sized:
            options["sized"], weight = arithmetic, 0.0  # until the domains are known
        elif not hard and is_ground_literal(body) and self._literal(source, line, body, weight):
            return None
        rule = Rule(body, hard, 0.0 if hard else weight, place, **options)
        plus_types(rule, vocabulary)  # finds its errors, and its constants, in the order of the file
        if hard and weight is not None:
            cause = f"{shorten(text)} has both a weight and the period of a hard formula; remove one"
            raise InputError(cause, place)
        return self._rules.append(rule)

    def _as_template(self, body: str, variable: str, place: str) -> str:
        """Rewrites Tuffy's `w: formula` as a template, which has a formula for each value of w, with that weight."""
        spans = Parsed(body, self.vocabulary, place).free.get(variable)
        if not spans:
            raise InputError(
                f"the weight {variable} must be an argument of an atom in {shorten(body)}", place
            )
        return edited(body, [(spans[0], f"+{variable}")])

    def _literal(self, source: Source, line: int, text: str, weight: float | None) -> bool:
        """Takes a ground literal as evidence, if it is that."""
        literal = LITERAL.fullmatch(text)
        if not literal or literal[1]:
            return False
        sign, name = literal[2], literal[3]
        if weight is None:
            if name not in self.vocabulary.predicates or (self._facts_are_formulas and sign != "?"):
                return False
            self.first_fact = self.first_fact or (text, source.place(line))
            self.evidence.literal(literal, source, line)
        elif sign != "?":
            if sign:
                self.offsets[name] += weight
            positions = self.evidence.positions(name, words(literal[4]) if literal[4] else [], source, line)
            self.evidence.soft[name].add(positions, -weight if sign else weight, source, line)
        return weight is None or sign != "?"

    def _is_on_evidence(self, head: str, sign: str, body: str, place: str) -> bool:
        """Whether a rule is Tuffy's. `:-` is LoMRF's too, for a definite clause."""
        if sign == ":=" or self.dialect.tool:
            return sign == ":=" or self.dialect.name == "tuffy"
        predicate = self.vocabulary.predicates.get(head.split("(")[0].strip())
        outside = re.sub(r"\([^()]*\)", "", unquoted(body))
        if _QUANTIFIER.search(outside) and head[0] not in "+@#$[":
            return False
        if head[0] in "+@#$" or "," in outside or "[" in outside or (predicate and predicate.starred):
            return True
        if predicate and "^" not in outside and body.endswith("."):
            difference = "Tuffy takes :- to derive evidence, and here it defines its head"
            self.dialect.note_ambiguity(":-", difference, "tuffy", place, likely=True)
        return False

    def _clause(self, head: str, body: str, place: str) -> Formula | None:
        """A rule as a hard formula, unless its body can never hold."""
        atom, text = Parsed(head, self.vocabulary, place).tree, f"{head} :- {body}"
        parsed = Parsed(f"{_as_premise(body)} => {head}", self.vocabulary, place)
        if not (isinstance(atom, Atom) and atom.predicate in self.vocabulary.predicates) or parsed.choices:
            raise InputError(f"the head of a rule must be one atom, with no * or |: {shorten(text)}", place)
        clause = elaborate(parsed.tree, text, Rule(text, True, 0.0, place), self.vocabulary)
        return None if clause.tree is True else replace(clause, defines=atom.predicate)

    def _definition(self, head: str, body: str, place: str, marked: set[str]) -> None:
        """Takes a hard definite clause."""
        if marked or not self._standard:
            head, body = (
                self.dialect.translated(own, self.vocabulary, place, marked) for own in (head, body)
            )
        if not (clause := self._clause(head, body, place)):
            raise InputError(f"the body {shorten(body)} can never hold; remove the rule", place)
        atom, tree = head_and_body(clause)
        condition, text = replace(clause, tree=tree, defines=None), f"{clause.text}."
        self.derivations.append(Derivation(atom, condition, TRUE, None, frozenset(), text, clause, True))

    def _derivation(self, head: str, sign: str, body: str, place: str) -> None:
        if head[0] in "@#":
            raise InputError(
                "Tuffy's rules that run during or after inference, with # or @, are not read", place
            )
        if split_weight(head, self.vocabulary, place)[0] is not None:
            raise InputError(f"a rule on the evidence, with {sign}, takes no weight", place)
        prior = _PRIOR.match(head)
        written = head[prior.end() if prior else 0 :].strip()
        head, body = written.lstrip("$"), body.strip().removesuffix(".")
        conclusion = f" => {head.lstrip('+')}"
        if self.dialect.name == "tuffy" and not self._standard:  # for its arithmetic
            text = self.dialect.translated(body + conclusion, self.vocabulary, place, set())
            body = text.rpartition(" => ")[0]
        text = body + conclusion
        parsed = Parsed(text, self.vocabulary, place)
        tree = Parsed(head, self.vocabulary, place).tree
        if not isinstance(tree, Atom) or logic.quantified(parsed.tree) or parsed.plus or parsed.choices:
            raise InputError(
                f"a rule with {sign} needs one atom as its head, and no quantifier or template", place
            )
        if prior and not 0 <= float(prior[1]) <= 1:
            raise InputError(f"priorProb is a probability, but {prior[1]} is not in [0, 1]", place)
        rule = Rule(text, False, 0.0, place)
        elaborate(parsed.tree, text, rule, self.vocabulary)  # the head and the body must agree on the types
        typed_head = elaborate(tree, head, rule, self.vocabulary)
        if not isinstance(typed_head.tree, Atom):
            raise InputError(f"the head of a rule with {sign} takes only variables and constants", place)
        premise = logic.negate(logic.disjoin(*logic.children(parsed.tree)[:-1]))
        condition = elaborate(premise, text, rule, self.vocabulary, typed_head.types)
        condition = replace(condition, types={**typed_head.types, **condition.types})
        is_scope, starred = sign == ":=", self.vocabulary.predicates[tree.predicate].starred
        status = (
            UNKNOWN if prior or head[0] == "+" or (is_scope and not starred) else FALSE if is_scope else TRUE
        )
        if is_scope:  # an atom that is out of scope is false
            self.scoped.add(tree.predicate)
        given = None if prior is None else float(prior[1])
        # The + keeps the meaning once the predicate is declared closed, or the prior is gone.
        written = f"+{head.lstrip('+')}" if status == UNKNOWN else written
        written = unmarked(f"{written} {sign} {body}.")
        may_define = status == TRUE and self.dialect.name != "tuffy" and not parsed.whole
        clause = self._clause(head, body, place) if may_define else None
        self.derivations.append(
            Derivation(typed_head.tree, condition, status, given, frozenset(parsed.whole), written, clause)
        )
