"""Settings that say how files are read."""

from datetime import datetime
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import AfterValidator, ByteSize, Field

from telemetry_assets.settings.base import ANY_CASE, Names, Section, TimeZone
from telemetry_assets.units import parse_unit


def _known_unit(spelling: str) -> str:
    if parse_unit(spelling) is None:
        raise ValueError(f'"{spelling}" is not a unit that we know; write it like "W", "kWh" or "MiB"')
    return spelling


KnownUnit = Annotated[str, AfterValidator(_known_unit)]
DateOrder = Annotated[Literal["dmy", "mdy", "ymd"], ANY_CASE]
TimeUnit = Annotated[Literal["s", "ms", "us", "ns", "min", "h", "excel"], ANY_CASE]


class Limits(Section):
    series: int = Field(2_000_000, gt=0, description="The most series in an experiment.")
    series_warning: int = Field(100_000, gt=0, description="More series than this fail a warning check.")
    grid_cells: int = Field(500_000_000, gt=0, description="The most cells in `aligned_grid`.")
    unpacked_bytes: ByteSize = Field(
        ByteSize(64 * 2**30), gt=0, description='The most that one file may unpack to, such as `"100GB"`.'
    )
    unpack_ratio: int = Field(
        250, gt=0, description="The most times its own size that a file may unpack to, once past 64 MiB."
    )
    archive_depth: int = Field(4, gt=0, description="The most layers of archive and compression.")
    archive_members: int = Field(100_000, gt=0, description="The most files in an archive.")
    line_bytes: ByteSize = Field(
        ByteSize(16 * 2**20), gt=0, description="The longest line of text. A JSON document may be longer."
    )
    nesting: int = Field(64, gt=0, description="The most levels of brackets in JSON.")
    columns: int = Field(100_000, gt=0, description="The most columns in a table.")
    workbook_cells: int = Field(50_000_000, gt=0, description="The most rows times columns in a worksheet.")


class TableSettings(Section):
    time: str | None = Field(None, description="The column that holds the time.")
    time_unit: TimeUnit | None = Field(
        None, description="The unit of times that are numbers. `excel` is a spreadsheet's day number."
    )
    start: datetime | None = Field(None, description="The moment from which elapsed times count.")
    entity: str | None = Field(None, description="The column that names the machine.")
    host: str | None = Field(
        None,
        description="The machine of readings and events that name none. `*` confirms hosts taken from file names.",
    )
    metric: str | None = Field(None, description="In a long table, the column that names the metric.")
    value: str | None = Field(None, description="In a long table, the column that holds the reading.")
    values: Names = Field((), description="In a wide table, the columns to read. Unset: all with numbers.")
    labels: Names = Field((), description="Columns that tell series apart, even if they hold numbers.")
    ignore: Names = Field((), description="Columns to leave out.")
    units: dict[str, KnownUnit] = Field(
        {}, description='Units by column or metric name: `table.units.draw = "kW"`.'
    )
    header: Names = Field((), description="The column names of a table that has no header row.")
    event: str | None = Field(None, description="In a START/STOP log, the column that names the phase.")
    task: str | None = Field(None, description="In a START/STOP log, the column that names the task.")


class FileSettings(TableSettings):
    timezone: TimeZone | None = Field(None, description="`timezone`, for these files.")
    date_order: DateOrder | None = Field(None, description="`date_order`, for these files.")
    decimal_mark: Literal[".", ","] | None = Field(None, description="`decimal_mark`, for these files.")


class InputSettings(Section):
    timezone: TimeZone | None = Field(
        None, description="The zone of times that state none. Unset: UTC, with a warning."
    )
    date_order: DateOrder | None = Field(None, description="How to read a date such as 03/04/2025.")
    decimal_mark: Literal[".", ","] | None = Field(
        None, description="How to read a number such as 1,234. Unset: as the file's other numbers show."
    )
    table: TableSettings = TableSettings()
    files: dict[str, FileSettings] = Field(
        {}, description='The keys of `table`, by file name or wildcard: `files."pdu*.csv".time = "when"`.'
    )
    limits: Limits = Limits()

    def for_file(self, name: str) -> FileSettings:
        """What holds for one file. A pattern may match its path or its last part, and later ones win."""
        chosen = {"timezone": self.timezone, "date_order": self.date_order, "decimal_mark": self.decimal_mark}
        chosen |= dict(self.table)
        spellings = (name.casefold(), name.casefold().rpartition("/")[2])
        for pattern, own in self.files.items():
            wanted = pattern.casefold().replace("\\", "/")
            if any(spelling == wanted or fnmatchcase(spelling, wanted) for spelling in spellings):
                chosen |= {key: value for key, value in own if value}
        return FileSettings().model_copy(update=chosen)
