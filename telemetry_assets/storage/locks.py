"""Named locks that end with their holder, so that a killed process blocks nobody.

On one machine they are file locks. In a cluster they are Postgres' advisory locks, since S3 has none.
"""

import hashlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from filelock import FileLock, Timeout

from telemetry_assets.errors import TelemetryError
from telemetry_assets.settings.cluster import MISSING_EXTRA, ClusterServers
from telemetry_assets.storage.home import Home

_CONNECT_SECONDS = 10
_PROBES = 3


@contextmanager
def holding(home: Home, name: str) -> Iterator[None]:
    """Wait for a lock, and keep it to the end of the block."""
    if not (cluster := home.config.cluster):
        with _file_lock(home, name):
            yield
        return
    with closing(connect(cluster)) as connection:
        connection.cursor().execute("select pg_advisory_lock(%s)", [_number(name)])
        yield


def is_held(home: Home, name: str) -> bool:
    if cluster := home.config.cluster:
        with closing(connect(cluster)) as connection, connection.cursor() as cursor:
            # Shared, so that two who ask at once do not take each other for a holder.
            cursor.execute("select pg_try_advisory_xact_lock_shared(%s)", [_number(name)])
            return not cursor.fetchone()[0]
    try:
        with _file_lock(home, name).acquire(timeout=0):
            return False
    except Timeout:
        return True
    except OSError:
        return False


def connect(cluster: ClusterServers) -> Any:
    """A session that the server ends, with its locks, once this machine is silent for `worker_timeout`."""
    try:
        import psycopg2
    except ImportError:
        raise TelemetryError(MISSING_EXTRA) from None
    try:
        connection = psycopg2.connect(cluster.postgres, connect_timeout=_CONNECT_SECONDS)
    except psycopg2.Error as error:
        cause = " ".join(str(error).split())
        raise TelemetryError(f"Cannot use Postgres: {cause} Check cluster.postgres and PGPASSWORD.") from None
    connection.autocommit = True
    pause = max(1, round(cluster.worker_timeout / (_PROBES + 1)))
    connection.cursor().execute(
        "set tcp_keepalives_idle = %s; set tcp_keepalives_interval = %s; set tcp_keepalives_count = %s; "
        # A lock's session is idle for as long as its run lasts, and may wait as long for another's.
        "select set_config(name, '0', false) from pg_settings "
        "where name in ('idle_session_timeout', 'statement_timeout', 'lock_timeout')",
        [pause, pause, _PROBES],
    )
    return connection


def _digest(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()


def _number(name: str) -> int:
    return int.from_bytes(_digest(name)[:8], signed=True)


def _file_lock(home: Home, name: str) -> FileLock:
    folder = home.root / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / f"{_digest(name).hex()[:24]}.lock", thread_local=False)
