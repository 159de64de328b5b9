"""When did a machine's behaviour change, and what bound it in each period?

Change points are sought in power and load together. Each period is labelled by the resource that is
nearest to full. Fixed levels decide, so a label means the same in every experiment.
"""

import math
from collections.abc import Iterator
from heapq import nlargest
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from telemetry_assets.analyses.regimes.changes import beyond_noise, change_points, find_cycle
from telemetry_assets.analyses.regimes.findings import conclude
from telemetry_assets.analyses.regimes.gauges import (
    GAUGES,
    MIN_WINDOWS,
    Panel,
    leading_signal,
    may_lead,
    panel_of,
    wanted,
)
from telemetry_assets.analyses.regimes.labels import IDLE, UNPRODUCTIVE, Labels, label, with_evidence
from telemetry_assets.analyses.regimes.section import section
from telemetry_assets.analyses.regimes.tables import PERIODS, REGIMES, Regimes, frames
from telemetry_assets.analyses.shared.align import in_steps
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError
from telemetry_assets.analyses.shared.cells import suitable_step
from telemetry_assets.analyses.shared.machines import machine_series, machines
from telemetry_assets.signals.clocks import needs_zone, on_one_clock
from telemetry_assets.signals.traces import DEFAULT_STALENESS, SECOND, STALE_CADENCES, Values
from telemetry_assets.storage.experiment import Experiment

_NEEDS = f"Needs at least {MIN_WINDOWS} readings of a machine's power, CPU use, load or GPU utilization."
_MAX_WINDOWS, _MAX_SEARCHED_MACHINES, _CHARTED_MACHINES = 2000, 100, 4
# A signal whose standard deviation is a smaller share of its mean only ripples.
_MIN_CYCLE_SWING = 0.01


def _means(panel: Panel, edges: list[int]) -> dict[str, Values]:
    """Each gauge's mean in each period, or NaN where it was not read."""
    present = ~np.isnan(panel.values)
    counts = np.add.reduceat(present, edges[:-1], axis=1, dtype=np.int64)
    sums = np.add.reduceat(np.where(present, panel.values, 0), edges[:-1], axis=1)
    return dict(zip(panel.signals, sums / np.where(counts, counts, np.nan), strict=True))


def edges_of(panel: Panel) -> list[int]:
    """An idle stretch is one period. Becoming idle, or held up, always begins one, however gradually."""
    notable = panel.notable()
    rows, shifts = np.array([panel.row(name) for name in notable]), np.array(list(notable.values()))
    gaps = np.diff(panel.start) > max(DEFAULT_STALENESS, STALE_CADENCES * panel.step)
    silences = set((np.flatnonzero(gaps) + 1).tolist())
    edges = sorted({0, *change_points(rows, shifts), *silences, len(panel.start)})
    states = [name if name in UNPRODUCTIVE else None for name in label(_means(panel, edges)).regime.tolist()]
    sides = dict(zip(edges[1:-1], pairwise(states), strict=True))
    fixed = silences | {edge for edge, (before, after) in sides.items() if before != after}
    edges = [edge for edge in edges if edge in fixed or sides.get(edge) != (IDLE, IDLE)]
    return beyond_noise(rows, shifts, edges, fixed)


class _Periods(NamedTuple):
    """One machine's periods. `columns` has their times, their labels and the means of its gauges."""

    trial: str
    host: str
    columns: dict[str, NDArray[Any]]


def _periods(panel: Panel) -> _Periods:
    edges = edges_of(panel)
    first, last = np.array(edges[:-1]), np.array(edges[1:])
    times = {"start": panel.start[first], "stop": panel.start[last - 1] + panel.step}
    seconds = (last - first) * panel.step / SECOND
    means = _means(panel, edges)
    return _Periods(panel.trial, panel.host, {**times, "seconds": seconds, **means, **label(means)._asdict()})


def _table(found: list[_Periods]) -> pl.DataFrame:
    sizes = [len(own.columns["start"]) for own in found]
    unread = [np.full(size, np.nan) for size in sizes]
    columns = {
        name: np.concatenate([own.columns.get(name, nans) for own, nans in zip(found, unread, strict=True)])
        for name in ("start", "stop", "seconds", *GAUGES, *Labels._fields)
    }
    owners = pl.DataFrame([own[:2] for own in found], ["trial", "entity"], orient="row")
    periods = pl.DataFrame(columns, nan_to_null=True).with_columns(
        *owners[np.arange(len(found)).repeat(sizes)],
        network_bytes_per_second=pl.max_horizontal("received", "sent"),
    )
    return REGIMES.conform(with_evidence(periods))


def _cycles(experiment: Experiment, series: pl.DataFrame) -> Iterator[dict[str, Any]]:
    """Sought at native cadence, since a cycle shorter than two windows would pass for a longer one."""
    for machine in machines(experiment, series):
        if signal := leading_signal(machine):
            trace, cadence = signal.trace, signal.trace.cadence or 1
            # Past this a series is mostly gaps, and spreading it out would only cost memory.
            if trace.time[-1] - trace.time[0] > 4 * len(trace) * cadence:
                continue
            if trace.value.std() < _MIN_CYCLE_SWING * abs(trace.value.mean()):
                continue
            values = in_steps(trace.time, trace.value, cadence, 4 * len(trace))
            if cycle := find_cycle(values):
                yield {
                    "trial": machine.trial,
                    "entity": machine.host,
                    "metric": signal.metric,
                    "period_seconds": cycle.steps * cadence / SECOND,
                    "strength": cycle.strength,
                    "cycles": len(values) / cycle.steps,
                }


def compute(experiment: Experiment) -> Regimes:
    gauges = wanted(machine_series(experiment))
    series = on_one_clock(gauges, ("trial", "host"), anchor=pl.col("domain").is_null())
    withheld = needs_zone("any period that joins both kinds") if series.height < gauges.height else None
    leads = may_lead() & (pl.col("samples") >= MIN_WINDOWS)
    series = series.with_columns(step=suitable_step(experiment, _MAX_WINDOWS, leads).over("trial", "host"))
    periods = []
    examples: list[tuple[tuple[int, int], Panel]] = []
    for group in series.sort("step").partition_by("step"):
        for machine in machines(experiment, group, step := group["step"][0]):
            if panel := panel_of(machine, step):
                periods.append(own := _periods(panel))
                regimes = own.columns["regime"]
                examples.append(((len(set(regimes)), len(regimes)), panel))
                examples = nlargest(_CHARTED_MACHINES, examples, key=lambda pair: pair[0])
    if not periods:
        raise NotApplicableError(withheld or _NEEDS)
    hosts = series["host"].unique().sort()
    searched = hosts.gather_every(math.ceil(len(hosts) / _MAX_SEARCHED_MACHINES))
    leaders = series.filter(pl.col("host").is_in(searched.implode()), may_lead())
    cycles = PERIODS.conform(PERIODS.from_rows(_cycles(experiment, leaders)))
    return Regimes(_table(periods), cycles, len(searched), [panel for _, panel in examples], withheld)


ANALYSIS = Analysis(
    name="regimes",
    title="Regimes",
    question="When did each machine's behaviour change, and what bound it in each period?",
    group="regimes",
    reads=("signals", "aligned_grid", "signal_series", "entities"),
    tables=(REGIMES, PERIODS),
    module=__name__,
    settings=("energy.same_host", "grid.step"),
    compute=compute,
    frames=frames,
    conclude=conclude,
    section=section,
)
