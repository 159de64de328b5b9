"""`telemetry simulate`: write simulated telemetry. A scenario's flags are its function's parameters."""

import inspect
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

from telemetry_assets.cli.options import HomeOption, Seed, require_empty
from telemetry_assets.errors import printable

SCENARIOS = ("render", "energy", "hpc", "pods", "fleet", "batch")
_Folder = Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")]


def writer(scenario: str) -> Callable[..., object]:
    return import_module(f"telemetry_assets.simulate.{scenario}").write


def _option(parameter: inspect.Parameter) -> inspect.Parameter:
    kind, meaning = get_args(parameter.annotation)
    return parameter.replace(
        annotation=Seed if parameter.name == "seed" else Annotated[kind, Option(help=meaning)]
    )


def _command(scenario: str) -> Callable[..., int]:
    write = writer(scenario)

    def simulate(home: HomeOption, folder: _Folder, **options: Any) -> int:
        require_empty(folder)
        folder.mkdir(parents=True, exist_ok=True)
        write(folder, **options)
        print(printable(f"Wrote simulated {scenario} telemetry. Analyse it with: telemetry run {folder}"))
        return 0

    *common, _ = inspect.signature(simulate).parameters.values()
    _, *own = inspect.signature(write).parameters.values()
    simulate.__signature__ = inspect.Signature([*common, *map(_option, own)])  # type: ignore[attr-defined]
    simulate.__doc__ = write.__doc__
    return simulate


main = {scenario: _command(scenario) for scenario in SCENARIOS}
