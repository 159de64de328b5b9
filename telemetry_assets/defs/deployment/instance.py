"""The Dagster instance that a home keeps its runs in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg
import yaml
from filelock import FileLock
from upath import UPath

from telemetry_assets.defs.deployment import workers as cluster
from telemetry_assets.settings.loading import merged
from telemetry_assets.storage import files
from telemetry_assets.storage.home import CONFIG_FILE, Home

# The checkout's dagster.yaml says the same, for `dagster dev`.
SETTINGS: dict[str, Any] = {
    "telemetry": {"enabled": False},
    "nux": {"enabled": False},
    "concurrency": {
        "runs": {
            "max_concurrent_runs": 3,
            "tag_concurrency_limits": [
                {"key": "dagster/partition", "value": {"applyLimitPerUniqueValue": True}, "limit": 1}
            ],
        }
    },
    "run_queue": {"dequeue_interval_seconds": 2},
    "run_monitoring": {"enabled": True},
    "retention": {"sensor": {"purge_after_days": {"skipped": 1}}},
}


def instance_settings(home: Home) -> dict[str, Any]:
    if home.config.cluster:
        return merged(SETTINGS, cluster.instance_settings(home.config.cluster), home.config.dagster)
    event_log = {"module": "telemetry_assets.defs.deployment.event_log", "class": "PooledEventLog"}
    embedded = {
        "event_log_storage": event_log | {"config": {"base_dir": str(home.dagster / "history" / "runs")}}
    }
    return merged(SETTINGS, {} if "storage" in home.config.dagster else embedded, home.config.dagster)


@contextmanager
def open_instance(home: Home) -> Iterator[dg.DagsterInstance]:
    home.create()
    if home.config.cluster:
        cluster.require_servers(home.config.cluster)
    header = f"# Written by telemetry at each start. Put changes under [dagster] in {CONFIG_FILE}.\n"
    content = (header + yaml.safe_dump(instance_settings(home))).encode()
    # Two first runs at once would both create the databases.
    with FileLock(home.dagster / ".lock"):
        if files.read_bytes(path := UPath(home.dagster / "dagster.yaml")) != content:
            files.write_bytes(path, content)
        instance = dg.DagsterInstance.from_config(str(home.dagster))
        _ = instance.run_storage, instance.event_log_storage
    with instance:
        yield instance
