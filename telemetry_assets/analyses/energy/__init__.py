"""How much energy was used, and where did it go?

Power is integrated at its native cadence. Domains nest, so only each machine's outermost meters count
towards the total; the others are checked against them. Time without readings is left out and reported.
"""

from telemetry_assets.analyses.energy import findings, section, tables
from telemetry_assets.analyses.energy.balance import Balance, compute_balance
from telemetry_assets.analyses.energy.meters import find_meters
from telemetry_assets.analyses.energy.warnings import unread_warnings
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError
from telemetry_assets.analyses.shared.machines import machine_series
from telemetry_assets.storage.experiment import Experiment


def compute(experiment: Experiment) -> Balance:
    series = machine_series(experiment)
    if (meters := find_meters(experiment, series)).height:
        return compute_balance(experiment, series, meters)
    if unread := next(unread_warnings(experiment, series), None):
        return Balance([unread])
    raise NotApplicableError(
        "Needs power or energy readings: RAPL, IPMI, Redfish, Kepler, Scaphandre, a GPU's power, or a "
        "column whose header states W, J or Wh."
    )


ANALYSIS = Analysis(
    name="energy",
    title="Energy balance",
    question="How much energy was used, and where did it go?",
    module=__name__,
    group="energy",
    reads=("signals", "signal_series", "entities", "raw_series", "spans", "trials", "files", "records"),
    settings=(
        *("energy.count", "energy.same_host", "energy.idle_watts", "energy.reported_joules"),
        *("energy.carbon_grams_per_kwh", "energy.shift_window", "energy.price_per_kwh", "energy.currency"),
        *("filter.start", "filter.end", "timezone"),
    ),
    tables=(tables.TOTALS, tables.RECONCILIATION, tables.JOBS, tables.JOB_PARTS, tables.PODS),
    checks=(tables.BALANCE, tables.METERS, tables.COVERAGE),
    compute=compute,
    frames=tables.frames,
    conclude=findings.conclude,
    section=section.section,
)
