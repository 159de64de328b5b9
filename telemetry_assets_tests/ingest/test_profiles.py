"""Each tool's own output, read by its profile, and users' own profiles."""

import json
import shutil
import tomllib
from pathlib import Path

import polars as pl
import pytest

from telemetry_assets.analyses.shared.machines import NOT_A_DRAW
from telemetry_assets.cli import inspect
from telemetry_assets.errors import UsageError
from telemetry_assets.ingest.profiles import built_in, check_profile
from telemetry_assets.ingest.settings import checked_settings
from telemetry_assets.storage import freshness
from telemetry_assets.storage.home import Home
from telemetry_assets_tests import support
from telemetry_assets_tests.ingest.reading import read

pytestmark = pytest.mark.slow

TOOLS = Path(__file__).parent / "tools"
ANSWERS = tomllib.loads((TOOLS / "answers.toml").read_text())
WIRE_FORMATS = {"opentelemetry": "otlp", "telegraf": "influx"}


def sample(name):
    return (TOOLS / name).read_text()


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """One run, with each file as a trial."""
    folder = tmp_path_factory.mktemp("tools")
    for name in ANSWERS:
        (folder / name).mkdir()
        shutil.copy(TOOLS / name, folder / name / f"output{Path(name).suffix}")
    result = support.load(folder)
    return {name: result.table(name) for name in ("files", "signal_series", "spans")}


@pytest.mark.parametrize("name", ANSWERS)
def test_a_tools_output_gives_its_answer(loaded, name):
    files, series, spans = (table.filter(trial=name) for table in loaded.values())
    profile, answer = name.partition("-")[0], dict(ANSWERS[name])
    assert files.select("format", "status", "rejected", "incomplete").rows() == [
        (WIRE_FORMATS.get(profile, profile), "read", 0, None)
    ]
    assert sorted(spans["seconds"]) == answer.pop("span_seconds", [])
    for metric, means in answer.items():
        assert sorted(series.filter(quantity=metric)["mean"]) == pytest.approx(means, rel=1e-6), metric
    meters = series.filter(
        pl.col("unit").str.contains("(?i)^m?(w|j)"), ~pl.col("quantity").str.contains(NOT_A_DRAW)
    )
    assert set(meters["quantity"]) <= answer.keys()


def test_every_profile_has_a_sample_and_names_real_metrics():
    assert built_in().keys() <= {name.partition("-")[0] for name in ANSWERS}
    for name, profile in built_in().items():
        check_profile(profile, name)


@pytest.mark.parametrize(
    ("content", "named", "command"),
    [
        (
            '<?xml version="1.0" ?>\n<nvidia_smi_log>\n<gpu id="0"/>\n',
            "XML of nvidia-smi",
            "--query-gpu=timestamp",
        ),
        ("index, power.draw [W]\n0, 50.00 W\n0, 51.00 W\n", "no times", "--query-gpu"),
        (
            "2026/01/01 00:00:00.100, 90, 60.5\n2026/01/01 00:00:01.100, 91, 61.5\n",
            "nvidia-smi",
            "table.header",
        ),
        ("# gpu  pwr  sm\n# Idx  W  %\n 0  50  9\n 0  51  9\n", "nvidia-smi dmon", "-o DT"),
        ("#Time  gpu  pwr\n#HH:MM:SS Idx W\n 10:00:00 0 50\n 10:00:01 0 51\n", "nvidia-smi dmon", "-o DT"),
        (
            "Core\tCPU\tBusy%\tPkgWatt\n-\t-\t5.00\t20.00\n0\t0\t5.00\t20.00\n",
            "turbostat",
            "Time_Of_Day_Seconds",
        ),
        (
            '{"card0": {"GPU use (%)": "5", "Average Graphics Package Power (W)": "90.0"}}\n',
            "rocm-smi",
            "amd-smi",
        ),
        ('{"sysstat": {"hosts": [{"nodename": "n1", "statistics": []}]}}\n', "sadf -j", "sadf -d"),
        (" r  b swpd free us sy\n 1 0 0 5 3 1\n 1 0 0 5 4 1\n 1 0 0 5 3 1\n", "vmstat", "vmstat -t"),
        ("RAM 2000/7000MB (lfb 20x4MB) POM_5V_IN 900/943\n" * 2, "tegrastats", "tegrastats --interval"),
        ("485.05,Joules,power/energy-pkg/,28141742128,100.00,,\n", "perf stat", "-I 1000"),
        ("cpu,host=a usage_user=1\ncpu,host=a usage_user=2\n", "line protocol", "outputs.file"),
    ],
)
def test_a_form_that_cannot_be_used_is_named_with_the_command_that_can(content, named, command):
    result = read(content, "output.txt")
    assert result.status == "skipped" and named in result.reason and command in result.reason
    assert "table.time" not in result.reason


