"""Which metrics are compared: a power signal's possible drivers, and the baseline pairs."""

import re
from collections.abc import Iterator
from functools import lru_cache

from telemetry_assets.analyses.drivers.correlations import MIN_WINDOWS
from telemetry_assets.analyses.shared.machines import Machine, Signal
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.units import parse_unit

BASELINE_PAIRS = {
    ("disk_read_bytes_per_second", "disk_written_bytes_per_second"): "reads and writes",
    ("disk_reads_per_second", "disk_writes_per_second"): "read and write operations",
    ("node_load1", "disk_busy_percent"): "load and disk time",
    ("node_memory_used_percent", "node_load1"): "memory and load",
    ("node_processes_running", "node_load1"): "running processes and load",
    ("node_processes_blocked", "node_load1"): "blocked processes and load",
    ("network_receive_bytes_per_second", "network_transmit_bytes_per_second"): "received and sent bytes",
    ("network_receive_errors_per_second", "network_receive_drops_per_second"): "receive errors and drops",
    ("network_transmit_errors_per_second", "network_transmit_drops_per_second"): "transmit errors and drops",
}

_FOLLOWS_POWER = re.compile(
    r"power|energy|watt|joule|temperature|thermal|celsius|carbon|co2|emission|efficiency"
    r"|(^|_)(pwr|k?wh?|rapl|temps?|fans?|rpm|volts?|voltage|amps?|amperes?|current|cost|price|pue|pif|heat)\d*(_|$)"
)
_UNITS_OF_EFFECTS = ("W", "J", "V", "A", "°C", "°F", "rpm")
# The free part of a resource only mirrors its use. The other names count time, or are codes and not amounts.
_NO_DRIVER = re.compile(
    r"(^|_)(idle|free|available|uptime|elapsed|timestamp|boot|epoch|index)(_|$)|^node_time"
    r"|throttl|(^|_)(reasons?|mask|bitmask|flags?|p?state|status|xid)(_|$)"
)
_LEVEL = re.compile(r"clock|freq|ipc|cpi")


def _usable(signal: Signal) -> bool:
    return len(signal.trace) >= MIN_WINDOWS and signal.trace.cadence is not None and signal.varies


@lru_cache(maxsize=65_536)
def follows_power(quantity: str, unit: str | None) -> bool:
    """Whether a metric is power under another name, or is computed from it or caused by it."""
    parsed = parse_unit(unit)
    return bool(parsed and parsed.base in _UNITS_OF_EFFECTS) or bool(_FOLLOWS_POWER.search(folded(quantity)))


def may_drive(signal: Signal) -> bool:
    return not follows_power(signal.quantity, signal.unit) and not _NO_DRIVER.search(folded(signal.quantity))


def is_level(quantity: str, unit: str | None) -> bool:
    """Whether a metric stays well above zero on an idle machine, as a clock or the memory in use does."""
    parsed = parse_unit(unit)
    if quantity == "node_memory_used_percent" or (parsed and parsed.base in ("B", "Hz")):
        return True
    return quantity not in CATALOGUE and bool(_LEVEL.search(folded(quantity)))


def power_pairs(machine: Machine) -> Iterator[tuple[Signal, list[Signal]]]:
    """Each power signal with the other metrics: of the whole machine, or for a GPU its own and the node's."""
    for target in machine.signals:
        if target.domain and target.kind in ("node", "gpu") and _usable(target):
            others = machine.whole
            if target.kind == "gpu":
                others = [s for s in machine.signals if s.entity == target.entity and s.kind == "gpu"]
                own = {signal.metric for signal in others}
                others += [signal for signal in machine.without_gpus if signal.metric not in own]
            yield target, [signal for signal in others if signal is not target and _usable(signal)]


def baseline_pairs(machine: Machine) -> Iterator[tuple[Signal, Signal]]:
    """A constant signal is kept, because a count of zero errors is also a result."""
    signals = {signal.metric: signal for signal in machine.without_gpus if signal.trace.cadence}
    for first, second in BASELINE_PAIRS:
        if first in signals and second in signals:
            yield signals[first], signals[second]
