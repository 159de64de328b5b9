"""Real servers for tests. Each listens on loopback alone, and is stopped by its process id."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests

LOOPBACK = "127.0.0.1"
START_SECONDS = 180
STOP_SECONDS = 15
BUCKET = "telemetry"


def require(program, package, path=None):
    """The program's path. Without it a test is skipped, but in CI, where a skip would hide it, it fails."""
    if found := shutil.which(program, path=path):
        return found
    message = f"{program} is not installed: apt-get install {package}"
    if os.environ.get("CI", "").casefold() in ("true", "1"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def free_port():
    with socket.socket() as listener:
        listener.bind((LOOPBACK, 0))
        return listener.getsockname()[1]


@contextmanager
def running(command, log, ready=lambda: True, stop=signal.SIGTERM, **options):
    """Start a process in a group of its own, wait until `ready()`, and end the group afterwards."""
    with Path(log).open("ab") as output:
        process = subprocess.Popen(
            [str(part) for part in command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"{command[0]} did not start:\n{Path(log).read_text()[-4000:]}", pytrace=False)
            time.sleep(0.05)
        yield process
    finally:
        process.send_signal(stop)
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(url):
    with requests.Session() as session, suppress(requests.RequestException):
        session.trust_env = False
        return session.get(url, timeout=5).ok
    return False


def _succeeds(*command):
    return subprocess.run([str(part) for part in command], capture_output=True).returncode == 0


def openmetrics(series):
    """Text that promtool can backfill, from `{'name{label="x"}': [(epoch seconds, value), ...]}`."""
    lines = (f"{name} {value} {when}\n" for name, samples in series.items() for when, value in samples)
    return "".join(lines) + "# EOF\n"


@contextmanager
def prometheus(text, *flags):
    """Yield the address of a Prometheus that scrapes nothing and holds the samples of an OpenMetrics text."""
    server, promtool = require("prometheus", "prometheus"), require("promtool", "prometheus")
    with tempfile.TemporaryDirectory(prefix="prometheus-") as name:
        folder = Path(name)
        (folder / "samples.txt").write_text(text, encoding="utf-8")
        (folder / "config.yml").write_text("scrape_configs: []\n")
        backfill = [promtool, "tsdb", "create-blocks-from", "--max-block-duration=1000h", "openmetrics"]
        made = subprocess.run([*backfill, "samples.txt", "data"], cwd=folder, capture_output=True, text=True)
        assert made.returncode == 0, made.stderr
        address = f"{LOOPBACK}:{free_port()}"
        command = [
            server,
            f"--config.file={folder / 'config.yml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            "--storage.tsdb.retention.time=100y",
            f"--web.listen-address={address}",
            *flags,
        ]
        with running(command, folder / "log", lambda: _answers(f"http://{address}/-/ready")):
            yield f"http://{address}"


@contextmanager
def victoriametrics(text, *flags):
    """Yield the address of a VictoriaMetrics that holds the samples of an OpenMetrics text."""
    server, address = require("victoria-metrics", "victoria-metrics"), f"{LOOPBACK}:{free_port()}"
    url = f"http://{address}"
    with tempfile.TemporaryDirectory(prefix="victoriametrics-") as folder:
        command = [
            server,
            f"-storageDataPath={folder}/data",
            "-retentionPeriod=100y",
            f"-httpListenAddr={address}",
        ]
        with running([*command, *flags], Path(folder, "log"), lambda: _answers(f"{url}/health")):
            requests.post(f"{url}/api/v1/import/prometheus", text.encode(), timeout=60).raise_for_status()
            # An import is parsed in the background, and becomes visible once it is flushed.
            deadline = time.monotonic() + START_SECONDS
            added = f"vm_rows_added_to_storage_total {len(text.splitlines()) - 1}\n"
            while added not in requests.get(f"{url}/metrics", timeout=60).text:
                assert time.monotonic() < deadline, "VictoriaMetrics did not take every sample."
                time.sleep(0.2)
            requests.get(f"{url}/internal/force_flush", timeout=60).raise_for_status()
            yield url


@contextmanager
def redis(*flags):
    """Yield the address of an empty Redis."""
    server, client = require("redis-server", "redis-server"), require("redis-cli", "redis-server")
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="redis-") as folder:
        command = [server, "--bind", LOOPBACK, "--port", port, "--save", "", "--dir", folder, *flags]
        with running(
            command, Path(folder, "log"), lambda: _succeeds(client, "-h", LOOPBACK, "-p", port, "ping")
        ):
            yield f"redis://{LOOPBACK}:{port}/0"


@contextmanager
def postgres():
    """Yield the address of an empty Postgres database."""
    # Debian keeps the server's programs off the PATH.
    versions = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    programs = Path(require("initdb", "postgresql", os.pathsep.join([*versions, *os.get_exec_path()]))).parent
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:
            # Postgres wants an unprivileged account.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        create = [
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "dagster",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        made = subprocess.run([*create, "--locale=C"], capture_output=True, text=True, **options)
        assert made.returncode == 0, made.stderr
        command = [programs / "postgres", "-D", "data", "-h", LOOPBACK, "-p", port, "-k", "", "-F"]
        probe = [programs / "pg_isready", "-h", LOOPBACK, "-p", port, "-U", "dagster", "-d", "postgres"]
        with running(command, Path(folder, "log"), lambda: _succeeds(*probe), signal.SIGINT, **options):
            yield f"postgresql://dagster@{LOOPBACK}:{port}/postgres"


@contextmanager
def s3():
    """Yield the environment that points every S3 client at moto's server, which has the bucket `BUCKET`."""
    from s3fs import S3FileSystem

    # A client that an earlier test left in this process would still point at that test's server.
    S3FileSystem.clear_instance_cache()
    port = free_port()
    endpoint = f"http://{LOOPBACK}:{port}"
    with tempfile.TemporaryDirectory(prefix="s3-") as folder:
        environment = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_SESSION_TOKEN": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": LOOPBACK,
            "no_proxy": LOOPBACK,
        }
        command = [sys.executable, "-m", "moto.server", "-H", LOOPBACK, "-p", port]
        with running(command, Path(folder, "log"), lambda: _answers(endpoint), env=os.environ | environment):
            with requests.Session() as session:
                session.trust_env = False
                session.put(f"{endpoint}/{BUCKET}", timeout=60).raise_for_status()
            yield environment
