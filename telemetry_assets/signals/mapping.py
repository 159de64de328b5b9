"""Which catalogue metrics a raw series feeds, and how its values are to be read."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from typing import NamedTuple

import polars as pl

from telemetry_assets.catalogue.identity import ROLES, names_a_sum, role
from telemetry_assets.catalogue.meters import COLUMN_STEP
from telemetry_assets.catalogue.metric import VARYING, Metric, RawSeries, Reading, Source, folded
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.errors import UsageError
from telemetry_assets.settings import MetricMapping, Settings
from telemetry_assets.settings.base import seconds
from telemetry_assets.units import Unit, parse_unit

# The unit of an amount, and that of its rate.
RATE_UNITS = {"J": "W", "B": "B/s"}
_ENERGY_UNITS = {1.0: "J", 1e-3: "mJ", 1e-6: "uJ"}


class Match(NamedTuple):
    """`raw` has the labels after `Source.relabel`. `rank` is the source's place among its metric's."""

    metric: Metric
    source: Source
    rank: int
    raw: RawSeries
    scale: float
    reading: Reading

    @property
    def step(self) -> int | None:
        """The microseconds that each amount covers, where the reader knows them."""
        stated = self.raw.labels.get(COLUMN_STEP)
        return int(stated) if stated and self.raw.format == "energy_intervals" else None


class Resolved(NamedTuple):
    """With no matches a series is kept under its own name, unless the catalogue lists it as a repeat."""

    number: int
    trial: str
    raw: RawSeries
    unit: str | None
    matches: tuple[Match, ...]
    repeat: bool = False


_Candidate = tuple[Metric, Source, int]


def _own_name(metric: Metric) -> Source:
    return Source(metric.name, keep=(VARYING,))


@cache
def _index() -> tuple[dict[str, list[_Candidate]], list[_Candidate]]:
    exact: dict[str, list[_Candidate]] = defaultdict(list)
    patterns: list[_Candidate] = []
    for metric in CATALOGUE.values():
        for rank, source in enumerate(metric.sources):
            (patterns if source.pattern else exact[folded(source.name)]).append((metric, source, rank))
    for metric in CATALOGUE.values():
        exact[metric.name].append((metric, _own_name(metric), len(metric.sources)))
    return dict(exact), patterns


@cache
def _patterns(name: str) -> list[_Candidate]:
    return [candidate for candidate in _index()[1] if re.fullmatch(candidate[1].name, name)]


def energy_counter_unit(name: str) -> str | None:
    """The unit in which an exporter's running total of energy counts, if the catalogue knows it by this name."""
    scales = (
        source.scale
        for metric, source, _ in _index()[0].get(folded(name), ())
        if metric.unit == "W" and source.reading == "counter"
    )
    return next((_ENERGY_UNITS[scale] for scale in scales if scale in _ENERGY_UNITS), None)


def unit_of(spelling: str | None) -> Unit | None:
    """A known unit, or an amount in a length of time, such as the `J/5m` that `increase(...[5m])` gives."""
    if known := parse_unit(spelling):
        return known
    amount, _, period = (spelling or "").partition("/")
    unit = parse_unit(amount)
    if unit is None or unit.base not in RATE_UNITS:
        return None
    try:
        return Unit(RATE_UNITS[unit.base], unit.factor / seconds(period))
    except (ValueError, ZeroDivisionError):
        return None


def _scale(metric: Metric, source: Source, unit: Unit | None, reading: Reading) -> float | None:
    """The factor into the metric's unit, or None where the stated unit is of another dimension."""
    target = parse_unit(metric.unit)
    if unit is None or target is None or source.convert:
        return source.scale
    if reading == "gauge":
        return unit.factor / target.factor if unit.base == target.base else None
    if unit.base == "s" and target.base == "%":
        return 100 * unit.factor
    return unit.factor / target.factor if RATE_UNITS.get(unit.base) == target.base else None


def _may_sum_cards(metric: Metric, raw: RawSeries) -> bool:
    """A query such as `sum by (Hostname)` names no card, and its result may pass any one card's range."""
    adds_up = metric.kind == "gpu" and metric.adds == "sum"
    return (
        adds_up and raw.type == "computed" and not (role(raw.labels, "gpu_uuid") or role(raw.labels, "gpu"))
    )


