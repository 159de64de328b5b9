"""Metrics of a model server: its tokens, its queue and its cache, from vLLM, TGI, Triton or a plain table."""

import re
from typing import Any

from telemetry_assets.catalogue.identity import kind_of
from telemetry_assets.catalogue.metric import VARYING, Metric, RawSeries, Source, define
from telemetry_assets.catalogue.pods import mean_time, server_labels


def _exported(name: str, scale: float = 1.0, **how: Any) -> Source:
    """A server gives one series per model and engine."""
    return Source(name, scale, relabel=server_labels, parts=(VARYING,), **how)


def _counted(name: str, scale: float = 1.0) -> Source:
    return _exported(name, scale, reading="counter")


def _is_column(raw: RawSeries) -> bool:
    return not (raw.format or "").startswith("prometheus") and kind_of(raw) in ("pod", "node")


def _column(pattern: str, scale: float = 1.0, **how: Any) -> Source:
    how = {"when": _is_column} | how
    return Source(pattern, scale, pattern=True, relabel=server_labels, keep=(VARYING,), **how)


def _timer(
    name: str, label: str, description: str, columns: str, families: dict[str, float]
) -> tuple[Metric, ...]:
    """A mean time, and the sum and count of the histogram that it is derived from."""
    spent, events = f"pod_{name}_sum_per_second", f"pod_{name}_count_per_second"
    mean = f"((mean|avg)_)?({columns})(_(mean|avg))?"
    return (
        define(
            spent,
            f"{label}, summed",
            f"The rate of the histogram's sum, from which `pod_{name}_seconds` is derived.",
            *(_counted(f"{family}_sum", scale) for family, scale in families.items()),
            unit="s/s",
            bookkeeping=True,
        ),
        define(
            events,
            f"{label}, counted",
            f"The rate of the histogram's count, from which `pod_{name}_seconds` is derived.",
            *(_counted(f"{family}_count") for family in families),
            bookkeeping=True,
        ),
        define(
            f"pod_{name}_seconds",
            label,
            description,
            _column(f"{mean}_(s|sec|seconds)"),
            _column(f"{mean}_ms", 1e-3),
            _column(mean, when=lambda raw: _is_column(raw) and raw.base_unit == "s"),
            adds="mean",
            derivation=mean_time(spent, events),
        ),
    )


_PER_SECOND = "(per_)?(s|sec|second)"
_LATENCY = r"((request|e2e|inference)_)?(latency|response_time)"
_TIME_UNIT = r"(_(s|sec|seconds|ms|us))?"
# A load test's columns, and the unit that each must be convertible to. They keep their names as signals,
# since only the pod analysis can tell whether they are one pod's or a whole service's.
LOAD_COLUMNS = {
    "pod_throughput_per_second": (
        rf"rps|qps|(requests?|reqs?|queries|inferences)_{_PER_SECOND}"
        rf"|(requests?_)?throughput(_(rps|qps|(reqs?_|requests_)?{_PER_SECOND}))?",
        None,
    ),
    "pod_latency_seconds": (rf"((mean|avg)_)?{_LATENCY}(_(mean|avg))?{_TIME_UNIT}", "s"),
    **{
        f"service_latency_{rank}_seconds": (rf"({rank}(_{_LATENCY})?|{_LATENCY}_{rank}){_TIME_UNIT}", "s")
        for rank in ("p50", "p95", "p99")
    },
}


def load_metric(column: str, base_unit: str | None) -> str | None:
    """The metric that a load test's column holds. A throughput that states a unit is of bytes or the like."""
    for metric, (pattern, base) in LOAD_COLUMNS.items():
        if base == base_unit and re.fullmatch(pattern, column, re.IGNORECASE):
            return metric
    return None


METRICS: tuple[Metric, ...] = (
    define(
        "pod_tokens_per_second",
        "Token throughput",
        "Tokens that one server generated each second.",
        _counted("vllm:generation_tokens_total"),
        _counted("tgi_request_generated_tokens_sum"),
        _column(f"((output|generated|generation)_)?(tokens|tok)_{_PER_SECOND}"),
        _column("(output|generated|generation)_tokens_total", reading="counter"),
        unit="tokens/s",
    ),
    define(
        "service_tokens_per_second",
        "Token throughput of all pods",
        "Tokens that all of a workload's servers generated each second.",
        unit="tokens/s",
    ),
    define(
        "pod_prompt_tokens_per_second",
        "Prompt throughput",
        "Tokens of prompts that one server took in each second.",
        _counted("vllm:prompt_tokens_total"),
        _counted("tgi_request_input_length_sum"),
        _column(f"(prompt|input)_(tokens|tok)_{_PER_SECOND}"),
        _column("(prompt|input)_tokens_total", reading="counter"),
        unit="tokens/s",
    ),
    *_timer(
        "time_to_first_token",
        "Time to first token",
        "The mean time from a request's arrival to its first token. TGI does not report it.",
        "ttft|time_to_first_token",
        {"vllm:time_to_first_token_seconds": 1, "nv_inference_first_response_histogram_ms": 1e-3},
    ),
    *_timer(
        "inter_token",
        "Inter-token latency",
        "The mean time from one generated token to the next.",
        "itl|tpot|inter_token(_latency)?|time_per_output_token",
        {
            "vllm:inter_token_latency_seconds": 1,
            "vllm:time_per_output_token_seconds": 1,
            "tgi_request_mean_time_per_token_duration": 1,
        },
    ),
    define(
        "pod_requests_waiting",
        "Queue length",
        "Requests that wait in one server's queue.",
        *map(
            _exported, ("vllm:num_requests_waiting", "tgi_queue_size", "nv_inference_pending_request_count")
        ),
        _column("(num_)?(requests_waiting|waiting_requests)"),
        _column("queue_(length|size|depth)", when=lambda raw: _is_column(raw) and kind_of(raw) == "pod"),
        unit="requests",
    ),
    define(
        "pod_requests_running",
        "Running requests",
        "Requests in the batch that one server is working on.",
        *map(_exported, ("vllm:num_requests_running", "tgi_batch_current_size")),
        _column("(num_)?(requests_running|running_requests)"),
        unit="requests",
    ),
    define(
        "pod_kv_cache_percent",
        "KV-cache use",
        "The share of one server's key-value cache that is in use.",
        # Despite their names, these run from 0 to 1.
        _exported("vllm:kv_cache_usage_perc", 100),
        _exported("vllm:gpu_cache_usage_perc", 100),
        _column("kv_cache(_(usage|use|used|util|utilization))?_(pct|percent)"),
        _column(
            "kv_cache(_(usage|use|util|utilization|share|ratio|fraction|perc))+", 100, maybe_percent=True
        ),
        high=100,
        adds="mean",
    ),
    define(
        "pod_preemptions_per_second",
        "Preemptions",
        "Running requests that one server put back in its queue each second, for lack of cache.",
        _counted("vllm:num_preemptions_total"),
        _column("(num_)?preemptions_total", reading="counter"),
    ),
)
