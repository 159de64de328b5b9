"""The detectors on arrays: each test plants an answer, and has a twin that plants none."""

import numpy as np
import pytest

from telemetry_assets.analyses.incidents.merging import alarms_of, merge
from telemetry_assets.analyses.incidents.panel import Job, Panel, Series
from telemetry_assets.analyses.incidents.roles import fixed_limit, role_of
from telemetry_assets.analyses.incidents.suspects import suspects

MINUTE, CELLS = 60_000_000, 400
LATENCY = "pod_latency_seconds"


def noisy(level, sd, members=4, cells=CELLS, seed=0):
    return np.random.default_rng(seed).normal(level, sd, (members, cells))


def panel(kind="node", **options):
    """Keyword arguments that are matrices are metrics, with a row for each of the members a, b, c and so on."""
    metrics = {name: options.pop(name) for name in list(options) if isinstance(options[name], np.ndarray)}
    series = [
        Series(
            name,
            kind,
            name if kind == "node" else "node",
            metric,
            metric,
            None,
            role_of(metric),
            kind,
            fixed_limit(metric),
        )
        for metric, values in metrics.items()
        for name in "abcdefgh"[: len(values)]
    ]
    return Panel("main", series, np.vstack(list(metrics.values())).astype(np.float32), 0, MINUTE, **options)


def incidents(kind="node", **options):
    made = panel(kind, **options)
    return merge(alarms_of(made), len(made.series))


def found(kind="node", **options):
    leads = [incident.lead for incident in incidents(kind, **options)]
    return [(lead.series.entity, lead.pattern, lead.first, lead.last) for lead in leads]


@pytest.mark.parametrize(
    ("level", "first", "last", "pattern"),
    [
        (80, 100, 300, "level_shift"),
        (99, 250, 400, "saturation"),
        (90, 200, 202, "spike"),
        (2, 60, 100, "level_shift"),
    ],
)
def test_a_jump_is_told_once_with_its_pattern_and_its_ends(level, first, last, pattern):
    cpu = noisy(30, 2)
    assert found(node_cpu_percent=cpu) == []
    cpu[1, first:last] = level
    assert found(node_cpu_percent=cpu) == [("b", pattern, first, last)]
    (incident,) = incidents(node_cpu_percent=cpu)
    assert (incident.lead.observed, incident.lead.expected) == pytest.approx((level, 30), abs=1.5)


@pytest.mark.parametrize("members", [2, 4])
def test_what_all_peers_do_together_is_load(members):
    cpu = noisy(30, 2, members)
    cpu[:, 200:260] += 40
    assert found(node_cpu_percent=cpu) == []


def test_a_host_that_stays_idle_while_its_peers_get_work_is_not_blamed():
    cpu = noisy(30, 2)
    cpu[1:, 200:300] += 50
    assert found(node_cpu_percent=cpu) == []


def test_a_job_explains_its_own_start_and_end_but_not_a_hog_inside_it():
    cpu = noisy(5, 1)
    cpu[0, 100:300] += 40
    assert found(node_cpu_percent=cpu) == [("a", "level_shift", 100, 300)]
    jobs = (Job("1", frozenset("a"), 100 * MINUTE, 300 * MINUTE),)
    assert found(node_cpu_percent=cpu, jobs=jobs) == []
    cpu[0, 180:220] += 40
    assert found(node_cpu_percent=cpu, jobs=jobs) == [("a", "level_shift", 180, 220)]


def test_a_daily_cycle_and_a_nightly_backup_are_expected():
    day = np.arange(5 * 1440) % 1440
    cpu = noisy(30, 1, 1, len(day)) + 15 * np.sin(2 * np.pi * day / 1440) + 35 * ((day >= 120) & (day < 165))
    assert found(node_cpu_percent=cpu) == []
    cpu[0, 5000:5045] += 35
    assert found(node_cpu_percent=cpu) == [("a", "level_shift", 5000, 5045)]


