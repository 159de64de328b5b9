"""Metrics of pods, and of all the pods of one service."""

import re
from dataclasses import replace
from typing import Any, Literal

import polars as pl

from telemetry_assets.catalogue.identity import role, workload_pod
from telemetry_assets.catalogue.metric import (
    VARYING,
    Derivation,
    Labels,
    Metric,
    RawSeries,
    Reading,
    Source,
    define,
)

TRACE_FORMAT = "pod_trace"
# The trace reader sets this label on a file that is usually about all pods, but holds each pod's own values.
OWN_VALUES = "per_pod"
MEBIBYTE = 2**20

_CONTAINER_LABELS = ("container", "container_name", "container_label_io_kubernetes_container_name")
# A container's new `id` after a restart is a copy, not a part: the old series lingers for minutes.
_CONTAINER_PARTS = (*_CONTAINER_LABELS, "cpu")
_TIMER = r"(.*_)?(inference|request|prediction)s?_(latency|duration)(_seconds)?"
# TGI's other timers are of forward passes, and of a request without its wait in the queue.
_NOT_SERVED = re.compile(
    r"client|^(apiserver|etcd|kubelet|prometheus|coredns|grafana|alertmanager|rest|tgi_batch|tgi_request_inference)_"
)
_MODEL_SERVER = re.compile(r"(vllm|sglang|tgi|nv_inference)[:_]")
_ROUTE_LABELS = ("handler", "path", "route", "uri", "url", "endpoint", "http_route", "grpc_service")
# The leading slash keeps out `endpoint="metrics"`, which only names the port that was scraped.
_PROBE = re.compile(
    r"(/[\w-]+)*/(health(z|check)?|readyz?|livez?|liveness|readiness|ping|metrics|actuator/prometheus)/?|grpc\.health\..*"
)


def _traced(raw: RawSeries) -> bool:
    return raw.format == TRACE_FORMAT


def _container(raw: RawSeries) -> str | None:
    return next((raw.labels[label] for label in _CONTAINER_LABELS if raw.labels.get(label)), None)


def _pod_labels(raw: RawSeries) -> Labels:
    """Outside Kubernetes, a named container stands for a pod."""
    labels = dict(raw.labels)
    if _traced(raw):
        # The files of one trial keep different labels, which must not split a pod in two.
        return {key: value for key, value in labels.items() if "namespace" not in key and key != "instance"}
    if not role(labels, "pod"):
        named = labels.get("name") if labels.get("image") else None
        if pod := labels.get("container_label_io_kubernetes_pod_name") or named:
            labels["pod"] = pod
    return labels


def _level(raw: RawSeries) -> Literal["container", "pod", "repeat"]:
    """cAdvisor reports the same work for the root, a slice, the pod and each container."""
    container = _container(raw)
    if not role(_pod_labels(raw), "pod") or container == "POD":
        return "repeat"
    if container:
        return "container"
    # Under containerd, the pause container has an image but no container name.
    return "repeat" if raw.labels.get("image") and role(raw.labels, "pod") else "pod"


def _cgroup(name: str, reading: Reading, traces: tuple[str, str], scale: float = 1.0) -> tuple[Source, ...]:
    """A pod's containers added up, else its own row, from cAdvisor or from a trace of it."""

    def sources(name: str, reading: Reading, traced: bool) -> list[Source]:
        def applies(raw: RawSeries) -> bool:
            return not traced or (_traced(raw) and role(raw.labels, "pod") is not None)

        return [
            Source(
                name,
                scale,
                reading,
                when=lambda raw: applies(raw) and _level(raw) != "pod",
                skip=lambda raw: _level(raw) == "repeat",
                relabel=_pod_labels,
                parts=_CONTAINER_PARTS,
            ),
            Source(
                name,
                scale,
                reading,
                when=lambda raw: applies(raw) and _level(raw) == "pod",
                relabel=_pod_labels,
                parts=("cpu",),
            ),
        ]

    return (*sources(name, reading, False), *(s for trace in traces for s in sources(trace, "gauge", True)))


