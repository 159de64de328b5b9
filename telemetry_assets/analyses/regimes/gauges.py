"""The few figures that say what a machine is doing, side by side in cells of one step."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from telemetry_assets.analyses.shared.machines import Machine, Signal
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.catalogue.serving import LOAD_COLUMNS
from telemetry_assets.signals.traces import GAP_CADENCES, Times, Values

MIN_WINDOWS = 12
_MAX_HELD_STEPS = 12
# A cadence from this share of the step up gives one reading per cell.
_ONE_READING_PER_CELL = 0.9
_OUTERMOST_FIRST = ("wall", "platform", "psys", "accelerator", "gpu", "package")


class Gauge(NamedTuple):
    """The first of `quantities` that a machine has. A shift smaller than `notable` is no new regime."""

    label: str
    unit: str
    notable: float
    quantities: tuple[str, ...]


POWER = "power_watts"
GAUGES = {
    "cpu_percent": Gauge("CPU", "%", 10, ("node_cpu_percent",)),
    "load": Gauge("load", "", 1, ("node_load1",)),
    "iowait_percent": Gauge("I/O wait", "%", 10, ("hwt_iowait_percent",)),
    "io_pressure_percent": Gauge("I/O pressure", "%", 15, ("node_io_pressure_percent",)),
    "disk_busy_percent": Gauge("disk busy", "%", 15, ("disk_busy_percent",)),
    "disk_read": Gauge("disk reads", "B/s", 30e6, ("disk_read_bytes_per_second",)),
    "disk_written": Gauge("disk writes", "B/s", 30e6, ("disk_written_bytes_per_second",)),
    "memory_percent": Gauge("memory", "%", 10, ("node_memory_used_percent",)),
    "memory_pressure_percent": Gauge("memory pressure", "%", 5, ("node_memory_pressure_percent",)),
    "received": Gauge("network in", "B/s", 15e6, ("network_receive_bytes_per_second",)),
    "sent": Gauge("network out", "B/s", 15e6, ("network_transmit_bytes_per_second",)),
    "link": Gauge("link speed", "B/s", math.inf, ("network_speed_bytes_per_second",)),
    "gpu_percent": Gauge("GPU", "%", 15, ("gpu_utilization_percent",)),
    "system_percent": Gauge("kernel time", "%", 15, ("hwt_system_percent",)),
    "requests": Gauge("requests", "1/s", math.inf, ("pod_throughput_per_second",)),
    POWER: Gauge("power", "W", 0, ()),
}
_LEADING = (POWER, "cpu_percent", "gpu_percent", "load")
# A second-best gauge is used only where the better one is absent.
_STANDS_IN_FOR = {
    "load": "cpu_percent",
    "disk_read": "disk_busy_percent",
    "disk_written": "disk_busy_percent",
}
_LOAD_COLUMN = r"(?i)^(cpu[ _]?)?load([ _]?(1|one|avg|average))?$"
_REQUESTS_COLUMN = f"(?i)^({LOAD_COLUMNS['pod_throughput_per_second'][0]})$"
_NOTABLE_POWER_SHARE = 0.1


class Panel(NamedTuple):
    """`values` has one row per signal and one column per cell, with NaN where a reading is missing."""

    trial: str
    host: str
    signals: dict[str, Signal]
    start: Times
    step: int
    values: Values

    @property
    def leading(self) -> str:
        return next(name for name in _LEADING if name in self.signals)

    def row(self, name: str) -> Values:
        return self.values[list(self.signals).index(name)]

    def notable(self) -> dict[str, float]:
        """The gauges in which changes are sought, each with the shift that matters."""
        names = (name for name in self.signals if _STANDS_IN_FOR.get(name) not in self.signals)
        shifts = {name: GAUGES[name].notable for name in names}
        for name in {POWER, "load"} & shifts.keys():
            level = abs(float(np.nanmean(self.row(name))))
            shifts[name] = max(shifts[name], _NOTABLE_POWER_SHARE * level, 1e-9)
        return {name: shift for name, shift in shifts.items() if shift < math.inf}


def may_lead() -> pl.Expr:
    """The rows of `machine_series` that are a machine's power or load."""
    quantity = pl.col("quantity")
    is_meter = pl.col("domain").is_not_null() & pl.col("kind").is_in(("node", "gpu"))
    is_power = is_meter & (~pl.col("known") | pl.col("domain").is_in(_OUTERMOST_FIRST))
    loads = [load for name in _LEADING for load in GAUGES[name].quantities]
    return is_power | quantity.is_in(loads) | quantity.str.contains(_LOAD_COLUMN)


