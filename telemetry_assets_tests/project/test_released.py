"""What a release offered keeps working, and what it stored keeps opening."""

import json
import tarfile

import dagster as dg
import pytest

import telemetry_assets
from telemetry_assets.defs.deployment.instance import open_instance
from telemetry_assets.storage.layout import FORMAT_VERSION
from telemetry_assets_tests.project.surface import RELEASED, released, surface
from telemetry_assets_tests.safety.driving import listed, materialize

pytestmark = pytest.mark.history


def test_no_released_name_is_gone_and_every_name_is_on_the_list(home):
    current = surface(home.root)
    assert released() - current == set()
    assert current - released() == set(), "run python -m telemetry_assets_tests.project.surface"


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_home_opens_whole_with_its_history_and_runs_again(home, call, version):
    """It holds `site`, from its landing folder, and `gone`, whose files and `experiment.toml` no longer exist."""
    with tarfile.open(RELEASED / f"store-{version}.tar.gz") as archive:
        archive.extractall(home.root, filter="data")
    counts = json.loads((home.root / "rows.json").read_text())
    assert {name: telemetry_assets.table(name, "site", home=home.root).height for name in counts} == counts

    def figures():
        query = """select experiment, (select sum(joules) from energy_totals where counted and experiment = g.experiment),
            (select value from measures m where name = 'energy_cost' and m.experiment = g.experiment), count(*)
            from aligned_grid g where metric = 'node_load1' group by 1 order by 1"""
        return [list(row.values()) for row in json.loads(call("sql", query, "--format", "json")[1])]

    expected = [
        ["gone", pytest.approx(132_000), pytest.approx(0.011), 5],
        ["site", pytest.approx(132_000), None, 7],
    ]
    assert figures() == expected
    if version < FORMAT_VERSION:
        assert [row["state"] for row in listed(call).values()] == ["out of date", "out of date"]
        assert materialize(home, "gone", asset_selection=[dg.AssetKey("report")]).success
        assert "132 kJ" in home.report("gone").read_text().partition("<script>")[0]
    assert call("refresh", "gone")[0] == 0
    assert call("run", home.root / "landing" / "site")[0] == 0
    assert figures() == expected
    assert [row["state"] for row in listed(call).values()] == ["complete", "complete"]
    assert not list(home.root.rglob("*.step.json"))
    with open_instance(home) as instance:
        first, second, *_ = instance.get_runs(ascending=True)
        assert [run.tags["dagster/partition"] for run in (first, second)] == ["site", "gone"]
        assert len(instance.all_logs(first.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)) > len(counts)
