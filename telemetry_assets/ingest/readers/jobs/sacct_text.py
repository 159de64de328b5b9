"""sacct's output where it is no delimited table with a header: its default layout, and XDMoD's export."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from telemetry_assets.ingest.files.document import CUT_OFF, Document
from telemetry_assets.ingest.files.text import occurrences
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers.jobs import tables
from telemetry_assets.ingest.readers.jobs.columns import is_job_table
from telemetry_assets.ingest.readers.reader import TextReader
from telemetry_assets.ingest.tabular.delimited import lines_of
from telemetry_assets.ingest.tabular.headers import headers_of
from telemetry_assets.ingest.tabular.sheet import BROKEN, LINE, Sheet

_XDMOD = (
    *("JobID", "JobIDRaw", "Cluster", "Partition", "QOS", "Account", "Group", "GID", "User", "UID", "Submit"),
    *("Eligible", "Start", "End", "Elapsed", "ExitCode", "State", "NNodes", "NCPUS", "ReqCPUS", "ReqMem"),
    *("ReqTRES", "AllocTRES", "Timelimit", "NodeList", "JobName"),
)
_XDMOD_ROW = re.compile(r"\s*\d[^|\n]*\|\d[^|\n]*(\|[^|\n]*){8}\|\d{4}-\d\d-\d\dT[\d:]+(\|[^|\n]*){15}")
_RULED = re.compile(r"^(?=.*\w)(?P<names>.*+)\n(?P<rule>-{2,}(?: -{2,})+) *$", re.MULTILINE)
# A value of these is wrong once it is cut. A cut name still tells most users apart.
_USELESS_IF_CUT = r"(?i)jobid.*|nodelist|.*tres.*|admincomment"
_CUT_VALUES = "sacct cut some values of {} short, and marked them with +. Export with --parsable2."
_TEXT = pl.col("text")


def sheet_of(document: Document, names: Sequence[str], cells: pl.DataFrame) -> Sheet:
    """`cells` has a column for each name, then `line`."""
    numbered = cells.rename(dict(zip(cells.columns, map(str, range(len(names))), strict=False)))
    return Sheet(document, headers_of(names), numbered, BROKEN.to_frame(), separator="|")


def read_sheet(sheet: Sheet) -> Parsed:
    parsed = tables.read(sheet) if sheet.height else Parsed()
    parsed.rejects = sheet.rejects()
    return parsed


def numbered_lines(document: Document) -> Iterator[pl.DataFrame]:
    first = 1
    for chunk in document.chunks():
        yield lines_of(chunk, first).filter(_TEXT.str.contains(r"\S"))
        first += occurrences(chunk, "\n")


def _read_xdmod(document: Document) -> Iterator[Parsed]:
    for lines in numbered_lines(document):
        split = lines.select(_TEXT.str.splitn("|", len(_XDMOD)).struct.unnest(), LINE)
        sheet = sheet_of(document, _XDMOD, split)
        short = sheet.raw("JobName").is_null()
        sheet.reject(short, f"The row has fewer than the {len(_XDMOD)} cells of XDMoD's export.")
        yield read_sheet(sheet.filter(~short))


def _columns(document: Document) -> dict[str, tuple[int, int]]:
    """Each column's name, offset and width, as the row of dashes shows them."""
    ruled = _RULED.search(document.head[:8192])
    spans = [dashes.span() for dashes in re.finditer("-+", ruled["rule"])] if ruled else []
    return {ruled["names"][start:stop].strip(): (start, stop - start) for start, stop in spans if ruled}


def _is_fixed_width(document: Document) -> bool:
    names = list(_columns(document))
    empty = pl.DataFrame(schema=dict.fromkeys((*names, LINE), pl.String))
    return bool(names) and is_job_table(sheet_of(document, names, empty))


def _read_fixed_width(document: Document) -> Iterator[Parsed]:
    columns = _columns(document)
    top = _RULED.search(document.head)
    assert top
    above = [line.strip() for line in document.head[: top.end()].split("\n")]
    last_column = max(start for start, _ in columns.values())
    for lines in numbered_lines(document):
        lines = lines.filter(~_TEXT.str.strip_chars().is_in(above))
        if document.unterminated and lines.height and len(lines["text"][-1]) <= last_column:
            document.note("complete_input", CUT_OFF)
            lines = lines.head(-1)
        cells = lines.select(
            *(_TEXT.str.slice(*place).str.strip_chars().alias(name) for name, place in columns.items()), LINE
        )
        cut = [name for name in columns if cells[name].str.ends_with("+").any()]
        if lost := [
            name for name in cut if name not in ("JobName", "State") and not _only_steps(cells[name])
        ]:
            document.note("complete_input", _CUT_VALUES.format(", ".join(lost)))
        useless = [pl.col(name) for name in cut if re.fullmatch(_USELESS_IF_CUT, name)]
        cells = cells.with_columns(
            pl.when(~cell.str.contains(r"^[^.]*\+$|=.*\+$")).then(cell) for cell in useless
        )
        yield read_sheet(sheet_of(document, list(columns), cells))


def _only_steps(cells: pl.Series) -> bool:
    """`12345678.ba+` has lost nothing that is needed."""
    return bool(cells.filter(cells.str.ends_with("+")).str.contains(r"^[\d_+]+\.").all())


READERS = (
    TextReader("jobs", lambda document: _XDMOD_ROW.match(document.head) is not None, _read_xdmod),
    TextReader("jobs", _is_fixed_width, _read_fixed_width),
)
