"""Write a trace in the pod-trace layout, marked as simulated."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.trace import Trace
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.catalogue.pods import MEBIBYTE
from telemetry_assets.storage.inputs import SETTINGS_FILE

Naming = Literal["older", "newer"]

SETTINGS = 'simulated = true\ntimezone = "UTC"\n'
_DIGITS = 7
# A metric's older name, its newer name, and the size of the file's unit in the metric's.
_FILES: dict[str, tuple[str, str, float]] = {
    names.CPU: ("cpu_usage", "pod_cpu_usage", 1),
    names.MEMORY: ("memory_usage", "pod_memory_bytes", 1),
    names.CPU_PRESSURE: ("cpu_psi", "pod_psi_cpu", 100),
    names.MEMORY_PRESSURE: ("memory_psi", "pod_psi_memory", 100),
    names.IO_PRESSURE: ("io_psi", "pod_psi_io", 100),
    names.LATENCY: ("inference_latency_avg", "pod_latency_avg", 1),
    names.SERVICE_LATENCY: ("inference_latency_avg", "pod_latency_avg", 1),
    names.POD_THROUGHPUT: ("pod_throughput", "pod_throughput", 1),
    names.THROUGHPUT: ("inference_throughput", "app_throughput", 1),
    names.INFERENCES: ("inference_total", "inference_total", 1),
    **{
        metric: (f"inference_latency_p{100 * share:.0f}", f"app_latency_p{100 * share:.0f}", 1)
        for metric, share in names.PERCENTILES.items()
    },
    names.GPU_BUSY: ("gpu_utilization", "gpu_utilization", 1),
    names.GPU_MEMORY: ("gpu_memory", "gpu_memory_used", MEBIBYTE),
    names.GPU_MEMORY_TOTAL: ("gpu_memory_total", "gpu_memory_total", MEBIBYTE),
    names.GPU_POWER: ("gpu_power", "gpu_power_watts", 1),
    names.GPU_TEMPERATURE: ("gpu_temperature", "gpu_temperature", 1),
    names.NODE_BUSY: ("node_cpu_usage", "node_cpu_usage", 100),
    names.NODE_MEMORY_USED: ("node_memory_used_percent", "node_memory_used_percent", 100),
    **{
        f"node_{of}_pressure_percent": (f"node_psi_{of}", f"node_psi_{of}", 100)
        for of in ("cpu", "memory", "io")
    },
}


def naming_of(sources: Sequence[str]) -> Naming:
    """The set of names that some raw series follow; for anything but older traces, the newer."""
    older = {old for old, new, _ in _FILES.values() if old != new}
    return "older" if older & set(sources) else "newer"


def _rows(
    trace: Trace, metric: str, gpus: Sequence[Mapping[str, str]]
) -> tuple[pl.DataFrame | None, np.ndarray]:
    """The labels of a metric's series, and their values. Several GPUs divide a sum evenly."""
    if metric in trace.own:
        return pl.DataFrame({"pod": trace.pods}), trace.own[metric]
    values = trace.shared[metric][None]
    if metric not in names.GPU or not gpus:
        return None, values
    share = len(gpus) if CATALOGUE[metric].adds == "sum" else 1
    return pl.DataFrame(list(gpus)), np.repeat(values / share, len(gpus), axis=0)


def write_trace(
    folder: Path,
    trace: Trace,
    naming: Naming,
    gpus: Sequence[Mapping[str, str]] = (),
    notes: Sequence[str] = (),
) -> Path:
    """Write one trial, and the settings that mark its experiment. `gpus` holds the labels of each card."""
    # A workload's name comes from data, and must not lead out of the folder.
    workload = re.sub(r"[^\w.-]+", "-", trace.workload).strip(".-")[:100] or "workload"
    trial = folder / f"{workload}_r{trace.replicas}"
    trial.mkdir(parents=True, exist_ok=True)
    times = pl.Series(trace.times).cast(pl.Datetime("us"))
    start, end = times[0], times[-1]
    stamp = f"{start:%Y%m%d_%H%M%S}"
    spelled = times.dt.strftime("%Y-%m-%d %H:%M:%S%.3f")
    for metric in (*trace.own, *trace.shared):
        older, newer, unit = _FILES.get(metric, (metric, metric, 1))
        labels, values = _rows(trace, metric, gpus)
        step, row = np.nonzero(np.isfinite(values.T))
        frame = pl.DataFrame(
            {"timestamp": spelled[step], "value": pl.Series(values[row, step] / unit).round_sig_figs(_DIGITS)}
        )
        frame = frame if labels is None else frame.hstack(labels[row])
        frame.write_csv(trial / f"{trial.name}_{older if naming == 'older' else newer}_{stamp}.csv")
    facts = [
        f"Workload: {workload}",
        f"Replicas: {trace.replicas}",
        f"Start: {start.isoformat()}",
        f"End: {end.isoformat()}",
        f"Duration: {(end - start).total_seconds():.0f}s",
        "Simulated: true",
        *(f"Note: {note}" for note in notes),
    ]
    (trial / f"{trial.name}_{stamp}_timestamps.txt").write_text("\n".join(facts) + "\n", encoding="utf-8")
    (folder / SETTINGS_FILE).write_text(SETTINGS, encoding="utf-8")
    return trial
