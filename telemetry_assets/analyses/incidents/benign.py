"""Alarms that are only a change of load: a job, a deployment, more requests, or all peers moving together."""

from bisect import bisect_right
from collections import defaultdict

import numpy as np

from telemetry_assets.analyses.incidents.arrays import Array, level, median, quantile
from telemetry_assets.analyses.incidents.expected import DAY, MIN_DAYS, SETTLING_CELLS
from telemetry_assets.analyses.incidents.jumps import HELD_CELLS
from telemetry_assets.analyses.incidents.panel import MIN_PEERS, Alarm, Panel, Rows
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.signals.traces import SECOND

_BEFORE_CELLS = 10
# An alarm follows a start or an end if it begins from this many cells before it to this many after.
_EARLY_CELLS, _LATE_CELLS = 2, 4
# Another series moved too if it went this share of the way.
_ALSO = 1 / 3
# Levels within this share of each other are alike.
_ALIKE = 0.15
_IDLE_PERCENT = 5
# A chip takes about this long to reach the temperature of its load.
_WARMING_SECONDS = 120


def _levels(alarm: Alarm, rows: Rows | list[int], shift: int = 0) -> tuple[Array, Array]:
    """Some rows' levels just before an alarm, and in it: at its end for a drift, and otherwise at its start."""
    values, first, last = alarm.panel.values, alarm.first + shift, alarm.last + shift
    during = slice(max(first, last - _BEFORE_CELLS), last) if alarm.pattern == "drift" else None
    during = during or slice(first, min(last, first + _BEFORE_CELLS))
    before = slice(max(0, first - 1 - _BEFORE_CELLS), max(1, first - 1))
    return median(values[rows, before]), median(values[rows, during])


def _moved_too(alarm: Alarm, rows: Rows | list[int], same_unit: bool) -> Array:
    """For each row that has readings then, whether it moved the alarm's way, by a like amount or proportion."""
    before, during = _levels(alarm, rows)
    known = np.isfinite(before + during)
    before, during = before[known].astype(float), during[known].astype(float)
    moved = np.sign(alarm.change) * (during - before)
    share = abs(alarm.change) / max(abs(alarm.observed or 0), abs(alarm.expected or 0))
    in_proportion = moved > 1.5 * _ALSO * share * np.maximum(np.abs(before), np.abs(during))
    return (moved >= _ALSO * abs(alarm.change)) if same_unit else in_proportion


def _with_peers(alarm: Alarm) -> bool:
    if alarm.basis == "peers":
        return False
    moved = _moved_too(alarm, alarm.panel.peers(alarm.row, alarm.first), same_unit=True)
    return bool(len(moved)) and moved.mean() > 0.5


def _stayed(alarm: Alarm) -> bool:
    """Whether the series stayed where it was, and only what was expected of it moved."""
    return alarm.basis != "past" and not _moved_too(alarm, [alarm.row], same_unit=True).all()


def _within_job(alarm: Alarm) -> bool:
    """Whether the series varies this much anyway in the job, which may be noisier than the rest of the run."""
    if alarm.basis != "jobs":
        return False
    if alarm.series.role.part == "traffic":
        return True
    panel = alarm.panel
    edges = [0, *panel.job_edges(alarm.series.host), panel.cells]
    index = bisect_right(edges, alarm.first)
    values = panel.values[alarm.row]
    others = np.concatenate(
        [values[edges[index - 1] + SETTLING_CELLS : alarm.first], values[alarm.last : edges[index] - 1]]
    )
    usual = quantile(others, 0.9) - quantile(others, 0.1)
    return not abs(alarm.change) > 2 * usual or alarm.last - alarm.first < HELD_CELLS[1]


def _with_requests(alarm: Alarm) -> bool:
    requests = alarm.panel.related(alarm.row, "throughput")
    follows = alarm.series.role.topic in ("cpu", "other") or alarm.pattern == "drift"
    return follows and requests is not None and any(_moved_too(alarm, [requests], same_unit=False))


