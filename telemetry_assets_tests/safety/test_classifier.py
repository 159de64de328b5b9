"""A trained classifier outlives its recordings and an upgrade of scikit-learn."""

import json
import shutil
import zipfile
from importlib.metadata import version

import pytest

from telemetry_assets_tests import support


def as_from_another_scikit_learn(path):
    """Change the version, and move the estimator to a module that does not exist."""
    with zipfile.ZipFile(path) as stored:
        members = {name: stored.read(name) for name in stored.namelist()}
    schema = json.loads(members["schema.json"])
    stated = schema["content"]["versions"]["content"]["scikit-learn"]
    assert json.loads(stated["content"]) == version("scikit-learn")
    stated["content"] = json.dumps("0.24.2")
    schema["content"]["estimator"]["__module__"] = "sklearn.removed"
    with zipfile.ZipFile(path, "w") as changed:
        for name, content in (members | {"schema.json": json.dumps(schema)}).items():
            changed.writestr(name, content)


@pytest.mark.slow
def test_a_classifier_from_another_scikit_learn_is_trained_again(tmp_path, home, call):
    recordings = support.recorded("workloads")
    for label, workload in {"solver": "cpu_bound", "writer": "io_bound"}.items():
        for number in range(1, 5):
            shutil.copytree(
                recordings / f"{workload}_0{number}", tmp_path / "labelled" / f"{label}_0{number}"
            )
    assert call("run", tmp_path / "labelled")[0] == 0
    shutil.rmtree(tmp_path / "labelled")
    new = shutil.copytree(recordings / "io_bound_07", tmp_path / "new")

    def judged(name):
        status, _, errors = call("run", new, "--name", name, "--set", "classifier.from_experiment=labelled")
        assert status == 0, errors
        query = f"select predicted, confidence, model from workload_predictions where experiment = '{name}'"
        return json.loads(call("sql", query, "--format", "json")[1])

    before = judged("before")
    assert [(row["predicted"], row["model"]) for row in before] == [("writer", "labelled")]
    as_from_another_scikit_learn(next(home.root.rglob("workload_classifier.skops")))
    assert judged("after") == before
