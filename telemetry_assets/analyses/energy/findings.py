"""The findings, checks and measures of the energy balance."""

from collections.abc import Iterator

import polars as pl

from telemetry_assets.analyses.energy.balance import Balance, ranked, total_power
from telemetry_assets.analyses.energy.nesting import KNOWN_DOMAINS
from telemetry_assets.analyses.energy.reconcile import exceeding
from telemetry_assets.analyses.energy.tables import BALANCE, COVERAGE, JOULES_PER_KWH, METERS
from telemetry_assets.analyses.shared.base import Conclusions, Finding, Measure
from telemetry_assets.analyses.shared.naming import opening
from telemetry_assets.analyses.shared.statistics import mean_estimate
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.schemas.checks import CheckResult
from telemetry_assets.signals.clocks import SET_TIMEZONE
from telemetry_assets.signals.completeness import WHOLE_COVERAGE
from telemetry_assets.words import amount, count, energy, figure, listing, percent

_NOTABLE_IDLE_SHARE = 0.25
_NOTABLE_SHARE = 0.05
_STANDS_OUT = 1.5
_IDLE_SOURCES = {
    "exporter": "the exporter's idle mode",
    "setting": "energy.idle_watts",
    "rest": "readings at rest",
}


def carbon(grams: float) -> str:
    return f"{figure(grams / 1000)} kg CO₂e" if abs(grams) >= 1000 else f"{figure(grams)} g CO₂e"


def complete_sum(balance: Balance, column: str) -> float | None:
    """A column's sum over the counted rows, if every one of them has it."""
    values = balance.counted[column]
    return float(values.sum()) if len(values) and not values.null_count() else None


def mean_watts(balance: Balance) -> float:
    """The meters of a trial together. Trials are averaged, but those of one setup that run at once are added."""
    trials = balance.counted.group_by("trial", maintain_order=True).agg(
        pl.sum("trial_watts"), pl.max("covered_seconds")
    )
    seconds = pl.col("covered_seconds")
    average_trial = trials.select((pl.col("trial_watts") * seconds).sum() / seconds.sum()).item()
    return average_trial * balance.trials_at_once


def reach(balance: Balance) -> str:
    """`32 machines`, or `154 of 1,024 machines`."""
    metered, machines = balance.counted["host"].n_unique(), balance.machines["host"].n_unique()
    return ("" if metered == machines else f"{metered:,} of ") + count(machines, "machine")


def _domain_shares(balance: Balance) -> str:
    domains = ranked(balance.counted, "domain")
    if domains.height == 1:
        return domains["name"][0]
    return listing([f"{name} {percent(joules / balance.joules)}" for name, joules in domains.rows()], 4)


def conclude(balance: Balance) -> Conclusions:
    if balance.totals.is_empty():
        reason = str(balance.warnings[0])
        return Conclusions(checks=[METERS.failed(reason)], limits=reason)
    if blocking := [warning for warning in balance.warnings if warning.withholds]:
        message = f"No energy total is given. {blocking[0].problem}"
        evidence = " ".join(warning.problem for warning in blocking)
        advice = " ".join(warning.fix for warning in blocking)
        withheld = Finding("energy_withheld", "warning", "total", message, advice, evidence)
        return Conclusions([withheld], [], _checks(balance), f"The total is withheld. {blocking[0]}")
    if not balance.totals["joules"].count():
        reason = "Energy needs at least two readings of a meter, close enough in time to be bridged."
        return Conclusions(checks=_checks(balance), limits=reason)
    found, limits = [], []
    if zones := [warning.problem for warning in balance.warnings if warning.fix == SET_TIMEZONE]:
        found.append(Finding("timezone_needed", "warning", "clocks", zones[0], SET_TIMEZONE, " ".join(zones)))
        limits += [*zones, SET_TIMEZONE]
    if balance.partial and not balance.missing_files:
        limits.append(_shortfall(balance))
    if not balance.joules:
        return Conclusions(checks=_checks(balance), limits=" ".join(limits) or None)
    found += filter(None, (_total(balance), _idle(balance), _without_job(balance), _greener(balance)))
    examined = ["energy used while no job ran"] if balance.jobs.drop_nulls(["job", "joules"]).height else []
    return Conclusions(found, _measures(balance), _checks(balance), " ".join(limits) or None, examined)


def _shortfall(balance: Balance) -> str:
    """Why a total is partial."""
    return balance.missing_files or f"The meters cover {balance.coverage_in_words} of the machines' time."


