"""Nodes on which jobs fail for several users, more often than those users' jobs fail elsewhere."""

import polars as pl

from telemetry_assets.analyses.jobs.rules import FAILED
from telemetry_assets.settings.jobs import JobSettings

# The tasks of one array fail together, so no one user's jobs may count for more than this chance.
_MIN_CHANCE = 1e-3
_FALSE_ALARMS = 0.01
_MIN_RATIO = 2


def suspect_nodes(jobs: pl.DataFrame, settings: JobSettings) -> pl.DataFrame:
    """cluster, host, jobs, failed, expected, users and cpu_hours. A job on several nodes blames none of them."""
    failed, ran = pl.col("failed"), pl.col("jobs")
    pairs = (
        jobs.lazy()
        .filter(pl.col("nodes") == 1, pl.col("state").is_in((*FAILED, "COMPLETED")))
        .select("cluster", "user", "cpu_hours", host="node_list", failed=pl.col("state") != "COMPLETED")
        .drop_nulls(["user", "host"])
        .with_columns(pl.col("cpu_hours") * failed)
        .group_by("cluster", "host", "user")
        .agg(pl.sum("failed", "cpu_hours"), jobs=pl.len())
        .with_columns(rate=(failed.sum().over("user") - failed + 1) / (ran.sum().over("user") - ran + 2))
        .collect()
    )
    nodes = pairs.group_by("cluster", "host").agg(
        pl.sum("jobs", "failed", "cpu_hours"),
        expected=(ran * pl.col("rate")).sum(),
        users=(failed > _MIN_RATIO * ran * pl.col("rate")).sum(),
    )
    likely = nodes.filter(
        pl.col("users") >= settings.min_failing_users, failed >= _MIN_RATIO * pl.col("expected")
    )
    if likely.is_empty():
        return likely
    from scipy.special import bdtrc, chdtrc

    pairs = pairs.join(likely, on=("cluster", "host"), how="semi", nulls_equal=True)
    counts = [pairs[name].cast(pl.Int64).to_numpy() for name in ("failed", "jobs")]
    chances = pl.Series(bdtrc(counts[0] - 1, counts[1], pairs["rate"].to_numpy())).clip(_MIN_CHANCE)
    # Fisher's method joins the users' chances, and the limit allows for the number of nodes.
    joined = (
        pairs.with_columns(score=-2 * chances.log())
        .group_by("cluster", "host")
        .agg(pl.sum("score"), pl.len())
    )
    chance = chdtrc(2 * joined["len"].to_numpy(), joined["score"].to_numpy())
    certain = joined.filter(chance < _FALSE_ALARMS / nodes.height)
    return likely.join(certain, on=("cluster", "host"), how="semi", nulls_equal=True).sort(
        "failed", "host", descending=[True, False]
    )
