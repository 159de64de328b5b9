"""What does the experiment hold, and how does each metric behave?

It describes readings at their native cadence, and gives each the same weight. It draws no conclusions.
"""

import numpy as np
import polars as pl

from telemetry_assets.analyses.profile.relations import matrices
from telemetry_assets.analyses.profile.section import overview, profile_blocks
from telemetry_assets.analyses.profile.summary import METRIC_KEY, summarize
from telemetry_assets.analyses.profile.sweep import sweep
from telemetry_assets.analyses.profile.tables import PROFILE_CORRELATIONS, PROFILE_METRICS, QUANTILES
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError, Whole
from telemetry_assets.analyses.shared.blocks import Stats
from telemetry_assets.signals.clocks import needs_zone, on_one_clock
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.words import duration

_NEEDS = "Statistics need a metric with numeric readings."


def run(experiment: Experiment) -> Whole:
    series = experiment.find().filter(pl.col("samples") > 0)
    if series.is_empty():
        return _without_readings(experiment)
    metrics = summarize(series)
    numbered = metrics.select(*METRIC_KEY, "number", "position")
    series = series.join(numbered, on=METRIC_KEY, nulls_equal=True, maintain_order="left")
    # Trials are laid over each other from their starts. A single one keeps its clock times.
    origin = pl.col("start").min().over("trial" if series["trial"].n_unique() > 1 else "number")
    series = series.with_columns(origin=origin)
    matched = on_one_clock(series, ("trial", "kind", "entity"))["series"]
    withheld = needs_zone("the correlation between some readings") if len(matched) < series.height else None
    position = pl.when(pl.col("series").is_in(matched.implode())).then("position")
    swept = sweep(experiment, series.with_columns(position), metrics)
    metrics = metrics.hstack(_quantiles([swept.kept[number] for number in metrics["number"]]))
    related = matrices(series, metrics, swept.correlations)
    return Whole(
        tables={
            "profile_metrics": metrics,
            "profile_correlations": PROFILE_CORRELATIONS.from_rows(
                row for one in related for row in one.rows()
            ),
        },
        blocks=[
            overview(experiment.table("trials"), series, metrics.height),
            *profile_blocks(series, metrics, swept, related),
        ],
    ).limited(withheld)


def _quantiles(kept: list[np.ndarray]) -> pl.DataFrame:
    """Interpolate between the two nearest of each metric's sorted readings."""
    rows = []
    for readings in kept:
        places = np.array(list(QUANTILES.values())) * (len(readings) - 1)
        below, above = readings[np.floor(places).astype(int)], readings[np.ceil(places).astype(int)]
        rows.append(below + (above - below) * (places % 1))
    quantiles = pl.DataFrame(np.array(rows), schema=list(QUANTILES), orient="row")
    return quantiles.with_columns(quantile_samples=pl.Series([len(readings) for readings in kept]))


def _without_readings(experiment: Experiment) -> Whole:
    spans, hosts = experiment.scan("spans").select(pl.len(), pl.col("host").n_unique()).collect().row(0)
    if not spans:
        raise NotApplicableError(_NEEDS)
    seconds = float(experiment.table("trials")["seconds"].sum())
    figures = {"Hosts": f"{hosts:,}", "Spans": f"{spans:,}", "Duration": duration(seconds)}
    return Whole(blocks=[Stats(figures)], limits=_NEEDS)


ANALYSIS = Analysis(
    name="profile",
    title="Profile",
    question="What does the experiment hold, and how does each metric behave?",
    group="profile",
    reads=("signals", "signal_series", "trials", "spans"),
    tables=(PROFILE_METRICS, PROFILE_CORRELATIONS),
    module=__name__,
    settings=(),
    compute=run,
    frames=lambda whole: whole.tables,
    conclude=Whole.conclusions,
    section=lambda whole: whole.blocks,
)
