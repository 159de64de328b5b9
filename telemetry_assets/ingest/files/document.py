"""One unpacked file, as the readers see it."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Literal

from telemetry_assets.encoding import encoding_of
from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.decisions import FileDecisions, FolderDecisions
from telemetry_assets.ingest.files.text import normalized, occurrences, with_plain_line_ends
from telemetry_assets.ingest.parsed import Note
from telemetry_assets.settings import Settings
from telemetry_assets.settings.input import FileSettings
from telemetry_assets.storage.extensions import ALL_EXTENSIONS

HEAD_BYTES = 65_536
# Large enough to keep every core busy, and small enough that memory follows the piece and not the file.
PIECE_BYTES = 16 * 2**20
_PIECE_LINES = 2_000_000
CUT_OFF = "The file ends in the middle of a record. Its whole records were read; copy it again for the rest."
_NON_ASCII = bytes(range(128, 256))


@dataclass
class Folder:
    """The files of one folder, each with a function that opens it."""

    files: dict[str, Callable[[], Iterable["Document"]]] = field(default_factory=dict)
    decided: FolderDecisions = field(default_factory=FolderDecisions)


@dataclass
class Document:
    """`cut` says that the archive or compression around the file ended early."""

    name: str
    stream: IO[bytes]
    settings: Settings
    cut: bool = False
    worksheet: bool = False
    folder: Folder = field(default_factory=Folder)
    notes: list[Note] = field(default_factory=list)
    decided: FileDecisions = field(default_factory=FileDecisions)
    # True from the moment that `chunks` gives a last line which had no line end.
    unterminated: bool = False

    @cached_property
    def stem(self) -> str:
        """The file's name without folders and extensions."""
        base = self.name.rpartition("/")[2]
        return ALL_EXTENSIONS.sub("", base.rpartition("#")[2] if self.worksheet else base) or base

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
        start = self.start.decode(self._first_encoding, "replace").encode()
        return normalized(with_plain_line_ends(start)).decode()

    @cached_property
    def _first_encoding(self) -> str:
        return _encoding_of_block(self.start)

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
            yield from map(self._terminated, _of_bounded_lines(normalized(chunk)))

    def text(self) -> str:
        return b"".join(self.chunks()).decode()

    def data(self) -> bytes:
        """All the text as UTF-8, for formats whose lines may have any length."""
        return normalized(b"".join(block for block, _ in self._blocks()))

    def _blocks(self) -> Iterator[tuple[bytes, bool]]:
        """Each block as UTF-8, and whether it is the last. Most end with a line, which avoids a copy."""
        encoding = self._first_encoding
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        position, size = 0, self.stream.seek(0, io.SEEK_END)
        while position < size:
            end = self.stream.seek(min(position + PIECE_BYTES, size))
            end += self.stream.read(min(HEAD_BYTES, size - end)).find(b"\n") + 1
            self.stream.seek(position)
            block, position = self.stream.read(end - position), end
            if encoding == "ascii" and not block.isascii():
                encoding = _encoding_of_block(block)
                decoder = codecs.getincrementaldecoder(encoding)("replace")
            yield block if encoding == "ascii" else decoder.decode(block).encode(), position == size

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


def _encoding_of_block(block: bytes) -> str:
    """A block may end inside a character, which no encoding allows, so its end is evened out first."""
    block = block.rstrip(_NON_ASCII)
    return encoding_of(block + b" " * (len(block) % 2))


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
