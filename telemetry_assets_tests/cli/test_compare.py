import json

import numpy as np
import pytest

from telemetry_assets.report.comparison import compare
from telemetry_assets.schemas.tables import MEASURES
from telemetry_assets_tests import support


def measures(*rows):
    shared = {"analysis": "a", "subject": "", "label": "Label", "unit": "s", "better": "lower"}
    return MEASURES.from_rows(shared | row for row in rows)


def mean_of(name, sample):
    return {
        "name": name,
        "value": sample.mean(),
        "standard_error": sample.std(ddof=1) / len(sample) ** 0.5,
        "n": len(sample),
    }


def test_noise_is_called_noise_however_many_measures_there_are_and_a_real_change_is_found():
    chance = np.random.default_rng(0)

    def experiment(shift=0.0):
        return measures(*(mean_of(f"m{n}", chance.normal(10 + shift * (n == 0), 1, 12)) for n in range(15)))

    alarms = [
        any(change.verdict != "noise" for change in compare(experiment(), experiment())) for _ in range(100)
    ]
    assert sum(alarms) <= 10
    worst = compare(experiment(), experiment(shift=3))[0]
    assert (worst.name, worst.verdict) == ("m0", "worse")
    assert worst.low < 3 < worst.high


@pytest.fixture
def pair(home):
    home.create()
    for name, seconds, wobbly, kind in (("a", 100, 50, "cpu_bound"), ("b", 110, 70, "io_bound")):
        rows = measures(
            {"name": "task_seconds", "value": seconds, "standard_error": 1, "n": 50},
            {"name": "wobbly_seconds", "value": wobbly, "standard_error": 30, "n": 5},
            {"name": "workload_class", "verdict": kind, "better": None},
        )
        support.store(home, name, MEASURES, rows)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["a", "b"], 0),
        (["a", "b", "--fail-on", "5%"], 1),
        (["a", "b", "--fail-on", "15"], 0),
        (["b", "a", "--fail-on", "5%"], 0),
        (["a", "b", "--fail-on", "wobbly_seconds=1%"], 0),
        (["a", "b", "--fail-on", "workload_class"], 1),
        (["a", "b", "--fail-on", "misspelt=5%"], 2),
        (["a", "c"], 1),
    ],
)
def test_the_gate_fails_only_on_a_real_change_past_its_threshold(pair, call, arguments, status):
    assert call("compare", *arguments)[0] == status


def test_each_change_has_its_verdict_and_interval(pair, call):
    changes = {row["name"]: row for row in json.loads(call("compare", "a", "b", "--format", "json")[1])}
    verdicts = {name: change["verdict"] for name, change in changes.items()}
    assert verdicts == {"task_seconds": "worse", "wobbly_seconds": "noise", "workload_class": "changed"}
    assert "+6.7% to +13.3%" in call("compare", "a", "b")[1]


@pytest.mark.parametrize(
    ("order", "rule", "status", "warned"),
    [("ab", "5%", 0, True), ("ab", "makespan=5%", 1, False), ("ba", "makespan=5%", 0, False)],
)
def test_a_measure_without_an_interval_fails_only_a_gate_that_names_it(
    home, call, order, rule, status, warned
):
    home.create()
    for name, seconds in (("a", 100), ("b", 150)):
        support.store(home, name, MEASURES, measures({"name": "makespan", "value": seconds}))
    code, output, errors = call("compare", *order, "--fail-on", rule)
    assert (code, "no interval" in errors) == (status, warned)
    assert "1 untested" in output
