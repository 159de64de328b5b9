"""One kind's clusters in words and charts."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.clusters.grouping import MAX_CLUSTERS, Grouping
from telemetry_assets.analyses.clusters.members import Members, format_value, named
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.base import Finding
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, Text, rows

# A centre this many standard deviations from the others' is worth a mention.
MARKED = 0.7
MAX_MARKS = 3
# The share of hosts' members that sit in their host's main cluster, beyond chance, at which clusters are hosts.
MIRRORED = 0.9


def mirrors_hosts(members: Members, grouping: Grouping) -> bool:
    """Whether knowing a member's host all but gives its cluster, on hosts that have several."""
    placed = members.rows.select("host", cluster=grouping.clusters).filter(pl.len().over("host") > 1)
    if members.kind == "node" or placed["host"].n_unique() < 2 or placed.height < members.rows.height / 2:
        return False
    counts = placed.group_by("host", "cluster").len()
    by_host = counts.group_by("host").agg(pl.max("len"))["len"].sum()
    by_chance = int(placed["cluster"].unique_counts().to_numpy().max())
    return by_chance < placed.height and (by_host - by_chance) / (placed.height - by_chance) >= MIRRORED


def descriptions(members: Members, grouping: Grouping) -> pl.DataFrame:
    """Each cluster by the features in which its centre lies furthest from the other members'."""
    described = []
    for cluster in np.unique(grouping.clusters):
        inside = grouping.clusters == cluster
        gaps = members.values[inside].mean(axis=0) - members.values[~inside].mean(axis=0)
        # A level says more to a reader than a swing, which mostly follows it.
        weights = np.abs(gaps) * [0.5 if name.endswith("_sd") else 1 for name in members.features]
        marks = []
        for index in np.argsort(-weights.round(6), kind="stable")[:MAX_MARKS]:
            name = members.features[index]
            own, rest = (
                members.rows[name].filter(mask).drop_nulls().to_numpy() for mask in (inside, ~inside)
            )
            if abs(gaps[index]) >= MARKED and len(own) and len(rest):
                level = "high" if own.mean() > rest.mean() else "low"
                marks.append(
                    f"{level} {named(name)[0]} ({format_value(name, own.mean())} against {format_value(name, rest.mean())})"
                )
        part = members.rows.filter(inside)
        marks = marks or ["nothing that stands out"]
        described.append((int(cluster), part.height, part["host"].n_unique(), words.listing(marks), marks[0]))
    return pl.DataFrame(
        described, schema=["cluster", "members", "hosts", "description", "lead"], orient="row"
    )


def finding(members: Members, grouping: Grouping, described: pl.DataFrame) -> Finding:
    total, mirrored = members.counted, mirrors_hosts(members, grouping)
    groups = [f"{size:,} with {lead}" for size, lead in described.select("members", "lead").rows()]
    return Finding(
        "clusters_mirror_hosts" if mirrored else "clusters",
        "info",
        f"{members.noun}s",
        f"The {total} fall into {grouping.k} groups{', which only mirror their hosts' if mirrored else ''}: "
        f"{words.listing(groups, 4 if len(groups) == 4 else 3)}{' groups' * (len(groups) > 4)}.",
        "Look for the cause in the hosts: their hardware, settings or share of the work."
        if mirrored
        else "Compare and tune each group on its own; `cluster_assignments` lists the members.",
        _verdict(members, grouping),
        chart=f"{members.kind}-by-cluster",
    )


def _verdict(members: Members, grouping: Grouping) -> str:
    """Groups are real by either of two tests, so tell the one that decided."""
    noise = grouping.noise
    silhouette = f"a silhouette of {grouping.silhouette:.2f}, where noise can reach {noise.silhouette:.2f}"
    gap = f"a gap of {grouping.gap:.1f} standard deviations between the closest two, where noise can reach {noise.gap:.1f}"
    passed = [
        test
        for test, beats in (
            (silhouette, grouping.silhouette > noise.silhouette),
            (gap, grouping.gap > noise.gap),
        )
        if beats or not grouping.distinct
    ]
    return (
        f"On {words.count(len(members.features), 'feature')} of {members.counted}, k-means makes "
        f"{words.count(grouping.k, 'cluster')} with {', and '.join(passed)}."
    )


