"""Applies a profile's rules to the series that a reader gave."""

import json
import re
from typing import NamedTuple

import polars as pl

from telemetry_assets.catalogue.identity import role
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.catalogue.profiled import COLUMN, PART
from telemetry_assets.ingest.files.document import Document
from telemetry_assets.ingest.parsed import SAMPLES, Parsed
from telemetry_assets.ingest.profiles import is_named, name_match
from telemetry_assets.ingest.tabular.series import SeriesRow, series_frame
from telemetry_assets.schemas.table import encode_labels
from telemetry_assets.settings import MetricMapping
from telemetry_assets.settings.profiles import Profile, Rule

_UNTOLD = MetricMapping()


class _Series(NamedTuple):
    number: int
    name: str
    labels: dict[str, str]
    unit: str | None
    type: str | None


def _labels(profile: Profile, encoded: str) -> dict[str, str]:
    labels = {}
    for name, value in json.loads(encoded).items():
        own = next((label for label, pattern in profile.labels.items() if is_named(name, pattern)), name)
        if not is_named(name, *profile.ignore) and not (own in profile.labels and value in profile.totals):
            labels[folded(own)] = value
    return labels


def _labels_under(rule: Rule, series: _Series) -> dict[str, str] | None:
    """A series' labels with the rule's groups, if the rule fits. Groups named `part...` make up `part`."""
    if (groups := name_match(rule.name, series.name)) is None:
        return None
    facts = {"unit": series.unit or "", **series.labels}
    for label, pattern in rule.where.items():
        if not (match := re.fullmatch(pattern, facts.get(folded(label), ""), re.IGNORECASE)):
            return None
        groups = groups | match.groupdict()
    found = {label: value for label, value in groups.items() if value}
    if parts := [found.pop(label) for label in sorted(found) if label.startswith(PART)]:
        found[PART] = "/".join(parts)
    summed = set(map(folded, rule.where)) if rule.add else set()
    return {label: value for label, value in series.labels.items() if label not in summed} | found


def _own_name(name: str) -> str:
    """Without its sign, `C1%` would be the same as `C1`."""
    return folded(name.replace("%", " percent "))


def _row(rule: Rule, series: _Series, labels: dict[str, str], told: MetricMapping) -> SeriesRow:
    unit, reading = series.unit or told.unit or rule.unit, told.type or rule.type or series.type
    if rule.metric:
        origin = {COLUMN: f"sum of {rule.name}" if rule.add else series.name}
        return SeriesRow(rule.metric, encode_labels(labels | origin), unit, reading or "gauge")
    name = rule.rename or (_own_name(series.name) if told is _UNTOLD else series.name)
    return SeriesRow(name, encode_labels(labels), unit, reading)


def apply_rules(profile: Profile, parsed: Parsed, document: Document) -> Parsed:
    """The first rule that feeds a metric of an entity does so alone. Later ones stand in where it finds nothing.

    A series whose metric the settings name is left to them.
    """
    if profile.estimate:
        document.note("assumptions", f"These figures are estimates. {profile.estimate}")
    told = {folded(name): mapping for name, mapping in document.settings.metrics.items()}
    labels_of = {encoded: _labels(profile, encoded) for encoded in parsed.series["labels"].unique()}
    waiting = {
        number: _Series(number, name, labels_of[encoded], unit, reading)
        for number, name, encoded, unit, reading in parsed.series.iter_rows()
    }
    rows: dict[SeriesRow, int] = {}
    links = []
    for rank, rule in enumerate((*profile.series, Rule(name="(?s).*"))):
        for series in list(waiting.values()):
            if (labels := _labels_under(rule, series)) is None:
                continue
            mapping = told.get(folded(series.name), _UNTOLD)
            if mapping.metric and rank < len(profile.series):
                continue
            entity = (rule.metric, *(role(labels, name) for name in ("host", "gpu", "gpu_uuid")))
            repeat = rule.metric and document.decided.feeding_rules.setdefault(entity, rank) < rank
            if not (rule.ignore or repeat):
                number = rows.setdefault(_row(rule, series, labels, mapping), len(rows))
                links.append((series.number, number, rule.add))
            elif not rule.add:
                document.decided.left_out[series.name] = None
            if not rule.add:
                del waiting[series.number]
    schema = {"series": pl.UInt32, "new": pl.UInt32, "add": pl.Boolean}
    samples = parsed.samples.join(
        pl.DataFrame(links, schema, orient="row"), on="series", maintain_order="left"
    )
    terms = samples.filter("add").unique(["series", "time"], keep="first", maintain_order=True)
    sums = terms.group_by("new", "time", maintain_order=True).agg(
        pl.sum("value"), pl.min("line"), terms=pl.len()
    )
    # A sum that lacks a term is too low. Rounding removes what adding decimals leaves above 100%.
    sums = sums.filter(pl.col("terms") == pl.max("terms").over("new")).with_columns(pl.col("value").round(9))
    both = pl.concat([samples.filter(~pl.col("add")), sums], how="diagonal")
    parsed.series, parsed.samples = (
        series_frame(rows),
        both.with_columns(series="new").select(SAMPLES.names()),
    )
    return parsed
