"""Two Celery workers, each with a home of its own, that share Postgres, Redis and an S3 server."""

import json
import os
import signal
import time
from contextlib import ExitStack

import dagster as dg
import pytest
import requests
from polars.testing import assert_frame_equal

from telemetry_assets.analyses.registry import TABLES
from telemetry_assets.defs.deployment.instance import open_instance
from telemetry_assets.defs.deployment.processes import KILLED
from telemetry_assets.defs.deployment.workers import WORKER_TAG
from telemetry_assets.errors import UsageError
from telemetry_assets.storage import freshness, locks
from telemetry_assets.storage.home import Home
from telemetry_assets_tests import scraped, servers, support

pytestmark = [pytest.mark.slow, pytest.mark.history]


PATIENCE_SECONDS = 600
REDIS_PASSWORD = "s3cret/p@ss"


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.25)
    return found


def new_home(folder, config):
    folder.mkdir()
    (folder / "telemetry.toml").write_text(config)
    return Home(folder)


@pytest.fixture(scope="module")
def config():
    with (
        servers.postgres() as postgres,
        servers.redis("--requirepass", REDIS_PASSWORD) as redis,
        servers.s3() as environment,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in (environment | {"TELEMETRY_REDIS_PASSWORD": REDIS_PASSWORD}).items():
            patch.setenv(name, value)
        yield f'storage = "s3://{servers.BUCKET}/team"\n[cluster]\nredis = "{redis}"\npostgres = "{postgres}"\n'


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("input") / "job"
    done = support.telemetry(folder.parent / "home", "simulate", "energy", folder)
    assert done.returncode == 0, done.stderr
    return folder


def land(home, folder, name):
    home.landing.fs.put(str(folder), (home.landing / name).path, recursive=True)
    return home.landing / name


def table(home, name, experiment):
    return home.warehouse.scan(name, experiment).collect()


def test_a_run_survives_a_killed_worker_and_gives_the_embedded_tables(config, samples, tmp_path):
    home = new_home(tmp_path / "login", config)
    place = land(home, samples, "job")
    with ExitStack() as stack:
        instance = stack.enter_context(open_instance(home))
        workers = {}
        for name in ("one", "two"):
            command = support.command(new_home(tmp_path / name, config).root, "worker")
            log = tmp_path / f"{name}.log"
            worker = stack.enter_context(
                servers.running(command, log, lambda log=log: "ready." in log.read_text())
            )
            workers[worker.pid] = worker
        caller = stack.enter_context(
            servers.running(support.command(home.root, "run", place), tmp_path / "run.log")
        )

        def in_a_step():
            assert caller.poll() is None, (tmp_path / "run.log").read_text()
            return home.warehouse.path("raw_scrapes", "job").exists()

        until(in_a_step)
        (first,) = instance.get_runs(dg.RunsFilter(tags={"dagster/partition": "job"}))
        assert freshness.status(home, "job").state == "running"
        killed = int(first.tags[WORKER_TAG].partition("@")[0])
        os.killpg(workers[killed].pid, signal.SIGKILL)

        assert caller.wait(PATIENCE_SECONDS) == 0, (tmp_path / "run.log").read_text()
        second, first = instance.get_runs(dg.RunsFilter(tags={"dagster/partition": "job"}))
        assert (first.status.name, second.status.name) == ("FAILURE", "SUCCESS")
        assert instance.all_logs(first.run_id, dg.DagsterEventType.RUN_FAILURE)[0].message == KILLED
        assert "IN_PROGRESS" in {
            step.status.name for step in instance.get_run_step_stats(first.run_id) if step.status
        }
        assert int(second.tags[WORKER_TAG].partition("@")[0]) in workers.keys() - {killed}
        assert instance.get_materialized_partitions(dg.AssetKey("report")) == {"job"}

    assert freshness.status(home, "job").state == "complete"
    assert b"<html" in home.report("job").read_bytes()
    embedded = Home(tmp_path / "embedded")
    assert support.telemetry(embedded.root, "run", samples).returncode == 0
    assert table(home, "energy_totals", "job").height
    for name in TABLES:
        assert_frame_equal(table(home, name, "job"), table(embedded, name, "job"))

    query = "select kind, count(*) as readings, max(value) as most from signals group by all order by all"
    answers = [support.telemetry(each.root, "sql", query, "--format", "json") for each in (home, embedded)]
    assert json.loads(answers[0].stdout) == json.loads(answers[1].stdout) != []
    kept = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in kept if b"s3cret" in path.read_bytes()]
    assert not list(tmp_path.glob("[lot]*/**/*.parquet")), (
        "no table should be on a cluster machine's own disk"
    )


