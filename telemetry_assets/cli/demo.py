"""`telemetry demo`: run the recorded and simulated examples."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Option

from telemetry_assets.cli import ui
from telemetry_assets.cli.options import (
    HomeOption,
    Host,
    Port,
)
from telemetry_assets.cli.progress import progress
from telemetry_assets.cli.run import wrapped
from telemetry_assets.cli.simulate import writer
from telemetry_assets.errors import UsageError
from telemetry_assets.storage.home import Home

RECORDED = ("workloads", "inference", "node-exporter")
SIMULATED: dict[str, dict[str, object]] = {
    "render": {},
    "energy": {"incident": "leak"},
    "fleet": {},
    "batch": {},
    "hpc": {"hosts": 8, "ranks": 2, "threads": 7},
    "pods": {"steps": 120, "naming": "newer"},
}

_EXAMPLES = Path(__file__).parent.parent / "examples"


def _example(home: Home, example: str, ours: bool) -> Path:
    """Keep each example in the home, where it outlasts an upgrade of the package."""
    folder = home.root / "examples" / example
    if folder.exists() and not ours:
        raise UsageError(f"{folder} is not from an earlier demo. Move it, or give the demo another --home.")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if example in RECORDED:
        shutil.copytree(_EXAMPLES / example, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    else:
        writer(example)(folder, **SIMULATED[example])
    return folder


def main(
    home: HomeOption,
    no_ui: Annotated[bool, Option("--no-ui", help="Stop after the examples have run.")] = False,
    port: Port = ui.PORT,
    host: Host = ui.HOST,
) -> int:
    with progress("Running the examples") as tell:
        from telemetry_assets.defs.execute import runner
        from telemetry_assets.ingest.registration import claimed
        from telemetry_assets.storage import inputs, records

        name = ""
        with runner(home, lambda doing: tell(f"{name}: {doing}")) as run:
            for example in (*SIMULATED, *RECORDED):
                name = f"{'recorded' if example in RECORDED else 'simulated'}-{example}"
                # A home that has moved still names the example's old place.
                ours = Path(inputs.registration(home, name).path or "").parts[-2:] == ("examples", example)
                with claimed(home, _example(home, example, ours), name, {}, replace=ours):
                    run(name)
                summary = records.read(home, name).summary
                finding = summary["top_finding"]
                print(
                    f"{name}\n{wrapped(finding['message'] if finding else summary['without_findings'], '  ')}"
                )
                if not finding and summary["key_figure"]:
                    print(wrapped(summary["key_figure"], "  Key figure: "))
                print(f"  {home.report(name)}", flush=True)
    print(f"\nAll reports: {home.overview}")
    return 0 if no_ui else ui.main(home, port, host)
