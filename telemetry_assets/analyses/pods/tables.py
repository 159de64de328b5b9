"""The tables of the pod analysis."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.curves import Array
from telemetry_assets.analyses.pods.points import Workload
from telemetry_assets.analyses.pods.scaling import scaling_rows
from telemetry_assets.analyses.pods.sweeps import Sweep
from telemetry_assets.analyses.pods.trace import Trace, mean
from telemetry_assets.analyses.pods.work import Work
from telemetry_assets.analyses.shared.base import Outputs
from telemetry_assets.schemas.table import ENTITY, METRIC, TRIAL, Table, flag, integer, number, text

_WORKLOAD = text(
    "workload",
    "From the trial's or the pod's labels, else from the pod's name. Other labels in which its trials differ "
    "follow in brackets: `llm (batch=32)`.",
)
_REPLICAS = integer("replicas", "From the trial's label, else the number of the workload's pods alive.")

POD_FEATURES = Table(
    "pod_features",
    "One row per pod, from the steps in which it was alive. It inherits the metrics that it shares. "
    "A service whose pods are not known has one row.",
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

SWEEP_POINTS = Table(
    "sweep_points",
    "Each measured value of a setting that varies between a workload's trials, with repeats pooled.",
    (
        _WORKLOAD,
        text("setting", "`replicas`, or the trial label that varies, such as `batch`."),
        number("value", "The setting's value."),
        text("trials", "The trials that ran it, as a JSON array."),
        number("throughput_per_second", "Requests that all replicas finished each second."),
        number("tokens_per_second", "Tokens that all replicas generated each second."),
        number("latency_seconds", "The latency that `latency_statistic` names."),
        text(
            "latency_statistic", "`mean`, `p50`, `p95` or `p99` of requests, `inter_token` or `first_token`."
        ),
        number("latency_target_seconds", "The target that it is held to."),
        number("time_to_first_token_seconds", "The mean over requests."),
        number("inter_token_seconds", "The mean over tokens."),
        number("requests_waiting", "The mean length of one server's queue."),
        number("kv_cache_percent", "The mean share of the KV cache in use."),
        number("preemptions_per_second", "The mean rate of one server."),
        text("meter", "Whose energy is counted: `node`, `GPU` or `CPU`."),
        number("joules_per_request", "Mean power, idle draw included, over throughput."),
        number("joules_per_token", "The same per generated token."),
        number("cost_per_request", "Of its energy and its GPU time, as far as they have a price."),
        number("cost_per_token", "The same per generated token."),
        flag("knee", "True for the smallest value within 5% of the best throughput, in tokens where known."),
        flag("recommended", "True for the knee of the values that meet the latency target."),
    ),
    key=("workload", "setting", "value"),
)
_SWEPT_METRICS = (
    *(names.THROUGHPUT, names.TOKENS, names.FIRST_TOKEN, names.INTER_TOKEN),
    *(names.WAITING, names.KV_CACHE, names.PREEMPTIONS),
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
    if not trace.pods:
        trace = replace(trace, pods=[trace.family], alive=np.ones((1, len(trace.times)), bool))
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


def sweep_points(sweeps: list[Sweep]) -> pl.DataFrame:
    return SWEEP_POINTS.from_rows(
        {
            "workload": line.name,
            "setting": line.setting,
            "value": float(option.values[line.setting]),
            "trials": json.dumps(option.trials, ensure_ascii=False),
            **{metric.partition("_")[2]: option.mean(metric) for metric in _SWEPT_METRICS},
            "latency_seconds": sweep.latency(option),
            "latency_statistic": sweep.statistic,
            "latency_target_seconds": sweep.target,
            "meter": names.METERS.get(sweep.meter or ""),
            "joules_per_request": sweep.joules(option, names.THROUGHPUT),
            "joules_per_token": sweep.joules(option, names.TOKENS),
            "cost_per_request": sweep.cost(option, names.THROUGHPUT),
            "cost_per_token": sweep.cost(option, names.TOKENS),
            "knee": option is knee,
            "recommended": option is chosen,
        }
        for sweep in sweeps
        for line in sweep.lines
        for knee, chosen in [(sweep.knee_of(line.options), sweep.choose(line.options))]
        for option in line.options
    ).fill_nan(None)


def frames(work: Work) -> Outputs:
    features = [_features(trace) for workload in work.workloads for trace in workload.traces]
    return {
        POD_FEATURES.name: pl.concat([POD_FEATURES.empty(), *features], how="diagonal_relaxed"),
        POD_SUMMARY.name: _summary(work.workloads),
        POD_SCALING.name: POD_SCALING.from_rows(row for scaling in work.all for row in scaling_rows(scaling)),
        SWEEP_POINTS.name: sweep_points(work.sweeps),
    }
