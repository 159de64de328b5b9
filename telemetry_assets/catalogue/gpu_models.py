"""What we know of GPUs: their models, the bounds of their states, their errors, and their names in Kubernetes."""

import re
from collections.abc import Mapping
from typing import NamedTuple


class GpuModel(NamedTuple):
    """`achievable_tflops` is what a well-fed training job reaches, not the peak on the data sheet."""

    power_limit_watts: float
    achievable_tflops: float | None = None


# The usual board limits, under the names that the drivers report. A server's maker may set another.
REGISTRY: dict[str, GpuModel] = {
    "A10G": GpuModel(300, 35),
    "A100-SXM4-40GB": GpuModel(400, 102),
    "H100 80GB HBM3": GpuModel(700, 646),
    "H100-SXM5-80GB": GpuModel(700, 646),
    **{
        name: GpuModel(watts)
        for name, watts in {
            "P4": 75,
            "P40": 250,
            "P100-PCIE-16GB": 250,
            "P100-SXM2-16GB": 300,
            "T4": 70,
            "V100-PCIE-16GB": 250,
            "V100-PCIE-32GB": 250,
            "V100S-PCIE-32GB": 250,
            "V100-SXM2-16GB": 300,
            "V100-SXM2-32GB": 300,
            "V100-SXM3-32GB": 350,
            "A2": 60,
            "A10": 150,
            "A30": 165,
            "A40": 300,
            # The board's 250 W feed four GPUs, each of which reports on its own.
            "A16": 62.5,
            "A100-PCIE-40GB": 250,
            "A100 80GB PCIe": 300,
            "A100-SXM4-80GB": 400,
            "L4": 72,
            "L40": 300,
            "L40S": 350,
            "H100 PCIe": 350,
            # Listed so that a bare `H100 80GB` is not taken for the 700 W card.
            "H100-PCIE-80GB": 350,
            "H100 NVL": 400,
            "H200": 700,
            "H200 NVL": 600,
            "H20": 500,
            "H800": 700,
            "H800 PCIe": 350,
            "A800-SXM4-80GB": 400,
            "L20": 350,
            # Many systems report 900 W instead, the budget that the card shares with its Grace processor.
            "GH200 120GB": 680,
            "GH200 480GB": 700,
            "B200": 1000,
            "GB200": 1200,
            "B300 SXM6 AC": 1100,
            "B300": 1100,
            "GB300": 1400,
            "RTX A4000": 140,
            "RTX A5000": 230,
            "RTX A6000": 300,
            "RTX 6000 Ada Generation": 300,
            "RTX 3090": 350,
            "RTX 4090": 450,
            "RTX 5090": 575,
            "MI100": 300,
            "MI210": 300,
            # One of the module's two dies reports the power of both.
            "MI250": 560,
            "MI250X": 560,
            "MI250X/MI250": 560,
            "MI300X": 750,
            "MI325X": 1000,
            "MI350X": 1000,
            "MI355X": 1400,
            "Data Center GPU Max 1550": 600,
        }.items()
    },
}

IDLE_BELOW_PERCENT, MODERATE_FROM_PERCENT, BUSY_FROM_PERCENT = 10, 40, 70
MODERATE_FROM_PIF, BOTTLENECKED_BELOW_PIF, EFFICIENT_FROM_PIF = 0.50, 0.60, 0.75
# The driver and an empty context take some hundred MiB.
HELD_FROM_BYTES = 2**30
# A sound training run can keep the tensor cores at work for as little as a fifth of the cycles. So only
# activity well below that confirms a starved GPU, and only activity well above it rules one out.
CONFIRMING_TENSOR_PERCENT, WORKING_TENSOR_PERCENT = 10, 30

# As NVIDIA's dcgm-exporter explains them. Other codes are reported by number alone.
XID_MEANINGS = {
    13: "graphics engine exception",
    31: "memory page fault",
    43: "GPU stopped processing",
    45: "clean-up after an earlier error",
    48: "double-bit ECC error",
    63: "memory page retired or row remapped",
    64: "page retirement or row remapping failed",
    68: "video decoder exception",
    74: "NVLink error",
    79: "fallen off the bus",
    92: "many single-bit ECC errors",
    94: "contained ECC error",
    95: "uncontained ECC error",
    109: "context switch timeout",
    119: "GSP timeout",
    120: "GSP error",
}
# NVIDIA's device plugin blames the application for these, and keeps the card in service.
APPLICATION_XIDS = (13, 31, 43, 45, 68, 109)

_BRANDS = frozenset({"nvidia", "tesla", "geforce", "amd", "instinct", "intel", "r", "shared"})
_PACKAGING = re.compile(r"\d+gb|sxm\d?|pcie|hbm\de?")
_MIG_SUFFIX = re.compile(r"[\W_]mig[\W_].*")
_WHOLE_GPU = re.compile(r"((nvidia|amd)_com_)?gpu(_shared)?|gpu_intel_com_(i915|xe)")
_MIG_RESOURCE = re.compile(r"nvidia_com_mig_(?:\d+c_)?(\d+)g_.*")
# A100, H100 and later cards divide into seven compute slices.
_MIG_SLICES = 7


def name_words(name: str) -> frozenset[str]:
    """The words that tell a model, however a tool spells it: `NVIDIA-A10G-SHARED` gives `a10g`."""
    return frozenset(re.findall(r"[^\W_]+", _MIG_SUFFIX.sub("", name.casefold()))) - _BRANDS


def variants(name: str, registry: Mapping[str, GpuModel] = REGISTRY) -> list[str]:
    """The entries that a name could mean: itself, else those that add only a form factor or memory size."""
    words = name_words(name)
    fuller = [entry for entry in registry if words and words <= name_words(entry)]
    exact = [entry for entry in fuller if name_words(entry) == words]
    # The last equal entry is the user's, which replaces ours.
    return exact[-1:] or [
        entry for entry in fuller if all(_PACKAGING.fullmatch(word) for word in name_words(entry) - words)
    ]


def find_model(name: str, registry: Mapping[str, GpuModel] = REGISTRY) -> GpuModel | None:
    """A model's entry. A name that fits cards with different limits, such as `A100`, has none."""
    models = {registry[entry] for entry in variants(name, registry)}
    if len({model.power_limit_watts for model in models}) != 1:
        return None
    model = models.pop()
    return model._replace(achievable_tflops=None) if models else model


def cards_per_unit(resource: str) -> float | None:
    """The part of a card that one unit of a Kubernetes resource is, or None if it is no GPU."""
    name = re.sub(r"[\W_]+", "_", resource.casefold())
    if mig := _MIG_RESOURCE.fullmatch(name):
        return int(mig[1]) / _MIG_SLICES
    return 1.0 if _WHOLE_GPU.fullmatch(name) else None
