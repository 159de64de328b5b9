"""What Dagster is told is true: each materialization, each edge, and what is stale."""

import json
import os
import shutil
import subprocess
import sys

import dagster as dg
import pytest

import telemetry_assets
from telemetry_assets.analyses.registry import ASSETS, CHECKS
from telemetry_assets.defs.deployment.instance import open_instance
from telemetry_assets.defs.io_manager import path_of
from telemetry_assets.settings import Settings
from telemetry_assets.settings.views import only
from telemetry_assets.storage import freshness
from telemetry_assets.storage.experiment import Experiment
from telemetry_assets.storage.home import Home
from telemetry_assets_tests import support
from telemetry_assets_tests.safety.driving import listed, materialize, night_passes
from telemetry_assets_tests.samples import meter, write

pytestmark = pytest.mark.history


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    telemetry_assets.run(meter(root / "landing" / "site"), home=root)
    return root


@pytest.fixture
def home(stored, tmp_path):
    return Home(shutil.copytree(stored, tmp_path / "home"))


def stamps(home):
    """What tells that each stored file was written again. The record of the run itself is left out."""
    found = (
        path
        for folder in ("warehouse", "reports")
        for path in (home.root / folder).rglob("*")
        if path.is_file()
    )
    return {
        path: (path.stat().st_ino, path.stat().st_mtime_ns)
        for path in found
        if path.name not in ("state.json", "input.json")
    }


def written(home, before):
    return {path for path, stamp in stamps(home).items() if before.get(path) != stamp}


def alone(home, *assets, **options):
    return materialize(home, "site", asset_selection=[dg.AssetKey(asset) for asset in assets], **options)


def failure(result):
    return result.get_step_failure_events()[0].step_failure_data.error.message


def launchpad(**settings):
    return {"resources": {"telemetry_job": {"config": {"settings": settings}}}}


def cells(home):
    return telemetry_assets.table("aligned_grid", "site", home=home.root).filter(metric="node_load1").height


@pytest.mark.slow
def test_each_asset_alone_writes_exactly_what_it_logs_and_leaves_the_rest_current(home):
    job = telemetry_assets.dagster_definitions(home=home.root).resolve_job_def("run_experiment")
    with open_instance(home) as instance:
        for asset in ASSETS:
            before = stamps(home)
            result = job.execute_in_process(
                instance=instance, partition_key="site", asset_selection=[dg.AssetKey(asset)]
            )
            logged = [event.asset_key.to_user_string() for event in result.get_asset_materialization_events()]
            assert logged == [asset]
            assert {str(path) for path in written(home, before)} == {str(path_of(home, asset, "site"))}
            assert freshness.status(home, "site").state == "complete", asset


@pytest.mark.parametrize("name", ["rejected_rows", "gaps", "energy_coverage", "analyses"])
def test_a_check_alone_writes_nothing(home, name):
    job = telemetry_assets.dagster_definitions(home=home.root).resolve_job_def("run_experiment")
    job = job.get_subset(
        asset_selection=set(), asset_check_selection={dg.AssetCheckKey(dg.AssetKey(CHECKS[name].asset), name)}
    )
    before = stamps(home)
    with open_instance(home) as instance:
        result = job.execute_in_process(instance=instance, partition_key="site")
        assert [(each.check_name, each.passed) for each in result.get_asset_check_evaluations()] == [
            (name, True)
        ]
        assert not written(home, before) and not result.get_asset_materialization_events()
        # "Execute all" in the UI names no partition.
        refused = job.execute_in_process(instance=instance, raise_on_error=False)
        assert not refused.success
        assert any(
            "choose an experiment" in entry.user_message for entry in instance.all_logs(refused.run_id)
        )


def test_an_undeclared_table_or_setting_cannot_be_read():
    experiment = Experiment("site", only(Settings(), ["energy.same_host"]), {})
    assert experiment.settings.energy.same_host == Settings().energy.same_host
    for read, error in (
        (lambda: experiment.scan("signals"), LookupError),
        (lambda: experiment.settings.grid, AttributeError),
        (lambda: experiment.settings.energy.price_per_kwh, AttributeError),
    ):
        with pytest.raises(error):
            read()


