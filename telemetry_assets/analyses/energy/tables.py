"""The tables and checks of the energy balance."""

from typing import TYPE_CHECKING

from telemetry_assets.analyses.shared.base import Outputs
from telemetry_assets.schemas.checks import Check
from telemetry_assets.schemas.table import (
    ENTITY,
    HOST,
    KIND,
    TRIAL,
    Table,
    flag,
    integer,
    moment,
    number,
    text,
)

if TYPE_CHECKING:
    from telemetry_assets.analyses.energy.balance import Balance

JOULES_PER_KWH = 3.6e6
# Meters of different makes disagree by about this much when both are right.
TOLERANCE = 0.02

_KWH = number("kwh", "The same in kilowatt-hours.")
_CARBON = number("carbon_grams", "Its CO₂e, where a factor or an intensity series covers all of it.")
_COST = number("cost", "Its price, where a price or a price series covers all of it.")
_CLUSTER = text("cluster", "The job's cluster, where the source names one.")
_JOB = text("job", "The job; null for the energy that no job accounts for.")

TOTALS = Table(
    "energy_totals",
    "Energy by entity and domain. Domains nest, so add only the rows that are `counted`.",
    (
        TRIAL,
        ENTITY,
        KIND,
        HOST,
        text(
            "domain", "What is metered, such as wall, package, dram or gpu, or an unknown meter's own name."
        ),
        number("joules", "The energy in the covered time; null if there is none, or the type is unclear."),
        _KWH,
        number(
            "coverage",
            "The share of the trial or the period asked for (for a pod, of its life) that the readings cover, 0 to 1.",
        ),
        flag("counted", "Whether the row adds to the total. No row does where the total is withheld."),
        text("note", "Why the row is not counted."),
        number("covered_seconds", "The time that the readings cover."),
        number("bridged_seconds", "The part of it that lies in short gaps, which are bridged."),
        number("mean_power_watts", "The mean over the covered time, or a lone reading."),
        number(
            "trial_watts",
            "Its part of the trial's mean power. A pod or service adds nothing outside its life.",
        ),
        number("idle_watts", "The power that flows even without work."),
        number("idle_joules", "The energy that this accounts for."),
        number("dynamic_joules", "The rest."),
        text(
            "idle_basis",
            "`exporter` or `setting`; `rest` for the lowest steady power of an entity that was seen idle; "
            "`floor` for that of one that was not, which is an upper bound.",
        ),
        _CARBON,
        _COST,
        flag("partial", "True on all rows where the counted ones add up to only a part of the energy."),
    ),
    key=("trial", "kind", "entity", "domain"),
)

RECONCILIATION = Table(
    "energy_reconciliation",
    "Each meter against the meters inside it, over the time that all of them cover.",
    (
        TRIAL,
        text("subject", "The machine; for an application's own figure, the job or trial."),
        text("whole", "The outer meter."),
        text("parts", "What lies inside it."),
        number("whole_joules", "The outer meter's energy."),
        number("parts_joules", "The parts' energy in the same time."),
        number("remainder_joules", "What the parts leave unexplained; negative where they exceed the whole."),
        number("remainder_percent", "The remainder as a share of the whole."),
        number("seconds", "The time compared."),
    ),
    key=("trial", "subject", "whole", "parts"),
)

JOBS = Table(
    "job_energy",
    "The counted energy by job. A trial's rows, the one without a job included, add up to its total.",
    (
        TRIAL,
        _CLUSTER,
        _JOB,
        text("name", "Its name."),
        integer("hosts", "The machines that it ran on."),
        moment("start", "When it began."),
        moment("stop", "When it ended."),
        number("joules", "Its share of its machines' energy; null without a meter or a needed time zone."),
        _KWH,
        number("coverage", "The share of its machine-time that meters cover, 0 to 1."),
        flag("shared", "Whether one of its machines had another job, or a GPU that it did not hold."),
        number("reported_joules", "The scheduler's or the application's own figure."),
        _CARBON,
        _COST,
        moment("greenest_start", "The start within `energy.shift_window` with the lowest carbon intensity."),
        number("carbon_saving_grams", "What starting then would save."),
    ),
    key=("trial", "job", "cluster"),
)

JOB_PARTS = Table(
    "job_energy_parts",
    "`job_energy` by attempt, machine and calendar month, which `telemetry usage` adds up.",
    (
        TRIAL,
        HOST,
        _CLUSTER,
        _JOB,
        moment("job_start", "When the attempt began."),
        moment("start", "The start of the part: of the attempt, the month or the meters, whichever is last."),
        moment("stop", "Its end."),
        number("covered_seconds", "The time in it that meters cover."),
        number("joules", "The energy."),
        _CARBON,
        _COST,
    ),
)

PODS = Table(
    "pod_energy",
    "The counted energy by pod. A machine's rows, the one without a pod included, add up to its total.",
    (
        TRIAL,
        HOST,
        text("pod", "The pod; null for the energy that no pod accounts for."),
        text("namespace", "Its namespace, where its series name one."),
        moment("start", "Its first reading, or the machine's."),
        moment("stop", "The last."),
        number("joules", "Its share."),
        _KWH,
        _CARBON,
        _COST,
        text("basis", "`exporter`, or what divides the meters: `cpu`, `gpu` allocation or `requests`."),
    ),
    key=("trial", "host", "pod"),
)

BALANCE = Check(
    "energy_balance",
    TOTALS.name,
    "The parts inside a meter add up to no more than 2% above it.",
    "Check both meters' units and host names, and that no part appears under two names. "
    "The figures are in `energy_reconciliation`.",
)
METERS = Check(
    "energy_meters",
    TOTALS.name,
    "Every power or energy series has a known unit, type and place, and plausible values.",
    "Add the setting that the detail names to experiment.toml.",
)
COVERAGE = Check(
    "energy_coverage",
    TOTALS.name,
    "The counted meters cover at least 90% of the machines' time, and no file is missing.",
    "Supply the missing readings, or narrow the experiment with `filter`. "
    "`grid.staleness` sets the longest gap that is bridged.",
)


def frames(balance: "Balance") -> Outputs:
    parts = balance.jobs["parts"].explode().drop_nulls() if "parts" in balance.jobs else None
    return {
        JOB_PARTS.name: JOB_PARTS.empty() if parts is None else parts.struct.unnest(),
        TOTALS.name: balance.totals,
        RECONCILIATION.name: balance.reconciliation,
        JOBS.name: balance.jobs,
        PODS.name: balance.pods,
    }
