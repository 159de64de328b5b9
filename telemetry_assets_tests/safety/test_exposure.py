"""The UI and the reports have no login, so they answer only under their own names."""

import asyncio
import socket
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace

import psutil
import pytest
import requests
from starlette.responses import Response

from telemetry_assets.defs.deployment.guard import HostGuard
from telemetry_assets.settings.home import HomeSettings
from telemetry_assets_tests import servers, support
from telemetry_assets_tests.samples import write

WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Protocol": "graphql-ws",
}


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    folder, port, reports = tmp_path_factory.mktemp("exposure"), servers.free_port(), servers.free_port()
    settings = write(
        folder / "home" / "telemetry.toml",
        f'reports_port = {reports}\nreports_url = "https://reports.example/r"\nui_url = "https://UI.example"\n',
    )
    log, command = folder / "log", support.command(folder / "home", "ui", "--port", port)
    with servers.running(command, log, ready=lambda: "Watching" in log.read_text(), cwd=folder) as process:
        yield SimpleNamespace(port=port, reports=reports, settings=settings, process=process)


def status(port, path, headers):
    with closing(HTTPConnection(servers.LOOPBACK, port, timeout=60)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def statuses(ui, headers):
    """Of the UI's API, its websocket and the overview of the reports."""
    return [
        status(ui.port, "/graphql?query=%7Bversion%7D", headers),
        status(ui.port, "/graphql", headers | WEBSOCKET),
        status(ui.reports, "/", headers),
    ]


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Host": "localhost:8000", "Origin": "http://localhost:8000"},
        {"Host": "[::1]:8000"},
        {"Host": "ui.example", "Origin": "https://ui.example"},
        {"Host": "reports.example"},
        {"Origin": "https://ui.example"},
    ],
)
@pytest.mark.slow
def test_loopback_and_the_configured_addresses_are_served(ui, headers):
    assert statuses(ui, headers) == [200, 101, 200]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "192.0.2.1"},
        {"Host": "["},
        {"Origin": "https://other.example"},
        {"Origin": "null"},
    ],
)
@pytest.mark.slow
def test_any_other_host_or_origin_is_refused(ui, headers):
    assert statuses(ui, headers) == [403, 403, 403]


@pytest.mark.slow
def test_a_get_changes_nothing_and_the_reports_port_serves_only_reports(ui):
    assert status(ui.port, "/graphql?query=%6Dutation%7B__typename%7D", {}) == 403
    assert {status(ui.reports, path, {}) for path in ("/graphql", "/../telemetry.toml")} == {404}


@pytest.mark.slow
def test_reloading_the_definitions_reads_the_settings_again(ui):
    def ask(query):
        return requests.post(f"http://127.0.0.1:{ui.port}/graphql", json={"query": query}, timeout=180).text

    schedules = "{repositoriesOrError {... on RepositoryConnection {nodes {schedules {cronSchedule}}}}}"
    assert "0 2 * * *" in ask(schedules)
    ui.settings.write_text(ui.settings.read_text() + '\nnightly = "7 3 * * *"\n')
    ask("mutation {reloadWorkspace {__typename}}")
    assert "7 3 * * *" in ask(schedules)


@pytest.mark.slow
def test_a_killed_command_leaves_no_server_behind(ui):
    family = psutil.Process(ui.process.pid).children(recursive=True)
    ui.process.kill()
    left = psutil.wait_procs(family, timeout=90)[1]
    assert family and [each.cmdline() for each in left if each.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize(
    ("listening", "host", "origin", "expected"),
    [
        ("0.0.0.0", "192.0.2.1:3000", "http://192.0.2.1:3000", 200),
        ("::", "NODE7:3000", "http://node7:3000", 200),
        ("0.0.0.0", "192.0.2.1:3000", "http://198.51.100.9", 403),
        ("0.0.0.0", "other.example", "http://other.example", 403),
        ("192.0.2.1", "192.0.2.1:3000", "http://192.0.2.1:3000", 200),
        ("192.0.2.1", "node7", "http://node7", 403),
    ],
)
def test_names_accepted_beyond_loopback(monkeypatch, listening, host, origin, expected):
    """The middleware alone, since a test listens on nothing but loopback."""
    for function in ("gethostname", "getfqdn"):
        monkeypatch.setattr(socket, function, lambda: "node7")
    sent = asyncio.Queue()
    scope = {"type": "http", "headers": [(b"host", host.encode()), (b"origin", origin.encode())]}
    asyncio.run(HostGuard(Response(), listening, HomeSettings())(scope, None, sent.put))
    assert sent.get_nowait()["status"] == expected
