"""A member that is worse than its peers throughout, so that its own past shows nothing."""

import math
from collections.abc import Iterator

import numpy as np

from telemetry_assets.analyses.incidents.arrays import Array, filled, in_blocks, level, median, quantile
from telemetry_assets.analyses.incidents.panel import MIN_CELLS, MIN_PEERS, Alarm, Panel, Rows

# An outlier is this many standard deviations from the other members, estimated from their median deviation.
MIN_DEVIATIONS = 5
# Cards in one server differ by several degrees with their place in the airflow.
MIN_DEGREES = 10
# Without a job or a workload to say so, members are peers only if they move together this closely.
_MIN_CORRELATION = 0.8
_POWER_BINS, _MIN_BIN_CELLS = 12, 10
_SCORE = 6.0


def _stands_out(gaps: Array, member: np.intp) -> bool:
    others = np.delete(gaps, member)
    centre = level(others)
    return bool(gaps[member] - centre >= MIN_DEVIATIONS * 1.48 * level(np.abs(others - centre)))


def _throughout(worse: Array) -> bool:
    """Whether a member is behind in nearly every tenth of the time. Single readings may be too noisy to tell."""
    tenths = median(in_blocks(worse[None], math.ceil(len(worse) / 10)))[0]
    return bool(quantile(tenths, 0.15) > level(worse) / 3)


def _in_step(values: Array, common: Array) -> Array:
    """Per member, whether it rises and falls with the median of them all."""
    own, shared = (each - each.mean(axis=1, keepdims=True) for each in (filled(values), filled(common[None])))
    scale = np.linalg.norm(own, axis=1) * np.linalg.norm(shared)
    return own @ shared[0] > _MIN_CORRELATION * scale


def _laggards(panel: Panel, rows: Rows, first: int, last: int, declared: bool) -> Iterator[Alarm]:
    role = panel.series[rows[0]].role
    sign = role.bad or -1
    values = panel.values[rows, first:last]
    common = np.where(
        panel.present[rows, first:last].sum(axis=0) >= MIN_PEERS, median(values, axis=0), np.nan
    )
    worse = sign * (values - common)
    gaps, usual = median(worse), level(common)
    large = (gaps >= max(role.min_change, role.min_share * abs(usual))) & (gaps > 0)
    if not large.any() or not usual:
        return
    in_step = np.ones(len(rows), bool) if declared else _in_step(values, common)
    for member in np.flatnonzero(large & in_step) if in_step.mean() > 0.5 else ():
        cells = np.flatnonzero(np.isfinite(worse[member]))
        if len(cells) >= MIN_CELLS and _throughout(worse[member, cells]) and _stands_out(gaps, member):
            observed = level(values[member, cells])
            course = np.pad(common, (first, panel.cells - last), constant_values=np.nan)
            span = first + int(cells[0]), first + int(cells[-1]) + 1
            expected = observed - sign * float(gaps[member])
            yield Alarm(
                panel, int(rows[member]), *span, "outlier", observed, expected, _SCORE, 0.0, "peers", course
            )


def _hot(panel: Panel, rows: Rows) -> Iterator[Alarm]:
    """Each member's temperature is compared with that of the others while they drew the same power."""
    pairs = [(row, meter) for row in rows if (meter := panel.related(row, "power")) is not None]
    if len(pairs) < MIN_PEERS:
        return
    heat, power = (panel.values[list(each)] for each in zip(*pairs, strict=True))
    known = np.isfinite(heat + power)
    top = power.max(initial=1, where=known)
    bins = (np.where(known, power, 0).clip(0) / top * (_POWER_BINS - 1)).round().astype(int)
    place = (bins + _POWER_BINS * np.arange(len(pairs))[:, None])[known]
    counts, sums = (
        np.bincount(place, weights, len(pairs) * _POWER_BINS).reshape(-1, _POWER_BINS)
        for weights in (None, heat[known])
    )
    means = np.where(counts >= _MIN_BIN_CELLS, sums / counts.clip(1), np.nan)
    usual = np.where(np.isfinite(means).sum(axis=0) >= MIN_PEERS, median(means, axis=0), np.nan)
    course = usual[bins].astype(np.float32)
    above = np.where(known, heat - course, np.nan)
    gaps = median(above)
    gaps -= level(gaps)
    for member in np.flatnonzero(gaps >= MIN_DEGREES):
        cells = np.flatnonzero(np.isfinite(above[member]))
        if len(cells) >= MIN_CELLS and _stands_out(gaps, member):
            observed = level(heat[member, cells])
            span, expected = (int(cells[0]), int(cells[-1]) + 1), observed - float(gaps[member])
            row = int(pairs[member][0])
            yield Alarm(
                panel, row, *span, "outlier", observed, expected, _SCORE, 0.0, "power", course[member]
            )


def outliers(panel: Panel) -> Iterator[Alarm]:
    for rows in panel.groups.values():
        series = panel.series[rows[0]]
        part, topic = series.role.part, series.role.topic
        if len(rows) < MIN_PEERS:
            continue
        if topic == "heat":
            yield from _hot(panel, rows)
        elif series.kind == "pod" and topic in ("latency", "throughput"):
            yield from _laggards(panel, rows, 0, panel.cells, declared=True)
        elif part == "work" or (
            series.kind == "node" and (part == "unknown" or (series.role.bad == 0 and topic == "cpu"))
        ):
            if not panel.jobs or series.kind != "node":
                yield from _laggards(panel, rows, 0, panel.cells, declared=False)
                continue
            by_host = {panel.series[row].host: row for row in rows}
            for job in panel.jobs:
                first, last = panel.cell(job.start), panel.cell(job.stop)
                members = sorted(by_host[host] for host in job.hosts if host in by_host)
                if len(members) >= MIN_PEERS and last - first >= MIN_CELLS:
                    yield from _laggards(panel, np.array(members), first, last, declared=True)
