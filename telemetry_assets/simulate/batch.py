"""A Slurm cluster's accounting, as `sacct --parsable2` prints it, with one kind of waste planted per user.

The jobs go through a scheduler with EASY backfill, which shares no code with the replay that analyses them.
"""

import base64
import gzip
import heapq
import json
from collections import deque
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl

from telemetry_assets.errors import UsageError

# The user who has each kind of waste, by the code of its finding.
PLANTED = {
    "serial_jobs": "user01",
    "low_cpu_jobs": "user02",
    "idle_node_jobs": "user03",
    "excess_memory": "user04",
    "long_time_limits": "user05",
    "failed_jobs": "user06",
    "timed_out_jobs": "user07",
    "out_of_memory_jobs": "user08",
    "idle_gpu_jobs": "user09",
    "low_gpu_jobs": "user10",
}
BAD_NODE = "cpu0003"

_USERS, _GPU_USERS = 24, ("user09", "user10", "user11", "user12")
_CORES, _GIB_PER_CORE, _GPUS, _WATTS = 32, 4, 4, {"cpu": 420, "gpu": 1500}
_FIRST = 1_768_867_200  # 20 January 2026, so that the default history crosses a month's edge.
_LOAD, _BACKFILL_DEPTH = 0.88, 20


@dataclass(frozen=True)
class Truth:
    """`cpu_hours` are by user, and `mean_wait_seconds` is that of the CPU partition."""

    jobs: int
    cpu_hours: dict[str, float]
    mean_wait_seconds: float


def _schedule(jobs: pl.DataFrame, nodes: int) -> tuple[list[int], list[list[int]]]:
    """Each job's start and nodes. A job may pass the first in the queue if its limit cannot delay that one."""
    submit, seconds, limit, size = (jobs[name].to_list() for name in ("submit", "seconds", "limit", "nodes"))
    starts, placed = [0] * jobs.height, [[0]] * jobs.height
    free, arrived = deque(range(1, nodes + 1)), 0
    queue: deque[int] = deque()
    running: list[tuple[int, int]] = []

    def begin(job: int) -> None:
        starts[job], placed[job] = now, sorted(free.popleft() for _ in range(size[job]))
        heapq.heappush(running, (now + seconds[job], job))

    while arrived < jobs.height or queue:
        now = min([*submit[arrived : arrived + 1], *(end for end, _ in running[:1])])
        while running and running[0][0] <= now:
            free.extend(placed[heapq.heappop(running)[1]])
        while arrived < jobs.height and submit[arrived] <= now:
            queue.append(arrived)
            arrived += 1
        while queue and size[queue[0]] <= len(free):
            begin(queue.popleft())
        if queue and free:
            # Every running job frees a node, so the first in the queue can start once this many have ended.
            ends = heapq.nsmallest(
                size[queue[0]] - len(free), (starts[job] + limit[job] for _, job in running)
            )
            for job in list(islice(queue, 1, _BACKFILL_DEPTH)):
                if size[job] <= len(free) and now + limit[job] <= ends[-1]:
                    queue.remove(job)
                    begin(job)
    return starts, placed


