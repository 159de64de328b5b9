"""The tables of render timing."""

from telemetry_assets.analyses.render.totals import Render, phase_statistics
from telemetry_assets.analyses.render.what_if import WHAT_IF
from telemetry_assets.analyses.shared.base import Outputs
from telemetry_assets.schemas.table import HOST, METRIC, TRIAL, Table, flag, integer, moment, number, text

_PHASE = text("phase", "The phase, under the log's own name.")

RENDER_PHASES = Table(
    "render_phases",
    "How long each phase takes, and its part of all task time with nested phases counted once.",
    (
        TRIAL,
        _PHASE,
        text("inside", "The phase that it runs within; null for an outermost phase."),
        integer("tasks", "Tasks that have the phase."),
        number("mean_seconds", "Its mean length in a task. Repeats within one task are added up."),
        number("min_seconds", "Its shortest."),
        number("median_seconds", "Its median."),
        number("p99_seconds", "Its 99th percentile."),
        number("max_seconds", "Its longest."),
        number("own_seconds", "All the time during which it was the innermost running phase."),
        number("share", "`own_seconds` as a part of the trial's task time, 0 to 1."),
    ),
    key=("trial", "phase"),
)

RENDER_TASKS = Table(
    "render_tasks",
    "Each task with its host, tile, length, GPU means and GPU energy. A task that ran twice has two rows.",
    (
        TRIAL,
        text("job", "The job, where the log names one."),
        text("task", "The task."),
        HOST,
        integer("level", "The tile's zoom level."),
        integer("x", "The tile's column."),
        integer("y", "The tile's row."),
        moment("start", "The start of its first phase."),
        moment("stop", "The end of its last phase."),
        number("seconds", "Its length; null where the log lacks a phase that should enclose the others."),
        integer("gpu_readings", "GPU readings inside the task, of the metric that has the most."),
        number("mean_power_watts", "The mean of the power readings inside it, added over the host's GPUs."),
        number("mean_temperature_celsius", "The mean GPU temperature inside it."),
        number("mean_utilization_percent", "The mean GPU utilization inside it."),
        number("mean_memory_activity_percent", "The mean GPU memory activity inside it."),
        number(
            "joules",
            "GPU energy: mean power times length, shared among tasks that ran together on the host. "
            "Null unless readings cover the task.",
        ),
        number("gpu_idle_seconds", "Time inside it with the GPU idle; null unless readings cover the task."),
    ),
)

RENDER_HOSTS = Table(
    "render_hosts",
    "Each host's tasks, its speed with task difficulty removed, its idle time and its GPU means.",
    (
        TRIAL,
        HOST,
        integer("tasks", "Tasks that it ran."),
        number("mean_seconds", "Their mean length."),
        text("speed_group", "`fast` or `slow`; null if there is one group, or the host ran too few tasks."),
        number(
            "slowdown_percent",
            "How much longer it takes on equally hard tasks than the median host that is not slow.",
        ),
        number("slowdown_error_percent", "The standard error of `slowdown_percent`."),
        number("busy_seconds", "Time with at least one task running."),
        number("wait_seconds", "Time from the start of work on the farm to its first task."),
        number("gap_seconds", "Time between its tasks."),
        number("tail_seconds", "Time from its last task to the end of work on the farm."),
        number("mean_power_watts", "The mean of its power readings, for one GPU."),
        number("mean_temperature_celsius", "The mean of its GPU temperature readings."),
        number("mean_utilization_percent", "The mean of its GPU utilization readings."),
        number("mean_memory_activity_percent", "The mean of its GPU memory activity readings."),
    ),
    key=("trial", "host"),
)

RENDER_STALLS = Table(
    "render_stalls",
    "Moments at which one phase ran long on many hosts at once.",
    (
        TRIAL,
        text("phase", "The phase; null for the wait between tasks."),
        moment("start", "When the first long span began."),
        moment("last_start", "When the last long span began."),
        moment("stop", "When all had ended."),
        integer("spans", "Long spans."),
        integer("hosts", "Hosts that had one."),
        number("threshold_seconds", "The length above which a span counts as long."),
        number("usual_seconds", "The phase's median length."),
        number("mean_seconds", "The mean length of the long spans."),
        number("lost_seconds", "Host time beyond the usual, over all spans that began during the stall."),
    ),
)

RENDER_GPU_FITS = Table(
    "render_gpu_fits",
    "Distributions fitted to each GPU metric's readings, and how far each is from the data.",
    (
        METRIC,
        text("distribution", "The family."),
        text("parameters", "The fitted parameters, as a JSON object."),
        number(
            "ks_distance", "The largest gap between the fitted and the observed cumulative share, 0 to 1."
        ),
        number("ks_limit", "The largest gap that counts as a fit."),
        flag("fits", "Whether `ks_distance` is within `ks_limit`."),
        flag("best", "True on one row per metric. Where that row does not fit, none does."),
        integer("n", "Readings used."),
    ),
    key=("metric", "distribution"),
)

TABLES = (RENDER_PHASES, RENDER_TASKS, RENDER_HOSTS, RENDER_STALLS, RENDER_GPU_FITS, WHAT_IF)


def frames(work: Render) -> Outputs:
    fits = (row for metric, each in work.fits.items() for row in each.rows(metric))
    return {
        RENDER_PHASES.name: phase_statistics(work.log, "trial"),
        RENDER_TASKS.name: work.tasks,
        WHAT_IF.name: work.what_if,
        RENDER_HOSTS.name: work.hosts,
        RENDER_STALLS.name: work.stalls,
        RENDER_GPU_FITS.name: RENDER_GPU_FITS.from_rows(fits),
    }
