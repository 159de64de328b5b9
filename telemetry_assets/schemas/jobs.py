"""The table of batch jobs as their scheduler recorded them, and what makes two records one job."""

from collections.abc import Sequence

import polars as pl

from telemetry_assets.schemas.table import TRIAL, Table, flag, integer, moment, number, text

# What `job_records` and the analysed `jobs` both hold.
JOB_COLUMNS = (
    TRIAL,
    text("cluster", "The cluster, where the source names one."),
    text("job", "The job's id, such as `81` or `82_7`; null in a table without ids."),
    text("raw_job", "Slurm's JobIDRaw, which exporters use, where it differs from `job`."),
    text("name", "The job's name."),
    text("user", "Who submitted it."),
    text("account", "The account or project that pays."),
    text("partition", "The partition or queue."),
    text("state", "In Slurm's words, such as COMPLETED, FAILED, TIMEOUT, RUNNING or PENDING."),
    text("scheduler", "`slurm` or `pbs`, where the source shows which."),
    integer("array_tasks", "How many tasks a row such as `12_[4-10]` stands for; else null."),
    moment("submit", "When it was submitted."),
    moment("eligible", "When its holds and dependencies let it start."),
    moment("start", "When it began; null if it never did."),
    moment("stop", "When it ended; null while it runs or waits."),
    number("seconds", "How long it has run, without time suspended."),
    number("time_limit_seconds", "The time that it asked for."),
    text("node_list", "Its nodes, as the scheduler lists them."),
    integer("nodes", "The number of its nodes."),
    number("cpus", "The CPUs that it held, or asked for if it never began."),
    number("gpus", "The same for GPUs."),
    number("memory_bytes", "The same for memory, over all its nodes."),
    number("used_memory_bytes", "The most memory that it used."),
    number("needed_memory_bytes", "The least that it could have asked for; null if only a part was seen."),
    number("gpu_percent", "The mean utilization of its GPUs."),
    integer("idle_gpus", "Its GPUs that stayed at 0%."),
    integer("idle_nodes", "Its nodes whose CPUs did no work."),
    text("usage_source", "Where its use is from: `accounting`, `steps`, `jobstats`, `load` or `series`."),
    flag("exclusive", "Whether it had its nodes to itself, where the source says."),
    number("flops_per_second", "The mean FLOP rate of one of its nodes."),
    number("memory_bytes_per_second", "The mean memory bandwidth of one of its nodes."),
    number("reported_joules", "The scheduler's figure for the energy of its nodes."),
)

JOB_RECORDS = Table(
    "job_records",
    "The latest record of each attempt of a batch job, with its steps folded in.",
    (
        *JOB_COLUMNS,
        number("used_cpu_seconds", "The CPU time that it used."),
        text("hardware", "The kind of node, as ClusterCockpit's subcluster names it."),
        text("clock", "`zoned` where the zone of its times is known, else `unzoned`."),
    ),
)

# The kind of the records that describe one kind of node.
NODE_TYPE = "node_type"
# The end of a job, or how far a running one has come.
UNTIL = pl.coalesce("stop", pl.col("start") + pl.duration(milliseconds=pl.col("seconds") * 1000))
WAITING = pl.col("state").eq_missing("PENDING")

_WITHOUT_ID = ("name", "user", "account", "partition", "submit", "start", "node_list", "cpus")


def attempt_key(jobs: pl.DataFrame, source: str) -> pl.Series:
    """One number for all records of an attempt. `source` is the column that tells dumps apart.

    Rows without an id that look alike are different jobs within one dump, and the same jobs in the next.
    """
    cluster, job = pl.col("cluster"), pl.col("job")
    if jobs["cluster"].has_nulls() and jobs["cluster"].drop_nulls().n_unique() == 1:
        cluster = cluster.fill_null(cluster.drop_nulls().first())
    key = pl.struct(cluster, job, pl.coalesce("start", "submit")).hash()
    if jobs["job"].has_nulls():
        untimed_length = pl.when(pl.col("start").is_null()).then("seconds").alias("seconds")
        look = pl.struct(cluster, *_WITHOUT_ID, untimed_length).hash()
        nth = pl.int_range(pl.len()).over(look, source)
        key = pl.when(job.is_null()).then(pl.struct(look=look, nth=nth).hash()).otherwise(key)
    return jobs.select(key.alias("attempt")).to_series()


def superseded(jobs: pl.DataFrame, key: pl.Series, within: Sequence[str] = ()) -> pl.Series:
    """Mark the records for which a later one exists: the job has since started, run longer or ended."""
    needed = ("cluster", "job", "state", "submit", "stop", "seconds", "usage_source", "array_tasks", *within)
    rows = jobs.select(*needed, key=key).with_row_index("row")
    key_within = pl.struct("key", *within).hash()
    repeated = key_within.is_duplicated() if key.n_unique() < len(key) else pl.lit(False)
    repeats = rows.filter(repeated).sort(
        pl.col("stop").is_not_null(),
        ~WAITING,
        "seconds",
        pl.col("usage_source").is_not_null(),
        "row",
    )
    old = [repeats.filter(~key_within.is_last_distinct())["row"]]
    if (waiting := rows.filter(WAITING, pl.col("job").is_not_null())).height:
        # A waiting array is stale once the first of its tasks has a record of its own.
        first_task = pl.col("job").str.replace(r"_\[(\d+).*", "_$1")
        begun = rows.filter(~WAITING).select("job", *within, since="submit", on="cluster")
        met = waiting.with_columns(first_task).join(begun, on=("job", *within), nulls_equal=True)
        same = (pl.col("since") >= pl.col("submit")).fill_null(True)
        old.append(met.filter(same, (pl.col("on") == pl.col("cluster")).fill_null(True))["row"])
    return rows["row"].is_in(pl.concat(old).implode())
