"""A profile: how to recognise one tool's output, and what its columns hold."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from telemetry_assets.settings.base import Section
from telemetry_assets.settings.input import DateOrder, KnownUnit, TimeUnit


def _valid_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f'"{pattern}" is not a regular expression: {error}') from None
    return pattern


Pattern = Annotated[str, AfterValidator(_valid_pattern)]
TaskFact = Literal[
    "id", "name", "state", "host", "queue", "submit", "start", "stop", "since_submit", "length", "limit",
    "cpus", "cpu_percent", "memory", "peak_memory",
]  # fmt: skip


class _Part(Section):
    model_config = ConfigDict(str_strip_whitespace=False)


class Rule(_Part):
    name: Pattern = Field(description="The column, or a long table's metric. Named groups become labels.")
    where: dict[str, Pattern] = Field({}, description="Patterns that its labels, or its `unit`, must match.")
    metric: str | None = Field(None, description="The catalogue metric that it holds.")
    rename: str | None = Field(None, description="Or another name for it, such as an exporter's.")
    unit: KnownUnit | None = Field(None, description="Its unit, where the file states none.")
    type: Literal["gauge", "counter", "interval"] | None = Field(
        None, description="A level, a running total, or the amount since the reading before."
    )
    add: bool = Field(False, description="The metric is the sum of all that match, which are also kept.")
    ignore: bool = Field(False, description="Leave it out, as a sum, a repeat or an unusable reading.")


class Reading(_Part):
    match: Pattern = Field(description="One reading, with the group `value`, and `name`, `unit` or labels.")
    name: str = Field("", description="Its name, or the word before the group `name`.")
    numbered: bool = Field(False, description="Number a line's matches, as the label `part`.")


class Lines(_Part):
    header: Pattern | None = Field(None, description="A line that names the columns of the rows below it.")
    separator: str = Field(" ", min_length=1, description="What lies between cells. A space means any run.")
    short_rows: bool = Field(False, description="A row may lack its last cells.")
    skip_first_row: bool = Field(False, description="The first row is not a reading of its own time.")
    readings: tuple[Reading, ...] = Field((), description="Without a header: the readings of a line.")
    time: Pattern | None = Field(None, description="Without a header: a line's time, as the first group.")
    start: Pattern | None = Field(
        None, description="A line whose first group says when elapsed time was zero."
    )

    @model_validator(mode="after")
    def _has_one_syntax(self) -> Self:
        if bool(self.header) == bool(self.readings) or bool(self.readings) != bool(self.time):
            raise ValueError("give either header, or readings and time")
        return self


class Runs(_Part):
    duration: Pattern = Field(description="The column of seconds from a run's start to the row's time.")
    id: tuple[Pattern, ...] = Field((), description="The columns that name a run, whose rows are cumulative.")


class Profile(_Part):
    tool: str = Field(description="The tool's name, for messages.")
    command: str | None = Field(None, description="The command that exports a usable file.")
    columns: tuple[Pattern, ...] = Field((), description="A table is the tool's if it has all of these.")
    text: Pattern | None = Field(None, description="What its header, or with `lines` its start, must hold.")
    syntax: Literal["otlp", "influx"] | None = Field(
        None, description="Or the wire format that it describes."
    )
    unusable: dict[str, Pattern] = Field({}, description="Forms that cannot be read, by their description.")
    lines: Lines | None = Field(None, description="The syntax of a text that is not one delimited table.")
    skip: Pattern | None = Field(None, description="Lines that hold no readings, such as a footer.")
    time: Pattern | None = Field(None, description="The column that holds the time.")
    time_unit: TimeUnit | None = Field(None, description="The unit of elapsed times.")
    date_order: DateOrder | None = Field(None, description="The order of a date's parts.")
    metric: Pattern | None = Field(None, description="In a long table, the column that names the metric.")
    value: Pattern | None = Field(None, description="In a long table, the column that holds the reading.")
    labels: dict[str, Pattern] = Field({}, description="The column of each label, such as `host` or `gpu`.")
    totals: tuple[str, ...] = Field(
        (), description="Values of those labels that stand for the whole machine."
    )
    total_first: bool = Field(
        False, description="Without labels, rows no later than one above are its parts."
    )
    ignore: tuple[Pattern, ...] = Field((), description="Columns and labels to leave out.")
    runs: Runs | None = Field(None, description="Each row holds the amounts of a whole run.")
    tasks: dict[TaskFact, str] = Field({}, description="Each row is a task: the column of each of its facts.")
    estimate: str | None = Field(None, description="Says which of the tool's figures come from a model.")
    series: tuple[Rule, ...] = Field((), description="What each series is. The first rule that fits applies.")

    @model_validator(mode="after")
    def _can_be_recognised(self) -> Self:
        if not (self.columns or self.syntax or self.unusable or self.lines):
            raise ValueError("list the columns by which the tool's tables are recognised, as columns")
        if self.lines and not (self.text or self.lines.header):
            raise ValueError("give the text by which the tool's files are recognised, as text")
        return self
