"""`telemetry generate` and `telemetry export`."""

import numpy as np
import pytest

from telemetry_assets.cli import main
from telemetry_assets.simulate import pods
from telemetry_assets_tests import support
from telemetry_assets_tests.analyses.pods.builders import write_metric

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home, folder, few = (tmp_path_factory.mktemp(name) for name in ("home", "pods", "few"))
    pods.write(folder, steps=20, dead_pod=True)
    write_metric(few, "web_r1", "pod_cpu_usage", {"web-0": [1, 2, 3]}, "pod")
    for name, path in {"pods": folder, "inference": support.recorded("inference"), "few": few}.items():
        support.analyse(path, "pods", home=home, name=name)
    return home


def telemetry(home, *arguments):
    return main(["--home", str(home), *map(str, arguments)])


def test_generated_traces_are_read_back_as_simulated(home, tmp_path, capsys):
    assert (
        telemetry(
            home, "generate", "inference", "--workload", "resnet50", "--replicas", 60, "--out", tmp_path
        )
        == 0
    )
    printed, warnings = capsys.readouterr()
    assert printed.splitlines()[-1].startswith("This machine cannot run 60 replicas. They need")
    assert "cannot fit the machine" in warnings
    assert "the 2 cores" in warnings
    result = support.analyse(tmp_path, "pods")
    assert result.table("trials").select("workload", "replicas", "simulated").rows() == [
        ("resnet50", 60, True)
    ]
    assert result.table("rejects").is_empty()
    features = result.table("pod_features")
    assert features.height == 60
    assert 1.5 < features["pod_cpu_cores_mean"].sum() <= 2.001
    assert not {"dead_pod", "straggler"} & set(result.findings["code"])


def test_a_count_that_cannot_be_checked_says_what_it_needs(home, tmp_path, capsys):
    assert (
        telemetry(home, "generate", "pods", "--workload", "vision", "--replicas", 200, "--out", tmp_path) == 0
    )
    warnings = capsys.readouterr().err
    assert "200 replicas may not fit" in warnings
    assert "120 GB of GPU memory" in warnings  # The simulator gives each pod 0.6 GB of it.


def test_generating_is_seeded_and_keeps_the_sources_names(home, tmp_path):
    written = []
    for folder, seed in (("a", 1), ("b", 1), ("c", 2)):
        options = ("--replicas", 4, "--steps", 33, "--seed", seed, "--out", tmp_path / folder)
        assert telemetry(home, "generate", "pods", "--workload", "text", *options) == 0
        assert len(list((tmp_path / folder).rglob("*.csv"))) == 15
        (latency,) = (tmp_path / folder).rglob("text_r4_inference_latency_avg_*.csv")
        written.append(latency.read_text())
    assert written[0] == written[1] != written[2]
    assert written[0].count("\n") == 1 + 4 * 33


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("generate pods --replicas 5", 2, "speech, text and vision"),
        ("generate pods --workload txt --replicas 5", 2, 'no workload "txt"'),
        ("generate pods --workload text --replicas 0", 2, "--replicas"),
        ("generate few --replicas 5", 1, "at least 3"),
        ("generate nothing --replicas 5", 1, "no results"),
        ("export pods --test 0.9", 2, "under 1"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(home, tmp_path, capsys, arguments, status, words):
    assert telemetry(home, *arguments.split(), "--out", tmp_path / "out") == status
    assert words in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_generated_traces_are_kept_apart_from_other_files(home, tmp_path):
    (tmp_path / "experiment.toml").write_text("# mine")
    assert telemetry(home, "generate", "pods", "--workload", "text", "--replicas", 4, "--out", tmp_path) == 2
    assert (tmp_path / "experiment.toml").read_text() == "# mine"


@pytest.mark.parametrize("command", ["export pods", "generate pods --workload text --replicas 4"])
def test_earlier_output_is_overwritten_only_by_the_same_or_when_asked(home, tmp_path, capsys, command):
    def written():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    arguments = (*command.split(), "--out", tmp_path)
    assert [telemetry(home, *arguments) for _ in range(2)] == [0, 0]
    first = written()
    assert telemetry(home, *arguments, "--seed", 1) == 2
    assert "--replace" in capsys.readouterr().err
    assert written() == first
    assert telemetry(home, *arguments, "--seed", 1, "--replace") == 0
    assert written() != first and written().keys() == first.keys()


@pytest.fixture(scope="module")
def exported(home, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    assert telemetry(home, "export", "pods", "--out", folder) == 0
    with np.load(folder / "pods.npz", allow_pickle=False) as arrays:
        return dict(arrays)


def test_the_export_keeps_zero_metrics_and_masks_a_dead_pod(exported):
    values, mask, metrics = exported["values"], exported["mask"], exported["metrics"].tolist()
    assert values.shape == mask.shape == (60, 20, 15)
    dead = exported["pod"] == "vision-r6-4"
    assert mask[~dead].all()
    assert mask[dead, :12].all()
    assert not mask[dead, 12:].any()
    assert np.isnan(values[~mask]).all()
    pressure = metrics.index("pod_io_pressure_percent")
    assert (exported["scaler_mean"][pressure], exported["scaler_scale"][pressure]) == (0, 1)
    assert (exported["workload"][dead].item(), exported["replicas"][dead].item()) == ("vision", 6)


def test_the_split_keeps_trials_whole_and_the_scaler_sees_only_training(exported):
    assert len(set(zip(exported["trial"], exported["split"], strict=True))) == 14
    assert len(set(zip(exported["workload"], exported["split"], strict=True))) == 9
    training = exported["values"][exported["split"] == "train"].astype(float)
    np.testing.assert_allclose(exported["scaler_mean"], np.nanmean(training, axis=(0, 1)))
    assert not np.allclose(exported["scaler_mean"], np.nanmean(exported["values"], axis=(0, 1)), rtol=0.01)


def test_a_single_trial_is_all_for_training(home, tmp_path, capsys):
    assert telemetry(home, "export", "few", "--out", tmp_path / "few.npz") == 0
    assert "too few trials" in capsys.readouterr().err
    with np.load(tmp_path / "few.npz") as arrays:
        assert arrays["split"].tolist() == ["train"]