def _pressure(resource: str, words: str) -> Metric:
    return define(
        f"pod_{resource}_pressure_percent",
        f"Pod {words} pressure",
        f"The share of time in which some task of the pod waited for {words}. "
        "A query that adds a pod's cgroups can pass 100.",
        *_cgroup(
            f"container_pressure_{resource}_waiting_seconds_total",
            "counter",
            (f"pod_psi_{resource}", f"{resource}_psi"),
            scale=100,
        ),
        adds="max",
    )


def _served(raw: RawSeries) -> bool:
    """A timer of the requests that a pod serves, not of probes, of those that it makes or of the cluster's own."""
    named = workload_pod(raw.labels) or ("inference" in raw.name and raw.labels.get("instance"))
    probe = any(_PROBE.fullmatch(raw.labels.get(label, "")) for label in _ROUTE_LABELS)
    return (
        bool(named or _MODEL_SERVER.match(raw.name))
        and not probe
        and not _traced(raw)
        and not _NOT_SERVED.search(raw.name)
    )


def server_labels(raw: RawSeries) -> Labels:
    """An application's `instance` is the pod's own address: it names no machine, but can name the pod."""
    # Two jobs or Services that scrape one pod give copies, which must not be added.
    labels = {key: value for key, value in raw.labels.items() if key not in ("job", "service")}
    address = labels.pop("instance", "")
    return labels if role(labels, "pod") else labels | {"pod": address or role(labels, "host") or "server"}


def _timer_family(raw: RawSeries) -> tuple[int, str]:
    """A model server's own timer comes before that of its web framework."""
    stem = re.sub(r"_(count|sum|bucket|success|duration_us)$", "", raw.name)
    return 0 if _MODEL_SERVER.match(stem) else 1 if re.search("inference|e2e|prediction", stem) else 2, stem


def _requests(name: str, **how: Any) -> Source:
    timer = Source(
        name,
        reading="counter",
        pattern=True,
        when=_served,
        relabel=server_labels,
        parts=(VARYING,),
        family=_timer_family,
    )
    return replace(timer, **how)


def _of_pod(name: str) -> Source:
    return Source(name, when=lambda raw: _traced(raw) and "pod" in raw.labels, relabel=_pod_labels)


def _own_values(name: str) -> Source:
    return Source(name, when=lambda raw: _traced(raw) and OWN_VALUES in raw.labels, relabel=_pod_labels)


def _of_service(name: str) -> Source:
    return Source(
        name,
        when=lambda raw: _traced(raw) and OWN_VALUES not in raw.labels,
        relabel=lambda raw: {"workload": raw.labels.get("workload", "")},
    )


def mean_time(spent: str, events: str) -> Derivation:
    """The rate of a timer's sum over that of its count. An interval without events has no mean."""

    def compute(signals: pl.DataFrame) -> pl.DataFrame:
        keys = ["trial", "entity", "time"]
        finished = signals.filter(pl.col("value") > 0, quantity=events).select(*keys, events="value")
        paired = signals.filter(quantity=spent).join(finished, on=keys, maintain_order="left")
        return paired.select(*keys, "interval_seconds", value=pl.col("value") / pl.col("events"))

    return Derivation((spent, events), compute)


def _percentile(rank: int) -> Metric:
    return define(
        f"service_latency_p{rank}_seconds",
        f"p{rank} latency",
        f"The time within which {rank}% of the requests to all of a workload's pods finished.",
        _of_service(f"app_latency_p{rank}"),
        _of_service(f"inference_latency_p{rank}"),
        adds="max",
    )


