"""Pulls from a real Prometheus."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
import requests

from telemetry_assets.catalogue.identity import host_of
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.errors import TelemetryError, UsageError
from telemetry_assets.prometheus import client, landing
from telemetry_assets.prometheus.windows import Window, closed_windows
from telemetry_assets.settings.pull import PullSettings
from telemetry_assets.storage.home import Home
from telemetry_assets_tests import scraped, support
from telemetry_assets_tests.gateway import gateway
from telemetry_assets_tests.scraped import PACKAGE, SERIES, START, T0, TIMES, WALL

pytestmark = pytest.mark.slow

HOUR = Window("hour", START, START + timedelta(hours=1))
EVERYTHING = Window("all", datetime.fromtimestamp(TIMES[0], UTC), datetime.fromtimestamp(TIMES[-1], UTC))


@pytest.fixture(scope="module")
def url():
    with scraped.prometheus() as address:
        yield address


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def pull(home, url, window=HOUR, said=None, **settings):
    landing.pull(
        home, PullSettings(url=url, **settings), window, ([] if said is None else said).append, replace=True
    )
    return scraped.landed(home, window.name)


def readings(samples):
    return sorted((time, value) for _, time, value in samples)


def joules(home, name):
    totals = support.analyse(home.landing / name, "energy", home=home).table("energy_totals")
    return dict(totals.filter(pl.col("entity") == "node1").select("domain", "joules").iter_rows())


def test_a_selector_gives_each_of_12000_samples_once_with_both_edges(home, url):
    assert readings(pull(home, url, EVERYTHING, queries={"q": PACKAGE})) == SERIES[PACKAGE]


def test_a_query_of_more_steps_than_the_server_allows_gives_each_step_once(home, url):
    whole = {"query": f"sum({WALL})", "start": TIMES[0], "end": TIMES[-1], "step": 15}
    assert "11,000" in requests.get(f"{url}/api/v1/query_range", whole, timeout=60).json()["error"]
    samples = pull(home, url, EVERYTHING, queries={"total_watts": f"sum({WALL})"}, step="15s")
    assert readings(samples) == SERIES[WALL]
    stored = support.load(home.landing / "all", home=home).table("raw_scrapes")
    assert (stored["name"].unique().to_list(), stored.height) == (["total_watts"], 12_000)


def test_requests_shrink_until_they_fit_the_servers_sample_limit(home):
    with (
        scraped.prometheus("--query.max-samples=700") as strict,
        gateway(lambda r: r.forwarded(strict)) as (url, seen),
    ):
        assert readings(pull(home, url, EVERYTHING, queries={"q": PACKAGE})) == SERIES[PACKAGE]
        assert 12_000 / 700 < len(seen) < 40
        assert readings(pull(home, url, EVERYTHING, queries={"q": f"sum({WALL})"}, step=15)) == SERIES[WALL]


def test_a_limit_that_no_range_fits_is_named(home):
    with (
        scraped.prometheus("--query.max-samples=1") as url,
        pytest.raises(TelemetryError, match=r"too many samples.*fewer series"),
    ):
        pull(home, url, queries={"q": "sum(node_load1)"})


def test_requests_shrink_when_a_reply_would_not_fit_in_memory(home, url, monkeypatch):
    monkeypatch.setattr(client, "MAX_REPLY_BYTES", 40_000)
    assert readings(pull(home, url, EVERYTHING, queries={"q": PACKAGE})) == SERIES[PACKAGE]


def test_a_server_whose_ranges_are_open_on_the_left_gives_the_same_samples(home, url):
    def version_3(request):
        status, body = request.forwarded(url)
        if not request.parameters.get("query", "").endswith("]"):
            return status, body
        left = float(request.parameters["time"]) - int(request.parameters["query"].rpartition("[")[2][:-2])
        for series in body["data"]["result"]:
            series["values"] = [sample for sample in series["values"] if sample[0] > left]
        return status, body

    with gateway(version_3) as (newer, _):
        assert readings(pull(home, newer, EVERYTHING, queries={"q": PACKAGE})) == SERIES[PACKAGE]


def test_a_dead_targets_last_value_is_not_repeated(home, url):
    assert readings(pull(home, url, queries={"q": "room_celsius"})) == SERIES["room_celsius"]


def test_our_increase_is_the_planted_one_and_agrees_with_the_servers(home, url):
    end = START + timedelta(hours=48)
    pull(home, url, Window("days", START, end), queries={"q": PACKAGE})
    ours = joules(home, "days")["package"]
    inside = [step for step, time in enumerate(TIMES) if T0 <= time <= end.timestamp()]
    assert scraped.RESET_AT in inside
    assert ours == pytest.approx(sum(scraped.watts(step) * scraped.PERIOD for step in inside[1:]), rel=1e-9)
    query = {"query": f"increase({PACKAGE}[48h])", "time": end.timestamp()}
    theirs = float(
        requests.get(f"{url}/api/v1/query", query, timeout=60).json()["data"]["result"][0]["value"][1]
    )
    # The server stretches its figure over the two edges, which make one scrape interval together.
    assert 0 < theirs - ours <= 150 * scraped.PERIOD
    assert theirs == pytest.approx(ours * len(inside) / (len(inside) - 1), rel=1e-9)


def test_adjacent_windows_add_up_to_the_whole(home, url):
    settings = {"timezone": "Europe/Berlin", "presets": "nodes", "hosts": "node1"}
    end = START + timedelta(hours=49)
    days = list(closed_windows(START, end, datetime.now(UTC), PullSettings(url=url, **settings)))
    assert [(day.end - day.start) / timedelta(hours=1) for day in days] == [24, 25]
    for window in (*days, Window("both", START, end, tiles=True)):
        pull(home, url, window, **settings)
    first, second, both = (joules(home, name) for name in (days[0].name, days[1].name, "both"))
    ending_inside = [step for step, time in enumerate(TIMES) if T0 < time <= end.timestamp()]
    assert both["package"] == pytest.approx(
        sum(scraped.watts(step) * scraped.PERIOD for step in ending_inside), rel=1e-9
    )
    for domain in ("package", "platform"):
        assert first[domain] + second[domain] == pytest.approx(both[domain], rel=1e-9)


def test_a_series_that_ended_before_a_window_is_not_in_it(home, url):
    window = Window("later", START + timedelta(minutes=10), HOUR.end, tiles=True)
    samples = pull(home, url, window, queries={"room": "room_celsius", "go": "go_goroutines"})
    assert readings(samples) == SERIES['go_goroutines{instance="node1:9100"}'][10:]


@pytest.mark.parametrize(
    ("preset", "metrics"),
    [
        ("nodes", {"node_load1", "package_power_watts", "platform_power_watts"}),
        ("pods", {"pod_memory_bytes"}),
        ("gpus", {"gpu_utilization_percent"}),
        ("kueue", {"queue_pending_workloads", "node_allocatable_gpus"}),
    ],
)
def test_a_preset_gives_its_known_metrics_and_nothing_else(home, url, preset, metrics):
    samples = pull(home, url, presets=preset)
    assert not any(labels.get("resource") == "memory" for labels, _, _ in samples)
    loaded = support.load(home.landing / "hour", home=home)
    assert {name.partition("{")[0] for name in loaded.table("signals")["metric"]} - {
        "gpu_allocated"
    } == metrics
    assert loaded.table("trials")["trial"].to_list() == ["main"]


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        (["node1"], {"node1"}),
        (["node1:9100"], {"node1"}),
        (["node2"], {"node2"}),
        (["node1*"], {"node1", "node10"}),
        (["node[2-9]", "a?b"], {"node2", "a.b", "axb"}),
        (["a.b"], {"a.b"}),
        (["fd00::1"], {"fd00::1"}),
        (['we"ird.(host'], {'we"ird.(host'}),
        (['x"} or {job!="', "node1|node10", "\\", "[", "é\n"], set()),
    ],
)
def test_hosts_match_whole_and_stay_text(home, url, hosts, expected):
    sent = set()

    def forward(request):
        status, body = request.forwarded(url)
        if "nocache" in request.parameters:
            sent.update(host(series["metric"]) for series in body["data"]["result"])
        return status, body

    def host(labels):
        return host_of({folded(name): value for name, value in labels.items()})

    with gateway(forward) as (address, _):
        samples = pull(home, address, presets="nodes,gpus", queries={"room": "room_celsius"}, hosts=hosts)
    assert {host(labels) for labels, _, _ in samples} == expected | {"unknown"}
    assert len({(str(labels), time) for labels, time, _ in samples}) == len(samples)
    assert sent - {"node1" if "node[2-9]" in hosts else ""} == expected | {"unknown"}, (
        "the server should do the filtering"
    )


def test_hosts_filter_computed_queries_and_servers_without_a_label_api_but_not_queues(home, url):
    with gateway(lambda r: (404, "no") if r.path.endswith("labels") else r.forwarded(url)) as (address, _):
        samples = pull(
            home, address, presets="gpus,kueue", queries={"twice": "2 * node_load1"}, hosts="node2"
        )
    found = {(labels.get("__name__", "twice"), value) for labels, _, value in samples}
    assert found == {
        ("DCGM_FI_DEV_GPU_UTIL", 20),
        ("twice", 12),
        ("kueue_pending_workloads", 4),
        ("kube_node_status_allocatable", 8),
    }


def test_a_host_filter_that_misses_or_cannot_apply_warns(home, url):
    def warnings(query, hosts):
        said = []
        pull(home, url, said=said, queries={"load": "node_load1", "total": query}, hosts=hosts)
        return [line for line in said if line.startswith("warning")]

    assert warnings("sum by (instance) (node_load1)", "node1") == []
    unfiltered, absent = warnings("sum(node_load1)", "node1,nod2")
    assert "total names no host" in unfiltered
    assert "from the host nod2." in absent


def test_a_long_host_list_is_posted(home, url):
    with gateway(lambda request: request.forwarded(url)) as (address, seen):
        samples = pull(home, address, presets="gpus", hosts=[f"node{number}" for number in range(2, 1000)])
    assert {value for _, _, value in samples} == {20}
    assert "POST" in {request.method for request in seen}


def test_one_empty_query_warns(home, url):
    said = []
    pull(home, url, said=said, queries={"room": "room_celsius", "typo": "room_celcius"})
    assert "warning: typo gave no samples." in said
    assert "typo" in support.load(home.landing / "hour", home=home).check("complete_input").detail


def test_every_query_empty_is_an_error_and_lands_nothing(home, url):
    with pytest.raises(
        landing.EmptyWindowError, match="no samples of nodes, pods, gpus and kueue from 2025-10-14"
    ):
        pull(home, url, Window("early", START - timedelta(days=10), START - timedelta(days=9)))
    assert not list(home.root.rglob("*"))


def test_bad_promql_is_named_and_lands_no_half_window(home, url):
    with pytest.raises(TelemetryError, match=r"The query broken failed: .*400.*parse error"):
        pull(home, url, presets="nodes", queries={"broken": "sum("})
    assert not list(home.root.rglob("*"))


def test_a_pull_never_replaces_the_users_own_experiment(home, url):
    (home.landing / "hour").mkdir(parents=True)
    (home.landing / "hour" / "power.csv").write_text("time,watts\n")
    with pytest.raises(UsageError, match="not from Prometheus"):
        pull(home, url)
    (home.landing / "hour" / "power.csv").rename(home.landing / "hour" / "experiment.toml")
    assert pull(home, url)
