"""`telemetry inspect`: how each file would be read, and settings to start from. Nothing is stored.

The account of the files is printed as comments, so that the whole output is a valid `experiment.toml`.
"""

import glob
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated

import polars as pl
from typer import Argument, Option
from upath import UPath

from telemetry_assets.catalogue.profiled import COLUMN
from telemetry_assets.cli import say
from telemetry_assets.cli.options import (
    Config,
    HomeOption,
    Set,
    given_settings,
)
from telemetry_assets.cli.progress import progress
from telemetry_assets.cli.run import wrapped
from telemetry_assets.errors import UsageError, printable
from telemetry_assets.ingest.files.ignored_files import Left
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers import registry
from telemetry_assets.ingest.readers.jobs.columns import SACCT_COMMAND, missing_fields, needs_fuller_export
from telemetry_assets.ingest.settings import settings_of
from telemetry_assets.ingest.tabular.roles import Roles
from telemetry_assets.settings import Settings
from telemetry_assets.signals.mapping import resolve
from telemetry_assets.storage import inputs
from telemetry_assets.units import parse_unit
from telemetry_assets.words import count, listing

_MAX_NAMES = 12
_MAX_REASONS = 3
_COUNTED = {"samples": "reading", "events": "event", "jobs": "job record", "records": "record"}
# A setting that a message asks for, and its line in the starter. Only the user knows the value.
_ASKED_FOR = {
    "timezone": 'timezone = "Europe/Berlin"  # The zone of times that state none.',
    "date_order": 'date_order = "dmy"  # Or "mdy".',
    "decimal_mark": 'decimal_mark = ","  # Or ".".',
    "table.time ": 'table.time = "column"  # The column that holds the time.',
    "table.time_unit": 'table.time_unit = "s"  # Or "ms", "us", "ns", "min", "h", "excel".',
    "table.start": "table.start = 2025-01-31T12:00:00Z  # When the elapsed time was zero.",
    "table.header": 'table.header = ["timestamp", "host", "power [W]"]  # The names of the columns, in order.',
    "table.values": 'table.values = ["column"]  # The columns that hold readings.',
    "zerosum.period": 'zerosum.period = "1s"',
    "energy.interval_unit": 'energy.interval_unit = "Wh"',
}


@dataclass
class _File:
    """What reading a file gave, without its readings. `names` has the unit and catalogue metrics of each."""

    name: str
    format: str | None = None
    status: str = "read"
    messages: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    times: list[datetime] = field(default_factory=list)
    names: dict[str, tuple[str | None, set[str]]] = field(default_factory=dict)
    rejects: dict[str, list[int]] = field(default_factory=dict)
    roles: Roles | None = None
    host: str | None = None
    profile: str | None = None
    left_out: list[str] = field(default_factory=list)
    sacct_columns: set[str] = field(default_factory=set)

    def add(self, parsed: Parsed, settings: Settings) -> None:
        self.format, self.status = parsed.format, parsed.status
        self.messages += filter(None, [parsed.reason, *(note.detail for note in parsed.notes)])
        self.counts += Counter({frame: getattr(parsed, frame).height for frame in _COUNTED})
        for times in (
            parsed.samples["time"],
            parsed.events["time"],
            parsed.jobs["start"],
            parsed.jobs["stop"],
        ):
            self.times += [time for time in (times.min(), times.max()) if isinstance(time, datetime)]
        if "slurm" in parsed.jobs["scheduler"]:
            self.sacct_columns |= {column.name for column in parsed.jobs if column.count()}
        reasons = parsed.rejects.group_by("reason", maintain_order=True).agg(pl.col("line").min(), pl.len())
        for reason, line, rows in reasons.iter_rows():
            self.rejects.setdefault(reason, [line, 0])[1] += rows
        series = parsed.series.with_columns(
            raw_series="series", trial=pl.lit(""), format=pl.lit(parsed.format)
        )
        for found in resolve(series, settings):
            _, metrics = self.names.setdefault(
                found.raw.labels.get(COLUMN, found.raw.name), (found.unit, set())
            )
            metrics.update(match.metric.name for match in found.matches)


