"""Which series of which exporter meters which power domain."""

import re
from collections.abc import Callable
from dataclasses import replace

from telemetry_assets.catalogue.identity import kind_of
from telemetry_assets.catalogue.metric import NAME, VARYING, Labels, RawSeries, Reading, Source

MICRO = 1e-6
# The kernel's `max_energy_range_uj`: on AMD processors, on the DRAM of Intel servers, and on Intel otherwise.
_AMD_RANGE, _DRAM_RANGE, _INTEL_RANGE = 65_532_610_987, 65_712_999_613, 262_143_328_850

# IPMI holds watts in 16 bits, whose highest values, signed or not, stand for a missing reading.
_IPMI_BLANK = 32_767

# The transposed reader sets this label on a row that lacks cells: the microseconds between its columns.
COLUMN_STEP = "column_step"

KEPLER_CONTAINER = ("mode", "container_id", "container_name", "command")
_SENSOR_LABELS = ("name", "power_control_name", "control_name", "power_voltage", "source_name")
_WHOLE_MACHINE = re.compile(
    r"(pwr|power)[ _]?(consumption|meter)|(sys(tem)?|total|node|server)[ _]?(level|power|pwr)|sys_?power",
    re.IGNORECASE,
)
_SUBSYSTEM = re.compile(r"cpu|processor|mem|gpu|fan|sub-?system", re.IGNORECASE)
_SUPPLY_INPUT = re.compile(r"psu?[ _]?\d+[ _](input([ _]power)?|pin|power[ _]in)", re.IGNORECASE)


def _sensor(raw: RawSeries) -> str:
    return next((raw.labels[label] for label in _SENSOR_LABELS if label in raw.labels), "")


def _not_a_subsystem(raw: RawSeries) -> bool:
    return not _SUBSYSTEM.search(_sensor(raw))


def _is_supply(raw: RawSeries) -> bool:
    return raw.labels.get("source_type") == "PowerSupply"


def _in_zone(zone: str, label: str) -> Callable[[RawSeries], bool]:
    """Zones are spelt `package`, `package-0` or `Package`."""
    return lambda raw: raw.labels.get(label, "").casefold().split("-")[0] == zone


def _is_mirror(raw: RawSeries) -> bool:
    """Some processors show one RAPL counter a second time, through memory-mapped registers."""
    return "mmio" in raw.labels.get("path", "")


def rapl_ranges(raw: RawSeries) -> tuple[float, ...]:
    """Where a raw RAPL counter may wrap, whether it is in joules or microjoules."""
    is_dram = "dram" in f"{raw.name} {raw.labels.values()}".casefold()
    ranges = (_DRAM_RANGE if is_dram else _AMD_RANGE, _INTEL_RANGE)
    return (*ranges, *(limit * MICRO for limit in ranges))


def _is_acpi_meter(raw: RawSeries) -> bool:
    return "acpi000d" in raw.labels.get("chip", "").casefold()


def _scaphandre_pod(raw: RawSeries) -> Labels:
    pod = raw.labels.get("kubernetes_pod_name") or raw.labels.get("container_names", "")
    return {**raw.labels, "pod_name": pod, "pod_namespace": raw.labels.get("kubernetes_pod_namespace", "")}


def kepler_node(domain: str) -> Source:
    """Kepler up to 0.9 splits a domain by socket, and into an idle and a dynamic part."""
    return Source(
        f"kepler_node_{domain}_joules_total",
        reading="counter",
        when=lambda raw: "gpu_uuid" not in raw.labels,
        parts=("mode", "package"),
    )


def _repeats_its_pod(raw: RawSeries) -> bool:
    """From 0.10, a container has its pod's ID and no name, and the pod has a series of its own."""
    return "pod_name" not in raw.labels and bool({"pod_id", "runtime"} & raw.labels.keys())


def kepler_container(domain: str) -> Source:
    name = "_".join(filter(None, ("kepler_container", domain, "joules_total")))
    return Source(name, reading="counter", skip=_repeats_its_pod, parts=KEPLER_CONTAINER)


def kepler_zone(prefix: str, zone: str) -> tuple[Source, ...]:
    """Kepler from 0.10 names the domain in a label, and gives joules and watts."""
    watts = Source(f"{prefix}_watts", when=_in_zone(zone, "zone"), skip=_is_mirror, parts=("path", "pod_id"))
    return replace(watts, name=f"{prefix}_joules_total", reading="counter"), watts


