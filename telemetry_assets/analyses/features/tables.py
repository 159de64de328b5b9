"""The feature tables."""

from telemetry_assets.schemas.table import ENTITY, HOST, TRIAL, Column, Table, integer, number, text

_STATISTICS = (
    "`<metric>_mean`, `_sd`, `_step_mean` and `_step_sd`, in the metric's unit: its mean and standard "
    "deviation, and those of its absolute change from one reading to the next."
)


def _table(kind: str, description: str, *columns: Column) -> Table:
    key = ("trial", "entity")
    return Table(f"{kind}_features", description, (TRIAL, ENTITY, HOST, *columns), key, _STATISTICS)


HWT_FEATURES = _table("hwt", "One row per hardware thread, with its node's memory figures.")
LWP_FEATURES = _table(
    "lwp",
    "One row per software thread, with the figures of its usual CPU, its node and its GPUs.",
    text("rank", "The MPI rank of its process."),
    text("role", "`main`, `openmp`, `other`, `monitor` (ZeroSum's own) or `short-lived` (many, added up)."),
    number("seconds", "The time for which it was observed."),
    integer("cpu", "The hardware thread on which it was most often seen."),
    number("cpu_share", "The share of its samples in which it was there, 0 to 1."),
)
GPU_FEATURES = _table("gpu", "One row per GPU.")
NODE_FEATURES = _table("node", "One row per node, with the mean figures of its GPUs.")
TABLES = {
    "Hardware threads": HWT_FEATURES,
    "Software threads": LWP_FEATURES,
    "GPUs": GPU_FEATURES,
    "Nodes": NODE_FEATURES,
}
