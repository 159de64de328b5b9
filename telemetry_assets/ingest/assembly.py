"""The first step: an experiment's files into the input tables, with every record accounted for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import polars as pl

from telemetry_assets import words
from telemetry_assets.ingest.cache import Piece
from telemetry_assets.ingest.checks import input_checks, input_notes
from telemetry_assets.ingest.file_hosts import with_hosts, with_stated_host
from telemetry_assets.ingest.job_records import build_jobs, in_batches, job_spans
from telemetry_assets.ingest.ledger import FATES, Ledger
from telemetry_assets.ingest.limits import refuse_large_grid
from telemetry_assets.ingest.parsed import FRAMES, NO_ZONE, Parsed
from telemetry_assets.ingest.scrape_times import COPIED, Scrape, Timing, time_scrapes
from telemetry_assets.ingest.scrapes import CONFLICT, Readings, ScrapeBuilder
from telemetry_assets.ingest.spans import build_records, build_spans
from telemetry_assets.ingest.trials import trial_table, trials_of
from telemetry_assets.schemas import quality, tables
from telemetry_assets.schemas.checks import BlockedError, DataResult
from telemetry_assets.schemas.jobs import UNTIL
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.settings import Settings
from telemetry_assets.signals.clocks import UNZONED, ZONED
from telemetry_assets.storage.warehouse import ReadingBatches, Rows

# With fewer of a file's records in conflict, a clock repeated a time. With more, a whole series may be lost.
_MAX_CONFLICT_SHARE = 0.1


class _Files:
    """The pieces of an experiment's files, numbered by file and sorted into trials."""

    def __init__(self, pieces: Sequence[Piece], settings: Settings, known_times: Mapping[str, int]) -> None:
        self.numbers = {name: number for number, name in enumerate(sorted({p.parsed.file for p in pieces}))}
        read = sorted({piece.parsed.file for piece in pieces if piece.parsed.status != "ignored"})
        self.trials = trials_of(read, settings)
        self.ledger = Ledger()
        self.timing = self._timing(pieces, settings, known_times)
        self.unplaced = {p.parsed.file for p in pieces if p.untimed and not self._time_of(p)}
        self.pieces = [_skipped(p, COPIED) if p.parsed.file in self.unplaced else p for p in pieces]
        self.parsed = [piece.parsed for piece in self.pieces]
        self.unzoned = {piece.parsed.file for piece in pieces if NO_ZONE in piece.parsed.notes}

    def _clock(self, file: str) -> pl.Expr:
        return pl.lit(UNZONED if file in self.unzoned else ZONED)

    def _timing(self, pieces: Sequence[Piece], settings: Settings, known: Mapping[str, int]) -> Timing:
        untimed = defaultdict(list)
        for piece in pieces:
            if piece.untimed and not piece.snapshot:
                untimed[piece.parsed.file].append(piece)
        scrapes = []
        for file, own in untimed.items():
            place = pl.lit(f"{self.trials[file]}\n{settings.for_file(file).host}")
            series = pl.concat(piece.parsed.series for piece in own)
            numbers = series.select(pl.struct("name", "labels", place=place).hash()).to_series()
            modified = round(own[0].origin.stat().st_mtime * 1e6)
            scrapes.append(Scrape(file, "".join(piece.untimed or "" for piece in own), modified, numbers))
        return time_scrapes(scrapes, {p.parsed.file: p.snapshot for p in pieces if p.snapshot}, known)

    def _time_of(self, piece: Piece) -> int | None:
        """The time of a piece's readings that state none."""
        return piece.snapshot or self.timing.times.get(piece.parsed.file)

    def gather(self, content: str) -> pl.DataFrame:
        """One of the readers' frames from all files, with `file` and `trial`."""
        empty = FRAMES[content].to_frame()
        frames = [empty.with_columns(file=pl.lit(0, pl.UInt32), trial=pl.lit(""), clock=pl.lit("")).clear()]
        for parsed in self.parsed:
            if (frame := getattr(parsed, content)).height:
                file = pl.lit(self.numbers[parsed.file], pl.UInt32)
                trial = pl.lit(self.trials.get(parsed.file), pl.String)
                frames.append(frame.with_columns(file=file, trial=trial, clock=self._clock(parsed.file)))
        gathered = pl.concat(frames)
        self.ledger.count("records", gathered)
        return gathered

    def readings(self) -> Iterator[Readings]:
        for piece in self.pieces:
            if piece.samples:
                parsed, number = piece.parsed, self.numbers[piece.parsed.file]
                self.ledger.counts["records"][number] += int(parsed.series["samples"].sum())
                series = parsed.series.with_columns(
                    trial=pl.lit(self.trials[parsed.file]),
                    format=pl.lit(parsed.format, pl.String),
                    clock=self._clock(parsed.file),
                )
                yield Readings(number, series, partial(self._samples, piece))

    def _samples(self, piece: Piece) -> pl.DataFrame:
        assert piece.samples
        samples = pl.read_ipc(piece.samples.read_bytes())
        if not piece.untimed:
            return samples
        return samples.with_columns(pl.col("time").fill_null(pl.lit(self._time_of(piece)).cast(UTC_TIME)))

    def table(self) -> pl.DataFrame:
        rows: dict[str, dict[str, object]] = {}
        lacks: dict[str, dict[str, None]] = defaultdict(dict)
        for parsed in self.parsed:
            if parsed.file not in rows or parsed.status == "skipped":
                row = {name: getattr(parsed, name) for name in ("file", "format", "status", "reason")}
                row |= {fate: self.ledger.counts[fate][self.numbers[parsed.file]] for fate in FATES}
                rows[parsed.file] = row | {"trial": self.trials.get(parsed.file)}
            for note in parsed.notes:
                if note.check == "complete_input":
                    lacks[parsed.file][note.detail] = None
        for file, detail in self._conflicts().items():
            lacks[file][detail] = None
        for file, details in lacks.items():
            rows[file]["incomplete"] = "\n".join(details)
        return tables.FILES.from_rows(rows.values()).sort("file")

    def rejects(self) -> pl.DataFrame:
        names = pl.Series(list(self.numbers), dtype=pl.String)
        trials = pl.Series([self.trials.get(name) for name in self.numbers], dtype=pl.String)
        rejects = self.ledger.rejects
        return rejects.with_columns(file=names.gather(rejects["file"]), trial=trials.gather(rejects["file"]))

    def notes(self) -> dict[str, list[str]]:
        """The readers' warnings by check, with one entry for all the files that share a warning."""
        sharing: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for parsed in self.parsed:
            for note in parsed.notes:
                sharing[note][parsed.file] = None
        notes = defaultdict(list)
        for (check, detail), names in sharing.items():
            notes[check].append(f"{words.listing(list(names), most=1)}: {detail}")
        conflicts = [f"{file}: {detail}" for file, detail in self._conflicts().items()]
        for check, more in (("clocks", self.timing.notes), ("complete_input", conflicts)):
            if more:
                notes[check] += more
        return dict(notes)

    def _conflicts(self) -> dict[str, str]:
        names, records = list(self.numbers), self.ledger.counts["records"]
        conflicts = self.ledger.rejects.filter(cause=CONFLICT)["file"].value_counts().sort("file")
        return {
            names[
                file
            ]: f"{count:,} of its {records[file]:,} records give a series a second value at one time, "
            "and only the lowest is kept. Add the column that tells them apart, or name it in table.labels."
            for file, count in conflicts.iter_rows()
            if count > _MAX_CONFLICT_SHARE * records[file]
        }

    def trial_labels(self) -> dict[str, dict[str, str]]:
        stated: dict[str, dict[str, str]] = defaultdict(dict)
        filled = {
            self.trials[name] for name, number in self.numbers.items() if self.ledger.counts["stored"][number]
        }
        for parsed in self.parsed:
            if (trial := self.trials.get(parsed.file)) in filled:
                stated[str(trial)] |= parsed.trial_labels
        return stated


