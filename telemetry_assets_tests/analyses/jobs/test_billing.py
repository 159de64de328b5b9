"""Who pays for what, where meters, GPUs, months and experiments overlap."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest

from telemetry_assets.analyses.jobs import ANALYSIS
from telemetry_assets.analyses.jobs.attempts import job_table
from telemetry_assets.analyses.jobs.billing import IDLE, bill
from telemetry_assets.analyses.jobs.roofline import with_classes
from telemetry_assets.schemas.jobs import JOB_RECORDS
from telemetry_assets.settings.jobs import BillingSettings, JobSettings
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets_tests import support

FEBRUARY = 2026 * 12 + 1
MIDNIGHT = int(datetime(2026, 2, 1, tzinfo=UTC).timestamp())
SACCT = """\
JobID|User|NodeList|AllocTRES|Start|End|ConsumedEnergyRaw
1|idle|g1|cpu=8,gres/gpu:a100=1|2026-01-31T23:00:00|2026-02-01T01:00:00|
2|busy|g1|cpu=8,gres/gpu:a100=1|2026-01-31T23:00:00|2026-02-01T01:00:00|
3|left|n1|cpu=6|2026-02-01T00:00:00|2026-02-01T01:00:00|3600000
4|right|n1|cpu=2|2026-02-01T00:00:00|2026-02-01T01:00:00|3600000
5|guess|n2|cpu=10|2026-02-01T00:00:00|2026-02-01T01:00:00|18446744073709551614
"""
SETTINGS = {"timezone": "UTC", "energy": {"price_per_kwh": 0.5}}


def series(name, value, **labels):
    """Two hours around midnight. `value` is a number, or a function of the seconds since the first reading."""
    readings = [
        [MIDNIGHT - 3600 + at, str(value(at) if callable(value) else value)] for at in range(0, 7201, 60)
    ]
    return {"metric": {"__name__": name, **labels}, "values": readings}


def save(folder, *result):
    (folder / "reply.json").write_text(
        json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})
    )


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """A node of 1 kW, with an idle job's card, a busy job's card and a free one inside it."""
    folder = tmp_path_factory.mktemp("node")
    (folder / "sacct.txt").write_text(SACCT)
    cards = ((50, {"hpc_job": "1"}), (450, {"hpc_job": "2"}), (100, {}))
    save(
        folder,
        series("ipmi_dcmi_power_consumption_watts", 1000, instance="g1"),
        *(
            series("DCGM_FI_DEV_POWER_USAGE", watts, Hostname="g1", UUID=f"GPU-{watts}", **job)
            for watts, job in cards
        ),
    )
    return support.analyse(folder, "jobs", settings=SETTINGS)


def column(experiments, name="kwh", by="user", month=None):
    return dict(bill(experiments, by, month).rows.select("name", name).iter_rows())


def test_each_job_pays_for_its_own_card_and_its_share_of_the_rest(node):
    whole = {"idle": 0.5, "busy": 1.3, IDLE: 0.2, "left": 0.75, "right": 0.25, "guess": 0.1}
    assert column([node.experiment]) == pytest.approx(whole)
    sources = node.table("jobs").sort("job")["energy_source"].to_list()
    assert sources == ["meters", "meters", "scheduler", "scheduler", "estimate"]
    cut = whole | {name: whole[name] / 2 for name in ("idle", "busy", IDLE)}
    assert column([node.experiment], "cost", month=FEBRUARY) == pytest.approx(
        {k: v / 2 for k, v in cut.items()}
    )


def test_an_experiment_that_repeats_another_adds_nothing(node):
    again = support.Analysed(node.home, node.name).experiment
    again.name = "again"
    for name in ("kwh", "cpu_hours"):
        assert column([node.experiment, again], name) == pytest.approx(column([node.experiment], name))


def test_jobs_that_were_stored_only_as_spans_keep_their_energy(node):
    inputs = {name: node.experiment.scan(name) for name in ANALYSIS.reads} | {
        "job_records": JOB_RECORDS.empty().lazy()
    }
    jobs = job_table(Experiment("old", node.experiment.settings, inputs)).sort("job")
    assert jobs["user"].to_list() == ["idle", "busy", "left", "right", "guess"]
    assert jobs["kwh"].to_list() == pytest.approx([0.5, 1.3, 0.75, 0.25, 0.1])


def test_the_classes_of_jobs_with_whole_nodes(node):
    settings = node.experiment.settings.model_copy(
        update={"jobs": JobSettings(peak_gflops=900, peak_gb_per_second=100)}
    )
    experiment = Experiment("peaks", settings, {"records": node.experiment.scan("records")})
    rows = [
        (90e9, 99, True),
        (20e9, 50, True),
        (20e9, 99, True),
        (90e9, 50, False),
        (9e14, 99, True),
        (20e9, 99, True),
    ]
    jobs = pl.DataFrame(
        rows, ["memory_bytes_per_second", "cpu_percent", "exclusive"], orient="row"
    ).with_columns(flops_per_second=1e11, seconds=3600, gpus=0, cluster=pl.lit("c"), hardware=pl.lit("h"))
    classes = with_classes(experiment, jobs)[0]["performance_class"].to_list()
    assert classes == ["memory_bound", "under_loaded", "normal", None, None, "normal"]


def test_idle_energy_can_be_shared_out(node):
    sharing = support.Analysed(node.home, node.name).experiment
    sharing.settings = sharing.settings.model_copy(update={"billing": BillingSettings(idle="shared")})
    kwh = column([sharing])
    assert IDLE not in kwh and (kwh["busy"], kwh["left"]) == pytest.approx((1.3 * 2 / 1.8, 0.75))


def test_ceems_series_alone_give_jobs_and_pods_give_namespaces(tmp_path):
    unit = {"instance": "c1:9010", "manager": "slurm", "uuid": "77"}
    save(
        tmp_path,
        series("ceems_compute_unit_cpu_user_seconds_total", lambda at: 1.5 * at, **unit),
        series("ceems_compute_unit_cpu_system_seconds_total", lambda at: 0.5 * at, **unit),
        series("ceems_compute_unit_cpus", 8, **unit),
        series("ceems_ipmi_dcmi_current_watts", 300, instance="c1:9010"),
        series("ipmi_dcmi_power_consumption_watts", 400, instance="k1"),
        *(
            series(
                "container_cpu_usage_seconds_total",
                lambda at, cores=cores: cores * at,
                node="k1",
                namespace=name,
                pod=f"{name}-0",
                container="app",
            )
            for name, cores in (("web", 1), ("train", 3))
        ),
    )
    result = support.analyse(tmp_path, "jobs", "efficiency", settings=SETTINGS)
    (job,) = result.table("jobs").select("job", "cpu_percent", "kwh").rows()
    assert job == ("77", pytest.approx(25), pytest.approx(0.6))
    assert result.table("pod_energy").filter(namespace="train")["cost"].item() == pytest.approx(0.3)
    assert column([result.experiment], by="namespace") == pytest.approx({"web": 0.2, "train": 0.6, IDLE: 0.6})
    assert column([result.experiment], "cpu_hours", "namespace", FEBRUARY)["train"] == pytest.approx(3)


@pytest.mark.slow
def test_a_namespace_is_billed_for_every_reading_in_which_it_held_a_gpu(tmp_path):
    """Three pods take turns on a card. The last is seen only once."""
    holders = ["a"] * 4 + ["b"] * 4 + ["c"] + ["a"] * 3
    rows = (
        f"2026-01-10T00:{5 * step:02}:00Z,n1,0,{name},{name}-{step // 9},90,300\n"
        for step, name in enumerate(holders)
    )
    (tmp_path / "gpu.csv").write_text(
        "time,host,gpu,namespace,pod,DCGM_FI_DEV_GPU_UTIL,DCGM_FI_DEV_POWER_USAGE\n" + "".join(rows)
    )
    result = support.analyse(tmp_path, "jobs", "efficiency")
    hours = column([result.experiment], "gpu_hours", "namespace")
    assert hours == pytest.approx({"a": 7 / 12, "b": 4 / 12, "c": 1 / 12})
    assert hours == pytest.approx(dict(result.table("gpu_namespaces")["namespace", "gpu_hours"].rows()))
    assert column([result.experiment], by="namespace") == pytest.approx({"a": 0.15, "b": 0.1, "c": 0.025})
