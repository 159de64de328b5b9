"""Findings on groups, outlying hosts and threads, and crowded CPUs."""

from collections.abc import Iterator

import polars as pl
import polars.selectors as cs

from telemetry_assets import words
from telemetry_assets.analyses.clusters.describe import Clusters, mirrors_hosts, verdict
from telemetry_assets.analyses.clusters.grouping import Grouping
from telemetry_assets.analyses.clusters.members import MIN_READINGS, NOUNS, Members, format_value, named
from telemetry_assets.analyses.clusters.outliers import MIN_HOSTS, OUTLYING_DEVIATIONS, SETTLED, lagging
from telemetry_assets.analyses.shared.base import Conclusions, Finding
from telemetry_assets.analyses.shared.naming import called

# Any other reading links to the power chart, which is also the nearest for temperature.
_HOST_CHARTS = {
    "node_cpu_percent_mean": "by-host-cpu",
    "node_memory_used_percent_mean": "by-host-memory",
    "gpu_utilization_percent_mean": "by-host-gpu",
}


# Findings of other analyses that say why a host or GPU differs from its peers.
_CAUSES = (
    "idle_periods",
    "bound_periods",
    "slow_hosts",
    "idle_gpus",
    "allocated_idle_gpus",
    "idle_gpus_holding_memory",
    "throttled_gpus",
)
# Pods differ by what they run, and CPUs by their threads. More groups than this describe nothing.
_GROUPED_KINDS, _MAX_GROUPS, _MAX_NAMED = ("node", "gpu", "lwp"), 4, 3


def conclude(work: Clusters) -> Conclusions:
    findings, examined = list(host_findings(work.hosts)), []
    if work.crowded.height and "lwp" not in work.brief:
        findings.append(crowding_finding(work.crowded))
    hosts = set(work.hosts["host"])
    for kind in ("node", "gpu"):
        features = work.features[kind]
        if kind in work.brief or not features.filter(pl.len().over("trial") >= MIN_HOSTS).height:
            continue
        if features.select(cs.matches("(watts|celsius|percent)_mean$")).width:
            examined.append(f"{NOUNS[kind]}s that stand apart from their peers")
        if (behind := lagging(features, kind).filter(~pl.col("host").is_in(hosts))).height:
            findings.append(lagging_finding(behind, NOUNS[kind]))
            hosts |= set(behind["host"])
    reported, named_already = set(), {member for finding in findings for member in finding.members}
    for members, grouping, described, outliers in work.judged:
        if members.kind == "lwp" and outliers.height:
            findings.append(thread_finding(outliers, members.rows.height))
        if not grouping.distinct or members.kind not in _GROUPED_KINDS or grouping.k > _MAX_GROUPS:
            continue
        # Hosts with one GPU repeat the groups of the kind before.
        is_new = (sizes := tuple(described["members"])) not in reported
        reported.add(sizes)
        if is_new and not named_already.issuperset(members.rows["entity"].filter(grouping.clusters > 1)):
            findings.append(groups_figure(members, grouping, described))
    brief = [f"{NOUNS[kind.members.kind]}s" for kind in work.kinds if kind.members.kind in work.brief]
    limits = f"Comparing {words.listing(brief, 5)} needs {MIN_READINGS} readings of each." if brief else None
    return Conclusions(findings, limits=limits, examined=examined)


def groups_figure(members: Members, grouping: Grouping, described: pl.DataFrame) -> Finding:
    """The largest group is the norm, and the others are described against the rest."""
    mirrored, entities, groups = mirrors_hosts(members, grouping), members.rows["entity"], []
    for cluster, size, lead in described.select("cluster", "members", "lead").rows()[1:]:
        names = list(map(called, entities.filter(grouping.clusters == cluster).unique(maintain_order=True)))
        who = words.listing(names) if size <= _MAX_NAMED else f"{size:,}"
        groups.append(f"{who} {'has' if size <= _MAX_NAMED and len(names) == 1 else 'have'} {lead}")
    return Finding(
        "clusters_mirror_hosts" if mirrored else "clusters",
        "info",
        f"{members.noun}s",
        f"The {members.counted} fall into {grouping.k} groups{', which follow their hosts' if mirrored else ''}. "
        f"Beside the main group of {described['members'][0]:,}, {words.listing(groups)}.",
        "`cluster_assignments` lists the members.",
        verdict(members, grouping),
        chart=f"{members.kind}-by-cluster",
        members=tuple(entities),
        key_figure=True,
    )


