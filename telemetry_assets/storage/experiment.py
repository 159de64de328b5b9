"""One experiment's stored tables, as an analysis sees them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from telemetry_assets.schemas.tables import INPUT_TABLES, SIGNAL_TABLES
from telemetry_assets.settings import Settings

# About 50 MB of readings, which leaves room for the copies that a transform makes.
BATCH_SAMPLES = 1_500_000
# The stages only pass readings through, which is quickest in batches that reuse the same memory.
_STREAMED_SHARE = 3

_SCHEMAS: dict[str, Mapping[str, pl.DataType]] = {
    table.name: table.schema for table in (*INPUT_TABLES, *SIGNAL_TABLES)
}


def in_batches(series: pl.DataFrame, by: Sequence[str], streamed: bool = False) -> Iterator[pl.DataFrame]:
    """Cut rows that have a `samples` count into batches of about `BATCH_SAMPLES`, never dividing a `by` group."""
    if series.is_empty():
        return
    size = BATCH_SAMPLES // _STREAMED_SHARE if streamed else BATCH_SAMPLES
    groups = series.group_by(by, maintain_order=True).agg(pl.col("samples").sum())
    groups = groups.select(*by, _batch=(pl.col("samples").cum_sum() - pl.col("samples")) // size)
    numbered = series.join(groups, on=by, nulls_equal=True, maintain_order="left")
    yield from numbered.sort("_batch", maintain_order=True).partition_by("_batch", include_key=False)


def among(column: str, numbers: pl.Series) -> pl.Expr:
    """Select by series number in a way that lets a Parquet scan skip the row groups between them."""
    numbers = numbers.unique().sort()
    if numbers.is_empty():
        return pl.lit(False)
    # The widest holes split the numbers into a few ranges, which row-group statistics can answer.
    holes = numbers.diff().fill_null(0)
    cuts = sorted(index for index in holes.arg_sort(descending=True).head(31) if holes[index] > 1)
    ranges = list(zip([0, *cuts], [*cuts, len(numbers)], strict=True))
    within = pl.any_horizontal(pl.col(column).is_between(numbers[a], numbers[b - 1]) for a, b in ranges)
    exact = all(numbers[b - 1] - numbers[a] == b - 1 - a for a, b in ranges)
    return within if exact else within & pl.col(column).is_in(numbers.implode())


class Experiment:
    """Pick signals from `series` with `find`, then load only those with `readings` or `cells`.

    `inputs` are the declared assets by name: a table as a lazy frame, a file as bytes. One that belongs to
    another experiment is named `asset@experiment`.
    """

    def __init__(self, name: str, settings: Settings, inputs: Mapping[str, Any]) -> None:
        self.name = name
        self.settings = settings
        self._inputs = inputs
        self._tables: dict[str, pl.DataFrame] = {}

    def _input(self, asset: str) -> Any:
        try:
            return self._inputs[asset]
        except KeyError:
            raise LookupError(f"{asset} is not among the declared inputs") from None

    def with_tables(self, tables: Mapping[str, pl.DataFrame]) -> "Experiment":
        """This experiment, with tables that the same step has just made."""
        made = {name: frame.lazy() for name, frame in tables.items()}
        return Experiment(self.name, self.settings, {**self._inputs, **made})

    def scan(self, table: str) -> pl.LazyFrame:
        return self._input(table).drop("experiment", strict=False)

    def table(self, table: str) -> pl.DataFrame:
        """A whole table. Use `scan` for one that has a row a reading."""
        if table not in self._tables:
            self._tables[table] = self.scan(table).collect()
        return self._tables[table]

    def file(self, asset: str) -> bytes | None:
        """The content of an asset that is not a table, or None if it has none."""
        return self._input(asset) or None

    def borrowed(self, asset: str) -> dict[str, Any]:
        """By experiment, the versions of an input that `Analysis.borrows` asked for and that exist."""
        keys = (key for key in self._inputs if key.startswith(f"{asset}@") and self._inputs[key] is not None)
        return {key.partition("@")[2]: self._inputs[key] for key in keys}

    @property
    def simulated(self) -> bool:
        """Whether a generator wrote any of the trials."""
        return bool(self.table("trials")["simulated"].any())

    @property
    def series(self) -> pl.DataFrame:
        """The `signal_series` table."""
        return self.table("signal_series")

    def find(self, *quantities: str, kind: str | None = None) -> pl.DataFrame:
        """The rows of `series` for some quantities or, given none, for all but the bookkeeping ones."""
        wanted = pl.col("quantity").is_in(quantities) if quantities else ~pl.col("bookkeeping")
        return self.series.filter(wanted & (pl.col("kind") == kind) if kind else wanted)

    def batches(self, series: pl.DataFrame, by: Sequence[str] = ("trial", "host")) -> Iterator[pl.DataFrame]:
        """Rows of `series` in batches whose readings fit in memory."""
        return in_batches(series, by)

    def readings(self, series: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """series, time, value, interval_seconds and `columns` of `series`, sorted by series and time."""
        # A gauge has no intervals, and decoding a column of nulls takes a third of the time.
        only_gauges = "rate" in series.columns and not series["rate"].any()
        interval = pl.lit(None, pl.Float64).alias("interval_seconds") if only_gauges else "interval_seconds"
        return self._load("signals", ("time", "value", interval), series, columns)

    def cells(self, series: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """series, time, value, samples, filled and `columns` of `series`, from the grid, sorted likewise."""
        return self._load("aligned_grid", ("time", "value", "samples", "filled"), series, columns)

    def _load(
        self, table: str, own: Sequence[str | pl.Expr], series: pl.DataFrame, columns: Sequence[str]
    ) -> pl.DataFrame:
        rows = self.scan(table).filter(among("series", series["series"])).select("series", *own).collect()
        if not columns:
            return rows
        facts = series.select("series", *columns).unique("series").sort("series")
        firsts = rows["series"].search_sorted(facts["series"].cast(pl.Int64)).to_numpy()
        owner = np.repeat(np.arange(facts.height, dtype=np.uint32), np.diff(firsts, append=rows.height))
        return rows.hstack(facts.drop("series")[owner])
