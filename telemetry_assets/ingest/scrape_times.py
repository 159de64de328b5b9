"""Times for scrapes that state none, in their lines or in their names."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from telemetry_assets.words import listing

# Nobody scrapes this often into files, and a copy or an archive writes them faster.
_MIN_INTERVAL_MICROSECONDS = 500_000
_CURE = "Put each scrape's time in its name, as in scrape_20250131T120000Z.prom."
COPIED = (
    "It is one of several scrapes without times, whose files were all written at once, as a copy writes them. "
    f"{_CURE} If each is of another machine, set files.NAME.host."
)


class Scrape(NamedTuple):
    """`series` has a number for each of the file's series, which is equal only within a trial and a host."""

    file: str
    digest: str
    modified: int
    series: pl.Series

    @property
    def key(self) -> str:
        return f"{self.digest} {self.file}"


class Timing(NamedTuple):
    """`times` is by file, and lacks those that cannot be placed. `known` is to be kept for the next run."""

    times: dict[str, int]
    known: dict[str, int]
    notes: list[str]


def time_scrapes(scrapes: Sequence[Scrape], snapshots: Mapping[str, int], known: Mapping[str, int]) -> Timing:
    """A lone scrape takes the time of the snapshots beside it. Any other takes its file's, as first seen.

    `snapshots` has the time of each file whose readings were all made at once.
    """
    beside = defaultdict(list)
    for file, time in snapshots.items():
        beside[file.rpartition("/")[0]].append(time)
    usual = {folder: statistics.median_low(times) for folder, times in beside.items()}
    repeated, copied = set(), set()
    for log in _logs(scrapes):
        repeated |= {scrape.file for scrape in log}
        fresh = [scrape for scrape in log if scrape.key not in known]
        gaps = pl.Series([scrape.modified for scrape in fresh], dtype=pl.Int64).sort().diff().drop_nulls()
        if len(gaps) and statistics.median_low(gaps) < _MIN_INTERVAL_MICROSECONDS:
            copied |= {scrape.file for scrape in fresh}
    times, kept = {}, dict(known)
    for scrape in scrapes:
        if scrape.file not in repeated and (folder := scrape.file.rpartition("/")[0]) in usual:
            times[scrape.file] = usual[folder]
        elif scrape.file not in copied:
            times[scrape.file] = kept.setdefault(scrape.key, scrape.modified)
    uncertain = sorted(repeated - copied)
    if not uncertain:
        return Timing(times, kept, [])
    note = (
        f"{listing(uncertain, most=1)}: these scrapes state no times, so each takes the modification time that its "
        f"file had when it was first read. {_CURE}"
    )
    return Timing(times, kept, [note])


def _logs(scrapes: Sequence[Scrape]) -> list[list[Scrape]]:
    """The sets of files that hold a series in common. A file and its one copy are a single scrape."""
    if len(scrapes) < 2:
        return []
    held = pl.concat(
        scrape.series.to_frame("series").with_columns(scrape=number) for number, scrape in enumerate(scrapes)
    )
    sharing = held.group_by("series").agg(pl.col("scrape").unique().sort())["scrape"].unique()
    logs = ([scrapes[number] for number in numbers] for numbers in sharing.to_list())
    return [log for log in logs if len(log) > 2 or len({scrape.digest for scrape in log}) > 1]
