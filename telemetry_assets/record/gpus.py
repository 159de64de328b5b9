"""Readings of the node's NVIDIA GPUs, through the driver's NVML library. Without the driver there are none."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any

import psutil
import pynvml  # type: ignore[import-untyped]

POWER = "Power (W)"
_GIB = 2**30
# A row's name, as ZeroSum or else nvidia-smi has it, and how to read it from a device.
_PROPERTIES: dict[str, Callable[[Any], Any]] = {
    "Name": lambda gpu: pynvml.nvmlDeviceGetName(gpu),
    "UUID": lambda gpu: pynvml.nvmlDeviceGetUUID(gpu),
    "Bus ID": lambda gpu: pynvml.nvmlDeviceGetPciInfo(gpu).busId,
}
_METRICS: dict[str, Callable[[Any], Any]] = {
    "Utilization %": lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
    "Memory Utilization %": lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).memory,
    POWER: lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
    "Temperature (C)": lambda gpu: pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU),
    "Memory Used (GB)": lambda gpu: round(pynvml.nvmlDeviceGetMemoryInfo(gpu).used / _GIB, 4),
    "Memory Total (GB)": lambda gpu: round(pynvml.nvmlDeviceGetMemoryInfo(gpu).total / _GIB, 4),
    "enforced.power.limit": lambda gpu: pynvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000,
    # Drivers before 535 know only this older name of the clock event reasons.
    "clocks_event_reasons.active": lambda gpu: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu),
}


def _read(gpu: Any, fields: dict[str, Callable[[Any], Any]]) -> dict[str, Any]:
    """A card leaves out what it does not support, such as utilization under MIG."""
    values = {}
    for name, read in fields.items():
        with suppress(pynvml.NVMLError):
            values[name] = read(gpu)
    return values


def _users(gpu: Any) -> set[int]:
    with suppress(pynvml.NVMLError):
        return {process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)}
    return set()


class Gpus:
    """The node's GPUs by index. Make it before the command starts, so that it knows who used them already."""

    def __init__(self) -> None:
        self._devices: dict[int, Any] = {}
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            for index in range(pynvml.nvmlDeviceGetCount()):
                with suppress(pynvml.NVMLError):  # A batch system hides the cards of other jobs.
                    self._devices[index] = pynvml.nvmlDeviceGetHandleByIndex(index)
        self._earlier = {pid for gpu in self._devices.values() for pid in _users(gpu)}

    def properties(self) -> dict[int, dict[str, Any]]:
        return {index: _read(gpu, _PROPERTIES) for index, gpu in self._devices.items()}

    def sample(self, own_pids: Collection[int]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Read each GPU, unless only other programs compute on it.

        In a container NVML gives the host's process ids, so a new one that cannot be seen is taken as the command's.
        """
        for index, gpu in self._devices.items():
            users = _users(gpu)
            others = {
                pid
                for pid in users
                if pid not in own_pids and (pid in self._earlier or psutil.pid_exists(pid))
            }
            if not users or users != others:
                yield index, _read(gpu, _METRICS)
