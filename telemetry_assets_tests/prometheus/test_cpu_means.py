"""Hosts with many CPUs are pulled as means, and give the node-level results of every CPU's own samples."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from telemetry_assets.analyses.shared.features import entity_counts
from telemetry_assets.prometheus import landing
from telemetry_assets.prometheus.cpu_means import COUNTER
from telemetry_assets.prometheus.windows import Window
from telemetry_assets.settings.pull import PullSettings
from telemetry_assets.storage.home import Home
from telemetry_assets_tests import scraped, servers, support
from telemetry_assets_tests.gateway import gateway
from telemetry_assets_tests.scraped import START, T0

pytestmark = pytest.mark.slow

CLOCK, MODES = "node_cpu_scaling_frequency_hertz", ("user", "system", "iowait", "idle")
WINDOW = Window("w", START, START + timedelta(minutes=40))


def fleet():
    """Two hosts, scraped at their own periods with jitter. One misses a scrape, reboots and is down for a while."""
    random, series = np.random.default_rng(0), {}
    for host, cpus, period in (("a", 64, 60), ("b", 8, 15)):
        times = T0 + 7 + np.arange(0, 2400, period)
        times = (times + random.uniform(0, 0.5, len(times))).round(3)
        times = np.delete(times, [5, *range(24, 32)]) if host == "a" else times
        for cpu in range(cpus):
            spent = random.dirichlet([3, 1, 1, 3], len(times)) * np.diff(times, prepend=T0)[:, None]
            counters = 1e4 + spent.cumsum(axis=0)
            if host == "a":
                counters[12:] -= counters[11]
            labels = f'cpu="{cpu}",instance="{host}:9100"'
            for mode, values in zip(MODES, counters.T.round(2), strict=True):
                series[f'{COUNTER}{{{labels},mode="{mode}"}}'] = list(zip(times, values, strict=True))
            series[f"{CLOCK}{{{labels}}}"] = [(time, random.integers(1000, 3000) * 10**6) for time in times]
    return servers.openmetrics(series)


TEXT = fleet()


@pytest.fixture(scope="module")
def url():
    with servers.prometheus(TEXT) as address:
        yield address


def pull(folder, url, window=WINDOW, **settings):
    said = []
    landing.pull(Home(folder), PullSettings(url=url, presets="nodes", **settings), window, said.append)
    return scraped.landed(Home(folder), "w"), said


def by_host(folder):
    loaded = support.load(folder / "landing" / "w", home=Home(folder))
    assert entity_counts(loaded.table("entities")) == {"hwt": 72, "node": 2}
    host = pl.col("entity").cast(pl.String).str.head(1)
    return loaded.table("signals").group_by(host, "metric", "time").agg(pl.mean("value", "interval_seconds"))


@pytest.fixture(scope="module")
def every_cpu(url, tmp_path_factory):
    samples, _ = pull(folder := tmp_path_factory.mktemp("every"), url, queries={"q": COUNTER, "c": CLOCK})
    assert len({labels["cpu"] for labels, _, _ in samples}) == 64
    return by_host(folder)


def assert_same(folder, every_cpu):
    assert {"node_cpu_percent", "node_cpu_frequency_hertz"} < set(every_cpu["metric"])
    assert_frame_equal(by_host(folder), every_cpu, check_row_order=False, rel_tol=1e-6)


def test_the_means_are_those_of_every_cpu_and_the_estimate_follows(tmp_path, url, every_cpu):
    samples, said = pull(tmp_path, url)
    assert {labels["cpu"] for labels, _, _ in samples} == {"0-63", "0-7"}
    assert len(samples) < 5 * (40 + 160)
    assert "Expecting about 1,000 samples." in said
    resets = support.load(tmp_path / "landing" / "w", home=Home(tmp_path)).check("counter_resets")
    assert "hwt_idle_percent of a/cpu0-63: 1 reset" in resets.offenders
    assert_same(tmp_path, every_cpu)


def test_victoriametrics_gives_the_same_means_within_a_limit_on_series(tmp_path, every_cpu):
    with servers.victoriametrics(TEXT, "-search.maxUniqueTimeseries=270") as address:
        samples, _ = pull(tmp_path, address)
    assert {labels["cpu"] for labels, _, _ in samples} == {"0-63", "0-7"}
    assert_same(tmp_path, every_cpu)


def test_a_host_that_the_server_cannot_average_comes_cpu_by_cpu(tmp_path, url):
    def limited(request):
        if request.path.endswith("query_range") and "a:9100" in request.parameters["query"]:
            return 422, {"error": "the query hit the max number of series limit (limit: 100 series)"}
        return request.forwarded(url)

    with gateway(limited) as (address, _):
        samples, _ = pull(tmp_path, address)
    assert {labels["cpu"] for labels, _, _ in samples} == {*map(str, range(64)), "0-7"}
    assert sum(labels["instance"] == "a:9100" for labels, _, _ in samples) == TEXT.count("a:9100")


def test_a_window_starts_with_the_interval_that_crosses_its_edge(tmp_path, url, every_cpu):
    pull(tmp_path, url, window := Window("w", START + timedelta(minutes=10), WINDOW.end, tiles=True))
    rates = pl.col("interval_seconds").is_not_null() & (pl.col("time") > window.start)
    assert_frame_equal(by_host(tmp_path).filter(rates), every_cpu.filter(rates), check_row_order=False)


def test_a_few_cpus_stay_apart(tmp_path, url):
    samples, _ = pull(tmp_path, url, hosts="b")
    assert {labels["cpu"] for labels, _, _ in samples} == set(map(str, range(8)))


def test_cpus_that_go_offline_leave_the_mean_at_once(tmp_path):
    series = {}
    for cpu in range(80):
        seconds, idle = np.arange(0, 2400 if cpu < 40 else 1500, 60), 0.1 if cpu < 40 else 0.7
        series[f'{COUNTER}{{cpu="{cpu}",instance="a:9100",mode="idle"}}'] = list(
            zip(T0 + seconds, 1e4 + idle * seconds, strict=True)
        )
    with servers.prometheus(servers.openmetrics(series)) as address:
        pull(tmp_path, address)
    signals = support.load(tmp_path / "landing" / "w", home=Home(tmp_path)).table("signals")
    use = signals.filter(metric="node_cpu_percent")
    assert use.height >= 37
    expected = np.where(use["time"] < START + timedelta(seconds=1500), 60, 90)
    assert use["value"].to_numpy() == pytest.approx(expected)
