"""What `infer` and `learn` share. The one-dash spellings are Alchemy's."""

from collections.abc import Callable
from typing import Any

import click

from lifted_jax._formats.lexicon import shorten
from lifted_jax._formats.mln.clausal import first_to_differ
from lifted_jax._formats.mln.dialects import DIALECTS
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._models.theory import SEMANTICS

_OPTIONS = (
    click.argument("models", metavar="MODEL...", nargs=-1),
    click.option("-i", "inputs", multiple=True, metavar="MODEL", help="The same as MODEL."),
    click.option(
        "--semantics",
        type=click.Choice(SEMANTICS),
        default="formula",
        show_default=True,
        help="Whether a formula is one feature, or shares its weight among its clauses.",
    ),
    click.option("--dialect", type=click.Choice(DIALECTS), help="pracmln binds EXIST and v tighter than ^."),
    click.option(
        "--time-limit", type=float, default=60.0, show_default=True, help="Seconds from process start."
    ),
    click.option("--seed", type=int, default=0, show_default=True),
)


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def note_semantics(model: Model, learning: bool = False) -> None:
    if isinstance(model, MLN) and (formula := first_to_differ(model, learning)):
        own = model._theory.semantics
        other, how = (
            ("alchemy", "is one feature") if own == "formula" else ("formula", "is split into clauses")
        )
        click.echo(
            f"lifted-jax: {formula.place}: {shorten(formula.text)} {how}; --semantics {other} gives another answer",
            err=True,
        )
