"""Raw cAdvisor, DCGM and histogram series, with no label for workload or replicas."""

import numpy as np
import polars as pl
import pytest

from telemetry_assets.analyses.pods.loading import percentile
from telemetry_assets.analyses.pods.names import workload_of
from telemetry_assets_tests import support
from telemetry_assets_tests.analyses.pods.builders import write_reply

STAY = 20
COUNTS = np.repeat([1, 2, 3, 4], STAY)
RATE = 10 * np.minimum(1, 2 / COUNTS)


def counter(rates):
    return 100 + 5 * np.cumsum(rates)


def pod_series(number):
    """Pod `number` starts when the count passes it. A sidecar uses a tenth of a core."""
    first = number * STAY
    rate, pod = RATE[first:], {"namespace": "ml", "pod": f"web-7d9f8b6c54-x2k{'bcdf'[number]}z"}
    cadvisor = {**pod, "node": "gpu1", "instance": "10.0.0.1:10250"}
    for name, main, side in (
        ("container_cpu_usage_seconds_total", counter(rate / 10), counter(0 * rate + 0.1)),
        ("container_memory_working_set_bytes", 0 * rate + 2e9, 0 * rate + 1e8),
    ):
        labels = {"__name__": name, **cadvisor}
        yield {**labels, "container": "model", "id": f"/pod{number}/a"}, first, main
        yield {**labels, "container": "proxy", "id": f"/pod{number}/b"}, first, side
        yield {**labels, "container": "POD", "id": f"/pod{number}/c"}, first, side / 100
        yield {**labels, "id": f"/pod{number}"}, first, main + 1.01 * side
    for job in ("pods", "services"):
        app = {**pod, "job": job, "instance": f"10.1.0.{number}:8000"}
        timer = "web_inference_latency_seconds"
        for code, share in (("200", 0.9), ("500", 0.1)):
            yield {"__name__": f"{timer}_count", "code": code, **app}, first, counter(share * rate)
            yield {"__name__": f"{timer}_sum", "code": code, **app}, first, counter(share + 0 * rate)
        for bound, share in (("0.05", 0), ("0.1", 0.5), ("0.5", 1), ("+Inf", 1)):
            yield {"__name__": f"{timer}_bucket", "le": bound, **app}, first, counter(share * rate)


def other_series():
    cpu = {"__name__": "container_cpu_usage_seconds_total", "node": "gpu1"}
    yield {**cpu, "id": "/"}, 0, counter(COUNTS)
    yield (
        {**cpu, "namespace": "kube-system", "pod": "coredns-5d78c9869d-q7w4x", "container": "dns"},
        0,
        counter(0 * RATE + 0.01),
    )
    for card, busy in ((0, np.minimum(100, 50 * COUNTS)), (1, 0 * COUNTS)):
        gpu = {"gpu": str(card), "UUID": f"GPU-{card}a", "Hostname": "gpu1", "pod": "dcgm-exporter-x7k2p"}
        yield {"__name__": "DCGM_FI_DEV_GPU_UTIL", **gpu}, 0, busy
        yield {"__name__": "DCGM_FI_DEV_POWER_USAGE", **gpu}, 0, 30 + 0.7 * busy


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    write_reply(folder / "all.json", [*other_series(), *(s for pod in range(4) for s in pod_series(pod))])
    return support.analyse(folder, "pods")


def means(result, metric):
    return result.table("pod_summary").filter(workload="web", metric=metric)["mean"].to_list()


def test_counts_come_from_the_pods_alive(result):
    observed = result.table("pod_scaling").filter(workload="web").drop_nulls("observed")
    assert observed.filter(metric="throughput_per_second")["replicas"].to_list() == [1, 2, 3, 4]
    assert observed.filter(metric="throughput_per_second")["observed"].to_list() == pytest.approx(
        [10, 20, 20, 20]
    )
    assert observed.filter(metric="latency_seconds")["observed"].to_list() == pytest.approx(
        [0.1, 0.1, 0.15, 0.2]
    )
    assert result.table("pod_features")["workload"].to_list() == ["coredns", *["web"] * 4]


def test_containers_count_once(result):
    assert means(result, "pod_cpu_cores") == pytest.approx([1.1, 1.1, 0.1 + 2 / 3, 0.6])
    assert means(result, "pod_memory_bytes") == pytest.approx([2.1e9] * 4)
    assert result.experiment.series.filter(pl.col("conflicts") > 0).is_empty()