def wanted(series: pl.DataFrame) -> pl.DataFrame:
    """The signals that can be gauges, of the machines that have power or load for long enough."""
    further = pl.col("quantity").is_in([name for gauge in GAUGES.values() for name in gauge.quantities])
    further |= pl.col("quantity").str.contains(_REQUESTS_COLUMN)
    long_enough = (may_lead() & (pl.col("samples") >= MIN_WINDOWS)).any().over("trial", "host")
    return series.filter(may_lead() | further, long_enough)


def leading_signal(machine: Machine) -> Signal | None:
    """The machine's power or, without a meter, its load."""
    signals = _gauges(machine)
    return next((signals[name] for name in _LEADING if name in signals), None)


def _gauges(machine: Machine) -> dict[str, Signal]:
    signals = {signal.metric: signal for signal in machine.whole if signal.trace.cadence}
    found = {name: signals[q] for name, gauge in GAUGES.items() for q in gauge.quantities if q in signals}
    for signal in signals.values():
        if signal.kind == "node" and re.match(_LOAD_COLUMN, folded(signal.metric)) and signal.unit != "%":
            found.setdefault("load", signal)
        if re.match(_REQUESTS_COLUMN, signal.metric) and signal.unit in (None, "1/s"):
            found.setdefault("requests", signal)
    rank: Mapping[str | None, int] = {domain: place for place, domain in enumerate(_OUTERMOST_FIRST)}
    meters = [signal for signal in signals.values() if signal.domain and signal.trace.value.max() > 0]
    if meters:
        found[POWER] = min(meters, key=lambda signal: rank.get(signal.domain, len(rank)))
    return found


def panel_of(machine: Machine, step: int) -> Panel | None:
    """The gauges in the cells of the fastest load or power signal. A much slower one is left out."""
    signals = {name: one for name, one in _gauges(machine).items() if one.cadence <= _MAX_HELD_STEPS * step}
    leaders = [
        signals[name] for name in _LEADING if name in signals and len(signals[name].trace) >= MIN_WINDOWS
    ]
    if not leaders:
        return None
    beside_rates = any(signal.rate for signal in signals.values())

    def centres(signal: Signal) -> Times:
        """Beside rates, a gauge stands for the interval before it, as they do. Otherwise it holds until the next."""
        if beside_rates and signal.cadence >= _ONE_READING_PER_CELL * step:
            return signal.trace.time + signal.offset - signal.cadence // 2
        return signal.trace.time + max(signal.cadence, step) // 2

    start = (
        centres(min(leaders, key=lambda one: (max(round(one.cadence / step), 1), not one.rate)))
        // step
        * step
    )
    rows = {}
    for name, signal in signals.items():
        reach = signal.cadence if signal.cadence > GAP_CADENCES * step else step // 2
        row = _nearest(centres(signal), signal.trace.value, start + step // 2, reach)
        if np.isnan(row).mean() < 0.5:
            rows[name] = row
    kept = {name: signals[name] for name in rows}
    return Panel(machine.trial, machine.host, kept, start, step, np.array(list(rows.values())))


def _nearest(time: Times, values: Values, wanted: Times, reach: int) -> Values:
    nearest = np.searchsorted(time[:-1] + np.diff(time) // 2, wanted)
    return np.where(np.abs(time[nearest] - wanted) <= reach, values[nearest], np.nan)
