"""The accounting logs of Torque and PBS: `date;E;id;key=value ...`."""

import re
from collections.abc import Iterator

import polars as pl

from telemetry_assets.ingest.files.document import CUT_OFF, Document
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers.jobs import values
from telemetry_assets.ingest.readers.jobs.sacct_text import numbered_lines
from telemetry_assets.ingest.readers.reader import TextReader
from telemetry_assets.ingest.tabular.sheet import LINE
from telemetry_assets.schemas.table import UTC_TIME

_RECORD = r"^\d\d/\d\d/\d{4} [\d:.]+;(?P<type>[A-Za-z]);(?P<id>[^;]*);(?P<fields>.*)"
# Exit codes from here up are signals. The schedulers' own codes are negative, and differ between the two.
_SIGNALLED = 256
_TORQUE_EXITS = {-10: "OUT_OF_MEMORY", -11: "TIMEOUT"}
_PBS_EXITS = {-26: "OUT_OF_MEMORY", -27: "OUT_OF_MEMORY", -29: "TIMEOUT"}


def _field(key: str) -> pl.Expr:
    return pl.col("fields").str.extract(rf"(?:^| ){re.escape(key)}=(\S+)").str.strip_chars('"')


def _number(key: str) -> pl.Expr:
    return _field(key).cast(pl.Float64, strict=False)


def _time(key: str) -> pl.Expr:
    return (values.positive(_number(key)) * 1e6).cast(pl.Int64, strict=False).cast(UTC_TIME)


def _jobs(records: pl.DataFrame) -> pl.DataFrame:
    """`E` ends a job, and `R` an attempt that is then run again."""
    status, seconds = _number("Exit_status").cast(pl.Int64, strict=False), pl.col("seconds")
    slots, nodes = _number("total_execution_slots"), _number("Resource_List.nodect")
    resident, virtual = (values.positive(values.size(_field(f"resources_used.{k}"))) for k in ("mem", "vmem"))
    asked, asked_virtual, per_task = (
        values.size(_field(f"Resource_List.{k}")) for k in ("mem", "vmem", "pmem")
    )
    per_node_gpus = _field("Resource_List.nodes").str.extract(r"gpus=(\d+)").cast(pl.Float64, strict=False)
    rows = records.with_columns(
        seconds=(_time("end") - _time("start")).dt.total_seconds().cast(pl.Float64),
        time_limit_seconds=values.duration(_field("Resource_List.walltime")),
        cpus=pl.coalesce(slots, _number("Resource_List.ncpus"), _number("resources_used.ncpus")),
    ).with_columns(seconds=pl.coalesce(values.duration(_field("resources_used.walltime")), seconds))
    named = pl.coalesce(status.replace_strict(codes, default=None) for codes in (_TORQUE_EXITS, _PBS_EXITS))
    state = (
        pl.when(pl.col("type") == "R")
        .then(pl.lit("REQUEUED"))
        .when(status == 0)
        .then(pl.lit("COMPLETED"))
        .when(named.is_not_null())
        .then(named)
        .when(seconds >= pl.col("time_limit_seconds"))
        .then(pl.lit("TIMEOUT"))
        .when(status.is_in((_SIGNALLED + 9, _SIGNALLED + 15)))
        .then(pl.lit("CANCELLED"))
        .when(status.is_not_null())
        .then(pl.lit("FAILED"))
    )
    return rows.with_columns(
        job=pl.col("id").str.extract(r"^([^.]+)"),
        cluster=pl.col("id").str.extract(r"\.(.+)"),
        name=_field("jobname"),
        user=_field("user"),
        account=pl.coalesce(
            _field("account"), _field("project").replace("_pbs_project_default", None), _field("group")
        ),
        partition=_field("queue"),
        state=state,
        scheduler=pl.lit("pbs"),
        submit=pl.coalesce(_time("qtime"), _time("ctime")),
        eligible=_time("etime"),
        start=_time("start"),
        stop=_time("end"),
        node_list=_field("exec_host")
        .str.replace_all(r"/[^+]*", "")
        .str.split("+")
        .list.unique(maintain_order=True)
        .list.join(","),
        nodes=pl.coalesce(_number("unique_node_count"), nodes),
        gpus=pl.coalesce(_number("Resource_List.ngpus"), per_node_gpus * nodes, 0),
        memory_bytes=values.positive(pl.coalesce(asked_virtual, asked, per_task * pl.col("cpus"))),
        used_cpu_seconds=values.duration(_field("resources_used.cput")),
        used_memory_bytes=resident,
        # A limit on virtual memory must cover the address space, and not only what is resident.
        needed_memory_bytes=pl.when(asked_virtual.is_null()).then(resident).otherwise(virtual),
        usage_source=pl.when(_field("resources_used.cput").is_not_null()).then(pl.lit("accounting")),
    )


def _read(document: Document) -> Iterator[Parsed]:
    for lines in numbered_lines(document):
        if (
            document.unterminated
            and lines.height
            and "resources_used.walltime=" not in lines["text"][-1][:-7]
        ):
            document.note("complete_input", CUT_OFF)
            lines = lines.head(-1)
        records = lines.select(pl.col("text").str.extract_groups(_RECORD).struct.unnest(), LINE)
        # An array's own record, `12[]`, spans its tasks and holds nothing itself.
        ended = pl.col("type").is_in(("E", "R")) & ~pl.col("id").str.contains("[]", literal=True)
        jobs = _jobs(records.filter(ended & ((pl.col("type") == "E") | _time("end").is_not_null())))
        broken = records.filter(pl.col("type").is_null())
        rejects = broken.select(LINE, reason=pl.lit("The line is no accounting record."))
        yield Parsed(jobs=values.as_jobs(jobs), rejects=rejects)


READERS = (TextReader("pbs", lambda document: bool(re.search(_RECORD, document.head[:4096], re.M)), _read),)
