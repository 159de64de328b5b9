from dataclasses import replace

import polars as pl
import pytest

from telemetry_assets.analyses.pods.labels import conditions, settings_of
from telemetry_assets.analyses.shared.blocks import Chart
from telemetry_assets.report.runs import Stored
from telemetry_assets_tests import support
from telemetry_assets_tests.analyses.pods.builders import EPOCH, write_reply

# Requests per second and latency in ms by batch size, of one replica.
BATCHES = {1: (10, 20), 8: (60, 40), 32: (97, 90), 128: (100, 400)}


def write_table(folder, trial, host="", idle=0, **columns):
    """Twelve readings of each column, after `idle` readings in which nothing is served."""
    (folder / trial).mkdir(parents=True)
    rows = [
        {"time": EPOCH + step, **({"host": host} if host else {})}
        | {name: value * (step >= idle or "power" in name) for name, value in columns.items()}
        for step in range(idle + 12)
    ]
    pl.DataFrame(rows).write_csv(folder / trial / "server.csv")


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Plain tables of several workloads, each swept another way."""
    folder = tmp_path_factory.mktemp("sweeps")
    for batch, (rate, ms) in BATCHES.items():
        served = {"requests_per_second": rate, "tokens_per_second": 50 * rate, "latency_ms": ms}
        write_table(folder, f"workload=chat,batch={batch}", f"node{batch}", idle=9, power_watts=300, **served)
        for replicas in (1, 2):
            trial = f"workload=grid,replicas={replicas},batch={batch}"
            write_table(folder, trial, rps=rate * replicas, latency_ms=ms)
    for precision, speed in (("fp8", 2), ("fp16", 1)):
        for cap, rate in ((200, 30), (300, 49), (400, 50)):
            for run in (1, 2) if cap == 300 else (1,):
                trial = f"workload=capped,precision={precision},power_cap={cap}W,run={run}"
                write_table(folder, trial, qps=speed * rate + run - 1, p95_latency_ms=80)
    settings = {
        "pods": {"latency_targets": {"chat": "50ms", "grid": "100ms"}},
        "energy": {"price_per_kwh": 0.36},
    }
    return support.analyse(folder, "pods", settings=settings)


def marked(points, mark):
    return points.filter(mark)["value"].to_list()


def recommendations(result):
    return dict(result.findings.filter(code="recommended_setting").select("subject", "message").rows())


def test_a_plain_table_is_swept_across_hosts_without_its_idle_start(tables):
    points = tables.table("sweep_points").filter(workload="chat")
    assert points.select("setting", "value").rows() == [("batch", batch) for batch in BATCHES]
    assert points["throughput_per_second"].to_list() == [10, 60, 97, 100]
    assert points["latency_seconds"].to_list() == pytest.approx([0.02, 0.04, 0.09, 0.4])
    first = points.select("joules_per_request", "joules_per_token", "cost_per_request").row(0)
    assert first == pytest.approx((30, 0.6, 3e-6))
    assert (marked(points, "knee"), marked(points, "recommended")) == ([32], [8])


def test_each_workload_has_one_recommendation_which_its_chart_marks_with_the_target(tables):
    found = tables.findings.filter(analysis="pods")
    assert sorted(found["subject"]) == ["capped (precision=fp16)", "capped (precision=fp8)", "chat", "grid"]
    assert recommendations(tables)["chat"].startswith("Run chat with batch=8: 3,000 tokens per second")
    anchor = found.filter(subject="chat")["chart"].item()
    (chart,) = (b for b in tables.result("pods").blocks if isinstance(b, Chart) and f"pods-{b.id}" == anchor)
    drawn = {trace["name"]: (trace["x"], trace["y"]) for trace in chart.figure["data"]}
    assert drawn["Recommended: batch=8"] == ([3000], [0.04])
    assert drawn["Target: 50 ms"][1] == [0.05, 0.05]


def test_two_settings_are_swept_one_at_a_time_and_chosen_together(tables):
    points = tables.table("sweep_points")
    assert marked(points.filter(workload="grid (replicas=2)"), "recommended") == [32]
    assert points.filter(workload="grid (batch=8)")["throughput_per_second"].to_list() == [60, 120]
    assert recommendations(tables)["grid"].startswith("Run grid with batch=32 and 2 replicas: 194 requests")


def test_only_repeats_are_pooled(tables):
    points = tables.table("sweep_points").filter(workload="capped (precision=fp8)")
    assert points.select("value", "throughput_per_second").rows() == [(200, 60), (300, 98.5), (400, 100)]
    assert (marked(points, "recommended"), set(points["latency_statistic"])) == ([300], {"p95"})
    summary = tables.table("pod_summary").filter(metric="service_throughput_per_second")
    assert summary.height == 4 + 8 + 6
    assert (
        summary.filter(pl.col("trials") > 1)["workload"].str.contains("power_cap=300").to_list() == [True] * 2
    )


def test_a_scraped_server_outside_kubernetes_is_swept(tmp_path):
    for concurrency, rate in ((4, 2), (16, 8), (64, 8.1)):
        rates = {
            "vllm:generation_tokens_total": 100 * rate,
            "vllm:e2e_request_latency_seconds_count": rate,
            "vllm:e2e_request_latency_seconds_sum": concurrency,
            "vllm:time_to_first_token_seconds_count": rate,
            "vllm:time_to_first_token_seconds_sum": rate * concurrency / 100,
        }
        server = {"instance": f"10.0.0.{concurrency}:8000", "model_name": "opt"}
        series = [({"__name__": n, **server}, 0, [5 * r * i for i in range(9)]) for n, r in rates.items()]
        (tmp_path / f"concurrency={concurrency}").mkdir()
        write_reply(tmp_path / f"concurrency={concurrency}" / "reply.json", series)
    settings = {"pods": {"latency_target": "100ms", "latency_statistic": "first_token"}}
    points = support.analyse(tmp_path, "pods", settings=settings).table("sweep_points").filter(workload="opt")
    assert points["tokens_per_second"].to_list() == pytest.approx([200, 800, 810])
    assert points["latency_seconds"].to_list() == pytest.approx([0.04, 0.16, 0.64])
    assert (marked(points, "knee"), marked(points, "recommended")) == ([16], [4])


def test_folders_that_hide_a_setting_give_a_note_and_no_figure(tmp_path):
    for batch, (rate, _) in BATCHES.items():
        write_table(tmp_path, f"b{batch}", tokens_per_second=rate, power_watts=300)
    result = support.analyse(tmp_path, "pods")
    assert result.findings.is_empty()
    assert "b1 and b128 have the same labels" in result.result("pods").reason


def test_amounts_are_settings_and_names_are_not():
    labels = {"batch": "08", "power_cap": "300W", "rate": "inf", "model": "7", "seed": "3", "run_id": "2"}
    assert settings_of(labels) == {"batch": 8, "power_cap": 300}
    assert conditions(labels) == {"batch": "8", "model": "7", "power_cap": "300", "rate": "inf"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "knee", "words"),
    [("batch-opt-1p3b", 256, "with batch=256"), ("replicas-opt-1p3b-b256", 2, "with 2 replicas")],
)
def test_real_sweeps_agree_with_the_benchmarks_own_results(name, knee, words):
    result = support.analyse(support.public(f"serving/{name}"), "pods")
    points = result.table("sweep_points").with_columns(
        case=name + "/" + pl.col("trials").str.json_path_match("$[0]")
    )
    both = points.join(pl.read_csv(support.public("serving/labels.csv")), on="case", suffix="_own")
    assert both.height == result.table("trials").height
    for ours, theirs in (
        ("tokens_per_second", both["tokens_per_s"]),
        ("joules_per_token", both["joules_per_token_own"]),
        ("inter_token_seconds", both["itl_ms"] / 1000),
    ):
        assert both[ours].to_list() == pytest.approx(theirs.to_list(), rel=0.1)
    assert marked(points, "knee") == marked(points, "recommended") == [knee]
    assert result.findings["code"].to_list() == ["recommended_setting"]
    assert words in recommendations(result)["llm"]


@pytest.mark.parametrize(
    "columns",
    [
        {"latency_ms": 20, "p95_latency_ms": 50, "requests_per_second": 100},
        {
            "service_latency_seconds": 0.02,
            "service_latency_p95_seconds": 0.05,
            "service_throughput_per_second": 100,
        },
    ],
)
def test_a_load_test_with_no_setting_gives_measures_for_each_repeat(tmp_path, columns):
    for run in (1, 3):
        write_table(tmp_path, f"run={run}", **{name: value * run for name, value in columns.items()})
    result = support.analyse(tmp_path, "pods")
    assert "known_metrics" not in result.warnings
    stored = replace(Stored.read(result.home, result.name), setups={"run=1": "", "run=3": ""})
    runs = pl.DataFrame(stored.runs()).group_by("name").agg(pl.col("value").round(6))
    assert dict(runs.rows()) == {
        "latency_seconds": [0.02, 0.06],
        "latency_p95_seconds": [0.05, 0.15],
        "throughput_per_second": [100, 300],
    }
