"""Evidence, queries and events in text, for a factor graph whose variables and states have names."""

import re
from collections.abc import Collection, Iterable, Iterator

from lifted_jax._errors import InputError
from lifted_jax._formats.lexicon import shorten
from lifted_jax._formats.source import Source
from lifted_jax._models.names import QUOTED, bare, nearest
from lifted_jax._models.variable_names import spelled

States = dict[str, dict[str, int]]  # for each variable, the position of each state

_COMMENT = re.compile(rf"({QUOTED})|(?<!\S)(?:#|//).*")
_PAIR = re.compile(rf"((?:{QUOTED}|[^=])++)=(.+)")


def separated(text: str, sign: str = ",") -> list[str]:
    """The parts between signs. One in quotes does not separate."""
    parts = re.findall(rf"(?:{QUOTED}|[^{re.escape(sign)}])+", text)
    return [part.strip() for part in parts if part.strip()]


def name_and_state(text: str) -> tuple[str, str] | None:
    """Splits `NAME=STATE` into its two sides. A state such as `>=7.5` needs no quotes."""
    pair = _PAIR.fullmatch(text.strip())
    return pair and (bare(pair[1].strip()), bare(pair[2].strip()))


def unknown_variable(name: str, states: States) -> str:
    return f"no variable is named {shorten(name)}{nearest(name, states)}"


def unknown_state(name: str, state: str, states: States) -> str:
    return f"variable {name} has no state {shorten(state)}{nearest(state, states[name])}"


def _lines(source: Source) -> Iterator[tuple[str, str]]:
    """The lines that hold more than a comment, with their places."""
    for number, line in enumerate(source.text.split("\n"), 1):
        if line := _COMMENT.sub(lambda match: match[1] or "", line).strip():
            yield line, source.place(number)


def _known(text: str, names: Collection[str]) -> str | None:
    """The one name that a text spells."""
    if text in names:
        return text
    found = spelled(text, listed := list(names))
    return listed[found[0]] if len(found) == 1 else None


def named_evidence(sources: list[Source], states: States) -> dict[str, str]:
    """Merged files with a `NAME=STATE` on each line. A number is never taken for a position."""
    evidence: dict[str, tuple[str, str]] = {}
    for source in sources:
        for line, place in _lines(source):
            if not (pair := name_and_state(line)):
                raise InputError(f"syntax error: expected NAME=STATE, found {shorten(line)}", place)
            if (name := _known(pair[0], states)) is None:
                raise InputError(unknown_variable(pair[0], states), place)
            if (state := _known(pair[1], states[name])) is None:
                raise InputError(unknown_state(name, pair[1], states), place)
            earlier, where = evidence.setdefault(name, (state, place))
            if earlier != state:
                cause = f"{name} is {state} here, but {earlier} at {where}"
                raise InputError(f"contradictory evidence: {cause}; remove one", place)
    return {name: state for name, (state, _) in evidence.items()}


def named_query(query: str | Iterable[str], states: States) -> list[str]:
    """Names between commas, and `@FILE` for those on the lines of a file."""

    def names(text: str) -> list[str]:
        return [text] if text in states else list(map(bare, separated(text)))

    asked = []
    for text in [query] if isinstance(query, str) else query:
        for item in names(text):
            if item.startswith("@") and item not in states:
                asked += [name for line, _ in _lines(Source.load(item[1:])) for name in names(line)]
            else:
                asked.append(item)
    return asked
