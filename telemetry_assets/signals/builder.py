"""From raw series to signals: known names and units, counters as rates, native cadence."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.catalogue.identity import SCRAPE_LABELS
from telemetry_assets.catalogue.metric import Derivation, Metric
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.schemas.table import UTC_TIME, encode_labels
from telemetry_assets.schemas.tables import SIGNAL_SERIES
from telemetry_assets.signals import traces
from telemetry_assets.signals.clocks import CLOCK, MIXED, shared_clock
from telemetry_assets.signals.entities import Entity
from telemetry_assets.signals.plan import Link, Plan, Signal
from telemetry_assets.signals.traces import GAP_CADENCES, SECOND, Trace
from telemetry_assets.storage.experiment import Experiment, among, in_batches

# A signal, its values, and what its row of `signal_series` says of their origin.
_Made = tuple[Signal, Trace, dict[str, Any], Counter[str]]
Batch = tuple[pl.DataFrame, pl.DataFrame]
# The copies of one series, by who scraped them.
_Copies = dict[tuple[str | None, ...], list[Trace]]

_SCRAPER_LABELS = (*sorted(SCRAPE_LABELS), "job")
_DERIVED = [(metric, metric.derivation) for metric in CATALOGUE.values() if metric.derivation]
_NEEDED = sorted({quantity for _, derivation in _DERIVED for quantity in derivation.needs})
_DERIVATION_COLUMNS = ("series", "trial", "entity", "kind", "host", "quantity", "qualifiers")


def split_traces(readings: pl.DataFrame, by: str) -> dict[int, Trace]:
    """A trace for each number in the column `by`, from readings sorted by it and by time."""
    if readings.is_empty():
        return {}
    numbers, time, value = (readings[name].to_physical().to_numpy() for name in (by, "time", "value"))
    seconds = readings.get_column("interval_seconds", default=None)
    interval = None
    if seconds is not None and seconds.count():
        interval = (seconds * SECOND).round().fill_null(0).cast(pl.Int64).to_numpy()
    cuts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(numbers)]
    return {
        int(numbers[a]): Trace(
            time[a:b], value[a:b], interval[a:b] if interval is not None and interval[a] else None
        )
        for a, b in pairwise(cuts)
    }


def _in_range(trace: Trace, metric: Metric, faults: Counter[str]) -> Trace:
    low = -math.inf if metric.low is None else metric.low
    valid = np.isfinite(trace.value) & (trace.value >= low) & (trace.value <= (metric.high or math.inf))
    if valid.all():
        return trace
    faults["out_of_range"] += int((~valid).sum())
    return trace.where(valid)


def _converted(raw: Trace, link: Link, staleness: float | None, faults: Counter[str]) -> Trace:
    """One raw series in its metric's unit."""
    metric, source, _, series, scale, reading = link.match
    if reading == "counter":
        limits = np.atleast_1d((source.wraps_at and source.wraps_at(series)) or ())
        wraps_at = min((limit for limit in limits if limit >= raw.value.max()), default=None)
        highest = (metric.high or math.inf) / scale
        raw, resets = traces.counter_rate(raw, raw.staleness(staleness), wraps_at, highest)
        faults["resets"] += resets
    elif reading == "interval":
        raw = traces.interval_rate(raw, link.match.step)
    value = raw.value * scale
    if source.convert:
        converted = pl.DataFrame({"value": value}).with_columns(value=source.convert(pl.col("value")))
        value = converted["value"].cast(pl.Float64).to_numpy()
    return _in_range(Trace(raw.time, value, raw.interval), metric, faults)


def _whole(parts: Iterable[_Copies], metric: Metric, faults: Counter[str]) -> Trace:
    chosen = []
    for copies in parts:
        best, *others = (trace for pieces in copies.values() for trace in pieces)
        faults["conflicts"] += sum(traces.disagree(best, other) for other in others)
        chosen.append(
            traces.choose([traces.interleave(pieces) for pieces in copies.values()]) if others else best
        )
    if metric.kind == "pod" and len(chosen) > 1:
        chosen = [life for part in chosen for life in traces.lives(part)]
    return traces.combine(chosen, metric.adds)


