"""The readers of batch accounting, and how their rows become one record per attempt."""

import json

import polars as pl
import pytest
from upath import UPath

from telemetry_assets.ingest.job_records import build_jobs, job_spans
from telemetry_assets.ingest.ledger import Ledger
from telemetry_assets.ingest.readers.jobs import values
from telemetry_assets.ingest.readers.jobs.columns import missing_fields
from telemetry_assets.ingest.readers.registry import read_file
from telemetry_assets.settings import Settings
from telemetry_assets_tests import support

GIB = 2**30
DAY = "2025-03-03T"
SACCT = f"""\
JobID|User|State|Submit|Start|End|Elapsed|Timelimit|NNodes|NTasks|AllocTRES|TotalCPU|MaxRSS|NodeList|JobName
81|ada|COMPLETED|{DAY}00:00:00|{DAY}01:00:00|{DAY}03:00:00|02:00:00|1-00:00:00|2||cpu=8,mem=16G|04:00:00||n[1-2]|a|"b
81.batch||COMPLETED|{DAY}01:00:00|{DAY}01:00:00|{DAY}03:00:00|02:00:00||1|1|cpu=4|00:01.500|20M|n1|batch
81.0||COMPLETED|{DAY}01:00:00|{DAY}01:00:00|{DAY}03:00:00|02:00:00||2|4|cpu=8|03:59:58|1G|n[1-2]|solver
82|bo|CANCELLED by 7|{DAY}00:00:00|{DAY}00:10:00|{DAY}00:10:00|00:00:00|UNLIMITED|1|||00:00:00||None assigned|c
83_[4-10%2]|bo|PENDING|{DAY}00:00:00|Unknown|Unknown|00:00:00|01:00:00|1|||00:00:00||None assigned|d
"""


def read(folder, *texts):
    """The jobs of some dumps, as ingest stores them."""
    settings, frames = Settings(timezone="UTC"), []
    for number, text in enumerate(texts):
        (path := folder / f"dump{number}.txt").write_text(text)
        for parsed in read_file(UPath(path), path.name, settings):
            assert parsed.status == "read" and parsed.rejects.is_empty(), (parsed.reason, parsed.rejects)
            assert parsed.samples.is_empty()
            frames.append(parsed.jobs.with_columns(file=number, trial=pl.lit("main"), clock=pl.lit("zoned")))
    return build_jobs(pl.concat(frames), Ledger(), settings)


def parsed_as(parse, *cells):
    return pl.select(parse(pl.lit(pl.Series(cells)))).to_series().to_list()


def test_slurms_spellings():
    durations = ("1-02:03:04", "02:03:04", "03:04.500", "451-06:00:24", "Partition_Limit")
    assert parsed_as(values.duration, *durations) == [93_784, 7384, 184.5, 38_988_024, None]
    cards = (
        "gres/gpu=2,gres/gpu:a100=2",
        "gres/gpu:a100=3,gres/gpu:v100=1",
        "cpu=1,gres/gpumem=4G,gres/gpuutil=9",
    )
    assert parsed_as(values.gpus, *cards) == [2, 4, 0]
    assert parsed_as(values.joules, "1.50M", "0", "18446744073709551614", "2T") == [1.5e6, None, None, 2e12]

    def memory(text):
        return values.requested_memory(text, values.size(text), pl.lit(8), pl.lit(2)) / values.MIB

    assert parsed_as(memory, "4Gn", "2000Mc", "3G", "2147487648Mn", "0n") == [
        8192,
        16_000,
        3072,
        32_000,
        None,
    ]


def test_steps_are_folded_in_and_jobs_that_never_started_are_kept(tmp_path):
    jobs = read(tmp_path, SACCT)
    ran, cancelled, waiting = jobs.records.to_dicts()
    assert (ran["name"], ran["cpus"], ran["used_cpu_seconds"]) == ('a|"b', 8, 14_400)
    assert (ran["used_memory_bytes"], ran["needed_memory_bytes"], ran["memory_bytes"]) == (
        4 * GIB,
        4 * GIB,
        16 * GIB,
    )
    assert (cancelled["state"], cancelled["start"], cancelled["time_limit_seconds"]) == (
        "CANCELLED",
        None,
        None,
    )
    assert (waiting["array_tasks"], waiting["used_cpu_seconds"]) == (7, None)
    assert pl.concat(job_spans(jobs)).select("job", "host").rows() == [("81", "n1"), ("81", "n2")]


