"""Which entities are clustered, and on which of their features."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from telemetry_assets import words
from telemetry_assets.analyses.shared.features import BORN_IN_TRIAL
from telemetry_assets.catalogue.identity import MEAN_OF_THREADS
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.storage.experiment import Experiment

NOUNS = {"lwp": "thread", "hwt": "hardware thread", "gpu": "GPU", "node": "host", "pod": "pod"}
MIN_MEMBERS = 8
# With fewer readings of each member, a difference between them may be that of a moment.
MIN_READINGS = 8
# A feature that more of the members lack would split them by who reports it.
MAX_MISSING = 0.2
# Standardizing would blow the noise of a steady reading up to the size of a real difference, so no spread
# counts as smaller than this share of the reading's level, or for a percentage this many points.
NEGLIGIBLE_SHARE, NEGLIGIBLE_POINTS = 0.03, 1
TASK_SECONDS = "task_seconds_mean"
# Only an entity's own readings: what it inherits from its host would make clusters of hosts.
_OWN = {
    "lwp": cs.starts_with("lwp_"),
    "hwt": cs.starts_with("hwt_"),
    "gpu": cs.all(),
    "node": cs.all(),
    "pod": cs.starts_with("pod_"),
}
_STATISTIC = re.compile(r"(.+)_(mean|sd)")


@dataclass(frozen=True)
class Members:
    """`rows` has trial, entity, host and the features as measured; `values` has them standardized."""

    kind: str
    rows: pl.DataFrame
    features: list[str]
    values: NDArray[np.float64]

    @property
    def noun(self) -> str:
        return NOUNS[self.kind]

    @property
    def counted(self) -> str:
        """A machine's part is the same one in every trial, and a member once for each."""
        different = self.rows["entity"].n_unique()
        if different == self.rows.height or self.kind in BORN_IN_TRIAL:
            return words.count(self.rows.height, self.noun)
        return f"{words.count(self.rows.height, 'recording')} of {words.count(different, self.noun)}"


def _host_features(experiment: Experiment) -> pl.DataFrame:
    """`node_features`, and for the hosts of a render how long they take on equally hard tasks."""
    usual = pl.median("mean_seconds").over("trial") / (1 + pl.median("slowdown_percent").over("trial") / 100)
    on_equal_tasks = pl.coalesce(usual * (1 + pl.col("slowdown_percent") / 100), "mean_seconds")
    tasks = experiment.table("render_hosts").select("trial", "host", on_equal_tasks.alias(TASK_SECONDS))
    nodes = experiment.table("node_features")
    if tasks.is_empty():
        return nodes
    both = nodes.join(tasks, on=("trial", "host"), how="full", coalesce=True)
    return both.with_columns(entity=pl.coalesce("entity", "host")).sort("trial", "entity")


def members_of(experiment: Experiment, kind: str) -> Members | None:
    """None where there are too few entities, or nothing in which they differ."""
    rows = _host_features(experiment) if kind == "node" else experiment.table(f"{kind}_features")
    if kind == "lwp":
        rows = rows.filter(pl.col("role").ne_missing("monitor"))
    if kind == "hwt":
        rows = rows.filter(~pl.col("entity").str.contains(MEAN_OF_THREADS))
    if rows.height < MIN_MEMBERS:
        return None
    if "host" not in rows.columns:
        places = experiment.table("entities").filter(kind=kind).select("trial", "entity", "host")
        rows = rows.join(places, on=("trial", "entity"), how="left", maintain_order="left")
    offered = rows.select(_OWN[kind] & cs.float() & cs.ends_with("_mean", "_sd") & ~cs.contains("_step_"))
    features = [column.name for column in offered if column.null_count() <= MAX_MISSING * rows.height]
    if features:
        rows = rows.filter(pl.mean_horizontal(pl.col(features).is_not_null()) >= 0.5)
    columns = {name: _comparable(rows[name]) for name in features}
    columns = {name: column for name, column in columns.items() if column.std() > 1e-9 * abs(column.mean())}
    if not columns or rows.height < MIN_MEMBERS:
        return None
    spreads = {name: max(column.std(), _negligible(name, rows)) for name, column in columns.items()}
    values = np.column_stack([(column - column.mean()) / spreads[name] for name, column in columns.items()])
    if TASK_SECONDS in columns:  # A host's speed weighs as much as its many readings together.
        values[:, list(columns).index(TASK_SECONDS)] *= np.sqrt(max(1, values.var(axis=0).sum() - 1))
    return Members(kind, rows.select("trial", "entity", "host", *columns), list(columns), values)


def _comparable(feature: pl.Series) -> NDArray[np.float64]:
    """Event rates span orders of magnitude, and are compared by their logarithm."""
    values = feature.fill_null(feature.median()).to_numpy()
    return np.arcsinh(values) if "_per_second" in feature.name else np.clip(values, -1e100, 1e100)


def _negligible(feature: str, rows: pl.DataFrame) -> float:
    if "_per_second" in feature:  # A difference of logarithms is a share already.
        return NEGLIGIBLE_SHARE
    level = rows.get_column(feature.removesuffix("_sd") + "_mean", default=rows[feature]).drop_nulls()
    least = NEGLIGIBLE_POINTS if "_percent" in feature else 0
    return max(least, NEGLIGIBLE_SHARE * float(np.abs(level.to_numpy()).mean()))


def named(feature: str) -> tuple[str, str]:
    """A feature's name in words, and its unit."""
    if feature == TASK_SECONDS:
        return "task time", "s"
    stem, statistic = match.groups() if (match := _STATISTIC.fullmatch(feature)) else (feature, "mean")
    quantity = max((name for name in CATALOGUE if f"{stem}_".startswith(f"{name}_")), key=len, default=None)
    label, unit = stem, ""
    if quantity:
        metric = CATALOGUE[quantity]
        label = metric.label if metric.label[:2].isupper() else metric.label[0].lower() + metric.label[1:]
        variant = stem.removeprefix(quantity).split("_", 2)[2:]
        label, unit = " ".join([label, *variant]), metric.unit
    return (f"swing of {label}" if statistic == "sd" else label), unit


def format_value(feature: str, value: float) -> str:
    unit = named(feature)[1]
    return f"{words.figure(value)}/s" if unit == "1/s" else words.amount(value, unit)
