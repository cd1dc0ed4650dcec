"""Evidence: ground literals, probabilities, the values of functions and of real predicates, and further constants."""

import itertools
import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, totals
from lifted_jax._errors import InputError, warn
from lifted_jax._formats.lexicon import (
    NAME,
    NUMBER,
    ODD_WORD,
    WORD,
    WORDS,
    is_variable,
    lines,
    plural,
    shorten,
    words,
)
from lifted_jax._formats.mln.atom_lists import AtomList, beside_lists
from lifted_jax._formats.mln.vocabulary import DOMAIN, Vocabulary
from lifted_jax._formats.source import Source
from lifted_jax._models.derivations import derived, stated
from lifted_jax._models.mln import MLN
from lifted_jax._models.names import QUOTED
from lifted_jax._models.probabilities import from_database
from lifted_jax._models.reals import check_numbers, with_numbers
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Facts, Predicate, first_clash, merge_facts

_ODD = rf"(?:{QUOTED}|{ODD_WORD})"
# Files can hold a million ground literals, so these skip the formula grammar.
LITERAL = re.compile(rf"(?:({NUMBER})\s*)?([!?]?)\s*({NAME})\s*(?:\(\s*({WORDS})?\s*\))?")
_ODD_LITERAL = re.compile(LITERAL.pattern.replace(WORDS, rf"{_ODD}(?:\s*,\s*{_ODD})*") + r"\s*\.?")
VALUE = re.compile(rf"({WORD})\s*=\s*({NAME})\s*\(\s*({WORDS})?\s*\)")
REAL_VALUE = re.compile(
    rf"({NAME})\s*(?:\(\s*({WORDS})?\s*\)|\s)\s*(?:=\s*)?({NUMBER}|[-+]?(?i:nan|inf|infinity))"
)
_OPEN_DOMAIN = re.compile(rf"{NAME}\s*=\s*(?:\{{.*)?")
_SEPARATOR = re.compile("---+")
SIGNS = {TRUE: "", FALSE: "!", UNKNOWN: "?"}
_STATUS = {sign: status for status, sign in SIGNS.items()}


def is_ground_literal(text: str) -> bool:
    literal = LITERAL.fullmatch(text)
    return bool(literal and literal[4] and not any(map(is_variable, words(literal[4]))))


def sections(source: Source) -> list[Source]:
    """The databases in a file, which lines of `---` separate."""
    if "---" not in source.text:
        return [source]
    groups = itertools.groupby(lines(source), lambda line: bool(_SEPARATOR.fullmatch(line[1])))
    return [source.part(list(group)) for separator, group in groups if not separator] or [source.part([])]


@dataclass
class _Listing:
    """The ground literals of one predicate, each with a number: a status, log-odds or a real value."""

    constants: array = field(default_factory=lambda: array("q"))
    numbers: array = field(default_factory=lambda: array("d"))
    lines: array = field(default_factory=lambda: array("q"))
    sources: list[Source] = field(default_factory=list)

    def add(self, constants: list[int], number: float, source: Source, line: int) -> None:
        self.constants.extend(constants)
        self.numbers.append(number)
        self.lines.append(line)
        self.sources.append(source)

    def extend(self, constants: Ints, numbers: Floats, source: Source, lines: list[int]) -> None:
        self.constants.frombytes(constants.astype(np.int64).tobytes())
        self.numbers.frombytes(numbers.astype(np.float64).tobytes())
        self.lines.extend(lines)
        self.sources += [source] * len(lines)

    def atoms(self, predicate: Predicate) -> Ints:
        return np.array(self.constants, np.int64).reshape(len(self.numbers), len(predicate.types))

    def place(self, row: int) -> str:
        return self.sources[row].place(self.lines[row])


def with_databases(model: MLN, databases: list[Source], given: Collection[str]) -> MLN:
    """The model with more evidence. Its templates are not expanded again.

    Only on the `given` predicates are the probabilities of a `!` argument shared out as a prior.
    """
    model = stated(model)
    theory = model._theory
    old = Source("the model", "")
    evidence = Evidence(Vocabulary.of(theory))
    for name, facts in theory.facts.items():
        for row, status in zip(facts.atoms.tolist(), facts.status.tolist(), strict=True):
            evidence.hard[name].add(row, status, old, 1)
    for name, rows in theory.soft_atoms.items():
        for row, log_odds in zip(rows.tolist(), model._log_odds[name].tolist(), strict=True):
            evidence.soft[name].add(row, log_odds, old, 1)
    evidence.read(databases)
    evidence.report()
    return evidence.with_priors(evidence.observed(model), given)


