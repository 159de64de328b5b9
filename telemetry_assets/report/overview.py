"""The page that lists every experiment, with trends across scheduled windows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any
from urllib.parse import quote

import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.incidents.findings import WORSENING
from telemetry_assets.analyses.incidents.windows import MIN_TREND_WINDOWS, family, preceding
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Chart
from telemetry_assets.report.html import render
from telemetry_assets.report.page import laid_out
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.storage.freshness import Status

# Windows of one schedule share their name up to its date.
_WINDOW = re.compile(r"(?P<family>.*?)[-_ ]?\d{4}-?\d\d-?\d\d.*")
_MAX_ENTITIES, _MIN_GROWTH = 50, 1.2


def _trends(statuses: Sequence[Status]) -> Iterator[Chart]:
    points = defaultdict(list)
    for status in statuses:
        summary, window = status.record.summary, _WINDOW.fullmatch(status.name)
        for measure in summary["measures"] if window and summary.get("start") else ():
            key = (window["family"] if window else "") or "Windows", measure["label"], measure["unit"]
            points[key].append((datetime.fromisoformat(summary["start"]), float(measure["value"])))
    for number, ((group, label, unit), found) in enumerate(
        sorted(points.items(), key=lambda item: item[0][0])
    ):
        if len(found) > 1:
            trend = pl.DataFrame(sorted(found), ["start", "value"], orient="row")
            usual = trend.head(-1).select(pl.col("value").median()).item()
            yield Chart(
                f"trend-{number}",
                label,
                charts.lines(
                    trend,
                    "start",
                    "value",
                    "Start of the window (UTC)",
                    f"{label} ({unit})" if unit else label,
                ),
                f"The latest window has {words.amount(trend['value'][-1], unit)}, against a median of "
                f"{words.amount(usual, unit)} in the {words.count(trend.height - 1, 'window')} before it.",
                group=group,
            )


def entity_facts(experiment: Experiment, incidents: pl.DataFrame) -> dict[str, Any]:
    """What the overview keeps of an experiment's entities: who gets worse, and who had incidents for how long."""
    trends = experiment.table("findings").filter(code=WORSENING)
    # A leak or an outlier reaches back into the windows before, and would grow for that reason alone.
    start = pl.max_horizontal("start", pl.lit(experiment.table("trials")["start"].min(), UTC_TIME))
    seconds = (
        incidents.filter(rank=1).group_by("entity").agg((pl.col("stop") - start).dt.total_seconds().sum())
    )
    return {
        "worsening": dict(trends.select("subject", "message").iter_rows()),
        "incident_seconds": dict(seconds.top_k(_MAX_ENTITIES, by="stop").iter_rows()),
    }


def _worsening(statuses: Sequence[Status]) -> Iterator[tuple[str, str, str]]:
    """The latest window of each schedule, an entity that gets worse up to it, and how."""
    summaries = {status.name: status.record.summary for status in statuses if status.record.summary}
    latest = {family(name): name for name in sorted(summaries)}
    for name in (name for key, name in latest.items() if key):
        for entity, message in summaries[name].get("worsening", {}).items():
            yield name, entity, message
        windows = [*preceding(name, lambda: list(summaries)), name][-MIN_TREND_WINDOWS:]
        for entity in summaries[name].get("incident_seconds", {}):
            seconds = [summaries[each].get("incident_seconds", {}).get(entity, 0) for each in windows]
            if len(seconds) == MIN_TREND_WINDOWS and all(b > _MIN_GROWTH * a for a, b in pairwise(seconds)):
                lengths = words.listing([words.duration(each) for each in seconds])
                yield name, entity, f"Incidents on {entity} last longer from window to window: {lengths}."


def overview_page(statuses: Sequence[Status]) -> str:
    newest_first = sorted(statuses, key=lambda status: status.record.updated or "~", reverse=True)
    links = {
        status.name: f"./{quote(status.name)}/report.html" for status in statuses if status.record.summary
    }
    trends, worsening = laid_out(list(_trends(statuses))), list(_worsening(statuses))
    names = {name for status in statuses for name in status.record.summary.get("names_with_backticks", ())}
    return render(
        "overview.html",
        statuses=newest_first,
        links=links,
        trends=trends,
        worsening=worsening,
        literal=sorted(names, key=len, reverse=True),
    )
