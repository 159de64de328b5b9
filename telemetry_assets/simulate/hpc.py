"""A multi-node GPU job as ZeroSum writes it, with three planted thread roles and two hot nodes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from telemetry_assets.errors import UsageError

HEADER = '"hostname","rank","shmrank","step","resource","type","index","name","value"\n'
HOT_NODES = 2
HOT_POWER_FACTOR = 1.2
HOT_EXTRA_CELSIUS = 16
MEMORY_KB = 527_000_000
VRAM_BYTES = 206_141_652_992
Series = Mapping[str, Any]


class Role(NamedTuple):
    """Shares of a CPU, events per second, and the share of samples in each state but sleep."""

    user: float
    system: float
    faults: float
    waits: float
    forced: float
    state: str
    in_state: float


ROLES = {
    "compute": Role(0.96, 0.01, 20, 0.5, 4, "R", 1.0),
    "communication": Role(0.30, 0.22, 300, 2500, 1, "R", 0.55),
    "output": Role(0.02, 0.10, 6000, 300, 0.3, "D", 0.6),
}
MONITOR = Role(0.001, 0.001, 0.1, 0.1, 0.1, "R", 1.0)


@dataclass
class Truth:
    """`roles` is by thread entity. `joules` is what the nodes' own meters counted."""

    hot_nodes: list[str]
    roles: dict[str, str] = field(default_factory=dict)
    joules: float = 0
    gpu_joules: float = 0


