import json
import random

import polars as pl
import pytest
from upath import UPath

from telemetry_assets.ingest.readers.registry import read_file
from telemetry_assets.ingest.tabular import typed_tables
from telemetry_assets.settings import Settings
from telemetry_assets_tests import support
from telemetry_assets_tests.ingest.forms import parquet
from telemetry_assets_tests.ingest.reading import read


def table(header, row, steps=10, things=(0, 1), jitter=0, **settings):
    draw = random.Random(0)
    lines = [
        f"{1738324800 + 60 * step + jitter * index},{row.format(thing=thing, step=step, any=draw.randrange(100))}"
        for step in range(steps)
        for index, thing in enumerate(things)
    ]
    return read("\n".join([f"time,{header}", *lines, ""]), **settings)


def labels(result):
    return sorted({json.dumps(labels) for labels in result.column("labels")})


@pytest.mark.parametrize("column", ["gpu", "cpu", "socket", "node", "meter_id", "Outlet No", "rank"])
@pytest.mark.parametrize("jitter", [0, 1])
def test_a_column_of_ids_is_a_label(column, jitter):
    result = table(f"host,{column},power", "a,{thing},{any}", jitter=jitter)
    assert (list(result.units), len(labels(result)), result.notes) == (["power"], 2, [])


@pytest.mark.parametrize("column", ["gpu", "cpu", "disk", "fan", "errors"])
def test_a_column_of_whole_readings_is_a_metric(column):
    result = table(f"host,{column},power", "n{thing},{any},5.5")
    assert (list(result.units), len(labels(result))) == ([column, "power"], 2)


def test_evenly_spread_readings_are_not_an_index():
    assert list(table("host,cpu,power", "a,{any},5.5", steps=20_000, things=[0]).units) == ["cpu", "power"]
    assert list(table("host,cpu,gpu", "a,{any},{thing}", steps=1000).units) == ["cpu"]


def test_a_large_reading_is_not_a_second_time():
    result = table("cpu_time_ns,scrape_time", "21000000{step}0,17383248{step}0", things=[0])
    assert list(result.units) == ["cpu_time_ns"]


def test_a_value_column_that_the_settings_map_keeps_its_name():
    assert list(table("reading", "1.5", things=[0], metrics={"reading": {"unit": "W"}}).units) == ["reading"]


def test_an_unknown_id_column_shows_by_telling_rows_apart():
    result = table("strip,power", "{thing},{any}", things=(4711, 4712))
    assert (list(result.units), result.checks) == (["power"], {"assumptions"})
    assert table("strip,power", "{thing},{any}", table={"labels": ["strip"], "entity": "strip"}).notes == []


def test_readings_within_one_second_are_not_taken_for_ids():
    assert list(table("host,load,power", "a,{any},{any}.5", things=range(4)).units) == ["load", "power"]


def test_a_leading_zero_stays():
    assert labels(table("host,tag,power", "a,00{thing},1")) == [
        '{"host": "a", "tag": "000"}',
        '{"host": "a", "tag": "001"}',
    ]


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("Remarks", "note {step}"),
        ("status", "s{any}"),
        ("id", "{step}{thing}"),
        ("hour", "2025-01-31 12:0{step}"),
    ],
)
def test_remarks_row_ids_and_further_times_do_not_split_a_series(column, cell):
    result = table(f"host,{column},power", f"n{{thing}},{cell},1.5")
    assert (labels(result), list(result.units)) == (['{"host": "n0"}', '{"host": "n1"}'], ["power"])


def test_a_status_that_tells_rows_apart_is_a_label():
    assert len(labels(table("host,status,jobs", "a,{thing},{any}", things=("running", "waiting")))) == 2


def test_the_machine_is_found_under_another_name():
    hosts = ['{"host": "m0"}', '{"host": "m1"}']
    clear, guessed = table("Server Name,power", "m{thing},1"), table("asset,power", "m{thing},1")
    assert (labels(clear), clear.notes) == (hosts, [])
    assert (labels(guessed), guessed.checks) == (hosts, {"assumptions"})


@pytest.mark.parametrize("column", ["Service", "app", "Container Name", "namespace"])
def test_software_that_runs_side_by_side_is_a_service_and_no_machine(column):
    result = table(f"{column},power", "s{thing},1")
    assert (labels(result), result.notes) == (['{"service": "s0"}', '{"service": "s1"}'], [])


def test_programs_that_take_turns_are_neither_services_nor_machines():
    rows = (f"{1738324800 + step},{'ab'[step // 10]},1\n" for step in range(20))
    assert labels(read("time,workload,power\n" + "".join(rows))) == ['{"workload": "a"}', '{"workload": "b"}']


@pytest.mark.parametrize("column", ["domain", "where"])
def test_parts_of_one_machine_are_not_taken_for_machines(column):
    result = table(f"{column},power", "{thing},1", things=("package", "dram"))
    assert labels(result) == [f'{{"{column}": "dram"}}', f'{{"{column}": "package"}}']


def test_a_total_beside_its_parts_is_rejected():
    result = table("host,power", "{thing},1", steps=2, things=("a", "b", "Total"))
    assert (len(labels(result)), result.rejected_lines) == (2, [4, 7])
    assert table("host,power", "{thing},1", things=["total"]).rejects == []


def test_a_long_table_takes_its_metric_from_a_column_or_the_file():
    assert list(table("metric,value", "{thing},1", things="ab").units) == ["a", "b"]
    result = read("timestamp,value\n1738324800,1\n", "run 1/power_watts_20250131_120000.csv.gz")
    assert result.units == {"power_watts": "watts"}


