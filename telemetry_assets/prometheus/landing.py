"""Puts a fetched window into the landing folder, whole or not at all.

A window is one ZIP archive of replies, because one file can be replaced in a single step even on S3. The
archive's comment says what was asked for and whether all of it came.
"""

import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from contextlib import closing
from datetime import datetime
from itertools import chain
from pathlib import Path

import msgspec
from upath import UPath

from telemetry_assets.catalogue.identity import UNKNOWN, host_wanted
from telemetry_assets.errors import TelemetryError, UsageError
from telemetry_assets.ingest.readers.receipt import Receipt, read_receipt
from telemetry_assets.prometheus.client import Client, Matrix, RefusedError, Reply, Series
from telemetry_assets.prometheus.credentials import redacted_labels
from telemetry_assets.prometheus.estimate import announce
from telemetry_assets.prometheus.fetch import Piece
from telemetry_assets.prometheus.protection import difference, request_digests, samples_lost
from telemetry_assets.prometheus.queries import Query, pieces, planned, series_host
from telemetry_assets.prometheus.windows import Window, recent_windows
from telemetry_assets.schemas.tables import RAW_SCRAPES
from telemetry_assets.settings.pull import PullSettings
from telemetry_assets.storage import files, inputs
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.layout import checked_name
from telemetry_assets.words import count, listing

ARCHIVE = "prometheus.zip"

Tell = Callable[[str], None]


class EmptyWindowError(TelemetryError):
    """The server answered, and has nothing for this window."""


class _QueryResult(msgspec.Struct):
    """What one query gave. `hosts` is filled only under a host filter."""

    samples: int = 0
    warnings: set[str] = msgspec.field(default_factory=set)
    hosts: set[str] = msgspec.field(default_factory=set)


def archive(home: Home, name: str) -> UPath:
    return home.landing / checked_name(name) / ARCHIVE


def receipt(home: Home, name: str) -> Receipt | None:
    """What a pull left under this name, if one did."""
    return read_receipt(archive(home, name))


def conflict(home: Home, settings: PullSettings, window: Window) -> str | None:
    """What a pull of this window would destroy. None if the name is free or holds the same request."""
    if stored := receipt(home, window.name):
        differs = difference(stored, settings, window)
        return differs and f"The experiment {window.name!r} was pulled {differs}."
    if archive(home, window.name).exists():
        return f"{archive(home, window.name)} is damaged, or was not written by a pull."
    if home.warehouse.path(RAW_SCRAPES.name, window.name).exists():
        return (
            f"The experiment {window.name!r} has results, and no pull in landing/ to compare this one with."
        )
    return None


def require_no_conflict(home: Home, settings: PullSettings, window: Window) -> None:
    if found := conflict(home, settings, window):
        raise UsageError(f"{found} Choose another --name, or give `telemetry pull` --replace to discard it.")


def is_complete(home: Home, window: Window) -> bool:
    found = receipt(home, window.name)
    return found is not None and found.complete


def scheduled_windows(home: Home, settings: PullSettings, now: datetime) -> list[Window]:
    """The windows that a schedule keeps complete, oldest first."""
    return recent_windows(now, [entry.name for entry in files.children(home.landing)], settings)


def pull(
    home: Home,
    settings: PullSettings,
    window: Window,
    say: Tell,
    progress: Tell = lambda _: None,
    *,
    replace: bool = False,
) -> Receipt:
    """Fetch a window and land it. Return the receipt of what landing then holds.

    Without `replace`, a stored pull gives way only to the same request, and only if no sample is lost.
    """
    target = archive(home, window.name)
    if not target.exists() and _is_taken(home, window.name):
        raise UsageError(
            f"The experiment {window.name!r} exists and is not from Prometheus. Choose another name."
        )
    if not replace:
        require_no_conflict(home, settings, window)
    with tempfile.TemporaryDirectory(prefix="telemetry-pull-") as folder:
        download = Path(folder, ARCHIVE)
        fetched = _download(download, settings, window, say, progress)
        if not replace:
            # Another pull may have taken the name during the download.
            require_no_conflict(home, settings, window)
            before = receipt(home, window.name)
            if before and before.complete and not fetched.complete:
                say(
                    f"warning: the reply was partial, so the complete {window.name} from an earlier pull stays."
                )
                return before
            if before and (lost := samples_lost(target, UPath(download))):
                say(
                    f"warning: this pull lacks {lost:,} of the {count(before.samples, 'sample')} in "
                    f"{window.name}, so the earlier pull stays. --replace discards it."
                )
                return before
        with files.replacing(target) as partial:
            shutil.move(download, partial)
    if not fetched.complete:
        later = "The schedule, or --backfill, fetches it again." if window.tiles else "Pull it again later."
        say(f"warning: {window.name} is incomplete. {later}")
    return fetched


