"""The tables of the pod analysis."""

from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.curves import Array
from telemetry_assets.analyses.pods.points import Workload
from telemetry_assets.analyses.pods.scaling import Scalings, scaling_rows
from telemetry_assets.analyses.pods.trace import Trace, mean
from telemetry_assets.analyses.shared.base import Outputs
from telemetry_assets.schemas.table import ENTITY, METRIC, TRIAL, Table, flag, integer, number, text

_WORKLOAD = text("workload", "From the trial's or the pod's labels, else from the pod's name.")
_REPLICAS = integer("replicas", "From the trial's label, else the number of the workload's pods alive.")

POD_FEATURES = Table(
    "pod_features",
    "One row per pod, from the steps in which it was alive. It inherits the metrics that it shares.",
    (
        TRIAL,
        ENTITY,
        _WORKLOAD,
        _REPLICAS,
        integer("steps", "Steps in which the pod was alive."),
        number("alive_ratio", "Those steps as a part of all its workload's steps in the trial."),
    ),
    key=("trial", "entity"),
    further_columns="`<metric>_mean`, `_sd`, `_min` and `_max` of each metric.",
)

POD_SUMMARY = Table(
    "pod_summary",
    "Each metric by workload and replica count, over the steps in which every replica was alive.",
    (
        _WORKLOAD,
        _REPLICAS,
        METRIC,
        flag("shared", "True if the metric counts once per step, and false if once per pod and step."),
        integer("trials", "Trials that ran this count."),
        integer("pods", "Their pods."),
        integer("readings", "Values behind the statistics."),
        number("min", "The lowest value."),
        number("max", "The highest value."),
        number("mean", "The mean."),
        number("sd", "The standard deviation."),
        number("standard_error", "Of the mean, allowing for autocorrelation and for 1.5% between reruns."),
    ),
    key=("workload", "replicas", "metric"),
)

POD_SCALING = Table(
    "pod_scaling",
    "Measured and predicted means by replica count. With fewer than three counts nothing is predicted.",
    (
        _WORKLOAD,
        integer("replicas", "Each count up to twice the largest measured, and 50."),
        text(
            "metric",
            "`latency_seconds`, `latency_p95_seconds`, `throughput_per_second` of all pods together, "
            "`pod_cpu_cores` and `pod_memory_bytes` of one pod, `gpu_power_watts` or `platform_power_watts`.",
        ),
        number("observed", "The measured mean, where this count was run."),
        number("predicted", "The blend of the models."),
        number("low", "The low end of the 90% interval for a new trial's mean."),
        number("high", "Its high end."),
        flag("extrapolated", "Whether the count lies outside those that the models were fitted on."),
    ),
    key=("workload", "metric", "replicas"),
)


def statistics(values: Array) -> dict[str, Array]:
    """Of each row, leaving out what is missing."""
    centre, present = mean(values, axis=-1), np.isfinite(values).sum(axis=-1)
    squares = np.nansum((values - centre[..., None]) ** 2, axis=-1)
    return {
        "mean": centre,
        "sd": np.sqrt(squares / np.where(present > 1, present - 1, np.nan)),
        "min": np.fmin.reduce(values, axis=-1),
        "max": np.fmax.reduce(values, axis=-1),
    }


def _features(trace: Trace) -> pl.DataFrame:
    columns: dict[str, Any] = {
        "trial": trace.trial,
        "entity": trace.pods,
        "workload": trace.workload,
        "replicas": trace.usual_counts,
        "steps": trace.alive.sum(axis=1),
        "alive_ratio": trace.alive.mean(axis=1),
    }
    for metric in names.MEASURED:
        if metric in trace.own or metric in trace.shared:
            found = statistics(trace.per_pod(metric))
            columns |= {f"{metric}_{name}": value for name, value in found.items()}
    return pl.DataFrame(columns)


def _summary(workloads: list[Workload]) -> pl.DataFrame:
    return POD_SUMMARY.from_rows(
        {
            "workload": workload.name,
            "replicas": point.replicas,
            "metric": metric,
            "shared": metric not in names.OWN,
            "trials": len(point.stays),
            "pods": point.pods,
            "readings": values.size,
            "standard_error": point.estimate(metric).standard_error,
            **{name: float(value) for name, value in statistics(values).items()},
        }
        for workload in workloads
        for point in workload.points
        for metric in names.MEASURED
        if metric in point.metrics and (values := point.readings(metric)).size
    ).fill_nan(None)


def frames(work: Scalings) -> Outputs:
    features = [_features(trace) for workload in work.workloads for trace in workload.traces if trace.pods]
    return {
        POD_FEATURES.name: pl.concat([POD_FEATURES.empty(), *features], how="diagonal_relaxed"),
        POD_SUMMARY.name: _summary(work.workloads),
        POD_SCALING.name: POD_SCALING.from_rows(row for scaling in work.all for row in scaling_rows(scaling)),
    }
