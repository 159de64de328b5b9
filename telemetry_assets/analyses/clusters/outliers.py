"""Hosts and threads that stand apart from their peers, and threads that crowd one CPU."""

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
# A CPU is crowded when this many threads want it on average, and each of them stays there this much of the time.
CROWD, SETTLED = 1.5, 0.7
IDLE_PERCENT = 70


def outlying_hosts(nodes: pl.DataFrame) -> pl.DataFrame:
    """trial, host, feature, value, median, peers and hot, the furthest out first."""
    long = nodes.unpivot(_HOST_FEATURES, index=("trial", "host"), variable_name="feature").cast(
        {"value": pl.Float64}
    )
    peers, feature, value = ("trial", "feature"), pl.col("feature"), pl.col("value")
    long = long.drop_nulls("value").with_columns(
        median=value.median().over(peers), peers=pl.len().over(peers)
    )
    gap = (value - pl.col("median")).abs()
    least = (
        pl.when(feature.str.contains("celsius"))
        .then(MIN_CELSIUS)
        .when(feature.str.contains("percent"))
        .then(MIN_POINTS)
        .otherwise(MIN_SHARE * pl.col("median"))
    )
    out = (gap > least) & (gap > OUTLYING_DEVIATIONS * gap.median().over(peers) / MAD_PER_SD)
    long = long.with_columns(out=out, excess=gap / least).filter("out", pl.col("peers") >= MIN_HOSTS)
    long = long.filter(pl.len().over(peers) <= MAX_OUTLYING_HOSTS * pl.col("peers") + 0.5)
    hot = feature.str.contains("celsius|watts") & (value > pl.col("median"))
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
