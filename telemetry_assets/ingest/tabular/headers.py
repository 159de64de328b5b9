"""Column names: how they are compared, and the unit that they state."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from telemetry_assets.units import parse_unit

_BRACKETED = re.compile(r"(?P<name>.*?)\s*[\[(]\s*(?:in )?(?P<unit>[^\[\]()]+?)\s*[\])]")
_TRAILING = re.compile(r"(?P<name>.+?)(?: in | / |, )(?P<unit>\S+)")
# In `Power/W` the slash states a unit, and in `tokens/J` it divides.
_OVER_UNIT = re.compile(
    r"(?P<name>[^/]*(?i:power|consumption|energy|voltage|current|temperature))/(?P<unit>[mk]?(?:Wh?|[JVA])|°C)"
)
_MAX_LENGTH_WITH_UNIT = 300
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
# Suffixes that mean one thing. `_mb` is often MiB and `_percent` often 0 to 1, so they are left to the catalogue.
_SUFFIXES = {
    spelling.casefold(): spelling
    for spelling in (
        *("W", "kW", "uW", "watt", "watts", "milliwatts", "microwatts", "kilowatts", "megawatts"),
        *("J", "kJ", "uJ", "joule", "joules", "millijoules", "microjoules", "kilojoules", "Wh", "kWh"),
        *("nJ", "GJ", "uWh", "GWh", "nanojoules", "megajoules"),
        *("Hz", "kHz", "MHz", "GHz", "hertz", "bytes", "KiB", "MiB", "GiB", "TiB", "celsius", "degC"),
        *("seconds", "ms", "milliseconds", "microseconds", "volts", "amps", "amperes", "rpm"),
    )
}
_CASED_SUFFIX = re.compile(r"(?<![A-Za-z])(mW|MW|mJ|MJ|mWh|MWh|kWh|kW|kJ|[kMG]Hz|[KMGT]iB)$")
# In `price_kwh` the unit is a divisor, and in `disk_w` it is a write.
_NOT_A_UNIT_AFTER = frozenset({"per", "price", "cost", "co", "gco", "carbon", "intensity", "eur", "usd"})
_WRITES = frozenset({"disk", "io", "iops", "bytes", "ops", "kb", "mb"})


@dataclass(frozen=True)
class Header:
    """`text` is as written and `name` lacks the bracketed unit. `column` is its name in `Sheet.cells`."""

    text: str
    name: str
    unit: str | None
    column: str

    @property
    def key(self) -> str:
        return key_of(self.name)


@lru_cache(maxsize=65_536)
def key_of(name: str) -> str:
    """Drop case, spaces and punctuation, so that `Task ID`, `task_id` and `taskId` are one name."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def words_of(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


def split_unit(text: str) -> tuple[str, str | None]:
    """`power [W]` is `power` in W. Brackets that hold no unit, as in `power (left)`, stay in the name."""
    for form in (_BRACKETED, _TRAILING, _OVER_UNIT) if len(text) <= _MAX_LENGTH_WITH_UNIT else ():
        if (match := form.fullmatch(text)) and match["name"] and parse_unit(match["unit"]):
            return match["name"], match["unit"]
    return text, None


@lru_cache(maxsize=65_536)
def unit_in_name(name: str) -> str | None:
    """The unit that a name's last word clearly is, as in `energy_kwh` or `powerDrawWatt`."""
    *before, last = words_of(name) or [""]
    divides = _NOT_A_UNIT_AFTER.intersection(before) or (
        name.casefold().endswith(f"/{last}") and last in ("w", "j", "wh", "kwh")
    )
    if divides or (last == "w" and _WRITES.intersection(before)):
        return None
    # A name in capitals cannot tell milliwatts from megawatts.
    if (cased := _CASED_SUFFIX.search(name)) and not name.isupper():
        return cased[0]
    return _SUFFIXES.get(last) if before or len(last) > 1 else None


def headers_of(texts: Sequence[str], units: Sequence[str] = ()) -> list[Header]:
    """Name every column, each differently. `units` is the row of units that some tables have below the names."""
    headers = []
    for index, written in enumerate(texts):
        text = " ".join(written.split())
        name, unit = split_unit(text)
        below = units[index].strip(" []()") if index < len(units) else ""
        headers.append(Header(text, name, unit or (below if parse_unit(below) else None), str(index)))
    counts = Counter(header.name for header in headers)
    seen: Counter[str] = Counter()
    for index, header in enumerate(headers):
        name = header.text if counts[header.name] > 1 else header.name
        seen[name] += 1
        if not name:
            name = f"column {index + 1}"
        elif seen[name] > 1:
            name = f"{name} #{seen[name]}"
        headers[index] = replace(header, name=name)
    return headers
