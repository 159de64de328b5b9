import pytest

from telemetry_assets_tests import support
from telemetry_assets_tests.analyses.pods.builders import write_metric

CADVISOR = "container,id,instance,namespace,node,pod"
DCGM = "Hostname,UUID,__name__,gpu,instance,modelName,pod"
# The file's value, its metric, and the value there.
FILES = {
    ("cpu_usage", "pod_cpu_usage"): (0.5, "pod_cpu_cores", 0.5),
    ("memory_usage", "pod_memory_bytes"): (2e9, "pod_memory_bytes", 2e9),
    ("cpu_psi", "pod_psi_cpu"): (0.25, "pod_cpu_pressure_percent", 25),
    ("memory_psi", "pod_psi_memory"): (0.0, "pod_memory_pressure_percent", 0),
    ("io_psi", "pod_psi_io"): (0.01, "pod_io_pressure_percent", 1),
    ("inference_latency_avg", "pod_latency_avg"): (0.2, "pod_latency_seconds", 0.2),
    ("inference_throughput", "app_throughput"): (10, "service_throughput_per_second", 10),
    ("inference_latency_p50", "app_latency_p50"): (0.1, "service_latency_p50_seconds", 0.1),
    ("inference_latency_p95", "app_latency_p95"): (0.3, "service_latency_p95_seconds", 0.3),
    ("inference_latency_p99", "app_latency_p99"): (0.4, "service_latency_p99_seconds", 0.4),
    ("gpu_utilization", "gpu_utilization"): (1, "gpu_utilization_percent", 1),
    ("gpu_memory", "gpu_memory_used"): (1024, "gpu_memory_used_bytes", 2**30),
    ("gpu_power", "gpu_power_watts"): (55, "gpu_power_watts", 55),
    ("gpu_temperature", "gpu_temperature"): (61, "gpu_temperature_celsius", 61),
}


def signals(folder):
    return sorted(support.load(folder).experiment.series.select("metric", "entity", "mean").rows())


@pytest.mark.parametrize("naming", [0, 1], ids=["older", "newer"])
def test_both_sets_of_names_give_the_same_signals_and_shared_ones_once(tmp_path, naming):
    pods, expected = ("my_net-6b7f9c8d44-x2k9z", "my_net-6b7f9c8d44-q7w4x"), []
    for files, (value, metric, converted) in FILES.items():
        if metric.startswith("pod") and naming == 0 and "latency" not in metric:
            header, rows, entities = (
                CADVISOR,
                [f"net,/k/{p},10.0.0.1:10250,default,n1,{p}" for p in pods],
                pods,
            )
        elif metric.startswith("pod"):
            header, rows, entities = "pod", pods, pods
        elif metric.startswith("gpu"):
            # Time-slicing repeats the card's reading beside each pod.
            header, entities = DCGM, ["GPU-ab12"]
            rows = [f"n1,GPU-ab12,DCGM_FI_DEV_X,0,10.1.0.9:9400,NVIDIA A16,{pod}" for pod in pods]
        else:
            header, rows, entities = "pod", pods, ["my_net"]
        write_metric(tmp_path, "my_net_r2", files[naming], dict.fromkeys(rows, [value] * 4), header)
        expected += [(metric, entity, pytest.approx(converted)) for entity in entities]
    assert signals(tmp_path) == sorted(expected, key=lambda row: row[:2])


@pytest.mark.parametrize(("written", "percent"), [(0.4, 40), (1.0004, 100), (40, 40)])
def test_node_shares_are_fractions_unless_plainly_percent(tmp_path, written, percent):
    for metric in ("node_cpu_usage", "node_memory_used_percent", "node_psi_io"):
        write_metric(tmp_path, "web_r1", metric, {"": [written] * 3})
    assert [mean for *_, mean in signals(tmp_path)] == pytest.approx([percent] * 3)


def test_a_throughput_that_differs_by_pod_is_each_pods_own(tmp_path):
    write_metric(tmp_path, "web_r2", "inference_throughput", {"a": [4] * 3, "b": [6] * 3}, "pod")
    assert signals(tmp_path) == [("pod_throughput_per_second", "a", 4), ("pod_throughput_per_second", "b", 6)]


def test_a_trial_is_labelled_by_its_files_and_its_timestamps_file_is_read(tmp_path):
    write_metric(tmp_path, "web_r2", "pod_cpu_usage", {"a": [1, "oops", 1]}, "pod")
    trial = (tmp_path / "web_r2").rename(tmp_path / "monday")
    facts = "Workload: web\nReplicas: 2\nStart: 2026-03-02T09:00:00.1\nLoad Profile: NIGHT->PEAK\n"
    (trial / "web_r2_20260302_090000_timestamps.txt").write_text(facts)
    loaded = support.load(tmp_path)
    assert loaded.table("trials").select("trial", "workload", "replicas").rows() == [("monday", "web", 2)]
    assert set(loaded.table("files")["status"]) == {"read"}
    assert loaded.table("rejects")["line"].to_list() == [3]


@pytest.mark.parametrize(("hosts", "node"), [(["n1"], "n1"), (["n1", "n2"], "unknown")])
def test_a_node_without_a_name_is_that_of_the_trial_s_gpus_if_they_are_on_one(tmp_path, hosts, node):
    write_metric(tmp_path, "web_r1", "node_cpu_usage", {"": [0.4] * 3})
    write_metric(
        tmp_path, "web_r1", "gpu_utilization", {f"{host},0": [90] * 3 for host in hosts}, "Hostname,gpu"
    )
    assert ("node_cpu_percent", node, pytest.approx(40)) in signals(tmp_path)
