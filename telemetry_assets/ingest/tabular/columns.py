"""Decides what each column of a table is: the time, a label, a reading, or nothing that we need."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from telemetry_assets.catalogue.identity import ROLES
from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.tabular.headers import Header, key_of, unit_in_name, words_of
from telemetry_assets.ingest.tabular.layout import is_value
from telemetry_assets.ingest.tabular.numbers import is_missing
from telemetry_assets.ingest.tabular.roles import EITHER_KEYS, Roles, place_integers, place_texts
from telemetry_assets.ingest.tabular.sheet import Sheet, mostly
from telemetry_assets.ingest.tabular.time_formats import TIME_NAMES, looks_like_time
from telemetry_assets.ingest.tabular.times import epoch_microseconds, spread
from telemetry_assets.units import parse_unit
from telemetry_assets.words import listing

_VALUE_NAMES = ("value", "val", "reading", "metric value")
_METRIC_NAMES = (
    *("__name__", "metric", "metric name", "_field", "variable", "series", "measurement", "measure"),
    *("parameter", "quantity", "counter", "counter name", "signal", "kpi", "name", "sensor", "key", "item"),
)
_ROLE_KEYS = frozenset(key_of(label) for labels in ROLES.values() for label in labels)
_ID_WORDS = frozenset(
    {"id", "uuid", "guid", "serial", "sn", "index", "idx", "pid", "ppid", "tid", "uid", "rank", "port"}
    | {"version", "le", "quantile", "jobid", "job", "task", "trial", "run"}
    | {"rack", "slot", "outlet", "channel", "replica"}
)
_ROW_NUMBER_KEYS = frozenset({"unnamed0", "indexlevel0", "row", "rownumber", "rownum", "seq", "no", "#"})
_TIME_WORDS = frozenset({"time", "timestamp", "ts", "epoch", "date", "datetime", "unix", "at", "elapsed"})
_UNIT_WORDS = frozenset({"s", "sec", "secs", "seconds", "ms", "us", "ns", "utc"})
_CLOCK, _NAME = re.compile(r"\d:\d\d"), re.compile(r"[^\W\d]")
_EXAMPLES = 60
_MONTH_MICROSECONDS = 31 * 86_400e6


class NotReadingsError(UnreadableError):
    """The file is a sound table of something else, so no total lacks anything without it."""


def named(sheet: Sheet, setting: str, names: Sequence[str] | str | None) -> list[Header]:
    """The columns that a setting names. One that this table lacks is noted, since it may be a typo."""
    wanted = [names] if isinstance(names, str) else list(names or ())
    if absent := [f'"{name}"' for name in wanted if not sheet.find(name)]:
        columns = listing([header.name for header in sheet.headers], 8)
        detail = f"The setting {setting} names {listing(absent)}, but the table's columns are {columns}."
        sheet.document.note("assumptions", detail)
    return list(filter(None, map(sheet.find, wanted)))


def find_time(sheet: Sheet) -> Header | None:
    """The column that is named like a time and holds times, else the only one that holds dates."""
    if chosen := named(sheet, "time", sheet.document.options.time):
        return chosen[0]
    by_name = [header for name in TIME_NAMES for header in sheet.headers if _time_key(header) == name]
    if timed := next((header for header in by_name if _holds_times(sheet, header)), None):
        return timed
    candidates = [header for header in sheet.headers[:200] if _is_a_time(sheet, header)]
    if len(candidates) > 1:
        raise UnreadableError(
            f"Several columns hold times: {listing([header.name for header in candidates])}. "
            "Set table.time in experiment.toml to the one at which a row was measured."
        )
    return next(iter(candidates + [header for header in by_name if header.key != "t" or header.unit]), None)


def _time_key(header: Header) -> str:
    words = words_of(header.name)
    return "".join(words[:-1]) if len(words) > 1 and words[-1] in _UNIT_WORDS else header.key


def _holds_times(sheet: Sheet, header: Header) -> bool:
    return mostly(looks_like_time, sheet.examples(header))


def _is_a_time(sheet: Sheet, header: Header) -> bool:
    """A large number may be a count of bytes, so it is a time only under a name that suggests one."""
    examples = sheet.examples(header)
    if not mostly(looks_like_time, examples):
        return False
    words = words_of(header.name)
    suggestive = not header.text or (_TIME_WORDS.intersection(words) and words[-1] != "total")
    return (
        bool(suggestive)
        or not mostly(re.compile(r"[\d.,]+").fullmatch, examples)
        or examples[0].count(".") > 1
    )


def find_roles(
    sheet: Sheet, labels: Sequence[str], ignore: Sequence[str], values: Sequence[str], long_name: bool
) -> Roles:
    """Roles are decided on a table's first piece and kept. A column that is empty there waits for a later one."""
    roles = sheet.decided.roles = sheet.decided.roles or _stated_roles(sheet, labels, ignore, long_name)
    placed = roles.placed()
    roles.values += [header for header in map(sheet.find, values) if header and header not in placed]
    placed.update(roles.values)
    texts, integers = [], []
    for header in (header for header in sheet.headers if header not in placed):
        cells = _filled(sheet.raw(header))
        match _kind_of_column(sheet, roles.time, header, cells) if cells else None:
            case "label":
                roles.labels.append(header)
            case "text":
                texts.append(header)
            case "other":
                roles.ignored.append(header)
            case "integers" if not sheet.document.options.values:
                integers.append(header)
            case "numbers" | "integers":
                (roles.ignored if sheet.document.options.values else roles.values).append(header)
    place_texts(sheet, roles, texts)
    place_integers(sheet, roles, integers)
    roles.values.sort(key=lambda header: int(header.column))
    return roles


