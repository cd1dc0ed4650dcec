"""A model's files as one list of statements, with `#include` followed."""

import os
import re
from collections.abc import Iterator

from lifted_jax import _limits
from lifted_jax._errors import InputError, LimitError
from lifted_jax._formats.lexicon import statements
from lifted_jax._formats.source import Source

Statement = tuple[Source, int, str]

_INCLUDE = re.compile(r'#\s*include\b\s*(?:"([^"]+)"|<([^>]+)>|([^\s\[,].*))')


class Includes:
    """The files that a model includes, each once however often it is named.

    One that ends in .db is evidence, as in Alchemy.
    """

    def __init__(self, sources: list[Source]) -> None:
        self.seen = {os.path.realpath(source.name) for source in sources}
        self.databases: list[Source] = []
        self.statements = [statement for source in sources for statement in self._follow([source])]

    def _follow(self, chain: list[Source]) -> Iterator[Statement]:
        source = chain[-1]
        for line, text in statements(source):
            if text[0] != "#" or not (match := _INCLUDE.fullmatch(text)):
                yield source, line, text
                continue
            path = os.path.join(os.path.dirname(source.name), match[match.lastindex or 0])
            place = source.place(line)
            if path.endswith((".cpp", ".c")):
                cause = "Alchemy's linked-in C++ functions are not run; list their values in a database"
                raise InputError(cause, place)
            if not os.path.isfile(path):
                raise InputError(f"the included file {path!r} does not exist", place)
            real = os.path.realpath(path)
            if real in (os.path.realpath(outer.name) for outer in chain):
                cycle = " > ".join(outer.name for outer in chain)
                raise InputError(f"#include makes a cycle: {cycle} > {path}", place)
            if len(chain) > _limits.INCLUDE_DEPTH:
                raise LimitError(f"#include is nested more than {_limits.INCLUDE_DEPTH} deep", place)
            if real not in self.seen:
                self.seen.add(real)
                if path.endswith((".db", ".db.gz")):
                    self.databases.append(Source.load(path))
                else:
                    yield from self._follow([*chain, Source.load(path)])
