"""Where the stored tables hold each measure by trial, and by host, pod or phase."""

from dataclasses import dataclass, field, replace

import polars as pl

from telemetry_assets.analyses.pods import names
from telemetry_assets.signals.clocks import seconds_between


@dataclass(frozen=True, eq=False)
class Source:
    """A measure is `amount / weight`, which are aggregates of one trial's rows or of one part's.

    total: whether the measure adds up over trials.
    additive: whether its parts add up to it, as those of a total do. Otherwise it is their weighted mean.
    approximate: the table gives only the proportions between trials, which are scaled to the stored measure.
    """

    table: str
    amount: pl.Expr
    weight: pl.Expr = field(default_factory=lambda: pl.lit(1))
    where: pl.Expr = field(default_factory=lambda: pl.lit(True))
    subject: pl.Expr = field(default_factory=lambda: pl.lit(""))
    total: bool = False
    additive: bool = False
    approximate: bool = False


def _mean(table: str, value: pl.Expr, weight: pl.Expr) -> Source:
    return Source(table, (value * weight).sum(), weight.filter(value.is_not_null()).sum())


def _metered(column: str) -> Source:
    return Source("energy_totals", pl.sum(column), where=pl.col("counted"), total=True)


def _per_task(column: str) -> Source:
    return Source("render_tasks", pl.sum(column), pl.count(column))


def _per_gpu(value: pl.Expr) -> Source:
    return replace(_mean("gpu_summary", value, pl.col("gpu_hours").fill_null(1)), approximate=True)


def _per_pod(value: pl.Expr) -> Source:
    plural = pl.when(pl.col("replicas") != 1).then(pl.lit("s")).otherwise(pl.lit(""))
    subject = pl.format("{} at {} replica{}", "workload", "replicas", plural)
    return replace(_mean("pod_features", value, pl.col("steps")), subject=subject, approximate=True)


def _per_request(power: str) -> Source:
    return _per_pod(pl.col(f"{power}_mean") / pl.col(f"{names.THROUGHPUT}_mean"))


_COVERED = pl.max("covered_seconds")
_HOST_SECONDS = pl.sum_horizontal("busy_seconds", "wait_seconds", "gap_seconds", "tail_seconds").sum()
_IDLE_SECONDS = pl.col("seconds").filter(pl.col("regime") == "idle").sum()

SOURCES = {
    "energy_joules": _metered("joules"),
    "carbon_grams": _metered("carbon_grams"),
    "energy_cost": _metered("cost"),
    "mean_power_watts": Source(
        "energy_totals", pl.sum("trial_watts") * _COVERED, _COVERED, pl.col("counted"), additive=True
    ),
    "makespan_seconds": Source("render_tasks", seconds_between(pl.min("start"), pl.max("stop"))),
    **{name: Source("workload_predictions", pl.mean(name)) for name in ("wall_seconds", "cpu_seconds")},
    "host_hours": Source("render_hosts", _HOST_SECONDS / 3600, total=True),
    "task_seconds": _per_task("seconds"),
    "task_joules": _per_task("joules"),
    "task_gap_seconds": Source(
        "render_hosts", pl.sum("gap_seconds"), (pl.col("tasks") - 1).clip(0).sum(), approximate=True
    ),
    "phase_seconds": replace(
        _mean("render_phases", pl.col("mean_seconds"), pl.col("tasks")), subject=pl.col("phase")
    ),
    "gpu_utilization_percent": _per_gpu(pl.col("utilization_percent")),
    "gpu_rfu_percent": _per_gpu(100 * pl.col("pif")),
    "gpu_gap_percent": _per_gpu(pl.col("gap_percent")),
    "allocated_idle_gpu_hours": Source("gpu_allocations", pl.sum("idle_gpu_hours"), total=True),
    "idle_time_percent": Source("regimes", 100 * _IDLE_SECONDS, pl.sum("seconds"), approximate=True),
    "latency_seconds": _per_pod(pl.coalesce(f"^({names.LATENCY}|{names.SERVICE_LATENCY})_mean$")),
    **{
        names.public_name(metric): _per_pod(pl.col(f"{metric}_mean"))
        for metric in (names.THROUGHPUT, names.TOKENS, *names.PERCENTILES)
    },
    "gpu_energy_per_request_joules": _per_request(names.GPU_POWER),
    "node_energy_per_request_joules": _per_request(names.NODE_POWER),
}

# Totals that have no source above. Each is divided by the number of its experiment's trials.
OTHER_TOTALS = ("incident_count", "job_cpu_hours", "job_gpu_hours")

_OWN_PHASE_SECONDS = Source("render_phases", pl.sum("own_seconds"), pl.max("tasks"), additive=True)

# What a change in a measure can be traced to: the word for a part, its column, and its source.
PARTS: dict[str, list[tuple[str, str, Source]]] = {
    name: [(noun, column, SOURCES[name])]
    for noun, column, measures in (
        ("host", "host", ("energy_joules", "mean_power_watts", "task_seconds", "task_joules")),
        ("host", "host", ("task_gap_seconds", "gpu_utilization_percent")),
        ("pod", "pod", ("allocated_idle_gpu_hours",)),
        ("pod", "entity", ("latency_seconds",)),
    )
    for name in measures
}
PARTS["energy_joules"].append(("pod", "pod", Source("pod_energy", pl.sum("joules"), total=True)))
PARTS["task_seconds"].append(("phase", "phase", _OWN_PHASE_SECONDS))
