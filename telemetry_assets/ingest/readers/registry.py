"""Hands each file to the first reader that knows its content."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import takewhile

import polars as pl
from upath import UPath

from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files.document import CUT_OFF, Document, Folder
from telemetry_assets.ingest.files.ignored_files import Left, excluded_by_name, is_other_matter, unread
from telemetry_assets.ingest.files.json_text import starts_like_json
from telemetry_assets.ingest.files.unpack import documents, only_documents, settings_member
from telemetry_assets.ingest.parsed import Note, Parsed
from telemetry_assets.ingest.readers.profiled import profile_readers, unusable_form
from telemetry_assets.ingest.readers.reader import Reader, TableReader, TextReader, read_sheet
from telemetry_assets.ingest.readers.receipt import with_requested_period
from telemetry_assets.ingest.redaction import redacted
from telemetry_assets.ingest.tabular.columns import NotReadingsError
from telemetry_assets.ingest.tabular.delimited import delimited_sheets
from telemetry_assets.ingest.tabular.series import TooManySeriesError
from telemetry_assets.ingest.tabular.sheet import Sheet
from telemetry_assets.ingest.tabular.typed_tables import json_sheets, parquet_sheets
from telemetry_assets.settings import Settings
from telemetry_assets.storage.extensions import ARCHIVE_EXTENSION

# Each exports `READERS`. Text readers are asked before table readers, in this order. The last takes any table.
_MODULES = (
    "profiled",
    *("zerosum", "pod_traces", "transposed_tables", "jobs", "kubectl", "prometheus_json"),
    *("otlp", "scaphandre", "influx"),
    *("prometheus_text", "terascope", "events", "nvidia_smi", "grafana", "tables"),
)

READERS: tuple[Reader, ...] = tuple(
    reader for name in _MODULES for reader in import_module(f"{__package__}.{name}").READERS
)

READER_FAULT = "The reader met something that it does not expect"
_BINARY = "It is a binary file in a format that we do not read."
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_OTHER_FORMATS = (
    (rb"\xd0\xcf\x11\xe0", "It is an old or password-protected Excel file. Save it as .xlsx or CSV."),
    (rb"7z\xbc\xaf|Rar!|\x04\x22\x4d\x18", "It is packed in a way that we do not read. Unpack it first."),
    (rb"version https://git-lfs", "It is a Git LFS pointer, not the data. Run `git lfs pull`."),
    (
        rb"(?i)\s*<(!doctype html|html)",
        "It is a web page, perhaps a login or error page. Download the data again.",
    ),
)


def folders_of(files: Mapping[str, UPath], settings: Settings) -> dict[str, Folder]:
    """For each file of an experiment, by name, the folder that `read_file` takes."""
    folders: dict[str, Folder] = defaultdict(Folder)
    for name, path in sorted(files.items()):
        folders[name.rpartition("/")[0]].files[name] = partial(_as_neighbour, path, name, settings)
    return {name: folders[name.rpartition("/")[0]] for name in files}


def _as_neighbour(path: UPath, name: str, settings: Settings) -> Iterator[Document]:
    return takewhile(lambda document: document.name == name, only_documents(open_file(path, name, settings)))


def read_file(path: UPath, name: str, settings: Settings, folder: Folder | None = None) -> Iterator[Parsed]:
    """The content of a file, in pieces if it is large or an archive. Only too many series raise.

    `name` is the file's path inside its experiment. Every file and member gives at least one `Parsed`.
    """
    return with_requested_period(path, _read_documents(open_file(path, name, settings, folder)))


def _read_documents(opened: Iterator[Document | Left]) -> Iterator[Parsed]:
    for document in opened:
        if isinstance(document, Left):
            yield Parsed(file=document.name, status=document.status, reason=document.reason)
        else:
            yield from read_document(document)


def open_file(
    path: UPath, name: str, settings: Settings, folder: Folder | None = None
) -> Iterator[Document | Left]:
    if left := excluded_by_name(name, name):
        yield left
        return
    try:
        stream = path.open("rb")
    except (PermissionError, FileNotFoundError, IsADirectoryError) as error:
        yield unread(name, f"It cannot be opened: {error.strerror or 'it is gone'}.")
        return
    with stream:
        yield from documents(Document(name, stream, settings, folder=folder or Folder()))


def settings_inside(path: UPath, name: str) -> bytes | None:
    """The settings of an experiment that is one archive, where it holds any."""
    if not ARCHIVE_EXTENSION.search(name) or not path.is_file():
        return None
    with path.open("rb") as stream:
        return settings_member(Document(name, stream, Settings.model_validate({})))


def read_document(document: Document) -> Iterator[Parsed]:
    """All content leaves the readers through here, and so without credentials."""
    return map(redacted, _pieces(document))


def _pieces(document: Document) -> Iterator[Parsed]:
    if document.cut:
        document.note("complete_input", CUT_OFF)
    given, noted, reader, no_readings = False, 0, None, False
    try:
        reader, pieces = _begin(document)
        for parsed in pieces:
            notes, noted = [*document.notes[noted:], *parsed.notes], len(document.notes)
            given = True
            yield replace(parsed, file=document.name, format=reader.name, notes=notes)
        if not given or noted < len(document.notes):
            yield Parsed(file=document.name, format=reader.name, notes=document.notes[noted:])
        return
    except UnreadableError as error:
        form = None if given else unusable_form(document)
        reason, no_readings = form or str(error), isinstance(error, NotReadingsError) and not form
    except (OSError, MemoryError, TooManySeriesError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        # The message of an unforeseen error may quote the file, so only its kind is passed on.
        reason = f"{READER_FAULT} ({type(error).__name__}). Please report it, with a sample of the file."
    name = reader.name if reader else None
    if given:
        note = Note("complete_input", f"Only its first part was read. {reason}")
        yield Parsed(file=document.name, format=name, notes=[note])
    elif is_other_matter(document.name) and name in (None, READERS[-1].name):
        yield Parsed(file=document.name, status="ignored", reason="Not telemetry.")
    elif no_readings:
        yield Parsed(file=document.name, status="ignored", reason=reason)
    else:
        cut = "The file is cut off. " if document.cut else ""
        yield Parsed(file=document.name, format=name, status="skipped", reason=cut + reason)


def _readers(document: Document) -> tuple[Reader, ...]:
    """The user's own profiles come first."""
    return (*profile_readers(document.settings.profiles), *READERS)


