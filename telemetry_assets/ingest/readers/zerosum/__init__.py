"""ZeroSum's `zs.data.*.csv`, and the files of `telemetry record`, which have the same rows."""

from telemetry_assets.ingest.readers.reader import Reader, TableReader
from telemetry_assets.ingest.readers.zerosum.read import accepts, read

# Whole, because a row's time follows from its place in the file.
READERS: tuple[Reader, ...] = (TableReader("zerosum", accepts, read, whole=True, multiline=False),)
