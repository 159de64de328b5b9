"""Read-only SQL: in-memory DuckDB views over the warehouse's files."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path

import duckdb
from tenacity import retry, retry_if_exception_type, stop_after_attempt
from upath import UPath

from telemetry_assets.errors import DamagedError, TelemetryError, UsageError, warn
from telemetry_assets.storage import files, records, snapshot
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.layout import TABLE_FILE, table_folders

_READING = (duckdb.StatementType.SELECT,)
# Asks about the views themselves, so that all of them must exist.
_CATALOGUE_QUERY = re.compile(r"\b(show|information_schema|duckdb_\w+|pragma\w*|sqlite_master)\b", re.I)
# May read a table without spelling its name.
_INDIRECT_QUERY = re.compile(r"\b(query_table|query)\b", re.I)


def _listed(texts: list[str]) -> str:
    return "[" + ", ".join("'" + text.replace("'", "''") + "'" for text in texts) + "]"


def _is_whole(path: Path) -> bool:
    """A Parquet file ends with a mark that one which is cut off lacks."""
    with suppress(OSError), path.open("rb") as stored:
        stored.seek(-4, os.SEEK_END)
        if stored.read() == b"PAR1":
            return True
    if path.exists():
        warn(f"{DamagedError(path)} Its rows are left out.")
    return False


def _local_files(folder: UPath, held: ExitStack, pin: bool, most: int | None) -> list[str]:
    if not Path(folder.path).is_dir():
        return []
    with os.scandir(folder.path) as entries:
        whole = (path for entry in entries if _is_whole(path := Path(entry.path, TABLE_FILE)))
        paths = sorted(map(str, islice(whole, most)))
    return [
        re.sub(r"([*?\[])", r"[\1]", path) for path in (snapshot.pinned_paths(paths, held) if pin else paths)
    ]


def _executed(
    home: Home, query: str, held: ExitStack, remote: snapshot.PinnedStore | None
) -> duckdb.DuckDBPyConnection:
    connection = held.enter_context(
        duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    )
    statements = connection.extract_statements(query)
    if len(statements) != 1 or statements[0].type not in _READING:
        raise UsageError("telemetry sql is read-only, and takes one SELECT, SHOW, DESCRIBE or SUMMARIZE.")
    connection.execute("set TimeZone = 'UTC'")
    if remote:
        connection.register_filesystem(remote)
    words, readable = set(re.findall(r"\w+", query.casefold())), []
    for folder in table_folders(home.tables):
        named = folder.name in words
        has_rows = named or _INDIRECT_QUERY.search(query)
        if not has_rows and not _CATALOGUE_QUERY.search(query):
            continue
        # One file gives a view its columns, however many experiments there are.
        most = None if has_rows else 1
        if (
            paths := remote.pin(folder.path, TABLE_FILE)[:most]
            if remote
            else _local_files(folder, held, named, most)
        ):
            readable += paths
            connection.execute(
                f'create view "{folder.name}" as '
                f"from read_parquet({_listed(paths)}, union_by_name = true, hive_partitioning = false)"
            )
    connection.execute(f"set allowed_paths = {_listed(readable)}")
    if not remote:
        connection.execute(f"set allowed_directories = {_listed([home.tables.path + '/'])}")
    connection.execute("set enable_external_access = false; set lock_configuration = true")
    return connection.execute(query)


class _ChangedError(TelemetryError):
    """A table was replaced during a query."""


@retry(
    retry=retry_if_exception_type(_ChangedError), stop=stop_after_attempt(snapshot.MAX_ATTEMPTS), reraise=True
)
def _started(home: Home, query: str, held: ExitStack) -> duckdb.DuckDBPyConnection:
    """S3 keeps no old version for a reader, so a query that a write overtakes starts again."""
    remote = None if files.is_local(home.tables) else snapshot.PinnedStore(home.tables.fs)
    try:
        return _executed(home, query, held, remote)
    except duckdb.Error:
        if remote and remote.has_changed():
            raise _ChangedError(
                "The tables kept changing during the query. Try again when their runs have ended."
            ) from None
        raise


@contextmanager
def select(home: Home, query: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """Run one SELECT over all experiments, and yield the cursor."""
    try:
        with ExitStack() as held:
            cursor = _started(home, query, held)
            words = set(re.findall(r"\w+", query.casefold()))
            named = [folder for folder in table_folders(home.tables) if folder.name in words]
            records.warn_of_unfinished(
                home, {each.name for folder in named for each in files.children(folder)}
            )
            yield cursor
    except duckdb.CatalogException as error:
        known = ", ".join(folder.name for folder in table_folders(home.tables))
        cure = (
            f"The tables are: {known}."
            if known
            else f"{home.root} holds no tables yet: use telemetry run first."
        )
        raise TelemetryError(f"{str(error).splitlines()[0]} {cure}") from None
    except duckdb.Error as error:
        raise TelemetryError(str(error)) from None
