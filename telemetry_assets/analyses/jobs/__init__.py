"""Who wastes what, who waits, and what did each project use?

It takes a scheduler's accounting, or series that name their job. Meters and a node's counters add to the
answers, and are not needed.
"""

from telemetry_assets.analyses.jobs import findings, section, tables
from telemetry_assets.analyses.jobs.attempts import job_table
from telemetry_assets.analyses.jobs.nodes import suspect_nodes
from telemetry_assets.analyses.jobs.roofline import with_classes
from telemetry_assets.analyses.jobs.rules import waste_table
from telemetry_assets.analyses.jobs.totals import Batch, usage_table
from telemetry_assets.analyses.jobs.waits import wait_tables
from telemetry_assets.analyses.jobs.what_if import what_if
from telemetry_assets.analyses.shared.base import Analysis
from telemetry_assets.storage.experiment import Experiment


def compute(experiment: Experiment) -> Batch:
    settings = experiment.settings.jobs
    jobs, roofs = with_classes(experiment, job_table(experiment))
    waits, partitions = wait_tables(jobs)
    return Batch(
        jobs=jobs,
        usage=usage_table(jobs),
        waste=waste_table(jobs, settings),
        waits=waits,
        partitions=partitions,
        what_if=what_if(experiment, jobs, partitions),
        suspects=suspect_nodes(jobs, settings),
        roofs=roofs,
        settings=settings,
    )


ANALYSIS = Analysis(
    name="jobs",
    title="Batch jobs",
    question="Who wastes what, who waits, and what did each project use?",
    module=__name__,
    group="jobs",
    reads=("job_records", "spans", "records", "signals", "signal_series", "entities", "job_energy_parts"),
    settings=("jobs", "energy.same_host"),
    tables=tables.TABLES,
    compute=compute,
    frames=tables.frames,
    conclude=findings.conclude,
    section=section.section,
)
