"""The names that the user docs show, which programs may rely on.

Run this module to add the current ones to the released list.
"""

import inspect
import re
from pathlib import Path

import typer

import telemetry_assets
from telemetry_assets import cli
from telemetry_assets.analyses.registry import CHECKS, TABLES
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.settings import Settings
from telemetry_assets.settings.home import HomeSettings
from telemetry_assets.settings.loading import keys_of
from telemetry_assets_tests.support import CHECKOUT

RELEASED = Path(__file__).parent / "released"


def _flags(command, called):
    """An argument's placeholder in the help is not a name that a program can use."""
    for option in command.params:
        yield from (
            f"command {called} {flag}" for flag in (*option.opts, *option.secondary_opts) if flag[0] == "-"
        )
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _flags(cli.load_command(name) if called == "telemetry" else subcommand, f"{called} {name}")


def _documented():
    """The words of the user docs. The architecture page is for developers."""
    pages = [CHECKOUT / "README.md", *(CHECKOUT / "docs").glob("*.md")]
    text = "".join(page.read_text("utf-8") for page in pages if page.name != "architecture.md")
    return set(re.findall(r"\w+", text))


def surface(home):
    names = set(_flags(typer.main.get_command(cli.app), "telemetry"))
    names |= {
        f"column {table.name}.{c.name} {c.dtype.base_type()}"
        for table in TABLES.values()
        for c in table.columns
    }
    names |= {f"check {check.asset}.{check.name}" for check in CHECKS.values()}
    defs = telemetry_assets.dagster_definitions(home=home)
    shown = _documented() | set(TABLES)
    assets = {spec.key.to_user_string() for spec in defs.resolve_all_asset_specs()}
    definitions = {each.name for each in (*defs.jobs, *defs.sensors, *defs.schedules)}
    names |= {f"asset {name}" for name in assets & shown} | {
        f"definition {name}" for name in definitions & shown
    }
    names |= {f"metric {metric.name} {metric.unit}".strip() for metric in CATALOGUE.values()}
    names |= {f"setting {key}" for key in keys_of(Settings)} | {
        f"home-setting {key}" for key in keys_of(HomeSettings)
    }
    for name in telemetry_assets.__all__:
        public = getattr(telemetry_assets, name)
        parameters = inspect.signature(public).parameters if inspect.isfunction(public) else ()
        names |= {f"python {name}", *(f"python {name}({parameter})" for parameter in parameters)}
    return names


def released():
    return set((RELEASED / "names.txt").read_text("utf-8").splitlines())


if __name__ == "__main__":
    (RELEASED / "names.txt").write_text(
        "".join(f"{name}\n" for name in sorted(released() | surface("data"))), "utf-8"
    )
