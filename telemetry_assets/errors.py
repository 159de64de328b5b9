"""Failures that are the user's to fix, and so are shown without a traceback."""

import sys


class TelemetryError(Exception):
    """A problem whose message names the place, the cause and the fix."""


class UsageError(TelemetryError):
    """A wrong call or setting. The command line exits with 2."""


class UnreadableError(TelemetryError):
    """A file that cannot be read safely. It is skipped, and the rest of the experiment loads."""


class DamagedError(TelemetryError):
    """A stored file that is cut off or corrupt."""

    def __init__(self, path: object) -> None:
        super().__init__(f"{path} is damaged. Run its experiment again, or use `telemetry remove`.")


def printable(text: str) -> str:
    """Keep data from sending control codes to the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)


def warn(message: str) -> None:
    print(printable(f"warning: {message}"), file=sys.stderr, flush=True)
