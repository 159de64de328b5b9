"""Readers for traces of inference pods. Raw cAdvisor and histogram series need only the catalogue."""

from telemetry_assets.ingest.readers.pods.traces import TRACES, TRIAL_FACTS
from telemetry_assets.ingest.readers.reader import Reader

READERS: tuple[Reader, ...] = (TRIAL_FACTS, TRACES)
