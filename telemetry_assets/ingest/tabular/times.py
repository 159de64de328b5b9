"""Times in any usual spelling, as UTC. What could be read two ways is refused, or noted."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files.document import Document
from telemetry_assets.ingest.parsed import NO_ZONE
from telemetry_assets.ingest.tabular.local_times import Groups, to_utc
from telemetry_assets.ingest.tabular.numbers import parse_numbers
from telemetry_assets.ingest.tabular.time_formats import TimeFormat, format_of, tidy
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.units import parse_unit

# Seconds from 1979 to 2128. No two units share a number in this range, so its size shows a number's unit.
_EPOCH_SECONDS = (3e8, 5e9)
_MAX_MICROSECONDS = 7_258_118_400 * 10**6  # The year 2200.
_EXCEL_DAYS_TO_1970 = 25_569
_MAX_FORMATS = 64
_STAMP_IN_NAME = re.compile(
    r"(?<!\d)(?:(?P<date>20\d\d[-_.]?[01]\d[-_.]?[0-3]\d)[T_ .-]?(?P<clock>[0-2]\d[-_:. h]?[0-5]\d(?:[-_:. m]?[0-5]\d)?)"
    r"(?P<zone>Z|\+\d\d:?\d\d)?|(?P<epoch>1\d{9}(?:\d{3}|\.\d+)?)(?![a-fA-F]))(?!\d)"
)


def parse_times(
    cells: pl.Series, document: Document, unit: str | None = None, groups: Groups | None = None
) -> pl.Series:
    """Null where a cell is no time. The series' name is the column's, and `unit` is what its header states."""
    unit = document.options.time_unit or unit
    if cells.null_count() == len(cells):
        return cells.clear(len(cells)).cast(pl.Null).cast(UTC_TIME)
    if isinstance(cells.dtype, pl.Datetime):
        microseconds = cells.dt.cast_time_unit("us").to_physical()
        if cells.dtype.time_zone is None:
            microseconds = _localized(microseconds, cells.name, document, groups)
    else:
        examples = spread(cells, 5)
        spelt = [format_of(tidy(example)) for example in examples]
        numbers = sum(
            re.fullmatch(r"\s*-?[\d.,' ]+([eE][-+]?\d+)?\s*", cell) is not None for cell in examples
        )
        if numbers > sum(map(bool, spelt)) or (unit and not any(spelt)):
            microseconds = _from_numbers(cells, document, unit, groups)
        else:
            microseconds = _from_text(
                cells.cast(pl.String), next(filter(None, spelt), None), document, groups
            )
    return _plausible(microseconds).cast(UTC_TIME)


def spread(cells: pl.Series, count: int) -> list[str]:
    """Some filled cells as text, evenly spaced from a column's first to its last."""
    cells = cells.drop_nulls() if cells.has_nulls() else cells
    places = {round(step * (len(cells) - 1) / (count - 1)) for step in range(count) if len(cells)}
    if len(cells) <= 10 * count:
        listed = cells.to_list()
        return [str(listed[place]) for place in sorted(places)]
    return [str(cells[place]) for place in sorted(places)]


def time_in_name(document: Document) -> datetime | None:
    """The time in a name such as `scrape_20250131_120000.prom` or `1738324800.prom`."""
    match = _STAMP_IN_NAME.search(document.name.rpartition("/")[2])
    if match is None:
        return None
    digits = re.sub(r"\D", "", f"{match['date']}{match['clock']}")
    spelling = match["epoch"] or f"{digits[:8]}T{digits[8:]}{match['zone'] or ''}"
    return parse_times(pl.Series("name", [spelling]), document)[0]


def epoch_microseconds(numbers: np.ndarray) -> np.ndarray:
    """Seconds, milliseconds, microseconds or nanoseconds, each by its size. NaN where it is none of them."""
    low, high = _EPOCH_SECONDS
    scales = [1.0, 1e3, 1e6, 1e9]
    sized = [(numbers >= low * scale) & (numbers < high * scale) for scale in scales]
    return np.round(numbers * np.select(sized, [1e6 / scale for scale in scales], np.nan))


