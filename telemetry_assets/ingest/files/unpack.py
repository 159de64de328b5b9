"""Opens compression and archives, by their content and within the limits.

No member is ever written under its own name, so none can reach outside a folder.
"""

import io
import re
import stat
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple, cast

from xopen import xopen

from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files.document import Document, Folder
from telemetry_assets.ingest.files.ignored_files import Left, excluded_by_name, unread
from telemetry_assets.settings import Settings

# Below this size no ratio counts as suspicious.
_SMALL_BYTES = 64 * 2**20
_BLOCK_BYTES = 2**18
_IN_MEMORY_BYTES = 16 * 2**20
_SETTINGS_MEMBER = re.compile(r"(\./)?([^/\\]+[/\\])?experiment\.toml")
_OFFICE_PARTS = frozenset({"[Content_Types].xml", "_rels/.rels", "mimetype"})


class Member(NamedTuple):
    """`path` is as the archive states it, and is never used on disk. `open` is None for a link or device."""

    path: str
    open: Callable[[], IO[bytes] | None] | None
    cut: bool = False


class LimitError(UnreadableError):
    """A limit that ends the reading of the whole archive, and not only of one member."""


@dataclass
class Budget:
    """What one file on disk has unpacked to so far."""

    settings: Settings
    packed_bytes: int
    unpacked_bytes: int = 0
    names: set[str] = field(default_factory=set)
    only: re.Pattern[str] | None = None

    def spend(self, size: int) -> None:
        self.unpacked_bytes += size
        self.allow(0)

    def allow(self, size: int) -> None:
        limits, total = self.settings.limits, self.unpacked_bytes + size
        if total > limits.unpacked_bytes:
            raise LimitError(
                f"It unpacks to more than {limits.unpacked_bytes:,} bytes. "
                "If that is right, raise limits.unpacked_bytes."
            )
        if total > max(_SMALL_BYTES, self.packed_bytes * limits.unpack_ratio):
            raise LimitError(
                f"It unpacks to more than {limits.unpack_ratio:,} times its size. "
                "If that is right, raise limits.unpack_ratio."
            )

    def admit(self, members: int) -> None:
        if len(self.names) + members > (limit := self.settings.limits.archive_members):
            raise LimitError(
                f"It holds more than {limit:,} files. If that is right, raise limits.archive_members."
            )

    def distinct(self, name: str) -> str:
        """An archive may hold one name twice."""
        self.admit(1)
        name = f"{name} ({len(self.names) + 1})" if name in self.names else name
        self.names.add(name)
        return name


def documents(document: Document) -> Iterator[Document | Left]:
    """Each file inside a file, which is most often the file itself. A document lasts until the next."""
    try:
        yield from _opened(document, Budget(document.settings, document.stream.seek(0, io.SEEK_END)), 0)
    except LimitError as error:
        yield Left(document.name, "skipped", str(error))


def settings_member(document: Document) -> bytes | None:
    """The `experiment.toml` at the top of an archive, or in the folder that wraps it all."""
    budget = Budget(document.settings, document.stream.seek(0, io.SEEK_END), only=_SETTINGS_MEMBER)
    with suppress(LimitError):
        for member in only_documents(_opened(document, budget, 0)):
            if member.name != document.name:
                return member.start
    return None


def only_documents(opened: Iterable[Document | Left]) -> Iterator[Document]:
    return (document for document in opened if isinstance(document, Document))


def _opened(document: Document, budget: Budget, depth: int) -> Iterator[Document | Left]:
    opener = _opener(document.start)
    if opener is None:
        yield document
        return
    try:
        if depth >= (limit := document.settings.limits.archive_depth):
            raise UnreadableError(
                f"Archives nest more than {limit} deep. If that is right, raise limits.archive_depth."
            )
        document.stream.seek(0)
        for inner in opener(document, budget):
            if isinstance(inner, Left) or inner.worksheet:
                yield inner
            else:
                yield from _opened(inner, budget, depth + 1)
    except LimitError:
        raise
    except UnreadableError as error:
        yield Left(document.name, "skipped", str(error))


def _opener(start: bytes) -> Callable[[Document, Budget], Iterator[Document | Left]] | None:
    openers: dict[bytes, Callable[[Document, Budget], Iterator[Document | Left]]] = {
        rb"PK\x03\x04|PK\x05\x06": _from_zip,
        rb"(?s).{257}ustar[\0 ]": _from_tar,
        rb"\x1f\x8b": partial(_decompressed, "gz"),
        rb"\xfd7zXZ\0": partial(_decompressed, "xz"),
        rb"BZh[1-9](1AY|\x17rE)": partial(_decompressed, "bz2"),
        rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": partial(_decompressed, "zst"),
    }
    return next((opener for signature, opener in openers.items() if re.match(signature, start)), None)


