"""The scheduled windows before an experiment, which serve as its past, and what gets worse from one to the next."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

import polars as pl

from telemetry_assets.analyses.incidents.loading import KEY, judged_series
from telemetry_assets.analyses.incidents.roles import role_of
from telemetry_assets.settings import Settings
from telemetry_assets.storage.experiment import Experiment

BORROWED = ("signal_series", "aligned_grid", "signals", "spans")
MAX_WINDOWS = 7
# Two rises in a row come about by chance in one series of six, so a trend must also be large.
MIN_TREND_WINDOWS, MIN_TREND_SHARE = 3, 0.2
_DATE = re.compile(r"\d{4}-\d\d-\d\d(T\d{4}Z)?$")
_TREND_TOPICS = ("memory", "heat", "latency", "errors", "pressure")


def family(name: str) -> str | None:
    """What the windows of one schedule share: their name but for the digits of its date. None without a date."""
    date = _DATE.search(name)
    return name[: date.start()] + re.sub(r"\d", "0", date[0]) if date else None


def preceding(name: str, names: Callable[[], list[str]]) -> list[str]:
    """The latest experiments that are named like this one but for an earlier date, oldest first."""
    own = family(name)
    return (
        sorted(other for other in names() if other < name and family(other) == own)[-MAX_WINDOWS:]
        if own
        else []
    )


def borrows(name: str, _settings: Settings, names: Callable[[], list[str]]) -> Iterator[tuple[str, str]]:
    return ((asset, other) for other in preceding(name, names) for asset in BORROWED)


def leading_up_to(experiment: Experiment, windows: Sequence[Experiment]) -> list[Experiment]:
    """Those of some windows that reach this one with no gap longer than a window."""
    found: list[Experiment] = []
    start = experiment.series["start"].min()
    for window in reversed(windows):
        first, last = window.series.select(pl.col("start").min(), pl.col("stop").max()).row(0)
        if first is None or start is None or not (first < start and start - last <= last - first):
            break
        # A schedule's windows tile, so one that reaches far into the next is something else.
        if last - start > max(timedelta(minutes=10), (last - first) / 10):
            break
        found.insert(0, window)
        start = first
    return found


def earlier_windows(experiment: Experiment) -> list[Experiment]:
    lent = {asset: experiment.borrowed(asset) for asset in BORROWED}
    whole = sorted(set.intersection(*(set(each) for each in lent.values())))
    windows = [
        Experiment(name, experiment.settings, {asset: lent[asset][name] for asset in BORROWED})
        for name in whole
    ]
    return leading_up_to(experiment, windows)


def worsening(experiment: Experiment, earlier: Sequence[Experiment]) -> pl.DataFrame:
    """The series whose mean was worse in each of the latest windows than in the one before, with no more load.

    The columns are those of `KEY`, quantity, unit, and `means`, oldest first.
    """
    series = judged_series(experiment).select(*KEY, "quantity", "unit", means=pl.concat_list("mean"))
    for window in reversed(earlier):
        joined = series.join(window.series.select(*KEY, "mean"), on=KEY, how="left", maintain_order="left")
        series = joined.with_columns(means=pl.concat_list("mean", "means")).drop("mean")
    load: dict[str, list[list[float]]] = {}
    candidates = []
    for index, (entity, quantity, means) in enumerate(
        series.select("entity", "quantity", "means").iter_rows()
    ):
        role = role_of(quantity)
        if role and role.topic in ("power", "throughput", "cpu"):
            load.setdefault(entity, []).append(means)
        if role and role.topic in _TREND_TOPICS and role.part != "follower":
            count = 1
            while count < len(means) and None not in means[-count - 1 :]:
                if not role.bad * (means[-count] - means[-count - 1]) > 0:
                    break
                count += 1
            share = MIN_TREND_SHARE if role.min_share else 0
            least = max(role.min_change, share * abs(means[-count]))
            # One step up is an incident, and no trend.
            steps = [abs(means[-at] - means[-at - 1]) for at in range(1, count)]
            if count >= MIN_TREND_WINDOWS and sum(steps) >= least and max(steps) < 0.8 * sum(steps):
                candidates.append((index, entity, count))
    kept = [
        (index, count)
        for index, entity, count in candidates
        if not any(means[-count] and means[-1] > 1.1 * means[-count] for means in load.get(entity, ()))
    ]
    counts = pl.Series([count for _, count in kept], dtype=pl.Int64)
    return series[[index for index, _ in kept]].with_columns(pl.col("means").list.tail(pl.lit(counts)))
