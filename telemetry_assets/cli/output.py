"""Rows as an aligned table, CSV or JSON."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from itertools import takewhile
from typing import Any

from telemetry_assets.errors import printable

Rows = Iterable[Sequence[Any]]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return value.isoformat() if isinstance(value, date) else value


def _escape_formula(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value


def _formatted(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e7 <= abs(value) < 1e17 else f"{value:.10g}"
    return (
        ""
        if value is None
        else printable(str(value).lower() if isinstance(value, bool) else str(value)).replace("\n", " ")
    )


def _table(header: Sequence[str], rows: Rows) -> None:
    body = list(rows)
    cells = [[_formatted(value) for value in row] for row in (header, *body)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(type(row[index]) in (int, float) for row in body) for index in range(len(header))]
    cells.insert(1, ["-" * min(width, 60) for width in widths])
    for row in cells:
        padded = (
            cell.rjust(w) if right else cell.ljust(w)
            for cell, w, right in zip(row, widths, numeric, strict=True)
        )
        print("  ".join(padded).rstrip())


def _has_reader(_: object) -> bool:
    return not getattr(sys.stdout, "broken", False)


def print_rows(header: Sequence[str], rows: Rows, form: str) -> None:
    plain = ([_plain(value) for value in row] for row in takewhile(_has_reader, rows))
    if form == "table":
        _table(header, plain)
    elif form == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(_escape_formula, header))
        writer.writerows(map(_escape_formula, row) for row in plain)
    else:
        # A repeated name would hide a column.
        keys = [
            name if name not in header[:index] else f"{name}_{index}" for index, name in enumerate(header)
        ]
        sys.stdout.write("[")
        for index, row in enumerate(plain):
            sys.stdout.write(",\n" * bool(index) + json.dumps(dict(zip(keys, row, strict=True)), default=str))
        print("]")
