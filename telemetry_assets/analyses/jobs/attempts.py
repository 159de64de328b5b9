"""The `jobs` table: each attempt with its hours, efficiencies and energy."""

import polars as pl

from telemetry_assets.analyses.jobs.series import ATTEMPT, QUANTITIES, jobs_of, with_series
from telemetry_assets.analyses.jobs.tables import HOUR, JOULES_PER_KWH
from telemetry_assets.analyses.shared.base import NotApplicableError
from telemetry_assets.analyses.shared.stays import holds, job_stays, slots, sums_during
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.schemas.jobs import attempt_key, superseded
from telemetry_assets.signals.clocks import seconds_between
from telemetry_assets.storage.experiment import Experiment

METERS, PARTIAL, SCHEDULER, ESTIMATE = "meters", "partial meters", "scheduler", "estimate"
MIN_COVERAGE = 0.9
# What `job_energy` calls a job, which may have no id.
METERED_AS = pl.coalesce("job", "name", pl.lit(UNKNOWN))

_BATCH = 200_000
_SAME_HOST = pl.col("series") == pl.col("series").shift()
_NEEDS = (
    "It needs a table of jobs, such as sacct's or a PBS log, or the series of Jobstats or CEEMS. "
    "`telemetry inspect` shows how each file is read."
)


def job_table(experiment: Experiment) -> pl.DataFrame:
    jobs = experiment.scan("job_records").collect()
    seen = experiment.find(*QUANTITIES).height
    trials = jobs["trial"].unique().implode()
    spans = experiment.scan("spans").filter(pl.col("kind") == "job", ~pl.col("trial").is_in(trials))
    if seen or spans.head(1).collect().height:
        stays = job_stays(experiment, held := holds(experiment))
        if (unlisted := stays.filter(~pl.col("trial").is_in(trials))).height:
            jobs = pl.concat([jobs, jobs_of(unlisted)], how="diagonal_relaxed")
        if seen and stays.height:
            jobs = with_series(experiment, jobs, stays, held)
    if jobs.is_empty():
        raise NotApplicableError(_NEEDS)
    jobs = _with_energy(experiment, _with_figures(jobs))
    if jobs["trial"].n_unique() > 1:
        # Dumps that are kept in one folder per month overlap, as any others do.
        jobs = jobs.filter(~superseded(jobs, attempt_key(jobs, "trial")))
    return jobs


def _percent(part: str, whole: str) -> pl.Expr:
    return pl.when(pl.col(whole) > 0).then(100 * pl.col(part) / pl.col(whole))


def _with_figures(jobs: pl.DataFrame) -> pl.DataFrame:
    hours, wait = pl.col("seconds") / HOUR, seconds_between(pl.col("submit"), pl.col("start"))
    ended = ~pl.col("state").is_in(("RUNNING", "PENDING", "SUSPENDED")).fill_null(False) & (hours > 0)
    jobs = jobs.with_columns(
        wait_seconds=pl.when(wait >= 0).then(wait),
        cpu_hours=pl.col("cpus") * hours,
        gpu_hours=pl.col("gpus") * hours,
        used_cpu_hours=pl.col("used_cpu_seconds") / HOUR,
        memory_percent=_percent("used_memory_bytes", "memory_bytes"),
        time_limit_percent=pl.when(ended).then(_percent("seconds", "time_limit_seconds")),
    ).drop("used_cpu_seconds")
    absent = {"slowest_node": pl.String, "slowest_node_percent": pl.Float64}
    return jobs.with_columns(
        *(pl.lit(None, kind).alias(name) for name, kind in absent.items() if name not in jobs),
        cpu_percent=_percent("used_cpu_hours", "cpu_hours"),
    )


