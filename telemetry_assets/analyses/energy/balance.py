"""The balance of a whole experiment, worked out a batch of machines at a time."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from telemetry_assets.analyses.energy.coverage import (
    all_machines,
    is_sum,
    trials_at_once,
    with_energy,
    with_windows,
)
from telemetry_assets.analyses.energy.doubts import (
    Doubt,
    identity_doubts,
    overlap_doubt,
    trial_doubts,
    type_doubt,
    value_doubts,
    zone_doubt,
)
from telemetry_assets.analyses.energy.idle import idle_power
from telemetry_assets.analyses.energy.jobs import (
    job_spans,
    job_table,
    own_figures,
    stay_energy,
    unmetered_doubts,
    without_energy,
)
from telemetry_assets.analyses.energy.meters import MACHINE
from telemetry_assets.analyses.energy.nesting import Comparison, Layout, Meter, lay_out
from telemetry_assets.analyses.energy.pods import pod_energy
from telemetry_assets.analyses.energy.reconcile import reconcile, reconcile_reported
from telemetry_assets.analyses.energy.suspects import setting_doubts, spike_doubts, sum_doubts, with_levels
from telemetry_assets.analyses.energy.tables import JOBS, JOULES_PER_KWH, PODS, RECONCILIATION, TOTALS
from telemetry_assets.analyses.energy.tariffs import Tariff, find_tariffs, when_priced
from telemetry_assets.analyses.shared.holding import known_sum
from telemetry_assets.analyses.shared.integrate import segments
from telemetry_assets.analyses.shared.machines import in_watts
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.signals.clocks import CLOCK, MIXED, clocks_differ, on_one_clock, shared_clock
from telemetry_assets.signals.completeness import (
    FILTER_FIX,
    FILTER_PROBLEM,
    WHOLE_COVERAGE,
    filter_needs_zone,
    missing_files,
)
from telemetry_assets.signals.traces import GAP_CADENCES
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.words import listing, percent

_ALSO_READ = (
    *("idle_power_watts", "node_cpu_percent", "node_cgroup_cpu_cores", "gpu_utilization_percent"),
    *("gpu_allocated", "pod_cpu_cores", "pod_throughput_per_second"),
)


@dataclass
class Balance:
    """machines: trial, host, seconds, joules and coverage, with a row for each machine, metered or not.

    timeline: trial, time, domain and watts, of the counted meters. Empty if their clocks differ.
    missing_files: why the total is partial whatever the coverage of the machines that are known.
    """

    totals: pl.DataFrame
    machines: pl.DataFrame
    timeline: pl.DataFrame
    reconciliation: pl.DataFrame
    tariffs: list[Tariff]
    doubts: list[Doubt]
    trials_at_once: float
    missing_files: str | None
    jobs: pl.DataFrame = field(default_factory=JOBS.empty)
    pods: pl.DataFrame = field(default_factory=PODS.empty)

    @property
    def counted(self) -> pl.DataFrame:
        return self.totals.filter("counted", pl.col("joules").is_not_null())

    @property
    def joules(self) -> float:
        return float(self.counted["joules"].sum())

    @property
    def coverage(self) -> float:
        """The share of all the machines' time that the counted meters cover."""
        seconds = pl.col("seconds")
        return self.machines.select(((pl.col("coverage") * seconds).sum() / seconds.sum()).fill_nan(0)).item()

    @property
    def coverage_in_words(self) -> str:
        if 0 < self.coverage < 0.001:
            return "under 0.1%"
        return "an unknown share" if self.missing_files else percent(self.coverage)

    @property
    def partial(self) -> bool:
        return bool(self.missing_files) or self.coverage < WHOLE_COVERAGE