def test_percentiles_come_from_the_buckets_of_all_pods(result):
    assert means(result, "service_latency_p50_seconds") == pytest.approx([0.1] * 4)
    assert means(result, "service_latency_p95_seconds") == pytest.approx([0.46] * 4)


def test_the_gpu_in_use_is_the_limit_and_a_scale_up_is_no_fault(result):
    assert means(result, "gpu_power_watts") == pytest.approx([65, 100, 100, 100])
    findings = result.findings
    (found,) = findings.filter(code="recommended_setting").to_dicts()
    assert "Run web with 2 replicas" in found["message"]
    assert "The GPU is the limit" in found["advice"]
    assert found["confidence"] == "low"
    assert set(findings["subject"]) == {"web"}
    assert not {"dead_pod", "straggler", "latency_timer"} & set(findings["code"])


def test_a_percentile_past_the_last_bound_or_without_requests_is_missing():
    buckets = {1.0: np.array([10.0, 5, 0]), np.inf: np.array([10.0, 10, 0])}
    np.testing.assert_allclose(percentile(buckets, 0.9), [0.9, np.nan, np.nan])


@pytest.mark.parametrize(
    ("pod", "workload"),
    [
        ("resnet50-inference-6b7f9c8d44-x2k9z", "resnet50-inference"),
        ("bert-5d78c9869d-abcde", "bert"),
        ("agent-q7w4x", "agent"),
        ("llama-3-server-12", "llama-3-server"),
        ("whisper-large-serve", "whisper-large-serve"),
        ("10.1.0.7:8000", "service"),
    ],
)
def test_a_pods_name_gives_its_workload(pod, workload):
    assert workload_of(pod, {}) == workload
    assert workload_of(pod, {"app": "chat"}) == "chat"


def pod_with_its_own_gpu(number):
    """It serves 4 requests per second at 64 W. Until it starts, its card idles at 15 W."""
    first, pod = number * STAY, f"llama-7d9f8b6c54-x2k{'bcdf'[number]}z"
    steady = np.ones(len(COUNTS) - first)
    for part, rate in (("count", 4), ("sum", 8)):
        labels = {"__name__": f"vllm:e2e_request_latency_seconds_{part}", "namespace": "ml", "pod": pod}
        yield labels, first, counter(rate * steady)
    for name, idle, busy in (("GPU_UTIL", 0, 97), ("POWER_USAGE", 15, 64)):
        card = {"__name__": f"DCGM_FI_DEV_{name}", "UUID": f"GPU-{number}a", "Hostname": "gpu1"}
        yield card | {"exported_namespace": "ml", "exported_pod": pod}, first, busy * steady
        if first:
            yield card, 0, [idle] * first


def test_a_card_counts_only_while_a_pod_holds_it_and_cards_that_come_with_the_pods_are_no_limit(tmp_path):
    write_reply(tmp_path / "all.json", [series for pod in range(4) for series in pod_with_its_own_gpu(pod)])
    result = support.analyse(tmp_path, "pods")
    summary, scaling = result.table("pod_summary"), result.table("pod_scaling").filter(replicas=6)
    assert summary.filter(metric="gpu_power_watts")["mean"].to_list() == pytest.approx([64, 128, 192, 256])
    assert summary.filter(metric="gpu_utilization_percent")["mean"].to_list() == pytest.approx([97] * 4)
    assert scaling.filter(metric="throughput_per_second")["predicted"].item() == pytest.approx(24, rel=0.05)
    assert scaling.filter(metric="gpu_power_watts")["predicted"].item() == pytest.approx(384, rel=0.05)
    assert "try more replicas" in result.findings.filter(code="recommended_setting")["advice"].item()
    assert result.table("sweep_points")["joules_per_request"].to_list() == pytest.approx([16] * 4)
    assert "more GPUs" in result.table("coverage").filter(analysis="pods")["reason"].item()


@pytest.mark.parametrize(("route", "rate"), [("/healthz", 4), ("/v2/health/ready", 4), ("/healthcare", 14)])
def test_probes_are_not_requests(tmp_path, route, rate):
    pod, steady = {"namespace": "ml", "pod": "web-0", "endpoint": "metrics"}, np.ones(len(COUNTS))
    timers = [
        (
            {"__name__": f"http_request_duration_seconds_{part}", "handler": handler, **pod},
            0,
            counter(own * steady),
        )
        for part in ("count", "sum")
        for handler, own in (("/predict", 4), (route, 10))
    ]
    write_reply(tmp_path / "all.json", timers)
    served = support.load(tmp_path).experiment.find("pod_throughput_per_second")
    assert served["mean"].unique().to_list() == pytest.approx([rate])
