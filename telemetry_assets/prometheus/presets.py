"""Ready-made queries. They are read off the catalogue, so a metric that is added there is also fetched."""

import re
from collections.abc import Collection

from telemetry_assets.catalogue.metric import folded
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.prometheus.promql import Selector, differs, matches, named
from telemetry_assets.settings.pull import Preset

# How the `folded` names of each preset's exporters start.
PRESETS: dict[str, tuple[str, ...]] = {
    "nodes": (
        *("node_", "ipmi_", "redfish_", "idrac_", "kepler_node_", "kepler_platform_", "scaph_"),
        *("ceems_", "cgroup_"),
    ),
    "pods": (
        *("container_", "kube_pod_", "kepler_container_", "kepler_pod_"),
        *("vllm_", "sglang_", "tgi_", "nv_inference_"),
    ),
    "gpus": ("dcgm_", "nvidia_smi_", "nvidia_gpu_", "nv_gpu_", "nv_energy_", "amd_gpu_"),
    "kueue": ("kueue_", "kube_node_"),
}

# A queue spans hosts, and its series name only the controller that reports them.
CLUSTER_WIDE: frozenset[Preset] = frozenset({"kueue"})

# These hold no readings, but their labels say which machine or model the other series are of.
_DESCRIPTIONS = ("node_uname_info", "nvidia_smi_gpu_info")
# A wider pattern, such as any `request_duration`, would fetch the API server's thousands of buckets.
_INFERENCE = re.compile(
    r"(.*_)?inference(_(latency|duration)(_seconds)?_(sum|count|bucket)|(s|_requests)?_total)"
)
# What is left out of the series whose name starts so. Each pod has an interface, whose traffic the machine's
# own interfaces carry again.
_NARROWED = {
    "kube_node_": (matches("resource", "|nvidia_com_.*|.*gpu.*"), matches("condition", "|Ready")),
    "node_network_": (differs("device", "(veth|cali|lxc|cni|flannel|docker|br-|virbr|tap).*"),),
}

_SOURCES = [source for metric in CATALOGUE.values() for source in metric.sources]
# A pattern that fits any name picks its series by their unit, which a server does not list.
_PATTERNS = [re.compile(source.name) for source in _SOURCES if source.pattern and source.name != ".*"]
_NAMES = {*CATALOGUE, *_DESCRIPTIONS, *(source.name for source in _SOURCES if not source.pattern)}
# AMD's exporter may be set to leave out its prefix.
_UNPREFIXED = {name.removeprefix("amd_") for name in _NAMES if name.startswith("amd_gpu_")}
_FOLDED = set(map(folded, _NAMES))

# What to ask of a server that does not list its names. The catalogue knows these timers by a pattern alone.
_TIMERS = {
    f"{timer}_{part}"
    for timer in ("vllm:e2e_request_latency_seconds", "tgi_request_duration")
    for part in ("sum", "count", "bucket")
}
KNOWN_NAMES = frozenset(
    name for name in _NAMES | _UNPREFIXED | _TIMERS if name.replace(":", "_").isidentifier()
)


def _preset_of(name: str) -> str | None:
    name = folded(name)
    if name in _UNPREFIXED:
        return "gpus"
    preset = next((preset for preset, exporters in PRESETS.items() if name.startswith(exporters)), None)
    if preset and (name in _FOLDED or any(pattern.fullmatch(name) for pattern in _PATTERNS)):
        return preset
    return "pods" if _INFERENCE.fullmatch(name) else None


def selectors(preset: str, names: Collection[str]) -> tuple[Selector, ...]:
    """One selector per name that belongs to the preset. Google and Azure refuse a pattern for the name."""

    def belongs(name: str) -> bool:
        # A native histogram has the bare name. It is asked for so that the pull can say that it is left out.
        native = f"{name}_count" not in names and _preset_of(f"{name}_count") == preset
        return native or _preset_of(name) == preset

    return tuple(
        named(name).where(
            *(rule for start, rules in _NARROWED.items() if name.startswith(start) for rule in rules)
        )
        for name in sorted(filter(belongs, names))
    )
