"""A scrape in the Prometheus text format or OpenMetrics."""

import io
import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files.document import CUT_OFF, PIECE_BYTES, Document
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers.reader import TextReader
from telemetry_assets.ingest.tabular.delimited import lines_of
from telemetry_assets.ingest.tabular.selectors import parse_selector
from telemetry_assets.ingest.tabular.series import SeriesRow, refuse_many_series, series_frame
from telemetry_assets.ingest.tabular.sheet import group_numbers, mostly
from telemetry_assets.ingest.tabular.times import epoch_microseconds, time_in_name
from telemetry_assets.schemas.table import UTC_TIME, encode_labels

_NAME = r"[a-zA-Z_:][a-zA-Z0-9_:.]*"
_SERIES = rf'^(?:(?:{_NAME})?[ \t]*\{{(?:"(?:[^"\\]|\\.)*"|[^"}}])*\}}|{_NAME})'
_SAMPLE = re.compile(
    rf"{_SERIES}\s*(?<![\w:])[-+]?([\d.]+([eE][-+]?\d+)?|(?i:nan|inf))(\s+-?[\d.eE+]+)?(\s+#.*)?"
)
_TYPE = re.compile(r'#\s*TYPE\s+"?([^\s"]+)"?\s+(\w+)')
_PARTS_THAT_COUNT = {
    "counter": ("", "_total"),
    "histogram": ("_bucket", "_sum", "_count"),
    "summary": ("_sum", "_count"),
}


def _accepts(document: Document) -> bool:
    lines = [line.strip() for line in document.head.split("\n", 200)[:200]]
    if any(map(_TYPE.match, lines)):
        return True
    content = [line for line in lines if line and not line.startswith(("#", "```"))]
    samples = [line for line in content if _SAMPLE.fullmatch(line) and not line.split()[0].endswith(":")]
    return len(samples) * 2 >= len(content) and mostly(re.compile(r"[{_:]|^up\s").search, samples)


def _count_ahead(document: Document) -> None:
    """Parsing labels is slow, so a large file's series are counted first, for as long as most lines add one."""
    seen = pl.Series("text", dtype=pl.UInt64)
    for chunk in document.chunks():
        keys = lines_of(chunk, 1)["text"].str.extract(_SERIES, 0).drop_nulls()
        before, seen = len(seen), pl.concat([seen, keys.hash()]).unique()
        refuse_many_series(len(seen), document)
        if 2 * (len(seen) - before) < len(keys):
            break
    document.unterminated = False


def _read(document: Document) -> Iterator[Parsed]:
    if document.stream.seek(0, io.SEEK_END) > PIECE_BYTES:
        _count_ahead(document)
    types: dict[str, str] = {}
    first_line, readings = 1, 0
    for chunk in document.chunks():
        lines = lines_of(chunk, first_line).with_columns(pl.col("text").str.strip_chars())
        first_line += lines.height
        remark = lines["text"].str.contains("^(#|```|$)")
        remarks = lines["text"].filter(remark).unique(maintain_order=True)
        types |= {match[1]: match[2] for match in map(_TYPE.match, remarks) if match}
        rows = _split(lines.filter(~remark))
        if document.unterminated and rows.height and rows["line"][-1] == first_line - 1 and _is_cut(rows):
            document.note("complete_input", CUT_OFF)
            cut = pl.when(pl.col("line") == first_line - 1).then(
                pl.lit("The file ends in the middle of this line.")
            )
            rows = rows.with_columns(reason=cut.otherwise("reason"))
        readings += rows.height
        yield _parsed(rows, types, document)
    if not readings:
        raise UnreadableError("The scrape holds no samples.")


def _split(lines: pl.DataFrame) -> pl.DataFrame:
    text, rest = pl.col("text"), pl.col("rest")
    rows = lines.with_columns(rest=text.str.replace(_SERIES, "")).select(
        "line",
        key=text.str.head(text.str.len_chars().cast(pl.Int64) - rest.str.len_chars()),
        # An exemplar follows a `#`.
        parts=rest.str.replace(r"\s#.*", "").str.extract_all(r"\S+"),
    )
    parts = pl.col("parts")
    rows = rows.with_columns(
        value=parts.list.get(0, null_on_oob=True).cast(pl.Float64, strict=False),
        stamp=parts.list.get(1, null_on_oob=True),
    )
    stamps = rows["stamp"].cast(pl.Float64, strict=False).to_numpy()
    # The classic format counts milliseconds and OpenMetrics seconds, and the size of a number shows which.
    times = pl.Series(epoch_microseconds(stamps)).cast(pl.Int64, strict=False).cast(UTC_TIME)
    return rows.with_columns(time=times).with_columns(
        reason=pl.when((pl.col("key") == "") | ~parts.list.len().is_between(1, 2))
        .then(pl.lit("The line is not a metric name with labels, a value and perhaps a time."))
        .when(pl.col("value").is_null())
        .then(pl.lit("The value is not a number."))
        .when(pl.col("stamp").is_not_null() & pl.col("time").is_null())
        .then(pl.lit("The time cannot be read, or lies before 1979."))
    )


def _is_cut(rows: pl.DataFrame) -> bool:
    """Whether the last line, which has no line end, is broken or has less of a time than the one before."""
    digits = [len((stamp or "").partition(".")[0]) for stamp in rows["stamp"].tail(2)]
    return rows["reason"][-1] is not None or digits[-1] < digits[0]


def _type_of(name: str, types: dict[str, str]) -> str | None:
    for suffix in ("", "_total", "_bucket", "_sum", "_count", "_created", "_info", "_gsum", "_gcount"):
        family = types.get(name.removesuffix(suffix), "").casefold() if name.endswith(suffix) else ""
        if family in ("untyped", "unknown"):
            return None
        if family and (suffix != "_total" or family == "counter") and (not suffix or family != "gauge"):
            return "counter" if suffix in _PARTS_THAT_COUNT.get(family, ()) else "gauge"
    return None


def _parsed(rows: pl.DataFrame, types: dict[str, str], document: Document) -> Parsed:
    keys = rows.filter(pl.col("reason").is_null())["key"].unique(maintain_order=True)
    refuse_many_series(len(keys), document)
    selectors: dict[str, tuple[str, dict[str, str]] | None] = {
        key: parse_selector(key) if key.endswith("}") else (key, {}) for key in keys
    }
    if malformed := [key for key, selector in selectors.items() if not selector or not selector[0]]:
        why = pl.when(pl.col("key").is_in(malformed)).then(pl.lit("The labels are not well formed."))
        rows = rows.with_columns(reason=pl.coalesce("reason", why))
    good = rows.filter(pl.col("reason").is_null())
    numbers, firsts = group_numbers([good["key"]], good.height)
    named = filter(None, (selectors[key] for key in good["key"].gather(firsts)))
    series = series_frame(
        SeriesRow(name, encode_labels(labels), None, _type_of(name, types)) for name, labels in named
    )
    samples = good.select(pl.Series("series", numbers.astype(np.uint32)), "time", "value", "line")
    if samples["time"].has_nulls():
        untimed = samples.filter(pl.col("time").is_null())["series"]
        if untimed.n_unique() * 2 <= len(untimed):
            raise UnreadableError(
                "It holds several scrapes, but its lines have no times. "
                "Save each scrape as a file with its time in the name."
            )
        samples = samples.with_columns(pl.col("time").fill_null(pl.lit(time_in_name(document), UTC_TIME)))
    return Parsed(series, samples, rejects=rows.select("line", "reason").drop_nulls("reason"))


READERS = (TextReader("prometheus_text", _accepts, _read),)
