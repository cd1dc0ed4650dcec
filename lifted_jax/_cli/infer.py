"""The `lifted-jax infer` command."""

import json
import signal
from types import SimpleNamespace
from typing import Any

import click

import lifted_jax.plot as plot
from lifted_jax._cli.flag_tables import INFER
from lifted_jax._cli.options import check_outputs, model_options, note_semantics, paths, read_options
from lifted_jax._cli.other_flags import TranslatingCommand, flagged, was_given
from lifted_jax._cli.questions import Answers, Questions
from lifted_jax._cli.report import dialect_lines, summary
from lifted_jax._cli.result_files import result_lines
from lifted_jax._cli.signals import handling
from lifted_jax._files import replacing
from lifted_jax._formats.mln.query import items
from lifted_jax._formats.read import read
from lifted_jax._methods.catalogue import METHODS, make_method
from lifted_jax._methods.options import RULES, SCHEDULES
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._models.queried import queried_atoms, too_large
from lifted_jax._pictures import figure, kind_of, save
from lifted_jax._progress import progress_bar
from lifted_jax._queries.inference import results
from lifted_jax._queries.posteriors import with_posteriors
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.controller import last
from lifted_jax._solve.problem import GOALS, TASKS
from lifted_jax._solve.result import Result

_SECONDS_TO_WRITE_AN_ATOM = 3e-6  # kept back from the time limit, so that the results are written within it
_LIKELY_ATOMS = 300_000  # a guess at those that are written of a predicate that is too large to list
_SECONDS_TO_DRAW = 1.0  # kept back in the same way, for a picture
_UNTIL_HELP = "Spend the time on closing the gap, or on the marginals until they settle."
_BOUND_HELP = "Also bound the probability of an atom, a ground formula or VARIABLE=STATE."
_EXPLAIN_HELP = "List the groundings that push an atom, or the factors that push VARIABLE=STATE."


@click.command(cls=TranslatingCommand, flags=INFER)
@click.option("-e", "--evidence", multiple=True, metavar="FILE", help="Evidence; several are merged.")
@click.option(
    "-q",
    "--query",
    multiple=True,
    help="Predicates, atoms, ground formulas or variables, separated by commas, or @FILE.",
)
@click.option("-f", "query_files", multiple=True, metavar="FILE", help="The same as -q @FILE.")
@click.option("--task", type=click.Choice(TASKS), help="[default: sum]")
@click.option("--method", type=click.Choice(list(METHODS)), help="[default: auto]")
@click.option("--until", type=click.Choice(GOALS), default="gap", show_default=True, help=_UNTIL_HELP)
@click.option("--gap", type=float, default=1e-6, show_default=True, help="Stop at this width, in nats.")
@click.option("--ibound", type=int, help="wmb: a region has at most this many variables, plus one.")
@click.option("--schedule", type=click.Choice(SCHEDULES), help="wmb: when to split and when to join.")
@click.option("--max-entries", type=int, help="Cap on the table entries of a structure.")
@click.option("--split", type=click.Choice(RULES), help="Which classes to split.  [default: objective]")
@click.option("--open", "-ow", multiple=True, metavar="P,Q", help="Unlisted atoms of these are unknown.")
@click.option("--closed", "-cw", multiple=True, metavar="P,Q", help="Unlisted atoms of these are false.")
@model_options
@click.option("--bound", "events", multiple=True, metavar="EVENT", help=_BOUND_HELP)
@click.option("--explain", multiple=True, metavar="ATOM", help=_EXPLAIN_HELP)
@click.option("--samples", type=click.IntRange(1), metavar="N", help="Add N sampled worlds to the JSON.")
@click.option("--top", type=click.IntRange(1), metavar="K", help="Add the K best worlds to the JSON.")
@click.option("--json", "json_path", metavar="FILE", help="Write the whole result as JSON.")
@click.option(
    "-r", "result_path", metavar="FILE", help="Write a result file: x.PR, x.MAR and x.MPE are UAI's."
)
@click.option("--plot", "plot_path", metavar="FILE", help="Draw the interval against time.")
@click.option("--checkpoint", metavar="FILE", help="Write the run's state after each phase.")
@click.option("--resume", metavar="FILE", help="Carry on from a checkpoint, with its task and method.")
def infer(**given: Any) -> None:
    """Bound ln Z or the MAP value of one UAI, BIF, XMLBIF, CNF, WFOMC or Forclift file, or of MLN files."""
    if _is_tuffys() and not given["task"] and not _needs_a_sum(given) and not given["resume"]:
        given["task"] = "map"
    args = SimpleNamespace(**given)
    clock = Clock(args.time_limit, click.get_current_context().obj)
    with clock.timing("read"):
        model = _read(args, clock)
    options = {"split": args.split, "ibound": args.ibound, "schedule": args.schedule}
    chosen = args.method or any(value is not None for value in options.values())
    method = make_method(args.method or "auto", **options) if chosen else None
    questions = Questions.of(model, _query(args), args)
    if answers := questions.without_a_run(clock):
        click.echo("\n".join([*dialect_lines(model), *answers.lines()]))
        note_semantics(model)
        return
    # The main run and each question have equal shares of the time.
    limit = clock.limit
    clock.limit -= max(clock.remaining, 0) * len(questions) / (len(questions) + 1) if len(questions) else 0
    passed = "task", "until", "gap", "max_entries", "seed", "resume", "checkpoint"
    phases = results(model, method, clock, **{name: given[name] for name in passed})
    with progress_bar(clock, None) as show:
        result = last(phases, lambda result: show(f"[{result.lower:.3f}, {result.upper:.3f}]"))
    clock.limit = 0 if result.stop == "interrupted" else limit
    answers = questions.answered(method, clock, result)
    with handling(signal.SIG_IGN):
        _report(args, result, answers)
    note_semantics(model)