def strike_balance(experiment: Experiment, series: pl.DataFrame, meters: pl.DataFrame) -> Balance:
    """`series` comes from `machine_series`, and `meters` from `find_meters`."""
    tariffs, doubts = find_tariffs(experiment, meters)
    stays, machines = job_spans(experiment), all_machines(experiment, series)
    meters = with_windows(meters, machines)
    has_pods = series.select(
        ((pl.col("kind") == "pod") | (pl.col("quantity") == "gpu_allocated")).any()
    ).item()
    pieces: dict[str, list[pl.DataFrame]] = defaultdict(list)
    layouts: list[Layout] = []
    read = pl.col("series").is_in(meters["series"].implode()) | pl.col("quantity").is_in(_ALSO_READ)
    metered = series.join(meters, on=MACHINE, how="semi").sort(*MACHINE, "series")
    for around in experiment.batches(metered.with_columns(pl.col("samples") * read)):
        batch = meters.join(around, on="series", how="semi", maintain_order="left")
        batch, readings = _load(experiment, batch)
        clocks = dict(batch.select("series", CLOCK).rows())
        stretches = segments(readings)
        batch = _measured(batch, stretches)
        arranged = _arrange(experiment, batch, meters)
        layouts += arranged.values()
        batch = _with_layouts(batch, list(arranged.values()))
        # Load shows when a meter was at rest, and divides it among pods, only if both are on one clock.
        timely = on_one_clock(around.filter(read), MACHINE, pl.col("series").is_in(batch["series"].implode()))
        apart = around.filter(read).join(timely, on="series", how="anti")
        timely = around.join(apart, on="series", how="anti", maintain_order="left")
        batch = batch.join(
            idle_power(experiment, batch, readings, timely), on="series", how="left", maintain_order="left"
        )
        flows = {"joules": stretches} | {tariff.column: tariff.applied(stretches) for tariff in tariffs}
        pieces["meters"].append(_with_prices(batch, flows))
        pairs = [(*machine, pair) for machine, layout in arranged.items() for pair in layout.comparisons]
        if any(_spans_clocks(pair, clocks) for *_, pair in pairs):
            doubts.append(zone_doubt("the comparison of some meters with their parts"))
            pairs = [(trial, host, pair) for trial, host, pair in pairs if not _spans_clocks(pair, clocks)]
        pieces["reconciliation"].append(reconcile(pairs, stretches))
        pieces["timeline"].append(_timeline(batch.filter("counted"), stretches))
        if stays.height:
            pieces["stays"].append(stay_energy(stays, batch.filter("counted"), flows))
        if has_pods and apart.height:
            doubts.append(zone_doubt("the energy per pod"))
            has_pods = False
        if has_pods:
            pieces["pods"].append(pod_energy(experiment, batch, stretches, around))

    measured = pl.concat(pieces["meters"])
    doubts += _doubts(experiment, measured, layouts, series)
    if any(doubt.withholds for doubt in doubts):
        measured = measured.with_columns(
            counted=False, note=pl.col("note").fill_null("The total is withheld.")
        )
    totals = _totals(measured)
    timeline = (
        pl.concat(pieces["timeline"])
        .group_by("trial", "time", "domain", maintain_order=True)
        .agg(pl.sum("watts"))
    )
    counted = measured.filter("counted")
    if clocks_differ(counted):
        doubts.append(zone_doubt("the meters' joint power over time"))
        timeline = timeline.clear()
    balance = Balance(
        totals,
        with_energy(machines, totals, series),
        timeline.sort("trial", "domain", "time"),
        pl.concat(pieces["reconciliation"]),
        tariffs,
        list(dict.fromkeys(doubts)),
        trials_at_once(counted, experiment.simulated),
        missing_files(experiment),
    )
    balance.totals = totals.with_columns(partial=balance.partial)
    if balance.counted.height:
        if stays.height:
            balance.jobs = job_table(experiment, stays, pl.concat(pieces["stays"]), totals, tariffs)
            met = stays.join(counted.select(*MACHINE, meter=CLOCK), on=MACHINE)
            if len(unmatched := met.filter(CLOCK.ne(pl.col("meter")))["trial"].unique()):
                balance.jobs = without_energy(balance.jobs, unmatched)
                balance.doubts.append(zone_doubt("the energy per job"))
            else:
                balance.doubts += unmetered_doubts(balance.jobs)
        if has_pods and (pods := pl.concat(pieces["pods"]))["pod"].count():
            balance.pods = PODS.conform(pods)
        _check_own_figures(experiment, balance)
    return balance


