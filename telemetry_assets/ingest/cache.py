"""Parse an experiment's files, each only once while it and the settings stay the same."""

import hashlib
import io
import json
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from upath import UPath

from telemetry_assets.ingest.limits import SeriesTally
from telemetry_assets.ingest.parsed import FRAMES, Note, Parsed
from telemetry_assets.ingest.readers.registry import folders_of, read_file
from telemetry_assets.ingest.selection import STRAY_REASON, strays
from telemetry_assets.schemas.table import SchemaError
from telemetry_assets.settings import Settings
from telemetry_assets.settings.views import READING, digests
from telemetry_assets.storage import files
from telemetry_assets.storage.code_versions import code_version
from telemetry_assets.storage.inputs import SETTINGS_FILE, Input, Listed, describe

_ATTEMPTS = 3
_LONG_ROWS = 20_000
_STILL_CHANGING = Note("complete_input", "it kept changing while it was read, so it may be incomplete.")


class _Entry(msgspec.Struct):
    """A `Parsed` on disk, without its samples, which have a file of their own."""

    frames: dict[str, bytes]
    facts: tuple[str, str | None, str, str | None]
    trial_labels: dict[str, str]
    notes: list[tuple[str, str]]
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
    """Check a reader's frames, set stray times aside, and count each series' samples."""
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
        if frame.height and (far := strays(frame["time"])) is not None:
            parsed.rejects = pl.concat(
                [parsed.rejects, frame.filter(far).select("line", reason=pl.lit(STRAY_REASON))]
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


def _packed(frame: pl.DataFrame) -> bytes:
    """Parquet spells a repeated text once, which pays only in a long frame."""
    if frame.height < _LONG_ROWS:
        return frame.write_ipc(None, compression="lz4").getvalue()
    frame.write_parquet(sink := io.BytesIO(), compression="lz4", statistics=False)
    return sink.getvalue()


def _unpacked(content: bytes) -> pl.DataFrame:
    return pl.read_parquet(content) if content.startswith(b"PAR1") else pl.read_ipc(content)


def _stored(parsed: Parsed, samples: Path) -> _Entry:
    frames = {name: getattr(parsed, name) for name in FRAMES if name != "samples"}
    times = parsed.samples["time"].to_physical()
    checksum = 0
    if len(times):
        content = parsed.samples.write_ipc(None, compression="lz4").getbuffer()
        samples.write_bytes(content)
        checksum = zlib.crc32(content)
    at_once = len(times) == parsed.series.height and times.null_count() < len(times)
    return _Entry(
        {name: _packed(frame) for name, frame in frames.items() if frame.height},
        (parsed.file, parsed.format, parsed.status, parsed.reason),
        parsed.trial_labels,
        list(parsed.notes),
        samples.name if len(times) else None,
        checksum,
        _digest(parsed.samples["value"].to_numpy().tobytes()) if times.has_nulls() else None,
        times.drop_nulls().sort()[0] if at_once else None,
    )


class Cached(NamedTuple):
    """A piece that is not yet unpacked."""

    entry: _Entry
    origin: UPath
    folder: Path


def load_pieces(cached: Iterable[Cached]) -> list[Piece]:
    return [_loaded(*piece) for piece in cached]


def _loaded(entry: _Entry, origin: UPath, folder: Path) -> Piece:
    facts = dict(zip(("file", "format", "status", "reason"), entry.facts, strict=True))
    content = {name: _unpacked(frame) for name, frame in entry.frames.items()}
    fields = {
        **facts,
        **content,
        "trial_labels": entry.trial_labels,
        "notes": [Note._make(note) for note in entry.notes],
    }
    samples = folder / entry.samples if entry.samples else None
    return Piece(replace(_NOTHING, **fields), origin, samples, entry.untimed, entry.snapshot)  # type: ignore[arg-type]


_NOTHING = Parsed()


def _all_stored(
    pieces: Iterator[Parsed], stem: Path, tell: Callable[[], None], tally: SeriesTally
) -> list[_Entry]:
    entries = []
    for number, parsed in enumerate(pieces):
        tell()
        tally.add(_conformed(parsed).series)
        entries.append(_stored(parsed, stem.with_suffix(f".{number}.arrow")))
    return entries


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
        entries = _all_stored(read(), stem, tell, tally)
        after = describe(file.name, path.path) if files.is_local(path) else before
        if after == before:
            return entries, after == file
        before = after
    for entry in entries[:1]:
        entry.notes.append(_STILL_CHANGING)
    return entries, False


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _key(facts: object) -> str:
    return _digest(json.dumps(facts).encode())


def _sealed(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4) + content


def _cached(index: Path) -> list[_Entry] | None:
    """None where any part is missing or damaged, so that the file is parsed again."""
    try:
        stored = index.read_bytes()
        if stored != _sealed(stored[4:]):
            return None
        entries = msgspec.msgpack.decode(stored[4:], type=list[_Entry])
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
) -> list[Cached]:
    """Every piece of every file. What the cache holds of files that are gone is deleted at the end."""
    (folder := cache / "parsed").mkdir(parents=True, exist_ok=True)
    listed = [file for file in listed if file.name != SETTINGS_FILE]
    context = [code_version("telemetry_assets.ingest"), digests(settings, READING)]
    paths = source.locate(listed)
    folders = folders_of(paths, settings)
    beside = defaultdict(list)
    for file in listed:
        beside[file.name.rpartition("/")[0]].append(file)
    company = {parent: _key(members) for parent, members in beside.items()}
    held = defaultdict(list)
    for entry in folder.iterdir():
        held[entry.name.partition(".")[0]].append(entry.name)
    keys, pieces, tally = set(), [], SeriesTally(settings)
    for number, file in enumerate(listed, 1):
        path, shared = paths[file.name], folders[file.name]
        keys.add(key := _key([context, str(path), file]))
        # What a reader learnt from the files beside this one holds only while they too stay the same.
        alone, together = folder / key, folder / f"{key}.{company[file.name.rpartition('/')[0]]}"
        if (entries := _cached(alone) or _cached(together)) is None:
            tell = partial(progress, f"file {number:,} of {len(listed):,}")
            # A name in a legacy encoding is no valid text, which the tables need.
            name = os.fsencode(file.name).decode(errors="backslashreplace")
            for earlier in held[key]:
                (folder / earlier).unlink(missing_ok=True)
            read = partial(read_file, path, name, settings, shared)
            entries, as_listed = _parse(path, file, read, alone, tell, tally)
            if as_listed:
                (together if shared.decided else alone).write_bytes(_sealed(msgspec.msgpack.encode(entries)))
        pieces += [Cached(entry, path, folder) for entry in entries]
    for stale in (name for key, names in held.items() if key not in keys for name in names):
        (folder / stale).unlink()
    return pieces
