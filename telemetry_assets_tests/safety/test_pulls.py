"""A pull may be the only copy of its samples, so no later pull destroys it unasked."""

import json
import shutil
import zipfile
from datetime import UTC, datetime

import dagster as dg
import pytest

from telemetry_assets.defs.pull import definitions
from telemetry_assets.prometheus import client
from telemetry_assets.storage.home import Home
from telemetry_assets_tests.gateway import gateway
from telemetry_assets_tests.samples import write

MIDNIGHT = datetime(2025, 10, 25, tzinfo=UTC).timestamp()
HOUR = ("--start", "2025-10-25T00:00Z", "--end", "2025-10-25T01:00Z", "--name", "x", "--preset", "nodes")
DAY = ("--backfill", "--no-run", "--start", "2025-10-25", "--end", "2025-10-26")
WINDOW = "prometheus-2025-10-25"


class Server:
    """Holds a sample every ten minutes over `hours` of the day."""

    def __init__(self):
        self.hours, self.warnings = (0, 24), []
        self.labels = {"__name__": "node_load1", "instance": "node1:9100"}

    def __call__(self, request):
        if request.path.endswith("labels"):
            return 200, {"status": "success", "data": ["instance"]}
        if request.path.endswith("__name__/values"):
            return 200, {"status": "success", "data": ["node_load1"]}
        values = [[MIDNIGHT + 600 * step + 5, "1"] for step in range(6 * self.hours[0], 6 * self.hours[1])]
        data = {"resultType": "matrix", "result": [{"metric": self.labels, "values": values}]}
        return 200, {"status": "success", "data": data, "warnings": self.warnings}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(client, "sleep", lambda _: None)
    with gateway(served := Server()) as (served.url, served.seen):
        yield served


def archive(home, name):
    return home.root / "landing" / name / "prometheus.zip"


def as_released(path, **fields):
    """Give an archive the receipt that release 0.1 wrote."""
    with zipfile.ZipFile(path, "a") as opened:
        opened.comment = json.dumps(json.loads(opened.comment) | {"request": "0" * 20} | fields).encode()


def test_another_period_is_refused_before_any_request_unless_it_replaces(server, home, call):
    assert call("pull", server.url, *HOUR, "--no-run")[0] == 0
    assert call("pull", server.url, *HOUR, "--no-run")[0] == 0
    stored, asked = archive(home, "x").read_bytes(), len(server.seen)
    later = ("pull", server.url, *HOUR, "--no-run", "--end", "2025-10-25T02:00Z")
    status, _, errors = call(*later)
    assert status == 2 and "another period" in errors and "--replace" in errors
    assert (archive(home, "x").read_bytes(), len(server.seen)) == (stored, asked)
    assert call(*later, "--replace")[0] == 0
    assert archive(home, "x").read_bytes() != stored


@pytest.mark.parametrize(
    ("path", "flags", "named"),
    [
        ("/other", (), "another server"),
        ("", ("--preset", "gpus"), "different presets."),
        ("", ("--query", "up"), "different queries."),
        ("", ("--host", "node1"), "different hosts."),
        ("", ("--step", "5m", "--force"), "different step."),
        ("", ("--timezone", "Asia/Tokyo"), "another period"),
    ],
)
def test_a_backfill_of_another_request_names_the_difference(server, home, call, path, flags, named):
    assert call("pull", server.url, *DAY, "--preset", "nodes")[0] == 0
    stored = archive(home, WINDOW).read_bytes()
    other = ("pull", server.url + path, *DAY, "--preset", "nodes", *flags)
    status, _, errors = call(*other)
    assert status == 2 and named in errors and "Already complete" not in errors
    assert archive(home, WINDOW).read_bytes() == stored
    assert call(*other, "--replace")[0] == 0
    assert archive(home, WINDOW).read_bytes() != stored


