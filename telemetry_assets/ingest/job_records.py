"""The readers' job rows into `job_records`, with each attempt once, and into spans on their hosts."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from telemetry_assets.catalogue.identity import host_wanted, without_port
from telemetry_assets.ingest.ledger import Ledger
from telemetry_assets.ingest.readers.hostlist import expand
from telemetry_assets.ingest.selection import outside_window
from telemetry_assets.schemas.jobs import UNTIL, attempt_key, superseded
from telemetry_assets.settings import Settings

_BATCH = 100_000
_ONE_HOST = r"^[\w.-]+$"
_ADDS_UP = ("nodes", "cpus", "gpus", "memory_bytes", "used_cpu_seconds", "used_memory_bytes")


class Jobs(NamedTuple):
    """`stays` are the records before a job's rows for several nodes are merged. `hosts` expands node lists."""

    records: pl.DataFrame
    stays: pl.DataFrame
    hosts: pl.DataFrame


def _as_slurm_list(hosts: str) -> str:
    """PBS writes `n1/0*4+n2/0*4`, LSF `4*n1:4*n2`, and a data frame `['n1', 'n2']`."""
    if re.match(r"\[\s*['\"]", hosts):
        return re.sub(r"[\[\]'\"]", "", hosts)
    if re.match(r"[\w.-]+/\d", hosts):
        return ",".join(part.partition("/")[0] for part in hosts.split("+"))
    return re.sub(r"(^|:)\d+\*|:(?=[A-Za-z][\w.-]*(:|$))", ",", hosts) if "::" not in hosts else hosts


def _expanded(node_list: str) -> list[str] | None:
    """HTCondor names a slot, as in `slot1_2@node7`."""
    if not re.search(r"[@:/'\"*]", node_list):
        return expand(node_list)
    hosts = expand(_as_slurm_list(node_list))
    return hosts and list(dict.fromkeys(without_port(host.rpartition("@")[2]) for host in hosts))


def _hosts(node_lists: pl.Series, settings: Settings) -> pl.DataFrame:
    """For each distinct list: the number of its nodes, and those of them that the filter keeps."""
    lists = node_lists.drop_nulls().unique()
    plain = lists.str.contains(_ONE_HOST)
    several = pl.Series(
        "host", [",".join(_expanded(each) or ()) or None for each in lists.filter(~plain)], pl.String
    )
    hosts = pl.DataFrame(
        {
            "node_list": pl.concat([lists.filter(plain), lists.filter(~plain)]),
            "host": pl.concat([lists.filter(plain).alias("host"), several]).str.split(","),
        }
    ).with_columns(listed=pl.col("host").list.len())
    if patterns := settings.filter.hosts:
        wanted = [
            host for host in hosts["host"].explode().drop_nulls().unique() if host_wanted(host, patterns)
        ]
        hosts = hosts.with_columns(pl.col("host").list.filter(pl.element().is_in(wanted)))
    return hosts


