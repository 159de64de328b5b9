"""`telemetry pull`, as docs/prometheus.md shows it."""

import json
import os
from datetime import UTC, datetime

import pytest

from telemetry_assets import cli
from telemetry_assets.cli.pull import moment
from telemetry_assets.prometheus import client, credentials, landing
from telemetry_assets.storage import inputs
from telemetry_assets.storage.home import Home
from telemetry_assets_tests import scraped, support
from telemetry_assets_tests.gateway import gateway

HOUR = ("--start", "2025-10-24T22:00Z", "--end", "2025-10-24T23:00Z")


@pytest.fixture(scope="module")
def url():
    with scraped.prometheus() as address:
        yield address


def pull(home, *arguments):
    return cli.main(["--home", str(home), "pull", *arguments])


@pytest.mark.slow
def test_a_pull_is_run_and_its_token_is_nowhere(tmp_path, url):
    def guarded(request):
        return request.forwarded(url) if request.headers["Authorization"] == "Bearer s3cret" else (401, "")

    with gateway(guarded) as (address, _):
        arguments = ("pull", address, *HOUR, "--name", "hour", "--set", "grid.step=5m")
        done = support.telemetry(tmp_path, *arguments, env=os.environ | {credentials.TOKEN: "s3cret"})
    assert done.returncode == 0, done.stderr
    assert "Report:" in done.stdout
    assert "s3cret" not in done.stdout + done.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]
    query = "select count(*) as cells, avg(value) as load from aligned_grid where entity = 'node10'"
    assert json.loads(support.telemetry(tmp_path, "sql", query, "--format", "json").stdout) == [
        {"cells": 13, "load": 10}
    ]


@pytest.mark.slow
def test_own_queries_are_named_and_replace_the_presets(tmp_path, url, capsys):
    queries = (
        "--query",
        "rack_load=sum(node_load1)",
        "--query",
        'room_celsius{a=""}',
        "--query",
        "go_goroutines == 7",
    )
    assert pull(tmp_path, url, *HOUR, *queries, "--step", "30s", "--no-run") == 0
    stored = support.load(capsys.readouterr().out.strip(), home=tmp_path).table("raw_scrapes")
    assert dict(stored["name"].value_counts().iter_rows()) == {
        "rack_load": 121,
        "room_celsius": 10,
        "go_goroutines": 121,
    }


@pytest.mark.slow
def test_a_backfill_lands_each_window_once_and_names_the_empty_ones(tmp_path, url, capsys):
    with gateway(lambda request: request.forwarded(url)) as (address, seen):
        (tmp_path / "telemetry.toml").write_text(
            f'[prometheus]\nurl = "{address}"\ntimezone = "Europe/Berlin"\n'
        )
        backfill = ("--backfill", "--no-run", "--preset", "nodes", "--start", "2025-10-25", "--end")
        assert pull(tmp_path, *backfill, "2025-10-27") == 0
        assert list(inputs.in_landing(Home(tmp_path))) == ["prometheus-2025-10-25", "prometheus-2025-10-26"]
        asked = len(seen)
        assert pull(tmp_path, *backfill, "2025-10-27") == 0
        assert len(seen) == asked
        assert pull(tmp_path, *backfill, "2025-10-27", "--force") == 0
        assert len(seen) == 2 * asked
        assert pull(tmp_path, *backfill, "2025-10-29") == 1
    assert "nothing for 1 window: prometheus-2025-10-28." in capsys.readouterr().err
    assert landing.receipt(Home(tmp_path), "prometheus-2025-10-27").complete


@pytest.mark.slow
def test_strict_fails_on_a_partial_reply(tmp_path, url, monkeypatch):
    monkeypatch.setattr(client, "sleep", lambda _: None)
    with gateway(lambda request: (200, request.forwarded(url)[1] | {"isPartial": True})) as (address, _):
        assert [pull(tmp_path, address, *HOUR, "--no-run", *flag) for flag in ((), ("--strict",))] == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Give --start"),
        (("--start", "yesterday"), "is not a time"),
        (("--start", "now-1h", "--end", "now-2h"), "must be before --end"),
        ((*HOUR, "--preset", "disks"), "'nodes', 'pods', 'gpus' or 'kueue'"),
        ((*HOUR, "--name", "../out"), "cannot name an experiment"),
        ((*HOUR, "--set", "grid.stp=1"), "grid.step"),
        ((*HOUR, "--query", "a=up", "--query", "a=down"), "two queries are named a"),
        ((*HOUR, "--force"), "go with --backfill"),
    ],
)
def test_a_wrong_call_exits_with_2_before_any_request(tmp_path, capsys, arguments, message):
    with gateway(lambda _: (500, "")) as (address, seen):
        assert pull(tmp_path, address, *arguments) == 2
    assert message in capsys.readouterr().err
    assert not seen


@pytest.mark.parametrize(
    "text",
    [
        "2025-01-31T12:00Z",
        "2025-01-31 13:00",
        "2025-01-31t07:00:00-05:00",
        "2025-01-31 12:00 UTC",
        "1738324800",
        "1738324800000",
        "now - 1h30m",
    ],
)
def test_spellings_of_one_moment(text):
    now = datetime(2025, 1, 31, 13, 30, tzinfo=UTC)
    assert moment("--start", text, "Europe/Berlin", now) == datetime(2025, 1, 31, 12, tzinfo=UTC)
