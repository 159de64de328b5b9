"""What each task drew from its GPU, and the time that GPUs idle inside tasks."""

import polars as pl

from telemetry_assets.analyses.render.display import HOUR, both_ends, host_time, task_columns, task_name
from telemetry_assets.analyses.render.gpu import MEANS, UTILIZATION, GpuUse
from telemetry_assets.analyses.render.idle import Idle
from telemetry_assets.analyses.render.log import Log
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.base import Finding
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, Text, rows
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.words import amount, count, duration, energy, percent

_NOTABLE, _SERIOUS = 0.05, 0.10
_AGE_STEPS = 60
_MIN_IN_STEP = 10


def partial_note(tasks: pl.DataFrame) -> str | None:
    """Says how few of the tasks the GPU figures describe, unless it is all."""
    covered = tasks.filter(pl.col("joules").is_not_null() | pl.col("gpu_idle_seconds").is_not_null())
    if covered.height == tasks.height:
        return None
    note = (
        f"GPU readings cover {covered.height:,} of {count(tasks.height, 'task')} "
        f"({percent(covered.height / tasks.height)}), on {covered['worker'].n_unique():,} of "
        f"{count(tasks['worker'].n_unique(), 'host')}. GPU figures describe those tasks alone"
    )
    theirs, everyone = (part["span_seconds"].to_numpy() for part in (covered, tasks))
    if covered.height and abs(theirs.mean() - everyone.mean()) > 0.05 * everyone.mean():
        note += f", which are not typical: they take {duration(theirs.mean())} "
        note += f"against {duration(everyone.mean())} for all"
    return note + "."


def task_gpu_report(
    log: Log, idle: Idle, tasks: pl.DataFrame, gpus: GpuUse, idle_percent: float
) -> tuple[list[Finding], list[Block]]:
    """`tasks` has the log's columns and the GPU's."""
    if not tasks["gpu_readings"].sum():
        return [], []
    note = partial_note(tasks)
    blocks: list[Block] = [Heading("GPU use and energy per task"), *([Text(note)] if note else [])]
    course = _course_chart(gpus, idle_percent)
    blocks += [course] if course else []
    quantities = [("joules", "GPU energy", "J")]
    quantities += [
        (MEANS[name], f"Mean {CATALOGUE[name].label}", CATALOGUE[name].unit) for name in gpus.metrics
    ]
    extremes = []
    for column, label, unit in quantities:
        if (ends := both_ends(tasks, column, 2, ("highest", "lowest"))).height:
            blocks.append(_per_task_chart(tasks[column].drop_nulls(), ends, label, unit))
            extremes.append(ends.with_columns(quantity=pl.lit(f"{label} ({unit})"), value=column))
    if extremes:
        columns = {"quantity": "Quantity", "end": "End", "value": "Value", "seconds": "Task (s)"}
        columns |= {"gpu_readings": "Readings", **task_columns(log)}
        blocks.append(
            rows("Tasks at the extremes", pl.concat(extremes), columns, "Every task is in `render_tasks`.")
        )
    return _idle_findings(idle, tasks, idle_percent, course.id if course else None), blocks


def _per_task_chart(values: pl.Series, ends: pl.DataFrame, label: str, unit: str) -> Chart:
    column, most, least = values.name, ends.row(0, named=True), ends.row(-1, named=True)
    reading = (
        f"{label} averages {amount(values.to_numpy().mean(), unit)} over {count(len(values), 'task')}, from "
        f"{amount(least[column], unit)} in {task_name(least)} to "
        f"{amount(most[column], unit)} in {task_name(most)}."
    )
    chart = charts.histogram(values, f"{label} ({unit})", "Tasks", 50)
    return Chart(f"task-{column}", f"{label} per task", chart, reading, "GPU use per task")