def _skipped(piece: Piece, reason: str) -> Piece:
    parsed = Parsed(file=piece.parsed.file, format=piece.parsed.format, status="skipped", reason=reason)
    return replace(piece, parsed=parsed, samples=None)


class Earlier(NamedTuple):
    """Of the last run: the times that it gave to scrapes without any, and the files that it stored rows from."""

    scrape_times: Mapping[str, int]
    files: Sequence[str]


def _unreadable(found: _Files, place: str) -> BlockedError:
    first_reject = {
        file: f"line {line}: {reason}" for file, line, reason, *_ in found.rejects().reverse().iter_rows()
    }
    warnings = {
        p.file: note.detail for p in found.parsed for note in p.notes if note.check == "complete_input"
    }
    causes = []
    for row in found.table().sort(pl.col("status") == "ignored", "file").iter_rows(named=True):
        filtered = "the filter settings leave out all of it" if row["filtered"] else None
        cause = row["reason"] or filtered or first_reject.get(row["file"]) or warnings.get(row["file"])
        causes.append(f"{row['file']}: {(cause or 'it holds no readings').rstrip('.')}.")
    more = f" ({len(causes) - 3:,} more files.)" if len(causes) > 3 else ""
    detail = f"Nothing in {place} could be read. {' '.join(causes[:3]) or 'It holds no data files.'}{more}"
    return BlockedError(quality.READABLE.failed(detail, causes))


