"""Evidence: ground literals, probabilities, function values and further constants."""

import math
import re
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from lifted_jax._arrays import Ints, classes, totals
from lifted_jax._errors import InputError, warn
from lifted_jax._formats.lexicon import NAME, NUMBER, WORD, WORDS, is_variable, lines, shorten, words
from lifted_jax._formats.mln.vocabulary import DOMAIN, Vocabulary
from lifted_jax._formats.source import Source
from lifted_jax._models.mln import MLN
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Facts, Predicate, first_clash, merge_facts

# Files can hold a million ground literals, so these skip the formula grammar.
LITERAL = re.compile(rf"(?:({NUMBER})\s*)?([!?]?)\s*({NAME})\s*(?:\(\s*({WORDS})?\s*\))?")
_VALUE = re.compile(rf"({WORD})\s*=\s*({NAME})\s*\(\s*({WORDS})?\s*\)")
_OPEN_DOMAIN = re.compile(rf"{NAME}\s*=\s*(?:\{{.*)?")
_SEPARATOR = re.compile("---+")
_STATUS = {"": TRUE, "!": FALSE, "?": UNKNOWN}


def is_ground_literal(text: str) -> bool:
    literal = LITERAL.fullmatch(text)
    return bool(literal and literal[4] and not any(map(is_variable, words(literal[4]))))


def sections(source: Source) -> list[Source]:
    """The databases in a file, which lines of `---` separate."""
    if "---" not in source.text:
        return [source]
    found: list[list[tuple[int, str]]] = [[]]
    for line, text in lines(source):
        if _SEPARATOR.fullmatch(text):
            found.append([])
        else:
            found[-1].append((line, text))
    return [source.part(part) for part in found if part] or [source.part([])]


@dataclass
class _Listing:
    """The ground literals of one predicate, each with a number: a status or log-odds."""

    constants: array = field(default_factory=lambda: array("q"))
    numbers: array = field(default_factory=lambda: array("d"))
    lines: array = field(default_factory=lambda: array("q"))
    sources: list[Source] = field(default_factory=list)

    def add(self, constants: list[int], number: float, source: Source, line: int) -> None:
        self.constants.extend(constants)
        self.numbers.append(number)
        self.lines.append(line)
        self.sources.append(source)

    def atoms(self, predicate: Predicate) -> Ints:
        return np.array(self.constants, np.int64).reshape(len(self.numbers), len(predicate.types))

    def place(self, row: int) -> str:
        return self.sources[row].place(self.lines[row])


def with_databases(model: MLN, databases: list[Source]) -> MLN:
    """The model with more evidence. Its templates are not expanded again."""
    theory, old = model._theory, Source("the model", "")
    evidence = Evidence(Vocabulary.of(theory))
    for name, facts in theory.facts.items():
        for row, status in zip(facts.atoms.tolist(), facts.status.tolist(), strict=True):
            evidence.hard[name].add(row, status, old, 1)
    for name, rows in theory.soft_atoms.items():
        for row, log_odds in zip(rows.tolist(), model._log_odds[name].tolist(), strict=True):
            evidence.soft[name].add(row, log_odds, old, 1)
    evidence.read(databases)
    return evidence.observed(model)


