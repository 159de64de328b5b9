"""Hold one version of a table's file while it is read.

A Parquet reader opens its file several times. Were the file replaced in between, it would read the new rows
by the old footer.
"""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from fsspec import AbstractFileSystem
from tenacity import retry, retry_if_exception_type, retry_if_not_exception_type, stop_after_attempt
from upath import UPath

from telemetry_assets.storage import files

MAX_ATTEMPTS = 5
# More than the tables that one run reads.
_KEPT_DOWNLOADS = 64
_SPARE_DESCRIPTORS = 256
_DESCRIPTORS = Path("/dev/fd")


def opened(path: UPath) -> IO[bytes]:
    """A local file that keeps the present content of `path`, whatever replaces it."""
    if files.is_local(path):
        return Path(path.path).open("rb")
    return _reopened(path)


# S3 refuses the rest of a download whose object has been replaced.
@retry(
    retry=retry_if_exception_type(OSError)
    & retry_if_not_exception_type((FileNotFoundError, PermissionError)),
    stop=stop_after_attempt(MAX_ATTEMPTS),
    reraise=True,
)
def _reopened(path: UPath) -> IO[bytes]:
    copy = _downloaded(path, path.fs.info(path.path)["ETag"])
    os.lseek(copy.fileno(), 0, os.SEEK_SET)
    return os.fdopen(os.dup(copy.fileno()), "rb")


@lru_cache(maxsize=_KEPT_DOWNLOADS)
def _downloaded(path: UPath, version: str) -> IO[bytes]:
    copy = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as its place in the cache
    with _remote_version(path.fs, path.path, version, cache_type="readahead") as stored:
        shutil.copyfileobj(stored, copy)
    copy.flush()
    return copy


def _remote_version(store: AbstractFileSystem, path: str, version: str, cache_type: str) -> Any:
    stored = store.open(path, "rb", cache_type=cache_type)
    if stored.details["ETag"] != version:
        raise OSError(f"{path} was replaced while it was read")
    return stored


def pinned_paths(paths: list[str], held: ExitStack) -> list[str]:
    """Names for local files as they are now, good until `held` closes. A file that has just gone is left out."""
    # Windows has no such names, and does not replace a file that is open.
    if sys.platform == "win32" or not _DESCRIPTORS.is_dir() or not _allow_descriptors(len(paths)):
        return paths
    names = []
    for path in paths:
        with suppress(FileNotFoundError):
            names.append(str(_DESCRIPTORS / str(held.enter_context(Path(path).open("rb", 0)).fileno())))  # noqa: SIM115
    return names


def _allow_descriptors(more: int) -> bool:
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # The reader opens each file again.
    needed = len(list(_DESCRIPTORS.iterdir())) + 2 * more + _SPARE_DESCRIPTORS
    try:
        if soft != resource.RLIM_INFINITY and soft < needed:
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    except (ValueError, OSError):
        return False
    return True


class PinnedStore(AbstractFileSystem):
    """Shows DuckDB the objects that `pin` listed and no others. Reading one that has since changed fails."""

    protocol = "pinned"
    cachable = False

    def __init__(self, store: AbstractFileSystem) -> None:
        super().__init__()
        self._store = store
        self._listed: dict[str, dict[str, Any]] = {}

    def pin(self, folder: str, file_name: str) -> list[str]:
        names = []
        for key, details in sorted(self._store.find(folder, detail=True).items()):
            if key.endswith(f"/{file_name}"):
                # Numbered, because DuckDB would read a `*` or `[` in an experiment's name as a wildcard.
                self._listed[name := f"tables/{len(self._listed)}.parquet"] = details | {"key": key}
                names.append(f"{self.protocol}://{name}")
        return names

    def has_changed(self) -> bool:
        def version(key: str) -> str | None:
            return self._store.info(key)["ETag"] if self._store.exists(key) else None

        return any(version(details["key"]) != details["ETag"] for details in self._listed.values())

    def _details(self, path: str) -> dict[str, Any]:
        if (details := self._listed.get(self._strip_protocol(path))) is None:
            raise FileNotFoundError(path)
        return details

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": self._strip_protocol(path), "type": "file", "size": self._details(path)["size"]}

    def modified(self, path: str) -> datetime:
        return self._details(path)["LastModified"]

    def _open(self, path: str, mode: str = "rb", *_: Any, **__: Any) -> Any:
        details = self._details(path)
        return _remote_version(self._store, details["key"], details["ETag"], cache_type="none")
