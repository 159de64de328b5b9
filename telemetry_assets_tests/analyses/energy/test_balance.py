import numpy as np
import polars as pl
import pytest

from telemetry_assets.simulate import energy, hpc, pods, render
from telemetry_assets_tests import support
from telemetry_assets_tests.meter_files import START, counted, counter, iso, reply, series, steady, table

IPMI, RAPL = "ipmi_dcmi_power_consumption_watts", "node_rapl_package_joules_total"
ALL = ("energy", "drivers", "regimes")


def by(frame, key, column="joules"):
    return dict(frame.group_by(key).agg(pl.sum(column)).rows())


def jobs_file(folder, *jobs, header="job,node,start,stop,cpus"):
    rows = (f"{job},{node},{iso(start)},{iso(stop)},{last}\n" for job, node, start, stop, last in jobs)
    (folder / "jobs.csv").write_text(f"{header}\n{''.join(rows)}")


@pytest.mark.parametrize(("gpu_watts", "passes"), [(150, True), (203, True), (210, False)])
def test_parts_may_pass_their_whole_by_two_percent_and_no_more(tmp_path, gpu_watts, passes):
    gpu = steady("DCGM_FI_DEV_POWER_USAGE", gpu_watts, UUID="GPU-1", Hostname="n1")
    result = support.analyse(reply(tmp_path, steady(IPMI, 300), counter(RAPL, 100), gpu), "energy")
    assert result.table("energy_reconciliation")["remainder_joules"].to_list() == pytest.approx(
        [600 * (200 - gpu_watts)]
    )
    assert result.check("energy_balance").passed == passes


def test_meters_are_compared_only_while_both_report(tmp_path):
    reply(tmp_path, steady(IPMI, 120, readings=31), counter(RAPL, [100] * 30 + [500] * 30))
    (row,) = support.analyse(tmp_path, "energy").table("energy_reconciliation").rows(named=True)
    assert (row["seconds"], row["remainder_joules"]) == pytest.approx((300, 6000))


@pytest.mark.parametrize(("joules", "passes"), [(50_000, True), (70_000, False)])
def test_an_applications_own_figure_is_checked_and_never_counted(tmp_path, joules, passes):
    table(tmp_path, {"node power [W]": [100] * 61, "app energy [J]": np.linspace(0, joules, 61)})
    result = support.analyse(tmp_path, "energy", settings={"energy": {"reported_joules": {"main": joules}}})
    assert counted(result) == {"platform": 60_000}
    remainders = by(result.table("energy_reconciliation"), "parts", "remainder_joules")
    assert remainders == pytest.approx(dict.fromkeys(("application", "own figure"), 60_000 - joules))
    assert result.check("energy_balance").passed == passes


def test_a_long_gap_is_left_out_and_the_sum_is_not_called_the_total(tmp_path):
    watts = [None if 60 < step < 120 or step == 5 else 100 for step in range(181)]
    result = support.analyse(reply(tmp_path, series(IPMI, watts)), "energy")
    row = result.table("energy_totals").row(0, named=True)
    assert (row["joules"], row["coverage"], row["bridged_seconds"]) == pytest.approx((120_000, 2 / 3, 20))
    assert result.findings["code"].to_list() == ["energy_partial"] and "energy_coverage" in result.warnings
    assert "energy_joules" not in result.table("measures")["name"]


@pytest.mark.parametrize(("quiet_percent", "basis"), [(1, "rest"), (40, "floor")])
def test_the_lowest_power_is_called_idle_only_where_the_machine_was_seen_idle(tmp_path, quiet_percent, basis):
    table(tmp_path, {"node power [W]": [80] * 30 + [200] * 31, "cpu [%]": [quiet_percent] * 30 + [95] * 31})
    result = support.analyse(tmp_path, "energy")
    row = result.table("energy_totals").row(0, named=True)
    assert (row["idle_basis"], row["idle_joules"], row["dynamic_joules"]) == (
        basis,
        48_000,
        row["joules"] - 48_000,
    )
    assert ("idle_energy" in result.findings["code"]) == (basis == "rest")


def test_jobs_share_a_node_by_their_cpus_and_add_up_to_the_meter(tmp_path):
    reply(tmp_path, steady(IPMI, 100, instance="n1.example.org"), steady(IPMI, 50, instance="n10"))
    jobs_file(
        tmp_path,
        ("a", "n1", 0, 300, 3),
        ("b", "n1", 100, 405, 1),
        ("late", "n10", 500, 700, 1),
        ("away", "n2", 0, 9, 1),
    )
    jobs = support.analyse(tmp_path, "energy").table("job_energy")
    expected = {"a": 25_000, "b": 15_500, "late": 5000, "away": None, None: 44_500}
    assert dict(jobs.select("job", "joules").rows()) == pytest.approx(expected)
    assert by(jobs.drop_nulls("job"), "job", "coverage") == pytest.approx(
        {"a": 1, "b": 1, "late": 0.5, "away": 0}
    )


