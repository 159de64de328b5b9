"""Job tables: `sacct --parsable2` with any fields, HTCondor's history, or any table with usual column names."""

from dataclasses import replace

import polars as pl

from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers.jobs import cells, steps, values
from telemetry_assets.ingest.readers.jobs.columns import is_job_table, is_sacct
from telemetry_assets.ingest.readers.jobs.jobstats import with_summaries
from telemetry_assets.ingest.readers.reader import TableReader
from telemetry_assets.ingest.tabular.sheet import LINE, Sheet

_ENERGY = ("energy", "energy j", "energy joules", "joules", "energy wh", "energy kwh")
_UNFINISHED = ("RUNNING", "PENDING", "SUSPENDED")
# With more jobs than this past their limit, a limit without a unit is in minutes, as Slurm stores it.
_MAX_OVERRUN_SHARE = 0.1
_GIGA = 1e9


def _with_mended_rows(sheet: Sheet) -> Sheet:
    """sacct quotes nothing, so a pipe or a quotation mark in a job's name breaks the row."""
    name = cells.header(sheet, "name")
    if sheet.separator != "|" or not name or sheet.broken.is_empty():
        return sheet
    place, width, rows = int(name.column), sheet.cells.width - 1, []
    for line, text in sheet.broken.select(LINE, "text").iter_rows():
        if (extra := len(parts := text.split("|")) - width) >= 0:
            parts[place : place + extra + 1] = ["|".join(parts[place : place + extra + 1])]
            rows.append([*(part or None for part in parts), line])
    repaired = pl.DataFrame(rows, sheet.cells.schema, orient="row")
    sheet.broken = sheet.broken.join(repaired, on=LINE, how="anti")
    return replace(sheet, cells=pl.concat([sheet.cells, repaired]).sort(LINE))


def _ids(sheet: Sheet, sacct: bool) -> pl.Series:
    column = cells.header(sheet, "job")
    if column is None:
        return cells.label(sheet, "job name") if not sacct else cells.nothing(sheet, pl.String)
    if column is sheet.find("cluster id") and sheet.has("proc id"):
        return cells.label(sheet, "job") + "." + cells.label(sheet, "proc id")
    ids = cells.written(sheet, "job")
    with_steps = (sacct or ids.str.ends_with(".batch").any()) and not ids.str.ends_with(".0").all()
    return ids.str.strip_chars('="') if with_steps else cells.label(sheet, "job")


def _timing(sheet: Sheet) -> pl.DataFrame:
    start, stop, state, seconds = map(pl.col, ("start", "stop", "state", "seconds"))
    rows = pl.DataFrame(
        {name: cells.times(sheet, name) for name in ("submit", "eligible", "start", "stop")}
        | {name: cells.seconds(sheet, name) for name in ("seconds", "limit", "walltime", "wait")}
        | {"state": values.per_spelling(cells.label(sheet, "state"), values.state)}
    )
    length = pl.duration(milliseconds=seconds * 1000)
    unreadable = pl.any_horizontal(
        pl.col(name).is_null() & cells.stated(sheet, name) for name in ("start", "stop")
    )
    has_start, has_stop = (cells.header(sheet, name) is not None for name in ("start", "stop"))
    never = pl.lit(cells.written(sheet, "node_list") == "None assigned")
    never = (
        never
        | ((state == "CANCELLED") & (start == stop))
        | (state == "PENDING")
        | (start.is_null() & has_start)
    )
    rows = rows.with_columns(
        unreadable=unreadable,
        never=never.fill_null(False),
        seconds=pl.coalesce(seconds, (stop - start).dt.total_microseconds() / 1e6, "walltime"),
    )
    if not has_start:
        waited = pl.duration(milliseconds=pl.col("wait") * 1000)
        rows = rows.with_columns(start=pl.coalesce(stop - length, pl.coalesce("eligible", "submit") + waited))
    if has_stop:
        open_state = pl.when("never").then(pl.lit("PENDING")).otherwise(pl.lit("RUNNING"))
        rows = rows.with_columns(state.fill_null(pl.when(stop.is_null()).then(open_state)))
    # When the clocks go back, a job can seem to end before it starts.
    derived = stop.is_null() | ((stop < start) & (seconds >= 0) & (start - stop <= pl.duration(hours=1)))
    return rows.with_columns(
        start=pl.when(~pl.col("never")).then(start),
        stop=pl.when(state.is_in(_UNFINISHED)).then(None).when(derived).then(start + length).otherwise(stop),
        seconds=pl.when("never").then(0.0).otherwise(seconds),
        time_limit_seconds=values.positive(_limit(sheet, rows)),
    )


