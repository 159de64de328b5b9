"""The step at which each reading was taken, which is often not what its `step` column says."""

import math
from collections.abc import Sequence

import polars as pl

PROCESS = ("host", "rank")
ENTITY = (*PROCESS, "resource", "index")
SERIES = (*ENTITY, "name")
THREAD_TYPES = {1: "main", 2: "monitor", 4: "openmp", 8: "other"}


def with_true_steps(readings: pl.DataFrame) -> pl.DataFrame:
    """Replace `step` by a number that rises within each series and means the same moment in all of them."""
    readings = readings.with_columns(sample=pl.int_range(pl.len()).over(SERIES))
    stated = readings.group_by(*ENTITY, "sample").agg(pl.col("step").first()).sort("sample")
    entities = stated.group_by(ENTITY).agg("sample", "step")
    corrected = [
        thread_steps(steps) if resource == "LWP" else _rising_steps(steps)
        for resource, steps in zip(entities["resource"], entities["step"].to_list(), strict=True)
    ]
    steps = entities.with_columns(true=pl.Series(corrected, dtype=pl.List(pl.Float64), strict=False))
    steps = steps.explode("sample", "true", "step").filter(pl.col("true") != pl.col("step")).drop("step")
    # A series that misses a step is out of line with its entity's samples, but then its own steps rise.
    trusted = (pl.col("resource") != "LWP") & (pl.col("step").diff() > 0).all().over(SERIES)
    trusted &= pl.len().over(SERIES) > 2
    joined = readings.join(steps, on=(*ENTITY, "sample"), how="left", maintain_order="left")
    step = pl.when(trusted).then("step").otherwise(pl.coalesce("true", "step"))
    return joined.with_columns(step=step.cast(pl.Float64)).drop("sample", "true")


def _rising_steps(stated: Sequence[float]) -> list[float]:
    """Builds since January 2025 number the node's samples 0, 1, 1, 2, 2, ..."""
    if all(before < after for before, after in zip(stated, stated[1:], strict=False)):  # noqa: RUF007
        return list(stated)
    return [stated[0] + sample for sample in range(len(stated))]


def thread_steps(stated: Sequence[float]) -> list[float]:
    """Place a thread's samples. The first, and any taken as OpenMP starts, state a thread type instead."""
    if len(stated) == 1:
        return [0.0]
    ends_on_type = len(stated) > 2 and stated[-1] <= stated[-2]
    steps = [stated[-2] + 0.5 if ends_on_type else stated[-1]]
    for position in range(len(stated) - 2, -1, -1):
        step, later = stated[position], steps[-1]
        expected = math.ceil(later) - 1
        if position == 0 or step == expected:
            steps.append(expected)
        elif step < later and (step not in THREAD_TYPES or stated[position - 1] == step - 1):
            steps.append(step)
        elif expected > 0 and (position == 1 or stated[position - 1] != expected):
            steps.append(expected)
        else:
            steps.append((expected + later) / 2)
    return steps[::-1]


def thread_roles(readings: pl.DataFrame) -> pl.DataFrame:
    """Each thread's `role`, from its first stated step. A process has one main and one monitor thread."""
    threads = (
        readings.filter(resource="LWP").group_by(ENTITY, maintain_order=True).agg(pl.col("step").first())
    )
    role = pl.col("step").cast(pl.Int64).replace_strict(THREAD_TYPES, default="other")
    first = pl.int_range(pl.len()).over(*PROCESS, "step") == 0
    alone = pl.len().over(*PROCESS, "step") == 1
    # Early builds state a true step there, which several threads then share.
    uncertain = ((role == "main") & ~first) | ((role == "monitor") & ~alone)
    return threads.select(*ENTITY, role=pl.when(uncertain).then(pl.lit("other")).otherwise(role))
