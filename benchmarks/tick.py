"""Time the landing sensor over experiments that it has already seen. `HOME` prints seconds and files opened."""

import statistics
import sys
import time
from pathlib import Path
from typing import Any

import dagster as dg

from telemetry_assets.defs.deployment.instance import open_instance
from telemetry_assets.defs.project import build_definitions
from telemetry_assets.storage.home import Home

_TICKS = 9


def main(root: Path) -> None:
    home = Home(root)
    definitions = build_definitions(home)
    sensor, landing = definitions.resolve_sensor_def("landing_sensor"), home.landing.path
    repository = definitions.get_repository_def()
    opened: list[str] = []

    def note_opening(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and str(arguments[0]).startswith(landing):
            opened.append(str(arguments[0]))

    sys.addaudithook(note_opening)
    cursor, seconds, requested = None, [], []
    with open_instance(home) as instance:
        # The first tick sees the files, and the second asks for their runs. The rest find nothing changed.
        for _ in range(2 + _TICKS):
            with dg.build_sensor_context(
                instance, cursor, repository_def=repository, instance_ref=instance.get_ref()
            ) as context:
                began = time.perf_counter()
                result = sensor.evaluate_tick(context)
                seconds.append(time.perf_counter() - began)
            cursor = result.cursor
            requested.append(len(result.run_requests or ()))
    print(statistics.median(seconds[2:]), len(opened), sum(requested[:2]), sum(requested[2:]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
