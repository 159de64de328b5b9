"""What `telemetry record` costs while it samples: its own CPU time, as a share of one core."""

import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.harness import BenchmarkError, Row, telemetry
from telemetry_assets.words import figure

TARGET_PERCENT = 2
SECONDS = 30
THREADS = 32
SLEEPERS = f"""
import sys, threading, time
for _ in range({THREADS - 1}):
    threading.Thread(target=time.sleep, args=(1e6,), daemon=True).start()
print("started", flush=True)
sys.stdin.read()
"""


def measure(folder: Path, scale: float) -> list[Row]:
    """Sample at 1 s. Start-up and the analysis afterwards are left out: the command does not run then."""
    command = telemetry(folder / "record", "record", "--no-run", "--", sys.executable, "-c", SLEEPERS)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([str(word) for word in command], **pipes) as recorder:  # type: ignore[call-overload]
        if not recorder.stdout.readline():
            raise BenchmarkError("telemetry record did not start its command.")
        process, seconds = psutil.Process(recorder.pid), max(3, round(SECONDS * scale))
        time.sleep(1.5)
        before = sum(process.cpu_times()[:2])
        time.sleep(seconds)
        percent = 100 * (sum(process.cpu_times()[:2]) - before) / seconds
    cost = f"{figure(percent, 2)}% of a core"
    work = f"Record {THREADS} threads at 1 s for {seconds} s"
    return [Row(work, cost, "none", cost, f"under {TARGET_PERCENT}%", percent < TARGET_PERCENT)]
