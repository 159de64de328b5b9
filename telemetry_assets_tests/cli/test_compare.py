import json
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from benchmarks import repeats
from telemetry_assets.analyses.energy.tables import PODS, TOTALS
from telemetry_assets.analyses.render.tables import RENDER_PHASES, RENDER_TASKS
from telemetry_assets.cli.compare import _cells
from telemetry_assets.report.comparison import Rule, compare
from telemetry_assets.report.measure_sources import SOURCES
from telemetry_assets.report.runs import Stored
from telemetry_assets.schemas.tables import MEASURES, TRIALS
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


def test_many_measures_raise_few_false_alarms_and_a_real_change_is_found():
    chance = np.random.default_rng(0)

    def experiment(shift=0.0):
        means = (mean_of(f"m{n}", chance.normal(10 + shift * (n == 0), 1, 12)) for n in range(15))
        return measures(*means).to_dicts()

    alarms = [
        any(change.verdict in ("worse", "better") for change in compare(experiment(), experiment()))
        for _ in range(100)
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
        (["a", "b", "--fail-on", "45"], 0),
        (["a", "b", "--fail-on", "task_seconds=15"], 0),
        (["b", "a", "--fail-on", "5%"], 0),
        (["a", "b", "--fail-on", "wobbly_seconds=1%"], 1),
        (["a", "b", "--fail-on", "workload_class"], 1),
        (["a", "b", "--fail-on", "misspelt=5%"], 2),
        (["a", "c"], 1),
    ],
)
def test_the_gate_fails_only_on_an_estimate_past_its_threshold(pair, call, arguments, status):
    assert call("compare", *arguments)[0] == status


def test_each_change_has_its_verdict_and_interval(pair, call):
    changes = {row["name"]: row for row in json.loads(call("compare", "a", "b", "--format", "json")[1])}
    verdicts = {name: change["verdict"] for name, change in changes.items()}
    assert verdicts == {
        "task_seconds": "worse",
        "wobbly_seconds": "inconclusive",
        "workload_class": "changed",
    }
    assert "+5.0% to +15.0%" in call("compare", "a", "b")[1]


@pytest.mark.parametrize(
    ("order", "rule", "status"), [("ab", "5%", 1), ("ab", "makespan=5%", 1), ("ba", "makespan=5%", 0)]
)
def test_a_measure_without_an_interval_is_gated_on_its_size(home, call, order, rule, status):
    home.create()
    for name, seconds in (("a", 100), ("b", 150)):
        support.store(home, name, MEASURES, measures({"name": "makespan", "value": seconds}))
    code, output, errors = call("compare", *order, "--fail-on", rule)
    assert (code, "3 runs per side" in errors) == (status, bool(status))
    assert "1 untested" in output


def test_a_tiny_change_keeps_its_digits():
    (change,) = compare(runs(1000, 1000.001, 1000.002), runs(999.9, 999.901, 999.902))
    assert _cells(change)[3:5] == ("-0.01%", "-0.01% to -0.0098%")


def runs(*values, **fields):
    return measures(*({"name": "energy_joules", "value": value} | fields for value in values)).to_dicts()


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        (runs(93, standard_error=1, n=40), runs(187, standard_error=52, n=6), "worse"),
        (
            runs(1, standard_error=0.1, n=40, name="pending_gpus"),
            runs(4, standard_error=2, n=6, name="pending_gpus"),
            "inconclusive",
        ),
        (runs(177, standard_error=50, n=6), runs(187, standard_error=52, n=6), "inconclusive"),
        (runs(100, standard_error=0.01, n=99), runs(102, standard_error=0.01, n=99), "inconclusive"),
        (runs(100, 101, 99), runs(100.5, 101.5, 99.5), "noise"),
        (runs(100, 120, 80), runs(101, 121, 81), "inconclusive"),
        (runs(100, 101, 99, standard_error=50, n=6), runs(104, 105, 103, standard_error=50, n=6), "worse"),
        (runs(100, 101, 99, 100), runs(90), "better"),
    ],
)
def test_noise_is_what_differs_between_runs(before, after, verdict):
    assert compare(before, after)[0].verdict == verdict


