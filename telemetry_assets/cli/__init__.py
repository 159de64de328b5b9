"""The `telemetry` command. A command's module is imported only when it is called, to start quickly."""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from typing import Annotated, Any, TextIO

import typer
from typer.core import TyperGroup

from telemetry_assets.errors import TelemetryError, UsageError, printable

COMMANDS = {
    "run": "Analyse a file or folder, and print its findings",
    "ui": "Start the Dagster UI, watch the landing folder and serve the reports",
    "demo": "Run the examples, then start the UI",
    "list": "Show the experiments, their state and their checks",
    "sql": "Query the tables of all experiments, read-only",
    "inspect": "Show how each file would be read, and print starter settings",
    "compare": "Say what changed between two experiments",
    "explain": "Rank the entities by how much they changed at a given time",
    "usage": "Add up hours, energy, carbon and cost by user, account, partition or namespace",
    "job": "Show one batch job's use, wait, energy and advice",
    "pull": "Fetch a window from Prometheus and run it",
    "record": "Sample a command as it runs, then diagnose it",
    "simulate": "Write simulated telemetry with a planted truth",
    "generate": "Write simulated pod traces for a replica count that was not measured",
    "export": "Write an experiment's pod traces as arrays for model training",
    "refresh": "Recompute what is out of date, from the stored tables and the landing folder",
    "remove": "Delete an experiment's results, never its files",
    "worker": "Take runs from a cluster's queue",
}

HOME_HELP = (
    "Where results are kept (default: $TELEMETRY_HOME, ./data if it holds landing/, or your data folder)."
)
_INTERRUPTED = 130
# The flags after a recorded program are its own, and a query may start with a `--` comment.
_PARSING = {"record": {"allow_interspersed_args": False}, "sql": {"ignore_unknown_options": True}}
_HomeText = Annotated[str | None, typer.Option(metavar="DIR", help=HOME_HELP)]


def _group(home: _HomeText = None) -> None:
    """Accepts `--home` between a command and its subcommand."""


def load_command(name: str) -> Any:
    """Import a command. Its module's `main` is a function, or a dictionary of them by subcommand."""
    main = import_module(f"{__name__}.{name}").main
    commands = typer.Typer(name=name, help=f"{COMMANDS[name]}.", add_completion=False, rich_markup_mode=None)
    if isinstance(main, dict):
        commands.callback()(_group)
    for each, function in (main if isinstance(main, dict) else {name: main}).items():
        about = function.__doc__ or f"{COMMANDS[name]}."
        summary = about.partition("\n")[0]
        commands.command(each, help=about, short_help=summary, context_settings=_PARSING.get(name))(function)
    return typer.main.get_command(commands)


class _LazyGroup(TyperGroup):
    """Lists placeholders, and loads only the command that is called."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        # Our matrices are small, so BLAS threads only spin. A recorded command keeps the user's environment.
        for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS") if name != "record" else ():
            os.environ.setdefault(variable, "1")
        return name, load_command(str(name)), rest


app = typer.Typer(cls=_LazyGroup, add_completion=False, rich_markup_mode=None)
for _name, _summary in COMMANDS.items():
    app.command(_name, short_help=_summary)(lambda: None)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"telemetry-assets {version('telemetry-assets')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
def _root(
    home: _HomeText = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Checked tables and a report on where time and energy went."""


def say(message: str) -> None:
    """Progress and warnings, which go to standard error."""
    print(printable(message), file=sys.stderr, flush=True)


class _Pipe:
    """A stream that discards output once its reader has gone, so that the command still ends with its own status."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.broken = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except BrokenPipeError:
            self.broken = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    # Importing the libraries makes many objects and little garbage, and at exit none needs collecting.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    with redirect_stdout(_Pipe(sys.stdout)), redirect_stderr(_Pipe(sys.stderr)):
        return _run(arguments)


def _run(arguments: Sequence[str]) -> int:
    root = typer.main.get_command(app)
    try:
        with root.make_context("telemetry", [*arguments]) as context:
            status: int = root.invoke(context)
        sys.stdout.flush()
    except typer.Exit as stop:
        return stop.exit_code
    except typer.TyperException as error:
        called = getattr(getattr(error, "ctx", None), "command_path", "telemetry")
        problem = error.format_message().replace("Value error, ", "")
        say(f"telemetry: {problem}\nSee `{called} --help`.")
        return error.exit_code
    except (TelemetryError, OSError) as error:
        say(f"telemetry: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        say("telemetry: interrupted.")
        return _INTERRUPTED
    return status
