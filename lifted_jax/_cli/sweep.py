"""The `lifted-jax sweep` command."""

import click

from lifted_jax._cli.report import note
from lifted_jax._errors import InputError

_OUT_HELP = "The jobs that are finished there are not run again, unless their files or the code have changed."


@click.command()
@click.argument("config", metavar="CONFIG.yaml")
@click.argument("overrides", metavar="[KEY=VALUE]...", nargs=-1)
@click.option("--out", required=True, metavar="DIR", help=_OUT_HELP)
@click.option("--workers", type=click.IntRange(1), help="Jobs at a time.  [default: one for each GPU, or 1]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
def sweep(config: str, overrides: tuple, out: str, workers: int | None, scheduler: str | None) -> None:
    """Run a grid of jobs from a YAML file, and write results.csv and plot.png."""
    # The other commands start sooner without these.
    from lifted_jax._sweep.config import read_sweep
    from lifted_jax._sweep.folder import Folder
    from lifted_jax._sweep.launch import run_here, run_on_cluster

    if scheduler and workers:
        raise InputError("a cluster has its own workers; give --workers or --scheduler, not both")
    folder = Folder(out, read_sweep(config, overrides))
    jobs = folder.missing
    total = len(folder.sweep.jobs)
    said = set()

    def keep(name: str, record: dict) -> None:
        folder.add(name, record)
        outcome = f"{folder.records[name]['status']} {folder.records[name].get('error', '')}".strip()
        click.echo(f"[{len(folder.records)}/{total}] {name} {outcome}")
        for warning in record.get("warnings", ()):
            if warning not in said:
                said.add(warning)
                note(warning)

    interrupted = False
    try:
        if scheduler and jobs:
            run_on_cluster(jobs, scheduler, keep)
        else:
            run_here(jobs, workers, keep)
    except KeyboardInterrupt:
        interrupted = True
    folder.write_tables()
    try:
        folder.write_plot()
    except InputError as error:
        note(f"no plot: {error}")
    left = len(folder.missing)
    table = folder.path / "results.csv"
    click.echo(f"{total - left} of {total} jobs are done, {total - len(jobs)} of them earlier; see {table}")
    if folder.earlier:
        earlier = folder.path / "earlier.csv"
        click.echo(f"Jobs that ran with other settings, files or code are kept; see {earlier}")
    if left:
        note(f"{left} {'did not finish' if interrupted else 'failed'}; the same command runs them again")
    click.get_current_context().exit(130 if interrupted else int(left == total))
