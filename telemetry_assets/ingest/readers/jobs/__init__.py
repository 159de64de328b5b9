"""Batch accounting: Slurm, Torque and PBS, ClusterCockpit, and any table of jobs."""

from telemetry_assets.ingest.readers.jobs import clustercockpit, pbs, sacct_json, sacct_text, tables

READERS = (*sacct_text.READERS, *sacct_json.READERS, *pbs.READERS, *clustercockpit.READERS, *tables.READERS)
