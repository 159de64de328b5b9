"""The middleware that keeps other web sites away from the UI and the reports, which have no login.

A page can point its own name at this machine (DNS rebinding), which shows in Host. It can also post a form or
open a websocket to this machine's address, which shows in Origin.
"""

import socket
from http import HTTPStatus
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, QueryParams
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from telemetry_assets.settings.home import HomeSettings
from telemetry_assets.storage.home import CONFIG_FILE

_REFUSAL = (
    "This request's Host or Origin is not an address of this server. Behind a proxy, or under another name, "
    f"set ui_url and reports_url in the home's {CONFIG_FILE}, and restart `telemetry ui`.\n"
)


def _name(address: str) -> str:
    """The host name in a URL or a Host header, or an empty string."""
    try:
        return (urlsplit(address if "://" in address else f"//{address}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _ip(name: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(name)
    except ValueError:
        return None


class HostGuard:
    """Accepts loopback names, the address listened on and the home's public addresses, on any port."""

    def __init__(self, app: ASGIApp, host: str, settings: HomeSettings) -> None:
        self._app = app
        self._on_all_interfaces = (ip := _ip(host)) is not None and ip.is_unspecified
        names = [host, "localhost", *(_name(url) for url in (settings.ui_url, settings.reports_url) if url)]
        if self._on_all_interfaces:
            names += [socket.gethostname(), socket.getfqdn()]
        self._names = {name.lower() for name in names if name}

    def _is_ours(self, name: str) -> bool:
        return name in self._names or ((ip := _ip(name)) is not None and ip.is_loopback)

    def _accepts(self, headers: Headers) -> bool:
        host, origin = _name(headers.get("host", "")), headers.get("origin")
        # An IP address cannot be rebound, so any will do as Host. As Origin it may be another site's.
        if not (self._is_ours(host) or (self._on_all_interfaces and _ip(host) is not None)):
            return False
        return origin is None or _name(origin) == host or self._is_ours(_name(origin))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") in ("GET", "HEAD") and "mutation" in QueryParams(scope["query_string"]).get(
            "query", ""
        ):
            # Dagster would execute it, and any page can send a GET with no Origin, as the source of an image.
            await PlainTextResponse("Send a mutation with POST.\n", HTTPStatus.FORBIDDEN)(
                scope, receive, send
            )
        elif self._accepts(Headers(scope=scope)):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        else:
            await PlainTextResponse(_REFUSAL, HTTPStatus.FORBIDDEN)(scope, receive, send)