class Evidence:
    """Gathers the hard and soft literals of databases, by predicate."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.hard: dict[str, _Listing] = defaultdict(_Listing)
        self.soft: dict[str, _Listing] = defaultdict(_Listing)
        self.reals: dict[str, _Listing] = defaultdict(_Listing)
        self.probabilities: dict[tuple, tuple[float, str]] = {}
        self.skipped: Counter[str] = Counter()
        self.first_skipped = ""

    def positions(self, name: str, constants: list[str], source: Source, line: int) -> list[int]:
        predicate = self.vocabulary.predicates.get(name)
        if predicate is None or not predicate.is_logical or len(predicate.types) != len(constants):
            predicate = self.vocabulary.predicate(name, len(constants), source.place(line))
        return list(map(self.vocabulary.position, predicate.types, constants))

    def add_list(self, source: Source, atoms: AtomList) -> bool:
        """Takes atoms that fit their predicate: as soft evidence if they have weights, and else as hard."""
        predicate = self.vocabulary.predicates.get(atoms.name)
        if predicate is None or not predicate.is_logical or len(predicate.types) != atoms.arity:
            return False
        positions = self.vocabulary.positions(predicate.types, atoms.constants)
        if atoms.weights is None:
            listing, numbers = self.hard[atoms.name], np.where(atoms.negated, FALSE, TRUE)
        else:
            listing, numbers = self.soft[atoms.name], np.where(atoms.negated, -atoms.weights, atoms.weights)
        listing.extend(positions, numbers, source, atoms.lines)
        return True

    def read(self, databases: list[Source]) -> None:
        for whole in databases:
            source, *more = sections(whole)
            if more:
                cause = f"lines of --- make this {len(more) + 1} separate databases, and one is needed here"
                raise InputError(f"{cause}; save it apart, or remove those lines to merge them", whole.name)
            numbered = beside_lists(lines(source), False, partial(self.add_list, source))
            for line, text in numbered:
                if match := LITERAL.fullmatch(text) or _ODD_LITERAL.fullmatch(text):
                    self.literal(match, source, line)
                elif match := VALUE.fullmatch(text):
                    self.value(match, source, line)
                elif match := REAL_VALUE.fullmatch(text):
                    self.real_value(match, source, line)
                else:
                    parts = [text]
                    while _OPEN_DOMAIN.fullmatch(text) and parts[-1] and not parts[-1].endswith("}"):
                        parts.append(next(numbered, (0, ""))[1])
                    if not (match := DOMAIN.fullmatch(" ".join(parts))):
                        raise _not_an_atom(text, source.place(line))
                    self.vocabulary.add_domain(match[1], match[2], source.place(line))

    def report(self) -> None:
        """Warns of the atoms that were skipped."""
        if self.skipped:
            names = list(self.skipped)
            declared = {name.lower(): name for name in self.vocabulary.predicates}
            misspelt = [name for name in names[:5] if name.lower() in declared]
            advice = "".join(f"; is {name} meant to be {declared[name.lower()]}?" for name in misspelt)
            atoms = f"{self.skipped.total():,} {plural('atom', self.skipped.total())}"
            predicates = f"{len(names)} undeclared {plural('predicate', len(names))}"
            shown = ", ".join([*names[:5], "..."] if len(names) > 5 else names)
            warn(f"skipped {atoms} of {predicates} ({shown}){advice}", self.first_skipped)

    def skip(self, name: str, source: Source, line: int) -> None:
        self.first_skipped = self.first_skipped or source.place(line)
        self.skipped[name] += 1

    def value(self, match: re.Match[str], source: Source, line: int) -> None:
        result, name, arguments = match.groups()
        constants = words(arguments) if arguments else []
        if name not in self.vocabulary.predicates:
            return self.skip(name, source, line)
        types = self.vocabulary.predicate(name, len(constants), source.place(line), function=True).types
        positions = list(map(self.vocabulary.position, types, [*constants, result]))
        self.hard[name].add(positions, TRUE, source, line)

    def real_value(self, match: re.Match[str], source: Source, line: int) -> None:
        name, arguments, number = match.groups()
        constants, predicate = words(arguments) if arguments else [], self.vocabulary.predicates.get(name)
        if predicate is None:
            return self.skip(name, source, line)
        if not predicate.real or len(predicate.types) != len(constants):
            self.vocabulary.predicate(name, len(constants), source.place(line), real=True)
        positions = list(map(self.vocabulary.position, predicate.types, constants))
        self.reals[name].add(positions, float(number), source, line)

    def literal(self, match: re.Match[str], source: Source, line: int) -> None:
        probability, sign, name, arguments = match.groups()
        if name not in self.vocabulary.predicates:
            return self.skip(name, source, line)
        positions = self.positions(name, words(arguments) if arguments else [], source, line)
        status = _STATUS[sign]
        if probability:
            p = float(probability)
            place = source.place(line)
            if sign == "?":
                raise _not_an_atom(match[0], place)
            if not 0 <= p <= 1:
                cause = f"a number in a database is a probability, but {probability} is not in [0, 1]"
                raise InputError(cause, place)
            p = 1 - p if sign else p
            status = UNKNOWN if 0 < p < 1 else int(p)
            earlier, where = self.probabilities.setdefault((name, *positions), (p, place))
            if not math.isclose(earlier, p):
                cause = f"contradictory evidence: this atom has another probability at {where}"
                raise InputError(cause, place)
            if status == UNKNOWN and where is place:
                self.soft[name].add(positions, math.log(p) - math.log1p(-p), source, line)
        self.hard[name].add(positions, status, source, line)

    def facts(self) -> dict[str, Facts]:
        """The hard literals so far, which have not been checked against each other."""
        predicates = self.vocabulary.predicates
        return {
            name: merge_facts(listing.atoms(predicates[name]), np.array(listing.numbers).astype(np.int64))
            for name, listing in self.hard.items()
        }

    def with_priors(self, model: MLN, names: Collection[str]) -> MLN:
        """Reads the probabilities of some predicates as priors, in a model that has this evidence."""
        listed = defaultdict(dict)
        if model._theory.dialect != "pracmln":  # where they are marginals
            for (name, *row), (value, _) in self.probabilities.items():
                listed[name][tuple(row)] = value
        for name, own in listed.items():
            if name in names and any(0 < value < 1 for value in own.values()):
                model = from_database(
                    model, name, np.array(list(own), np.int64), np.array(list(own.values()))
                )
        return model

    def observed(self, model: MLN) -> MLN:
        """The model with this evidence in place of its own, but for the real values that this does not give."""
        predicates = self.vocabulary.predicates
        facts: dict[str, Facts] = {}
        soft_atoms, log_odds = {}, {}
        theory = replace(model._theory, domains=self.vocabulary.domains(), facts=facts, soft_atoms=soft_atoms)
        for name, listing in self.hard.items():
            atoms = listing.atoms(predicates[name])
            status = np.array(listing.numbers).astype(np.int64)
            if clash := first_clash(predicates[name], atoms, status):
                earlier, later, reason = clash
                text = {r: SIGNS[status[r]] + theory.label(name, atoms[r]) for r in (earlier, later)}
                cause = f"{text[later]} here, but {text[earlier]} at {listing.place(earlier)}; {reason}"
                raise InputError(f"contradictory evidence: {cause}, so remove one", listing.place(later))
            facts[name] = merge_facts(atoms, status)
        for name, listing in self.soft.items():
            atoms = listing.atoms(predicates[name])
            first, label = classes(atoms)
            soft_atoms[name] = atoms[first]
            log_odds[name] = totals(label, np.array(listing.numbers), len(first))
        for name, listing in self.reals.items():
            atoms, values = listing.atoms(predicates[name]), np.array(listing.numbers)
            check_numbers(theory, name, atoms, values, listing.place)
            first, label = classes(atoms)
            for row in np.flatnonzero(values != values[first[label]])[:1]:
                cause = f"{theory.label(name, atoms[row])} has another value at {listing.place(int(first[label[row]]))}"
                raise InputError(f"contradictory evidence: {cause}, so remove one", listing.place(row))
            theory = with_numbers(theory, name, atoms, values)
        return derived(MLN(model.weights, log_odds, theory))


def _not_an_atom(text: str, place: str) -> InputError:
    advice = "; a probability has a point, not a comma" if re.match(r"\d+,\d", text) else ""
    expected = "one ground atom, such as !Friends(Anna, Bob)"
    return InputError(f"syntax error in {shorten(text)}: expected {expected}{advice}", place)
