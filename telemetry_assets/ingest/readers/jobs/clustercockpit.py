"""ClusterCockpit's job archive: a `meta.json` and a `data.json` per job, and a `cluster.json`."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files import json_text
from telemetry_assets.ingest.files.document import Document
from telemetry_assets.ingest.parsed import RECORDS, SAMPLES, SERIES, Parsed
from telemetry_assets.ingest.readers.jobs import values
from telemetry_assets.ingest.readers.jobs.tables import with_load
from telemetry_assets.ingest.readers.reader import TextReader
from telemetry_assets.schemas.jobs import NODE_TYPE
from telemetry_assets.schemas.table import UTC_TIME, encode_labels
from telemetry_assets.units import parse_unit

_GIGA = 1e9
_NO_START = (
    "A job's data.json holds no times. Keep it in its folder of the archive, which is named for the start."
)


def _content(document: Document) -> Any:
    whole, _ = json_text.whole_values(document.data().decode(), document.settings.limits.nesting)
    if not whole:
        raise UnreadableError("The file is cut off. Copy it again.")
    return whole[0]


def _naming_missing_fields(
    read: Callable[[Document], Iterator[Parsed]],
) -> Callable[[Document], Iterator[Parsed]]:
    def checked(document: Document) -> Iterator[Parsed]:
        try:
            yield from read(document)
        except KeyError as field:
            raise UnreadableError(f"It lacks ClusterCockpit's field {field}. Copy it again.") from None

    return checked


def _spelling(unit: Any) -> str:
    """Older archives write a unit as text."""
    return unit.get("prefix", "") + unit.get("base", "") if isinstance(unit, dict) else str(unit or "")


def _rate(quantity: Any, key: str) -> float | None:
    """A FLOP rate or a bandwidth, which is in billions where no unit is stated."""
    if not isinstance(quantity, dict):
        return quantity and quantity * _GIGA
    unit, value = parse_unit(_spelling(quantity.get("unit"))), quantity.get(key)
    return value and value * (unit.factor if unit else _GIGA)


@_naming_missing_fields
def _read_meta(document: Document) -> Iterator[Parsed]:
    meta = _content(document)
    means, seconds = meta.get("statistics") or {}, meta.get("duration")
    if not all(isinstance(time, int | float) and 0 <= time < 5e9 for time in (meta["startTime"], seconds)):
        raise UnreadableError("Its startTime and duration must be numbers of seconds. Export it again.")
    limit = meta.get("walltime") or 0
    row = {
        "job": str(meta["jobId"]),
        "name": (meta.get("metaData") or {}).get("jobName"),
        **{name: meta.get(name) for name in ("cluster", "user", "partition")},
        "account": meta.get("project"),
        "hardware": meta.get("subCluster"),
        "state": meta.get("jobState", ""),
        "submit": (meta.get("submitTime") or 0) * 1_000_000 or None,
        "start": meta["startTime"] * 1_000_000,
        "stop": (meta["startTime"] + seconds) * 1_000_000,
        "seconds": seconds,
        # A limit that the job outlived twice over is a placeholder.
        "time_limit_seconds": limit if 2 * limit > seconds else None,
        "node_list": ",".join(node["hostname"] for node in meta.get("resources", ())) or None,
        "nodes": meta.get("numNodes"),
        "cpus": meta.get("numHwthreads") or None,
        "gpus": meta.get("numAcc", 0),
        "exclusive": meta.get("shared") == "none" or meta.get("exclusive") == 1,
        "gpu_percent": means.get("acc_utilization", {}).get("avg"),
        "flops_per_second": _rate(means.get("flops_any"), "avg"),
        "memory_bytes_per_second": _rate(means.get("mem_bw"), "avg"),
        "line": 1,
    }
    job = values.as_jobs(pl.DataFrame([row]).with_columns(values.state(pl.col("state"))))
    job = job.with_columns(load=pl.lit(means.get("cpu_load", {}).get("avg"), pl.Float64))
    yield Parsed(jobs=values.as_jobs(with_load(job)))


@_naming_missing_fields
def _read_data(document: Document) -> Iterator[Parsed]:
    if not (folder := re.search(r"(?:^|/)(\d{9,10})/[^/]*$", document.name)):
        raise UnreadableError(_NO_START)
    series: list[tuple[object, ...]] = []
    samples = [SAMPLES.to_frame()]
    for name, scopes in _content(document).items():
        # Finer scopes repeat the node's figure in parts. A GPU's readings are its own.
        scope = next((scope for scope in ("accelerator", "node") if scope in scopes), next(iter(scopes)))
        metric, seen = scopes[scope], defaultdict[str, int](int)
        unit = _spelling(metric.get("unit"))
        for each in metric["series"]:
            labels = {"host": each["hostname"]}
            if scope != "node":
                labels["gpu" if scope == "accelerator" else scope] = str(
                    each.get("id", seen[each["hostname"]])
                )
                seen[each["hostname"]] += 1
            readings = pl.Series(each["data"], dtype=pl.Float64, strict=False)
            times = (int(folder[1]) + np.arange(len(readings)) * metric["timestep"]) * 1_000_000
            frame = pl.DataFrame(
                {"series": len(series), "time": times, "value": readings, "line": len(series) + 1}
            )
            samples.append(frame.drop_nulls("value").cast({"time": UTC_TIME}).cast(SAMPLES))
            series.append(
                (len(series), name, encode_labels(labels), unit if parse_unit(unit) else None, "gauge")
            )
    yield Parsed(series=pl.DataFrame(series, SERIES, orient="row"), samples=pl.concat(samples))


@_naming_missing_fields
def _read_cluster(document: Document) -> Iterator[Parsed]:
    cluster, rows = _content(document), []
    for place, kind in enumerate(cluster["subClusters"], 1):
        fields = {
            "cluster": cluster.get("name"),
            "hardware": kind.get("name"),
            "peak_flops": _rate(kind.get("flopRateSimd"), "value"),
            "peak_bandwidth": _rate(kind.get("memoryBandwidth"), "value"),
        }
        rows.append((NODE_TYPE, f"{fields['cluster']}/{fields['hardware']}", json.dumps(fields), place))
    yield Parsed(records=pl.DataFrame(rows, RECORDS, orient="row"))


def _has_keys(*keys: str) -> Callable[[Document], bool]:
    def accepts(document: Document) -> bool:
        head = document.head
        return head.lstrip().startswith("{") and all(re.search(f'"{key}"\\s*:', head) for key in keys)

    return accepts


def _is_meta(document: Document) -> bool:
    """The keys come in any order, and a long list of nodes or a job script can push most out of the head."""
    named = document.stem == "meta" and _has_keys("(resources|jobId|numNodes)")(document)
    return named or _has_keys("jobId", "startTime", "numNodes", "resources")(document)


def _is_data(document: Document) -> bool:
    return _has_keys("(node|socket|memoryDomain|core|hwthread|accelerator)", "series", "hostname", "data")(
        document
    )


READERS = (
    TextReader("clustercockpit", _is_meta, _read_meta),
    TextReader("clustercockpit", _is_data, _read_data),
    TextReader("clustercockpit", _has_keys("subClusters"), _read_cluster),
)
