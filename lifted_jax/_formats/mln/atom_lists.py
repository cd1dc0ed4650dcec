"""Long runs of plain ground atoms, which are read many lines at a time.

They are most of any large file. Whatever is unusual is left to the readers of single lines, and so is every error.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Bools, Floats
from lifted_jax._formats.lexicon import NAME, NUMBER

_LEAST_LINES = 30  # in a run, for reading it all at once to pay
_MOST_LINES = 50_000  # at a time, which bounds the memory


@dataclass(frozen=True)
class AtomList:
    """Consecutive lines with one atom each, all of one predicate and one arity. `constants` go line by line."""

    name: str
    lines: list[int]
    weights: Floats | None
    negated: Bools
    constants: list[str]

    @property
    def arity(self) -> int:
        return len(self.constants) // len(self.lines)


def _run(weighted: bool) -> re.Pattern[str]:
    """The pattern of a run of lines that list atoms of one predicate.

    Its first group is the first weight, if they may have weights and do. The second is the predicate.
    """
    weight, word = rf"{NUMBER}[ \t]++" if weighted else "(?!)", r'(?:\w++|"\w++")'
    line = rf"(?(1){weight})!?\2\({word}(?:, ?{word})*+\)\n"
    return re.compile(rf"^(?=({weight})?!?({NAME})\()(?:{line})++", re.MULTILINE)


def _listed(name: str, lines: list[int], text: str, weighted: bool) -> AtomList | None:
    heads_and_arguments = text.replace(")\n", "(").split("(")
    heads, arguments = heads_and_arguments[:-1:2], heads_and_arguments[1::2]
    if len(set(map(str.count, arguments, itertools.repeat(",")))) > 1:
        return None
    weights = np.array(" ".join(heads).split()[::2], np.float64) if weighted else None
    negated = np.array(["!" in head for head in heads]) if "!" in text else np.zeros(len(lines), bool)
    return AtomList(name, lines, weights, negated, ",".join(arguments).replace(" ", "").split(","))


def beside_lists(
    numbered: Iterable[tuple[int, str]], weighted: bool, take: Callable[[AtomList], bool]
) -> Iterator[tuple[int, str]]:
    """The lines in turn, but for the runs of atoms that `take` accepts when their turn comes.

    If `weighted`, there are also runs in which each atom has a weight.
    """
    pattern = _run(weighted)
    remaining = iter(numbered)
    while batch := list(itertools.islice(remaining, _MOST_LINES)):
        text = "\n".join([*(line for _, line in batch), ""])
        given = first = offset = 0  # the lines handed on; the line and the character where a run starts
        for run in pattern.finditer(text):
            count = run[0].count("\n")
            if count < _LEAST_LINES:
                continue
            first += text.count("\n", offset, run.start())
            offset = run.start()
            yield from batch[given:first]
            numbers = [number for number, _ in batch[first : first + count]]
            atoms = _listed(run[2], numbers, run[0], weighted=bool(run[1]))
            given = first + count if atoms and take(atoms) else first
        yield from batch[given:]
