"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from telemetry_assets.cli import HOME_HELP
from telemetry_assets.errors import UsageError
from telemetry_assets.storage.home import Home


def _home(context: Context, given: str) -> Home:
    """`--home` may come before or after the command, and the last one wins."""
    return Home(given or context.find_root().params.get("home"))


HomeOption = Annotated[
    Home,
    Option(
        parser=str, callback=_home, default_factory=str, show_default=False, metavar="DIR", help=HOME_HELP
    ),
]
Format = Annotated[Literal["table", "csv", "json"], Option("--format", help="How to print the rows.")]
Config = Annotated[Path | None, Option(metavar="FILE", help="Settings that override experiment.toml.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting, as in grid.step=30s.")
]
Port = Annotated[int, Option(min=1, max=65_535, metavar="N", help="The UI's port.")]
Host = Annotated[str, Option(metavar="ADDRESS", help="The address to listen on. The UI has no login.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="The seed of the random numbers.")]
PodExperiment = Annotated[str, Argument(metavar="EXPERIMENT", help="An experiment with pods.")]


def given_settings(config: Path | None, assignments: list[str] | None) -> dict[str, Any]:
    from telemetry_assets.settings import Settings
    from telemetry_assets.settings.loading import merged, normalize_keys, parse_assignment, parse_toml

    if config and not config.is_file():
        raise UsageError(f"--config: {config} is not a file.")
    layers = [parse_toml(config.read_bytes(), str(config))] if config else []
    return merged(
        *(normalize_keys(Settings, layer) for layer in (*layers, *map(parse_assignment, assignments or ())))
    )


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(
            f"{folder} is not empty. Simulated data is never mixed with other files: give a new folder."
        )
