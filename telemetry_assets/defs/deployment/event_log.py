"""Dagster's SQLite event log, with its connections kept open.

The stock class builds an engine, compiles its statement and flushes the database for every event,
which is most of the time of a small run. The files are the same, so either class opens them.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import sqlalchemy
from dagster import EventLogEntry
from dagster._core.storage.event_log.sqlite.sqlite_event_log import INDEX_SHARD_NAME, SqliteEventLogStorage
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS
from dagster._serdes import ConfigurableClassData

_PARTITION_SECONDS = 1
_FLUSH_AFTER = ("STEP_START", "STEP_FAILURE", "PIPELINE_", "ENGINE_EVENT")


class PooledEventLog(SqliteEventLogStorage):
    def __init__(self, base_dir: str, inst_data: ConfigurableClassData | None = None) -> None:
        self._engines: dict[str, sqlalchemy.Engine] = {}
        self._known: set[tuple[str, str]] = set()
        self._confirmed: dict[tuple[str, str], float] = {}
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(
        cls, inst_data: ConfigurableClassData | None, config_value: Any
    ) -> "PooledEventLog":
        return cls(inst_data=inst_data, **config_value)

    def _engine(self, shard: str) -> sqlalchemy.Engine:
        """Keep the index and the latest run's database open."""
        if shard not in self._engines:
            for earlier in set(self._engines) - {INDEX_SHARD_NAME} if shard != INDEX_SHARD_NAME else ():
                self._engines.pop(earlier).dispose()
            arguments = {"timeout": SQLITE_BUSY_TIMEOUT_SECONDS, "check_same_thread": False}
            engine = sqlalchemy.create_engine(self.conn_string_for_shard(shard), connect_args=arguments)
            # With a write-ahead log this cannot corrupt the file; a power cut loses the last events at most.
            sqlalchemy.event.listen(
                engine, "connect", lambda raw, _: raw.execute("pragma synchronous = normal")
            )
            if shard not in self._initialized_dbs:
                self._initdb(engine)
                self._initialized_dbs.add(shard)
            self._engines[shard] = engine
        return self._engines[shard]

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        with self._db_lock, self._engine(shard).begin() as connection:
            yield connection

    def _has(self, kind: str, name: str, ask: Callable[[str], bool]) -> bool:
        """Dagster asks about its own schema before most queries, and never drops a part of it."""
        if (kind, name) not in self._known and ask(name):
            self._known.add((kind, name))
        return (kind, name) in self._known

    def has_table(self, table_name: str) -> bool:
        return self._has("table", table_name, super().has_table)

    def has_secondary_index(self, name: str) -> bool:
        return self._has("index", name, super().has_secondary_index)

    def _has_asset_key_col_on_connection(self, conn: sqlalchemy.Connection, column_name: str) -> bool:
        return self._has("column", column_name, partial(super()._has_asset_key_col_on_connection, conn))

    def has_dynamic_partition(self, partitions_def_name: str, partition_key: str) -> bool:
        """A run asks twice for each input and output, so a yes is remembered for a moment."""
        key = partitions_def_name, partition_key
        if time.monotonic() > self._confirmed.get(key, 0):
            if not super().has_dynamic_partition(*key):
                return False
            self._confirmed[key] = time.monotonic() + _PARTITION_SECONDS
        return True

    def delete_dynamic_partition(self, partitions_def_name: str, partition_key: str) -> None:
        self._confirmed.clear()
        super().delete_dynamic_partition(partitions_def_name, partition_key)

    def store_event(self, event: EventLogEntry) -> None:
        super().store_event(event)
        if event.dagster_event and event.dagster_event.event_type_value.startswith(_FLUSH_AFTER):
            # The UI's live log watches the database file, which changes only at a checkpoint.
            with self._connect(event.run_id) as connection:
                connection.exec_driver_sql("pragma wal_checkpoint(passive)")

    def _close(self) -> None:
        self._known.clear()
        while self._engines:
            self._engines.popitem()[1].dispose()

    def wipe(self) -> None:
        self._close()
        super().wipe()

    def dispose(self) -> None:
        self._close()
        super().dispose()