def _merged(
    signal: Signal, raw: dict[int, Trace], staleness: float | None, faults: Counter[str]
) -> tuple[Trace, str] | None:
    """A signal's values and the name of its best source."""

    def quality(link: Link) -> tuple[Any, ...]:
        source, series = link.match.source, link.match.raw
        preference = source.prefer(series) if source.prefer else 0
        return link.match.rank, preference, -len(raw[link.raw_series]), series.format or "", link.raw_series

    # Parts add up within one source. Another source measures the same whole, so it is a copy.
    sources: dict[int, dict[tuple[str, ...], _Copies]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(list))
    )
    name = None
    for link in sorted(signal.links, key=quality):
        if len(trace := _converted(raw[link.raw_series], link, staleness, faults)):
            series = link.match.raw
            scraper = (series.format, *map(series.labels.get, _SCRAPER_LABELS))
            sources[link.match.rank][link.part][scraper].append(trace)
            name = name or series.name
    wholes = [_whole(parts.values(), signal.metric, faults) for parts in sources.values()]
    if faults["conflicts"] and len({quality(link)[1] for link in signal.links}) > 1:
        del faults[
            "conflicts"
        ]  # A source that prefers one copy expects the others to differ, as a follower does.
    wholes = [whole for whole in wholes if len(whole)]
    return (traces.choose(wholes), name) if wholes and name else None


def _described(signal: Signal, trace: Trace, staleness: float | None) -> dict[str, Any]:
    """The signal's row of `signal_series`."""
    entity, metric, value = signal.entity, signal.metric, trace.value
    steps, limit = np.diff(trace.time), trace.staleness(staleness)
    silence = steps if trace.interval is None else steps - trace.interval[1:]
    digest = hashlib.sha1(np.ascontiguousarray(trace.time).data, usedforsecurity=False)
    digest.update(np.ascontiguousarray(value).data)
    return {
        "trial": entity.trial,
        "entity": entity.name,
        "kind": entity.kind,
        "host": entity.host,
        "metric": signal.name,
        "quantity": metric.name,
        "qualifiers": encode_labels(signal.qualifiers),
        "unit": metric.unit or None,
        "known": signal.known,
        "bookkeeping": metric.bookkeeping,
        "rate": trace.interval is not None,
        "samples": len(trace),
        "start": int(trace.begin[0]),
        "stop": int(trace.time[-1]),
        "cadence_seconds": trace.cadence and trace.cadence / SECOND,
        "staleness_seconds": limit / SECOND,
        "min": float(value.min()),
        "max": float(value.max()),
        "mean": float(value.mean()),
        "sd": float(value.std(ddof=1)) if len(trace) > 1 else None,
        "gaps": int((steps > GAP_CADENCES * (trace.cadence or limit)).sum()),
        "lost_seconds": int(silence[silence > limit].sum()) / SECOND,
        "digest": digest.hexdigest()[:16],
    }


def _interval_seconds(all_traces: Sequence[Trace]) -> pl.Series:
    if all(trace.interval is None for trace in all_traces):
        return pl.Series(dtype=pl.Float64).clear(sum(map(len, all_traces)))
    seconds = [np.full(len(t), np.nan) if t.interval is None else t.interval / SECOND for t in all_traces]
    return pl.Series(np.concatenate(seconds), nan_to_null=True)


