import re
import time
from datetime import UTC, datetime

import dagster as dg
import pytest
import yaml

import telemetry_assets
from telemetry_assets.analyses.registry import ASSETS, TABLES
from telemetry_assets.defs import metadata
from telemetry_assets.defs.deployment.instance import SETTINGS, open_instance
from telemetry_assets.defs.deployment.processes import PROCESS_TAG, process_mark
from telemetry_assets.defs.execute import runner
from telemetry_assets.defs.partitions import PARTITION_TAG
from telemetry_assets.storage import records
from telemetry_assets_tests import support
from telemetry_assets_tests.samples import meter, write

pytestmark = [pytest.mark.slow, pytest.mark.history]


@pytest.fixture
def defs(home):
    return telemetry_assets.dagster_definitions(home=home.root)


@pytest.fixture
def instance(home):
    with open_instance(home) as instance:
        yield instance


@pytest.fixture
def tick(defs, instance, monkeypatch):
    """Evaluate the landing sensor ten seconds after the last time, and give the experiments that it runs."""
    sensor, repository = defs.resolve_sensor_def("landing_sensor"), defs.get_repository_def()
    memory = {"cursor": None, "ahead": 0}
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + memory["ahead"])

    def tick():
        memory["ahead"] += 10
        with dg.build_sensor_context(
            instance, memory["cursor"], repository_def=repository, instance_ref=instance.get_ref()
        ) as context:
            result = sensor.evaluate_tick(context)
        memory["cursor"] = result.cursor
        for request in result.dynamic_partitions_requests:
            instance.add_dynamic_partitions(request.partitions_def_name, list(request.partition_keys))
        return [request.partition_key for request in result.run_requests]

    return tick


def test_the_graph_explains_itself(defs):
    dg.Definitions.validate_loadable(defs)
    specs = {spec.key.to_user_string(): spec for spec in defs.resolve_all_asset_specs()}
    assert set(specs) == {*ASSETS, "prometheus_windows", "landing", "overview"}
    assert all(spec.description and spec.group_name != "default" for spec in specs.values())
    assert all(specs[name].code_version and specs[name].partitions_def for name in ASSETS)
    assert all(each.description for each in (*defs.jobs, *defs.sensors, *defs.schedules))
    assert {"ingest", "signals", "features", "classifier", "results"} <= {
        spec.group_name for spec in specs.values()
    }
    assert all(
        column.description
        for name in TABLES
        for column in specs[name].metadata["dagster/column_schema"].columns
    )


def test_private_dagster_imports_are_in_deployment_alone():
    package = support.CHECKOUT / "telemetry_assets"
    private = re.compile(r"^\s*(from|import) dagster\w*\._", re.MULTILINE)
    folders = {path.parent for path in package.rglob("*.py") if private.search(path.read_text("utf-8"))}
    assert folders == {package / "defs" / "deployment"}


def test_the_checkouts_instance_settings_are_the_homes_and_report_no_usage():
    assert yaml.safe_load((support.CHECKOUT / "dagster.yaml").read_text()) == SETTINGS
    assert SETTINGS["telemetry"] == {"enabled": False}


def test_the_sensor_runs_what_has_landed_and_settled_and_runs_it_again_on_a_change(home, tick):
    folder = meter(home.root / "landing" / "site")
    write(home.root / "landing" / "odd...name" / "experiment.toml", "not = [toml")
    assert tick() == []
    meter(folder, rows=13)
    assert [tick(), tick(), tick()] == [["odd_name"], ["site"], []]
    write(folder / "experiment.toml", 'grid.step = "5s"')
    assert [tick(), tick(), tick()] == [[], ["site"], []]


def test_a_sensor_that_lost_its_cursor_does_not_repeat_finished_work(home, instance, tick):
    support.load(meter(home.root / "landing" / "site"), home=home).report()
    instance.add_dynamic_partitions("experiments", ["site"])
    assert [tick(), tick()] == [[], []]


def test_the_sensor_ends_a_killed_run_and_tries_it_again_but_not_for_ever(home, instance, defs, tick):
    meter(home.root / "landing" / "site")
    assert [tick(), tick()] == [[], ["site"]]
    job, requested = defs.resolve_job_def("run_experiment"), []
    for _ in range(3):
        with records.editing(home, "site") as record:
            record.status = "started"
        tags = {PARTITION_TAG: "site", PROCESS_TAG: f"{process_mark()}0"}
        run = instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags=tags)
        requested.append(tick())
        assert instance.get_run_by_id(run.run_id).status == dg.DagsterRunStatus.FAILURE
    assert requested == [["site"], ["site"], []]


def test_the_nightly_schedule_runs_only_what_is_missing_or_out_of_date(tmp_path, home, instance, defs):
    for name in ("current", "changed", "lost_a_table", "gone"):
        support.analyse(meter(home.root / "landing" / name), home=home).report()
    meter(home.root / "landing" / "new"), meter(home.root / "landing" / "changed", rows=13)
    home.warehouse.path("signals", "lost_a_table").unlink()
    (home.root / "landing" / "gone").rename(tmp_path / "elsewhere")
    context = dg.build_schedule_context(instance, datetime.now(UTC), repository_def=defs.get_repository_def())
    with context:
        requests = defs.resolve_schedule_def("nightly_schedule").evaluate_tick(context).run_requests
    assert [request.partition_key for request in requests] == ["changed", "lost_a_table", "new"]


def test_a_run_leaves_metadata_and_checks_for_its_own_partition(home, instance):
    write(meter(home.root / "landing" / "suspect") / "bad.json", '{"status":"error","error":"timed out"}')
    meter(home.root / "landing" / "clean")
    with runner(home) as run:
        run("suspect"), run("clean")

    def shown(asset):
        return instance.get_latest_materialization_event(dg.AssetKey(asset)).asset_materialization.metadata

    assert shown("signals")["dagster/row_count"].value == 24
    assert "node1" in shown("signals")["preview"].value
    assert all(
        {"dagster/row_count", "dagster/column_schema", "preview"} <= set(shown(name)) for name in TABLES
    )
    assert "START" in shown("render_tasks")["did not apply"].value
    assert shown("report")["report"].value.endswith("/clean/report.html")
    history = instance.event_log_storage.get_asset_check_execution_history(
        dg.AssetCheckKey(dg.AssetKey("files"), "skipped_files"), 5
    )
    results = {record.partition: record.evaluation for record in history}
    assert {name: result.passed for name, result in results.items()} == {"suspect": False, "clean": True}
    assert "bad.json" in results["suspect"].metadata["offenders"].value
    assert results["suspect"].metadata["what to do"].value


def test_data_stays_text_in_markdown():
    assert metadata.as_text("![x](http://h/p) <b>\n| #") == r"\!\[x\]\(http\://h/p\) \<b\> \| \#"
