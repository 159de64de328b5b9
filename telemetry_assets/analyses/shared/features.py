"""A row of numbers for each entity, from its signals at their native cadence."""

import polars as pl

from telemetry_assets.catalogue.identity import thread_count
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.storage.experiment import Experiment

KEY = ("trial", "entity", "host")
# A machine keeps its identity across trials. A pod or thread of the same name in another trial is a new one.
BORN_IN_TRIAL = ("pod", "lwp")
STATISTICS = ("mean", "sd", "step_mean", "step_sd")
# A node exporter has thousands of series per host; a table with more metrics than this is too wide to read.
MAX_METRICS = 48
# A quantity with more variants than this is split by something like a process or a path.
MAX_VARIANTS = 8


def entity_features(experiment: Experiment, kind: str) -> pl.DataFrame:
    """trial, entity, host and `<metric>_<statistic>` for the entities of one kind.

    `mean` weighs a rate by its interval. `step_mean` and `step_sd` describe the absolute change from one
    reading to the next, leaving out changes across a gap. What an entity lacks is null.
    """
    series = experiment.find(kind=kind)
    series = series.join(_column_stems(series), on="metric", maintain_order="left")
    features = series.select(KEY).unique(maintain_order=True)
    if series.is_empty():
        return features
    statistics = pl.concat(
        _statistics(experiment, batch) for batch in experiment.batches(series, ("series",))
    )
    long = series.select("series", *KEY, "stem").join(statistics, on="series")
    wide = long.pivot("stem", index=KEY, values=STATISTICS, separator="|")
    stems = series["stem"].unique().sort()
    named = {f"{stem}_{name}": pl.col(f"{name}|{stem}") for stem in stems for name in STATISTICS}
    return wide.select(*KEY, **named).sort(KEY)


def entity_labels(experiment: Experiment, kind: str, *names: str) -> pl.DataFrame:
    """trial, entity, host and a column for each named label, which is null where an entity lacks it."""
    fields = pl.Struct(dict.fromkeys(names, pl.String))
    entities = experiment.table("entities").filter(kind=kind)
    return entities.select(*KEY, pl.col("labels").str.json_decode(fields)).unnest("labels")


def entity_counts(rows: pl.DataFrame) -> dict[str, int]:
    """How many entities of each kind some rows of kind, entity and trial name, in order of kind."""
    lifetime = pl.when(pl.col("kind").is_in(BORN_IN_TRIAL)).then("trial")
    counts = dict(rows.select("kind", "entity", lifetime).unique().group_by("kind").len().sort("kind").rows())
    if "hwt" in counts:
        counts["hwt"] = thread_count(rows.filter(kind="hwt")["entity"].unique())
    return counts


def _column_stems(series: pl.DataFrame) -> pl.DataFrame:
    """The metrics worth a column, known and widespread ones first, each with a name that SQL needs no quotes for."""
    metrics = (
        series.group_by("metric", "quantity", "known")
        .len()
        .filter(pl.len().over("quantity") <= MAX_VARIANTS)
        .sort("known", "len", "metric", descending=[True, True, False])
    )
    stems = pl.Series("stem", [folded(metric) for metric in metrics["metric"]], pl.String)
    return metrics.select("metric", stems).unique("stem", keep="first", maintain_order=True).head(MAX_METRICS)


def _statistics(experiment: Experiment, series: pl.DataFrame) -> pl.DataFrame:
    value, weight = pl.col("value"), pl.col("interval_seconds").fill_null(1)
    bridged = pl.col("time").diff().dt.total_microseconds() <= pl.col("staleness_seconds") * 1e6
    step = pl.when((pl.col("series").diff() == 0) & bridged).then(value.diff().abs())
    return (
        experiment.readings(series, "staleness_seconds")
        .select("series", value, step=step, weight=weight, amount=value * weight)
        .group_by("series")
        .agg(
            mean=pl.col("amount").sum() / pl.col("weight").sum(),
            sd=value.std(),
            step_mean=pl.col("step").mean(),
            step_sd=pl.col("step").std(),
        )
        # Sums made in parallel differ in their last digits from run to run.
        .with_columns(pl.col(STATISTICS).round_sig_figs(10))
    )
