"""The part of the settings that one asset reads, named by paths such as `grid` or `energy.same_host`."""

import hashlib
from collections.abc import Collection, Iterable
from typing import TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

Model = TypeVar("Model", bound=BaseModel)

# The settings that decide what the input tables hold.
READING = (
    *("timezone", "date_order", "decimal_mark", "table", "files", "limits", "trials", "simulated", "labels"),
    *("label_names", "metrics", "profiles", "filter", "zerosum", "energy.interval_unit"),
)


def digests(settings: BaseModel, paths: Iterable[str]) -> dict[str, str]:
    def digest(path: str) -> str:
        value: object = settings
        for name in path.split("."):
            value = getattr(value, name, None)
        return hashlib.sha256(to_json(value)).hexdigest()[:8]

    return {path: digest(path) for path in paths}


def only(settings: Model, paths: Collection[str]) -> Model:
    """A copy in which any other setting raises AttributeError, so that no asset can depend on one unseen."""
    view = settings.model_copy()
    for name in type(settings).model_fields:
        inner = [path.partition(".")[2] for path in paths if path.partition(".")[0] == name]
        if not inner:
            del vars(view)[name]
        elif all(inner):
            vars(view)[name] = only(getattr(settings, name), inner)
    return view
