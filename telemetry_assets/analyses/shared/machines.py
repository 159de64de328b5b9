"""Signals gathered by machine: which are power, and what a machine's containers and devices add up to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from telemetry_assets.analyses.shared.cells import cell_traces
from telemetry_assets.catalogue.identity import is_address
from telemetry_assets.catalogue.metrics import CATALOGUE, axis_title
from telemetry_assets.signals.builder import split_traces
from telemetry_assets.signals.traces import SECOND, Trace, combine, lives
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.units import parse_unit

ON_A_MACHINE = ("node", "hwt", "lwp", "gpu", "pod", "service", "device")

_CONTROLLER = re.compile(
    r"[-_.](bmc|ipmi|oob|idrac|ilo|mgmt)(?=\.|$)|^(bmc|ipmi|idrac|ilo)[-_.]", re.IGNORECASE
)
_DOMAIN = (
    r"^(?:pod_)?(wall|platform|psys|package|core|uncore|dram|accelerator|gpu|other|application)_power_watts$"
)
_NAMED_AS_WATTS = r"(?i)_(watts?|joules?_per_second)$"
NOT_A_DRAW = (
    r"(?i)(^|[^a-z])(limit|cap|capacity|max|maximum|min|minimum|peak|tdp|budget|threshold|crit|rated|headroom"
    r"|idle|std|stddev|target|setpoint|remaining|design)([^a-z]|$)"
)
# These repeat the traffic of the hardware beneath them.
_VIRTUAL_DEVICE = re.compile(
    r"lo|(veth|docker|br-|virbr|cni|cali|flannel|lxc|tun|tap|bond|dm-|md|loop|zram).*|.*\.\d+"
    r"|(sd|vd|xvd)[a-z]+\d+|nvme\d+n\d+p\d+"
)


def machine_names(hosts: Iterable[str], same_host: Mapping[str, str]) -> dict[str, str]:
    """The machine behind each other name: a set alias, `NODE1`, `node1-bmc`, or `node1.example.org` beside `node1`."""
    present = {same_host.get(host, host) for host in hosts}
    by_short_name = defaultdict(set)
    for host in present:
        if not is_address(host):
            by_short_name[_CONTROLLER.sub("", host).split(".")[0].casefold()].add(host)
    names: dict[str, str] = {}
    for group in by_short_name.values():
        own = [host for host in group if not _CONTROLLER.search(host)]
        # `node1.east` and `node1.west` are two machines, and nothing says which of them `node1` is.
        if own and len({host.casefold() for host in own if "." in host}) <= 1:
            names |= dict.fromkeys(group, min(own, key=lambda host: (len(host), host.swapcase())))
    names |= {alias: names.get(host, host) for alias, host in same_host.items()}
    return {alias: host for alias, host in names.items() if alias != host}


def by_machine(experiment: Experiment, frame: pl.DataFrame) -> pl.DataFrame:
    """Give every name of one machine in the `host` column the same spelling."""
    hosts = experiment.table("entities")["host"].drop_nulls().unique() if frame.height else ()
    return frame.with_columns(
        pl.col("host").replace(machine_names(hosts, experiment.settings.energy.same_host))
    )


def machine_series(experiment: Experiment) -> pl.DataFrame:
    """The signals that belong to a machine. Power signals have a `domain`: their own name, if it is unknown."""
    quantity, unit = pl.col("quantity"), pl.col("unit").fill_null("")
    is_watts = unit.str.contains(r"^[kmMµu]?W$|^(?i:(kilo|milli|micro)?watts?)$") | (
        unit.is_in(("", "1/s")) & quantity.str.contains(_NAMED_AS_WATTS)
    )
    domain = (
        pl.when(quantity == "pod_power_watts")
        .then(pl.lit("total"))
        .when("known")
        .then(quantity.str.extract(_DOMAIN))
        .when(is_watts & ~quantity.str.contains(NOT_A_DRAW))
        .then(quantity)
    )
    series = experiment.series.filter(pl.col("kind").is_in(ON_A_MACHINE))
    return by_machine(experiment, series).with_columns(domain=domain)


def _watt_factors(series: pl.DataFrame) -> dict[int, float]:
    """Power signals that the catalogue does not know are stored in their file's unit."""
    own = series.filter(pl.col("domain").is_not_null() & ~pl.col("known")).select("series", "unit").rows()
    return {number: unit.factor for number, name in own if (unit := parse_unit(name)) and unit.factor != 1}


