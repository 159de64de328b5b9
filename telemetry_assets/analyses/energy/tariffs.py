"""Carbon and cost: a set factor, or a series whose every reading holds until the next."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from telemetry_assets.analyses.energy.tables import JOULES_PER_KWH
from telemetry_assets.analyses.energy.warnings import MeterWarning, zone_warning
from telemetry_assets.analyses.shared.integrate import integrate_over
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.signals.clocks import CLOCK, seconds_between
from telemetry_assets.signals.completeness import WHOLE_COVERAGE
from telemetry_assets.signals.traces import GAP_CADENCES, SECOND
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.words import listing

# A series may miss this little of the energy, such as a last reading on the hour, and still give a sum.
_PRICED_SHARE = 0.99
_LONE_READING_SECONDS = 3600.0


@dataclass(frozen=True)
class Tariff:
    """Grams or money per kWh. `column` is where the result goes; `steps` are as from `segments`."""

    column: str
    factor: float | None
    steps: pl.DataFrame | None

    def mean_over(self, windows: pl.DataFrame) -> pl.Series:
        """The mean between each start and stop, or null where neither the series nor a factor gives one."""
        if self.steps is None:
            return pl.repeat(self.factor, windows.height, dtype=pl.Float64, eager=True)
        seconds, covered = seconds_between(pl.col("start"), pl.col("stop")), pl.col("covered_seconds")
        if self.factor is None:
            mean: pl.Expr = pl.when(covered >= WHOLE_COVERAGE * seconds).then(pl.col("amount") / covered)
        else:
            mean = (pl.col("amount").fill_null(0) + self.factor * (seconds - covered)) / seconds
        return integrate_over(self.steps, windows.select("start", "stop", series=0)).select(mean).to_series()

    def applied(self, stretches: pl.DataFrame) -> pl.DataFrame:
        """Stretches of power as stretches of grams or money per second, without those that have no rate."""
        per_joule = self.mean_over(stretches) / JOULES_PER_KWH
        return stretches.with_columns(pl.col("first", "last", "amount") * per_joule).drop_nulls("amount")


def when_priced(amount: pl.Expr, priced_seconds: pl.Expr, covered_seconds: pl.Expr) -> pl.Expr:
    return pl.when(priced_seconds >= _PRICED_SHARE * covered_seconds).then(amount)


def find_tariffs(experiment: Experiment, meters: pl.DataFrame) -> tuple[list[Tariff], list[MeterWarning]]:
    settings = experiment.settings.energy
    tariffs, warnings = [], []
    for column, quantity, factor in (
        ("carbon_grams", "carbon_intensity_grams_per_kwh", settings.carbon_grams_per_kwh),
        ("cost", "electricity_price_per_kwh", settings.price_per_kwh),
    ):
        series = experiment.find(quantity)
        if series.select("entity", "metric").n_unique() > 1:
            sites = listing(series["entity"].unique().sort().to_list())
            problem = f"There are several series of {quantity} ({sites}), so none is used."
            warnings.append(MeterWarning(problem, "Keep only the one for the machines' own grid."))
            series = series.clear()
        if series.height and pl.concat([series.select(CLOCK), meters.select(CLOCK)]).n_unique() > 1:
            warnings.append(zone_warning("the cost" if column == "cost" else "the carbon"))
            continue
        steps = _steps(experiment.readings(series)) if series.height else None
        if factor is not None or steps is not None:
            tariffs.append(Tariff(column, factor, steps))
    return tariffs, warnings


def _steps(readings: pl.DataFrame) -> pl.DataFrame:
    start = pl.col("start")
    until_next = seconds_between(start, start.shift(-1))
    usual = until_next.median().fill_null(_LONE_READING_SECONDS)
    return (
        readings.group_by(start="time")
        .agg(first=pl.mean("value"))
        .sort("start")
        .with_columns(seconds=pl.when(until_next <= GAP_CADENCES * usual).then(until_next).otherwise(usual))
        .with_columns(series=0, last="first", amount=pl.col("first") * pl.col("seconds"))
    )


def with_greenest_start(jobs: pl.DataFrame, steps: pl.DataFrame, reach: timedelta) -> pl.DataFrame:
    """Add greenest_start and carbon_saving_grams: each job moved in one piece, its power taken as even."""
    opens = steps["start"].to_physical().to_numpy() / SECOND
    lengths, amounts = steps["seconds"].to_numpy(), steps["amount"].to_numpy()
    knots = np.column_stack([opens, opens + lengths]).ravel()
    totals = [np.column_stack([np.cumsum(v) - v, np.cumsum(v)]).ravel() for v in (amounts, lengths)]
    moves: list[tuple[int | None, float | None]] = []
    for start, stop, joules in jobs.select(pl.col("start", "stop").to_physical() / SECOND, "joules").rows():
        length, earliest, latest = stop - start, start - reach.total_seconds(), start + reach.total_seconds()
        # The mean of a step function is lowest where one end of the job meets a step, or at the reach's end.
        edges = knots[np.searchsorted(knots, earliest) : np.searchsorted(knots, latest + length, "right")]
        options = np.concatenate([[start, earliest, latest], edges, edges - length])
        options = options[(options >= earliest) & (options <= latest)]
        options = options[np.argsort(np.abs(options - start), kind="stable")]
        amount, covered = (
            np.interp(options + length, knots, t) - np.interp(options, knots, t) for t in totals
        )
        known = (covered > 0) & (covered >= length - 1e-3)
        if not joules or not known[0]:
            moves.append((None, None))
            continue
        intensity = np.where(known, amount / length, np.inf).round(6)
        saving = (intensity[0] - intensity.min()) * joules / JOULES_PER_KWH
        moves.append((round(options[intensity.argmin()] * SECOND), saving))
    best = pl.DataFrame(moves, {"greenest_start": pl.Int64, "carbon_saving_grams": pl.Float64}, orient="row")
    return jobs.hstack(best.cast({"greenest_start": UTC_TIME}))
