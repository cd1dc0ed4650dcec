"""Queries, and lists of predicates to open or close."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from lifted_jax._errors import InputError, shown
from lifted_jax._formats import lexicon
from lifted_jax._formats.lexicon import NAME, WORD, is_variable, shorten
from lifted_jax._formats.mln.dialects import Dialect, marked_variables
from lifted_jax._formats.mln.elaboration import elaborate
from lifted_jax._formats.mln.formula import Parsed
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._formats.source import Source
from lifted_jax._models import logic
from lifted_jax._models.logic import Atom, Term
from lifted_jax._models.names import PHRASE, bare, nearest, quoted
from lifted_jax._models.theory import Formula, Rule, Theory

_BINDING = re.compile(r"(?:\b(?i:exists?|forall)\s|#)\s*(\??\w+(?:\s*,\s*\??\w+)*)")
_ITEM = re.compile(rf'(?:\((?:"[^"]*"|[^()"])*\)|{_BINDING.pattern}|[^,])+')
_ARGUMENT = re.compile(rf'(?:"[^"]*")++|{PHRASE}')
_ATOM = re.compile(
    rf"({NAME})\s*(?:\(\s*((?:{_ARGUMENT.pattern})(?:\s*,\s*(?:{_ARGUMENT.pattern}))*+)?\s*\))?"
)
_SIGNATURE = re.compile(rf"({NAME})/(\d{{1,3}})")  # as LoMRF names a predicate


def as_text(name: object) -> str:
    """A user's predicate, atom or pattern."""
    if not isinstance(name, str):
        raise InputError(f"{shown(name)} is neither a predicate nor an atom such as 'Smokes(Anna)'")
    return str(name)


def items(given: str | Iterable[str]) -> list[str]:
    """Comma-separated text, or a list of it, as items. Commas in parentheses or after a quantifier do not split."""
    is_one = isinstance(given, str) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
    texts = [as_text(given)] if is_one else map(as_text, given)
    return [item for text in texts for match in _ITEM.finditer(text) if (item := match[0].strip())]


def split_atom(text: str, theory: Theory, place: str | None = None) -> tuple[str, list[str]]:
    """The predicate, and its arguments if it has any. A constant needs quotes only for commas and brackets."""
    if signature := _SIGNATURE.fullmatch(text.strip()):
        name, arity = signature[1], int(signature[2])
        if len(types := theory.predicate(name).types) != arity:
            raise InputError(f"wrong arity in {shorten(text)}: {name} takes ({', '.join(types)})", place)
        return name, []
    if not (match := _ATOM.fullmatch(unicodedata.normalize("NFC", text.strip()))):
        raise InputError(f"{shorten(text)} is neither a predicate nor an atom such as Smokes(Anna)", place)
    name, arguments = match[1], _ARGUMENT.findall(match[2] or "")
    if name not in theory.predicates:
        raise InputError(f"undeclared predicate {name}; the model has {', '.join(theory.predicates)}", place)
    types = theory.predicate(name).types
    if arguments and len(arguments) != len(types):
        raise InputError(f"wrong arity in {shorten(text)}: {name} takes ({', '.join(types)})", place)
    return name, arguments


def parse_atom(text: str, theory: Theory, place: str | None = None) -> Atom:
    """A predicate or an atom, as a pattern. A lower-case word that is no constant matches all."""
    name, arguments = split_atom(text, theory, place)
    if not arguments:
        return theory.whole(name)
    terms: list[Term] = []
    for kind, word in zip(theory.predicates[name].types, arguments, strict=True):
        positions = theory.positions[kind]
        if bare(word) not in positions and not (is_variable(word) and re.fullmatch(WORD, word)):
            cause = f"{word} in {shorten(text)} is no {kind} of the model or its evidence"
            raise InputError(cause + nearest(bare(word), positions), place)
        terms.append(positions.get(bare(word), word))
    return Atom(name, tuple(terms))


