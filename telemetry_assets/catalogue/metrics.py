"""Every known metric, defined once. Checks, axis labels and the data dictionary read this.

A module lists its `METRICS`. In `FEEDS` it may add its format's names to another module's metric.
"""

from dataclasses import replace

from telemetry_assets.catalogue import amd, gpu, jobs, node, pods, power, queues, serving, threads
from telemetry_assets.catalogue.metric import Metric
from telemetry_assets.catalogue.profiled import profiled_sources

_MODULES = (threads, node, gpu, amd, pods, serving, queues, power, jobs)


def _with_feeds(metric: Metric) -> Metric:
    fed = (source for module in _MODULES for source in getattr(module, "FEEDS", {}).get(metric.name, ()))
    return replace(metric, sources=(*metric.sources, *fed, *profiled_sources(metric)))


CATALOGUE: dict[str, Metric] = {
    metric.name: _with_feeds(metric) for module in _MODULES for metric in module.METRICS
}


def axis_title(quantity: str, unit: str | None = None) -> str:
    """A metric's name in words with its unit. `unit` serves for one that the catalogue does not know."""
    if quantity in CATALOGUE:
        return CATALOGUE[quantity].axis
    return f"{quantity} ({unit})" if unit else quantity
