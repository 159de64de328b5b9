"""One partition per experiment."""

import dagster as dg

PARTITIONS_NAME = "experiments"
EXPERIMENTS = dg.DynamicPartitionsDefinition(name=PARTITIONS_NAME)
PARTITION_TAG = "dagster/partition"
