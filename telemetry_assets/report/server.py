"""The reports' addresses and pages over HTTP, since a browser will not follow a file link from the Dagster UI."""

import os
import socket
import zlib
from urllib.parse import quote, unquote, urlsplit

from telemetry_assets.report.banner import with_banner
from telemetry_assets.report.overview import overview_page
from telemetry_assets.storage import files, freshness
from telemetry_assets.storage.home import Home
from telemetry_assets.storage.layout import safe_name

# Above the well-known services, and below the ports that the system hands out.
_PORTS = range(20_000, 26_000)


def page_at(home: Home, address: str) -> bytes | None:
    """The overview or one report, as they stand now. No other file can be named."""
    match [unquote(part) for part in urlsplit(address).path.split("/")[1:]]:
        case [""] | ["index.html"]:
            return overview_page(freshness.statuses(home)).encode(errors="replace")
        case [name, "report.html"] if name == safe_name(name):
            path = home.report(name)
            if path.is_symlink() or path.parent.is_symlink() or (page := files.read_bytes(path)) is None:
                return None
            status = freshness.status(home, name)
            return page if status.state == "running" else with_banner(page, status.banner)
    return None


def port_of(home: Home) -> int:
    """Fixed for a home, so that a link stored by any run works later, and two homes do not share one."""
    return home.config.reports_port or _PORTS[zlib.crc32(os.fsencode(home.root)) % len(_PORTS)]


def url_of(home: Home, experiment: str | None = None) -> str:
    """The address of an experiment's report, or of the overview."""
    base = (home.config.reports_url or f"http://127.0.0.1:{port_of(home)}").rstrip("/")
    return f"{base}/{quote(experiment)}/report.html" if experiment else f"{base}/"


def listen(host: str, port: int) -> socket.socket:
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
