"""Pod data with a known answer: traces in memory, and files in the real formats."""

import json
from datetime import datetime, timedelta

import numpy as np

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.points import group_workloads
from telemetry_assets.analyses.pods.trace import Trace, mark_dead_pods

START = datetime(2026, 3, 2, 9)
EPOCH = 1_772_442_000


def trace(replicas, own, shared=None, steps=40, noise=0.0, seed=0, labelled=True):
    """Values may be numbers, or arrays that broadcast to pods x steps."""
    random = np.random.default_rng([seed, replicas])
    made = Trace(
        f"web_r{replicas}",
        "web",
        replicas if labelled else None,
        [f"web-{pod}" for pod in range(replicas)],
        np.arange(steps) * 5_000_000,
        5.0,
        {name: value * random.lognormal(0, noise, (replicas, steps)) for name, value in own.items()},
        {name: value * np.ones(steps) for name, value in (shared or {}).items()},
    )
    mark_dead_pods(made)
    if names.POD_THROUGHPUT in own:
        made.shared.setdefault(names.THROUGHPUT, made.total(names.POD_THROUGHPUT))
    return made


def workload(*traces):
    (grouped,) = group_workloads(list(traces))
    return grouped


def curve(counts, throughput, latency, **shared):
    """A workload with these means at these counts."""
    return workload(
        *(
            trace(
                int(count),
                {names.POD_THROUGHPUT: throughput[i] / count, names.LATENCY: latency[i]},
                {name: values[i] for name, values in shared.items()},
                steps=6,
            )
            for i, count in enumerate(counts)
        )
    )


def write_metric(folder, trial, metric, series, header=""):
    """`series` maps the text of a row's labels to its values; None leaves the row out."""
    (folder / trial).mkdir(parents=True, exist_ok=True)
    rows = [
        f"{START + timedelta(seconds=5 * step)},{value}{',' * bool(header)}{labels}"
        for labels, values in series.items()
        for step, value in enumerate(values)
        if value is not None
    ]
    text = "\n".join([f"timestamp,value{',' * bool(header)}{header}", *sorted(rows)]) + "\n"
    (folder / trial / f"{trial}_{metric}_20260302_090000.csv").write_text(text)


def write_reply(path, series):
    """A Prometheus range reply. Each series is its labels, its first step, and its values 5 s apart."""
    result = [
        {
            "metric": labels,
            "values": [[EPOCH + 5 * (first + i), str(value)] for i, value in enumerate(values)],
        }
        for labels, first, values in series
    ]
    path.write_text(json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}}))