def _total(balance: Balance) -> Finding:
    covered = balance.coverage_in_words
    evidence = f"Counted: {_domain_shares(balance)}, covering {covered} of the machines' time."
    if balance.missing_files:
        message = (
            f"The whole energy is unknown. {balance.missing_files} The part that was read, from "
            f"{reach(balance)}, comes to {energy(balance.joules)}."
        )
        advice = "Fix or copy these files again to get a total. Move out any that are not readings."
        return Finding(
            "energy_partial",
            "warning",
            "total",
            message,
            advice,
            evidence,
            chart="consumers",
            members=_hosts(balance.counted),
        )
    if balance.partial:
        message = (
            f"The whole energy is unknown: meters on {reach(balance)} cover {covered} of all "
            f"machine-time. That part comes to {energy(balance.joules)}."
        )
        advice = "Export the power readings of every machine for the whole period to get a total."
        return Finding(
            "energy_partial",
            "info",
            "total",
            message,
            advice,
            evidence,
            chart="consumers",
            members=_hosts(balance.counted),
            key_figure=True,
        )
    whole = balance.counted["domain"].is_in(("wall", "platform")).all()
    advice = "Set energy.price_per_kwh and energy.carbon_grams_per_kwh to see its cost and carbon."
    if not whole:
        advice = "For the energy of whole machines, add their IPMI, Redfish or wall readings."
    elif balance.tariffs:
        advice = "Measure a change against this figure with telemetry compare."
    grams = complete_sum(balance, "carbon_grams")
    domains, trials = set(balance.counted["domain"]), balance.counted["trial"].n_unique()
    named = [domain.upper() if domain in ("gpu", "dram") else domain for domain in sorted(domains)]
    meters = f"the {listing(named)} meters" if domains <= KNOWN_DOMAINS else "the meters given"
    average = "on average" if trials == 1 or balance.trials_at_once > 1 else "in the average trial"
    who = reach(balance) if balance.counted["host"].n_unique() > 1 else balance.counted["host"][0]
    if (balance.counted["kind"] == "service").all():
        who = count(balance.counted["entity"].n_unique(), "service")
    elif who == UNKNOWN:
        who = "The machine" if trials == 1 else count(trials, "trial")
    message = (
        f"{who} used {energy(balance.joules)}{f' ({carbon(grams)})' if grams else ''}"
        f"{'' if whole else f' on {meters}'}, at {amount(mean_watts(balance), 'W')} {average}."
    )
    message += _largest(balance)
    return Finding(
        "energy_total",
        "info",
        "total",
        message,
        advice,
        evidence,
        chart="power",
        members=_hosts(balance.counted),
        key_figure=True,
    )


def _hosts(rows: pl.DataFrame) -> tuple[str, ...]:
    return tuple(rows["host"].drop_nulls().unique().sort())


def _largest(balance: Balance) -> str:
    """The machine that used the most, if it stands out from all the others."""
    hosts = ranked(balance.counted, "host")
    if hosts.height < 2 or hosts["joules"][0] < _STANDS_OUT * hosts["joules"][1]:
        return ""
    return (
        f" {opening(hosts['name'][0])} used the most: {percent(hosts['joules'][0] / balance.joules)} of it."
    )


def _idle(balance: Balance) -> Finding | None:
    known = balance.counted.filter(pl.col("idle_basis") != "floor")
    joules = float(known["idle_joules"].sum())
    if balance.partial or joules < _NOTABLE_IDLE_SHARE * balance.joules:
        return None
    on_gpus = (known["domain"] == "gpu").all() and known["entity"].n_unique() > known["host"].n_unique()
    each = known.group_by("trial", "entity" if on_gpus else "host").agg(pl.sum("idle_watts"))
    typical = each.select(pl.median("idle_watts")).item()
    return Finding(
        "idle_energy",
        "info",
        "idle power",
        f"{energy(joules)} of the {energy(balance.joules)} ({percent(joules / balance.joules)}) is idle power, "
        f"which flows with or without work: typically {amount(typical, 'W')} per {'GPU' if on_gpus else 'machine'}.",
        "Only fewer powered hours lower this part: pack the work more tightly and switch off or suspend what is free.",
        f"Idle power from {listing([_IDLE_SOURCES[name] for name in sorted(set(known['idle_basis']))])}, "
        f"on {count(known.height, 'meter')}.",
        share=joules / balance.joules,
        share_of="the metered energy",
        chart="consumers",
        members=_hosts(known),
        key_figure=True,
    )


