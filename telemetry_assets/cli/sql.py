"""`telemetry sql`: query the tables."""

import argparse
from itertools import chain, islice

from telemetry_assets.cli import say
from telemetry_assets.cli.output import add_format, print_rows
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.sql import select

_MOST_TABLE_ROWS = 10_000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", metavar="QUERY", help='DuckDB SQL; try "show tables"')
    add_format(parser)


def main(args: argparse.Namespace, home: Home) -> int:
    with select(home, args.query) as cursor:
        rows = chain.from_iterable(iter(lambda: cursor.fetchmany(10_000), []))
        shown = islice(rows, _MOST_TABLE_ROWS) if args.format == "table" else rows
        print_rows([column[0] for column in cursor.description], shown, args.format)
        if next(rows, None):
            say(f"Only the first {_MOST_TABLE_ROWS:,} rows are shown. Use --format csv for all.")
    return 0
