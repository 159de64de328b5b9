"""`telemetry remove`: delete an experiment's results and its partition."""

import argparse

from telemetry_assets.cli import printable, say
from telemetry_assets.storage import inputs
from telemetry_assets.storage.home import Home


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("experiment", metavar="EXPERIMENT")


def main(args: argparse.Namespace, home: Home) -> int:
    from sqlalchemy.exc import OperationalError

    from telemetry_assets.defs.execute import forget_partition
    from telemetry_assets.ingest.registration import remove_results
    from telemetry_assets.report.publish import write_overview

    remove_results(home, args.experiment)
    try:
        write_overview(home)
        forget_partition(home, args.experiment)
    except (OSError, OperationalError) as error:
        cause = str(error).partition("\n")[0]
        say(f"warning: the overview or the Dagster UI may still list {args.experiment}: {cause}")
    print(printable(f"Removed the results of {args.experiment}."))
    if landed := inputs.in_landing(home).get(args.experiment):
        say(
            f"Its files are still in {landed}, so the nightly schedule will run it again. Move them to prevent that."
        )
    return 0