def rapl(zone: str) -> tuple[Source, ...]:
    """A RAPL zone as node_exporter, Kepler and Scaphandre give it, added over the sockets."""
    exported = Source(
        f"node_rapl_{zone}_joules_total",
        reading="counter",
        skip=_is_mirror,
        parts=("index", "path"),
        wraps_at=rapl_ranges,
    )
    level = {"package": "socket", "psys": "host"}.get(zone, "domain")
    scaphandre = Source(
        f"scaph_{level}_power_microwatts",
        scale=MICRO,
        when=_in_zone(zone, "domain_name") if level == "domain" else None,
        parts=("socket_id",),
    )
    return (
        exported,
        replace(exported, name="node_rapl_joules_total", when=_in_zone(zone, "rapl_zone")),
        kepler_node(zone),
        *kepler_zone("kepler_node_cpu", zone),
        scaphandre,
        replace(
            scaphandre,
            name=f"scaph_{level}_energy_microjoules",
            reading="counter",
            wraps_at=rapl_ranges,
        ),
    )


def _reads_as(reading: Reading) -> Callable[[RawSeries], bool]:
    def holds(raw: RawSeries) -> bool:
        if raw.base_unit == "J":
            found = raw.type if raw.type != "gauge" else None
        elif raw.base_unit == "W" or raw.name.endswith("_watts"):
            found = "gauge"
        else:
            found = "counter" if raw.name.endswith("_joules_total") else None
        is_one_sensor = raw.name == "ipmi_power_watts" and bool(_sensor(raw))
        return found == reading and kind_of(raw) == "node" and not is_one_sensor

    return holds


def columns(subject: str, numbered: bool = False) -> tuple[Source, ...]:
    """Columns of any table whose header names the `subject` and states a unit of power or energy.

    Energy counts only once it is known to be a running total or an amount per interval. With `numbered`,
    `cpu0_power` and `cpu1_power` are added, and stand in for a missing `cpu_power`.
    """
    measure = r"(power|pwr|watts?|energy|joules)(_(draw|usage|used|consumption|consumed))?"
    unit = r"(_([mku]?[wj]|[mk]?wh|watts?|joules))?(_total)?"

    sources = []
    for number, parts in (("", ()), (r"_?\d+", (NAME,)))[: 1 + numbered]:
        part = f"({subject}){number}"
        name = f"({part}(_?{measure})?|{measure}_{part}){unit}"
        column = Source(name, pattern=True, parts=parts, keep=(VARYING,))
        sources += [
            replace(column, reading="counter", when=_reads_as("counter"), wraps_at=rapl_ranges),
            replace(column, reading="interval", when=_reads_as("interval")),
            replace(column, when=_reads_as("gauge")),
        ]
    return tuple(sources)


WALL = (
    Source("idrac_power_supply_input_watts", parts=("id",)),
    Source("redfish_chassis_power_powersupply_power_input_watts", parts=("power_supply", "power_supply_id")),
    Source(
        "ipmi_power_watts",
        when=lambda raw: bool(_SUPPLY_INPUT.fullmatch(_sensor(raw))),
        parts=("name",),
        missing_from=_IPMI_BLANK,
    ),
    *columns("wall|pdu|outlet|plug|mains"),
)

PLATFORM = (
    Source("machine_energy", scale=3600, reading="interval"),
    Source("ipmi_dcmi_power_consumption_watts", missing_from=_IPMI_BLANK),
    Source("ipmi_dcmi_power_consumption_current_watts", missing_from=_IPMI_BLANK),
    *(
        Source(name, when=_not_a_subsystem)
        for name in (
            "idrac_power_control_consumed_watts",
            "redfish_power_consumed_watts",
            "redfish_chassis_power_average_consumed_watts",
            "idrac_power_control_avg_consumed_watts",
        )
    ),
    Source("kepler_platform_watts", when=lambda raw: _not_a_subsystem(raw) and not _is_supply(raw)),
    Source("kepler_platform_watts", when=_is_supply, parts=("chassis_id", "source_id")),
    Source(
        "ipmi_power_watts",
        when=lambda raw: bool(_WHOLE_MACHINE.search(_sensor(raw))) and _not_a_subsystem(raw),
        missing_from=_IPMI_BLANK,
    ),
    Source("node_hwmon_power_average_watt", when=_is_acpi_meter),
    Source("node_hwmon_power_watt", when=_is_acpi_meter),
    kepler_node("platform"),
    *columns("platform|total|system|sys|node|host|server|machine|chassis|ipmi|bmc|dcmi|redfish"),
)

SCAPHANDRE_PODS = Source(
    "scaph_process_power_consumption_microwatts",
    scale=MICRO,
    skip=lambda raw: not (raw.labels.get("kubernetes_pod_name") or raw.labels.get("container_names")),
    relabel=_scaphandre_pod,
    parts=("pid",),
)

# These divide up, or summarize, joules that another series already holds.
REPEATS = Source(
    r"kepler_(process|vm|container_[cg]pu|node_[cg]pu_active|node_gpu_idle)_(.*_)?(joules_total|watts)"
    r"|scaph_host_rapl_psys_microjoules",
    pattern=True,
    skip=lambda _: True,
)