def test_a_backfill_from_the_ui_is_fetched_and_run_by_a_worker(config, tmp_path):
    with scraped.prometheus() as url, ExitStack() as stack:
        shared = f'storage = "{tmp_path / "shared"}"\nsettle = 0.1\nreports_port = {servers.free_port()}\n'
        source = f'[prometheus]\nurl = "{url}"\npresets = ["nodes"]\nfirst_day = 2025-10-25\n'
        config = shared + config.partition("\n")[2] + source
        home, port = new_home(tmp_path / "server", config), servers.free_port()
        log = tmp_path / "ui.log"
        stack.enter_context(
            servers.running(
                support.command(new_home(tmp_path / "worker", config).root, "worker"), tmp_path / "worker.log"
            )
        )
        stack.enter_context(
            servers.running(
                support.command(home.root, "ui", "--port", port), log, lambda: "Watching" in log.read_text()
            )
        )
        job = {"repositoryName": "__repository__", "repositoryLocationName": "telemetry_assets.definitions"}
        backfill = {
            "selector": {"repositorySelector": job, "partitionSetName": "pull_window_partition_set"},
            "partitionNames": ["2025-10-25"],
        }
        launch = "mutation($b: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $b) { __typename } }"
        reply = requests.post(
            f"http://{servers.LOOPBACK}:{port}/graphql",
            json={"query": launch, "variables": {"b": backfill}},
            timeout=120,
        )
        assert "LaunchBackfillSuccess" in reply.text
        instance = stack.enter_context(open_instance(home))

        def finished():
            runs = instance.get_runs(
                dg.RunsFilter(tags={"dagster/partition": ["2025-10-25", "prometheus-2025-10-25"]})
            )
            assert not any(run.is_failure for run in runs), (tmp_path / "worker.log").read_text()[-4000:]
            return sum(run.is_success for run in runs) == 2 and runs

        assert all(WORKER_TAG in run.tags for run in until(finished))
    totals = table(home, "energy_totals", "prometheus-2025-10-25").filter(domain="package")
    assert totals["joules"].item() == pytest.approx(125 * 86_400)
    assert (tmp_path / "shared" / "reports" / "prometheus-2025-10-25" / "report.html").exists()


def test_a_lock_holds_across_homes_and_ends_with_its_holder(config, tmp_path):
    here, there = new_home(tmp_path / "here", config), new_home(tmp_path / "there", config)
    with locks.holding(here, "a"):
        assert locks.is_held(there, "a")
        assert not locks.is_held(there, "b")
    until(lambda: not locks.is_held(there, "a"))


@pytest.mark.parametrize(("server", "scheme"), [("Redis", "redis"), ("Postgres", "postgresql")])
def test_a_missing_server_is_named(config, tmp_path, server, scheme):
    before, _, after = config.partition(f'"{scheme}://')
    nowhere = f'{before}"{scheme}://{servers.LOOPBACK}:{servers.free_port()}"{after.partition(chr(34))[2]}'
    done = support.telemetry(new_home(tmp_path / "home", nowhere).root, "worker")
    assert done.returncode == 1
    assert f"Cannot use {server}" in done.stderr
    assert "Traceback" not in done.stderr and "s3cret" not in done.stderr


def test_a_password_in_an_address_is_refused_unquoted(tmp_path):
    home = new_home(
        tmp_path / "home",
        '[cluster]\nredis = "redis://localhost"\npostgres = "postgresql://a:s3cret@localhost"',
    )
    with pytest.raises(UsageError, match="PGPASSWORD") as refused:
        _ = home.config
    assert "s3cret" not in str(refused.value)
