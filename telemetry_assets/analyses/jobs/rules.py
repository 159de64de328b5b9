"""The kinds of waste: which jobs have each, how many hours it costs, and what to change in the job script."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from telemetry_assets.analyses.jobs.tables import GIB, HOUR, TIB, WASTE
from telemetry_assets.analyses.jobs.totals import UNUSED_CPU_HOURS, UNUSED_GPU_HOURS
from telemetry_assets.settings.jobs import JobSettings
from telemetry_assets.words import count, duration, figure

Job = Mapping[str, Any]

CPU_HOURS, GPU_HOURS, TIB_HOURS = "CPU-hours", "GPU-hours", "TiB-hours"
HELD = {
    CPU_HOURS: pl.col("cpu_hours"),
    GPU_HOURS: pl.col("gpu_hours"),
    TIB_HOURS: pl.col("memory_bytes") / TIB * pl.col("seconds") / HOUR,
}
# The rule whose hours were only asked for, and never held.
RESERVED = "long_time_limits"
FAILED = ("FAILED", "NODE_FAIL", "BOOT_FAIL")
# What a new request leaves above the use that was seen.
MARGIN = 1.25
BUSY_CORES = pl.col("cpus") * pl.col("cpu_percent") / 100

_SERIAL_CORES = (0.85, 1.000001)
_SCHEDULERS_OWN = ("steps", "accounting")
_LINES = {
    "nodes": ("--nodes={}", "-l nodes={}"),
    "gpus": ("--gpus={}", "-l ngpus={}"),
    "memory": ("--mem={}G", "-l mem={}gb"),
    "time": ("--time={}", "-l walltime={}"),
}


@dataclass(frozen=True)
class Rule:
    """`did` completes "12 jobs ...", and `fault` "no sign of ...". `judged` marks the jobs in which it would show."""

    code: str
    fault: str
    did: str
    judged: pl.Expr
    applies: pl.Expr
    hours: pl.Expr
    unit: str
    advice: Callable[[Job], str]
    efficiency: bool = True

    def long_enough(self, settings: JobSettings) -> pl.Expr:
        return pl.col("seconds") >= settings.min_length if self.efficiency else pl.lit(True)

    def says(self, jobs: int, which: str = "") -> str:
        return f"{count(jobs, 'job')}{which} {self.did if jobs > 1 else self.did.replace('their', 'its')}"


def _line(job: Job, resource: str, value: object) -> str:
    slurm, pbs = _LINES[resource]
    return f"`#PBS {pbs.format(value)}`" if job["scheduler"] == "pbs" else f"`#SBATCH {slurm.format(value)}`"


def _cores(job: Job, number: int) -> str:
    if job["scheduler"] == "pbs":
        return f"`#PBS -l nodes=1:ppn={number}` (in PBS Pro, `ncpus={number}`)"
    return f"`#SBATCH {'--nodes=1 ' * ((job['nodes'] or 1) > 1)}--ntasks=1 --cpus-per-task={number}`"


def _idle_gpus(job: Job) -> str:
    idle = job["idle_gpus"] or job["gpus"]
    if idle < job["gpus"]:
        return f"It left {idle:g} of {job['gpus']:g} GPUs at 0%: ask for {_line(job, 'gpus', int(job['gpus'] - idle))}."
    return "It never used a GPU: check that the code is built for one, or delete the line that asks for GPUs."


def _low_gpu(job: Job) -> str:
    fewer = f", or try {_line(job, 'gpus', 1)}" if job["gpus"] > 1 else ", or use a smaller or shared card"
    return f"Its GPU utilization was {figure(job['gpu_percent'], 2)}%: load data faster, use larger batches{fewer}."


def _idle_nodes(job: Job) -> str:
    return (
        f"It left {job['idle_nodes']} of {job['nodes']} nodes idle: start the program on all of them, with srun or "
        f"mpirun, or ask for {_line(job, 'nodes', job['nodes'] - job['idle_nodes'])}."
    )


def _low_cpu(job: Job) -> str:
    busy = job["cpus"] * job["cpu_percent"] / 100
    seen = f"It kept {figure(busy, 2)} of {job['cpus']:g} CPUs busy"
    if busy < _SERIAL_CORES[0]:
        fewer = f", and until then ask for {_cores(job, 1)}" if job["cpus"] > 1 else ""
        return f"{seen}: find out what it waits for, such as files or input{fewer}."
    enough = min(math.ceil(busy * MARGIN), math.ceil(job["cpus"]) - 1)
    if (job["nodes"] or 1) > 1:
        nodes = min(math.ceil(job["nodes"] * enough / job["cpus"]), job["nodes"] - 1)
        unseen = " The scheduler does not count processes that are started by ssh." * (
            job["usage_source"] in _SCHEDULERS_OWN
        )
        return f"{seen}: check that it runs on all its nodes, or try {_line(job, 'nodes', nodes)}.{unseen}"
    return f"{seen} on average: raise its threads or ranks, or try {_cores(job, enough)}."


def _memory_per_node(job: Job, size: float) -> str:
    """Slurm's --mem is per node, and PBS's is for the whole job."""
    pbs = job["scheduler"] == "pbs"
    line = _line(job, "memory", max(1, math.ceil(size / (1 if pbs else job["nodes"] or 1) / GIB)))
    if pbs:
        return f"{line} (or `vmem`, if the script sets that)"
    return f"{line}, which is per node" if (job["nodes"] or 1) > 1 else line


def _less_memory(job: Job) -> str:
    needed, held = job["needed_memory_bytes"], job["memory_bytes"]
    line = _memory_per_node(job, needed * MARGIN)
    return f"It needed {figure(needed / GIB)} of {figure(held / GIB)} GiB: ask for {line}."


def _more_memory(job: Job) -> str:
    if not (held := job["memory_bytes"]):
        return "It ran out of memory: ask for more."
    return f"It ran out of its {figure(held / GIB)} GiB: try {_memory_per_node(job, 2 * held)}."


def _time(job: Job) -> str:
    hours = math.ceil(2 * job["seconds"] / HOUR)
    return (
        f"It took {duration(job['seconds'])} of {duration(job['time_limit_seconds'])}: "
        f"{_line(job, 'time', f'{hours}:00:00')} lets the scheduler fit it into a gap."
    )


def _timeout(job: Job) -> str:
    option = "walltime" if job["scheduler"] == "pbs" else "--time"
    return (
        f"It was stopped after {duration(job['seconds'])}: unless it restarts from checkpoints, add them or raise "
        f"`{option}`."
    )


def _failure(job: Job) -> str:
    if job["state"] != "FAILED":
        return "Its node failed: save checkpoints, so that it can go on from the last one."
    return f"It failed after {duration(job['seconds'])}: read its error output, and test one short job before many."


def rules(settings: JobSettings) -> tuple[Rule, ...]:
    """A job's CPUs count under one rule at most, and so do its GPUs."""
    state, cpus, gpus, gpu = pl.col("state"), pl.col("cpus"), pl.col("gpus"), pl.col("gpu_percent")
    lost = state.is_in((*FAILED, "TIMEOUT", "OUT_OF_MEMORY")).fill_null(False)
    # Slurm misses the CPU time of processes that it kills. A GPU job's CPUs are there to feed its cards.
    killed = state.is_in(("CANCELLED", "TIMEOUT", "PREEMPTED", "REQUEUED", "NODE_FAIL", "OUT_OF_MEMORY"))
    undercounted = killed & (pl.col("scheduler") == "slurm") & pl.col("usage_source").is_in(_SCHEDULERS_OWN)
    cpu_job = ~undercounted.fill_null(False) & (gpus.fill_null(0) == 0)
    idle_nodes = pl.col("idle_nodes").is_between(1, pl.col("nodes") - 1) & (gpus.fill_null(0) == 0)
    cpu_job &= ~idle_nodes.fill_null(False)
    serial = (cpus > 1) & BUSY_CORES.is_between(*_SERIAL_CORES)
    idle_gpus = pl.when(pl.col("idle_gpus") > 0).then("idle_gpus").when(gpu == 0).then(gpus).otherwise(0)
    memory, needed = pl.col("memory_bytes"), pl.col("needed_memory_bytes")
    finished = (state == "COMPLETED") | state.is_null()
    cpu_hours, hours = pl.col("cpu_hours"), pl.col("seconds") / HOUR
    cpu_known = cpu_job & pl.col("cpu_percent").is_not_null()
    memory_known = ~lost & ~pl.col("exclusive").fill_null(False) & (needed / memory).is_not_null()
    ended = ~state.is_in(("RUNNING", "PENDING", "SUSPENDED"))
    # A source other than a scheduler may call a job failed, whatever stopped it.
    cause_known = ended & (pl.col("scheduler").is_not_null() | ~state.is_in(FAILED).any())
    return (
        Rule(
            "idle_gpu_jobs",
            "idle GPUs in jobs",
            "held GPUs that stayed at 0%",
            gpu.is_not_null(),
            idle_gpus > 0,
            idle_gpus * hours,
            GPU_HOURS,
            _idle_gpus,
        ),
        Rule(
            "low_gpu_jobs",
            "barely used GPUs",
            f"used their GPUs under {settings.low_gpu_percent:g}% of the time",
            gpu.is_not_null(),
            (idle_gpus == 0) & (gpu < settings.low_gpu_percent),
            UNUSED_GPU_HOURS,
            GPU_HOURS,
            _low_gpu,
        ),
        Rule(
            "idle_node_jobs",
            "idle nodes in jobs",
            "left some of their nodes idle",
            pl.col("idle_nodes").is_not_null() & (gpus.fill_null(0) == 0),
            idle_nodes,
            cpu_hours * pl.col("idle_nodes") / pl.col("nodes"),
            CPU_HOURS,
            _idle_nodes,
        ),
        Rule(
            "serial_jobs",
            "serial code on many cores",
            "ran serial code on several cores",
            cpu_known,
            cpu_job & serial,
            (cpus - 1) * hours,
            CPU_HOURS,
            lambda job: f"It kept one of {job['cpus']:g} CPUs busy: ask for {_cores(job, 1)}.",
        ),
        Rule(
            "low_cpu_jobs",
            "low CPU use",
            f"used under {settings.low_cpu_percent:g}% of their CPU time",
            cpu_known,
            cpu_job & ~serial & (pl.col("cpu_percent") < settings.low_cpu_percent),
            UNUSED_CPU_HOURS,
            CPU_HOURS,
            _low_cpu,
        ),
        Rule(
            "excess_memory",
            "too much memory",
            f"needed at most {settings.low_memory_percent:g}% of their memory",
            memory_known,
            memory_known
            & (100 * needed <= settings.low_memory_percent * memory)
            & (memory - needed * MARGIN > GIB * pl.col("nodes").fill_null(1)),
            HELD[TIB_HOURS] * (1 - needed / memory),
            TIB_HOURS,
            _less_memory,
        ),
        Rule(
            RESERVED,
            "time limits far too long",
            f"completed within {settings.low_time_percent:g}% of their time limit",
            finished & pl.col("time_limit_percent").is_not_null(),
            finished
            & (pl.col("time_limit_percent") <= settings.low_time_percent)
            & (pl.col("time_limit_seconds") > 2 * (pl.col("seconds") + HOUR)),
            cpus * (pl.col("time_limit_seconds") / HOUR - hours),
            CPU_HOURS,
            _time,
        ),
        Rule(
            "failed_jobs",
            "failed jobs",
            "failed",
            ended,
            state.is_in(FAILED),
            cpu_hours,
            CPU_HOURS,
            _failure,
            False,
        ),
        Rule(
            "timed_out_jobs",
            "timeouts",
            "ran into their time limit",
            cause_known,
            state == "TIMEOUT",
            cpu_hours,
            CPU_HOURS,
            _timeout,
            False,
        ),
        Rule(
            "out_of_memory_jobs",
            "jobs out of memory",
            "ran out of memory",
            cause_known,
            state == "OUT_OF_MEMORY",
            cpu_hours,
            CPU_HOURS,
            _more_memory,
            False,
        ),
    )


