"""Which setting should a server run with, and what would a replica count that was not measured do?

It assumes that the trials of a workload differ only as their labels say: the same machine, and the same
kind of load.
"""

from telemetry_assets.analyses.pods import findings, section, tables, work
from telemetry_assets.analyses.shared.base import Analysis

ANALYSIS = Analysis(
    name="pods",
    title="Pods and sweeps",
    question="Which setting serves best, and what would another replica count do?",
    module=__name__,
    group="pods",
    reads=("signals", "signal_series", "entities", "trials"),
    settings=(
        *("pods", "fleet.gpu_model", "fleet.gpu_models"),
        *("energy.price_per_kwh", "energy.currency", "billing.price_per_gpu_hour"),
    ),
    tables=(tables.POD_FEATURES, tables.POD_SUMMARY, tables.POD_SCALING, tables.SWEEP_POINTS),
    compute=work.compute,
    frames=tables.frames,
    conclude=findings.conclude,
    section=section.section,
)
