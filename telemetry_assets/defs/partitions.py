"""One partition per experiment."""

import dagster as dg

PARTITIONS_NAME = "experiments"
EXPERIMENTS = dg.DynamicPartitionsDefinition(name=PARTITIONS_NAME)
PARTITION_TAG = "dagster/partition"

NO_PARTITION = (
    "This run names no single experiment, and assets and checks work on one at a time. Open the asset, press "
    "Materialize and choose an experiment: its checks run with it. For several, launch a backfill with one run each."
)
