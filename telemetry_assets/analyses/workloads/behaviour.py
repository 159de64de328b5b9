"""Measures each trial's traits from its threads' readings. ZeroSum's own thread is left out."""

import polars as pl

from telemetry_assets.analyses.shared.features import KEY, entity_labels
from telemetry_assets.storage.experiment import Experiment

QUANTITIES = {
    "lwp_user_percent": "user",
    "lwp_system_percent": "system",
    "lwp_run_delay_percent": "delay",
    "lwp_minor_faults_per_second": "faults",
    "lwp_voluntary_switches_per_second": "waits",
    "lwp_forced_switches_per_second": "forced",
    "lwp_running_percent": "running",
    "lwp_disk_wait_percent": "disk",
    "lwp_jvm_futile_wakeups_per_second": "rechecks",
    "lwp_jvm_contended_locks_per_second": "acquired",
}
# The first quarter holds start-up, and the last shows how the program ended up.
QUARTER = 0.25
# In a trial this long the last step is left out of the ending: a kill or an exit wakes every thread.
STEPS_WITH_SHUTDOWN = 6
# A thread that is ready to run this much of the time is as busy as its machine lets it be.
ALWAYS_READY = 0.85
# A worker has this much of the busiest thread's CPU time, or half as much in the trial's second half.
WORKER_SHARE = 0.08
# An interpreter or a runtime takes up to this much CPU time to start, which is no share of the work.
START_UP_SECONDS = 0.5
# A thread that sleeps again within a millisecond feeds a pipe or a timer.
MIN_BURST_SECONDS = 0.001
# Threads with this much of the most CPU time tell whether the program still moves.
LEADING_SHARE = 0.25
# Faults per CPU second below which they explain no kernel time, and from which they explain all, huge pages too.
FEW_FAULTS, MANY_FAULTS = 200, 2_000
# Waits per CPU second from which kernel time is put down to I/O instead, in part and then wholly.
FEW_WAITS, MANY_WAITS = 500, 2_000
# Under this share of a CPU, a program's ticks are too few to divide.
MIN_CPU_SHARE = 0.05
# A JVM tries a blocked monitor four times within the first of these spans, and then once in each of the second.
RECHECK_BURST_SECONDS, RECHECK_SECONDS = 0.6, 1.0


CPU = (pl.col("user") + pl.col("system").fill_null(0)) / 100
# ZeroSum has no run delay, but a running thread that is pre-empted more often than it waits has some.
_CROWDED_OUT = (pl.col("running") > 0) & (pl.col("forced") > 10 * pl.col("waits") + 20 * CPU)
READY = pl.coalesce(CPU + pl.col("delay") / 100, pl.when(_CROWDED_OUT).then(1.0), CPU).clip(
    0, pl.max_horizontal(CPU, 1)
)
_LENGTH = (pl.col("stop") - pl.col("start")).dt.total_seconds(fractional=True)
_MOVED = pl.any_horizontal(pl.col("user", "system", "waits", "faults") > 0)


def thread_series(experiment: Experiment) -> pl.DataFrame:
    """The threads' signals, in the trials that have their CPU times."""
    roles = experiment.scan("lwp_features").select(*KEY, "role", "rank").collect()
    labels = entity_labels(experiment, "lwp", "pid").join(roles, on=KEY).drop("host")
    series = experiment.find(*QUANTITIES).join(labels, on=("trial", "entity"), maintain_order="left")
    series = series.filter(pl.col("role").ne_missing("monitor"))
    return series.join(series.filter(quantity="lwp_user_percent"), on="trial", how="semi")


def trial_behaviour(experiment: Experiment) -> pl.DataFrame:
    """One row per trial with thread CPU times: its traits, and the facts that a diagnosis quotes."""
    series = thread_series(experiment)
    if series.is_empty():
        return pl.DataFrame(schema={"trial": pl.String, "steps": pl.Int64})
    windows = trial_windows(series)
    threads = pl.concat(
        _threads(thread_steps(experiment, batch), windows) for batch in experiment.batches(series)
    )
    threads = (
        threads.join(_owners(series), on=("trial", "entity"))
        .join(windows, on="trial")
        .sort("trial", "entity")
    )
    return _trials(threads).join(windows.select("trial", "steps", "seconds"), on="trial").sort("trial")


