"""Hosts for readings that name none: from the settings, or from the names of files logged side by side."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile

import numpy as np
import polars as pl

from telemetry_assets.catalogue.identity import HOSTLESS_KINDS, ROLES, UNKNOWN, kind_of, role
from telemetry_assets.ingest.scrapes import Readings
from telemetry_assets.schemas.table import encode_labels
from telemetry_assets.settings import Settings
from telemetry_assets.signals.mapping import resolve
from telemetry_assets.words import listing

_CONFIRMED = "*"
_IDENTITY = ("trial", "name", "labels")
_NAMES_A_HOST = rf'(?i)[{{,]"({"|".join(ROLES["host"])})":'
# Fewer readings of each file in the time that both cover are only the seam between two parts of a log.
_MIN_SHARED = 3
# A log is regular if this part of its steps are near their median. Rows dealt at random reach about half.
_REGULAR_SHARE, _JITTER, _MIN_STEPS = 0.8, 0.2, 4
# A second export of the same readings may have been rounded.
_ROUNDING = 1e-3
_NOT_OF_A_HOST = re.compile(
    r"\.(csv|tsv|txt|log|jsonl?|ndjson|prom|parquet|xlsx|gz|zst|bz2|xz|zip|tar|tgz)(?=$|[./#])| \(\d+\)"
    r"|(?<!\d)(20\d\d[-_]?[01]\d[-_]?[0-3]\d([T_ -]\d\d([_:.-]?\d\d){1,2}Z?)?|1\d{9}(\d{3})?)(?!\d)",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W_]+")

_Pair = tuple[int, int]
_Log = tuple[np.ndarray, np.ndarray]


def with_hosts(
    pieces: list[Readings], names: Sequence[str], settings: Settings
) -> tuple[list[Readings], list[str]]:
    """The pieces with host labels added, and what was assumed. `names` are the files', by number."""
    stated = {}
    if settings.table.host or any(own.host for own in settings.files.values()):
        stated = {piece.file: settings.for_file(names[piece.file]).host for piece in pieces}
    hosts = {file: host for file, host in stated.items() if host and host != _CONFIRMED}
    if not hosts and len({piece.file for piece in pieces}) < 2:
        return pieces, []
    hostless = _hostless(pieces, settings, list(hosts))
    if hostless.is_empty():
        return pieces, []
    guessed: dict[int, str] = {}
    for series in hostless.filter(~pl.col("file").is_in(list(hosts))).partition_by("trial"):
        apart, repeats = _compare(pieces, series, names)
        if apart:
            guessed |= _named({file: names[file] for file in series["file"].unique().sort()}, apart, repeats)
    hosts |= guessed
    labelled = list(pieces)
    for (index, file), own in hostless.filter(pl.col("file").is_in(list(hosts))).group_by("piece", "file"):
        labelled[index] = _labelled(pieces[index], own, hosts[file])
    unconfirmed = {names[file]: host for file, host in sorted(guessed.items()) if not stated.get(file)}
    return labelled, [_note(unconfirmed)] if unconfirmed else []


def with_stated_host(
    rows: pl.DataFrame, column: str, names: Sequence[str], settings: Settings
) -> pl.DataFrame:
    """Events or tasks, with the host that the settings give their file wherever `column` names none."""
    if rows.is_empty() or not (settings.table.host or any(own.host for own in settings.files.values())):
        return rows
    hosts = pl.Series([settings.for_file(name).host for name in names], dtype=pl.String)
    stated = hosts.replace(_CONFIRMED, None).gather(rows["file"]).fill_null(UNKNOWN)
    return rows.with_columns(pl.when(pl.col(column) == UNKNOWN).then(stated).otherwise(column).alias(column))


def _note(hosts: Mapping[str, str]) -> str:
    return (
        f"{listing(list(hosts), most=2)}: they name no host and hold different readings of one series for the "
        f"same time, so they are read as the hosts {listing(sorted(set(hosts.values())))}. Set table.host in "
        f'experiment.toml to "{_CONFIRMED}" to confirm it, or to a name if all are of one machine.'
    )


