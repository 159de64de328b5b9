"""Sample a command as it runs, then say what bounds it."""

import re
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from telemetry_assets.cli import say
from telemetry_assets.cli.options import (
    HomeOption,
)
from telemetry_assets.errors import TelemetryError, UsageError
from telemetry_assets.record.sampler import FILE_NAME, record
from telemetry_assets.storage import files, inputs
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.layout import checked_name

# CPU time comes in ticks of 10 ms, which is too coarse for a shorter period.
MIN_PERIOD, MAX_PERIOD = 0.1, 3600
# What a shell returns for a command that it cannot find, and for one that it cannot run.
NOT_FOUND, NOT_RUNNABLE = 127, 126


def main(
    home: HomeOption,
    command: Annotated[list[str] | None, Argument(metavar="-- COMMAND", help="What to record.")] = None,
    name: Annotated[str | None, Option(help="The experiment's name (default: the command and time).")] = None,
    period: Annotated[str, Option(help="The time between samples, such as 0.5s.")] = "1s",
    no_run: Annotated[bool, Option("--no-run", help="Land the recording without analysing it.")] = False,
) -> int:
    """Sample a command as it runs, then diagnose it.

    The exit status and standard output are the command's own. The diagnosis goes to standard error.
    """
    if not command:
        raise UsageError(
            "There is no command to record. Give one after --, as in: telemetry record -- gzip big.log"
        )
    seconds = _period_seconds(period)
    home.create()
    name = _new_name(home, name, command[0])
    # A dot-folder is not watched, yet is where the recording can be found if we are killed.
    staging = Path(
        tempfile.mkdtemp(
            prefix=f".{name}-", dir=home.landing.path if files.is_local(home.landing) else home.root
        )
    )
    try:
        status = record(command, staging, seconds)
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
    if not no_run:
        _diagnose(home, name)
    return status


def _period_seconds(spelling: str) -> float:
    from telemetry_assets.settings.base import seconds

    try:
        period = seconds(spelling)
    except ValueError as error:
        raise UsageError(f"--period: {error}.") from error
    if not MIN_PERIOD <= period <= MAX_PERIOD:
        raise UsageError(f"--period: {spelling} is outside {MIN_PERIOD} s to {MAX_PERIOD} s.")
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
