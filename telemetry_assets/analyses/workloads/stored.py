"""Models that outlive a run: a trained one as a skops file, and the default one as a table of features."""

import json
from functools import cache
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import polars as pl

from telemetry_assets.analyses.workloads import models
from telemetry_assets.analyses.workloads.models import Model
from telemetry_assets.errors import UsageError

FILE = "workload_classifier.skops"
# Raise it when a feature's formula changes, since a stored model would then misread that feature.
FORMAT = 1
LIBRARIES = ("telemetry-assets", "scikit-learn", "skops", "numpy")
# The units of examples/workloads and examples/programs; benchmarks/programs/reference.py writes it.
REFERENCE = Path(__file__).with_name("reference.csv")


@cache
def reference() -> pl.DataFrame:
    return pl.read_csv(REFERENCE, infer_schema_length=None)


@cache
def default_model(features: tuple[str, ...]) -> Model:
    """Fitted on the shipped recordings, in milliseconds, with the traits that a trial has."""
    return models.fit(
        "logistic_regression",
        features,
        reference().unique(("example", "trial"), maintain_order=True, keep="first"),
    )


def dumps(model: Model, scores: list[dict[str, object]]) -> bytes:
    from skops import io

    content = {
        "format": FORMAT,
        "model": model.name,
        "estimator": model.estimator,
        "features": list(model.features),
        "centre": model.centre,
        "spread": model.spread,
        "known_workloads": model.known["workload"].to_numpy().astype(str),
        "known_features": model.known.drop("workload").to_numpy(),
        "scores": scores,
        "versions": {library: version(library) for library in LIBRARIES},
    }
    return io.dumps(content)


def _without_estimator(data: bytes) -> bytes:
    """The file with a plain value in its estimator's place, which another scikit-learn may fail to load."""
    with ZipFile(BytesIO(data)) as stored, ZipFile(buffer := BytesIO(), "w") as copy:
        schema = json.loads(stored.read("schema.json"))
        schema["content"]["estimator"] = schema["content"]["format"]
        for name in stored.namelist():
            copy.writestr(name, json.dumps(schema) if name == "schema.json" else stored.read(name))
    return buffer.getvalue()


def loads(data: bytes | None, experiment: str | None = None) -> Model:
    """This experiment's model, or that of the `experiment` named, trained again on the units stored with it.

    Training is seeded and quick, and gives the stored model unless scikit-learn has changed.
    """
    from skops import io

    place = f'classifier.from_experiment: the experiment "{experiment}"' if experiment else "This experiment"
    if data is None:
        raise UsageError(
            f"{place} has no trained classifier. Run it first, with trials that have a workload label; "
            "`telemetry list` shows the experiments."
        )
    try:
        content = io.loads(_without_estimator(data), trusted=[])
        if content["format"] != FORMAT:
            raise UsageError(
                f"{place} has a classifier whose features are now computed differently. Run it again."
            )
        features = tuple(content["features"])
        known = pl.DataFrame(content["known_features"], schema=features, orient="row")
        return models.fit(content["model"], features, known.with_columns(workload=content["known_workloads"]))
    except (BadZipFile, KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"{place} has a classifier that is damaged or not safe to load. Run it again."
        ) from error
