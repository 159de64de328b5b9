"""Runs on a cluster: what Dagster needs to be told, and how a lost worker is noticed.

A worker takes a whole run and executes it in process, as one machine would. It holds a lock in the run's name
meanwhile, so a run that is unfinished while its lock is free has lost its worker.
"""

from importlib.util import find_spec
from typing import Any

import dagster as dg

from telemetry_assets.errors import TelemetryError
from telemetry_assets.settings.cluster import MISSING_EXTRA, ClusterServers, with_redis_password
from telemetry_assets.storage import locks
from telemetry_assets.storage.home import Home

WORKER_TAG = "telemetry/worker"

# Dagster's default of three minutes would fail the runs that wait for a busy worker.
_LONGEST_WAIT_SECONDS = 6 * 3600


def instance_settings(cluster: ClusterServers) -> dict[str, Any]:
    url = f"postgresql+psycopg2://{cluster.postgres.partition('://')[2]}"
    launcher = {"module": "telemetry_assets.defs.deployment.launcher", "class": "WorkerLauncher"}
    return {
        "storage": {"postgres": {"postgres_url": url}},
        "run_launcher": launcher | {"config": {"broker": cluster.redis, "backend": None}},
        "concurrency": {"runs": {"max_concurrent_runs": cluster.max_runs}},
        "run_monitoring": {"start_timeout_seconds": _LONGEST_WAIT_SECONDS},
    }


def require_servers(cluster: ClusterServers) -> None:
    """Name a server that is not there. Dagster and Celery would retry in silence, and end in a traceback."""
    if not all(map(find_spec, ("dagster_celery", "dagster_postgres", "redis"))):
        raise TelemetryError(MISSING_EXTRA)
    import redis

    locks.connect(cluster).close()
    try:
        with redis.Redis.from_url(with_redis_password(cluster.redis), socket_connect_timeout=10) as broker:
            broker.ping()
    except redis.RedisError as error:
        raise TelemetryError(
            f"Cannot use Redis at {cluster.redis}: {error} Check cluster.redis and TELEMETRY_REDIS_PASSWORD."
        ) from None


def run_lock(run_id: str) -> str:
    # No experiment's name has a slash.
    return f"run/{run_id}"


def has_lost_worker(instance: dg.DagsterInstance, home: Home, run: dg.DagsterRun) -> bool:
    if WORKER_TAG not in run.tags or locks.is_held(home, run_lock(run.run_id)):
        return False
    # The run may have ended well since it was read.
    now = instance.get_run_by_id(run.run_id)
    return now is not None and not now.is_finished
