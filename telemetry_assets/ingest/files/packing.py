"""The bytes inside each kind of compression and archive, block by block.

Blocks end in `EOFError` where the file is cut off, and in one of `DAMAGE` where it is corrupt.
"""

import bz2
import gzip
import lzma
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, NamedTuple

import zstandard

from telemetry_assets.errors import UnreadableError

DAMAGE = (OSError, zlib.error, lzma.LZMAError, zstandard.ZstdError, zipfile.BadZipFile)
COMPRESSED = re.compile(rb"\x1f\x8b|\xfd7zXZ\0|BZh[1-9](1AY|\x17rE)|\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
ZIP = re.compile(rb"PK\x03\x04|PK\x05\x06")
TAR = re.compile(rb".{257}ustar[\0 ]", re.DOTALL)

_BLOCK_BYTES = 2**20
# These are fed in small parts, as a kilobyte unpacks to 32 MiB of Zstandard and to 1 MiB of deflate.
_ZSTD_FEED_BYTES = 1024
_DEFLATE_FEED_BYTES = 16_384
# Signature, method, packed size, and the lengths of the name and the extra field.
_ZIP_HEADER = struct.Struct("<4s4xH8xI4xHH")


class Member(NamedTuple):
    """`path` is as the archive states it. It is never used as a path on disk."""

    path: str
    is_file: bool
    blocks: Callable[[], Iterator[bytes]]


class ArchiveCutError(UnreadableError):
    def __init__(self) -> None:
        super().__init__("The archive is cut off or damaged, so files may be missing. Copy it again.")


def decompressed(stream: IO[bytes]) -> Iterator[bytes]:
    first = stream.read(1)
    stream.seek(0)
    opener = {b"\x1f": gzip.open, b"\xfd": lzma.open, b"B": bz2.open}.get(first)
    if opener is None:
        yield from _zstd_blocks(stream)
        return
    with opener(stream) as content:  # type: ignore[operator]
        # `read1` hands over what it has before it meets a cut, where `read` would lose it.
        yield from iter(partial(content.read1, _BLOCK_BYTES), b"")


def _zstd_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    decompressor = zstandard.ZstdDecompressor()
    frame = decompressor.decompressobj()
    while packed := stream.read(_ZSTD_FEED_BYTES):
        while packed:
            frame = decompressor.decompressobj() if frame.eof else frame
            yield frame.decompress(packed)
            packed = frame.unused_data if frame.eof else b""
    if not frame.eof:
        raise EOFError


def zip_members(archive: zipfile.ZipFile) -> Iterator[Member]:
    for info in archive.infolist():
        if not info.filename.endswith(("/", "\\")):
            yield Member(
                info.filename, not stat.S_ISLNK(info.external_attr >> 16), partial(_unzipped, archive, info)
            )


def _unzipped(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    # Python unpacks a zip's bzip2 and LZMA members without a bound on memory.
    if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        cause = "encrypted" if info.flag_bits & 1 else "compressed by a method other than deflate"
        raise UnreadableError(f"It is {cause}. Unpack the archive first.")
    try:
        with archive.open(info) as member:
            yield from iter(partial(member.read, _BLOCK_BYTES), b"")
    except (RuntimeError, ValueError, OverflowError) as error:
        raise zipfile.BadZipFile from error


def cut_zip_members(stream: IO[bytes]) -> Iterator[Member]:
    """A zip's list of members is at its end. Without it, each member's own header leads to the next."""
    position = 0
    while True:
        stream.seek(position)
        header = stream.read(_ZIP_HEADER.size).ljust(_ZIP_HEADER.size, b"\xff")
        signature, method, size, name_bytes, extra_bytes = _ZIP_HEADER.unpack(header)
        path = stream.read(name_bytes).decode(errors="replace")
        if signature != b"PK\x03\x04" or method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ArchiveCutError
        start = stream.tell() + extra_bytes
        if not path.endswith("/"):
            yield Member(
                path,
                True,
                partial(_inflated, stream, start) if method else partial(_slice, stream, start, size),
            )
        position = start + size


def _inflated(stream: IO[bytes], start: int) -> Iterator[bytes]:
    stream.seek(start)
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    while not inflater.eof:
        if not (packed := stream.read(_DEFLATE_FEED_BYTES)):
            raise EOFError
        yield inflater.decompress(packed)


def tar_members(stream: IO[bytes]) -> Iterator[Member]:
    try:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            for info in archive:
                if not info.isdir():
                    blocks = partial(_slice, stream, info.offset_data, info.size)
                    yield Member(info.name, info.isreg() and not info.issparse(), blocks)
            stream.seek(archive.offset)
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise ArchiveCutError from error
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise ArchiveCutError


def _slice(stream: IO[bytes], start: int, size: int) -> Iterator[bytes]:
    stream.seek(start)
    while size > 0:
        if not (block := stream.read(min(size, _BLOCK_BYTES))):
            raise EOFError
        size -= len(block)
        yield block
