"""Readers of what a GPU cluster says about itself. Its series and flat tables need only the catalogue."""

from telemetry_assets.ingest.readers.fleet import kubectl
from telemetry_assets.ingest.readers.reader import Reader

READERS: tuple[Reader, ...] = (kubectl.READER,)
