"""The balance of a whole experiment, computed for one batch of machines at a time."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from telemetry_assets.analyses.energy import coverage, jobs
from telemetry_assets.analyses.energy.idle import idle_power
from telemetry_assets.analyses.energy.meters import MACHINE, summing_hosts
from telemetry_assets.analyses.energy.nesting import SUM_OF_MACHINES, Comparison, Layout, Meter, lay_out
from telemetry_assets.analyses.energy.pods import pod_energy
from telemetry_assets.analyses.energy.reconcile import reconcile, reconcile_reported
from telemetry_assets.analyses.energy.tables import JOBS, JOULES_PER_KWH, PODS, RECONCILIATION, TOTALS
from telemetry_assets.analyses.energy.tariffs import Tariff, find_tariffs, when_priced
from telemetry_assets.analyses.energy.warnings import (
    MeterWarning,
    meter_warnings,
    unread_warnings,
    zone_warning,
)
from telemetry_assets.analyses.shared.holding import known_sum
from telemetry_assets.analyses.shared.integrate import segments
from telemetry_assets.analyses.shared.machines import in_watts
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.schemas.table import UTC_TIME
from telemetry_assets.signals.clocks import CLOCK, clocks_differ, on_one_clock
from telemetry_assets.signals.completeness import WHOLE_COVERAGE, missing_files
from telemetry_assets.signals.traces import GAP_CADENCES
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.words import listing, percent

_ALSO_READ = (
    *("idle_power_watts", "node_cpu_percent", "node_cgroup_cpu_cores", "gpu_utilization_percent"),
    *("gpu_allocated", "pod_cpu_cores", "pod_throughput_per_second"),
)


@dataclass
class Balance:
    """machines: trial, host, seconds, joules and coverage, with one row per machine, metered or not.

    totals: empty if no meter could be read, and then the first warning says why.
    timeline: trial, time, domain and watts, of the counted meters. Empty if their clocks differ.
    missing_files: why the total is partial whatever the coverage of the machines that are known.
    """

    warnings: list[MeterWarning]
    totals: pl.DataFrame = field(default_factory=TOTALS.empty)
    machines: pl.DataFrame = field(default_factory=pl.DataFrame)
    timeline: pl.DataFrame = field(default_factory=pl.DataFrame)
    reconciliation: pl.DataFrame = field(default_factory=RECONCILIATION.empty)
    tariffs: list[Tariff] = field(default_factory=list)
    trials_at_once: float = 1.0
    missing_files: str | None = None
    currency: str = ""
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


def total_power(timeline: pl.DataFrame, *by: str) -> pl.DataFrame:
    return timeline.group_by(*by, "time", maintain_order=True).agg(pl.sum("watts")).sort(*by, "time")


def ranked(rows: pl.DataFrame, by: str | pl.Expr, *others: str) -> pl.DataFrame:
    """The `name` and total joules of each group, largest first, with the totals of `others`."""
    sums = rows.group_by(name=by, maintain_order=True).agg(pl.sum("joules", *others))
    return sums.sort("joules", "name", descending=True)


def compute_balance(experiment: Experiment, series: pl.DataFrame, meters: pl.DataFrame) -> Balance:
    """`series` comes from `machine_series`, and `meters` from `find_meters`."""
    tariffs, warnings = find_tariffs(experiment, meters)
    stays, machines = jobs.job_spans(experiment), coverage.all_machines(experiment, series)
    meters = coverage.with_windows(meters, machines)
    sums = summing_hosts(experiment, meters)
    has_pods = "pod" in series["kind"] or "gpu_allocated" in series["quantity"]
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
        arranged = _arrange(experiment, batch, meters, sums)
        layouts += arranged.values()
        batch = _with_layouts(batch, list(arranged.values()))
        # Load shows when a meter was at rest, and divides it among pods, only if both are on one clock.
        needed, is_meter = around.filter(read), pl.col("series").is_in(batch["series"].implode())
        other_clock = needed.join(on_one_clock(needed, MACHINE, is_meter), on="series", how="anti")
        same_clock = around.join(other_clock, on="series", how="anti", maintain_order="left")
        idle = idle_power(experiment, batch, readings, same_clock)
        batch = batch.join(idle, on="series", how="left", maintain_order="left")
        flows = {"joules": stretches} | {tariff.column: tariff.applied(stretches) for tariff in tariffs}
        pieces["meters"].append(_with_prices(batch, flows))
        pairs = [(*machine, pair) for machine, layout in arranged.items() for pair in layout.comparisons]
        if any(_spans_clocks(pair, clocks) for *_, pair in pairs):
            warnings.append(zone_warning("the comparison of some meters with their parts"))
            pairs = [(trial, host, pair) for trial, host, pair in pairs if not _spans_clocks(pair, clocks)]
        pieces["reconciliation"].append(reconcile(pairs, stretches))
        pieces["timeline"].append(_timeline(batch.filter("counted"), stretches))
        if stays.height:
            pieces["stays"].append(jobs.stay_energy(stays, batch.filter("counted"), flows))
        if has_pods and other_clock.height:
            warnings.append(zone_warning("the energy per pod"))
            has_pods = False
        if has_pods:
            pieces["pods"].append(pod_energy(experiment, batch, stretches, around))

    measured = pl.concat(pieces["meters"])
    warnings += meter_warnings(experiment, measured, layouts, series)
    if any(warning.withholds for warning in warnings):
        note = pl.col("note").fill_null("The total is withheld.")
        measured = measured.with_columns(counted=False, note=note)
    totals = _totals(measured)
    timeline = total_power(pl.concat(pieces["timeline"]), "trial", "domain")
    counted = measured.filter("counted")
    if clocks_differ(counted):
        warnings.append(zone_warning("the meters' joint power over time"))
        timeline = timeline.clear()
    machines = machines.join(
        pl.DataFrame(list(sums), machines.select(MACHINE).schema, orient="row"),
        on=MACHINE,
        how="anti",
        maintain_order="left",
    )
    balance = Balance(
        list(dict.fromkeys(warnings)),
        totals,
        coverage.with_energy(machines, totals, series),
        timeline,
        pl.concat(pieces["reconciliation"]),
        tariffs,
        coverage.trials_at_once(counted, experiment.simulated, coverage.setups(experiment)),
        missing_files(experiment),
        experiment.settings.energy.currency,
    )
    balance.totals = totals.with_columns(partial=balance.partial)
    if balance.counted.height:
        if stays.height:
            balance.jobs = jobs.job_table(experiment, stays, pl.concat(pieces["stays"]), totals, tariffs)
            met = stays.join(counted.select(*MACHINE, meter=CLOCK), on=MACHINE)
            if len(unmatched := met.filter(CLOCK.ne(pl.col("meter")))["trial"].unique()):
                balance.jobs = jobs.without_energy(balance.jobs, unmatched)
                balance.warnings.append(zone_warning("the energy per job"))
            elif not balance.jobs.drop_nulls("job")["joules"].count():
                balance.warnings.append(MeterWarning("No meter covers any job.", jobs.MATCHING_JOBS))
        if has_pods and (pods := pl.concat(pieces["pods"]))["pod"].count():
            balance.pods = PODS.conform(pods)
        _check_own_figures(experiment, balance)
    balance.warnings += unread_warnings(experiment, series)
    return balance


def _with_totals(meters: pl.DataFrame, rows: pl.DataFrame, **totals: pl.Expr) -> pl.DataFrame:
    """Add to each meter some aggregates of its own `rows`."""
    sums = rows.group_by("series", maintain_order=True).agg(**totals)
    return meters.join(sums, on="series", how="left", maintain_order="left")


def _spans_clocks(pair: Comparison, clocks: dict[int, str]) -> bool:
    return len({clocks[series] for series in (*pair.whole_series, *pair.part_series)}) > 1


def _load(experiment: Experiment, meters: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The meters, and their readings in watts.

    Each meter gets its mean `level`, its `peak`, and the median of its readings above zero as `usual`.
    """
    readings = in_watts(experiment.readings(meters.filter(~pl.col("unclear")), "staleness_seconds"), meters)
    value = pl.col("value")
    usual = value.filter(value > 0).median()
    return _with_totals(meters, readings, level=value.mean(), peak=value.max(), usual=usual), readings


