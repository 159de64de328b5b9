"""Which threads, GPUs, hosts and pods behave alike, and which stand apart?

Each kind is clustered on the mean and standard deviation of its own signals. k-means finds round groups only, and
finds some in any data, so each result is tested against random data without groups.
"""

import polars as pl

from telemetry_assets.analyses.clusters import describe, findings, outliers, section, tables
from telemetry_assets.analyses.clusters.grouping import group
from telemetry_assets.analyses.clusters.members import MIN_MEMBERS, NOUNS, members_of
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError
from telemetry_assets.storage.experiment import Experiment


def compute(experiment: Experiment) -> describe.Clusters:
    features = {kind: experiment.table(f"{kind}_features") for kind in NOUNS}
    hosts = outliers.outlying_hosts(features["node"])
    crowded = outliers.crowded_cpus(features["lwp"], features["hwt"])
    kinds = []
    for members in filter(None, (members_of(experiment, kind) for kind in NOUNS)):
        grouping = group(members.values, experiment.settings.clusters.k)
        apart = hosts.select("trial", entity="host").filter(pl.lit(members.kind == "node"))
        if members.kind == "lwp":
            apart = outliers.outlying_threads(members, grouping)
        kinds.append(describe.Kind(members, grouping, describe.descriptions(members, grouping), apart))
    if not kinds and hosts.is_empty() and crowded.is_empty():
        raise NotApplicableError(f"It needs at least {MIN_MEMBERS} threads, GPUs, hosts or pods that differ.")
    return describe.Clusters(kinds, hosts, crowded, features)


ANALYSIS = Analysis(
    name="clusters",
    title="Clusters",
    question="Which threads, GPUs, hosts and pods behave alike, and which stand apart?",
    group="clusters",
    reads=(*(f"{kind}_features" for kind in NOUNS), "render_hosts", "entities"),
    settings=("clusters.k",),
    tables=(tables.ASSIGNMENTS,),
    module=__name__,
    compute=compute,
    frames=tables.frames,
    conclude=findings.conclude,
    section=section.section,
)
