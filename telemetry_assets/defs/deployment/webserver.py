"""The process behind `telemetry ui`. It serves the UI and the reports, and runs the daemon beside them.

It does what `dagster dev` does, whose web server takes no middleware. Its arguments are the host, the port
and the process id of `telemetry ui`. The home comes from the environment.
"""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path

import dagster as dg
import uvicorn
import yaml
from dagster._cli.proxy_server_manager import ProxyServerManager
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import ModuleTarget, WorkspaceFileTarget
from dagster._utils.log import configure_loggers
from dagster_webserver import cli as defaults
from dagster_webserver.app import create_app_from_workspace_process_context
from starlette.concurrency import run_in_threadpool
from starlette.responses import HTMLResponse, PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from telemetry_assets.defs.deployment.guard import HostGuard
from telemetry_assets.report.server import listen, page_at, port_of
from telemetry_assets.storage.home import Home

_LOG_LEVEL = "warning"
_POLL_MILLISECONDS = 2000
# A browser's open websocket would otherwise keep the server from stopping.
_SHUTDOWN_SECONDS = 2


def with_reports(ui: ASGIApp, home: Home) -> ASGIApp:
    """Answer with the reports on their own port, so that a report's scripts are not of the UI's origin."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["server"][1] != port_of(home):
            await ui(scope, receive, send)
        elif (page := await run_in_threadpool(page_at, home, scope["raw_path"].decode())) is None:
            await PlainTextResponse("No such report.\n", HTTPStatus.NOT_FOUND)(scope, receive, send)
        else:
            await HTMLResponse(page, headers={"Cache-Control": "no-cache"})(scope, receive, send)

    return app


@contextmanager
def _workspace_file(instance: dg.DagsterInstance) -> Iterator[str]:
    """One code server for the UI and the daemon, so that reloading the definitions reaches both."""
    target = ModuleTarget(
        module_name="telemetry_assets.definitions",
        attribute=None,
        working_directory=str(Path.cwd()),
        location_name=None,
    )
    with ProxyServerManager(instance, target, _LOG_LEVEL) as servers, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "workspace.yaml")
        path.write_text(yaml.safe_dump({"load_from": servers.get_code_server_specs()}))
        yield str(path)


@contextmanager
def _daemon(workspace: str) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "dagster._daemon", "run", "--workspace", workspace]
    with subprocess.Popen([*command, "--log-level", _LOG_LEVEL]) as daemon:
        try:
            yield daemon
        finally:
            daemon.terminate()


class _Server(uvicorn.Server):
    """Also stops when the daemon has ended, or when `telemetry ui` was killed."""

    def __init__(self, app: ASGIApp, daemon: subprocess.Popen[bytes], parent: int) -> None:
        super().__init__(
            uvicorn.Config(
                app, lifespan="off", log_level=_LOG_LEVEL, timeout_graceful_shutdown=_SHUTDOWN_SECONDS
            )
        )
        self._daemon, self._parent = daemon, parent

    async def on_tick(self, counter: int) -> bool:
        return (
            await super().on_tick(counter) or self._daemon.poll() is not None or os.getppid() != self._parent
        )


def serve(home: Home, host: str, port: int, parent: int) -> None:
    with (
        dg.DagsterInstance.get() as instance,
        _workspace_file(instance) as workspace,
        _daemon(workspace) as daemon,
    ):
        instance.optimize_for_webserver(
            defaults.DEFAULT_DB_STATEMENT_TIMEOUT,
            defaults.DEFAULT_POOL_RECYCLE,
            defaults.DEFAULT_POOL_MAX_OVERFLOW,
        )
        target = WorkspaceFileTarget(paths=[workspace])
        with WorkspaceProcessContext(instance, target, version=dg.__version__) as context:
            ui = create_app_from_workspace_process_context(context, live_data_poll_rate=_POLL_MILLISECONDS)
            sockets = [listen(host, port_of(home)), listen(host, port)]
            _Server(HostGuard(with_reports(ui, home), host, home.config), daemon, parent).run(sockets)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    configure_loggers(log_level=_LOG_LEVEL.upper())
    with suppress(KeyboardInterrupt):
        serve(Home(), sys.argv[1], int(sys.argv[2]), parent=int(sys.argv[3]))
