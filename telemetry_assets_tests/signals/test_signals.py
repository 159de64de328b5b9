import polars as pl
import pytest

from telemetry_assets.errors import UsageError
from telemetry_assets_tests import support
from telemetry_assets_tests.samples import every, reply, series, write

WRITTEN = "node_disk_written_bytes_total"


def load(tmp_path, *results, **settings):
    reply(tmp_path / "in" / "reply.json", *results)
    return support.load(tmp_path / "in", settings)


def amount(result, metric):
    rows = result.table("signals").filter(metric=metric)
    return (rows["value"] * rows["interval_seconds"]).sum()


def test_the_recorded_node_gives_its_cpu_and_disk_figures():
    result = support.load(support.recorded("node-exporter"))
    seconds = {"user": 773.97, "system": 321.70, "idle": 816.82, "iowait": 142.90, "steal": 70.44}
    assert {mode: amount(result, f"hwt_{mode}_percent") / 100 for mode in seconds} == pytest.approx(seconds)
    disk = result.table("signals").filter(metric="disk_written_bytes_per_second")
    assert amount(result, "disk_written_bytes_per_second") == pytest.approx(445_899_440_128, abs=1)
    assert disk["interval_seconds"].sum() == pytest.approx(1065)
    network = result.table("signal_series").filter(pl.col("metric").str.starts_with("network_"))
    assert network["max"].to_list() == [0, 0, 0, 0]
    assert result.table("entities").filter(kind="node")["entity"].to_list() == ["vm"]


def test_after_a_reset_the_new_value_is_the_increase(tmp_path):
    result = load(tmp_path, series(WRITTEN, every(10, [5000, 5100, 5200, 30, 130]), device="sda"))
    assert result.table("signals")["value"].to_list() == [10, 10, 3, 10]
    assert "node1/sda" in result.check("counter_resets").offenders[0]


@pytest.mark.parametrize("modes", [("idle", "user"), ("idle",)])
def test_the_time_that_a_reboot_takes_is_not_cpu_use(tmp_path, modes):
    uptimes = {0: 9000, 15: 9015, 30: 9030, 270: 30, 285: 45}
    shares = {"idle": 0.97, "user": 0.03}
    counters = [
        series(
            "node_cpu_seconds_total",
            [(t, shares[mode] * up) for t, up in uptimes.items()],
            cpu="0",
            mode=mode,
        )
        for mode in modes
    ]
    result = load(tmp_path, *counters)
    assert result.table("signals").filter(metric="node_cpu_percent")["value"].to_list() == pytest.approx(
        [3] * 3
    )
    assert "counter_resets" in result.warnings


def test_a_missed_scrape_loses_nothing_and_a_long_silence_is_left_out(tmp_path):
    times = [0, 10, 20, 40, 50, 1050, 1060]
    result = load(tmp_path, series(WRITTEN, [(time, 7 * time) for time in times], device="sda"))
    assert amount(result, "disk_written_bytes_per_second") == pytest.approx(7 * 60)
    assert result.table("signal_series")["lost_seconds"].to_list() == [1000]
    assert {"gaps", "stale_series"} <= result.warnings


def test_replicas_are_never_added_and_fill_each_others_gaps(tmp_path):
    first = [(time, 100 * time) for time in range(0, 2001, 20) if not 500 < time < 1500]
    second = [(time, 9e6 + 100 * time) for time in range(7, 2008, 20)]
    copies = [
        series(WRITTEN, points, device="sda", replica=name) for name, points in (("a", first), ("b", second))
    ]
    result = load(tmp_path, *copies)
    assert amount(result, "disk_written_bytes_per_second") == pytest.approx(100 * 2000)
    assert result.table("signals")["value"].to_list() == pytest.approx([100] * result.table("signals").height)
    assert result.check("copies_agree").passed


def test_copies_that_disagree_are_reported(tmp_path):
    copies = [
        series("node_load1", every(15, [load] * 8), replica=name) for name, load in (("a", 1), ("b", 2))
    ]
    assert not load(tmp_path, *copies).check("copies_agree").passed


def test_a_gpu_keeps_every_reading_as_its_pod_label_flips(tmp_path):
    turns = {"a": [(0, 10), (120, 30), (240, 50)], "b": [(60, 20), (180, 40)]}
    result = load(
        tmp_path, *(series("DCGM_FI_DEV_GPU_UTIL", p, UUID="GPU-1", pod=pod) for pod, p in turns.items())
    )
    assert result.table("signals").filter(metric="gpu_utilization_percent")["value"].to_list() == [
        10,
        20,
        30,
        40,
        50,
    ]


def test_parts_are_differenced_before_they_are_added(tmp_path):
    name = "kepler_node_package_joules_total"
    steady = series(name, every(10, [1000, 1500, 2000, 2500]), package="0", mode="dynamic")
    restarted = series(name, every(10, [9000, 9200, 200, 400]), package="1", mode="dynamic")
    assert (
        load(tmp_path, steady, restarted)
        .table("signals")
        .filter(metric="package_power_watts")["value"]
        .to_list()
        == [70] * 3
    )


def test_hosts_match_exactly_once_the_port_is_gone(tmp_path):
    places = ("node1:9100", "node10:9100", "[2001:db8::1]:9100")
    result = load(tmp_path, *(series("node_load1", every(15, [1, 2]), instance=place) for place in places))
    assert result.table("entities")["entity"].to_list() == ["2001:db8::1", "node1", "node10"]


