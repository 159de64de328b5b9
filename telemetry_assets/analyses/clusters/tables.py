"""The table of cluster assignments."""

import polars as pl

from telemetry_assets.analyses.clusters.describe import Clusters, Kind
from telemetry_assets.analyses.shared.base import Outputs
from telemetry_assets.schemas.table import ENTITY, HOST, KIND, TRIAL, Table, flag, integer, number, text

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


def frames(work: Clusters) -> Outputs:
    return {ASSIGNMENTS.name: pl.concat([ASSIGNMENTS.empty(), *map(_assignments, work.kinds)])}


def _assignments(kind: Kind) -> pl.DataFrame:
    members, grouping, described, outliers = kind
    placed = members.rows.with_columns(
        cluster=grouping.clusters, structured=grouping.distinct, kind=pl.lit(members.kind)
    )
    placed = placed.with_columns(pc1=grouping.components[:, 0], pc2=grouping.components[:, 1])
    flagged = outliers.select("trial", "entity", outlier=True).unique()
    placed = placed.join(described, on="cluster").join(flagged, on=("trial", "entity"), how="left")
    return ASSIGNMENTS.conform(placed.with_columns(pl.col("outlier").fill_null(False)))