def _with_distant_steps(rows: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """Fold in the steps that did not follow their job, as after sorting. One with no job stands for it."""
    if not rows["step"].any():
        return rows
    rows, memory = rows.with_row_index("row"), pl.col("used_memory_bytes")
    placed = rows.select("row", "trial", "job", "step", memory, at=pl.col("start").to_physical().fill_null(0))
    steps = placed.filter("step").sort("at")
    owners = placed.filter(~pl.col("step"), pl.col("job").is_in(steps["job"].implode())).sort("at")
    steps = steps.join_asof(
        owners.select("trial", "job", "at", owner="row"), on="at", by=("trial", "job"), check_sortedness=False
    ).with_columns(pl.col("owner").fill_null(pl.col("row").min().over("trial", "job")))
    largest = steps.group_by("owner").agg(memory.max())
    found = pl.col("row").replace_strict(largest["owner"], largest["used_memory_bytes"], default=None)
    rows = rows.with_columns(
        pl.max_horizontal(memory, found),
        needed_memory_bytes=pl.when((found <= memory).fill_null(found.is_null())).then("needed_memory_bytes"),
    )
    folded = steps.filter(pl.col("row") != pl.col("owner"))["row"]
    return ledger.drop("stored", rows, pl.col("row").is_in(folded.implode())).drop("row")


def _merged(stays: pl.DataFrame) -> pl.DataFrame:
    """Some tables have a row for each node of a job."""
    parts = stays.filter(pl.col("part").is_not_null())
    if parts.is_empty():
        return stays
    others = pl.exclude(*_ADDS_UP, "trial", "attempt", "node_list", "stop", "seconds")
    whole = parts.group_by("trial", "attempt", maintain_order=True).agg(
        others.first(),
        *(pl.when(pl.col(name).count() > 0).then(pl.sum(name)) for name in _ADDS_UP),
        pl.max("stop", "seconds"),
        pl.col("node_list").str.join(","),
    )
    return pl.concat([stays.filter(pl.col("part").is_null()), whole], how="diagonal_relaxed")


def build_jobs(rows: pl.DataFrame, ledger: Ledger, settings: Settings) -> Jobs:
    for file, steps in rows.group_by("file").agg(pl.sum("steps")).iter_rows():
        for fate in ("records", "stored"):
            ledger.counts[fate][file] += steps
    rows = _with_distant_steps(rows, ledger)
    rows = rows.with_columns(attempt_key(rows, "file"), part=pl.lit(None, pl.String))
    if rows["attempt"].n_unique() < rows.height:
        by_node = pl.col("node_list").drop_nulls().n_unique().over("file", "attempt") > 1
        rows = rows.with_columns(part=pl.when(by_node).then("node_list"))
    rows = ledger.drop("duplicates", rows, pl.lit(superseded(rows, rows["attempt"], ("trial", "part"))))
    hosts = _hosts(rows["node_list"], settings)
    if settings.filter.hosts:
        elsewhere = hosts.filter(pl.col("host").list.len() == 0)["node_list"]
        rows = ledger.drop("filtered", rows, pl.col("node_list").is_in(elsewhere.implode()))
    if settings.filter.start or settings.filter.end:
        life = rows.select(first=pl.coalesce("start", "submit"), last=pl.coalesce(UNTIL, "submit"))
        rows = ledger.drop(
            "filtered", rows, pl.lit(life.select(outside_window("first", "last", settings)).to_series())
        )
    if rows["nodes"].has_nulls() and hosts.height:
        listed = pl.col("node_list").replace_strict(hosts["node_list"], hosts["listed"], default=None)
        rows = rows.with_columns(pl.col("nodes").fill_null(listed))
    ledger.count("stored", rows)
    return Jobs(_merged(rows), rows, hosts)


def in_batches(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return rows.iter_slices(_BATCH)


def _labels() -> pl.Expr:
    """As `encode_labels` spells them. CPUs and GPUs are an even part of the job's."""
    facts = {name: pl.col(name) for name in ("account", "cluster", "partition", "raw_job", "state", "user")}
    amounts = {name: pl.col(name) / pl.col("listed") for name in ("cpus", "gpus")}
    amounts["reported_joules"] = pl.col("reported_joules")
    facts |= {name: pl.when(amount > 0).then(amount).cast(pl.String) for name, amount in amounts.items()}
    encoded = pl.struct(fact.alias(name) for name, fact in sorted(facts.items())).struct.json_encode()
    absent = [f',"{name}":null' for name in facts]
    return encoded.str.replace_many(absent, [""]).str.replace(r'^\{"account":null,?', "{")


def job_spans(jobs: Jobs) -> Iterator[pl.DataFrame]:
    """One span per host of each job that has run."""
    for batch in in_batches(jobs.stays):
        ran = batch.with_columns(stop=UNTIL).drop_nulls(["start", "stop"])
        yield (
            ran.lazy()
            .join(jobs.hosts.lazy(), on="node_list", maintain_order="left")
            .select(
                *("trial", "name", "host", "start", "stop", "clock"),
                job=pl.coalesce("job", "name"),
                task="job",
                kind=pl.lit("job"),
                seconds=(pl.col("stop") - pl.col("start")).dt.total_microseconds() / 1e6,
                labels=_labels(),
            )
            .explode("host")
            .drop_nulls("host")
            .collect(engine="in-memory")
        )
