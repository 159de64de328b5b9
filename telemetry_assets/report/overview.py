"""The page that lists every experiment, with trends across scheduled windows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from urllib.parse import quote

import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Chart
from telemetry_assets.report.html import render
from telemetry_assets.report.page import laid_out
from telemetry_assets.storage.freshness import Status

# Windows of one schedule share their name up to its date.
_WINDOW = re.compile(r"(?P<family>.*?)[-_ ]?\d{4}-?\d\d-?\d\d.*")


def _trends(statuses: Sequence[Status]) -> Iterator[Chart]:
    points = defaultdict(list)
    for status in statuses:
        summary, window = status.record.summary, _WINDOW.fullmatch(status.name)
        for measure in summary["measures"] if window and summary.get("start") else ():
            key = (window["family"] if window else "") or "Windows", measure["label"], measure["unit"]
            points[key].append((datetime.fromisoformat(summary["start"]), float(measure["value"])))
    for number, ((family, label, unit), found) in enumerate(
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
                group=family,
            )


def overview_page(statuses: Sequence[Status]) -> str:
    newest_first = sorted(statuses, key=lambda status: status.record.updated or "~", reverse=True)
    links = {
        status.name: f"./{quote(status.name)}/report.html" for status in statuses if status.record.summary
    }
    return render(
        "overview.html", statuses=newest_first, links=links, trends=laid_out(list(_trends(statuses)))
    )
