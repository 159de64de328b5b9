"""Which threads, GPUs, hosts and pods behave alike, and which stand apart?

Each kind is clustered on the mean and standard deviation of its own signals. k-means finds round groups only, and
finds some in any data, so each result is tested against random data without groups.
"""

import polars as pl

from telemetry_assets.analyses.clusters import describe, findings, outliers, section, tables
from telemetry_assets.analyses.clusters.grouping import group
from telemetry_assets.analyses.clusters.members import MIN_MEMBERS, MIN_READINGS, NOUNS, members_of
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError
from telemetry_assets.storage.experiment import Experiment


def _brief_kinds(experiment: Experiment) -> frozenset[str]:
    """A host is also described by its GPUs and CPUs, so their readings count for it."""
    series = experiment.series
    own = series.group_by("kind", "trial", "entity").agg(pl.max("samples"))
    hosts = series.group_by("trial", "host").agg(pl.max("samples"))
    usual = dict(own.group_by("kind").agg(pl.median("samples")).rows())
    usual["node"] = hosts.select(pl.median("samples")).item()
    return frozenset(kind for kind in NOUNS if 0 < (usual.get(kind) or 0) < MIN_READINGS)


def compute(experiment: Experiment) -> describe.Clusters:
    features = {kind: experiment.table(f"{kind}_features") for kind in NOUNS}
    brief = _brief_kinds(experiment)
    hosts = outliers.outlying_hosts(features["node"].clear() if "node" in brief else features["node"])
    crowded = outliers.crowded_cpus(features["lwp"], features["hwt"])
    kinds = []
    for members in filter(None, (members_of(experiment, kind) for kind in NOUNS)):
        grouping = group(members.values, experiment.settings.clusters.k)
        apart = hosts.select("trial", entity="host").filter(pl.lit(members.kind == "node"))
        if members.kind == "lwp":
            apart = outliers.outlying_threads(members, grouping)
        kinds.append(describe.Kind(members, grouping, describe.descriptions(members, grouping), apart))
    comparable = any(features[kind].height >= outliers.MIN_HOSTS for kind in {"node", "gpu"} - brief)
    if not kinds and not comparable and crowded.is_empty():
        raise NotApplicableError(f"It needs at least {MIN_MEMBERS} threads, GPUs, hosts or pods that differ.")
    return describe.Clusters(kinds, hosts, crowded, features, brief)


ANALYSIS = Analysis(
    name="clusters",
    title="Clusters",
    question="Which threads, GPUs, hosts and pods behave alike, and which stand apart?",
    group="clusters",
    reads=(*(f"{kind}_features" for kind in NOUNS), "render_hosts", "entities", "signal_series"),
    settings=("clusters.k",),
    tables=(tables.ASSIGNMENTS,),
    module=__name__,
    compute=compute,
    frames=tables.frames,
    conclude=findings.conclude,
    section=section.section,
)
