"""The report's list of the feature tables."""

from collections.abc import Iterator

import polars as pl

from telemetry_assets.analyses.shared.blocks import Block, Text, rows


def section(sizes: pl.DataFrame) -> Iterator[Block]:
    yield Text(
        "Each entity's signals are summarized as one row, which the classifier and the clusters read. "
        "Query the tables with `telemetry sql`."
    )
    yield rows("Feature tables", sizes, {name: name.capitalize() for name in sizes.columns})
