"""Forclift's additions to Markov logic, restated in the syntax that no dialect changes.

They are domains with a size, subdomains, factors on a declaration, `B <= A`, and constraints after a formula. No
other tool has any of them, so one shows that a model is Forclift's.
"""

import itertools
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import reduce

from lifted_jax import _limits
from lifted_jax._errors import InputError, LimitError
from lifted_jax._formats.lexicon import NAME, NOTE, WORD, WORDS, shorten, unquoted, words
from lifted_jax._formats.source import Source
from lifted_jax._models.names import QUOTED, bare

Statement = tuple[Source, int, str]

_NUMBER = r"[-+]?(?:\d{1,400}+(?:\.\d{0,400}+)?|\.\d{1,400}+)(?:[eE][-+]?\d{1,4})?"
_TYPE = r"[a-z][\w-]*+"
_TYPES = rf"\s*+{_TYPE}(?:\s*+,\s*+{_TYPE})*+\s*+"
_SIZED = re.compile(rf"({NAME})\s*+=\s*+(\d{{1,400}})\s*+\{{\s*+({WORDS})?\s*+\}}")
_UNION = re.compile(rf"({NAME})\s*+=\s*+\{{({_TYPES})\}}")
_DECLARATION = re.compile(
    rf"({NAME})(?:\((?:({_TYPES})|\s*+)\))?(?:\s++({_NUMBER})[fFdD]?\s++({_NUMBER})[fFdD]?)?"
)
_CONSTRAINT = re.compile(rf"\s*+({_TYPE})(?:\s*+(?:!=|≠)\s*+({WORD})|\s++in\s++({_TYPE}))\s*+")
_WEIGHT = re.compile(rf"({_NUMBER})[fFdD]?\s++")
_QUANTIFIER = rf"\b([Ee]xist|EXIST|[Ff]orall|FORALL)\s++({_TYPE}(?:\s*+,\s*+{_TYPE})*+)"
_TOKEN = re.compile(
    rf"{QUOTED}|{_QUANTIFIER}|(?!v\(){NAME}\((?:{QUOTED}|[^()\"])*+\)|{WORD}|<=>|=>|[<>!]=|\s++|."
)
_AFTER_REVERSE = re.compile(rf"<=(?!>)[\s!*(\[]*+(?:{_QUANTIFIER}|({NAME})|)")
_CLOSING = {"(": ")", "[": "]"}


def restated(statements: list[Statement]) -> list[Statement] | None:
    """The statements in the common syntax, or None if they have none of Forclift's marks."""
    # A file can hold millions of facts, which end in a bracket and have no `<=`.
    others = [text for _, _, text in statements if text[-1] != ")" or "<=" in text]
    if not any(map(_may_be_marked, others)):
        return None
    declared = (_DECLARATION.fullmatch(text) for _, _, text in statements)
    predicates = {match[1]: words(match[2]) if match[2] else [] for match in filter(None, declared)}
    if not any(_is_marked(text, predicates) for text in others):
        return None
    return list(_Restating(statements, predicates).statements())


def _may_be_marked(text: str) -> bool:
    return "<=" in text.replace("<=>", "") or _is_marked(text, {})


def _is_marked(text: str, predicates: dict[str, list[str]]) -> bool:
    if _SIZED.fullmatch(text) or ((match := _DECLARATION.fullmatch(text)) and match[3]):
        return True
    plain = unquoted(text)
    if text.startswith(NOTE) or ":-" in plain or ":=" in plain:
        return False
    reverses = any(match[1] or match[3] in predicates for match in _AFTER_REVERSE.finditer(plain))
    return reverses or bool(_constraints(text.removesuffix("."))[1])


def _constraints(text: str) -> tuple[str, list[re.Match[str]]]:
    """A formula, and the constraints after it."""
    found: list[re.Match[str]] = []
    commas = [token.start() for token in _TOKEN.finditer(text) if token[0] == ","] if "," in text else []
    end = len(text)
    while commas and (match := _CONSTRAINT.fullmatch(text, commas[-1] + 1, end)):
        found.append(match)
        end = commas.pop()
    return text[:end].strip(), found[::-1]


def _bracketed(text: str) -> str:
    text = text.strip()
    return text if _TOKEN.fullmatch(text) else f"({text})"


