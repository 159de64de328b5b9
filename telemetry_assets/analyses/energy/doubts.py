"""What cannot be known about the meters without a setting."""

import json
import re
from typing import NamedTuple

import polars as pl

from telemetry_assets.analyses.energy.meters import WHOLE_MACHINE
from telemetry_assets.analyses.shared.machines import NOT_A_DRAW
from telemetry_assets.catalogue.identity import UNKNOWN, is_address
from telemetry_assets.schemas.table import NOMINAL_START
from telemetry_assets.signals.clocks import SET_TIMEZONE
from telemetry_assets.signals.mapping import energy_counter_unit
from telemetry_assets.signals.plan import counter_cure
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.words import amount, listing

_TRANSPOSED = "machine_energy"
# From a board computer to a rack-sized GPU server.
_MIN_MACHINE_WATTS, MAX_MACHINE_WATTS = 2, 20_000
_NAMED_AS_ENERGY = r"(?i)power|energy|watt|joule|(^|[^a-z])(pwr|k?wh)([^a-z]|$)"
_NAMED_AS_OTHER = (
    r"(?i)factor|state|status|mode|percent|pct|ratio|price|cost|efficiency|per_|source"
    r"|apparent|reactive|(^|[^a-z])k?var?h?([^a-z]|$)"
)
_LIKELY_UNITS = ((r"power|pwr|watt|rate\(", "W"), ("joule", "J"), ("(^|[^a-z])wh", "Wh"), ("", "kWh"))


class Doubt(NamedTuple):
    """Something that only the user can settle. One that `withholds` leaves the experiment without a total."""

    problem: str
    cure: str
    withholds: bool = False


def unread_doubts(experiment: Experiment, series: pl.DataFrame) -> list[Doubt]:
    """Signals that are named like power or energy, and give none without a setting."""
    unread = series.filter(~pl.col("known") & pl.col("domain").is_null())
    counters = sorted(filter(energy_counter_unit, unread["source"].unique()))
    doubts = _unitless_doubts(experiment, unread.filter(~pl.col("source").is_in(counters)))
    if counters:
        problem = f"No energy is taken from {listing(counters)}: the values do not rise as a counter's do."
        doubts.insert(0, Doubt(problem, counter_cure(counters[0])))
    return doubts


def _unitless_doubts(experiment: Experiment, series: pl.DataFrame) -> list[Doubt]:
    tables = experiment.table("raw_series").filter(pl.col("format").is_in(("table", "grafana")))["name"]
    name = pl.col("source")
    names = (
        series.filter(
            pl.col("unit").fill_null("").is_in(("", "1/s")),
            name.is_in(tables.unique().implode()) & name.str.contains(_NAMED_AS_ENERGY),
            ~name.str.contains(NOT_A_DRAW) & ~name.str.contains(_NAMED_AS_OTHER),
        )["source"]
        .unique()
        .sort()
        .to_list()
    )
    if not names:
        return []
    unit = next(unit for words, unit in _LIKELY_UNITS if re.search(words, names[0], re.IGNORECASE))
    if period := re.search(r"increase\(.*\[(\w+)\]", names[0]):
        unit = f"{unit}/{period[1]}"
    key = json.dumps(names[0], ensure_ascii=False)
    return [
        Doubt(
            f"No unit is stated for {listing(names)}, so no energy is taken from there.",
            f'State each unit in experiment.toml, as in `metrics.{key}.unit = "{unit}"`.',
        )
    ]


def zone_doubt(result: str, withholds: bool = False) -> Doubt:
    return Doubt(
        f"Only some of the times state their zone, so {result} is withheld.", SET_TIMEZONE, withholds
    )


def type_doubt(names: list[str]) -> Doubt:
    return Doubt(
        f"It is unclear whether {listing(names)} is a running total or the energy of each interval.",
        f'Set `metrics."{names[0]}".type` to "counter" for a running total, or to "interval".',
        withholds=True,
    )


def overlap_doubt(names: list[str]) -> Doubt:
    """Only names that differ in a number alone, such as three phases, are offered ready to paste."""
    numbered = len({re.sub(r"\d+", "", name) for name in names}) == 1
    example = json.dumps(names) if numbered else '["NAME", ...]'
    return Doubt(
        f"{listing(names, 5)} may meter the same energy.",
        f"List all that add up without overlap, as in `energy.count = {example}` (`*` is a "
        'wildcard), or give each its domain with `metrics."NAME".metric`.',
        withholds=True,
    )


