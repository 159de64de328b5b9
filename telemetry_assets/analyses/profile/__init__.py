"""What does the experiment hold, and how does each metric behave?

It describes readings at their native cadence, and gives each the same weight. It draws no conclusions.
"""

import numpy as np
import polars as pl

from telemetry_assets.analyses.profile.relations import matrices
from telemetry_assets.analyses.profile.section import section
from telemetry_assets.analyses.profile.summary import METRIC_KEY, summarize
from telemetry_assets.analyses.profile.sweep import Sweep, sweep
from telemetry_assets.analyses.profile.tables import (
    PROFILE_CORRELATIONS,
    PROFILE_METRICS,
    QUANTILES,
    Profile,
    frames,
)
from telemetry_assets.analyses.shared.base import Analysis, Conclusions, NotApplicableError
from telemetry_assets.analyses.shared.cells import suitable_step
from telemetry_assets.signals.clocks import needs_zone, on_one_clock
from telemetry_assets.storage.experiment import Experiment

_MAX_CELLS = 10_000
_NEEDS = "Statistics need a metric with numeric readings."


def compute(experiment: Experiment) -> Profile:
    series, trials = experiment.find().filter(pl.col("samples") > 0), experiment.table("trials")
    if series.is_empty():
        spans, hosts = experiment.scan("spans").select(pl.len(), pl.col("host").n_unique()).collect().row(0)
        if not spans:
            raise NotApplicableError(_NEEDS)
        return Profile(trials, series, PROFILE_METRICS.empty(), Sweep({}, {}, {}), [], _NEEDS, (spans, hosts))
    metrics = summarize(series)
    numbered = metrics.select(*METRIC_KEY, "number", "position")
    series = series.join(numbered, on=METRIC_KEY, nulls_equal=True, maintain_order="left")
    # Trials are laid over each other from their starts. A single one keeps its clock times.
    origin = pl.col("start").min().over("trial" if series["trial"].n_unique() > 1 else "number")
    cell = series.select(suitable_step(experiment, _MAX_CELLS)).item()
    series = series.with_columns(origin=origin.dt.truncate(f"{cell}us"))
    matched = on_one_clock(series, ("trial", "kind", "entity"))["series"]
    withheld = needs_zone("the correlation between some readings") if len(matched) < series.height else None
    position = pl.when(pl.col("series").is_in(matched.implode())).then("position")
    swept = sweep(experiment, series.with_columns(position), metrics, cell)
    kept = [swept.kept[number] for number in metrics["number"]]
    quantiles = np.array([np.quantile(readings, list(QUANTILES.values())) for readings in kept])
    metrics = metrics.hstack(pl.DataFrame(quantiles, list(QUANTILES), orient="row"))
    metrics = metrics.with_columns(quantile_samples=pl.Series(map(len, kept)))
    return Profile(trials, series, metrics, swept, matrices(series, metrics, swept.correlations), withheld)


ANALYSIS = Analysis(
    name="profile",
    title="Profile",
    question="What does the experiment hold, and how does each metric behave?",
    group="profile",
    reads=("signals", "aligned_grid", "signal_series", "trials", "spans"),
    tables=(PROFILE_METRICS, PROFILE_CORRELATIONS),
    module=__name__,
    settings=("grid.step",),
    compute=compute,
    frames=frames,
    conclude=lambda work: Conclusions(limits=work.limits),
    section=section,
)
