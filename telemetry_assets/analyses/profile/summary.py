"""The statistics per metric that follow exactly from `signal_series`, without loading a reading."""

import polars as pl

from telemetry_assets.catalogue.metrics import CATALOGUE

METRIC_KEY = ("kind", "metric", "unit")
_KINDS_FIRST = ["gpu", "pod", "node"]
_MAX_CHARTED = 24
_MAX_CORRELATED = 20


def summarize(series: pl.DataFrame) -> pl.DataFrame:
    """One row per metric, with its `number`, `charted`, and its `position` in its kind's correlation matrix.

    The numbers put power and known metrics first. Where not all fit, the kinds take turns. A constant
    metric is neither charted nor correlated.
    """
    samples, mean = pl.col("samples"), pl.col("mean")
    pooled = (mean * samples).sum() / samples.sum()
    between = (samples * (mean - pooled) ** 2).sum()
    squares = between + ((samples - 1) * pl.col("sd").fill_null(0) ** 2).sum()
    varies = pl.col("min").min() < pl.col("max").max()
    kind = pl.col("kind").replace_strict(_KINDS_FIRST, range(len(_KINDS_FIRST)), default=len(_KINDS_FIRST))
    listed = pl.col("quantity").replace_strict(list(CATALOGUE), range(len(CATALOGUE)), default=None)
    metrics = (
        series.group_by(METRIC_KEY, maintain_order=True)
        .agg(
            pl.col("quantity", "known").first(),
            pl.col("start", "min").min(),
            pl.col("stop", "max").max(),
            pl.col("cadence_seconds").median(),
            entities=pl.len(),
            samples=samples.sum(),
            mean=pl.when(varies).then(pooled).otherwise(pl.col("min").min()),
            sd=pl.when(samples.sum() > 1).then((squares * varies / (samples.sum() - 1)).sqrt()),
            lowest_entity_mean=mean.min(),
            highest_entity_mean=mean.max(),
            entity_sd=mean.std(),
            between_share=pl.when(varies, pl.len() > 1).then(between / squares),
            varies=varies,
        )
        .sort(~pl.col("varies"), ~pl.col("known"), pl.col("unit").ne_missing("W"), kind, listed, *METRIC_KEY)
        .with_row_index("number")
    )
    variant = pl.int_range(pl.len()).over("kind", "quantity")
    ranked = (
        metrics.filter("varies")
        .sort(variant, ~pl.col("known"), -samples, "number")
        .with_columns(turn=pl.int_range(pl.len()).over("kind"))
        .sort("turn", "number")
        .with_columns(
            charted=pl.int_range(pl.len()) < _MAX_CHARTED, correlated=pl.col("turn") < _MAX_CORRELATED
        )
        .sort("number")
        .select(
            "number",
            "charted",
            position=pl.when("correlated").then(pl.col("correlated").cum_sum().over("kind") - 1),
        )
    )
    metrics = metrics.join(ranked, on="number", how="left", maintain_order="left")
    return metrics.with_columns(pl.col("charted").fill_null(False))