def _plausible(microseconds: pl.Series) -> pl.Series:
    physical = microseconds.to_numpy()
    outside = np.flatnonzero((physical < 0) | (physical > _MAX_MICROSECONDS))
    return microseconds.clone().scatter(outside, None) if len(outside) else microseconds


def _whole(microseconds: np.ndarray) -> pl.Series:
    return pl.Series(np.round(microseconds)).cast(pl.Int64, strict=False)


def _localized(local: pl.Series, column: str, document: Document, groups: Groups | None) -> pl.Series:
    says_utc = re.search(r"(?<![a-z])(utc|gmt)(?![a-z]| ?[-+])", column, re.IGNORECASE) or column.endswith(
        "UTC"
    )
    return local if says_utc else to_utc(_plausible(local), document, groups)


def _from_numbers(cells: pl.Series, document: Document, unit: str | None, groups: Groups | None) -> pl.Series:
    numbers = parse_numbers(cells, document).values.to_numpy()
    if unit == "excel":
        days = numbers - _EXCEL_DAYS_TO_1970
        return _localized(_whole(np.round(days * 86_400_000) * 1000), cells.name, document, groups)
    microseconds = epoch_microseconds(numbers)
    if np.isfinite(microseconds).sum() * 2 >= np.isfinite(numbers).sum() and not document.options.start:
        _refuse_rounded(cells)
        times = _whole(microseconds)
        if np.nanmax(numbers, initial=0) < 2**53:
            return times
        # Nanoseconds have more digits than a float.
        exact = cells.cast(pl.Int64, strict=False) // 1000
        return exact.zip_with(((exact - times).abs() <= 1).fill_null(False), times)
    size = parse_unit(unit)
    if size is None or size.base != "s":
        raise UnreadableError(
            f'Column "{cells.name}" holds numbers such as {numbers[np.isfinite(numbers)][0]:g}, which are not '
            'times since 1970. Set table.time_unit in experiment.toml: "s" or "ms" for elapsed time, '
            '"excel" for a spreadsheet\'s day numbers.'
        )
    start = document.options.start
    if start is None:
        document.note(
            "clocks",
            "Its times are elapsed times, and are counted from 1970-01-01. Set table.start in experiment.toml.",
        )
        start = datetime.fromtimestamp(0, UTC)
    if not (start.tzinfo or document.options.timezone):
        document.note(*NO_ZONE)
    start = start if start.tzinfo else start.replace(tzinfo=ZoneInfo(document.options.timezone or "UTC"))
    return _whole(numbers * size.factor * 1e6 + start.timestamp() * 1e6)


def _refuse_rounded(cells: pl.Series) -> None:
    """A spreadsheet shows a long number as 1.72556E+12, and saves what it shows."""
    if cells.dtype == pl.String:
        first = cells.drop_nulls().head(50)
        if re.search("[eE]", first[0]) and first.str.contains(r"^\s*\d([.,]\d{1,6})?[eE]\+?\d+\s*$").all():
            raise UnreadableError(
                f'A spreadsheet has rounded the times in column "{cells.name}", as in {first[0].strip()}. '
                "Export the table again, with that column as whole numbers."
            )


