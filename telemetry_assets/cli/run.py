"""`telemetry run`: analyse a file or folder."""

import shutil
import textwrap
from typing import Annotated, Any

from typer import Argument, Option

from telemetry_assets import words
from telemetry_assets.cli import say
from telemetry_assets.cli.options import (
    Config,
    HomeOption,
    Set,
    given_settings,
)
from telemetry_assets.cli.progress import progress
from telemetry_assets.errors import printable, warn
from telemetry_assets.storage.home import Home

_MAX_WIDTH = 110


def wrapped(text: str, lead: str = "") -> str:
    width = min(shutil.get_terminal_size((_MAX_WIDTH, 0)).columns, _MAX_WIDTH)
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(
        printable(text), width, initial_indent=lead, subsequent_indent=" " * len(lead), **options
    )


def print_results(home: Home, name: str) -> int:
    """Print what the report's first screen says. Return the number of checks that warn."""
    from telemetry_assets.report.headline import TOP_FIGURES, TOP_FINDINGS, findings_and_figures, headline
    from telemetry_assets.storage import records
    from telemetry_assets.storage.tables import open_experiment

    experiment = open_experiment(home, name)
    failed = [check for check in experiment.table("checks").to_dicts() if not check["passed"]]
    for check in failed:
        warn(f"{check['name']}: {check['detail']}")
    opening, (findings, figures) = headline(experiment), findings_and_figures(experiment)
    ran = experiment.table("coverage").filter("ran")["analysis"]
    print(wrapped(f"{name}{' (simulated data)' if opening.simulated else ''}: {opening.scope}"))
    print(wrapped(f"Analysed: {', '.join(ran) or 'nothing'}. {opening.verdict}"), end="\n\n")
    for finding in findings[:TOP_FINDINGS]:
        print(wrapped(f"[{finding['severity']}] {finding['message']}", f"{finding['rank']}. "))
        print(wrapped(finding["advice"], "   -> "))
    if not findings:
        print(wrapped(records.read(home, name).summary["without_findings"]))
    if len(findings) > TOP_FINDINGS:
        print(f"\n{words.count(len(findings) - TOP_FINDINGS, 'more finding')} in the report.")
    if figures:
        print("\nKey figures")
    for figure in figures[:TOP_FIGURES]:
        print(wrapped(figure["message"], " - "))
    print(f"\nReport: {home.report(name)}")
    return len(failed)


def run_and_print(home: Home, name: str, strict: bool = False, force: bool = False) -> int:
    from telemetry_assets.defs.selection import assets_to_run

    has_history = home.config.cluster or (home.dagster / "dagster.yaml").exists()
    if force or not has_history or assets_to_run(home, name, read_source=True):
        with progress(f"Running {name}") as tell:
            from telemetry_assets.defs.execute import runner

            with runner(home, tell) as run:
                run(name, force=force)
    else:
        say(f"Nothing has changed since the last run of {name}. --force computes it again.")
    warnings = print_results(home, name)
    if strict and warnings:
        say(f"telemetry: {words.count(warnings, 'check')} failed under --strict.")
    return int(strict and warnings > 0)


def main(
    home: HomeOption,
    path: Annotated[
        str, Argument(metavar="PATH", help="A file or folder of telemetry. It is never changed.")
    ],
    name: Annotated[str | None, Option(help="The experiment's name (default: the folder's).")] = None,
    replace: Annotated[
        bool, Option("--replace", help="Replace another source's results of this name.")
    ] = False,
    config: Config = None,
    assignments: Set = None,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 if any check warns.")] = False,
    force: Annotated[
        bool, Option("--force", help="Compute every table, and not only the stale ones.")
    ] = False,
) -> int:
    from telemetry_assets.ingest.registration import claimed

    with claimed(home, path, name, given_settings(config, assignments), replace) as name:
        return run_and_print(home, name, strict, force)
