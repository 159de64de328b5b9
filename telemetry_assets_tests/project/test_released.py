"""What a release offered keeps working, and what it stored keeps opening."""

import json
import tarfile

import pytest
from telemetry_assets.pipeline.step import Job
from telemetry_assets.pipeline.steps import STEPS

import telemetry_assets
from telemetry_assets.storage.layout import FORMAT_VERSION
from telemetry_assets_tests.project.surface import RELEASED, released, surface


def test_no_released_name_is_gone_and_every_name_is_on_the_list(home):
    current = surface(home.root)
    assert released() - current == set()
    assert current - released() == set(), "run python -m telemetry_assets_tests.project.surface"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_store_opens_whole_and_runs_again(home, call, version):
    with tarfile.open(RELEASED / f"store-{version}.tar.gz") as archive:
        archive.extractall(home.root, filter="data")
    counts = json.loads((home.root / "rows.json").read_text())
    assert {name: telemetry_assets.table(name, "site", home=home.root).height for name in counts} == counts
    assert json.loads(call("list", "--format", "json")[1])[0]["state"] == "complete"
    energy = ("sql", "select sum(joules) as joules from energy_totals where counted", "--format", "json")
    assert json.loads(call(*energy)[1]) == [{"joules": pytest.approx(132_000)}]

    job = Job(home, "site", strict=True)
    assert job.open().settings.grid.step == 120
    for step in STEPS[-2:]:
        step.run(job)
    assert "platform" in home.report("site").read_text().partition("<script>")[0]
    assert call("run", home.root / "landing" / "site")[0] == 0
    assert json.loads(call(*energy)[1]) == [{"joules": pytest.approx(132_000)}]
