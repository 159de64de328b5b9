"""Energy per job: at each moment, a machine's counted meters are divided among the jobs then running on it."""

from datetime import timedelta

import polars as pl

from telemetry_assets.analyses.energy.claims import Flows, divide
from telemetry_assets.analyses.energy.meters import MACHINE
from telemetry_assets.analyses.energy.tables import JOB_PARTS, JOBS, JOULES_PER_KWH
from telemetry_assets.analyses.energy.tariffs import Tariff, when_priced, with_greenest_start
from telemetry_assets.analyses.shared.holding import known_sum
from telemetry_assets.analyses.shared.integrate import integrate_over
from telemetry_assets.analyses.shared.machines import by_machine
from telemetry_assets.analyses.shared.months import cut_at_months
from telemetry_assets.analyses.shared.stays import FACTS, card_claims, holds, job_stays
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.signals.clocks import CLOCK, seconds_between
from telemetry_assets.storage.experiment import Experiment

MATCHING_JOBS = (
    "Check that the job table and the meters share their host names (`energy.same_host`), their time zone "
    "(`timezone`) and their trial (`trials`)."
)
_JOB = ("trial", "cluster", "job")
_SECONDS = seconds_between(pl.col("start"), pl.col("stop"))


def job_spans(experiment: Experiment) -> pl.DataFrame:
    """One row per stay of a job on a machine in one month, with the CPUs, GPUs and metered `cards` that it holds."""
    held, zone = holds(experiment), experiment.settings.timezone
    stays = job_stays(experiment, held).drop(FACTS)
    meters = by_machine(experiment, experiment.find("gpu_power_watts", kind="gpu"))
    meters = meters.group_by(*MACHINE, "entity").agg(pl.min("series"), CLOCK.first()).sort("series")
    claims = card_claims(stays, meters.select(*MACHINE, "entity"), held)
    cards = (
        stays.select("stay", *MACHINE, CLOCK)
        .join(meters, on=(*MACHINE, "clock"))
        .join(claims, on=("stay", "entity"), how="left")
        .with_columns(pl.col("weight").fill_null(0))
        .group_by("stay")
        .agg(
            pl.col("named").any(), cards=pl.struct("entity", "series", "weight"), unheld=pl.min("weight") < 1
        )
    )
    stays = stays.join(cards, on="stay", how="left").with_columns(
        # Where no job states any GPU, the scheduler does not count them, and they go by CPUs.
        gpus_known=((pl.col("gpus") > 0) | pl.col("named")).any().over("trial"),
        job_start="start",
        zone=pl.lit(zone, pl.String),
    )
    stays = cut_at_months(stays.drop("stay"), zone).with_columns(seconds=_SECONDS)
    return stays.sort(*MACHINE, "start", "job", "stop").with_row_index("stay")


def stay_energy(stays: pl.DataFrame, counted: pl.DataFrame, flows: Flows) -> pl.DataFrame:
    """Each stay's part of every flow (joules, grams, cost), and without a `stay`, each machine's whole by month."""
    lives = counted.select(
        *MACHINE, "series", start=pl.min("start").over(MACHINE), stop=pl.max("stop").over(MACHINE)
    )
    months = cut_at_months(lives, stays["zone"][0])
    for name, stretches in flows.items():
        inside = integrate_over(stretches, months.select("series", "start", "stop"))
        months = months.with_columns(
            inside["amount"].alias(name), inside["covered_seconds"].alias(f"{name}_seconds")
        )
    wholes = months.group_by(*MACHINE, "month", "start", "stop").agg(
        pl.sum(*flows), *(pl.mean(f"{name}_seconds") for name in flows)
    )
    return pl.concat([divide(stays, counted, flows), wholes], how="diagonal")


def _parts(stays: pl.DataFrame, wholes: pl.DataFrame, priced: list[str]) -> pl.DataFrame:
    """`job_energy_parts`, from the stays with their energy and the machines' wholes."""
    place, amounts = (*MACHINE, "month"), ("joules", *priced)
    taken = stays.group_by(place).agg(pl.sum(*amounts))
    rest = wholes.join(taken, on=place, how="left", suffix="_of_jobs").with_columns(
        (pl.col(name) - pl.col(f"{name}_of_jobs").fill_null(0)).round(6) for name in amounts
    )
    metered = stays.join(wholes.select(*place, first="start", last="stop"), on=place).with_columns(
        start=pl.max_horizontal("start", "first"), stop=pl.min_horizontal("stop", "last")
    )
    covered = pl.col("joules_seconds")
    rows = pl.concat([JOB_PARTS.empty(), metered.drop("cards"), rest], how="diagonal_relaxed").filter(
        covered > 0
    )
    known = (when_priced(pl.col(name), pl.col(f"{name}_seconds"), covered).alias(name) for name in priced)
    return JOB_PARTS.conform(rows.with_columns(*known, covered_seconds=covered)).sort(
        *MACHINE, "start", "job"
    )


