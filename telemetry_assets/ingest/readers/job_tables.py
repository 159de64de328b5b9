"""Job tables: `sacct --parsable2`, HTCondor's history, or any table of job, node, start and stop."""

import re

import polars as pl

from telemetry_assets.catalogue.identity import ROLES, without_port
from telemetry_assets.ingest.parsed import JOBS, Parsed
from telemetry_assets.ingest.readers.hostlist import expand
from telemetry_assets.ingest.readers.reader import TableReader
from telemetry_assets.ingest.tabular.headers import unit_in_name
from telemetry_assets.ingest.tabular.sheet import Sheet
from telemetry_assets.schemas.table import UTC_TIME, encode_labels
from telemetry_assets.units import parse_unit

_JOB = ("job id", "job id raw", "job", "global job id", "cluster id", "job name")
_HOSTS = ("node list", "last remote host", "remote host", *ROLES["host"], "hosts", "exec host", "nodes")
_START = ("start", "start time", "job current start date", "job start date", "started", "started at", "begin")
_STOP = (
    *("end", "stop", "end time", "stop time", "completion date"),
    *("ended", "finished", "finished at", "finish", "finish time"),
)
_ELAPSED = ("elapsed", "elapsed raw")
_FACTS = {
    "user": ("user", "owner"),
    "account": ("account",),
    "partition": ("partition",),
    "state": ("state",),
}
# Schedulers write these where a job has not started or not ended.
_NOT_YET = ("Unknown", "None", "None assigned", "undefined", "0")
_SLURM_STEP = r"^(\d+(?:[_+]\d+)?)\.(?:\d+|batch|extern|interactive)$"
_SLURM_DURATION = r"^(?:(?<days>\d+)-)?(?:(?<hours>\d+):)?(?:(?<minutes>\d+):)?(?<seconds>\d+)$"


def _accepts(sheet: Sheet) -> bool:
    return all(sheet.find(*names) for names in (_JOB, _HOSTS, _START, (*_STOP, *_ELAPSED)))


def _text(sheet: Sheet, *names: str) -> pl.Series:
    header = sheet.find(*names)
    return sheet.label(header) if header else pl.repeat(None, sheet.height, dtype=pl.String, eager=True)


def _times(sheet: Sheet, *names: str) -> pl.Series:
    """Only the cells that hold a time are parsed, since the others would hide the column's format."""
    times = pl.repeat(None, sheet.height, dtype=UTC_TIME, eager=True)
    stated = ~_text(sheet, *names).is_in(_NOT_YET).fill_null(True)
    if (header := sheet.find(*names)) and stated.any():
        times.scatter(stated.arg_true(), sheet.filter(stated).times(header, by=()))
    return times


def _ids(sheet: Sheet) -> pl.Series:
    ids = _text(sheet, *_JOB)
    if sheet.has("node list") and (column := sheet.find("job id", "job id raw")):
        # Step `81.0` is not the number 81, which is what the usual tidying would make of it.
        written = sheet.raw(column)
        return (
            written.str.strip_chars().zip_with(ids.is_not_null(), ids) if written.dtype == pl.String else ids
        )
    if sheet.find(*_JOB) is sheet.find("cluster id") and sheet.has("proc id"):
        return ids + "." + _text(sheet, "proc id")
    return ids


def _held(sheet: Sheet, resource: str, *columns: str) -> pl.Series:
    """How much of a resource the whole job holds, from its own column or from Slurm's `cpu=8,gres/gpu=2`."""
    listed = _text(sheet, "alloc tres", "req tres").str.extract(rf"(?:^|,){resource}=(\d+)")
    return _text(sheet, *columns).fill_null(listed).cast(pl.Float64, strict=False)


def _reported_joules(sheet: Sheet) -> pl.Series:
    """Slurm's `ConsumedEnergy` is in joules with a K, M or G after it. Another column must state its unit."""
    header = sheet.find("energy", "energy j", "energy joules", "joules", "energy wh", "energy kwh")
    if header:
        numbers = sheet.numbers(header)
        unit = parse_unit(numbers.unit or unit_in_name(header.name))
        if unit and unit.base == "J":
            return numbers.values * unit.factor
    cells = _text(sheet, "consumed energy raw", "consumed energy")
    size = cells.str.slice(-1).replace_strict({"K": 1e3, "M": 1e6, "G": 1e9}, default=1.0)
    return cells.str.strip_chars_end("KMG").cast(pl.Float64, strict=False) * size


