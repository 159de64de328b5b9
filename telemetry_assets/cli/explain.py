"""`telemetry explain`: rank the entities by how much they changed at a given time."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

import polars as pl
from typer import Argument, Option

from telemetry_assets.analyses.incidents.loading import judged_series, panels
from telemetry_assets.analyses.incidents.suspects import PAST_CELLS, suspects
from telemetry_assets.analyses.incidents.windows import leading_up_to, preceding
from telemetry_assets.analyses.incidents.wording import as_datetime
from telemetry_assets.cli import say
from telemetry_assets.cli.options import Format, HomeOption
from telemetry_assets.cli.output import print_rows
from telemetry_assets.cli.pull import moment
from telemetry_assets.errors import TelemetryError, UsageError
from telemetry_assets.signals.traces import SECOND
from telemetry_assets.storage import inputs, records
from telemetry_assets.storage.tables import open_experiment

_DEFAULT_SECONDS, _DEFAULT_READINGS = 300, 3
_MAX_TABLE_ROWS = 15
_HEADER = ("rank", "entity", "metric", "observed", "expected", "unit", "changed_at", "score", "trial")


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}")


def main(
    home: HomeOption,
    name: Annotated[str, Argument(metavar="EXPERIMENT", help="An experiment that has been run.")],
    start: Annotated[
        str,
        Option(
            metavar="TIME",
            help="When the trouble began, such as 2025-01-31T12:00Z. Without a zone, it is in the experiment's.",
        ),
    ],
    end: Annotated[
        str | None, Option(metavar="TIME", help="When it ended (default: 5 minutes or 3 readings later).")
    ] = None,
    form: Format = "table",
) -> int:
    experiment = open_experiment(home, name)
    records.warn_of_unfinished(home, [name])
    series = judged_series(experiment)
    if series.is_empty():
        raise TelemetryError(
            f"{name} has no series of a host, GPU, pod or service, so there is nothing to rank."
        )
    zone, now = experiment.settings.timezone or "UTC", datetime.now(UTC)
    cadence = series["cadence_seconds"].drop_nulls().sort().to_list() or [0]
    usual = cadence[len(cadence) // 2]
    first = round(moment("--start", start, zone, now).timestamp() * SECOND)
    last = first + round(max(_DEFAULT_SECONDS, _DEFAULT_READINGS * usual) * SECOND)
    if end is not None and (last := round(moment("--end", end, zone, now).timestamp() * SECOND)) < first:
        raise UsageError("--end is before --start.")
    windows = []
    for other in preceding(name, lambda: inputs.names(home)):
        with suppress(TelemetryError):
            window = open_experiment(home, other)
            windows += [window] if window.series.height else []
    reach = PAST_CELLS * round(max(usual, experiment.settings.grid.step) * SECOND)
    around = panels(
        experiment, leading_up_to(experiment, windows), (first - reach, last + reach), min_cells=2
    )
    if not (ranked := suspects(around, first, max(last, first + 1))):
        span = " to ".join(
            f"{each:%Y-%m-%dT%H:%M:%SZ}" for each in series.select(pl.min("start"), pl.max("stop")).row(0)
        )
        raise UsageError(
            f"{name} has no readings at {as_datetime(first):%Y-%m-%dT%H:%M:%SZ} that can be compared with "
            f"others before or after. Its data runs from {span}."
        )
    columns = len(_HEADER) - (form == "table" and len({each.trial for each in ranked}) == 1)
    rows = [
        (
            *(rank, each.series.entity, each.series.metric, _rounded(each.observed), _rounded(each.expected)),
            *(each.series.unit, as_datetime(each.moved), round(each.score, 1), each.trial),
        )[:columns]
        for rank, each in enumerate(ranked, 1)
    ]
    print_rows(_HEADER[:columns], rows[:_MAX_TABLE_ROWS] if form == "table" else rows, form)
    if form == "table" and len(rows) > _MAX_TABLE_ROWS:
        say(f"The first {_MAX_TABLE_ROWS} of {len(rows):,} entities are shown. Use --format csv for all.")
    if form == "table" and ranked[0].score < 2:
        say("No entity changed by much more than it usually does.")
    return 0
