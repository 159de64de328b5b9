"""Pod traces as plain arrays for training a model."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from telemetry_assets.analyses.pods import names
from telemetry_assets.analyses.pods.tables import statistics
from telemetry_assets.analyses.pods.trace import Trace
from telemetry_assets.catalogue.metrics import CATALOGUE

PARTS = TRAIN, VALIDATION, TEST = ("train", "validation", "test")


def split_trials(traces: list[Trace], validation: float, test: float, seed: int) -> dict[str, str]:
    """Give each whole trial to one part. Every workload keeps a trial to train on."""
    workloads = defaultdict(set)
    for trace in traces:
        workloads[trace.trial].add(trace.workload)
    strata = defaultdict(list)
    for trial in sorted(workloads):
        strata[tuple(sorted(workloads[trial]))].append(trial)
    random = np.random.default_rng(seed)
    parts: dict[str, str] = {}
    for _, trials in sorted(strata.items()):
        held = []
        for part, share in ((TEST, test), (VALIDATION, validation)):
            held += [part] * max(1, round(share * len(trials))) if share else []
        labels = held[: len(trials) - 1] + [TRAIN] * len(trials)
        parts |= zip(random.permutation(trials).tolist(), labels, strict=False)
    return parts


def _scaler(values: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
    """A constant metric gets a scale of 1, so that scaling it gives zeros and not NaN."""
    each = [statistics(values[:, :, metric].astype(float).ravel()) for metric in range(values.shape[2])]
    found = {name: np.array([one[name] for one in each]) for name in each[0]}
    return {
        "scaler_mean": np.nan_to_num(found["mean"]),
        "scaler_scale": np.where(found["max"] > found["min"], found["sd"], 1.0),
        "scaler_min": found["min"],
        "scaler_max": found["max"],
    }


def training_arrays(traces: list[Trace], parts: dict[str, str], simulated: bool) -> dict[str, NDArray[Any]]:
    """Each pod gets a copy of the metrics that it shares, for the steps in which it was alive."""
    metrics = [m for m in names.MEASURED if any(m in trace.own or m in trace.shared for trace in traces)]
    of_pod = [trace for trace in traces for _ in trace.pods]
    steps = max(len(trace.times) for trace in traces)
    values = np.full((len(of_pod), steps, len(metrics)), np.nan, np.float32)
    alive = np.zeros(values.shape[:2], np.int32)
    first = 0
    for trace in traces:
        block = np.s_[first : first + len(trace.pods), : len(trace.times)]
        for index, metric in enumerate(metrics):
            values[(*block, index)] = trace.per_pod(metric)
        alive[block] = trace.counts
        first += len(trace.pods)
    split = np.array([parts[trace.trial] for trace in of_pod])
    return {
        "values": values,
        "mask": np.isfinite(values),
        "metrics": np.array(metrics),
        "units": np.array([CATALOGUE[metric].unit for metric in metrics]),
        "shared": np.array([metric not in names.OWN for metric in metrics]),
        "pod": np.array([pod for trace in traces for pod in trace.pods]),
        "trial": np.array([trace.trial for trace in of_pod]),
        "workload": np.array([trace.workload for trace in of_pod]),
        "replicas": np.array([count for trace in traces for count in trace.usual_counts]),
        "pods_alive": alive,
        "start": np.array([trace.times[0] for trace in of_pod], "datetime64[us]"),
        "step_seconds": np.array([trace.step_seconds for trace in of_pod]),
        "simulated": np.array([simulated or trace.simulated for trace in of_pod]),
        "split": split,
        **_scaler(values[split == TRAIN]),
    }
