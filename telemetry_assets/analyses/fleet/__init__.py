"""Is the queue long because GPUs are short, fragmented or wasted?

It assumes that a gauge holds until its next reading, and that a queue's demand is divided among its flavors by
quota. Each diagnosis lists any further assumptions.
"""

from collections.abc import Iterator

import polars as pl

from telemetry_assets.analyses.fleet import queues, supply, tables, waits
from telemetry_assets.analyses.fleet.clusters import with_clusters
from telemetry_assets.analyses.fleet.dumps import Dump, load_dumps
from telemetry_assets.analyses.fleet.findings import conclude
from telemetry_assets.analyses.fleet.section import section
from telemetry_assets.analyses.fleet.survey import survey
from telemetry_assets.analyses.fleet.tables import Survey
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError
from telemetry_assets.catalogue.kubernetes import KINDS
from telemetry_assets.signals.clocks import UNZONED, clocks_differ, needs_zone
from telemetry_assets.storage.experiment import Experiment

_DEMAND = ("queue_pending_workloads", "queue_pending_gpus", "local_queue_pending_workloads")
_QUANTITIES = (
    *("gpu_utilization_percent", "gpu_power_watts", "node_labelled", waits.BUCKETS),
    *(*supply.NODE_QUANTITIES, *supply.GROUP_QUANTITIES),
    *(*queues.QUANTITIES, *queues.LOCAL_QUANTITIES, *queues.OTHER_QUANTITIES),
)
_SETTINGS = (
    *("gpu_model", "nodegroup_label", "nodegroups", "gpus_per_workload"),
    *("full_share", "backlog_share", "tolerated_wait", "severity"),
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


def compute(experiment: Experiment) -> Survey:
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
    return fleet._replace(nodegroups=fleet.nodegroups.with_row_index("number", offset=1))


ANALYSIS = Analysis(
    name="fleet",
    title="GPU demand and capacity",
    question="Is the queue long because GPUs are short, fragmented or wasted?",
    group="gpu_fleet",
    reads=("signals", "aligned_grid", "signal_series", "entities", "records", "trials", "gpu_efficiency"),
    tables=tables.TABLES,
    module=__name__,
    settings=(*(f"fleet.{name}" for name in _SETTINGS), "grid.step", "grid.staleness"),
    compute=compute,
    frames=tables.frames,
    conclude=conclude,
    section=section,
    checks=(tables.QUEUES_RESOLVE, tables.USAGE_FITS_CAPACITY),
)