def _without_job(balance: Balance) -> Finding | None:
    jobs = balance.jobs.drop_nulls(["job", "joules"])
    joules = float(balance.jobs.filter(pl.col("job").is_null())["joules"].sum())
    if jobs.is_empty() or joules < _NOTABLE_SHARE * balance.joules:
        return None
    top = jobs.sort("joules", "job", descending=True).row(0, named=True)
    return Finding(
        "energy_without_job",
        "info",
        "jobs",
        f"{percent(joules / balance.joules)} of the metered energy ({energy(joules)}) was used while no job held "
        f"the hardware. The largest job, {top['job']}, used {energy(top['joules'])}.",
        "Let the scheduler suspend free nodes or backfill them, after checking that the job table is complete.",
        f"{count(jobs.height, 'job')} matched to the meters of {reach(balance)}.",
        cost=joules / JOULES_PER_KWH,
        cost_unit="kWh",
        share=joules / balance.joules,
        chart="jobs",
        members=_hosts(balance.counted),
    )


def _greener(balance: Balance) -> Finding | None:
    jobs = balance.jobs.drop_nulls(["carbon_saving_grams", "carbon_grams"])
    saving, emitted = float(jobs["carbon_saving_grams"].sum()), float(jobs["carbon_grams"].sum())
    if not emitted or saving < _NOTABLE_SHARE * emitted:
        return None
    top = jobs.sort("carbon_saving_grams", "job", descending=True).row(0, named=True)
    return Finding(
        "greener_hours",
        "info",
        "jobs",
        f"Moving each job to its greenest hours would save up to {carbon(saving)}, {percent(saving / emitted)} of "
        "the jobs' carbon.",
        f"Begin with job {top['job']}: a start at {top['greenest_start']:%Y-%m-%d %H:%M} UTC saves "
        f"{carbon(top['carbon_saving_grams'])}.",
        f"{count(jobs.height, 'job')}, each moved in one piece as though machines were free at that time.",
        cost=saving / 1000,
        cost_unit="kg CO₂e",
        share=saving / emitted,
        share_of="the jobs' carbon",
        chart="intensity",
        members=tuple(jobs.filter(pl.col("carbon_saving_grams") > 0)["job"]),
    )


def _checks(balance: Balance) -> Iterator[CheckResult]:
    excess = [
        f"{row['subject']}: {row['parts']} exceed {row['whole']} by {figure(-row['remainder_percent'])}%"
        for row in exceeding(balance.reconciliation).iter_rows(named=True)
    ]
    compared = count(balance.reconciliation.height, "comparison")
    if excess:
        detail = f"In {len(excess):,} of {compared} the parts exceed the whole. {excess[0]}."
        yield BALANCE.failed(detail, excess)
    elif balance.reconciliation.height:
        yield BALANCE.passed(f"No parts exceed their whole in {compared}.")
    yield METERS.failed(" ".join(map(str, balance.warnings))) if balance.warnings else METERS.passed()
    if balance.counted.is_empty():
        return
    covered = (
        f"The counted meters, on {reach(balance)}, cover {balance.coverage_in_words} of all machine-time."
    )
    short = balance.machines.filter(pl.col("coverage") < WHOLE_COVERAGE)["host"].unique(maintain_order=True)
    if balance.missing_files:
        yield COVERAGE.failed(f"The total is partial. {balance.missing_files}")
    elif balance.partial:
        yield COVERAGE.failed(f"{covered} The rest is left out, not taken as zero.", short.to_list())
    else:
        yield COVERAGE.passed(covered)


def _measures(balance: Balance) -> list[Measure]:
    covered = 100 * balance.coverage
    found = [Measure("energy_coverage_percent", "Energy coverage", covered, "%", better="higher")]
    if balance.partial:
        name, label = "partial_energy_joules", "Energy in the covered part"
        part = Measure(name, label, balance.joules, "J", partial_reason=_shortfall(balance))
        # A missing file may hold any number of machines, so the share that is covered is unknown.
        return [part] if balance.missing_files else [*found, part]
    # The trials' sums are taken as independent, and each is as uncertain as its mean power.
    variance, independent = 0.0, 0.0
    joules = dict(ranked(balance.counted, "trial").rows())
    for (trial,), points in (
        total_power(balance.timeline, "trial").partition_by("trial", as_dict=True).items()
    ):
        estimate = mean_estimate(points["watts"].to_numpy())
        if estimate.mean and estimate.standard_error is not None:
            variance += (joules[trial] * estimate.standard_error / estimate.mean) ** 2
            independent += estimate.n_effective
    for name, label, value, unit in (
        ("energy_joules", "Energy", balance.joules, "J"),
        ("mean_power_watts", "Mean power", mean_watts(balance), "W"),
        ("carbon_grams", "Carbon", complete_sum(balance, "carbon_grams"), "g"),
        ("energy_cost", "Energy cost", complete_sum(balance, "cost"), ""),
    ):
        if value is not None:
            error = abs(value) * variance**0.5 / balance.joules if independent else None
            found.append(Measure(name, label, value, unit, error, round(independent) or None, "lower"))
    return found
