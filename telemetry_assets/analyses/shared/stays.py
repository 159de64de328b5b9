"""Where batch jobs ran: a stay is one job on one machine. Also, which of the machine's GPUs it held."""

import polars as pl

from telemetry_assets.analyses.shared.machines import by_machine
from telemetry_assets.catalogue.jobs import JOB
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.signals.clocks import CLOCK, MIXED, seconds_between, shared_clock
from telemetry_assets.storage.experiment import Experiment

MACHINE = ("trial", "host")
JOB_OF_SERIES = pl.col("qualifiers").str.json_path_match(f"$.{JOB}")
FACTS = ("user", "account", "partition", "state")

# No zone is nearer to UTC than this.
_MIN_OFFSET_SECONDS = 3600
_AMOUNTS = ("cpus", "gpus", "reported_joules")
_LABELS = pl.Struct(dict.fromkeys(("cluster", "raw_job", *FACTS, *_AMOUNTS), pl.String))
_HOLDS = dict.fromkeys((*MACHINE, "entity", "id"), pl.String) | {"since": UTC_TIME, "until": UTC_TIME}


def holds(experiment: Experiment) -> pl.DataFrame:
    """trial, host, entity, id, since and until: each card with each job that an exporter saw on it."""
    found = [pl.DataFrame(schema=_HOLDS)]
    series = by_machine(experiment, experiment.find("gpu_job", "gpu_job_id")).with_columns(id=JOB_OF_SERIES)
    for batch in experiment.batches(series):
        readings = experiment.readings(batch, *MACHINE, "entity", "id").filter(pl.col("value") > 0)
        named = readings.with_columns(pl.col("id").fill_null(pl.col("value").cast(pl.Int64, strict=False)))
        found.append(named.group_by(*MACHINE, "entity", "id").agg(since=pl.min("time"), until=pl.max("time")))
    return pl.concat(found)


def job_stays(experiment: Experiment, held: pl.DataFrame) -> pl.DataFrame:
    """The stays, numbered, with the CPUs and GPUs held. `id` is the job as exporters name it.

    They come from the accounting. A trial without any takes them from the series that name a job.
    """
    listed = (
        experiment.scan("spans")
        .filter(pl.col("kind") == "job", pl.col("seconds") > 0)
        .select(*MACHINE, "job", "name", "start", "stop", "clock", pl.col("labels").str.json_decode(_LABELS))
        .unnest("labels")
        .with_columns(pl.col(_AMOUNTS).cast(pl.Float64, strict=False))
        .collect(engine="streaming")
    )
    seen = _seen_in_series(experiment, held).filter(
        ~pl.col("trial").is_in(listed["trial"].unique().implode())
    )
    stays = pl.concat(
        [_on_the_series_clock(experiment, by_machine(experiment, listed)), seen], how="diagonal"
    )
    return stays.with_columns(
        id=pl.coalesce("raw_job", "job"), seconds=seconds_between(pl.col("start"), pl.col("stop"))
    ).with_row_index("stay")


def _on_the_series_clock(experiment: Experiment, stays: pl.DataFrame) -> pl.DataFrame:
    """Times without a zone are in UTC if jobs and readings meet there, and would not in any other zone."""
    ends = {"first": pl.min("start"), "last": pl.max("stop")}
    series = experiment.series.group_by("trial").agg(**ends, shared=shared_clock())
    both = stays.group_by("trial").agg(pl.min("start"), pl.max("stop")).join(series, on="trial")
    reaches = (seconds_between(pl.col(a), pl.col(b)) for a, b in (("first", "stop"), ("start", "last")))
    settled = both.filter(
        pl.col("shared") != MIXED, *(reach.is_between(0, _MIN_OFFSET_SECONDS, "right") for reach in reaches)
    )
    if settled.is_empty():
        return stays
    return stays.with_columns(
        clock=pl.col("trial").replace_strict(settled["trial"], settled["shared"], default=CLOCK)
    )