@pytest.mark.parametrize(
    ("warnings", "first", "second", "kept"),
    [
        ([], (0, 24), (18, 24), True),
        (["a store is down"], (0, 6), (3, 24), True),
        ([], (0, 6), (0, 24), False),
    ],
)
def test_a_repeat_replaces_a_pull_only_if_it_loses_no_sample(
    server, home, call, warnings, first, second, kept
):
    server.hours, server.warnings = first, warnings
    assert call("pull", server.url, *DAY, "--preset", "nodes")[0] == 0
    stored = archive(home, WINDOW).read_bytes()
    server.hours, server.warnings = second, []
    status, _, errors = call("pull", server.url, *DAY, "--preset", "nodes", "--force")
    assert (status, "earlier pull stays" in errors) == (0, kept)
    assert (archive(home, WINDOW).read_bytes() == stored) == kept


def test_the_schedule_fails_on_a_window_of_another_request_and_keeps_it(server, home, call):
    server.warnings = ["a store is down"]
    assert call("pull", server.url + "/other", *DAY)[0] == 0
    stored = archive(home, WINDOW).read_bytes()
    write(home.root / "telemetry.toml", f'[prometheus]\nurl = "{server.url}"\nfirst_day = 2025-10-25')
    defs = definitions(Home(home.root))

    def due(day):
        moment = datetime(2025, 10, day, 0, 10, tzinfo=UTC)
        context = dg.build_schedule_context(None, moment, repository_def=defs.get_repository_def())
        tick = defs.resolve_schedule_def("prometheus_schedule").evaluate_tick(context)
        return [request.partition_key for request in tick.run_requests]

    assert (due(26), due(27)) == (["2025-10-25"], ["2025-10-26"])
    with pytest.raises(dg.Failure, match="another server"):
        defs.resolve_job_def("pull_window").execute_in_process(partition_key="2025-10-25")
    assert archive(home, WINDOW).read_bytes() == stored


def test_a_receipt_of_the_first_release_is_understood(server, home, call):
    flags = (*DAY, "--preset", "nodes", "--query", "load=sum(node_load1)", "--host")
    assert call("pull", server.url, *flags, "node1")[0] == 0
    # The digest is the one that release 0.1 gave this request. Neither call below sends anything.
    as_released(archive(home, WINDOW), url=(url := "http://127.0.0.1:9"), request="4be86d8dd296d53b266c")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client.Client, "ask", lambda *_: pytest.fail("A request was made."))
        assert "Already complete" in call("pull", url, *flags, "node1")[2]
        status, _, errors = call("pull", url, *flags, "node2")
    assert status == 2 and "hosts" in errors


@pytest.mark.parametrize("released", [False, True])
def test_the_period_is_recorded_and_results_outlive_their_archive(server, home, call, released):
    assert call("pull", server.url, *HOUR, "--no-run")[0] == 0
    if released:
        as_released(archive(home, "x"))
    assert call("run", archive(home, "x").parent)[0] == 0
    rows = call("sql", "select fields from records where kind = 'requested_period'", "--format", "json")[1]
    assert [json.loads(row["fields"]) for row in json.loads(rows)] == [
        {"start": "2025-10-25T00:00:00+00:00", "end": "2025-10-25T01:00:00+00:00"}
    ]
    shutil.rmtree(archive(home, "x").parent)
    status, _, errors = call("pull", server.url, *HOUR)
    assert status == 2 and "--replace" in errors


def test_no_credential_of_a_label_or_a_query_is_stored(server, home, call):
    server.labels["target"] = target = "https://bob:hunter2@site.example/health?token=s3cret"
    assert call("pull", server.url, *HOUR, "--query", f'up{{target="{target}"}}', "--no-run")[0] == 0
    with zipfile.ZipFile(archive(home, "x")) as opened:
        content = b"".join([opened.comment, *map(opened.read, opened.namelist())])
    assert b"site.example/health" in content
    assert b"hunter2" not in content and b"s3cret" not in content


def test_another_tenant_is_another_request(server, call, monkeypatch):
    assert call("pull", server.url, *DAY)[0] == 0
    monkeypatch.setenv("TELEMETRY_PROMETHEUS_TENANT", "physics")
    status, _, errors = call("pull", server.url, *DAY)
    assert status == 2 and "different tenant" in errors
