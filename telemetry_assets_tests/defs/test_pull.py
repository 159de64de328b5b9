"""The schedule, from its tick to a materialized partition, against a real Prometheus."""

import logging
from datetime import datetime
from zoneinfo import ZoneInfo

import dagster as dg
import pytest

from telemetry_assets.defs.deployment.instance import open_instance
from telemetry_assets.defs.jobs import JOB
from telemetry_assets.defs.project import build_definitions
from telemetry_assets.defs.pull import definitions
from telemetry_assets.prometheus import client, landing
from telemetry_assets.storage.home import Home
from telemetry_assets_tests import scraped
from telemetry_assets_tests.gateway import gateway

pytestmark = pytest.mark.history


BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture(scope="module")
def url():
    with scraped.prometheus() as address:
        yield address


def home_for(folder, url, *lines):
    settings = [
        f'url = "{url}"',
        'timezone = "Europe/Berlin"',
        'presets = ["nodes"]',
        'hosts = ["node1"]',
        *lines,
    ]
    (folder / "telemetry.toml").write_text("\n".join(["settle = 1e-9", "[prometheus]", *settings]))
    return Home(folder)


def tick(defs, *when, fold=0, instance=None):
    """Evaluate the schedule at a time in Berlin, and execute the runs that it asks for."""
    moment = datetime(*when, tzinfo=BERLIN, fold=fold)
    context = dg.build_schedule_context(instance, moment, repository_def=defs.get_repository_def())
    requests = defs.resolve_schedule_def("prometheus_schedule").evaluate_tick(context).run_requests
    for request in requests:
        defs.resolve_job_def("pull_window").execute_in_process(
            instance=instance, partition_key=request.partition_key
        )
    return [request.partition_key for request in requests]


def test_a_tick_makes_and_runs_a_partition(tmp_path, url):
    home = home_for(tmp_path, url)
    defs = build_definitions(home)
    schedule = defs.resolve_schedule_def("prometheus_schedule")
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("10 0 * * *", "Europe/Berlin")
    assert schedule.default_status == dg.DefaultScheduleStatus.RUNNING
    # The sample day must be on offer however long ago it is.
    defs = build_definitions(home := home_for(tmp_path, url, "first_day = 2025-10-25"))
    with open_instance(home) as instance:
        assert tick(defs, 2025, 10, 26, 0, 10, instance=instance) == ["2025-10-25"]
        sensor, cursor = defs.resolve_sensor_def("landing_sensor"), None
        for _ in ("sees it", "sees that it has settled"):
            seen = sensor.evaluate_tick(
                dg.build_sensor_context(instance, cursor, definitions=defs, instance_ref=instance.get_ref())
            )
            cursor = seen.cursor
        (request,), (added,) = seen.run_requests, seen.dynamic_partitions_requests
        assert [request.partition_key] == added.partition_keys == ["prometheus-2025-10-25"]
        instance.add_dynamic_partitions(added.partitions_def_name, added.partition_keys)
        defs.resolve_job_def(JOB).execute_in_process(instance=instance, partition_key=request.partition_key)
        assert instance.get_materialized_partitions(dg.AssetKey("report")) == {"prometheus-2025-10-25"}
    totals = home.warehouse.scan("energy_totals", "prometheus-2025-10-25").collect().filter(domain="package")
    assert totals["joules"].item() == pytest.approx(125 * 86_400)


def test_missed_and_incomplete_windows_are_fetched_and_complete_ones_are_not(tmp_path, url, monkeypatch):
    monkeypatch.setattr(client, "sleep", lambda _: None)
    warnings = ["a store is down"]

    def answer(request):
        status, body = request.forwarded(url)
        return status, body | {"warnings": warnings}

    with gateway(answer) as (address, _):
        home = home_for(tmp_path, address, "first_day = 2025-10-24")
        defs = definitions(home)
        assert tick(defs, 2025, 10, 25, 0, 10) == ["2025-10-24"]
        assert not landing.receipt(home, "prometheus-2025-10-24").complete
        warnings.clear()
        assert tick(defs, 2025, 10, 27, 0, 10) == ["2025-10-24", "2025-10-25", "2025-10-26"]
        assert tick(defs, 2025, 10, 27, 0, 10) == []
    long_day = landing.receipt(home, "prometheus-2025-10-26")
    assert (long_day.end - long_day.start).total_seconds() == 25 * 3600


def test_a_scheduled_pull_shows_the_servers_remarks_and_native_histograms(tmp_path, url):
    def answer(request):
        status, body = request.forwarded(url)
        if request.path.endswith("/query"):
            body["data"]["result"].append({"metric": {"__name__": "wait"}, "histograms": [[1, {}]]})
        return status, body | {"infos": ["PromQL info: not a counter"]}

    with gateway(answer) as (address, _), dg.DagsterInstance.ephemeral() as instance:
        job = definitions(home_for(tmp_path, address, "first_day = 2025-10-25")).resolve_job_def(
            "pull_window"
        )
        result = job.execute_in_process(instance=instance, partition_key="2025-10-25")
        logged = [
            log.user_message for log in instance.all_logs(result.run_id) if log.level == logging.WARNING
        ]
    (event,) = result.get_asset_materialization_events()
    assert event.materialization.metadata["warnings"].value.splitlines() == logged
    assert "not a counter" in logged[0] and "wait is a native histogram" in logged[1]


def test_the_hour_that_repeats_is_two_windows(tmp_path, url):
    home = home_for(tmp_path, url, 'window = "hourly"', "first_day = 2025-10-26")
    assert len(set(tick(definitions(home), 2025, 10, 26, 3, 10))) == 4
    hours = ("25T2200", "25T2300", "26T0000", "26T0100")
    assert sorted(entry.name for entry in home.landing.iterdir()) == [
        f"prometheus-2025-10-{hour}Z" for hour in hours
    ]


def test_a_window_that_cannot_be_fetched_fails_its_run_with_the_cause(tmp_path):
    with gateway(lambda _: (401, "who are you?")) as (address, _):
        defs = definitions(home_for(tmp_path, address, "first_day = 2025-10-25"))
        with pytest.raises(dg.Failure, match="needs credentials"):
            tick(defs, 2025, 10, 26, 0, 10)


def test_without_a_server_the_schedule_is_off_and_says_what_to_set(tmp_path):
    defs = definitions(Home(tmp_path))
    schedule = defs.resolve_schedule_def("prometheus_schedule")
    assert schedule.default_status == dg.DefaultScheduleStatus.STOPPED
    assert "[prometheus]" in schedule.description
    assert tick(defs, 2025, 10, 26, 0, 10) == []