def _limit(sheet: Sheet, rows: pl.DataFrame) -> pl.Expr:
    """A `walltime` is the limit in some tables, and the time that the job took in others."""
    limit, seconds, column = pl.col("limit"), pl.col("seconds"), cells.header(sheet, "limit")
    if column is None:
        return pl.when((pl.col("walltime") - seconds).abs().median() > 2).then("walltime")
    bare = (
        column.key == "timelimit"
        and not column.unit
        and cells.written(sheet, "limit").str.contains(r"^\d+$").any()
    )
    overrun = rows.select((seconds > 1.5 * limit).mean()).item() or 0
    return limit * 60 if bare and overrun > _MAX_OVERRUN_SHARE else limit


def _resources(sheet: Sheet, sacct: bool) -> pl.DataFrame:
    """What each job holds, from its own columns or from Slurm's `cpu=8,mem=4G,gres/gpu=2`."""
    tres = cells.written(sheet, "alloc tres").fill_null(cells.written(sheet, "req tres"))
    hosts, nodes = cells.written(sheet, "node_list"), cells.count(sheet, "nodes")
    if not nodes.count() and not hosts.count():
        hosts = cells.written(sheet, "nodes")
    listed = values.per_spelling(
        tres,
        lambda text: pl.struct(
            tres_cpus=values.size(values.resource(text, "cpu")),
            tres_nodes=values.size(values.resource(text, "node")),
            tres_memory=values.size(values.resource(text, "mem"), values.MIB),
            tres_gpus=values.gpus(text),
        ),
    ).struct.unnest()
    rows = listed.with_columns(
        node_list=hosts.replace(cells.NOT_YET, None),
        nodes=pl.coalesce(nodes, "tres_nodes"),
        cpus=pl.coalesce(values.positive(pl.lit(cells.count(sheet, "cpus"))), "tres_cpus"),
        gpus=pl.coalesce(cells.count(sheet, "gpus"), "tres_gpus"),
        memory_bytes=values.positive(pl.col("tres_memory")),
    )
    if rows["memory_bytes"].has_nulls() and cells.header(sheet, "memory"):
        one_node = pl.when(~pl.col("node_list").str.contains(r"[\[,]")).then(1)
        asked = values.requested_memory(
            pl.lit(cells.written(sheet, "memory")),
            pl.lit(cells.size(sheet, "memory", values.MIB if sacct else None)),
            pl.col("cpus"),
            pl.coalesce("nodes", one_node),
        )
        rows = rows.with_columns(pl.col("memory_bytes").fill_null(asked))
    return rows


def _reported_joules(sheet: Sheet) -> pl.Series:
    """A column other than Slurm's own must state its unit."""
    if (column := sheet.find(*_ENERGY)) and (factor := cells.stated_factor(column, "J")):
        return sheet.numbers(column).values * factor
    name = "consumed energy raw" if sheet.has("consumed energy raw") else "consumed energy"
    return cells.written(sheet, name).to_frame("cell").select(values.joules(pl.col("cell"))).to_series()


