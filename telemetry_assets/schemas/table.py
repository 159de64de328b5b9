"""How a table is declared, and the columns that many tables share."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import polars as pl

from telemetry_assets.errors import TelemetryError

UTC_TIME = pl.Datetime("us", "UTC")
# Where files without a clock begin. It keeps them in line with each other, and no time up to its year is a date.
NOMINAL_START = datetime(2000, 1, 1, tzinfo=UTC)
_LABELS = json.JSONEncoder(sort_keys=True, ensure_ascii=False, separators=(",", ":"))


class SchemaError(TelemetryError):
    """A frame does not fit its table."""


@dataclass(frozen=True)
class Column:
    name: str
    dtype: pl.DataType
    description: str


def text(name: str, description: str) -> Column:
    return Column(name, pl.String(), description)


def number(name: str, description: str) -> Column:
    return Column(name, pl.Float64(), description)


def integer(name: str, description: str) -> Column:
    return Column(name, pl.Int64(), description)


def flag(name: str, description: str) -> Column:
    return Column(name, pl.Boolean(), description)


def moment(name: str, description: str) -> Column:
    return Column(name, UTC_TIME, description)


EXPERIMENT = text("experiment", "The experiment, which is also the Dagster partition.")
TRIAL = text("trial", "The execution inside the experiment; `main` for files at the top.")
ENTITY = text("entity", "The thing measured.")
KIND = text("kind", "The entity's kind: node, hwt, lwp, gpu, pod, service, queue, nodegroup, device or site.")
HOST = text("host", "The machine, as its host name without a port.")
METRIC = text("metric", "The catalogue's name for the quantity, or the source's own where it has none.")
TIME = moment("time", "When the reading was taken, in UTC.")


@dataclass(frozen=True)
class Table:
    """A stored table. The store adds the `experiment` column.

    `key` names the columns that identify a row; rows are stored in that order. `further_columns`
    describes columns that depend on the data, such as features, and so permits them.
    """

    name: str
    description: str
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    further_columns: str | None = None

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({column.name: column.dtype for column in self.columns})

    def empty(self) -> pl.DataFrame:
        return self.schema.to_frame()

    def from_rows(self, rows: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
        """Build the table from dictionaries; a column that a row leaves out is null."""
        return pl.DataFrame([dict(row) for row in rows], schema=self.schema)

    def conform(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Give a frame this table's columns, types and row order, with null for NaN and infinity."""
        schema = self.schema
        if frame.is_empty() and frame.schema == schema:
            return frame.clone()
        if missing := [name for name in schema if name not in frame.columns]:
            raise SchemaError(f"Table {self.name} lacks the columns {', '.join(missing)}.")
        further = [name for name in frame.columns if name not in schema and name != EXPERIMENT.name]
        try:
            frame = frame.select(*schema, *(further if self.further_columns else ())).cast(schema)
        except pl.exceptions.PolarsError as error:
            raise SchemaError(f"Table {self.name} has a column of the wrong type: {error}") from error
        floats = [name for name, dtype in frame.schema.items() if dtype.is_float()]
        frame = frame.with_columns(pl.when(pl.col(name).is_finite()).then(pl.col(name)) for name in floats)
        if not self.key:
            return frame
        if frame.select(self.key).is_duplicated().any():
            raise SchemaError(f"Table {self.name} has rows that share their {', '.join(self.key)}.")
        return frame.sort(self.key, nulls_last=True)


@dataclass(frozen=True)
class Artifact:
    """An asset that is a file and not a table, such as a trained model."""

    name: str
    description: str
    file: str


def encode_labels(labels: Mapping[str, str | None]) -> str:
    """Spell a label set one way, so that equal sets are equal text. An empty label is an absent one."""
    present = {key: value for key, value in labels.items() if value}
    return _LABELS.encode(present)
