"""What each task drew from its GPU, and how GPU use changes in the course of a task."""

from collections.abc import Iterator

import polars as pl

from telemetry_assets.analyses.render.display import (
    both_ends,
    partial_note,
    task_columns,
    task_name,
)
from telemetry_assets.analyses.render.gpu import MEANS, UTILIZATION, GpuUse
from telemetry_assets.analyses.render.totals import Render
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Block, Chart, Heading, Text, rows
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.words import amount, count, duration

_AGE_STEPS = 60
_MIN_IN_STEP = 10


def blocks(work: Render) -> Iterator[Block]:
    log, tasks, gpus = work.log, work.tasks, work.gpus
    if not tasks["gpu_readings"].sum():
        return
    yield Heading("GPU use and energy per task")
    if note := partial_note(tasks):
        yield Text(note)
    if course := _course_chart(gpus, work.gpu_idle_percent):
        yield course
    quantities = [("joules", "GPU energy", "J")]
    quantities += [
        (MEANS[name], f"Mean {CATALOGUE[name].label}", CATALOGUE[name].unit) for name in gpus.metrics
    ]
    extremes = []
    for column, label, unit in quantities:
        if (ends := both_ends(tasks, column, 2, ("highest", "lowest"))).height:
            yield _per_task_chart(tasks[column].drop_nulls(), ends, label, unit)
            extremes.append(ends.with_columns(quantity=pl.lit(f"{label} ({unit})"), value=column))
    if extremes:
        columns = {"quantity": "Quantity", "end": "End", "value": "Value", "seconds": "Task (s)"}
        columns |= {"gpu_readings": "Readings", **task_columns(log)}
        yield rows("Tasks at the extremes", pl.concat(extremes), columns, "Every task is in `render_tasks`.")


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
    axes = "Time since the task began (s)", "Utilization, or share of GPUs (%)"
    chart = charts.figure(traces, *axes, yaxis={"range": [-2, 102]})
    return Chart("task-course", "The GPU in the course of a task", chart, reading)
