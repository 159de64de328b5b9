"""Decide, from names and labels alone, which signal each raw series becomes and on which entity."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from telemetry_assets.catalogue.identity import ROLES, SCRAPE_LABELS, kind_of
from telemetry_assets.catalogue.meters import rapl_ranges
from telemetry_assets.catalogue.metric import NAME, VARYING, Metric, Source, folded
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.schemas.table import encode_labels
from telemetry_assets.settings import Settings
from telemetry_assets.signals.entities import Entity, name_entities
from telemetry_assets.signals.mapping import (
    RATE_UNITS,
    Match,
    Resolved,
    energy_counter_unit,
    resolve,
    unit_of,
)
from telemetry_assets.units import parse_unit

_COUNTER_NAME = re.compile(r"_(total|count|sum|bucket)$")
_GAUGE_NAMED_TOTAL = re.compile(r"memory.*bytes_total$|inodes_total$")
_IDENTITY_NAME = re.compile(r"_(info|labels|annotations|created)$")
# A counter falls only when it restarts or wraps. A rate or a level falls about half of the time.
_MAX_FALLS_SHARE = 0.35
_MIN_FALLS = 3
# People retype headers, so `CPU Load` and `cpu_load` are one metric.
_NAMED_BY_HEADER = ("table", "nvidia_smi")
# Who holds a GPU changes, and the card stays the same.
_HOLDER_LABELS = {
    *ROLES["namespace"],
    *ROLES["pod"],
    "container",
    "exported_container",
    "pod_uid",
    "hpc_job",
    "job_id",
    "job_user",
    "job_partition",
}
_MIN_RISES = 5
_SURE_RISES = 20

_FALLING = "{0} is named like a counter but does not behave as one, so it is kept as it is. {1}"
_NAMELESS = "{0} is a query's result that keeps rising, so it is read as a counter. {1}"
_RISING = (
    "{0} only rises, so it is read as a running total. "
    'Set metrics."{0}".type to "interval" if each value is the amount since the one before, or to "counter".'
)


class Link(NamedTuple):
    """One raw series' way into a signal. Links with the same `part` are copies."""

    raw_series: int
    match: Match
    part: tuple[str, ...]


@dataclass
class Signal:
    entity: Entity
    metric: Metric
    qualifiers: dict[str, str]
    known: bool
    links: list[Link] = field(default_factory=list)

    @property
    def name(self) -> str:
        pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in self.qualifiers.items())
        return f"{self.metric.name}{{{','.join(pairs)}}}" if self.qualifiers else self.metric.name


@dataclass(frozen=True)
class Plan:
    """`warnings` says what had to be judged from values, and `left_out` which readings were faults.

    The builder adds to both.
    """

    signals: list[Signal]
    entities: list[Entity]
    warnings: list[str]
    left_out: list[str] = field(default_factory=list)


class _Movement(NamedTuple):
    rises: int
    falls: int
    small_falls: int
    steps: int
    units: int

    @property
    def wanders(self) -> bool:
        return self.falls >= _MIN_FALLS and self.falls > _MAX_FALLS_SHARE * (self.rises + self.falls)


def counter_fix(name: str) -> str:
    """What to set for a series that has a counter's name and may be a function of that counter."""
    if unit := energy_counter_unit(name):
        return (
            f'If it is `increase(...[5m])`, set `metrics."{name}" = {{ type = "gauge", unit = "{unit}/5m" }}` with '
            f'your own range; if it is a `rate()`, the same with "{unit}/1s"; if it is the counter itself, set '
            'its type to "counter".'
        )
    return (
        f'Set metrics."{name}".type to "gauge" if it is a `rate()`, or to "counter". '
        "If it is an `increase()`, export the counter itself."
    )


def _not_a_counter(series: Resolved, movement: _Movement) -> bool:
    """A query's result takes its name from its file, and may be the rate of the counter that it is named for."""
    if series.raw.type == "counter" or all(match.reading != "counter" for match in series.matches):
        return False
    # A counter that wraps often falls far, where a rate mostly falls by a little.
    wraps = any(match.source.wraps_at for match in series.matches)
    if wraps and series.raw.type != "computed" and 2 * movement.small_falls <= movement.falls:
        return False
    climbs = 2 * movement.rises > movement.steps and 10 * movement.small_falls <= movement.rises
    return movement.wanders or (series.raw.type == "computed" and not climbs)


def _own_metric(series: Resolved, movement: _Movement) -> Match:
    """Keep an unknown series under its own name, as a rate if it is a counter."""
    raw, unit, scale = series.raw, series.unit, 1.0
    parsed = unit_of(unit)
    hinted = (
        raw.type != "gauge" and _COUNTER_NAME.search(raw.name) and not _GAUGE_NAMED_TOTAL.search(raw.name)
    )
    behaves = (
        movement.rises > movement.falls
        and not movement.wanders
        and 100 * movement.small_falls <= movement.rises
    )
    source = Source(
        raw.name,
        keep=(VARYING,),
        reading="counter" if raw.type == "counter" or (hinted and behaves) else "gauge",
        # Only RAPL counts in microjoules, as the kernel's `energy_uj` does.
        wraps_at=rapl_ranges if parsed == parse_unit("uJ") else None,
    )
    reading = "interval" if raw.type == "interval" else source.reading
    if parsed and (movement.units > 1 or reading != "gauge" or not parse_unit(unit)):
        unit, scale = parsed.base, parsed.factor
    name = folded(raw.name) if raw.format in _NAMED_BY_HEADER else raw.name
    if reading != "gauge":
        name, unit = f"{name.removesuffix('_total')}_per_second", RATE_UNITS.get(unit or "", f"{unit or 1}/s")
    if name in CATALOGUE:  # Its unit is not the catalogue's, so it is another quantity.
        name = f"{name} [{unit or 'as read'}]"
    metric = Metric(
        name, kind_of(raw), name, unit or "", "", low=None, bookkeeping=bool(_IDENTITY_NAME.search(name))
    )
    return Match(metric, source, 0, raw, scale, reading)


