"""Any table of readings, long (one value per row) or wide (one column per metric)."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from telemetry_assets.catalogue.identity import ROLES
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers.reader import TableReader
from telemetry_assets.ingest.tabular.columns import find_roles
from telemetry_assets.ingest.tabular.headers import Header, key_of, split_unit, unit_in_name, words_of
from telemetry_assets.ingest.tabular.numbers import Numbers, common_unit, rescaled, split_numbers
from telemetry_assets.ingest.tabular.roles import Roles
from telemetry_assets.ingest.tabular.series import Column, name_from_file, readings
from telemetry_assets.ingest.tabular.sheet import Sheet
from telemetry_assets.ingest.tabular.software import (
    ALL_PROGRAMS,
    find_owners,
    find_services,
    give_to_owners,
    names_software,
    naming_words,
)
from telemetry_assets.units import parse_unit
from telemetry_assets.words import listing

_ROLE_LABELS = {key_of(label): label for labels in ROLES.values() for label in reversed(labels)}
_ENTITY_KEYS = frozenset(
    key_of(label)
    for role in ("host", "pod", "gpu_uuid", "gpu", "cpu", "thread", "queue", "nodegroup", "site")
    for label in ROLES[role]
)
_HOST_KEYS = frozenset(map(key_of, ROLES["host"]))
_MACHINE_WORDS = frozenset(
    {"host", "node", "machine", "server", "computer", "box", "system", "instance", "vm"}
)
# Rows that differ in these are parts of one machine, and may overlap.
_PART = re.compile(
    r"domain|zone|mode|component|type|kind|part|channel|sensor|phase|rail|socket|core|quantile|^le$|label|tag"
    r"|package|pkg|dram|psys|platform|total|cpu|gpu|mem|user|idle|disk|interface",
    re.IGNORECASE,
)
_HOST_HEADER = re.compile(
    r"[\w.-]+:\d{2,5}|(node|host|server|nid|worker|cn)[-_]?\d+(\.[\w.-]+)?", re.IGNORECASE
)
_NOT_REAL_POWER = {"apparent": "VA", "reactive": "var"}
_MILLI_OR_MEGA = {unit.lower(): (unit, f"M{unit[1:]}") for unit in ("mW", "mJ", "mWh")}
_NAMES_POWER = re.compile(r"power|pwr|energy|consum|draw", re.IGNORECASE)
_NAMES_A_GPU = re.compile(r"gpu|nvidia|smi|nvml|card|uuid|index", re.IGNORECASE)
_APART = "\x1f"


def read_table(
    sheet: Sheet,
    *,
    name: str | None = None,
    title: str | None = None,
    labels: Sequence[str] = (),
    ignore: Sequence[str] = (),
    values: Sequence[str] = (),
    guess_host: bool = True,
    fixed_labels: Mapping[str, str] | None = None,
) -> Parsed:
    """Read a table by its settings, these hints, and what its columns hold.

    name: the metric of a `value` column. labels, ignore, values: columns, which need not exist.
    title: stands in for the file's name, as the metric of readings that name none.
    fixed_labels: labels for every series, where no column has that name.
    """
    if not sheet.headed:
        raise UnreadableError(
            "The table has no header row. Add one, or list its column names as table.header in experiment.toml."
        )
    first_piece = sheet.decided.roles is None
    roles = find_roles(sheet, labels, ignore, values, long_name=name is not None)
    if not roles.value and not roles.values:
        raise UnreadableError(
            f"None of its columns ({listing([header.name[:40] for header in sheet.headers], 6)}) holds readings. "
            "If one does, list it in table.values in experiment.toml."
        )
    entities = {header.key for header in roles.labels} & _ENTITY_KEYS
    if first_piece:
        may_guess = guess_host and name is None and not (fixed_labels or {}).keys() - {"panel"}
        stated = sheet.find(sheet.document.options.entity)
        sheet.decided.host_column = stated or (_guess_host(sheet, roles) if may_guess else None)
        if may_guess and not (entities or sheet.decided.host_column):
            sheet.decided.service_column = find_services(sheet, roles)
    host = sheet.decided.host_column
    for header in roles.labels:
        if header.key in _HOST_KEYS or header == host:
            sheet = sheet.without_totals(header)
        elif header == sheet.decided.service_column:
            sheet = sheet.without_totals(header, ALL_PROGRAMS)
    fixed = {
        label: pl.Series([value]).new_from_index(0, sheet.height)
        for label, value in (fixed_labels or {}).items()
    }
    host_last = sorted(roles.labels, key=lambda header: header == host)
    label_cells = fixed | {_label_name(sheet, header): sheet.label(header) for header in host_last}
    times = sheet.times(roles.time, by=[*roles.labels, *filter(None, [roles.metric])])
    title = name or title or name_from_file(sheet.document)
    columns = _wide_columns(sheet, roles.values, title)
    if roles.value:
        columns.insert(0, _long_column(sheet, roles, roles.value, title))
    parsed = readings(sheet, times, label_cells, columns)
    parsed.series = _without_gpu_name(sheet, parsed.series)
    software = [
        _label_name(sheet, header) for header in roles.labels if names_software(header) and header != host
    ]
    if first_piece and may_guess and software and not entities - _HOST_KEYS:
        sheet.decided.owners = find_owners(parsed, software, bool(sheet.decided.service_column))
    if sheet.decided.owners:
        give_to_owners(parsed, software, sheet.decided.owners)
    return parsed


def _without_gpu_name(sheet: Sheet, series: pl.DataFrame) -> pl.DataFrame:
    """`power.draw` is nvidia-smi's name for a card's power, but a table with no sign of a GPU may meter a rack."""
    names = series["name"].unique().to_list()
    drawn = [name for name in names if folded(name) == "power_draw"]
    if not drawn or "power_draw" in map(folded, sheet.settings.metrics):
        return series
    around = (
        sheet.document.stem,
        *names,
        *(header.name for header in sheet.headers),
        *series["labels"].head(9),
    )
    if any(map(_NAMES_A_GPU.search, around)):
        return series
    return series.with_columns(pl.col("name").replace(drawn, [f"metered {name}" for name in drawn]))


def _label_name(sheet: Sheet, header: Header) -> str:
    """Labels keep their header's name, except those which become `host` and `service`."""
    if header == sheet.decided.host_column and (header.key not in _ENTITY_KEYS or header.key in _HOST_KEYS):
        return "host"
    if header == sheet.decided.service_column:
        return "service"
    if folded(header.name) in _ROLE_LABELS.values():
        return header.name
    return _ROLE_LABELS.get(header.key, header.name)