def _untimed(sheet: Sheet) -> UnreadableError:
    columns = listing([header.name[:40] for header in sheet.headers], 6)
    if _lists_things(sheet):
        return NotReadingsError(
            f"It lists things, one per row, and none of its columns ({columns}) is a time. "
            "If it does hold readings, add a column with the time of each."
        )
    return UnreadableError(
        f"None of its columns ({columns}) is clearly the time. Set table.time in experiment.toml if one is, "
        "or add a column with the time of each row."
    )


def _lists_things(sheet: Sheet) -> bool:
    """Whether a table without a time describes runs or machines: each row has a name of its own.

    A row of watts or joules for each machine or GPU may be a missing part of the total, so it does not count.
    """
    headers = sheet.headers[:200]
    if any(
        _TIME_WORDS.intersection(words_of(header.name)[:1]) or mostly(_CLOCK.search, sheet.examples(header))
        for header in headers
    ):
        return False
    units = (parse_unit(header.unit or unit_in_name(header.name)) for header in headers)
    metered = any(unit and unit.base in ("W", "J") for unit in units) or any(
        {"power", "energy"}.intersection(words_of(header.name)) for header in headers
    )
    if metered and any(header.key in _ROLE_KEYS - {"model", "name", "workload"} for header in headers):
        return False
    return any(
        sheet.raw(header).n_unique() == sheet.height and mostly(_NAME.match, sheet.examples(header))
        for header in headers[:2]
    )


def _stated_roles(sheet: Sheet, labels: Sequence[str], ignore: Sequence[str], long_name: bool) -> Roles:
    options = sheet.document.options
    time = find_time(sheet)
    if time is None:
        raise _untimed(sheet)
    roles = Roles(time)
    roles.ignored = named(sheet, "ignore", options.ignore) + list(filter(None, map(sheet.find, ignore)))
    roles.ignored += filter(None, [sheet.date_beside(time)])
    roles.value = next(iter(named(sheet, "value", options.value)), None)
    roles.metric = next(iter(named(sheet, "metric", options.metric)), None)

    def unplaced(headers: Sequence[Header | None]) -> list[Header]:
        return [header for header in dict.fromkeys(headers) if header and header not in roles.placed()]

    roles.values = unplaced(named(sheet, "values", options.values))
    roles.labels = unplaced(named(sheet, "entity", options.entity) + named(sheet, "labels", options.labels))
    roles.labels += unplaced([*map(sheet.find, (*labels, *sheet.settings.label_names.values()))])
    mapped = [*map(sheet.find, sheet.settings.metrics)]
    usual = [header for header in map(sheet.find, _VALUE_NAMES) if header not in mapped]
    roles.value = roles.value or next(iter(unplaced(usual)), None)
    if roles.value is None and roles.metric and len(roles.values) == 1:
        roles.value = roles.values.pop()
    if roles.value:
        worded = [
            h for h in unplaced([*map(sheet.find, _METRIC_NAMES)]) if not mostly(is_value, sheet.examples(h))
        ]
        roles.metric = roles.metric or (None if long_name else next(iter(worded), None))
        roles.unit = next(iter(unplaced([sheet.find("unit", "units", "uom")])), None)
    roles.values += unplaced([*mapped, *map(sheet.find, options.units)])
    return roles


def _filled(cells: pl.Series) -> list[str]:
    """Cells from all over a column, without the missing ones."""
    filled = [cell for cell in map(str.strip, spread(cells, _EXAMPLES)) if not is_missing(cell)]
    if filled or len(cells) <= _EXAMPLES:
        return filled
    return _filled(cells.unique(maintain_order=True).head(_EXAMPLES))


def _is_far_from(sheet: Sheet, time: Header, cell: str) -> bool:
    """Whether a number that could be a time is far from the table's own, as nanoseconds of CPU time would be."""
    if not re.fullmatch(r"\d+(\.\d*)?", cell):
        return False
    apart = sheet.times(time, by=()).to_physical().to_numpy() - epoch_microseconds(np.array([float(cell)]))
    return not (np.abs(apart) < _MONTH_MICROSECONDS).any()


def _kind_of_column(sheet: Sheet, time: Header, header: Header, cells: list[str]) -> str:
    distinct = list(dict.fromkeys(cells))
    words = words_of(header.name) or [""]
    if looks_like_time(cells[0]) and _is_a_time(sheet, header) and not _is_far_from(sheet, time, cells[0]):
        return "other"
    if header.unit and any(map(is_value, distinct)):
        return "numbers"
    if header.key in _ROLE_KEYS - EITHER_KEYS:
        return "label"
    numbers = [
        cell
        for cell in distinct
        if is_value(cell) or re.fullmatch(r"[-+$€£]?[\d.,]+ [^\d ]{1,12}|[$€£][\d.,]+", cell)
    ]
    # A meter that mostly says `ERR` is still a meter.
    failing = len(distinct) - len(numbers) <= 2 and any(re.search(r"\d[.,]\d", cell) for cell in numbers)
    if (failing and len(numbers) < len(distinct)) or (numbers and unit_in_name(header.name)):
        return "numbers"
    if len(numbers) * 2 <= len(distinct) and not mostly(set(numbers).__contains__, cells):
        return "label" if header.key in _ROLE_KEYS else "text"
    if mostly(re.compile(r"0\d+|(\d+\.){3}\d{1,3}").fullmatch, numbers):
        return "text"
    whole = all(re.fullmatch(r"-?\d+([.,]0)?", cell) for cell in numbers)
    if whole and (not header.text or header.key in _ROW_NUMBER_KEYS) and len(distinct) == len(cells):
        return "other"
    if words[-1] in _ID_WORDS and (whole or words[-1] in ("le", "quantile", "version")):
        return "text"
    return "integers" if whole else "numbers"