class _Restating:
    """Restates a model's statements. `guards` has the constraints of a formula that are not yet placed."""

    def __init__(self, statements: list[Statement], predicates: dict[str, list[str]]) -> None:
        self.given = statements
        self.predicates = predicates
        self.sized = {match[1] for _, _, text in statements if (match := _SIZED.fullmatch(text))}
        self.parents: dict[str, str] = {}
        self.constants: dict[str, list[str]] = {}
        self.guards: list[tuple[str, set[str]]] = []  # each with its variables
        self.undeclared: list[str] = []
        self.place = ""

    def statements(self) -> Iterator[Statement]:
        others = []
        for source, line, text in self.given:
            self.place = source.place(line)
            if (union := _UNION.fullmatch(text)) and self.sized.intersection(words(union[2])):
                self.parents |= dict.fromkeys(words(union[2]), union[1])
            elif sized := _SIZED.fullmatch(text):
                yield from ((source, line, own) for own in self.domain(sized))
            else:
                others.append((source, line, text))
        for source, line, text in others:
            self.place = source.place(line)
            declaration = _DECLARATION.fullmatch(text)
            if declaration and declaration[3]:
                yield from ((source, line, own) for own in self.factors(declaration))
            elif declaration or text.startswith(NOTE) or "{" in unquoted(text):
                yield source, line, text
            else:
                formula = self.statement(text)
                yield from ((source, line, own) for own in (*self.undeclared, formula))
                self.undeclared = []

    def domain(self, match: re.Match[str]) -> Iterator[str]:
        """The constants that have no name are numbered after those that do. A subdomain is a closed predicate."""
        kind, size, named = match[1], int(match[2]), words(match[3]) if match[3] else []
        if kind in self.constants:
            raise InputError(f"the domain {kind} already has a size; remove one", self.place)
        if len(taken := set(map(bare, named))) > size:
            raise InputError(f"{kind} lists {len(taken):,} constants, but its size is {size:,}", self.place)
        if size + sum(map(len, self.constants.values())) > _limits.CONSTANTS:
            cause = f"the domain {kind} takes the model past the limit of {_limits.CONSTANTS:,} constants"
            raise LimitError(cause, self.place)
        numbered = (f"{kind[0].upper()}{kind[1:]}{number}" for number in itertools.count(len(taken)))
        unnamed = itertools.islice(itertools.filterfalse(taken.__contains__, numbered), size - len(taken))
        self.constants[kind] = constants = [*named, *unnamed]
        parent = self.parents.get(kind)
        yield f"{parent or kind} = {{{', '.join(constants)}}}"
        if size:
            yield f"{NOTE} domains fixed"
        if parent:
            yield f"*in_{kind}({parent})"
            yield from (f"in_{kind}({constant})" for constant in constants)

    def factors(self, match: re.Match[str]) -> Iterator[str]:
        """A declaration, and a formula for the factor of a true atom and for that of a false one."""
        name, types = match[1], words(match[2]) if match[2] else []
        variables = "xyz"[: len(types)] if len(types) <= 3 else [f"x{axis}" for axis in range(len(types))]
        atom = f"{name}({', '.join(variables)})" if types else name
        yield f"{name}({', '.join(types)})"
        for text, literal, opposite in ((match[3], atom, f"!{atom}"), (match[4], f"!{atom}", atom)):
            if (value := Decimal(text)) < 0:
                cause = f"the factor {text} is negative, so the model has no probabilities"
                raise InputError(f"{cause}; if it encodes a quantifier, write the quantifier", self.place)
            if value != 1:
                yield f"{float(value.ln())!r} {literal}" if value else f"{opposite}."

    def statement(self, text: str) -> str:
        """A grounding that breaks a constraint does not exist, so it neither scores nor rules out a world."""
        weight, hard = _WEIGHT.match(text), text.endswith(".")
        body, constraints = _constraints(text[weight.end() if weight else 0 :].removesuffix("."))
        tokens = list(_TOKEN.finditer(body))
        self.declare_propositions([token[0] for token in tokens if token[0].strip()])
        known = set(re.findall(NAME, unquoted(body)))
        self.guards = [self.guard(constraint, known) for constraint in constraints]
        formula = self.formula(tokens[::-1], 0)
        formula = self.guarded(formula, None, "=>" if hard else "^")
        return f"{weight[1] + ' ' if weight else ''}{formula}{'.' * hard}"

    def declare_propositions(self, tokens: list[str]) -> None:
        """A predicate with no arguments needs no declaration."""
        edges = {"", "^", "v", "=>", "<=", "<=>", "!", "*", *_CLOSING, *_CLOSING.values()}
        for before, word, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
            is_new = word not in self.predicates and word != "v" and re.fullmatch(NAME, word)
            is_variable = any(re.search(rf"[(,]\s*{word}\s*[,)]", other) for other in tokens if is_new)
            if is_new and not is_variable and {before, after} <= edges and after != "(":
                self.predicates[word] = []
                self.undeclared.append(f"{word}()")

    def guard(self, constraint: re.Match[str], known: set[str]) -> tuple[str, set[str]]:
        variable, other, kind = constraint.groups()
        variables = {variable, other} if other and other[0].islower() else {variable}
        for unknown in sorted(variables - known):
            cause = f"{unknown} in {shorten(constraint[0].strip())} is no variable of the formula before it"
            raise InputError(cause, self.place)
        if other:
            return f"{variable} != {other}", variables
        if kind in self.parents and kind in self.constants:
            return f"in_{kind}({variable})", variables
        if any(kind in types for types in self.predicates.values()):
            return f"{variable} = {variable}", variables
        raise InputError(
            f"{kind} is no domain, nor a subdomain with a size, as in {kind} = 10 {{}}", self.place
        )

    def guarded(self, formula: str, bound: set[str] | None, connective: str) -> str:
        """Places the guards on these bound variables, or else all that are left."""
        own = [guard for guard in self.guards if bound is None or guard[1] & bound]
        self.guards = [guard for guard in self.guards if guard not in own]
        if not own:
            return formula
        return f"{' ^ '.join(text for text, _ in own)} {connective} {_bracketed(formula)}"

    def formula(self, tokens: list[re.Match[str]], depth: int) -> str:
        """Takes tokens from the end of the list, up to a closing bracket."""
        if depth > _limits.NESTING:
            raise LimitError(f"the formula is nested more than {_limits.NESTING} deep; split it", self.place)
        sides: list[tuple[list[str], set[str]]] = [
            ([""], set())
        ]  # of `<=>`: operands, and the arrows between
        while tokens and (tokens[-1][0] not in _CLOSING.values() or not depth):
            token, (operands, arrows) = tokens.pop(), sides[-1]
            if token[0] == "<=>":
                sides.append(([""], set()))
            elif token[0] == "=>" or (token[0] == "<=" and self.reverses(token)):
                operands.append("")
                arrows.add(token[0])
            elif token[0] in _CLOSING:
                inner = self.formula(tokens, depth + 1)
                operands[-1] += token[0] + inner + (tokens.pop()[0] if tokens else "")
            elif token[1]:
                quantifier, body = token[1].upper(), self.formula(tokens, depth + 1)
                body = self.guarded(body, set(words(token[2])), "^" if quantifier == "EXIST" else "=>")
                whole = f"{quantifier} {token[2]} {body}"
                operands[-1] += f"({whole})" if len(operands) > 1 or len(sides) > 1 else whole
            else:
                operands[-1] += token[0]
        return self.chain([self.implication(*side) for side in sides], "<=>")

    def reverses(self, token: re.Match[str]) -> bool:
        """Whether a `<=` is an implication. Otherwise it compares two terms."""
        after = _AFTER_REVERSE.match(token.string, token.start())
        before = token.string[: token.start()].rstrip()
        if after and (after[1] or after[3] in self.predicates):
            return True
        last = re.search(rf"({NAME})(?:\([^()]*\))?[\s)]*$", before[-1000:])
        return bool(last and last[1] in self.predicates)

    def implication(self, operands: list[str], arrows: set[str]) -> str:
        if len(arrows) > 1:
            raise InputError("a formula has both => and <=; add brackets", self.place)
        return self.chain(operands[::-1] if "<=" in arrows else operands, "=>")

    def chain(self, operands: list[str], connective: str) -> str:
        """Groups to the left."""
        if len(operands) > _limits.NESTING:
            raise LimitError(f"the formula is nested more than {_limits.NESTING} deep; split it", self.place)
        first, *rest = map(str.strip, operands)
        start = f" {connective} ".join([first, *rest[:1]])
        return reduce(lambda left, right: f"({left}) {connective} {right}", rest[1:], start)
