"""Which threads, GPUs, hosts and pods behave alike, and which stand apart?

Each kind is clustered on the mean and the swing of its own signals. k-means finds round groups only, and
finds some in any data, so each result is tested against a cloud without groups.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from telemetry_assets.analyses.clusters import by_host, describe, outliers
from telemetry_assets.analyses.clusters.grouping import Grouping, Matrix, group
from telemetry_assets.analyses.clusters.members import (
    MIN_MEMBERS,
    NOUNS,
    Members,
    format_value,
    members_of,
    named,
)
from telemetry_assets.analyses.shared.base import Analysis, Finding, NotApplicableError, Whole
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, Stats, rows
from telemetry_assets.schemas.table import ENTITY, HOST, KIND, TRIAL, Table, flag, integer, number, text
from telemetry_assets.storage.experiment import Experiment

ASSIGNMENTS = Table(
    "cluster_assignments",
    "Each entity's cluster among those of its kind, and its place on their first two principal components.",
    (
        TRIAL,
        ENTITY,
        KIND,
        HOST,
        integer("cluster", "The cluster, numbered from 1 by falling size within the kind."),
        number("pc1", "The first principal component of its standardized features."),
        number("pc2", "The second."),
        flag(
            "structured", "False where the kind has no real groups, so that its clusters are arbitrary cuts."
        ),
        flag("outlier", "Whether it is a host or a software thread that stands apart from its peers."),
        text("description", "Its cluster in words."),
    ),
    key=("kind", "trial", "entity"),
)


def run(experiment: Experiment) -> Whole:
    kinds = [found for kind in NOUNS if (found := members_of(experiment, kind))]
    hosts = outliers.outlying_hosts(experiment.table("node_features"))
    crowded = outliers.crowded_cpus(experiment.table("lwp_features"), experiment.table("hwt_features"))
    if not kinds and hosts.is_empty() and crowded.is_empty():
        raise NotApplicableError(f"It needs at least {MIN_MEMBERS} threads, GPUs, hosts or pods that differ.")
    findings = [
        *outliers.host_findings(hosts),
        *([outliers.crowding_finding(crowded)] if crowded.height else []),
    ]
    blocks: list[Block] = []
    shown: list[Matrix] = []
    figures, assigned, told = {}, [ASSIGNMENTS.empty()], set()
    for kind in kinds:
        grouping = group(kind.values, experiment.settings.clusters.k)
        described = describe.descriptions(kind, grouping)
        # A host that only its one GPU reports is that GPU over again.
        if not any(np.array_equal(kind.values, other) for other in shown):
            shown.append(kind.values)
            blocks += describe.blocks(kind, grouping, described)
        # Hosts with one GPU, and CPUs with one thread, repeat the groups of the kind before.
        if grouping.distinct and (sizes := tuple(described["members"])) not in told:
            told.add(sizes)
            findings.append(describe.finding(kind, grouping, described))
        figures[f"Groups of {kind.noun}s"] = str(grouping.k) if grouping.distinct else "none"
        apart = hosts.select("trial", entity="host").head(hosts.height if kind.kind == "node" else 0)
        if kind.kind == "lwp" and (apart := outliers.outlying_threads(kind, grouping)).height:
            findings.append(outliers.thread_finding(apart, kind.rows.height))
            headers = {
                "trial": "Trial",
                "entity": "Thread",
                "distance": "Distance (SD)",
                "mark": "Oddest feature",
            }
            blocks.append(rows("Outlying threads", apart, headers))
        assigned.append(_assignments(kind, grouping, described, apart))
    assignments = pl.concat(assigned)
    blocks += _host_blocks(experiment, assignments, hosts, crowded)
    stats = [Stats(figures)] if figures else []
    return Whole(
        {ASSIGNMENTS.name: assignments}, _with_real_charts(findings, blocks), blocks=[*stats, *blocks]
    )


def _assignments(
    kind: Members, grouping: Grouping, described: pl.DataFrame, apart: pl.DataFrame
) -> pl.DataFrame:
    flagged = apart.select("trial", "entity", outlier=True).unique()
    placed = kind.rows.select(
        "trial",
        "entity",
        "host",
        kind=pl.lit(kind.kind),
        cluster=grouping.clusters,
        pc1=grouping.components[:, 0],
        pc2=grouping.components[:, 1],
        structured=grouping.distinct,
    )
    placed = placed.join(described, on="cluster").join(flagged, on=("trial", "entity"), how="left")
    return ASSIGNMENTS.conform(placed.with_columns(pl.col("outlier").fill_null(False)))


def _host_blocks(
    experiment: Experiment, assignments: pl.DataFrame, hosts: pl.DataFrame, crowded: pl.DataFrame
) -> list[Block]:
    first = hosts["host"].unique(maintain_order=True).to_list()
    blocks: list[Block] = list(by_host.stacked_charts(experiment, assignments, first))
    if hosts.height:
        cells = [
            (trial, host, named(feature)[0], format_value(feature, value), format_value(feature, median))
            for trial, host, feature, value, median in hosts.select(
                "trial", "host", "feature", "value", "median"
            ).rows()
        ]
        headers = ["Trial", "Host", "Reading", "Its mean", "Median host"]
        blocks.append(
            rows(
                "Outlying hosts", pl.DataFrame(cells, headers, orient="row"), {name: name for name in headers}
            )
        )
    if crowded.height:
        columns = {
            "trial": "Trial",
            "host": "Host",
            "cpu": "CPU",
            "threads": "Threads",
            "idle": "Idle CPUs on the host",
        }
        blocks.append(rows("Crowded CPUs", crowded, columns))
    return [Heading("Host by host"), *blocks] if blocks else []


def _with_real_charts(findings: list[Finding], blocks: list[Block]) -> list[Finding]:
    drawn = {block.id for block in blocks if isinstance(block, Chart)}
    return [finding if finding.chart in drawn else replace(finding, chart=None) for finding in findings]


ANALYSIS = Analysis(
    name="clusters",
    title="Clusters",
    question="Which threads, GPUs, hosts and pods behave alike, and which stand apart?",
    group="clusters",
    reads=(*(f"{kind}_features" for kind in NOUNS), "render_hosts", "entities"),
    tables=(ASSIGNMENTS,),
    module=__name__,
    settings=("clusters",),
    compute=run,
    frames=lambda whole: whole.tables,
    conclude=Whole.conclusions,
    section=lambda whole: whole.blocks,
)
