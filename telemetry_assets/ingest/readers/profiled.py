"""Reads a tool's own output by its profile. What the profile leaves open is decided as for any table."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from telemetry_assets.catalogue.identity import ROLES
from telemetry_assets.catalogue.profiled import PART
from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files.document import Document
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.profiles import built_in, is_named
from telemetry_assets.ingest.profiles.lines import line_sheets, untimed
from telemetry_assets.ingest.profiles.rules import apply_rules
from telemetry_assets.ingest.profiles.runs import spread_runs
from telemetry_assets.ingest.profiles.tasks import read_tasks
from telemetry_assets.ingest.readers.reader import Reader, TableReader, TextReader, read_sheet
from telemetry_assets.ingest.readers.tables import read_table
from telemetry_assets.ingest.tabular.columns import find_time
from telemetry_assets.ingest.tabular.headers import Header
from telemetry_assets.ingest.tabular.sheet import LINE, Sheet
from telemetry_assets.settings.profiles import Lines, Profile

_MAX_COLUMNS_SEARCHED = 2000


def _columns(sheet: Sheet, *patterns: str | None) -> list[Header]:
    wanted = list(filter(None, patterns))
    return [header for header in sheet.headers if is_named(header.name, *wanted)]


def _holds(document: Document, pattern: str) -> bool:
    return re.search(pattern, document.head, re.MULTILINE) is not None


def _accepts_table(profile: Profile, sheet: Sheet) -> bool:
    """`table.values` turns profiles off, since the user then says what to read."""
    names = [header.name for header in sheet.headers[:_MAX_COLUMNS_SEARCHED]]
    header_line = ",".join(header.text for header in sheet.headers[:_MAX_COLUMNS_SEARCHED])
    return (
        sheet.headed
        and not sheet.document.options.values
        and all(any(is_named(name, pattern) for name in names) for pattern in profile.columns)
        and (not profile.text or profile.lines is not None or bool(re.search(profile.text, header_line)))
    )


def _set_options(profile: Profile, sheet: Sheet) -> None:
    """The profile fills in what the settings leave open.

    Its date order is the tool's own and comes first, unless a spreadsheet has rewritten the dates with slashes.
    """
    document = sheet.document
    own = document.settings.for_file(document.name)
    stated: dict[str, str | None] = {"time_unit": own.time_unit or profile.time_unit}
    for key in ("time", "metric", "value"):
        columns = [sheet.find(getattr(own, key)), *_columns(sheet, getattr(profile, key))]
        stated[key] = next((header.name for header in columns if header), None)
    dates = sheet.find("date")
    resaved = dates is not None and any("/" in cell for cell in sheet.examples(dates))
    stated["date_order"] = own.date_order if resaved else profile.date_order or own.date_order
    document.options = own.model_copy(update=stated)


def _without_skipped(profile: Profile, sheet: Sheet) -> None:
    if profile.skip and not profile.lines:
        first = [pl.col(name).cast(pl.String).fill_null("") for name in sheet.cells.columns[:-1][:4]]
        row = pl.concat_str(first, separator=sheet.separator or ",")
        sheet.cells = sheet.cells.filter(~row.str.contains(profile.skip))
        sheet.broken = sheet.broken.filter(~pl.col("text").str.contains(profile.skip))


def _time_column(profile: Profile, sheet: Sheet) -> Header:
    if (time := find_time(sheet)) is None:
        raise untimed(profile)
    if sheet.raw(time).dtype == pl.String and any(":" in cell for cell in sheet.examples(time)):
        # Some tools write five past nine as 9:5:0.
        padded = pl.col(time.column).str.replace_all(r":(\d)\b", ":0$1")
        sheet.cells = sheet.cells.with_columns(padded)
    try:
        sheet.date_beside(time)
    except UnreadableError:
        raise untimed(profile) from None
    return time


def _read(name: str, profile: Profile, sheet: Sheet) -> Parsed:
    sheet.decided.profile = name
    _set_options(profile, sheet)
    _without_skipped(profile, sheet)
    if profile.tasks:
        return read_tasks(profile, sheet)
    time = _time_column(profile, sheet)
    renamed = {
        header: replace(header, name=label)
        for label, pattern in profile.labels.items()
        for header in _columns(sheet, pattern)[:1]
    }
    sheet = replace(sheet, headers=[renamed.get(header, header) for header in sheet.headers])
    if profile.total_first and not renamed:
        times = sheet.times(time, by=()).to_physical()
        sheet.cells = sheet.cells.filter((times > times.cum_max().shift()).fill_null(True))
    labels = [*renamed.values(), *_columns(sheet, *(profile.runs.id if profile.runs else ()))]
    long = bool(sheet.document.options.value)
    values = (
        [] if long else _columns(sheet, *(rule.name for rule in profile.series if rule.metric or rule.rename))
    )
    ignored = _columns(sheet, *profile.ignore)
    if profile.runs:
        kept = {time, *labels, *values, *_columns(sheet, *ROLES["host"])}
        ignored = [header for header in sheet.headers if header not in kept]
    told = {time, *map(sheet.find, (*sheet.settings.metrics, *sheet.document.options.labels))}
    parsed = read_table(
        sheet,
        labels=[header.name for header in labels],
        ignore=[header.name for header in ignored if header not in told],
        values=[header.name for header in values],
        guess_host=not (long or labels),
    )
    if profile.runs:
        duration = sheet.numbers(next(iter(_columns(sheet, profile.runs.duration)), profile.runs.duration))
        seconds = pl.DataFrame({LINE: sheet.lines, "duration": duration.values})
        sheet.reject((duration.values <= 0).fill_null(True), "The run has no duration.")
        parsed = spread_runs(parsed, profile.runs, seconds, sheet.document)
    return apply_rules(profile, parsed, sheet.document)


def _read_lines(name: str, profile: Profile, syntax: Lines, document: Document) -> Iterator[Parsed]:
    document.options = document.options.model_copy(update={"date_order": profile.date_order})
    if syntax.readings:
        groups = {group for reading in syntax.readings for group in re.compile(reading.match).groupindex}
        labels = {label: label for label in sorted({*groups, PART} - {"name", "value", "unit"})}
        profile = profile.model_copy(
            update={"time": "time", "metric": "name", "value": "value", "labels": labels}
        )
    for sheet in line_sheets(document, profile, syntax):
        document.decided.roles = None  # Each table of the text has its own columns.
        yield read_sheet(sheet, partial(_read, name, profile))


def profile_readers(profiles: Mapping[str, Profile]) -> Iterator[Reader]:
    for name, profile in profiles.items():
        if syntax := profile.lines:
            accepts = partial(_holds, pattern=profile.text or syntax.header or "")
            yield TextReader(name, accepts, partial(_read_lines, name, profile, syntax))
        if profile.columns:
            accepts_table, read = partial(_accepts_table, profile), partial(_read, name, profile)
            yield TableReader(name, accepts_table, read, whole=bool(profile.runs))


def _profiles(document: Document) -> dict[str, Profile]:
    """The user's own, then ours."""
    own = document.settings.profiles
    return own | {name: profile for name, profile in built_in().items() if name not in own}


def by_profile(syntax: str, parsed: Parsed, document: Document) -> Parsed:
    """Apply the first profile of a wire format."""
    name, profile = next(item for item in _profiles(document).items() if item[1].syntax == syntax)
    document.decided.profile = name
    return apply_rules(profile, parsed, document)


def unusable_form(document: Document) -> str | None:
    """For a file that could not be read: which tool wrote it, and how to export it in a usable form."""
    start = document.start.decode(errors="ignore").replace("\0", "").replace("\r", "")
    for profile in _profiles(document).values():
        for form, pattern in profile.unusable.items():
            if re.search(pattern, start, re.MULTILINE):
                fix = f" Record it with `{profile.command}`." if profile.command else ""
                return f"It is {form}, which cannot be read as readings over time.{fix}"
    return None


READERS = tuple(profile_readers(built_in()))
