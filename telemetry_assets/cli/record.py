"""Sample a command as it runs, then say what bounds it."""

import argparse
import re
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from datetime import UTC, datetime
from pathlib import Path

from telemetry_assets.cli import say
from telemetry_assets.errors import TelemetryError, UsageError
from telemetry_assets.record.sampler import FILE_NAME, record
from telemetry_assets.storage import files, inputs
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.layout import checked_name

# CPU time comes in ticks of 10 ms, which is too coarse for a shorter period.
SHORTEST_PERIOD, LONGEST_PERIOD = 0.1, 3600
# What a shell returns for a command that it cannot find, and for one that it cannot run.
NOT_FOUND, NOT_RUNNABLE = 127, 126


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--name", help="the experiment's name (default: the command's, with the time)")
    parser.add_argument("--period", default="1s", help="time between samples, such as 0.5s (default: 1s)")
    parser.add_argument("--no-run", action="store_true", help="land the recording without analysing it")
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the command to record")


def main(args: argparse.Namespace, home: Home) -> int:
    """Return the command's own status. Standard output is the command's, so ours goes to standard error."""
    command = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not command:
        raise UsageError(
            "There is no command to record. Give one after --, as in: telemetry record -- gzip big.log"
        )
    period = _period_seconds(args.period)
    home.create()
    name = _new_name(home, args.name, command[0])
    # A dot-folder is not watched, yet is where the recording can be found if we are killed.
    staging = Path(
        tempfile.mkdtemp(
            prefix=f".{name}-", dir=home.landing.path if files.is_local(home.landing) else home.root
        )
    )
    try:
        status = record(command, staging, period)
    except OSError as error:
        if (staging / FILE_NAME).exists():
            raise TelemetryError(
                f"The recording stopped early: {error.strerror}. Its steps are in {staging}."
            ) from error
        staging.rmdir()
        say(f"telemetry: cannot run {command[0]}: {error.strerror}.")
        return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
    _land(staging, home, name)
    say(f"Recorded {name}; the command ended with status {status}.")
    if not args.no_run:
        _diagnose(home, name)
    return status


def _period_seconds(spelling: str) -> float:
    from telemetry_assets.settings.base import seconds

    try:
        period = seconds(spelling)
    except ValueError as error:
        raise UsageError(f"--period: {error}.") from error
    if not SHORTEST_PERIOD <= period <= LONGEST_PERIOD:
        raise UsageError(f"--period: {spelling} is outside {SHORTEST_PERIOD} s to {LONGEST_PERIOD} s.")
    return period


def _new_name(home: Home, chosen: str | None, program: str) -> str:
    taken = inputs.names(home)
    if chosen is not None:
        if checked_name(chosen) in taken:
            raise UsageError(f"There is already an experiment named {chosen!r}. Choose another --name.")
        return chosen
    stem = re.sub(r"[^\w-]+", "_", Path(program).name)[:60].strip("_") or "command"
    name = f"{stem}-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    return next(
        free for n in range(len(taken) + 1) if (free := f"{name}-{n + 1}" if n else name) not in taken
    )


def _land(staging: Path, home: Home, name: str) -> None:
    """Two recordings may finish under one name; the later then stays where it is, and says so."""
    try:
        if files.is_local(home.landing):
            staging.chmod(home.landing.stat().st_mode & 0o777)
            staging.rename(Path(home.landing.path, name))
        elif (home.landing / name).exists():
            raise FileExistsError("another experiment has taken that name")
        else:
            files.write_bytes(home.landing / name / FILE_NAME, (staging / FILE_NAME).read_bytes())
            shutil.rmtree(staging)
    except OSError as error:
        raise TelemetryError(
            f"The recording could not be landed as {name}, and is in {staging}: {error}"
        ) from error


def _diagnose(home: Home, name: str) -> None:
    from telemetry_assets.cli.run import run_and_print

    try:
        with redirect_stdout(sys.stderr):
            run_and_print(home, name)
    except TelemetryError as error:
        say(f"telemetry: {error}")
