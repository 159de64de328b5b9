"""The summary of a job's use that Jobstats leaves in Slurm's AdminComment."""

import binascii
import zlib

import msgspec
import polars as pl

_MAX_BYTES = 2**24
_GZIP = 31
# A node whose CPUs are busy for less than this share of the time only runs the job's daemons.
IDLE_NODE_SHARE = 0.001
_SCHEMA = dict.fromkeys(("cpu_share", "memory_share", "memory", "gpus", "gpu_percent"), pl.Float64) | {
    "idle_gpus": pl.Int64,
    "idle_nodes": pl.Int64,
}


class _Node(msgspec.Struct):
    cpus: float = 0
    total_time: float | None = None
    used_memory: float | None = None
    total_memory: float = 0
    gpu_utilization: dict[str, float | None] = {}


class _Summary(msgspec.Struct):
    nodes: dict[str, _Node]
    total_time: float
    gpus: bool | int = False


_DECODER = msgspec.json.Decoder(_Summary)


def _figures(comment: str) -> tuple[float | None, ...]:
    try:
        packed = binascii.a2b_base64(comment.removeprefix("JS1:"))
        summary = _DECODER.decode(zlib.decompressobj(_GZIP).decompress(packed, _MAX_BYTES))
    except (ValueError, zlib.error, msgspec.DecodeError):
        return (None,) * len(_SCHEMA)
    cpu_used = cpu_held = memory_used = memory_held = 0.0
    idle_nodes: int | None = None
    cards: list[float] = []
    for node in summary.nodes.values():
        if node.total_time is not None:
            held = node.cpus * summary.total_time
            cpu_used, cpu_held = cpu_used + node.total_time, cpu_held + held
            idle_nodes = (idle_nodes or 0) + (node.total_time < IDLE_NODE_SHARE * held)
        if node.used_memory is not None:
            memory_used, memory_held = memory_used + node.used_memory, memory_held + node.total_memory
        if node.gpu_utilization:
            cards += [use for use in node.gpu_utilization.values() if use is not None]
    return (
        cpu_used / cpu_held if cpu_held > 0 else None,
        memory_used / memory_held if memory_held > 0 else None,
        memory_held or None,
        len(cards) or None if summary.gpus is True else int(summary.gpus),
        sum(cards) / len(cards) if cards else None,
        cards.count(0) if cards else None,
        idle_nodes,
    )


def with_summaries(jobs: pl.DataFrame, comments: pl.Series) -> pl.DataFrame:
    """Jobstats reads a job's cgroups, so it sees processes that Slurm's own figures miss, and it wins."""
    packed = comments.str.starts_with("JS1:H4").fill_null(False)
    if not packed.any():
        return jobs
    figures = pl.DataFrame(map(_figures, comments.filter(packed).to_list()), _SCHEMA, orient="row")
    seen = figures.select(pl.all().gather(pl.select(pl.when(packed).then(packed.cum_sum() - 1)).to_series()))
    memory = pl.col("memory_bytes").fill_null(seen["memory"])
    used_memory = memory * seen["memory_share"]
    return jobs.with_columns(
        seen["idle_gpus"],
        seen["idle_nodes"],
        gpus=pl.when(pl.col("gpus") > 0).then("gpus").otherwise(pl.coalesce(seen["gpus"], "gpus")),
        gpu_percent=pl.coalesce(seen["gpu_percent"], "gpu_percent"),
        used_cpu_seconds=pl.coalesce(
            pl.col("cpus") * pl.col("seconds") * seen["cpu_share"], "used_cpu_seconds"
        ),
        memory_bytes=memory,
        used_memory_bytes=pl.coalesce(used_memory, "used_memory_bytes"),
        needed_memory_bytes=pl.coalesce(used_memory, "needed_memory_bytes"),
        usage_source=pl.when(seen["cpu_share"].is_not_null())
        .then(pl.lit("jobstats"))
        .otherwise("usage_source"),
    )
