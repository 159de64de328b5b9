"""Warnings about meters, readings and settings that would make a total wrong if they were trusted."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from telemetry_assets.analyses.energy.coverage import has_real_clock
from telemetry_assets.analyses.energy.idle import idle_setting, idle_setting_fits
from telemetry_assets.analyses.energy.meters import WHOLE_MACHINE, is_sum
from telemetry_assets.analyses.energy.nesting import SUM_OF_MACHINES, Layout
from telemetry_assets.analyses.shared.machines import NOT_A_DRAW
from telemetry_assets.catalogue.identity import UNKNOWN, is_address
from telemetry_assets.schemas.table import encode_labels
from telemetry_assets.settings.energy import EnergySettings
from telemetry_assets.signals.clocks import CLOCK, MIXED, SET_TIMEZONE
from telemetry_assets.signals.completeness import FILTER_FIX, FILTER_PROBLEM, filter_needs_zone
from telemetry_assets.signals.mapping import energy_counter_unit
from telemetry_assets.signals.meter_faults import LOWER_BOUND, MAX_MACHINE_WATTS
from telemetry_assets.signals.plan import counter_fix
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.words import amount, listing

_SPIKE_FACTOR = 20
_SAME_SUM = 0.02
_NAMED_AS_ENERGY = r"(?i)power|energy|watt|joule|(^|[^a-z])(pwr|k?wh)([^a-z]|$)"
_NAMED_AS_OTHER = (
    r"(?i)factor|state|status|mode|percent|pct|ratio|price|cost|efficiency|per_|source"
    r"|apparent|reactive|(^|[^a-z])k?var?h?([^a-z]|$)"
)
_LIKELY_UNITS = ((r"power|pwr|watt|rate\(", "W"), ("joule", "J"), ("(^|[^a-z])wh", "Wh"), ("", "kWh"))


class MeterWarning(NamedTuple):
    """Something that only the user can settle. One that `withholds` leaves the experiment without a total."""

    problem: str
    fix: str
    withholds: bool = False

    def __str__(self) -> str:
        return f"{self.problem} {self.fix}"


def unread_warnings(experiment: Experiment, series: pl.DataFrame) -> Iterator[MeterWarning]:
    """Signals that are named like power or energy, and give none without a setting."""
    unread = series.filter(~pl.col("known") & pl.col("domain").is_null())
    if counters := sorted(filter(energy_counter_unit, unread["source"].unique())):
        problem = f"No energy is taken from {listing(counters)}: the values do not rise as a counter's do."
        yield MeterWarning(problem, counter_fix(counters[0]))
    tables = experiment.table("raw_series").filter(pl.col("format").is_in(("table", "grafana")))["name"]
    name = pl.col("source")
    unitless = unread.filter(
        pl.col("unit").fill_null("").is_in(("", "1/s")) & ~name.is_in(counters),
        name.is_in(tables.unique().implode()) & name.str.contains(_NAMED_AS_ENERGY),
        ~name.str.contains(NOT_A_DRAW) & ~name.str.contains(_NAMED_AS_OTHER),
    )
    if names := _distinct(unitless, "source"):
        unit = next(unit for words, unit in _LIKELY_UNITS if re.search(words, names[0], re.IGNORECASE))
        if period := re.search(r"increase\(.*\[(\w+)\]", names[0]):
            unit = f"{unit}/{period[1]}"
        key = json.dumps(names[0], ensure_ascii=False)
        problem = f"No unit is stated for {listing(names)}, so no energy is taken from there."
        fix = f'State each unit in experiment.toml, as in `metrics.{key}.unit = "{unit}"`.'
        yield MeterWarning(problem, fix)


def zone_warning(result: str, withholds: bool = False) -> MeterWarning:
    problem = f"Only some of the times state their zone, so {result} is withheld."
    return MeterWarning(problem, SET_TIMEZONE, withholds)


def meter_warnings(
    experiment: Experiment, meters: pl.DataFrame, layouts: Sequence[Layout], series: pl.DataFrame
) -> Iterator[MeterWarning]:
    """All warnings about the measured `meters`. `series` has every signal of their machines."""
    settings, counted = experiment.settings, meters.filter("counted")
    yield from _value_warnings(counted)
    yield from _wrap_warnings(counted, settings.energy)
    yield from _estimate_warnings(experiment, counted)
    yield from _sum_warnings(meters)
    yield from _setting_warnings(settings.energy, meters, layouts)
    if mixed := _distinct(counted.filter(CLOCK.eq(MIXED)), "entity"):
        yield zone_warning(f"the energy of {listing(mixed)}", withholds=True)
    if filter_needs_zone(settings, meters):
        yield MeterWarning(FILTER_PROBLEM, FILTER_FIX, withholds=True)
    yield from _layout_warnings(layouts)
    if not settings.energy.count:
        yield from _identity_warnings(counted, series)
    yield from _trial_warnings(counted, experiment.simulated)


def _distinct(frame: pl.DataFrame, column: str) -> list[str]:
    return frame[column].drop_nulls().unique().sort().to_list()


def _value_warnings(counted: pl.DataFrame) -> Iterator[MeterWarning]:
    """Meters whose readings cannot be right as they stand."""
    if dead := _distinct(counted.filter(pl.col("max") <= 0), "entity"):
        problem = f"The meters of {listing(dead)} read zero throughout."
        yield MeterWarning(problem, "Unless these were switched off, check that the exporter can read them.")
    if signed := _distinct(counted.filter(pl.col("min") < 0), "source"):
        problem = f"{listing(signed)} falls below zero, so it is not only power drawn."
        fix = f'Set `metrics."{signed[0]}".metric = "platform_power_watts"` to leave those readings out.'
        yield MeterWarning(problem, fix, withholds=True)
    peak = pl.col("peak")
    spiked = counted.filter(peak > MAX_MACHINE_WATTS, peak > _SPIKE_FACTOR * pl.col("usual"))
    if hosts := _distinct(spiked, "host"):
        highest = amount(spiked.select(peak.max()).item(), "W")
        problem = f"The power of {listing(hosts)} leaps to {highest}, over {_SPIKE_FACTOR} times its median."
        yield MeterWarning(problem, "That is counted. If it is a fault of the meter, remove those readings.")


def _wrap_warnings(counted: pl.DataFrame, settings: EnergySettings) -> Iterator[MeterWarning]:
    bounded = counted.filter(
        pl.col("qualifiers").str.contains(encode_labels(LOWER_BOUND)[1:-1], literal=True)
    )
    if hosts := _distinct(bounded, "host"):
        problem = (
            f"The RAPL counters of {listing(hosts)} are read so seldom that they may wrap unseen, "
            "so they give only a lower bound."
        )
        domains = json.dumps(_distinct(counted, "domain"))
        fix = (
            f"Read them at least every 2 minutes. To accept the lower bound, set `energy.count = {domains}`."
        )
        yield MeterWarning(problem, fix, withholds=not settings.count)


def _estimate_warnings(experiment: Experiment, counted: pl.DataFrame) -> Iterator[MeterWarning]:
    modelled = experiment.table("raw_series").filter(pl.col("labels").str.contains('"trained_power_model"'))
    estimates = counted.join(modelled, left_on=("trial", "source"), right_on=("trial", "name"), how="semi")
    if names := _distinct(estimates, "source"):
        problem = f"The energy from {listing(names)} includes estimates of Kepler's power model."
        yield MeterWarning(problem, "Check it against a meter before you rely on it.")


def _layout_warnings(layouts: Sequence[Layout]) -> Iterator[MeterWarning]:
    if low := [meter for layout in layouts for meter in layout.too_low]:
        hosts = listing(sorted({meter.entity for meter in low}))
        problem = f"The {low[0].domain} meter of {hosts} reads far less than the meters inside it."
        fix = "Check their units, or list the domains that you trust in `energy.count`."
        yield MeterWarning(problem, fix, withholds=True)
    if names := sorted({meter.source for layout in layouts for meter in layout.untyped}):
        problem = f"It is unclear whether {listing(names)} is a running total or the energy of each interval."
        fix = f'Set `metrics."{names[0]}".type` to "counter" for a running total, or to "interval".'
        yield MeterWarning(problem, fix, withholds=True)
    overlapping = [meter for layout in layouts for meter in layout.overlapping]
    if names := sorted({meter.metric if "{" in meter.metric else meter.source for meter in overlapping}):
        # Only names that differ in a number alone, such as three phases, are offered ready to paste.
        numbered = len({re.sub(r"\d+", "", name) for name in names}) == 1
        example = json.dumps(names) if numbered else '["NAME", ...]'
        fix = (
            f"List all that add up without overlap, as in `energy.count = {example}` (`*` is a "
            'wildcard), or give each its domain with `metrics."NAME".metric`.'
        )
        yield MeterWarning(f"{listing(names, 5)} may meter the same energy.", fix, withholds=True)


def _identity_warnings(counted: pl.DataFrame, series: pl.DataFrame) -> Iterator[MeterWarning]:
    """Whole-machine meters and part meters that may be one machine under two names."""
    seen_inside = set(series.filter("known", ~pl.col("domain").is_in(WHOLE_MACHINE).fill_null(False))["host"])
    by_controller = set(counted.filter(pl.col("source").str.contains("^(ipmi|idrac|redfish)_"))["host"])
    for trial in counted.partition_by("trial"):
        is_whole = pl.col("domain").is_in(WHOLE_MACHINE) | ~pl.col("placed")
        wholes, parts = (sorted(set(trial.filter(side)["host"])) for side in (is_whole, ~is_whole))
        hosts = sorted({*wholes, *parts} - {UNKNOWN})
        outside = [host for host in wholes if host not in seen_inside]
        by_address = any(is_address(host) or "exporter" in host for host in (*outside, *parts))
        if hosts and (UNKNOWN in wholes or (UNKNOWN in parts and wholes)):
            problem = f"Some meters name no machine, and may repeat those of {listing(hosts)}."
            fix = (
                f'Name their machine with `energy.same_host.{UNKNOWN} = "{hosts[0]}"`, or set `energy.count`.'
            )
            yield MeterWarning(problem, fix, withholds=True)
        elif outside and parts and (by_address or by_controller.intersection(outside)):
            problem = (
                f"The whole-machine meters of {listing(outside)} may belong to machines whose parts are "
                f"metered under another name ({listing(parts)})."
            )
            fix = (
                f'Pair them, as in `energy.same_host."{outside[0]}" = "{parts[0]}"`. If they are different '
                "machines, list the domains to add in `energy.count`."
            )
            yield MeterWarning(problem, fix, withholds=by_address)


def _trial_warnings(counted: pl.DataFrame, simulated: bool) -> Iterator[MeterWarning]:
    """Trials that meter one machine at the same time.

    Where a table has no real clock, it takes different meters to show that the folders belong together.
    Tables that name no machine may be of different ones, unless their readings are the same.
    """
    stays = counted.group_by("host", "trial").agg(
        pl.min("start"),
        pl.max("stop"),
        pl.col("tabular").any(),
        pl.min("digest"),
        domains=pl.col("domain").unique().sort(),
    )
    before = {
        name: pl.col(name).shift().over("host") for name in ("trial", "stop", "tabular", "domains", "digest")
    }
    dated = has_real_clock(simulated)
    one_machine = (pl.col("domains") != before["domains"]) | ~(pl.col("tabular") | before["tabular"])
    named_or_copied = (pl.col("host") != UNKNOWN) | (pl.col("digest") == before["digest"])
    shared = pl.min_horizontal("stop", before["stop"]) - pl.col("start")
    clashes = (
        stays.sort("host", "start", "trial")
        .with_columns(other=before["trial"], sure=one_machine | (dated & named_or_copied))
        .filter(
            before["trial"].is_not_null() & (shared * 10 > pl.col("stop") - pl.col("start")),
            pl.col("sure") | dated,
        )
        .sort("sure", descending=True, maintain_order=True)
    )
    for other, trial, host, sure in clashes.head(1).select("other", "trial", "host", "sure").rows():
        if sure:
            problem = f"The trials {other} and {trial} both meter {host} at the same time."
            yield MeterWarning(problem, 'If the folders are parts of one trial, set `trials = "one"`.', True)
        else:
            yield MeterWarning(
                f"The trials {other} and {trial} run at the same time and name no machine, so they are added as "
                "different machines.",
                'If each folder is a machine of one cluster, set `trials = "one"`, which names the machines '
                "after their folders.",
            )


def _sum_warnings(meters: pl.DataFrame) -> Iterator[MeterWarning]:
    """A host that is named like a sum but is not one, or that equals the others' sum under a name unlike theirs."""
    joules = pl.col("joules")
    for trial in meters.filter(joules > 0).partition_by("trial"):
        hosts = trial.filter("counted").group_by("host").agg(joules.sum()).sort("joules", "host").rows()
        total = sum(own for _, own in hosts)
        sums = trial.filter(is_sum(pl.col("host")) & ~pl.col("counted").any().over("host"))
        for host, own in sums.group_by("host").agg(joules.max()).sort("host").rows():
            if total and abs(own - total) > _SAME_SUM * total:
                problem = f"{host} is left out as a sum of the other machines, but differs from their sum."
                fix = f'If it is a meter of its own, rename it with `energy.same_host."{host}"`.'
                yield MeterWarning(problem, fix)
        by_value = trial.filter(pl.col("note") == SUM_OF_MACHINES, ~is_sum(pl.col("host")))
        for host in _distinct(by_value, "host"):
            problem = f"{host} is left out: its readings equal the sum of the other machines' throughout."
            fix = f'To confirm that it is their sum, set `energy.same_host."{host}" = "total"`.'
            yield MeterWarning(problem, fix)
        if len(hosts) > 2 and abs(2 * hosts[-1][1] - total) <= _SAME_SUM * hosts[-1][1]:
            *stems, largest = (re.sub(r"\d+", "", host) for host, _ in hosts)
            if largest not in stems:
                problem = f"{hosts[-1][0]} used as much as all other machines together, and may be their sum."
                fix = f'If so, set `energy.same_host."{hosts[-1][0]}" = "total"` to leave it out.'
                yield MeterWarning(problem, fix)


