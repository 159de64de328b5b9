"""The names that AMD's device-metrics-exporter gives to the metrics of a GPU."""

from dataclasses import replace
from typing import Any

from telemetry_assets.catalogue.gpu import MEGAHERTZ, MIB
from telemetry_assets.catalogue.gpu_holders import as_allocation
from telemetry_assets.catalogue.identity import is_further_partition
from telemetry_assets.catalogue.metric import Metric, RawSeries, Source

_CARD_LABELS = {"card_model", "serial_number", "gpu_id", "gpu_uuid"}


def _field(name: str, clock: str | None = None, **how: Any) -> tuple[Source, ...]:
    """A card's first partition has its sensors. The others report zero or nothing."""

    def applies(raw: RawSeries) -> bool:
        kind = raw.labels.get("clock_type", "").casefold().removeprefix("gpu_clock_type_")
        return bool(_CARD_LABELS & raw.labels.keys()) and kind == (clock or "")

    how = {"skip": lambda raw: is_further_partition(raw.labels)} | how
    source = Source(f"gpu_{name}", when=applies, **how)
    return source, replace(source, name=f"amd_gpu_{name}")


def _memory(name: str) -> tuple[Source, ...]:
    return _field(name, scale=MIB, parts=("gpu_partition_id",), skip=None)


def _clock(kind: str) -> tuple[Source, ...]:
    return _field("clock", kind, scale=MEGAHERTZ, parts=("clock_index",))


METRICS: tuple[Metric, ...] = ()

FEEDS: dict[str, tuple[Source, ...]] = {
    "gpu_power_watts": (
        *_field("power_usage"),
        *_field("package_power"),
        *_field("average_package_power"),
        *_field("energy_consumed", scale=1e-6, reading="counter"),
    ),
    "gpu_utilization_percent": _field("gfx_activity"),
    "gpu_memory_activity_percent": _field("umc_activity"),
    "gpu_temperature_celsius": (*_field("junction_temperature"), *_field("edge_temperature")),
    "gpu_memory_temperature_celsius": _field("memory_temperature"),
    **{f"gpu_memory_{part}_bytes": _memory(f"{part}_vram") for part in ("used", "free", "total")},
    "gpu_sm_clock_hertz": _clock("system"),
    "gpu_memory_clock_hertz": _clock("memory"),
    "gpu_soc_clock_hertz": _clock("soc"),
    "gpu_allocated": tuple(map(as_allocation, _field("gfx_activity", skip=None))),
}