def test_one_asset_takes_a_changed_setting_and_only_its_descendants_go_stale(home, call):
    write(home.root / "landing" / "site" / "experiment.toml", 'grid.step = "3m"')
    assert alone(home, "aligned_grid").success and cells(home) == 5
    stale = freshness.status(home, "site").stale
    assert {"regimes", "report"} <= set(stale) and not {"aligned_grid", "signals", "energy_totals"} & set(
        stale
    )
    assert listed(call)["site"]["state"] == "out of date"
    assert "Out of date" in home.report("site").read_text()


def test_tables_from_different_data_are_never_combined(home):
    meter(home.root / "landing" / "site", 300, host="another")
    assert alone(home, "raw_scrapes").success
    assert "were made from different data" in failure(alone(home, "signals"))


@pytest.mark.slow
def test_a_partial_run_keeps_the_reason_for_a_failure(home, call):
    write(home.root / "landing" / "site" / "experiment.toml", "grid.stp = 1")
    assert 'Did you mean "grid.step"' in failure(materialize(home, "site"))
    alone(home, "report")
    assert listed(call)["site"]["state"] == "failed" and "grid.stp" in listed(call)["site"]["note"]
    write(home.root / "landing" / "site" / "experiment.toml", "grid.step = 60")
    assert materialize(home, "site").success
    assert listed(call)["site"]["state"] == "complete"


@pytest.mark.slow
def test_launchpad_settings_apply_are_kept_and_are_checked(home, call):
    refused = materialize(home, "site", run_config=launchpad(grid={"stp": "3m"}))
    assert 'unknown setting "grid.stp"' in failure(refused)
    assert listed(call)["site"]["state"] == "complete"
    assert materialize(home, "site", run_config=launchpad(grid={"step": "3m"})).success and cells(home) == 5
    assert night_passes(home) == [] and listed(call)["site"]["state"] == "complete"
    shutil.rmtree(home.root / "landing" / "site")
    assert "how files are read" in failure(
        materialize(home, "site", run_config=launchpad(timezone="Asia/Tokyo"))
    )
    assert materialize(home, "site", run_config=launchpad(grid={"step": "1h"})).success and cells(home) == 1


STALE_IN_DAGSTER = """
import json, dagster as dg, telemetry_assets
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest
from telemetry_assets.analyses.registry import ASSETS
from telemetry_assets.defs.deployment.instance import open_instance
from telemetry_assets.storage import freshness
from telemetry_assets.storage.home import Home

graph = telemetry_assets.dagster_definitions().get_repository_def().asset_graph
with open_instance(Home()) as instance:
    resolver = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
    ui = [name for name in ASSETS if resolver.get_status(dg.AssetKey(name), "site").value != "FRESH"]
print(json.dumps([ui, list(freshness.status(Home(), "site").stale)]))
"""


@pytest.mark.slow
def test_changed_code_makes_its_analysis_and_the_descendants_stale_until_they_are_recomputed(home, tmp_path):
    package = shutil.copytree(
        support.CHECKOUT / "telemetry_assets", tmp_path / "upgraded" / "telemetry_assets"
    )
    environment = os.environ | {"PYTHONPATH": str(package.parent), "TELEMETRY_HOME": str(home.root)}
    options = {"cwd": package.parent, "env": environment}

    def stale():
        return json.loads(subprocess.check_output([sys.executable, "-c", STALE_IN_DAGSTER], **options))

    with (package / "analyses" / "efficiency" / "tables.py").open("a") as module:
        module.write("CHANGED = True\n")
    in_ui, in_list = stale()
    graph = telemetry_assets.dagster_definitions(home=home.root).get_repository_def().asset_graph
    changed = dg.AssetSelection.groups("gpu_efficiency")
    own, descendants = (
        {key.to_user_string() for key in keys.resolve(graph)} for keys in (changed, changed.downstream())
    )
    assert set(in_list) == descendants - {"overview"} and "energy_totals" not in descendants
    assert own <= set(in_ui) <= set(in_list)
    shutil.rmtree(home.root / "landing" / "site")
    assert support.telemetry(home.root, "refresh", **options).stdout == "site is up to date.\n"
    assert stale() == [[], []]
