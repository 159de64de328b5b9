"""Pod traces: one folder per trial, holding a `timestamp,value,<labels>` file for each metric.

The file's name gives the workload, the replica count and the metric. The catalogue knows what each metric is.
"""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

import polars as pl

from telemetry_assets.catalogue.identity import ROLES
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.catalogue.pods import OWN_VALUES, TRACE_FORMAT
from telemetry_assets.ingest.files.document import Document
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers.reader import TableReader, TextReader
from telemetry_assets.ingest.tabular.headers import words_of
from telemetry_assets.ingest.tabular.roles import REMARK_WORDS
from telemetry_assets.ingest.tabular.series import Column, readings
from telemetry_assets.ingest.tabular.sheet import Sheet

_TRIAL = r"(?P<workload>.+)_r(?P<replicas>\d+)"
# A file manager may have added ` (1)` or ` copy` after the time stamp.
_METRIC = r"(?P<metric>[a-z]\w*?)(?:_\d{8}_\d{6}.*)?"
_FILE_NAME = re.compile(f"{_TRIAL}_{_METRIC}", re.IGNORECASE)
_SHORT_NAME = re.compile(f"(?:.*/)?{_TRIAL.replace('.+', '[^/]+')}/{_METRIC}", re.IGNORECASE)
_KNOWN_START = re.compile(r"(pod|app|inference|gpu|cpu|memory|io)_|node_(psi|cpu_usage|memory_[ua])")
_TOTALS = ("app_throughput", "inference_throughput", "inference_total")
_SHARES = re.compile(r"node_(cpu_usage|memory_used_percent|psi_\w+)")
# No share from 0 to 1 gets this high by rounding.
_SURELY_PERCENT = 2
# A table saved with its row numbers has a column without a name.
_NOT_A_LABEL = re.compile(r"timestamp|value|_*|unnamed_\d+|column_?\d+")
_FACT = re.compile(r"^\s*(\w[\w ]*?)\s*:\s*(.*?)\s*$", re.MULTILINE)


def _named(document: Document) -> re.Match[str] | None:
    if full := _FILE_NAME.fullmatch(document.stem):
        return full
    short = _SHORT_NAME.fullmatch(f"{PurePosixPath(document.name).parent}/{document.stem}")
    return short if short and _KNOWN_START.match(short["metric"]) else None


def _accepts_trace(sheet: Sheet) -> bool:
    return bool(_named(sheet.document)) and sheet.has("timestamp", "value") and not sheet.find("metric")


def _differs_by_pod(times: pl.Series, pods: pl.Series, values: pl.Series) -> bool:
    """A total may be repeated beside each pod's name. Only values that differ are the pods' own."""
    steps = pl.DataFrame({"time": times, "pod": pods, "value": values}).drop_nulls().group_by("time")
    distinct = steps.agg(differs=(pl.col("value").n_unique() > 1) & (pl.col("pod").n_unique() > 1))
    return 2 * distinct["differs"].sum() > distinct.height


def _is_label(column: str) -> bool:
    remark = REMARK_WORDS.intersection(words_of(column))
    return not (remark or column == "__name__" or _NOT_A_LABEL.fullmatch(folded(column)))


def _gpu_host(sheet: Sheet) -> str | None:
    """The one host that the folder's GPU files name, if there is just one."""
    decided = sheet.document.folder.decided
    if decided.gpu_hosts is None:
        hosts: set[str] = set()
        for other in sheet.neighbours():
            named, column = _named(other.document), other.find(*ROLES["host"])
            if named and named["metric"].lower().startswith("gpu_") and column:
                hosts.update(other.label(column).drop_nulls().unique())
        decided.gpu_hosts = hosts
    return min(decided.gpu_hosts) if len(decided.gpu_hosts) == 1 else None


def _read_trace(sheet: Sheet) -> Parsed:
    named = _named(sheet.document)
    assert named
    metric, times, numbers = named["metric"].lower(), sheet.times("timestamp"), sheet.numbers("value")
    labels = {folded(header.name): sheet.label(header) for header in sheet.headers if _is_label(header.name)}
    fixed = {"workload": named["workload"]}
    if "pod" in labels and not metric.startswith(("gpu_", "node_")):
        fixed["replicas"] = str(int(named["replicas"]))
    # A node's query averages its labels away. Left nameless, it would be a second machine beside its own GPU.
    nameless = metric.startswith("node_") and not (sheet.find(*ROLES["host"]) or sheet.document.options.host)
    if nameless and (host := _gpu_host(sheet)):
        fixed["hostname"] = host
    if metric in _TOTALS and "pod" in labels and _differs_by_pod(times, labels["pod"], numbers.values):
        fixed[OWN_VALUES] = "true"
    labels |= {name: pl.repeat(value, sheet.height, eager=True) for name, value in fixed.items()}
    if _SHARES.fullmatch(metric) and 2 * (numbers.values > _SURELY_PERCENT).sum() > sheet.height:
        numbers = numbers._replace(unit=numbers.unit or "%")
    parsed = readings(sheet, times, labels, [Column(metric, numbers, "gauge")])
    parsed.trial_labels = {"workload": named["workload"], "replicas": str(int(named["replicas"]))}
    return parsed


def _accepts_facts(document: Document) -> bool:
    return "_timestamps" in f"_{document.stem.lower()}" and bool(
        _facts(document.head).keys() & {"workload", "replicas"}
    )


def _facts(text: str) -> dict[str, str]:
    return {folded(key): value for key, value in _FACT.findall(text) if value}


def _read_facts(document: Document) -> Iterator[Parsed]:
    """The readings give a trial's start and end, and the file names its workload and replicas."""
    facts = _facts(document.head)
    if named := re.match(f"{_TRIAL}_", document.stem, re.IGNORECASE):
        facts |= {"workload": named["workload"], "replicas": str(int(named["replicas"]))}
    yield Parsed(
        trial_labels={key: facts[key] for key in ("workload", "replicas", "simulated") if key in facts}
    )


READERS = (
    TextReader("pod_trial", _accepts_facts, _read_facts),
    TableReader(TRACE_FORMAT, _accepts_trace, _read_trace, whole=True),
)
