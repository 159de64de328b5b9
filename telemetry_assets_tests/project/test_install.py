"""The installed product runs the main job away from the checkout."""

import json
import shutil
import subprocess
import sys

import pytest

from telemetry_assets_tests import servers, support


def succeed(*command, cwd):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False, timeout=900
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_runs_the_main_job(tmp_path, origin):
    own = support.CHECKOUT / ".tools" / "bin" / "uv"
    uv = own if own.exists() else servers.require("uv", "uv")
    if origin == "wheel":
        succeed(uv, "build", "--wheel", "--out-dir", tmp_path / "dist", cwd=support.CHECKOUT)
        (package,) = (tmp_path / "dist").glob("*.whl")
    elif (support.CHECKOUT / ".git").exists() and shutil.which("git"):
        package = f"git+{support.CHECKOUT.resolve().as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    # The lock file's versions, without the extras or the development tools, which might hide a missing dependency.
    succeed(
        uv,
        "export",
        "--frozen",
        "--no-emit-project",
        "--no-hashes",
        "-o",
        tmp_path / "pins.txt",
        cwd=support.CHECKOUT,
    )
    succeed(uv, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    succeed(uv, "pip", "install", "--python", "env", "--constraint", "pins.txt", package, cwd=tmp_path)

    telemetry = (tmp_path / "env" / "bin" / "telemetry", "--home", "home")
    succeed(*telemetry, "simulate", "render", "farm", cwd=tmp_path)
    succeed(*telemetry, "run", "farm", cwd=tmp_path)
    query = "select code, (select min(time) from signals) as since from findings"
    found = json.loads(succeed(*telemetry, "sql", query, "--format", "json", cwd=tmp_path))
    assert {"slow_hosts", "phase_stall"} <= {row["code"] for row in found}
    assert "Plotly.newPlot" in (tmp_path / "home" / "reports" / "farm" / "report.html").read_text()
    examples = next((tmp_path / "env").glob("lib/*/site-packages/telemetry_assets/examples"))
    assert {path.relative_to(examples) for path in examples.rglob("*.*")} >= {
        path.relative_to(support.CHECKOUT / "telemetry_assets" / "examples")
        for name in ("workloads", "inference", "node-exporter")
        for path in support.recorded(name).rglob("*.*")
    }
