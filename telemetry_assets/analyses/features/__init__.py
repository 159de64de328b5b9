"""What does each thread, GPU and node look like, as one row of numbers?

A reading is stored on the entity that produced it, so a thread inherits those of its CPU, its node and
its GPUs here.
"""

import polars as pl

from telemetry_assets.analyses.features import inherit
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError, Whole
from telemetry_assets.analyses.shared.blocks import Text, rows
from telemetry_assets.analyses.shared.features import entity_features
from telemetry_assets.schemas.table import ENTITY, HOST, TRIAL, Column, Table, integer, number, text
from telemetry_assets.storage.experiment import Experiment

_STATISTICS = (
    "`<metric>_mean`, `_sd`, `_step_mean` and `_step_sd`, in the metric's unit: its mean and standard "
    "deviation, and those of its absolute change from one reading to the next."
)


def _table(kind: str, description: str, *columns: Column) -> Table:
    key = ("trial", "entity")
    return Table(f"{kind}_features", description, (TRIAL, ENTITY, HOST, *columns), key, _STATISTICS)


HWT_FEATURES = _table("hwt", "A row for each hardware thread, with its node's memory figures.")
LWP_FEATURES = _table(
    "lwp",
    "A row for each software thread, with the figures of its usual CPU, its node and its GPUs.",
    text("rank", "The MPI rank of its process."),
    text("role", "`main`, `openmp`, `other`, `monitor` (ZeroSum's own) or `short-lived` (many, added up)."),
    number("seconds", "The time for which it was observed."),
    integer("cpu", "The hardware thread on which it was most often seen."),
    number("cpu_share", "The share of its samples in which it was there, 0 to 1."),
)
GPU_FEATURES = _table("gpu", "A row for each GPU.")
NODE_FEATURES = _table("node", "A row for each node, with the mean figures of its GPUs.")
_TABLES = {
    "Hardware threads": HWT_FEATURES,
    "Software threads": LWP_FEATURES,
    "GPUs": GPU_FEATURES,
    "Nodes": NODE_FEATURES,
}


def run(experiment: Experiment) -> Whole:
    own = {
        kind: entity_features(experiment, experiment.find(kind=kind))
        for kind in ("hwt", "lwp", "gpu", "node")
    }
    if all(frame.is_empty() for frame in own.values()):
        raise NotApplicableError("It needs readings of threads, GPUs or nodes.")
    nodes = inherit.with_memory_shares(own["node"], experiment)
    hwts = inherit.from_node(own["hwt"], nodes, inherit.MEMORY)
    tables = {
        HWT_FEATURES.name: hwts,
        LWP_FEATURES.name: inherit.for_threads(own["lwp"], own["hwt"], nodes, own["gpu"], experiment),
        GPU_FEATURES.name: own["gpu"],
        NODE_FEATURES.name: inherit.with_gpu_means(nodes, own["gpu"]),
    }
    sizes = pl.DataFrame(
        {
            "kind": kind,
            "table": table.name,
            "rows": frame.height,
            "features": frame.width - len(table.columns),
        }
        for kind, table in _TABLES.items()
        if (frame := tables[table.name]).height
    )
    headers = {"kind": "Entities", "table": "Table", "rows": "Rows", "features": "Features"}
    introduction = Text(
        "Each entity's signals are summed up as one row, which the classifier and the clusters read. "
        "Query the tables with `telemetry sql`."
    )
    return Whole(tables, blocks=[introduction, rows("Feature tables", sizes, headers)])


ANALYSIS = Analysis(
    name="features",
    title="Features",
    question="What does each thread, GPU and node look like, as one row of numbers?",
    group="features",
    reads=("signals", "signal_series", "entities"),
    tables=tuple(_TABLES.values()),
    module=__name__,
    settings=(),
    compute=run,
    frames=lambda whole: whole.tables,
    conclude=Whole.conclusions,
    section=lambda whole: whole.blocks,
)
