"""Numbers as people write them: decimal commas, thousands marks, units, and words for missing."""

import math
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from telemetry_assets.errors import UnreadableError
from telemetry_assets.ingest.files.document import Document
from telemetry_assets.units import parse_unit

# As a label, a word such as `none` or `-` may well be meant, so fewer spellings count as missing there.
MISSING_LABELS = frozenset(
    {"", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None", "<NA>", "#N/A", "\\N"}
)
MISSING = frozenset(
    {spelling.casefold() for spelling in MISSING_LABELS}
    | {"-", "--", "---", "–", "—", "?", "."}
    | {"n.a.", "n.a", "n/d", "nil", "nat", "-nan", "missing", "undefined"}
    | {"no data", "no value", "unknown", "(null)", "(blank)", "<nil>", "<null>", "not available", "#nv"}
)

# nvidia-smi puts its reasons for a missing value in square brackets.
_BRACKETED_NOTE = r"^\[[^\d\]]*\]$"
_GROUP = "[ '’\u00a0\u202f]"
_PARTS = (
    rf"^(?<sign>[-+]?)[$€£]?(?<digits>\d+(?:(?:[.,]|{_GROUP})\d+)*[.,]?|[.,]\d+)(?<power>[eE][-+]?\d+)?"
    r"\s*(?<unit>[^\d\s.,:+-][^\d]{0,15})?$"
)
_LOOKALIKES = {"−": "-", "．": ".", "，": ","}
# Grafana's `short` format.
_MULTIPLES = {"K": 1e3, "k": 1e3, "Mil": 1e6, "Bil": 1e9, "Tri": 1e12}


class Numbers(NamedTuple):
    """`bad` marks cells that are filled but hold no number. Their values are null, like missing ones."""

    values: pl.Series
    unit: str | None
    bad: pl.Series


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING or (cell[0] == "[" and re.match(_BRACKETED_NOTE, cell) is not None)


def _written_with(mark: str) -> str:
    """A pattern for the digits of a number whose decimal mark is `mark`."""
    group = "(?:[.]|" + _GROUP + ")" if mark == "," else "(?:,|" + _GROUP + ")"
    whole = rf"\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    return rf"^(?:{whole})(?:[{mark}]\d*)?$"


_POINT, _COMMA = _written_with("."), _written_with(",")


def _parts(cells: pl.Series) -> pl.DataFrame:
    plain = cells.str.replace_many(_LOOKALIKES).str.replace(r"^(?:'|=\")", "").str.strip_chars(' "')
    parts = plain.str.extract_groups(_PARTS).struct.unnest()
    digits = pl.col("digits")
    return parts.with_columns(point=digits.str.contains(_POINT), comma=digits.str.contains(_COMMA))


def _shown_marks(parts: pl.DataFrame) -> Counter[str]:
    """How many cells can be read with only one of the two decimal marks."""
    point, comma = parts["point"], parts["comma"]
    return +Counter({".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())})


def marks_in(cells: pl.Series) -> set[str]:
    """The decimal marks that some cells prove. An address proves nothing, nor does a lone `0,1`."""
    marked = cells.filter(cells.str.contains(r"^[^.,]*\d[.,]\d") & ~cells.str.contains(r"^(\d+\.){3}\d+$"))
    if marked.is_empty():
        return set()
    shown = _shown_marks(_parts(marked.unique()))
    return {mark for mark, spellings in shown.items() if spellings > max(1, shown.total() / 20)}


def parse_numbers(
    cells: pl.Series, document: Document, unit: str | None = None, marks: Callable[[], set[str]] | None = None
) -> Numbers:
    """Read a column in one unit: `unit` where it is given, else that of its cells.

    `marks` gives the decimal marks that the rest of the file shows. Without it a point is a decimal mark.
    """
    values, units, bad = split_numbers(cells, document, marks)
    if units is None:
        return Numbers(values, unit, bad)
    unit, factors = common_unit(Counter(dict(units.filter(values.is_not_null()).value_counts().rows())), unit)
    converted = rescaled(values, units, factors)
    return Numbers(converted, unit, bad | (converted.is_null() & values.is_not_null()))


def rescaled(values: pl.Series, keys: pl.Series, factors: dict[str, float]) -> pl.Series:
    """Multiply each value by its key's factor. Without one it is null, except that zero is zero in any unit."""
    factor = keys.replace_strict(factors, default=None, return_dtype=pl.Float64)
    return values.zip_with((values == 0).fill_null(False), values * factor)


def common_unit(spellings: Counter[str], stated: str | None) -> tuple[str | None, dict[str, float]]:
    """One unit for cells that have several (`""` for none), and the factor of each that converts to it."""
    known = {spelling: unit for spelling in spellings if (unit := parse_unit(spelling))}
    if stated is None and not known:
        others = spellings.keys() - {""}
        if others <= _MULTIPLES.keys() and spellings.keys() != {"K"}:
            return None, {"": 1.0} | _MULTIPLES
        # A word that every cell has is a unit that we do not know. One that few have is a typo.
        return None, {
            max(spellings, key=lambda spelling: (spellings[spelling], not spelling), default=""): 1.0
        }
    by_base: Counter[str] = Counter()
    for spelling, unit in known.items():
        by_base[unit.base] += spellings[spelling]
    usual = stated or max(sorted(known), key=lambda own: (by_base[known[own].base], spellings[own]))
    target = parse_unit(usual)
    if target is None:
        return usual, {"": 1.0, usual: 1.0}
    alike = {spelling: unit.factor for spelling, unit in known.items() if unit.base == target.base}
    if stated is None and len(set(alike.values())) > 1:
        return target.base, alike
    if stated is None and spellings[""] > 10 * spellings[usual]:
        return None, {"": 1.0}
    return usual, {"": 1.0} | {spelling: factor / target.factor for spelling, factor in alike.items()}


def split_numbers(
    cells: pl.Series, document: Document, marks: Callable[[], set[str]] | None
) -> tuple[pl.Series, pl.Series | None, pl.Series]:
    """Each cell's value, its unit as written (None if no cell has one), and whether it is bad."""
    if cells.dtype != pl.String:
        values = cells.cast(pl.Float64, strict=False) if cells.dtype.is_numeric() else cells.is_null() * None
        values = _without_nan(values.cast(pl.Float64))
        return values, None, cells.is_not_null() & (not cells.dtype.is_numeric())
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() > cells.null_count():
        cells = cells.str.strip_chars()
        values = cells.cast(pl.Float64, strict=False)
    absent = cells.is_null()
    if values.null_count() > cells.null_count():
        odd = cells.filter(values.is_null()).drop_nulls().unique()
        missing = odd.filter(odd.str.to_lowercase().is_in(MISSING) | odd.str.contains(_BRACKETED_NOTE))
        absent |= cells.is_in(missing.implode())
        if len(missing) < len(odd):
            return _written_out(cells, absent, document, marks)
    if _points_may_group(cells, document, marks):
        return _written_out(cells, absent, document, marks)
    return _without_nan(values), None, absent & False


def _without_nan(values: pl.Series) -> pl.Series:
    return values.fill_nan(None) if math.isnan(values.sum()) else values


def _points_may_group(cells: pl.Series, document: Document, marks: Callable[[], set[str]] | None) -> bool:
    if mark := document.options.decimal_mark:
        return mark == "," and not document.worksheet
    return (
        marks is not None and marks() != {"."} and bool(cells.str.contains(r"^-?[1-9]\d{0,2}\.\d{3}$").any())
    )


def _written_out(
    cells: pl.Series, absent: pl.Series, document: Document, marks: Callable[[], set[str]] | None
) -> tuple[pl.Series, pl.Series | None, pl.Series]:
    distinct = cells.drop_nulls().unique(maintain_order=True)
    parts = _parts(distinct).with_columns(cell=distinct)
    mark = _decimal_mark(parts, cells.name, document, marks)
    digits = pl.col("digits").str.replace_all(rf"[^\d{mark}]", "").str.replace(",", ".", literal=True)
    number = pl.concat_str("sign", digits, "power", ignore_nulls=True).cast(pl.Float64, strict=False)
    as_is = pl.col("cell").cast(pl.Float64, strict=False)
    parts = parts.select(
        "cell",
        value=pl.when("point" if mark == "." else "comma")
        .then(number)
        .when(~as_is.is_finite() | pl.lit(document.worksheet))
        .then(as_is),
        unit=pl.col("unit").fill_null(""),
    )
    found = cells.to_frame("cell").join(parts, on="cell", how="left", maintain_order="left")
    units = found["unit"].fill_null("") if (parts["unit"] != "").any() else None
    return _without_nan(found["value"]), units, found["value"].is_null() & ~absent


def _decimal_mark(
    parts: pl.DataFrame, column: str, document: Document, marks: Callable[[], set[str]] | None
) -> str:
    """The setting decides, then the column's own cells, then the file's other columns."""
    if mark := document.options.decimal_mark:
        return mark
    if shown := _shown_marks(parts):
        return document.decided.column_marks.setdefault(column, max(".,", key=shown.__getitem__))
    if earlier := document.decided.column_marks.get(column):
        return earlier
    unclear = parts.filter("point", "comma", pl.col("digits").str.contains("[.,]"))["cell"]
    commas = unclear.filter(unclear.str.contains(",", literal=True))
    if unclear.is_empty() or (commas.is_empty() and (marks is None or document.worksheet)):
        return "."
    elsewhere = marks() if marks else set()
    if len(elsewhere) == 1:
        return next(iter(elsewhere))
    fix = 'Set decimal_mark = "." or "," in experiment.toml.'
    if not commas.is_empty():
        raise UnreadableError(
            f'In column "{column}", the comma of "{commas[0]}" could mark decimals or thousands. {fix}'
        )
    if elsewhere:
        raise UnreadableError(
            f'In column "{column}", the point of "{unclear[0]}" could mark decimals or thousands. {fix}'
        )
    document.note(
        "assumptions", f'Points, as in "{unclear[0]}", are read as decimal marks, not thousands. {fix}'
    )
    return "."
