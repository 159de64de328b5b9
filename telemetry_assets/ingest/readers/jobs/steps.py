"""Slurm's job steps, which hold the memory and GPU use of the job above them."""

import polars as pl

from telemetry_assets.ingest.readers.jobs import cells, values
from telemetry_assets.ingest.tabular.sheet import Sheet

_STEP = r"^\d+(?:_\d+|\+\d+)?\.(?:\d|b|ex?|in?)[\w+]*$"
_OWN_STEPS = ("batch", "extern", "interactive")


def mark_steps(sheet: Sheet, ids: pl.Series, sacct: bool) -> pl.DataFrame:
    """For each row: its `job`, whether it is a `step`, and whether it is `folded` into the job above it."""
    rows = pl.DataFrame({"id": ids, "name": cells.written(sheet, "name")})
    step = pl.col("id").str.contains(_STEP)
    # A data frame with a gap in its ids writes job 81 as `81.0`, so a step needs a sign of Slurm.
    if not (sacct or ids.str.contains(r"\.(batch|extern)$").any()):
        step = pl.lit(False)
    elif ids.has_nulls():
        # Without an id, a step shows by its name, or by having no user.
        users = cells.written(sheet, "user")
        step = step.fill_null(pl.col("name").is_in(_OWN_STEPS) | (users.is_null() & (users.count() > 0)))
    rows = rows.with_columns(step=step.fill_null(False)).with_columns(
        job=pl.when("step").then(pl.col("id").str.split_exact(".", 1).struct[0]).otherwise("id"),
        owner=(~pl.col("step")).cum_sum(),
    )
    above = pl.when(~pl.col("step")).then(pl.col("job").fill_null("")).forward_fill()
    follows = (above == pl.col("job")).fill_null(above.is_not_null()) | (above == "")
    return rows.select(
        "job",
        "step",
        "owner",
        folded=pl.col("step") & follows.fill_null(False),
        extern=(pl.col("id").str.ends_with(".extern") | (pl.col("name") == "extern")).fill_null(False),
        single=(pl.col("id").str.ends_with(".batch") | pl.col("name").is_in(_OWN_STEPS)).fill_null(False),
    )


def row_usage(sheet: Sheet, marks: pl.DataFrame, sacct: bool) -> pl.DataFrame:
    """What each row says of memory and GPU use. `whole` is false where it may be that of one task of many."""
    tres = pl.col("tres")
    rows = marks.with_columns(
        tres=cells.written(sheet, "tres usage in tot"),
        tasks=cells.count(sheet, "n tasks"),
        nodes=cells.count(sheet, "nodes") if sacct else None,
    ).with_columns(total=values.size(values.resource(tres, "mem")))
    largest = (
        cells.size(sheet, "max_rss", 1.0 if sacct else None)
        if rows["total"].count() < rows["step"].sum() or not rows["step"].any()
        else None
    )
    tasks = pl.when("single").then(1).otherwise(pl.col("tasks"))
    rows = rows.with_columns(
        memory=values.positive(pl.coalesce("total", tasks.fill_null(1) * pl.lit(largest))),
        whole=pl.col("total").is_not_null() | tasks.is_not_null() | (not sacct),
        gpu_busy=pl.lit(None, pl.Float64),
        cpu=pl.lit(None, pl.Float64),
    )
    if rows["tres"].str.contains("gres/gpuutil", literal=True).any():
        rows = rows.with_columns(
            gpu_busy=values.resource(tres, "gres/gpuutil").cast(pl.Float64, strict=False)
        )
    if not cells.header(sheet, "cpu_seconds"):
        rows = rows.with_columns(cpu=values.duration(values.resource(tres, "cpu")))
    return rows.drop("tres", "total")


def fold(usage: pl.DataFrame) -> pl.DataFrame:
    """One row for each row that is not folded, with the use of its steps."""
    memory, worked = pl.col("memory"), pl.col("step") & ~pl.col("extern")
    return (
        usage.with_columns(
            row=(~pl.col("folded")).cum_sum().set_sorted(),
            part=memory.is_not_null() & ~pl.col("whole"),
            nodes=pl.when(worked).then(pl.when("single").then(1).otherwise("nodes")),
            gpu_steps=worked & (pl.col("gpu_busy") > 0),
        )
        .group_by("row", maintain_order=True)
        .agg(
            pl.max("memory", "gpu_busy"),
            pl.sum("cpu", "gpu_steps"),
            pl.col("part").any(),
            steps=pl.sum("folded"),
            step_nodes=pl.max("nodes"),
        )
        .drop("row")
    )