def _decompressed(method: Any, document: Document, budget: Budget) -> Iterator[Document | Left]:
    def blocks() -> Iterator[bytes]:
        # The ratio also applies to the part read so far, which refuses a large file at its start.
        so_far = Budget(document.settings, 0)
        with xopen(document.stream, "rb", threads=0, format=method) as content:
            read = cast(io.BufferedIOBase, content).read1
            # The read that meets a cut returns nothing, so each is small next to what came before.
            while block := read(min(64 + so_far.unpacked_bytes // 64, _BLOCK_BYTES)):
                so_far.packed_bytes = document.stream.tell()
                so_far.spend(len(block))
                yield block

    for inner in _spooled(document.name, blocks(), budget, document.cut):
        yield replace(inner, folder=document.folder)


def _spooled(name: str, blocks: Iterator[bytes], budget: Budget, cut: bool) -> Iterator[Document]:
    """Unpack before reading, so that a file past a limit or with a wrong checksum gives no rows at all."""
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as spool:
        while True:
            try:
                block = next(blocks, b"")
            except EOFError:
                block, cut = b"", True
            except UnreadableError:
                raise
            except Exception as error:  # Each compression library has errors of its own.
                raise UnreadableError("Its compressed data is damaged. Copy the file again.") from error
            if not block:
                break
            budget.spend(len(block))
            spool.write(block)
        yield Document(name, spool, budget.settings, cut=cut)


def _extracted(name: str, member: Member, budget: Budget) -> Iterator[Document]:
    def blocks() -> Iterator[bytes]:
        if member.open and (content := member.open()):
            with content:
                yield from iter(partial(content.read, _BLOCK_BYTES), b"")

    return _spooled(name, blocks(), budget, member.cut)


def _members(archive: Document, members: list[Member], budget: Budget) -> Iterator[Document | Left]:
    budget.admit(len(members))
    if any(member.path in _OFFICE_PARTS for member in members):
        raise UnreadableError(
            "It is an office document of a kind that we do not read. Save it as .xlsx or CSV."
        )
    if not members:
        raise UnreadableError("The archive is empty.")
    folders: dict[str, Folder] = defaultdict(Folder)
    wanted = []
    for member in sorted(members, key=lambda member: member.path):
        if budget.only and not budget.only.fullmatch(member.path):
            continue
        path = member.path.replace("\\", "/").encode(errors="replace").decode()
        parts = [part for part in path.split("/") if part not in ("", ".")]
        name = budget.distinct("/".join([archive.name, *("__" if part == ".." else part for part in parts)]))
        if ".." in parts or not parts:
            yield Left(
                name, "skipped", "Its path leads outside the archive. Pack it again from its own folder."
            )
        elif left := excluded_by_name(name, "/".join(parts)):
            yield left
        elif not member.open:
            yield unread(name, "It is a link or a device, not a file. Pack the file that it stands for.")
        else:
            folder = folders[name.rpartition("/")[0]]
            folder.files[name] = partial(_as_neighbour, name, member, budget)
            wanted.append((name, member, folder))
    for name, member, folder in wanted:
        try:
            for document in _extracted(name, member, budget):
                yield replace(document, folder=folder)
        except LimitError:
            raise
        except UnreadableError as error:
            yield Left(name, "skipped", str(error))


def _as_neighbour(name: str, member: Member, budget: Budget) -> Iterator[Document]:
    with suppress(UnreadableError):
        for document in _extracted(name, member, Budget(budget.settings, budget.packed_bytes)):
            yield from only_documents(documents(document))


def _from_zip(document: Document, budget: Budget) -> Iterator[Document | Left]:
    try:
        archive = zipfile.ZipFile(document.stream)
    except (zipfile.BadZipFile, OSError, NotImplementedError, ValueError) as error:
        raise UnreadableError("The zip file or workbook is cut off or damaged. Copy it again.") from error
    budget.allow(sum(info.file_size for info in archive.infolist()))
    names = set(archive.namelist())
    if "xl/workbook.xml" in names:
        from telemetry_assets.ingest.files.workbook import worksheets

        yield from worksheets(document, archive)
    elif names & {"word/document.xml", "ppt/presentation.xml"}:
        yield Left(document.name, "ignored", "An office document, not telemetry.")
    else:
        members = [
            Member(
                info.filename,
                None if stat.S_ISLNK(info.external_attr >> 16) else partial(_unzip, archive, info),
            )
            for info in archive.infolist()
            if not info.filename.endswith(("/", "\\"))
        ]
        yield from _members(document, members, budget)


def _unzip(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    # Python unpacks a zip's bzip2 and LZMA members without a bound on memory.
    if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        cause = "encrypted" if info.flag_bits & 1 else "compressed by a method other than deflate"
        raise UnreadableError(f"It is {cause}. Unpack the archive first.")
    return archive.open(info)


def _from_tar(document: Document, budget: Budget) -> Iterator[Document | Left]:
    """The members before a cut are read, and the cut is reported after them."""
    stream, members, whole = document.stream, [], False
    size = stream.seek(0, io.SEEK_END)
    # A member is counted as it is copied out, in place of the archive that holds it.
    budget.unpacked_bytes = max(0, budget.unpacked_bytes - size)
    stream.seek(0)
    with suppress(tarfile.TarError, ValueError, OverflowError, RecursionError):
        archive = tarfile.TarFile(fileobj=stream)
        for info in (info for info in archive if not info.isdir()):
            stated, info.size = info.size, min(info.size, size - info.offset_data)
            opener = partial(archive.extractfile, info) if info.isreg() and not info.issparse() else None
            members.append(Member(info.name, opener, cut=info.size < stated))
            budget.admit(len(members))
        stream.seek(archive.offset)
        whole = stream.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE) and not document.cut
    if members or whole:
        yield from _members(document, members, budget)
    if not whole:
        raise UnreadableError("The archive is cut off or damaged, so files may be missing. Copy it again.")
