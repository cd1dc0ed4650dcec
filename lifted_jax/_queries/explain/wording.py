"""A grounding as text: its formula as it was written, with constants in place of the variables."""

import re
from collections.abc import Mapping

import numpy as np

from lifted_jax._arrays import Ints, classes, columns, groups
from lifted_jax._errors import InputError
from lifted_jax._formats.lexicon import as_constant
from lifted_jax._formats.mln.formula import Parsed
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.theory import Formula, Theory
from lifted_jax._queries.explain.reasons import Texts, escaped

# A conjunct that keeps two terms apart. Between two different constants it would only be clutter.
_APART = re.compile(r"\s*\^\s*(\w+)\s*!=\s*(\w+)(?=\s*(?:[\^)\]]|=>|$))")


class Wording:
    """Spells the groundings of one theory's formulas."""

    def __init__(self, theory: Theory) -> None:
        self._domains, self._vocabulary = theory.domains, Vocabulary.of(theory, constants=False)

    def texts(
        self, formula: Formula, rows: Bindings, witnesses: list[dict[str, Ints]], comments: list[list[str]]
    ) -> Texts:
        """The groundings, with each quantifier's witness where it has one, and with the comments that are not empty."""
        if not comments:
            return self._filled(formula, formula.text, rows.values)
        lines = np.empty(len(rows), object)
        found = [next(iter(own.values())) >= 0 for own in witnesses]
        for alike in groups(columns([np.zeros(len(rows), np.int64), *found], len(rows))):
            text, values = formula.text, dict(rows.take(alike).values)
            for witness in (own for own, has in zip(witnesses, found, strict=True) if has[alike[0]]):
                text = _without_quantifier(text, list(witness), formula)
                values |= {name: column[alike] for name, column in witness.items()}
            texts = self._filled(formula, text, values)
            lines[alike] = [texts.grounding(row) for row in range(len(alike))]
        notes = ("; ".join(filter(None, own)) for own in zip(*comments, strict=True))
        ended = [f"{line}  // {note}" if note else line for line, note in zip(lines, notes, strict=True)]
        return Texts(formula.text, "{}", [ended])

    def _filled(self, formula: Formula, text: str, values: Mapping[str, Ints]) -> Texts:
        """The text with constants for its free variables. Those for any other variables follow it."""
        try:
            # Only the variables' places matter, and a rule's sign is as long as an implication's.
            spans = Parsed(text.replace(":-", "=>"), self._vocabulary, formula.place).free
        except InputError:
            spans = {}  # the support of a definition is described in words
        names = [name for name in values if name[0] != "@"]  # the others stand for the values of functions
        owners, missing = {}, []
        for i, name in enumerate(names):
            word = name.split()[0]
            own = spans.get(word, ()) if name == word or _is_alone(word, formula) else ()
            owners |= dict.fromkeys(own, i)
            missing += [] if own else [f"{word} = {{{i}}}"]
        fields = {span: f"{{{i}}}" for span, i in owners.items()}
        for match in _APART.finditer(text):
            sides = [values[names[owners[span]]] for span in (match.span(1), match.span(2)) if span in owners]
            if len(sides) == 2 and (sides[0] != sides[1]).all():
                del fields[match.span(1)], fields[match.span(2)]
                fields[match.span()] = ""
        template, done = "", 0
        for (start, end), field in sorted(fields.items()):
            template, done = template + escaped(text[done:start]) + field, end
        template += escaped(text[done:]) + (f", with {', '.join(missing)}" if missing else "")
        return Texts(
            formula.text, template, [self._words(formula.types[name], values[name]) for name in names]
        )

    def _words(self, kind: str, constants: Ints) -> np.ndarray:
        first, label = classes(constants)
        return np.array([as_constant(self._domains[kind][own]) for own in constants[first]], object)[label]


def is_universal(name: str, formula: Formula) -> bool:
    """Whether a FORALL begins with this variable. The tree has it as a negated EXIST."""
    return bool(re.search(rf"\b(?i:forall)\s+{re.escape(name.split()[0])}\b", formula.text))


def _is_alone(word: str, formula: Formula) -> bool:
    """Whether just one of a formula's variables is written as this word."""
    return [name.split()[0] for name in formula.types].count(word) == 1


def _without_quantifier(text: str, bound: list[str], formula: Formula) -> str:
    """The text with these variables freed, if theirs is an EXIST that begins the formula or a bracket."""
    words = [name.split()[0] for name in bound if name[0] != "@"]
    if not all(_is_alone(word, formula) for word in words):
        return text
    listed = r"\s*,\s*".join(map(re.escape, words))
    return re.sub(rf"(?:^|(?<=[(\[]))\s*(?i:exists?)\s+{listed}\b(?!\s*,)\s*", "", text, count=1)