def _measured(meters: pl.DataFrame, stretches: pl.DataFrame) -> pl.DataFrame:
    seconds, joules = pl.col("seconds"), pl.sum("amount")
    bridged = seconds.filter(seconds > GAP_CADENCES * seconds.median()).sum()
    meters = _with_totals(
        meters, stretches, joules=joules, covered_seconds=seconds.sum(), bridged_seconds=bridged
    )
    return meters.with_columns(pl.col("covered_seconds", "bridged_seconds").fill_null(0))


def _arrange(
    experiment: Experiment, batch: pl.DataFrame, meters: pl.DataFrame, sums: set[tuple[str, str]]
) -> dict[tuple[str, str], Layout]:
    on_machine = defaultdict(list)
    for trial, host, *fields in batch.select(*MACHINE, *Meter._fields).iter_rows():
        on_machine[trial, host].append(Meter(*fields))
    with_node_meters = set(meters.filter(pl.col("kind") == "node")["trial"])
    layouts = {}
    for (trial, host), own in on_machine.items():
        count_pods = host != UNKNOWN or trial not in with_node_meters
        layouts[trial, host] = lay_out(own, experiment.settings.energy.count, count_pods)
        if not (count_pods or experiment.settings.energy.count) and all(m.kind == "service" for m in own):
            layouts[trial, host] = Layout(notes={m.series: "A share of the machines' energy." for m in own})
        if (trial, host) in sums:
            notes = {meter.series: SUM_OF_MACHINES for meter in own}
            layouts[trial, host] = Layout(notes=notes)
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
        meters = _with_totals(meters, priced, amount=pl.sum("amount"), priced_seconds=pl.sum("seconds"))
        price = when_priced(pl.col("amount"), pl.col("priced_seconds"), pl.col("covered_seconds"))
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
    slots = clocks.select("trial", "domain")[meter[firsts]].with_columns(time=centres, watts=joules / seconds)
    return total_power(slots.drop_nulls("trial"), "trial", "domain")


