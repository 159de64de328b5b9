"""The steps of a run, in order."""

from collections.abc import Sequence
from functools import partial

from telemetry_assets.analyses.registry import ANALYSES
from telemetry_assets.analyses.shared.base import Analysis, Artifact
from telemetry_assets.ingest.assembly import ingest
from telemetry_assets.pipeline import align
from telemetry_assets.pipeline.analyse import analyse
from telemetry_assets.pipeline.step import INGEST, Job, Outcome, Step
from telemetry_assets.report.publish import publish_report
from telemetry_assets.report.summary import summarise
from telemetry_assets.schemas import quality, tables
from telemetry_assets.storage import inputs
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.storage.home import Home

REPORT = Artifact(
    "report",
    "One HTML page that opens offline: findings, data quality, and a section an analysis.",
    "report.html",
)


def _ingest_or_keep(job: Job) -> Outcome:
    """Where the source is gone, the stored input tables stand."""
    source = inputs.find(job.home, job.name)
    gone = source is None or not inputs.list_files(job.home, source)
    return (gone and job.outcome(INGEST)) or ingest(job)


def steps_for(analyses: Sequence[Analysis]) -> tuple[Step, ...]:
    answers = (
        *(t.name for a in analyses for t in a.tables),
        *(file.name for a in analyses for file in a.artifacts),
    )
    return (
        Step(
            INGEST,
            "input",
            "Reads the files.",
            _ingest_or_keep,
            tables=tables.INPUT_TABLES,
            checks=quality.INPUT_CHECKS,
        ),
        Step(
            "signals",
            "aligned",
            "Names metrics and entities, and turns counters into rates.",
            align.build_signals,
            align.SIGNALS_READ,
            tables.SIGNAL_TABLES,
            checks=quality.SIGNAL_CHECKS,
        ),
        Step(
            "grid",
            "aligned",
            "Aligns the signals.",
            align.build_grid,
            align.GRID_READS,
            (tables.ALIGNED_GRID,),
        ),
        *(
            Step(a.name, a.group, a.question, partial(analyse, a), a.reads, a.tables, a.artifacts, a.checks)
            for a in analyses
        ),
        Step(
            "summary",
            "results",
            "Gathers what the analyses and checks found.",
            partial(summarise, analyses),
            answers,
            tables.SUMMARY_TABLES,
            checks=(quality.ANALYSES,),
        ),
        Step(
            "publish",
            "results",
            "Writes the report.",
            partial(publish_report, analyses),
            tuple(table.name for table in tables.SUMMARY_TABLES),
            artifacts=(REPORT,),
            checks=(quality.UP_TO_DATE,),
        ),
    )


STEPS = steps_for(ANALYSES)
TABLES = {table.name: table for step in STEPS for table in step.tables}


def open_experiment(home: Home, name: str) -> Experiment:
    """An experiment's stored results."""
    return Job(home, name).open()
