"""A small cluster as node_exporter, IPMI and Slurm record it, with a known power law, regimes and jobs."""

import gzip
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from telemetry_assets.errors import UsageError

START = int(datetime(2025, 3, 3, 15, tzinfo=UTC).timestamp())
THREADS = 4
MEMORY_BYTES = 64 * 2**30
RAPL_RANGE_JOULES = 262_143.328850

PACKAGE_IDLE_WATTS, WATTS_PER_CPU_PERCENT = 40.0, 1.5
DRAM_IDLE_WATTS, WATTS_PER_MEMORY_PERCENT = 8.0, 0.2
BOARD_WATTS, WATTS_PER_DISK_PERCENT = 55.0, 0.25
_NOISE_WATTS = 1.5
_HOG_PERCENT, _LEAK_PERCENT = 50, 30
_JOB_MINUTES, _PAUSE_MINUTES = (35, 70), (20, 40)

Floats = NDArray[np.float64]


class Load(NamedTuple):
    """Percent of the CPU, of the memory and of the disk's time, and bytes per second on the network."""

    cpu: float
    memory: float
    disk: float
    network: float


IDLE = Load(1, 10, 0.3, 20e3)
WORK = {
    "CPU-bound": Load(88, 22, 2, 200e3),
    "memory-heavy": Load(45, 85, 3, 200e3),
    "I/O-bound": Load(14, 18, 88, 300e3),
    "network-bound": Load(20, 16, 4, 110e6),
}
_JOB_NAMES = dict(zip(WORK, ("solve", "assemble", "checkpoint", "transfer"), strict=True))


class Job(NamedTuple):
    """It runs from interval `first` up to `last`."""

    id: str
    regime: str
    hosts: list[str]
    first: int
    last: int


@dataclass
class Truth:
    """`joules` is by domain. `regimes` has each host's (start, stop, label), in seconds since 1970.

    `incident` is the host that has the planted fault, and when that begins.
    """

    joules: dict[str, float] = field(default_factory=dict)
    job_joules: dict[str, float] = field(default_factory=dict)
    regimes: dict[str, list[tuple[int, int, str]]] = field(default_factory=dict)
    incident: tuple[str, int] | None = None


def write(
    folder: Path,
    *,
    seed: Annotated[int, "Seed of the random numbers."] = 0,
    hosts: Annotated[int, "Machines. Jobs run on two at a time."] = 4,
    hours: Annotated[float, "Length of the recording."] = 8.0,
    step: Annotated[int, "Seconds between scrapes, 1 to 300."] = 30,
    power_law: Annotated[bool, "Let power follow the load; without it, power is noise."] = True,
    incident: Annotated[
        Literal["none", "hog", "leak"],
        "Plant a stray process on the last host, which takes CPU or leaks memory.",
    ] = "none",
) -> Truth:
    """A cluster with RAPL and IPMI meters, a planted power law, five kinds of regime and Slurm jobs."""
    if hosts < 1 or seed < 0 or not 1 <= step <= 300 or not 2 * step <= hours * 3600 < 1e9:
        raise UsageError(
            "--hosts must be at least 1, --seed at least 0, --step 1 to 300 and --hours two steps or more."
        )
    random = np.random.default_rng(seed)
    names = [f"node{number:02}" for number in range(1, hosts + 1)]
    times = START + step * np.arange(int(hours * 3600 / step) + 1)
    jobs = _schedule(random, names, len(times) - 1, step)
    truth = Truth(dict.fromkeys(("platform", "package", "dram"), 0.0), {job.id: 0.0 for job in jobs})
    series = []
    for host in names:
        own = [job for job in jobs if host in job.hosts]
        labels = np.full(len(times) - 1, "idle", dtype=object)
        for job in own:
            labels[job.first : job.last] = job.regime
        load = _load(random, labels)
        if incident != "none" and host == names[-1]:
            truth.incident = host, int(times[_plant(incident, load, labels)])
        watts = _power(random, load if power_law else np.tile(np.array(IDLE)[:, None], len(labels)))
        series += _scrapes(random, host, times, load, watts)
        for domain, power in watts.items():
            truth.joules[domain] += float(power.sum() * step)
        for job in own:
            truth.job_joules[job.id] += float(watts["platform"][job.first : job.last].sum() * step)
        cuts = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1), len(labels)]
        truth.regimes[host] = [(int(times[a]), int(times[b]), labels[a]) for a, b in pairwise(cuts)]

    folder.mkdir(parents=True, exist_ok=True)
    reply = {"status": "success", "data": {"resultType": "matrix", "result": series}}
    (folder / "metrics.json.gz").write_bytes(
        gzip.compress(json.dumps(reply).encode(), compresslevel=1, mtime=0)
    )
    if jobs:
        (folder / "sacct.txt").write_text(_sacct(jobs, times))
    (folder / "carbon.csv").write_text(_intensity(int(times[-1])))
    settings = 'simulated = true\ntimezone = "UTC"\n\n[energy]\nprice_per_kwh = 0.25\ncurrency = "EUR"\n'
    (folder / "experiment.toml").write_text(settings)
    return truth


def _schedule(random: np.random.Generator, hosts: list[str], intervals: int, step: int) -> list[Job]:
    """Each pair of hosts takes the kinds of work in turn, with a pause before each job."""
    jobs: list[Job] = []
    for pair in range(0, len(hosts), 2):
        last = 0
        while True:
            first = last + round(random.uniform(*_PAUSE_MINUTES) * 60 / step)
            last = first + round(random.uniform(*_JOB_MINUTES) * 60 / step)
            if last > intervals - _PAUSE_MINUTES[0] * 60 / step:
                break
            regime = list(WORK)[len(jobs) % len(WORK)]
            jobs.append(Job(str(4100 + len(jobs)), regime, hosts[pair : pair + 2], first, last))
    return jobs


