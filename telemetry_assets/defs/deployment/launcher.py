"""Both ends of the Celery queue: the launcher that sends a run, and the worker that takes it."""

import os
import socket
import warnings
from typing import Any

import celery
import dagster as dg
from dagster._grpc.types import ExecuteRunArgs
from dagster._serdes import unpack_value
from dagster._utils.interrupts import capture_interrupts
from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.tasks import create_execute_job_task

from telemetry_assets.defs.deployment.instance import open_instance
from telemetry_assets.defs.deployment.workers import WORKER_TAG, run_lock
from telemetry_assets.settings.cluster import with_redis_password
from telemetry_assets.storage import locks
from telemetry_assets.storage.home import Home

_WORKER_SETTINGS = {
    # A new process for each run returns all of its memory.
    "worker_max_tasks_per_child": 1,
    # A busy worker must not hold a run that an idle one could take.
    "worker_disable_prefetch": True,
    "worker_prefetch_multiplier": 1,
    "worker_redirect_stdouts": False,
    "worker_proc_alive_timeout": 60,
    "broker_connection_max_retries": None,
}

# dagster-celery declares its task anew, and alike, for each run that it sends.
warnings.filterwarnings("ignore", "Task name 'execute_job' is already registered")


class WorkerLauncher(CeleryRunLauncher):
    def app_args(self) -> dict[str, Any]:
        return super().app_args() | {"broker": with_redis_password(self.broker)}

    @property
    def supports_check_run_worker_health(self) -> bool:
        """Celery says "started" for ever of a task whose machine has died, so the run's lock is asked instead."""
        return False

    def terminate(self, run_id: str) -> bool:
        run = self._instance.get_run_by_id(run_id)
        if run is None or run.is_finished:
            return False
        self._instance.report_run_canceling(run)
        if WORKER_TAG in run.tags:
            return bool(super().terminate(run_id))
        self._instance.report_run_canceled(run)
        return True


def work(home: Home, slots: int) -> None:
    """Take runs, `slots` at a time, until the process is told to stop."""
    with open_instance(home) as instance:
        launcher = instance.run_launcher
        assert isinstance(launcher, WorkerLauncher)
        app = launcher.celery
    # A run loads the definitions and the instance of this machine's home, wherever it was launched.
    os.environ.update(TELEMETRY_HOME=str(home.root), DAGSTER_HOME=str(home.dagster))
    name = f"{os.getpid()}@{socket.gethostname()}"

    class LockedRun(celery.Task):
        def __call__(self, execute_job_args_packed: dict[str, Any]) -> Any:
            run_id = unpack_value(execute_job_args_packed, ExecuteRunArgs).run_id
            with (
                locks.holding(home, run_lock(run_id)),
                capture_interrupts(),
                dg.DagsterInstance.get() as instance,
            ):
                run = instance.get_run_by_id(run_id)
                # It was cancelled while it waited, or the broker has sent it twice.
                if run is None or run.is_finished or WORKER_TAG in run.tags:
                    return None
                instance.add_run_tags(run_id, {WORKER_TAG: name})
                try:
                    return super().__call__(execute_job_args_packed)
                except Exception as error:
                    instance.report_run_failed(run, f"The worker {name} could not start the run: {error}")
                    raise

    create_execute_job_task(app, base=LockedRun, shared=False)
    app.conf.update(_WORKER_SETTINGS)
    options = [
        f"--concurrency={slots}",
        f"--hostname={name}",
        "--loglevel=INFO",
        "--without-gossip",
        "--without-mingle",
    ]
    app.start(["--quiet", "worker", *options])
