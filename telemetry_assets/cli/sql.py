"""`telemetry sql`: query the tables."""

from itertools import chain, islice
from typing import Annotated

from typer import Argument

from telemetry_assets.cli import say
from telemetry_assets.cli.options import (
    Format,
    HomeOption,
)
from telemetry_assets.cli.output import print_rows
from telemetry_assets.storage.sql import select

_MAX_TABLE_ROWS = 10_000


def main(
    home: HomeOption,
    query: Annotated[str, Argument(metavar="QUERY", help='DuckDB SQL. Try "show tables".')],
    form: Format = "table",
) -> int:
    with select(home, query) as cursor:
        rows = chain.from_iterable(iter(lambda: cursor.fetchmany(10_000), []))
        shown = islice(rows, _MAX_TABLE_ROWS) if form == "table" else rows
        print_rows([column[0] for column in cursor.description], shown, form)
        if next(rows, None):
            say(f"Only the first {_MAX_TABLE_ROWS:,} rows are shown. Use --format csv for all.")
    return 0
