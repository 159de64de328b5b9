"""Names inside the warehouse, and its format version."""

import re
from functools import cache

from upath import UPath

from telemetry_assets.errors import DamagedError, TelemetryError, UsageError, warn
from telemetry_assets.storage import files

FORMAT_VERSION = 2
TABLE_FILE = "data.parquet"
RECORDS_FOLDER = "_experiments"
OVERVIEW_FILE = "index.html"

# Path separators, control characters, undecodable bytes, and what Dagster refuses in a partition key.
_UNSAFE = re.compile(r"[/\\\x00-\x1f\x7f\ud800-\udfff]|\.{2,}|^[.\s]+|[.\s]+$")
_LONGEST_NAME_BYTES = 200


def safe_name(name: str) -> str:
    """The nearest name that can be both a folder and a partition key."""
    if name.casefold() == OVERVIEW_FILE:
        return name.replace(".", "_")
    return _UNSAFE.sub("_", name).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore").rstrip(". ") or "_"


def checked_name(name: str) -> str:
    if name != safe_name(name):
        raise UsageError(f"{name!r} cannot name an experiment. Use a name such as {safe_name(name)!r}.")
    return name


def table_folders(warehouse: UPath) -> list[UPath]:
    return [child for child in files.children(warehouse) if re.fullmatch(r"[a-z][a-z0-9_]*", child.name)]


def require_known_format(warehouse: UPath) -> int:
    """Refuse a store that a later release wrote. Return its format version, or 0 without an intact marker."""
    try:
        marker = files.read_json(warehouse / "store.json")
    except DamagedError:
        _report_damage(warehouse / "store.json")
        return 0
    version = (marker or {}).get("format_version", 0)
    if version > FORMAT_VERSION:
        raise TelemetryError(
            f"{warehouse} has format version {version}, which is newer than this release "
            f"can read ({FORMAT_VERSION}). Upgrade telemetry-assets, or use another --home."
        )
    return int(version)


@cache
def _report_damage(marker: UPath) -> None:
    warn(f"{marker} is damaged. The next `telemetry run` or `telemetry remove` writes it again.")


def mark_format(warehouse: UPath) -> None:
    files.write_json(warehouse / "store.json", {"format_version": FORMAT_VERSION})