def _from_text(
    cells: pl.Series, usual: TimeFormat | None, document: Document, groups: Groups | None
) -> pl.Series:
    """Nearly every column has one format. Cells that it does not fit are grouped by their shape."""
    found: list[tuple[TimeFormat, pl.Series]] = []
    left = cells
    if usual and not usual.open_order:
        found.append((usual, _strptime(cells, usual.pattern)))
        left = _unread(cells, found[0][1])
    if left.count():
        left = left.str.replace_all(r"\s+", " ").str.strip_chars().str.replace(r"(:\d\d),(\d)", "$1.$2")
        formats = _formats(left)
        order = _date_order(left, [spelling for spelling in formats if spelling.open_order], document)
        for spelling in formats:
            found.append((spelling, _strptime(left, spelling.in_order(order))))
            if not (left := _unread(left, found[-1][1])).count():
                break
    stated, local = [], []
    for spelling, clock in found:
        if spelling.offset_minutes is not None:
            stated.append(clock - spelling.offset_minutes * 60_000_000 if spelling.offset_minutes else clock)
        elif clock.count():
            _refuse_unknown_zone(spelling, document, clock.count() * 2 > cells.count())
            local += [clock] if document.options.timezone or not spelling.zone else []
    if local:
        stated.append(_localized(_first_of(local), cells.name, document, groups))
    if left.count():
        stated.append(_whole(epoch_microseconds(left.cast(pl.Float64, strict=False).to_numpy())))
    return _first_of(stated) if stated else cells.clear(len(cells)).cast(pl.Int64)


def _refuse_unknown_zone(spelling: TimeFormat, document: Document, usual: bool) -> None:
    if spelling.zone and usual and not document.options.timezone:
        raise UnreadableError(
            f'Its times are in the zone "{spelling.zone}", which has no single offset. '
            "Set timezone in experiment.toml."
        )


def _first_of(alternatives: list[pl.Series]) -> pl.Series:
    first, *others = alternatives
    for other in others:
        first = first.zip_with(first.is_not_null(), other)
    return first


def _strptime(cells: pl.Series, pattern: str) -> pl.Series:
    try:
        times = cells.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    except pl.exceptions.PolarsError:
        return cells.clear(len(cells)).cast(pl.Int64)
    return _plausible(times.to_physical())


def _unread(cells: pl.Series, times: pl.Series) -> pl.Series:
    """The cells that gave no time, in their places. Empty if there are none."""
    if times.null_count() == cells.null_count():
        return cells.clear()
    return cells.set(times.is_not_null(), None)


def _formats(cells: pl.Series) -> list[TimeFormat]:
    """The format of one cell of each shape, the most usual first. An offset counts as part of the shape."""
    cell = pl.col("cell")
    shapes = (
        cells.drop_nulls()
        .to_frame("cell")
        .group_by(
            cell.str.replace_all(r"\d", "9").alias("shape"),
            cell.str.extract(r":\d\d.*([-+][\d:]+)").alias("offset"),
        )
        .agg(cell.first(), pl.len())
        .sort("len", "cell", descending=[True, False])
    )
    return list(dict.fromkeys(filter(None, map(format_of, shapes["cell"].head(2000)))))[:_MAX_FORMATS]


def _date_order(cells: pl.Series, formats: list[TimeFormat], document: Document) -> str:
    """The setting decides, else the order under which more dates exist."""
    order = document.options.date_order or document.decided.date_order
    if order or not formats:
        return order or "dmy"
    day_first, month_first = (
        _first_of([_strptime(cells, spelling.in_order(order)) for spelling in formats])
        for order in ("dmy", "mdy")
    )
    if any("{2}" in spelling.pattern for spelling in formats):
        document.note(
            "assumptions", "The last two digits of each date are read as its year. Set date_order if not."
        )
    if day_first.count() != month_first.count():
        document.decided.date_order = "dmy" if day_first.count() > month_first.count() else "mdy"
        return document.decided.date_order
    differ = (day_first != month_first).arg_true()
    if differ.is_empty():
        return "dmy"
    months = [
        f"{datetime.fromtimestamp(times[differ[0]] / 1e6, UTC):%B}" for times in (month_first, day_first)
    ]
    ambiguity = f'The date of "{cells[differ[0]]}" could be in {months[0]} or {months[1]}'
    fix = 'Set date_order = "mdy" or "dmy" in experiment.toml.'
    if not all("{0}." in spelling.pattern for spelling in formats):
        raise UnreadableError(f"{ambiguity}. {fix}")
    document.note("assumptions", f"{ambiguity}, and is read day first, as is usual with points. {fix}")
    document.decided.date_order = "dmy"
    return "dmy"
