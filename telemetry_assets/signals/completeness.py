"""What an experiment's totals may lack: a file, or a part of the period that was asked for."""

import json
from datetime import datetime

import polars as pl

from telemetry_assets import words
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.settings import Settings
from telemetry_assets.signals.clocks import CLOCK, UNZONED, ZONED, in_utc, seconds_between
from telemetry_assets.storage.experiment import Experiment

READS = ("files", "records", "trials", "signal_series")
# With less coverage than this, a sum is only a part and is never called the total.
WHOLE_COVERAGE = 0.9
FILTER_PROBLEM = (
    "Of the filter's times and the readings', only one side states a zone, so the wrong hours may be kept."
)
FILTER_FIX = "Set `timezone` in experiment.toml to the zone of the times that state none."

# The readers' warnings that lose no reading of a total. A pull asks every host in each of its queries, so
# an empty reply there is a metric that nobody exports. An empty file saved by hand may be one host's.
_NATIVE_HISTOGRAMS, _EMPTY_REPLY = "(?m)^Native histograms.*", "(?m)^The query returned no samples.*"


def _pulled_periods(experiment: Experiment) -> pl.DataFrame:
    records = experiment.scan("records").filter(kind="requested_period").select("trial", "fields").collect()
    rows = [
        (trial, *(datetime.fromisoformat(json.loads(fields)[edge]) for edge in ("start", "end")))
        for trial, fields in records.rows()
    ]
    return pl.DataFrame(rows, {"trial": pl.String, "start": UTC_TIME, "stop": UTC_TIME}, orient="row")


def missing_files(experiment: Experiment) -> str | None:
    """One sentence on the files whose readings are absent, wholly or in part."""
    files, lacks = experiment.table("files"), pl.col("incomplete").str.replace_all(_NATIVE_HISTOGRAMS, "")
    pulled = pl.col("trial").is_in(_pulled_periods(experiment)["trial"].implode())
    lacks = pl.when(pulled).then(lacks.str.replace_all(_EMPTY_REPLY, "")).otherwise(lacks)
    names = files.filter(
        (pl.col("status") == "skipped")
        | (lacks.str.strip_chars() != "")
        | ((pl.col("rejected") > 0) & (pl.col("rejected") == pl.col("records")))
    )["file"].to_list()
    return f"Some or all of the data in {words.listing(names)} is missing." if names else None


def requested_seconds(experiment: Experiment) -> pl.DataFrame:
    """`trial` and `requested_seconds`, for the trials whose period is known.

    It is a pull's period, narrowed by the filter. A filter with both ends is the period of an only trial.
    """
    settings, periods = experiment.settings, _pulled_periods(experiment)
    start, stop = (
        pl.lit(edge and in_utc(edge, settings), UTC_TIME)
        for edge in (settings.filter.start, settings.filter.end)
    )
    trials = experiment.table("trials")
    if periods.is_empty() and settings.filter.start and settings.filter.end and trials.height == 1:
        periods = trials.select("trial", start=start, stop=stop)
    narrowed = periods.with_columns(
        start=pl.max_horizontal("start", start), stop=pl.min_horizontal("stop", stop)
    ).filter(pl.col("stop") > pl.col("start"))
    return narrowed.group_by("trial").agg(requested_seconds=seconds_between(pl.min("start"), pl.max("stop")))


def trial_lengths(experiment: Experiment, rows: pl.DataFrame) -> pl.DataFrame:
    """By trial: the `observed_seconds` that series or spans reach over, and the `seconds` that they should.

    Each clock is measured alone, since the offset between them is unknown. Scrapes are out of step with a
    requested period, so one cadence at each end is forgiven.
    """
    observed, requested = pl.col("observed_seconds"), pl.col("requested_seconds")
    return (
        rows.group_by("trial", CLOCK)
        .agg(pl.max("cadence_seconds"), observed_seconds=seconds_between(pl.min("start"), pl.max("stop")))
        .group_by("trial")
        .agg(observed.max(), pl.max("cadence_seconds").fill_null(0))
        .join(requested_seconds(experiment), on="trial", how="left")
        .select(
            "trial",
            observed,
            seconds=pl.when(requested - observed > 2 * pl.col("cadence_seconds"))
            .then(requested)
            .otherwise(observed),
        )
        .sort("trial")
    )


def missing_time(experiment: Experiment) -> str | None:
    """One sentence on a requested period that the readings fall well short of."""
    lengths = trial_lengths(experiment, experiment.series.filter(pl.col("kind") != "site"))
    short = lengths.filter(pl.col("observed_seconds") < WHOLE_COVERAGE * pl.col("seconds"))
    if short.is_empty():
        return None
    trial, observed, requested = short.row(0)
    return (
        f"The readings{f' of {trial}' if lengths.height > 1 else ''} span only {words.duration(observed)} "
        f"of the {words.duration(requested)} asked for."
    )


def filter_needs_zone(settings: Settings, series: pl.DataFrame) -> bool:
    """Whether the filter's times and those of some series differ in stating a zone."""
    edges = filter(None, (settings.filter.start, settings.filter.end))
    clocks = {ZONED if edge.tzinfo or settings.timezone else UNZONED for edge in edges}
    return any(series.select(CLOCK.ne(clock).any()).item() for clock in clocks)


def missing_input(experiment: Experiment) -> str | None:
    reasons = [missing_files(experiment), missing_time(experiment)]
    if filter_needs_zone(experiment.settings, experiment.series):
        reasons.append(f"{FILTER_PROBLEM} {FILTER_FIX}")
    return " ".join(filter(None, reasons)) or None
