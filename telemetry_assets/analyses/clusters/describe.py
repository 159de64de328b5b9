"""The clusters of each kind, described in words."""

from typing import NamedTuple

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.clusters.grouping import Grouping
from telemetry_assets.analyses.clusters.members import Members, format_value, named

# A centre this many standard deviations from the others' is worth a mention.
MARKED = 0.7
MAX_MARKS = 3
# The share of hosts' members that sit in their host's main cluster, beyond chance, at which clusters are hosts.
MIRRORED = 0.9


class Kind(NamedTuple):
    """The clusters of one kind of entity. `outliers` are its members that stand apart."""

    members: Members
    grouping: Grouping
    described: pl.DataFrame
    outliers: pl.DataFrame


class Clusters(NamedTuple):
    """`hosts` are the outlying ones, `crowded` the crowded CPUs, and `features` the feature tables by kind.

    `brief` has the kinds whose members have too few readings to be compared.
    """

    kinds: list[Kind]
    hosts: pl.DataFrame
    crowded: pl.DataFrame
    features: dict[str, pl.DataFrame]
    brief: frozenset[str]

    @property
    def judged(self) -> list[Kind]:
        return [kind for kind in self.kinds if kind.members.kind not in self.brief]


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


def verdict(members: Members, grouping: Grouping) -> str:
    """Groups are real by either of two tests, so name the one that decided."""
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
