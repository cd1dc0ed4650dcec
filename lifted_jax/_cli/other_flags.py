"""Other tools' flags, which choose a dialect and are turned into ours before click reads the command line."""

import itertools
import re
from collections import deque
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import click

from lifted_jax._cli.flag_tables import LONG_NAMES, Flag
from lifted_jax._cli.report import note
from lifted_jax._errors import InputError
from lifted_jax._formats.lexicon import NAME
from lifted_jax._formats.mln.dialects import TOOLS
from lifted_jax._formats.options import Choice

_GIVEN, _FLAGGED = "lifted_jax.other_flags", "lifted_jax.flagged"
_TRUTHS: dict[str, bool] = dict.fromkeys(("1", "t", "true", "y", "yes", "on"), True)
_TRUTHS |= dict.fromkeys(("0", "f", "false", "n", "no", "off"), False)
_READS = "-i", "-e", "-f", "-t"  # our short flags whose value is a file to read
_SIGNATURES = re.compile(rf"{NAME}/\d+(?:,{NAME}/\d+)*")  # as only LoMRF names predicates


def was_given(flag: str, value: str | None = None) -> bool:
    """Whether the user typed another tool's flag, for those whose meaning no flag of ours has in full."""
    values = click.get_current_context().meta[_GIVEN].get(flag)
    return bool(values) and value in (None, values[-1].lower())


def flagged() -> Choice | None:
    """The dialect of the one tool that has all the flags that were typed."""
    return click.get_current_context().meta.get(_FLAGGED)


def _whose(dialects: tuple[str, ...]) -> str:
    return " and ".join(f"{TOOLS[dialect]}'s" for dialect in dialects)


def _choice(owners: Mapping[str, tuple[str, ...]], is_overridden: bool) -> Choice | None:
    """Chooses the one tool that has all the flags, if any. Flags that fewer tools share are weighed first."""
    left, causes = set(TOOLS), []
    for name, dialects in sorted(owners.items(), key=lambda pair: len(pair[1])):
        if not left.intersection(dialects):
            if is_overridden:
                return None
            cause = f"{causes[-1]} is {_whose(owners[causes[-1]])}, but {name} is {_whose(dialects)}"
            raise InputError(f"{cause}, and they read a model differently; drop one, or pass --dialect")
        if not left.issubset(dialects):
            left, causes = left.intersection(dialects), [*causes, name]
    return Choice(left.pop(), " with ".join(causes)) if len(left) == 1 else None


def _is_unknown(word: str, own: Container[str]) -> bool:
    """Whether it is a flag that click would blame on its first letter, or read as that letter with a value."""
    if word[:1] != "-" or not word[1:2].isalpha() or word.split("=")[0] in own:
        return False
    names_no_file = word[:2] in _READS and word[2:].isalpha() and not Path(word[2:]).exists()
    return word[:2] not in own or f"-{word}" in own or names_no_file


class TranslatingCommand(click.Command):
    """A command that also takes `flags`. Where one of its own says otherwise, that counts."""

    def __init__(self, *args: Any, flags: dict[str, Flag], **options: Any) -> None:
        super().__init__(
            *args,
            epilog="The flags of Alchemy, Tuffy and LoMRF also work, and choose the dialect.",
            **options,
        )
        self.flags = flags

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given, rest = self._separated(ctx, args)
        ours: dict[str, list[str] | None] = {}
        for name in filter(given.__contains__, self.flags):
            try:
                each = [self.flags[name].ours(value) for value in given[name]]
            except InputError as error:
                raise InputError(f"{_whose(self.flags[name].dialects)} {name} {error}") from None
            ours[name] = None if each[-1] is None else [word for words in each for word in words or ()]
        if len(tasks := [name for name, words in ours.items() if words and words[0] == "--task"]) > 1:
            raise InputError(f"{tasks[0]} and {tasks[1]} each choose what to infer, and how; give one")
        owners = {name: self.flags[name].dialects for name in given}
        for name, value in itertools.pairwise(rest):
            if name in ("-q", "--query", "-ne") and _SIGNATURES.fullmatch(value):
                owners[f"{name} {value}"] = ("lomrf",)
        if "-g" in rest and "-ne" in rest:  # LoMRF has only the second, and the first is ours too
            owners["-g -ne"] = ("alchemy",)
        ctx.meta[_FLAGGED] = _choice(owners, any(word.split("=")[0] == "--dialect" for word in rest))
        if unneeded := [name for name in given if ours[name] is None]:
            verb = "is" if len(unneeded) == 1 else "are"
            note(f"{', '.join(unneeded)} {verb} not needed here, and ignored; --time-limit sets the effort")
        ctx.meta[_GIVEN] = given
        return super().parse_args(ctx, [*(word for words in ours.values() for word in words or ()), *rest])

    def _separated(self, ctx: click.Context, args: list[str]) -> tuple[dict[str, list[str]], list[str]]:
        """The other tools' flags with their values, less the switches that are turned off; and all other words."""
        options = [option for option in self.get_params(ctx) if isinstance(option, click.Option)]
        own = {name: not option.is_flag for option in options for name in option.opts}
        given, rest, words = {}, [], deque(args)
        while words and words[0] != "--":
            word = words.popleft()
            word = LONG_NAMES[word] if LONG_NAMES.get(word) in self.flags else word
            if word not in self.flags:
                if _is_unknown(word, own):
                    raise click.NoSuchOption(word, possibilities=[*self.flags, *own], ctx=ctx)
                rest += [word, words.popleft()] if own.get(word) and words else [word]
            elif self.flags[word].takes_value:
                if not words:
                    raise InputError(f"{_whose(self.flags[word].dialects)} {word} needs a value")
                given.setdefault(word, []).append(words.popleft())
            elif not words or words[0].lower() not in _TRUTHS or _TRUTHS[words.popleft().lower()]:
                given[word] = [""]
        return given, [*rest, *words]
