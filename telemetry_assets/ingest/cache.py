"""Parse an experiment's files, each only once while it and the settings stay the same."""

import hashlib
import io
import json
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
from upath import UPath

from telemetry_assets.ingest.limits import SeriesTally
from telemetry_assets.ingest.parsed import FRAMES, Note, Parsed
from telemetry_assets.ingest.readers.registry import folders_of, read_file
from telemetry_assets.ingest.selection import OUTLIER_REASON, time_outliers
from telemetry_assets.schemas.table import SchemaError
from telemetry_assets.settings import Settings
from telemetry_assets.settings.views import READING, digests
from telemetry_assets.storage import files
from telemetry_assets.storage.code_versions import code_version
from telemetry_assets.storage.inputs import SETTINGS_FILE, Input, Listed, describe

_ATTEMPTS = 3
_LONG_ROWS = 20_000
_EMPTY = {name: schema.to_frame() for name, schema in FRAMES.items()}
_STILL_CHANGING = Note("complete_input", "it kept changing while it was read, so it may be incomplete.")


class _Entry(msgspec.Struct):
    """A `Piece` as it is cached. Its samples have a file of their own, with this checksum."""

    parsed: Parsed
    samples: str | None
    checksum: int
    untimed: str | None
    snapshot: int | None


@dataclass(frozen=True)
class Piece:
    """`parsed.series` has a `samples` count. `snapshot` is the time of readings that were all made at once.

    `untimed` is a digest of the values, where some state no time.
    """

    parsed: Parsed
    origin: UPath
    samples: Path | None
    untimed: str | None
    snapshot: int | None


def _conformed(parsed: Parsed) -> Parsed:
    """Check a reader's frames, reject outlying times, and count each series' samples."""
    for name, schema in FRAMES.items():
        if (frame := getattr(parsed, name)).schema != schema:
            try:
                setattr(parsed, name, frame.select(schema.names()).cast(schema))
            except pl.exceptions.PolarsError as error:
                raise SchemaError(
                    f"{parsed.file}: the {parsed.format} reader gave broken {name}: {error}"
                ) from error
    for name in ("samples", "events"):
        frame = getattr(parsed, name)
        if frame.height and (far := time_outliers(frame["time"])) is not None:
            parsed.rejects = pl.concat(
                [parsed.rejects, frame.filter(far).select("line", reason=pl.lit(OUTLIER_REASON))]
            )
            setattr(parsed, name, frame.filter(~far))
    numbers = parsed.series["series"].to_numpy()
    counts = np.bincount(parsed.samples["series"].to_numpy(), minlength=numbers.max(initial=0) + 1)[numbers]
    parsed.series = parsed.series.hstack([pl.Series("samples", counts)])
    if not counts.all():
        parsed.series = parsed.series.filter(counts > 0)
    if parsed.series["samples"].sum() != parsed.samples.height:
        raise SchemaError(
            f"{parsed.file}: the {parsed.format} reader gave samples that have no single series."
        )
    return parsed


def _packed(frame: pl.DataFrame) -> bytes | str:
    """An empty frame is stored as its name. Parquet stores a repeated text once, which pays in a long frame."""
    if frame.is_empty() and (names := [name for name, schema in FRAMES.items() if schema == frame.schema]):
        return names[0]
    if frame.height < _LONG_ROWS:
        return frame.write_ipc(None, compression="lz4").getvalue()
    frame.write_parquet(sink := io.BytesIO(), compression="lz4", statistics=False)
    return sink.getvalue()


def _unpacked(_: type, content: bytes | str) -> pl.DataFrame:
    if isinstance(content, str):
        return _EMPTY[content]
    return pl.read_parquet(content) if content.startswith(b"PAR1") else pl.read_ipc(content)