def test_the_repeats_that_a_gate_asks_for_are_the_fewest_that_settle_it():
    def change(count):
        spread = np.arange(count) - (count - 1) / 2
        spread *= 10 / spread.std(ddof=1)
        return compare(runs(*(100 + spread)), runs(*(112 + spread)))[0]

    rule = Rule(None, 5)
    needed = change(3).repeats_to_settle(5)
    assert rule.is_broken_by(change(3))
    assert rule.is_settled_for(change(needed)) and not rule.is_settled_for(change(needed - 1))


@pytest.mark.parametrize(
    ("before", "after", "fails"), [(0, 0.4, False), (0.02, 0.4, False), (0.02, 30, True)]
)
def test_a_value_near_zero_gets_no_percentage(before, after, fails):
    [change] = compare(runs(before, unit="%"), runs(after, unit="%"))
    assert change.percent is None
    assert Rule(None, 5).is_broken_by(change) == fails


def test_the_gate_meets_its_targets_on_real_repeats():
    labels = pl.read_csv(support.public("repeats") / "labels.csv")
    experiments = {
        "-".join(key): [runs(joules) for joules in group["joules"]]
        for key, group in labels.group_by("platform", "workload", maintain_order=True)
    }
    assert [row.met for row in repeats.score(experiments, draws=50)] == [True] * 4


def store_energy(home, name, trials, at_once=False):
    """`trials` maps a name such as `batch=8/run=1` to each host's joules."""
    start = datetime(2025, 1, 1, tzinfo=UTC)
    listed = [
        {
            "trial": trial,
            "labels": json.dumps(dict(part.split("=") for part in trial.split("/") if "=" in part)),
            "start": start + timedelta(hours=0 if at_once else index),
            "stop": start + timedelta(hours=0 if at_once else index, minutes=10),
            "simulated": False,
        }
        for index, trial in enumerate(trials)
    ]
    rows = [
        {"trial": trial, "host": f"n{index}", "joules": joules}
        for trial, hosts in trials.items()
        for index, joules in enumerate(hosts)
    ]
    home.create()
    support.store(home, name, TRIALS, TRIALS.from_rows(listed))
    support.store(
        home, name, TOTALS, TOTALS.from_rows(row | {"counted": True, "entity": row["host"]} for row in rows)
    )
    support.store(home, name, PODS, PODS.from_rows(row | {"pod": f"pod-{row['host']}"} for row in rows))
    total = {"name": "energy_joules", "unit": "J", "value": sum(row["joules"] for row in rows)}
    support.store(home, name, MEASURES, measures(total))


def energy_change(call, a="a", b="b"):
    [row] = json.loads(call("compare", a, b, "--format", "json")[1])
    return row


def trials_of(*joules, prefix=""):
    return {f"{prefix}run={index}": [each] for index, each in enumerate(joules)}


@pytest.mark.parametrize(
    ("before", "after", "at_once", "expected"),
    [
        (trials_of(99, 100, 101), trials_of(98, 99, 100, 101, 103), False, (100, 100.2, 3, 5, "noise")),
        (trials_of(99, 100, 101), {"main": [150]}, False, (100, 150, 3, 1, "worse")),
        (trials_of(99, 100, 101), trials_of(100, 100), True, (100, 100, 3, 2, "same")),
        (trials_of(10, 200), trials_of(10, 300), True, (210, 310, 1, 1, "untested")),
        (
            trials_of(9, 10, 11, prefix="n=1/") | trials_of(99, 101, prefix="n=2/") | {"n=3": [999]},
            trials_of(10, 10, prefix="n=1/") | trials_of(119, 120, 121, prefix="n=2/"),
            False,
            (110, 130, 2, 2, "worse"),
        ),
    ],
    ids=["more trials", "one trial", "repeats at once", "parts of one run", "a sweep"],
)
def test_trials_are_compared_per_run(home, call, before, after, at_once, expected):
    store_energy(home, "a", before, at_once)
    store_energy(home, "b", after, at_once)
    row = energy_change(call)
    found = tuple(row[name] for name in ("before", "after", "runs_before", "runs_after", "verdict"))
    assert found == pytest.approx(expected)


def test_a_total_without_a_table_is_divided_by_its_trials(home, call):
    for name, trials in (("a", 2), ("b", 5)):
        store_energy(home, name, trials_of(*[100] * trials))
        support.store(home, name, MEASURES, measures({"name": "incident_count", "value": 3 * trials}))
    row = energy_change(call)
    assert (row["before"], row["after"]) == (3, 3)