def _is_taken(home: Home, name: str) -> bool:
    source = inputs.find(home, name)
    if source is None:
        return False
    # A folder with nothing but settings, or with what a killed pull left, is waiting for this one.
    held = [file.name for file in inputs.list_files(home, source)]
    return any(name != inputs.SETTINGS_FILE and not name.startswith(".") for name in held)


def _download(path: Path, settings: PullSettings, window: Window, say: Tell, progress: Tell) -> Receipt:
    with (
        closing(Client(settings, say)) as client,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as replies,
    ):
        asked, unlisted = planned(client, settings, window)
        announce(client, asked, window, say)
        results = []
        for query in asked:
            # A partial list of names may have cost any preset some of its series.
            doubts = [] if query.name in settings.queries else [Piece([], unlisted)]
            answers = chain(doubts, pieces(client, query, window, settings.step))
            results.append(_store_query(replies, query, answers, progress))
            _describe(query, results[-1], say)
        samples, complete = (
            sum(result.samples for result in results),
            not any(result.warnings for result in results),
        )
        if not samples:
            fix = "Check the times and the names." if complete else "The reply was partial: try again later."
            raise EmptyWindowError(
                f"Every query is empty: {settings.url} has no samples of {listing([q.name for q in asked], 4)}"
                f"{_on(asked[0])} from {window.start:%F %T} to {window.end:%F %T} UTC. {fix}"
            )
        found = {host for result in results for host in result.hosts} - {UNKNOWN}
        if absent := [
            name for name in settings.hosts if not any(host_wanted(host, [name]) for host in found)
        ]:
            say(f"warning: no series is from the host {listing(absent)}.")
        request = request_digests(settings, window)
        fetched = Receipt(settings.url, window.start, window.end, request, samples, complete)
        replies.comment = msgspec.json.encode(fetched)
    return fetched


def _describe(query: Query, result: _QueryResult, say: Tell) -> None:
    if result.samples or not query.expected:
        say(f"{query.name}: {count(result.samples, 'sample')}")
    else:
        say(f"warning: {query.name} gave no samples{_on(query)}.")
    if result.warnings:
        say(f"warning: the server's reply to {query.name} is partial: {listing(sorted(result.warnings))}")
    if UNKNOWN in result.hosts and any(isinstance(part, str) for part in query.parts):
        say(
            f"warning: the result of {query.name} names no host, so it was not filtered. Pick the hosts in the query."
        )


def _store_query(
    replies: zipfile.ZipFile, query: Query, fetched: Iterable[Piece], progress: Tell
) -> _QueryResult:
    """Add a query's replies to the archive."""

    def store(piece: Piece) -> None:
        series = [Series(redacted_labels(each.metric), each.values) for each in piece.series]
        reply = Reply("success", Matrix("matrix", series), piece.warnings or None)
        # The key names the series that a computation left nameless. As a selector, no name reads as a field.
        named = msgspec.json.encode({f"{query.name}{{}}": reply})
        replies.writestr(f"{query.name}-{len(replies.filelist) + 1:05}.json", named)

    result = _QueryResult()
    try:
        for piece in fetched:
            if piece.series or piece.warnings:
                store(piece)
            result.samples += piece.samples
            result.warnings.update(piece.warnings)
            result.hosts.update(map(series_host, piece.series if query.hosts else ()))
            progress(f"{query.name}, {count(result.samples, 'sample')}")
    except RefusedError as error:
        raise TelemetryError(f"The query {query.name} failed: {error}") from None
    if query.expected and not result.samples:
        # Kept, so that the experiment's checks also say that something is missing.
        store(Piece([], []))
    return result


def _on(query: Query) -> str:
    return f" on {listing(query.hosts)}" if query.hosts else ""
