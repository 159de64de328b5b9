"""The names that users' programs may rely on. Run this module to add the current ones to the released list."""

import argparse
import inspect
from pathlib import Path

import telemetry_assets
from telemetry_assets import cli
from telemetry_assets.analyses.registry import CHECKS, TABLES
from telemetry_assets.catalogue.metrics import CATALOGUE
from telemetry_assets.settings import Settings
from telemetry_assets.settings.home import HomeSettings
from telemetry_assets.settings.loading import keys_of

RELEASED = Path(__file__).parent / "released"


def _commands(parser, called):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from _commands(command, f"{called} {name}")
        else:
            yield from (
                f"command {called} {flag}"
                for flag in action.option_strings or [action.metavar or action.dest]
            )


def surface(home):
    names = {line for name in cli.COMMANDS for line in _commands(cli._parser([name]), "telemetry")}
    names |= {
        f"column {table.name}.{c.name} {c.dtype.base_type()}"
        for table in TABLES.values()
        for c in table.columns
    }
    names |= {f"check {check.asset}.{check.name}" for check in CHECKS.values()}
    defs = telemetry_assets.dagster_definitions(home=home)
    names |= {f"asset {spec.key.to_user_string()}" for spec in defs.resolve_all_asset_specs()}
    names |= {f"definition {each.name}" for each in (*defs.jobs, *defs.sensors, *defs.schedules)}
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
