"""The measures by which two renders are compared."""

import math

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.display import HOUR
from telemetry_assets.analyses.render.totals import Render
from telemetry_assets.analyses.shared.base import Measure

_MAX_PHASES = 12
# With fewer hosts than this, their scatter says little, and the tasks are taken as independent.
_MIN_HOSTS = 5


def measures(work: Render) -> list[Measure]:
    log, idle, tasks, makespans = work.log, work.idle, work.tasks, work.makespans
    error = float(makespans.std(ddof=1)) / math.sqrt(len(makespans)) if len(makespans) > 1 else None
    lengths = log.with_task(log.phases, "worker")
    found = [
        Measure("makespan_seconds", "Makespan", float(makespans.mean()), "s", error, len(makespans), "lower"),
        Measure(
            "host_hours", "Host time", idle.host_seconds / HOUR, "host-hours", better="lower", total=True
        ),
        _mean("task_seconds", "Mean task", "s", tasks, "seconds"),
        _mean("task_joules", "GPU energy per measured task", "J", tasks, "joules"),
        _mean(
            "task_gap_seconds", "Mean gap between tasks", "s", log.with_task(idle.gaps, "worker"), "seconds"
        ),
        *(
            _mean("phase_seconds", "Mean phase", "s", lengths.filter(phase=phase), "seconds", phase)
            for phase in work.phases["phase"].head(_MAX_PHASES)
        ),
    ]
    return [measure for measure in found if measure]


def _mean(
    name: str, label: str, unit: str, frame: pl.DataFrame, column: str, subject: str = ""
) -> Measure | None:
    """The mean over tasks. Tasks of one host are alike, so its error is clustered by host if that is larger."""
    known = frame.select("worker", value=column).drop_nulls()
    if known.is_empty():
        return None
    mean = float(known["value"].to_numpy().mean())
    deviations = known["value"].to_numpy() - mean
    worker = np.unique(known["worker"].to_numpy(), return_inverse=True)[1]
    estimates = [
        (math.sqrt((sums**2).sum() * len(sums) / (len(sums) - 1)) / known.height, len(sums))
        for sums, minimum in ((deviations, 2), (np.bincount(worker, deviations), _MIN_HOSTS))
        if len(sums) >= minimum
    ]
    error, units = max(estimates, default=(None, 1))
    return Measure(name, label, mean, unit, error, units, "lower", subject)
