"""Fetches each host's mean over its CPUs in place of a series per CPU.

The samples of CPU 0 say when a host was scraped. The server differences each CPU's counter between the last two
scrapes and averages the rates, at a step short enough to see every scrape. Added up again, the rates are the
counter of the host's average CPU, at the times of the scrapes. It starts again wherever CPU 0's does.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from telemetry_assets.catalogue.metric import NAME
from telemetry_assets.prometheus import fetch
from telemetry_assets.prometheus.client import Client, RefusedError, Series, TooLargeError
from telemetry_assets.prometheus.fetch import SECOND, Piece
from telemetry_assets.prometheus.promql import Selector, matches, one_of
from telemetry_assets.signals import traces

COUNTER = "node_cpu_seconds_total"
PER_CPU = (COUNTER, "node_cpu_scaling_frequency_hertz", "kepler_node_cpu_scaling_frequency_hertz")
MAX_SEPARATE_CPUS = 64
# Samples of CPU 0 per request. With 256 CPUs the server then holds 10 million, a fifth of Prometheus' limit.
MAX_BATCH_SAMPLES = 40_000
_ONE_PER_CPU = matches("mode", "idle|")

_Key = frozenset[tuple[str, str]]


def has_many_cpus(client: Client, selector: Selector, start: int, end: int) -> bool:
    """Whether the hosts have too many CPUs in all, at the period's end, middle or start."""
    counting = f"count(last_over_time({selector.where(_ONE_PER_CPU)}[10m]))"
    times = (end, (start + end) // 2, min(end, start + 10 * fetch.MINUTE))
    try:
        return any(fetch.total(client, counting, time) > MAX_SEPARATE_CPUS for time in times)
    except (TooLargeError, RefusedError) as error:
        return isinstance(error, TooLargeError)


def _key(series: Series, *without: str) -> _Key:
    return frozenset(pair for pair in series.metric.items() if pair[0] not in (NAME, "cpu", *without))


class CpuMeans:
    """Turns the pieces of a selector's CPU 0, in order of time, into those of the means."""

    def __init__(self, client: Client, selector: Selector) -> None:
        self._client, self._selector = client, selector
        self._last: dict[_Key, tuple[float, float, float]] = {}
        self._cadences = [15.0]

    def of(self, first_cpus: Iterable[Piece]) -> Iterator[Piece]:
        for piece in first_cpus:
            yield Piece([], piece.warnings)
            yield from self._in_batches(piece.series)

    def _in_batches(self, batch: list[Series]) -> Iterator[Piece]:
        if not batch:
            return
        targets = sorted({series.metric.get("instance", "") for series in batch})
        selector = self._selector.where(matches("instance", one_of(targets)))
        after = round(min(series.values[0][0] for series in batch) * SECOND) - 1
        until = round(max(series.values[-1][0] for series in batch) * SECOND)
        if len(targets) == 1 or Piece(batch, []).samples <= MAX_BATCH_SAMPLES:
            with suppress(fetch.StuckError, TooLargeError, RefusedError):
                if means := self._means(selector, batch, after, until):
                    yield means
                    return
        if len(targets) == 1:
            # This host has no mean, so its CPUs come one by one.
            yield from fetch.stored_samples(self._client, selector, after, until)
            return
        for half in (set(targets[: len(targets) // 2]), set(targets[len(targets) // 2 :])):
            yield from self._in_batches([one for one in batch if one.metric.get("instance", "") in half])

    def _means(self, selector: Selector, batch: list[Series], after: int, until: int) -> Piece | None:
        """None if some host's CPUs came or went, since the server would average those that are gone too."""
        scrapes = [np.array([time for time, _ in series.values]) for series in batch]
        cadences = [float(np.median(np.diff(times))) for times in scrapes if len(times) > 1]
        cadences = self._cadences = cadences or self._cadences
        step = max(1, int(0.9 * min(cadences) * SECOND))
        step = step - step % SECOND or step
        silence = max(traces.DEFAULT_STALENESS / traces.SECOND, traces.STALE_CADENCES * max(cadences))
        reach = int(silence) + step // SECOND + 1
        seen = f"count_over_time({selector.where(_ONE_PER_CPU)}[{(until - after) // SECOND + reach}s])"
        if fetch.total(self._client, f"count(stddev without (cpu, mode) ({seen}) > 0.001)", until):
            return None
        function = "irate" if selector.metric == COUNTER else "last_over_time"
        mean = f"avg without (cpu) ({function}({selector}[{reach}s]))"
        # Some servers move the steps to multiples of their length.
        steps = (after - after % step, until - until % step + step, step)
        pieces = list(fetch.evaluated(self._client, mean, *steps, divisible=True))
        means: dict[_Key, list[tuple[float, str]]] = {}
        for series in (series for piece in pieces for series in piece.series):
            means.setdefault(_key(series), []).extend(series.values)
        cpus = f"last_over_time({selector.where(_ONE_PER_CPU)}[{(until - after) // SECOND + 2}s])"
        counted = fetch.instant(self._client, f"count without (cpu, mode) ({cpus})", until)
        counts = {_key(series): int(float(series.value[1])) for series in counted.data.result or ()}
        made = [
            Series(series.metric | {"cpu": f"0-{count - 1}"}, self._samples(series, values))
            for series in batch
            if (values := means.get(_key(series))) and (count := counts.get(_key(series, "mode")))
        ]
        warnings = [text for piece in pieces for text in piece.warnings] + (counted.warnings or [])
        return Piece([series for series in made if series.values], warnings)

    def _samples(self, first_cpu: Series, means: list[tuple[float, str]]) -> list[tuple[float, str]]:
        """Each scrape takes the first mean that was evaluated at or after it."""
        steps, values = np.array(means, float).T
        scraped = np.array(first_cpu.values, float)
        times, own = scraped[scraped[:, 0] <= steps[-1]].T
        values = values[steps.searchsorted(times)]
        if self._selector.metric == COUNTER and len(times):
            before, own_before, total = self._last.get(_key(first_cpu), (times[0], own[0], own[0]))
            gains = values * np.diff(times, prepend=before)
            lives = np.split(
                np.append(total, gains), np.flatnonzero(np.diff(own, prepend=own_before) < 0) + 1
            )
            values = np.concatenate([life.cumsum() for life in lives])[1:]
            self._last[_key(first_cpu)] = times[-1], own[-1], values[-1]
        return list(zip(times.tolist(), map(str, values.tolist()), strict=True))
