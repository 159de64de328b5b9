"""`telemetry remove`: delete an experiment's results and its partition."""

from typing import Annotated

from typer import Argument

from telemetry_assets.cli import say
from telemetry_assets.cli.options import (
    HomeOption,
)
from telemetry_assets.errors import printable, warn
from telemetry_assets.storage import inputs


def main(home: HomeOption, experiment: Annotated[str, Argument(metavar="EXPERIMENT")]) -> int:
    from sqlalchemy.exc import OperationalError

    from telemetry_assets.defs.execute import forget_partition
    from telemetry_assets.ingest.registration import remove_results
    from telemetry_assets.report.publish import write_overview

    remove_results(home, experiment)
    try:
        home.create()
        write_overview(home)
        forget_partition(home, experiment)
    except (OSError, OperationalError) as error:
        cause = str(error).partition("\n")[0]
        warn(f"the overview or the Dagster UI may still list {experiment}: {cause}")
    print(printable(f"Removed the results of {experiment}."))
    if landed := inputs.in_landing(home).get(experiment):
        say(
            f"Its files are still in {landed}, so the nightly schedule will run it again. Move them to prevent that."
        )
    return 0