def test_steps_find_their_job_in_a_sorted_table(tmp_path):
    header, *rows = SACCT.splitlines()
    records = read(tmp_path, "\n".join([header, *reversed(rows), ""])).records
    assert records.height == 3 and records.filter(job="81")["used_memory_bytes"].item() == 4 * GIB


def test_memory_that_one_node_or_task_saw_gives_no_advice(tmp_path):
    text = "".join(line + "\n" for line in SACCT.splitlines() if not line.startswith("81.0"))
    assert read(tmp_path, text).records.filter(job="81")["needed_memory_bytes"].item() is None


@pytest.mark.parametrize("order", [1, -1])
def test_the_latest_record_wins_and_attempts_and_clusters_stay_apart(tmp_path, order):
    header = "Cluster|JobID|State|Submit|Start|End|Elapsed\n"
    early = f"a|1|RUNNING|{DAY}00:00:00|{DAY}00:00:00|Unknown|01:00:00\n"
    early += f"a|2_[1-2]|PENDING|{DAY}00:00:00|Unknown|Unknown|00:00:00\n"
    late = f"a|1|REQUEUED|{DAY}00:00:00|{DAY}00:00:00|{DAY}02:00:00|02:00:00\n"
    late += f"a|1|COMPLETED|{DAY}02:00:00|{DAY}03:00:00|{DAY}06:00:00|03:00:00\n"
    late += f"b|1|COMPLETED|{DAY}00:00:00|{DAY}00:00:00|{DAY}04:00:00|04:00:00\n"
    late += f"a|2_1|COMPLETED|{DAY}00:00:00|{DAY}02:00:00|{DAY}07:00:00|05:00:00\n"
    records = read(tmp_path, *(header + early, header + late)[::order]).records
    assert sorted(records["seconds"] / 3600) == [2, 3, 4, 5]


def test_jobs_without_ids_that_look_alike_count_each_and_once_across_dumps(tmp_path):
    text = (
        "user,queue,submit_time,start_time,runtime_hours,cores\n"
        + f"ada,q,{DAY}00:00:00,{DAY}01:00:00,1.5,4\n" * 3
    )
    records = read(tmp_path, text, text).records
    assert records.select("job", "partition", "seconds", "cpus").rows() == [(None, "q", 5400, 4)] * 3


def test_a_row_per_node_is_one_job(tmp_path):
    rows = "".join(f"7,{node},{DAY}00:00:00,{DAY}01:00:00,4\n" for node in ("n1", "n2"))
    assert read(tmp_path, "job,node,start,stop,cpus\n" + rows).records.select("nodes", "cpus").rows() == [
        (2, 8)
    ]


@pytest.mark.parametrize("clock", ["time", "taken"])
def test_readings_that_name_a_job_stay_a_time_series(tmp_path, clock):
    rows = "".join(f"{DAY}00:0{minute}:00Z,7,ada,{60 * minute},4,250\n" for minute in range(6))
    (path := tmp_path / "log.csv").write_text(f"{clock},job_id,user,elapsed,cpus,power [W]\n" + rows)
    (parsed,) = read_file(UPath(path), path.name, Settings())
    assert parsed.jobs.is_empty() and parsed.samples.height


def test_the_default_layout_has_no_times_and_says_what_is_missing(tmp_path):
    text = """\
JobID           JobName  Partition    Account  AllocCPUS      State ExitCode
------------ ---------- ---------- ---------- ---------- ---------- --------
12345678       my model        cpu    physics          4 OUT_OF_ME+    0:125
12345678.ba+      batch               physics          4 CANCELLED+    0:125
"""
    records = read(tmp_path, text).records
    assert records.select("job", "name", "state", "cpus").rows() == [
        ("12345678", "my model", "OUT_OF_MEMORY", 4)
    ]
    missing = " ".join(missing_fields({column.name for column in records if column.count()}))
    assert "User would add" in missing and "Account" not in missing


def test_xdmods_export_has_no_header(tmp_path):
    times = f"{DAY}00:00:00|{DAY}00:00:00|{DAY}01:00:00|{DAY}02:00:00|01:00:00"
    row = f"5|5|c|p|q|acct|g|1|ada|2|{times}|0:0|COMPLETED|1|12|12|4Gn|cpu=12|cpu=12,gres/gpu=1|02:00:00|n1|a|b\n"
    assert read(tmp_path, row).records.select("user", "cpus", "gpus", "memory_bytes", "name").rows() == [
        ("ada", 12, 1, 4 * GIB, "a|b")
    ]


