"""Notice runs whose process has died, and end them."""

import socket

import dagster as dg
import psutil

from telemetry_assets.defs.alerts import notify, report_freshness
from telemetry_assets.defs.deployment.workers import has_lost_worker
from telemetry_assets.defs.partitions import PARTITION_TAG
from telemetry_assets.storage import records
from telemetry_assets.storage.home import Home

PROCESS_TAG = ".dagster/telemetry_process"  # The prefix hides it in the UI.

_UNFINISHED = [dg.DagsterRunStatus[name] for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
KILLED = "The run's process was killed before it finished."


def process_mark(pid: int | None = None) -> str:
    """Names a living process, so that a later one with the same id is not taken for it."""
    process = psutil.Process(pid)
    if process.status() == psutil.STATUS_ZOMBIE:
        raise psutil.ZombieProcess(process.pid)
    return f"{socket.gethostname()} {process.pid} {process.create_time() - psutil.boot_time():.0f}"


def _has_died(mark: str) -> bool:
    host, pid, _ = mark.rsplit(" ", 2)
    try:
        return host == socket.gethostname() and process_mark(int(pid)) != mark
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False


def end_dead_runs(instance: dg.DagsterInstance, home: Home) -> list[str]:
    """Fail the runs whose process is gone, and return their experiments."""
    names = []
    for run in instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)):
        mark = run.tags.get(PROCESS_TAG)
        if has_lost_worker(instance, home, run) if home.config.cluster else mark and _has_died(mark):
            instance.report_run_failed(run, KILLED)
            names.append(name := run.tags.get(PARTITION_TAG, ""))
            if name and records.read(home, name).status == "started":
                report_freshness(instance, run, KILLED)
                notify(home, name, "run_failed", {"run": KILLED})
    return names
