"""How a series feeds the metric that a tool's profile names for it."""

from typing import get_args

from telemetry_assets.catalogue.meters import rapl_ranges
from telemetry_assets.catalogue.metric import Metric, Reading, Source

# Such a series has the metric's own name, and the tool's name for it in this label.
COLUMN = "profile_column"
# Series that differ in this label are parts of the metric, such as sockets. Any others are copies.
PART = "part"

_RAPL_DOMAINS = ("psys", "package", "core", "uncore", "dram")


def profiled_sources(metric: Metric) -> tuple[Source, ...]:
    wraps = metric.name.removesuffix("_power_watts") in _RAPL_DOMAINS

    def source(reading: Reading) -> Source:
        return Source(
            metric.name,
            reading=reading,
            when=lambda raw: COLUMN in raw.labels and raw.type == reading,
            parts=(PART,),
            wraps_at=rapl_ranges if wraps and reading == "counter" else None,
        )

    return tuple(map(source, get_args(Reading)))
