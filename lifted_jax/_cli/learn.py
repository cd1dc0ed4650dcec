"""The `lifted-jax learn` command."""

import math
import signal
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click

from lifted_jax._cli.flag_tables import LEARN
from lifted_jax._cli.options import check_outputs, model_options, note_semantics, paths, read_options
from lifted_jax._cli.other_flags import TranslatingCommand, flagged, was_given
from lifted_jax._cli.report import dialect_lines, note
from lifted_jax._cli.signals import handling
from lifted_jax._errors import InputError
from lifted_jax._formats.mln.query import predicates_in
from lifted_jax._formats.read import read
from lifted_jax._methods.catalogue import METHODS, make_method
from lifted_jax._methods.options import OBJECTIVES
from lifted_jax._models.mln import MLN
from lifted_jax._queries.export import check_markov_logic, write
from lifted_jax._runtime.clock import Clock

_NAMES = {
    "pseudo": "Pseudo-log-likelihood",
    "bethe": "Bethe log-likelihood",
    "bound": "Log-likelihood",
    "mean-field": "Mean-field log-likelihood",
}
_SHOWN = 100  # formulas
_TRAIN_HELP = "A database; a.db,b.db merges files."
_PRIOR_HELP = "Of each weight.  [default: 2, or 100 if generative]"


@click.command(cls=TranslatingCommand, flags=LEARN)
@click.option("-t", "--train", multiple=True, required=True, metavar="FILE", help=_TRAIN_HELP)
@click.option("-q", "-ne", "--query", multiple=True, metavar="P,Q", help="The predicates to predict.")
@click.option("-o", "--output", required=True, metavar="FILE", help="Where to write the model.")
@click.option("-g", "--generative", is_flag=True, help="Model all predicates that are not declared closed.")
@click.option("--prior", type=float, metavar="STDDEV", help=_PRIOR_HELP)
@click.option("--unit-clauses/--no-unit-clauses", default=None, help="Add base rates.  [default: yes]")
@click.option("--objective", type=click.Choice(OBJECTIVES), default="auto", show_default=True)
@click.option("--method", type=click.Choice(list(METHODS)), default="auto", show_default=True)
@click.option("--open", "-ow", multiple=True, metavar="P,Q", help="Unlisted atoms of these are hidden.")
@click.option("--closed", "-cw", multiple=True, metavar="P,Q", help="These are given, and never modelled.")
@model_options
def learn(**given: Any) -> None:
    """Learn the weights of MLN files, read as one, from training databases."""
    from lifted_jax._learn.fit import prepare, train, unconverged  # loads JAX

    args = SimpleNamespace(**given)
    clock = Clock(args.time_limit, click.get_current_context().obj)
    check_outputs([args.output], paths(args.models + args.inputs + args.train))
    check_markov_logic(args.output)
    if args.generative and was_given("-d"):
        raise InputError("-d asks for discriminative learning, and -g for generative; give one")
    if args.unit_clauses is None:  # Tuffy and LoMRF add none
        args.unit_clauses = not (choice := flagged()) or choice.dialect == "alchemy"
    models, databases = _files(args)
    model = read(models, **read_options(args))
    query = args.query
    if isinstance(model, MLN) and any("/" in text for text in query):  # LoMRF's P/2
        query = sorted(predicates_in(query, model._theory))
    training = prepare(
        model, databases, query or None, args.generative, args.prior, args.unit_clauses, args.seed, clock
    )
    fitted, report = train(training, args.objective, make_method(args.method), None, None, True)
    with handling(signal.SIG_IGN):
        write(fitted, args.output)
    stop = "it converged" if report.converged else "it had not converged"
    click.echo(f"Wrote {len(fitted.weights)} weights to {args.output} after {clock.elapsed:.1f} s: {stop}")
    for line in dialect_lines(model):
        click.echo(line)
    if report.objective == "held-out":
        click.echo(f"Brier's score on held-out labels: {-report.value:.4f}")
    else:
        name = _NAMES["bound" if report.exact else report.objective]
        click.echo(
            f"{name} with the prior: {report.value:.6f} ({'exact' if report.exact else 'approximate'})"
        )
    click.echo(f"Objective {report.objective}, {report.steps} steps\n")
    columns = {"weight": [f"{weight:.5g}" for weight in fitted.weights[:_SHOWN]]}
    for title, numbers, form in (
        ("std. error", report.standard_errors, ".3g"),
        ("in the data", report.counts.round(1), ".9g"),
        ("expected", report.expected_counts.round(1), ".9g"),
    ):
        texts = ["" if math.isnan(number) else format(number, form) for number in numbers[:_SHOWN]]
        if set(texts) - {"", "0" if numbers is report.standard_errors else ""}:
            columns[title] = texts
    for *cells, formula in ([*columns, "formula"], *zip(*columns.values(), fitted.formulas, strict=False)):
        click.echo("".join(f" {cell:>11}" for cell in cells) + f"  {formula}")
    if len(fitted.weights) > _SHOWN:
        click.echo(f"and {len(fitted.weights) - _SHOWN:,} more")
    if not report.converged:
        note(unconverged(report, clock))
    note_semantics(model, learning=True)


def _files(args: SimpleNamespace) -> tuple[list[str], list[list[str]]]:
    """The model's files, and those of each database."""
    models = paths(args.models + args.inputs)
    if (choice := flagged()) and choice.dialect == "lomrf":  # it takes a folder of databases too
        listed = (sorted(Path(own).glob("*.db")) or [own] for own in paths(args.train))
        databases = [str(path) for own in listed for path in own]
        is_online = was_given("-alg", "cda") or was_given("-alg", "adagrad")  # these take a file at a time
        return models, [[path] for path in databases] if is_online else [databases]
    if not was_given("-multipleDatabases"):
        return models, [paths((text,)) for text in args.train]
    databases, constants = paths(args.train), models[1:]
    if not constants:
        return models, [[path] for path in databases]
    if len(constants) != len(databases):
        cause = "with -multipleDatabases, each model file after the first lists the constants of one database"
        raise InputError(f"{cause}, but there are {len(constants)} for {len(databases)} databases")
    return models[:1], [list(pair) for pair in zip(constants, databases, strict=True)]
