"""Energy per interval with one row per machine and one column per time: `machine,1700000000,1700003600,...`."""

import numpy as np
import polars as pl

from telemetry_assets.catalogue.identity import ROLES
from telemetry_assets.catalogue.meters import COLUMN_STEP
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files.document import Document
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers.reader import TableReader
from telemetry_assets.ingest.tabular.headers import key_of
from telemetry_assets.ingest.tabular.numbers import parse_numbers
from telemetry_assets.ingest.tabular.series import SeriesRow, samples_frame, series_frame
from telemetry_assets.ingest.tabular.sheet import Sheet, mostly
from telemetry_assets.ingest.tabular.time_formats import looks_like_time
from telemetry_assets.ingest.tabular.times import parse_times
from telemetry_assets.schemas.table import encode_labels
from telemetry_assets.units import parse_unit
from telemetry_assets.words import amount

_MIN_TIMES = 3
_JOULES = {"Wh": 3600, "kWh": 3.6e6, "J": 1}
# From a board computer to a rack-sized GPU server.
_MIN_MACHINE_WATTS, _MAX_MACHINE_WATTS = 2, 20_000
_FIX = 'Set energy.interval_unit in experiment.toml, or head the first column like "machine [kWh]" or "machine [W]".'
_MACHINE_COLUMNS = frozenset(
    map(key_of, (*ROLES["host"], "machine name", "machine id", "machines", "hosts", "nodes"))
)


def _accepts(sheet: Sheet) -> bool:
    times = [
        header.text for header in sheet.headers[:50] if header.text and header.key not in _MACHINE_COLUMNS
    ]
    if any(header.key in _MACHINE_COLUMNS for header in sheet.headers):
        return mostly(looks_like_time, times)
    return (
        len(times) > _MIN_TIMES
        and all(map(looks_like_time, times[1:]))
        and times[1:] == sorted(set(times[1:]))
    )


def _only_plausible_unit(means: np.ndarray, step: int | None, document: Document) -> str | None:
    """`means` has the mean cell of each machine that drew anything, and `step` is in microseconds."""
    if not len(means):
        return None
    if step is None:
        raise UnreadableError(f"It states no unit. {_FIX}")
    watts = {unit: float(np.median(means)) * joules * 1e6 / step for unit, joules in _JOULES.items()}
    plausible = [unit for unit, draw in watts.items() if _MIN_MACHINE_WATTS <= draw <= _MAX_MACHINE_WATTS]
    draws = " or ".join(f"{amount(watts[unit], 'W')} in {unit}" for unit in plausible or watts)
    if len(plausible) != 1:
        raise UnreadableError(f"It states no unit, and a typical machine would draw {draws}. {_FIX}")
    (unit,) = plausible
    document.note(
        "assumptions",
        f"It states no unit and is read as {unit}, the only one of Wh, kWh and J that gives a plausible machine: "
        f"a typical one draws {amount(watts[unit], 'W')}. {_FIX}",
    )
    document.decided.energy_unit = unit
    return unit


def _read(sheet: Sheet) -> Parsed:
    machine = next((header for header in sheet.headers if header.key in _MACHINE_COLUMNS), None)
    if machine is None:
        raise UnreadableError(
            'Its times run across the top. If each row is a machine\'s energy, name the first column "machine". '
            "Otherwise save it with a column of times."
        )
    columns = [header for header in sheet.headers if looks_like_time(header.text)]
    for header in sheet.headers:
        if header is not machine and not looks_like_time(header.text) and sheet.text(header).count():
            sheet.document.note(
                "complete_input", f'Column "{header.text[:80]}" is not a time, and is left out.'
            )
    times = parse_times(pl.Series("header", [header.text for header in columns]), sheet.document)
    if times.has_nulls():
        raise UnreadableError(
            f'The time "{columns[times.is_null().arg_true()[0]].text}" in the header cannot be read.'
        )

    sheet = sheet.without_totals(machine)
    nameless = sheet.label(machine).is_null()
    sheet.reject(nameless, "The row names no machine.")
    sheet = sheet.filter(~nameless)
    cells = pl.concat([sheet.raw(header).cast(pl.String).alias("energy") for header in columns])
    values, unit, bad = parse_numbers(cells, sheet.document, machine.unit, sheet.marks)
    row = np.tile(np.arange(sheet.height), len(columns))
    lines = sheet.lines.to_numpy()[row]
    if bad.any():
        sheet.rejected.append(
            pl.DataFrame({"line": lines[bad.to_numpy()], "reason": "A cell is not a number."})
        )

    stated = parse_unit(unit)
    if stated and stated.base not in ("J", "W"):
        raise UnreadableError(
            f"Its cells are in {unit}, and a table with times across the top must hold energy or power."
        )
    name, reading = (
        ("machine_power", "gauge") if stated and stated.base == "W" else ("machine_energy", "interval")
    )
    filled = values.is_not_null().to_numpy()
    hosts, series = np.unique(sheet.label(machine).to_numpy()[row[filled]].astype(str), return_inverse=True)
    microseconds = np.repeat(times.to_physical().to_numpy(), sheet.height)
    # A row with holes does not show how long its intervals are. The header does.
    steps = np.sort(np.diff(np.unique(times.to_physical().to_numpy())))
    step = int(steps[(len(steps) - 1) // 2]) if len(steps) else None
    told = next((own.unit for key, own in sheet.settings.metrics.items() if folded(key) == name), None)
    unit = unit or sheet.settings.energy.interval_unit or told or sheet.decided.energy_unit
    if not unit and filled.any():
        means = np.bincount(series, values.to_numpy()[filled]) / np.bincount(series)
        unit = _only_plausible_unit(means[means > 0], step, sheet.document)
    holed = (np.bincount(series) <= len(steps)) & (reading == "interval")
    labels = (
        {"machine": str(host)} | ({COLUMN_STEP: str(step)} if has_holes else {})
        for host, has_holes in zip(hosts, holed, strict=True)
    )
    return Parsed(
        series_frame(SeriesRow(name, encode_labels(own), unit, reading) for own in labels),
        samples_frame(series, microseconds[filled], values.to_numpy()[filled], lines[filled]),
    )


READERS = (TableReader("energy_intervals", _accepts, _read),)