def _setting_warnings(
    settings: EnergySettings, meters: pl.DataFrame, layouts: Sequence[Layout]
) -> Iterator[MeterWarning]:
    """Entries of `energy.count` and `energy.idle_watts` that do not fit the meters."""
    matched = {name for layout in layouts for name in layout.matched}
    if unmatched := [name for name in settings.count if name not in matched]:
        names = listing(_distinct(meters, "source"), 8)
        problem = f"No meter matches {listing(unmatched)} in `energy.count`."
        yield MeterWarning(problem, f"Choose among {names}.", withholds=True)
    if nested := sorted({pair for layout in layouts for pair in layout.nested}):
        problem = f"`energy.count` adds meters that lie inside one another: {listing(nested)}."
        # A user who names both may be right, as where a machine's meter does not feed its GPUs.
        by_wildcard = any("*" in name for name in settings.count)
        yield MeterWarning(problem, "List only the outer ones, or leave it unset.", withholds=by_wildcard)
    domains = _distinct(meters, "domain")
    if unmatched := sorted(set(settings.idle_watts) - set(domains)):
        problem = f"`energy.idle_watts` names {listing(unmatched)}, which is no domain here."
        yield MeterWarning(problem, f"Choose among {listing(domains, 8)}.")
    configured = idle_setting(settings)
    if hosts := _distinct(meters.filter(pl.col("kind") != "pod", ~idle_setting_fits(configured)), "host"):
        problem = f"`energy.idle_watts` is above the mean power of {listing(hosts)}, and is not used there."
        yield MeterWarning(problem, "Give the idle power of one meter, in watts.")
