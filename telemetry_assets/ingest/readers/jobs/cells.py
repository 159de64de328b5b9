"""A job table's columns as typed values. A column that the table lacks is all null."""

import polars as pl

from telemetry_assets.ingest.readers.jobs import values
from telemetry_assets.ingest.readers.jobs.columns import NAMES, find
from telemetry_assets.ingest.tabular.headers import Header, unit_in_name, words_of
from telemetry_assets.ingest.tabular.sheet import Sheet
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.units import parse_unit

# Schedulers write these where a job has not started or not ended.
NOT_YET = ("Unknown", "None", "None assigned", "undefined", "0", "N/A", "NaT", "")


def header(sheet: Sheet, name: str) -> Header | None:
    """`name` is a role of `NAMES`, or one column's own name."""
    return find(sheet, name) if name in NAMES else sheet.find(name)


def nothing(sheet: Sheet, kind: pl.DataType | type[pl.DataType]) -> pl.Series:
    return pl.repeat(None, sheet.height, dtype=kind, eager=True)


def label(sheet: Sheet, name: str) -> pl.Series:
    found = header(sheet, name)
    return sheet.label(found) if found else nothing(sheet, pl.String)


def written(sheet: Sheet, name: str) -> pl.Series:
    """The cells only trimmed. Step `81.0` is not the number 81, which is what `label` would make of it."""
    if not (found := header(sheet, name)):
        return nothing(sheet, pl.String)
    cells = sheet.raw(found)
    return cells.str.strip_chars().replace("", None) if cells.dtype == pl.String else sheet.label(found)


def number(sheet: Sheet, name: str) -> pl.Series:
    """Nothing that a job holds or uses is negative or infinite, so such a number is a code for unknown."""
    if not (found := header(sheet, name)):
        return nothing(sheet, pl.Float64)
    numbers = sheet.numbers(found).values
    return numbers.zip_with(numbers.is_finite() & (numbers >= 0), nothing(sheet, pl.Float64))


def count(sheet: Sheet, name: str) -> pl.Series:
    """Slurm shortens a large count to `1.50K`, in powers of 1,024."""
    plain = (cells := written(sheet, name)).cast(pl.UInt32, strict=False)
    if plain.null_count() == cells.null_count():
        return plain.cast(pl.Float64)
    shortened = values.per_spelling(
        cells, lambda text: pl.when(text.str.ends_with("K")).then(values.size(text))
    )
    return shortened.fill_null(number(sheet, name))


def stated_factor(found: Header | None, base: str) -> float | None:
    """The size in `base` of the unit that a column's header states."""
    spelling = found and (found.unit or unit_in_name(found.name) or (words_of(found.name) or [""])[-1])
    unit = parse_unit(spelling) if spelling else None
    return unit.factor if unit and unit.base == base else None


def seconds(sheet: Sheet, name: str) -> pl.Series:
    if not (found := header(sheet, name)):
        return nothing(sheet, pl.Float64)
    if isinstance(sheet.raw(found).dtype, pl.Duration):
        return sheet.raw(found).dt.total_microseconds() / 1e6
    cells = written(sheet, name)
    if cells.str.contains(":", literal=True).any():
        return values.per_spelling(cells, values.duration)
    factor = 60.0 if found.key == "timelimitraw" else stated_factor(found, "s") or 1.0
    return number(sheet, name) * factor


def size(sheet: Sheet, name: str, bare: float | None) -> pl.Series:
    """Bytes. A number without a unit is in the header's unit, else in `bare`, else unknown."""
    factor = stated_factor(header(sheet, name), "B") or bare or float("nan")
    return (
        written(sheet, name)
        .to_frame("cell")
        .select(values.size(pl.col("cell"), factor).fill_nan(None))
        .to_series()
    )


def times(sheet: Sheet, name: str) -> pl.Series:
    """Only the cells that hold a time are parsed, since the others would hide the column's format."""
    moments, known = nothing(sheet, UTC_TIME), stated(sheet, name)
    if (found := header(sheet, name)) and known.any():
        if known.all():
            return sheet.times(found, by=())
        moments.scatter(known.arg_true(), sheet.filter(known).times(found, by=()))
    return moments


def stated(sheet: Sheet, name: str) -> pl.Series:
    return ~written(sheet, name).is_in((*NOT_YET, "0.0")).fill_null(True)
