"""Ready-made queries. They are read off the catalogue, so a metric that is added there is also fetched."""

from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.prometheus.promql import Selector, matches
from telemetry_assets.settings.pull import Preset


def _known(*exporters: str) -> Selector:
    """Picks the series whose name the catalogue knows and starts as one of the exporters' names do."""
    sources = (
        source.name for metric in CATALOGUE.values() for source in metric.sources if not source.pattern
    )
    names = {name for name in (*CATALOGUE, *sources) if name.startswith(exporters) and name.isidentifier()}
    return Selector(matchers=(matches("__name__", "|".join(sorted(names))),))


# A wider pattern, such as any `request_duration`, would fetch the API server's thousands of buckets.
_INFERENCE = "(.*_)?inference(_(latency|duration)(_seconds)?_(sum|count|bucket)|(s|_requests)?_total)"

PRESETS: dict[Preset, tuple[Selector, ...]] = {
    "nodes": (_known("node_", "ipmi_", "redfish_", "idrac_", "kepler_node_", "kepler_platform_", "scaph_"),),
    "pods": (
        _known("container_", "kube_pod_", "kepler_container_", "kepler_pod_"),
        Selector(matchers=(matches("__name__", _INFERENCE),)),
    ),
    "gpus": (_known("DCGM_FI_", "dcgm_", "nvidia_smi_"),),
    "kueue": (
        _known("kueue_"),
        _known("kube_node_").where(
            matches("resource", "|nvidia_com_.*|.*gpu.*"), matches("condition", "|Ready")
        ),
    ),
}

# A queue spans hosts, and its series name only the controller that reports them.
CLUSTER_WIDE: frozenset[Preset] = frozenset({"kueue"})
