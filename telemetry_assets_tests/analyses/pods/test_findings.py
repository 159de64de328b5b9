from dataclasses import replace

import numpy as np
import pytest

from telemetry_assets.analyses.pods import contention, faults, names
from telemetry_assets.analyses.pods.machine import size_up
from telemetry_assets.analyses.pods.recommendation import recommendation
from telemetry_assets.analyses.pods.scaling import scale
from telemetry_assets.analyses.pods.sweeps import Prices, find_sweeps
from telemetry_assets.settings.pods import PodSettings
from telemetry_assets_tests.analyses.pods.builders import curve, trace, workload

COUNTS = np.array([1, 2, 3, 4, 6])
SERVING = {names.POD_THROUGHPUT: 10.0, names.LATENCY: 0.1, names.CPU: 1.0}


def knee_at(knee, **shared):
    return curve(COUNTS, 10 * np.minimum(COUNTS, knee), 0.1 * np.maximum(1, COUNTS / knee), **shared)


def sweep_of(measured, **settings):
    settings = PodSettings(**settings)
    (sweep,) = find_sweeps([scale(measured, settings)], settings, Prices())
    return sweep


def recommended(measured, **settings):
    return recommendation(sweep_of(measured, **settings))


def saturation(measured):
    found = contention.find_saturation(measured, size_up(measured, PodSettings()))
    return found and (found.resource, found.point.replicas)


@pytest.mark.parametrize(
    ("metric", "levels", "expected"),
    [
        (names.NODE_BUSY, [33, 66, 99, 100, 100], ("CPU", 3)),
        (names.GPU_BUSY, [33, 66, 99, 100, 100], ("GPU", 3)),
        (names.GPU_BUSY, [95, 97, 99, 100, 100], ("GPU", 3)),
        ("node_io_pressure_percent", [0, 2, 15, 40, 60], ("storage", 3)),
        ("node_memory_pressure_percent", [0, 0, 15, 40, 60], ("memory", 3)),
        (names.GPU_BUSY, [20, 40, 60, 60, 60], None),
    ],
)
def test_the_resource_that_saturates_is_named_with_its_count(metric, levels, expected):
    assert saturation(knee_at(3, **{metric: levels})) == expected


def test_a_gpu_that_reads_full_while_throughput_grows_is_no_limit():
    assert saturation(knee_at(99, gpu_utilization_percent=[99] * 5)) is None


def test_of_two_full_resources_the_first_is_named():
    both = knee_at(3, node_cpu_percent=[20, 40, 60, 80, 100], gpu_utilization_percent=[32, 64, 96, 96, 96])
    assert saturation(both) == ("GPU", 3)


@pytest.mark.parametrize(("knee", "code"), [(1, "immediate_decline"), (3, "gradual_decline"), (99, None)])
def test_the_pace_of_the_decline(knee, code):
    finding = contention.decline_finding(knee_at(knee), False)
    assert (finding and finding.code) == code


def test_the_plateau_comes_with_the_latency_paid_past_it():
    finding = recommended(knee_at(3))
    assert "Run web with 3 replicas: 30 requests per second at a mean latency of 0.1 s" in finding.message
    assert "With 6 replicas it serves the same, at 0.2 s" in finding.message
    assert "still grows" not in finding.advice
    assert "still grows" in recommended(knee_at(99)).advice


def test_throughput_that_falls_is_not_put_down_to_the_load():
    finding = recommended(curve([1, 2, 4], [10, 20, 5], [0.1] * 3))
    assert "With 4 replicas it serves 75% less" in finding.message
    assert "look for errors" in finding.advice


def test_small_steps_of_a_straight_line_are_no_plateau():
    assert "still grows" in recommended(curve([40, 41, 42], [400, 410, 420], [0.1] * 3)).advice


def test_a_fixed_load_over_more_pods_is_no_contention():
    spread = curve(COUNTS, [50] * 5, 0.01 + 0.005 / COUNTS)
    assert "offered load" in recommended(spread).advice
    assert contention.decline_finding(spread, False) is None
    assert faults.timer_finding(spread, False) is None


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"latency_target": "145ms"}, "with 3 replicas:"),
        ({"latency_target": "1s", "latency_targets": {"web": 0.125}}, "with 2 replicas:"),
        ({"latency_target": "1s"}, "with 6 replicas:"),
        ({"latency_target": "190ms"}, "with 4 replicas:"),
        ({"latency_target": "190ms"}, "A trial at 5 replicas is worth running"),
        ({"latency_target": "10ms"}, "No measured setting"),
    ],
)
def test_the_best_count_under_a_latency_target(settings, words):
    latency = 0.1 * (1 + 0.2 * (COUNTS - 1))
    finding = recommended(curve(COUNTS, COUNTS / latency, latency), **settings)
    assert words in f"{finding.message} {finding.advice}"


