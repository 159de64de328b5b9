"""Each job's place under its node's roofline, and ClusterCockpit's classes of jobs that have whole nodes."""

import polars as pl

from telemetry_assets.schemas.jobs import NODE_TYPE
from telemetry_assets.storage.experiment import Experiment

MEMORY_BOUND_SHARE, UNDER_LOADED_PERCENT, MIN_SECONDS = 0.8, 85, 600
# A node's counters are a job's own only if it has the node to itself.
MEASURED = (
    (pl.col("flop_per_byte") > 0) & pl.col("exclusive").fill_null(True) & (pl.col("seconds") > MIN_SECONDS)
)

_GIGA = 1e9
_KIND = ("cluster", "hardware")
_PEAKS = pl.Struct(
    dict.fromkeys(_KIND, pl.String) | dict.fromkeys(("peak_flops", "peak_bandwidth"), pl.Float64)
)
# Stated peaks come from benchmarks, which a real job can pass by a little.
_MAX_OVER_PEAK = 1.2


def with_classes(experiment: Experiment, jobs: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The jobs with their intensity and class, and each kind of node with its peaks and whether they `fit`."""
    settings, flops, traffic = (
        experiment.settings.jobs,
        pl.col("flops_per_second"),
        pl.col("memory_bytes_per_second"),
    )
    jobs = jobs.with_columns(flop_per_byte=pl.when(traffic > 0).then(flops / traffic))
    records = experiment.scan("records").filter(kind=NODE_TYPE).collect()
    stated = records["fields"].str.json_decode(_PEAKS).struct.unnest().unique(_KIND)
    given = {"peak_flops": settings.peak_gflops, "peak_bandwidth": settings.peak_gb_per_second}
    over = (flops > _MAX_OVER_PEAK * pl.col("peak_flops")) | (
        traffic > _MAX_OVER_PEAK * pl.col("peak_bandwidth")
    )
    measured = (
        jobs.with_row_index("row")
        .filter(MEASURED)
        .join(stated, on=_KIND, how="left")
        .with_columns(pl.lit(peak * _GIGA).alias(name) for name, peak in given.items() if peak)
        .with_columns(over=over.fill_null(False))
        # A few jobs above the roof have broken counters. Many mean that the roof is another machine's.
        .with_columns(fit=pl.col("over").mean().over(_KIND) < 0.25)
    )
    roofed = pl.col("fit") & ~pl.col("over") & pl.col("peak_bandwidth").is_not_null()
    label = (
        pl.when(roofed & (traffic > MEMORY_BOUND_SHARE * pl.col("peak_bandwidth")))
        .then(pl.lit("memory_bound"))
        .when(pl.col("cpu_percent") < UNDER_LOADED_PERCENT, pl.col("gpus").fill_null(0) == 0)
        .then(pl.lit("under_loaded"))
        .when(roofed)
        .then(pl.lit("normal"))
    )
    classes = pl.repeat(None, jobs.height, dtype=pl.String, eager=True)
    if measured.height:
        classes = classes.scatter(measured["row"], measured.select(label).to_series())
    roofs = measured.select(*_KIND, *given, "fit").unique().sort(_KIND)
    return jobs.with_columns(performance_class=classes), roofs
