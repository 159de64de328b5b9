"""How many seconds a step lasted. ZeroSum does not say, but several of its readings imply it."""

from typing import NamedTuple

import polars as pl

from telemetry_assets.ingest.readers.zerosum.steps import ENTITY, SERIES

TICKS_PER_SECOND = 100
# ZeroSum sleeps for whole seconds; its own work and late wake-ups blur that by about this share.
BLUR = 0.1
# The kernel books a CPU's system time by sampling it, which misses more of the short bursts of I/O.
SYSTEM_BLUR = 0.25
USUAL_PERIODS = (1, 2, 3, 5, 10, 15, 20, 30, 60, 120, 300, 600)
# CPU use comes in whole percents, which is too coarse below this.
MIN_BUSY_PERCENT = 15
# A thread that the scheduler pre-empts more often than this a CPU second shares its CPU.
MAX_FORCED_SWITCHES = 60


class Period(NamedTuple):
    seconds: float
    basis: str
    certain: bool


def infer_period(readings: pl.DataFrame) -> Period:
    """Take the best evidence among the readings, which have true steps, of some ranks of one job."""
    if metered := metered_period(readings):
        return metered
    threads = _thread_intervals(readings)
    # Other processes add to a CPU's use, and a thread may wait for its CPU: both ways can only fall short.
    busiest = threads.group_by("step").agg(pl.col("ticks").max())["ticks"].median()
    by_thread = float(busiest or 0) / TICKS_PER_SECOND  # type: ignore[arg-type]
    by_cpu = _ticks_over_cpu_use(threads, readings) or 0
    blur = SYSTEM_BLUR if 2 * threads["system"].sum() > threads["ticks"].sum() else BLUR
    at_least = max(by_thread, by_cpu) * (1 - SYSTEM_BLUR)
    if by_cpu >= by_thread * (1 - BLUR) and (seconds := _whole(by_cpu, blur)):
        return Period(seconds, "thread ticks against CPU use", True)
    if (seconds := _whole(_ticks_of_unbroken_threads(threads))) and seconds >= at_least:
        return Period(seconds, "the ticks of threads that never waited", True)
    if at_least > 1:
        least = next((seconds for seconds in USUAL_PERIODS if seconds >= at_least), round(at_least))
        return Period(least, "the shortest usual period that the thread ticks allow", False)
    return Period(1, "ZeroSum's default", False)


def _whole(estimate: float | None, blur: float = BLUR) -> float | None:
    """The usual period that an estimate stands for, else the whole number of seconds, else None."""
    if not estimate:
        return None
    usual = min(USUAL_PERIODS, key=lambda seconds: abs(estimate / seconds - 1))
    if usual == 1:  # The next period is twice as long, so there is no mistaking it.
        blur = SYSTEM_BLUR
    fitting = (seconds for seconds in (usual, max(1, round(estimate))) if abs(estimate / seconds - 1) <= blur)
    return next(fitting, None)


def metered_period(readings: pl.DataFrame) -> Period | None:
    """A Cray node's joules over its watts, which one rank's file settles for all."""
    counter = pl.col("name").str.replace(r"(energy \(J\)|power \(W\))$", "")
    cray = readings.filter(pl.col("name").str.starts_with("cray_pm"), pl.col("value") > 0, pl.col("step") > 0)
    cray = cray.with_columns(counter=counter)
    if cray.is_empty():
        return None
    joules, watts = (cray.filter(pl.col("name").str.ends_with(unit)) for unit in ("(J)", "(W)"))
    pairs = joules.join(watts, on=(*ENTITY, "step", "counter"))
    seconds = _whole(pairs.select((pl.col("value") / pl.col("value_right")).median()).item())
    return Period(seconds, "joules against watts", True) if seconds else None


def _thread_intervals(readings: pl.DataFrame) -> pl.DataFrame:
    """What each thread did in each whole step."""
    name, increase = pl.col("name"), pl.col("increase")
    threads = readings.filter(resource="LWP").with_columns(
        increase=pl.col("value").diff().over(SERIES), length=pl.col("step").diff().over(SERIES)
    )
    return (
        threads.filter(pl.col("length") == 1)
        .group_by(*ENTITY, "step")
        .agg(
            ticks=increase.filter(name.is_in(["utime", "stime"])).sum(),
            system=increase.filter(name == "stime").sum(),
            waits=increase.filter(name == "voluntary_ctxt_switches").first(),
            forced=increase.filter(name == "nonvoluntary_ctxt_switches").first(),
            cpu=pl.col("value").filter(name == "processor").first().cast(pl.Int64, strict=False),
        )
    )


def _ticks_over_cpu_use(threads: pl.DataFrame, readings: pl.DataFrame) -> float | None:
    cpus = (
        readings.filter(pl.col("resource") == "HWT", pl.col("name").is_in(["user", "nice", "system"]))
        .unique(("host", "index", "name", "step"), keep="first")
        .group_by("host", "step", cpu=pl.col("index").cast(pl.Int64, strict=False))
        .agg(busy=pl.col("value").sum())
    )
    on_those = threads.join(cpus, on=("host", "step", "cpu"), how="semi")
    ticks = pl.concat([on_those, threads.filter(pl.col("cpu").is_null())]).group_by("host", "step")
    busy = cpus.group_by("host", "step").agg(pl.col("busy").sum())
    steps = ticks.agg(pl.col("ticks").sum()).join(busy, on=("host", "step"))
    # In a step where the job did little, the other processes weigh most.
    steps = steps.filter(pl.col("busy") >= MIN_BUSY_PERCENT, pl.col("ticks") >= pl.col("ticks").max() / 4)
    return steps.select((pl.col("ticks") / pl.col("busy")).median()).item()


def _ticks_of_unbroken_threads(threads: pl.DataFrame) -> float | None:
    seconds = pl.col("ticks") / TICKS_PER_SECOND
    unbroken = threads.filter(pl.col("waits") == 0, pl.col("forced") < MAX_FORCED_SWITCHES * seconds)
    return unbroken.select(seconds.median()).item()
