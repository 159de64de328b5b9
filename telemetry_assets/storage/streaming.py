"""Write a Parquet file batch by batch, so that a table need never be in memory whole."""

from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from telemetry_assets.schemas.table import EXPERIMENT, Table

# Small enough that reading one series skips most of a large table.
ROW_GROUP = 200_000


def spread(table: Table, experiment: str, readings: pl.DataFrame, series: pl.DataFrame, on: str) -> pa.Table:
    """Give each reading its series' text as a dictionary index, without spelling the text out."""
    firsts = np.searchsorted(readings[on].to_numpy(), series[on].cast(readings.schema[on]).to_numpy())
    row = pl.Series(
        np.repeat(np.arange(series.height, dtype=np.uint32), np.diff(firsts, append=readings.height))
    )
    columns = {}
    for column in (EXPERIMENT, *table.columns):
        if column.dtype != pl.String:
            columns[column.name] = readings[column.name].cast(column.dtype).to_arrow()
            continue
        texts = [experiment] * series.height if column is EXPERIMENT else series[column.name].to_list()
        words = list(dict.fromkeys(text for text in texts if text is not None))
        number = {word: index for index, word in enumerate(words)}
        # Arrays come through Polars, since Arrow's own constructors import pandas wherever it is installed.
        indices = pl.Series([number.get(text) for text in texts], dtype=pl.Int32).gather(row).to_arrow()
        dictionary = pl.Series(words, dtype=pl.String).to_arrow(compat_level=pl.CompatLevel.oldest())
        columns[column.name] = pa.DictionaryArray.from_arrays(indices, dictionary, safe=False)
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def write_batches(path: Path, batches: Iterable[pa.Table], metadata: Mapping[str, str]) -> None:
    """The first batch gives the schema."""
    rest = iter(batches)
    first = next(rest)
    counted = [
        field.name
        for field in first.schema
        if pa.types.is_timestamp(field.type) or pa.types.is_integer(field.type)
    ]
    plain = [field.name for field in first.schema if pa.types.is_floating(field.type)]
    writer = pq.ParquetWriter(
        path,
        first.schema,
        compression="lz4",
        use_dictionary=[name for name in first.column_names if name not in (*counted, *plain)],
        column_encoding=dict.fromkeys(counted, "DELTA_BINARY_PACKED"),
        write_statistics=[name for name in first.column_names if name in (*counted, "metric")],
        write_batch_size=16_384,
        # Arrow's own schema would bring dictionary columns back as categoricals.
        store_schema=False,
    )
    with writer:
        writer.add_key_value_metadata(dict(metadata))
        for batch in chain([first], rest):
            if batch.num_rows:
                writer.write_table(batch, row_group_size=ROW_GROUP)