def _guess_host(sheet: Sheet, roles: Roles) -> Header | None:
    keys = {header.key for header in roles.labels}
    if sheet.settings.label_names or keys & _HOST_KEYS:
        return None
    for header in roles.labels:
        words = naming_words(header)
        if words and words <= _MACHINE_WORDS | {"compute", "worker", "source"} and words & _MACHINE_WORDS:
            return header
    varying = [header for header in roles.labels if sheet.label(header).drop_nulls().n_unique() > 1]
    if keys & _ENTITY_KEYS or len(varying) != 1 or _PART.search(varying[0].name):
        return None
    if names_software(varying[0]) or any(map(_PART.match, sheet.examples(varying[0], 50))):
        return None
    sheet.document.note(
        "assumptions",
        f'Column "{varying[0].name}" is read as naming the machine. Set table.entity in experiment.toml to confirm it.',
    )
    return varying[0]


def _set_unit(sheet: Sheet, name: str) -> str | None:
    units = sheet.document.options.units
    return next(
        (unit for column, unit in units.items() if key_of(split_unit(column)[0]) == key_of(name)), None
    )


def _implied_unit(sheet: Sheet, name: str) -> str | None:
    """The `metrics` setting, which is applied later, overrides a name's suffix."""
    told = any(
        key_of(column) == key_of(name) and mapping.unit for column, mapping in sheet.settings.metrics.items()
    )
    if told or (unit := unit_in_name(name)):
        return None if told else unit
    if (last := (words_of(name) or [""])[-1]) in _MILLI_OR_MEGA and _NAMES_POWER.search(name):
        small, large = _MILLI_OR_MEGA[last]
        fix = f'Set metrics."{name}".unit to "{small}" or "{large}" in experiment.toml.'
        sheet.document.note(
            "assumptions", f'"{name}" could be in {small} or {large}, so it gives no energy. {fix}'
        )
        return f"{small} or {large}"
    return None


