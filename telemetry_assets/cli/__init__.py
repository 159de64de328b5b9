"""The `telemetry` command. A command's module is imported only when it is called, to start quickly."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from typing import Any, TextIO

from telemetry_assets.errors import TelemetryError, UsageError, printable

COMMANDS = {
    "run": "Analyse a file or folder, and print its findings",
    "ui": "Start the Dagster UI, watch the landing folder and serve the reports",
    "demo": "Run the examples, then start the UI",
    "list": "Show the experiments, their state and their checks",
    "sql": "Query the tables of all experiments, read-only",
    "inspect": "Show how each file would be read, and print starter settings",
    "compare": "Say what changed between two experiments",
    "pull": "Fetch a window from Prometheus and run it",
    "record": "Sample a command as it runs, then diagnose it",
    "simulate": "Write simulated telemetry with a planted truth",
    "generate": "Write simulated pod traces for a replica count that was not measured",
    "export": "Write an experiment's pod traces as arrays for model training",
    "refresh": "Recompute what is out of date, from the stored tables and the landing folder",
    "remove": "Delete an experiment's results, never its files",
    "worker": "Take runs from a cluster's queue",
}

_HOME_HELP = (
    "where results are kept (default: $TELEMETRY_HOME, ./data if it holds landing/, or your data folder)"
)
_INTERRUPTED = 130


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"telemetry-assets {version('telemetry-assets')}")
        parser.exit()


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "telemetry", description="Checked tables and a report on where time and energy went."
    )
    parser.add_argument("--home", metavar="DIR", help=_HOME_HELP)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    after = zip(["", *arguments], arguments, strict=False)
    called = next((word for before, word in after if word in COMMANDS and before != "--home"), None)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary}.")
        if name == called:
            add_home(command)
            import_module(f"{__name__}.{name}").configure(command)
    return parser


def add_home(parser: argparse.ArgumentParser) -> None:
    """Accept `--home` after a command as well as before it."""
    parser.add_argument("--home", metavar="DIR", default=argparse.SUPPRESS, help=_HOME_HELP)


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
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    with redirect_stdout(_Pipe(sys.stdout)), redirect_stderr(_Pipe(sys.stderr)):
        return _run(arguments)


def _run(arguments: Sequence[str]) -> int:
    try:
        args = _parser(arguments).parse_args(arguments)
        from telemetry_assets.storage.home import Home

        status: int = import_module(f"{__name__}.{args.subcommand}").main(args, Home(args.home))
        sys.stdout.flush()
    except (TelemetryError, OSError) as error:
        say(f"telemetry: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        say("telemetry: interrupted.")
        return _INTERRUPTED
    return status
