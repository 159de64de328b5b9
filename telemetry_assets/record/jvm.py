"""A HotSpot JVM's own count of waits for monitors, from the file that it keeps for `jstat`.

A thread that is blocked on a monitor wakes every second to try it again. To the kernel that is a retry loop,
and only the JVM knows that the wake-up failed.
"""

import struct
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

# HotSpot ignores TMPDIR for this.
PERF_DATA = Path("/tmp")
COUNTERS = {
    "jvm_contended_locks": b"sun.rt._sync_ContendedLockAttempts\0",
    "jvm_futile_wakeups": b"sun.rt._sync_FutileWakeups\0",
}
# An entry's name follows this header, of which we need the offset of the value alone.
_HEADER = struct.Struct("=16xi")
_VALUE = struct.Struct("=q")


@cache
def _user() -> str:
    return psutil.Process().username()


def monitor_counters(pid: int) -> dict[str, int]:
    """Empty for a process that is no JVM, or that publishes no such counters."""
    with suppress(OSError, ValueError, struct.error):
        data = (PERF_DATA / f"hsperfdata_{_user()}" / str(pid)).read_bytes()
        return {row: _value(data, data.index(name) - _HEADER.size) for row, name in COUNTERS.items()}
    return {}


def _value(data: bytes, entry: int) -> int:
    (offset,) = _HEADER.unpack_from(data, entry)
    return _VALUE.unpack_from(data, entry + offset)[0]
