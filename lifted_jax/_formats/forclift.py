"""Forclift's factor graphs (`.fg`) and weighted CNFs (`.wmc`). A line is a domain, a predicate or a factor."""

import itertools
import re
from decimal import Decimal

from lifted_jax._formats.lexicon import lines, shorten
from lifted_jax._formats.options import Options
from lifted_jax._formats.source import Source
from lifted_jax._formats.translation import UNSIGNED, Translation, atom, opening, variable
from lifted_jax._models.mln import MLN

_NUMBER = rf"[-+]?{UNSIGNED}"
_WORDS = r"\s*+\w++(?:\s*+,\s*+\w++)*+\s*+"
_ATOM = rf"(?!(?:if|then|else|and|or|domain|predicate)\b)([\w{{}}]++)(?:\s*+\(({_WORDS})\))?"
_LITERAL = rf"(?:([!¬])\s*+)?{_ATOM}"
_WEIGHTS = rf"(?:\s*+(?P<true>{_NUMBER})[fFdD]?\s++(?P<false>{_NUMBER})[fFdD]?)?"
_UNEQUAL = r",\s*+(\w++)\s*+(?:!=|≠)\s*+(\w++)"
_OR = r"\s*+(?:(?:or|v)\b|[∨|,])\s*+"

_DOMAIN = re.compile(rf"domain\s++([^\W\d]\w*+)\s++(\d{{1,400}})\s*+(?:\{{(?:({_WORDS})|\s*+)\}})?")
_PREDICATE = re.compile(rf"predicate\s++{_ATOM}{_WEIGHTS}")
_CONDITIONAL = re.compile(
    rf"if\b\s*+(?P<condition>{_LITERAL})\s*+then\b\s*+(?P<result>{_LITERAL})"
    rf"\s*+(?P<then>{_NUMBER})[fFdD]?(?:\s*+else\b\s*+(?P<else>{_NUMBER})[fFdD]?)?"
)
_FACTOR = re.compile(
    rf"(?P<literals>{_LITERAL}(?:(?P<all>\s*+and\b\s*+{_LITERAL})+|(?:{_OR}{_LITERAL})*))"
    rf"(?P<constraints>(?:\s*+{_UNEQUAL})*){_WEIGHTS}"
)
_NEXT_LITERAL = re.compile(rf"(?:^|\s*+and\b\s*+|{_OR}){_LITERAL}")
# `predicate mother(person)` alone would be a function of Alchemy's.
_DECLARES = re.compile(
    r"^[^\S\n]*+domain[^\S\n]++\w++[^\S\n]++-?\d|\Apredicate[^\S\n]++[\w{}]++(?!\s*\()", re.MULTILINE
)
_TYPED = re.compile(r"\(\s*+[a-z]")
_EXAMPLES = {
    "domain": "a domain, such as domain Person 10 {ann, bo}",
    "predicate": "a predicate, such as predicate knows(Person, Person) 0.2 0.8",
    "if": "a conditional, such as if sick(X) then coughs(X) 0.7 else 0.1",
}
_HALF = Decimal("0.5")


def is_forclift(source: Source) -> bool:
    text = opening(source)
    first = text.partition("\n")[0].strip()
    factor = _FACTOR.fullmatch(first)
    weighted = factor and factor["true"] and first[0].islower() and first[:2] not in ("c ", "p ")
    # With no domain before it, `sick(person) 2 1` can only be a declaration in a `.mln` file.
    weighted = weighted and not _TYPED.search(text)
    return bool(_DECLARES.search(text) or _CONDITIONAL.fullmatch(first) or weighted)


def read_forclift(sources: list[Source], databases: list[Source], options: Options) -> MLN:
    translation = Translation("Forclift", sources, options)
    reader = _ForcliftReader(translation)
    for line, text in lines(translation.source):
        reader.read(text, line)
    reader.declare_domains()
    return translation.model(databases)


def _words(text: str | None) -> list[str]:
    return re.findall(r"\w+", text or "")


def _name(predicate: str) -> str:
    """A predicate's name in Markov logic, which allows no braces and no leading digit."""
    return re.sub(r"[{}]|^(?=\d)", "_", predicate)


def _negated(literal: str) -> str:
    return literal[1:] if literal[0] == "!" else f"!{literal}"