def _per_attempt(jobs: pl.DataFrame, rows: pl.DataFrame, value: pl.Expr) -> pl.Expr:
    if rows.is_empty():
        return pl.lit(None, pl.Float64)
    keys = jobs.select("trial", "cluster", "start", job=METERED_AS)
    return pl.lit(
        keys.join(rows, on=ATTEMPT, how="left", nulls_equal=True, maintain_order="left")
        .select(value)
        .to_series()
    )


def _label(name: str) -> pl.Expr:
    """One of a span's labels. Cutting it out first is several times faster than decoding them all."""
    return (
        pl.col("labels")
        .str.extract(rf'"{name}": ?("(?:[^"\\]|\\.)*")')
        .str.json_decode(pl.String)
        .alias(name)
    )


def _own_shares(experiment: Experiment, jobs: pl.DataFrame) -> pl.Series:
    """A scheduler's energy is that of whole nodes, so jobs that share one each get their part by CPUs."""
    claims = (
        experiment.scan("spans")
        .filter(pl.col("kind") == "job", pl.col("seconds") > 0)
        .select("trial", "host", "job", "start", "stop", _label("cluster"), _label("cpus"))
        .select(
            pl.col("start", "stop").to_physical(),
            attempt=pl.struct(ATTEMPT).hash(),
            series=pl.struct("trial", "cluster", "host").hash(),
            weight=pl.col("cpus").cast(pl.Float64).fill_null(1),
        )
        .collect(engine="streaming")
    )
    weight, length = pl.col("weight"), pl.col("stop") - pl.col("start")
    parts, found = 1 + claims.height // _BATCH, []
    for part in range(parts):
        own = claims.filter(pl.col("series") % parts == part).sort("series", "start")
        if own.select((pl.col("start") < pl.col("stop").shift()).filter(_SAME_HOST).any()).item():
            own = sums_during(
                own, slots(own), per_weight=pl.when(weight > 0).then(length / weight).otherwise(0)
            )
            used = pl.col("per_weight") * weight
        else:
            used = length.cast(pl.Float64)
        found.append(own.select("attempt", used=used, length=length))
    shares = pl.concat(found).group_by("attempt").agg(share=(pl.sum("used") / pl.sum("length")).round(9))
    keys = jobs.with_columns(job=METERED_AS).select(attempt=pl.struct(ATTEMPT).hash())
    return keys.join(shares, on="attempt", how="left", maintain_order="left")["share"].fill_null(1)


def _with_energy(experiment: Experiment, jobs: pl.DataFrame) -> pl.DataFrame:
    settings = experiment.settings.jobs
    metered = (
        experiment.scan("job_energy_parts")
        .drop_nulls("job")
        .group_by("trial", "cluster", "job", start="job_start")
        .agg(pl.sum("joules", "covered_seconds"))
        .collect()
    )
    # Jobs without an id that share a name and a start were metered as one.
    joules, covered = (
        _per_attempt(jobs, metered, pl.col(name) / pl.len().over(ATTEMPT))
        for name in ("joules", "covered_seconds")
    )
    reported = pl.col("reported_joules")
    if jobs["reported_joules"].count():
        reported *= _own_shares(experiment, jobs)
    watts = pl.col("cpus") * settings.watts_per_cpu + pl.col("gpus").fill_null(0) * settings.watts_per_gpu
    watts = watts.fill_null(pl.when(pl.col("gpus") > 0).then(pl.col("gpus") * settings.watts_per_gpu))
    whole = covered >= MIN_COVERAGE * pl.col("seconds") * pl.col("nodes").fill_null(1)
    sources = {
        METERS: pl.when(whole).then(joules),
        SCHEDULER: reported,
        PARTIAL: joules,
        ESTIMATE: pl.when(pl.col("seconds") > 0).then(watts * pl.col("seconds")),
    }
    return jobs.with_columns(
        kwh=pl.coalesce(sources.values()) / JOULES_PER_KWH,
        energy_source=pl.coalesce(
            pl.when(each.is_not_null()).then(pl.lit(name)) for name, each in sources.items()
        ),
    )
