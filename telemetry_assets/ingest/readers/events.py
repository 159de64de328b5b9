"""Any log of START and STOP events. Ingest pairs them into spans."""

from functools import cache

import polars as pl

from telemetry_assets.catalogue.identity import ROLES, UNKNOWN
from telemetry_assets.ingest.parsed import Parsed
from telemetry_assets.ingest.readers.reader import TableReader
from telemetry_assets.ingest.tabular.columns import find_time, named
from telemetry_assets.ingest.tabular.headers import Header, words_of
from telemetry_assets.ingest.tabular.layout import is_value
from telemetry_assets.ingest.tabular.series import BAD_TIME
from telemetry_assets.ingest.tabular.sheet import Sheet, group_numbers, mostly

_EDGES = dict.fromkeys(("START", "STARTED", "BEGIN", "BEGAN", "ENTER"), "START")
_EDGES |= dict.fromkeys(("STOP", "STOPPED", "END", "ENDED", "FINISH", "FINISHED", "EXIT", "DONE"), "STOP")
_EDGE_NAMES = ("event type", "edge", "event", "type", "action", "marker", "status", "state")
_PHASE_NAMES = (
    *("event name", "phase", "phase name", "stage", "step"),
    *("event", "name", "span", "operation", "activity"),
)
_TASK_NAMES = ("task id", "task", "span id", "request id", "work id", "tile", "frame", "item", "id")
_JOB_NAMES = ("job id", "job", "job name", "run id", "run", "batch")
_HOST_NAMES = (*ROLES["host"], "worker", "worker id", "node id", "host id")
_MAX_SEARCHED = 30


def _edge_column(sheet: Sheet) -> Header | None:
    likely = [header for header in map(sheet.find, _EDGE_NAMES) if header]
    for header in likely + sheet.headers[:_MAX_SEARCHED]:
        if mostly(lambda cell: cell.upper() in _EDGES, sheet.examples(header)):
            return header
    return None


def _accepts(sheet: Sheet) -> bool:
    """A table of readings may have a state column that says `started` all the way down."""
    edge = _edge_column(sheet) if sheet.headed and not sheet.has("value") else None
    if edge is None or (time := find_time(sheet)) is None:
        return False
    both_edges = {"START", "STOP"} <= {_EDGES.get(cell.upper()) for cell in sheet.examples(edge, 50)}
    known = {time, *map(sheet.find, (*_TASK_NAMES, *_JOB_NAMES, *_HOST_NAMES, sheet.document.options.task))}
    others = [
        header for header in sheet.headers if header not in known and not _could_be("task", sheet, header)
    ]
    return both_edges or not any(mostly(is_value, sheet.examples(header)) for header in others)


def _columns(sheet: Sheet) -> dict[str, Header | None]:
    options = sheet.document.options
    found = {"time": find_time(sheet), "edge": _edge_column(sheet)}
    for role, setting, stated, usual in (
        ("host", "entity", options.entity or sheet.settings.label_names.get("host"), _HOST_NAMES),
        ("name", "event", options.event, _PHASE_NAMES),
        ("task", "task", options.task, _TASK_NAMES),
        ("job", "job", None, _JOB_NAMES),
    ):
        headers = [*named(sheet, setting, stated), *map(sheet.find, usual)]
        found[role] = next((header for header in headers if header and header not in found.values()), None)
    _guess(sheet, found)
    return found