def _seen_in_series(experiment: Experiment, held: pl.DataFrame) -> pl.DataFrame:
    series = by_machine(
        experiment, experiment.find("job_cpu_cores", "job_allocated_cores", "job_memory_bytes")
    )
    cpus = pl.when(pl.col("quantity") == "job_allocated_cores").then("max")
    rows = [
        series.select(*MACHINE, "start", "stop", job=JOB_OF_SERIES, cpus=cpus),
        held.select(*MACHINE, "entity", job="id", start="since", stop="until"),
    ]
    clocks = by_machine(experiment, experiment.series).group_by(MACHINE).agg(CLOCK.first())
    clusters = by_machine(experiment, experiment.table("entities")).group_by(MACHINE).agg(pl.first("cluster"))
    return (
        pl.concat(rows, how="diagonal")
        .group_by(*MACHINE, "job")
        .agg(pl.min("start"), pl.max("stop", "cpus"), gpus=pl.col("entity").count().cast(pl.Float64))
        .join(clocks, on=MACHINE)
        .join(clusters.with_columns(pl.col("cluster").replace("unknown", None)), on=MACHINE, how="left")
        .with_columns(pl.col("start").min().over("trial", "cluster", "job"))
        .filter(pl.col("stop") > pl.col("start"))
        .sort(*MACHINE, "start", "job")
    )


def card_claims(stays: pl.DataFrame, cards: pl.DataFrame, held: pl.DataFrame) -> pl.DataFrame:
    """stay, entity, `named` and weight: the part of each of some `cards` (trial, host, entity) that a stay holds.

    A card that an exporter names for the job is all its own. Otherwise the job's GPUs are spread evenly over the
    cards that are not known to be another's.
    """
    stays = stays.select("stay", *MACHINE, "id", "job", "start", "stop", "gpus").join(
        cards, on=MACHINE, how="semi"
    )
    overlaps = (pl.col("since") <= pl.col("stop")) & (pl.col("until") >= pl.col("start"))
    ids = pl.concat([stays, stays.with_columns(id="job")])
    named = ids.join(held, on=(*MACHINE, "id")).filter(overlaps).select("stay", "entity").unique()
    taken = held.sort("since").select(
        *MACHINE, "entity", "since", pl.col("until").cum_max().over(*MACHINE, "entity")
    )
    others = (
        stays.filter(pl.col("gpus") > 0)
        .join(named, on="stay", how="anti")
        .join(cards, on=MACHINE)
        .sort("stop")
        .join_asof(
            taken,
            left_on="stop",
            right_on="since",
            by=(*MACHINE, "entity"),
            allow_exact_matches=False,
            check_sortedness=False,
        )
        .with_columns(free=(pl.col("until") <= pl.col("start")).fill_null(True))
        .filter(pl.col("free") | (pl.col("free").sum().over("stay") < pl.col("gpus")))
        .select("stay", "entity", named=False, weight=pl.col("gpus") / pl.len().over("stay"))
    )
    return pl.concat([named.with_columns(named=True, weight=1.0), others]).sort("stay", "entity")


def slots(claims: pl.DataFrame) -> pl.DataFrame:
    """The time of each `series`, cut wherever a claim begins or ends, with the weight and claimants in force."""
    changes = pl.concat(
        claims.select("series", start=edge, weight=sign * pl.col("weight"), claimants=pl.lit(sign))
        for edge, sign in (("start", 1), ("stop", -1))
    )
    return (
        changes.group_by("series", "start")
        .agg(pl.sum("weight", "claimants"))
        .sort("series", "start")
        .with_columns(
            pl.col("weight").cum_sum().over("series").round(9),
            pl.col("claimants").cum_sum().over("series"),
            stop=pl.col("start").shift(-1).over("series").fill_null(pl.col("start")),
        )
    )


def sums_during(claims: pl.DataFrame, cut: pl.DataFrame, **amounts: pl.Expr) -> pl.DataFrame:
    """Add to each claim the sums of some amounts over its `slots`.

    A sum is the difference of a running total, however many other claims overlap this one.
    """
    before = cut.with_columns(**amounts).select(
        "series", "start", *((pl.col(name).cum_sum() - pl.col(name)).over("series") for name in amounts)
    )
    at_start, at_stop = (
        claims.select("series", start=edge).join(
            before, on=("series", "start"), how="left", maintain_order="left"
        )
        for edge in ("start", "stop")
    )
    return claims.hstack(at_stop.select(*amounts) - at_start.select(*amounts))