def _match(candidate: _Candidate, raw: RawSeries, unit: Unit | None, told: MetricMapping) -> Match | None:
    metric, source, rank = candidate
    if source.when and not source.when(raw):
        return None
    if metric.kind == "gpu" and names_a_sum(role(raw.labels, "gpu")) and not role(raw.labels, "gpu_uuid"):
        if metric.name != "gpu_power_watts":
            return None
        metric = CATALOGUE["accelerator_power_watts"]
    reading = told.type or source.reading
    scale = _scale(metric, source, unit, reading)
    if scale is None:
        return None
    relabelled = raw._replace(labels=source.relabel(raw)) if source.relabel else raw
    if _may_sum_cards(metric, relabelled):
        metric = replace(metric, high=None)
    return Match(metric, source, rank, relabelled, scale, reading)


def _matches(raw: RawSeries, unit: Unit | None, told: MetricMapping) -> list[Match]:
    if told.metric:
        metric = CATALOGUE[told.metric]
        source = replace(_own_name(metric), name=raw.name)
        typed = MetricMapping.model_validate({"type": told.type or _stated_reading(raw)})
        if not (match := _match((metric, source, 0), raw, unit, typed)):
            raise UsageError(
                f'metrics."{raw.name}": its unit does not fit {metric.name}, which is in {metric.unit}. '
                'Correct its unit, or set its type to "counter" or "interval" if it is an amount.'
            )
        return [match]
    name = folded(raw.name)
    found: dict[str, Match] = {}
    for candidate in _index()[0].get(name, ()):
        if match := _match(candidate, raw, unit, told):
            found.setdefault(match.metric.name, match)
    by_pattern = filter(None, (_match(candidate, raw, unit, told) for candidate in _patterns(name)))
    return list(found.values()) or [match for match in [next(by_pattern, None)] if match]


def _stated_reading(raw: RawSeries) -> str:
    return raw.type if raw.type in ("counter", "interval") else "gauge"


def check_settings(settings: Settings) -> None:
    """Refuse settings that name a metric, unit or role that does not exist."""
    for name, told in settings.metrics.items():
        if told.metric and told.metric not in CATALOGUE:
            nearest = get_close_matches(told.metric, CATALOGUE, n=1, cutoff=0)[0]
            raise UsageError(
                f'metrics."{name}": there is no metric "{told.metric}". Did you mean "{nearest}"?'
            )
        if told.unit and not unit_of(told.unit):
            raise UsageError(
                f'metrics."{name}": "{told.unit}" is not a known unit. Write it like "W", "kWh" or "MiB".'
            )
    for name in settings.label_names:
        if name not in ROLES:
            raise UsageError(f'label_names: "{name}" is not a role. The roles are {", ".join(ROLES)}.')


def _labels(encoded: str, settings: Settings) -> dict[str, str]:
    labels = {folded(key): value for key, value in json.loads(encoded).items()}
    for meaning, own in settings.label_names.items():
        if folded(own) in labels:
            value = labels.pop(folded(own))
            # The role's plain name too, since sources ask for labels such as `namespace` by name.
            labels |= {ROLES[meaning][0]: value, **({meaning: value} if meaning in ROLES[meaning] else {})}
    return labels


def resolve(raw_series: pl.DataFrame, settings: Settings) -> Iterator[Resolved]:
    """Look each row of `raw_series` up in the catalogue and the settings."""
    told_of = {folded(name): told for name, told in settings.metrics.items()}
    untold = MetricMapping()
    labels_of = cache(lambda encoded: _labels(encoded, settings))
    columns = raw_series.select("raw_series", "trial", "name", "labels", "unit", "type", "format")
    for number, trial, name, encoded, stated, stated_type, file_format in columns.iter_rows():
        told = told_of.get(folded(name), untold)
        # Cells that carry their own unit are already converted, so the file's word stands over the settings'.
        spelling = stated or told.unit
        unit = unit_of(spelling)
        raw = RawSeries(name, labels_of(encoded), unit and unit.base, told.type or stated_type, file_format)
        matches = _matches(raw, unit, told)
        kept = tuple(match for match in matches if not (match.source.skip and match.source.skip(raw)))
        yield Resolved(number, trial, raw, spelling, kept, repeat=bool(matches) and not kept)
