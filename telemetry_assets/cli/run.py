"""`telemetry run`: analyse a file or folder."""

import argparse
import shutil
import textwrap
from pathlib import Path
from typing import Any

from telemetry_assets import words
from telemetry_assets.cli import printable, say
from telemetry_assets.cli.progress import progress
from telemetry_assets.errors import UsageError
from telemetry_assets.storage.home import Home

_WIDEST = 110


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", metavar="FILE", type=Path, help="settings to lay over the folder's experiment.toml"
    )
    parser.add_argument(
        "--set", metavar="KEY=VALUE", action="append", default=[], help="one setting, such as grid.step=30s"
    )


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    from telemetry_assets.settings import Settings
    from telemetry_assets.settings.loading import merged, normalize_keys, parse_assignment, parse_toml

    if args.config and not args.config.is_file():
        raise UsageError(f"--config: {args.config} is not a file.")
    layers = [parse_toml(args.config.read_bytes(), str(args.config))] if args.config else []
    return merged(*(normalize_keys(Settings, layer) for layer in (*layers, *map(parse_assignment, args.set))))


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a file or folder of telemetry; it is never changed")
    parser.add_argument("--name", help="the experiment's name (default: the folder's)")
    parser.add_argument(
        "--replace", action="store_true", help="replace the results of another source that has this name"
    )
    add_settings(parser)
    parser.add_argument("--strict", action="store_true", help="exit with 1 if any check warns")


def wrapped(text: str, lead: str = "") -> str:
    width = min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST)
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(
        printable(text), width, initial_indent=lead, subsequent_indent=" " * len(lead), **options
    )


def print_results(home: Home, name: str) -> int:
    """Print what the report's first screen says. Return the number of checks that warn."""
    from telemetry_assets.report.headline import TOP_FINDINGS, headline
    from telemetry_assets.storage.tables import open_experiment

    experiment = open_experiment(home, name)
    failed = [check for check in experiment.table("checks").to_dicts() if not check["passed"]]
    for check in failed:
        say(f"warning: {check['name']}: {check['detail']}")
    opening, findings = headline(experiment), experiment.table("findings").to_dicts()
    ran = experiment.table("coverage").filter("ran")["analysis"]
    print(wrapped(f"{name}{' (simulated data)' if opening.simulated else ''}: {opening.scope}"))
    print(wrapped(f"Analysed: {', '.join(ran) or 'nothing'}. {opening.verdict}"), end="\n\n")
    for finding in findings[:TOP_FINDINGS]:
        print(wrapped(f"[{finding['severity']}] {finding['message']}", f"{finding['rank']}. "))
        print(wrapped(finding["advice"], "   -> "))
    if not findings:
        print("The analyses found nothing to act on.")
    more = f"{words.count(len(findings) - TOP_FINDINGS, 'more finding')} in the report.\n"
    print(f"\n{more if len(findings) > TOP_FINDINGS else ''}Report: {home.report(name)}")
    return len(failed)


def run_and_print(home: Home, name: str, strict: bool = False) -> int:

    with progress(f"Running {name}") as tell:
        from telemetry_assets.defs.execute import runner

        with runner(home, tell) as run:
            run(name)
    warnings = print_results(home, name)
    if strict and warnings:
        say(f"telemetry: {words.count(warnings, 'check')} failed under --strict.")
    return int(strict and warnings > 0)


def main(args: argparse.Namespace, home: Home) -> int:
    from telemetry_assets.ingest.registration import claimed

    with claimed(home, args.path, args.name, given_settings(args), args.replace) as name:
        return run_and_print(home, name, args.strict)
