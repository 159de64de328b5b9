"""Is the queue long because GPUs are short, fragmented or wasted?

It takes a gauge to hold until its next reading, and a queue's demand to fall on its flavors in proportion
to its quota. Whatever else it has to assume for a nodegroup stands beside that diagnosis.
"""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from telemetry_assets.analyses.fleet import findings, queues, section, supply, waits
from telemetry_assets.analyses.fleet.clusters import with_clusters
from telemetry_assets.analyses.fleet.diagnosis import is_overcommitted
from telemetry_assets.analyses.fleet.dumps import Dump, load_dumps
from telemetry_assets.analyses.fleet.survey import Survey, survey
from telemetry_assets.analyses.fleet.tables import (
    FLEET_DIAGNOSIS,
    FLEET_IMBALANCE,
    FLEET_QUEUES,
    FLEET_WAITS,
    QUEUES_RESOLVE,
    USAGE_FITS_CAPACITY,
)
from telemetry_assets.analyses.shared.base import Analysis, Measure, NotApplicableError, Whole
from telemetry_assets.analyses.shared.blocks import Chart
from telemetry_assets.analyses.shared.statistics import mean_estimate
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.catalogue.kubernetes import KINDS
from telemetry_assets.schemas.checks import CheckResult
from telemetry_assets.signals.clocks import UNZONED, clocks_differ, needs_zone
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.words import listing

_DEMAND = ("queue_pending_workloads", "queue_pending_gpus", "local_queue_pending_workloads")
_QUANTITIES = (
    *("gpu_utilization_percent", "gpu_power_watts", "node_labelled", waits.BUCKETS),
    *(*supply.NODE_QUANTITIES, *supply.GROUP_QUANTITIES),
    *(*queues.QUANTITIES, *queues.LOCAL_QUANTITIES, *queues.OTHER_QUANTITIES),
)
_NEEDS = (
    "It needs a queue's pending work: Kueue's metrics, a table of queues, or Workloads and ClusterQueues "
    "saved with kubectl."
)


def _surveys(experiment: Experiment, series: pl.DataFrame, records: pl.DataFrame) -> Iterator[Survey]:
    entities, trials = experiment.table("entities"), experiment.table("trials")
    measured = sorted(set(series["trial"]))
    # A folder that holds only objects is a trial by its place, and describes the others' clusters.
    shared = ~pl.col("trial").is_in(measured) if measured else pl.lit(False)
    for trial in measured or sorted(set(records["trial"])):
        own = pl.col("trial") == trial
        signals = with_clusters(series.filter(own), entities.filter(own))
        dumps = load_dumps(records.filter(own | shared), signals, trials)
        for cluster in sorted({*signals["cluster"], *dumps}):
            found = survey(
                experiment, signals.filter(pl.col("cluster") == cluster), dumps.get(cluster, Dump())
            )
            if found:
                yield Survey(
                    *(frame.with_columns(trial=pl.lit(trial), cluster=pl.lit(cluster)) for frame in found)
                )


def _measures(fleet: Survey) -> Iterator[Measure]:
    key = ("trial", "cluster", "nodegroup")
    hours = fleet.hours.partition_by(key, as_dict=True)
    for row in fleet.nodegroups.with_columns(findings.place("nodegroup")).iter_rows(named=True):
        subject = row["place"]
        yield Measure("fleet_diagnosis", "Diagnosis", subject=subject, verdict=row["diagnosis"])
        for name, label, unit in (("imbalance", "Imbalance", ""), ("pending_gpus", "Pending GPUs", "GPUs")):
            if row[name] is not None:
                estimate = mean_estimate(hours[tuple(row[part] for part in key)][name].to_numpy())
                yield Measure(
                    name,
                    label,
                    row[name],
                    unit,
                    estimate.standard_error,
                    round(estimate.n_effective),
                    "lower",
                    subject,
                )


def _checks(fleet: Survey) -> list[CheckResult]:
    lost = fleet.unresolved.select(findings.place("queue"))["place"].unique(maintain_order=True).to_list()
    nodegroups = fleet.nodegroups.with_columns(findings.place("nodegroup")).to_dicts()
    over = [row["place"] for row in nodegroups if is_overcommitted(row)]
    return [
        QUEUES_RESOLVE.unless(
            lost, f"The pending GPUs of {listing(lost)} are filed under the nodegroup `{UNKNOWN}`."
        ),
        USAGE_FITS_CAPACITY.unless(
            over, f"Most of the time, far more GPUs are admitted to {listing(over)} than exist there."
        ),
    ]


def run(experiment: Experiment) -> Whole:
    records = experiment.scan("records").filter(pl.col("kind").is_in(list(KINDS))).collect()
    if experiment.find(*_DEMAND).is_empty() and not records["kind"].is_in(["Workload", "ClusterQueue"]).any():
        raise NotApplicableError(_NEEDS)
    series = experiment.find(*_QUANTITIES)
    # Saved Workloads are replayed beside the series, and Kubernetes states the zone of their times.
    replayed = records["kind"].eq("Workload").any() and series["clock"].eq(UNZONED).any()
    if replayed or clocks_differ(series):
        raise NotApplicableError(needs_zone("the comparison of demand with capacity"))
    surveys = list(_surveys(experiment, series, records))
    if not any(one.nodegroups.height for one in surveys):
        raise NotApplicableError(
            "The queues in the data show no work that asks for GPUs. Save their Workloads too."
        )
    fleet = Survey(*(pl.concat(frames, how="diagonal_relaxed") for frames in zip(*surveys, strict=True)))
    fleet = fleet._replace(nodegroups=fleet.nodegroups.with_row_index("number", offset=1))
    blocks = section.blocks(fleet)
    drawn = {block.id for block in blocks if isinstance(block, Chart)}
    overview = "imbalance" if "imbalance" in drawn else None
    open_cases = fleet.nodegroups.with_columns(findings.place("nodegroup")).filter(
        pl.col("diagnosis") == "unknown"
    )
    return Whole(
        tables={
            FLEET_IMBALANCE.name: fleet.hours,
            FLEET_DIAGNOSIS.name: fleet.nodegroups,
            FLEET_QUEUES.name: fleet.queues,
            FLEET_WAITS.name: fleet.waits,
        },
        findings=[
            one if one.chart in drawn else replace(one, chart=overview) for one in findings.find(fleet)
        ],
        measures=list(_measures(fleet)),
        blocks=blocks,
        checks=_checks(fleet),
        limits=f"No diagnosis for {listing(open_cases['place'].to_list())}. {open_cases['evidence'][0]}"
        if open_cases.height
        else None,
    )


ANALYSIS = Analysis(
    name="fleet",
    title="GPU demand and capacity",
    question="Is the queue long because GPUs are short, fragmented or wasted?",
    group="gpu_fleet",
    reads=("signals", "signal_series", "entities", "records", "trials", "gpu_efficiency"),
    tables=(FLEET_IMBALANCE, FLEET_DIAGNOSIS, FLEET_QUEUES, FLEET_WAITS),
    module=__name__,
    settings=("fleet", "grid.staleness"),
    compute=run,
    frames=lambda whole: whole.tables,
    conclude=Whole.conclusions,
    section=lambda whole: whole.blocks,
    checks=(QUEUES_RESOLVE, USAGE_FITS_CAPACITY),
)
