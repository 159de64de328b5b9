"""Parse an experiment's files on a spare thread while Dagster is imported. Ingest then finds them cached."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Event

from telemetry_assets.ingest.cache import parse_files
from telemetry_assets.ingest.settings import settings_of
from telemetry_assets.pipeline.step import Job
from telemetry_assets.storage import inputs, state


@contextmanager
def warming_cache(job: Job) -> Iterator[None]:
    """The block ends when the files are parsed. An error is dropped here, since ingest meets it again."""
    stop = Event()

    def tell(doing: str) -> None:
        if stop.is_set():
            raise CancelledError
        job.progress(doing)

    def parse() -> None:
        source = inputs.find(job.home, job.name)
        if source and not job.home.config.cluster and not state.is_running(job.home, job.name):
            with state.lock(job.home, job.name):
                listed, settings = inputs.list_files(job.home, source), settings_of(job.home, source)
                parse_files(source, listed, settings, job.home.cache(job.name), tell)

    with ThreadPoolExecutor(1, "warming") as thread:
        try:
            parsed = thread.submit(parse)
            yield
            wait([parsed])
        finally:
            stop.set()
