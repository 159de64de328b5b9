"""A job's use from series: its cgroups, the GPUs that it held, and the counters of its nodes."""

import polars as pl

from telemetry_assets.analyses.shared.holding import known_sum, weighted_mean
from telemetry_assets.analyses.shared.integrate import integrate_over, segments
from telemetry_assets.analyses.shared.machines import by_machine
from telemetry_assets.analyses.shared.stays import (
    FACTS,
    JOB_OF_SERIES,
    MACHINE,
    card_claims,
    slots,
    sums_during,
)
from telemetry_assets.signals.clocks import CLOCK, seconds_between
from telemetry_assets.storage.experiment import Experiment

ATTEMPT = ("trial", "cluster", "job", "start")
# The series that can say something about a job.
QUANTITIES = (
    *("job_cpu_cores", "job_allocated_cores", "job_memory_bytes", "gpu_job", "gpu_job_id"),
    *("gpu_utilization_percent", "node_flops_per_second"),
)

# With less of a stay covered, its mean may be that of its start-up alone.
_MIN_COVERAGE = 0.5
_IDLE_NODE_SHARE = 0.001
_MIN_NODES_TO_COMPARE = 4
_MEAN = pl.col("mean")


def jobs_of(stays: pl.DataFrame) -> pl.DataFrame:
    """Rows like those of `job_records`, for jobs that are known only by where they ran."""
    jobs = stays.group_by(ATTEMPT, maintain_order=True).agg(
        pl.first("name", "raw_job", "clock", *FACTS),
        pl.max("stop", "reported_joules"),
        *(known_sum(name).alias(name) for name in ("cpus", "gpus")),
        nodes=pl.n_unique("host"),
        node_list=pl.col("host").str.join(","),
    )
    return jobs.with_columns(seconds=seconds_between(pl.col("start"), pl.col("stop")))


def _series(experiment: Experiment, quantity: str) -> pl.DataFrame:
    return by_machine(experiment, experiment.find(quantity)).with_columns(CLOCK, id=JOB_OF_SERIES)


def _with_means(experiment: Experiment, windows: pl.DataFrame) -> pl.DataFrame:
    """The `windows` (series, start, stop) that are covered well enough, with their mean."""
    found = [windows.clear().with_columns(mean=pl.lit(None, pl.Float64))]
    for batch in experiment.batches(experiment.series.join(windows, on="series", how="semi")):
        stretches = segments(experiment.readings(batch, "staleness_seconds"))
        sums = integrate_over(stretches, windows.join(batch, on="series", how="semi"))
        covered = pl.col("covered_seconds")
        sums = sums.filter(covered >= _MIN_COVERAGE * pl.col("seconds"))
        found.append(sums.select(*windows.columns, mean=pl.col("amount") / covered))
    return pl.concat(found)


def _own(experiment: Experiment, stays: pl.DataFrame, quantity: str) -> pl.DataFrame:
    """The stays with their series of a quantity that names the job."""
    series = _series(experiment, quantity).select(*MACHINE, "id", "clock", "series", "max")
    return stays.join(series, on=(*MACHINE, "id", "clock"))


def _cgroups(experiment: Experiment, stays: pl.DataFrame) -> list[pl.DataFrame]:
    every_node = pl.len() == pl.first("hosts")
    held = _own(experiment, stays, "job_allocated_cores").select("stay", held="max")
    busy = _with_means(experiment, _own(experiment, stays, "job_cpu_cores")).join(held, on="stay", how="left")
    cores = pl.coalesce("held", "cpus")
    cpu = busy.group_by(ATTEMPT).agg(
        cpu_share=pl.when(every_node).then(_MEAN.sum() / known_sum(cores)),
        idle_nodes=pl.when(every_node).then((_IDLE_NODE_SHARE * cores > _MEAN).sum()),
    )
    peaks = (
        _own(experiment, stays, quantity)
        .group_by(ATTEMPT)
        .agg(pl.when(every_node).then(pl.sum("max")).alias(name))
        for quantity, name in (
            ("job_memory_bytes", "used_memory_bytes"),
            ("job_memory_limit_bytes", "memory_bytes"),
        )
    )
    return [cpu, *peaks]


