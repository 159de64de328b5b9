"""Tables with a column that names software: which readings are a service's, and which its machine's."""

import json
import re
from collections.abc import Sequence

import polars as pl

from telemetry_assets.catalogue.identity import ROLES, role
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.catalogue.serving import load_metric
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.tabular.headers import Header, words_of
from telemetry_assets.ingest.tabular.roles import Roles
from telemetry_assets.ingest.tabular.sheet import Sheet
from telemetry_assets.schemas.table import encode_labels
from telemetry_assets.units import parse_unit

# Software shares a machine, so its readings are neither a machine's nor additional to them.
_SOFTWARE_WORDS = frozenset(
    {*ROLES["service"], "svc", "microservice", "container", "process", "program", "namespace", "endpoint"}
)
_OF_A_MACHINE = frozenset({"host", "node", "machine", "platform"})
# Programs are measured side by side if this share of the rows is of another one than the row before.
_MIN_CHANGEOVERS = 0.25
_MOST, _NEARLY_ALL = 0.5, 0.9
# Readings that differ by no more than this share may be of one meter.
_ALIKE = 0.05
_ORDINAL = re.compile(r"[-_.]\d+$")
ALL_PROGRAMS = r"(?i)^(all|overall|sum|(grand )?total|(all|total)[ _](services|apps|containers|processes))$"
MACHINE, POD = "machine", "pod"


def naming_words(header: Header) -> set[str]:
    return set(words_of(header.name)) - {"id", "name", "no", "number", "fqdn"}


def names_software(header: Header) -> bool:
    return bool(words := naming_words(header)) and words <= _SOFTWARE_WORDS


def find_services(sheet: Sheet, roles: Roles) -> Header | None:
    """The column of software that is measured side by side. Programs that take turns are phases of a machine."""
    if not (named := list(filter(names_software, roles.labels))):
        return None
    if service := sheet.find("service"):
        return service
    order = sheet.times(roles.time, by=roles.labels).arg_sort()
    changes = {header: sheet.label(header).gather(order).rle().len() - 1 for header in named}
    most = max(changes, key=changes.__getitem__)
    return most if changes[most] > _MIN_CHANGEOVERS * sheet.height else None


def _without(labels: str, software: Sequence[str]) -> str:
    return encode_labels({name: value for name, value in json.loads(labels).items() if name not in software})


def _is_whole(labels: str, software: Sequence[str]) -> bool:
    """Whether a series names no program, or all of them, as a parent cgroup's or a `Total` does."""
    names = list(map(json.loads(labels).get, software))
    return any(not name or re.match(ALL_PROGRAMS, name) for name in names)


def _in_order(parsed: Parsed, software: Sequence[str]) -> pl.DataFrame:
    """Each machine's samples of each metric by time. One is `joined` if it was read with the one before.

    Programs that take even turns are a whole share of their cadence apart, and those read together under half.
    """
    places = pl.Series([_without(labels, software) for labels in parsed.series["labels"]], dtype=pl.String)
    series = parsed.series.with_columns(place=places).select(
        "series", "name", "unit", group=pl.struct("name", "place").rank("dense")
    )
    rows = parsed.samples.join(series, on="series").sort("group", "time", "series")
    step = pl.col("time").to_physical().diff()
    cadence = pl.col("own_step").median().over("group").fill_null(0)
    other = (pl.col("series").diff() != 0) & (pl.col("group").diff() == 0)
    near = (step == 0) | (2 * step * pl.col("series").n_unique().over("group") < cadence)
    return rows.with_columns(own_step=step.over("series")).with_columns(
        other=other.fill_null(False), joined=(other & near).fill_null(False)
    )


def _evidence(rows: pl.DataFrame) -> pl.DataFrame:
    """For each metric, how the readings of a machine's programs relate."""
    value, joined = pl.col("value"), pl.col("joined")
    rows = rows.with_columns(
        apart=value.diff().abs(),
        accompanied=(joined | joined.shift(-1, fill_value=False)).mean().over("series"),
        in_turn=pl.col("other").mean().over("group"),
        spread=value.std().over("series"),
    )
    apart = pl.col("apart").filter(joined)
    return rows.group_by("name").agg(
        pl.first("unit"),
        highest=value.max(),
        at_once=pl.max("accompanied") > _MOST,
        interleaved=pl.max("in_turn") > _MIN_CHANGEOVERS,
        equal=(apart == 0).mean() > _NEARLY_ALL,
        alike=(apart <= _ALIKE * value.filter(joined).abs()).mean() > _NEARLY_ALL,
        varies=pl.max("spread") > 0,
    )


def find_owners(parsed: Parsed, software: Sequence[str], are_services: bool) -> dict[str, str]:
    """The metrics that are a `MACHINE`'s value on each program's row, or a `POD`'s: one program's on one machine.

    Where the rows `are_services`, they name no machine and have no pods. A metric that is left out keeps its
    labels, and power that may overlap then gives no total.
    """
    given = parsed.series.select("name", "labels").rows()
    several = len({tuple(map(json.loads(labels).get, software)) for _, labels in given}) > 1
    contained = any("container" in words_of(label) for label in software)
    with_whole = {name for name, labels in given if _is_whole(labels, software)}
    owners = {}
    for seen in _evidence(_in_order(parsed, software)).iter_rows(named=True):
        name, base = seen["name"], (unit := parse_unit(seen["unit"])) and unit.base
        takes_turns = several and not (seen["at_once"] or seen["interleaved"])
        if folded(name).partition("_")[0] in _OF_A_MACHINE:
            owner = MACHINE if seen["alike"] or not seen["at_once"] else None
        elif are_services:
            owner = MACHINE if base in ("W", "J") and takes_turns else None
        elif several and load_metric(folded(name), base or None):
            owner = POD
        elif seen["at_once"] and seen["equal"]:
            # Equal constants may as well be each program's own.
            owner = MACHINE if seen["varies"] else None
        elif base in ("W", "J"):
            owner = POD if seen["at_once"] and not seen["alike"] and name not in with_whole else None
        else:
            several_cpus = contained and "cpu" in words_of(name) and seen["highest"] > 100
            owner = POD if seen["at_once"] or seen["interleaved"] or several_cpus else None
        if owner:
            owners[name] = owner
    return owners


def _as_pod(labels: str, software: Sequence[str]) -> str:
    """Replicas differ only in their host, or in their container's number."""
    own = json.loads(labels)
    names = {label: own[label] for label in software if label in own}
    if not names:
        return labels
    host = role({folded(label): value for label, value in own.items()}, "host")
    pod = "/".join(filter(None, (host, *(name.strip("/") for name in names.values()))))
    stems = (
        _ORDINAL.sub("", name) if "container" in words_of(label) else name for label, name in names.items()
    )
    return encode_labels(own | {"pod": pod, "workload": " ".join(dict.fromkeys(stems))})


def give_to_owners(parsed: Parsed, software: Sequence[str], owners: dict[str, str]) -> None:
    """Label a pod's series as a pod's, and keep one copy of a machine's."""
    if of_machines := [name for name, owner in owners.items() if owner == MACHINE]:
        rows = _in_order(parsed, software).filter(~(pl.col("joined") & pl.col("name").is_in(of_machines)))
        parsed.samples = rows.select(parsed.samples.columns)
    relabel = {POD: _as_pod, MACHINE: _without}
    labels = [
        relabel[owners[name]](own, software) if name in owners else own
        for name, own in parsed.series.select("name", "labels").iter_rows()
    ]
    parsed.series = parsed.series.with_columns(labels=pl.Series(labels, dtype=pl.String))