def _workload(random: np.random.Generator, count: int, waste: bool) -> pl.DataFrame:
    def uniform(low: float, high: float) -> pl.Expr:
        return pl.lit(pl.Series(random.uniform(low, high, count)))

    def planted(code: str, share: float = 1.0) -> pl.Expr:
        return (pl.col("user") == PLANTED[code]) & (uniform(0, 1) < share * waste)

    jobs = pl.DataFrame(
        {
            "number": random.integers(1, _USERS + 1, count),
            "nodes": random.choice([1, 2, 4], count, p=[0.8, 0.14, 0.06]),
            "seconds": random.lognormal(np.log(6000), 0.7, count).clip(120, 80_000).astype(int),
        }
    ).with_columns(user=pl.format("user{}", pl.col("number").cast(pl.String).str.zfill(2)))
    gpu, seconds = pl.col("user").is_in(_GPU_USERS), pl.col("seconds")
    state = (
        pl.when(planted("failed_jobs", 0.5)).then(pl.lit("FAILED"))
        .when(planted("timed_out_jobs", 0.5)).then(pl.lit("TIMEOUT"))
        .when(planted("out_of_memory_jobs", 0.4)).then(pl.lit("OUT_OF_MEMORY"))
        .otherwise(pl.lit("COMPLETED"))
    )  # fmt: skip
    jobs = jobs.with_columns(
        state=state,
        partition=pl.when(gpu).then(pl.lit("gpu")).otherwise(pl.lit("cpu")),
        nodes=pl.when(gpu | planted("serial_jobs"))
        .then(1)
        .when(planted("idle_node_jobs"))
        .then(4)
        .otherwise("nodes"),
        busy=pl.when(planted("serial_jobs"))
        .then(uniform(0.93, 0.995) / _CORES)
        .when(planted("low_cpu_jobs"))
        .then(uniform(0.15, 0.4))
        .otherwise(uniform(0.85, 0.99)),
        one_node=planted("idle_node_jobs"),
        memory=pl.when(planted("excess_memory")).then(uniform(0.02, 0.08)).otherwise(uniform(0.5, 0.9)),
        gpu_use=pl.when(planted("idle_gpu_jobs"))
        .then(0)
        .when(planted("low_gpu_jobs"))
        .then(uniform(5, 18))
        .when(gpu)
        .then(uniform(65, 97))
        .round(1),
        limit=pl.when(planted("long_time_limits"))
        .then(259_200)
        .otherwise((seconds * uniform(1.1, 2.5) // 60 + 1) * 60),
    ).cast({"limit": pl.Int64})
    return jobs.with_columns(seconds=pl.when(pl.col("state") == "TIMEOUT").then("limit").otherwise(seconds))


def _run(
    jobs: pl.DataFrame, random: np.random.Generator, nodes: int, extra: int, span: float
) -> pl.DataFrame:
    """One partition's jobs, with their times and nodes."""
    submit = _FIRST + np.sort(random.uniform(0, span, jobs.height)).astype(int)
    jobs = jobs.with_columns(submit=submit)
    starts, placed = _schedule(jobs, nodes + extra)
    numbers = (
        pl.Series(placed, dtype=pl.List(pl.Int64))
        .list.eval(pl.element().cast(pl.String).str.zfill(4))
        .list.join(",")
    )
    listed = pl.when(pl.col("nodes") > 1).then("[" + pl.lit(numbers) + "]").otherwise(numbers)
    return jobs.with_columns(start=pl.Series(starts), node_list=pl.col("partition") + listed)


def _summary(
    nodes: int, seconds: int, busy: float, memory: float, gpu_use: float | None, one_node: bool
) -> str:
    """A Jobstats summary."""
    total = _CORES * _GIB_PER_CORE * 2**30
    hosts = {
        f"node{place}": {
            "cpus": _CORES,
            "total_time": 0 if one_node and place else int(busy * _CORES * seconds),
            "used_memory": round(memory * total),
            "total_memory": total,
            "gpu_utilization": {} if gpu_use is None else dict.fromkeys(map(str, range(_GPUS)), gpu_use),
        }
        for place in range(nodes)
    }
    summary = {"nodes": hosts, "total_time": seconds, "gpus": 0 if gpu_use is None else _GPUS}
    return "JS1:" + base64.b64encode(gzip.compress(json.dumps(summary).encode(), 1, mtime=0)).decode()


def _clock(seconds: pl.Expr) -> pl.Expr:
    whole = seconds.cast(pl.Int64)
    days = pl.when(whole >= 86_400).then(pl.format("{}-", whole // 86_400)).otherwise(pl.lit(""))
    return days + pl.from_epoch(whole).dt.strftime("%H:%M:%S")


def _sacct(jobs: pl.DataFrame, first_id: int) -> pl.DataFrame:
    """Each job, then its batch step and the step that runs its program."""
    nodes, seconds, gpu = pl.col("nodes"), pl.col("seconds"), pl.col("partition") == "gpu"
    working = pl.when("one_node").then(1).otherwise(nodes)
    summarized = jobs.select(gpu | pl.col("one_node")).to_series()
    facts = jobs.filter(summarized).select("nodes", "seconds", "busy", "memory", "gpu_use", "one_node")
    comments = pl.repeat(None, jobs.height, dtype=pl.String, eager=True)
    comments.scatter(
        summarized.arg_true(), pl.Series([_summary(*row) for row in facts.iter_rows()], dtype=pl.String)
    )
    times = {"Submit": pl.col("submit"), "Start": pl.col("start"), "End": pl.col("start") + seconds}
    cards = pl.when(gpu).then(pl.lit(f",gres/gpu={_GPUS}")).otherwise(pl.lit(""))
    rows = jobs.select(
        JobID=(pl.int_range(pl.len()) + first_id).cast(pl.String),
        Cluster=pl.lit("simulated"),
        User="user",
        Account=pl.format("project{}", pl.col("number") % 5 + 1),
        Partition="partition",
        State="state",
        **{name: pl.from_epoch(time).dt.strftime("%Y-%m-%dT%H:%M:%S") for name, time in times.items()},
        ElapsedRaw=seconds,
        Timelimit=_clock(pl.col("limit")),
        NNodes=nodes,
        AllocCPUS=nodes * _CORES,
        AllocTRES=pl.format(
            "cpu={}{},mem={}G,node={}", nodes * _CORES, cards, nodes * _CORES * _GIB_PER_CORE, nodes
        ),
        TotalCPU=_clock(pl.col("busy") * working * _CORES * seconds),
        TRESUsageInTot=pl.format(
            "mem={}K", (pl.col("memory") * nodes * _CORES * _GIB_PER_CORE * 2**20).cast(pl.Int64)
        ),
        ConsumedEnergyRaw=nodes * seconds * pl.col("partition").replace_strict(_WATTS),
        NodeList="node_list",
        AdminComment=comments,
        JobName=pl.format("case{}", pl.col("number")),
    ).with_row_index("order")
    step = rows.with_columns(
        pl.lit(None, pl.String).alias(name) for name in ("User", "Partition", "Timelimit", "AdminComment")
    )
    batch = {"JobName": "batch", "TotalCPU": "00:00.412", "TRESUsageInTot": "mem=9120K", "NNodes": 1}
    parts = [
        rows.with_columns(TRESUsageInTot=None),
        step.with_columns(pl.col("JobID") + ".batch", **{name: pl.lit(cell) for name, cell in batch.items()}),
        step.with_columns(pl.col("JobID") + ".0"),
    ]
    return pl.concat(parts, how="vertical_relaxed").sort("order", maintain_order=True).drop("order")


def write(
    folder: Path,
    *,
    seed: Annotated[int, "Seed of the random numbers."] = 0,
    jobs: Annotated[int, "Jobs. More of them make a longer history."] = 3000,
    nodes: Annotated[int, "Nodes of the CPU partition, which the jobs keep nearly full."] = 24,
    extra_nodes: Annotated[int, "Further CPU nodes for the same jobs, to test the what-if replay."] = 0,
    waste: Annotated[bool, "Plant the waste and a bad node; without it, every job is efficient."] = True,
) -> Truth:
    """A Slurm cluster's accounting, with ten kinds of waste, a bad node and a queue."""
    if jobs < 1 or nodes < 4 or extra_nodes < 0:
        raise UsageError("--jobs must be at least 1, --nodes at least 4 and --extra-nodes at least 0.")
    random = np.random.default_rng(seed)
    workload = _workload(random, jobs, waste)
    cpu, gpu = (workload.filter(partition=name) for name in ("cpu", "gpu"))
    span = max(1.0, float((cpu["nodes"] * cpu["seconds"]).sum()) / nodes / _LOAD)
    gpu_nodes = 1 + int(float(gpu["seconds"].sum()) / span / 0.6)
    cpu, gpu = _run(cpu, random, nodes, extra_nodes, span), _run(gpu, random, gpu_nodes, 0, span)
    broken = (pl.col("node_list") == BAD_NODE) & pl.lit(pl.Series(random.random(cpu.height) < 0.6 * waste))
    cpu = cpu.with_columns(state=pl.when(broken).then(pl.lit("FAILED")).otherwise("state"))
    history = pl.concat([cpu, gpu]).sort("submit", maintain_order=True)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "sacct.txt").open("wb") as file:
        for first in range(0, jobs, 100_000):
            rows = _sacct(history.slice(first, 100_000), 100_001 + first)
            rows.write_csv(file, separator="|", include_header=not first, quote_style="never")
    prices = 'price_per_kwh = 0.25\ncarbon_grams_per_kwh = 350\ncurrency = "EUR"\npue = 1.3\n'
    (folder / "experiment.toml").write_text(f'simulated = true\ntimezone = "UTC"\n\n[energy]\n{prices}')
    hours = history.group_by("user").agg((pl.col("nodes") * _CORES * pl.col("seconds")).sum() / 3600)
    return Truth(
        jobs, dict(hours.iter_rows()), cpu.select((pl.col("start") - pl.col("submit")).mean()).item() or 0
    )
