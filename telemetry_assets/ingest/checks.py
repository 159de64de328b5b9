"""The checks on an experiment's input. One that has nothing to check gives no result."""

import json

import polars as pl

from telemetry_assets import words
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.catalogue.serving import load_metric
from telemetry_assets.ingest.scrapes import OUT_OF_RANGE
from telemetry_assets.schemas import quality
from telemetry_assets.schemas.checks import MAX_OFFENDERS, CheckResult, Notes, judged, noted
from telemetry_assets.schemas.tables import UNPAIRED
from telemetry_assets.settings import Settings
from telemetry_assets.signals.mapping import Resolved, resolve, unit_of


def _places(rejects: pl.DataFrame) -> list[str]:
    place = pl.format("{}, line {}: {}", "file", pl.col("line").fill_null(0), "reason")
    return rejects.head(MAX_OFFENDERS).select(place).to_series().to_list()


def input_notes(rejects: pl.DataFrame) -> dict[str, list[str]]:
    """What ingest passes on to the checks on signals: out-of-range readings, counted by file."""
    impossible = rejects.filter(pl.col("cause") == OUT_OF_RANGE)
    by_file = impossible.group_by("file", maintain_order=True).agg(pl.len(), pl.col("line", "reason").first())
    return {
        quality.VALUE_RANGE.name: [
            f"{file}: {words.count(count, 'impossible reading')}, the first on line {line}: {reason}."
            for file, count, line, reason in by_file.iter_rows()
        ]
    }


def _is_known(series: Resolved) -> bool:
    """Any series of watts or joules is a meter, whatever its name."""
    unit = unit_of(series.unit or series.raw.name.removesuffix("_total").rpartition("_")[2])
    of_load = load_metric(folded(series.raw.name), series.raw.base_unit)
    return bool(series.matches or series.repeat or of_load or (unit and unit.base in ("W", "J")))


def _known_metrics(series: pl.DataFrame, settings: Settings) -> CheckResult:
    if any(map(_is_known, resolve(series, settings))):
        return quality.KNOWN_METRICS.passed("Some series are known metrics.")
    names = series["name"].unique(maintain_order=True).to_list()
    key = json.dumps(names[0] if names else "", ensure_ascii=False)
    return quality.KNOWN_METRICS.failed(
        f"No metric is recognised among {words.listing(names, 8)}, so only the general analyses apply. Say what "
        f'each holds in experiment.toml, as in `metrics.{key} = {{ metric = "METRIC", unit = "UNIT" }}`.',
        names[:MAX_OFFENDERS],
    )


def input_checks(
    files: pl.DataFrame,
    rejects: pl.DataFrame,
    series: pl.DataFrame,
    events: int,
    notes: Notes,
    settings: Settings,
) -> list[CheckResult]:
    records, stored = int(files["records"].sum()), int(files["stored"].sum())
    skipped = files.filter(pl.col("status") == "skipped")
    repeats = files.filter(pl.col("duplicates") > 0).sort("duplicates", descending=True, maintain_order=True)
    unpaired = rejects.filter(pl.col("cause") == UNPAIRED)
    read = files.filter(pl.col("status") == "read").height
    names = series["name"].value_counts().sort("count", "name", descending=True)
    crowded = names if series.height > settings.limits.series_warning else names.clear()
    results = [
        quality.READABLE.passed(f"Stored {words.count(stored, 'record')} from {words.count(read, 'file')}."),
        quality.SCHEMA.passed("Every table has its columns and types."),
        quality.REJECTED_ROWS.unless(
            _places(rejects), f"{rejects.height:,} of {words.count(records, 'record')} rejected."
        ),
        judged(
            quality.SKIPPED_FILES,
            skipped,
            pl.format("{}: {}", "file", "reason"),
            f"{words.count(skipped.height, 'file')} could not be read: {words.listing(skipped['file'].to_list())}.",
        ),
        judged(
            quality.DUPLICATES,
            repeats,
            pl.format("{}: {} duplicates", "file", "duplicates"),
            f"{words.count(int(repeats['duplicates'].sum()), 'duplicate record')} dropped.",
        ),
        quality.UNPAIRED_SPANS.unless(
            _places(unpaired), f"{words.count(unpaired.height, 'event')} without a partner."
        ),
        noted(quality.COMPLETE_INPUT, notes.get(quality.COMPLETE_INPUT.name, ())),
        judged(
            quality.SERIES_COUNT,
            crowded,
            pl.format("{}: {} series", "name", "count"),
            f"{series.height:,} series, against a limit of {settings.limits.series_warning:,}.",
        ),
    ]
    if series.height:
        results.append(_known_metrics(series, settings))
    applies = {quality.UNPAIRED_SPANS.name: events, quality.SERIES_COUNT.name: series.height}
    return [result for result in results if applies.get(result.name, True)]
