"""Our stages from files to `aligned_grid`, with no analysis and no Dagster. `HOME PATH`."""

import sys
from pathlib import Path

from telemetry_assets.cli.tuning import tune


def main(root: Path, path: Path) -> None:
    tune()  # As the command does, before the libraries are imported.
    from telemetry_assets.pipeline.align import build_grid, build_signals
    from telemetry_assets.pipeline.step import Job
    from upath import UPath

    from telemetry_assets.ingest.assembly import ingest
    from telemetry_assets.storage import inputs
    from telemetry_assets.storage.home import Home

    job = Job(Home(root), inputs.default_name(path))
    job.home.create()
    inputs.register(job.home, job.name, UPath(path), {})
    for stage in (ingest, build_signals, build_grid):
        stage(job)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