def advice_for(job: pl.DataFrame, settings: JobSettings) -> Iterator[str]:
    """What to change in one job, however short it was."""
    for rule in rules(settings):
        if job.select(rule.applies).item():
            yield rule.advice(job.row(0, named=True))


def waste_table(jobs: pl.DataFrame, settings: JobSettings) -> pl.DataFrame:
    """`job_waste`, with each kind's users from the most hours down."""
    numbered, rows = jobs.lazy().with_row_index("row"), []
    for rule in rules(settings):
        users = (
            numbered.filter(rule.applies & rule.long_enough(settings))
            .select("row", "user", hours=rule.hours)
            .group_by("user")
            .agg(
                jobs=pl.len(),
                hours=pl.when(pl.col("hours").count() > 0).then(pl.sum("hours")),
                row=pl.col("row").get(pl.col("hours").fill_null(0).arg_max()),
            )
            .sort("hours", "jobs", "user", descending=[True, True, False], nulls_last=True)
            .collect()
        )
        for user, job in zip(
            users.iter_rows(named=True), jobs[users["row"]].iter_rows(named=True), strict=True
        ):
            example = {"example": job["job"] or job["name"], "advice": rule.advice(job)}
            rows.append(
                {name: user[name] for name in ("user", "jobs", "hours")}
                | {"code": rule.code, "unit": rule.unit}
                | example
            )
    return WASTE.from_rows(rows)
