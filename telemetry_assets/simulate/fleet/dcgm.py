"""What dcgm-exporter would report of a node's cards while the scheduler's jobs run on them."""

import uuid
import zlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from telemetry_assets.catalogue.gpu import BLANK_INT32
from telemetry_assets.simulate.fleet.layout import CARDS_A_NODE, MIG_HALF, Nodegroup
from telemetry_assets.simulate.fleet.scheduler import WARM_UP, History
from telemetry_assets.simulate.fleet.scrapes import Scraper, Series

# A job's mean utilization, power intensity and tensor activity are drawn from these ranges.
_FED = ((82, 98), (0.74, 0.92), (0.18, 0.5))
_STARVED = ((85, 98), (0.36, 0.54), (0.02, 0.08))
_IDLE_MASK, _THERMAL_MASK, _XID_UNCONTAINED_ECC = 0x1, 0x20, 95
_BLANK_SHARE = 0.001


def job_profiles(history: History, group: Nodegroup, random: np.random.Generator) -> NDArray[np.float64]:
    """Each job's utilization, intensity, tensor activity and share of memory. The last row is no job's."""
    low, high = zip(*(_STARVED if group.trouble == "io_bottleneck" else _FED), (0.4, 0.95), strict=True)
    profiles = random.uniform(low, high, (len(history.jobs) + 1, 4))
    profiles[[job.idle for job in history.jobs] + [True], :3] = 0
    profiles[-1] = 0
    return profiles


def _readings(
    group: Nodegroup, slots: NDArray[np.float64], faulty: bool, random: np.random.Generator
) -> dict[str, NDArray[Any]]:
    """A card's fields by minute and slot, from the profiles of the jobs in its `slots`."""
    model, (minutes, _, _) = group.model, slots.shape
    divided = group.resource == MIG_HALF
    own = (slots[..., 0] + random.normal(0, 2.5, (minutes, 1)) * (slots[..., 0] > 0)).clip(0, 100)
    # Instances each have half of the card. Time slices take turns on all of it.
    whole = slots.mean(axis=1, keepdims=True) if divided else slots.max(axis=1, keepdims=True)
    utilization = own if divided else own.max(axis=1, keepdims=True)
    late = (np.arange(minutes) > (WARM_UP + minutes) // 2)[:, None]
    hot = faulty & late & (whole[..., 0] > 0)
    pif = whole[..., 1] * np.where(hot, 0.7, 1) + random.normal(0, 0.015, (minutes, 1))
    watts = np.maximum(
        pif.clip(max=1) * model.limit_watts, model.idle_watts + random.normal(0, 1, (minutes, 1))
    )
    total = model.memory_mib // group.slices if divided else model.memory_mib
    memory = ((slots if divided else whole)[..., 3] * total).astype(np.int64)
    fields = {
        "DEV_POWER_USAGE": (watts + divided * random.normal(0, 0.3, own.shape)).round(3),
        "DEV_FB_USED": memory,
        "DEV_FB_FREE": total - memory,
        "DEV_GPU_TEMP": (28 + 45 * watts / model.limit_watts + 35 * hot).astype(np.int64),
        "DEV_CLOCKS_EVENT_REASONS": np.where(hot, _THERMAL_MASK, (whole[..., 0] == 0) * _IDLE_MASK),
        "DEV_XID_ERRORS": (faulty & late) * _XID_UNCONTAINED_ECC,
        "PROF_GR_ENGINE_ACTIVE": (utilization / 101).round(3),
        "PROF_PIPE_TENSOR_ACTIVE": (slots if divided else whole)[..., 2].round(3),
    }
    fields |= {} if divided else {"DEV_GPU_UTIL": utilization.round().astype(np.int64)}
    return {name: np.broadcast_to(values, own.shape) for name, values in fields.items()}


def node_series(
    history: History,
    group: Nodegroup,
    node: int,
    profiles: NDArray[np.float64],
    scraper: Scraper,
    lost: Collection[str],
    faulty: bool,
    random: np.random.Generator,
) -> Iterator[Series]:
    """`lost` names labels that this node's series lack. A `faulty` node's first card overheats, with an XID."""
    host, divided = group.host(node), group.resource == MIG_HALF
    times, minutes = scraper.target()
    for card in range(CARDS_A_NODE):
        first = (node * CARDS_A_NODE + card) * group.slices
        owners = history.owners[group][:, first : first + group.slices]
        fields = _readings(group, profiles[owners], faulty and card == 0, random)
        labels = {"cluster": group.cluster, "Hostname": host, "gpu": str(card), "modelName": group.model.name}
        labels |= {"UUID": f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{card}.{host}')}", "job": "dcgm-exporter"}
        labels |= {"namespace": "gpu-operator", "pod": f"dcgm-exporter-{zlib.crc32(host.encode()):08x}"}
        holders = owners[minutes] if "exported_pod" not in lost else np.full((len(minutes), group.slices), -1)
        for slot in range(group.slices):
            instance = {"GPU_I_ID": str(slot + 1), "GPU_I_PROFILE": "3g.20gb"} if divided else {}
            for number in np.unique(holders[:, slot]).tolist():
                held, job = holders[:, slot] == number, history.jobs[number]
                pod = {"exported_namespace": job.namespace, "exported_pod": job.name} if number >= 0 else {}
                # A shared card has one series for each pod on it, and one without a pod only when it is free.
                if slot and not divided:
                    held &= holders[:, 0] != number
                if number < 0 and not divided:
                    held &= (holders < 0).all(axis=1)
                named = {key: value for key, value in (labels | instance | pod).items() if key not in lost}
                for field, values in fields.items():
                    read = values[minutes[held], slot]
                    if scraper.gaps and field == "DEV_GPU_UTIL":
                        read = np.where(
                            scraper.random.random(len(read)) < _BLANK_SHARE, BLANK_INT32 + 2, read
                        )
                    yield Series(f"DCGM_FI_{field}", named, times[held], read)