def lagging_finding(behind: pl.DataFrame, noun: str) -> Finding:
    worst = behind.row(0, named=True)
    feature, same_trial = worst["feature"], behind.filter(trial=worst["trial"])
    shown, names = same_trial.head(_MAX_NAMED), list(map(called, same_trial["entity"]))
    sizes = words.listing([words.percent(round(share, 2)) for share in shown["shortfall"]])
    values = words.listing([format_value(feature, value) for value in shown["value"]])
    one, label = len(names) == 1, named(feature)[0]
    what = f"{'has' if one else 'have'} {sizes} lower {label}"
    if "flop" in feature:
        what = f"{'does' if one else 'do'} {sizes} fewer FLOPs"
    others = worst["peers"] - same_trial.height
    more = behind["entity"].n_unique() - shown.height
    return Finding(
        "less_work",
        "info",
        words.listing(behind["entity"].unique(maintain_order=True).to_list()),
        f"{words.listing(names[:_MAX_NAMED])} {what} than the other {others:,} {noun}s: {values} "
        f"against a median of {format_value(feature, worst['median'])}."
        + (f" {words.count(more, f'more {noun}')} also {'lags' if more == 1 else 'lag'}." if more else ""),
        "A smaller share of the work, another role (such as writing output) and slower hardware all look like this. "
        "Give the same work to another one, or run one benchmark on each, to tell which it is.",
        f"Means of {label} over {'the recording' if worst['trial'] == 'main' else 'trial ' + worst['trial']}. "
        f"The others agree to within {format_value(feature, worst['spread'])} (one standard deviation).",
        chart=f"{'node' if noun == 'host' else 'gpu'}-by-cluster",
        trial=worst["trial"] if behind["trial"].n_unique() == 1 else None,
        members=tuple(behind["entity"]),
        explained_by=_CAUSES,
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
        hot, one = code == "hot_nodes", len(names) == 1
        verb = "runs hotter or draws more power than" if one else "run hotter or draw more power than"
        verb = verb if hot else f"{'stands' if one else 'stand'} apart from"
        yield Finding(
            code,
            "warning" if hot else "info",
            words.listing(names, 10),
            f"{len(names):,} of {max(worst['peers'], len(names)):,} hosts "
            f"{verb} the rest: {words.listing(names)}. "
            f"{worst['host']} has {words.listing(facts)} for the median host.",
            "Check that they got the same work and hardware as the rest; if so, have their cooling and firmware looked at."
            if hot
            else "Check whether they got their share of the work, and the same hardware and settings.",
            f"Each lies over {OUTLYING_DEVIATIONS} robust standard deviations from the median of its trial's hosts.",
            chart=_HOST_CHARTS.get(worst["feature"], "by-host-power"),
            trial=worst["trial"] if part["trial"].n_unique() == 1 else None,
            members=tuple(names),
            explained_by=() if hot else _CAUSES,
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
        members=tuple(outlying["entity"]),
    )


def crowding_finding(crowded: pl.DataFrame) -> Finding:
    worst = crowded.row(0, named=True)
    waited = float(((crowded["wants"] - 1) * crowded["seconds"]).sum())
    cpus = [f"{host}/cpu{cpu}" for host, cpu in crowded.select("host", "cpu").rows()]
    return Finding(
        "crowded_cpus",
        "warning",
        words.listing(cpus),
        f"Threads queue for {words.count(crowded.height, 'CPU')} while others idle. On {worst['host']}, "
        f"{worst['threads']} threads share CPU {worst['cpu']} beside {words.count(worst['idle'], 'idle one')}. "
        f"Together they waited about {words.duration(waited)}.",
        "Check the binding: `OMP_PROC_BIND=spread` with `OMP_PLACES=cores`, and enough CPUs per rank (`srun -c`).",
        f"They were on that CPU in at least {words.percent(SETTLED)} of their samples, with "
        f"{words.figure(worst['wants'])} ready to run at a time.",
        cost=waited / 3600,
        cost_unit="thread-hours",
        members=tuple(cpus),
        trial=worst["trial"] if crowded["trial"].n_unique() == 1 else None,
    )