def identity_doubts(counted: pl.DataFrame, series: pl.DataFrame) -> list[Doubt]:
    """Whole-machine meters and part meters that may be one machine under two names."""
    seen_inside = set(series.filter("known", ~pl.col("domain").is_in(WHOLE_MACHINE).fill_null(False))["host"])
    by_controller = set(counted.filter(pl.col("source").str.contains("^(ipmi|idrac|redfish)_"))["host"])
    doubts = []
    for trial in counted.partition_by("trial"):
        is_whole = pl.col("domain").is_in(WHOLE_MACHINE) | ~pl.col("placed")
        wholes, parts = (sorted(set(trial.filter(side)["host"])) for side in (is_whole, ~is_whole))
        hosts = sorted({*wholes, *parts} - {UNKNOWN})
        outside = [host for host in wholes if host not in seen_inside]
        by_address = any(is_address(host) for host in (*outside, *parts))
        if hosts and (UNKNOWN in wholes or (UNKNOWN in parts and wholes)):
            problem = f"Some meters name no machine, and may repeat those of {listing(hosts)}."
            cure = (
                f'Name their machine with `energy.same_host.{UNKNOWN} = "{hosts[0]}"`, or set `energy.count`.'
            )
            doubts.append(Doubt(problem, cure, withholds=True))
        elif outside and parts and (by_address or by_controller.intersection(outside)):
            problem = (
                f"The whole-machine meters of {listing(outside)} may belong to machines whose parts are "
                f"metered under another name ({listing(parts)})."
            )
            cure = (
                f'Pair them, as in `energy.same_host."{outside[0]}" = "{parts[0]}"`. If they are different '
                "machines, list the domains to add in `energy.count`."
            )
            doubts.append(Doubt(problem, cure, withholds=by_address))
    return list(dict.fromkeys(doubts))


def has_real_clock(simulated: bool) -> pl.Expr:
    """Whether a `start` says when a trial really ran, and so which trials ran side by side."""
    return (pl.col("start").dt.year() > NOMINAL_START.year) & (not simulated)


def trial_doubts(counted: pl.DataFrame, simulated: bool) -> list[Doubt]:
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
    return [
        Doubt(
            f"The trials {other} and {trial} both meter {host} at the same time.",
            'If the folders are parts of one trial, set `trials = "one"`.',
            withholds=True,
        )
        if sure
        else Doubt(
            f"The trials {other} and {trial} run at the same time and name no machine, so they are added as "
            "different machines.",
            'If each folder is a machine of one cluster, set `trials = "one"`, which names the machines '
            "after their folders.",
        )
        for other, trial, host, sure in clashes.head(1).select("other", "trial", "host", "sure").rows()
    ]


def assumed_unit(experiment: Experiment, meters: pl.DataFrame) -> pl.DataFrame:
    """The meters from a transposed table that were read as watt-hours because nothing gave their unit."""
    told = experiment.settings.metrics.get(_TRANSPOSED)
    stated = experiment.table("raw_series").filter(pl.col("name") == _TRANSPOSED)["unit"].count()
    return (
        meters.clear() if stated or (told and told.unit) else meters.filter(pl.col("source") == _TRANSPOSED)
    )


def value_doubts(experiment: Experiment, meters: pl.DataFrame) -> list[Doubt]:
    """Meters whose readings cannot be right as they stand."""
    doubts = []
    watts = assumed_unit(experiment, meters).select(pl.col("mean").filter(pl.col("mean") > 0).median()).item()
    if watts and not _MIN_MACHINE_WATTS <= watts <= MAX_MACHINE_WATTS:
        problem = (
            f"Read as Wh, the table of energy per interval has a typical machine draw {amount(watts, 'W')}."
        )
        cure = f'Set `energy.interval_unit` to its unit, such as "{"kWh" if watts < _MIN_MACHINE_WATTS else "J"}".'
        doubts.append(Doubt(problem, cure, withholds=True))
    if dead := meters.filter("counted", pl.col("max") <= 0)["entity"].unique().sort().to_list():
        problem = f"The meters of {listing(dead)} read zero throughout."
        doubts.append(
            Doubt(problem, "Unless these were switched off, check that the exporter can read them.")
        )
    if signed := meters.filter("counted", pl.col("min") < 0)["source"].unique().sort().to_list():
        problem = f"{listing(signed)} falls below zero, so it is not only power drawn."
        cure = f'Set `metrics."{signed[0]}".metric = "platform_power_watts"` to leave those readings out.'
        doubts.append(Doubt(problem, cure, withholds=True))
    return doubts