def stretch_behaviour(experiment: Experiment, series: pl.DataFrame, stretches: pl.DataFrame) -> pl.DataFrame:
    """The same by `stretch`, each measured as if it were a trial. It `resumes` if one of its threads moves later."""
    windows = _windows(stretches.with_columns(trial="stretch"))
    bounds, parts = stretches.select("trial", "stretch", "stop").sort("stop"), []
    for batch in experiment.batches(series):
        steps = (
            thread_steps(experiment, batch)
            .sort("time")
            .with_columns(last_move=pl.col("time").filter(_MOVED).max().over("trial", "entity"))
            .join_asof(
                bounds,
                left_on="time",
                right_on="stop",
                by="trial",
                strategy="forward",
                check_sortedness=False,
            )
        )
        threads = (
            steps.group_by("trial", "stretch", "entity")
            .agg(resumes=(pl.col("last_move") > pl.col("stop")).any())
            .join(_owners(batch), on=("trial", "entity"))
            .drop("trial")
            .rename({"stretch": "trial"})
        )
        parts.append(
            _threads(steps.with_columns(trial="stretch"), windows).join(threads, on=("trial", "entity"))
        )
    threads = pl.concat(parts).join(windows, on="trial").sort("trial", "entity")
    return (
        _trials(threads)
        .join(threads.group_by("trial").agg(pl.any("resumes")), on="trial")
        .rename({"trial": "stretch"})
    )


def _owners(series: pl.DataFrame) -> pl.DataFrame:
    return series.select("trial", "entity", "role", process=pl.struct("host", "rank", "pid")).unique()


def trial_windows(series: pl.DataFrame) -> pl.DataFrame:
    processes = (
        series.filter(quantity="lwp_user_percent")
        .group_by("trial", "host", "rank", "pid")
        .agg(pl.min("start"), pl.max("stop"), period=pl.max("cadence_seconds"))
    )
    trials = processes.group_by("trial").agg(
        pl.min("start"),
        pl.max("stop"),
        pl.median("period"),
        steps=(_LENGTH / pl.col("period")).median().round(),
    )
    return _windows(trials)


def _windows(trials: pl.DataFrame) -> pl.DataFrame:
    """Each trial's start, and the seconds after it at which its steady and late parts begin and end."""
    seconds, period, steps = pl.col("seconds"), pl.col("period"), pl.col("steps")
    end = seconds - period * (steps >= STEPS_WITH_SHUTDOWN)
    late = period * (QUARTER * seconds / period).round().clip(2)
    return trials.with_columns(seconds=_LENGTH).select(
        "trial",
        "start",
        "seconds",
        "period",
        steps.cast(pl.Int64),
        steady=QUARTER * seconds,
        late=(end - late).clip(0),
        end=end,
    )


def thread_steps(experiment: Experiment, series: pl.DataFrame) -> pl.DataFrame:
    """One row per thread and step, with a column for each quantity."""
    readings = experiment.readings(series, "trial", "entity", "quantity")
    only = {
        name: pl.when(pl.col("quantity") == quantity).then("value") for quantity, name in QUANTITIES.items()
    }
    steps = readings.with_columns(**only).group_by("trial", "entity", "time")
    return steps.agg(pl.col(*only).max(), length=pl.max("interval_seconds")).drop_nulls(["length", "user"])


def _total(amount: pl.Expr) -> pl.Expr:
    """A sum that is null, not zero, where nothing was read."""
    return pl.when(amount.count() > 0).then(amount.sum())