def _elapsed(sheet: Sheet) -> pl.Series:
    parts = (
        _text(sheet, *_ELAPSED)
        .str.extract_groups(_SLURM_DURATION)
        .struct.unnest()
        .cast(pl.Int64, strict=False)
    )
    # In `12:34` the first number is minutes.
    short = pl.col("minutes").is_null()
    hours, minutes = pl.when(~short).then("hours"), pl.coalesce("minutes", "hours")
    seconds = (
        86_400 * pl.col("days").fill_null(0)
        + 3600 * hours.fill_null(0)
        + 60 * minutes.fill_null(0)
        + pl.col("seconds")
    )
    return parts.select(pl.duration(seconds=seconds, time_unit="us")).to_series()


def _as_slurm_list(hosts: str) -> str:
    """PBS writes `n1/0*4+n2/0*4`, LSF `4*n1:4*n2`, and a data frame `['n1', 'n2']`."""
    if re.match(r"\[\s*['\"]", hosts):
        return re.sub(r"[\[\]'\"]", "", hosts)
    if re.match(r"[\w.-]+/\d", hosts):
        return ",".join(part.partition("/")[0] for part in hosts.split("+"))
    return re.sub(r"(^|:)\d+\*|:(?=[A-Za-z][\w.-]*(:|$))", ",", hosts) if "::" not in hosts else hosts


def _hosts(hostlist: str) -> list[str] | None:
    """HTCondor names a slot, as in `slot1_2@node7`."""
    hosts = None if hostlist in _NOT_YET else expand(_as_slurm_list(hostlist))
    return hosts and list(dict.fromkeys(without_port(host.rpartition("@")[2]) for host in hosts))


def _read(sheet: Sheet) -> Parsed:
    hostlists, start = _text(sheet, *_HOSTS), _times(sheet, *_START)
    hosts = {hostlist: _hosts(hostlist) for hostlist in hostlists.drop_nulls().unique()}
    rows = pl.DataFrame(
        {
            "job": _ids(sheet),
            "name": _text(sheet, "job name", "name", "job batch name", "cmd"),
            "host": pl.Series([hosts.get(hostlist) for hostlist in hostlists], dtype=pl.List(pl.String)),
            "start": start,
            "stop": _times(sheet, *_STOP).fill_null(start + _elapsed(sheet)),
            "cpus": _held(
                sheet, "cpu", "alloc cpus", "ncpus", "cpus", "cores", "cpus provisioned", "request cpus"
            ),
            "gpus": _held(sheet, "gres/gpu", "gpus", "gpus provisioned", "request gpus"),
            "reported_joules": _reported_joules(sheet),
            **{fact: _text(sheet, *names) for fact, names in _FACTS.items()},
            "line": sheet.lines,
        }
    )
    if sheet.has("node list") or rows["job"].str.contains(r"\.(batch|extern)$").any():
        rows = _steps_as_repeats(rows)
    fault = pl.coalesce(
        pl.when(condition).then(pl.lit(reason))
        for condition, reason in (
            (pl.col("job").is_null(), "The row names no job."),
            (pl.col("start").is_null(), "The job has not started, or its start cannot be read."),
            (pl.col("host").is_null(), "The job's list of nodes is missing, malformed or too long."),
            (pl.col("stop").is_null(), "The job has no end. For one that still runs, export Elapsed too."),
            (pl.col("stop") < pl.col("start"), "The job ends before it starts."),
        )
    )
    reasons = rows.select(fault).to_series()
    sheet.reject(reasons.is_not_null(), reasons)
    return Parsed(jobs=_by_host(rows.filter(reasons.is_null())))


def _steps_as_repeats(rows: pl.DataFrame) -> pl.DataFrame:
    """A step's time is already its job's, so its row becomes a repeat of the job's own and counts as a duplicate."""
    numbered = rows.with_row_index("row")
    parents = numbered.unique("job", keep="last").select(parent="job", parent_row="row")
    source = (
        numbered.select("row", parent=pl.col("job").str.extract(_SLURM_STEP))
        .join(parents, on="parent", how="left", maintain_order="left")
        .select(pl.coalesce("parent_row", "row"))
    )
    return rows[source.to_series()].with_columns(rows["line"])


def _by_host(rows: pl.DataFrame) -> pl.DataFrame:
    """One row per host, each with an even part of the job's CPUs and GPUs."""
    numbers = rows.select(pl.col("cpus", "gpus") / pl.col("host").list.len(), "reported_joules")
    facts = numbers.select(pl.when(pl.all() > 0).then(pl.all()).cast(pl.String)).hstack(rows.select(*_FACTS))
    labels = pl.Series([encode_labels(row) for row in facts.iter_rows(named=True)], dtype=pl.String)
    return rows.with_columns(labels=labels).explode("host").select(*JOBS).cast(JOBS)


READERS = (TableReader("jobs", _accepts, _read, whole=True),)
