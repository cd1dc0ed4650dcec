"""`lifted-jax learn`."""

import signal

import click

from lifted_jax._cli.files import check_outputs, paths
from lifted_jax._cli.options import model_options, note_semantics
from lifted_jax._cli.signals import handling
from lifted_jax._files import replacing
from lifted_jax._formats.read import read
from lifted_jax._formats.write import mln_lines
from lifted_jax._methods.catalogue import METHODS, make_method
from lifted_jax._runtime.clock import Clock


@click.command()
@click.option(
    "-t", "--train", multiple=True, required=True, metavar="FILE", help="A database; a.db,b.db merges files."
)
@click.option("-q", "-ne", "--query", multiple=True, metavar="P,Q", help="The predicates to predict.")
@click.option("-o", "--output", required=True, metavar="FILE", help="Where to write the model.")
@click.option("-g", "--generative", is_flag=True, help="Model all predicates that are not declared closed.")
@click.option(
    "--prior", type=float, metavar="STDDEV", help="Of each weight.  [default: 2, or 100 if generative]"
)
@click.option("--unit-clauses/--no-unit-clauses", default=True, show_default=True, help="Add base rates.")
@click.option("--method", type=click.Choice(list(METHODS)), default="auto", show_default=True)
@click.option(
    "--open", "-ow", "opened", multiple=True, metavar="P,Q", help="Unlisted atoms of these are hidden."
)
@click.option("--closed", "-cw", multiple=True, metavar="P,Q", help="These are given, and never modelled.")
@model_options
def learn(
    models: tuple[str, ...],
    inputs: tuple[str, ...],
    semantics: str,
    dialect: str | None,
    train: tuple[str, ...],
    query: tuple[str, ...],
    output: str,
    generative: bool,
    prior: float | None,
    unit_clauses: bool,
    method: str,
    time_limit: float,
    opened: tuple[str, ...],
    closed: tuple[str, ...],
    seed: int,
) -> None:
    """Learn the weights of MLN files, read as one, from training databases."""
    from lifted_jax._learn.fit import fits, follow  # loads JAX

    clock = Clock(time_limit, click.get_current_context().obj)
    check_outputs([output], paths(models + inputs + train))
    model, databases = (
        read(paths(models + inputs), open=opened, closed=closed, semantics=semantics, dialect=dialect),
        [paths((text,)) for text in train],
    )
    found = fits(
        model, databases, query, generative, prior, unit_clauses, make_method(method), None, seed, clock
    )
    fit = follow(found, clock, None)
    with handling(signal.SIG_IGN), replacing(output) as file:
        file.writelines(mln_lines(fit.model))
    stop = "it converged" if fit.converged else "it had not converged"
    click.echo(f"Wrote {len(fit.model.weights)} weights to {output} after {clock.elapsed:.1f} s: {stop}")
    click.echo(
        f"Log-likelihood with the prior: {fit.log_likelihood:.6f} ({'exact' if fit.exact else 'approximate'})"
    )
    note_semantics(model, learning=True)
