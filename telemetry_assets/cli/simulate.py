"""`telemetry simulate`: write simulated telemetry. A scenario's flags are its function's parameters."""

import argparse
import inspect
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from telemetry_assets.cli import add_home, printable
from telemetry_assets.errors import UsageError
from telemetry_assets.storage.home import Home

SCENARIOS = ("render", "energy", "hpc", "pods", "fleet")


def writer(scenario: str) -> Callable[..., object]:
    return import_module(f"telemetry_assets.simulate.{scenario}").write


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(
            f"{folder} is not empty. Simulated data is never mixed with other files: give a new folder."
        )


def _options(write: Callable[..., object]) -> list[inspect.Parameter]:
    return [each for each in inspect.signature(write).parameters.values() if each.kind is each.KEYWORD_ONLY]


def _flag(kind: Any) -> dict[str, Any]:
    if get_origin(kind) is Literal:
        return {"choices": get_args(kind)}
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    return (
        _flag(get_args(kind)[0])
        if get_args(kind)
        else {"type": kind, "metavar": "TEXT" if kind is str else "N"}
    )


def configure(parser: argparse.ArgumentParser) -> None:
    scenarios = parser.add_subparsers(dest="generator", metavar="SCENARIO", required=True)
    for name in SCENARIOS:
        write = writer(name)
        about = inspect.getdoc(write) or ""
        scenario = scenarios.add_parser(
            name, help=about.partition("\n")[0].replace("%", "%%"), description=about
        )
        scenario.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")
        add_home(scenario)
        hints = get_type_hints(write, include_extras=True)
        for option in _options(write):
            kind, meaning = get_args(hints[option.name])
            described = f"{meaning.rstrip('.')} (default: {option.default})".replace("%", "%%")
            scenario.add_argument(
                f"--{option.name.replace('_', '-')}", default=option.default, help=described, **_flag(kind)
            )


def main(args: argparse.Namespace, home: Home) -> int:
    folder: Path = args.folder
    require_empty(folder)
    if getattr(args, "seed", 0) < 0:
        raise UsageError("--seed must not be negative.")
    write = writer(args.generator)
    folder.mkdir(parents=True, exist_ok=True)
    write(folder, **{option.name: getattr(args, option.name) for option in _options(write)})
    print(printable(f"Wrote simulated {args.generator} telemetry. Analyse it with: telemetry run {folder}"))
    return 0
