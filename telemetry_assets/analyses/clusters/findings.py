"""Findings on groups, outlying hosts and threads, and crowded CPUs."""

from collections.abc import Iterator

import polars as pl

from telemetry_assets import words
from telemetry_assets.analyses.clusters.describe import Clusters, mirrors_hosts, verdict
from telemetry_assets.analyses.clusters.grouping import Grouping
from telemetry_assets.analyses.clusters.members import Members, format_value, named
from telemetry_assets.analyses.clusters.outliers import OUTLYING_DEVIATIONS, SETTLED
from telemetry_assets.analyses.shared.base import Conclusions, Finding

# Any other reading links to the power chart, which is also the nearest for temperature.
_HOST_CHARTS = {
    "node_cpu_percent_mean": "by-host-cpu",
    "node_memory_used_percent_mean": "by-host-memory",
    "gpu_utilization_percent_mean": "by-host-gpu",
}


def conclude(work: Clusters) -> Conclusions:
    findings = [
        *host_findings(work.hosts),
        *([crowding_finding(work.crowded)] if work.crowded.height else []),
    ]
    reported = set()
    for members, grouping, described, outliers in work.kinds:
        # Hosts with one GPU, and CPUs with one thread, repeat the groups of the kind before.
        if grouping.distinct and (sizes := tuple(described["members"])) not in reported:
            reported.add(sizes)
            findings.append(groups_finding(members, grouping, described))
        if members.kind == "lwp" and outliers.height:
            findings.append(thread_finding(outliers, members.rows.height))
    return Conclusions(findings)


def groups_finding(members: Members, grouping: Grouping, described: pl.DataFrame) -> Finding:
    total, mirrored = members.counted, mirrors_hosts(members, grouping)
    groups = [f"{size:,} with {lead}" for size, lead in described.select("members", "lead").rows()]
    return Finding(
        "clusters_mirror_hosts" if mirrored else "clusters",
        "info",
        f"{members.noun}s",
        f"The {total} fall into {grouping.k} groups{', which only mirror their hosts' if mirrored else ''}: "
        f"{words.listing(groups, 4 if len(groups) == 4 else 3)}{' groups' * (len(groups) > 4)}.",
        "Look for the cause in the hosts: their hardware, settings or share of the work."
        if mirrored
        else "Compare and tune each group on its own; `cluster_assignments` lists the members.",
        verdict(members, grouping),
        chart=f"{members.kind}-by-cluster",
    )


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
            chart=_HOST_CHARTS.get(worst["feature"], "by-host-power"),
            trial=worst["trial"] if part["trial"].n_unique() == 1 else None,
        )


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
