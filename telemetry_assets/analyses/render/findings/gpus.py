"""The finding on GPUs that idle inside tasks."""

from collections.abc import Iterator
from operator import itemgetter

import polars as pl

from telemetry_assets.analyses.render.display import (
    HOUR,
    host_time,
)
from telemetry_assets.analyses.render.totals import Render
from telemetry_assets.analyses.shared.base import Finding
from telemetry_assets.words import amount, count, duration, energy, percent

_NOTABLE, _SERIOUS = 0.05, 0.10
_ADVICE = {
    "before the GPU starts work": "Load the next task's input while this one runs, or keep it in GPU memory between tasks.",
    "after the GPU has finished": "Write results in the background, and start the next task meanwhile.",
    "in pauses of the GPU's work": "Profile one task for waits on the CPU or on input, or run two tasks per GPU.",
}


def idle_gpus(work: Render) -> Iterator[Finding]:
    tasks, covered = work.tasks, work.tasks.drop_nulls("gpu_idle_seconds")
    times = pl.col("seconds", "gpu_idle_seconds", "leading_seconds", "trailing_seconds")
    seconds, unused, leading, trailing = covered.select((times * pl.col("host_share")).sum()).row(0)
    if not unused or unused < _NOTABLE * seconds:
        return
    stage, stage_seconds = max(
        zip(_ADVICE, (leading, trailing, unused - leading - trailing), strict=True), key=itemgetter(1)
    )
    advice = _ADVICE[stage]
    never = covered.filter(pl.col("gpu_idle_seconds") >= 0.999 * pl.col("seconds"))
    if (never_seconds := float((never["seconds"] * never["host_share"]).sum())) > unused / 2:
        stage, stage_seconds = "in tasks that never use the GPU", never_seconds
        advice = (
            f"Check whether these tasks fell back to the CPU, starting on {never['host'].mode().sort()[0]}."
        )
    idle_seconds, task_seconds = covered.select(pl.col("gpu_idle_seconds", "seconds").mean()).row(0)
    whole = covered.height == tasks.height
    scope = "" if whole else f" In the {covered.height:,} of {tasks.height:,} tasks that have readings,"
    joules = covered["idle_joules"]
    drawn = "" if joules.has_nulls() else f" and {energy(float(joules.sum()))}"
    yield (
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
                f"Utilization is {amount(work.gpu_idle_percent, '%')} or less for {duration(idle_seconds)} of the mean "
                f"{duration(task_seconds)}, over {count(covered.height, 'task')} on "
                f"{count(covered['worker'].n_unique(), 'host')}; {percent(stage_seconds / unused)} of that is "
                f"{stage}."
            ),
            cost=unused / HOUR,
            cost_unit="host-hours",
            share=unused / work.idle.host_seconds,
            chart="task-course",
            members=tuple(
                covered.filter(pl.col("gpu_idle_seconds") > 0)["host"].drop_nulls().unique().sort()
            ),
        )
    )
