"""Pulls from VictoriaMetrics, and from a real Prometheus behind the rules and limits of hosted services."""

import gzip
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from polars.testing import assert_frame_equal

from telemetry_assets.prometheus import client, estimate, landing
from telemetry_assets.prometheus.windows import Window
from telemetry_assets.settings.pull import PullSettings
from telemetry_assets.storage.home import Home
from telemetry_assets_tests import scraped, servers, support
from telemetry_assets_tests.gateway import gateway
from telemetry_assets_tests.scraped import START, T0

pytestmark = pytest.mark.slow

WINDOW = Window("w", START, START + timedelta(minutes=30))
MINUTES = [T0 + 60 * minute + 5 for minute in range(30)]
WANTED = [
    *(f'node_load1{{instance="n{number}.a:9100"}}' for number in range(7)),
    *(f'node_cpu_seconds_total{{cpu="{cpu}",instance="n1.a:9100",mode="idle"}}' for cpu in range(5)),
    "node_load1",
    'node_uname_info{instance="n1.a:9100",nodename="n1.a"}',
    'node_network_receive_bytes_total{device="eth0",instance="n1.a:9100"}',
    'vllm:e2e_request_latency_seconds_sum{instance="n1.a:8000",pod="llm"}',
    'nvidia_smi_clocks_event_reasons_sw_power_cap{instance="n2.a:9835",uuid="1"}',
    'ceems_compute_unit_cpu_user_seconds_total{instance="n2.a:9010",uuid="7"}',
]
UNWANTED = [
    'node_network_receive_bytes_total{device="veth12",instance="n1.a:9100"}',
    "node_entropy_available_bits",
    *(f'up{{instance="n{number}.a:9100"}}' for number in range(7)),
]
TEXT = servers.openmetrics({name: [(time, 1) for time in MINUTES] for name in WANTED + UNWANTED})


@pytest.fixture(scope="module")
def url():
    with servers.prometheus(TEXT) as address:
        yield address


@pytest.fixture
def pull(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "sleep", lambda _: None)

    def pulled(url, say=print, **settings):
        landing.pull(Home(tmp_path), PullSettings(url=url, **settings), WINDOW, say, replace=True)
        samples = scraped.landed(Home(tmp_path), "w")
        return sorted((written(labels), time) for labels, time, _ in samples)

    return pulled


def written(labels):
    rest = ",".join(f'{key}="{value}"' for key, value in sorted(labels.items()) if key != "__name__")
    return labels["__name__"] + (f"{{{rest}}}" if rest else "")


def each_once(series):
    return sorted((name, time) for name in series for time in MINUTES)


def test_a_service_that_takes_only_exact_names_and_lists_no_other_label_gives_every_preset(url, pull):
    def azure(request):
        if re.search(r"__name__(=~|!)", str(request.parameters)):
            return 400, {"status": "error", "error": "=~ is an unsupported matchtype for the __name__ label"}
        if re.search("/label/(?!__name__)", request.path):
            return 501, "Not Implemented"
        status, body = request.forwarded(url)
        if "node_load1" in request.parameters.get("query", "") and len(body["data"]["result"]) > 3:
            return 422, {"error": "the query exceeded the maximum number of series (limit: 3 series)"}
        return status, body

    with gateway(azure) as (address, _):
        assert pull(address) == each_once(WANTED)


def test_a_server_that_lists_no_names_is_asked_for_the_catalogues(url, pull):
    with gateway(lambda r: (404, "no") if "/label" in r.path else r.forwarded(url)) as (address, _):
        assert pull(address, presets="pods") == each_once(name for name in WANTED if "vllm" in name)


def test_a_partial_list_of_names_makes_the_pull_incomplete(url, pull, tmp_path):
    def partial(request):
        status, body = request.forwarded(url)
        return status, body | {"warnings": ["a store is down"] if "/label" in request.path else []}

    with gateway(partial) as (address, _):
        pull(address, presets="gpus")
    assert not landing.is_complete(Home(tmp_path), WINDOW)


@pytest.mark.parametrize(
    "settings", [{"presets": "nodes"}, {"queries": {"q": '{__name__=~"node_(load|cpu).*"}'}}]
)
def test_a_limit_on_series_splits_by_name_host_and_cpu(url, pull, settings):
    def cortex(request):
        status, body = request.forwarded(url)
        if request.path.endswith("/query") and len(body["data"]["result"]) > 3:
            return 422, {
                "error": "expanding series: the query hit the max number of series limit (limit: 3 series)"
            }
        return status, body

    with gateway(cortex) as (address, _):
        assert pull(address, **settings) == pull(url, **settings)


def test_the_size_is_said_before_any_sample_is_fetched(url, pull, monkeypatch):
    said = []
    samples = pull(url, said.append)
    assert (said[0], len(samples)) == ("Expecting about 540 samples.", 540)
    monkeypatch.setattr(estimate, "MAX_QUIET_SAMPLES", 500)
    pull(url, (said := []).append)
    assert said[0].startswith(
        "warning: expecting about 540 samples. The largest: node_load1, node_cpu_seconds"
    )


def test_victoriametrics_gives_the_same_samples_within_its_limit_on_series(pull):
    dotted = 'node_load1{host.name="n3.a",instance="10.0.0.3:9100"}'
    text = servers.openmetrics({dotted: [(time, 1) for time in MINUTES]}).removesuffix("# EOF\n") + TEXT
    with servers.victoriametrics(text, "-search.maxUniqueTimeseries=6") as address:
        assert pull(address) == each_once([*WANTED, dotted])
        assert pull(address, hosts="n3.a") == each_once([WANTED[3], "node_load1", dotted])


def test_a_pull_gives_the_same_signals_as_the_saved_replies(tmp_path):
    series = {}
    for path in (folder := support.recorded("node-exporter")).glob("*.json.gz"):
        for one in json.loads(gzip.decompress(path.read_bytes()))["data"]["result"]:
            series[written(one["metric"])] = one["values"]
    times = [datetime.fromtimestamp(time, UTC) for values in series.values() for time, _ in values]
    home = Home(tmp_path / "pulled")
    with servers.prometheus(servers.openmetrics(series)) as address:
        landing.pull(home, PullSettings(url=address), Window("w", min(times), max(times)), print)
    pulled, saved = (
        support.load(source, home=where).table("signals").select("entity", "metric", "time", "value")
        for source, where in ((home.landing / "w", home), (folder, Home(tmp_path / "saved")))
    )
    assert saved.height > 1000
    assert_frame_equal(pulled, saved, check_row_order=False)
