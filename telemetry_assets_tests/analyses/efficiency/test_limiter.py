"""One simulated card for each limiter, and real servers and training runs."""

import polars as pl
import pytest

from telemetry_assets_tests import support
from telemetry_assets_tests.analyses.fleet.exports import Export

TENSOR, DRAM, SM = (f"PROF_{part}_ACTIVE" for part in ("PIPE_TENSOR", "DRAM", "SM"))
# By host: utilization, watts of 700 and further fields; then the limiter and the host's resource.
CARDS = {
    "training": (97, 600, {TENSOR: 0.55, DRAM: 0.35}, "compute", None),
    "fp64": (100, 400, {TENSOR: 0, SM: 0.9, DRAM: 0.2}, "compute", None),
    "decoding": (88, 260, {TENSOR: 0.03, DRAM: 0.6}, "memory_bandwidth", None),
    "capped": (99, 690, {}, "power_cap", None),
    "hot": (99, 400, {"DEV_CLOCKS_EVENT_REASONS": 0x40}, "thermal", None),
    "nvlink": (99, 300, {TENSOR: 0.05, "PROF_NVLINK_TX_BYTES": 5e10}, "communication", None),
    "infiniband": (99, 300, {TENSOR: 0.05}, "communication", None),
    "starved": (90, 300, {TENSOR: 0.04}, "host", None),
    "cpu": (40, 200, {}, "host", "cpu"),
    "disk": (40, 200, {}, "host", "disk"),
    "network": (90, 300, {}, "host", "network"),
    "fed-by-busy-cpus": (97, 600, {TENSOR: 0.55}, "compute", None),
    "no-tensor-code": (95, 300, {TENSOR: 0}, "unknown", None),
    "bare": (95, 300, {}, "unknown", None),
    "resting": (0, 70, {}, "idle", None),
}
HOLDERS = {"starved": "vision/a", "network": "speech/b", "resting": "sandbox/c", "training": "language/d"}


def rising(per_second):
    return lambda minute: 60 * minute * per_second


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    export = Export(minutes=60)
    for host, (utilization, watts, more, *_) in CARDS.items():
        export.gpu(host, 0, utilization, watts, HOLDERS.get(host), more=more)
    for host, idle in (("cpu", 0.02), ("fed-by-busy-cpus", 0.02), ("disk", 0.7)):
        export.add("node_cpu_seconds_total", rising(idle), instance=host, cpu="0", mode="idle")
    export.add("node_disk_io_time_seconds_total", rising(0.98), instance="disk", device="sda")
    export.add("node_network_receive_bytes_total", rising(1.2e9), instance="network", device="eth0")
    export.add("node_network_speed_bytes", 1.25e9, instance="network", device="eth0")
    for way in ("received", "transmitted"):
        name = f"node_infiniband_port_data_{way}_bytes_total"
        export.add(name, rising(2e10), instance="infiniband", device="mlx5_0", port="1")
    settings = {"billing": {"price_per_gpu_hour": 2}, "fleet": {"power_budget_watts": 5000}}
    return support.analyse(export.save(tmp_path_factory.mktemp("limiters")), "efficiency", settings=settings)


@pytest.mark.parametrize("host", CARDS)
def test_limiter(cards, host):
    assert (
        cards.table("gpu_summary").filter(host=host).select("limiter", "host_resource").row(0)
        == CARDS[host][3:]
    )


def test_unknown_names_the_field_to_collect(cards):
    collect = dict(cards.table("gpu_summary").select("host", "collect").rows())
    assert "DCGM_FI_PROF_DRAM_ACTIVE" in collect["bare"] and collect["decoding"] is None


def test_idle_and_starved_time_is_priced_and_tied(cards):
    columns = ("namespace", "idle_gpu_hours", "starved_gpu_hours", "cost", "rank")
    assert cards.table("gpu_namespaces").select(columns).rows() == [
        ("language", 0, 0, 0, None),
        ("sandbox", 1, 0, 2, 1),
        ("speech", 0, 1, 2, 1),
        ("vision", 0, 1, 2, 1),
    ]
    assert (
        "sandbox, speech and vision tie" in cards.findings.filter(code="wasted_gpu_hours")["message"].item()
    )


def test_time_at_the_cap_and_the_peak_against_the_budget(cards):
    capped = cards.table("gpu_summary").filter(pl.col("power_capped_gpu_hours") > 0)
    assert capped.select("host", "power_capped_gpu_hours").rows() == [("capped", 1)]
    peak = cards.table("measures").filter(name="gpu_peak_power_watts")["value"].item()
    assert peak == sum(card[1] for card in CARDS.values()) == 5220
    assert "220 W over the budget" in cards.findings.filter(code="gpu_power_budget")["message"].item()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "limiter"),
    [
        ("serving/batch-opt-1p3b", "memory_bandwidth"),
        ("serving/replicas-opt-1p3b-b96", "memory_bandwidth"),
        ("training/b1", "idle"),
        ("training/t3", "power_cap"),
        ("training/t13", "communication"),
    ],
)
def test_real_runs_are_not_sent_to_their_input_path(name, limiter):
    result = support.analyse(support.public(name), "efficiency")
    assert set(result.table("gpu_summary")["limiter"]) == {limiter}
    assert result.table("gpu_stalls").is_empty()
    assert not result.findings["advice"].str.contains("input").any()