def _every_day(alarm: Alarm) -> bool:
    """Whether the series did the same at about this time on most other days or weeks, as for a nightly backup."""
    panel, day = alarm.panel, DAY // alarm.panel.step
    if alarm.last - alarm.first < HELD_CELLS[-1] or day < 24 or panel.cells < (MIN_DAYS - 1) * day:
        return False
    values, slack = np.sign(alarm.change) * panel.values[alarm.row], max(1, day // 96)
    reached = level(values[alarm.first : alarm.last]) - abs(alarm.change) / 2
    held = min(alarm.last - alarm.first, _BEFORE_CELLS)
    for period, count in ((day, 7), (7 * day, 4)):
        others = [
            values[max(0, at - slack) : at + held + slack]
            for at in range(alarm.first % period, panel.cells, period)
            if abs(at - alarm.first) <= count * period and not alarm.first <= at < alarm.last
        ]
        again = [2 * np.count_nonzero(each >= reached) >= held for each in others if np.isfinite(each).any()]
        if len(again) >= MIN_DAYS - 1 and np.mean(again) > 0.5:
            return True
    return False


def _gpu_job_changed(alarm: Alarm) -> bool:
    """Whether a program took or left the GPU, or any GPU of the machine."""
    panel, series = alarm.panel, alarm.series
    rows = [
        row
        for row in panel.rows_by_host[series.host]
        if panel.series[row].kind == "gpu"
        and (series.kind != "gpu" or panel.series[row].entity == series.entity)
    ]
    memory, work = (
        [row for row in rows if panel.series[row].role.topic == topic] for topic in ("memory", "work")
    )
    for shift in (0, -min(_EARLY_CELLS, alarm.first)):
        before, during = _levels(alarm, memory, shift)
        if (np.abs(during - before) > _ALIKE * np.maximum(before, during)).any():
            return True
        before, during = _levels(alarm, work, shift)
        # A card that stops work but keeps its memory is stuck.
        ended = (
            (before >= _IDLE_PERCENT) & (during < _IDLE_PERCENT) & (not memory or series.role.part != "work")
        )
        if (ended | (before < _IDLE_PERCENT) & (during >= _IDLE_PERCENT)).any():
            return True
    return False


def _own_pace(alarm: Alarm) -> bool:
    """How much a GPU or a node does is up to its program, unless it had kept pace with peers that carry on."""
    peers = alarm.panel.peers(alarm.row, alarm.first)
    before, during = _levels(alarm, peers)
    expected = alarm.expected or 0
    alike = (np.abs(before - expected) <= _ALIKE * expected) & (
        np.abs(during - expected) <= _ALIKE * expected
    )
    return alarm.last - alarm.first < HELD_CELLS[-1] or alike.sum() < max(MIN_PEERS - 1, 0.75 * len(peers))


def _from_power(alarm: Alarm) -> bool:
    """Whether a temperature is no higher than the entity had at that power, or rose with a load that it never had."""
    panel = alarm.panel
    cause = next(
        (row for topic in ("power", "work", "cpu") if (row := panel.related(alarm.row, topic)) is not None),
        None,
    )
    if alarm.last - alarm.first < HELD_CELLS[-1]:
        return True
    if cause is None:
        return False
    load, heat = panel.values[cause], panel.values[alarm.row]
    drawn = level(load[alarm.first : alarm.last])
    as_much = load >= (1 - _ALIKE / 2) * drawn
    alike = as_much & (load <= (1 + _ALIKE / 2) * drawn)
    alike[alarm.first : alarm.last] = as_much[alarm.first : alarm.last] = False
    compared = alike if alike.sum() >= _BEFORE_CELLS else as_much
    if compared.sum() < max(_BEFORE_CELLS, _WARMING_SECONDS * SECOND / panel.step):
        return True
    return not (alarm.observed or 0) - quantile(heat[compared], 0.75) >= alarm.series.role.min_change


def _warmed_with_peers(alarm: Alarm) -> bool:
    before, during = _levels(alarm, [alarm.row, *alarm.panel.peers(alarm.row, alarm.first)])
    own, peers = float(during[0] - before[0]), level(during[1:] - before[1:])
    return peers > 0 and own - peers < alarm.change / 2


def _pod_edges(panel: Panel) -> dict[str, list[int]]:
    """The cells in which a pod appears or leaves, by its group and by its host."""
    lives: dict[tuple[str, str, str], tuple[int, int]] = {}
    for series, born, gone in zip(panel.series, *panel.lifetimes, strict=True):
        if series.kind == "pod":
            known = lives.get(key := (series.entity, series.group, series.host), (born, gone))
            lives[key] = min(born, known[0]), max(gone, known[1])
    edges: dict[str, list[int]] = defaultdict(list)
    for (_, group, host), life in lives.items():
        cells = [int(cell) for cell in life if _EARLY_CELLS < cell < panel.cells - _EARLY_CELLS]
        for place in (group, host, "service"):
            edges[place] += cells
    return {} if panel.fixed_replicas else edges


def without_load(panel: Panel, alarms: list[Alarm]) -> list[Alarm]:
    pod_edges = _pod_edges(panel) if alarms else {}

    def at_an_edge(alarm: Alarm) -> bool:
        series = alarm.series
        edges = panel.job_edges(series.host)
        if alarm.pattern != "stopped":
            place = series.group if series.kind == "pod" else series.host
            edges += pod_edges.get("service" if series.kind == "service" and place == UNKNOWN else place, [])
        return any(-_EARLY_CELLS <= alarm.first - edge <= _LATE_CELLS for edge in edges)

    def is_load(alarm: Alarm) -> bool:
        role = alarm.series.role
        if alarm.pattern == "outlier":
            return False
        if alarm.pattern == "stopped":
            return at_an_edge(alarm)
        if alarm.pattern == "drift":
            return _with_requests(alarm) or (role.topic != "memory" and _with_peers(alarm))
        if role.topic == "heat":
            return _from_power(alarm) or _warmed_with_peers(alarm)
        if role.part == "work" and _own_pace(alarm):
            return True
        tests = (at_an_edge, _stayed, _within_job, _with_peers, _with_requests, _gpu_job_changed, _every_day)
        return any(test(alarm) for test in tests)

    return [alarm for alarm in alarms if not is_load(alarm)]