def _varying(matches: Sequence[Match]) -> list[str]:
    """The labels that tell apart series of one name on one entity."""
    label_sets = [match.raw.labels for match in matches]
    names = {name for labels in label_sets for name in labels} - SCRAPE_LABELS
    if matches[0].metric.kind == "gpu":
        names -= _HOLDER_LABELS

    def values(name: str) -> set[str]:
        found = {labels.get(name, "") for labels in label_sets}
        return set(map(str.casefold, found)) if name in ROLES["host"] else found

    return sorted(name for name in names if len(values(name)) > 1)


def _chosen(match: Match, names: Sequence[str], varying: Sequence[str]) -> dict[str, str]:
    labels = {**match.raw.labels, NAME: match.raw.name}
    wanted = {*names, *(varying if VARYING in names else ())}
    return {name: labels[name] for name in sorted(wanted) if labels.get(name)}


def _with_energy_counters(raw_series: pl.DataFrame) -> pl.DataFrame:
    """Take joules of no stated type for a counter where they plainly rise like one."""
    joules = [
        unit for unit in raw_series["unit"].unique() if (parsed := parse_unit(unit)) and parsed.base == "J"
    ]
    rises, falls, small_falls = (
        pl.col(name).sum().over("name") for name in ("rises", "falls", "small_falls")
    )
    counts = pl.col("unit").is_in(joules) & (rises >= _MIN_RISES) & (small_falls == 0) & (10 * falls <= rises)
    return raw_series.with_columns(type=pl.coalesce("type", pl.when(counts).then(pl.lit("counter"))))


def _chosen_families(matches: Iterable[tuple[Match, Entity]]) -> dict[Entity, tuple[int, str]]:
    """Each entity's best family among those that give more than one metric, such as a sum and a count."""
    metrics = defaultdict(set)
    for match, entity in matches:
        if match.source.family:
            metrics[entity, match.source.family(match.raw)].add(match.metric.name)
    worst_first = sorted(metrics, key=lambda pair: (len(metrics[pair]) < 2, pair[1]), reverse=True)
    return dict(worst_first)


def plan_signals(raw_series: pl.DataFrame, settings: Settings) -> Plan:
    moves = raw_series.group_by("name").agg(
        pl.col("rises", "falls", "small_falls").sum(),
        (pl.col("samples") - 1).sum(),
        pl.col("unit").n_unique(),
    )
    movement = {name: _Movement(*counts) for name, *counts in moves.iter_rows()}
    matched: list[tuple[Resolved, Match]] = []
    warnings = {}
    told = {folded(name) for name, mapping in settings.metrics.items() if mapping.type}
    untyped = set(raw_series.filter(pl.col("type").is_null())["name"])
    for series in resolve(_with_energy_counters(raw_series), settings):
        matches, moved = series.matches, movement[series.raw.name]
        name, stated = series.raw.name, series.raw.type
        if stated == "computed" and any(match.reading == "counter" for match in matches):
            warnings[name] = _NAMELESS.format(name, counter_fix(name))
        elif (
            stated == "counter" and name in untyped and moved.rises < _SURE_RISES and folded(name) not in told
        ):
            warnings[name] = _RISING.format(name)
        if _not_a_counter(series, moved):
            warnings[name] = _FALLING.format(name, counter_fix(name))
            matches, series = (), series._replace(raw=series.raw._replace(type="gauge"))
        if not matches and not series.repeat:
            matches = (_own_metric(series, moved),)
        matched.extend((series, match) for match in matches)

    entities = name_entities(
        [(series.trial, match.metric.kind, match.raw.labels) for series, match in matched]
    )
    siblings: dict[tuple[Entity, str, str], list[tuple[Resolved, Match]]] = defaultdict(list)
    families = _chosen_families(zip((match for _, match in matched), entities, strict=True))
    for (series, match), entity in zip(matched, entities, strict=True):
        if not match.source.family or match.source.family(match.raw) == families[entity]:
            siblings[entity, match.metric.name, match.raw.name].append((series, match))

    signals: dict[tuple[str, ...], Signal] = {}
    for (entity, quantity, _), members in siblings.items():
        varying = _varying([match for _, match in members]) if len(members) > 1 else []
        for series, match in members:
            qualifiers = _chosen(match, match.source.keep, varying)
            part = tuple(map("=".join, _chosen(match, match.source.parts, varying).items()))
            # Analyses read whole hosts at a time, so a host's signals of one quantity lie together.
            key = (entity.trial, entity.kind, quantity, entity.host, entity.name, encode_labels(qualifiers))
            if key not in signals:
                signals[key] = Signal(entity, match.metric, qualifiers, quantity in CATALOGUE)
            signals[key].links.append(Link(series.number, match, part))
    return Plan(
        [signals[key] for key in sorted(signals)], list(dict.fromkeys(entities)), list(warnings.values())
    )
