"""Chargeback across experiments: every job, pod and metered hour counts once, and is cut at the month's edge.

A charge is a row with a `name`, a `start` and a `stop`, and amounts that are spread evenly between the two.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import polars as pl

from telemetry_assets.analyses.jobs.attempts import ESTIMATE, METERED_AS, METERS, MIN_COVERAGE, SCHEDULER
from telemetry_assets.analyses.jobs.tables import JOULES_PER_KWH
from telemetry_assets.analyses.jobs.totals import UNUSED_CPU_HOURS, UNUSED_GPU_HOURS
from telemetry_assets.analyses.shared.holding import known_sum
from telemetry_assets.analyses.shared.machines import machine_series
from telemetry_assets.analyses.shared.months import month_start
from telemetry_assets.analyses.shared.namespaces import pod_lives
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.schemas.jobs import UNTIL, attempt_key, superseded
from telemetry_assets.signals.clocks import seconds_between
from telemetry_assets.storage.experiment import Experiment

IDLE, UNNAMED = "(idle)", "(unknown)"
HOURS = ("cpu_hours", "gpu_hours", "unused_cpu_hours", "unused_gpu_hours")

_ENERGY = ("kwh", "carbon_grams", "cost")
_AMOUNTS = (*HOURS, *_ENERGY)
_ATTEMPT = ("cluster", "metered_as", "job_start")
_INSTANT = timedelta(microseconds=1)


class Bill(NamedTuple):
    """`jobs` are those that ran in the period. `undated` counts those left out of a month for having no times."""

    rows: pl.DataFrame
    jobs: pl.DataFrame
    undated: int


def _terms(experiments: Sequence[Experiment], month: int | None) -> pl.DataFrame:
    """Each experiment's prices, and the month's edges in its time zone."""
    rows = []
    for experiment in experiments:
        energy, billing, zone = (
            experiment.settings.energy,
            experiment.settings.billing,
            experiment.settings.timezone,
        )
        rates = {
            "pue": energy.pue,
            "grams": energy.carbon_grams_per_kwh,
            "per_kwh": energy.price_per_kwh,
            "per_cpu": billing.price_per_cpu_hour,
            "per_gpu": billing.price_per_gpu_hour,
        }
        edges = {
            name: month_start(pl.lit((month or 0) + add), zone)
            for add, name in enumerate(("opens", "closes"))
        }
        rows.append(
            pl.DataFrame().select(
                experiment=pl.lit(experiment.name),
                shared=billing.idle == "shared",
                **{name: pl.lit(rate, pl.Float64) for name, rate in rates.items()},
                **edges if month else {},
            )
        )
    return pl.concat(rows)


def _gathered(experiments: Sequence[Experiment], table: str) -> pl.DataFrame:
    scans = (each.scan(table).with_columns(experiment=pl.lit(each.name)) for each in experiments)
    return pl.concat(scans, how="diagonal_relaxed").collect()


def _cut(charges: pl.DataFrame, opens: pl.Expr, closes: pl.Expr) -> pl.DataFrame:
    """What lies between two moments."""
    stop = pl.max_horizontal("stop", pl.col("start") + _INSTANT)
    first, last = pl.max_horizontal("start", opens), pl.min_horizontal(stop, closes)
    share = seconds_between(first, last) / seconds_between(pl.col("start"), stop)
    amounts = (name for name in (*_AMOUNTS, "covered_seconds") if name in charges)
    return charges.filter(share > 0).with_columns(
        *(pl.col(name) * share for name in amounts), start=first, stop=last
    )


def _once(charges: pl.DataFrame, *same: str) -> pl.DataFrame:
    """Where two trials cover the same thing at the same time, keep the one that began first or names the most."""
    source = ("experiment", "trial", *same)
    windows = (
        charges.group_by(source)
        .agg(pl.min("start"), pl.max("stop"), named=pl.col("idle").not_().sum())
        .sort("start", "stop", "named", "experiment", "trial", descending=[False, True, True, False, False])
        .select(*source, fresh=pl.col("stop").cum_max().shift().over(same))
    )
    charges = charges.join(windows, on=source, nulls_equal=True)
    return _cut(charges, pl.col("fresh"), pl.col("stop")).drop("fresh")


def _job_charges(experiments: Sequence[Experiment], by: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The charges, and the jobs that their `row` points to."""
    jobs, parts = (_gathered(experiments, table) for table in ("jobs", "job_energy_parts"))
    if (clusters := jobs["cluster"].drop_nulls().unique()).len() == 1:
        jobs, parts = (
            frame.with_columns(pl.col("cluster").fill_null(clusters[0])) for frame in (jobs, parts)
        )
    if len(experiments) > 1:
        jobs = jobs.filter(~superseded(jobs, attempt_key(jobs, "experiment")))
    held = jobs.with_row_index("row").filter(pl.col("start").is_not_null() | (pl.col("seconds") > 0))
    held = held.select(
        *("row", "experiment", "cluster", "start", "cpu_hours", "gpu_hours", "kwh", "energy_source"),
        name=by,
        stop=UNTIL,
        metered_as=METERED_AS,
        job_start="start",
        node_seconds=pl.col("seconds") * pl.col("nodes").fill_null(1),
        unused_cpu_hours=UNUSED_CPU_HOURS,
        unused_gpu_hours=UNUSED_GPU_HOURS,
    )
    # Two clusters may both have a node1.
    site = pl.coalesce(pl.col("cluster").max().over("experiment", "trial", *host) for host in (["host"], []))
    parts = parts.with_columns(kwh=pl.col("joules") / JOULES_PER_KWH, idle=pl.col("job").is_null(), site=site)
    parts = _once(parts.rename({"job": "metered_as"}), "site", "host")
    covered = parts.group_by(_ATTEMPT).agg(pl.sum("covered_seconds"))
    whole = pl.col("covered_seconds") >= MIN_COVERAGE * pl.col("node_seconds")
    metered = (pl.col("covered_seconds") > 0) & (whole | pl.col("energy_source").ne_missing(SCHEDULER))
    held = held.join(covered, on=_ATTEMPT, how="left", nulls_equal=True).with_columns(
        metered=metered.fill_null(False)
    )
    owners = held.filter("metered").select(*_ATTEMPT, "name", alike=pl.len().over(_ATTEMPT))
    taken = parts.join(owners, on=_ATTEMPT, nulls_equal=True).with_columns(pl.col(_ENERGY) / pl.col("alike"))
    own = held.with_columns(pl.when(~pl.col("metered")).then(name) for name in ("kwh", "energy_source"))
    from_meters = pl.concat([taken, parts.filter("idle")], how="diagonal").with_columns(
        energy_source=pl.lit(METERS)
    )
    return pl.concat([own.with_columns(idle=False), from_meters], how="diagonal"), jobs


