"""Ways to run the product in a test."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import dagster as dg
import msgspec
import polars as pl
import pytest

from telemetry_assets.analyses.registry import ANALYSES, CHECKS
from telemetry_assets.analyses.shared.base import Result
from telemetry_assets.defs.execute import QUIET
from telemetry_assets.defs.experiment_run import READ_SOURCE_TAG
from telemetry_assets.defs.io_manager import load as load_asset
from telemetry_assets.defs.jobs import ASSETS, JOB, experiment_definitions, resources
from telemetry_assets.errors import TelemetryError
from telemetry_assets.ingest.registration import claimed
from telemetry_assets.schemas.checks import CheckResult
from telemetry_assets.schemas.tables import SUMMARY_TABLES
from telemetry_assets.storage import files, records
from telemetry_assets.storage.code_versions import code_version
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.tables import open_experiment
from telemetry_assets.storage.warehouse import write_table

CHECKOUT = Path(__file__).parent.parent
DATA = Path(os.environ.get("TELEMETRY_TEST_DATA", CHECKOUT.parent / "shared" / "data"))
_HOMES = Path(tempfile.mkdtemp(prefix="telemetry-tests-"))
atexit.register(shutil.rmtree, _HOMES, ignore_errors=True)


def public(name):
    """Other people's data, which is not part of the repository."""
    path = DATA / "public" / name
    if not path.exists():
        pytest.skip(
            f"the public data set {name} is absent; set TELEMETRY_TEST_DATA to a folder that holds public/{name}"
        )
    return path


def recorded(name):
    for folder in (CHECKOUT / "telemetry_assets" / "examples", DATA / "recorded"):
        if (folder / name).exists():
            return folder / name
    pytest.skip(f"the recording {name} is absent")


class Analysed:
    """An experiment that has been through some of its assets."""

    def __init__(self, home, name):
        self.home, self.name = home, name
        self.experiment = open_experiment(home, name)

    def table(self, name) -> pl.DataFrame:
        return self.experiment.table(name)

    @property
    def findings(self):
        return self.table("findings")

    def check(self, name):
        """A check's result, or None where it did not apply."""
        for row in self.table("checks").filter(name=name).to_dicts():
            return CheckResult(name, row["passed"], row["detail"], tuple(json.loads(row["offenders"])))
        assert name in CHECKS
        return None

    def result(self, analysis):
        """The findings, measures and blocks of an analysis."""
        return msgspec.json.decode(load_asset(self.home, f"{analysis}_result", self.name), type=Result)

    @property
    def warnings(self):
        return set(self.table("checks").filter(~pl.col("passed"))["name"])

    def report(self):
        materialize(self.home, self.name, frozenset(["report"]))
        return Path(self.home.report(self.name).path)


@cache
def _job(assets):
    job = experiment_definitions(Home(_HOMES)).resolve_job_def(JOB)
    return job.get_subset(asset_selection=set(map(dg.AssetKey, assets)), asset_check_selection=set())


@cache
def instance_without_history():
    """It keeps only how each run ended. Writing the history is more than half of a small run's time."""
    instance = dg.DagsterInstance.ephemeral()
    store, endings = instance.handle_new_event, ("STEP_FAILURE", "PIPELINE_FAILURE", "PIPELINE_SUCCESS")

    def handle_new_event(event, **options):
        if event.dagster_event and event.dagster_event.event_type_value in endings:
            store(event, **options)

    def add_dynamic_partitions(_, keys):
        instance.partitions = keys

    instance.handle_new_event, instance.add_dynamic_partitions = handle_new_event, add_dynamic_partitions
    instance.add_run_tags = instance.get_latest_data_version_record = lambda *_, **__: None
    instance.get_runs = instance.get_asset_records = lambda *_, **__: []
    instance.fetch_observations = lambda *_, **__: dg.EventRecordsResult([], "", False)
    instance.has_dynamic_partition = lambda *_, **__: True
    instance.get_dynamic_partitions = lambda *_, **__: instance.partitions
    return instance


def materialize(home, name, assets):
    """Run some of the product's own assets. With no checks selected, an error in an analysis fails its step."""
    (instance := instance_without_history()).add_dynamic_partitions("experiments", [name])
    result = _job(assets).execute_in_process(
        QUIET,
        instance,
        name,
        raise_on_error=False,
        tags={READ_SOURCE_TAG: "true"},
        resources=resources(home),
    )
    for event in result.get_step_failure_events():
        error = event.step_failure_data.error
        if error.cause or error.cls_name != "Failure":
            raise AssertionError(error.to_string())
        raise TelemetryError(error.message.partition(": ")[2].strip())


@cache
def _assets_for(analyses):
    """The input tables, the signals, the grid, some analyses with those that they read, and the summary."""
    assert set(analyses) <= {analysis.name for analysis in ANALYSES}, f"no such analysis among {analyses}"
    wanted = dg.AssetSelection.assets(
        "aligned_grid", "signals_result", *(f"{name}_result" for name in analyses)
    )
    upstream = wanted.upstream().resolve(ASSETS, allow_missing=True)
    keys = {key.to_user_string() for step in ASSETS if step.keys & upstream for key in step.keys}
    return frozenset({*keys, *(table.name for table in SUMMARY_TABLES)})


def _run(path, analyses, settings, home, name):
    home = home if isinstance(home, Home) else Home(home or tempfile.mkdtemp(dir=_HOMES))
    with claimed(home, Path(path).resolve(), name, settings or {}, replace=True) as name:
        materialize(home, name, _assets_for(analyses))
    return Analysed(home, name)


def analyse(path, *names, settings=None, home=None, name=None):
    """Run the named analyses, or all of them, and let any error in one through."""
    return _run(path, names or tuple(analysis.name for analysis in ANALYSES), settings, home, name)


def load(path, settings=None, home=None, name=None):
    """Run as far as the grid."""
    return _run(path, (), settings, home, name)


def store(home, name, table, rows):
    """Put rows into a table as if a run had, for tests of what reads them."""
    with files.replacing(home.warehouse.path(table.name, name)) as file:
        write_table(file, table, name, rows, "any")
    made = records.Provenance("any", "telemetry_assets.words", code_version("telemetry_assets.words"))
    with records.editing(home, name) as record:
        record.status, record.expected = "complete", [table.name]
        record.assets = {table.name: made, "raw_scrapes": made}


def command(home, *arguments):
    return [sys.executable, "-m", "telemetry_assets", "--home", str(home), *map(str, arguments)]


def telemetry(home, *arguments, **options):
    """The command line, in a process of its own."""
    return subprocess.run(
        command(home, *arguments), capture_output=True, text=True, check=False, **{"timeout": 600} | options
    )