def _course_chart(gpus: GpuUse, idle_percent: float) -> Chart | None:
    moments = gpus.sample.drop_nulls(["age_seconds", UTILIZATION])
    age = pl.col("age_seconds")
    step = (age.quantile(0.99) / _AGE_STEPS).clip(1e-6)
    course = (
        moments.filter(age <= age.quantile(0.99))
        .group_by(age=((age / step).floor() + 0.5) * step)
        .agg(
            pl.len(),
            utilization=pl.col(UTILIZATION).mean(),
            idle=100 * (pl.col(UTILIZATION) <= idle_percent).mean(),
        )
        .filter(pl.col("len") >= _MIN_IN_STEP)
        .sort("age")
    )
    if course.height < 3:
        return None
    traces = [
        *charts.line_traces(course, "age", "utilization", name="Mean utilization"),
        *charts.line_traces(course, "age", "idle", name="GPUs idle"),
    ]
    busy = course.filter(pl.col("idle") < 50)["age"]
    if busy.is_empty():
        reading = "Most GPUs are idle at every stage of a task."
    elif busy[0] == course["age"][0]:
        reading = "Most GPUs are at work from the start of a task."
    else:
        reading = f"Most GPUs do nothing until about {duration(round(busy[0], 1) or busy[0])} into a task."
    chart = charts.figure(
        traces,
        "Time since the task began (s)",
        "Utilization, or share of GPUs (%)",
        yaxis={"range": [-2, 102]},
    )
    return Chart("task-course", "The GPU in the course of a task", chart, reading)


def _idle_findings(idle: Idle, tasks: pl.DataFrame, idle_percent: float, chart: str | None) -> list[Finding]:
    covered = tasks.drop_nulls("gpu_idle_seconds")
    times = pl.col("seconds", "gpu_idle_seconds", "leading_seconds", "trailing_seconds")
    seconds, unused, leading, trailing = covered.select((times * pl.col("host_share")).sum()).row(0)
    if not unused or unused < _NOTABLE * seconds:
        return []
    stages = {
        "before the GPU starts work": (
            leading,
            "Load the next task's input while this one runs, or keep it in GPU memory between tasks.",
        ),
        "after the GPU has finished": (
            trailing,
            "Write results in the background, and start the next task meanwhile.",
        ),
        "in pauses of the GPU's work": (
            unused - leading - trailing,
            "Profile one task for waits on the CPU or on input, or run two tasks per GPU.",
        ),
    }
    stage, (stage_seconds, advice) = max(stages.items(), key=lambda item: item[1][0])
    never = covered.filter(pl.col("gpu_idle_seconds") >= 0.999 * pl.col("seconds"))
    if float((never["seconds"] * never["host_share"]).sum()) > unused / 2:
        stage, stage_seconds = (
            "in tasks that never use the GPU",
            float((never["seconds"] * never["host_share"]).sum()),
        )
        advice = (
            f"Check whether these tasks fell back to the CPU, starting on {never['host'].mode().sort()[0]}."
        )
    idle_seconds, task_seconds = covered.select(pl.col("gpu_idle_seconds", "seconds").mean()).row(0)
    whole = covered.height == tasks.height
    scope = "" if whole else f" In the {covered.height:,} of {tasks.height:,} tasks that have readings,"
    joules = covered["idle_joules"]
    drawn = "" if joules.has_nulls() else f" and {energy(float(joules.sum()))}"
    return [
        Finding(
            code="gpu_idle_in_task",
            severity="warning" if unused >= _SERIOUS * seconds else "info",
            subject="GPUs",
            message=(
                f"GPUs idle for {percent(unused / seconds)} of a task, mostly {stage}."
                f"{scope} {'That' if whole else 'that'} is {host_time(unused)}{drawn}."
            ),
            advice=advice,
            evidence=(
                f"Utilization is {amount(idle_percent, '%')} or less for {duration(idle_seconds)} of the mean "
                f"{duration(task_seconds)}, over {count(covered.height, 'task')} on "
                f"{count(covered['worker'].n_unique(), 'host')}; {percent(stage_seconds / unused)} of that is "
                f"{stage}."
            ),
            cost=unused / HOUR,
            cost_unit="host-hours",
            share=unused / idle.host_seconds,
            chart=chart,
        )
    ]
