"""A START/STOP log as tasks and their phases. Names mean nothing here: nesting is read from the times."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from telemetry_assets.analyses.render import nesting
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.signals.clocks import seconds_between

MICROSECONDS = 1e6
_TASK = ("trial", "host", "job", "task")
# A phase is inside another if this part of its spans are, which allows for rounded times.
_NESTED_SHARE = 0.9
# A job with fewer tasks, such as a job id for every task, says nothing about what its tasks share.
_MIN_JOB_TASKS = 8


@dataclass(frozen=True)
class Log:
    """`row` is a task's position in `tasks`, which is sorted by trial, host and start.

    tasks: trial, host, job, task, level, x, y, start, stop, seconds (null if cut short), span_seconds (never
        null), `worker` (numbers the hosts of all trials), `host_share` (see `nesting.host_shares`),
        `batch` (the job, if it has many tasks) and `block` (numbers comparable tasks: a batch at one level).
    spans: row, phase, start, stop, seconds, own_seconds (with no later or inner phase running).
    phases: the same for each task and phase, with repeats added up, and without start and stop.
    pieces: row, phase, start and stop in microseconds, of the stretches that make up `own_seconds`.
    inside: each phase's enclosing phase or None, in the order that the phases run.
    """

    tasks: pl.DataFrame
    spans: pl.DataFrame
    phases: pl.DataFrame
    pieces: pl.DataFrame
    inside: dict[str, str | None]

    def with_task(self, frame: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """Add columns of `tasks` to a frame that has `row`."""
        return frame.hstack(self.tasks.select(columns)[frame["row"]])

    @property
    def several_trials(self) -> bool:
        return self.tasks["trial"][0] != self.tasks["trial"][-1]

    @property
    def tiled(self) -> bool:
        return self.tasks["x"].is_not_null().any()


def microseconds(times: pl.Series) -> np.ndarray:
    return times.to_physical().to_numpy()


def as_times(ticks: np.ndarray) -> pl.Series:
    return pl.Series(ticks).cast(pl.Int64).cast(UTC_TIME)


def read_log(spans: pl.DataFrame, tiles: pl.DataFrame) -> Log:
    """`spans` are the rows of kind `phase`, and `tiles` the records of kind `tile`."""
    spans = spans.select(
        "trial", "job", "task", "start", "stop", host=pl.col("host").fill_null(UNKNOWN), phase="name"
    ).with_columns(
        pl.col("phase").fill_null(UNKNOWN), seconds=seconds_between(pl.col("start"), pl.col("stop"))
    )
    spans = _with_attempts(_with_task_names(spans))
    tasks = (
        spans.group_by("attempt")
        .agg(pl.col(_TASK).first(), pl.col("start").min(), pl.col("stop").max())
        .sort("trial", "host", "start", "stop", "job", "task")
        .with_row_index("row")
    )
    # Of two phases with the same start and stop, the one that is usually longer holds the other.
    spans = (
        spans.join(tasks.select("attempt", "row"), on="attempt")
        .select("row", "phase", "start", "stop", "seconds", usual=pl.col("seconds").median().over("phase"))
        .sort("row", "start", "stop", "usual", "phase", descending=[False, False, True, True, False])
        .drop("usual")
    )
    row = spans["row"].to_numpy().astype(np.int64)
    start, stop = microseconds(spans["start"]), microseconds(spans["stop"])
    owner, piece_start, piece_stop = nesting.innermost(row, start, stop)
    own = np.bincount(owner, piece_stop - piece_start, minlength=spans.height) / MICROSECONDS
    spans = spans.with_columns(own_seconds=own)
    pieces = spans.select("row", "phase")[owner].with_columns(start=piece_start, stop=piece_stop)
    phases = spans.group_by("row", "phase", maintain_order=True).agg(pl.col("seconds", "own_seconds").sum())
    inside = _nesting(spans, nesting.containers(row, stop), start - microseconds(tasks["start"])[row])
    tasks = _with_blocks(_with_tiles(_with_lengths(tasks.drop("attempt"), phases, inside), tiles))
    return Log(tasks, spans, phases, pieces, inside)


def _with_task_names(spans: pl.DataFrame) -> pl.DataFrame:
    """Where the log names no task, take each run of overlapping spans on a host as one."""
    if not spans["task"].has_nulls():
        return spans
    unnamed = spans.filter(pl.col("task").is_null()).sort("start", "stop", descending=[False, True])
    fresh = (pl.col("start") >= pl.col("stop").cum_max().shift()).fill_null(True)
    name = pl.format("{}#{}", "host", fresh.cum_sum().over("trial", "host"))
    return pl.concat([spans.drop_nulls("task"), unnamed.with_columns(task=name)])


def _with_attempts(spans: pl.DataFrame) -> pl.DataFrame:
    """Number each attempt of a task on a host.

    A task starts afresh when its first phase begins again after all had ended, provided that this phase held
    the others or the host began another task meanwhile. Otherwise it merely repeats its phases.
    """
    spans = spans.with_row_index("attempt").with_columns(pl.col("attempt").min().over(_TASK).cast(pl.Int64))
    if not spans.select("attempt", "phase").is_duplicated().any():
        return spans
    ended = pl.col("stop").cum_max().shift()
    opening = pl.col("phase") == pl.col("phase").first()
    held_all = pl.when(opening).then("stop").forward_fill().shift() == ended
    again = opening & (pl.col("start") >= ended) & (held_all | pl.col("interrupted"))
    return (
        spans.sort("start", "stop", "phase", descending=[False, True, False])
        .with_columns(
            interrupted=((pl.col("attempt").diff() != 0) & (pl.col("start") >= ended)).over("trial", "host")
        )
        .with_columns(
            pl.col("attempt") + spans.height * again.fill_null(False).cum_sum().over("attempt").cast(pl.Int64)
        )
    )


def _nesting(spans: pl.DataFrame, holder: np.ndarray, offset: np.ndarray) -> dict[str, str | None]:
    """A phase's parent is the shortest phase that holds nearly all of its spans, directly or not."""
    names = spans["phase"].unique().sort()
    code = spans["phase"].cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
    totals = np.bincount(code)
    length = np.bincount(code, spans["seconds"].to_numpy()) / totals
    order = np.lexsort((-length, np.bincount(code, offset) / totals))
    held: list[np.ndarray] = [np.array([], dtype=np.int64)]
    span, outer = np.arange(len(code)), holder
    while (found := outer >= 0).any():
        span, outer = span[found], outer[found]
        held.append(code[span] * len(names) + code[outer])
        outer = holder[outer]
    parents: dict[int, int] = {}
    for pair, times in zip(*np.unique(np.concatenate(held), return_counts=True), strict=True):
        inner, around = divmod(int(pair), len(names))
        shortest = inner not in parents or length[around] < length[parents[inner]]
        if inner != around and times >= _NESTED_SHARE * totals[inner] and shortest:
            parents[inner] = around
    return {names[n]: names[parents[n]] if n in parents else None for n in order.tolist()}