class Evidence:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.hard: dict[str, _Listing] = defaultdict(_Listing)
        self.soft: dict[str, _Listing] = defaultdict(_Listing)
        self.probabilities: dict[tuple, tuple[float, str]] = {}
        self.skipped: Counter[str] = Counter()
        self.first_skipped = ""

    def positions(self, name: str, constants: list[str], source: Source, line: int) -> list[int]:
        predicate = self.vocabulary.predicates.get(name)
        if predicate is None or predicate.function or len(predicate.types) != len(constants):
            predicate = self.vocabulary.predicate(name, len(constants), source.place(line))
        return list(map(self.vocabulary.position, predicate.types, constants))

    def read(self, databases: list[Source]) -> None:
        for whole in databases:
            source, *more = sections(whole)
            if more:
                raise InputError(
                    f"lines of --- make this {len(more) + 1} separate databases, and one is needed here; save it "
                    "apart, or remove those lines to merge them",
                    whole.name,
                )
            numbered = lines(source)
            for line, text in numbered:
                if match := LITERAL.fullmatch(text) or LITERAL.fullmatch(text.removesuffix(".").rstrip()):
                    self.literal(match, source, line)
                elif match := _VALUE.fullmatch(text):
                    self.value(match, source, line)
                else:
                    parts = [text]
                    while _OPEN_DOMAIN.fullmatch(text) and parts[-1] and not parts[-1].endswith("}"):
                        parts.append(next(numbered, (0, ""))[1])
                    if not (match := DOMAIN.fullmatch(" ".join(parts))):
                        raise _not_an_atom(text, source.place(line))
                    self.vocabulary.add_domain(match[1], match[2], source.place(line))
        if self.skipped:
            names, declared = list(self.skipped), {name.lower(): name for name in self.vocabulary.predicates}
            near = "".join(
                f"; is {n} meant to be {declared[n.lower()]}?" for n in names[:5] if n.lower() in declared
            )
            warn(
                f"skipped {self.skipped.total():,} atom{'s' * (self.skipped.total() > 1)} of {len(names)} undeclared "
                f"predicate{'s' * (len(names) > 1)} ({', '.join(names[:5])}{', ...' * (len(names) > 5)}){near}",
                self.first_skipped,
            )

    def skip(self, name: str, source: Source, line: int) -> None:
        self.first_skipped = self.first_skipped or source.place(line)
        self.skipped[name] += 1

    def value(self, match: re.Match[str], source: Source, line: int) -> None:
        result, name, constants = match[1], match[2], words(match[3]) if match[3] else []
        if name not in self.vocabulary.predicates:
            return self.skip(name, source, line)
        types = self.vocabulary.predicate(name, len(constants), source.place(line), function=True).types
        self.hard[name].add(
            list(map(self.vocabulary.position, types, [*constants, result])), TRUE, source, line
        )

    def literal(self, match: re.Match[str], source: Source, line: int) -> None:
        probability, sign, name, arguments = match.groups()
        if name not in self.vocabulary.predicates:
            return self.skip(name, source, line)
        positions, status = (
            self.positions(name, words(arguments) if arguments else [], source, line),
            _STATUS[sign],
        )
        if probability:
            p, place = float(probability), source.place(line)
            if sign == "?":
                raise _not_an_atom(match[0], place)
            if not 0 <= p <= 1:
                raise InputError(
                    f"a number in a database is a probability, but {probability} is not in [0, 1]", place
                )
            p = 1 - p if sign else p
            status = UNKNOWN if 0 < p < 1 else int(p)
            earlier, where = self.probabilities.setdefault((name, *positions), (p, place))
            if not math.isclose(earlier, p):
                raise InputError(
                    f"contradictory evidence: this atom has another probability at {where}", place
                )
            if status == UNKNOWN and where is place:
                self.soft[name].add(positions, math.log(p) - math.log1p(-p), source, line)
        self.hard[name].add(positions, status, source, line)

    def observed(self, model: MLN) -> MLN:
        predicates = self.vocabulary.predicates
        facts: dict[str, Facts] = {}
        soft_atoms, log_odds = {}, {}
        theory = replace(model._theory, domains=self.vocabulary.domains(), facts=facts, soft_atoms=soft_atoms)
        for name, listing in self.hard.items():
            atoms, status = listing.atoms(predicates[name]), np.array(listing.numbers).astype(np.int64)
            if clash := first_clash(predicates[name], atoms, status):
                earlier, later = (
                    ("!" * (status[r] == FALSE).item()) + theory.label(name, atoms[r]) for r in clash[:2]
                )
                raise InputError(
                    f"contradictory evidence: {later} here, but {earlier} at {listing.place(clash[0])}; "
                    f"{clash[2]}, so remove one",
                    listing.place(clash[1]),
                )
            facts[name] = merge_facts(atoms, status)
        for name, listing in self.soft.items():
            atoms = listing.atoms(predicates[name])
            first, label = classes(atoms)
            soft_atoms[name], log_odds[name] = (
                atoms[first],
                totals(label, np.array(listing.numbers), len(first)),
            )
        return MLN(model.weights, log_odds, theory)


def _not_an_atom(text: str, place: str) -> InputError:
    advice = "; a probability has a point, not a comma" if re.match(r"\d+,\d", text) else ""
    return InputError(
        f"syntax error in {shorten(text)}: expected one ground atom, such as !Friends(Anna, Bob){advice}",
        place,
    )
