"""How a step's tables and files are declared as assets."""

from collections.abc import Callable, Sequence
from typing import Any

import dagster as dg

from telemetry_assets.defs import checks as asset_checks
from telemetry_assets.defs import metadata
from telemetry_assets.defs.io_manager import WAREHOUSE
from telemetry_assets.defs.partitions import EXPERIMENTS
from telemetry_assets.schemas.checks import Check
from telemetry_assets.schemas.table import Artifact, Table
from telemetry_assets.storage.code_versions import code_version

CODE, SETTINGS = "code", "settings"


def asset_options(
    output: Table | Artifact, group: str, code: str, settings: Sequence[str] = ()
) -> dict[str, Any]:
    """`code` is the module whose version the asset has. `settings` are the paths of those that it may read."""
    described: dict[str, Any] = {CODE: code, SETTINGS: ", ".join(settings)}
    shared = {"group_name": group, "code_version": code_version(code), "metadata": described}
    if isinstance(output, Artifact):
        return shared | {"description": output.description}
    described["dagster/column_schema"] = metadata.column_schema(output)
    description = " ".join(filter(None, (output.description, output.further_columns)))
    return shared | {"description": description, "kinds": {"polars", "parquet"}}


def stored_assets(
    outputs: Sequence[Table | Artifact],
    *,
    group: str,
    code: str,
    reads: Sequence[str] = (),
    settings: Sequence[str] = (),
    checks: Sequence[Check] = (),
    **options: Any,
) -> Callable[[Callable[..., Any]], dg.AssetsDefinition]:
    """`dg.multi_asset` for outputs in the warehouse. Each can be selected alone, and `reads` are the inputs."""
    outs = {
        output.name: dg.AssetOut(
            is_required=False, io_manager_key=WAREHOUSE, **asset_options(output, group, code, settings)
        )
        for output in outputs
    }
    return dg.multi_asset(
        ins={name: dg.AssetIn(name) for name in reads},
        outs=outs,
        check_specs=[asset_checks.check_spec(check) for check in checks],
        partitions_def=EXPERIMENTS,
        can_subset=True,
        **options,
    )
