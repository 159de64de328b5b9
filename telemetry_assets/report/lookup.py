"""What the page needs to show one host, GPU or pod against its peers."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets import words
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.report.headline import Row
from telemetry_assets.signals.builder import split_traces
from telemetry_assets.signals.traces import equal_runs
from telemetry_assets.storage.experiment import Experiment

_NOUNS = {"node": "host", "gpu": "GPU", "pod": "pod"}
# Where not every metric fits, those whose names match come first, in this order.
_FIRST = ("utilization_percent$", "cpu_(percent|cores)$", "power_watts$", "latency", "temperature", "memory")
# These bound the page's size and the time to write it. The first metric of each kind is always kept.
_MAX_METRICS, _MAX_SERIES, _MAX_READINGS, _MAX_POINTS = 24, 8_000, 32_000_000, 400_000
_MIN_STEPS, _MAX_STEPS = 8, 120
_PEERS = ("trial", "kind", "metric")


def _chosen(series: pl.DataFrame) -> pl.DataFrame:
    """The series of the most telling metrics of each kind, in that order. A constant tells nothing."""
    matches = (pl.when(pl.col("quantity").str.contains(name)).then(at) for at, name in enumerate(_FIRST))
    metrics = (
        series.group_by("kind", "metric")
        .agg(
            pl.len(),
            pl.sum("samples"),
            unknown=~pl.col("known").any(),
            qualified=(pl.col("metric") != pl.col("quantity")).any(),
            place=pl.coalesce(*matches, len(_FIRST)).min(),
            varies=pl.max("max") > pl.min("min"),
        )
        .filter("varies")
        .sort("unknown", "qualified", "place", "metric")
        .with_columns(rank=pl.int_range(pl.len()).over("kind"))
        .sort("rank", "kind")
    )
    fits = (pl.col("len").cum_sum() <= _MAX_SERIES) & (pl.col("samples").cum_sum() <= _MAX_READINGS)
    kept = metrics.filter((pl.col("rank") == 0) | fits, pl.col("rank") < _MAX_METRICS)
    ranked = series.join(kept.select("kind", "metric", "rank"), on=("kind", "metric"))
    return ranked.sort("rank", *_PEERS, "entity")


def _step_means(experiment: Experiment, series: pl.DataFrame, steps: int) -> np.ndarray:
    """A row per series and a column per step. `series` has each one's `origin` and `step` in microseconds."""
    means = np.full((series.height, steps + 1), np.nan)
    for batch in experiment.batches(series.with_row_index("row").sort("series"), ("series",)):
        traces = split_traces(experiment.readings(batch), "series")
        for number, row, origin, step in batch.select("series", "row", "origin", "step").iter_rows():
            at = np.rint((traces[number].time - origin) / step).clip(0, steps)
            firsts, sizes = equal_runs(at)
            means[row, at[firsts].astype(int)] = np.add.reduceat(traces[number].value, firsts) / sizes
    return pl.Series(means.ravel()).round_sig_figs(4).to_numpy().reshape(means.shape)


def _label(row: Row) -> str:
    if row["quantity"] not in CATALOGUE:
        return row["metric"]
    return f"{CATALOGUE[row['quantity']].label} {row['metric'].removeprefix(row['quantity'])}".strip()


def _peer_groups(experiment: Experiment) -> Iterator[dict[str, Any]]:
    """Peers are the entities of one kind that have one metric in one trial."""
    series = _chosen(experiment.find().filter(pl.col("kind").is_in(list(_NOUNS)), pl.col("samples") > 0))
    if series.is_empty():
        return
    steps = min(_MAX_STEPS, max(_MIN_STEPS, _MAX_POINTS // series.height))
    origin = pl.col("start").min().to_physical()
    span = pl.col("stop").max().to_physical() - origin
    step = pl.max_horizontal(span / steps, 1e6 * pl.col("cadence_seconds").median(), 1)
    series = series.with_columns(origin=origin.over(_PEERS), step=step.over(_PEERS), span=span.over(_PEERS))
    means, several_trials = _step_means(experiment, series, steps), series["trial"].n_unique() > 1
    for peers in series.with_row_index("row").partition_by(_PEERS):
        first = peers.row(0, named=True)
        yield {
            "noun": _NOUNS[first["kind"]],
            "label": _label(first),
            "unit": first["unit"],
            "trial": first["trial"] if several_trials else None,
            "start": first["origin"] / 1000,
            "step": first["step"] / 1000,
            "stepWords": words.duration(first["step"] / 1e6),
            "names": peers["entity"].to_list(),
            "values": means[peers["row"].to_numpy(), : round(first["span"] / first["step"]) + 1].tolist(),
        }


def page_data(experiment: Experiment, findings: Sequence[Row]) -> dict[str, Any]:
    """Each entity with its noun and host, each finding's members by its rank, and the series of all peers."""
    entities = experiment.table("entities").filter(pl.col("kind").is_in(list(_NOUNS)))
    listed = entities.select("entity", pl.col("kind").replace(_NOUNS), pl.col("host").replace(UNKNOWN, None))
    return {
        "entities": listed.unique(maintain_order=True).rows(),
        "members": [(finding["rank"], finding["members"]) for finding in findings],
        "groups": list(_peer_groups(experiment)),
    }


def names_with_backticks(experiment: Experiment) -> list[str]:
    """The names from the data that a sentence would otherwise set as code, the longest first."""
    columns = {"entities": ("entity", "host", "cluster"), "trials": ("trial",), "files": ("file",)}
    columns |= {"signal_series": ("metric",)}
    names = {name for table in columns for each in columns[table] for name in experiment.table(table)[each]}
    for finding in experiment.table("findings").to_dicts():
        names.update(json.loads(finding.get("members") or "[]"))
    return sorted((name for name in names if name and "`" in name), key=lambda name: (-len(name), name))