def _deadlocked_since() -> pl.Expr:
    """When a JVM's last wait for monitors began, if two or more are still waited for and none was won since."""
    length, at, rechecks = pl.col("length"), pl.col("at"), pl.col("rechecks")
    last_won = at.filter(pl.col("acquired") > 0).max().fill_null(0)
    tried = at.filter((rechecks > 0) & (at > last_won))
    settled = at - length >= tried.min() + RECHECK_BURST_SECONDS
    most_of_one = (length * settled).sum() / RECHECK_SECONDS + 1
    several = (rechecks * length * settled).sum().round() > most_of_one.ceil()
    return pl.when(several & (tried.max() >= pl.first("end") - 2 * RECHECK_SECONDS)).then(tried.min())


def _threads(steps: pl.DataFrame, windows: pl.DataFrame) -> pl.DataFrame:
    """Each thread's totals, in seconds and counts, over the whole trial and its parts."""
    length, at = pl.col("length"), pl.col("at")
    steady, late = at - length / 2 > pl.col("steady"), (at - length / 2).is_between("late", "end")
    # A thread that is first seen running stands for others that came and went, whose delay is lost.
    newborn_running = (at == at.min()) & (pl.col("running") > 0)
    return (
        steps.join(windows, on="trial")
        .with_columns(at=(pl.col("time") - pl.col("start")).dt.total_seconds(fractional=True))
        .with_columns(cpu=CPU * length, ready=READY * length, is_steady=steady, is_late=late, moved=_MOVED)
        .sort("time")
        .group_by("trial", "entity")
        .agg(
            pl.col("cpu", "ready").sum(),
            born=(at - length).min(),
            last=at.max(),
            system=_total(pl.col("system") / 100 * length),
            waits=_total(pl.col("waits") * length),
            running=_total(pl.col("running") / 100),
            disk=_total(pl.col("disk") / 100),
            steady_cpu=(pl.col("cpu") * pl.col("is_steady")).sum(),
            steady_faults=_total(pl.col("faults") * length * (pl.col("is_steady") & (at > at.min()))),
            steady_waits=_total(pl.col("waits") * length * pl.col("is_steady")),
            late_cpu=(pl.col("cpu") * pl.col("is_late")).sum(),
            later_cpu=(pl.col("cpu") * (at - length / 2 > pl.col("seconds") / 2)).sum(),
            late_disk=(pl.col("disk") / 100 * length * pl.col("is_late")).sum(),
            late_ready=(pl.max_horizontal("ready", newborn_running * length) * pl.col("is_late")).sum(),
            last_moved=at.filter(pl.col("moved") & (at - length / 2 < pl.col("end"))).max(),
            last_worked=at.filter(
                (pl.col("ready") > length / 4) & (pl.col("cpu") > length * MIN_CPU_SHARE)
            ).max(),
            deadlocked_since=_deadlocked_since(),
        )
    )


def _imbalance() -> pl.Expr:
    """One less the other workers' mean load over the busiest's, or 0 where there is no other worker."""
    cpu, life = pl.col("cpu"), pl.col("last") - pl.col("born")
    single = pl.col("role").ne_missing("short-lived")
    top = (cpu * single).arg_max()
    # A thread that began with the busiest and ended early had less to do; any other is judged while it lived.
    sibling = (pl.col("born") - pl.col("born").get(top)).abs() <= pl.col("period") * 1.5
    span = pl.when(sibling).then(life.get(top)).otherwise(life)
    load = (
        pl.when(pl.col("ready") >= ALWAYS_READY * span).then(1).otherwise(cpu / span / (cpu / life).get(top))
    )
    works = (cpu >= WORKER_SHARE * cpu.get(top)) & (cpu > START_UP_SECONDS)
    works |= pl.col("later_cpu") > WORKER_SHARE / 2 * pl.col("later_cpu").get(top)
    helps = (pl.col("system") > cpu / 2) | (cpu < MIN_BURST_SECONDS * pl.col("waits"))
    others = single & works & ~helps.fill_null(False) & (pl.int_range(pl.len()) != top)
    throughout = (life.get(top) >= pl.first("seconds") / 2) & (cpu.get(top) > 0)
    return pl.when(throughout).then(1 - load.clip(0, 1).filter(others).mean()).fill_null(0)


