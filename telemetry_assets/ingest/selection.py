"""What the `filter` settings keep, and which times are outliers."""

import numpy as np
import polars as pl

from telemetry_assets.settings import Settings
from telemetry_assets.signals.clocks import in_utc

_YEAR_MICROSECONDS = 365 * 86_400 * 1_000_000
_OUTLIER_DEVIATIONS = 100
_MAX_OUTLIER_SHARE = 0.05

OUTLIER_REASON = "the time is more than a year from the rest of the file"


def outside_window(first: str, last: str, settings: Settings) -> pl.Expr:
    """Whether a row that lasts from one column's time to another's misses the filter's window."""
    start, end = settings.filter.start, settings.filter.end
    outside = pl.repeat(False, pl.len())
    if start:
        outside |= pl.col(last) < in_utc(start, settings)
    if end:
        outside |= pl.col(first) > in_utc(end, settings)
    return outside


def time_outliers(times: pl.Series) -> pl.Series | None:
    """Mark the few times, such as a zero read as 1970, that lie far from all the others. None if none do."""
    stated = times.to_physical().drop_nulls().to_numpy()
    if not len(stated) or np.ptp(stated) <= _YEAR_MICROSECONDS:
        return None
    moments = times.to_physical().cast(pl.Float64)
    frame = moments.to_frame("moment")
    distance = (pl.col("moment") - pl.col("moment").quantile(0.5, "higher")).abs()
    reach = pl.max_horizontal(_YEAR_MICROSECONDS, _OUTLIER_DEVIATIONS * distance.quantile(0.5, "lower"))
    far = frame.select((distance > reach).fill_null(False)).to_series()
    few = far.sum() <= _MAX_OUTLIER_SHARE * len(far) or moments.filter(far).n_unique() == 1
    return far if far.any() and few else None
