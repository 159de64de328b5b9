"""From raw series to signals: known names and units, counters as rates, native cadence."""

import hashlib
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.catalogue.metric import Derivation, Metric
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.schemas.table import UTC_TIME, encode_labels
from telemetry_assets.schemas.tables import SIGNAL_SERIES
from telemetry_assets.signals import meter_faults, siblings
from telemetry_assets.signals.clocks import CLOCK, MIXED, shared_clock
from telemetry_assets.signals.entities import Entity
from telemetry_assets.signals.merging import UNSEEN_WRAPS, in_range, merge
from telemetry_assets.signals.plan import Plan, Signal
from telemetry_assets.signals.traces import GAP_CADENCES, SECOND, Trace
from telemetry_assets.storage.experiment import Experiment, among, in_batches
from telemetry_assets.words import count

# A signal, its values, and what its row of `signal_series` says of their origin.
_Made = tuple[Signal, Trace, dict[str, Any], Counter[str]]
Batch = tuple[pl.DataFrame, pl.DataFrame]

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


def _described(signal: Signal, trace: Trace, staleness: float | None) -> dict[str, Any]:
    """The signal's row of `signal_series`."""
    entity, metric, value = signal.entity, signal.metric, trace.value
    steps, limit = np.diff(trace.time), trace.staleness(staleness)
    silence = steps if trace.interval is None else steps - trace.interval[1:]
    # Of two steps, neither is known to be the usual one.
    usual = trace.cadence if len(trace) + (trace.interval is not None) > 3 else None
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
        "gaps": int((steps > (GAP_CADENCES * usual if usual else limit)).sum()),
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
        self._ceilings = meter_faults.Ceilings()
        self._percentages = self._find_percentages()
        self._of_gpu = {(s.entity, s.name): s for s in plan.signals if s.name in meter_faults.WITNESSES}
        self.series = SIGNAL_SERIES.empty()

    @property
    def entities(self) -> list[Entity]:
        return list(self._entities.values())

    def __iter__(self) -> Iterator[Batch]:
        samples = dict(self._experiment.table("raw_series").select("raw_series", "samples").iter_rows())
        groups = [
            list(group) for _, group in groupby(self._plan.signals, lambda s: (s.entity, s.metric.name))
        ]
        sizes = [sum(samples[link.raw_series] for s in group for link in s.links) for group in groups]
        for batch in in_batches(pl.DataFrame({"samples": sizes}).with_row_index(), ["index"], streamed=True):
            made = self._direct([groups[index] for index in batch["index"]])
            yield from self._batch(self._without_faults(made))
        for metric, derivation in _DERIVED:
            inputs = self.series.filter(pl.col("quantity").is_in(derivation.needs)).sort(
                "trial", "host", "series"
            )
            for batch in in_batches(inputs, ["trial", "host"]):
                yield from self._derived(metric, derivation, batch)

    def _find_percentages(self) -> set[int]:
        """The ratios that are given in percent. One that reads only 0 or 1 follows the others of its name."""
        names = {
            link.raw_series: link.match.raw.name
            for signal in self._plan.signals
            for link in signal.links
            if link.match.source.maybe_percent and link.match.scale == 100
        }
        if not names:
            return set()
        value, votes = pl.col("value"), pl.col("votes")
        fractions = value.is_between(0, 1, closed="none").sum().cast(pl.Int64)
        voted = (
            self._experiment.scan("raw_scrapes")
            .filter(among("raw_series", pl.Series(list(names))))
            .group_by("raw_series")
            .agg(votes=(value >= 2).sum().cast(pl.Int64) - fractions)
            .collect()
        )
        of_name = votes.sum().over(pl.col("raw_series").replace_strict(names))
        return set(voted.filter(pl.when(votes == 0).then(of_name).otherwise(votes) > 0)["raw_series"])

    def _load(self, signals: Sequence[Signal]) -> dict[int, Trace]:
        wanted = pl.Series([link.raw_series for signal in signals for link in signal.links])
        scan = self._experiment.scan("raw_scrapes").filter(among("raw_series", wanted))
        raw = split_traces(scan.select("raw_series", "time", "value").collect(), "raw_series")
        return raw | {n: replace(raw[n], value=raw[n].value / 100) for n in self._percentages & raw.keys()}

    def _direct(self, groups: Sequence[list[Signal]]) -> list[_Made]:
        """A group is an entity's signals of one quantity."""
        raw = self._load([signal for group in groups for signal in group])
        made: list[_Made] = []
        for group in groups:
            signals, joined = siblings.without_changing_labels(group, raw)
            own = [one for signal in signals if (one := self._made(signal, ChainMap(joined, raw)))]
            kept = siblings.without_parts_of_sums([one[:2] for one in own], self._plan.warnings)
            made += [(signal, *own[index][1:]) for index, signal in kept.items()]
        return made

    def _made(self, signal: Signal, raw: Mapping[int, Trace]) -> _Made | None:
        faults: Counter[str] = Counter()
        if not (merged := merge(signal, raw, self._staleness, faults)):
            self._note(signal, faults["out_of_range"], "out of range")
            return None
        trace, source = merged
        if faults[UNSEEN_WRAPS]:
            signal = replace(signal, qualifiers=signal.qualifiers | meter_faults.LOWER_BOUND)
        clock, *others = {self._clocks[link.raw_series] for link in signal.links}
        return signal, trace, {"source": source, "clock": MIXED if others else clock}, faults

    def _witnesses(self, made: Sequence[_Made]) -> dict[tuple[Entity, str], Trace]:
        """The utilization and activity of the GPUs whose profiling fields may be stuck."""
        gpus = dict.fromkeys(one[0].entity for one in made if meter_faults.may_be_stuck(*one[:2]))
        keys = [(gpu, name) for gpu in gpus for name in meter_faults.WITNESSES if (gpu, name) in self._of_gpu]
        if not keys:
            return {}
        raw = self._load([self._of_gpu[key] for key in keys])
        merged = {key: merge(self._of_gpu[key], raw, self._staleness, Counter()) for key in keys}
        return {key: pair[0] for key, pair in merged.items() if pair}

    def _without_faults(self, made: Sequence[_Made]) -> list[_Made]:
        witnesses, kept = self._witnesses(made), []
        for signal, trace, origin, faults in made:
            self._note(signal, faults["out_of_range"], "out of range")
            wrong = np.zeros(len(trace), bool)
            for reason, found in meter_faults.find_faults(signal, trace, self._ceilings, witnesses):
                self._note(signal, int((found & ~wrong).sum()), reason)
                wrong |= found
            faults["out_of_range"] += int(wrong.sum())
            if not wrong.all():
                kept.append((signal, trace.where(~wrong) if wrong.any() else trace, origin, faults))
                self._ceilings.add(*kept[-1][:2])
        return kept

    def _note(self, signal: Signal, readings: int, reason: str) -> None:
        if readings:
            entity = signal.entity
            where = entity.name if entity.trial == "main" else f"{entity.name} in {entity.trial}"
            self._plan.left_out.append(f"{signal.name} of {where}: {count(readings, 'reading')} {reason}.")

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
            signal, trace = Signal(entity, metric, {}, known=True), in_range(trace, metric, faults)
            self._note(signal, faults["out_of_range"], "out of range")
            if len(trace):
                origin = {"source": "derived", "clock": clocks.get((trial, name), by_trial[trial])}
                made.append((signal, trace, origin, faults))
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
