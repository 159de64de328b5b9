"""Tell the codes that power meters send for a missing value from their readings.

A large meter passes through these numbers in earnest, so a code must stand out from all its other readings.
"""

import polars as pl

from telemetry_assets.signals.mapping import Resolved
from telemetry_assets.units import parse_unit

_WHOLE = (9999, 99_999, 999_999, 2**15 - 1, 2**15, 2**16 - 2, 2**16 - 1, 2**31 - 1, 2**32 - 1)
# A logger may have divided a register that counts tenths or thousandths.
CODES = [code / divisor for code in _WHOLE for divisor in (1, 10, 1000)]
_STANDS_OUT = 2
# Below this, a listed number may well be a machine's reading: 999.9 W, or 9,999 mW.
_MIN_WATTS = 999.9
# A meter that shows nothing but a code is believed up to a rack-sized GPU server.
_MAX_STEADY_WATTS = 20_000


def watts_per_unit(series: Resolved) -> float | None:
    """The factor that turns a series of power readings into watts. None for any other series."""
    if series.matches:
        match = series.matches[0]
        is_power = match.metric.unit == "W" and match.reading == "gauge" and not match.source.convert
        return match.scale if is_power else None
    unit = parse_unit(series.unit or series.raw.name.rpartition("_")[2])
    return unit.factor if unit and unit.base == "W" else None


def is_code(value: pl.Expr, factor: pl.Expr, series: str) -> pl.Expr:
    """`factor` is `watts_per_unit`, and `series` the column that tells the meters apart."""
    watts = value * factor
    listed = value.is_in(CODES) & (watts >= _MIN_WATTS)
    highest_other = pl.when(~listed).then(watts).max().over(series)
    return listed & (watts > (_STANDS_OUT * highest_other).fill_null(_MAX_STEADY_WATTS))