def test_a_leak_has_its_start_and_the_time_until_it_is_full():
    memory = noisy(40, 0.3)
    memory[2, 200:] += 0.15 * np.arange(200)
    (incident,) = incidents(node_memory_used_percent=memory)
    assert (incident.lead.series.entity, incident.lead.pattern) == ("c", "drift")
    assert incident.lead.first == pytest.approx(200, abs=6)
    assert incident.lead.seconds_to_full == pytest.approx(200 * 60, rel=0.05)


@pytest.mark.parametrize(
    "shape",
    [
        np.minimum(np.arange(CELLS), 80) / 80,
        np.arange(CELLS) % 70 / 70,
        np.sin(np.arange(CELLS) * np.pi / CELLS) ** 2,
    ],
    ids=["warm-up", "garbage collection", "cycle"],
)
def test_memory_that_levels_off_or_is_given_back_is_no_leak(shape):
    assert found(node_memory_used_percent=noisy(40, 0.3, 1) + 30 * shape) == []


def test_a_gpu_is_hot_only_if_its_power_does_not_explain_it():
    power = noisy(200, 5)
    power[0, 150:] += 150
    heat = 30 + 0.12 * power + noisy(0, 0.5, seed=1)
    assert found("gpu", gpu_power_watts=power, gpu_temperature_celsius=heat) == []
    heat[1, 250:] += 12
    heat[2] += 14
    assert found("gpu", gpu_power_watts=power, gpu_temperature_celsius=heat) == [
        ("c", "outlier", 0, 400),
        ("b", "level_shift", 250, 400),
    ]


def test_a_node_that_does_less_than_the_rest_of_its_job_is_an_outlier():
    flops = noisy(100, 2, 6)
    flops[3] *= 0.8
    assert found(flops=flops) == []
    assert found(flops=flops, jobs=(Job("1", frozenset("abcdef"), 0, CELLS * MINUTE),)) == [
        ("d", "outlier", 0, 400)
    ]


def test_a_host_that_stops_is_an_incident_but_a_scale_down_is_not():
    cpu = noisy(30, 2)
    cpu[3, 300:] = np.nan
    assert found(node_cpu_percent=cpu) == [("d", "stopped", 300, 400)]
    cpu[:3, 300:] *= 4 / 3
    assert found("pod", pod_cpu_cores=cpu) == []
    assert found("pod", pod_cpu_cores=cpu, fixed_replicas=True) == [("d", "stopped", 300, 400)]


def test_only_the_bad_direction_counts():
    latency = noisy(0.1, 0.003)
    latency[0, 200:260] /= 3
    assert found("pod", pod_latency_seconds=latency) == []


def test_one_event_is_one_incident_with_the_resource_before_the_symptom():
    cores, latency = noisy(0.3, 0.01, 6), noisy(0.1, 0.003, 6, seed=1)
    cores[2, 200:240] += 1
    latency[2, 201:240] *= 3
    latency[0, 202:240] *= 5
    (incident,) = incidents("pod", pod_cpu_cores=cores, pod_latency_seconds=latency)
    assert [(event.entity, event.lead.series.metric) for event in incident.events] == [
        ("c", "pod_cpu_cores"),
        ("a", LATENCY),
    ]
    ranked = suspects(
        [panel("pod", pod_cpu_cores=cores, pod_latency_seconds=latency)], 200 * MINUTE, 210 * MINUTE
    )
    assert [suspect.series.entity for suspect in ranked[:2]] == ["c", "a"]


def test_gaps_constants_and_empty_series_raise_nothing():
    cpu = noisy(30, 2, 6)
    cpu[np.random.default_rng(1).random(cpu.shape) < 0.1] = np.nan
    cpu[:, 100:160], cpu[0], cpu[1] = np.nan, np.nan, 0
    assert found(node_cpu_percent=cpu, other=cpu * 0) == []
