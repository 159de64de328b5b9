"""Alerts: a webhook message, once per input or incident, and the check that marks a report as out of date in the UI."""

import html
import logging
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal

import dagster as dg
import polars as pl
import requests

from telemetry_assets import words
from telemetry_assets.analyses.incidents.windows import preceding
from telemetry_assets.defs.partitions import PARTITION_TAG
from telemetry_assets.report.server import url_of
from telemetry_assets.schemas import quality
from telemetry_assets.storage import inputs, records
from telemetry_assets.storage.home import Home

_TIMEOUT_SECONDS = 10
_MAX_TOLD_IN_TEXT = 5
_SAME_START = timedelta(minutes=10)
_log = logging.getLogger(__name__)


def post(home: Home, message: Mapping[str, Any]) -> bool:
    """Return whether it arrived. The address is often a secret, so it is never logged."""
    if not (url := home.webhook):
        return False
    try:
        requests.post(url, json=message, timeout=_TIMEOUT_SECONDS).raise_for_status()
    except requests.RequestException as error:
        cause = f"HTTP {error.response.status_code}" if error.response is not None else type(error).__name__
        _log.warning("The webhook was not notified (%s). The next run will try again.", cause)
        return False
    return True


def _for_chat(text: str) -> str:
    """Chat services read <...> as a mention or a link."""
    return html.escape(text, quote=False)


def notify(
    home: Home, name: str, event: Literal["run_failed", "checks_failed"], problems: Mapping[str, str]
) -> None:
    """`problems` has what failed and why. An empty one resets the alert, so the next failure is sent."""
    if not home.webhook:
        return
    record = records.read(home, name)
    about = sorted(problems) if event == "checks_failed" else []
    key = f"{record.fingerprint} {event} {' '.join(about)}" if problems else None
    if key == record.notified:
        return
    text = f"{name}: {event.replace('_', ' ')}. " + " ".join(
        f"{what}: {why}" for what, why in problems.items()
    )
    message = {
        "event": event,
        "experiment": name,
        "text": _for_chat(text),
        "problems": problems,
        "report": url_of(home, name),
    }
    if not problems or post(home, message):
        with records.editing(home, name) as record:
            record.notified = key


def _in_words(origin: Mapping[str, Any]) -> str:
    observed, expected = (words.amount(origin[key], origin["unit"]) for key in ("observed", "expected"))
    size = "" if origin["observed"] is None else f", {observed} where {expected} was expected"
    pattern = origin["pattern"].replace("_", " ")
    return (
        f"{origin['entity']}, {origin['metric']}: {pattern} from {origin['start']:%Y-%m-%d %H:%M} UTC{size}."
    )


def notify_of_incidents(home: Home, name: str, incidents: pl.DataFrame) -> None:
    """Send the incidents that are new. With more data one may move a little, or go on into the next window."""
    if not home.webhook:
        return
    told = [
        each
        for experiment in (*preceding(name, lambda: inputs.names(home)), name)
        for each in records.read(home, experiment).told_incidents
    ]

    def is_known(row: Mapping[str, Any]) -> bool:
        # A long incident, such as a leak, must not hide a later one in another metric.
        return any(
            each.entity == row["entity"]
            and each.start <= row["stop"]
            and row["start"] <= each.stop
            and (each.metric == row["metric"] or abs(each.start - row["start"]) <= _SAME_START)
            for each in told
        )

    origins = incidents.filter(rank=1).sort("score", descending=True).to_dicts()
    arrived = True
    if new := [origin for origin in origins if not is_known(origin)]:
        text = " ".join(map(_in_words, new[:_MAX_TOLD_IN_TEXT]))
        listed = [
            {key: origin[key] for key in ("incident", "entity", "metric", "pattern", "observed", "expected")}
            | {key: origin[key].isoformat() for key in ("start", "stop")}
            for origin in new
        ]
        message = {
            "event": "incident",
            "experiment": name,
            "text": _for_chat(f"{name}: {words.count(len(new), 'new incident')}. {text}"),
            "incidents": listed,
            "report": url_of(home, name),
        }
        arrived = post(home, message)
    rows = incidents.select("entity", "metric", "start", "stop").iter_rows() if arrived else ()
    with records.editing(home, name) as record:
        record.has_untold_incidents = not arrived
        record.told_incidents = list(
            dict.fromkeys([*record.told_incidents, *(records.ToldIncident(*row) for row in rows)])
        )


def report_freshness(instance: dg.DagsterInstance, run: dg.DagsterRun, why: str | None) -> None:
    """Evaluate the report's check for a run that does not reach it, so that the UI shows no old result as current."""
    check = quality.UP_TO_DATE
    evaluation = dg.AssetCheckEvaluation(
        dg.AssetKey(check.asset),
        check.name,
        why is None,
        {"found": why, "what to do": check.advice} if why else {},
        severity=dg.AssetCheckSeverity.WARN,
        partition=run.tags[PARTITION_TAG],
    )
    kind = dg.DagsterEventType.ASSET_CHECK_EVALUATION.value
    instance.report_dagster_event(
        dg.DagsterEvent(kind, run.job_name, event_specific_data=evaluation), run.run_id
    )
