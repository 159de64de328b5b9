"""`telemetry list`: the experiments and their state."""

from telemetry_assets.cli import say
from telemetry_assets.cli.options import Format, HomeOption
from telemetry_assets.cli.output import print_rows
from telemetry_assets.errors import warn
from telemetry_assets.storage import inputs
from telemetry_assets.storage.freshness import Status, statuses


def _row(status: Status) -> tuple[str, ...]:
    summary = status.record.summary if status.state != "failed" else {}
    warnings = summary.get("warnings", [])
    checks = f"{summary['checks'] - len(warnings)} of {summary['checks']} pass" if summary else ""
    note = f"{status.why} Warnings: {', '.join(warnings)}." if warnings else status.why
    return (
        status.name,
        status.state,
        checks,
        f"{'Simulated. ' if summary.get('simulated') else ''}{note.strip()}".strip(),
    )


def main(home: HomeOption, form: Format = "table") -> int:
    rows = [_row(status) for status in statuses(home)]
    if rows or form != "table":
        print_rows(("experiment", "state", "checks", "note"), rows, form)
    else:
        say(f"No experiments in {home.root}. Use `telemetry run PATH`, or put a folder into {home.landing}.")
    for refusal in inputs.refusals(home):
        warn(f"{refusal}")
    return 0