def _spans_clocks(pair: Comparison, clocks: dict[int, str]) -> bool:
    return len({clocks[series] for series in (*pair.whole_series, *pair.part_series)}) > 1


def _load(experiment: Experiment, meters: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The meters, one row for those that continue one another, and their readings in watts."""
    readings = in_watts(experiment.readings(meters.filter(~pl.col("unclear")), "staleness_seconds"), meters)
    joined = meters.filter(pl.col("joins") != pl.col("series"))
    if joined.height:
        readings = readings.with_columns(pl.col("series").replace(joined["series"], joined["joins"]))
        readings = readings.sort("series", "time")
        meters = meters.with_columns(
            shared_clock().over("joins"), pl.min("start").over("joins"), pl.max("stop", "max").over("joins")
        )
        meters = meters.filter(pl.col("joins") == pl.col("series"))
    return with_levels(meters, readings), readings


def _measured(meters: pl.DataFrame, stretches: pl.DataFrame) -> pl.DataFrame:
    seconds = pl.col("seconds")
    sums = stretches.group_by("series").agg(
        joules=pl.sum("amount"),
        covered_seconds=seconds.sum(),
        bridged_seconds=seconds.filter(seconds > GAP_CADENCES * seconds.median()).sum(),
    )
    return meters.join(sums, on="series", how="left", maintain_order="left").with_columns(
        pl.col("covered_seconds", "bridged_seconds").fill_null(0)
    )


def _arrange(
    experiment: Experiment, batch: pl.DataFrame, meters: pl.DataFrame
) -> dict[tuple[str, str], Layout]:
    on_machine = defaultdict(list)
    for trial, host, *fields in batch.select(*MACHINE, *Meter._fields).iter_rows():
        on_machine[trial, host].append(Meter(*fields))
    with_node_meters = set(meters.filter(pl.col("kind") == "node")["trial"])
    named_as_sum = is_sum(pl.col("host"))
    sums = set(meters.filter(named_as_sum & (~named_as_sum).any())["host"])
    layouts = {}
    for (trial, host), own in on_machine.items():
        count_pods = host != UNKNOWN or trial not in with_node_meters
        layouts[trial, host] = lay_out(own, experiment.settings.energy.count, count_pods)
        if host in sums:
            layouts[trial, host] = Layout(
                notes={meter.series: "A sum of the other machines." for meter in own}
            )
    return layouts


def _with_layouts(meters: pl.DataFrame, layouts: list[Layout]) -> pl.DataFrame:
    series = pl.col("series")
    notes = {number: note for layout in layouts for number, note in layout.notes.items()}
    return meters.with_columns(
        counted=series.is_in([meter.series for layout in layouts for meter in layout.counted]),
        pod_meter=series.is_in([meter.series for layout in layouts for meter in layout.pod_meters]),
        note=series.replace_strict(notes, default=None, return_dtype=pl.String),
    )


def _with_prices(meters: pl.DataFrame, flows: dict[str, pl.DataFrame]) -> pl.DataFrame:
    for column in ("carbon_grams", "cost"):
        priced = flows.get(column, flows["joules"].clear())
        sums = priced.group_by("series", maintain_order=True).agg(
            pl.sum("amount"), priced_seconds=pl.sum("seconds")
        )
        price = when_priced(pl.col("amount"), pl.col("priced_seconds"), pl.col("covered_seconds"))
        meters = meters.join(sums, on="series", how="left", maintain_order="left")
        meters = meters.with_columns(price.alias(column)).drop("amount", "priced_seconds")
    return meters


def _timeline(counted: pl.DataFrame, stretches: pl.DataFrame) -> pl.DataFrame:
    """Each meter's mean power in the slots that its stretches are centred in, added by domain."""
    sizes = stretches["series"].rle().struct.unnest().select(series="value", stretches="len")
    clocks = sizes.join(counted, on="series", how="left", maintain_order="left")
    origin, step, meter = (
        np.repeat(column.to_numpy(), sizes["stretches"].to_numpy())
        for column in clocks.select(
            pl.col("origin").to_physical().fill_null(0),
            pl.col("timeline_step").fill_null(np.iinfo(np.int64).max),
            pl.int_range(pl.len()),
        )
    )
    start, stop = (stretches[edge].to_physical().to_numpy() for edge in ("start", "stop"))
    slot = ((start + stop) // 2 - origin) // step
    firsts = np.flatnonzero(np.diff(slot, prepend=-2) | np.diff(meter, prepend=-1))
    joules, seconds = (np.add.reduceat(stretches[name].to_numpy(), firsts) for name in ("amount", "seconds"))
    centres = pl.Series(origin[firsts] + slot[firsts] * step[firsts] + step[firsts] // 2).cast(UTC_TIME)
    return (
        clocks.select("trial", "domain")[meter[firsts]]
        .with_columns(time=centres, watts=joules / seconds)
        .drop_nulls("trial")
        .group_by("trial", "domain", "time", maintain_order=True)
        .agg(pl.sum("watts"))
    )


def _doubts(
    experiment: Experiment, meters: pl.DataFrame, layouts: list[Layout], series: pl.DataFrame
) -> list[Doubt]:
    doubts = value_doubts(experiment, meters) + spike_doubts(meters) + sum_doubts(meters)
    doubts += setting_doubts(experiment.settings.energy, meters, layouts)
    if mixed := meters.filter("counted", CLOCK.eq(MIXED))["entity"].unique().sort().to_list():
        doubts.append(zone_doubt(f"the energy of {listing(mixed)}", withholds=True))
    if filter_needs_zone(experiment.settings, meters):
        doubts.append(Doubt(FILTER_PROBLEM, FILTER_FIX, withholds=True))
    if untyped := sorted({meter.source for layout in layouts for meter in layout.untyped}):
        doubts.append(type_doubt(untyped))
    if overlapping := {
        m.metric if "{" in m.metric else m.source for layout in layouts for m in layout.overlapping
    }:
        doubts.append(overlap_doubt(sorted(overlapping)))
    if not experiment.settings.energy.count:
        doubts += identity_doubts(meters.filter("counted"), series)
    return doubts + trial_doubts(meters.filter("counted"), experiment.simulated)


def _totals(meters: pl.DataFrame) -> pl.DataFrame:
    covered = pl.col("covered_seconds")
    idle = pl.when(pl.col("idle_watts").is_not_null()).then(
        pl.min_horizontal(pl.col("idle_watts") * covered, "joules")
    )
    rows = (
        meters.sort("counted", "series", descending=[True, False])
        .group_by("trial", "kind", "entity", "domain", maintain_order=True)
        .agg(
            pl.first("host", "counted", "note", "idle_basis"),
            pl.mean("covered_seconds", "bridged_seconds"),
            *(known_sum(column) for column in ("joules", "idle_watts", "carbon_grams", "cost")),
            idle_joules=known_sum(idle),
            coverage=(covered / pl.col("window_seconds")).fill_nan(0).clip(0, 1).mean().round(9),
            mean_power_watts=known_sum((pl.col("joules") / covered).fill_null(pl.col("level"))),
        )
    )
    joules = pl.col("joules")
    return TOTALS.conform(
        rows.with_columns(
            kwh=joules / JOULES_PER_KWH, dynamic_joules=joules - pl.col("idle_joules"), partial=False
        )
    )


def _check_own_figures(experiment: Experiment, balance: Balance) -> None:
    told = experiment.settings.energy.reported_joules
    trials = balance.machines.group_by("trial").agg(
        pl.sum("joules"), pl.mean("coverage"), pl.first("seconds")
    )
    trials = trials.with_columns(
        subject="trial " + pl.col("trial"),
        reported_joules=pl.col("trial").replace_strict(told, default=None, return_dtype=pl.Float64),
    )
    figures = pl.concat([trials, own_figures(balance.jobs)], how="diagonal")
    balance.reconciliation = RECONCILIATION.conform(
        pl.concat([balance.reconciliation, reconcile_reported(figures)])
    )
    if strangers := sorted(set(told) - {*trials["trial"], *balance.jobs["job"]}):
        problem = f"`energy.reported_joules` names {listing(strangers)}, which is no job or trial here."
        balance.doubts.append(
            Doubt(problem, f"Use a job's id, or a trial such as {trials['trial'].min()!s}.")
        )
