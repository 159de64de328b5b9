"""Cuts a window into requests that fit the server's limits, with each sample in exactly one.

Times are whole milliseconds, as in Prometheus. Every piece is open on the left and closed on the right, and
is trimmed here, because servers differ on which edge of a range they include.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import NamedTuple

from telemetry_assets.errors import TelemetryError
from telemetry_assets.prometheus.client import (
    Client,
    Matrix,
    Reply,
    Series,
    TooLargeError,
    TooManySeriesError,
)
from telemetry_assets.prometheus.promql import Selector
from telemetry_assets.prometheus.splitting import Share, halves

SECOND, MINUTE, DAY = 1000, 60_000, 86_400_000
# Prometheus refuses more than 11,000 steps in one query.
MAX_STEPS = 10_000
# Far below a server's limit of 50 million, and about 25 MB of JSON.
SAMPLES_PER_REPLY = 1_000_000
# The first request is small, since nothing yet says how many series there are.
FIRST_SPAN = 15 * MINUTE
MAX_GROWTH = 16
# Below this, fewer series per request cost less than a shorter range, which repeats every label.
MIN_WIDE_SPAN = 2 * MINUTE
# Longer than any scrape interval in use.
LEAD_IN = 15 * MINUTE


class Piece(NamedTuple):
    series: list[Series]
    warnings: list[str]

    @property
    def samples(self) -> int:
        return sum(len(series.values) for series in self.series)


class StuckError(TelemetryError):
    """No shorter range will pass. Everything up to `after` has been fetched."""

    def __init__(self, cause: TooLargeError, after: int) -> None:
        super().__init__(
            f"{cause}, even for the shortest range. Ask for fewer series: name hosts, or narrow the query."
        )
        self.after = after


def instant(client: Client, query: str, time: int) -> Reply[Matrix]:
    return client.ask("query", {"query": query, "time": _seconds(time), "nocache": "1"}, Reply[Matrix])


def total(client: Client, query: str, time: int) -> float:
    return sum(float(series.value[1]) for series in instant(client, query, time).data.result or ())


def stored_samples(client: Client, selector: Selector, after: int, until: int) -> Iterator[Piece]:
    """The samples as scraped. A range query would resample them, and repeat a dead target's last value."""
    return _in_shares(client, Share(selector, {}), after, until)


def _in_shares(client: Client, share: Share, after: int, until: int) -> Iterator[Piece]:
    def ask(low: int, high: int) -> Reply[Matrix]:
        # A second more than is needed, in case the server leaves out the left edge or rounds it.
        return instant(client, f"{share.selector}[{(high - low) // SECOND + 2}s]", high)

    try:
        yield from _pieces(ask, after, until, unit=SECOND, longest=DAY, divisible=True)
    except StuckError as stuck:
        parts = halves(client, share, stuck.after, until)
        for part in parts:
            yield from _in_shares(client, part, stuck.after, until)
        if not parts:
            yield from _pieces(ask, stuck.after, until, unit=SECOND, longest=DAY)


def evaluated(
    client: Client, query: str, start: int, end: int, step: int, divisible: bool = False
) -> Iterator[Piece]:
    """The query's value at `start` and at each step after it."""

    def ask(low: int, high: int) -> Reply[Matrix]:
        times = {"start": _seconds(low + step), "end": _seconds(high), "step": _seconds(step)}
        # Without `nocache`, VictoriaMetrics moves the steps to suit its cache.
        return client.ask("query_range", {"query": query, **times, "nocache": "1"}, Reply[Matrix])

    last = end - (end - start) % step
    return _pieces(ask, start - step, last, unit=step, longest=MAX_STEPS * step, divisible=divisible)


def with_lead_in(client: Client, selector: Selector, start: int, end: int) -> Iterator[Piece]:
    """The samples after `start`, and each of their series' last sample up to it.

    That sample is also the last of the window before. So the increase or the energy between two samples
    belongs to exactly one window, even where a window's edge falls between them.
    """
    last: dict[object, list[tuple[float, str]]] = {}
    for piece in stored_samples(client, selector, start - LEAD_IN, start):
        last |= {frozenset(series.metric.items()): series.values[-1:] for series in piece.series}
        yield Piece([], piece.warnings)
    for piece in stored_samples(client, selector, start, end):
        for series in piece.series:
            series.values[:0] = last.pop(frozenset(series.metric.items()), ())
        yield piece


def _pieces(
    ask: Callable[[int, int], Reply[Matrix]],
    after: int,
    until: int,
    *,
    unit: int,
    longest: int,
    divisible: bool = False,
) -> Iterator[Piece]:
    """Walk from `after` to `until` in whole units, sizing each request by the reply before it.

    A failure halves the ceiling on a request's span, and `patience` successes double it. The patience doubles
    whenever a raised ceiling fails, so a passing fault is soon forgotten and a fixed limit is seldom hit.
    """
    span, ceiling = min(FIRST_SPAN, longest), longest
    successes, patience, raised = 0, 1, False
    while after < until:
        high = min(after + max(1, span // unit) * unit, until)
        try:
            reply = ask(after, high)
        except TooLargeError as error:
            too_wide = isinstance(error, TooManySeriesError) or high - after <= MIN_WIDE_SPAN
            if high - after <= unit or (divisible and too_wide):
                raise StuckError(error, after) from None
            span = ceiling = max(unit, (high - after) // 2)
            successes, patience, raised = 0, patience * (2 if raised else 1), False
            continue
        piece = Piece(_within(reply.data.result or [], after, high), reply.warnings or [])
        yield piece
        successes, patience = successes + 1, 1 if raised else patience
        if raised := ceiling < longest and successes >= patience:
            successes, ceiling = 0, min(longest, 2 * ceiling)
        growth = min(MAX_GROWTH, SAMPLES_PER_REPLY / max(1, piece.samples))
        after, span = high, min(ceiling, int((high - after) * growth))


def _within(result: list[Series], after: int, until: int) -> list[Series]:
    def through(series: Series, time: int) -> int:
        return bisect_right(series.values, time, key=lambda sample: round(sample[0] * SECOND))

    trimmed = (Series(one.metric, one.values[through(one, after) : through(one, until)]) for one in result)
    return [series for series in trimmed if series.values]


def _seconds(milliseconds: int) -> str:
    return f"{milliseconds / SECOND:.3f}"
