"""Run the benchmarks, and print a Markdown table. Exits with 1 if a result is wrong or a target is missed."""

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks.harness import BenchmarkError

NAMES = (
    "render",
    "prometheus",
    "startup",
    "fleet",
    "jobs",
    "growth",
    "sensor",
    "record",
    "phases",
    "repeats",
    "false_alarms",
    "incidents",
)
_HEADER = ("Work", "Ours", "Peer", "Result", "Target", "Met")


def _hardware() -> str:
    described = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    models = (line.partition(":")[2].strip() for line in described if line.startswith("model name"))
    return (
        f"{next(models, platform.machine())}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, Python {platform.python_version()}"
    )


def _print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="a part of the full size, for a quick trial")
    parser.add_argument(
        "--folder", type=Path, help="where to put the scratch data (default: the temporary folder)"
    )
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in NAMES]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(NAMES)}")
    if not args.scale > 0:
        parser.error("--scale must be above 0")
    if args.folder and not args.folder.is_dir():
        parser.error(f"--folder: {args.folder} is not a folder")
    judged, failed = args.scale >= 1, False
    print(f"{_hardware()}.{'' if judged else f' Scale {args.scale:g}: the targets do not apply.'}\n")
    _print_row(_HEADER)
    _print_row("---" for _ in _HEADER)
    for name in args.names or NAMES:
        with tempfile.TemporaryDirectory(prefix=f"benchmark-{name}-", dir=args.folder) as folder:
            try:
                rows = import_module(f"benchmarks.{name}").measure(Path(folder).resolve(), args.scale)
            except BenchmarkError as error:
                print(f"{name}: {error}", file=sys.stderr)
                failed = True
                continue
        for *cells, met in rows:
            _print_row([*cells, ("yes" if met else "no") if judged else "n/a"])
            failed |= judged and not met
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