@pytest.mark.parametrize(
    "name",
    [
        "scaphandre-stream.json",
        "scaphandre-array.json",
        "opentelemetry-collector.jsonl",
        "telegraf-plugins.lp",
        "tegrastats-orin-nano.log",
        "perf_stat-per-socket.csv",
        "sadf-sections.csv",
    ],
)
def test_a_cut_file_gives_its_whole_records_and_warns(name):
    text = sample(name)
    whole, cut = read(text, name), read(text[: -47 if "perf" in name or "tegra" in name else -9], name)
    assert "complete_input" in cut.checks
    assert set(cut.content) < set(whole.content) and len(cut.content) >= 0.7 * len(whole.content)


def test_a_cut_stream_of_any_json_objects_keeps_the_whole_ones():
    record = '{{"time":{},"watts":5,"parts":[{{"id":1}},{{"id":2}}]}}'
    result = read("".join(record.format(1767225600 + step) for step in range(4))[:-6], "stream.json")
    assert result.values("watts") == [5, 5, 5] and "complete_input" in result.checks


def test_runs_that_share_a_second_keep_all_their_energy_and_are_called_estimates():
    rows = "".join(f"2026-01-01T00:00:01,run-{run},0.3,0.1,0.000001\n" for run in "abc")
    result = read("timestamp,run_id,duration,emissions,energy_consumed\n" + rows)
    assert sum(result.values()) == pytest.approx(3e-6)
    assert "estimates" in result.said and "overlap" not in result.said
    assert (
        "overlap"
        in read("timestamp,run_id,duration,emissions,energy_consumed\n" + rows.replace("0.3", "60")).said
    )


def test_appended_runs_of_perf_each_count_from_their_own_start():
    run = "# started on Thu Jan  1 0{}:00:00 2026\n\n     1.500000000,50.00,Joules,power/energy-pkg/,1,100.00,,\n"
    assert read(run.format(1) + run.format(2)).times == [
        "2026-01-01 01:00:01.500000",
        "2026-01-01 02:00:01.500000",
    ]


def test_settings_replace_a_profiles_rule():
    told = {"metrics": {"Total Power": {"metric": "wall_power_watts", "unit": "W"}}}
    assert read(sample("powerjoular-machine.csv"), **told).values("Total Power") == [70] * 4
    assert read(sample("powerjoular-machine.csv"), table={"values": ["Total Power"]}).format == "table"


PDU = """
tool = "our PDU"
columns = ["when", "P1"]
time = "when"
labels = { host = "rack" }
series = [{ name = 'P(?P<part>\\d)', metric = "wall_power_watts", unit = "UNIT" }]
"""


def test_a_users_profile_is_used_and_a_change_to_it_reads_the_files_again(tmp_path):
    home = Home(tmp_path)
    home.create()
    data, profile = home.landing / "pdu.csv", tmp_path / "profiles" / "pdu.toml"
    data.write_text("when,rack,P1,P2\n" + "".join(f"{1767225600 + step},r1,2,3\n" for step in range(5)))
    profile.parent.mkdir()
    profile.write_text(PDU.replace("UNIT", "W"))

    def signals():
        return support.load(data, home=home).table("signal_series").select("entity", "metric", "mean").rows()

    assert signals() == [("r1", "wall_power_watts", 5)]
    assert "raw_scrapes" not in freshness.status(home, "pdu").stale
    profile.write_text(PDU.replace("UNIT", "kW"))
    assert "changed" in freshness.status(home, "pdu").stale["raw_scrapes"]
    assert signals() == [("r1", "wall_power_watts", 5000)]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("wall_power_watts", "wall_watts", 'Did you mean "wall_power_watts"'),
        ("time = ", 'skip = "(?!1)"\ntime = ', "without look-around"),
        ("columns", "colums", 'Did you mean "columns"'),
        ('"when", "P1"', '"(when"', "not a regular expression"),
    ],
)
def test_a_faulty_profile_is_named(tmp_path, old, new, said):
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles" / "pdu.toml").write_text(PDU.replace("UNIT", "W").replace(old, new))
    with pytest.raises(UsageError, match=f"pdu.toml.*{said}"):
        checked_settings(Home(tmp_path), {}, {}, "Settings")


