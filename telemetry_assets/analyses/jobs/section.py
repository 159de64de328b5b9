"""The report's section: use and waste, waits, the roofline, and every job."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from telemetry_assets.analyses.jobs.findings import place_name, totals
from telemetry_assets.analyses.jobs.roofline import MEASURED
from telemetry_assets.analyses.jobs.rules import CPU_HOURS, RESERVED, rules
from telemetry_assets.analyses.jobs.totals import DIMENSIONS, Batch
from telemetry_assets.analyses.jobs.waits import PLACE
from telemetry_assets.analyses.shared import charts
from telemetry_assets.analyses.shared.blocks import MAX_ROWS, Block, Chart, Heading, Stats, Text, filled_rows
from telemetry_assets.words import count, duration, figure, listing, percent

_BARS = 15
_GIGA = 1e9
_HOURS = {"cpu_hours": "CPU-hours", "gpu_hours": "GPU-hours"}
_EFFICIENCY = {
    "cpu_percent": "CPU (%)",
    "memory_percent": "Memory (%)",
    "gpu_percent": "GPU (%)",
    "time_limit_percent": "Time limit (%)",
}
_WAITS = {"jobs": "Jobs", "median_wait_seconds": "Median wait (s)", "p90_wait_seconds": "p90 wait (s)"}
_PLACE = {"partition": "Partition", "cluster": "Cluster"}


def section(batch: Batch) -> Iterator[Block]:
    yield _stats(batch)
    yield Text(_sources(batch))
    yield from _use(batch)
    yield from _waste(batch)
    if batch.partitions.height:
        yield from _waits(batch)
    if batch.roofs.height:
        yield from _roofline(batch)
    columns = {"job": "Job", "name": "Name", "cluster": "Cluster", "user": "User", "account": "Account"}
    columns |= {
        "partition": "Partition",
        "state": "State",
        "start": "Start (UTC)",
        "wait_seconds": "Wait (s)",
    }
    columns |= _HOURS | _EFFICIENCY | {"kwh": "Energy (kWh)", "energy_source": "Energy from"}
    filled = {name: header for name, header in columns.items() if batch.jobs[name].count()} or {"job": "Job"}
    # Sorting only the rows that the page can hold spares a copy of a million jobs.
    largest = batch.jobs["cpu_hours"].fill_null(0).top_k(min(MAX_ROWS, batch.jobs.height)).min()
    listed = batch.jobs.select(*filled, size=pl.col("cpu_hours").fill_null(0)).filter(
        pl.col("size") >= largest
    )
    listed = listed.sort("size", descending=True, maintain_order=True).head(MAX_ROWS)
    part = f"These are the {listed.height:,} largest of {batch.jobs.height:,} jobs. " * (
        listed.height < batch.jobs.height
    )
    yield Heading("Every job")
    yield filled_rows("Jobs", listed, filled, f"{part}`telemetry job ID` gives one job's details and advice.")


def _stats(batch: Batch) -> Stats:
    total = totals(batch.jobs)
    figures = {"Jobs": f"{total['jobs']:,}"} | {
        label: figure(total[name]) for name, label in _HOURS.items() if total[name]
    }
    for name, label in (("cpu_percent", "CPU efficiency"), ("gpu_percent", "GPU utilization")):
        if total[name] is not None:
            figures[label] = percent(total[name] / 100)
    for name, label in (("median_wait_seconds", "Median wait"), ("p90_wait_seconds", "p90 wait")):
        if total[name] is not None:
            figures[label] = duration(total[name])
    return Stats(figures)


def _tally(column: pl.Series) -> str:
    counts = column.drop_nulls().value_counts().sort("count", column.name, descending=[True, False])
    return listing([f"{name} ({number:,})" for name, number in counts.iter_rows()], most=8)


def _sources(batch: Batch) -> str:
    jobs, settings = batch.jobs, batch.settings
    leads = {
        "state": "Jobs by state",
        "usage_source": "Their use comes from",
        "energy_source": "Their energy comes from",
    }
    text = " ".join(f"{lead}: {tally}." for name, lead in leads.items() if (tally := _tally(jobs[name])))
    if "estimate" in jobs["energy_source"]:
        text += (
            f" An estimate takes {settings.watts_per_cpu:g} W per CPU and {settings.watts_per_gpu:g} W per GPU held "
            "(`jobs.watts_per_cpu`, `jobs.watts_per_gpu`)."
        )
    return f"{text} An empty cell is unknown, not zero.".strip()


def _use(batch: Batch) -> Iterator[Block]:
    users = batch.usage.filter(pl.col("cpu_hours") > 0, dimension="user").drop_nulls("name")
    if users.height:
        unused, judged = pl.col("unused_cpu_hours").fill_null(0), pl.col("judged_cpu_hours").fill_null(0)
        parts = {"Used": judged - unused, "Unused": unused, "Use unknown": pl.col("cpu_hours") - judged}
        bars = users.head(_BARS).select("name", **parts).unpivot(index="name", variable_name="part")
        bars = bars.filter(pl.col("value").sum().over("part") > 1e-6)
        share = users["cpu_hours"][0] / float(batch.jobs["cpu_hours"].sum())
        reading = f"{users['name'][0]} held the most, {percent(share)} of all CPU-hours."
        yield Chart(
            "users", "CPU-hours by user", charts.bars(bars, "name", "value", CPU_HOURS, "part"), reading
        )
    for dimension in DIMENSIONS:
        if (rows := batch.usage.filter(dimension=dimension))["name"].count():
            columns = {"name": dimension.title(), "jobs": "Jobs"} | _HOURS
            columns |= {
                "unused_cpu_hours": "Unused CPU-hours",
                "unused_gpu_hours": "Unused GPU-hours",
            } | _EFFICIENCY
            yield filled_rows(
                f"By {dimension}", rows, columns | {"kwh": "Energy (kWh)", "estimated_kwh": "Of it estimated"}
            )


def _waste(batch: Batch) -> Iterator[Block]:
    if batch.waste.is_empty():
        return
    faults = {rule.code: rule.fault[0].upper() + rule.fault[1:] for rule in rules(batch.settings)}
    waste = batch.waste.with_columns(kind=pl.col("code").replace(faults))
    yield Heading("Waste")
    lost = waste.filter(pl.col("code") != RESERVED, pl.col("hours") > 0, unit=CPU_HOURS)
    if (kinds := lost.group_by("kind").agg(pl.sum("hours")).sort("hours", descending=True)).height:
        reading = f"{kinds['kind'][0]} cost the most, {figure(kinds['hours'][0])} CPU-hours."
        yield Chart(
            "waste", "CPU-hours lost, by cause", charts.bars(kinds, "kind", "hours", CPU_HOURS), reading
        )
    columns = {"kind": "Kind", "user": "User", "jobs": "Jobs", "hours": "Hours", "unit": "Unit"}
    columns |= {"example": "Worst job", "advice": "What to change"}
    note = "A job that failed and also used its CPUs badly counts under both kinds."
    yield filled_rows(
        "Waste by user", waste.with_columns(pl.col("advice").str.replace_all("`", "")), columns, note
    )


def _waits(batch: Batch) -> Iterator[Block]:
    yield Heading("Waits")
    places = batch.partitions.head(_BARS)
    places = places.with_columns(name=pl.Series(map(place_name, places.select(PLACE).iter_rows(named=True))))
    hours = {
        "Median": pl.col("median_wait_seconds") / 3600,
        "90th percentile": pl.col("p90_wait_seconds") / 3600,
    }
    bars = places.select("name", **hours).unpivot(index="name")
    top = places.row(0, named=True)
    yield Chart(
        "waits",
        "Waits by partition",
        charts.bars(bars, "name", "value", "Wait (h)", "variable", barmode="group"),
        f"Most of the waiting is in {top['name']}: a median of {duration(top['median_wait_seconds'])}, over "
        f"{count(top['jobs'], 'job')}.",
    )
    columns = _PLACE | {"size": "Size"} | _WAITS | {"full_percent": "Full meanwhile (%)"}
    note = "Waits count from submit. A partition's size is taken as the most that its jobs ever held at once."
    yield filled_rows("Waits by partition and size", batch.waits, columns, note)
    if batch.what_if.height:
        columns = _PLACE | {"scenario": "Scenario"} | _WAITS
        columns |= {"mean_wait_seconds": "Mean wait (s)", "error_percent": "Replay's error (%)"}
        note = (
            "The jobs are replayed in their real order, with their real lengths. Compare a scenario with `replayed`. "
            f"Where that misses the real waits by over {batch.settings.max_replay_error_percent:g}%, something "
            "other than the partition's size decides them, and the scenarios are withheld."
        )
        yield filled_rows("What if", batch.what_if, columns, note)


def _roofline(batch: Batch) -> Iterator[Block]:
    jobs = batch.jobs.filter(MEASURED).with_columns(
        gflops=pl.col("flops_per_second") / _GIGA, kind=pl.col("performance_class").fill_null("not classed")
    )
    log = {"type": "log"}
    titles = ("Arithmetic intensity (FLOP per byte)", "GFLOP/s per node")
    plot = charts.scatter(jobs, "flop_per_byte", "gflops", *titles, "kind", "job", xaxis=log, yaxis=log)
    roofs = batch.roofs.filter("fit").drop_nulls(["peak_flops", "peak_bandwidth"])
    for _, hardware, flops, bandwidth, _ in roofs.head(charts.MAX_LINES).iter_rows():
        x = flops / bandwidth * np.array([0.001, 1, 100])
        roof = charts.values(np.minimum(flops, x * bandwidth) / _GIGA)
        plot["data"].append(charts.trace(charts.values(x), roof, f"Roof of {hardware or 'a node'}"))
    intensity, rate = jobs.select(pl.median("flop_per_byte", "gflops")).row(0)
    yield Heading("Roofline")
    reading = (
        f"The median of {count(jobs.height, 'job')} does {figure(rate)} GFLOP/s per node, "
        f"at {figure(intensity)} FLOP per byte."
    )
    yield Chart("roofline", "Roofline", plot, reading)
    if roofs.height < batch.roofs.height:
        why = "are unknown" if batch.roofs["fit"].all() else "that are stated lie below what the jobs reached"
        yield Text(
            f"Some nodes have no roof, and their jobs cannot be called memory-bound, because the peaks {why}. "
            "Set `jobs.peak_gflops` and `jobs.peak_gb_per_second`."
        )