def in_watts(readings: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
    factors = _watt_factors(series)
    if not factors:
        return readings
    return readings.with_columns(pl.col("value") * pl.col("series").replace_strict(factors, default=1.0))


@dataclass(frozen=True)
class Signal:
    """`trace` holds readings or cells. `cadence` is that of the readings, and `offset` their time after a cell's start."""

    entity: str
    kind: str
    metric: str
    quantity: str
    unit: str | None
    domain: str | None
    rate: bool
    cadence: int
    offset: int
    trace: Trace

    @cached_property
    def varies(self) -> bool:
        """A constant rate differs in its last digits, which does not count as variation."""
        values = self.trace.value
        return len(values) > 1 and bool(values.max() - values.min() > 1e-9 * abs(values[0]))

    @property
    def axis(self) -> str:
        return axis_title(self.quantity if self.metric == self.quantity else self.metric, self.unit)

    @property
    def label(self) -> str:
        return CATALOGUE[self.metric].label if self.metric in CATALOGUE else self.metric


@dataclass(frozen=True)
class Machine:
    trial: str
    host: str
    signals: list[Signal]

    @cached_property
    def without_gpus(self) -> list[Signal]:
        """The machine's own signals, and each quantity of its threads, devices and pods as one."""
        own = [signal for signal in self.signals if signal.kind == "node"]
        return self._joined(own, [signal for signal in self.signals if signal.kind not in ("node", "gpu")])

    @cached_property
    def whole(self) -> list[Signal]:
        """The same, and each quantity of its GPUs as one."""
        return self._joined(self.without_gpus, [signal for signal in self.signals if signal.kind == "gpu"])

    def _joined(self, own: list[Signal], parts: list[Signal]) -> list[Signal]:
        taken = {signal.metric for signal in own}
        by_quantity = defaultdict(list)
        for signal in parts:
            if signal.quantity not in taken:
                by_quantity[signal.quantity].append(signal)
        return [*own, *(_together(signals, self.host) for signals in by_quantity.values())]


def _together(signals: list[Signal], host: str) -> Signal:
    first = signals[0]
    if first.kind == "device":
        signals = [
            s for s in signals if not _VIRTUAL_DEVICE.fullmatch(s.entity.rpartition("/")[2])
        ] or signals
    if first.quantity in CATALOGUE:
        adds = CATALOGUE[first.quantity].adds
    else:
        adds = "sum" if first.rate or first.domain else "mean"
    traces = [signal.trace for signal in signals]
    trace = combine(
        [life for own in traces for life in lives(own)] if first.kind in ("pod", "lwp") else traces, adds
    )
    return replace(first, entity=host, metric=first.quantity, trace=trace)


def machines(experiment: Experiment, series: pl.DataFrame, step: int | None = None) -> Iterator[Machine]:
    """Load rows of `machine_series` in batches, and yield each machine's readings, or its cells at a `step`."""
    described = series.sort("trial", "host", "series").with_columns(
        shown_unit=pl.when(pl.col("domain").is_null()).then("unit").otherwise(pl.lit("W")),
        cadence=(pl.col("cadence_seconds") * SECOND).round().cast(pl.Int64).fill_null(0),
        last=pl.col("stop").dt.epoch("us"),
    )
    fields = ("entity", "kind", "metric", "quantity", "shown_unit", "domain", "rate", "cadence")
    for batch in experiment.batches(described):
        traces = (
            cell_traces(experiment, batch, step)
            if step
            else split_traces(experiment.readings(batch), "series")
        )
        for number, factor in _watt_factors(batch).items():
            traces[number] = replace(traces[number], value=traces[number].value * factor)
        signals = defaultdict(list)
        for number, trial, host, last, *facts in batch.select(
            "series", "trial", "host", "last", *fields
        ).rows():
            facts += [last - int(traces[number].time[-1]), traces[number]]
            signals[trial, host].append(Signal(*facts))
        yield from (Machine(trial, host, own) for (trial, host), own in signals.items())
