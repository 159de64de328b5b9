import shutil
import zipfile
from io import BytesIO

import polars as pl
import pytest
import skops.io
from polars.testing import assert_frame_equal

from telemetry_assets.analyses.workloads import diagnosis, models, stored, validation
from telemetry_assets.analyses.workloads.traits import TRAITS
from telemetry_assets.analyses.workloads.units import trial_facts, units_of
from telemetry_assets.errors import TelemetryError, UsageError
from telemetry_assets_tests import support
from telemetry_assets_tests.analyses.workloads import recordings


@pytest.fixture(scope="module")
def trained():
    return support.analyse(support.recorded("workloads"), "workloads")


def classifier(analysed):
    return support.load_asset(analysed.home, "workload_classifier", analysed.name)


def copied(folder, **counts):
    for workload, count in counts.items():
        for number in range(1, count + 1):
            shutil.copytree(
                support.recorded("workloads") / f"{workload}_{number:02}", folder / f"{workload}_{number:02}"
            )
    return folder


@pytest.mark.slow
def test_the_chosen_model_is_right_on_unseen_trials_without_memory_figures(trained):
    scores = trained.table("classifier_scores")
    (chosen,) = scores.filter("chosen").to_dicts()
    assert set(scores["model"]) == set(models.MODELS)
    assert chosen["trial_accuracy"] >= 0.98
    assert 0.9 < chosen["low"] < 1
    assert chosen["p_value"] < 1e-20
    assert "memory" not in chosen["feature_set"]
    assert chosen["transfer_accuracy"] == scores["transfer_accuracy"].max()
    assert set(trained.table("workload_predictions")["model"]) == {"cross-validated"}


@pytest.mark.slow
def test_the_stored_folds_give_the_predictions(trained):
    means = trained.table("classifier_folds").group_by("trial", "class").agg(pl.mean("probability"))
    best = means.sort("probability").group_by("trial").last().sort("trial")
    predictions = trained.table("workload_predictions")
    assert best["class"].to_list() == predictions["predicted"].to_list()
    assert best["probability"].to_list() == pytest.approx(predictions["confidence"].to_list(), abs=1e-6)


@pytest.mark.slow
def test_the_22_features_alone_score_as_the_recordings_are_known_to(trained):
    row = trained.table("classifier_scores").filter(model="logistic_regression", feature_set="hwt+memory")
    assert row.select("features", "unit_accuracy", "trial_accuracy").row(0) == pytest.approx(
        (22, 0.93, 0.95), abs=0.02
    )


@pytest.mark.slow
def test_the_report_explains_the_model(trained):
    report = trained.report().read_text()
    for part in (
        "as a radar",
        "Confusion matrix",
        "ROC curves",
        "smallest feature set",
        "depth-4 tree",
        "without on",
    ):
        assert part in report


@pytest.mark.slow
def test_shuffled_labels_fall_to_chance():
    units = stored.reference().filter(example="workloads")
    labels = units.unique("trial", maintain_order=True).select("trial", pl.col("workload").shuffle(seed=1))
    comparison = validation.compare(units.drop("workload").join(labels, on="trial"), units.clear())
    assert comparison.chosen["trial_accuracy"] < 0.35
    assert not comparison.learnt


def test_no_trial_is_in_two_folds():
    folds = validation.with_folds(stored.reference().filter(example="workloads"))
    assert folds.group_by("trial").agg(pl.n_unique("fold"))["fold"].max() == 1
    assert folds.group_by("fold", "workload").len()["len"].to_list() == [4] * 30


@pytest.mark.slow
def test_the_default_model_s_table_is_what_the_recordings_give():
    """When this fails, run `python -m benchmarks.programs.reference` and raise `stored.FORMAT`."""
    assert_frame_equal(stored.reference(), recordings.reference_table(), check_dtypes=False, rel_tol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("programs", ["held_out", "busy"])
def test_programs_that_no_model_learnt_from(trained, programs):
    experiment = support.analyse(recordings.HELD_OUT / programs, "features").experiment
    trials = trial_facts(experiment)
    units = units_of(trials, experiment)
    for model in (
        stored.default_model(tuple(TRAITS)),
        stored.loads(classifier(trained), ""),
    ):
        right = [
            diagnosis.diagnose(model, units.filter(trial=facts["trial"]), facts)[0] == facts["workload"]
            for facts in trials.to_dicts()
        ]
        assert len(right) >= 24
        assert sum(right) >= 0.9 * len(right)


@pytest.mark.slow
def test_the_stored_model_has_its_features_scores_and_versions_and_no_pickle(trained):
    data = classifier(trained)
    content = skops.io.loads(data, trusted=["sklearn.tree._tree.Tree"])
    assert content["features"] == list(TRAITS)
    assert len(content["scores"]) == trained.table("classifier_scores").height
    assert {"scikit-learn", "skops"} <= set(content["versions"])
    assert {name.rpartition(".")[2] for name in zipfile.ZipFile(BytesIO(data)).namelist()} == {"json", "npy"}


@pytest.mark.parametrize("name", models.MODELS)
def test_every_kind_of_model_survives_storage(name):
    units = stored.reference()
    model = models.fit(name, tuple(TRAITS), units)
    assert (
        stored.loads(stored.dumps(model, []), "").probabilities(units) == model.probabilities(units)
    ).all()


def test_a_damaged_or_untrusted_model_is_refused():
    for data in (b"not a zip", skops.io.dumps({"estimator": shutil.rmtree})):
        with pytest.raises(UsageError, match="damaged or not safe"):
            stored.loads(data, "other")


@pytest.mark.slow
def test_another_experiment_s_model_is_applied(trained, tmp_path):
    shutil.copytree(recordings.HELD_OUT / "held_out" / "io_bound_01", tmp_path / "new")
    settings = {"classifier": {"from_experiment": trained.name}}
    analysed = support.analyse(tmp_path, "workloads", settings=settings, home=trained.home)
    assert analysed.table("workload_predictions").select("predicted", "model").rows() == [
        ("io_bound", "workloads")
    ]
    with pytest.raises(TelemetryError, match="has no trained classifier"):
        support.analyse(tmp_path, "workloads", settings=settings)


@pytest.mark.parametrize("counts", [{"cpu_bound": 4}, {"cpu_bound": 2, "io_bound": 2}])
def test_too_few_trials_or_classes_give_a_reason_and_the_default_model(tmp_path, counts):
    analysed = support.analyse(copied(tmp_path, **counts), "workloads")
    assert analysed.table("classifier_scores").is_empty()
    assert not classifier(analysed)
    assert "at least 3 trials" in analysed.table("coverage").filter(analysis="workloads")["reason"][0]
    predictions = analysed.table("workload_predictions")
    assert predictions["predicted"].equals(predictions["workload"], check_names=False)


def test_own_labels_are_learnt_and_applied_to_the_unlabelled_trial(tmp_path):
    copied(tmp_path, cpu_bound=3, io_bound=3, error=1)
    shutil.copytree(support.recorded("workloads") / "io_bound_09", tmp_path / "mystery")
    labels = {"cpu*": {"workload": "solver"}, "io*": {"workload": "writer"}}
    analysed = support.analyse(tmp_path, "workloads", settings={"labels": labels})
    predicted = dict(analysed.table("workload_predictions").select("trial", "predicted").rows())
    assert (predicted["mystery"], predicted["cpu_bound_01"], predicted["error_01"]) == (
        "writer",
        "solver",
        "unknown",
    )
    assert "error" in analysed.table("coverage").filter(analysis="workloads")["reason"][0]
