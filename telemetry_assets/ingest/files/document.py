"""One unpacked file, as the readers see it."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any, Literal

from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files import json_text
from telemetry_assets.ingest.files.decoding import as_utf8, occurrences, wide_encoding, with_plain_line_ends
from telemetry_assets.ingest.parsed import Note
from telemetry_assets.settings import Settings
from telemetry_assets.settings.input import FileSettings

HEAD_BYTES = 65_536
# Large enough to keep every core busy, and small enough that memory follows the piece and not the file.
PIECE_BYTES = 32 * 2**20
_PIECE_LINES = 2_000_000
CUT_OFF = "The file ends in the middle of a record. Its whole records were read; copy it again for the rest."

_EXTENSIONS = re.compile(
    r"(\.(csv|tsv|psv|tab|txt|dat|log|json|jsonl|ndjson|prom|om|ya?ml|parquet|pq|xlsx|gz|zst|zstd|bz2|xz))+$",
    re.IGNORECASE,
)


@dataclass
class Folder:
    """The files that lie together, each with a way to open it, and what their reader has learnt from them."""

    files: dict[str, Callable[[], Iterable["Document"]]] = field(default_factory=dict)
    memory: dict[Any, Any] = field(default_factory=dict)


@dataclass
class Document:
    """`cut` says that the packing around the file ended early. `memory` keeps decisions between pieces."""

    name: str
    stream: IO[bytes]
    settings: Settings
    cut: bool = False
    worksheet: bool = False
    folder: Folder = field(default_factory=Folder)
    notes: list[Note] = field(default_factory=list)
    memory: dict[Any, Any] = field(default_factory=dict)
    # True from the moment that `chunks` gives a last line which had no line end.
    unterminated: bool = False

    @cached_property
    def stem(self) -> str:
        """The file's name without folders and extensions."""
        base = self.name.rpartition("/")[2]
        return _EXTENSIONS.sub("", base.rpartition("#")[2] if self.worksheet else base) or base

    @property
    def folder_memory(self) -> dict[Any, Any]:
        return self.folder.memory

    @cached_property
    def options(self) -> FileSettings:
        return self.settings.for_file(self.name)

    @cached_property
    def start(self) -> bytes:
        """The first bytes, as they are stored."""
        self.stream.seek(0)
        return self.stream.read(HEAD_BYTES)

    @cached_property
    def head(self) -> str:
        """The first text, which may end in the middle of a line."""
        encoding = wide_encoding(self.start)
        start = self.start.decode(encoding, "replace").encode() if encoding else self.start
        return as_utf8(with_plain_line_ends(start)).decode()

    def note(self, check: Literal["complete_input", "clocks", "assumptions"], detail: str) -> None:
        if (note := Note(check, detail)) not in self.notes:
            self.notes.append(note)

    def chunks(self) -> Iterator[bytes]:
        """The text in pieces of whole lines, as UTF-8, each line ending in `\\n`."""
        rest = b""
        for block, last in self._blocks():
            block = rest + block
            # A return near the end may be the start of a line end, so it waits for the next block.
            end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, None if last else -2) + 1
            end = len(block) if last and not self.cut else end
            chunk, rest = with_plain_line_ends(block[:end]), block[end:]
            self._refuse_long_lines(chunk)
            self._refuse_long_lines(rest)
            yield from map(self._terminated, _of_bounded_lines(as_utf8(chunk)))

    def text(self) -> str:
        return b"".join(self.chunks()).decode()

    def data(self) -> bytes:
        """All the text as UTF-8, for formats whose lines may have any length."""
        size = self.stream.seek(0, io.SEEK_END)
        encoding = wide_encoding(self.start)
        self.stream.seek(0)
        stored = self.stream.read(size)
        return as_utf8(stored.decode(encoding, "replace").encode() if encoding else stored)

    def json(self) -> Any:
        return json_text.decode(self.data(), self.settings.limits.nesting)

    def _blocks(self) -> Iterator[tuple[bytes, bool]]:
        """Each block, and whether it is the last. Most end with a line, which spares copying them."""
        encoding = wide_encoding(self.start)
        decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
        position, size = 0, self.stream.seek(0, io.SEEK_END)
        while position < size:
            end = self.stream.seek(min(position + PIECE_BYTES, size))
            end += self.stream.read(min(HEAD_BYTES, size - end)).find(b"\n") + 1
            self.stream.seek(position)
            block, position = self.stream.read(end - position), end
            yield decoder.decode(block).encode() if decoder else block, position == size

    def _terminated(self, chunk: bytes) -> bytes:
        if chunk.endswith(b"\n"):
            return chunk
        # DOS ends a text with Ctrl-Z, and a crash can leave zeros where the last block should be.
        chunk = chunk.rstrip(b"\x1a\0")
        self.unterminated = not chunk.endswith(b"\n")
        return chunk + b"\n" if self.unterminated else chunk

    def _refuse_long_lines(self, chunk: bytes) -> None:
        limit, position = self.settings.limits.line_bytes, 0
        while len(chunk) - position > limit:
            position = chunk.rfind(b"\n", position, position + limit + 1) + 1
            if not position:
                raise UnreadableError(
                    f"A line is longer than {limit:,} bytes. If that is right, raise limits.line_bytes."
                )


def _of_bounded_lines(chunk: bytes) -> Iterator[bytes]:
    """A row takes memory however short its line is, so a piece of very short lines is cut again."""
    size = (
        _PIECE_LINES if len(chunk) > _PIECE_LINES and occurrences(chunk, "\n") > _PIECE_LINES else len(chunk)
    )
    start = 0
    while start < len(chunk):
        end = chunk.find(b"\n", start + size) + 1 or len(chunk)
        yield chunk[start:end]
        start = end