def _files(paths: dict[str, UPath], settings: Settings) -> Iterator[_File]:
    folders = registry.folders_of(paths, settings)
    with progress("Reading") as tell:
        for number, (name, path) in enumerate(paths.items(), 1):
            tell(f"file {number:,} of {len(paths):,}")
            for document in registry.open_file(path, name, settings, folders[name]):
                if isinstance(document, Left):
                    yield _File(document.name, status=document.status, messages=[document.reason])
                    continue
                file = _File(document.name)
                for parsed in registry.read_document(document):
                    file.add(parsed, settings)
                file.roles, file.profile = document.decided.roles, document.decided.profile
                file.left_out = [name for name in document.decided.left_out if name not in file.names]
                file.host = host.name if (host := document.decided.host_column) else None
                yield file


def _headline(file: _File) -> str:
    if file.status != "read":
        return f"{file.name}: {file.status}"
    held = [count(number, _COUNTED[frame]) for frame, number in file.counts.items()]
    span = (
        f", {min(file.times):%Y-%m-%d %H:%M:%S} to {max(file.times):%Y-%m-%d %H:%M:%S} UTC"
        if file.times
        else ""
    )
    return f"{file.name}: {', '.join([str(file.format), *held])}{span}"


def _details(file: _File, max_names: int | None) -> Iterator[str]:
    if file.profile:
        yield f"profile: {file.profile}"
        if file.left_out:
            yield f"left out by it: {listing(file.left_out, max_names or len(file.left_out))}"
    elif roles := file.roles:
        for role, headers in (
            ("time", [roles.time]),
            ("metric name", [roles.metric]),
            ("value", [roles.value]),
            ("unit", [roles.unit]),
            ("labels", roles.labels),
            ("left out", roles.ignored),
        ):
            if names := [header.name for header in headers if header]:
                yield f"{role}: {listing(names, max_names or len(names))}"
    named = sorted(file.names.items(), key=lambda item: not item[1][1])
    for name, (unit, metrics) in named[:max_names]:
        yield f"{name}{f' [{unit}]' if unit else ''} -> {', '.join(sorted(metrics)) or 'its own name'}"
    if max_names and len(named) > max_names:
        yield f"and {len(named) - max_names:,} more names (--all lists them)"
    if file.sacct_columns:
        yield from missing_fields(file.sacct_columns)
    for reason, (line, rows) in list(file.rejects.items())[:_MAX_REASONS]:
        yield f"! {count(rows, 'reject')}, from line {line:,}: {reason}"
    yield from (f"! {message}" if file.status != "ignored" else message for message in file.messages)