def predicates_in(listed: str | Iterable[str], theory: Theory, place: str | None = None) -> frozenset[str]:
    """The names of the predicates in a list."""
    names = (split_atom(item, theory)[0] if _SIGNATURE.fullmatch(item) else item for item in items(listed))
    return frozenset(theory.predicate(name, place).name for name in names)


def is_atom(text: str) -> bool:
    """Whether the text is a predicate or an atom, and no larger formula."""
    return bool(
        _ATOM.fullmatch(unicodedata.normalize("NFC", text.strip())) or _SIGNATURE.fullmatch(text.strip())
    )


def parse_formula(text: object, theory: Theory, place: str) -> Formula:
    """A formula that is asked about. Its constants must be the model's, and are spelled as for `parse_atom`."""
    if not isinstance(text, str):
        raise InputError(f"{place} must be a formula such as 'Smokes(Anna)', not {shown(text)}")
    text = unicodedata.normalize("NFC", text.strip())
    if is_atom(text):
        atom = parse_atom(text, theory, place)
        typed = zip(atom.terms, theory.predicates[atom.predicate].types, strict=True)
        return Formula(
            atom, {term: kind for term, kind in typed if isinstance(term, str)}, False, text, place
        )
    vocabulary = Vocabulary.of(theory)
    dialect = Dialect(theory.dialect, theory.prac_grammar)
    spelled = dialect.translated(_with_quotes(text, theory), vocabulary, place, marked_variables([text]))
    parsed = Parsed(spelled, vocabulary, place)
    if parsed.plus or parsed.choices:
        raise InputError(f"{shorten(text)} is a template; ask about one of its formulas", place)
    if parsed.multipliers:
        raise InputError(f"{shorten(text)} has a multiplier; ask about the formula without it", place)
    formula = elaborate(parsed.tree, text, Rule(text, False, 0.0, place), vocabulary)
    for kind, positions in theory.positions.items():
        for new in vocabulary.constants[kind][len(positions) :]:
            cause = f"{bare(new)} in {shorten(text)} is no {kind} of the model or its evidence"
            raise InputError(cause + nearest(bare(new), positions), place)
    return formula


def _with_quotes(text: str, theory: Theory) -> str:
    """Quotes each constant of an atom, so that none is taken for a variable or for several words."""
    bound = {name for names in _BINDING.findall(text) for name in re.findall(r"\w+", names)}

    def spelled(match: re.Match) -> str:
        arguments, predicate = _ARGUMENT.findall(match[2] or ""), theory.predicates.get(match[1])
        if not (predicate and arguments) or len(arguments) > len(predicate.types):
            return match[0]
        typed = zip(arguments, predicate.types, strict=False)
        known = ((word, word not in bound and bare(word) in theory.positions[kind]) for word, kind in typed)
        return f"{match[1]}({', '.join(quoted(word) if is_known else word for word, is_known in known)})"

    return _ATOM.sub(spelled, text)


def asked(query: str | Iterable[str]) -> Iterator[tuple[str, str]]:
    """The items of a query, with their places. `@FILE` stands for those in a file, which may be a database."""
    for item in items(query):
        if item.startswith("@"):
            source = Source.load(item[1:])
            for line, text in lexicon.lines(source):
                unsigned = (t.lstrip("!?") if is_atom(t.lstrip("!?")) else t for t in items(text))
                yield from ((listed, source.place(line)) for listed in unsigned)
        else:
            yield item, "the query"


def parse_query(query: str | Iterable[str], theory: Theory) -> tuple[Atom, ...]:
    """The distinct patterns of a query. A formula stands for its atoms."""
    patterns = []
    for item, place in asked(query):
        atoms = (
            [parse_atom(item, theory, place)]
            if is_atom(item)
            else logic.atoms(parse_formula(item, theory, place).tree)
        )
        patterns += [
            a
            for a in atoms
            if a.predicate in theory.predicates and not theory.predicates[a.predicate].function
        ]
    if not patterns:
        raise InputError("the query is empty; name a predicate or an atom, or give no query")
    return tuple(dict.fromkeys(patterns))
