"""From presets, PromQL and host names to the samples of a window."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from telemetry_assets.catalogue.identity import host_of, host_wanted
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.prometheus import fetch, promql
from telemetry_assets.prometheus.client import Client, RefusedError, Reply, Series, TooLargeError
from telemetry_assets.prometheus.fetch import Piece
from telemetry_assets.prometheus.presets import CLUSTER_WIDE, PRESETS
from telemetry_assets.prometheus.promql import Selector
from telemetry_assets.prometheus.windows import Window
from telemetry_assets.settings.pull import Preset, PullSettings


class Query(NamedTuple):
    """`parts` are selectors, or text that computes. A query that is not `expected` may well be empty."""

    name: str
    parts: tuple[Selector | str, ...]
    hosts: tuple[str, ...]
    expected: bool = True


def queries(settings: PullSettings, known: Mapping[Preset, tuple[Selector, ...]] = PRESETS) -> list[Query]:
    chosen = bool(settings.presets or settings.queries)
    presets = [
        Query(name, selectors, () if name in CLUSTER_WIDE else settings.hosts, expected=chosen)
        for name, selectors in known.items()
        if name in settings.presets or not chosen
    ]
    own = [
        Query(name, (promql.as_selector(text) or text,), settings.hosts)
        for name, text in settings.queries.items()
    ]
    return presets + own


def pieces(client: Client, query: Query, window: Window, step_seconds: float) -> Iterator[Piece]:
    for part in query.parts:
        for piece in _fetched(client, part, query.hosts, window, round(step_seconds * fetch.SECOND)):
            yield Piece(
                [series for series in piece.series if host_wanted(series_host(series), query.hosts)],
                piece.warnings,
            )


def _fetched(
    client: Client, part: Selector | str, hosts: Sequence[str], window: Window, step: int
) -> Iterator[Piece]:
    start, end = _milliseconds(window.start), _milliseconds(window.end)
    if isinstance(part, str):
        yield from fetch.evaluated(client, part, start, end, step)
        return
    for selector in promql.on_hosts(part, hosts, _labels(client, part, window)) if hosts else [part]:
        if window.tiles:
            yield from fetch.with_lead_in(client, selector, start, end)
        else:
            yield from fetch.stored_samples(client, selector, start - 1, end)


def _labels(client: Client, selector: Selector, window: Window) -> list[str]:
    """The label names in use. They only let the server narrow a query, so an empty list is safe."""
    times = {"start": str(window.start.timestamp()), "end": str(window.end.timestamp())}
    try:
        return client.ask("labels", {"match[]": str(selector), **times}, Reply[list[str]]).data
    except (RefusedError, TooLargeError):
        return []


def series_host(series: Series) -> str:
    return host_of({folded(label): value for label, value in series.metric.items()})


def _milliseconds(time: datetime) -> int:
    return round(time.timestamp() * fetch.SECOND)
