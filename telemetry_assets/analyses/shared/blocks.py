"""The pieces of a report section. Every string is plain text: the report escapes it."""

from collections.abc import Mapping
from typing import Any

import msgspec
import polars as pl

from telemetry_assets.catalogue.identity import UNKNOWN

Figure = dict[str, Any]

MAX_ROWS = 100_000
# Beyond these digits a number shows only the rounding errors of its arithmetic.
_DIGITS = 12


class Heading(msgspec.Struct, tag=True):
    """Starts a part of a section, which is closed unless it comes first or a finding links to a chart in it."""

    text: str


class Text(msgspec.Struct, tag=True):
    """A paragraph. Words between backticks are set as code."""

    text: str


class Stats(msgspec.Struct, tag=True):
    """A row of headline figures, by label."""

    figures: dict[str, str]


class Chart(msgspec.Struct, tag=True):
    """`id` is unique in its analysis, and is what a finding's `chart` names.

    `reading` is one computed sentence on what the chart shows. Neighbouring charts that share a `group`
    show one at a time, chosen by title from a menu.
    """

    id: str
    title: str
    figure: Figure
    reading: str
    group: str | None = None


class Rows(msgspec.Struct, tag=True):
    """A table to search, sort and download. Build it with `rows`.

    `cells` is the JSON of the first `MAX_ROWS` rows, which goes into the page without being decoded.
    """

    title: str
    header: list[str]
    cells: msgspec.Raw
    total: int
    note: str


Block = Heading | Text | Stats | Chart | Rows


def rows(title: str, frame: pl.DataFrame, columns: Mapping[str, str], note: str = "") -> Rows:
    """A whole frame, up to `MAX_ROWS`, with what matters sorted to the top.

    `columns` maps names to headers with units. Keep numbers as numbers: the page formats them.
    """
    shown = frame.head(MAX_ROWS).select(*columns)
    shown = shown.with_columns(
        pl.col(pl.Datetime).dt.strftime("%Y-%m-%d %H:%M:%S"), pl.col(pl.Float64).round_sig_figs(_DIGITS)
    )
    cells = msgspec.Raw(msgspec.json.encode(shown.rows()))
    return Rows(title, list(columns.values()), cells, frame.height, note)


def _is_filled(column: pl.Series) -> bool:
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        return column.count() > 0
    return column.cast(pl.String).replace(UNKNOWN, None).count() > 0


def filled_rows(title: str, frame: pl.DataFrame, columns: Mapping[str, str], note: str = "") -> Rows:
    """Like `rows`, without those columns after the first that the data cannot fill."""
    filled = {
        name: header
        for index, (name, header) in enumerate(columns.items())
        if not index or _is_filled(frame[name])
    }
    return rows(title, frame, filled, note)


def trial_header(frame: pl.DataFrame) -> dict[str, str]:
    """The trial's column for `rows`, where there are several trials to tell apart."""
    return {"trial": "Trial"} if frame["trial"].n_unique() > 1 else {}
