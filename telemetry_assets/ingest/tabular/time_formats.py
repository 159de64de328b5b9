"""Recognises how one time is spelt, so that a whole column can be parsed in that format."""

import re
from functools import lru_cache
from typing import NamedTuple

# Names of a time column, best first, as `key_of` spells them.
TIME_NAMES = (
    *("timestamp", "time", "datetime", "ts", "timestamputc", "timeutc", "datetimeutc", "utc", "epoch"),
    *("unixtime", "unixtimestamp", "epochtime", "sampletime", "eventtime", "localtime", "date", "when", "t"),
    *("zeitstempel", "zeit", "datum", "fecha", "horodatage", "elapsed", "elapsedtime"),
)

# Hours east of UTC. CST, IST and BST are absent because each names several zones.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "UT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2}
_ZONES |= {"EET": 2, "EEST": 3, "MSK": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}
_ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONES |= {"NZST": 12, "NZDT": 13}

_MONTH = r"(?P<b>(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_WEEKDAY = r"(?:(?P<a>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*),? )?"
_CLOCK = r"(?P<H>\d\d?)[:.h_-](?P<M>\d\d)(?:[:._-](?P<S>\d\d)(?P<f>\.\d+)?)?(?: ?(?P<p>[ap]m))?"
_ZONE = (
    r"(?: ?(?P<zone>[a-z]{1,5}))?(?: ?(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?"
    r"(?: [a-z]{3,5}| ?\[[\w/+-]+\]| \([a-z ]+\))?"
)
_THEN = r"(?:[t_: -]|, | - | at )"
_DATES = (
    r"(?P<Y>\d{4})[-/.年] ?(?P<m>\d\d?)[-/.月] ?(?P<d>\d\d?)日?",
    r"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)[-/.] ?(?P<Y>\d{4}|\d\d)",
    rf"(?P<d>\d\d?)\.?[-/ ]?{_MONTH}\.?,?[-/ ]?(?P<Y>\d{{4}}|\d\d)",
    rf"{_MONTH}\.?[- ](?P<d>\d\d?),?[- ](?P<Y>\d{{4}})",
    rf"(?P<Y>\d{{4}})[- ]{_MONTH}[- ](?P<d>\d\d?)",
)
_SPELLINGS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        *(rf"{_WEEKDAY}{date}(?:{_THEN}{_CLOCK}{_ZONE})?" for date in _DATES),
        rf"{_WEEKDAY}{_MONTH} (?P<d>\d\d?) {_CLOCK}{_ZONE} (?P<Y>\d{{4}})",
        r"(?P<Y>(?:19|20)\d\d)-?(?P<m>[01]\d)-?(?P<d>[0-3]\d)"
        rf"(?:[t_ -]?(?P<H>[0-2]\d):?(?P<M>[0-5]\d)(?::?(?P<S>[0-5]\d)(?P<f>\.\d+)?)?{_ZONE})?",
    )
)
_EPOCH = re.compile(r"[12]\d{9}(\d{3}){0,3}([.,]\d+)?|[12][.,]\d{8,}[eE]\+?(0?9|12)")
_TIME_SIGNS = re.compile(r"\d(:\d|\d{7}|[-/. 年]+\w+[-/., 月]+\d|[A-Za-z]{3}\d)|[a-z]\.?[- ]\d\d?,?[- ]\d")
TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d([.,:]\d+)?)?( ?[AaPp][Mm])?(Z|[-+]\d\d:?\d\d)?")


class TimeFormat(NamedTuple):
    """`pattern` is for strptime, with `{0}`, `{1}` and `{2}` where the order of a date's parts is open.

    `offset_minutes` is None for local time. `zone` is an abbreviation that does not fix the offset.
    """

    pattern: str
    offset_minutes: int | None
    zone: str | None = None

    @property
    def open_order(self) -> bool:
        return "{0}" in self.pattern

    def in_order(self, order: str) -> str:
        parts = {"dmy": ("%d", "%m", "%y"), "mdy": ("%m", "%d", "%y"), "ymd": ("%y", "%m", "%d")}[order]
        return self.pattern.format(*parts) if self.open_order else self.pattern


def tidy(cell: str) -> str:
    """One space between parts, and a point before a fraction of a second."""
    cell = " ".join(cell.split())
    return re.sub(r"(:\d\d),(\d)", r"\1.\2", cell) if "," in cell else cell


def looks_like_time(cell: str) -> bool:
    if not 4 <= len(cell) <= 80 or not _TIME_SIGNS.search(cell):
        return False
    return bool(_EPOCH.fullmatch(cell) or TIME_OF_DAY.fullmatch(cell) or format_of(tidy(cell)))


@lru_cache(maxsize=1024)
def format_of(example: str) -> TimeFormat | None:
    match = next(filter(None, (spelling.fullmatch(example) for spelling in _SPELLINGS)), None)
    if match is None:
        return None
    found = {name: text for name, text in match.groupdict().items() if text}
    if "mark" in found and "H" not in found and len(found["Y"]) == 2 and found["mark"] == ".":
        return None  # A version number.
    codes = {name: f"%{name}" for name in "YmdHMSp"} | {"first": "{0}", "second": "{1}"}
    codes["a"] = "%a" if len(found.get("a", "")) == 3 else "%A"
    codes["b"] = "%b" if len(found.get("b", "")) == 3 else "%B"
    codes["H"] = "%I" if "p" in found else "%H"
    # A fixed number of digits lets Polars take its fast parser.
    codes["f"] = {4: ".%3f", 7: ".%6f", 10: ".%9f"}.get(len(found.get("f", "")), "%.f")
    if len(found["Y"]) == 2:
        codes["Y"] = "{2}" if "first" in found else "%y"
    pattern = example
    for name in sorted(found.keys() & codes.keys(), key=match.start, reverse=True):
        pattern = pattern[: match.start(name)] + codes[name] + pattern[match.end(name) :]
    zone = found.get("zone", "").upper()
    if "sign" in found:
        minutes = 60 * int(found["hours"]) + int(found.get("minutes", 0))
        return (
            TimeFormat(pattern, minutes if found["sign"] == "+" else -minutes) if minutes <= 14 * 60 else None
        )
    return (
        TimeFormat(pattern, 60 * _ZONES[zone]) if zone in _ZONES else TimeFormat(pattern, None, zone or None)
    )
