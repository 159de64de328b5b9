"""The resource that gives each step its experiment, locked against other runs, and that experiment's settings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar, Self

import dagster as dg
from pydantic import Field, PrivateAttr

from telemetry_assets.analyses.registry import ASSETS
from telemetry_assets.defs.deployment.processes import PROCESS_TAG, end_dead_runs, process_mark
from telemetry_assets.defs.experiment_run import ExperimentRun
from telemetry_assets.defs.partitions import PARTITION_TAG
from telemetry_assets.storage import locks
from telemetry_assets.storage.home import Home

RESOURCE = "telemetry_job"
NO_PARTITION = (
    "This run names no single experiment, and assets and checks work on one at a time. Open the asset, press "
    "Materialize and choose an experiment: its checks run with it. For several, launch a backfill with one run each."
)

Progress = Callable[[str], None]


class ExperimentResource(dg.ConfigurableResource["ExperimentResource"]):
    """The run's experiment, which is locked against other runs for as long as this one lasts."""

    settings: dict[str, Any] = Field(
        default={},
        description="The keys of experiment.toml, such as {grid: {step: 30s}}. They are kept with the experiment.",
    )

    # These are not configuration: the Launchpad would copy one machine's home into a run for another.
    home: ClassVar[Home]
    progress: ClassVar[Progress]
    _run: ExperimentRun | None = PrivateAttr(None)

    @classmethod
    def of(cls, home: Home, progress: Progress = lambda _: None) -> Self:
        own = {
            "home": home,
            "progress": staticmethod(progress),
            "__doc__": cls.__doc__,
            "__module__": __name__,
        }
        return type(cls.__name__, (cls,), own)()

    @property
    def experiment(self) -> str | None:
        return self._run.name if self._run else None

    @property
    def run(self) -> ExperimentRun:
        assert self._run, "only the overview runs without an experiment"
        return self._run

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        instance, run, progress = context.instance, context.run, type(self).progress
        assert instance and run and context.log
        if not (name := run.tags.get(PARTITION_TAG)):
            selected = {key.to_user_string() for key in run.asset_selection or ()}
            if run.asset_check_selection or not selected or selected & set(ASSETS):
                context.log.error(NO_PARTITION)
                raise dg.Failure(NO_PARTITION, allow_retries=False)
            yield self
            return
        self.home.create()
        instance.add_run_tags(run.run_id, {PROCESS_TAG: process_mark()})
        if locks.is_held(self.home, name):
            progress("waiting for another run of this experiment")
        with locks.holding(self.home, name):
            end_dead_runs(instance, self.home)
            self._run = ExperimentRun(self.home, name, instance, run, self.settings, progress)
            try:
                yield self
            finally:
                # If the disk allows nothing more, the record already says that the run did not finish.
                with suppress(OSError):
                    self._run.finish()
                # Under an executor with one process per step, this one ends while the run goes on.
                with suppress(Exception):
                    instance.add_run_tags(run.run_id, {PROCESS_TAG: ""})