def write(
    folder: Path,
    *,
    seed: Annotated[int, "Seed of the random numbers."] = 0,
    hosts: Annotated[int, "Nodes in the job, at least 3."] = 12,
    ranks: Annotated[int, "MPI ranks per node, each with one GPU."] = 2,
    threads: Annotated[int, "Threads per rank, at least 3."] = 42,
    steps: Annotated[int, "Samples, at least 2."] = 24,
    period: Annotated[int, "Seconds between samples, which the files do not state."] = 10,
    hot: Annotated[bool, "Plant two nodes that draw more power and run hotter."] = True,
) -> Truth:
    """A multi-node job with GPUs and Cray power counters, in ZeroSum's format."""
    if hosts < 3 or threads < 3 or steps < 2 or min(ranks, period) < 1:
        raise UsageError("The job needs at least 3 hosts, 1 rank, 3 threads, 2 steps and a period of 1 s.")
    random = np.random.default_rng(seed)
    names = [f"node{number:04}" for number in range(hosts)]
    truth = Truth(sorted(random.choice(names, HOT_NODES, replace=False).tolist()) if hot else [])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "experiment.toml").write_text("simulated = true\n")
    # The solver leaves the GPUs for a step in every six, to exchange boundaries.
    activity = np.where(np.arange(steps + 1) % 6 == 5, 0.25, 0.9)
    for number, host in enumerate(names):
        is_hot = host in truth.hot_nodes
        gpus = [_gpu(random, activity, is_hot) for _ in range(ranks)]
        node = _node(random, gpus, period, is_hot)
        truth.joules += float(node["cray_pm energy (J)"].sum())
        truth.gpu_joules += sum(float(np.trapezoid(gpu["Power Average (W)"][1:], dx=period)) for gpu in gpus)
        for local, gpu in enumerate(gpus):
            rank = number * ranks + local
            roles = ["communication", *["output"] * max(1, threads // 7)]
            roles += ["compute"] * (threads - len(roles))
            pid = 10_000 + (threads + 1) * local
            truth.roles |= {f"{host}/{pid + n + (n > 0)}": role for n, role in enumerate(roles)}
            rows = [*_node_rows(node), *_gpu_rows(gpu, local)]
            rows += _thread_rows(random, roles, pid, local * threads, steps, period)
            text = "".join(f'"{host}",{rank},{local},{row}\n' for row in rows)
            (folder / f"zs.data.{rank}.csv").write_text(HEADER + text)
    return truth


def _gpu(random: np.random.Generator, activity: NDArray[np.float64], is_hot: bool) -> Series:
    busy = (activity + random.normal(0, 0.03, activity.size)).clip(0, 1)
    watts = (140 + 480 * busy + random.normal(0, 6, busy.size)) * random.normal(1, 0.01)
    return {
        "Clock Frequency, GLX (MHz)": (800 + 1300 * busy).astype(int),
        "Clock Frequency, SOC (MHz)": np.full(busy.size, 1090),
        "Device Busy %": (100 * busy).astype(int),
        "Memory Busy %": (45 * busy).astype(int),
        "Power Average (W)": (watts * (HOT_POWER_FACTOR if is_hot else 1)).round(),
        "Temperature (C)": (38 + 22 * busy + random.normal(0, 0.7) + HOT_EXTRA_CELSIUS * is_hot).round(),
        "Total GTT Bytes": np.full(busy.size, MEMORY_KB * 512),
        "Total VRAM Bytes": np.full(busy.size, VRAM_BYTES),
        "Used GTT Bytes": random.normal(11.6e6, 1e4, busy.size).astype(int),
        "Used VRAM Bytes": random.normal(0.6 * VRAM_BYTES, 2e8, busy.size).astype(int),
    }


def _node(random: np.random.Generator, gpus: list[Series], period: int, is_hot: bool) -> Series:
    samples = len(gpus[0]["Device Busy %"])
    watts = {f"accel{number}_": gpu["Power Average (W)"] for number, gpu in enumerate(gpus)}
    watts["cpu_"] = random.normal(210, 4, samples) * (HOT_POWER_FACTOR if is_hot else 1)
    watts["memory_"] = random.normal(80, 2, samples)
    watts[""] = sum(watts.values()) + random.normal(150, 3, samples)
    available = random.normal(0.62 * MEMORY_KB, 4e5, samples).astype(int)
    node = {
        "MemAvailable kB": available,
        "MemFree kB": available - 30_000_000,
        "MemTotal kB": [MEMORY_KB] * samples,
    }
    for counter, power in watts.items():
        node[f"cray_pm {counter}power (W)"] = power.round().astype(int)
        node[f"cray_pm {counter}energy (J)"] = (power * period * (np.arange(samples) > 0)).round().astype(int)
    celsius = random.normal(52, 0.8, samples) + random.normal(0, 0.7) + HOT_EXTRA_CELSIUS * is_hot
    return node | {"cray_pm cpu0_temp (C)": celsius.round().astype(int), "cray_pm valid": [1] * samples}


def _rows(steps: list[int], resource: str, kind: str, index: int, series: Series) -> Iterator[str]:
    columns = {name: np.asarray(values).tolist() for name, values in series.items()}
    for sample, step in enumerate(steps):
        for name, values in columns.items():
            yield f'{step},"{resource}","{kind}","{index}","{name}","{values[sample]}"'


def _node_rows(node: Series) -> Iterator[str]:
    """With the step numbers that builds since January 2025 give a node: 0, 1, 1, 2, 2, ..."""
    yield from _rows([(n + 1) // 2 for n in range(len(node["MemTotal kB"]))], "Node", "Property", 0, node)
    yield from _rows([0], "Node", "Property", 0, {"OMP_PLACES": ["cores"], "SLURM_JOB_NAME": ["solver"]})


def _gpu_rows(gpu: Series, local: int) -> Iterator[str]:
    """Each rank sees its own GPU as number 0."""
    properties = {"Bus ID": [f"0000:{0xC1 + local:02x}:00.0"], "Name": ["AMD Instinct MI300X"]}
    yield from _rows([0], "GPU", "Property", 0, properties)
    after_start = {name: values[1:] for name, values in gpu.items()}
    yield from _rows(list(range(1, len(gpu["Device Busy %"]))), "GPU", " Metric", 0, after_start)


def _thread_rows(
    random: np.random.Generator, roles: list[str], pid: int, first_cpu: int, steps: int, period: int
) -> Iterator[str]:
    """Every thread has a CPU to itself. Its first step is its type: 1 main, 2 ZeroSum's, 4 OpenMP, 8 other."""
    later = list(range(2, steps + 1))
    threads = [_thread(random, ROLES[role], first_cpu + n, steps, period) for n, role in enumerate(roles)]
    for number, thread in enumerate(threads):
        user, system = (np.diff(thread[name]) // period for name in ("utime", "stime"))
        iowait = (100 - user - system) * (thread["state"][1:] == "D") * 4 // 5
        shares = {"idle": 100 - user - system - iowait, "iowait": iowait, "system": system, "user": user}
        yield from _rows(later, "HWT", "Metric", first_cpu + number, shares)
    yield from _rows([1, *later], "LWP", "Metric", pid, threads[0])
    yield from _rows(
        [2, *later], "LWP", "Metric", pid + 1, _thread(random, MONITOR, first_cpu, steps, period)
    )
    for number, (role, thread) in enumerate(zip(roles[1:], threads[1:], strict=True), start=2):
        yield from _rows([4 if role == "compute" else 8, *later], "LWP", "Metric", pid + number, thread)


def _thread(random: np.random.Generator, role: Role, cpu: int, steps: int, period: int) -> Series:
    def total(rate: float, spread: float) -> NDArray[np.int64]:
        increases = rate * period * random.uniform(1 - spread, 1 + spread, steps)
        return (np.cumsum(increases) - increases[0]).astype(np.int64)

    return {
        "majflt": np.zeros(steps, int),
        "minflt": total(role.faults, 0.3),
        "nonvoluntary_ctxt_switches": total(role.forced, 0.3),
        "processor": np.full(steps, cpu),
        "state": np.where(random.random(steps) < role.in_state, role.state, "S"),
        "stime": total(100 * role.system, 0.2),
        "utime": total(100 * role.user, 0.025),
        "voluntary_ctxt_switches": total(role.waits, 0.3),
    }
