"""Hosts and threads that stand apart from their peers, and threads that crowd one CPU."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl
import polars.selectors as cs

from telemetry_assets.analyses.clusters.grouping import Grouping
from telemetry_assets.analyses.clusters.members import Members, format_value, named

MIN_HOSTS, MIN_THREADS = 5, 16
# The median absolute deviation of a normal sample is this much of its standard deviation.
MAD_PER_SD = 0.6745
# Far enough out that a thousand hosts with a dozen features each raise no false alarm.
OUTLYING_DEVIATIONS = 6
# A difference must also be large enough to matter: by share for watts, and absolutely for degrees and percents.
MIN_SHARE, MIN_CELSIUS, MIN_POINTS = 0.1, 6, 15
# More than this share of the hosts are a group of their own, which the clusters report.
MAX_OUTLYING_HOSTS = 1 / 3
# This many threads alike are a role, such as the main thread of every rank.
MIN_ROLE = 4
# In standard deviations of all threads, the least distance of an outlier from its cluster's centre.
MIN_DISTANCE = 3
_HOST_FEATURES = cs.matches(
    r"^((platform|package|dram|gpu)_power_watts|\w+_temperature_celsius|node_(cpu|memory_used)_percent"
    r"|gpu_utilization_percent)_mean$"
)
# The chance, per feature, that equal peers yield outliers. Among few peers, a small spread is often luck.
MAX_CHANCE = 0.002
# Readings of the work that gets done, the most direct first. A host's GPUs are compared as GPUs.
_WORK = {
    "node": (r"flop", r"instructions|^ipc_", r"throughput", r"^node_cpu_percent_"),
    "gpu": (r"^gpu_utilization_percent_", r"^gpu_tensor_activity_percent_"),
}
# Peers that do one job agree closely. Below this level of a percentage, they do too little to compare.
MIN_SHORTFALL, SHORTFALL_DEVIATIONS, MIN_WORK_PERCENT, MAX_LAGGING = 0.05, 4, 20, 1 / 4
# A CPU is crowded when this many threads want it on average, and each of them stays there this much of the time.
CROWD, SETTLED = 1.5, 0.7
IDLE_PERCENT = 70


def _beyond_chance(long: pl.DataFrame) -> pl.DataFrame:
    """The rows marked `out` that also pass Student's test against the unmarked peers of their trial and feature."""
    peers, value, out = ("trial", "feature"), pl.col("value"), pl.col("out")
    rest = value.filter(~out)
    marked = long.with_columns(
        rest=(~out).sum().over(peers), spread=rest.std().over(peers), centre=rest.mean().over(peers)
    ).filter(out, pl.col("peers") >= MIN_HOSTS, pl.col("rest") > 2)
    if marked.is_empty():
        return marked
    from scipy.special import stdtrit  # SciPy is slow to import.

    sizes = marked["rest"].to_numpy()
    deviations = -stdtrit(sizes - 1, MAX_CHANCE / 2 / marked["peers"].to_numpy()) * np.sqrt(1 + 1 / sizes)
    return marked.filter((value - pl.col("centre")).abs() > pl.Series(deviations) * pl.col("spread"))