def _with_usage(sheet: Sheet, rows: pl.DataFrame, sacct: bool) -> pl.DataFrame:
    """`rows` have the columns of `steps.fold`."""
    held, nodes = pl.col("cpus") * pl.col("seconds"), pl.col("nodes")
    own = cells.seconds(sheet, "cpu_seconds")
    if not own.count():
        own = cells.seconds(sheet, "user cpu") + cells.seconds(sheet, "system cpu")
    # Slurm writes zero for what it did not gather: under --allocations, and while a job runs.
    used = pl.coalesce(values.positive(pl.lit(own)), values.positive(pl.col("cpu"))) if sacct else pl.lit(own)
    used = pl.coalesce(used, held * _percent(sheet, "cpu_percent") / 100)
    exclusive = cells.label(sheet, "shared").replace_strict({"none": True, "multi_user": False}, default=None)
    ended = ~pl.col("state").is_in(_UNFINISHED).fill_null(False) & ~pl.col("never")
    # Slurm adds up a step's GPUs. Steps may take turns or overlap, so only a lone one gives the job's use.
    gpu_busy = pl.when(pl.col("gpu_steps") <= 1, pl.col("gpus") > 0).then(pl.col("gpu_busy") / pl.col("gpus"))
    # Cards that Slurm cannot read give zeros too, so zeros count only beside other figures.
    gpu_busy = pl.when(pl.col("gpu_busy").max() > 0, gpu_busy <= 100).then(gpu_busy)
    whole = ~pl.col("part") & (pl.col("step_nodes") >= nodes).fill_null(True)
    source = pl.when(pl.col("steps") > 0).then(pl.lit("steps")).otherwise(pl.lit("accounting"))
    rows = rows.with_columns(
        used_cpu_seconds=pl.when(ended).then(used),
        used_memory_bytes=pl.when(ended).then("memory"),
        needed_memory_bytes=pl.when(ended & whole).then("memory"),
        gpu_percent=pl.coalesce(_percent(sheet, "gpu_percent"), pl.when(ended).then(gpu_busy)),
        exclusive=exclusive.cast(pl.Boolean),
        flops_per_second=cells.number(sheet, "flops any avg") * _GIGA,
        memory_bytes_per_second=cells.number(sheet, "mem bw avg") * _GIGA,
        load=cells.number(sheet, "cpu load avg"),
    )
    known = pl.coalesce("used_cpu_seconds", "used_memory_bytes", "gpu_percent").is_not_null()
    rows = with_load(rows.with_columns(usage_source=pl.when(known).then(source)))
    return with_summaries(rows, cells.written(sheet, "admin comment"))


def _percent(sheet: Sheet, role: str) -> pl.Series:
    """A column with no unit whose values all lie between 0 and 1 holds fractions."""
    numbers, column = cells.number(sheet, role), cells.header(sheet, role)
    stated = column is None or cells.stated_factor(column, "%") or sheet.numbers(column).unit
    fractions = not stated and (numbers <= 1).all() and numbers.is_between(0, 1, closed="none").any()
    numbers *= 100 if fractions else cells.stated_factor(column, "%") or 1
    return (
        numbers.zip_with(numbers <= 100, cells.nothing(sheet, pl.Float64))
        if role == "gpu_percent"
        else numbers
    )


def with_load(rows: pl.DataFrame) -> pl.DataFrame:
    """A node's load average is a job's CPU use only if the job has the node to itself."""
    busy = (pl.col("load") * pl.col("nodes")).clip(upper_bound=pl.col("cpus")) * pl.col("seconds")
    taken = pl.col("exclusive") & pl.col("used_cpu_seconds").is_null() & busy.is_not_null()
    return rows.with_columns(
        used_cpu_seconds=pl.when(taken).then(busy).otherwise("used_cpu_seconds"),
        usage_source=pl.when(taken).then(pl.lit("load")).otherwise("usage_source"),
    )


def read(sheet: Sheet) -> Parsed:
    sacct = is_sacct(sheet)
    sheet = _with_mended_rows(sheet)
    if (column := cells.header(sheet, "job")) and (cells.written(sheet, "job") >= "A").any():
        sheet = sheet.without_totals(column)
    marks = steps.mark_steps(sheet, _ids(sheet, sacct), sacct)
    usage, kept = steps.fold(steps.row_usage(sheet, marks, sacct)), ~marks["folded"]
    sheet, marks = sheet.filter(kept), marks.filter(kept)
    job, raw = marks["job"], cells.written(sheet, "job id raw")
    arrays = job.filter(job.str.contains("_[", literal=True)).unique()
    rows = pl.concat([_timing(sheet), _resources(sheet, sacct), usage], how="horizontal").with_columns(
        job,
        marks["step"],
        sheet.lines,
        **{name: cells.label(sheet, name) for name in ("name", "cluster", "user", "account", "partition")},
        raw_job=pl.when(raw != job).then(raw),
        array_tasks=job.replace_strict({each: values.array_tasks(each) for each in arrays}, default=None),
        scheduler=pl.lit("slurm" if sacct else None, pl.String),
        hardware=cells.label(sheet, "subcluster"),
        reported_joules=_reported_joules(sheet),
    )
    fault = (
        pl.when("unreadable")
        .then(pl.lit("The job's start or end cannot be read."))
        .when((pl.col("stop") < pl.col("start")) | (pl.col("seconds") < 0))
        .then(pl.lit("The job ends before it starts."))
    )
    reasons = rows.select(fault).to_series()
    sheet.reject(reasons.is_not_null(), reasons)
    return Parsed(jobs=values.as_jobs(_with_usage(sheet, rows, sacct).filter(reasons.is_null())))


READERS = (TableReader("jobs", is_job_table, read),)
