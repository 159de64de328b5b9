"""Tables with a column that names software: which readings are a service's, and which its machine's."""

import json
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
ALL_PROGRAMS = r"(?i)^(all|overall|(all|total)[ _](services|apps|containers|processes))$"
MACHINE, POD = "machine", "pod"


def naming_words(header: Header) -> set[str]:
    return set(words_of(header.name)) - {"id", "name", "no", "number", "fqdn"}


def names_software(header: Header) -> bool:
    return bool(words := naming_words(header)) and words <= _SOFTWARE_WORDS


def side_by_side(sheet: Sheet, roles: Roles) -> list[Header]:
    """The columns of software that is measured side by side, best first. Programs that take turns are phases."""
    if not (named := list(filter(names_software, roles.labels))):
        return []
    order = sheet.times(roles.time, by=roles.labels).arg_sort()
    changes = {header: sheet.label(header).gather(order).rle().len() - 1 for header in named}
    busy = [header for header in named if changes[header] > _MIN_CHANGEOVERS * sheet.height]
    return sorted(busy, key=lambda header: -changes[header])


def find_services(sheet: Sheet, roles: Roles) -> Header | None:
    """The column that names the entities of a table with no machines."""
    service = sheet.find("service")
    return service if service in roles.labels else next(iter(sheet.decided.side_by_side), None)


def _without(labels: str, software: Sequence[str]) -> dict[str, str]:
    return {name: value for name, value in json.loads(labels).items() if name not in software}


def find_owners(parsed: Parsed, software: Sequence[str], are_services: bool) -> dict[str, str]:
    """The metrics that are a `MACHINE`'s value on each program's row, or a `POD`'s: one program's on one machine.

    Where the rows `are_services`, they name no machine, and only a metric's name can make it the machine's.
    """
    given = parsed.series["labels"]
    places = pl.Series([str(_without(labels, software)) for labels in given], dtype=pl.String)
    series = parsed.series.select("series", "name", "unit", place=places.rank("dense"))
    rows = parsed.samples.join(series, on="series").sort("name", "place", "time", "series")
    same = {name: pl.col(name) == pl.col(name).shift() for name in ("series", "time", "value")}
    tied = same["time"] & ~same["series"]
    by_place = rows.group_by("name", "place").agg(
        pl.first("unit"),
        at_once=(~same["series"]).mean() > _MIN_CHANGEOVERS,
        tied=tied.any(),
        differs=(tied & ~same["value"]).any(),
        varies=(~same["value"]).any(),
    )
    found = by_place.group_by("name").agg(pl.first("unit"), pl.exclude("place", "unit").any())
    several = len({tuple(map(json.loads(labels).get, software)) for labels in given}) > 1
    contained = any("container" in words_of(label) for label in software)
    owners = {}
    for name, spelling, at_once, is_tied, differs, varies in found.iter_rows():
        unit, repeated = parse_unit(spelling), is_tied and not differs
        if folded(name).partition("_")[0] in _OF_A_MACHINE:
            owners[name] = MACHINE if not differs else ""
        elif are_services:
            continue
        elif several and load_metric(folded(name), unit.base if unit else None):
            owners[name] = POD
        elif repeated:
            # Equal constants may as well be each program's own.
            owners[name] = MACHINE if varies else ""
        elif at_once or contained:
            owners[name] = POD
    return {name: owner for name, owner in owners.items() if owner}


def _as_pod(labels: str, software: Sequence[str]) -> str:
    own = json.loads(labels)
    if not (names := [own[label] for label in software if label in own]):
        return labels
    plain = {folded(label): value for label, value in own.items()}
    pod = "/".join(filter(None, (role(plain, "host"), *names)))
    return encode_labels({"workload": role(plain, "service") or names[0]} | own | {"pod": pod})


def give_to_owners(parsed: Parsed, software: Sequence[str], owners: dict[str, str]) -> None:
    """Label a pod's series as a pod's, and keep one copy of a machine's."""
    relabel = {
        POD: lambda labels: _as_pod(labels, software),
        MACHINE: lambda labels: encode_labels(_without(labels, software)),
    }
    labels = [
        relabel[owners[name]](own) if name in owners else own
        for name, own in parsed.series.select("name", "labels").iter_rows()
    ]
    parsed.series = parsed.series.with_columns(labels=pl.Series(labels, dtype=pl.String))
    first = parsed.series.select(pl.first("series").over("name", "labels", "unit")).to_series()
    merged = parsed.samples["series"].replace_strict(parsed.series["series"], first)
    owner = parsed.series["name"].replace_strict(owners, default=None)
    is_copy = pl.col("series").is_in(parsed.series.filter(owner == MACHINE)["series"].implode())
    is_copy &= ~pl.struct("series", "time", "value").is_first_distinct()
    parsed.samples = parsed.samples.with_columns(merged).filter(~is_copy)
