"""The `lifted-jax discover` command."""

import signal
from types import SimpleNamespace
from typing import Any

import click

from lifted_jax._cli.options import check_outputs, model_options, paths, read_options
from lifted_jax._cli.report import dialect_lines
from lifted_jax._cli.signals import handling
from lifted_jax._formats.read import read
from lifted_jax._queries.export import check_markov_logic, write
from lifted_jax._runtime.clock import Clock

_SHOWN = 100  # formulas
_TRAIN_HELP = "A database; a.db,b.db merges files."
_LISTED_HELP = "Whether rules read the query's listed facts.  [default: if there is one database]"


@click.command()
@click.option("-t", "--train", multiple=True, required=True, metavar="FILE", help=_TRAIN_HELP)
@click.option("-q", "--query", multiple=True, metavar="P,Q", help="The predicates to predict.")
@click.option("-o", "--output", required=True, metavar="FILE", help="Where to write the model.")
@click.option("--per", multiple=True, metavar="TYPE,TYPE", help="Rules may name constants of these types.")
@click.option("--listed/--no-listed", default=None, help=_LISTED_HELP)
@click.option("--open", multiple=True, metavar="P,Q", help="Unlisted atoms of these are unknown.")
@click.option("--closed", multiple=True, metavar="P,Q", help="Unlisted atoms of these are false.")
@model_options
def discover(**given: Any) -> None:
    """Find rules and their weights in training databases. The MLN files need only declarations."""
    from lifted_jax._discover.front import discovered  # loads JAX

    args = SimpleNamespace(**given)
    clock = Clock(args.time_limit, click.get_current_context().obj)
    check_outputs([args.output], paths(args.models + args.inputs + args.train))
    check_markov_logic(args.output)
    model = read(paths(args.models + args.inputs), **read_options(args))
    databases = [paths((text,)) for text in args.train]
    found = discovered(model, databases, args.query or None, args.per, args.listed, args.seed, clock, None)
    with handling(signal.SIG_IGN):
        write(found, args.output)
    click.echo(f"Wrote {len(found.weights):,} formulas to {args.output} after {clock.elapsed:.1f} s\n")
    click.echo("\n".join([*dialect_lines(model), f"{'weight':>12}  formula"]))
    for weight, formula in zip(found.weights[:_SHOWN], found.formulas, strict=False):
        click.echo(f"{weight:12.5g}  {formula}")
    if len(found.weights) > _SHOWN:
        click.echo(f"and {len(found.weights) - _SHOWN:,} more")
