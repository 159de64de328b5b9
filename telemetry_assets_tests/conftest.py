import gc
import os
from contextlib import nullcontext

import pytest

# Tests run side by side, and BLAS threads that spin would starve the servers that they start.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
for variable in ("TELEMETRY_HOME", "TELEMETRY_WEBHOOK_URL", "DAGSTER_HOME"):
    os.environ.pop(variable, None)
gc.set_threshold(100_000)

SLOWEST = (
    "test_cluster.py",
    "test_docs.py",
    "test_pages.py",
    "test_lineage.py",
    "test_names.py",
    "test_faults.py",
    "test_ui.py",
    "test_install.py",
    "test_fleet.py",
    "test_damage.py",
    "test_input.py",
    "test_incremental.py",
)


def pytest_collection_modifyitems(items):
    """Long files go first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: (*SLOWEST, item.path.name).index(item.path.name))


@pytest.fixture(autouse=True, scope="module")
def _run_history(request):
    """Runs in this process keep Dagster's history only in the modules that are marked `history`."""
    from telemetry_assets_tests import support

    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("history"):
            patch.setattr(
                "telemetry_assets.defs.execute.open_instance",
                lambda _: nullcontext(support.instance_without_history()),
            )
        yield


@pytest.fixture
def home(tmp_path):
    from telemetry_assets.storage.home import Home

    return Home(tmp_path / "home")


@pytest.fixture
def call(home, capsys):
    """The command line in this process. Gives its exit status, output and errors."""
    from telemetry_assets.cli import main

    def call(*arguments):
        capsys.readouterr()
        try:
            status = main(["--home", str(home.root), *map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    from telemetry_assets_tests import servers

    program = servers.require("chromium", "chromium")
    with sync_playwright() as playwright:
        flags = [
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
        ]
        chromium = playwright.chromium.launch(executable_path=program, args=flags)
        yield chromium
        chromium.close()
