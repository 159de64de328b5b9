"""The code location that `telemetry ui` and the workers load."""

import dagster as dg

from telemetry_assets.defs.project import build_definitions
from telemetry_assets.storage.home import Home

defs = dg.Definitions.merge(build_definitions(Home()), dg.Definitions(executor=dg.in_process_executor))