def _labelled(piece: Readings, hostless: pl.DataFrame, host: str) -> Readings:
    labels = pl.col("labels")
    added = {old: encode_labels(json.loads(old) | {"host": host}) for old in hostless["labels"].unique()}
    lacking = pl.col("series").is_in(hostless["series"].implode())
    relabelled = pl.when(lacking).then(labels.replace(added)).otherwise(labels)
    return replace(piece, series=piece.series.with_columns(labels=relabelled))


def _hostless(pieces: Sequence[Readings], settings: Settings, stated: list[int]) -> pl.DataFrame:
    """The series of a machine that do not say which, with `piece`, `file` and a `raw_series` number.

    Those with a name of their own, such as a GPU's UUID, need no guess, and count only in the `stated` files.
    """
    owner = np.repeat(np.arange(len(pieces)), [piece.series.height for piece in pieces])
    local = pl.concat(piece.series for piece in pieces).with_columns(
        piece=owner, file=np.array([piece.file for piece in pieces])[owner]
    )
    local = local.filter(~pl.col("labels").str.contains(_NAMES_A_HOST))
    if local.is_empty():
        return local
    distinct = local.unique(_IDENTITY, keep="first", maintain_order=True).with_row_index("raw_series")
    lacking, named = [], []
    for series in resolve(distinct, settings):
        match = next(iter(series.matches), None)
        kind, labels = (
            (match.metric.kind, match.raw.labels) if match else (kind_of(series.raw), series.raw.labels)
        )
        if kind not in HOSTLESS_KINDS and not role(labels, "host"):
            lacking.append(series.number)
            if kind in ("pod", "service") or role(labels, "gpu_uuid"):
                named.append(series.number)
    kept = distinct.filter(pl.col("raw_series").is_in(lacking)).select(*_IDENTITY, "raw_series")
    wanted = pl.col("file").is_in(stated) | ~pl.col("raw_series").is_in(named)
    return local.join(kept, on=_IDENTITY, maintain_order="left").filter(wanted)


def _compare(
    pieces: Sequence[Readings], series: pl.DataFrame, names: Sequence[str]
) -> tuple[list[_Pair], list[_Pair]]:
    """The pairs of files that are of two machines, and those that repeat each other. Holds two pieces at most."""
    shared = series.filter(pl.col("samples") >= _MIN_SHARED).filter(
        pl.col("file").n_unique().over("raw_series") > 1
    )
    of_piece = {piece: own for (piece,), own in shared.partition_by("piece", as_dict=True).items()}

    @lru_cache(maxsize=2)
    def logs(piece: int) -> dict[int, _Log]:
        return _logs(pieces[piece].load(), of_piece[piece])

    extents = defaultdict(list)
    for piece in of_piece:
        for number, (times, values) in logs(piece).items():
            extents[number].append((int(times[0]), int(times[-1]), float(values.mean()), piece))
    apart, repeats = [], []
    for first, second in sorted({pair for own in extents.values() for pair in _overlapping(own)}):
        if (files := (pieces[first].file, pieces[second].file))[0] != files[1]:
            ours, theirs = logs(first), logs(second)
            verdicts = [_relation(ours[number], theirs[number]) for number in ours.keys() & theirs.keys()]
            if _in_sibling_folders(*(names[file] for file in files)):
                verdicts = ["apart" if verdict == "dealt" else verdict for verdict in verdicts]
            # Two machines agree on some series, such as their memory's size.
            if verdicts.count("apart") > verdicts.count("dealt"):
                apart.append(files)
            elif verdicts.count("repeat") > verdicts.count("dealt"):
                repeats.append(files)
    return apart, repeats


def _in_sibling_folders(first: str, second: str) -> bool:
    """Files such as `n1/power.csv` and `n2/power.csv` are two loggers', however irregular their times."""
    return first.rpartition("/")[2] == second.rpartition("/")[2]


def _logs(samples: pl.DataFrame, series: pl.DataFrame) -> dict[int, _Log]:
    """Each series' distinct times in order, with their values."""
    rows = samples.filter(pl.col("value").is_finite()).join(
        series.select("series", "raw_series"), on="series"
    )
    rows = rows.sort("raw_series", "time", "value")
    number, time, value = (rows[name].to_physical().to_numpy() for name in ("raw_series", "time", "value"))
    if rows.is_empty():
        return {}
    fresh = np.append(True, (number[1:] != number[:-1]) | (time[1:] != time[:-1]))
    numbers, firsts = np.unique(number[fresh], return_index=True)
    parts = zip(np.split(time[fresh], firsts[1:]), np.split(value[fresh], firsts[1:]), strict=True)
    return dict(zip(numbers.tolist(), parts, strict=True))