def _is_tuffys() -> bool:
    """Whether the command line is Tuffy's, whose default is the best world, written as its true atoms."""
    return bool((choice := flagged()) and choice.dialect == "tuffy")


def _needs_a_sum(given: dict[str, Any]) -> bool:
    """Whether one of our own flags rules out the task `map`."""
    method = make_method(given["method"] or "auto")
    return given["until"] == "marginals" or "map" not in method.tasks


def _query(args: SimpleNamespace) -> list[str]:
    return [*args.query, *(f"@{path}" for path in paths(args.query_files))]


def _read(args: SimpleNamespace, clock: Clock) -> Model:
    """The model. This checks the outputs first, and sets time aside for writing them."""
    models = paths(args.models + args.inputs)
    evidence = paths(args.evidence)
    query = _query(args)
    inputs = [*models, *evidence, *(item[1:] for item in items(query) if item[0] == "@")]
    answers = [path for path in (args.json_path, args.result_path) if path is not None]
    outputs = list(answers)
    if args.plot_path is not None:
        outputs.append(args.plot_path)
        kind_of(args.plot_path)
        clock.limit -= min(_SECONDS_TO_DRAW, clock.limit / 2)
    check_outputs(outputs, [*inputs, *filter(None, [args.resume])])
    if args.checkpoint is not None:
        check_outputs([args.checkpoint], [*inputs, *outputs])
    model = read(models, evidence, query=query or None, **read_options(args))
    if answers and isinstance(model, MLN):
        atoms = Atoms(model._theory)
        large = too_large(atoms)
        whole = (pattern for pattern in atoms.theory.reported if pattern.predicate not in large)
        listed = sum(map(len, queried_atoms(atoms, whole).values())) + _LIKELY_ATOMS * len(large)
        clock.limit -= min(len(answers) * listed * _SECONDS_TO_WRITE_AN_ATOM, clock.limit / 2)
    return with_posteriors(model, clock.remaining / 2)


def _report(args: SimpleNamespace, result: Result, answers: Answers) -> None:
    if args.json_path is not None:
        with replacing(args.json_path) as file:
            file.write(json.dumps(answers.added_to(result.to_dict()), allow_nan=False) + "\n")
    if args.result_path is not None:
        with replacing(args.result_path) as file:
            true_only = was_given("-m") or was_given("-mapOutput", "positive") or _is_tuffys()
            file.writelines(result_lines(result, args.result_path, true_only))
            file.writelines(f"{text} {value:.6g}\n" for text, value in answers.estimates.items())
    if args.plot_path is not None:
        picture, (ax,) = figure()
        plot.interval(result, ax=ax)
        save(picture, args.plot_path)
    click.echo("\n".join([summary(result), *answers.lines()]))