def _against_peers(features: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """trial, entity, host, feature and value, with the peers' number, median and robust `deviation`."""
    long = features.unpivot(
        list(columns) or cs.empty(), index=("trial", "entity", "host"), variable_name="feature"
    )
    peers, value = ("trial", "feature"), pl.col("value")
    return (
        long.cast({"value": pl.Float64})
        .drop_nulls("value")
        .with_columns(median=value.median().over(peers), peers=pl.len().over(peers))
        .with_columns(deviation=(value - pl.col("median")).abs().median().over(peers) / MAD_PER_SD)
    )


def lagging(features: pl.DataFrame, kind: str) -> pl.DataFrame:
    """The few hosts or GPUs that do less work than their peers, by the most direct reading, the furthest first."""
    means = [name for name in features.columns if name.endswith("_mean") and "_step_" not in name]
    readings = [name for pattern in _WORK[kind] for name in means if re.search(pattern, name)]
    long = _against_peers(features, readings[:1])
    median, gap = pl.col("median"), pl.col("median") - pl.col("value")
    working = median > pl.when(pl.col("feature").str.contains("percent")).then(MIN_WORK_PERCENT).otherwise(0)
    out = working & (gap >= MIN_SHORTFALL * median) & (gap > SHORTFALL_DEVIATIONS * pl.col("deviation"))
    found = _beyond_chance(long.with_columns(out=out, shortfall=gap / median))
    found = found.filter(pl.len().over("trial") <= MAX_LAGGING * pl.col("peers"))
    return found.sort("shortfall", "trial", "entity", descending=[True, False, False])


def outlying_hosts(nodes: pl.DataFrame) -> pl.DataFrame:
    """trial, host, feature, value, median, peers and hot, the furthest out first."""
    long = _against_peers(nodes, nodes.select(_HOST_FEATURES).columns)
    peers, feature, value = ("trial", "feature"), pl.col("feature"), pl.col("value")
    gap = (value - pl.col("median")).abs()
    least = (
        pl.when(feature.str.contains("celsius"))
        .then(MIN_CELSIUS)
        .when(feature.str.contains("percent"))
        .then(MIN_POINTS)
        .otherwise(MIN_SHARE * pl.col("median"))
    )
    above, is_heat = value > pl.col("median"), feature.str.contains("celsius|watts")
    is_use = feature.str.contains("cpu_percent|utilization")
    long = long.with_columns(
        out=(gap > least) & (gap > OUTLYING_DEVIATIONS * pl.col("deviation")),
        excess=gap / least,
        busier=(is_use & above & (gap > least)).any().over("trial", "host"),
    )
    long = _beyond_chance(long).filter(pl.len().over(peers) <= MAX_OUTLYING_HOSTS * pl.col("peers") + 0.5)
    # Busier GPUs are no fault, and neither is the heat that more work makes.
    long = long.filter(~(above & (feature.str.contains("utilization") | (is_heat & pl.col("busier")))))
    hot = is_heat & above
    return long.with_columns(hot=hot).sort(
        "excess", "trial", "host", "feature", descending=[True, False, False, False]
    )


def outlying_threads(members: Members, grouping: Grouping) -> pl.DataFrame:
    """Threads far from their cluster's centre, or in a very small cluster, with their oddest feature."""
    sizes = np.bincount(grouping.clusters, minlength=grouping.k + 1)[1:]
    common = grouping.centres[(sizes >= MIN_ROLE) | (sizes == sizes.max())]
    distances = np.column_stack([np.linalg.norm(members.values - centre, axis=1) for centre in common])
    nearest = distances.argmin(axis=1)
    oddest = np.abs(members.values - common[nearest]).argmax(axis=1)
    threads = members.rows.with_columns(distance=distances.min(axis=1), nearest=nearest, oddest=oddest)
    distance = pl.col("distance")
    usual = distance.median().over("nearest")
    far = (distance > MIN_DISTANCE + usual) & (distance > OUTLYING_DEVIATIONS / 2 * usual)
    found = threads.filter(far, pl.len().over("trial") >= MIN_THREADS).sort(
        "distance", "entity", descending=True
    )
    marks = []
    for thread in found.iter_rows(named=True):
        name = members.features[thread["oddest"]]
        marks.append(f"{named(name)[0]} {format_value(name, thread[name])}")
    return found.select("trial", "entity", "distance", mark=pl.Series(marks, dtype=pl.String))


def crowded_cpus(threads: pl.DataFrame, cpus: pl.DataFrame) -> pl.DataFrame:
    """CPUs for which several threads queue while another CPU of the host idles, the worst first."""
    if "lwp_running_percent_mean" not in threads.columns or "hwt_idle_percent_mean" not in cpus.columns:
        return pl.DataFrame()
    idle = (
        cpus.filter(pl.col("hwt_idle_percent_mean") >= IDLE_PERCENT)
        .group_by("trial", "host")
        .agg(idle=pl.len())
    )
    # Threads that live one after the other do not queue.
    wants = (
        pl.col("lwp_running_percent_mean") / 100 * pl.col("seconds") / pl.col("seconds").max().over("trial")
    )
    used = pl.sum_horizontal(
        cs.by_name("lwp_user_percent_mean", "lwp_system_percent_mean", require_all=False)
    )
    crowds = (
        threads.with_columns(wants=wants, used=used)
        .filter(pl.col("role").ne_missing("monitor"), pl.col("cpu_share") >= SETTLED, pl.col("wants") > 0.2)
        .group_by("trial", "host", "cpu")
        .agg(pl.sum("wants"), pl.sum("used"), pl.max("seconds"), threads=pl.len())
        # Threads that together got more than one CPU's time were not held to one.
        .filter(pl.col("wants") >= CROWD, pl.col("used").is_between(50, 115))
    )
    return crowds.join(idle, on=("trial", "host")).sort(
        "wants", "trial", "host", "cpu", descending=[True, False, False, False]
    )
