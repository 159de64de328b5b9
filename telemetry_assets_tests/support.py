"""Ways to run the product in a test."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
import pytest
from upath import UPath

from telemetry_assets.analyses.registry import ANALYSES
from telemetry_assets.pipeline.step import Job
from telemetry_assets.pipeline.steps import steps_for
from telemetry_assets.storage import inputs
from telemetry_assets.storage.home import Home

CHECKOUT = Path(__file__).parent.parent
DATA = Path(os.environ.get("TELEMETRY_TEST_DATA", CHECKOUT.parent / "shared" / "data"))
_HOMES = Path(tempfile.mkdtemp(prefix="telemetry-tests-"))
atexit.register(shutil.rmtree, _HOMES, ignore_errors=True)


def public(name):
    """Other people's data, which is not part of the repository."""
    path = DATA / "public" / name
    if not path.exists():
        pytest.skip(
            f"the public data set {name} is absent; set TELEMETRY_TEST_DATA to a folder that holds public/{name}"
        )
    return path


def recorded(name):
    for folder in (CHECKOUT / "telemetry_assets" / "examples", DATA / "recorded"):
        if (folder / name).exists():
            return folder / name
    pytest.skip(f"the recording {name} is absent")


class Analysed:
    """An experiment that has been through the steps, without Dagster."""

    def __init__(self, job, steps):
        self.home, self.name = job.home, job.name
        self._job, self._publish = job, steps[-1]
        self.outcomes = {step.name: step.run(job) for step in steps[:-1]}
        self.experiment = job.open()

    def table(self, name) -> pl.DataFrame:
        return self.experiment.table(name)

    @property
    def findings(self):
        return self.table("findings")

    def check(self, name):
        (result,) = (
            check for outcome in self.outcomes.values() for check in outcome.checks if check.name == name
        )
        return result

    @property
    def warnings(self):
        return set(self.table("checks").filter(~pl.col("passed"))["name"])

    def report(self):
        self._publish.run(self._job)
        return Path(self.home.report(self.name).path)


def _with_what_they_read(names):
    assert set(names) <= {analysis.name for analysis in ANALYSES}, f"no such analysis among {names}"
    chosen, reads = [], set()
    for analysis in reversed(ANALYSES):
        if analysis.name in names or reads & {table.name for table in analysis.tables}:
            chosen.insert(0, analysis)
            reads |= set(analysis.reads)
    return chosen


def _run(path, analyses, settings, home, name):
    home = home if isinstance(home, Home) else Home(home or tempfile.mkdtemp(dir=_HOMES))
    path = UPath(Path(path).resolve())
    name = name or inputs.default_name(path)
    home.create()
    inputs.register(home, name, path, settings or {})
    return Analysed(Job(home, name, strict=True), steps_for(analyses))


def analyse(path, *names, settings=None, home=None, name=None):
    """Run the named analyses, or all of them, and let any error in one through."""
    return _run(path, _with_what_they_read(names) if names else ANALYSES, settings, home, name)


def load(path, settings=None, home=None, name=None):
    """Run as far as the grid."""
    return _run(path, (), settings, home, name)


def command(home, *arguments):
    return [sys.executable, "-m", "telemetry_assets", "--home", str(home), *map(str, arguments)]


def telemetry(home, *arguments, **options):
    """The command line, in a process of its own."""
    return subprocess.run(
        command(home, *arguments), capture_output=True, text=True, check=False, **{"timeout": 600} | options
    )
