"""The analyses, in the order that they run and appear in a report."""

from importlib import import_module

from telemetry_assets.analyses.shared.base import Analysis, marking_partial

# Each exports `ANALYSIS`, and may read the tables of those before it.
_MODULES = (
    "render",
    "energy",
    "drivers",
    "regimes",
    "efficiency",
    "fleet",
    "pods",
    "features",
    "workloads",
    "clusters",
    "profile",
)

ANALYSES: tuple[Analysis, ...] = tuple(
    marking_partial(import_module(f"{__package__}.{name}").ANALYSIS) for name in _MODULES
)