class SignalBuilder:
    """Iterate over it for batches of readings with their series. `series` is whole once they are spent."""

    def __init__(self, experiment: Experiment, plan: Plan, scratch: Path) -> None:
        self._experiment = experiment
        self._plan = plan
        self._scratch = scratch
        self._staleness = experiment.settings.grid.staleness
        self._entities = {(entity.trial, entity.kind, entity.name): entity for entity in plan.entities}
        self._clocks = dict(experiment.table("raw_series").select("raw_series", CLOCK).iter_rows())
        self._spooled: list[Path] = []
        self.series = SIGNAL_SERIES.empty()

    @property
    def entities(self) -> list[Entity]:
        return list(self._entities.values())

    def __iter__(self) -> Iterator[Batch]:
        samples = dict(self._experiment.table("raw_series").select("raw_series", "samples").iter_rows())
        sizes = [sum(samples[link.raw_series] for link in signal.links) for signal in self._plan.signals]
        for batch in in_batches(pl.DataFrame({"samples": sizes}).with_row_index(), ["index"], streamed=True):
            yield from self._direct([self._plan.signals[index] for index in batch["index"]])
        for metric, derivation in _DERIVED:
            inputs = self.series.filter(pl.col("quantity").is_in(derivation.needs)).sort(
                "trial", "host", "series"
            )
            for batch in in_batches(inputs, ["trial", "host"]):
                yield from self._derived(metric, derivation, batch)

    def _direct(self, signals: Sequence[Signal]) -> Iterator[Batch]:
        wanted = pl.Series([link.raw_series for signal in signals for link in signal.links])
        scan = self._experiment.scan("raw_scrapes").filter(among("raw_series", wanted))
        raw = split_traces(scan.select("raw_series", "time", "value").collect(), "raw_series")
        made = []
        for signal in signals:
            faults: Counter[str] = Counter()
            if merged := _merged(signal, raw, self._staleness, faults):
                trace, source = merged
                clock, *others = {self._clocks[link.raw_series] for link in signal.links}
                made.append((signal, trace, {"source": source, "clock": MIXED if others else clock}, faults))
        yield from self._batch(made)

    def _derived(self, metric: Metric, derivation: Derivation, inputs: pl.DataFrame) -> Iterator[Batch]:
        spool = pl.scan_parquet(self._spooled, glob=False, hive_partitioning=False)
        readings = spool.filter(among("series", inputs["series"])).collect()
        computed = derivation.compute(
            readings.join(inputs.select(_DERIVATION_COLUMNS), on="series", maintain_order="left")
        )
        direct = self.series.filter(pl.col("quantity") == metric.name)
        computed = (
            computed.cast(
                {"trial": pl.String, "entity": pl.String, "value": pl.Float64, "interval_seconds": pl.Float64}
            )
            .filter(pl.col("value").is_finite())
            .join(direct, on=["trial", "entity"], how="anti")
            .sort("trial", "entity", "time", "value")
            .with_columns(number=pl.struct("trial", "entity").rle_id())
            .filter(
                (pl.col("number").diff() != 0).fill_null(True) | (pl.col("time") != pl.col("time").shift())
            )
        )
        owners = computed.filter(pl.col("number").is_first_distinct()).select("trial", "entity").rows()
        hosts = dict(inputs.select("trial", "host").iter_rows())
        by_trial = dict(inputs.group_by("trial").agg(shared_clock()).iter_rows())
        by_entity = inputs.group_by("trial", "entity").agg(shared_clock())
        clocks = {(trial, name): clock for trial, name, clock in by_entity.iter_rows()}
        made = []
        for (trial, name), trace in zip(owners, split_traces(computed, "number").values(), strict=True):
            entity = Entity(trial, metric.kind, name, name if metric.kind == "node" else hosts[trial])
            entity = self._entities.setdefault((trial, metric.kind, name), entity)
            faults: Counter[str] = Counter()
            if len(trace := _in_range(trace, metric, faults)):
                origin = {"source": "derived", "clock": clocks.get((trial, name), by_trial[trial])}
                made.append((Signal(entity, metric, {}, known=True), trace, origin, faults))
        yield from self._batch(made)

    def _batch(self, made: Sequence[_Made]) -> Iterator[Batch]:
        if not made:
            return
        series = SIGNAL_SERIES.from_rows(
            _described(signal, trace, self._staleness)
            | {"series": number, **origin}
            | {fault: faults[fault] for fault in ("resets", "out_of_range", "conflicts")}
            for number, (signal, trace, origin, faults) in enumerate(made, self.series.height)
        )
        all_traces = [trace for _, trace, _, _ in made]
        readings = pl.DataFrame(
            {
                "series": np.repeat(series["series"].to_numpy(), series["samples"].to_numpy()),
                "time": pl.Series(np.concatenate([trace.time for trace in all_traces])).cast(UTC_TIME),
                "value": np.concatenate([trace.value for trace in all_traces]),
                "interval_seconds": _interval_seconds(all_traces),
            }
        )
        self.series = pl.concat([self.series, series])
        needed = series.filter(pl.col("quantity").is_in(_NEEDED))["series"]
        if len(needed):
            self._spooled.append(self._scratch / f"signals-{len(self._spooled)}.parquet")
            kept = readings.filter(pl.col("series").is_in(needed.implode()))
            kept.write_parquet(self._spooled[-1], compression="lz4")
        yield readings, series