def _overlapping(extents: list[tuple[int, int, float, int]]) -> Iterator[_Pair]:
    """Each piece with the one before it, which is its copy if it has one, and with the one that ends last."""
    previous = furthest = (-np.inf, -1)
    for start, stop, _, piece in sorted(extents):
        yield from ((other, piece) for end, other in {previous, furthest} if end > start)
        previous = (stop, piece)
        furthest = previous if stop > furthest[0] else furthest


def _relation(ours: _Log, theirs: _Log) -> str | None:
    """How two files' readings of one series stand to each other. None where they hardly meet."""
    times = (ours[0], theirs[0])
    start, stop = max(own[0] for own in times), min(own[-1] for own in times)
    shared = min(np.count_nonzero((own >= start) & (own <= stop)) for own in times)
    if shared < _MIN_SHARED:
        return None
    _, here, there = np.intersect1d(*times, assume_unique=True, return_indices=True)
    equal = np.isclose(ours[1][here], theirs[1][there], rtol=_ROUNDING, atol=0).sum()
    if len(here) > shared / 2:
        return "repeat" if equal >= _REGULAR_SHARE * len(here) else "apart"
    return "apart" if all(map(_regular, times)) else "dealt"


def _regular(times: np.ndarray) -> bool:
    steps = np.diff(times)
    near = np.abs(steps / np.median(steps) - 1) <= _JITTER
    return len(steps) >= _MIN_STEPS and bool(near.mean() >= _REGULAR_SHARE)


def _linked(pairs: Iterable[_Pair]) -> list[list[int]]:
    """The groups of files that a chain of pairs connects."""
    group_of: dict[int, list[int]] = {}
    for pair in pairs:
        small, large = sorted((group_of.setdefault(file, [file]) for file in pair), key=len)
        if small is not large:
            large += small
            group_of |= dict.fromkeys(small, large)
    return [sorted(group) for file, group in sorted(group_of.items()) if file == group[0]]


def _shared_start(names: list[list[str]]) -> list[str]:
    return [words[0] for words in takewhile(lambda words: len(set(words)) == 1, zip(*names, strict=False))]


def _named(names: Mapping[int, str], apart: list[_Pair], repeats: list[_Pair]) -> dict[int, str]:
    """A host for the files that are apart, for their repeats, and for others that have such a host's name."""
    plain = {file: _NOT_OF_A_HOST.sub("", name) for file, name in names.items()}
    words = {file: _WORD.findall(name) for file, name in plain.items()}
    original = {
        file: min(group, key=lambda file: len(plain[file])) for group in _linked(repeats) for file in group
    }
    groups = _linked((original.get(first, first), original.get(second, second)) for first, second in apart)
    # Names that differ only in a date or a copy's number are exports of one log.
    groups = [group for group in groups if len({tuple(words[file]) for file in group}) > 1]
    prefixes = [_shared_start([words[file] for file in group]) for group in groups]
    stem = len(_shared_start([prefix[::-1] for prefix in prefixes]))
    hosts = {}
    for group, prefix in zip(groups, prefixes, strict=True):
        first, after = len(prefix), len(_shared_start([words[file][len(prefix) :][::-1] for file in group]))
        if any(len(words[file]) <= first + after for file in group):
            first = after = 0
        elif all(words[file][first].isdigit() for file in group):
            first -= stem  # `node-1` says more than `1`.
        for file in group:
            own = list(_WORD.finditer(plain[file]))[first : len(words[file]) - after]
            hosts[file] = plain[file][own[0].start() : own[-1].end()] if own else names[file]
    known = {tuple(_WORD.findall(host)): host for host in hosts.values()}
    for file in sorted(names.keys() - hosts.keys()):
        parts = words[file]
        runs = {tuple(parts[start:stop]) for stop in range(len(parts) + 1) for start in range(stop)}
        if original.get(file) in hosts:
            hosts[file] = hosts[original[file]]
        elif len(found := runs & known.keys()) == 1:
            hosts[file] = known[found.pop()]
    return hosts
