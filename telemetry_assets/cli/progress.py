"""Show what a long run is doing: a spinner on a terminal, a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from telemetry_assets.cli import say
from telemetry_assets.errors import printable

_LOG_EVERY_SECONDS = 5


@contextmanager
def progress(subject: str) -> Iterator[Callable[[str], None]]:
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(printable(subject))) as status:
            yield lambda doing: status.update(Text(printable(f"{subject}: {doing}")))
        return
    say(f"{subject}...")
    last = time.monotonic()

    def log(doing: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _LOG_EVERY_SECONDS or doing.startswith("waiting"):
            last = time.monotonic()
            say(f"{subject}: {doing}")

    yield log