def test_one_host_name_in_two_clusters_is_two_nodes(tmp_path):
    result = load(tmp_path, *(series("node_load1", every(15, [1, 2]), cluster=name) for name in "ab"))
    assert result.table("entities").select("entity", "cluster").rows() == [("a/node1", "a"), ("b/node1", "b")]


@pytest.mark.parametrize(
    ("name", "values", "metric"),
    [
        ("jobs_done_total", [10, 20, 30, 40, 5, 15], "jobs_done_per_second"),
        ("queue_depth", [10, 20, 30, 40, 50, 60], "queue_depth"),
        ("slots_total", [50, 48, 51, 49, 52, 50], "slots_total"),
        ("container_fs_inodes_total", [10, 20, 30, 40, 50, 60], "container_fs_inodes_total"),
    ],
)
def test_an_unknown_series_is_a_counter_only_if_it_is_named_and_behaves_as_one(
    tmp_path, name, values, metric
):
    assert load(tmp_path, series(name, every(10, values))).table("signal_series")["metric"].to_list() == [
        metric
    ]


def test_unknown_series_of_one_entity_stay_apart(tmp_path):
    result = load(
        tmp_path, *(series("fan_speed", every(10, [speed, speed + 1]), fan=str(speed)) for speed in (1, 2))
    )
    assert result.table("signal_series")["metric"].to_list() == ['fan_speed{fan="1"}', 'fan_speed{fan="2"}']


def test_a_saved_rate_is_not_differenced_again(tmp_path):
    rate = series(WRITTEN, every(15, [5, 9, 4, 8, 3, 9, 2, 7]), device="sda")
    del rate["metric"]["__name__"]
    reply(tmp_path / f"{WRITTEN}.json", rate)
    doubted = support.load(tmp_path)
    assert doubted.table("signal_series").select("metric", "max").rows() == [(WRITTEN, 9)]
    assert WRITTEN in doubted.check("assumptions").detail
    told = support.load(tmp_path, {"metrics": {WRITTEN: {"type": "gauge"}}})
    assert told.table("signal_series").select("metric", "max").rows() == [
        ("disk_written_bytes_per_second", 9)
    ]


def test_settings_map_a_column_to_a_metric_and_a_label_to_a_role(tmp_path):
    write(tmp_path / "log.csv", "time,box,reading\n2025-01-01T00:00:00Z,a,1.0\n2025-01-01T01:00:00Z,a,1.5\n")
    told = {"metric": "platform_power_watts", "unit": "kWh", "type": "counter"}
    result = support.load(tmp_path, {"metrics": {"reading": told}, "label_names": {"host": "box"}})
    assert result.table("signals").select("entity", "metric", "value").rows() == [
        ("a", "platform_power_watts", 500)
    ]
    with pytest.raises(UsageError, match='Did you mean "platform_power_watts"'):
        support.load(tmp_path, {"metrics": {"reading": {"metric": "platform_watts"}}})


def test_batches_give_the_same_tables_as_one_pass(monkeypatch):
    whole = support.load(support.recorded("node-exporter"))
    monkeypatch.setattr("telemetry_assets.storage.experiment.BATCH_SAMPLES", 500)
    monkeypatch.setattr("telemetry_assets.ingest.regroup._MAX_HELD", 2000)
    batched = support.load(support.recorded("node-exporter"))
    for table in ("raw_scrapes", "raw_series", "files", "signals", "signal_series", "aligned_grid"):
        assert batched.table(table).equals(whole.table(table)), table


@pytest.mark.parametrize(
    ("values", "increase"),
    [
        ([0, 100, 200, 190, 400, 500], 500),
        ([0, 100, 200, -5e7, 400, 500], 500),
        ([0, 100, 200, -900, -800, -700], 400),
    ],
    ids=["a dip", "a zero", "a lasting slip"],
)
def test_a_glitch_in_a_large_counter_is_no_restart(tmp_path, values, increase):
    result = load(tmp_path, series(WRITTEN, every(10, [5e7 + value for value in values]), device="sda"))
    assert amount(result, "disk_written_bytes_per_second") == pytest.approx(increase)
    assert "counter_resets" in result.warnings


@pytest.mark.parametrize(
    ("values", "metric"), [([40] * 6 + [140] * 6, WRITTEN), (range(12), "disk_written_bytes_per_second")]
)
def test_a_nameless_result_is_a_counter_only_if_it_keeps_rising_and_either_way_it_is_said(
    tmp_path, values, metric
):
    nameless = series(WRITTEN, every(15, values), device="sda")
    del nameless["metric"]["__name__"]
    result = support.load(reply(tmp_path / f"{WRITTEN}.json", nameless))
    assert result.table("signal_series")["metric"].to_list() == [metric]
    assert "assumptions" in result.warnings


@pytest.mark.parametrize(("days", "doubted"), [(7, True), (28, False)])
def test_a_few_rising_energies_are_a_counter_only_with_a_warning(tmp_path, days, doubted):
    rows = "".join(f"2025-02-{day + 1:02}T00:00:00Z,a,{10 + day / 5}\n" for day in range(days))
    result = support.load(write(tmp_path / "log.csv", f"time,host,energy_kwh\n{rows}"))
    assert ("running total" in result.check("assumptions").detail) == doubted
