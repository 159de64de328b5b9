"""Energy per interval, and the job tables that energy is apportioned to."""

from telemetry_assets.ingest.readers.energy import jobs, transposed
from telemetry_assets.ingest.readers.reader import Reader

READERS: tuple[Reader, ...] = (transposed.READER, jobs.READER)