def blocks(members: Members, grouping: Grouping, described: pl.DataFrame) -> Iterator[Block]:
    noun, kind = members.noun, members.kind
    title = f"{noun[0].upper()}{noun[1:]}s"
    yield Heading(title)
    if not grouping.distinct:
        yield Text(
            f"There is no real structure: the clusters are arbitrary cuts. {_verdict(members, grouping)}"
        )
    elif mirrors_hosts(members, grouping):
        yield Text(
            f"The clusters only mirror hosts: a {noun}'s host tells its cluster. {_verdict(members, grouping)}"
        )
    else:
        capped = "at least " * (grouping.k == MAX_CLUSTERS and len(grouping.silhouettes) > 1)
        yield Text(f"There are {capped}{grouping.k} distinct groups. {_verdict(members, grouping)}")
    points = members.rows.select(
        "entity", "host", cluster=grouping.clusters, x=grouping.components[:, 0], y=grouping.components[:, 1]
    )
    titles = [
        f"Component {n + 1} ({words.percent(share)} of the variance)"
        for n, share in enumerate(grouping.explained)
    ]
    by_cluster = points.sort("cluster", maintain_order=True).with_columns(
        pl.format("Cluster {}", "cluster").alias("cluster")
    )
    figure = charts.scatter(by_cluster, "x", "y", titles[0], titles[1], by="cluster", hover="entity")
    yield Chart(f"{kind}-by-cluster", "By cluster", figure, _loadings(members, grouping), title)
    if kind != "node" and points["host"].n_unique() > 1:
        coloured = points["host"].unique().sort().head(charts.MAX_LINES - 1).implode()
        by_host = points.with_columns(
            host=pl.when(pl.col("host").is_in(coloured)).then("host").otherwise(pl.lit("others"))
        )
        mixed = points.group_by("host").agg(pl.n_unique("cluster") > 1)["cluster"]
        reading = f"{mixed.sum():,} of {len(mixed):,} hosts have {noun}s in more than one cluster."
        figure = charts.scatter(by_host, "x", "y", titles[0], titles[1], by="host", hover="entity")
        yield Chart(f"{kind}-by-host", "By host", figure, reading, title)
    if len(grouping.silhouettes) > 1:
        scores = pl.DataFrame(
            {"k": list(grouping.silhouettes), "silhouette": list(grouping.silhouettes.values())}
        )
        figure = charts.lines(
            scores, "k", "silhouette", "Number of clusters", "Silhouette (−1 to 1)", xaxis={"dtick": 1}
        )
        yield Chart(
            f"{kind}-silhouette",
            "Choice of k",
            figure,
            f"Of those tried, the silhouette is highest at k = {grouping.k}.",
            title,
        )
    if grouping.distinct:
        headers = {
            "cluster": "Cluster",
            "members": "Members",
            "hosts": "Hosts",
            "description": "Against the other members",
        }
        yield rows(f"Clusters of {noun}s", described, headers)


def _loadings(members: Members, grouping: Grouping) -> str:
    sentences = []
    for number, axis in enumerate(grouping.loadings, start=1):
        top = [
            index for index in np.argsort(-np.abs(axis).round(6), kind="stable")[:MAX_MARKS] if axis[index]
        ]
        if parts := [f"{named(members.features[index])[0]} ({axis[index]:+.2f})" for index in top]:
            sentences.append(f"component {number} loads most on {words.listing(parts)}")
    return f"The plane shows {words.percent(min(1, grouping.explained.sum()))} of the variance: {'; '.join(sentences)}."
