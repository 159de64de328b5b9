"""What is a finding, what is a key figure, and what is said when there is neither."""

import json

import numpy as np
import pytest

from benchmarks import false_alarms, healthy
from telemetry_assets.analyses.shared.base import Finding
from telemetry_assets.cli.run import print_results
from telemetry_assets.report.headline import without_findings
from telemetry_assets.report.summary import costed_once
from telemetry_assets_tests import support
from telemetry_assets_tests.meter_files import reply, series, steady, table, wander


@pytest.fixture(scope="module")
def one_idle_host(tmp_path_factory):
    random, readings = np.random.default_rng(0), []
    for host in range(6):
        use = (60 if host else 1) + 0.3 * wander(random, 61)
        readings += [series("node_cpu_percent", use, instance=f"n{host}")]
        readings += [steady("platform_power_watts", 300 if host else 290, instance=f"n{host}")]
    return support.analyse(reply(tmp_path_factory.mktemp("idle"), *readings), "energy", "regimes", "clusters")


def test_an_idle_host_is_named_once_and_the_total_ranks_after_it(one_idle_host):
    (first, *figures) = one_idle_host.findings.to_dicts()
    assert (first["code"], json.loads(first["members"]), first["key_figure"]) == (
        "idle_periods",
        ["n0"],
        False,
    )
    assert first["message"].startswith("n0 (1 of 6 machines) spent 100% of its time idle")
    assert (first["share"], first["share_of"]) == (pytest.approx(1 / 6), "all host time")
    assert all(figure["key_figure"] for figure in figures)
    (total,) = (figure for figure in figures if figure["code"] == "energy_total")
    assert len(json.loads(total["members"])) == 6 and "n1" not in total["message"] + total["advice"]


def test_the_terminal_and_the_report_show_key_figures_apart(one_idle_host, capsys):
    findings, figures = one_idle_host.report().read_text().split('<section id="key-figures">')
    assert "spent 100%" in findings and "machines used" in figures and "machines used" not in findings
    print_results(one_idle_host.home, one_idle_host.name)
    findings, figures = capsys.readouterr().out.split("Key figures")
    assert "1. [info] n0" in findings and "2. " not in findings and "6 machines used" in figures


@pytest.mark.parametrize(("other", "left"), [(0, 100), (25, 75), (99, None)])
def test_a_loss_that_two_analyses_see_is_costed_once(other, left):
    cause = Finding("cause", "warning", "", "", "", "", cost=other)
    symptom = costed_once(Finding("symptom", "info", "", "", "", "", cost=100, costed_by=("cause",)), [cause])
    assert (symptom.cost, symptom.key_figure) == (left, left is None)


def test_the_all_clear_needs_an_examination_and_sound_data(one_idle_host, tmp_path):
    assert without_findings(one_idle_host.experiment, []).startswith("No analysis could look for faults")
    sound = without_findings(one_idle_host.experiment, ["stalls", "slow hosts"])
    assert sound == "Nothing to act on: there is no sign of stalls or slow hosts."
    doubtful = support.load(table(tmp_path, {"node power [W]": [100, 101, -5, 102]}))
    assert "see why the check" in without_findings(doubtful.experiment, ["stalls"])
    assert "value_range" in (said := without_findings(doubtful.experiment, ["stalls"]))
    assert "Nothing to act on" not in said
    snapshot = support.load(table(tmp_path / "snapshot", {"node power [W]": [100]}))
    assert without_findings(snapshot.experiment, []).startswith("The data is too short to tell a fault")


@pytest.mark.parametrize(
    ("system", "noise", "analyses"),
    [
        pytest.param(system, noise, analyses, marks=[] if row % 4 == column else pytest.mark.slow)
        for row, (system, analyses) in enumerate(
            {
                "hosts with unrelated power": ("drivers",),
                "pods": ("pods",),
                "render nodes": ("render",),
                "GPUs": ("efficiency", "clusters"),
                "hosts": ("regimes", "clusters"),
            }.items()
        )
        for column, noise in enumerate(healthy.NOISES)
        if (row + column) % 2 == 0
    ],
)
def test_a_healthy_system_raises_no_alarm(tmp_path, system, noise, analyses):
    assert false_alarms.alarms(tmp_path / "run", system, noise, 0, *analyses) == {}


@pytest.mark.parametrize(("noise", "seed"), list(zip(healthy.NOISES, (0, 0, 3, 0), strict=True)))
def test_wandering_noise_and_unlisted_jobs_are_no_incidents(tmp_path, noise, seed):
    assert false_alarms.alarms(tmp_path / "run", "hosts", noise, seed, "incidents", "regimes") == {}
