"""A sensor tick over 1,000 unchanged experiments, against 100."""

from pathlib import Path

from benchmarks.harness import BenchmarkError, Row, script, timed, times
from telemetry_assets.storage.home import CONFIG_FILE, Home
from telemetry_assets.words import amount, count, duration

_EXPERIMENTS, _FILES_EACH = 1000, 3


def _tick(root: Path, experiments: int) -> tuple[float, int, str]:
    """A tick's seconds, the files that it opened, and how to show them."""
    Home(root).create()
    (root / CONFIG_FILE).write_text('settle = "1ms"\n')
    for experiment in range(experiments):
        (folder := root / "landing" / f"experiment-{experiment}").mkdir()
        for number in range(_FILES_EACH):
            (folder / f"node{number}.csv").write_text(
                f"timestamp,host,load\n2025-03-03T00:00:00Z,n{number},1\n"
            )
    run = timed(script("tick", root))
    seconds, opened, first, later = map(float, run.output.split())
    if (first, later) != (experiments, 0):
        raise BenchmarkError(
            f"Of {experiments} experiments, the sensor ran {first:.0f} at first and {later:.0f} again."
        )
    return seconds, int(opened), f"{duration(seconds)}, {amount(run.peak_bytes, 'B')}"


def measure(folder: Path, scale: float) -> list[Row]:
    few = max(1, round(_EXPERIMENTS * scale / 10))
    (small, _, peer), (large, opened, ours) = _tick(folder / "few", few), _tick(folder / "many", 10 * few)
    return [
        Row(
            f"A sensor tick over {10 * few:,} unchanged experiments",
            ours,
            f"{few:,} of them: {peer}",
            f"{times(large / small)} its time; {count(opened, 'file')} opened",
            "linear (at most 12); none",
            large / small <= 12 and not opened,
        )
    ]