def _quoted(value: str | list[str]) -> str:
    """JSON's strings are TOML's, once nothing that a terminal would obey is left in them."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in text)


def _starter(files: list[_File], settings: Settings) -> Iterator[str]:
    """Lines that are in force say what was guessed. What only the user can know is commented out."""
    said = " ".join(message for file in files for message in file.messages)
    yield from (f"# {line}" for setting, line in _ASKED_FOR.items() if setting in said)
    for key in ("timezone", "date_order", "decimal_mark"):
        if value := getattr(settings, key):
            yield f"{key} = {_quoted(value)}"
    yield f'grid.step = "{settings.grid.step:g}s"'
    general = [(file, file.roles) for file in files if file.format == "table" and file.roles]
    unknown = {
        name: unit for file, _ in general for name, (unit, metrics) in file.names.items() if not metrics
    }
    if unknown:
        yield "\n# These keep their own names. To use one in an analysis, name its metric from the catalogue."
    for name, unit in list(unknown.items())[:_MAX_NAMES]:
        yield f'# metrics.{_quoted(name)} = {{ metric = "", unit = {_quoted(unit or "")}, type = "gauge" }}'
    for file, roles in general[:_MAX_NAMES]:
        yield f"\n[files.{_quoted(glob.escape(file.name))}]"
        columns = {"time": roles.time, "metric": roles.metric, "value": roles.value}
        yield from (f"{key} = {_quoted(header.name)}" for key, header in columns.items() if header)
        if file.host:
            yield f"entity = {_quoted(file.host)}"
        for key, headers in (("labels", roles.labels), ("values", roles.values), ("ignore", roles.ignored)):
            if names := [header.name for header in headers if header.name != file.host]:
                yield f"{key} = {_quoted(names)}"


def _starter_profile(file: _File, roles: Roles) -> Iterator[str]:
    def pattern(name: str) -> str:
        return _quoted(re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", name))

    yield "# Fill in each metric and unit, and save this in the home's profiles folder, as TOOL.toml."
    yield f"tool = {_quoted(Path(file.name).stem)}"
    telling = [header for header in (roles.time, roles.metric, roles.value, *roles.values[:3]) if header]
    yield f"columns = [{', '.join(pattern(header.name) for header in telling)}]"
    for key, header in (("time", roles.time), ("metric", roles.metric), ("value", roles.value)):
        if header:
            yield f"{key} = {pattern(header.name)}"
    if file.host:
        yield f"labels.host = {pattern(file.host)}"
    yield "series = ["
    for name, (unit, metrics) in file.names.items():
        stated = f", unit = {_quoted(unit)}" if unit and parse_unit(unit) else ""
        rule = f'{{ name = {pattern(name)}, metric = ""{stated} }},'
        yield f"  # {_one_line(name)} is already {listing(sorted(metrics))}." if metrics else f"  {rule}"
    yield "]"


def main(
    home: HomeOption,
    path: Annotated[str, Argument(metavar="PATH", help="A file or folder of telemetry.")],
    config: Config = None,
    assignments: Set = None,
    all_names: Annotated[
        bool, Option("--all", help="List every series name, not only the first few.")
    ] = False,
    profile: Annotated[
        bool, Option("--profile", help="Print a starter profile for the first plain table.")
    ] = False,
) -> int:
    place = UPath(path if "://" in path else Path(path).expanduser().absolute())
    if not place.exists():
        raise UsageError(f"{path} does not exist. Give a file or a folder of telemetry.")
    source = inputs.Input(place.name, place, given_settings(config, assignments))
    settings = settings_of(home, source)
    listed = [file for file in inputs.list_files(home, source) if file.name != inputs.SETTINGS_FILE]
    files = list(_files(source.locate(listed), settings))
    if profile:
        file = next((file for file in files if file.format == "table" and file.counts), None)
        if file is None or file.roles is None:
            raise UsageError(
                f"{path} holds no plain table that can be read. Without --profile, inspect says why."
            )
        print(*_starter_profile(file, file.roles), sep="\n")
        return 0
    shown: dict[tuple[str, ...], str] = {}
    for file in files:
        print(f"# {_one_line(_headline(file))}")
        details = tuple(_details(file, None if all_names else _MAX_NAMES))
        if len(details) > 1 and shown.setdefault(details, file.name) != file.name:
            details = (f"like {shown[details]}",)
        for detail in details:
            print(wrapped(_one_line(detail), "#     ").replace("\n      ", "\n#       "))
    if any(file.sacct_columns and needs_fuller_export(file.sacct_columns) for file in files):
        print(
            f'\n# For every field, export the jobs again, and set timezone = "UTC":\n# {SACCT_COMMAND} > sacct.txt'
        )
    print("\n# A starter experiment.toml. Save it beside the files, or pass it with --config.")
    print(*_starter(files, settings), sep="\n")
    if not any(file.counts for file in files):
        say(f"telemetry: nothing in {path} can be read yet.")
        return 1
    return 0


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")
