"""The windows of a schedule: where they start and end, what they are called, and which are due."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from telemetry_assets.settings.pull import PullSettings


class Window(NamedTuple):
    """`start` and `end` are in UTC. A window that `tiles` starts each series where the one before ended it."""

    name: str
    start: datetime
    end: datetime
    tiles: bool = False


def midnight(day: date, settings: PullSettings) -> datetime:
    return datetime.combine(day, time(), ZoneInfo(settings.timezone)).astimezone(UTC)


def window_at(moment: datetime, settings: PullSettings) -> Window:
    """The window that holds a moment. A day on which the clocks change has 23 or 25 hours."""
    if settings.window == "hourly":
        # Hours of UTC, because a local hour can repeat.
        start = moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
        return Window(
            f"{settings.name}-{start:%Y-%m-%dT%H%MZ}", start, start + timedelta(hours=1), tiles=True
        )
    local = moment.astimezone(ZoneInfo(settings.timezone))
    weekly = settings.window == "weekly"
    first = local.date() - timedelta(days=local.weekday() if weekly else 0)
    following = first + timedelta(days=7 if weekly else 1)
    name = f"{settings.name}-{'week-' if weekly else ''}{first}"
    return Window(name, midnight(first, settings), midnight(following, settings), tiles=True)


def closed_windows(start: datetime, end: datetime, now: datetime, settings: PullSettings) -> Iterator[Window]:
    """The windows that overlap a period and have ended at least `delay` ago, oldest first."""
    window = window_at(start, settings)
    while window.start < end and window.end + timedelta(seconds=settings.delay) <= now:
        yield window
        window = window_at(window.end, settings)


def recent_windows(now: datetime, landed: Iterable[str], settings: PullSettings) -> list[Window]:
    """The windows that the schedule keeps complete: the newest closed one, and those within `catch_up`.

    They go back no further than `first_day`, or without it than the oldest of the `landed` experiments.
    """
    still_open = window_at(now - timedelta(seconds=settings.delay), settings)
    recent = list(closed_windows(still_open.start - timedelta(seconds=settings.catch_up), now, now, settings))
    if settings.first_day:
        return [window for window in recent if window.start >= midnight(settings.first_day, settings)]
    scheduled = re.compile(
        re.escape(settings.name) + re.sub(r"\d", r"\\d", still_open.name[len(settings.name) :])
    )
    oldest = min([recent[-1].name, *filter(scheduled.fullmatch, landed)])
    return [window for window in recent if window.name >= oldest]
