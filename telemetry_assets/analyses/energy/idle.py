"""How much of each meter's power flows whether or not there is work."""

import polars as pl

from telemetry_assets.analyses.shared.integrate import integrate
from telemetry_assets.settings.energy import EnergySettings
from telemetry_assets.storage.experiment import Experiment, among

_RESTING_PERCENT = 5.0
# The floor is a low quantile, so that one dropout is not taken for it. Idle spells must outlast that share.
_FLOOR_QUANTILE, _MIN_RESTING_SHARE = 0.01, 0.02
# Readings count as idle up to this many usual steps above the floor, within these shares of it.
_NOISE_STEPS, _NEAR_THE_FLOOR = 5, (0.02, 0.1)
_MIN_READINGS = 10
# A machine that rests throughout may average a little under its nominal idle power.
_MAX_IDLE_OVER_MEAN = 1.1


def idle_setting(settings: EnergySettings) -> pl.Expr:
    return pl.col("domain").replace_strict(settings.idle_watts, default=None, return_dtype=pl.Float64)


def idle_setting_fits(configured: pl.Expr) -> pl.Expr:
    return configured <= _MAX_IDLE_OVER_MEAN * pl.col("level")


def idle_power(
    experiment: Experiment, meters: pl.DataFrame, readings: pl.DataFrame, series: pl.DataFrame
) -> pl.DataFrame:
    """series, idle_watts and idle_basis for some machines' meters. `series` has all their signals."""
    value = pl.col("value")
    floor = value.quantile(_FLOOR_QUANTILE, "higher")
    ceiling = floor * (1 + (_NOISE_STEPS * value.diff().abs().mean() / floor).clip(*_NEAR_THE_FLOOR))
    lowest = (
        readings.filter(value > 0)
        .group_by("series")
        .agg(lowest=value.filter(value <= ceiling).median(), working=value.mean(), readings=pl.len())
        .filter(pl.col("readings") >= _MIN_READINGS)
    )
    configured = idle_setting(experiment.settings.energy)
    configured = pl.when(idle_setting_fits(configured)).then(configured)
    basis = pl.coalesce(
        pl.when(configured.is_not_null()).then(pl.lit("setting")),
        pl.when(pl.col("exported").is_not_null()).then(pl.lit("exporter")),
        pl.when(pl.col("lowest").is_not_null() & pl.col("rests")).then(pl.lit("rest")),
        pl.when(pl.col("lowest").is_not_null()).then(pl.lit("floor")),
    )
    watts = pl.coalesce(configured, "exported", pl.col("lowest").clip(upper_bound=pl.col("working")))
    hardware = meters.filter(pl.col("kind") != "pod", pl.col("domain") != "application")
    return (
        hardware.join(lowest, on="series", how="left")
        .join(_exported(experiment, series), on=("trial", "host", "domain"), how="left")
        .join(_seen_at_rest(experiment, hardware, series), on="series", how="left")
        .select("series", idle_watts=watts, idle_basis=basis)
    )


def _exported(experiment: Experiment, series: pl.DataFrame) -> pl.DataFrame:
    idle = series.filter(pl.col("quantity") == "idle_power_watts")
    if idle.is_empty():
        return idle.select("trial", "host", "domain", exported=pl.lit(None, pl.Float64))
    return (
        idle.join(integrate(experiment.readings(idle, "staleness_seconds")), on="series")
        .group_by("trial", "host", domain=pl.col("qualifiers").str.json_path_match("$.domain"))
        .agg(exported=(pl.col("amount") / pl.col("covered_seconds")).mean())
    )


def _seen_at_rest(experiment: Experiment, meters: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
    """Whether all that a meter covers spent a while doing nothing: a GPU, a processor, or both."""
    activity = series.filter(pl.col("quantity").is_in(("node_cpu_percent", "gpu_utilization_percent")))
    candidates = activity.filter(pl.col("min") < _RESTING_PERCENT)
    at_rest = among("series", candidates["series"]) & (pl.col("value") < _RESTING_PERCENT)
    resting = experiment.scan("signals").filter(at_rest).group_by("series").agg(resting=pl.len()).collect()
    activity = activity.join(resting, on="series", how="left").select(
        "trial",
        "host",
        rests=pl.col("resting").fill_null(0) >= _MIN_RESTING_SHARE * pl.col("samples"),
        may_be_fraction=pl.col("max").is_between(0, 1, closed="right"),
        worker="entity",
        worker_kind="kind",
    )
    is_gpu = pl.col("worker_kind") == "gpu"
    covers = (
        pl.when(pl.col("kind") == "gpu")
        .then(pl.col("worker") == pl.col("entity"))
        .when(pl.col("domain") == "accelerator")
        .then(is_gpu)
        .otherwise(~is_gpu | pl.col("domain").is_in(("wall", "platform")) | ~pl.col("placed"))
    )
    pairs = meters.join(activity, on=("trial", "host")).filter(covers)
    return pairs.group_by("series").agg(
        (pl.col("rests") & ~(pl.col("may_be_fraction") & pl.col("tabular"))).all()
    )