@pytest.mark.parametrize("wrap", [lambda n: n, lambda n: {"set": True, "infinite": False, "number": n}])
def test_sacct_json(tmp_path, wrap):
    def tres(**counts):
        return [{"type": kind, "name": "gpu" * (kind == "gres"), "count": n} for kind, n in counts.items()]

    times = {
        "submission": 1740960000,
        "start": 1740960600,
        "end": 1740964200,
        "elapsed": 3600,
        "limit": wrap(120),
    }
    job = {
        "job_id": 90,
        "array": {"job_id": 88, "task_id": wrap(0)},
        "nodes": "n1",
        "state": {"current": ["COMPLETED"]},
        "time": times | {"total": {"seconds": 7200, "microseconds": 500_000}},
        "tres": {"allocated": tres(cpu=4, mem=8192, node=1, gres=2, energy=5000)},
        "steps": [{"step": {"name": "batch"}, "tres": {"requested": {"total": tres(cpu=9, mem=GIB)}}}],
    }
    (record,) = read(tmp_path, json.dumps({"meta": {}, "jobs": [job]}, indent=1)).records.to_dicts()
    expected = {
        "job": "88_0",
        "raw_job": "90",
        "time_limit_seconds": 7200,
        "used_cpu_seconds": 7200.5,
        "gpus": 2,
    }
    expected |= {"memory_bytes": 8 * GIB, "used_memory_bytes": GIB, "reported_joules": 5000}
    assert {name: record[name] for name in expected} == expected


def test_a_pbs_log(tmp_path):
    fields = "user=ada queue=q qtime=1740960000 start=1740960060 end=1740963660 exec_host=n1/0*4+n2/0*4 Exit_status=-29"
    used = "Resource_List.ncpus=8 Resource_List.mem=2gb resources_used.cput=04:00:00 resources_used.walltime=01:00:00"
    text = f"03/03/2025 00:00:00;Q;7.head;queue=q\n03/03/2025 01:01:00;E;7.head;{fields} {used}\n"
    records = read(tmp_path, text).records.select("job", "state", "nodes", "used_cpu_seconds", "memory_bytes")
    assert records.rows() == [("7", "TIMEOUT", 2, 14_400, 2 * GIB)]


def test_jobstats_summaries(tmp_path):
    records = read(tmp_path, (support.public("accounting/jobstats") / "sacct.txt").read_text()).records
    wide, gpu = (records.filter(job=job).row(0, named=True) for job in ("8205048", "8189521"))
    assert 100 * wide["used_cpu_seconds"] / (wide["cpus"] * wide["seconds"]) == pytest.approx(4.64, abs=0.005)
    assert (wide["idle_nodes"], gpu["gpus"], gpu["gpu_percent"]) == (3, 4, pytest.approx(3.5))
    assert records.filter(job="45352405")["gpu_percent"].item() is None


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(0, 120)], [60]),
        ([(0, 120), (0, 0)], [60, 0]),
        # Two steps that used the cards may have overlapped or taken turns.
        ([(80, 120)], [None]),
        # Cards that Slurm cannot read give only zeros.
        ([(0, 0), (0, 0)], [None, None]),
        ([(0, 250)], [None]),
    ],
)
def test_slurms_gpu_utilization_is_the_sum_over_a_steps_cards(tmp_path, steps, expected):
    text = "JobID|State|Start|End|AllocTRES|TRESUsageInTot\n"
    ran = f"COMPLETED|{DAY}00:00:00|{DAY}02:00:00|cpu=8,gres/gpu=2"
    for job, sums in enumerate(steps, 1):
        text += f"{job}|{ran}|\n"
        for step, busy in zip(("batch", "0"), sums, strict=True):
            text += f"{job}.{step}|{ran}|cpu=01:00:00,gres/gpumem=30G,gres/gpuutil={busy},mem=1G\n"
    records = read(tmp_path, text).records
    assert records["gpu_percent"].to_list() == expected
    assert set(records.select("gpus", "used_memory_bytes").rows()) == {(2, GIB)}


def test_sizes():
    sizes = ("12756K", "1.5 GiB", "8gb", "4Gn", "3", "3B", "3n", "1e3", "4 cores", "G", "", None)
    expected = [12_756 * 1024, 1.5 * GIB, 8 * GIB, 4 * GIB, 3, 3, 3, None, None, None, None, None]
    assert parsed_as(values.size, *sizes) == expected
