"""The `lifted-jax` command."""

import gc
import io
import os
import sys
import threading
import warnings

import click

from lifted_jax._cli.discover import discover
from lifted_jax._cli.infer import infer
from lifted_jax._cli.learn import learn
from lifted_jax._cli.signals import handling, interrupt
from lifted_jax._cli.sweep import sweep
from lifted_jax._errors import InputError, InputWarning, naming_flags
from lifted_jax._runtime.cache import use_cache
from lifted_jax._runtime.clock import IMPORTED


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> None:
        # A terminal's encoding may lack a letter of a user's name for something. Python does the same for stderr.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with (
                handling(interrupt),
                naming_flags(),
                warnings.catch_warnings(action="always", category=InputWarning),
            ):
                warnings.showwarning = lambda message, *_, **__: click.echo(
                    f"lifted-jax: {message}", err=True
                )
                super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("lifted-jax: interrupted before there was a result to write", err=True)
            ctx.exit(130)
        except MemoryError:
            click.echo(
                "lifted-jax: the memory ran out; use a smaller model or query, or lower --max-entries",
                err=True,
            )
            ctx.exit(2)
        except InputError as error:
            click.echo(f"lifted-jax: {error}", err=True)
            ctx.exit(2)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lifted-jax")
def command() -> None:
    """Guaranteed bounds and marginals for Markov logic networks and factor graphs."""


command.add_command(infer)
command.add_command(learn)
command.add_command(discover)
command.add_command(sweep)


def main() -> None:
    use_cache()
    # Loading JAX and tracing make many objects that last, and each full collection would go over them all.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    try:
        command(obj=IMPORTED)
    except SystemExit as ending:
        # Python would wait for a compilation that the run has left behind, long past the time limit.
        if isinstance(ending.code, int) and sum(not thread.daemon for thread in threading.enumerate()) > 1:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(ending.code)
        gc.freeze()  # Python's last collections would take half a second over JAX's modules
        raise
