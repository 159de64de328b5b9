"""Run a command, and die without warning halfway through the first write into a folder of the given name."""

import os
import signal
import sys
from pathlib import Path

from telemetry_assets.cli import main

fatal, *arguments = sys.argv[1:]
flush = os.fsync


def flush_or_die(descriptor):
    is_result = os.pread(descriptor, 4, 0) in (b"PAR1", b"<!do")
    if is_result and fatal in Path(f"/proc/self/fd/{descriptor}").readlink().parts:
        os.ftruncate(descriptor, 10)
        os.kill(os.getpid(), signal.SIGKILL)
    flush(descriptor)


os.fsync = flush_or_die
main(arguments)
