"""The report's section: the clusters of each kind, then the hosts side by side."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.clusters.describe import MAX_MARKS, Clusters, Kind, mirrors_hosts, verdict
from telemetry_assets.analyses.clusters.grouping import MAX_CLUSTERS, Grouping
from telemetry_assets.analyses.clusters.members import Members, named
from telemetry_assets.analyses.clusters.section import by_host
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, Stats, Text, rows


def section(work: Clusters) -> Iterator[Block]:
    if work.judged:
        yield Stats({f"Groups of {m.noun}s": str(g.k) if g.distinct else "none" for m, g, *_ in work.judged})
    for number, kind in enumerate(work.judged):
        # A host that only its one GPU reports would repeat that GPU's charts.
        if not any(
            np.array_equal(kind.members.values, other.members.values) for other in work.judged[:number]
        ):
            yield from _kind_blocks(kind)
    if blocks := list(_host_blocks(work)):
        yield from (Heading("Host by host"), *blocks)


def _kind_blocks(kind: Kind) -> Iterator[Block]:
    members, grouping, described, outliers = kind
    noun, title = members.noun, f"{members.noun[0].upper()}{members.noun[1:]}s"
    capped = "at least " * (grouping.k == MAX_CLUSTERS and len(grouping.silhouettes) > 1)
    summary = f"There are {capped}{grouping.k} distinct groups."
    if not grouping.distinct:
        summary = "There is no real structure: the clusters are arbitrary cuts."
    elif mirrors_hosts(members, grouping):
        summary = f"The clusters only mirror hosts: a {noun}'s host predicts its cluster."
    yield Heading(title)
    yield Text(f"{summary} {verdict(members, grouping)}")
    yield from _charts(members, grouping, title)
    if grouping.distinct:
        headers = {"cluster": "Cluster", "members": "Members", "hosts": "Hosts"}
        yield rows(f"Clusters of {noun}s", described, headers | {"description": "Against the other members"})
    if members.kind == "lwp" and outliers.height:
        headers = {
            "trial": "Trial",
            "entity": "Thread",
            "distance": "Distance (SD)",
            "mark": "Oddest feature",
        }
        yield rows("Outlying threads", outliers, headers)


def _charts(members: Members, grouping: Grouping, group: str) -> Iterator[Chart]:
    kind, (x, y) = members.kind, grouping.components.T
    points = members.rows.select("entity", "host", cluster=grouping.clusters, x=x, y=y)
    across, up = (
        f"Component {n} ({words.percent(share)} of the variance)"
        for n, share in enumerate(grouping.explained, 1)
    )
    shown = points.sort("cluster", maintain_order=True).with_columns(
        cluster=pl.format("Cluster {}", "cluster")
    )
    figure = charts.scatter(shown, "x", "y", across, up, by="cluster", hover="entity")
    yield Chart(f"{kind}-by-cluster", "By cluster", figure, _loadings(members, grouping), group)
    if kind != "node" and points["host"].n_unique() > 1:
        coloured = pl.col("host").is_in(points["host"].unique().sort().head(charts.MAX_LINES - 1).implode())
        shown = points.with_columns(host=pl.when(coloured).then("host").otherwise(pl.lit("others")))
        mixed = points.group_by("host").agg(pl.n_unique("cluster") > 1)["cluster"]
        reading = f"{mixed.sum():,} of {len(mixed):,} hosts have {members.noun}s in more than one cluster."
        figure = charts.scatter(shown, "x", "y", across, up, by="host", hover="entity")
        yield Chart(f"{kind}-by-host", "By host", figure, reading, group)
    if len(grouping.silhouettes) > 1:
        scores = pl.DataFrame(list(grouping.silhouettes.items()), schema=["k", "score"], orient="row")
        figure = charts.lines(
            scores, "k", "score", "Number of clusters", "Silhouette (−1 to 1)", xaxis={"dtick": 1}
        )
        reading = f"Of those tried, the silhouette is highest at k = {grouping.k}."
        yield Chart(f"{kind}-silhouette", "Choice of k", figure, reading, group)


def _loadings(members: Members, grouping: Grouping) -> str:
    sentences = []
    for number, axis in enumerate(grouping.loadings, start=1):
        top = [
            index for index in np.argsort(-np.abs(axis).round(6), kind="stable")[:MAX_MARKS] if axis[index]
        ]
        if parts := [f"{named(members.features[index])[0]} ({axis[index]:+.2f})" for index in top]:
            sentences.append(f"component {number} loads most on {words.listing(parts)}")
    return f"The plane shows {words.percent(min(1, grouping.explained.sum()))} of the variance: {'; '.join(sentences)}."


def _host_blocks(work: Clusters) -> Iterator[Block]:
    yield from by_host.stacked_charts(work)
    if work.hosts.height:
        cells = [
            (trial, host, *named(name), value, median)
            for trial, host, name, value, median in work.hosts[
                "trial", "host", "feature", "value", "median"
            ].rows()
        ]
        headers = {name: name for name in ("Trial", "Host", "Reading", "Unit", "Its mean", "Median host")}
        yield rows("Outlying hosts", pl.DataFrame(cells, list(headers), orient="row"), headers)
    if work.crowded.height:
        headers = {"trial": "Trial", "host": "Host", "cpu": "CPU", "threads": "Threads"}
        yield rows("Crowded CPUs", work.crowded, headers | {"idle": "Idle CPUs on the host"})
