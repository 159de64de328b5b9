import json

import pytest

from telemetry_assets_tests.ingest.reading import read
from telemetry_assets_tests.ingest.samples import TABLES


def test_checkpoints_are_events():
    event = read(TABLES["checkpoints"][2]).rows("events")[1]
    assert event[1:] == ("0d56a730", "1024-lvl12", "b47f0263", "Saving Config", "START", 3)


def test_any_start_stop_log_is_read():
    result = read("ts,worker,frame,stage,action\n1738324800,w1,7,Load,begin\n1738324801,w1,7,Load,End\n")
    assert [event[1:6] for event in result.rows("events")] == [
        ("w1", None, "7", "Load", edge) for edge in ("START", "STOP")
    ]
    assert result.notes == []


def test_unknown_columns_of_a_log_are_guessed_aloud_or_set():
    text = "ts,host,shot_id,doing,mark\n1738324800,a,7,Load,START\n1738324801,a,7,Load,STOP\n"
    guessed, told = read(text), read(text, table={"task": "shot_id", "event": "doing"})
    assert guessed.rows("events") == told.rows("events")
    assert (told.rows("events")[0][3:5], guessed.checks, told.checks) == (
        ("7", "Load"),
        {"assumptions"},
        set(),
    )


@pytest.mark.parametrize(
    "bad",
    [
        "soon,h,Render,START,j,t",
        "1738324800,h,Render,PAUSE,j,t",
        "1738324800,h,,STOP,j,t",
        "1738324800,h,Render,STOP,j,",
    ],
)
def test_a_bad_event_is_rejected(bad):
    result = read(f"{TABLES['checkpoints'][2]}{bad}\n")
    assert (len(result.rows("events")), result.rejected_lines) == (4, [6])


def test_readings_with_a_state_column_are_not_events():
    assert (
        read("time,host,state,power\n1738324800,a,started,1.5\n1738324860,a,started,2.5\n").format == "table"
    )


def test_a_serial_gets_its_leading_zero_back():
    text = TABLES["render GPUs"][2]
    assert read(text).samples[0]["labels"]["serial"] == "0323217055910"
    assert read(text.replace(",0323", ",323")).content == read(text).content


def test_tiles_are_records():
    result = read(f"{TABLES['tiles'][2]}t,j,1.5,2,8\nTotal,,258,375,32\n")
    kind, task, fields, _ = result.rows("records")[2]
    assert (kind, task, json.loads(fields)) == (
        "tile",
        "0003c380-4db9",
        {"job": "1024-lvl8", "x": 0, "y": 7, "level": 8},
    )
    assert result.rejected_lines == [5, 6]