def test_an_experiment_cannot_bring_a_profile(tmp_path):
    with pytest.raises(UsageError, match="Save each profile in"):
        checked_settings(
            Home(tmp_path), {"profiles": {"own": {"tool": "x", "columns": ["a"]}}}, {}, "Settings"
        )


def test_a_second_table_under_a_comment_header_is_not_merged_into_the_first():
    first = "# time;free\n1767225600;4000\n# a remark\n1767225660;4001\n# time;free\n1767225720;4002\n"
    assert read(first).values() == [4000, 4001, 4002]
    assert "Line 7 starts a second table" in read(first + "# time;load\n1767225780;2\n").reason


def test_a_table_that_lists_runs_is_ignored_and_one_of_untimed_meters_is_skipped():
    assert read("case,workload,joules\nidle-1,idle,5.5\nidle-2,idle,5.6\n", "labels.csv").status == "ignored"
    assert read("host,joules\nn1,5.5\nn2,5.6\n").status == "skipped"
    assert read("sample,joules\n1,5.5\n2,5.6\n").status == "skipped"


def test_power_draw_is_a_gpus_only_beside_a_sign_of_one():
    assert read("time,power_draw [W]\n1767225600,21000\n").units == {"metered power_draw": "W"}
    assert read("time,gpu,power_draw [W]\n1767225600,GPU-a,210\n").units == {"power_draw": "W"}


def test_apparent_power_and_a_unit_of_unclear_size_are_no_meters():
    result = read("time;Active Power/W;Apparent Power/W;tokens/J;energy_mj\n1767225600;36;45;2;7\n")
    assert result.units == {
        "Active Power": "W",
        "Apparent Power": "VA",
        "tokens/J": None,
        "energy_mj": "mJ or MJ",
    }
    assert 'Set metrics."energy_mj".unit to "mJ" or "MJ"' in result.said


def test_with_no_known_metric_a_check_lists_the_columns_and_the_starter_profile_can_be_filled_in(
    tmp_path, capsys
):
    home, data = Home(tmp_path), tmp_path / "rig.csv"
    data.write_text("time,host,a.1,b\n" + "".join(f"{1767225600 + step},n1,2.5,3.5\n" for step in range(5)))

    def check():
        return support.load(data, home=home).table("checks").filter(name="known_metrics").row(0, named=True)

    before = check()
    assert not before["passed"] and "a.1 and b" in before["detail"] and 'metrics."a.1"' in before["detail"]
    assert inspect.main(home, str(data), profile=True) == 0
    (tmp_path / "profiles").mkdir()
    starter = capsys.readouterr().out.replace('metric = ""', 'metric = "node_load1"', 1)
    (tmp_path / "profiles" / "rig.toml").write_text(starter)
    assert check()["passed"]
    inspect.main(home, str(data))
    assert "profile: rig" in capsys.readouterr().out


def test_a_profile_leaves_what_only_resembles_its_tool():
    assert read("time,metric,value\n1767225600.123456789,instructions,5\n").format == "table"
    resaved = sample("hwinfo-desktop.csv").replace("5.1.2026", "1/5/2026")
    assert "date_order" in read(resaved).reason
    assert read(resaved, date_order="mdy").times[0] == "2026-01-05 09:05:00.100000"


def test_a_tools_output_reads_alike_after_jq_or_pandas_has_rewritten_it():
    reports = sample("scaphandre-array.json")
    reordered = json.dumps(json.loads(reports, object_pairs_hook=lambda pairs: dict(reversed(pairs))))
    assert read(f"// n1\n{reordered}", "a.json").content == read(reports, "a.json").content
    totals = sample("sadf-all-fields-comma.csv")
    assert ";-1;" in totals and read(totals.replace(";-1;", ";-1.0;")).content == read(totals).content


@pytest.mark.parametrize("start", ["1738321200000", '"1738321200"'])
def test_a_clustercockpit_job_whose_start_is_not_in_seconds_is_skipped_with_the_cause(start):
    meta = f'{{"jobId": 7, "numNodes": 1, "resources": [], "duration": 60, "startTime": {start}}}'
    assert "startTime and duration must be numbers of seconds" in read(meta, "meta.json").reason
