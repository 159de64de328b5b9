"""The table of incidents, and what each one cost."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from telemetry_assets.analyses.incidents.arrays import level
from telemetry_assets.analyses.incidents.merging import Event, Incident
from telemetry_assets.analyses.incidents.panel import Alarm
from telemetry_assets.analyses.shared.base import Outputs
from telemetry_assets.schemas.table import ENTITY, KIND, TRIAL, Table, integer, moment, number, text
from telemetry_assets.signals.traces import SECOND

INCIDENTS = Table(
    "incidents",
    "What went wrong: one row per incident and affected entity, with the metric that shows it best.",
    (
        integer("incident", "Numbers the experiment's incidents by their start."),
        integer("rank", "1 for the entity that is the likeliest origin."),
        TRIAL,
        ENTITY,
        KIND,
        text("metric", "The metric that shows it best on this entity."),
        moment("start", "When the metric departed."),
        moment("stop", "When it came back, or the end of the data."),
        text("pattern", "`level_shift`, `spike`, `drift`, `saturation`, `stopped` or `outlier`."),
        number(
            "observed", "The metric's median in that time; for a drift, its last level; null if it stopped."
        ),
        number("expected", "What its past, its peers or its power would give."),
        text("unit", "The unit of these two, where it is known."),
        number("score", "The strength of the evidence on this entity. It is not a probability."),
        number(
            "seconds_to_full", "For a drift that goes on towards a known limit, the time left after `stop`."
        ),
        text("other_metrics", "The entity's other metrics that departed, separated by `; `."),
    ),
    key=("incident", "rank"),
)


_HOURS = {"gpu": "GPU-hours", "node": "host-hours", "pod": "pod-hours"}


class Incidents(NamedTuple):
    """`topics` are those of the judged series, and `trends` is what `windows.worsening` gives."""

    found: list[Incident]
    judged: int
    topics: set[str]
    longest_step: int
    windows: int
    trends: pl.DataFrame
    limits: str | None


def other_alarms(event: Event) -> list[Alarm]:
    """The strongest alarm of each metric other than the leading one."""
    strongest = {alarm.series.metric: alarm for alarm in reversed(event.alarms)}
    del strongest[event.lead.series.metric]
    return [alarm for alarm in event.alarms if strongest.get(alarm.series.metric) is alarm]


def cost(event: Event) -> tuple[float, str] | None:
    """The work that was lost, or else the energy that was added, where the entity's own series tell."""
    for alarm in event.alarms:
        series, hours = alarm.series, (alarm.stop - alarm.start) / SECOND / 3600
        compared = len(alarm.panel.peers(alarm.row, alarm.first))
        if (
            series.role.topic in ("work", "throughput")
            and alarm.expected
            and alarm.change < 0
            and compared
            and series.kind in _HOURS
        ):
            return (
                hours * -alarm.change / alarm.expected,
                _HOURS[series.kind],
            )
    lead = event.lead
    power = lead.panel.related(lead.row, "power")
    if power is None or lead.series.role.topic != "cpu" or lead.pattern in ("outlier", "stopped"):
        return None
    watts, first = lead.panel.values[power], lead.first
    edges = lead.panel.job_edges(lead.series.host)
    if any(first - 10 < edge < lead.last for edge in edges):
        return None
    added = level(watts[first : lead.last]) - level(watts[max(0, first - 10) : first])
    kwh = added * (lead.stop - lead.start) / SECOND / 3.6e6
    return (kwh, "kWh") if np.isfinite(kwh) and kwh > 0 and lead.change > 0 else None


def _row(incident: int, rank: int, event: Event) -> dict[str, Any]:
    alarm, series = event.lead, event.lead.series
    return {
        "incident": incident,
        "rank": rank,
        "trial": alarm.panel.trial,
        "entity": series.entity,
        "kind": series.kind,
        "metric": series.metric,
        "start": alarm.start,
        "stop": alarm.stop,
        "pattern": alarm.pattern,
        "observed": alarm.observed,
        "expected": alarm.expected,
        "unit": series.unit,
        "score": event.score,
        "seconds_to_full": alarm.seconds_to_full,
        "other_metrics": "; ".join(other.series.metric for other in other_alarms(event)) or None,
    }


def incident_rows(work: Incidents) -> pl.DataFrame:
    return INCIDENTS.from_rows(
        _row(index, rank, event)
        for index, incident in enumerate(work.found, 1)
        for rank, event in enumerate(incident.events, 1)
    )


def frames(work: Incidents) -> Outputs:
    return {INCIDENTS.name: incident_rows(work)}