def _guess(sheet: Sheet, found: dict[str, Header | None]) -> None:
    """Fill the roles that no column's name gave, by how the events pair."""

    def spare(role: str | None = None) -> list[Header]:
        others = [header for header in sheet.headers[:_MAX_SEARCHED] if header not in found.values()]
        return [header for header in others if role is None or _could_be(role, sheet, header)]

    def take(role: str, setting: str, header: Header) -> None:
        found[role] = header
        fix = f"Set table.{setting} in experiment.toml to confirm it"
        other = ", or table.entity if it names the machine" if role != "host" and not found["host"] else ""
        what = "host" if role == "host" else setting
        sheet.document.note("assumptions", f'Column "{header.name}" is read as the {what}. {fix}{other}.')

    def unpaired(*further: Header) -> int:
        key = [found[role] for role in ("host", "job", "task", "name")]
        return _unpaired(sheet, edges(), [*filter(None, key), *further])

    @cache
    def edges() -> pl.DataFrame:
        assert found["time"] and found["edge"]
        return pl.DataFrame({"time": sheet.times(found["time"]), "edge": _edges(sheet, found["edge"])})

    if not found["task"] and (ids := spare("task")):
        take("task", "task", ids[0])
    if not found["name"] and (texts := spare("name")):
        # A task passes through several phases, and stays on one host. A log names the host first.
        steady = [header for header in texts if unpaired(header) <= unpaired()]
        phases = [header for header in steady if _varies_within(sheet, header, found["task"])]
        phase = phases[0 if found["host"] else -1] if phases else (steady or texts)[0]
        hosts = [header for header in steady if header != phase and sheet.raw(header).n_unique() > 1]
        if phases and hosts and not found["host"]:
            take("host", "entity", hosts[0])
        take("name", "event", phase)
    if not found["task"] and spare() and (left := unpaired()):
        best = min(spare(), key=lambda header: (unpaired(header), -sheet.raw(header).n_unique()))
        if unpaired(best) < left / 2:
            take("task", "task", best)


def _edges(sheet: Sheet, column: Header) -> pl.Series:
    return sheet.text(column).str.to_uppercase().replace_strict(_EDGES, default=None, return_dtype=pl.String)


def _unpaired(sheet: Sheet, edges: pl.DataFrame, key: list[Header]) -> int:
    """How many events are not a START and the STOP next after it, among the rows that agree in `key`."""
    work, edge = pl.col("work"), pl.col("edge")
    numbers, _ = group_numbers([sheet.label(header) for header in key], sheet.height)
    events = edges.with_columns(work=numbers).drop_nulls().sort("work", "time", maintain_order=True)
    opens = (edge == "START") & (edge.shift(-1) == "STOP") & (work == work.shift(-1))
    return events.height - 2 * int(events.select(opens.sum()).item())


def _varies_within(sheet: Sheet, header: Header, task: Header | None) -> bool:
    """Whether a column takes several values for most tasks."""
    if task is None:
        return False
    return sheet.cells.select(task.column, header.column).n_unique() > 1.5 * sheet.raw(task).n_unique()


def _could_be(role: str, sheet: Sheet, header: Header) -> bool:
    is_id = (words_of(header.name) or [""])[-1] in ("id", "uuid")
    examples = sheet.examples(header)
    return is_id if role == "task" else bool(examples) and not is_id and not mostly(is_value, examples)


def _read(sheet: Sheet) -> Parsed:
    columns = sheet.decided.event_columns = sheet.decided.event_columns or _columns(sheet)
    time, edge = columns["time"], columns["edge"]
    assert time and edge
    cells = {
        role: sheet.label(header) if (header := columns[role]) else None
        for role in ("host", "job", "task", "name")
    }
    events = pl.DataFrame({"time": sheet.times(time), "edge": _edges(sheet, edge)}).select(
        "time",
        host=pl.lit(cells["host"], pl.String).fill_null(UNKNOWN),
        job=pl.lit(cells["job"], pl.String),
        task=pl.lit(cells["task"] if columns["task"] else cells["job"], pl.String),
        name=pl.lit(cells["name"] if columns["name"] else "task", pl.String),
        edge="edge",
        line=sheet.lines,
    )
    faults = {
        "time": BAD_TIME,
        "edge": "The event is neither a START nor a STOP.",
        "name": "The event has no name.",
    }
    for column, reason in (
        faults | ({"task": "The event names no task."} if columns["task"] else {})
    ).items():
        if events[column].has_nulls():
            absent = events[column].is_null()
            sheet.reject(absent, reason)
            sheet, events = sheet.filter(~absent), events.filter(~absent)
    return Parsed(events=events)


READERS = (TableReader("events", _accepts, _read),)