def _last_move() -> pl.Expr:
    """When a thread that does the work last ran or woke. Timers and supervisors go on in a hung program."""
    alive, late = pl.col("last") > pl.col("late"), pl.col("end") - pl.col("late")
    leads = pl.col("cpu") >= LEADING_SHARE * (pl.col("cpu") * alive).max()
    works = pl.col("late_cpu") > MIN_CPU_SHARE / 2 * late
    fresh, moved = pl.col("born") >= pl.col("seconds") / 2, pl.col("last_moved")
    # In a deadlocked JVM even the blocked threads wake, so only work counts.
    blocked = pl.max("deadlocked_since")
    in_jvm = pl.max_horizontal(
        blocked, pl.max("last_worked"), moved.filter(works | (pl.col("late_disk") > 0)).max()
    )
    return (
        pl.when(blocked.is_not_null())
        .then(in_jvm)
        .otherwise(moved.filter(leads | fresh | works).max())
        .fill_null(0)
    )


def _ramp(column: str, low: float, high: float) -> pl.Expr:
    return ((pl.col(column) - low) / (high - low)).clip(0, 1)


def _trials(threads: pl.DataFrame) -> pl.DataFrame:
    seconds, late = pl.first("seconds"), pl.first("end") - pl.first("late")
    top = pl.col("cpu").arg_max()
    # A new process faults its whole image in, which is the price of starting it and not of its data.
    lasting = pl.col("role").ne_missing("short-lived")
    steady_cpu = pl.sum("steady_cpu").clip(MIN_CPU_SHARE * seconds)
    disk = _total(pl.col("disk")) / pl.max_horizontal(pl.sum("disk") + pl.sum("running"), pl.first("steps"))
    system = _total(pl.col("system")) / pl.max_horizontal(pl.sum("cpu"), MIN_CPU_SHARE * seconds)
    busiest_waits = pl.col("steady_waits").sort_by("cpu", "steady_waits").drop_nulls().last()
    began = pl.col("born").get(top)
    # Time spent queueing for a CPU is neither work nor rest, so that a busy machine changes nothing.
    worked, occupied = (
        (pl.col(name) + pl.col("late_disk")).sum().over("trial", "process")
        for name in ("late_cpu", "late_ready")
    )
    window = pl.col("end") - pl.col("late")
    rested = (window - occupied).clip(0)
    trials = (
        threads.with_columns(busy=worked / pl.max_horizontal(worked + rested, MIN_CPU_SHARE * window))
        .group_by("trial")
        .agg(
            threads=pl.len(),
            only_mains=pl.col("role").is_in(["main", "short-lived"]).all(),
            sampled_cpu_seconds=pl.sum("cpu"),
            worked_seconds=(pl.max("last_worked") - began).fill_null(0).clip(0),
            moved_seconds=(_last_move() - began).clip(0),
            stalled_seconds=seconds - _last_move(),
            on_monitors=pl.col("deadlocked_since").is_not_null().any(),
            faults_per_cpu_second=_total(pl.col("steady_faults") * lasting) / steady_cpu,
            waits_per_cpu_second=pl.sum("steady_waits") / steady_cpu,
            busy=pl.max("busy"),
            stalled=((pl.first("end") - _last_move()) / late).clip(0, 1),
            imbalance=_imbalance(),
            disk=disk,
            system=system,
            switches_per_second=busiest_waits / (seconds - pl.first("steady")),
        )
    )
    busy, working = pl.col("busy"), pl.col("busy") * (1 - pl.col("disk").fill_null(0))
    explained = _ramp("faults_per_cpu_second", FEW_FAULTS, MANY_FAULTS)
    explained *= 1 - _ramp("waits_per_cpu_second", FEW_WAITS, MANY_WAITS)
    return trials.select(
        pl.exclude("busy", "stalled", "imbalance", "disk", "system"),
        late_busy_percent=100 * busy,
        stalled_percent=100 * pl.col("stalled"),
        imbalance_percent=100 * pl.col("imbalance") * working,
        disk_wait_percent=100 * pl.col("disk"),
        paging_percent=100 * pl.col("system") * explained * working,
        system_percent=100 * pl.col("system"),
    ).with_columns(pl.col(pl.Float64).round(1))
