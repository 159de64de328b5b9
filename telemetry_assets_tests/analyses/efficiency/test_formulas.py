import polars as pl
import pytest

from telemetry_assets.analyses.efficiency.formulas import with_efficiency, with_spells
from telemetry_assets.catalogue.gpu_models import GpuModel, cards_per_unit, find_model
from telemetry_assets.settings import Settings

INPUTS = ("utilization_percent", "power_watts", "power_limit_watts", "achievable_tflops")
MEMORY = ("memory_used_bytes", "memory_free_bytes", "memory_total_bytes")


def efficiency(*values):
    row = dict.fromkeys((*INPUTS, *MEMORY)) | dict(zip((*INPUTS, *MEMORY), values, strict=False))
    return with_efficiency(pl.DataFrame([row], dict.fromkeys(row, pl.Float64))).row(0, named=True)


@pytest.mark.parametrize(
    ("utilization", "watts", "expected"),
    [
        (9.9, 300, "Idle"),
        (0, None, "Idle"),
        (10, 300, "Inefficient"),
        (70, 225, "Efficient"),
        (69.9, 225, "Moderate"),
        (70, 224, "Moderate"),
        (70, 180, "Moderate"),
        (70, 179, "Bottlenecked"),
        (40, 150, "Moderate"),
        (40, 149, "Inefficient"),
        (90, None, None),
        (None, 20, None),
    ],
)
def test_classes_at_their_bounds(utilization, watts, expected):
    assert efficiency(utilization, watts, 300)["class"] == expected


def test_formulas():
    row = efficiency(90, 350, 700, 646, 20, 60)
    names = ("pif", "rfu_percent", "realized_tflops", "gap_percent", "memory_pressure_percent")
    assert [row[name] for name in names] == [0.5, 50, 323, 40, 25]
    assert efficiency(90, 720, 700)["pif"] == 1
    assert efficiency(0, 0, 700, None, 20, 60, 100)["memory_pressure_percent"] == 20


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("NVIDIA A10G", GpuModel(300, 35)),
        ("NVIDIA-A10G-SHARED", GpuModel(300, 35)),
        ("NVIDIA A10", GpuModel(150)),
        ("nvidia-a100-sxm4-40gb-MIG-1g.5gb", GpuModel(400, 102)),
        ("A100-SXM4", GpuModel(400)),
        ("NVIDIA H100 80GB HBM3", GpuModel(700, 646)),
        ("Tesla T4", GpuModel(70)),
        *(
            (name, None)
            for name in (
                "A100",
                "H100",
                "NVIDIA GeForce RTX 4090 Laptop GPU",
                "RTX 6000",
                "NVIDIA",
                "",
                "H100 80GB",
            )
        ),
    ],
)
def test_a_model_is_found_only_where_its_name_leaves_no_doubt(name, expected):
    assert find_model(name) == expected


def test_users_extend_and_correct_the_registry():
    added = {
        "NVIDIA A10G": {"power_limit_watts": 150},
        "Zeta 9": {"power_limit_watts": 90, "achievable_tflops": 7},
    }
    registry = Settings.model_validate({"fleet": {"gpu_models": added}}).fleet.registry
    assert (find_model("A10G", registry), find_model("zeta-9", registry)) == (GpuModel(150), GpuModel(90, 7))


def test_resources_that_are_gpus():
    names = (
        "nvidia.com/gpu",
        "nvidia_com_gpu",
        "amd.com/gpu",
        "nvidia.com/mig-3g.20gb",
        "cpu",
        "nvidia.com/gpumem",
    )
    assert [cards_per_unit(name) for name in names] == [1, 1, 1, 3 / 7, None, None]


@pytest.mark.parametrize(
    ("use", "seconds", "workless"),
    [
        ([6] * 900, 1, 0),
        ([0, 0, 0, 0, 30] * 200, 60, 0),
        (([100] * 20 + [0] * 8) * 50, 1, 0),
        ([90] * 200 + [0] * 50 + [90] * 200, 15, 50),
        ([40] * 10 + [0] * 300, 1, 300),
    ],
    ids=[
        "light traffic",
        "sparse requests",
        "training that pauses",
        "between jobs",
        "a model with no traffic",
    ],
)
def test_only_a_lasting_quiet_spell_is_without_work(use, seconds, workless):
    readings = pl.DataFrame({"gpu": 0, "utilization_percent": use, "seconds": seconds})
    assert with_spells(readings)["workless"].sum() == workless