class _ForcliftReader:
    """Adds each line to a translation. `types` has those of the line's variables."""

    def __init__(self, translation: Translation) -> None:
        self.translation = translation
        self.named: dict[str, dict[str, None]] = {}  # each domain's constants that have names, in order
        self.domain_lines: dict[str, int] = {}
        self.types: dict[str, str] = {}
        self.line = 0

    def read(self, text: str, line: int) -> None:
        self.line, self.types = line, {}
        if match := _DOMAIN.fullmatch(text):
            self.domain(match[1], int(match[2]), _words(match[3]))
        elif match := _PREDICATE.fullmatch(text):
            self.predicate(match)
        elif match := _CONDITIONAL.fullmatch(text):
            self.conditional(match)
        elif match := _FACTOR.fullmatch(text):
            self.factor(match)
        else:
            factor = "literals joined by either `and` or `or`, then the weights for true and for false"
            expected = _EXAMPLES.get(text.split()[0], factor)
            raise self.translation.error(f"syntax error in {shorten(text)}: expected {expected}", line)

    def domain(self, kind: str, size: int, constants: list[str]) -> None:
        if kind in self.named:
            cause = f"the domain {kind} is already declared on line {self.domain_lines[kind]}"
            raise self.translation.error(cause, self.line)
        self.translation.reserve(kind, size, self.line)
        self.named[kind], self.domain_lines[kind] = {}, self.line
        for constant in constants:
            self.name_constant(constant, kind)

    def name_constant(self, constant: str, kind: str) -> None:
        self.named[kind][constant] = None
        if len(self.named[kind]) > (size := self.translation.sizes[kind]):
            cause = f"{constant} is one constant too many for {kind}, whose size is {size}"
            raise self.translation.error(cause, self.line)

    def declare_domains(self) -> None:
        """The constants that have no name are numbered after those that do."""
        for kind, named in self.named.items():
            numbered = (f"{kind.lower()}{number}" for number in itertools.count(len(named)))
            constants = itertools.chain(named, itertools.filterfalse(named.__contains__, numbered))
            size = self.translation.sizes[kind]
            self.translation.domain(kind, itertools.islice(constants, size), self.domain_lines[kind])

    def predicate(self, match: re.Match[str]) -> None:
        name, types = _name(match[1]), tuple(_words(match[2]))
        if name in self.translation.predicates:
            raise self.translation.error(f"{match[1]} is already a predicate; rename one of them", self.line)
        for kind in itertools.filterfalse(self.named.__contains__, types):
            cause = f"undeclared domain {kind}; declare it first, as in domain {kind} 10"
            raise self.translation.error(cause, self.line)
        self.translation.predicate(name, types, self.line)
        if match["true"]:
            self.translation.literal_weights(name, *self.weights(match), self.line)

    def weights(self, match: re.Match[str]) -> tuple[Decimal, Decimal]:
        true, false = (self.translation.weight(match[case], self.line) for case in ("true", "false"))
        return true, false

    def term(self, word: str, kind: str) -> str:
        if not word[0].isupper():
            self.name_constant(word, kind)
            return f'"{word}"'
        if self.types.setdefault(word, kind) != kind:
            cause = f"variable {word} is used as both a {self.types[word]} and a {kind}; rename one of them"
            raise self.translation.error(cause, self.line)
        return variable(word)

    def literals(self, text: str) -> list[str]:
        literals = []
        for sign, written, listed in _NEXT_LITERAL.findall(text):
            name, arguments = _name(written), _words(listed)
            if name not in self.translation.predicates:
                if arguments:
                    example = atom(written, ["Domain"] * len(arguments))
                    cause = f"undeclared predicate {written}; declare it first, as in predicate {example}"
                    raise self.translation.error(cause, self.line)
                self.translation.predicate(name, (), self.line)
            self.translation.check_arity(name, len(arguments), self.line)
            terms = map(self.term, arguments, self.translation.predicates[name])
            literals.append("!" * bool(sign) + atom(name, terms))
        return literals

    def constraint(self, left: str, right: str) -> str:
        for word in (left, right) if right[0].isupper() else (left,):
            if word not in self.types:
                cause = f"{word} in {left} != {right} is no variable of this line's literals"
                raise self.translation.error(cause, self.line)
        return f"{variable(left)} != {self.term(right, self.types[left])}"

    def factor(self, match: re.Match[str]) -> None:
        literals = self.literals(match["literals"])
        formula = (" ^ " if match["all"] else " v ").join(literals)
        guards = [self.constraint(*pair) for pair in re.findall(_UNEQUAL, match["constraints"])]
        if match["all"] and not match["true"]:
            cause = f"{shorten(match[0])} needs two weights, for true and for false; 1 0 makes it hard"
            raise self.translation.error(cause, self.line)
        true, false = self.weights(match) if match["true"] else (Decimal(1), Decimal(0))
        if len(literals) == 1 and not self.types and (true, false) == (1, 0):
            return self.translation.fact(formula.replace('"', ""), self.line)
        opposite = (" v " if match["all"] else " ^ ").join(map(_negated, literals))
        for value, case, otherwise in ((true, formula, opposite), (false, opposite, formula)):
            if value:
                guarded = " ^ ".join([*guards, f"({case})"]) if guards else case
                self.translation.factor(value, guarded, self.line)
            else:
                guarded = f"({' ^ '.join(guards)}) => ({otherwise})" if guards else otherwise
                self.translation.hard(guarded, self.line)

    def conditional(self, match: re.Match[str]) -> None:
        """Adds a conditional probability. Each branch is p, 1 - p, or a half where its condition is false."""
        (condition,), (result,) = self.literals(match["condition"]), self.literals(match["result"])
        scale = _HALF if match["else"] else 1
        for case, text in ((condition, match["then"]), (_negated(condition), match["else"] or "0.5")):
            if not 0 <= (p := Decimal(text)) <= 1:
                raise self.translation.error(f"{text} is a probability, so it must be in [0, 1]", self.line)
            self.translation.factor(scale * p, f"{case} ^ {result}", self.line)
            self.translation.factor(scale * (1 - p), f"{case} ^ {_negated(result)}", self.line)
