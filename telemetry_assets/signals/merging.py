"""One signal from its raw series: each in the metric's unit, copies chosen among, and parts combined."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.catalogue.identity import SCRAPE_LABELS
from telemetry_assets.catalogue.metric import Metric
from telemetry_assets.signals import meter_faults, siblings, traces
from telemetry_assets.signals.mapping import Match
from telemetry_assets.signals.plan import Link, Signal
from telemetry_assets.signals.traces import Trace

_Part = tuple[str, ...]
# The copies of one series, by who scraped them.
_Copies = dict[tuple[str | None, ...], list[Trace]]

UNSEEN_WRAPS = "unseen_wraps"
_SCRAPER_LABELS = (*sorted(SCRAPE_LABELS), "job")


def in_range(trace: Trace, metric: Metric, faults: Counter[str]) -> Trace:
    low = -math.inf if metric.low is None else metric.low
    valid = np.isfinite(trace.value) & (trace.value >= low) & (trace.value <= (metric.high or math.inf))
    if valid.all():
        return trace
    faults["out_of_range"] += int((~valid).sum())
    return trace.where(valid)


def _counter_rate(raw: Trace, match: Match, staleness: float | None, faults: Counter[str]) -> Trace:
    limits = np.atleast_1d((match.source.wraps_at and match.source.wraps_at(match.raw)) or ())
    wraps_at = min((limit for limit in limits if limit >= raw.value.max()), default=None)
    highest = (match.metric.high or math.inf) / match.scale
    rate, resets = traces.counter_rate(raw, raw.staleness(staleness), wraps_at, highest)
    faults["resets"] += resets
    if resets and match.source.shares_time:
        return rate.where(~np.isin(rate.time, raw.time[1:][np.diff(raw.value) < 0]))
    if wraps_at and len(rate) and (np.diff(raw.value) < 0).sum() > resets:
        faults[UNSEEN_WRAPS] += meter_faults.may_hide_wraps(rate, wraps_at * match.scale, match.metric)
        return meter_faults.without_long_gaps(rate, wraps_at)
    return rate


def _converted(raw: Trace, link: Link, staleness: float | None, faults: Counter[str]) -> Trace:
    """One raw series in its metric's unit."""
    metric, source, _, _, scale, reading = link.match
    if reading == "counter":
        raw = _counter_rate(raw, link.match, staleness, faults)
    elif reading == "interval":
        raw = traces.interval_rate(raw, link.match.step)
    value = raw.value * scale
    if source.convert:
        converted = pl.DataFrame({"value": value}).with_columns(value=source.convert(pl.col("value")))
        value = converted["value"].cast(pl.Float64).to_numpy()
    if source.overshoot and metric.high:
        value = np.where(value <= metric.high * (1 + source.overshoot), value.clip(max=metric.high), value)
    return in_range(Trace(raw.time, value, raw.interval), metric, faults)


def _whole(
    parts: dict[_Part, _Copies], shares: dict[_Part, float | None], metric: Metric, faults: Counter[str]
) -> Trace:
    chosen = []
    for copies in parts.values():
        best, *others = (trace for pieces in copies.values() for trace in pieces)
        faults["conflicts"] += sum(traces.disagree(best, other) for other in others)
        chosen.append(
            traces.choose([traces.interleave(pieces) for pieces in copies.values()]) if others else best
        )
    if all(weights := [shares[part] or 0.0 for part in parts]):
        weighted = [replace(t, value=t.value * weight) for t, weight in zip(chosen, weights, strict=True)]
        whole = traces.combine(weighted, "sum")
        return replace(whole, value=whole.value.clip(max=metric.high or math.inf))
    if metric.kind == "node" and metric.unit == "W" and len(chosen) > 1:
        names = ["".join(label.partition("=")[2] for label in part) for part in parts]
        if (total := siblings.find_sum(names, chosen)) is not None:
            return chosen[total]
    if metric.kind == "pod" and len(chosen) > 1:
        chosen = [life for part in chosen for life in traces.lives(part)]
    return traces.combine(chosen, metric.adds)


def merge(
    signal: Signal, raw: Mapping[int, Trace], staleness: float | None, faults: Counter[str]
) -> tuple[Trace, str] | None:
    """A signal's values and the name of its best source."""

    def quality(link: Link) -> tuple[Any, ...]:
        source, series = link.match.source, link.match.raw
        preference = source.prefer(series) if source.prefer else 0
        return link.match.rank, preference, -len(raw[link.raw_series]), series.format or "", link.raw_series

    # Parts add up within one source. Another source measures the same whole, so it is a copy.
    sources: dict[int, dict[_Part, _Copies]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    name, shares = None, {}
    for link in sorted(siblings.with_mirrors_as_copies(signal.links, raw), key=quality):
        if len(trace := _converted(raw[link.raw_series], link, staleness, faults)):
            source, series = link.match.source, link.match.raw
            scraper = (series.format, *map(series.labels.get, _SCRAPER_LABELS))
            sources[link.match.rank][link.part][scraper].append(trace)
            shares[link.part] = source.share(series) if source.share else None
            name = name or series.name
    wholes = [_whole(parts, shares, signal.metric, faults) for parts in sources.values()]
    # A source that prefers one copy expects the others to differ, as a follower does.
    if faults["conflicts"] and len({quality(link)[1] for link in signal.links}) > 1:
        del faults["conflicts"]
    wholes = [whole for whole in wholes if len(whole)]
    return (traces.choose(wholes), name) if wholes and name else None