def _unless_apparent(name: str, unit: str | None) -> str | None:
    """Meters label apparent and reactive power in watts too, but neither is energy used."""
    kind = next((_NOT_REAL_POWER[word] for word in words_of(name) if word in _NOT_REAL_POWER), None)
    return re.sub(r"(?i)w(atts?)?", kind, unit) if kind and unit else unit


def _wide_columns(sheet: Sheet, headers: list[Header], title: str) -> list[Column]:
    """Where every column is named after a machine, the metric is what the file is named after."""
    by_host = all(_HOST_HEADER.fullmatch(header.name) for header in headers)
    columns = []
    for header in headers:
        metric = title if by_host else header.name
        numbers = sheet.numbers(replace(header, unit=_set_unit(sheet, metric) or header.unit))
        unit = numbers.unit or _implied_unit(sheet, metric)
        unit = _unless_apparent(metric, unit)
        name = f'{title}{{instance="{header.name}"}}' if by_host else metric
        name = title + name if name.startswith("{") and "__name__" not in name else name
        columns.append(Column(name, numbers._replace(unit=unit)))
        if header.name.startswith(f"{header.text} #"):
            sheet.document.note(
                "assumptions", f'Two columns are named "{header.text}". The later is read as "{header.name}".'
            )
    return columns


def _long_column(sheet: Sheet, roles: Roles, value: Header, title: str) -> Column:
    """Each metric of a long table has its own unit: in a column, in its cells or in its name."""
    values, written, bad = split_numbers(sheet.raw(value), sheet.document, sheet.marks)
    set_unit = _set_unit(sheet, value.name)
    if roles.metric is None and roles.unit is None and written is None:
        unit = _set_unit(sheet, title) or set_unit or value.unit or _implied_unit(sheet, title)
        return Column(title, Numbers(values, unit, bad), required=True)
    names = sheet.text(roles.metric) if roles.metric else pl.Series([title]).new_from_index(0, sheet.height)
    keys = names
    if roles.unit:
        stated = sheet.label(roles.unit).fill_null("")
        written = stated if written is None else written.zip_with(written != "", stated)
    if written is not None:
        keys = names + _APART + written
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for key, rows in (
        keys.filter(values.is_not_null()).drop_nulls().alias("key").value_counts().sort("key").rows()
    ):
        metric, _, spelling = key.partition(_APART)
        spellings[metric][spelling] = rows
    factors: dict[str, float] = {}
    bare, units = {}, {}
    for metric, seen in spellings.items():
        bare[metric], in_name = split_unit(metric)
        known = _set_unit(sheet, bare[metric]) or set_unit or in_name or value.unit
        known = known or sheet.decided.metric_units.get(metric)
        unit, own = common_unit(seen, known)
        if roles.unit and not any(map(parse_unit, seen)):
            own = dict.fromkeys(seen, 1.0)
        sheet.decided.metric_units[metric] = unit
        units[metric] = unit or _implied_unit(sheet, bare[metric])
        factors |= {f"{metric}{_APART}{spelling}": factor for spelling, factor in own.items()}
    if written is not None:
        converted = rescaled(values, keys, factors)
        values, bad = converted, bad | (converted.is_null() & values.is_not_null())
    unit_cells = (
        names.replace_strict(units, default=None, return_dtype=pl.String) if any(units.values()) else None
    )
    if any(metric != short for metric, short in bare.items()):
        names = names.replace(bare)
    return Column(names, Numbers(values, None, bad), units=unit_cells, required=True)


READERS = (TableReader("table", lambda sheet: True, read_table),)
