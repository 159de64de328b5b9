"""What does each thread, GPU and node look like, as one row of numbers?

A reading is stored on the entity that produced it, so a thread inherits those of its CPU, its node and
its GPUs here.
"""

import polars as pl

from telemetry_assets.analyses.features import inherit
from telemetry_assets.analyses.features.section import section
from telemetry_assets.analyses.features.tables import (
    GPU_FEATURES,
    HWT_FEATURES,
    LWP_FEATURES,
    NODE_FEATURES,
    TABLES,
)
from telemetry_assets.analyses.shared.base import Analysis, NotApplicableError, Outputs, Stage
from telemetry_assets.analyses.shared.features import entity_features
from telemetry_assets.storage.experiment import Experiment

_HARDWARE = (HWT_FEATURES, GPU_FEATURES, NODE_FEATURES)


def hardware_features(experiment: Experiment) -> Outputs:
    hwts, gpus, nodes = (entity_features(experiment, kind) for kind in ("hwt", "gpu", "node"))
    nodes = inherit.with_memory_shares(nodes, experiment)
    return {
        HWT_FEATURES.name: inherit.from_node(hwts, nodes, inherit.MEMORY),
        GPU_FEATURES.name: gpus,
        NODE_FEATURES.name: inherit.with_gpu_means(nodes, gpus),
    }


def thread_features(experiment: Experiment) -> Outputs:
    hwts, gpus, nodes = (experiment.table(table.name) for table in _HARDWARE)
    threads = entity_features(experiment, "lwp")
    return {LWP_FEATURES.name: inherit.for_threads(threads, hwts, nodes, gpus, experiment)}


def compute(experiment: Experiment) -> pl.DataFrame:
    """The size of each stored table that has rows."""
    sizes = [
        (kind, table.name, frame.height, frame.width - len(table.columns))
        for kind, table in TABLES.items()
        if (frame := experiment.table(table.name)).height
    ]
    if not sizes:
        raise NotApplicableError("It needs readings of threads, GPUs or nodes.")
    return pl.DataFrame(sizes, schema=["entities", "table", "rows", "features"], orient="row")


ANALYSIS = Analysis(
    name="features",
    title="Features",
    question="What does each thread, GPU and node look like, as one row of numbers?",
    module=__name__,
    group="features",
    reads=tuple(table.name for table in TABLES.values()),
    stages=(
        Stage(
            name="hardware_features",
            description="Summarizes each hardware thread, GPU and node as one row.",
            group="features",
            reads=("signals", "signal_series"),
            outputs=_HARDWARE,
            compute=hardware_features,
        ),
        Stage(
            name="thread_features",
            description="Summarizes each software thread, and adds the features of its CPU, node and GPUs.",
            group="features",
            reads=("signals", "signal_series", "entities", *(table.name for table in _HARDWARE)),
            outputs=(LWP_FEATURES,),
            compute=thread_features,
        ),
    ),
    compute=compute,
    section=section,
)
