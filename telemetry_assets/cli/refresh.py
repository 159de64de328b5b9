"""`telemetry refresh`: recompute what is out of date, as the nightly schedule does."""

from typing import Annotated

from typer import Argument

from telemetry_assets.cli import say
from telemetry_assets.cli.options import (
    HomeOption,
)
from telemetry_assets.cli.progress import progress
from telemetry_assets.errors import TelemetryError, printable
from telemetry_assets.storage import freshness, inputs


def main(
    home: HomeOption,
    experiments: Annotated[
        list[str] | None, Argument(metavar="EXPERIMENT", help="Default: all that are out of date.")
    ] = None,
) -> int:
    from telemetry_assets.defs.execute import runner
    from telemetry_assets.defs.schedules import is_due

    home.create()
    if unknown := set(experiments or ()) - set(inputs.names(home)):
        raise TelemetryError(
            f"There is no experiment {min(unknown)!r} in {home.root}. `telemetry list` shows them."
        )
    names = experiments or [
        each.name for each in freshness.statuses(home, check_files=True) if is_due(home, each)
    ]
    if not names:
        print("No experiment can be brought further up to date.")
        return 0
    failed = False
    with progress("Recomputing") as tell, runner(home, tell) as run:
        for name in names:
            try:
                run(name, read_source=False)
                print(printable(f"{name} is up to date."))
            except TelemetryError as error:
                failed = True
                say(f"telemetry: {name}: {error}")
    return int(failed)
