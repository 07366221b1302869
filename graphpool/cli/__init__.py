"""The `graphpool` command. A command loads when it is named, and the product when it runs."""

import os
from importlib import import_module
from typing import Any

import click

_SECTIONS = {
    "Models": (
        ("compile", "compiling", "Compile a model, here or on a pool."),
        ("batch", "batching", "Compile many models, and fail if one got worse."),
        ("verify", "verifying", "Run a model before and after, and compare."),
        ("inspect", "inspecting", "Show a model's inputs, outputs, weights and ops."),
        ("diff", "diffing", "Show what changed between two models."),
        ("passes", "inspecting", "List the passes and their options."),
        ("replay", "inspecting", "Run passes on a file of text IR."),
    ),
    "Jobs on a pool": (
        ("submit", "jobs", "Queue a model, and print the job's id."),
        ("status", "jobs", "Show a job's state."),
        ("result", "jobs", "Wait for a job, and write its result."),
        ("cancel", "jobs", "End a job."),
        ("jobs", "jobs", "List the jobs."),
    ),
    "Sessions": (
        ("vars", "sessions", "List a session's variables, with their addresses."),
        ("broadcasts", "sessions", "List what a session's graphs broadcast."),
        ("session", "sessions", "List, close and prune sessions."),
    ),
    "Operations": (
        ("up", "farm", "Run a local Redis and workers."),
        ("worker", "farm", "Run one worker."),
        ("workers", "farm", "List a pool's live workers."),
        ("doctor", "upkeep", "Check a pool, or the state here, and say what to do."),
        ("cache", "upkeep", "Show or empty the cache."),
        ("quarantine", "upkeep", "List or release the tasks that keep crashing workers."),
        ("completion", "completion", "Set up tab completion in a shell."),
    ),
}
"""Each command is `NAME_command` in its module. The list is here so that --help loads none."""
_MODULES = {name: module for rows in _SECTIONS.values() for name, module, _ in rows}

DEBUG = "graphpool.debug"


def _remember_debug(context: click.Context, _: click.Parameter, value: bool) -> None:
    context.meta[DEBUG] = context.meta.get(DEBUG) or value


_debug_option = click.option(
    "--debug",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_remember_debug,
    help="Show a traceback when something fails.",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # Click suggests a name from among the commands that are loaded.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            if name not in self.commands:
                self._load(name)
        return self.commands.get(cmd_name)

    def _load(self, name: str) -> None:
        from graphpool.cli.project_defaults import config_option

        command = getattr(import_module(f"graphpool.cli.{_MODULES[name]}"), f"{name}_command")
        for leaf in getattr(command, "commands", {"": command}).values():
            _debug_option(config_option(leaf))
        self.add_command(command)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, rows in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, _, summary in rows])

    def invoke(self, ctx: click.Context) -> Any:
        from graphpool.cli.endings import ending_well

        if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
            ctx.color = False
        with ending_well(lambda: ctx.meta.get(DEBUG, False)):
            return super().invoke(ctx)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "terminal_width": 80},
    epilog="`graphpool COMMAND --help` has a command's options, and examples.",
)
@click.version_option(
    None, "-V", "--version", package_name="graphpool", message="graphpool %(version)s"
)
@_debug_option
def main() -> None:
    """A compile farm for machine-learning graphs.

    \b
    Examples:
      graphpool compile model.onnx
      graphpool batch models/ -o build
      graphpool up
      graphpool compile model.onnx --pool redis://127.0.0.1:6379/0
    """