def _with_lengths(tasks: pl.DataFrame, phases: pl.DataFrame, inside: dict[str, str | None]) -> pl.DataFrame:
    """A task that has an inner phase but not the outermost one around it was cut short in the log."""
    outermost = {phase: parent for phase, parent in inside.items() if parent and not inside[parent]}
    needed = phases.filter(pl.col("phase").is_in(list(outermost))).select(
        "row", pl.col("phase").replace(outermost)
    )
    cut = needed.join(phases, on=("row", "phase"), how="anti")["row"]
    length = seconds_between(pl.col("start"), pl.col("stop"))
    tasks = tasks.with_columns(
        span_seconds=length,
        seconds=pl.when(~pl.col("row").is_in(cut.implode())).then(length),
        worker=pl.struct("trial", "host").rle_id().cast(pl.Int64),
    )
    shares = nesting.host_shares(
        tasks["worker"].to_numpy(), microseconds(tasks["start"]), microseconds(tasks["stop"])
    )
    return tasks.with_columns(host_share=shares)


def _with_tiles(tasks: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
    """Match on the task, and also on trial and job as far as is needed to single out one tile."""
    place = ("level", "x", "y")
    fields = pl.Struct(dict.fromkeys(("job", *place), pl.String))
    tiles = records.select("trial", pl.col("fields").str.json_decode(fields).struct.unnest(), task="name")
    tiles = tiles.with_columns(pl.col(place).cast(pl.Float64, strict=False).cast(pl.Int64, strict=False))
    tiles = tiles.drop_nulls(["x", "y"])
    tasks = tasks.with_columns(pl.lit(None, pl.Int64).alias(name) for name in place)
    for key in (("trial", "job", "task"), ("job", "task"), ("trial", "task"), ("task",)):
        if not tasks["x"].has_nulls():
            break
        sure = tiles.select(*key, *place).unique().unique(key, keep="none")
        if "job" not in key and tiles["job"].is_in(tasks["job"].unique().implode()).any():
            # The tiles name the log's jobs, so a task of another job does not get them.
            sure = sure.join(tiles.filter(pl.col("job").is_null()), on=key, how="semi")
        found = tasks.select(key).join(sure, on=key, how="left", maintain_order="left")
        tasks = tasks.with_columns(
            pl.when(pl.col("x").is_null()).then(found[name]).otherwise(name).alias(name) for name in place
        )
    return tasks


def _with_blocks(tasks: pl.DataFrame) -> pl.DataFrame:
    batch = pl.when(pl.len().over("trial", "job") >= _MIN_JOB_TASKS).then("job")
    first = pl.col("row").min().over("trial", "batch", "level")
    return tasks.with_columns(batch=batch).with_columns(block=first.rank("dense").cast(pl.Int64) - 1)