def _stored(parsed: Parsed, samples: Path) -> _Entry:
    times = parsed.samples["time"].to_physical()
    entry = _Entry(replace(parsed, samples=_EMPTY["samples"]), None, 0, None, None)
    if len(times):
        samples.write_bytes(content := parsed.samples.write_ipc(None, compression="lz4").getbuffer())
        entry.samples, entry.checksum = samples.name, zlib.crc32(content)
    if times.has_nulls():
        entry.untimed = _digest(parsed.samples["value"].to_numpy().tobytes())
    if len(times) == parsed.series.height and times.count():
        entry.snapshot = times.drop_nulls().sort()[0]
    return entry


def _parse(
    path: UPath,
    file: Listed,
    read: Callable[[], Iterator[Parsed]],
    stem: Path,
    tell: Callable[[], None],
    tally: SeriesTally,
) -> tuple[list[_Entry], bool]:
    """Read a file, again if it changed meanwhile. Say whether the result is that of the file as listed."""
    before = file
    for _ in range(_ATTEMPTS):
        entries = []
        for number, parsed in enumerate(read()):
            tell()
            tally.add(_conformed(parsed).series)
            entries.append(_stored(parsed, stem.with_suffix(f".{number}.arrow")))
        after = describe(file.name, path.path) if files.is_local(path) else before
        if after == before:
            return entries, after == file
        before = after
    for entry in entries[:1]:
        entry.parsed.notes.append(_STILL_CHANGING)
    return entries, False


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _key(facts: object) -> str:
    return _digest(json.dumps(facts).encode())


def _with_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4) + content


def _cached(index: Path) -> list[_Entry] | None:
    """None where any part is missing or damaged, so that the file is parsed again."""
    try:
        stored = index.read_bytes()
        if stored != _with_checksum(stored[4:]):
            return None
        entries = msgspec.msgpack.decode(stored[4:], type=list[_Entry], dec_hook=_unpacked)
        whole = all(
            zlib.crc32((index.parent / entry.samples).read_bytes()) == entry.checksum
            for entry in entries
            if entry.samples
        )
    except (OSError, msgspec.DecodeError):
        return None
    return entries if whole else None


def parse_files(
    source: Input, listed: list[Listed], settings: Settings, cache: Path, progress: Callable[[str], None]
) -> list[Piece]:
    """Every piece of every file. What the cache holds of files that are gone is deleted at the end."""
    (folder := cache / "parsed").mkdir(parents=True, exist_ok=True)
    listed = [file for file in listed if file.name != SETTINGS_FILE]
    context = [code_version("telemetry_assets.ingest"), digests(settings, READING)]
    paths = source.locate(listed)
    folders = folders_of(paths, settings)
    beside = defaultdict(list)
    for file in listed:
        beside[file.name.rpartition("/")[0]].append(file)
    folder_keys = {parent: _key(members) for parent, members in beside.items()}
    held = defaultdict(list)
    for entry in folder.iterdir():
        held[entry.name.partition(".")[0]].append(entry.name)
    keys, pieces, tally = set(), [], SeriesTally(settings)
    for number, file in enumerate(listed, 1):
        path, shared = paths[file.name], folders[file.name]
        keys.add(key := _key([context, str(path), file]))
        # What a reader learnt from the files beside this one holds only while they too stay the same.
        alone, together = folder / key, folder / f"{key}.{folder_keys[file.name.rpartition('/')[0]]}"
        if (entries := _cached(alone) or _cached(together)) is None:
            tell = partial(progress, f"file {number:,} of {len(listed):,}")
            # A name in a legacy encoding is not valid text, which the tables need.
            name = os.fsencode(file.name).decode(errors="backslashreplace")
            for earlier in held[key]:
                (folder / earlier).unlink(missing_ok=True)
            read = partial(read_file, path, name, settings, shared)
            entries, as_listed = _parse(path, file, read, alone, tell, tally)
            if as_listed:
                content = _with_checksum(msgspec.msgpack.encode(entries, enc_hook=_packed))
                (together if shared.decided else alone).write_bytes(content)
        for each in entries:
            samples = folder / each.samples if each.samples else None
            pieces.append(Piece(each.parsed, path, samples, each.untimed, each.snapshot))
    for stale in (name for key, names in held.items() if key not in keys for name in names):
        (folder / stale).unlink()
    return pieces
