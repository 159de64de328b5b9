import json

import polars as pl
import pytest

from telemetry_assets.ingest.readers.hostlist import expand
from telemetry_assets_tests import support
from telemetry_assets_tests.meter_files import counted

SACCT = """\
JobID|JobName|NodeList|AllocTRES|Start|End|Elapsed|ConsumedEnergy|State
81|solve|n[01-02]|cpu=16,gres/gpu=2,node=2|2025-03-03T00:00:00|2025-03-03T01:00:00|01:00:00|1.50M|COMPLETED
81.batch|batch|n01|cpu=8,node=1|2025-03-03T00:00:00|2025-03-03T01:00:00|01:00:00|700K|COMPLETED
81.0|solver|n[01-02]|cpu=16,node=2|2025-03-03T00:00:01|2025-03-03T01:00:00|00:59:59|1.49M|COMPLETED
82_7|sweep|n03|cpu=1,node=1|2025-03-03T00:30:00|Unknown|1-02:03:04|0|RUNNING
83|waits|None assigned||Unknown|Unknown|00:00:00||PENDING
"""
CONDOR = """\
ClusterId,ProcId,LastRemoteHost,JobCurrentStartDate,CompletionDate,RequestCpus
512,0,slot1_2@wn7.example.org,1740960000,1740963600,4
512,10,slot1_3@wn7.example.org,1740960000,0,4
"""
HOURS = "machine,1740963600,1740967200,1740970800,1740974400\n"


def load(folder, text, name="jobs.txt"):
    (folder / name).write_text(text)
    return support.load(folder, {"timezone": "UTC"})


@pytest.mark.parametrize(
    ("hostlist", "hosts"),
    [
        ("n[08-10,12],login", ["n08", "n09", "n10", "n12", "login"]),
        ("r[1-2]n[9-10]-ib", ["r1n9-ib", "r1n10-ib", "r2n9-ib", "r2n10-ib"]),
        ("n[1-3", None),
        ("n[3-1]", None),
        ("n[1-99999]x[1-99999]", None),
    ],
)
def test_node_ranges(hostlist, hosts):
    assert expand(hostlist) == hosts


def test_sacct_gives_a_span_a_job_and_node_and_accounts_for_steps_and_pending_jobs(tmp_path):
    result = load(tmp_path, SACCT)
    spans = result.table("spans").sort("job", "host")
    assert spans.select("job", "host", "seconds").rows() == [
        ("81", "n01", 3600),
        ("81", "n02", 3600),
        ("82_7", "n03", 93_784),
    ]
    labels = json.loads(spans["labels"][0])
    assert [float(labels[name]) for name in ("cpus", "gpus", "reported_joules")] == [8, 1, 1.5e6]
    assert result.table("job_records")["state"].to_list() == ["COMPLETED", "RUNNING", "PENDING"]
    assert result.table("files").select("records", "stored").row(0) == (5, 5)


def test_htcondor_slots_become_hosts_and_an_unfinished_job_has_no_span(tmp_path):
    result = load(tmp_path, CONDOR, "history.csv")
    assert result.table("spans").select("job", "host", "seconds").rows() == [
        ("512.0", "wn7.example.org", 3600)
    ]
    assert result.table("job_records").select("job", "state").row(1) == ("512.10", "RUNNING")


def test_a_transposed_table_is_watt_hours_that_end_at_their_time_and_the_report_says_so(tmp_path):
    (tmp_path / "wall.csv").write_text(HOURS + "a,100,200,300,0\nb,50,,25,25\ntotal,150,200,325,25\n")
    result = support.analyse(tmp_path, "energy")
    assert counted(result) == {"platform": pytest.approx(700 * 3600)}
    assert result.table("energy_totals").filter(pl.col("entity") == "b")["coverage"][0] == pytest.approx(
        3 / 4
    )
    assert result.table("trials")["stop"][0].timestamp() == 1740974400
    assert "read as Wh" in result.report().read_text()


@pytest.mark.parametrize(
    "settings", [{"energy": {"interval_unit": "kWh"}}, {"metrics": {"machine_energy": {"unit": "kWh"}}}]
)
def test_a_setting_gives_a_transposed_table_its_unit(tmp_path, settings):
    (tmp_path / "wall.csv").write_text(HOURS + "a,100,200,200,100\n")
    told = support.analyse(tmp_path, "energy", settings=settings)
    assert counted(told) == {"platform": pytest.approx(600 * 3.6e6)} and told.check("assumptions").passed


def test_a_transposed_table_from_a_spreadsheet(tmp_path):
    text = "Machine [kWh];2025-03-03 01:00;2025-03-03 02:00;2025-03-03 03:00\r\na;0,1;oops;0,3\r\nb;0,2;0,2;0,2\r\n"
    (tmp_path / "wall.csv").write_text(text)
    result = support.analyse(tmp_path, "energy", settings={"timezone": "UTC"})
    assert result.table("energy_totals").filter(pl.col("entity") == "b")["kwh"][0] == pytest.approx(0.6)
    assert result.table("rejects")["line"].to_list() == [2]


def test_the_host_lists_of_other_schedulers(tmp_path):
    lists = ("n1/0*4+n2/0-3,8", "4*n1:4*n2", "n1:n2", "['n1', 'n2']", "n1:9100,n2:9100")
    rows = "".join(f'{job},2,"{hosts}",1740960000,1740963600\n' for job, hosts in enumerate(lists))
    spans = load(tmp_path, f"job_id,nodes,exec_host,start_time,finish_time\n{rows}", "jobs.csv").table(
        "spans"
    )
    assert spans.sort("job", "host")["host"].to_list() == ["n1", "n2"] * len(lists)


@pytest.mark.parametrize(("host", "passed"), [("a", True), ("elsewhere", False)])
def test_a_job_table_that_matches_no_meter_is_a_warning(tmp_path, host, passed):
    (tmp_path / "wall.csv").write_text(HOURS + "a,100,200,300,100\n")
    (tmp_path / "jobs.csv").write_text(f"job,node,start,stop\n1,{host},1740960000,1740963600\n")
    assert support.analyse(tmp_path, "energy").check("energy_meters").passed == passed


def test_a_transposed_row_with_few_cells_keeps_the_headers_intervals(tmp_path):
    header = ",".join(str(1740963600 + 3600 * hour) for hour in range(7))
    (tmp_path / "wall.csv").write_text(f"machine,{header}\na,100,,100,,100,,100\nb,,,,100,,,\n")
    totals = support.analyse(tmp_path, "energy").table("energy_totals").sort("entity")
    assert totals["mean_power_watts"].to_list() == pytest.approx([100, 100])
    assert totals["coverage"].to_list() == pytest.approx([4 / 7, 1 / 7])
