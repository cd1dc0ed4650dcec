"""What a user can say about how a model is read."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Choice(NamedTuple):
    """A dialect, and the option, flag or mark that chose it."""

    dialect: str
    cause: str


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `lifted_jax.read`. A format refuses those that cannot apply to it."""

    query: str | Iterable[str] | None = None
    open: str | Iterable[str] = ()
    closed: str | Iterable[str] = ()
    semantics: str | None = None
    dialect: str | None = None
    flagged: Choice | None = None  # by another tool's flag to the command; only Markov logic files heed it
