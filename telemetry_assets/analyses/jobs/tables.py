"""The tables of batch jobs."""

from typing import TYPE_CHECKING

from telemetry_assets.analyses.shared.base import Outputs
from telemetry_assets.schemas.jobs import JOB_COLUMNS
from telemetry_assets.schemas.table import Table, integer, number, text

if TYPE_CHECKING:
    from telemetry_assets.analyses.jobs.totals import Batch

HOUR, GIB, TIB, JOULES_PER_KWH = 3600, 2**30, 2**40, 3.6e6

_BATCH = 100_000
_PLACE = (text("cluster", "The cluster."), text("partition", "The partition or queue."))
_HOURS = (number("cpu_hours", "CPUs held times hours."), number("gpu_hours", "GPUs held times hours."))
_WAITS = (
    number("median_wait_seconds", "The median time from submit to start."),
    number("p90_wait_seconds", "Its 90th percentile."),
)

JOBS = Table(
    "jobs",
    "Each attempt of a batch job: what it held, what it used, how long it waited, and its energy.",
    (
        *JOB_COLUMNS,
        number("wait_seconds", "The time from submit to start."),
        *_HOURS,
        number("used_cpu_hours", "The CPU time that it used; null while it runs, unless series give it."),
        number("cpu_percent", "`used_cpu_hours` as a share of `cpu_hours`."),
        number("memory_percent", "The most memory that it used, as a share of what it held."),
        number("time_limit_percent", "Its length as a share of its limit, once it has ended."),
        number("kwh", "Its energy, without the site's PUE."),
        text(
            "energy_source",
            "`meters`; `scheduler`; `partial meters`, which cover under 90% of it; or an `estimate`.",
        ),
        number("flop_per_byte", "Its arithmetic intensity."),
        text("performance_class", "`memory_bound`, `under_loaded` or `normal`, for a job with whole nodes."),
        text("slowest_node", "The node with the lowest FLOP rate, in a job on at least four."),
        number("slowest_node_percent", "That rate as a share of the median node's."),
    ),
)

USAGE = Table(
    "job_usage",
    "Use and waste by user, account and partition. Each dimension's rows add up to the whole.",
    (
        text("dimension", "`user`, `account` or `partition`."),
        text("name", "Which one; null for the jobs that name none."),
        integer("jobs", "Rows of `jobs`."),
        *_HOURS,
        number("unused_cpu_hours", "Held and not used, in the jobs whose use is known."),
        number("unused_gpu_hours", "GPU-hours times the share of time that the cards were idle."),
        number("cpu_percent", "CPU time used over CPU time held, in the jobs whose use is known."),
        number("memory_percent", "Peak memory over memory held, weighted by hours."),
        number("gpu_percent", "GPU utilization, weighted by GPU-hours."),
        number("time_limit_percent", "Time run over time asked for."),
        number("kwh", "Energy, without the site's PUE."),
        number("estimated_kwh", "The part of it that is an estimate."),
    ),
    key=("dimension", "name"),
)

WASTE = Table(
    "job_waste",
    "What each user lost to each kind of waste. It lists every user, also those too small for a finding.",
    (
        text("code", "The kind, as in `findings`."),
        text("user", "The user."),
        integer("jobs", "Their jobs of that kind."),
        number("hours", "What those wasted, in `unit`."),
        text("unit", "CPU-hours, GPU-hours or TiB-hours."),
        text("example", "The job that wasted the most."),
        text("advice", "What to change in that job."),
    ),
)

WAITS = Table(
    "job_waits",
    "How long jobs waited, by partition and size.",
    (
        *_PLACE,
        text("size", "The class of jobs, by their GPUs or else their CPUs."),
        integer("jobs", "Those that started."),
        *_WAITS,
        number(
            "full_percent",
            "The share of their waiting during which the partition was full; null with too few jobs to tell.",
        ),
    ),
)

WHAT_IF = Table(
    "job_what_if",
    "The waits in a replay of a partition's latest jobs. They are null where the replay misses the real ones.",
    (
        *_PLACE,
        text("scenario", "`real`, `replayed` with no change, or the change."),
        integer("jobs", "The jobs replayed."),
        *_WAITS,
        number("mean_wait_seconds", "Their mean."),
        number("error_percent", "With no change, the replay's errors in the waits over the real waits' sum."),
    ),
)

TABLES = (JOBS, USAGE, WASTE, WAITS, WHAT_IF)


def frames(batch: "Batch") -> Outputs:
    return {
        JOBS.name: batch.jobs.iter_slices(_BATCH),
        USAGE.name: batch.usage,
        WASTE.name: batch.waste,
        WAITS.name: batch.waits,
        WHAT_IF.name: batch.what_if,
    }
