"""An entity whose readings stop while those of others go on."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from telemetry_assets.analyses.incidents.arrays import Array, level, runs
from telemetry_assets.analyses.incidents.panel import Alarm, Panel

MIN_SILENT_CELLS = 10
# A silence counts after this many readings, and if it is this many times the entity's third longest.
_MIN_EARLIER_CELLS, _MIN_RATIO = 20, 4
_MIN_COMPLETE = 0.7
_SCORE = 7.0


def _units(panel: Panel) -> dict[tuple[str, str, str], list[int]]:
    """The rows that are silent together. A machine's gauges count singly, since one exporter can fail alone."""
    units = defaultdict(list)
    for row, series in enumerate(panel.series):
        alone = series.kind in ("node", "gpu") and series.role.part in ("resource", "follower")
        # A service has no latency while it has no requests, and virtual devices come and go.
        if series.kind not in ("service", "device"):
            units[series.kind, series.entity, ""].append(row)
        if alone:
            units[series.kind, series.entity, series.metric].append(row)
    return units


def stops(panel: Panel) -> Iterator[Alarm]:
    if panel.present[:, 1:-1].all():
        return
    reporting: Array = np.logical_or.reduce(panel.present)
    for (kind, _, _), rows in _units(panel).items():
        alive: Array = np.logical_or.reduce(panel.present[rows])
        if alive.all() or not alive.any():
            continue
        row = min(rows, key=lambda each: panel.series[each].role.part != "resource")
        silent = ~alive
        silent[: alive.argmax()] = False
        starts, ends = runs(silent)
        lengths = np.sort(ends - starts)
        least = max(MIN_SILENT_CELLS, _MIN_RATIO * lengths[-3] if len(lengths) >= 3 else 0)
        long = ends - starts >= least
        for first, last in zip(starts[long].tolist(), ends[long].tolist(), strict=True):
            # A pod that does not come back was scaled down or replaced.
            left = kind == "pod" and last == panel.cells and not panel.fixed_replicas
            peers = panel.peers(row, first - 1)
            peers = peers[panel.present[peers, first - 1]]
            others = panel.present[peers, first:last].any(axis=0) if len(peers) else reporting[first:last]
            staying = panel.present[peers, min(first + MIN_SILENT_CELLS, last) - 1]
            # A machine that is recorded only now and then has no fault when that ends.
            if kind != "pod" and alive[:first].mean() < _MIN_COMPLETE:
                break
            if left or others.mean() < 0.5 or 2 * staying.sum() < len(peers):
                continue
            if alive[:first].sum() >= _MIN_EARLIER_CELLS:
                before = level(panel.values[row, max(0, first - _MIN_EARLIER_CELLS) : first])
                yield Alarm(panel, row, first, last, "stopped", None, before, _SCORE)
