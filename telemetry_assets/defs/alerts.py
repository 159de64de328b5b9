"""Alerts: a webhook message, once per input, and the check that marks a report as out of date in the UI."""

import logging
from collections.abc import Mapping
from typing import Any, Literal

import dagster as dg
import requests

from telemetry_assets.defs.partitions import PARTITION_TAG
from telemetry_assets.report.server import url_of
from telemetry_assets.schemas import quality
from telemetry_assets.storage import records
from telemetry_assets.storage.home import Home

_TIMEOUT_SECONDS = 10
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
    # Chat services read <...> as a mention or a link.
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    message = {
        "event": event,
        "experiment": name,
        "text": text,
        "problems": problems,
        "report": url_of(home, name),
    }
    if not problems or post(home, message):
        with records.editing(home, name) as record:
            record.notified = key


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
