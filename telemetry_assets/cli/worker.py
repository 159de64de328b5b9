"""`telemetry worker`: execute the runs that a cluster hands to this machine."""

import argparse

from telemetry_assets.errors import UsageError
from telemetry_assets.storage.home import CONFIG_FILE, Home


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--slots", type=int, default=1, metavar="N", help="how many runs to execute at once (default: 1)"
    )


def main(args: argparse.Namespace, home: Home) -> int:
    if args.slots < 1:
        raise UsageError("--slots must be 1 or more.")
    if not home.config.cluster:
        raise UsageError(
            f"A worker needs a cluster: set `redis` and `postgres` under [cluster] in {home.root / CONFIG_FILE}."
        )
    from telemetry_assets.defs.deployment.workers import require_servers

    require_servers(home.config.cluster)
    from telemetry_assets.defs.deployment.launcher import work

    work(home, args.slots)
    return 0
