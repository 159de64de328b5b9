"""The product as it runs for a user: a real daemon, a real web server and a real browser."""

import signal
import subprocess
import time

import dagster as dg
import psutil
import pytest
import requests
from playwright.sync_api import expect

from telemetry_assets.defs.deployment.instance import open_instance
from telemetry_assets.storage import freshness, records
from telemetry_assets.storage.home import Home
from telemetry_assets_tests import servers, support
from telemetry_assets_tests.samples import meter, write

pytestmark = [pytest.mark.slow, pytest.mark.history]


PATIENCE = 240


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)


def statuses(home):
    with open_instance(home) as instance:
        return sorted((run.tags["dagster/partition"], run.status.value) for run in instance.get_runs())


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    """A home whose landing folder got one suspect and one unreadable experiment while the UI ran."""
    folder, port = tmp_path_factory.mktemp("ui"), servers.free_port()
    write(folder / "home" / "telemetry.toml", f'settle = "1s"\nreports_port = {servers.free_port()}')
    home, log = Home(folder / "home"), folder / "ui.log"
    command = support.command(home.root, "ui", "--port", port)
    with servers.running(command, log, ready=lambda: "Watching" in log.read_text(), cwd=folder) as process:
        write(home.root / "landing" / "broken" / "reply.json", '{"status":"error","error":"timed out"}')
        site = meter(home.root / "landing" / "site")
        write(site / "meter.csv", (site / "meter.csv").read_text() + "soon,node1,200,1\n")
        wait_for(lambda: statuses(home) == [("broken", "FAILURE"), ("site", "SUCCESS")])
        yield home, f"http://127.0.0.1:{port}"
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
        assert [
            each for each in psutil.wait_procs(family, timeout=10)[1] if each.status() != psutil.STATUS_ZOMBIE
        ] == []


def test_a_folder_dropped_into_landing_materializes_beside_one_that_fails(ui):
    home, _ = ui
    assert [(each.name, each.state) for each in freshness.statuses(home)] == [
        ("broken", "failed"),
        ("site", "complete"),
    ]
    assert home.warehouse.scan("signals", "site").collect().height == 24


def test_the_browser_shows_the_graph_a_failed_check_and_the_report(ui, browser):
    _, address = ui
    page = browser.new_page(viewport={"width": 2400, "height": 2400})
    page.route(lambda url: "127.0.0.1" not in url, lambda route: route.abort())
    page.set_default_timeout(60_000)
    expect.set_options(timeout=60_000)

    page.goto(f"{address}/asset-groups")
    for group in ("ingest", "signals", "energy", "results"):
        expect(page.locator("svg").get_by_text(group, exact=True).first).to_be_visible()

    page.goto(f"{address}/assets/rejects?view=checks")
    expect(page.get_by_text("meter.csv, line 14").first).to_be_visible()
    expect(page.get_by_text("Look up each file").first).to_be_visible()

    page.goto(f"{address}/assets/report?view=partitions&partition=site")
    with page.expect_popup() as opened:
        page.locator("a[href$='/site/report.html']").first.click()
    expect(opened.value.locator("h1")).to_have_text("site")
    assert "site" in requests.get(opened.value.url.removesuffix("site/report.html"), timeout=30).text


def test_a_killed_command_leaves_a_run_that_the_next_one_ends(tmp_path, home, call):
    folder = meter(tmp_path / "site")
    process = subprocess.Popen(support.command(home.root, "run", folder), stderr=subprocess.DEVNULL)
    wait_for(lambda: records.read(home, "site").status == "started")
    process.kill(), process.wait()
    assert "out of date" in call("list")[1]
    assert statuses(home) == [("site", "STARTED")]
    assert call("run", folder)[0] == 0
    assert statuses(home) == [("site", "FAILURE"), ("site", "SUCCESS")]
    with open_instance(home) as instance:
        key = dg.AssetCheckKey(dg.AssetKey("report"), "up_to_date")
        history = instance.event_log_storage.get_asset_check_execution_history(key, 5)
    assert [
        record.evaluation.passed for record in history if record.status.value in ("SUCCEEDED", "FAILED")
    ] == [True, False]