def test_each_metric_of_a_long_table_has_its_own_unit():
    result = read(
        "time,metric,value\n1738324800,power,1.5 kW\n1738324860,power,900 W\n"
        "1738324800,load,40 %\n1738324800,heat [°C],61\n1738324860,load,\n1738324860,,5\n"
    )
    assert result.units == {"power": "W", "load": "%", "heat": "°C"}
    assert (result.values(), result.rejected_lines) == ([1500, 900, 40, 61], [6, 7])


@pytest.mark.parametrize(
    "text",
    [
        'time,"up{host=""a"",job=""x""}"\n1738324800,1\n',
        'time,metric,value\n1738324800,"up{host=""a"", job=""x""}",1\n',
        'time,name,labels,value\n1738324800,up,"{""host"": ""a"", ""job"": ""x""}",1\n',
        "time,name,tags,value\n1738324800,up,host=a;job=x,1\n",
        '{"time": 1738324800, "tags": {"host": "a", "job": "x"}, "fields": {"up": 1}}\n',
    ],
)
def test_labels_may_be_packed_into_a_name_or_a_cell(text):
    (sample,) = read(text).samples
    assert (sample["name"], sample["labels"]) == ("up", {"host": "a", "job": "x"})


def test_columns_named_after_machines_are_machines():
    result = read("time,node01,node02\n1738324800,1,2\n", "power.csv")
    assert (list(result.units), labels(result)) == (
        ["power"],
        ['{"instance": "node01"}', '{"instance": "node02"}'],
    )


def test_settings_map_what_a_guess_cannot():
    text = "opened,closed,who,what,amount,spare\n2025-01-31T11:00Z,2025-01-31T12:00Z,7,draw,1.5,3\n"
    assert "Several columns hold times: opened and closed" in read(text).reason
    mapping = {
        "time": "Closed",
        "entity": "who",
        "metric": "what",
        "value": "amount",
        "ignore": "spare, opened",
    }
    result = read(
        text, "pdu/a.csv", files={"pdu/*": mapping | {"units": {"draw": "kW"}}, "b.csv": {"time": "x"}}
    )
    assert (result.times, result.units, result.notes) == (["2025-01-31 12:00:00"], {"draw": "kW"}, [])
    assert labels(result) == ['{"host": "7"}']


def test_a_setting_that_names_no_column_is_noted():
    assert 'names "hots"' in table("host,power", "a,1", things=[0], table={"entity": "hots"}).said


def test_a_zone_may_be_set_for_some_files():
    settings = {"timezone": "UTC", "files": {"pdu*": {"timezone": "Asia/Tokyo"}}}
    hours = [
        read("time,v\n2025-01-31 12:00,1\n", name, **settings).samples[0]["time"].hour
        for name in ("pdu.csv", "gpu.csv")
    ]
    assert hours == [3, 12]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("host,power\na,1\n", "is clearly the time"), ("time,message\n1738324800,hello\n", "holds readings")],
)
def test_a_table_that_is_no_telemetry_says_what_it_lacks(text, cause):
    assert cause in read(text).reason


def test_parquet_comes_in_pieces_with_its_types(monkeypatch):
    monkeypatch.setattr(typed_tables, "_PIECE_CELLS", 40)
    frame = pl.select(step=pl.int_range(30)).select(
        at=pl.from_epoch(1738324800 + pl.col("step"))
        .dt.replace_time_zone("UTC")
        .dt.convert_time_zone("Asia/Tokyo"),
        labels=pl.struct(host=pl.lit("a", pl.Categorical)),
        power=pl.when(pl.col("step") != 20).then(pl.lit(0.1, pl.Float32)).otherwise(float("nan")),
    )
    result = read(parquet(frame))
    assert (len(result.pieces), result.values(), result.column("line")[-1]) == (3, [0.1] * 29, 30)
    assert (result.times[0], labels(result), result.notes) == ("2025-01-31 12:00:00", ['{"host": "a"}'], [])
    assert "cut off" in read(parquet(frame)[:-20]).reason


def test_json_lines_keep_their_line_numbers_and_survive_a_cut():
    result = read(
        '{"ts":1738324800,"w":1}\n\nnot json\n{"ts":1738324860,"w":"2 W","gpu":{"heat":60}}\n{"ts":17'
    )
    assert (result.values(), list(result.units)) == ([1, 2, 60], ["w", "gpu.heat"])
    assert (result.rejected_lines, result.checks) == ([3, 5], {"complete_input"})


def test_a_cut_json_array_gives_its_whole_records():
    result = read('{"rows": [{"ts":1738324800,"w":1}, {"ts":1738324860,"w":2}, {"ts":1738324920,"w":3')
    assert (result.values(), result.checks) == ([1, 2], {"complete_input"})


def test_a_json_array_cut_anywhere_gives_only_whole_records():
    records = [f'{{"ts":{1738324800 + n},"tags":{{"host":"a]"}},"gap":NaN,"w":{n}.25}}' for n in range(3)]
    text = f"[{', '.join(records)}]"
    ends = [text.index(record) + len(record) for record in records]
    for length in range(ends[0], len(text)):
        result = read(text[:length])
        assert result.values("w") == [0.25, 1.25, 2.25][: sum(end <= length for end in ends)]
        assert result.checks == {"complete_input"}


def test_the_public_wide_table_keeps_its_gaps():
    (parsed,) = read_file(UPath(support.public("emmy") / "job.csv.gz"), "job.csv.gz", Settings())
    assert (parsed.series.height, parsed.series["unit"][0], parsed.rejects.height, parsed.notes) == (
        32 * 6,
        "W",
        0,
        [],
    )
    assert 1 - parsed.samples.height / (32 * 6 * parsed.samples["time"].n_unique()) == pytest.approx(
        0.0915, abs=1e-4
    )
