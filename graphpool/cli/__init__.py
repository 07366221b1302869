"""The `graphpool` command. Its modules import the product only once a command runs."""

import sys
from typing import Any

import click

from graphpool.cli.batching import batch_command
from graphpool.cli.common import warn
from graphpool.cli.compiling import compile_command
from graphpool.cli.diffing import diff_command
from graphpool.cli.farm import up_command, worker_command, workers_command
from graphpool.cli.inspecting import inspect_command, passes_command, replay_command
from graphpool.cli.jobs import (
    cancel_command,
    jobs_command,
    result_command,
    status_command,
    submit_command,
)
from graphpool.cli.sessions import broadcasts_command, session_command, vars_command
from graphpool.cli.upkeep import cache_command, doctor_command, quarantine_command
from graphpool.cli.verifying import verify_command

_DEBUG = "graphpool.debug"


def _remember_debug(context: click.Context, _: click.Parameter, value: bool) -> None:
    context.meta[_DEBUG] = context.meta.get(_DEBUG) or value


_debug_option = click.option(
    "--debug",
    is_flag=True,
    expose_value=False,
    callback=_remember_debug,
    help="Show a traceback when something fails.",
)


class _Commands(click.Group):
    """Ends every failure with one message and the exit status of its kind."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            warn("interrupted")
            sys.exit(130)
        except Exception as error:  # noqa: BLE001 - the last resort of the whole program
            sys.exit(_report(error, debug=ctx.meta.get(_DEBUG, False)))


def _report(error: Exception, *, debug: bool) -> int:
    import traceback

    from graphpool.graphcore.errors import GraphpoolError

    if debug:
        traceback.print_exception(error)
    if isinstance(error, GraphpoolError):
        first, *details = str(error).split("\n")
        warn(f"error: {first}")
        for line in details:
            warn(f"  {line}")
        return error.exit_status
    warn(f"internal error: {error!r}; run with --debug for a traceback")
    return GraphpoolError.exit_status


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphpool", message="graphpool %(version)s")
@_debug_option
def main() -> None:
    """A compile farm for machine-learning graphs.

    \b
    Compile on this machine:  graphpool compile model.onnx
    Start a local pool:       graphpool up
    Compile on it:            graphpool compile model.onnx --pool redis://127.0.0.1:6379/0
    """


for _command in (
    compile_command,
    batch_command,
    verify_command,
    inspect_command,
    diff_command,
    passes_command,
    replay_command,
    worker_command,
    up_command,
    workers_command,
    submit_command,
    status_command,
    result_command,
    cancel_command,
    jobs_command,
    doctor_command,
    cache_command,
    quarantine_command,
    vars_command,
    broadcasts_command,
    session_command,
):
    main.add_command(_command)
    for _leaf in getattr(_command, "commands", {"": _command}).values():
        _debug_option(_leaf)
