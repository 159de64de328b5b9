"""Ready-made queries. They are read off the catalogue, so a metric that is added there is also fetched."""

from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.prometheus.promql import Selector, matches
from telemetry_assets.settings.pull import Preset

# These hold no readings, but their labels say which machine or model the other series are of.
_DESCRIPTIONS = ("node_uname_info", "nvidia_smi_gpu_info")


def _known(*exporters: str) -> Selector:
    """Picks the series whose name the catalogue knows and starts as one of the exporters' names do."""
    sources = (
        source.name for metric in CATALOGUE.values() for source in metric.sources if not source.pattern
    )
    known = (*CATALOGUE, *sources, *_DESCRIPTIONS)
    names = {name for name in known if name.startswith(exporters) and name.replace(":", "_").isidentifier()}
    # AMD's exporter may be set to leave out its prefix.
    names |= {name.removeprefix("amd_") for name in names}
    return Selector(matchers=(matches("__name__", "|".join(sorted(names))),))


# A wider pattern, such as any `request_duration`, would fetch the API server's thousands of buckets.
_INFERENCE = (
    "((.*_)?inference_(latency|duration)(_seconds)?|vllm:e2e_request_latency_seconds|tgi_request_duration)"
    "_(sum|count|bucket)|(.*_)?inference(s|_requests)?_total"
)

PRESETS: dict[Preset, tuple[Selector, ...]] = {
    "nodes": (_known("node_", "ipmi_", "redfish_", "idrac_", "kepler_node_", "kepler_platform_", "scaph_"),),
    "pods": (
        _known(
            "container_", "kube_pod_", "kepler_container_", "kepler_pod_", "vllm:", "tgi_", "nv_inference_"
        ),
        Selector(matchers=(matches("__name__", _INFERENCE),)),
    ),
    "gpus": (_known("DCGM_FI_", "dcgm_", "nvidia_smi_", "nv_gpu_", "nv_energy_", "amd_gpu_"),),
    "kueue": (
        _known("kueue_"),
        _known("kube_node_").where(
            matches("resource", "|nvidia_com_.*|.*gpu.*"), matches("condition", "|Ready")
        ),
    ),
}

# A queue spans hosts, and its series name only the controller that reports them.
CLUSTER_WIDE: frozenset[Preset] = frozenset({"kueue"})
