"""The roles of a table's columns, and how the rows settle those that a column's name leaves open."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from telemetry_assets.ingest.tabular.headers import Header, words_of
from telemetry_assets.ingest.tabular.sheet import Sheet, group_numbers, mostly

# Whole numbers under these names are an index in one table and a reading in the next.
EITHER_KEYS = frozenset(
    {"cpu", "gpu", "core", "disk", "queue", "index", "socket", "package", "thread", "fan", "table"}
)
REMARK_WORDS = frozenset(
    {"note", "notes", "comment", "comments", "remark", "remarks", "description", "message", "status", "state"}
    | {"pstate", "quality", "flag", "flags"}
)
_MAX_CARDS = 8
_EITHER_WAY = "List it in table.labels or table.values in experiment.toml."


@dataclass
class Roles:
    """`value` is a long table's one column of readings, and `values` are a wide table's."""

    time: Header
    value: Header | None = None
    metric: Header | None = None
    unit: Header | None = None
    values: list[Header] = field(default_factory=list)
    labels: list[Header] = field(default_factory=list)
    ignored: list[Header] = field(default_factory=list)

    def placed(self) -> set[Header]:
        return set(
            filter(
                None,
                (self.time, self.value, self.metric, self.unit, *self.values, *self.labels, *self.ignored),
            )
        )


def _repeats(sheet: Sheet, columns: Sequence[Header | None]) -> int:
    """How many rows have the same cells in these columns as an earlier row."""
    return sheet.height - sheet.cells.select(list({header.column for header in columns if header})).n_unique()


def _key(sheet: Sheet, roles: Roles) -> list[Header | None]:
    return [roles.time, sheet.date_beside(roles.time), roles.metric, *roles.labels]


def place_texts(sheet: Sheet, roles: Roles, texts: list[Header]) -> None:
    """Text is a label, except a remark or a row's own id, which would cut one series into many."""
    uncertain: list[Header] = []
    for header in texts:
        cells = sheet.label(header)
        remark = REMARK_WORDS.intersection(words_of(header.name)) or mostly(
            lambda cell: cell.casefold() in ("true", "false", "yes", "no"), sheet.examples(header)
        )
        rarely_repeats = cells.count() >= 5 and cells.n_unique() > 0.9 * cells.count()
        (uncertain if remark or rarely_repeats else roles.labels).append(header)
    for header in uncertain:
        key = _key(sheet, roles)
        separates = _repeats(sheet, key) - _repeats(sheet, [*key, header]) > sheet.height / 10
        (roles.labels if separates else roles.ignored).append(header)


def place_integers(sheet: Sheet, roles: Roles, integers: list[Header]) -> None:
    """Whole numbers are a label where they number the things that are measured side by side."""
    if not integers:
        return
    key = _key(sheet, roles)
    repeats = _repeats(sheet, key)
    copies = _repeats(sheet, sheet.headers) if repeats else 0
    for header in sorted(integers, key=lambda header: not _may_be_index(header)):
        clashes = repeats - copies
        crowded = clashes > (sheet.height - copies) / 10
        left = _repeats(sheet, [*key, header]) - copies if crowded else clashes
        separates = left < 0.95 * clashes and _recurs(sheet, header, key)
        if _may_be_index(header):
            is_label = _is_index(sheet, header, separates, left)
        else:
            is_label = separates and _is_id(sheet, header, key, left)
        if is_label:
            key, repeats = [*key, header], left + copies
            roles.labels.append(header)
        else:
            (roles.ignored if header.key == "index" else roles.values).append(header)


def _may_be_index(header: Header) -> bool:
    last = (words_of(header.name) or [""])[-1]
    return header.key in EITHER_KEYS or last in ("no", "nr", "num", "number") or header.name.endswith("#")


def _is_index(sheet: Sheet, header: Header, separates: bool, clashes_left: int) -> bool:
    """An index runs 0, 1, 2 and so on. Where each thing has its own times, each value is about as frequent."""
    numbers = sheet.text(header).cast(pl.Float64, strict=False).drop_nulls()
    values, counts = np.unique(numbers.to_numpy(), return_counts=True)
    if len(values) < 2:
        return bool((values < _MAX_CARDS).all()) and (len(sheet.headers) > 3 or header.key != "cpu")
    dense = values[0] <= 1 and values[-1] - values[0] < len(values)
    if separates or not dense:
        return separates and bool(dense or not clashes_left)
    few = len(values) <= _MAX_CARDS
    # Readings that are spread evenly by chance still differ in their counts, with a variance near the mean.
    if counts.min() > 1 and 1.5 * counts.min() >= counts.max() and (few or counts.var() < counts.mean() / 4):
        return True
    if few and counts.min() > 1 and header.key in ("gpu", "cpu", "socket"):
        sheet.document.note(
            "assumptions", f'Column "{header.name}" is read as a metric, not an index. {_EITHER_WAY}'
        )
    return False


def _is_id(sheet: Sheet, header: Header, key: list[Header | None], clashes_left: int) -> bool:
    """Under any other name, numbers are ids only if they leave no clash, at two times or more."""
    if clashes_left > sheet.height / 100 or _repeats(sheet, key) == sheet.height - 1:
        return False
    detail = f'Column "{header.name}" is read as a label, because it tells apart rows of one time.'
    sheet.document.note("assumptions", f"{detail} {_EITHER_WAY}")
    return True


def _recurs(sheet: Sheet, header: Header, key: list[Header | None]) -> bool:
    """Whether the same few values come back at each time, as ids do and readings do not."""
    groups, _ = group_numbers([sheet.raw(column) for column in key if column], sheet.height)
    return sheet.raw(header).n_unique() <= 1.5 * np.bincount(groups).max()