def input_tables(
    pieces: Sequence[Piece],
    settings: Settings,
    earlier: Earlier,
    place: str,
    scratch: Path,
    result: DataResult,
) -> Iterator[tuple[str, Rows]]:
    """Each table is known only once the one before has been consumed. The checks go into `result`."""
    found = _Files(pieces, settings, earlier.scrape_times)
    ledger = found.ledger
    # Where only the stored tables still have the times of some scrapes, those tables must stay.
    if lost := sorted(found.unplaced.intersection(earlier.files)):
        raise BlockedError(quality.READABLE.failed(f"{lost[0]}: {COPIED} The stored results stand.", lost))
    ledger.reject(found.gather("rejects"), pl.repeat(True, pl.len()), pl.col("reason"))
    names = list(found.numbers)
    events = with_stated_host(found.gather("events"), "host", names, settings)
    spans, unpaired = build_spans(events, ledger, settings)
    jobs = build_jobs(with_stated_host(found.gather("jobs"), "node_list", names, settings), ledger, settings)
    records = pl.concat([build_records(found.gather("records"), ledger), unpaired], how="diagonal")
    readings, assumed = with_hosts(list(found.readings()), names, settings)
    scrapes = ScrapeBuilder(readings, ledger, settings, scratch)
    yield "raw_scrapes", ReadingBatches(scrapes, "raw_series")
    if not ledger.counts["stored"].total():
        raise _unreadable(found, place)
    refuse_large_grid(scrapes.series, settings)
    series, files, rejects, notes = scrapes.series, found.table(), found.rejects(), found.notes()
    if assumed:
        notes["assumptions"] = [*assumed, *notes.get("assumptions", ())]
    timed = (series.filter(~pl.col("ambient")), spans, jobs.records.select("trial", "start", stop=UNTIL))
    extents = pl.concat(frame.select("trial", "start", "stop") for frame in timed)
    trials = trial_table(found.trial_labels(), extents, settings)
    yield "spans", chain([spans], job_spans(jobs)) if jobs.stays.height else spans
    yield "job_records", in_batches(jobs.records)
    yield from {"raw_series": series, "records": records}.items()
    yield from {"trials": trials, "files": files, "rejects": rejects}.items()
    result.checks = input_checks(files, rejects, series, events.height, notes, settings)
    result.notes, result.scrape_times = notes | input_notes(rejects), dict(found.timing.known)
