"""The runs on each side of a comparison, with each run's measures. A run is an experiment or one of its trials."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from telemetry_assets.analyses.energy.coverage import trials_at_once
from telemetry_assets.analyses.shared.base import PARTIAL_PREFIX
from telemetry_assets.errors import TelemetryError, warn
from telemetry_assets.report.measure_sources import OTHER_TOTALS, SOURCES, Source
from telemetry_assets.schemas.tables import MEASURES, TRIALS
from telemetry_assets.storage.home import Home

# Labels that only number the repeats of one setup.
_REPEAT_LABEL = re.compile(
    r"(trial|run|rep|repeat|repetition|iter|iteration|attempt|seed)_?(id|no|number|index)?", re.IGNORECASE
)
# With more than this many trials running on average, they are parts of one run.
_MAX_TRIALS_AT_ONCE = 1.5


@dataclass(frozen=True)
class Stored:
    """One experiment's results.

    setups: the trials that are compared, each with the labels that its repeats share. None where the
        experiment is one run.
    """

    home: Home
    name: str
    measures: pl.DataFrame
    trials: pl.DataFrame
    setups: dict[str, str] | None = None

    @classmethod
    def read(cls, home: Home, name: str) -> "Stored":
        # An earlier release stored fewer columns.
        tables = [MEASURES.empty(), home.warehouse.scan("measures", name).collect()]
        has_trials = home.warehouse.path("trials", name).exists()
        trials = home.warehouse.scan("trials", name).collect() if has_trials else TRIALS.empty()
        return cls(home, name, pl.concat(tables, how="diagonal_relaxed"), trials)

    @cached_property
    def labels(self) -> dict[str, dict[str, Any]]:
        return {trial: json.loads(text or "{}") for trial, text in self.trials["trial", "labels"].rows()}

    @property
    def is_concurrent(self) -> bool:
        if self.trials.height < 2:
            return False
        return trials_at_once(self.trials, self.trials["simulated"].any()) > _MAX_TRIALS_AT_ONCE

    def by_trial(self, source: Source, subject: str, *parts: str) -> pl.DataFrame:
        """The `amount` and `weight` of a measure in each trial, or no rows if its table cannot give them."""
        try:
            rows = self.home.warehouse.scan(source.table, self.name).filter(
                source.where, source.subject == subject
            )
            sums = rows.group_by("trial", *parts).agg(amount=source.amount, weight=source.weight)
            return sums.filter(pl.col("amount").is_finite(), pl.col("weight") > 0).sort("trial").collect()
        except (TelemetryError, pl.exceptions.PolarsError):
            return pl.DataFrame()

    def runs(self) -> list[dict[str, Any]]:
        """The rows of `measures`, each once per run, with its `setup` and whether it is a `total`."""
        return [run for row in self.measures.iter_rows(named=True) for run in self._runs_of(row)]

    def _runs_of(self, row: dict[str, Any]) -> list[dict[str, Any]]:
        name = row["name"].removeprefix(PARTIAL_PREFIX)
        source = SOURCES.get(name)
        row |= {"setup": "", "total": bool(source and source.total)}
        if self.setups is None:
            return [row]
        if name in OTHER_TOTALS:
            return [row | {"value": row["value"] / len(self.labels), "standard_error": None}]
        if len(self.labels) == 1:
            return [row | {"setup": setup} for setup in self.setups.values()]
        # The fleet's measures are per trial already, with the trial before the nodegroup.
        for trial in self.labels:
            if row["subject"].startswith(f"{trial}/"):
                own = row | {"subject": row["subject"].removeprefix(f"{trial}/")}
                return [own | {"setup": self.setups[trial]}] if trial in self.setups else []
        if source is None or row["value"] is None:
            return [row]
        if (trials := self.by_trial(source, row["subject"])).is_empty():
            return [] if source.total else [row]
        whole = trials.select(pl.sum("amount") / (1 if source.total else pl.sum("weight"))).item()
        scale = row["value"] / whole if source.approximate and whole else 1
        error = {"standard_error": None} if trials.height > 1 else {}
        return [
            row | error | {"value": scale * amount / weight, "setup": self.setups[trial]}
            for trial, amount, weight in trials.rows()
            if trial in self.setups
        ]


def _setups(experiments: Sequence[Stored]) -> list[dict[str, str]]:
    """Each trial's setup: its values of the labels that vary inside an experiment."""
    varying = {
        key
        for labels in (list(each.labels.values()) for each in experiments)
        for key in set().union(*labels)
        if any(own.get(key) != labels[0].get(key) for own in labels) and not _REPEAT_LABEL.fullmatch(key)
    }
    return [
        {
            trial: " ".join(f"{key}={labels[key]}" for key in sorted(varying & set(labels)))
            for trial, labels in each.labels.items()
        }
        for each in experiments
    ]


def into_runs(before: Sequence[Stored], after: Sequence[Stored]) -> tuple[list[Stored], list[Stored]]:
    """Both sides, split into trials wherever these are repeats or differ between the experiments."""
    experiments, cut = [*before, *after], len(before)
    setups = _setups(experiments)
    listed = [sorted(own.values()) for own in setups]
    has_repeats = len(set(listed[0])) < len(listed[0]) and not all(e.is_concurrent for e in experiments)
    if not all(listed) or (all(own == listed[0] for own in listed) and not has_repeats):
        return list(before), list(after)
    shared = set().union(*listed[:cut]) & set().union(*listed[cut:])
    if not shared:
        warn(
            "no trial of one side has the labels of a trial of the other, so their mean trials are compared."
        )
    kept = [
        {trial: setup for trial, setup in own.items() if setup in shared}
        if shared
        else dict.fromkeys(own, "")
        for own in setups
    ]
    split = [replace(each, setups=own) for each, own in zip(experiments, kept, strict=True)]
    return split[:cut], split[cut:]
