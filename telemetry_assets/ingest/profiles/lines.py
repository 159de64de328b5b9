"""The two syntaxes that a profile can describe: tables under header lines, and readings found by pattern."""

import re
from collections.abc import Iterator

import polars as pl

from telemetry_assets.catalogue.profiled import PART
from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files.document import CUT_OFF, Document
from telemetry_assets.ingest.tabular.delimited import lines_of, without_cut_row
from telemetry_assets.ingest.tabular.headers import headers_of
from telemetry_assets.ingest.tabular.sheet import BROKEN, LINE, Sheet, refuse_wide
from telemetry_assets.ingest.tabular.times import parse_times
from telemetry_assets.settings.profiles import Lines, Profile, Reading

_TEXT = pl.col("text")
_DATE_AND_TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\S*"


def untimed(profile: Profile) -> UnreadableError:
    fix = f"Record it with `{profile.command}`." if profile.command else "Add the date and time to each row."
    return UnreadableError(f"It is the output of {profile.tool}, but its rows have no date and time. {fix}")


def line_sheets(document: Document, profile: Profile, syntax: Lines) -> Iterator[Sheet]:
    """The text's rows in pieces. Each piece has the rows of one kind of header."""
    marker = syntax.header or syntax.start or r"\z."
    first_line, above = 1, None
    for chunk in document.chunks():
        lines = lines_of(chunk, first_line)
        first_line += lines.height
        # Every line is governed by the last header, or start of a run, above it.
        marks = _TEXT.str.contains(marker)
        lines = lines.with_columns(
            marks=marks, above=pl.when(marks).then(_TEXT).forward_fill().fill_null(pl.lit(above, pl.String))
        )
        opens = above is None and syntax.skip_first_row
        above = lines["above"][-1] if lines.height else above
        rows = lines.filter(~pl.col("marks"), _TEXT.str.contains(r"\S"))
        rows = rows.filter(~_TEXT.str.contains(profile.skip)) if profile.skip else rows
        last_line = first_line - 1 if document.unterminated else None
        if syntax.header:
            rows = rows.drop_nulls("above").slice(int(opens))
            for table in rows.partition_by("above"):
                yield _table(document, syntax, table, last_line)
        elif rows.height:
            yield _readings(document, profile, syntax, rows, last_line)


def _split(text: pl.Expr, separator: str) -> pl.Expr:
    if " " not in separator:
        return text.str.split(separator)
    return text.str.extract_all(rf"{_DATE_AND_TIME}|[^\s{re.escape(separator.replace(' ', ''))}]+")


def _table(document: Document, syntax: Lines, rows: pl.DataFrame, last_line: int | None) -> Sheet:
    header = pl.lit(rows["above"][0].lstrip("# ").rstrip())
    names = pl.select(_split(header, syntax.separator)).item().to_list()
    refuse_wide(len(names), document)
    rows = rows.with_columns(cells=_split(_TEXT.str.strip_chars_end(" "), syntax.separator))
    width = pl.col("cells").list.len()
    fits = width.is_between(2, len(names)) if syntax.short_rows else width == len(names)
    reason = pl.format("The row has {} cells where the header has {}.", width, pl.lit(len(names)))
    broken = rows.filter(~fits).select(LINE, "text", reason=reason)
    cells = rows.filter(fits).select(
        *(pl.col("cells").list.get(place, null_on_oob=True).alias(str(place)) for place in range(len(names))),
        LINE,
    )
    if last_line:
        cells, broken = without_cut_row(document, cells, broken, last_line)
    return Sheet(document, headers_of(names), cells, broken, separator=syntax.separator[0])


def _matches(rows: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    found = rows.select(LINE, "time", text=_TEXT.str.extract_all(reading.match))
    found = found.filter(_TEXT.list.len() > 0).explode("text")
    found = found.select(LINE, "time", _TEXT.str.extract_groups(reading.match).struct.unnest())
    own = pl.col("name") if "name" in found.columns else pl.lit("")
    found = found.with_columns(name=pl.concat_str(pl.lit(reading.name), own, separator=" ").str.strip_chars())
    if reading.numbered:
        found = found.with_columns(pl.int_range(pl.len()).over(LINE).cast(pl.String).alias(PART))
    return found.select(pl.exclude(r"^\d+$"))


def _line_times(document: Document, syntax: Lines, rows: pl.DataFrame) -> pl.Series:
    """Elapsed times count from their run's start. Lines that share a whole second are spread over it."""
    written = rows["text"].str.extract(syntax.time or "").alias("time")
    elapsed = written.cast(pl.Float64, strict=False)
    if not elapsed.count():
        times = parse_times(written, document)
        shift = pl.int_range(pl.len()).over("time") * 1_000_000 // pl.len().over("time")
        whole = pl.col("time").dt.microsecond() == 0
        return (
            times.to_frame("time")
            .select(pl.col("time") + pl.duration(microseconds=shift * whole))
            .to_series()
        )
    if not syntax.start or document.options.start or rows["above"].has_nulls():
        return written
    starts = parse_times(rows["above"].str.extract(syntax.start).alias("start"), document)
    return starts + (elapsed * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))


def _readings(
    document: Document, profile: Profile, syntax: Lines, rows: pl.DataFrame, last_line: int | None
) -> Sheet:
    if not rows["text"].str.contains(syntax.time or "").any():
        raise untimed(profile)
    rows = rows.with_columns(time=_line_times(document, syntax, rows))
    cells = pl.concat([_matches(rows, reading) for reading in syntax.readings], how="diagonal").sort(LINE)
    counts = cells[LINE].value_counts()
    last = counts.filter(pl.col(LINE) == (last_line or 0))["count"].sum()
    if last_line == rows[LINE][-1] and last < (counts["count"].quantile(0.5) or 0):
        document.note("complete_input", CUT_OFF)
        cells = cells.filter(pl.col(LINE) != last_line)
    reason = pl.lit(f"The line holds no reading of {profile.tool}.")
    broken = rows.join(cells, on=LINE, how="anti").select(LINE, "text", reason=reason).cast(BROKEN)
    names = [name for name in cells.columns if name != LINE]
    numbered = cells.select(*(pl.col(name).alias(str(place)) for place, name in enumerate(names)), LINE)
    return Sheet(document, headers_of(names), numbered, broken)
