"""Whole-file reads and writes, on a local disk, a shared file system or an S3-compatible store."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from upath import UPath

from telemetry_assets.errors import DamagedError

PARTIAL = ".partial-"


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


@contextmanager
def drafting(path: UPath) -> Iterator[Path]:
    """Yield the name of a local file that `commit` can put in the place of `path`. Else it is deleted."""
    if not is_local(path):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "upload")
        return
    draft = Path(path.path).with_name(f"{PARTIAL}{uuid.uuid4().hex}")
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def flush(draft: Path) -> None:
    """Without this a power cut could leave the new name on an empty file."""
    with draft.open("rb+") as written:
        os.fsync(written.fileno())


def commit(draft: Path, path: UPath) -> None:
    if is_local(path):
        draft.replace(path.path)
    else:
        path.fs.put_file(str(draft), path.path)


@contextmanager
def replacing(path: UPath) -> Iterator[Path]:
    """Yield a local file to fill. It takes the place of `path` in one step, or not at all."""
    with drafting(path) as draft:
        yield draft
        flush(draft)
        commit(draft, path)


def write_bytes(path: UPath, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def read_bytes(path: UPath) -> bytes | None:
    try:
        # One request, so that a write between two cannot fail the read.
        return path.read_bytes() if is_local(path) else path.fs.cat_file(path.path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def write_json(path: UPath, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=1, default=str).encode())


def read_json(path: UPath) -> dict[str, Any] | None:
    if (content := read_bytes(path)) is None:
        return None
    with suppress(ValueError):
        if isinstance(found := json.loads(content), dict):
            return found
    raise DamagedError(path)


def children(folder: UPath) -> list[UPath]:
    """What a folder holds, by name; nothing if it is not there."""
    try:
        return sorted(folder.iterdir(), key=lambda child: child.name)
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove_tree(folder: UPath) -> None:
    if not folder.exists():
        return
    if is_local(folder):
        shutil.rmtree(folder.path)
    else:
        # One by one: a recursive delete would take a `*` in an experiment's name for a wildcard.
        for key in folder.fs.find(folder.path):
            folder.fs.rm_file(key)


def remove_partials(folder: UPath) -> None:
    """Delete what a killed writer left. The caller holds the experiment's lock."""
    if is_local(folder):
        for leftover in Path(folder.path).glob(f"{PARTIAL}*"):
            leftover.unlink(missing_ok=True)