def job_table(
    experiment: Experiment,
    stays: pl.DataFrame,
    energy: pl.DataFrame,
    totals: pl.DataFrame,
    tariffs: list[Tariff],
) -> pl.DataFrame:
    """`job_energy`, from every stay, the `stay_energy` of those on metered machines, and `energy_totals`.

    Each row also has its rows of `job_energy_parts`, as `parts`.
    """
    settings, priced = experiment.settings.energy, [tariff.column for tariff in tariffs]
    covered = pl.sum("joules_seconds")
    configured = pl.col("job").replace_strict(settings.reported_joules, default=None, return_dtype=pl.Float64)
    wholes = energy.filter(pl.col("stay").is_null())
    shares = energy.drop(*MACHINE, "month", "start", "stop")
    stays = stays.join(shares, on="stay", how="left", maintain_order="left").with_columns(
        pl.col("job").fill_null(UNKNOWN)
    )
    jobs = (
        stays.group_by(_JOB, maintain_order=True)
        .agg(
            pl.first("name"),
            pl.min("start"),
            pl.max("stop"),
            known_sum(pl.col("reported_joules").filter(pl.col("job_start").is_first_distinct())).alias(
                "reported_joules"
            ),
            (pl.col("shared") | (pl.col("unheld") & pl.col("gpus_known"))).any(),
            *(when_priced(pl.sum(name), pl.sum(f"{name}_seconds"), covered).alias(name) for name in priced),
            hosts=pl.n_unique("host"),
            joules=pl.when(covered > 0).then(pl.sum("joules")),
            coverage=(covered / pl.sum("seconds")).clip(0, 1).round(9),
        )
        .with_columns(
            *(pl.when(pl.col("joules").is_not_null()).then(name) for name in priced),
            reported_joules=pl.coalesce(configured, "reported_joules"),
        )
    )
    for tariff in tariffs:
        if tariff.column == "carbon_grams" and tariff.steps is not None:
            jobs = with_greenest_start(jobs, tariff.steps, timedelta(seconds=settings.shift_window))
    amounts = ("joules", *priced)
    known = (pl.when(pl.col(name).is_not_null().all()).then(pl.sum(name)) for name in priced)
    trials = totals.filter("counted").group_by("trial").agg(pl.sum("joules"), *known)
    rest = trials.join(
        jobs.group_by("trial", maintain_order=True).agg(pl.sum(*amounts)), on="trial", suffix="_of_jobs"
    ).select("trial", *((pl.col(name) - pl.col(f"{name}_of_jobs")).round(6) + 0.0 for name in amounts))
    rows = pl.concat([JOBS.empty(), jobs, rest], how="diagonal_relaxed")
    parts = _parts(stays, wholes, priced).with_columns(parts=pl.struct(pl.all())).group_by(_JOB).agg("parts")
    rows = JOBS.conform(rows.with_columns(kwh=pl.col("joules") / JOULES_PER_KWH))
    return rows.join(parts, on=_JOB, how="left", nulls_equal=True, maintain_order="left")


def without_energy(jobs: pl.DataFrame, trials: pl.Series) -> pl.DataFrame:
    """`job_energy`, with all that comes from the meters left empty in some trials."""
    metered = ("joules", "kwh", "coverage", "carbon_grams", "cost", "greenest_start", "carbon_saving_grams")
    kept = ~pl.col("trial").is_in(trials.implode())
    return jobs.with_columns(pl.when(kept).then(name) for name in (*metered, "parts"))


def own_figures(jobs: pl.DataFrame) -> pl.DataFrame:
    """The jobs whose own figure can be compared: a scheduler's is for whole machines, however they were shared."""
    alone = jobs.filter(~pl.col("shared"), pl.col("reported_joules").is_not_null())
    job = pl.concat_str("cluster", "job", separator="/", ignore_nulls=True)
    job = pl.when(pl.len().over("trial", "job") > 1).then(job).otherwise("job")
    return alone.select(
        "trial", "joules", "reported_joules", "coverage", subject="job " + job, seconds=_SECONDS
    )
