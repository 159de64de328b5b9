"""Energy per job: at each moment, a machine's counted meters are divided among the jobs then running on it."""

from collections.abc import Mapping
from datetime import timedelta

import polars as pl

from telemetry_assets.analyses.energy.meters import MACHINE
from telemetry_assets.analyses.energy.tables import JOBS, JOULES_PER_KWH
from telemetry_assets.analyses.energy.tariffs import Tariff, when_priced, with_greenest_start
from telemetry_assets.analyses.shared.integrate import integrate_over
from telemetry_assets.analyses.shared.machines import by_machine
from telemetry_assets.signals.clocks import seconds_between
from telemetry_assets.storage.experiment import Experiment

MATCHING_JOBS = (
    "Check that the job table and the meters share their host names (`energy.same_host`), their time zone "
    "(`timezone`) and their trial (`trials`)."
)


def job_spans(experiment: Experiment) -> pl.DataFrame:
    """One row per stay of a job on a machine, with the CPUs and GPUs that it holds there."""
    spans = experiment.scan("spans").filter(pl.col("kind") == "job", pl.col("seconds") > 0).collect()
    facts = {
        name: pl.col("labels").str.json_path_match(f"$.{name}").cast(pl.Float64, strict=False)
        for name in ("cpus", "gpus", "reported_joules")
    }
    stays = by_machine(experiment, spans).select(
        *MACHINE, "job", "name", "start", "stop", "seconds", "clock", **facts
    )
    return stays.sort(*MACHINE, "start", "job", "stop").with_row_index("stay")


def stay_energy(
    stays: pl.DataFrame, counted: pl.DataFrame, flows: Mapping[str, pl.DataFrame]
) -> pl.DataFrame:
    """Each stay's part of every flow (joules, grams, cost), with the seconds for which each flow is known."""
    cpus, gpus = pl.col("cpus"), pl.col("gpus")
    by_cpus = pl.when((cpus.fill_null(0) > 0).all().over(MACHINE)).then(cpus).otherwise(1.0)
    by_gpus = pl.when((gpus > 0).any().over(MACHINE)).then(gpus.fill_null(0)).otherwise(by_cpus)
    weight = pl.when(pl.col("domain").is_in(("gpu", "accelerator"))).then("by_gpus").otherwise("by_cpus")
    claims = (
        stays.with_columns(by_cpus=by_cpus, by_gpus=by_gpus)
        .join(counted.select(*MACHINE, "series", "domain"), on=MACHINE)
        .select("stay", "series", "start", "stop", weight=weight)
    )
    slots = _slots(claims)
    running = {"shared": (pl.col("claimants") > 1).cast(pl.Float64)}
    for name, stretches in flows.items():
        inside = integrate_over(stretches, slots.select("series", "start", "stop"))
        per_weight = inside["amount"].fill_null(0) / pl.col("weight")
        running[name] = pl.when(pl.col("weight") > 0).then(per_weight).otherwise(0)
        running[f"{name}_seconds"] = pl.lit(inside["covered_seconds"])
    # A claim's sum over its slots is the difference of a running total, however many others overlap it.
    before = slots.with_columns(**running).select(
        "series", "start", *((pl.col(name).cum_sum() - pl.col(name)).over("series") for name in running)
    )
    at_start, at_stop = (
        claims.select("series", start=edge).join(
            before, on=("series", "start"), how="left", maintain_order="left"
        )
        for edge in ("start", "stop")
    )
    during = at_stop.select(*running) - at_start.select(*running)
    return (
        claims.hstack(during)
        .sort("stay", "series")
        .group_by("stay", maintain_order=True)
        .agg(
            *((pl.col(name) * pl.col("weight")).sum() for name in flows),
            *(pl.mean(f"{name}_seconds") for name in flows),
            shared=pl.max("shared") > 0.5,
        )
    )


def _slots(claims: pl.DataFrame) -> pl.DataFrame:
    """Each meter's time, cut wherever a claim begins or ends, with the weight and number of claims in force."""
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


def job_table(
    experiment: Experiment,
    stays: pl.DataFrame,
    energy: pl.DataFrame,
    totals: pl.DataFrame,
    tariffs: list[Tariff],
) -> pl.DataFrame:
    """`job_energy`, from every stay, the `stay_energy` of those on metered machines, and `energy_totals`."""
    settings, priced = experiment.settings.energy, [tariff.column for tariff in tariffs]
    covered = pl.sum("joules_seconds")
    configured = pl.col("job").replace_strict(settings.reported_joules, default=None, return_dtype=pl.Float64)
    jobs = (
        stays.join(energy, on="stay", how="left", maintain_order="left")
        .group_by("trial", "job", maintain_order=True)
        .agg(
            pl.first("name"),
            pl.min("start"),
            pl.max("stop"),
            pl.max("reported_joules"),
            pl.col("shared").any(),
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
    return JOBS.conform(rows.with_columns(kwh=pl.col("joules") / JOULES_PER_KWH))


def without_energy(jobs: pl.DataFrame, trials: pl.Series) -> pl.DataFrame:
    """`job_energy`, with all that comes from the meters left empty in some trials."""
    metered = ("joules", "kwh", "coverage", "carbon_grams", "cost", "greenest_start", "carbon_saving_grams")
    return jobs.with_columns(pl.when(~pl.col("trial").is_in(trials.implode())).then(name) for name in metered)


def own_figures(jobs: pl.DataFrame) -> pl.DataFrame:
    """The jobs whose own figure can be compared: a scheduler's is for whole machines, however they were shared."""
    alone = jobs.filter(~pl.col("shared"), pl.col("reported_joules").is_not_null())
    seconds = seconds_between(pl.col("start"), pl.col("stop"))
    return alone.select(
        "trial", "joules", "reported_joules", "coverage", subject="job " + pl.col("job"), seconds=seconds
    )
