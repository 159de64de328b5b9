"""`telemetry ui`: Dagster's web server and daemon, with the reports served beside them."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from telemetry_assets.cli import say
from telemetry_assets.cli.options import HomeOption, Host, Port
from telemetry_assets.errors import TelemetryError, UsageError
from telemetry_assets.storage.home import CONFIG_FILE

PORT, HOST = 3000, "127.0.0.1"
_STOP_TIMEOUT_SECONDS = 10


def _require_free(host: str, port: int, advice: str) -> None:
    from telemetry_assets.report.server import listen

    try:
        listen(host, port).close()
    except OSError as error:
        cause = error.strerror if (error.errno or 0) < 0 else os.strerror(error.errno or 0)
        raise TelemetryError(f"Cannot listen on {host}:{port}: {cause}. {advice}") from None


def _answers(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


def _family(dagster: subprocess.Popen[bytes]) -> set[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(dagster.pid)
        return {process, *process.children(recursive=True)}
    return set()


def _stop(dagster: subprocess.Popen[bytes], known: set[psutil.Process]) -> None:
    """Dagster's servers can outlive SIGTERM, so those left after the timeout are killed."""
    family = known | _family(dagster)
    dagster.terminate()
    for survivor in psutil.wait_procs(family, timeout=_STOP_TIMEOUT_SECONDS)[1]:
        with suppress(psutil.NoSuchProcess):
            survivor.kill()


def main(home: HomeOption, port: Port = PORT, host: Host = HOST) -> int:
    from telemetry_assets.report import server

    if port == server.port_of(home):
        raise UsageError(f"The reports are served on port {port}. Choose another --port.")
    _require_free(host, port, "Choose another --port.")
    advice = f"If no other `telemetry ui` is using this home, set reports_port in {home.root / CONFIG_FILE}."
    _require_free(host, server.port_of(home), advice)
    say("Starting Dagster...")
    from telemetry_assets.defs.deployment.instance import open_instance

    with open_instance(home):
        pass
    command = [sys.executable, "-W", "ignore", "-m", "telemetry_assets.defs.deployment.webserver"]
    command += [host, str(port), str(os.getpid())]
    environment = os.environ | {"DAGSTER_HOME": str(home.dagster), "TELEMETRY_HOME": str(home.root)}
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, signal.default_int_handler)
    log = home.dagster / "ui.log"
    with log.open("wb") as output:
        dagster = subprocess.Popen(command, env=environment, cwd=home.dagster, stdout=output, stderr=output)
    family: set[psutil.Process] = set()
    try:
        while dagster.poll() is None and not _answers(host, port):
            time.sleep(0.2)
        # Noted now, because the children of a server that crashes can no longer be found through it.
        family = _family(dagster)
        if dagster.poll() is None:
            print(
                f"UI:       http://{host}:{port}\nReports:  {server.url_of(home)}\nWatching: {home.landing}",
                flush=True,
            )
            say(f"Dagster logs to {log}. Press Ctrl-C to stop.")
        dagster.wait()
    except KeyboardInterrupt:
        return 0
    finally:
        _stop(dagster, family)
    raise TelemetryError(f"Dagster stopped. The end of {log}:\n{log.read_text(errors='replace')[-1500:]}")
