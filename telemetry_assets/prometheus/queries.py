"""From presets, PromQL and host names to the samples of a window."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from telemetry_assets.catalogue.identity import host_of, host_wanted
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.prometheus import cpu_means, fetch, presets, promql
from telemetry_assets.prometheus.client import Client, Series
from telemetry_assets.prometheus.fetch import Piece
from telemetry_assets.prometheus.presets import CLUSTER_WIDE, PRESETS
from telemetry_assets.prometheus.promql import Selector
from telemetry_assets.prometheus.splitting import listed
from telemetry_assets.prometheus.windows import Window
from telemetry_assets.settings.pull import PullSettings


class Query(NamedTuple):
    """`parts` are selectors, or text that computes. A query that is not `expected` may well be empty.

    The parts that are `averaged` are fetched as each host's mean over its CPUs.
    """

    name: str
    parts: tuple[Selector | str, ...]
    hosts: tuple[str, ...]
    expected: bool = True
    averaged: frozenset[Selector] = frozenset()


def queries(settings: PullSettings, known: Mapping[str, tuple[Selector, ...]]) -> list[Query]:
    """What the settings ask for, given each preset's selectors."""
    chosen = bool(settings.presets or settings.queries)
    ready_made = [
        Query(name, selectors, () if name in CLUSTER_WIDE else settings.hosts, expected=chosen)
        for name, selectors in known.items()
        if name in settings.presets or not chosen
    ]
    own = [
        Query(name, (promql.as_selector(text) or text,), settings.hosts)
        for name, text in settings.queries.items()
    ]
    return ready_made + own


def planned(client: Client, settings: PullSettings, window: Window) -> tuple[list[Query], list[str]]:
    """The queries as this server is asked them, and the reasons why its list of names may be partial."""
    start, end = _milliseconds(window.start), _milliseconds(window.end)
    names, warnings = frozenset[str](), []
    if settings.presets or not settings.queries:
        if reply := listed(client, "label/__name__/values", None, start, end):
            names, warnings = frozenset(reply.data or ()), reply.warnings or []
        else:
            names = presets.KNOWN_NAMES
            client.mention(
                "The server does not list its metrics, so the presets try each name in the catalogue."
            )

    def narrowed(part: Selector | str, hosts: Sequence[str]) -> Sequence[Selector | str]:
        if isinstance(part, str) or not hosts:
            return [part]
        # The labels only let the server narrow a query, so it is safe to have none. To have some is not.
        labels = listed(client, "labels", part, start, end)
        return promql.on_hosts(part, hosts, labels.data or () if labels and not labels.warnings else ())

    asked = queries(settings, {name: presets.selectors(name, names) for name in PRESETS})
    # A metric that the user asks for by name keeps its CPUs apart.
    per_cpu = set(cpu_means.PER_CPU) - {
        selector.metric for text in settings.queries.values() if (selector := promql.as_selector(text))
    }

    def completed(query: Query) -> Query:
        parts = tuple(each for part in query.parts for each in narrowed(part, query.hosts))
        candidates = (part for part in parts if isinstance(part, Selector) and part.metric in per_cpu)
        averaged = frozenset(part for part in candidates if cpu_means.has_many_cpus(client, part, start, end))
        if averaged:
            client.mention(
                f"The hosts have over {cpu_means.MAX_SEPARATE_CPUS} CPUs in all, so each host's mean is fetched. "
                f"For every CPU, add --query {cpu_means.COUNTER}."
            )
        return query._replace(parts=parts, averaged=averaged)

    return list(map(completed, asked)), warnings


def first_cpu(query: Query, part: Selector) -> Selector | None:
    """For a part that is averaged, the series whose labels and times the means get."""
    return part.where('cpu="0"') if part in query.averaged else None


def pieces(client: Client, query: Query, window: Window, step_seconds: float) -> Iterator[Piece]:
    start, end = _milliseconds(window.start), _milliseconds(window.end)

    def stored(selector: Selector) -> Iterator[Piece]:
        if window.tiles:
            return fetch.with_lead_in(client, selector, start, end)
        return fetch.stored_samples(client, selector, start - 1, end)

    for part in query.parts:
        if isinstance(part, str):
            fetched = fetch.evaluated(client, part, start, end, round(step_seconds * fetch.SECOND))
        elif first := first_cpu(query, part):
            fetched = cpu_means.CpuMeans(client, part).of(stored(first))
        else:
            fetched = stored(part)
        for piece in fetched:
            wanted = [series for series in piece.series if host_wanted(series_host(series), query.hosts)]
            yield Piece(wanted, piece.warnings)


def series_host(series: Series) -> str:
    return host_of({folded(label): value for label, value in series.metric.items()})


def _milliseconds(time: datetime) -> int:
    return round(time.timestamp() * fetch.SECOND)
