"""How much energy was used, and where did it go?

Power is integrated at its native cadence. Domains nest, so only each machine's outermost meters count
towards the total; the others are checked against them. Time without readings is left out and reported.
"""

import polars as pl

from telemetry_assets.analyses.energy.balance import Balance, strike_balance
from telemetry_assets.analyses.energy.doubts import assumed_unit, unread_doubts
from telemetry_assets.analyses.energy.findings import checks, findings, measures, shortfall
from telemetry_assets.analyses.energy.meters import find_meters
from telemetry_assets.analyses.energy.section import section
from telemetry_assets.analyses.energy.tables import (
    BALANCE,
    COVERAGE,
    JOBS,
    METERS,
    PODS,
    RECONCILIATION,
    TOTALS,
)
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError, Whole
from telemetry_assets.analyses.shared.blocks import Text
from telemetry_assets.analyses.shared.machines import machine_series
from telemetry_assets.signals.clocks import SET_TIMEZONE
from telemetry_assets.storage.experiment import Experiment


def run(experiment: Experiment) -> Whole:
    series = machine_series(experiment)
    meters, unread = find_meters(experiment, series), unread_doubts(experiment, series)
    if meters.is_empty():
        if not unread:
            raise NotApplicableError(
                "Needs power or energy readings: RAPL, IPMI, Redfish, Kepler, Scaphandre, a GPU's power, or a "
                "column whose header states W, J or Wh."
            )
        asked = f"{unread[0].problem} {unread[0].cure}"
        return Whole(blocks=[Text(asked)], checks=[METERS.failed(asked)], limits=asked)
    balance = strike_balance(experiment, series, meters)
    balance.doubts += unread
    return Whole(
        tables={
            TOTALS.name: balance.totals,
            RECONCILIATION.name: balance.reconciliation,
            JOBS.name: balance.jobs,
            PODS.name: balance.pods,
        },
        findings=findings(balance),
        measures=measures(balance),
        blocks=list(
            section(balance, experiment.settings.energy.currency, assumed_unit(experiment, meters).height > 0)
        ),
        checks=checks(balance),
        limits=_limits(balance),
    )


def _limits(balance: Balance) -> str | None:
    if withheld := [doubt for doubt in balance.doubts if doubt.withholds]:
        return f"The total is withheld. {withheld[0].problem} {withheld[0].cure}"
    if balance.totals.select(pl.col("joules").is_null().all()).item():
        return "Energy needs at least two readings of a meter, close enough in time to be bridged."
    limits = [doubt.problem for doubt in balance.doubts if doubt.cure == SET_TIMEZONE]
    limits += [SET_TIMEZONE] if limits else []
    if balance.partial and not balance.missing_files:
        limits.append(shortfall(balance))
    return " ".join(limits) or None


ANALYSIS = Analysis(
    name="energy",
    title="Energy balance",
    question="How much energy was used, and where did it go?",
    group="energy",
    reads=("signals", "signal_series", "entities", "raw_series", "spans", "trials", "files", "records"),
    tables=(TOTALS, RECONCILIATION, JOBS, PODS),
    module=__name__,
    settings=("energy", "metrics", "filter", "timezone"),
    compute=run,
    frames=lambda whole: whole.tables,
    conclude=Whole.conclusions,
    section=lambda whole: whole.blocks,
    checks=(BALANCE, METERS, COVERAGE),
)
