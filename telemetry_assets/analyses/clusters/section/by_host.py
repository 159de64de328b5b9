"""Stacked bars for each host: power, memory, CPU, GPU, thread time and thread groups."""

from collections.abc import Iterator, Mapping

import polars as pl
import polars.selectors as cs

from telemetry_assets import words
from telemetry_assets.analyses.clusters.describe import Clusters
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import Chart
from telemetry_assets.catalogue.threads import CPU_MODES

MAX_HOSTS = 24


def stacked_charts(work: Clusters) -> Iterator[Chart]:
    """A chart for each group of readings that at least two hosts have. Outlying hosts are always shown."""
    nodes, cpus, threads, gpus = (work.features[kind] for kind in ("node", "hwt", "lwp", "gpu"))
    first = work.hosts["host"].unique(maintain_order=True).to_list()
    memory = {name: 100 * pl.mean(f"node_memory_{name}_share") for name in ("active", "reclaimable")}
    modes = {mode: pl.mean(f"hwt_{mode}_percent_mean") for mode in CPU_MODES if mode != "idle"}
    busy = pl.col("gpu_utilization_percent_mean") / 100
    share_of_trial = pl.col("seconds") / pl.max("seconds")
    times = {
        name: (pl.col(f"lwp_{name.replace(' ', '_')}_percent_mean") / 100 * share_of_trial).sum()
        for name in ("user", "system", "run delay")
    }
    cards = {"busy": busy.drop_nulls().sum(), "idle": (1 - busy).sum()}
    stacks = [
        ("power", "Power", "Mean power (W)", "W", _power(nodes, gpus)),
        ("memory", "Memory", "Memory in use (%)", "%", _parts(nodes, memory)),
        ("cpu", "CPU", "CPU time (%)", "%", _parts(cpus, modes)),
        ("gpu", "GPU", "GPUs", "GPUs", _parts(gpus, cards)),
        ("time", "Thread time", "Thread time (CPUs)", "CPUs", _parts(threads, times)),
    ]
    for members, grouping, described, _ in (kind for kind in work.kinds if kind.members.kind == "lwp"):
        groups = {f"cluster {n}": (pl.col("cluster") == n).sum() for n in described["cluster"]}
        placed = members.rows.with_columns(cluster=grouping.clusters)
        stacks.append(("threads", "Thread groups", "Threads", "threads", _parts(placed, groups)))
    for name, title, axis, unit, parts in stacks:
        if parts["host"].n_unique() > 1:
            yield _chart(f"by-host-{name}", f"{title} by host", axis, unit, parts, first)


def _parts(entities: pl.DataFrame, parts: Mapping[str, pl.Expr]) -> pl.DataFrame:
    """host, part and value, as the mean over trials, for the parts that the table has columns for."""
    parts = {
        name: part for name, part in parts.items() if set(part.meta.root_names()) <= set(entities.columns)
    }
    read = {column for part in parts.values() for column in part.meta.root_names()}
    if not parts:
        return pl.DataFrame(schema={"host": pl.String})
    measured = entities.filter(pl.any_horizontal(pl.col(read).is_not_null()))
    by_host = measured.group_by("trial", "host").agg(**parts).group_by("host").agg(pl.col(*parts).mean())
    long = by_host.sort("host").unpivot(index="host", variable_name="part").drop_nulls()
    return long.filter(pl.col("value").sum().over("part") > 0)


def _power(nodes: pl.DataFrame, gpus: pl.DataFrame) -> pl.DataFrame:
    """The whole node's meter includes the others, and an accelerator's meter the GPUs behind it."""
    accelerators = nodes.select(cs.matches(r"^accelerator_power_watts.*_mean$") & ~cs.contains("_step_"))
    meters = {"CPU": "package", "memory": "dram", "whole": "platform"}
    watts = nodes.rename({f"{meter}_power_watts_mean": part for part, meter in meters.items()}, strict=False)
    if accelerators.width:
        watts = watts.with_columns(GPUs=accelerators.sum_horizontal())
    elif "gpu_power_watts_mean" in gpus.columns:
        cards = (
            gpus.drop_nulls("gpu_power_watts_mean")
            .group_by("trial", "host")
            .agg(GPUs=pl.sum("gpu_power_watts_mean"))
        )
        watts = watts.join(cards, on=("trial", "host"), how="left")
    parts: dict[str, pl.Expr] = {
        name: pl.col(name) for name in ("CPU", "memory", "GPUs") if name in watts.columns
    }
    parts["rest of node" if parts else "node"] = (pl.col("whole") - pl.sum_horizontal(0, *parts)).clip(0)
    return _parts(watts, {name: part.mean() for name, part in parts.items()})


def _chart(name: str, title: str, axis: str, unit: str, parts: pl.DataFrame, first: list[str]) -> Chart:
    counted = parts.filter(pl.col("part") != "idle") if (parts["part"] != "idle").any() else parts
    totals = counted.group_by("host").agg(total=pl.sum("value").round_sig_figs(8))
    totals = totals.sort("total", "host", descending=[True, False])
    ends = [*totals["host"].head(MAX_HOSTS // 2), *totals["host"].tail(MAX_HOSTS // 2)]
    shown = list(dict.fromkeys([*first[: MAX_HOSTS // 3], *ends]))[: MAX_HOSTS + MAX_HOSTS // 3]
    bars = totals.filter(pl.col("host").is_in(shown)).join(parts, on="host", maintain_order="left_right")
    (top, most), (bottom, least) = totals.row(0), totals.row(-1)
    what = "Busy time" if counted.height < parts.height else "The total"
    reading = (
        f"{what} runs from {words.amount(least, unit)} on {bottom} to {words.amount(most, unit)} on {top}"
    )
    if most == least:
        reading = f"{what} is {words.amount(most, unit)} on every host"
    if totals.height > bars["host"].n_unique():
        reading += f"; of {totals.height:,} hosts the chart shows those at both ends"
    figure = charts.bars(bars, "host", "value", axis, by="part", showlegend=True)
    return Chart(name, title, figure, f"{reading}.", "Hosts")