def _gpus(experiment: Experiment, stays: pl.DataFrame, held: pl.DataFrame) -> pl.DataFrame:
    """Only cards that are certainly the job's count: those named for it, or all that it can have had."""
    cards = _series(experiment, "gpu_utilization_percent").unique((*MACHINE, "entity"), keep="first")
    claims = card_claims(stays, cards.select(*MACHINE, "entity"), held).filter(pl.col("weight") == 1)
    windows = stays.join(claims, on="stay").join(
        cards.select(*MACHINE, "entity", "clock", "series"), on=(*MACHINE, "entity", "clock")
    )
    return (
        _with_means(experiment, windows)
        .group_by(ATTEMPT)
        .agg(gpu_percent=weighted_mean("mean"), idle_gpus=(_MEAN == 0).sum(), cards=pl.len())
    )


def _counters(experiment: Experiment, stays: pl.DataFrame) -> list[pl.DataFrame]:
    """A node's counters are a job's only if no other job ran there meanwhile."""
    series = [_series(experiment, f"node_{name}_per_second") for name in ("flops", "memory_bandwidth_bytes")]
    claims = stays.join(series[0], on=MACHINE, how="semi").with_columns(
        series=pl.struct(MACHINE).hash(), weight=1
    )
    alone = sums_during(claims, slots(claims), shared=(pl.col("claimants") > 1).cast(pl.Int64)).filter(
        shared=0
    )
    flops, traffic = (
        _with_means(
            experiment,
            alone.drop("series").join(each.select(*MACHINE, "clock", "series"), on=(*MACHINE, "clock")),
        )
        for each in series
    )
    comparable = (pl.len() >= _MIN_NODES_TO_COMPARE) & (_MEAN.median() > 0)
    return [
        flops.group_by(ATTEMPT).agg(
            flops_per_second=_MEAN.mean(),
            slowest_node=pl.when(comparable).then(pl.col("host").sort_by(_MEAN).first()),
            slowest_node_percent=pl.when(comparable).then(100 * _MEAN.min() / _MEAN.median()),
        ),
        traffic.group_by(ATTEMPT).agg(memory_bytes_per_second=_MEAN.mean()),
    ]


def with_series(
    experiment: Experiment, jobs: pl.DataFrame, stays: pl.DataFrame, held: pl.DataFrame
) -> pl.DataFrame:
    """Fill in what the accounting lacks. A job's cgroups also see processes that Slurm's own figures miss."""
    stays = stays.with_columns(CLOCK, hosts=pl.len().over(ATTEMPT))
    seen = jobs.select(ATTEMPT)
    for figures in (
        *_cgroups(experiment, stays),
        _gpus(experiment, stays, held),
        *_counters(experiment, stays),
    ):
        seen = seen.join(figures, on=ATTEMPT, how="left", nulls_equal=True, maintain_order="left")
    summarized = pl.col("usage_source").eq_missing("jobstats")
    used = pl.when(~summarized).then(seen["cpu_share"] * pl.col("cpus") * pl.col("seconds"))
    filled = ("memory_bytes", "used_memory_bytes", "gpu_percent", "idle_gpus", "idle_nodes")
    from_gpus = pl.when(seen["gpu_percent"].is_not_null()).then(pl.lit("series"))
    return jobs.with_columns(
        *(pl.coalesce(name, seen[name]) for name in (*filled, "flops_per_second", "memory_bytes_per_second")),
        seen["slowest_node"],
        seen["slowest_node_percent"],
        gpus=pl.when(pl.col("gpus") > 0).then("gpus").otherwise(pl.coalesce(seen["cards"], "gpus")),
        needed_memory_bytes=pl.coalesce("needed_memory_bytes", seen["used_memory_bytes"]),
        used_cpu_seconds=pl.coalesce(used, "used_cpu_seconds"),
        usage_source=pl.when(used.is_not_null())
        .then(pl.lit("series"))
        .otherwise(pl.coalesce("usage_source", from_gpus)),
    )
