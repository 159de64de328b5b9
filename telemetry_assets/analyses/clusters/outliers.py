"""Hosts and threads that stand apart from their peers, and threads that crowd one CPU."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import polars.selectors as cs

from telemetry_assets import words
from telemetry_assets.analyses.clusters.grouping import Grouping
from telemetry_assets.analyses.clusters.members import Members, format_value, named
from telemetry_assets.analyses.shared.base import Finding

MIN_HOSTS, MIN_THREADS = 5, 16
# The median absolute deviation of a normal sample is this much of its standard deviation.
MAD_PER_SD = 0.6745
# Far enough out that a thousand hosts with a dozen features each raise no false alarm.
OUTLYING_DEVIATIONS = 6
# A difference must also be large enough to matter: by share for watts, and outright for degrees and percents.
MIN_SHARE, MIN_CELSIUS, MIN_POINTS = 0.1, 6, 15
# More than this share of the hosts are a group of their own, which is the clusters' to tell.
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


def _host_chart(feature: str) -> str:
    """Temperature has no chart of its own, and power is the nearest."""
    charts = {
        "node_cpu_percent_mean": "cpu",
        "node_memory_used_percent_mean": "memory",
        "gpu_utilization_percent_mean": "gpu",
    }
    return f"by-host-{charts.get(feature, 'power')}"


def host_findings(outlying: pl.DataFrame) -> Iterator[Finding]:
    is_hot = pl.col("hot").any().over("trial", "host")
    for code, part in (("hot_nodes", outlying.filter("hot")), ("outlying_hosts", outlying.filter(~is_hot))):
        if part.is_empty():
            continue
        names, worst = part["host"].unique().sort().to_list(), part.row(0, named=True)
        own = (
            part.filter(host=worst["host"], trial=worst["trial"]).head(3).select("feature", "value", "median")
        )
        facts = [
            f"{named(name)[0]} {format_value(name, value)} against {format_value(name, median)}"
            for name, value, median in own.rows()
        ]
        hot = code == "hot_nodes"
        yield Finding(
            code,
            "warning" if hot else "info",
            words.listing(names, 10),
            f"{len(names):,} of {max(worst['peers'], len(names)):,} hosts "
            f"{'run hotter or draw more power than' if hot else 'stand apart from'} the rest: {words.listing(names)}. "
            f"{worst['host']} has {words.listing(facts)} for the median host.",
            "Check that they got the same work and hardware as the rest; if so, have their cooling and firmware looked at."
            if hot
            else "Check whether they got their share of the work, and the same hardware and settings.",
            f"Each lies over {OUTLYING_DEVIATIONS} robust standard deviations from the median of its trial's hosts.",
            chart=_host_chart(worst["feature"]),
            trial=worst["trial"] if part["trial"].n_unique() == 1 else None,
        )


def outlying_threads(members: Members, grouping: Grouping) -> pl.DataFrame:
    """Threads far from their cluster's centre, or in a cluster of next to nobody, with their oddest feature."""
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


def thread_finding(outlying: pl.DataFrame, threads: int) -> Finding:
    worst = outlying.row(0, named=True)
    return Finding(
        "outlying_threads",
        "info",
        words.listing(outlying["entity"].to_list()),
        f"{outlying.height:,} of {threads:,} threads behave like no group of the others. The furthest out is "
        f"{worst['entity']}, with {worst['mark']}.",
        "Check what these threads do: a straggler holds up every barrier that it takes part in.",
        f"Each is at least {OUTLYING_DEVIATIONS // 2} times as far from the nearest group's centre as is usual there.",
        chart="lwp-by-cluster",
    )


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


def crowding_finding(crowded: pl.DataFrame) -> Finding:
    worst = crowded.row(0, named=True)
    waited = float(((crowded["wants"] - 1) * crowded["seconds"]).sum())
    return Finding(
        "crowded_cpus",
        "warning",
        words.listing([f"{host}/cpu{cpu}" for host, cpu in crowded.select("host", "cpu").rows()]),
        f"Threads queue for {words.count(crowded.height, 'CPU')} while others idle. On {worst['host']}, "
        f"{worst['threads']} threads share CPU {worst['cpu']} beside {words.count(worst['idle'], 'idle one')}. "
        f"Together they waited about {words.duration(waited)}.",
        "Check the binding: `OMP_PROC_BIND=spread` with `OMP_PLACES=cores`, and enough CPUs per rank (`srun -c`).",
        f"They were on that CPU in at least {words.percent(SETTLED)} of their samples, with "
        f"{words.figure(worst['wants'])} ready to run at a time.",
        cost=waited / 3600,
        cost_unit="thread-hours",
        trial=worst["trial"] if crowded["trial"].n_unique() == 1 else None,
    )
