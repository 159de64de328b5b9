"""The rows that a classifier learns from and judges: a hardware thread each, with its trial's traits."""

import polars as pl

from telemetry_assets.analyses.shared.holding import known_sum
from telemetry_assets.analyses.workloads.behaviour import trial_behaviour
from telemetry_assets.analyses.workloads.models import HWT, MEMORY
from telemetry_assets.analyses.workloads.traits import TRAITS
from telemetry_assets.catalogue.gpu_models import MODERATE_FROM_PERCENT
from telemetry_assets.storage.experiment import Experiment

# With fewer steps a start-up cannot be told from an ending.
MIN_STEPS = 4
# The hardware threads of one trial are far from independent, so more of them add only time.
MAX_UNITS = 8


def used_gpus(experiment: Experiment) -> pl.DataFrame:
    """The utilization of the GPUs that had work at some time. A program may use one card of eight."""
    return experiment.find("gpu_utilization_percent").filter(pl.col("max") >= MODERATE_FROM_PERCENT)


def trial_facts(experiment: Experiment) -> pl.DataFrame:
    """One row per trial with threads of either kind: its label, length, GPU use and traits."""
    cpus = experiment.find("hwt_user_percent").group_by("trial").agg(cpu_steps=pl.max("samples"))
    gpus = used_gpus(experiment).group_by("trial").agg(gpu_percent=pl.mean("mean"))
    threads = (
        experiment.scan("lwp_features").select("trial").unique().with_columns(has_threads=True).collect()
    )
    status = pl.col("labels").str.json_path_match("$.exit_status").cast(pl.Int64, strict=False)
    trials = (
        experiment.table("trials")
        .select("trial", "workload", exit_status=status)
        .join(threads.join(cpus, on="trial", how="full", coalesce=True), on="trial", how="left")
        .filter(pl.any_horizontal(pl.col("has_threads", "cpu_steps", "exit_status").is_not_null()))
        .join(gpus, on="trial", how="left")
        .join(trial_behaviour(experiment), on="trial", how="left")
    )
    absent = {name: pl.lit(None, pl.Float64) for name in TRAITS if name not in trials.columns}
    steps = pl.coalesce("steps", "cpu_steps", 0)
    return trials.with_columns(**absent, steps=steps, long_enough=steps >= MIN_STEPS).sort("trial")


def with_times(trials: pl.DataFrame, experiment: Experiment) -> pl.DataFrame:
    """Add the wall and CPU time that a recording states. Any other program lasts as long as its readings."""
    value = pl.col("fields").str.json_path_match("$.value").cast(pl.Float64, strict=False)
    wall, cpu = (value.filter(pl.col("name") == f"{kind} time (s)") for kind in ("wall", "cpu"))
    stated = experiment.scan("records").filter(kind="node_property").group_by("trial")
    times = experiment.table("trials").join(
        stated.agg(wall=wall.max(), cpu_seconds=known_sum(cpu)).collect(), on="trial", how="left"
    )
    times = times.select("trial", "cpu_seconds", wall_seconds=pl.coalesce("wall", "seconds"))
    is_program = pl.any_horizontal(pl.col("has_threads", "exit_status").is_not_null())
    return trials.join(times, on="trial", how="left", maintain_order="left").with_columns(
        pl.when(is_program).then("wall_seconds")
    )


def units_of(trials: pl.DataFrame, experiment: Experiment) -> pl.DataFrame:
    """A trial without hardware threads is one unit."""
    cpus = experiment.table("hwt_features")
    cpus = cpus.select("trial", "entity", *(name for name in (*HWT, *MEMORY) if name in cpus.columns))
    place, count = pl.int_range(pl.len()), pl.len()
    spread_out = (place * MAX_UNITS // count).is_first_distinct().over("trial")
    units = trials.select("trial", "workload", *TRAITS).join(cpus.filter(spread_out), on="trial", how="left")
    return units.sort("trial", "entity")
