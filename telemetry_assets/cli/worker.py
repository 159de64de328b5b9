"""`telemetry worker`: execute the runs that a cluster hands to this machine."""

from typing import Annotated

from typer import Option

from telemetry_assets.cli.options import (
    HomeOption,
)
from telemetry_assets.errors import UsageError
from telemetry_assets.storage.home import CONFIG_FILE


def main(
    home: HomeOption,
    slots: Annotated[int, Option(min=1, metavar="N", help="How many runs to execute at once.")] = 1,
) -> int:
    if not home.config.cluster:
        raise UsageError(
            f"A worker needs a cluster: set `redis` and `postgres` under [cluster] in {home.root / CONFIG_FILE}."
        )
    from telemetry_assets.defs.deployment.workers import require_servers

    require_servers(home.config.cluster)
    from telemetry_assets.defs.deployment.launcher import work

    work(home, slots)
    return 0