def test_a_side_is_a_name_a_list_or_a_wildcard(home, call):
    for name, joules in (("old-1", 99), ("old-2", 101), ("new", 120), ("old-1,old-2", 7), ("x[1],y", 8)):
        store_energy(home, name, {"main": [joules]})
    for side, joules in (("old-?", 100), ("old-2, old-1,old-1", 100), ("old-1,old-2", 7), ("x[1],y", 8)):
        assert energy_change(call, side, "new")["before"] == joules
    assert "No experiment matches 'odl-2'" in call("compare", "old-1,odl-2", "new")[2]
    assert call("compare", "*", "new")[0] == 2
    support.store(
        home, "old-2", MEASURES, measures({"name": "energy_joules", "value": 1, "partial_reason": "Cut."})
    )
    status, _, errors = call("compare", "old-?", "new", "--fail-on", "50%")
    assert status == 1 and "old-2 is partial" in errors


@pytest.mark.parametrize(
    ("after", "said"),
    [
        (
            [100, 180, 100, 100],
            "1 of 4 hosts accounts for all of the change: n1 (100 J to 180 J). 1 of 4 pods",
        ),
        ([100, 100, 100, 100, 90], "1 of 5 hosts accounts for all of the change: n4 (0 J to 90 J)."),
        ([118, 122, 119, 121], "No host stands out among the 4."),
    ],
)
def test_hosts_and_pods_are_named_only_where_they_account_for_the_change(home, call, after, said):
    store_energy(home, "a", {"run=1": [99] * 4, "run=2": [100] * 4, "run=3": [101] * 4})
    store_energy(home, "b", {"main": after})
    assert energy_change(call)["attribution"].startswith(said)


def store_render(home, name, hosts, upload):
    """Ten tasks per host, each of which renders for its host's seconds and then uploads."""
    tasks = [
        {"trial": "main", "task": f"{host}-{task}", "host": f"n{host}", "seconds": seconds + upload}
        for host, seconds in enumerate(hosts)
        for task in range(10)
    ]
    phases = [
        {"trial": "main", "phase": phase, "tasks": len(tasks), "own_seconds": seconds * len(tasks)}
        for phase, seconds in (("Render", np.mean(hosts)), ("Upload", upload))
    ]
    home.create()
    mean = {"name": "task_seconds", "value": np.mean(hosts) + upload, "standard_error": 0.1, "n": 40}
    support.store(home, name, RENDER_TASKS, RENDER_TASKS.from_rows(tasks))
    support.store(home, name, RENDER_PHASES, RENDER_PHASES.from_rows(phases))
    support.store(home, name, MEASURES, measures(mean))


@pytest.mark.parametrize(
    ("hosts", "upload", "named", "innocent"),
    [
        ([40, 40, 60, 40], 1, ("n2 (41 s to 61 s)", "Render (40 s to 45 s)"), "Upload"),
        ([40, 40, 40, 40], 6, ("No host", "Upload (1 s to 6 s)"), "Render"),
        ([40, 40.1, 40, 40, 90], 1, ("Render (40 s to 50 s)",), "n1"),
    ],
    ids=["a slow host", "a slow phase", "a new host"],
)
def test_a_slower_task_is_traced_to_its_host_and_phase(home, call, hosts, upload, named, innocent):
    store_render(home, "a", [40] * 4, 1)
    store_render(home, "b", hosts, upload)
    output = call("compare", "a", "b")[1]
    assert all(text in output for text in named) and innocent not in output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options", "analyses"),
    [
        ("render", ("--hosts", 4, "--tasks-per-host", 6), ("render", "energy")),
        ("fleet", ("--hours", 1), ("efficiency",)),
        ("pods", ("--steps", 60, "--naming", "newer"), ("pods",)),
    ],
)
def test_the_stored_tables_give_back_each_measure(call, tmp_path, kind, options, analyses):
    assert call("simulate", kind, tmp_path / kind, *options)[0] == 0
    done = support.analyse(tmp_path / kind, *analyses)
    stored = Stored.read(done.home, done.name)
    rows = stored.measures.filter(pl.col("name").is_in(list(SOURCES)))["name", "subject", "value"].rows()
    assert len(rows) >= 3
    for name, subject, value in rows:
        source = SOURCES[name]
        [(_, amount, weight)] = stored.by_trial(source, subject).rows()
        assert amount / weight == pytest.approx(value, rel=0.1 if source.approximate else 1e-6), name
