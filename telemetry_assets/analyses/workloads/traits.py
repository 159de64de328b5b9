"""The traits of a program: what its own threads do, whatever the machine and its other load."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from telemetry_assets import words


class Trait(NamedTuple):
    """`full` is the value at which the trait is plainly present: models see 0 to 1 of it."""

    name: str
    label: str
    unit: str
    full: float
    description: str

    def level(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        share = np.log1p(values) / np.log1p(self.full) if self.unit == "1/s" else values / self.full
        return share.clip(0, 1)

    def format_value(self, value: float) -> str:
        return f"{words.figure(round(value, 1), 2)}{'%' if self.unit == '%' else ' per second'}"


TRAITS = {
    trait.name: trait
    for trait in (
        Trait(
            "late_busy_percent",
            "Busy near the end",
            "%",
            80,
            "Time on a CPU or waiting for a disk, of that and sleep, in the busiest process's last quarter.",
        ),
        Trait(
            "stalled_percent",
            "Stalled at the end",
            "%",
            100,
            "The share of the last quarter since a working thread last ran or woke.",
        ),
        Trait(
            "imbalance_percent",
            "Imbalance",
            "%",
            80,
            "How much less CPU time the other working threads get than the busiest.",
        ),
        Trait(
            "disk_wait_percent",
            "Disk wait",
            "%",
            50,
            "Samples in uninterruptible sleep, of those in which a thread was in it or running.",
        ),
        Trait(
            "paging_percent",
            "Paging",
            "%",
            35,
            "The kernel's share of the CPU time, where page faults are frequent enough to explain it.",
        ),
        Trait("system_percent", "Kernel time", "%", 100, "The kernel's share of the CPU time."),
        Trait(
            "switches_per_second",
            "Waits",
            "1/s",
            10_000,
            "Voluntary context switches of the busiest thread, after the first quarter.",
        ),
    )
}


def levels(frame: pl.DataFrame, features: tuple[str, ...]) -> NDArray[np.float64]:
    """Features as a model sees them: traits from 0 to 1, and the others as they are."""
    columns = (frame[name].cast(pl.Float64).to_numpy() for name in features)
    return np.column_stack(
        [
            TRAITS[name].level(column) if name in TRAITS else column
            for name, column in zip(features, columns, strict=True)
        ]
    )