@pytest.mark.parametrize(("grams", "saving"), [([400, 400, 100, 100, 400, 400], 600), ([400] * 6, 0)])
def test_carbon_follows_the_intensity_series_and_a_job_is_moved_to_the_greenest_hours(
    tmp_path, grams, saving
):
    reply(tmp_path, steady(IPMI, 1000, readings=37, step=600))
    table(tmp_path, {"carbon intensity [gCO2/kWh]": grams}, step=3600)
    jobs_file(tmp_path, ("a", "n1", 0, 7200, 1))
    result = support.analyse(tmp_path, "energy", settings={"energy": {"price_per_kwh": 0.3}})
    assert result.table("energy_totals").select("carbon_grams", "cost").row(0) == pytest.approx(
        (sum(grams), 1.8)
    )
    job = result.table("job_energy").row(0, named=True)
    assert (job["carbon_grams"], job["carbon_saving_grams"]) == pytest.approx((800, saving))
    assert job["greenest_start"].timestamp() == START + (7200 if saving else 0)
    assert ("greener_hours" in result.findings["code"]) == bool(saving)


def test_an_intensity_series_that_ends_early_gives_no_carbon_unless_a_factor_fills_in(tmp_path):
    reply(tmp_path, steady(IPMI, 1000, readings=37, step=600))
    table(tmp_path, {"carbon intensity [g/kWh]": [100, 100]}, step=3600)
    assert support.analyse(tmp_path, "energy").table("energy_totals")["carbon_grams"][0] is None
    told = support.analyse(tmp_path, "energy", settings={"energy": {"carbon_grams_per_kwh": 300}})
    assert told.table("energy_totals")["carbon_grams"][0] == pytest.approx(1400)


def test_pods_get_the_gpus_they_hold_and_the_rest_by_their_part_of_the_cpu_time(tmp_path):
    def pod(name, cores):
        return counter("container_cpu_usage_seconds_total", cores, pod=name, namespace="x", container="main")

    threads = [
        counter("node_cpu_seconds_total", 0.5, cpu=str(n), mode=mode)
        for n in range(4)
        for mode in ("user", "idle")
    ]
    gpu = steady(
        "DCGM_FI_DEV_POWER_USAGE",
        200,
        UUID="GPU-1",
        Hostname="n1",
        exported_pod="train",
        exported_namespace="x",
    )
    reply(tmp_path, steady(IPMI, 300), gpu, pod("train", 0.5), pod("web", 1), *threads)
    shares = by(support.analyse(tmp_path, "energy").table("pod_energy"), "pod")
    assert shares == pytest.approx({"train": 600 * 225, "web": 600 * 50, None: 600 * 25})


@pytest.mark.slow
def test_the_simulated_cluster_gives_its_planted_joules_every_time(tmp_path):
    truth = energy.write(tmp_path, hosts=3, hours=3)
    result, again = (support.analyse(tmp_path, *ALL) for _ in range(2))
    assert by(result.table("energy_totals"), "domain") == pytest.approx(truth.joules, rel=1e-3)
    jobs = result.table("job_energy")
    assert by(jobs.drop_nulls("job"), "job") == pytest.approx(truth.job_joules, rel=0.01)
    assert jobs["joules"].sum() == pytest.approx(counted(result)["platform"])
    for name in ("energy_totals", "job_energy", "energy_correlations", "power_models", "regimes", "measures"):
        assert result.table(name).equals(again.table(name)), name


def test_kepler_gives_its_published_joules():
    result = support.analyse(support.public("kepler"), "energy")
    totals = result.table("energy_totals")
    node = by(totals.filter(pl.col("kind") == "node"), "domain")
    assert [node[name] for name in ("platform", "package", "dram")] == pytest.approx(
        [149_823.0, 61_408.262, 26_879.216]
    )
    assert by(totals.filter(pl.col("kind") == "pod"), "domain")["package"] == pytest.approx(55_766, rel=1e-4)
    assert counted(result) == pytest.approx({"platform": 149_823}) and result.check("energy_balance").passed
    assert result.table("pod_energy")["joules"].sum() == pytest.approx(149_823)


def test_emmy_gives_its_published_energy():
    assert counted(support.analyse(support.public("emmy"), "energy")) == pytest.approx(
        {"package": 631e6}, rel=0.002
    )