def test_energy_per_request_is_the_shared_power_once_over_all_requests():
    measured = knee_at(3, gpu_power_watts=[40, 50, 60, 60, 60])
    sweep = sweep_of(measured)
    assert [sweep.joules(option, names.THROUGHPUT) for option in sweep.options] == [4, 2.5, 2, 2, 2]
    assert "2 J of GPU energy; with 1 replica it takes 4 J" in recommendation(sweep).evidence
    for each in measured.traces:
        each.gpus = np.full(len(each.times), 2)
    priced = replace(sweep_of(measured), prices=Prices(per_kwh=0.9, per_gpu_hour=3.6))
    assert priced.cost(priced.options[0], names.THROUGHPUT) == pytest.approx(1e-6 + 2e-4)
    for each in measured.traces:
        each.exclusive = False
    assert "energy" not in recommended(measured).evidence


@pytest.mark.parametrize(
    ("timed", "flagged"),
    [
        (lambda cycle: cycle, False),
        (lambda cycle: cycle - 0.06, False),
        (lambda cycle: 0.4 * cycle, True),
        (lambda cycle: 0 * cycle + 0.09, True),
    ],
    ids=["honest", "pause", "part", "no queueing"],
)
def test_a_timer_that_misses_the_wait_is_told_from_a_pause(timed, flagged):
    cycle = 0.1 * np.maximum(1, COUNTS / 2)
    assert bool(faults.timer_finding(curve(COUNTS, COUNTS / cycle, timed(cycle)), True)) is flagged


@pytest.mark.parametrize("replicas", [2, 5])
def test_a_straggler_is_found_and_noise_is_not(replicas):
    slow = np.ones((replicas, 1))
    slow[1] = 1.5
    finding = faults.straggler_finding(workload(trace(replicas, {names.LATENCY: 0.1 * slow}, noise=0.1)))
    assert finding.subject == "web-1"
    noisy = (trace(replicas, {names.LATENCY: 0.1}, noise=0.4, steps=12, seed=seed) for seed in range(30))
    assert faults.straggler_finding(workload(*noisy)) is None


def dying(after, labelled=True, load=1.0):
    """The last of four pods reads `after` from step 24 on."""
    own = {name: np.full((4, 40), value) for name, value in SERVING.items()}
    own[names.POD_THROUGHPUT] *= load
    for name, value in zip(SERVING, after, strict=True):
        own[name][3, 24:] = value
    return workload(trace(4, own, labelled=labelled))


@pytest.mark.parametrize("after", [[np.nan] * 3, [0, 0, 0], [0, np.nan, 0.01]], ids=["gone", "zeros", "hung"])
def test_a_dead_pod_is_missing_data(after):
    measured = dying(after)
    (point,) = measured.points
    assert point.sound
    assert [point.means[name] for name in SERVING] == pytest.approx(list(SERVING.values()))
    assert point.means[names.THROUGHPUT] == pytest.approx(40)
    assert "web-3 stopped 120 s into web_r4" in faults.dead_pod_finding(measured).message


def test_pods_that_all_pause_or_miss_a_scrape_are_not_dead():
    rates = np.full((4, 40), 10.0)
    rates[:, 30:], rates[2, 5:7] = 0, np.nan
    measured = workload(trace(4, {names.POD_THROUGHPUT: rates}))
    assert faults.dead_pod_finding(measured) is None
    assert measured.points[0].readings(names.POD_THROUGHPUT).min() == 0


def test_without_a_label_a_pod_that_leaves_is_a_smaller_count_and_one_that_hangs_is_dead():
    left = dying([np.nan] * 3, labelled=False)
    assert [point.replicas for point in left.points] == [3, 4]
    assert faults.dead_pod_finding(left) is None
    assert faults.dead_pod_finding(dying([0, np.nan, 0.01], labelled=False)).subject == "web-3"


def test_a_trial_that_lost_a_pod_before_its_peak_load_is_not_fitted():
    assert not dying([np.nan] * 3, load=np.linspace(0.2, 2, 40)).points[0].sound


def test_a_pod_that_never_reported_is_missed():
    short = trace(3, SERVING)
    short.replicas = 4
    assert "1 of 4 pods never reported" in faults.dead_pod_finding(workload(short)).message


@pytest.mark.parametrize("counts", [range(1, 7), [1, 2, 19, 20]])
def test_small_last_steps_of_a_straight_line_are_no_saturation(counts):
    counts = np.array(counts)
    straight = curve(counts, 10 * counts, 0 * counts + 0.1, gpu_utilization_percent=0 * counts + 98)
    assert saturation(straight) is None
    beyond = counts[-1] + 2
    assert scale(straight, PodSettings()).at(names.THROUGHPUT, beyond) == pytest.approx(10 * beyond, rel=0.03)


def test_replicas_that_shorten_the_latency_of_a_fixed_load_are_not_called_surplus():
    measured = curve([2, 3, 6], [24] * 3, [0.5, 0.17, 0.1], node_cpu_percent=[95, 70, 40])
    finding = recommended(measured)
    assert "With 6 replicas it serves the same, at 0.1 s" in finding.message
    assert "choose by latency" in finding.advice
    assert "Run web with 3 replicas" in recommended(measured, latency_target=0.2).message
    assert finding.cost is None
