"""Units as files spell them, and their size in a base unit."""

from functools import lru_cache
from typing import NamedTuple


class Unit(NamedTuple):
    """`base` is W, J, B, B/s, %, s, Hz, °C or the like; a value times `factor` is in it."""

    base: str
    factor: float


_LARGE = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_SMALL = {"m": 1e-3, "µ": 1e-6, "μ": 1e-6, "u": 1e-6, "n": 1e-9}
_BINARY = {"Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30, "Ti": 2.0**40, "Pi": 2.0**50}
_WORDS = {"": 1.0, "micro": 1e-6, "milli": 1e-3, "kilo": 1e3, "mega": 1e6, "giga": 1e9}


def _family(base: str, prefixes: dict[str, float], *spellings: str, size: float = 1.0) -> dict[str, Unit]:
    return {
        prefix + spelling: Unit(base, factor * size)
        for spelling in spellings
        for prefix, factor in prefixes.items()
    }


def _plain(base: str, *spellings: str, size: float = 1.0) -> dict[str, Unit]:
    return dict.fromkeys(spellings, Unit(base, size))


_UNITS: dict[str, Unit] = {
    **_family("W", _LARGE | _SMALL, "W"),
    **_family("W", _WORDS, "watt", "watts"),
    **_family("W", {"m": 1e-3, "k": 1e3}, "Watt", "Watts"),
    **_family("J", _LARGE | _SMALL, "J", "Ws"),
    **_family("J", _WORDS, "joule", "joules"),
    **_family("J", _LARGE | _SMALL, "Wh", "W·h", size=3600),
    **_family("J", _WORDS, "watt-hours", "watthours", size=3600),
    **_family("V", _LARGE | _SMALL, "V"),
    **_family("V", _WORDS, "volts"),
    **_family("A", {"": 1.0, "m": 1e-3, "k": 1e3}, "A"),
    **_family("A", _WORDS, "amps", "amperes"),
    **_family("Hz", _LARGE, "Hz"),
    **_family("Hz", _WORDS, "hertz"),
    **_family("B", _LARGE | _BINARY, "B", "Byte", "Bytes"),
    **_plain("B", "byte", "bytes"),
    **_plain("B", *("Ki", "kiB"), size=2.0**10),
    **{prefix: Unit("B", factor) for prefix, factor in _BINARY.items()},
    **_family("B", _LARGE | _BINARY, "bit", "bits", size=1 / 8),
    **_family("B/s", _LARGE | _BINARY, "B/s", "Bps", "B/sec", "Byte/s", "Bytes/s", "bytes/s"),
    **_family("B/s", _LARGE | _BINARY, "b/s", "bps", "bit/s", "bits/s", size=1 / 8),
    **_family("FLOP/s", _LARGE, "FLOP/s", "F/s", "FLOPS", "Flop/s", "Flops/s"),
    **_family("s", {"": 1.0} | _SMALL, "s", "sec"),
    **_family("s", {"": 1.0, "milli": 1e-3, "micro": 1e-6, "nano": 1e-9}, "second", "seconds"),
    **_plain("s", "secs"),
    **_plain("s", "min", "mins", "minute", "minutes", size=60),
    **_plain("s", "h", "hr", "hour", "hours", size=3600),
    **_plain("s", "day", "days", size=86_400),
    **_plain("s", "week", "weeks", size=604_800),
    **_plain("%", "%", "percent", "pct", "perc"),
    **_plain("%", "ratio", "fraction", size=100),
    **_plain("°C", "°C", "ºC", "℃", "C", "degC", "celsius"),
    **_plain("°F", "°F", "ºF", "℉", "degF", "fahrenheit"),
    **_plain("rpm", "rpm"),
    **_plain("cores", "cores"),
    **_plain("cores", "millicores", size=1e-3),
    **_family("1/s", _LARGE, "ops/s", "op/s", "req/s", "p/s", "io/s", "rd/s", "wr/s", "c/s"),
    **_plain("1/s", "1/s", "/s", "iops", "rps", "pps"),
    **_plain("g/kWh", "g/kWh", "gCO2/kWh", "gCO2e/kWh", "gCO2eq/kWh", "gCO₂eq/kWh", "kg/MWh"),
    **_plain("g/kWh", "kg/kWh", size=1000),
}


def _in_any_case() -> dict[str, Unit]:
    """The spellings that mean one thing whatever their case: `KWH` does, and `mw` and `mb/s` do not."""
    meanings: dict[str, set[Unit]] = {}
    for spelling, unit in _UNITS.items():
        meanings.setdefault(spelling.casefold(), set()).add(unit)
    return {spelling: units.pop() for spelling, units in meanings.items() if len(units) == 1}


_ANY_CASE = _in_any_case()


@lru_cache(maxsize=4096)
def parse_unit(spelling: str | None) -> Unit | None:
    """The unit that a spelling names, or None where it names none that we know."""
    spelling = (spelling or "").replace(" ", "")
    return _UNITS.get(spelling) or _ANY_CASE.get(spelling.casefold())
