"""Small logs with a planted answer, built apart from the product's own simulator."""

import heapq
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from telemetry_assets.analyses.render.log import read_log
from telemetry_assets.schemas.tables import RECORDS

START = datetime(2025, 1, 6, 12, tzinfo=UTC)


def at(seconds):
    return START + timedelta(milliseconds=round(seconds * 1000))


def host_name(number):
    return f"box{number:03d}"


def farm(work, hosts=24, pace=None, assigned=None, jobs=None, delay=None, gap=1.0, seed=0):
    """Rows of (host, job, task, phase, start, stop) for tasks that `fetch`, `solve` and `store`.

    `work` is each task's time in `solve`. Hosts pull tasks in order, unless they are `assigned`. `delay`
    gives the extra seconds of a phase from its name, host and start.
    """
    random = np.random.default_rng(seed)
    pace = np.ones(hosts) if pace is None else pace
    free = [(random.uniform(0, 2), host) for host in range(hosts)]
    if assigned is None:
        heapq.heapify(free)
    rows = []
    for task, seconds in enumerate(work):
        now, host = heapq.heappop(free) if assigned is None else free[assigned[task]]
        for phase, usual in (("fetch", 0.5), ("solve", seconds * pace[host]), ("store", 1.0)):
            length = usual * random.lognormal(0, 0.02) + (delay(phase, host, now) if delay else 0)
            job = "job" if jobs is None else jobs[task]
            rows.append((host_name(host), job, f"t{task}", phase, now, now + length))
            now += length
        if assigned is None:
            heapq.heappush(free, (now + gap, host))
        else:
            free[host] = (now + gap, host)
    return rows


def shuffled_tiles(side, seed=0):
    return np.divmod(np.random.default_rng(seed).permutation(side * side), side)


def landscape(x, y):
    return 30 * np.exp(0.25 * np.sin(x / 5) + 0.25 * np.cos(y / 7))


def log_of(rows, tiles=None):
    """The analysis's view of some rows, with no file in between."""
    spans = pl.DataFrame(
        [
            ("main", host, job, task, phase, at(start), at(stop))
            for host, job, task, phase, start, stop in rows
        ],
        schema=["trial", "host", "job", "task", "name", "start", "stop"],
        schema_overrides={"job": pl.String, "task": pl.String},
        orient="row",
    )
    places = zip(*tiles, strict=True) if tiles else ()
    records = RECORDS.from_rows(
        {"trial": "main", "name": f"t{task}", "fields": json.dumps({"x": int(x), "y": int(y), "level": 1})}
        for task, (x, y) in enumerate(places)
    )
    return read_log(spans, records)


def write_log(folder, rows):
    folder.mkdir(parents=True, exist_ok=True)
    lines = [
        f"{at(moment).isoformat(timespec='milliseconds')},{host},{phase},{edge},{job},{task}"
        for host, job, task, phase, start, stop in rows
        for edge, moment in (("START", start), ("STOP", stop))
        if moment is not None
    ]
    header = "timestamp,hostname,eventName,eventType,jobId,taskId"
    (folder / "log.csv").write_text("\n".join([header, *lines, ""]))
    return folder


def write_gpus(folder, readings):
    """`readings` are (seconds, host, GPU, watts, utilization)."""
    lines = [
        f"{at(moment).isoformat(timespec='milliseconds')},{host},07{gpu},GPU-{host}-{gpu},{watts},40,{busy},{busy / 2}"
        for moment, host, gpu, watts, busy in readings
    ]
    header = "timestamp,hostname,gpuSerial,gpuUUID,powerDrawWatt,gpuTempC,gpuUtilPerc,gpuMemUtilPerc"
    (folder / "gpu.csv").write_text("\n".join([header, *lines, ""]))
    return folder