@pytest.mark.parametrize("gpu_share", [1, 0.5])
def test_a_render_has_a_gpu_total_only_where_every_host_is_metered(tmp_path, gpu_share):
    render.write(tmp_path, hosts=4, tasks_per_host=4, gpu_share=gpu_share)
    result = support.analyse(tmp_path, "energy")
    log = pl.read_csv(next(tmp_path.glob("gpu.csv*")), try_parse_dates=True).unique().sort("timestamp")
    joules = sum(
        np.trapezoid(gpu["powerDrawWatt"], gpu["timestamp"].dt.epoch("us") / 1e6)
        for gpu in log.partition_by("hostname")
    )
    assert counted(result) == pytest.approx({"gpu": joules})
    assert ("energy_partial" in result.findings["code"]) == (gpu_share < 1)
    assert ("energy_total" in result.findings["code"]) == (gpu_share == 1)


def test_the_public_renders_few_gpu_readings_are_never_called_its_energy():
    result = support.analyse(support.public("terascope"), "energy")
    ((code, message),) = result.findings.select("code", "message").rows()
    assert code == "energy_partial" and "154 of 1,024" in message
    assert "energy_joules" not in result.table("measures")["name"]


@pytest.mark.slow
@pytest.mark.parametrize("naming", ["older", "newer"])
def test_replicas_share_the_one_gpu_whose_energy_is_counted_once(tmp_path, naming):
    pods.write(tmp_path, steps=12, naming=naming)
    result = support.analyse(tmp_path, "energy")
    totals, shares = result.table("energy_totals").filter("counted"), result.table("pod_energy")
    assert totals.height == result.table("trials").height and set(totals["domain"]) == {"gpu"}
    assert by(shares.drop_nulls("pod"), "trial") == pytest.approx(by(totals, "trial"))
    assert shares["pod"].count() == result.table("trials")["replicas"].sum()


def test_a_zerosum_jobs_gpus_are_reported_inside_its_nodes_meters(tmp_path):
    truth = hpc.write(tmp_path, hosts=3, ranks=2, threads=3)
    result = support.analyse(tmp_path, "energy")
    assert counted(result) == pytest.approx({"platform": truth.joules}, rel=1e-3)
    assert by(result.table("energy_totals"), "domain")["accelerator"] == pytest.approx(
        truth.gpu_joules, rel=0.05
    )
    assert result.check("energy_balance").passed


ODD = {
    "one reading": [steady(IPMI, 100, readings=1)],
    "two readings": [steady(IPMI, 100, readings=2), steady("node_load1", 1, readings=2)],
    "constant": [steady(IPMI, 100), steady("node_load1", 1), steady("node_procs_running", 1)],
    "all zero": [steady(IPMI, 0), counter(RAPL, 0)],
    "apart in time": [
        series(IPMI, range(30)),
        series("node_load1", range(30), at=range(9000, 9030)),
        counter(RAPL, 1),
    ],
    "a stray time": [
        series(IPMI, range(40), at=[-1.5e9, *range(39)]),
        series("node_load1", range(40), step=1),
    ],
    "a lone pod reading": [
        series(IPMI, range(30)),
        steady("container_memory_working_set_bytes", 5, 1, pod="p", container="c"),
    ],
}


@pytest.mark.parametrize("case", ODD)
def test_odd_data_gives_a_report_and_no_drivers(tmp_path, case):
    jobs_file(reply(tmp_path, *ODD[case]), ("a", "n1", 0, 100, 1))
    result = support.analyse(tmp_path, *ALL)
    assert result.table("energy_totals").height and result.report().exists()
    assert result.table("power_drivers").height <= (case == "a stray time")


def test_a_gpu_that_reports_no_power_makes_the_sum_partial(tmp_path):
    used = [steady("DCGM_FI_DEV_GPU_UTIL", 90, UUID=f"GPU-{n}", Hostname="n1") for n in "12"]
    reply(tmp_path, steady("DCGM_FI_DEV_POWER_USAGE", 200, UUID="GPU-1", Hostname="n1"), *used)
    assert "50%" in support.analyse(tmp_path, "energy").check("energy_coverage").detail


def test_one_stray_time_changes_neither_the_joules_nor_the_coverage(tmp_path):
    reply(tmp_path, steady(IPMI, 100, 62, at=[-START, *range(0, 610, 10)]))
    result = support.analyse(tmp_path, "energy")
    assert counted(result) == {"platform": 60_000} and result.check("energy_coverage").passed


def test_a_lone_meter_has_no_balance_to_check(tmp_path):
    result = support.analyse(reply(tmp_path, steady(IPMI, 300)), "energy")
    assert result.check("energy_balance") is None and result.check("energy_coverage").passed
