"""Numbers as people read them, for findings, checks and chart readings."""

import math
from collections.abc import Sequence

_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))
_PREFIXED_UNITS = ("W", "J", "B", "B/s", "Hz", "Wh", "FLOP/s")


def figure(value: float | None, digits: int = 3) -> str:
    """`0.00251`, `42.6`, `65,793`: some significant digits, and every digit before the point."""
    if value is None or not math.isfinite(value):
        return "n/a"
    if value == 0 or not 1e-6 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    spelled = f"{value:,.{decimals}f}"
    return spelled.rstrip("0").rstrip(".") if decimals else spelled


def amount(value: float | None, unit: str | None) -> str:
    """A figure with its unit: `446 GB`, `9.6%`, `35.2 host-hours`."""
    if value is not None and unit in _PREFIXED_UNITS:
        for size, prefix in _PREFIXES:
            if abs(value) >= size:
                return f"{figure(value / size)} {prefix}{unit}"
    return f"{figure(value)}{'' if unit == '%' else ' '}{unit or ''}".strip()


def percent(share: float | None) -> str:
    """A share from 0 to 1 as `9.6%` or `52%`. Only the whole is `100%`."""
    if share is None:
        return "n/a"
    if 0.995 <= share < 1:
        return f"{math.floor(share * 1000) / 10}%"
    return f"{figure(100 * share, 2)}%"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "n/a"
    for size, unit, start in ((86_400, "days", 3 * 86_400), (3600, "h", 7200), (60, "min", 180)):
        if abs(seconds) >= start:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds * 1000)} ms" if 0 < abs(seconds) < 0.1 else f"{figure(seconds)} s"


def energy(joules: float | None) -> str:
    return f"{figure(joules / 3.6e6)} kWh" if joules and abs(joules) >= 3.6e5 else amount(joules, "J")


def count(number: int, noun: str, plural: str | None = None) -> str:
    """`1 host`, `1,024 hosts`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listing(items: Sequence[str], most: int = 3, joint: str = "and") -> str:
    """`a, b and c`, or `a, b, c and 4 more`."""
    shown = [*items[:most], *([f"{len(items) - most:,} more"] if len(items) > most else [])]
    return f" {joint} ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))
