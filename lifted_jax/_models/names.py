"""What makes two names the same, and which known name is nearest to a wrong one."""

import difflib
import heapq
import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Any

QUOTED = r'(?:"[^"\n]*")++'  # a quote inside is doubled
PHRASE = r'[^\s(),"](?:[^(),"\n]*[^\s(),"])?'  # needs no quotes between an atom's commas

_QUOTED = re.compile(r'(?:"[^"]*")++')
_ARGUMENT = re.compile(rf"{PHRASE}|{_QUOTED.pattern}")
_MOST_COMPARED = 2000  # known names, since an edit distance is slow
_NUMBER = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]{1,3})?")
_TRUTHS = {"false": False, "no": False, "true": True, "yes": True}
_OPPOSITES = ((0, 1), ("f", "t"), ("n", "y"))
_SPACES = dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " ") | dict.fromkeys(
    [0x200B, 0x2060, 0xFEFF]  # these have no width
)


def bare(name: str) -> str:
    """A constant without its quotes, and with its accents composed. It is the same for all spellings."""
    if name[:1] == '"' and _QUOTED.fullmatch(name):
        name = name[1:-1].replace('""', '"')
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def are_plain(names: list[str]) -> bool:
    """Whether `bare` and `tidy` would surely leave all of them as they are. It is quick for many."""
    text = "\n".join(names)
    if '"' in text or list(map(str.strip, names)) != names:
        return False
    return text.isascii() or (_SPACES.keys().isdisjoint(map(ord, set(text))) and bare(text) == text)


def quoted(name: str) -> str:
    return '"' + bare(name).replace('"', '""') + '"'


def as_argument(name: str) -> str:
    """A constant as an atom's label spells it."""
    return name if name.isalnum() or _ARGUMENT.fullmatch(name) else quoted(name)


def nearest(name: str, known: Collection[str]) -> str:
    """Advice that ends a message about an unknown name, or nothing if no name is known."""
    wanted = name.casefold()
    letters = set(wanted)
    # A full comparison is slow, so only the names with the most similar letters get one.
    likely = heapq.nsmallest(_MOST_COMPARED, known, lambda other: len(letters ^ set(other.casefold())))
    best = max(
        likely,
        key=lambda other: difflib.SequenceMatcher(None, wanted, other.casefold()).ratio(),
        default=None,
    )
    return "" if best is None else f"; the nearest is {best!r}"


def tidy(name: str) -> str:
    """A name without spaces at its ends, and with a plain space for each no-break or other wide one."""
    return (name if name.isascii() else name.translate(_SPACES)).strip()


def as_number(name: Any) -> Decimal | None:
    """The number that a name or a label spells, exactly, so that `1`, `1.0` and `"1e0"` are equal."""
    text = str(int(name) if isinstance(name, bool) else name).strip()
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def has_numbers(names: Iterable[Any]) -> bool:
    """Whether some name is a number. Only where none is can an integer be a position."""
    return any(not isinstance(name, str) or _NUMBER.fullmatch(name.strip()) for name in names)


def as_truth(word: Any) -> bool | None:
    """What true, false, yes or no means, in any letter case."""
    return _TRUTHS.get(tidy(str(word)).casefold())


def meaning(truth: bool, names: Collection[Any]) -> list[int]:
    """The positions of the names that mean a truth. A digit or an initial does so only beside its opposite."""
    if len(names) == 2:
        words: list[Any] = [
            number if (number := as_number(name)) is not None else str(name).lower() for name in names
        ]
        for pair in _OPPOSITES:
            if set(words) == set(pair):
                return [words.index(pair[truth])]
    return [position for position, name in enumerate(names) if as_truth(name) is truth]