def _totals(meters: pl.DataFrame) -> pl.DataFrame:
    covered = pl.col("covered_seconds")
    watts = (pl.col("joules") / covered).fill_null(pl.col("level"))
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
            mean_power_watts=known_sum(watts),
            trial_watts=known_sum(watts * pl.col("presence")),
        )
    )
    kwh, dynamic = pl.col("joules") / JOULES_PER_KWH, pl.col("joules") - pl.col("idle_joules")
    return TOTALS.conform(rows.with_columns(kwh=kwh, dynamic_joules=dynamic, partial=False))


def _check_own_figures(experiment: Experiment, balance: Balance) -> None:
    configured = experiment.settings.energy.reported_joules
    trials = balance.machines.group_by("trial").agg(
        pl.sum("joules"), pl.mean("coverage"), pl.first("seconds")
    )
    reported = pl.col("trial").replace_strict(configured, default=None, return_dtype=pl.Float64)
    trials = trials.with_columns(subject="trial " + pl.col("trial"), reported_joules=reported)
    figures = pl.concat([trials, jobs.own_figures(balance.jobs)], how="diagonal")
    rows = pl.concat([balance.reconciliation, reconcile_reported(figures)])
    balance.reconciliation = RECONCILIATION.conform(rows)
    if unmatched := sorted(set(configured) - {*trials["trial"], *balance.jobs["job"]}):
        problem = f"`energy.reported_joules` names {listing(unmatched)}, which is no job or trial here."
        fix = f"Use a job's id, or a trial such as {trials['trial'].min()!s}."
        balance.warnings.append(MeterWarning(problem, fix))
