"""Opens compression and archives, by their content and within the limits.

No member is ever written under its own name, so none can reach outside a folder.
"""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from tempfile import SpooledTemporaryFile

from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files import packing
from telemetry_assets.ingest.files.document import Document, Folder
from telemetry_assets.ingest.files.ignored_files import Left, stray, unread
from telemetry_assets.ingest.files.packing import ArchiveCutError, Member
from telemetry_assets.settings import Settings

# Below this size no ratio counts as suspicious.
_SMALL_BYTES = 64 * 2**20
_IN_MEMORY_BYTES = 16 * 2**20
_SETTINGS_MEMBER = re.compile(r"(\./)?([^/\\]+[/\\])?experiment\.toml")
_OFFICE_PARTS = frozenset({"[Content_Types].xml", "_rels/.rels", "xl/workbook.xml", "mimetype"})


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
    openers = {packing.ZIP: _from_zip, packing.TAR: _from_tar, packing.COMPRESSED: _decompressed}
    return next((opener for signature, opener in openers.items() if signature.match(start)), None)


def _decompressed(document: Document, budget: Budget) -> Iterator[Document | Left]:
    def blocks() -> Iterator[bytes]:
        # The ratio is also held to the part read so far, which refuses a large file at its start.
        so_far = Budget(document.settings, 0)
        for block in packing.decompressed(document.stream):
            so_far.packed_bytes = document.stream.tell()
            so_far.spend(len(block))
            yield block

    for inner in _spooled(document.name, blocks(), budget):
        yield replace(inner, cut=inner.cut or document.cut, folder=document.folder)


def _spooled(name: str, blocks: Iterator[bytes], budget: Budget) -> Iterator[Document]:
    """Unpack before reading, so that a file past a limit or with a wrong checksum gives no rows at all."""
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as spool:
        cut = False
        while True:
            try:
                block = next(blocks, None)
            except EOFError:
                block, cut = None, True
            except packing.DAMAGE as error:
                raise UnreadableError("Its compressed data is damaged. Copy the file again.") from error
            if block is None:
                break
            budget.spend(len(block))
            spool.write(block)
        yield Document(name, spool, budget.settings, cut=cut)


def _members(archive: Document, members: list[Member], budget: Budget) -> Iterator[Document | Left]:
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
        elif left := stray(name, "/".join(parts)):
            yield left
        elif not member.is_file:
            yield unread(name, "It is a link or a device, not a file. Pack the file that it stands for.")
        else:
            folder = folders[name.rpartition("/")[0]]
            folder.files[name] = partial(_as_neighbour, name, member, budget)
            wanted.append((name, member, folder))
    for name, member, folder in wanted:
        try:
            for document in _spooled(name, member.blocks(), budget):
                yield replace(document, folder=folder)
        except LimitError:
            raise
        except UnreadableError as error:
            yield Left(name, "skipped", str(error))


def _as_neighbour(name: str, member: Member, budget: Budget) -> Iterator[Document]:
    with suppress(UnreadableError):
        for document in _spooled(name, member.blocks(), Budget(budget.settings, budget.packed_bytes)):
            yield from only_documents(documents(document))


def _from_zip(document: Document, budget: Budget) -> Iterator[Document | Left]:
    try:
        archive = zipfile.ZipFile(document.stream)
    except (*packing.DAMAGE, NotImplementedError, ValueError):
        yield from _listed(document, packing.cut_zip_members(document.stream), budget)
        return
    budget.allow(sum(info.file_size for info in archive.infolist()))
    names = set(archive.namelist())
    if "xl/workbook.xml" in names:
        from telemetry_assets.ingest.files.workbook import worksheets

        yield from worksheets(document, archive)
    elif names & {"word/document.xml", "ppt/presentation.xml"}:
        yield Left(document.name, "ignored", "An office document, not telemetry.")
    else:
        yield from _listed(document, packing.zip_members(archive), budget)


def _from_tar(document: Document, budget: Budget) -> Iterator[Document | Left]:
    # A member is counted as it is copied out, in place of the archive that holds it.
    budget.unpacked_bytes = max(0, budget.unpacked_bytes - document.stream.seek(0, io.SEEK_END))
    document.stream.seek(0)
    return _listed(document, packing.tar_members(document.stream), budget)


def _listed(archive: Document, listing: Iterator[Member], budget: Budget) -> Iterator[Document | Left]:
    """The members that can be found, and then the reason if there may be more."""
    members, cut = [], archive.cut
    try:
        for member in listing:
            members.append(member)
            budget.admit(len(members))
    except ArchiveCutError:
        cut = True
    if any(member.path in _OFFICE_PARTS or member.path.startswith("xl/") for member in members):
        fault = "cut off or damaged" if cut else "of a kind that we do not read"
        raise UnreadableError(f"It is an office document that is {fault}. Save it again as .xlsx or CSV.")
    yield from _members(archive, members, budget)
    if cut:
        raise ArchiveCutError
    if not members:
        raise UnreadableError("The archive is empty.")
