"""From the alarms of single series to incidents, each with its entities in the order of suspicion."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from telemetry_assets.analyses.incidents.benign import without_load
from telemetry_assets.analyses.incidents.drifts import drifts
from telemetry_assets.analyses.incidents.expected import explain
from telemetry_assets.analyses.incidents.jumps import HELD_CELLS, jumps
from telemetry_assets.analyses.incidents.outliers import outliers
from telemetry_assets.analyses.incidents.panel import Alarm, Panel
from telemetry_assets.analyses.incidents.roles import SUSPICION
from telemetry_assets.analyses.incidents.stops import stops

# The evidence that an entity needs where one series is watched, and what each doubling of the series adds.
BASE_EVIDENCE, EVIDENCE_PER_DOUBLING = 0.6, 0.6
# Alarms that begin within this many cells of each other are one event.
TOGETHER_CELLS = 3
# These have strict tests of their own.
_CONCLUSIVE = ("drift", "stopped", "outlier")
# The weights of a single reading, of a change for the worse in a known metric, and of such a change that lasts.
_BRIEF, _KNOWN, _LASTING = 0.7, 1.5, 3.0


def evidence(alarm: Alarm) -> float:
    """One odd reading may be a glitch. A lasting change for the worse, in a metric that is understood, is not."""
    cells, role = alarm.last - alarm.first, alarm.series.role
    if alarm.pattern in _CONCLUSIVE:
        return alarm.score
    if role.topic == "throughput" and not len(alarm.panel.peers(alarm.row, alarm.first)):
        # With no replica to compare with, fewer requests may only be less demand.
        return alarm.score * _BRIEF
    if cells == 1:
        return alarm.score * _BRIEF
    if role.part in ("unknown", "traffic"):
        return alarm.score
    return alarm.score * (_LASTING if cells >= HELD_CELLS[-1] else _KNOWN)


@dataclass(eq=False)
class Event:
    """What happened on one entity. The first alarm is the strongest."""

    alarms: list[Alarm] = field(default_factory=list)

    @cached_property
    def score(self) -> float:
        """An entity's series move together, so their evidence adds up by squares and not in full."""
        best: dict[str, float] = defaultdict(float)
        for alarm in self.alarms:
            best[alarm.series.metric] = max(best[alarm.series.metric], evidence(alarm))
        return math.hypot(*best.values())

    @cached_property
    def lead(self) -> Alarm:
        """The alarm that best describes it."""
        return max(self.alarms, key=lambda alarm: evidence(alarm) * SUSPICION[alarm.series.role.part])

    @property
    def entity(self) -> str:
        return self.lead.series.entity


@dataclass(frozen=True)
class Incident:
    """`events` has the likeliest origin first."""

    events: list[Event]

    @property
    def lead(self) -> Alarm:
        return self.events[0].lead

    @property
    def score(self) -> float:
        return max(event.score for event in self.events)


def _together(one: Alarm, other: Alarm) -> bool:
    if "outlier" in (one.pattern, other.pattern) and one.series.entity != other.series.entity:
        return False
    return abs(one.start - other.start) <= TOGETHER_CELLS * max(one.panel.step, other.panel.step)


def _same_event(strong: Alarm, weak: Alarm) -> bool:
    shared = min(strong.stop, weak.stop) - max(strong.start, weak.start)
    whole = max(strong.stop, weak.stop) - min(strong.start, weak.start)
    same_series = strong.series is weak.series
    return _together(strong, weak) or shared > whole / 2 or (same_series and shared > 0)


def _events(alarms: Iterable[Alarm]) -> list[Event]:
    by_entity: dict[str, list[Event]] = defaultdict(list)
    for alarm in sorted(alarms, key=lambda alarm: -evidence(alarm)):
        own = by_entity[alarm.series.entity]
        event = next((event for event in own if _same_event(event.alarms[0], alarm)), None)
        if event is None:
            own.append(event := Event())
        event.alarms.append(alarm)
    return [event for own in by_entity.values() for event in own]


def _ranked(events: list[Event]) -> list[Event]:
    """Resources before symptoms, further before less far, and earlier before later."""
    earliest = min(event.lead.start for event in events)

    def suspicion(event: Event) -> float:
        late = (event.lead.start - earliest) / event.lead.panel.step
        return event.score * SUSPICION[event.lead.series.role.part] * 0.9**late

    ranked = sorted(events, key=lambda event: (-suspicion(event), event.entity))
    return list({event.entity: event for event in reversed(ranked)}.values())[::-1]


def alarms_of(panel: Panel) -> list[Alarm]:
    explained = explain(panel)
    slow = without_load(panel, [*drifts(panel, explained), *stops(panel)])
    sudden = without_load(panel, list(jumps(panel, explained)))
    climbs = {alarm.row: alarm for alarm in slow if alarm.pattern == "drift"}
    sudden = [
        a
        for a in sudden
        if a.row not in climbs or not climbs[a.row].first - TOGETHER_CELLS <= a.first <= climbs[a.row].last
    ]
    # A member that became an outlier in the run is told with the time at which it did.
    dated = {alarm.row for alarm in (*slow, *sudden) if alarm.last - alarm.first > panel.cells / 4}
    return [*slow, *sudden, *(alarm for alarm in outliers(panel) if alarm.row not in dated)]


def merge(alarms: Sequence[Alarm], watched: int) -> list[Incident]:
    """The more series are watched, the more odd moments chance brings, and the more evidence an incident needs."""
    needed = BASE_EVIDENCE + EVIDENCE_PER_DOUBLING * math.log2(max(watched, 1))
    groups: list[list[Event]] = []
    for event in sorted(_events(alarms), key=lambda event: -event.score):
        enough = event.score >= needed or any(alarm.pattern in _CONCLUSIVE for alarm in event.alarms)
        if not enough and event.score < needed / 2:
            continue
        group = next((group for group in groups if _together(group[0].lead, event.lead)), None)
        if group is not None:
            group.append(event)
        elif enough:
            groups.append([event])
    return sorted((Incident(_ranked(group)) for group in groups), key=lambda incident: incident.lead.start)
