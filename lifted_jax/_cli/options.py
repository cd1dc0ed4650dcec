"""What `infer` and `learn` share. The one-dash spellings are Alchemy's."""

import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import click

from lifted_jax._cli.other_flags import flagged
from lifted_jax._cli.report import note
from lifted_jax._errors import InputError
from lifted_jax._files import check_writable
from lifted_jax._formats.lexicon import shorten
from lifted_jax._formats.mln.clausal import first_to_differ
from lifted_jax._formats.mln.dialects import DIALECTS, TOOLS
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._models.theory import SEMANTICS

_TIME_HELP = "Seconds from process start."
_DIALECT_HELP = "Read the files as this tool does.  [default: the one whose flags or syntax are used]"
_OPTIONS = (
    click.argument("models", metavar="MODEL...", nargs=-1),
    click.option("-i", "inputs", multiple=True, metavar="MODEL", help="The same as MODEL."),
    click.option(
        "--semantics",
        type=click.Choice(SEMANTICS),
        help="Whether a formula is one feature, or shares its weight among its clauses.  [default: the dialect's]",
    ),
    click.option("--dialect", type=click.Choice(DIALECTS), help=_DIALECT_HELP),
    click.option("--time-limit", type=float, default=60.0, show_default=True, help=_TIME_HELP),
    click.option("--seed", type=int, default=0, show_default=True),
)


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def read_options(args: SimpleNamespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("open", "closed", "semantics", "dialect")} | {
        "flagged": flagged()
    }


def note_semantics(model: Model, learning: bool = False) -> None:
    """Says if a file overrode a flag's dialect, or if none was chosen and the other semantics would matter."""
    if not isinstance(model, MLN):
        return
    if cause := model._theory.dialect_from:
        if (
            (flag := flagged())
            and flag.dialect != model._theory.dialect
            and not cause.startswith("--dialect")
        ):
            note(f"{flag.cause} is {TOOLS[flag.dialect]}'s, but {cause} decides how the model is read")
    elif formula := first_to_differ(model, learning):
        whole = model._theory.semantics == "formula"
        other, how = ("alchemy", "is one feature") if whole else ("formula", "is split into clauses")
        note(f"{formula.place}: {shorten(formula.text)} {how}; --semantics {other} gives another answer")


def paths(given: tuple[str, ...]) -> list[str]:
    """Splits at commas, unless the whole is the name of a file."""
    return [path for text in given for path in ([text] if os.path.exists(text) else text.split(",")) if path]


def check_outputs(outputs: list[str], inputs: list[str]) -> None:
    taken = {os.path.realpath(path) for path in inputs}
    for path in outputs:
        check_writable(path)
        if os.path.realpath(path) in taken and (os.path.isfile(path) or not os.path.exists(path)):
            raise InputError("this run already uses the file; choose another name for the output", path)
        taken.add(os.path.realpath(path))