def _pod_charges(experiments: Sequence[Experiment]) -> pl.DataFrame:
    lives = pl.concat(
        pod_lives(each, machine_series(each)).with_columns(experiment=pl.lit(each.name), idle=False)
        for each in experiments
    )
    energy = _gathered(experiments, "pod_energy").with_columns(
        idle=pl.col("pod").is_null(), energy_source=pl.lit(METERS)
    )
    held = _gathered(experiments, "gpu_allocations").select(
        "experiment",
        "trial",
        "cluster",
        "pod",
        "start",
        "stop",
        "gpu_hours",
        pl.col("namespace").replace(UNKNOWN, None),
        idle=False,
    )
    charges = [
        _once(lives.drop_nulls("cpu_hours"), "host", "namespace", "pod"),
        _once(held, "cluster", "namespace", "pod"),
        _once(energy, "host"),
    ]
    return pl.concat(charges, how="diagonal").with_columns(name="namespace", row=pl.lit(None, pl.UInt32))


def _priced(charges: pl.DataFrame) -> pl.DataFrame:
    """A meter's own carbon and cost may follow a series. Other energy takes the set factors."""
    kwh, pue = pl.col("kwh"), pl.col("pue")
    costs = [
        pl.coalesce("cost", kwh * pl.col("per_kwh")) * pue,
        pl.col("cpu_hours") * pl.col("per_cpu"),
        pl.col("gpu_hours") * pl.col("per_gpu"),
    ]
    return charges.with_columns(
        kwh=kwh * pue,
        carbon_grams=pl.coalesce("carbon_grams", kwh * pl.col("grams")) * pue,
        cost=pl.when(pl.coalesce(costs).is_not_null()).then(pl.sum_horizontal(costs)),
    )


def _with_idle_shared(charges: pl.DataFrame) -> pl.DataFrame:
    """An experiment's idle energy goes to its metered users, by the energy that they used."""
    spare, pays = pl.col("idle") & pl.col("shared"), ~pl.col("idle") & (pl.col("energy_source") == METERS)
    used = pl.col("kwh").filter(pays).sum().over("experiment")
    share = pl.when(pays & (used > 0)).then(pl.col("kwh") / used).otherwise(0)
    return charges.with_columns(
        *(pl.col(name) + share * pl.col(name).filter(spare).sum().over("experiment") for name in _ENERGY),
        gone=spare & (used > 0),
    ).filter(~pl.col("gone"))


def bill(experiments: Sequence[Experiment], by: str, month: int | None) -> Bill:
    """`month` counts from January of the year 0."""
    charges, jobs = (
        (_pod_charges(experiments), pl.DataFrame()) if by == "namespace" else _job_charges(experiments, by)
    )
    terms = _terms(experiments, month)
    charges = charges.with_columns(
        pl.lit(None, pl.Float64).alias(name) for name in _AMOUNTS if name not in charges
    )
    charges = charges.select("experiment", "name", "row", "idle", "start", "stop", "energy_source", *_AMOUNTS)
    charges, undated = charges.join(terms, on="experiment"), 0
    if month:
        undated = charges["start"].null_count()
        charges = _cut(charges.drop_nulls("start"), pl.col("opens"), pl.col("closes"))
    charges = _priced(charges)
    if terms["shared"].any():
        charges = _with_idle_shared(charges)
    source = pl.col("energy_source")
    rows = (
        charges.group_by(name=pl.when("idle").then(pl.lit(IDLE)).otherwise(pl.col("name").fill_null(UNNAMED)))
        .agg(
            *([] if by == "namespace" else [pl.col("row").count().alias("jobs")]),
            *(known_sum(name).alias(name) for name in (*HOURS, "kwh")),
            estimated_kwh=known_sum(pl.col("kwh") * (source == ESTIMATE)),
            carbon_kg=known_sum("carbon_grams") / 1000,
            cost=known_sum("cost"),
            energy_source=source.drop_nulls().unique().sort().str.join(" + ").replace("", None),
        )
        .with_columns(pl.col(pl.Float64).round(9))
        .filter((pl.col("name") != IDLE) | (pl.col("kwh") != 0))
        .sort(
            pl.col("name") == IDLE,
            "cpu_hours",
            "kwh",
            "name",
            descending=[False, True, True, False],
            nulls_last=True,
        )
    )
    return Bill(rows, jobs[charges["row"].drop_nulls().sort()] if jobs.height else jobs, undated)
