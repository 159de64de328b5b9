"""What `telemetry usage` and `telemetry job` share."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from telemetry_assets.cli.run import wrapped
from telemetry_assets.errors import UsageError, warn
from telemetry_assets.settings.loading import merged
from telemetry_assets.storage import inputs, records
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.tables import open_experiment

_JOINER = "\N{OPEN BOX}"


def experiments_with_jobs(home: Home, names: Sequence[str], given: Mapping[str, Any]) -> list[Experiment]:
    """The named experiments, or all that have results. `given` overrides their settings."""
    found = []
    for name in dict.fromkeys(names or inputs.names(home)):
        if not names and not home.warehouse.path("raw_scrapes", name).exists():
            continue
        experiment = open_experiment(home, name)
        if not home.warehouse.path("jobs", name).exists():
            problem = f"{name} has no table of jobs yet. Run `telemetry refresh`."
            if names:
                raise UsageError(problem)
            warn(f"{problem} It is left out.")
            continue
        if given:
            layers = merged(inputs.registration(home, name).settings, given)
            experiment.settings = inputs.layered_settings(
                home, records.read(home, name).own_settings, layers, "--set"
            )
        found.append(experiment)
    records.warn_of_unfinished(home, [experiment.name for experiment in found])
    return found


def wrapped_advice(text: str, lead: str = "") -> str:
    """Wrap text without breaking a line of a job script, which people copy."""
    joined = re.sub(r"`[^`]*`", lambda code: code[0].replace(" ", _JOINER), text)
    return wrapped(joined, lead).replace(_JOINER, " ")
