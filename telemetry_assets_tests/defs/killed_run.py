"""Run an experiment's steps, and die without warning in the middle of one step's first write."""

import os
import signal
import sys

from telemetry_assets.pipeline.step import Job
from telemetry_assets.pipeline.steps import STEPS

from telemetry_assets.storage import files
from telemetry_assets.storage.home import Home

home, name, fatal = sys.argv[1:]
flush = os.fsync


def flush_or_die(descriptor):
    is_result = os.pread(descriptor, 4, 0) in (b"PAR1", b"<!do")
    if is_result and step.name == fatal and (fatal != "ingest" or os.pread(descriptor, 4, 0) == b"PAR1"):
        os.ftruncate(descriptor, 10)
        os.kill(os.getpid(), signal.SIGKILL)
    flush(descriptor)


files.os.fsync = flush_or_die
for step in STEPS:
    step.run(Job(Home(home), name))