def _begin(document: Document) -> tuple[Reader, Iterator[Parsed]]:
    if not document.start.startswith(b"PAR1"):
        _refuse_other_formats(document)
        for reader in _readers(document):
            if isinstance(reader, TextReader) and not document.worksheet and reader.accepts(document):
                return reader, iter(reader.read(document))
    chosen, sheets = _table_of(document)
    return chosen, _read_sheets(chosen, sheets)


def _table_of(document: Document) -> tuple[TableReader, Iterator[Sheet]]:
    sheets = _sheets(document, multiline=True)
    first = next(sheets, None)
    if first is None and b"\0" in document.start and "\n" not in document.head:
        raise UnreadableError(_BINARY)
    if first is None:
        raise UnreadableError(
            "It is neither Prometheus data nor a table with a header and commas, semicolons, tabs or pipes."
        )
    if not first.height:
        _refuse_rowless(first)
    reader = next(
        reader for reader in _readers(document) if isinstance(reader, TableReader) and reader.accepts(first)
    )
    sheets = _from(first, sheets) if reader.multiline else _sheets(document, multiline=False)
    return reader, _as_one(sheets) if reader.whole else sheets


def _from(sheet: Sheet | None, further: Iterator[Sheet]) -> Iterator[Sheet]:
    """Unlike `chain`, this releases the first piece once it is read."""
    while sheet is not None:
        yield sheet
        sheet = next(further, None)


def _as_one(sheets: Iterator[Sheet]) -> Iterator[Sheet]:
    *earlier, last = pieces = list(sheets)
    if earlier:
        last.cells = pl.concat([piece.cells for piece in pieces], how="diagonal_relaxed")
        last.broken = pl.concat([piece.broken for piece in pieces])
    yield last


def _neighbours(document: Document, reader: TableReader) -> Iterator[Sheet]:
    for name, opened in document.folder.files.items():
        for other in opened() if name != document.name else ():
            # Whatever is wrong with a neighbour is reported when its own turn comes.
            with suppress(Exception):
                own_reader, sheets = _table_of(other)
                yield from sheets if own_reader.name == reader.name else ()


def _refuse_other_formats(document: Document) -> None:
    for signature, reason in _OTHER_FORMATS:
        if re.match(signature, document.start):
            raise UnreadableError(reason)
    if not document.head.strip() and not any(chunk.strip() for chunk in document.chunks()):
        raise UnreadableError("The file is empty.")
    start = document.head[:1024].rstrip("\0") or document.head[:1024]
    if len(_CONTROL.findall(start)) > len(start) / 20:
        raise UnreadableError(_BINARY)


def _refuse_rowless(sheet: Sheet) -> None:
    if sheet.broken.height:
        line, _, reason = sheet.broken.row(0)
        raise UnreadableError(f"No row fits the header. Line {line:,}: {reason}")
    if sheet.headed:
        raise UnreadableError("The table has a header but no rows.")
    raise UnreadableError(
        "It has one row and no header. Add one, or list the names as table.header in experiment.toml."
    )


def _sheets(document: Document, multiline: bool) -> Iterator[Sheet]:
    if document.start.startswith(b"PAR1"):
        return parquet_sheets(document)
    return json_sheets(document) if starts_like_json(document.head) else delimited_sheets(document, multiline)


def _read_sheets(reader: TableReader, sheets: Iterator[Sheet]) -> Iterator[Parsed]:
    for sheet in sheets:
        sheet.neighbours = partial(_neighbours, sheet.document, reader)
        yield read_sheet(sheet, reader.read)
