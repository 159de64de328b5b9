"""Says which cluster each series belongs to, where only some sources carry the label."""

import json

import polars as pl

from telemetry_assets.catalogue.identity import UNKNOWN, role

_NAMED = pl.col("cluster") != UNKNOWN


def with_clusters(series: pl.DataFrame, entities: pl.DataFrame) -> pl.DataFrame:
    """Add `cluster`, the entity's `labels`, and its `name`, which lacks the cluster before it.

    A series takes its cluster from another on the same host. Where one kind of entity has no cluster label
    at all and the rest name a single cluster, it is that one. Otherwise it stays `unknown`.
    """
    entities = entities.join(series, on=["kind", "entity"], how="semi", maintain_order="left")
    on_host = pl.when(pl.col("host") != UNKNOWN).then(pl.col("cluster").filter(_NAMED).first().over("host"))
    sole = pl.when(pl.col("cluster").filter(_NAMED).n_unique() == 1, ~_NAMED.any().over("kind")).then(
        pl.col("cluster").filter(_NAMED).first()
    )
    names = [
        role(json.loads(labels), kind) or entity
        if kind in ("queue", "nodegroup")
        else host.rpartition("/")[2]
        for kind, entity, host, labels in entities.select("kind", "entity", "host", "labels").iter_rows()
    ]
    entities = entities.with_columns(
        cluster=pl.when(_NAMED).then("cluster").otherwise(pl.coalesce(on_host, sole, pl.lit(UNKNOWN))),
        name=pl.Series(names, dtype=pl.String),
    )
    described = entities.select("kind", "entity", "cluster", "labels", "name")
    return series.join(described, on=["kind", "entity"], maintain_order="left")


def qualifier(name: str) -> pl.Expr:
    return pl.col("qualifiers").str.json_path_match(f"$.{name}").alias(name)
