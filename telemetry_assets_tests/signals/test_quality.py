"""Each check finds the fault planted for it, and none fails on clean data."""

from itertools import accumulate

import pytest

from telemetry_assets_tests import support
from telemetry_assets_tests.samples import every, meter, reply, series, write

WAVE = [1, 3, 2, 5, 4, 6, 2, 7, 3, 1, 4, 2]


def _series(*results):
    return lambda folder: reply(folder / "planted.json", *results)


def _line(text):
    return lambda folder: write(folder / "meter.csv", (folder / "meter.csv").read_text() + text)


FAULTS = {
    "rejected_rows": (_line("soon,node1,200,1\n"), "meter.csv, line 14"),
    "skipped_files": (
        lambda folder: write(folder / "bad.json", '{"status":"error","error":"timed out"}'),
        "bad.json",
    ),
    "duplicates": (_series(series("fan", [*every(60, WAVE), (0, 1)])), "planted.json"),
    "complete_input": (_series(), "planted.json"),
    "gaps": (_series(series("fan", every(60, WAVE)[:5] + every(60, WAVE)[6:])), "fan of node1"),
    "stale_series": (_series(series("fan", every(60, WAVE[:3]))), "fan of node1"),
    "counter_resets": (
        _series(series("jobs_total", every(60, [9, 10, 12, 13, 1, 2, 4, 5, 7, 8, 10, 11]))),
        "jobs",
    ),
    "value_range": (
        _series(series("DCGM_FI_DEV_GPU_UTIL", every(60, [*WAVE[1:], 4000]), UUID="GPU-1")),
        "4000",
    ),
    "constant_metrics": (_series(series("fan", every(60, [7] * 12))), "fan is always 7"),
    "identical_metrics": (
        _series(series("fan", every(60, WAVE)), series("pump", every(60, WAVE))),
        "fan equals pump",
    ),
    "missing_labels": (_series(series("fan", every(60, WAVE), instance=None)), "node unknown"),
    "clocks": (_series(series("fan", every(60, WAVE, first=7200))), "2 h"),
}


def test_clean_data_passes_every_check(tmp_path):
    write(meter(tmp_path) / "README.md", "Notes on the run.")
    (tmp_path / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    assert support.analyse(tmp_path).warnings == set()


@pytest.mark.parametrize("check", FAULTS)
def test_a_planted_fault_fails_its_check_and_is_named(tmp_path, check):
    plant, offender = FAULTS[check]
    plant(meter(tmp_path))
    result = support.load(tmp_path).check(check)
    assert not result.passed
    assert offender in " ".join(result.offenders)


def test_many_series_warn(tmp_path):
    assert support.load(meter(tmp_path), {"limits": {"series_warning": 1}}).warnings == {"series_count"}


def test_consecutive_hours_of_one_metric_are_no_clock_fault(tmp_path):
    for hour in range(3):
        reply(tmp_path / f"{hour}.json", series("node_load1", every(300, WAVE, first=3600 * hour)))
    assert support.load(tmp_path).warnings == set()


def test_folders_that_are_parts_of_one_trial_name_the_setting(tmp_path):
    meter(tmp_path / "power")
    reply(tmp_path / "cooling" / "fans.json", series("fan", every(60, WAVE)))
    assert 'trials = "one"' in support.load(tmp_path).check("assumptions").detail
    assert support.load(tmp_path, {"trials": "one"}).warnings == set()


def test_a_check_with_nothing_to_check_gives_no_result(tmp_path):
    names = ("counter_resets", "copies_agree", "identical_metrics", "requested_period")
    reply(tmp_path / "one" / "reply.json", series("fan", every(60, WAVE)))
    one = support.load(tmp_path / "one")
    assert [one.check(name) for name in names] == [None] * 4
    assert one.check("gaps").passed

    copies = (series("node_load1", every(60, WAVE), replica=name) for name in "ab")
    reply(tmp_path / "all" / "reply.json", *copies, series("jobs_total", every(60, accumulate(WAVE))))
    start, stop = one.table("trials").select("start", "stop").row(0)
    full = support.load(tmp_path / "all", {"filter": {"start": start.isoformat(), "end": stop.isoformat()}})
    assert [full.check(name).passed for name in names] == [True] * 4


@pytest.mark.parametrize(
    ("seconds", "passes"), [((0, 60, 62), True), ((0, 60, 660), False), ((0, 60, 120, 240), False)]
)
def test_a_short_last_step_does_not_make_a_gap_of_the_only_other_one(tmp_path, seconds, passes):
    start = every(60, WAVE)[0][0]
    reply(tmp_path / "reply.json", series("fan", [(start + second, second) for second in seconds]))
    assert support.load(tmp_path).check("gaps").passed == passes
