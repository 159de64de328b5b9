"""A part of the GPU time, and how a finding about it is sized and worded."""

from typing import Any, Literal

import polars as pl

from telemetry_assets.analyses.efficiency import totals as sums
from telemetry_assets.analyses.efficiency.totals import hours, mean
from telemetry_assets.analyses.shared.base import Finding
from telemetry_assets.analyses.shared.naming import called
from telemetry_assets.catalogue import gpu_models
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.words import amount, count, duration, figure, listing

Confidence = Literal["high", "medium", "low"]

# Jobs idle for a few percent of their time as they start and stop. Below this share, say nothing.
NOTABLE_SHARE = 0.05
WARNING_SHARE = 0.10
WIDESPREAD_SHARE = 0.25
# In a large fleet, one forgotten pod is a small share and still worth naming.
FORGOTTEN_SHARE, FORGOTTEN_HOURS = 0.8, 2.0
BRIEF_SECONDS, GLIMPSE_SECONDS = 600, 60
_MAX_NAMED = 3


class Part:
    """The GPU time in which a condition holds, measured against all of it."""

    def __init__(self, states: pl.DataFrame, where: pl.Expr) -> None:
        self.all = states
        self.states = states.filter(where)
        self.gpus = self.states["entity"].n_unique()
        self.snapshot = sums.is_snapshot(states) or not self.states["seconds"].sum()
        self.glimpse = self.snapshot or sums.seconds_per_gpu(states) < GLIMPSE_SECONDS
        self.share = self.share_of(pl.lit(True))
        self.facts: dict[str, Any] = self.states.select(
            *map(mean, sums.MEANS), hours=hours(), kwh=sums.kwh(), recoverable=sums.recoverable_hours()
        ).row(0, named=True)

    def share_of(self, whole: pl.Expr) -> float:
        return float(self.states["weight"].sum()) / (float(self.all.filter(whole)["weight"].sum()) or 1)

    def share_with(self, condition: pl.Expr) -> float:
        return float(self.states.filter(condition)["weight"].sum()) / float(self.states["weight"].sum())

    def size(self) -> str:
        if self.snapshot:
            watts = self.gpus * (self.facts["power_watts"] or 0)
            return "at the moment of the snapshot" + (f", at {amount(watts, 'W')}" if watts else "")
        energy = f" and {amount(self.facts['kwh'], 'kWh')}" if self.facts["kwh"] else ""
        return f"for {amount(self.facts['hours'], 'GPU-hours')}{energy}"

    def worst(self, key: str = "entity") -> list[str]:
        weights = self.states.group_by(key).agg(pl.col("weight").sum().round(6))
        return weights.sort("weight", key, descending=[True, False])[key].to_list()

    def evidence(self) -> str:
        labels = {"utilization_percent": "utilization", "tensor_activity_percent": "tensor activity"}
        labels |= {"engine_activity_percent": "engine activity", "sm_activity_percent": "SM activity"}
        labels |= {"memory_activity_percent": "memory activity", "dram_activity_percent": "memory bandwidth"}
        known = (name for name in labels if self.facts[name] is not None)
        means = [f"{labels[name]} {amount(round(self.facts[name], 1), '%')}" for name in known]
        means += [f"power intensity {figure(self.facts['pif'], 2)}"] if self.facts["pif"] is not None else []
        if sent := round(self.facts["nvlink_bytes_per_second"] or 0, -6):
            means.append(f"NVLink traffic {amount(sent, 'B/s')}")
        readings = count(int(self.states["readings"].sum()), "reading")
        return f"{readings} of {count(self.gpus, 'GPU')}, with mean {listing(means, len(means))}."

    def _idle_confidence(self) -> Confidence:
        """Utilization is sampled and can miss work. Power and engine activity are second opinions."""
        pif, engine = self.facts["pif"], self.facts["engine_activity_percent"]
        if (pif or 0) >= gpu_models.MODERATE_FROM_PIF or (engine or 0) >= 2 * gpu_models.IDLE_BELOW_PERCENT:
            return "low"
        return "medium" if pif is None and engine is None else "high"

    def who(self) -> str:
        names = list(map(called, self.worst()))
        return listing(names) if len(names) <= _MAX_NAMED else f"{len(names):,} GPUs ({listing(names, 2)})"

    def finding(
        self, warn: bool, hours: float | None = None, describes: bool = False, **text: Any
    ) -> Finding:
        """`hours` is the cost where that is less than the whole part. A short look lowers the confidence.

        What only `describes` the cards, or rests on a glimpse of them, is a key figure and has no cost.
        """
        confidence: Confidence = text.pop("confidence", None) or self._idle_confidence()
        brief = sums.seconds_per_gpu(self.all) < BRIEF_SECONDS
        if self.snapshot or (confidence == "high" and brief):
            confidence = "low" if self.snapshot else "medium"
        if self.glimpse:
            text["advice"] = f"Record for {duration(BRIEF_SECONDS)} or more to see whether this lasts."
        defaults: dict[str, Any] = {"evidence": self.evidence(), "members": tuple(self.worst())}
        key_figure = describes or self.glimpse
        cost = None if key_figure else hours or self.facts["hours"]
        return Finding(
            severity="warning" if warn and not brief and not key_figure else "info",
            cost=cost,
            cost_unit="GPU-hours" if cost else None,
            share=self.share * (cost / self.facts["hours"] if cost else 1),
            share_of="all GPU time",
            confidence=confidence,
            key_figure=key_figure,
            **defaults | text,
        )


def place(row: dict[str, Any], *keys: str) -> str:
    return "/".join(row[key] for key in keys if row[key] != UNKNOWN) or UNKNOWN