def _load(random: np.random.Generator, labels: NDArray[np.object_]) -> Floats:
    """One row per field of `Load`, and one column per interval."""
    levels = np.array([WORK.get(label, IDLE) for label in labels]).T
    spread = np.array(Load(cpu=0.05, memory=0.01, disk=0.05, network=0.05))[:, None]
    load = levels * (1 + spread * random.standard_normal(levels.shape))
    return load.clip(0, np.array(Load(100, 100, 100, np.inf))[:, None])


def _plant(incident: str, load: Floats, labels: NDArray[np.object_]) -> int:
    """Add a stray process from the middle of the last pause that begins by half-time. Return its first interval."""
    cuts = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1), len(labels)]
    first = [(a + b) // 2 for a, b in pairwise(cuts) if labels[a] == "idle" and a <= len(labels) / 2][-1]
    cpu, memory, *_ = load
    if incident == "hog":
        cpu[first : first + len(labels) // 8] += _HOG_PERCENT
    else:
        memory[first:] += np.linspace(0, _LEAK_PERCENT, len(labels) - first)
    load[:2] = load[:2].clip(max=100)
    return int(first)


def _power(random: np.random.Generator, load: Floats) -> dict[str, Floats]:
    cpu, memory, disk, _ = load
    noise = random.normal(0, _NOISE_WATTS, (3, len(cpu)))
    package = PACKAGE_IDLE_WATTS + WATTS_PER_CPU_PERCENT * cpu + noise[0]
    dram = DRAM_IDLE_WATTS + WATTS_PER_MEMORY_PERCENT * (memory - IDLE.memory) + noise[1] / 5
    board = BOARD_WATTS + WATTS_PER_DISK_PERCENT * disk + noise[2]
    return {"platform": package + dram + board, "package": package, "dram": dram}


def _scrapes(
    random: np.random.Generator, host: str, times: NDArray[np.int64], load: Floats, watts: dict[str, Floats]
) -> list[dict[str, object]]:
    cpu, memory, disk, network = load
    step = int(times[1] - times[0])

    def series(name: str, values: Floats, port: int = 9100, **labels: str) -> dict[str, object]:
        points = [
            [time, f"{value:.12g}"] for time, value in zip(times.tolist(), values.tolist(), strict=True)
        ]
        return {"metric": {"__name__": name, "instance": f"{host}:{port}", **labels}, "values": points}

    def total(rate: Floats) -> Floats:
        return 1000 + np.concatenate([[0], np.cumsum(rate * step)])

    def level(means: Floats) -> Floats:
        return np.concatenate([means[:1], means])

    def jitter(share: float) -> Floats:
        return random.uniform(1 - share, 1 + share, len(cpu))

    waiting = (100 - cpu) * disk / 200
    kernel = 0.1 * cpu * jitter(0.8)
    modes = {"user": cpu - kernel, "system": kernel, "iowait": waiting, "idle": 100 - cpu - waiting}
    runnable = THREADS * cpu / 100
    return [
        series("ipmi_dcmi_power_consumption_watts", level(watts["platform"]).round(), 9290),
        *(
            series(f"node_rapl_{zone}_joules_total", total(watts[zone]) % RAPL_RANGE_JOULES, index="0")
            for zone in ("package", "dram")
        ),
        *(
            series("node_cpu_seconds_total", total(share / 100), cpu=str(thread), mode=mode)
            for thread in range(THREADS)
            for mode, share in modes.items()
        ),
        series("node_load1", level((runnable + disk / 60) * jitter(0.15)).round(2)),
        series("node_procs_running", level(1.0 + random.poisson(runnable))),
        series("node_memory_MemTotal_bytes", np.full(len(times), float(MEMORY_BYTES))),
        series("node_memory_MemAvailable_bytes", level(MEMORY_BYTES * (1 - memory / 100)).round()),
        series("node_disk_io_time_seconds_total", total(disk / 100), device="sda"),
        series("node_disk_read_bytes_total", total(1e6 * disk * jitter(0.5)).round(), device="sda"),
        series("node_disk_written_bytes_total", total(4e6 * disk * jitter(0.2)).round(), device="sda"),
        series("node_network_receive_bytes_total", total(network).round(), device="eth0"),
        series(
            "node_network_transmit_bytes_total", total(0.05 * network * jitter(0.3)).round(), device="eth0"
        ),
    ]


def _timestamp(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}"


def _sacct(jobs: list[Job], times: NDArray[np.int64]) -> str:
    lines = ["JobID|JobName|NodeList|AllocCPUS|Start|End|State"]
    for job in jobs:
        numbers = "-".join(host.removeprefix("node") for host in job.hosts)
        nodes = f"node[{numbers}]" if len(job.hosts) > 1 else job.hosts[0]
        period = f"{_timestamp(times[job.first])}|{_timestamp(times[job.last])}"
        lines.append(
            f"{job.id}|{_JOB_NAMES[job.regime]}|{nodes}|{THREADS * len(job.hosts)}|{period}|COMPLETED"
        )
    return "\n".join(lines) + "\n"


def _intensity(stop: int) -> str:
    """A grid with much solar power: cleanest at noon. It reaches a day past the recording on both sides."""
    hours = np.arange(START - 86_400, stop + 86_400, 3600)
    grams = 300 + 140 * np.cos(2 * np.pi * (hours % 86_400) / 86_400)
    rows = (f"{_timestamp(hour)}Z,{value:.0f}\n" for hour, value in zip(hours.tolist(), grams, strict=True))
    return "time,carbon intensity [g/kWh]\n" + "".join(rows)
