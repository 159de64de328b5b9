"""A finding for each important incident, with its repeats, and for each entity that gets worse."""

from collections import defaultdict
from collections.abc import Iterator

from telemetry_assets import words
from telemetry_assets.analyses.incidents import wording
from telemetry_assets.analyses.incidents.merging import Incident
from telemetry_assets.analyses.incidents.panel import Alarm
from telemetry_assets.analyses.incidents.tables import Incidents, cost, other_alarms
from telemetry_assets.analyses.shared.base import Conclusions, Finding, Measure
from telemetry_assets.signals.traces import SECOND

MAX_FINDINGS = 8
WORSENING = "worsening"
# An incident that passes more quickly than this, and is over, is only worth a look.
_MIN_WARNING_SECONDS = 120
_URGENT_SECONDS = 86_400
_ADVICE = {
    "cpu": "Find the process that took the CPU then, and limit or move it if it does not belong there.",
    "memory": "Find the process whose memory grew then, and compare it with the memory that it may use.",
    "heat": "Check its fans, its airflow and its heat sink, and whether it throttled.",
    "disk": "Find the process that used the disk then, and check the disk's health.",
    "pressure": "Tasks waited for this resource. Give it more, or move what competes for it.",
    "errors": "Read its logs for that time, and check the hardware or the service behind the errors.",
    "latency": "Check what it calls and what shares its machine, and whether anything was changed then.",
    "throughput": "Check whether it was sent fewer requests or failed to serve them.",
    "work": "Check what feeds it with work, and whether its process is stuck.",
    "clock": "Check this GPU's throttle reasons, power limit and cooling.",
}
_EXAMINED = {"memory": "a memory leak", "heat": "overheating", "latency": "a sudden rise in latency"}


def important(work: Incidents) -> list[list[tuple[int, Incident]]]:
    """The numbered incidents, those of one entity and metric together, with the strongest first."""
    repeats = defaultdict(list)
    for number, incident in sorted(enumerate(work.found, 1), key=lambda pair: -pair[1].score):
        lead = incident.lead
        repeats[lead.panel.trial, lead.series.entity, lead.series.metric].append((number, incident))
    return list(repeats.values())


def _advice(alarm: Alarm) -> str:
    topic = alarm.series.role.topic
    if alarm.pattern == "stopped":
        return "Check whether it or its exporter crashed then, unless it was taken out of service."
    if alarm.pattern == "drift" and topic == "memory":
        return "This looks like a leak. Find the process that grows, and restart it before it runs out of memory."
    if alarm.pattern == "outlier" and topic != "heat":
        return "Compare its hardware, its settings and its share of the work with those of its peers."
    if topic == "cpu" and alarm.change < 0:
        return "Check whether a process ended or hung then."
    return _ADVICE.get(topic, "Read its logs for that time, and check whether anything was changed then.")


def _evidence(incident: Incident) -> str:
    alarm = incident.lead
    cells = f"{words.count(alarm.last - alarm.first, 'step')} of {words.duration(alarm.panel.step / SECOND)}"
    reasons = {
        "stopped": f"No reading in {cells}. No job ended then, and most of its peers went on.",
        "outlier": f"Its median distance from its peers over {cells}, which is far beyond theirs from each other.",
        "drift": f"It kept one slope over {cells}, to a level that it had not had before.",
    }
    usual = words.amount(alarm.usual, alarm.series.unit)
    text = reasons.get(
        alarm.pattern, f"Over {cells}. It usually departs from its recent level by {usual} or less."
    )
    if len(incident.events) > 1:
        text += " The origin is a ranking by size, order in time and kind of metric, and no proof of cause."
    return text


def _finding(repeats: list[tuple[int, Incident]]) -> Finding:
    (number, incident), *again = repeats
    alarm, (origin, *affected) = incident.lead, incident.events
    message = wording.what_happened(alarm)
    if others := [wording.metric_of(other) for other in other_alarms(origin)]:
        message += (
            f" Its {words.listing(others)} {'stopped' if alarm.pattern == 'stopped' else 'changed'} too."
        )
    if affected:
        message += (
            f" {words.listing([wording.who(event.lead) for event in affected])} changed at the same time."
        )
    if again:
        starts = [f"{wording.as_datetime(each.lead.start):%H}" for _, each in repeats]
        hour = max(starts, key=starts.count)
        days = {
            each.lead.start // (86_400 * SECOND)
            for (_, each), at in zip(repeats, starts, strict=True)
            if at == hour
        }
        daily = f" On {len(days)} days it began in the hour from {hour}:00 UTC, as a scheduled task would."
        message += (
            f" This metric had {words.count(len(again), 'more incident')}.{daily if len(days) >= 3 else ''}"
        )
    price = cost(origin)
    seconds = sum(each.lead.stop - each.lead.start for _, each in repeats) / SECOND
    urgent = alarm.seconds_to_full is not None and alarm.seconds_to_full < _URGENT_SECONDS
    lasting = seconds >= _MIN_WARNING_SECONDS or wording.is_ongoing(alarm) or alarm.last - alarm.first >= 9
    return Finding(
        f"incident_{alarm.pattern}",
        "critical" if urgent else "warning" if lasting else "info",
        origin.entity,
        message,
        _advice(alarm),
        _evidence(incident),
        cost=price[0] if price else None,
        cost_unit=price[1] if price else None,
        confidence="medium" if affected or alarm.series.role.part == "unknown" else None,
        chart=(f"incident-{number}", "timeline"),
        trial=alarm.panel.trial,
        members=tuple(dict.fromkeys(event.entity for _, each in repeats for event in each.events)),
    )


def _worsening(work: Incidents) -> Iterator[Finding]:
    for row in work.trends.unique("entity", keep="first", maintain_order=True).head(MAX_FINDINGS).to_dicts():
        means = [words.amount(mean, row["unit"]) for mean in row["means"]]
        yield Finding(
            WORSENING,
            "warning",
            row["entity"],
            f"On {row['entity']}, {wording.label(row['quantity'], row['metric'])} got worse from window to window: "
            f"from {means[0]} to {means[-1]} over {len(means)} windows.",
            "Find what grows or wears on it before it causes an incident.",
            f"Its means were {words.listing(means, len(means))}. No power, CPU use or throughput of it rose by a tenth.",
            trial=row["trial"],
            members=(row["entity"],),
        )


def conclude(work: Incidents) -> Conclusions:
    findings = [*map(_finding, important(work)[:MAX_FINDINGS]), *_worsening(work)]
    counted = Measure("incident_count", "Incidents", len(work.found), better="lower", total=True)
    examined = [
        "a sudden change in a series that its peers do not share",
        *(text for topic, text in _EXAMINED.items() if topic in work.topics),
    ]
    return Conclusions(findings, [counted], limits=work.limits, examined=examined)
