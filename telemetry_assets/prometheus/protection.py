"""Decides whether a pull may replace a stored one, which may be the only copy of its samples."""

import hashlib
import json
import os
import zipfile
from collections import Counter, namedtuple
from pathlib import Path

import msgspec
from upath import UPath

from telemetry_assets.ingest.readers.receipt import Receipt
from telemetry_assets.prometheus.client import Matrix, Reply
from telemetry_assets.prometheus.credentials import TENANT, redacted_labels
from telemetry_assets.prometheus.presets import PRESETS
from telemetry_assets.prometheus.promql import Selector
from telemetry_assets.prometheus.queries import queries
from telemetry_assets.prometheus.windows import Window
from telemetry_assets.settings.pull import PullSettings
from telemetry_assets.words import listing

# A query as release 0.1 wrote it into its digest.
_Query01 = namedtuple("Query", "name parts hosts expected")  # type: ignore[name-match]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


def request_digests(settings: PullSettings, window: Window) -> dict[str, str]:
    """Presets count by name, so that a request stays the same when the catalogue grows."""
    parts = {
        "presets": sorted(set(settings.presets or (() if settings.queries else PRESETS))),
        "queries": sorted(settings.queries.items()),
        "hosts": sorted(set(settings.hosts)),
        "tenant": os.environ.get(TENANT, "").strip(),
        "step": settings.step,
        "use of --backfill": window.tiles,
    }
    return {part: _digest(value) for part, value in parts.items()}


def _digest_0_1(settings: PullSettings, window: Window) -> str:
    """Release 0.1 hashed the presets' selectors as its catalogue gave them."""
    released = json.loads(Path(__file__).with_name("presets_0_1.json").read_bytes())
    presets = {name: tuple(Selector("", tuple(each)) for each in parts) for name, parts in released.items()}
    asked = [_Query01(*query[:4]) for query in queries(settings, presets)]
    return _digest((settings.url, asked, settings.step, window))


def difference(stored: Receipt, settings: PullSettings, window: Window) -> str | None:
    """How the stored pull differs from this request, as the end of a sentence."""
    found = []
    if stored.url != settings.url:
        found.append(f"from another server ({stored.url}, not {settings.url})")
    if (stored.start, stored.end) != (window.start, window.end):
        found.append(f"for another period ({stored.start:%F %T} to {stored.end:%F %T} UTC)")
    if isinstance(stored.request, dict):
        asked = request_digests(settings, window)
        if parts := [part for part in asked if stored.request.get(part) != asked[part]]:
            found.append(f"with different {listing(parts, len(parts))}")
    elif not found and stored.request != _digest_0_1(settings, window):
        found.append("with different presets, queries, hosts or step")
    return " and ".join(found) or None


def _samples_per_series(path: UPath) -> Counter[object]:
    """Counted per hour, so that samples gained at one end do not hide those lost at the other."""
    counts: Counter[object] = Counter()
    with path.open("rb") as stream, zipfile.ZipFile(stream) as replies:
        for member in replies.namelist():
            for query, reply in msgspec.json.decode(
                replies.read(member), type=dict[str, Reply[Matrix]]
            ).items():
                for series in reply.data.result or ():
                    labels = _digest((query, sorted(redacted_labels(series.metric).items())))
                    counts.update((labels, time // 3600) for time, _ in series.values)
    return counts


def samples_lost(stored: UPath, fetched: UPath) -> int:
    """How many of the stored archive's samples the fetched one lacks."""
    return (_samples_per_series(stored) - _samples_per_series(fetched)).total()