METRICS: tuple[Metric, ...] = (
    define(
        "pod_cpu_cores",
        "Pod CPU use",
        "CPU seconds used each second by the pod's containers.",
        *_cgroup("container_cpu_usage_seconds_total", "counter", ("pod_cpu_usage", "cpu_usage")),
    ),
    define(
        "pod_memory_bytes",
        "Pod memory",
        "The working set of the pod's containers.",
        *_cgroup("container_memory_working_set_bytes", "gauge", ("pod_memory_bytes", "memory_usage")),
    ),
    _pressure("cpu", "CPU"),
    _pressure("memory", "memory"),
    _pressure("io", "I/O"),
    define(
        "pod_throughput_per_second",
        "Pod throughput",
        "Requests that one pod finished each second.",
        _of_pod("pod_throughput"),
        *map(_own_values, ("app_throughput", "inference_throughput", "inference_total")),
        _requests(f"{_TIMER}_count"),
        _requests("nv_inference_request_success", pattern=False),
        _requests(r"(.*_)?inference(s|_requests)?_total", family=None),
        unit="requests/s",
    ),
    define(
        "pod_requests_in_flight",
        "Requests in flight",
        "Seconds of timed requests that finished each second, which is the mean number inside the timer.",
        _requests(f"{_TIMER}_sum"),
        _requests("nv_inference_request_duration_us", pattern=False, scale=1e-6),
        unit="requests",
    ),
    define(
        "pod_requests_within_per_second",
        "Requests within a latency",
        "A bucket of the latency histogram: requests per second that took at most `le` seconds.",
        _requests(f"{_TIMER}_bucket", keep=("le",)),
        unit="requests/s",
        bookkeeping=True,
    ),
    define(
        "pod_latency_seconds",
        "Mean latency",
        "The mean time of the requests that one pod finished, by the application's own timer.",
        _of_pod("pod_latency_avg"),
        _of_pod("inference_latency_avg"),
        adds="mean",
        derivation=mean_time("pod_requests_in_flight", "pod_throughput_per_second"),
    ),
    define(
        "service_latency_seconds",
        "Mean latency of all pods",
        "The mean time of a workload's requests, from a source that does not tell its pods apart.",
        *(
            Source(name, when=lambda raw: _traced(raw) and "pod" not in raw.labels)
            for name in ("pod_latency_avg", "inference_latency_avg")
        ),
        adds="mean",
    ),
    *map(_percentile, (50, 95, 99)),
    define(
        "service_throughput_per_second",
        "Throughput of all pods",
        "Requests that all of a workload's pods finished each second.",
        _of_service("app_throughput"),
        _of_service("inference_throughput"),
        unit="requests/s",
    ),
    define(
        "service_inferences_per_second",
        "Inferences of all pods",
        "The rate of a workload's inference counter, which pod traces call `inference_total`.",
        _of_service("inference_total"),
        unit="inferences/s",
    ),
)


def _within_rounding(percent: pl.Expr) -> pl.Expr:
    """A `rate()` of a full or an idle machine overshoots a little; anything further out stays invalid."""
    return pl.when(percent.is_between(-2, 102)).then(percent.clip(0, 100)).otherwise(percent)


def _share(name: str) -> tuple[Source, ...]:
    """From 0 to 1 whatever its name says, unless the reader found it to be in percent."""
    return (
        Source(name, 100, when=lambda raw: _traced(raw) and not raw.base_unit, convert=_within_rounding),
        Source(name, when=_traced),
    )


FEEDS: dict[str, tuple[Source, ...]] = {
    "gpu_utilization_percent": (Source("gpu_utilization", when=_traced),),
    "gpu_memory_used_bytes": tuple(
        Source(name, MEBIBYTE, when=_traced) for name in ("gpu_memory_used", "gpu_memory")
    ),
    "gpu_memory_total_bytes": (Source("gpu_memory_total", MEBIBYTE, when=_traced),),
    "gpu_power_watts": (Source("gpu_power_watts", when=_traced), Source("gpu_power", when=_traced)),
    "gpu_temperature_celsius": (Source("gpu_temperature", when=_traced),),
    "node_memory_available_bytes": (Source("node_memory_available_bytes", when=_traced),),
    "node_cpu_percent": _share("node_cpu_usage"),
    "node_memory_used_percent": _share("node_memory_used_percent"),
    **{f"node_{name}_pressure_percent": _share(f"node_psi_{name}") for name in ("cpu", "memory", "io")},
}
