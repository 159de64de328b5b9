import shutil

import polars as pl
import pytest

from telemetry_assets.analyses.pods.loading import load_traces
from telemetry_assets.simulate import pods
from telemetry_assets_tests import support
from telemetry_assets_tests.analyses.pods.builders import write_metric


@pytest.fixture(scope="module")
def inference():
    return support.analyse(support.recorded("inference"), "pods")


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pods")
    truth = pods.write(folder, steps=60, dead_pod=True)
    return truth, support.analyse(folder, "pods", "energy", "efficiency")


def messages(result, code):
    return dict(result.findings.filter(code=code).select("subject", "message").rows())


def limits(result):
    """The resource that each workload's one recommendation names."""
    found = result.findings.filter(code="recommended_setting")
    assert found["subject"].is_unique().all()
    return dict(found.select("subject", pl.col("advice").str.extract(r"The (\w+) is the limit")).rows())


def test_the_recording_gives_its_known_figures(inference):
    features = inference.table("pod_features")
    assert (features.height, features["trial"].n_unique(), set(features["steps"])) == (30, 12, {11})
    resnet = inference.table("pod_scaling").filter(workload="resnet50")
    for metric, digits, figures in (
        ("throughput_per_second", 2, [8.52, 17.65, 16.71, 14.93]),
        ("latency_seconds", 3, [0.118, 0.114, 0.180, 0.271]),
    ):
        assert resnet.filter(metric=metric)["observed"].drop_nulls().round(digits).to_list() == figures
        assert resnet.filter(metric=metric)["replicas"].to_list() == [*range(1, 9), 50]
    assert (
        resnet.select((pl.col("low") <= pl.col("predicted")) & (pl.col("predicted") <= pl.col("high")))
        .to_series()
        .all()
    )


def test_the_cpu_limits_the_recording_and_a_pause_is_no_timer_fault(inference):
    found = messages(inference, "recommended_setting")
    for workload, count in {"distilbert": 3, "resnet50": 2, "whisper": 2}.items():
        assert f"Run {workload} with {count} replicas" in found[workload]
        assert limits(inference)[workload] == "CPU"
    assert not {"dead_pod", "straggler", "latency_timer"} & set(inference.findings["code"])


def test_the_planted_truth_is_found(simulated):
    truth, result = simulated
    assert limits(result) == truth.limits
    assert result.findings["code"].head(3).to_list() == ["recommended_setting"] * 3
    assert not {"saturation", "latency_target", "energy_per_request"} & set(result.findings["code"])
    assert list(messages(result, "straggler")) == [truth.straggler]
    assert list(messages(result, "dead_pod")) == [truth.dead_pod]
    assert list(messages(result, "latency_timer")) == [truth.blind_timer]
    assert list(messages(result, "immediate_decline")) == ["vision"]
    assert set(messages(result, "gradual_decline")) == {"text", "speech"}
    predicted = result.table("pod_scaling").filter(pl.col("replicas") <= 12, metric="throughput_per_second")
    for workload, replicas, value in predicted.select("workload", "replicas", "predicted").rows():
        assert value == pytest.approx(truth.throughput[workload][replicas], rel=0.1)
    assert result.findings.filter(analysis="pods")["chart"].null_count() == 0


@pytest.mark.slow
def test_with_no_fault_planted_none_is_found_under_the_newer_names(tmp_path):
    truth = pods.write(tmp_path, steps=30, faults=False, naming="newer", seed=1)
    result = support.analyse(tmp_path, "pods")
    assert not {"dead_pod", "straggler", "latency_timer"} & set(result.findings["code"])
    assert limits(result) == truth.limits
    assert result.table("rejects").is_empty()


def test_shared_metrics_count_once_per_step_and_pods_inherit_them(simulated):
    _, result = simulated
    summary = result.table("pod_summary").filter(workload="vision", replicas=10)
    readings = dict(summary.select("metric", "readings").rows())
    assert (readings["pod_cpu_cores"], readings["gpu_power_watts"], len(readings)) == (600, 60, 15)
    inherited = result.table("pod_features").filter(trial="vision_r10")["gpu_power_watts_mean"]
    assert inherited.to_list() == pytest.approx(
        [summary.filter(metric="gpu_power_watts")["mean"].item()] * 10
    )


def test_the_pods_gpu_gets_energy_and_efficiency(simulated):
    _, result = simulated
    power = result.experiment.find("gpu_power_watts")
    energy = result.table("energy_totals").filter(domain="gpu", counted=True)
    assert energy.height == 14
    assert energy["joules"].sum() == pytest.approx(power["mean"].sum() * 59 * 5, rel=0.02)
    efficiency = result.table("gpu_efficiency").filter(trial="vision_r10")
    assert efficiency["pif"].mean() == pytest.approx(pods.BUSY_WATTS / 70, rel=0.03)


def test_too_many_readings_widen_the_step_and_keep_the_means(simulated):
    _, result = simulated
    native, wide = (load_traces(result.experiment, *budget)[0] for budget in ((), (1000,)))
    assert (native.step_seconds, wide.step_seconds, wide.widened) == (5, 20, True)
    assert wide.own["pod_cpu_cores"].mean() == pytest.approx(native.own["pod_cpu_cores"].mean(), rel=0.01)


@pytest.mark.parametrize(
    ("metric", "values", "header"),
    [
        ("pod_cpu_usage", [0.5], "pod"),
        ("pod_throughput", [0] * 9, "pod"),
        ("pod_latency_avg", [0, 0, "NaN", 0], "pod"),
        ("pod_memory_bytes", [0] * 9, "pod"),
        ("app_throughput", [3, 4, 5], ""),
        ("app_latency_p95", [3, 4, 5], ""),
    ],
)
def test_one_odd_metric_is_described_without_a_crash(tmp_path, metric, values, header):
    for count in (1, 2, 3):
        series = {f"web-{pod}" if header else "": values for pod in range(count)}
        write_metric(tmp_path, f"web_r{count}", metric, series, header)
    result = support.analyse(tmp_path, "pods")
    assert result.table("coverage").filter(analysis="pods")["ran"].item()
    assert result.table("pod_features").height == (6 if header else 3)


def test_two_counts_say_why_nothing_is_predicted(tmp_path):
    for count in (1, 2):
        write_metric(tmp_path, f"web_r{count}", "app_throughput", {"": [10 * count] * 6})
    result = support.analyse(tmp_path, "pods")
    assert result.table("pod_scaling").select("observed", "predicted").rows() == [(10, None), (20, None)]
    assert "three replica counts" in result.table("coverage").filter(analysis="pods")["reason"].item()


def test_it_does_not_apply_without_pods(tmp_path):
    write_metric(tmp_path, "web_r1", "gpu_power", {"": [50, 60]})
    assert not support.analyse(tmp_path, "pods").table("coverage").filter(analysis="pods")["ran"].item()


def test_the_files_of_several_counts_in_one_folder_are_told_apart(tmp_path):
    for path in support.recorded("inference").glob("*_r[1-3]/*_pod_[lt]*"):
        shutil.copy(path, tmp_path)
    scaling = support.analyse(tmp_path, "pods").table("pod_scaling").drop_nulls("observed")
    assert scaling.filter(metric="latency_seconds")["replicas"].to_list() == [1, 2, 3] * 3
    observed = scaling.filter(workload="resnet50", metric="throughput_per_second")["observed"]
    assert observed.to_list() == pytest.approx([8.52, 17.65, 16.71], rel=0.03)
