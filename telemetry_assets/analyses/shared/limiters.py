"""What can limit a GPU, in words, and what to do about each."""

from typing import NamedTuple


class Limiter(NamedTuple):
    """`words` follows "limited by"."""

    words: str
    advice: str


LIMITERS = {
    "compute": Limiter(
        "compute",
        "The GPUs are well fed. Only less arithmetic makes the job faster: lower precision, fused kernels, or more GPUs.",
    ),
    "memory_bandwidth": Limiter(
        "memory bandwidth",
        "Do more work per byte of GPU memory that is read: use smaller data types, fuse kernels, or raise a "
        "small batch size. Low power is normal for such work, as in token-by-token decoding.",
    ),
    "power_cap": Limiter(
        "the power cap",
        "The cap sets the clock. Raise it (`nvidia-smi -pl`) only if it is below the card's maximum and the "
        "power budget allows.",
    ),
    "thermal": Limiter(
        "heat or a hardware brake", "Check the cards' cooling and power supply before you look at the jobs."
    ),
    "communication": Limiter(
        "communication between GPUs",
        "Overlap communication with computing, or communicate less: more micro-batches per pipeline step, "
        "gradient accumulation, or less tensor parallelism. A trace (`nsys`) shows which exchange they wait for.",
    ),
    "host": Limiter(
        "the host", "Profile a job's input path: data loading, storage, network and copies from the host."
    ),
    "idle": Limiter("a lack of work", "Give the GPUs work, or release them."),
    "unknown": Limiter(
        "something that the data does not show",
        "Collect the fields that `gpu_summary.collect` names, or trace the job (`nsys`, `rocprof`).",
    ),
}

HOST_RESOURCES = {
    "cpu": Limiter(
        "the host's CPU",
        "Give the job more CPU cores, or take decoding and augmentation out of its input path: do them once "
        "beforehand, or on the GPU.",
    ),
    "disk": Limiter(
        "the host's disk",
        "Speed up the job's input path: cache the data in memory or on faster storage, and read it in large shards.",
    ),
    "network": Limiter(
        "the host's network",
        "Speed up the job's input path: copy the data to local storage first, or send it compressed.",
    ),
}


def described(limiter: str, host_resource: str | None = None) -> Limiter:
    return HOST_RESOURCES[host_resource] if host_resource else LIMITERS[limiter]
